"""A recorder that keeps the latest spans until a trigger fires, and from then on the moments before the trigger."""

from __future__ import annotations

import gc
import sys
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import repeat, starmap
from threading import RLock, get_ident
from time import perf_counter_ns
from traceback import walk_tb
from types import TracebackType
from typing import Any

from ..._base import kinds
from ..._base.events import D, Event, LazyData, Recorder, Span
from ..._base.kinds import Kind
from ..._base.location import USER, Location, Site, owner
from ..._base.totals import COLLECTION, OURS, Total
from .triggers import Triggers

_ENGINE = frozenset[str]({kinds.OP, kinds.BACKWARD, kinds.CALL})
_OBJECTS_PER_SPAN, _FIELDS = 3, 7
_SPILLED, _MOST_SPILLED = 128, 20_000
_begin = Recorder.begin


class Ring(Recorder):
    def __init__(self, limit: int, triggers: Triggers) -> None:
        super().__init__(limit, ring=True)
        self.triggers, self.brief, self.capacity = triggers, True, limit
        # Events with no children, field after field. As objects, so many would keep the collector busy.
        self._raw: deque[Any] = deque()
        self._raw_limit, self._taking = (limit + _SPILLED) * _FIELDS, RLock()
        self._spilled: dict[tuple[Any, ...], tuple[int, Any, Any]] = {}  # The rows of those that have been summed.
        self.caught: list[Span] | None = None  # Once it has stopped, what it held.
        self.stopped_ns = 0
        self._paused_by: Span | None = None
        self._is_armed = triggers.watch_spans
        self._on_filling: Callable[[], bool] | None = None

    def begin(self, kind: Kind[D], name: str, data: LazyData[D] = None, site: Site | Location | None = None) -> Span[D]:
        if (
            self._paused_by is None
            and self.tracer
            and (kind in _ENGINE or (name == "backward" and kind == "transform"))
            and sys.gettrace() is self.tracer
        ):
            sys.settrace(None)
            self._paused_by = span = _begin(self, kind, name, data, site)
            return span
        return _begin(self, kind, name, data, site)

    def end(self, span: Span) -> None:
        span.end_ns = perf_counter_ns()
        self._open[span.thread] = span.parent
        if self._is_armed and (why := self.triggers.reason(span)):
            self.trigger("trigger", why, span)
        if span is self._paused_by:
            self._paused_by = None
            sys.settrace(self.tracer)

    def instant(self, kind: Kind[D], name: str, data: LazyData[D] = None, site: Site | Location | None = None) -> None:
        if kind != "kernel":  # A view, which takes no time.
            span = _begin(self, kind, name, data, site)
            span.end_ns = span.start_ns
            self._open[span.thread] = span.parent

    def note(self, kind: Kind[D], name: str, describe: Callable[..., D], of: Any, start_ns: int, parent: Any) -> None:
        if self.caught is None:
            (raw := self._raw).extend((kind, name, describe, of, start_ns, perf_counter_ns(), parent))
            if len(raw) > self._raw_limit:
                self._spill()

    def _oldest(self, count: int) -> Iterator[tuple[Any, ...]]:
        """Take raw events out, in one call of C, so that neither a finaliser nor a thread can cut in."""
        with self._taking:
            fields = iter(list(starmap(self._raw.popleft, repeat((), min(count * _FIELDS, len(self._raw))))))
        return zip(*[fields] * _FIELDS, strict=True)

    def _spill(self) -> None:
        """Sum up the raw events that there is no room for, without making spans of them."""
        with self._summing(self.innermost()) as may:
            tally, known = self.tally, self._spilled
            for kind, name, describe, of, start, end, parent in self._oldest(_SPILLED if may else 0):
                self.dropped[kind] += 1
                if parent is None:
                    continue
                _, above, line = self._row(tally, parent)
                key = above, name, kind == kinds.KERNEL and id(of)
                if (found := known.get(key)) is None:
                    if len(known) > _MOST_SPILLED:
                        known.clear()
                    data = parent.placed_data(describe(of))
                    found = known[key] = tally.row(line, tally[above].backward, kind, name, data, above), data, of
                tally.add(found[0], above, kind, start, end, found[1] if start else describe(of))

    def _cooked(self) -> list[Span]:
        spans: list[Span] = []
        for kind, name, describe, of, start, end, parent in self._oldest(len(self._raw)):
            spans.append(span := Span())
            span.kind, span.name, span.data, span.parent = kind, name, (describe, of), parent
            span.start_ns, span.end_ns, span.number, span.thread = start or end, end, -1, self.thread
            span.site, span.layer, span.lane = (parent.site, parent.layer, parent.lane) if parent else (None,) * 3
        return spans

    def when_filling(self, spans: int, attempt: Callable[[], bool]) -> None:
        """From so many spans on, call `attempt` before each line and layer of this thread until it succeeds."""
        self.limit, self._on_filling = min(spans, self.capacity), attempt

    def _overflow(self, span: Span) -> None:
        if self.caught is not None:
            return
        if (attempt := self._on_filling) and span.kind in (kinds.LINE, kinds.MODULE) and span.lane is None:
            self._on_filling = None
            if attempt():
                self.limit = self.capacity
            else:
                self._on_filling = attempt
        if len(self.spans) < self.capacity:
            self.spans.append(span)
        else:
            super()._overflow(span)

    def trigger(self, label: str, why: str, cause: Span | None = None, site: Site | None = None) -> None:
        if self.caught is not None:
            return
        if self.triggers.skip:
            self.triggers.skip -= 1
            if cause is not None and self.triggers.slower_than_ns:
                self.triggers.excuse(cause)
            return
        self.instant(kinds.MARK, label, {"trigger": why, "cause": cause}, site or (cause.site if cause else None))
        self.stop()

    def raised(self, error: BaseException, traceback: TracebackType | None, line: Span | None) -> None:
        """An exception is passing through a frame of the user's. It counts only in the first."""
        deeper = walk_tb(traceback and traceback.tb_next)
        if self.triggers.catches(type(error)) and all(owner[frame.f_code.co_filename] != USER for frame, _ in deeper):
            self.trigger("exception", f"`{type(error).__name__}` was raised", line)

    @contextmanager
    def timing_collections(self) -> Iterator[None]:
        """Show garbage collections, a classic cause of a slow step.

        A growing ring brings on full collections too. One whose new objects are mostly the ring's says so, and fires
        no trigger.
        """
        running: list[Span] = []
        new_objects = spans_before = 0

        def on_collection(phase: str, info: dict[str, int]) -> None:
            nonlocal new_objects, spans_before
            if running:
                span = running.pop()
                if span.name.endswith(OURS):
                    span.end_ns = perf_counter_ns()
                    self.triggers.excuse(span)
                    self.resume(span.parent)
                else:
                    self.end(span)
            elif phase == "start":
                young, is_ours = gc.get_count()[0], False
                new_objects += young
                if info["generation"] == 2:
                    grown = (len(self.spans) - spans_before) * _OBJECTS_PER_SPAN
                    is_ours = young > gc.get_threshold()[0] and 2 * grown > new_objects
                    new_objects, spans_before = 0, len(self.spans)
                parent = self.innermost()
                if info["generation"] and (parent or get_ident() == self.thread):
                    running.append(self.begin(kinds.PYTHON, COLLECTION + OURS * is_ours, None, parent and parent.site))

        try:
            gc.callbacks.append(on_collection)
            yield
        finally:
            gc.callbacks.remove(on_collection)

    def stop(self) -> None:
        """Keep what the ring holds now, and nothing that is emitted later."""
        if self.caught is None:
            self.caught, self.spans, self.limit = list(self.spans), deque(), 0
            self._is_armed, self.stopped_ns = False, perf_counter_ns()
            self.watchers.clear()
            self._connect()

    def replace(self, spans: list[Span]) -> None:
        """Hold the latest of these instead, which include all that it holds now."""
        excess = max(len(spans) - self.capacity, 0)
        self.untallied += spans[:excess]
        self.dropped.update(span.kind for span in spans[:excess])
        if self.caught is None:
            self.spans = deque(spans[excess:])
        else:
            self.caught = spans[excess:]

    def window(self) -> tuple[list[Span], int]:
        """What it holds, and the time at which that ends."""
        if cooked := self._cooked():
            held = self.spans if self.caught is None else self.caught
            self.replace(sorted([*held, *cooked], key=lambda span: span.start_ns))
        return (list(self.spans), perf_counter_ns()) if self.caught is None else (self.caught, self.stopped_ns)

    def totals(self) -> list[Total]:
        return self._totals_with(*self.window())

    def events(self) -> list[Event]:
        """The ring's spans, after the callers that began too long ago to be in it."""
        spans, now = self.window()
        known, callers = set(spans), []
        for span in spans:
            while (parent := span.parent) and parent not in known:
                known.add(span := parent)
                callers.append(parent)
        start = spans[0].start_ns if spans else 0
        # Parents first, although PyTorch's spans are added afterwards, around some of ours.
        ordered: dict[Span, None] = {}
        for span in sorted(callers, key=lambda span: span.start_ns) + spans:
            chain = [span]
            while (parent := chain[-1].parent) and parent not in ordered:
                chain.append(parent)
            ordered.update(dict.fromkeys(reversed(chain)))
        events, is_caller = self._events_of(list(ordered)), set(callers)
        for span, event in zip(ordered, events, strict=True):
            end = event.start_ns + event.duration_ns
            if span in is_caller:  # What it did earlier is forgotten, and must not seem its own time.
                event.start_ns, event.data["clipped"] = min(start, end), True
            event.duration_ns = max(min(end, now) - event.start_ns, 0)
            if event.kind == kinds.LINE and event.location:
                event.name = event.location.text or str(event.location)
        return events
