"""A loader's worker processes, as the loader sees them.

Each worker answers its requests in order, and gets a new one as each answer is taken. Waiting on the worker whose
request is oldest therefore gives the sampler's order, and streams take turns.
"""

from __future__ import annotations

import collections
import contextlib
import contextvars
import functools
import io
import multiprocessing
import os
import pickle
import signal
import sys
import time
import weakref
from collections.abc import Iterator
from multiprocessing import connection, reduction, util
from typing import Any

from .... import _ops as ops
from ...._base.errors import WorkbenchError
from . import worker
from .channel import Channel, unpack
from .fetch import END


class WorkerError(WorkbenchError, RuntimeError):
    """A loader's worker process died, or did not answer in time."""


class _ByValue:
    """Carries classes and functions that a new process could not import, such as those of a notebook."""

    def __init__(self, contents: Any) -> None:
        self.contents = contents

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle

        stream, for_processes = io.BytesIO(), reduction.ForkingPickler(io.BytesIO()).dispatch_table
        table = collections.ChainMap(cloudpickle.Pickler.dispatch_table, for_processes)
        type("Pickler", (cloudpickle.Pickler,), {"dispatch_table": table})(stream).dump(self.contents)
        return pickle.loads, (stream.getvalue(),)


def _default_context() -> Any:
    """Forking starts at once and copies nothing, but only on Linux is it safe."""
    chosen = multiprocessing.get_start_method(allow_none=True)
    return multiprocessing.get_context(chosen or ("fork" if sys.platform == "linux" else "spawn"))


@functools.cache
def _load_code_generator() -> None:
    """Run one generated kernel here, or each forked worker of each epoch would have to start LLVM."""
    ops.zeros(1 << 16, device="cpu") + 1


class _Worker:
    def __init__(self, context: Any, job: Any, number: int, count: int, seed: int) -> None:
        (their_requests, self.requests), (replies, their_replies) = context.Pipe(False), context.Pipe()
        for end in (self.requests, replies):  # A worker learns that the loader has died when no process holds these.
            util.register_after_fork(end, type(end).close)
        self.number, self.channel = number, Channel(replies)
        arguments = (job, number, count, seed + number, their_requests, their_replies)
        self.process = context.Process(target=worker.run, args=arguments, daemon=True)
        with their_requests, their_replies:
            self.process.start()

    def death(self) -> WorkerError:
        self.process.join(1)
        code = self.process.exitcode or 0
        how = f"was killed by {signal.Signals(-code).name}" if -code in list(signal.Signals) else f"gave status {code}"
        cause = "The system may have run out of memory. " * (code == -9)
        return WorkerError(
            f"DataLoader worker {self.number} (pid {self.process.pid}) exited unexpectedly: it {how}. {cause}"
            "Load with num_workers=0 to see more."
        )


def _stop(workers: list[_Worker], parent: int, patience: float) -> None:
    if os.getpid() != parent:
        return
    try:
        for each in workers:
            with contextlib.suppress(OSError):
                if patience:
                    each.requests.send_bytes(b"")
            each.requests.close()
            each.channel.close()
        deadline = time.monotonic() + patience
        for each in workers:
            each.process.join(max(0, deadline - time.monotonic()))
    finally:
        for each in workers:
            each.process.kill()
        while workers:
            workers.pop().process.join()


class Pool:
    """Its processes end when it is closed or dropped."""

    def __init__(self, context: Any, job: Any, count: int, seed: int, timeout: float, in_order: bool) -> None:
        context = context or _default_context()
        self.timeout, self.in_order = timeout or None, in_order
        self.workers: list[_Worker] = []
        self.asked: collections.deque[_Worker] = collections.deque()  # One entry for each request, oldest first.
        self.entries: Iterator[Any] = iter(())
        self.close = weakref.finalize(self, _stop, self.workers, os.getpid(), worker.GRACE)
        if context.get_start_method() == "fork":
            contextvars.Context().run(_load_code_generator)  # Out of sight of whatever is recording.
        with self._ending_on_error():
            for number in range(count):
                sent = job if context.get_start_method() == "fork" else _ByValue(job)
                self.workers.append(_Worker(context, sent, number, count, seed))

    @contextlib.contextmanager
    def _ending_on_error(self) -> Iterator[None]:
        """After an interrupt, a death or a time-out, a pipe may hold half a message."""
        try:
            yield
        except BaseException:
            self.asked.clear()
            _stop(self.workers, os.getpid(), 0)
            raise

    def begin(self, entries: Iterator[Any], depth: int) -> None:
        """Start a pass, with `depth` requests for each worker. What an earlier pass left is dropped."""
        with self._ending_on_error():
            while self.asked:
                self._receive()
            self.entries = entries
            for slot in range(depth):
                for each in self.workers:
                    self._ask(each, slot, is_first=slot == 0)

    def _ask(self, asked: _Worker, slot: int, is_first: bool = False) -> None:
        if (entry := next(self.entries, END)) is not END:
            request = pickle.dumps((slot, is_first, entry), 5)
            with contextlib.suppress(BrokenPipeError):  # Its death is reported in place of its answer.
                asked.requests.send_bytes(request)
            self.asked.append(asked)

    def _receive(self) -> tuple[_Worker, int, list[Any]]:
        wanted = [self.asked[0]] if self.in_order else list(dict.fromkeys(self.asked))
        sentinels = {each.process.sentinel: each for each in self.workers}
        ready = connection.wait([*(each.channel.connection for each in wanted), *sentinels], self.timeout)
        if not ready:
            raise WorkerError(
                f"DataLoader timed out after {self.timeout} seconds; raise its timeout, or pass 0 for none"
            )
        answering = next((each for each in wanted if each.channel.connection in ready), None)
        if answering is None:
            raise sentinels[ready[0]].death()
        try:
            slot, parts = answering.channel.receive()
        except (EOFError, OSError):
            if not connection.wait([answering.process.sentinel], 1):
                raise
            raise answering.death() from None
        self.asked.remove(answering)
        return answering, slot, parts

    def take(self) -> Any:
        """The next batch, a `Failure` in its place, or `END`."""
        with self._ending_on_error():
            while self.asked:
                answering, slot, parts = self._receive()
                for batch in unpack(parts):  # There is none once the worker's stream has ended.
                    self._ask(answering, slot)
                    return batch
        return END
