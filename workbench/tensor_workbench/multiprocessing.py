"""The standard library's `multiprocessing`, through which tensors travel by sharing their memory, and `spawn`."""

from __future__ import annotations

import multiprocessing
import signal
import time
import traceback
from collections.abc import Callable
from multiprocessing import *  # noqa: F403
from multiprocessing import connection, context, pool, queues  # noqa: F401
from typing import Any

from ._base.errors import ArgumentError, WorkbenchError
from ._storage.shared import share_what_is_sent

__all__ = [
    "ProcessContext", "ProcessExitedException", "ProcessRaisedException", "get_all_sharing_strategies",
    "get_sharing_strategy", "set_sharing_strategy", "spawn", "start_processes",
]  # fmt: skip
__all__ += multiprocessing.__all__
__dir__ = __all__.copy

_GRACE = 5.0  # Seconds that a process has to end before it is killed.
_strategy = "file_descriptor"
share_what_is_sent()


def get_all_sharing_strategies() -> set[str]:
    return {"file_descriptor", "file_system"}


def get_sharing_strategy() -> str:
    return _strategy


def set_sharing_strategy(new_strategy: str) -> None:
    """A hint. Memory is always shared by descriptor, and small tensors share one."""
    global _strategy
    if new_strategy not in get_all_sharing_strategies():
        raise ArgumentError(f"the strategy is 'file_descriptor' or 'file_system', not {new_strategy!r}")
    _strategy = new_strategy


class _ProcessError(WorkbenchError):
    def __init__(self, msg: str, error_index: int = 0, error_pid: int | None = None) -> None:
        super().__init__(msg)
        self.msg, self.error_index, self.error_pid = msg, error_index, error_pid


class ProcessRaisedException(_ProcessError):
    """A spawned process raised an error. The message holds its traceback."""


class ProcessExitedException(_ProcessError):
    """A spawned process was killed, or exited with a status other than 0."""

    exit_code: int
    signal_name: str | None = None


def _run(fn: Callable[..., Any], index: int, args: tuple[Any, ...], errors: Any) -> None:
    try:
        fn(index, *args)
    except KeyboardInterrupt:
        pass  # The parent has it too, and reports it.
    except Exception:
        errors.send(traceback.format_exc()[-4000:])  # Short enough to fit the pipe, which is read after the exit.
        raise SystemExit(1) from None


class ProcessContext:
    """The processes that `spawn` started."""

    def __init__(self, processes: list[Any], errors: list[Any]) -> None:
        self.processes, self._errors = processes, errors

    def pids(self) -> list[int]:
        return [process.pid for process in self.processes]

    def join(self, timeout: float | None = None, grace_period: float | None = None) -> bool:
        """Wait for one more process, and say whether all have ended. If one failed, end the rest and raise."""
        waiting = {process.sentinel: process for process in self.processes if process.exitcode is None}
        if waiting and not any(process.exitcode for process in self.processes):
            for sentinel in connection.wait(list(waiting), timeout):
                waiting[sentinel].join()
        for index, process in enumerate(self.processes):
            if process.exitcode:
                self._end(grace_period or 0)
                raise self._failure(index)
        return all(process.exitcode is not None for process in self.processes)

    def _end(self, patience: float) -> None:
        for stop, wait in (("terminate", patience), ("kill", _GRACE), ("join", _GRACE)):
            deadline = time.monotonic() + wait
            for process in self.processes:
                process.join(max(0, deadline - time.monotonic()))
            for process in self.processes:
                getattr(process, stop)()

    def _failure(self, index: int) -> _ProcessError:
        process, errors = self.processes[index], self._errors[index]
        try:
            if errors.poll():
                return ProcessRaisedException(f"process {index} raised an error:\n{errors.recv()}", index, process.pid)
        except (EOFError, OSError):
            pass  # It ended without a word.
        code = process.exitcode
        name = signal.Signals(-code).name if -code in list(signal.Signals) else None
        how = f"signal {name}" if name else f"exit code {code}"
        error = ProcessExitedException(f"process {index} terminated with {how}", index, process.pid)
        error.exit_code, error.signal_name = code, name
        return error


def start_processes(
    fn: Callable[..., Any], args: tuple[Any, ...] = (), nprocs: int = 1, join: bool = True, daemon: bool = False,
    start_method: str = "spawn",
) -> ProcessContext | None:  # fmt: skip
    """Run `fn(index, *args)` in `nprocs` processes. With `join`, wait for them, and raise if one fails."""
    starter: Any = multiprocessing.get_context(start_method)
    started = ProcessContext([], [])
    try:
        for index in range(nprocs):
            ours, theirs = starter.Pipe(False)
            process = starter.Process(target=_run, args=(fn, index, args, theirs), daemon=daemon)
            with theirs:
                process.start()
            started.processes.append(process)
            started._errors.append(ours)
        while join and not started.join():
            pass
    except BaseException:
        started._end(0)
        raise
    return None if join else started


spawn = start_processes
