"""What crosses the CUDA seam, as events of the trace. Kernels are timed by the device, in their stream's lane."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator
from typing import Any, cast

from tensor_workbench_kernels.cuda import runtime

from .._base import events, kinds
from .._base.events import Data, Span
from .._base.location import user_site

_NEAR_NS = 100_000_000


class _Clock:
    """Gives the host's time of device events.

    The time between two comes as a float32, which after 33 s steps by 4 µs. So each is measured from one that is near.
    """

    def __init__(self) -> None:
        self._known = _marker()
        self._known.synchronize()
        self._known_ns = time.perf_counter_ns()

    def ns(self, event: Any) -> int:
        since = round(runtime.driver().elapsed_ms(self._known, event) * 1e6)
        found = self._known_ns + since
        if abs(since) > _NEAR_NS:
            self._known, self._known_ns = event, found
        return int(found)


_clocks: list[_Clock] = []  # One, from a recording's first work on the device.


def _marker() -> Any:
    return runtime.current_stream().marker(timing=True)


def _timed(span: Span, data: Data, clock: _Clock, start: Any, end: Any) -> Data:
    """Move a span to when the device ran it. This waits for the device, so it is left until the trace is read."""
    end.synchronize()
    span.start_ns, span.end_ns = clock.ns(start), clock.ns(end)
    return data


@contextlib.contextmanager
def _queued(recorder: events.Recorder, kind: kinds.Kind[Any], name: str, data: Data, site: Any) -> Iterator[None]:
    """Work in the current stream's lane."""
    if not _clocks:
        _clocks.append(_Clock())
    clock, lane = _clocks[0], f"cuda stream {data['stream']}" + " (emulated)" * runtime.driver().emulated
    span, start = recorder.begin(kind, name, data | {"lane": lane}, site), _marker()
    recorder.end(span)
    try:
        yield
    finally:
        span.data = (_timed, span, span.data, clock, start, _marker())


@contextlib.contextmanager
def _kernel(recorder: events.Recorder, name: str, data: Data, site: Any) -> Iterator[None]:
    emulating = events.span(kinds.DEVICE, "emulate", {"waits": True}, site) if runtime.driver().emulated else None
    with _queued(recorder, kinds.KERNEL, name, data | {"engine": "cuda"}, site), emulating or contextlib.nullcontext():
        yield


@contextlib.contextmanager
def _transfer(recorder: events.Recorder, data: Data, site: Any) -> Iterator[None]:
    copy = _queued(
        recorder, kinds.DEVICE, f"copy to {data['to']}", {key: data[key] for key in ("stream", "bytes")}, site
    )
    with copy, events.span(kinds.DEVICE, "transfer", cast(kinds.Device, data | {"waits": True}), site):
        yield


def _listen(action: str, data: Data) -> Any:
    recorder = events.current()
    if recorder is None:
        return None
    parent = recorder.innermost()
    site = parent.site if parent and parent.kind in ("op", "backward") else user_site()
    if action == "kernel":
        return _kernel(recorder, data["name"], {key: value for key, value in data.items() if key != "name"}, site)
    if action == "transfer":
        return _transfer(recorder, data, site)
    if action == "compile":
        return events.span(kinds.COMPILE, data["name"], {"cache": data["cache"]}, site)
    if action in ("alloc", "free"):
        return recorder.instant(
            kinds.ALLOC, action, {"bytes": data["bytes"], "total": data["total"], "device": "cuda"}, site
        )
    return events.span(kinds.DEVICE, action, data | ({"waits": True} if action.startswith("sync") else {}), site)


def _switch(recording: bool) -> None:
    if recording != (_listen in runtime.listeners):
        (runtime.listeners.append if recording else runtime.listeners.remove)(_listen)
        _clocks.clear()


def install() -> None:
    events.switches.append(_switch)
    _switch(bool(events.recorders))
