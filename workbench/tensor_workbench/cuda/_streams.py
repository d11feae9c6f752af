"""Streams, events, and callbacks for what happens on the device."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable
from typing import Any

from .._base.errors import ArgumentError, ArgumentTypeError, DeviceError, UnsupportedError, warn
from .._core import device as devices
from .._core.tensor import Tensor
from .._ops.registry import plain_method


def runtime(device: Any = None) -> Any:
    """The seam to the device, which must be there."""
    if devices.resolve("cuda" if device is None else device).type != "cuda":
        raise DeviceError(f"expected a cuda device, not {device}")
    from tensor_workbench_kernels.cuda import runtime

    return runtime


def settle() -> None:
    """Raise for a check that compiled code left on the device."""
    from .._backends.cuda import settle

    settle()


def _require(value: Any, kind: type) -> None:
    if not isinstance(value, kind):
        raise ArgumentTypeError(f"expected a wb.cuda.{kind.__name__}, not {type(value).__name__}")


class Stream:
    """A queue of device work, which runs in order and alongside other queues. `with stream:` sends work to it."""

    def __init__(self, device: Any = None, priority: int = 0) -> None:
        if priority:
            raise UnsupportedError("streams have no priorities; leave priority at 0")
        self._queue = runtime(device).Stream()

    @classmethod
    def _of(cls, queue: Any) -> Stream:
        stream = object.__new__(cls)
        stream._queue = queue
        return stream

    @property
    def device(self) -> devices.device:
        return devices.resolve("cuda")

    @property
    def cuda_stream(self) -> int:
        """The handle that other libraries take."""
        return self._queue.handle.ptr

    def synchronize(self) -> None:
        """Wait until this stream's work is done."""
        self._queue.synchronize()
        settle()

    def query(self) -> bool:
        """Whether this stream's work is done."""
        return self._queue.handle.done

    def record_event(self, event: Event | None = None) -> Event:
        """Mark the end of the work queued so far."""
        event = event or Event()
        event.record(self)
        return event

    def wait_event(self, event: Event) -> None:
        """Hold back later work until the event has happened. The host does not wait."""
        _require(event, Event)
        event.wait(self)

    def wait_stream(self, stream: Stream) -> None:
        """Hold back later work until what is now queued on another stream is done."""
        _require(stream, Stream)
        self.wait_event(stream.record_event())

    def __enter__(self) -> Stream:
        runtime().entered().append(runtime().current_stream())
        set_stream(self)
        return self

    def __exit__(self, *exception: object) -> None:
        runtime().set_stream(runtime().entered().pop())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stream) and other._queue is self._queue

    def __hash__(self) -> int:
        return self._queue.number

    def __repr__(self) -> str:
        return f"<wb.cuda.Stream {self._queue.number}>"


class Event:
    """A point in a stream, to wait for or to time."""

    _numbers = itertools.count(1)
    _number = 0

    def __init__(self, enable_timing: bool = False) -> None:
        self._runtime, self._timing, self._recorded = runtime(), enable_timing, False
        self._handle, self._number = self._runtime.driver().event(enable_timing), next(self._numbers)
        self._runtime.announce("create event", event=self._number)

    def __del__(self) -> None:
        if self._number:
            self._runtime.announce("delete event", event=self._number)

    def _on(self, action: str, stream: Stream | None) -> Any:
        stream = stream or current_stream()
        _require(stream, Stream)
        self._runtime.announce(action, event=self._number, stream=stream._queue.number)
        return stream._queue.handle

    def record(self, stream: Stream | None = None) -> None:
        """Place the event after the work now queued on a stream, by default the current one."""
        self._handle.record(self._on("record event", stream))
        self._recorded = True

    def wait(self, stream: Stream | None = None) -> None:
        """Hold back a stream's later work until this event has happened."""
        self._on("wait event", stream).wait_event(self._handle)

    def query(self) -> bool:
        """Whether the event has happened."""
        return self._handle.done

    def synchronize(self) -> None:
        """Wait until the event has happened."""
        with self._runtime.during("sync event", event=self._number):
            self._handle.synchronize()

    def elapsed_time(self, end_event: Event) -> float:
        """The milliseconds from this event to a later one. It waits for both."""
        _require(end_event, Event)
        for event in (self, end_event):
            if not (event._timing and event._recorded):
                raise ArgumentError("both events must be made with enable_timing=True, and recorded")
            if not event.query():
                event.synchronize()
        return self._runtime.driver().elapsed_ms(self._handle, end_event._handle)


def current_stream(device: Any = None) -> Stream:
    """The stream to which this thread sends work."""
    return Stream._of(runtime(device).current_stream())


def default_stream(device: Any = None) -> Stream:
    """The stream that every thread starts with."""
    return Stream._of(runtime(device).default_stream())


def set_stream(stream: Stream) -> None:
    """Send this thread's work to a stream."""
    _require(stream, Stream)
    runtime().set_stream(stream._queue)


def stream(stream: Stream | None) -> contextlib.AbstractContextManager[Any]:
    """Send a block's work to a stream. None changes nothing."""
    if stream is None:
        return contextlib.nullcontext()
    _require(stream, Stream)
    return stream


@plain_method
def record_stream(self: Tensor, stream: Stream) -> None:
    """Say that another stream uses this tensor, so that its memory is not reused while that stream is at work."""
    _require(stream, Stream)
    runtime(self.device)
    self._data.base.used_on(stream._queue)


def register_callback(callback: Callable[[str, dict[str, Any]], Any]) -> Callable[[], None]:
    """Call `callback(action, data)` before each action on the device. Returns the function that removes it."""
    if not callable(callback):
        raise ArgumentTypeError(f"the callback must be a function, not {type(callback).__name__}")
    listeners = runtime().listeners

    def listen(action: str, data: dict[str, Any]) -> None:
        try:
            callback(action, dict(data))
        except Exception as error:  # The action must still happen, or memory and streams would be left half done.
            warn(f"a CUDA callback failed on {action!r} with {type(error).__name__}: {error}")

    def remove() -> None:
        if listen in listeners:
            listeners.remove(listen)

    listeners.append(listen)
    return remove
