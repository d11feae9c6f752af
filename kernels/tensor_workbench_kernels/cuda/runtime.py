"""The seam between kernels and a device. All that crosses it is counted here, and told to the listeners.

A driver is `hardware.Driver` or `emulator.Driver`, which `drivers.connect` chooses.
"""

from __future__ import annotations

import contextlib
import functools
import gc
import itertools
import threading
from collections import deque
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

# Each is called as `(action, data)` and may return a context manager, which is held open while the action lasts.
listeners: list[Callable[[str, dict[str, Any]], Any]] = []
connected: Any = None
counts = SimpleNamespace(allocated=0, peak=0, allocations=0, failures=0)
_parked: deque[tuple[list[Any], Any]] = deque()  # Freed memory, kept from the pool until these events have happened.
_lock = threading.RLock()
_thread = threading.local()
_UNOBSERVED = contextlib.nullcontext()


class Unavailable(Exception):
    """There is no device. The message says what is missing."""


def driver() -> Any:
    if connected is None:
        raise Unavailable("the device has not been started")
    return connected


def during(action: str, **data: Any) -> Any:
    """A context manager around an action on the device."""
    if not listeners:
        return _UNOBSERVED
    # The listeners are called from here, where no frame of `contextlib` stands between them and the user's line.
    return _all_of([listener(action, data) for listener in tuple(listeners)])


@contextlib.contextmanager
def _all_of(managers: list[Any]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for manager in filter(None, managers):
            stack.enter_context(manager)
        yield


def announce(action: str, **data: Any) -> None:
    with during(action, **data):
        pass


class Buffer:
    """One allocation, or with `memory` another library's."""

    __slots__ = ("__weakref__", "address", "is_ours", "memory", "nbytes", "streams")

    def __init__(self, nbytes: int, memory: Any = None) -> None:
        self.nbytes, self.is_ours = nbytes, False
        self.streams: tuple[Stream, ...] = ()
        self.memory = _allocate(nbytes) if memory is None else memory
        self.address: int = self.memory.ptr
        if memory is None:
            self.is_ours = True
            counts.allocations += 1
            counts.allocated += nbytes
            if counts.allocated > counts.peak:
                counts.peak = counts.allocated
            if listeners:
                announce("alloc", bytes=nbytes, total=counts.allocated, address=self.address)

    def used_on(self, stream: Stream) -> None:
        self.streams += (stream,) * (stream not in self.streams)

    def __del__(self) -> None:
        if self.streams:  # The pool knows only of the stream that made the allocation.
            _parked.append(([stream.marker() for stream in self.streams], self.memory))
        if self.is_ours and counts is not None:  # The module may be gone when Python exits.
            counts.allocated -= self.nbytes
            if listeners:
                announce("free", bytes=self.nbytes, total=counts.allocated, address=self.address)


def unpark(wait: bool = False) -> None:
    with _lock:
        for _ in range(len(_parked)):
            markers, memory = _parked.popleft()
            for marker in markers if wait else ():
                marker.synchronize()
            if not all(marker.done for marker in markers):
                _parked.append((markers, memory))


def _allocate(nbytes: int) -> Any:
    for attempt in range(2 if nbytes < 1 << 60 else 0):
        if attempt:
            gc.collect()  # Tensors in dead cycles may hold what is missing.
        if _parked:
            unpark(wait=bool(attempt))
        try:
            return driver().alloc(nbytes)
        except MemoryError:
            continue
    counts.failures += 1
    free, total = driver().mem_info()
    raise MemoryError(f"the CUDA device cannot allocate {nbytes:,} bytes: {free:,} of its {total:,} are free")


class Stream:
    """A queue of work. Number 0 is the default one."""

    _numbers = itertools.count(1)

    def __init__(self, default: bool = False) -> None:
        self.number = 0 if default else next(self._numbers)
        self.handle = driver().stream(default)
        if not default:
            announce("create stream", stream=self.number)

    def marker(self, timing: bool = False) -> Any:
        """The driver's event, after the work that is queued now."""
        event = driver().event(timing)
        event.record(self.handle)
        return event

    def synchronize(self) -> None:
        with during("sync stream", stream=self.number):
            self.handle.synchronize()


@functools.cache
def default_stream() -> Stream:
    return Stream(default=True)


def current_stream() -> Stream:
    return getattr(_thread, "stream", None) or default_stream()


def entered() -> list[Stream]:
    """The streams to which this thread returns as its `with` blocks end."""
    return vars(_thread).setdefault("entered", [])


def set_stream(stream: Stream) -> None:
    stream.handle.use()
    _thread.stream = stream


def synchronize() -> None:
    with during("sync"):
        driver().synchronize()


def queued(name: str, **data: Any) -> Any:
    """A context manager around work that joins the current stream."""
    return during("kernel", name=name, stream=current_stream().number, **data) if listeners else _UNOBSERVED
