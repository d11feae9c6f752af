"""Starting MPI, calling it and waiting on it. Every wait has a deadline, so the calls that wait are non-blocking."""

from __future__ import annotations

import atexit
import ctypes
import os
import queue
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

from ._errors import DistBackendError, DistError, DistNetworkError, DistStoreError

_SPIN_SECONDS = 0.002


class _Home(threading.Thread):
    """The thread that initialises MPI, and so must finalise it. The caller stays free to give up waiting for it."""

    def __init__(self) -> None:
        super().__init__(name="MPI", daemon=True)
        self.pid, self.jobs = os.getpid(), queue.SimpleQueue[Any]()
        self.start()

    def run(self) -> None:
        while True:
            function, args, answers = self.jobs.get()
            try:
                answers.put((function(*args), None))
            except Exception as error:
                answers.put((None, error))

    def call(self, function: Callable[..., Any], *args: Any, timeout: float | None = None) -> Any:
        answers = queue.SimpleQueue[Any]()
        self.jobs.put((function, args, answers))
        result, error = answers.get(timeout=timeout)
        if error is not None:
            raise error
        return result


_home: _Home | None = None  # None if the program initialised MPI itself.
_level: int | None = None  # The level of thread support that MPI granted.
_is_unrestricted = _has_failed = False
_serial = threading.Lock()


def module() -> Any:
    try:
        import mpi4py

        if "mpi4py.MPI" not in sys.modules:
            mpi4py.rc.initialize = mpi4py.rc.finalize = False
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise DistBackendError(f"MPI is not available ({error}); install the `mpi` extra, or mpi4py") from None
    return MPI


def call(function: Callable[..., Any], *args: Any) -> Any:
    """Call MPI from a thread that it allows. Every call goes through here."""
    if _is_unrestricted:
        return function(*args)
    if _home is not None:
        return _home.call(function, *args)
    if _level != module().THREAD_SERIALIZED and not module().Is_thread_main():
        raise DistBackendError("this MPI takes calls only from the thread that initialised it; communicate on that one")
    with _serial:
        return function(*args)


def fatal(error: DistError) -> DistError:
    """After this error the ranks are out of step, so leaving Python must abort the job rather than wait for them."""
    global _has_failed
    from mpi4py.run import set_abort_status

    _has_failed = True
    set_abort_status(1)
    return error


@atexit.register  # On import, so that it runs after the program's own handlers, which may still communicate.
def _leave() -> None:
    if _home is not None and _level is not None and _home.pid == os.getpid() and not module().Is_finalized():
        sys.stdout.flush()
        sys.stderr.flush()
        _home.call(*((module().COMM_WORLD.Abort, 1) if _has_failed else (module().Finalize,)))


def _initialise(mpi: Any) -> None:
    if not mpi.Is_initialized():
        wanted = getattr(mpi, f"THREAD_{sys.modules['mpi4py'].rc.thread_level.upper()}")
        # MPI_Init waits for every rank. Called through ctypes, it lets Python's other threads run meanwhile.
        ctypes.CDLL(mpi.__file__).MPI_Init_thread(None, None, wanted, ctypes.byref(ctypes.c_int()))
        mpi.COMM_WORLD.Set_errhandler(mpi.ERRORS_RETURN)


def start(timeout: float) -> Any:
    """The communicator of all ranks."""
    global _home, _level, _is_unrestricted
    mpi = module()
    if _home is not None or not mpi.Is_initialized():
        _home = _home or _Home()
        try:
            _home.call(_initialise, mpi, timeout=timeout)
        except queue.Empty:
            raise DistStoreError(_not_met(timeout)) from None
    if _level is None:
        _level = mpi.Query_thread()
        _is_unrestricted = _level == mpi.THREAD_MULTIPLE
        previous = sys.excepthook

        def abort_on_exit(*exception: Any) -> None:
            fatal(DistError())
            previous(*exception)

        sys.excepthook = abort_on_exit
    world, request = call(mpi.COMM_WORLD.Idup)
    if not completes(request, timeout):
        raise fatal(DistStoreError(_not_met(timeout)))
    return world


def _not_met(timeout: float) -> str:
    return f"the ranks did not all call init_process_group within {timeout:g} s; check that each one reaches it"


def completes(request: Any, timeout: float) -> bool:
    started = time.monotonic()
    while not call(request.Test):
        waited = time.monotonic() - started
        if waited > timeout:
            return False
        time.sleep(0 if waited < _SPIN_SECONDS else min(waited / 50, 0.01))
    return True


def wait(request: Any, timeout: float, what: str) -> None:
    try:
        done = completes(request, timeout)
    except module().Exception as error:
        raise fatal(DistBackendError(f"{what} failed: {str(error).splitlines()[0]}")) from None
    if not done:
        cause = "another rank has died, is stalled or is in a different call; look at its log, or raise the timeout"
        raise fatal(DistNetworkError(f"{what} did not finish within {timeout:g} s: {cause}"))
