"""The one stream of spans that the engine and the adapters emit, and that every view is a function of.

Emitters test `recorders` first, which is empty unless someone is recording:

    if events.recorders and (recorder := events.current()):
        span = recorder.begin("kernel", name, data)
        try: ...
        finally: recorder.end(span)
"""

from __future__ import annotations

import itertools
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from threading import current_thread, get_ident
from time import perf_counter_ns
from typing import Any

from tensor_workbench_kernels.locks import process_lock

from .location import Location, Site, locate, user_site

Data = dict[str, Any]
# `(function, *arguments)` stands for the data that the call returns, so that hot paths need not build it.
LazyData = Data | tuple[Any, ...] | None


@dataclass(slots=True)
class Event:
    """One span of time. `parent` is an index into the trace's events; `data` holds only JSON values."""

    kind: str
    name: str
    start_ns: int
    duration_ns: int
    parent: int | None = None
    location: Location | None = None
    data: Data = field(default_factory=dict)


class Span:
    """An event while it is being recorded. A span held in `data` becomes that event's index, or None if dropped."""

    __slots__ = ("data", "end_ns", "kind", "name", "number", "parent", "site", "start_ns", "thread")
    number: int
    kind: str
    name: str
    start_ns: int
    end_ns: int
    parent: Span | None
    site: Site | Location | None
    data: LazyData
    thread: int

    def expanded(self) -> Data:
        """The span's data as a dictionary that may be added to."""
        data = self.data
        if not isinstance(data, dict):
            data = self.data = data[0](*data[1:]) if data else {}
        return data


class Recorder:
    """Holds at most `limit` spans: the first ones, or with `ring` the latest. It counts what it drops."""

    def __init__(self, limit: int = 100_000, ring: bool = False) -> None:
        self.limit, self.ring = limit, ring
        self.spans: deque[Span] = deque()
        self.dropped: Counter[str] = Counter()
        self.thread = get_ident()
        self.thread_names: dict[int, str] = {}
        # Called as `(span, args, result)` after each operator: the only way for an observer to see values.
        self.on_result: Callable[[Span, tuple[Any, ...], Any], None] | None = None
        # Whether the observer must see every value, so that a compiled function should run operator by operator.
        self.needs_values = False
        # Whether operators inside others go without spans, so that recording distorts their kernels' times less.
        self.brief = False
        self._open: dict[int, Span | None] = {}
        self._numbers = itertools.count()

    def innermost(self) -> Span | None:
        """The span that is open on this thread."""
        return self._open.get(get_ident())

    def begin(self, kind: str, name: str, data: LazyData = None, site: Site | Location | None = None) -> Span:
        """Open a span. Its line defaults to the user's, which the parts of an operator share with it."""
        span = Span()
        span.thread = thread = get_ident()
        span.parent = parent = self._open.get(thread)
        if parent is None and thread != self.thread:
            self.thread_names[thread] = current_thread().name
        if site is None:
            site = parent.site if parent is not None and parent.kind in _SHARE_THEIR_LINE else user_site(2)
        span.number = next(self._numbers)
        span.kind = kind
        span.name = name
        span.data = data
        span.site = site
        span.end_ns = 0
        spans = self.spans
        if len(spans) < self.limit:
            spans.append(span)
        elif self.ring:
            self.dropped[spans.popleft().kind] += 1
            spans.append(span)
        else:
            self.dropped[kind] += 1
        self._open[thread] = span
        span.start_ns = perf_counter_ns()
        return span

    def end(self, span: Span) -> None:
        span.end_ns = perf_counter_ns()
        self._open[span.thread] = span.parent

    def resume(self, span: Span | None) -> None:
        """Make `span` the parent of what begins next on this thread, for a source that sees no clear beginnings."""
        self._open[get_ident()] = span

    def fail(self, span: Span, error: BaseException) -> None:
        """Note that `error` ended the span. It is kept, with its ancestors, even if the recorder is full."""
        span.expanded()["error"] = f"{type(error).__name__}: {error}"
        if self.ring or not self.limit <= len(self.spans) < self.limit + _ROOM_FOR_FAILURES:
            return
        missing, link = [], span
        while link.number > self.spans[-1].number:
            missing.append(link)
            self.dropped[link.kind] -= 1
            if link.parent is None:
                break
            link = link.parent
        self.spans.extend(reversed(missing))

    def instant(self, kind: str, name: str, data: LazyData = None, site: Site | Location | None = None) -> None:
        span = self.begin(kind, name, data, site)
        span.end_ns, self._open[span.thread] = span.start_ns, span.parent

    def events(self) -> list[Event]:
        """What has been recorded, parents first. Spans of other threads carry a `lane`."""
        spans, now = list(self.spans), perf_counter_ns()
        index: dict[Span | None, int] = {span: i for i, span in enumerate(spans)}
        locations: dict[Any, Location | None] = {}
        events = []
        for span in spans:
            site = span.site
            if not isinstance(site, Location):
                # Code objects compare without their file name.
                key = site and (id(site[0]), site[1])
                site = locations[key] if key in locations else locations.setdefault(key, locate(site))
            data = {k: index.get(v) if isinstance(v, Span) else v for k, v in span.expanded().items()}
            if span.thread != self.thread:
                data.setdefault("lane", self.thread_names.get(span.thread) or f"thread {span.thread}")
            duration = (span.end_ns or now) - span.start_ns
            events.append(Event(span.kind, span.name, span.start_ns, duration, index.get(span.parent), site, data))
        return events


_SHARE_THEIR_LINE = frozenset({"op", "backward", "batch", "kernel"})
_ROOM_FOR_FAILURES = 1000

recorders: list[Recorder] = []
# Each is called with True when recording starts and False when it stops, to swap instruments in and out.
switches: list[Callable[[bool], None]] = []
_lock = process_lock()


def current() -> Recorder | None:
    """The innermost recorder that this thread started, or else the latest of any thread."""
    match recorders:
        case [only]:
            return only
    active = recorders[::-1]
    thread = get_ident()
    for recorder in active:
        if recorder.thread == thread:
            return recorder
    return active[0] if active else None


@contextmanager
def recording(recorder: Recorder) -> Iterator[Recorder]:
    try:
        with _lock:
            recorders.append(recorder)
            for switch in switches:
                switch(True)
        yield recorder
    finally:
        with _lock:
            if recorder in recorders:
                recorders.remove(recorder)
            for switch in switches:
                switch(bool(recorders))


def within(
    kind: str, name: str, data: LazyData, site: Site | Location | None, run: Callable[..., Any], *args: Any
) -> Any:
    """Call `run` inside a span. For hot paths, where `span` would cost too much."""
    recorder = current()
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
def span(kind: str, name: str, data: LazyData = None, site: Site | Location | None = None) -> Iterator[Span | None]:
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
