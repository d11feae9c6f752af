"""The one stream of spans that the engine and the observers emit, and that every view is a function of.

Emitters test `recorders` first, which is empty unless someone is recording:

    if events.recorders and (recorder := events.current()):
        span = recorder.begin(kinds.KERNEL, name, data)
        try: ...
        finally: recorder.end(span)

Every span has a place: the user's line, and the call of the layer that it ran in. Backward takes its forward's place.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import get_ident
from time import perf_counter_ns
from typing import Any

from tensor_workbench_kernels.locks import process_lock

from . import kinds
from .kinds import Kind
from .location import Location, Site, user_site
from .recorder import Recorder, told
from .spans import D, Data, Event, LazyData, Span, Watcher, common, data_of, is_a, of_kind

__all__ = [
    "BLOCKS",
    "D",
    "Data",
    "Event",
    "LazyData",
    "Recorder",
    "Span",
    "Watcher",
    "block",
    "common",
    "current",
    "data_of",
    "is_a",
    "muted",
    "of_kind",
    "recorders",
    "recording",
    "sole",
    "span",
    "switches",
    "told",
    "within",
]

BLOCKS = "named blocks"  # Their lane.
recorders: list[Recorder] = []
# Each is called with True when recording starts and False when it stops, to swap instruments in and out.
switches: list[Callable[[bool], None]] = []
_lock = process_lock()
_muted: list[int] = []
# The recorder, while there is just one and no thread is muted. Hot paths use `sole[0] or current()`.
sole: list[Recorder | None] = [None]


def _update_sole() -> None:
    with _lock:
        sole[0] = recorders[0] if len(recorders) == 1 and not _muted else None


@contextmanager
def muted() -> Iterator[None]:
    """Record nothing of this thread, which is only planning."""
    try:
        _muted.append(get_ident())
        _update_sole()
        yield
    finally:
        _muted.remove(get_ident())
        _update_sole()


def current() -> Recorder | None:
    """The innermost recorder that this thread started, or else the latest of any thread."""
    if (only := sole[0]) is not None:
        return only
    active, thread = recorders[::-1], get_ident()
    if thread in _muted:
        return None
    for recorder in active:
        if recorder.thread == thread:
            return recorder
    return active[0] if active else None


@contextmanager
def recording(recorder: Recorder) -> Iterator[Recorder]:
    try:
        with _lock:
            if (outer := current()) is not None and outer.thread == recorder.thread:
                recorder.inherit(outer)
            recorders.append(recorder)
            for switch in switches:
                switch(True)
        _update_sole()
        yield recorder
    finally:
        with _lock:
            if recorder in recorders:
                recorders.remove(recorder)
            for switch in switches:
                switch(bool(recorders))
        _update_sole()


def within(
    kind: Kind[D], name: str, data: LazyData[D], site: Site | Location | None, run: Callable[..., Any], *args: Any
) -> Any:
    """Call `run` inside a span. For hot paths, where `span` would cost too much."""
    recorder = sole[0] or current()
    if recorder is None:
        return run(*args)
    opened = recorder.begin(kind, name, data, site)
    try:
        return run(*args)
    except BaseException as error:
        recorder.fail(opened, error)
        raise
    finally:
        recorder.end(opened)


@contextmanager
def span(
    kind: Kind[D], name: str, data: LazyData[D] = None, site: Site | Location | None = None
) -> Iterator[Span[D] | None]:
    """Record the block if anyone is recording. For cold paths: it costs a microsecond either way."""
    recorder = current()
    if recorder is None:
        yield None
        return
    opened = recorder.begin(kind, name, data, site or user_site(3))
    try:
        yield opened
    except BaseException as error:
        recorder.fail(opened, error)
        raise
    finally:
        recorder.end(opened)


@contextmanager
def block(name: str) -> Iterator[None]:
    """Name a `with` block of the user's. It starts in one line and ends in another, so it has a lane of its own."""
    recorder = current()
    if recorder is None:
        yield
        return
    opened = recorder.begin(kinds.SPAN, name, {"block": True, "lane": BLOCKS}, user_site(3))
    recorder.resume(opened.parent)
    opened.parent = None
    try:
        yield
    finally:
        opened.end_ns = perf_counter_ns()
