"""A recorder that keeps the latest spans until a trigger fires, and from then on the moments before the trigger."""

from __future__ import annotations

import gc
import sys
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from time import perf_counter_ns
from typing import Any

from ..._base.events import Event, LazyData, Recorder, Span
from ..._base.location import Location, Site
from ..._traces.views.report import duration

_ENGINE = frozenset({"op", "backward", "call"})


@dataclass(frozen=True)
class Triggers:
    slower_than_ns: float | None = None
    function: str | None = None
    exception: type[BaseException] | tuple[type[BaseException], ...] = ()
    skip: int = 0

    def catches(self, raised: type[BaseException]) -> bool:
        """The end of a loop or a generator is an exception only to someone who names it."""
        if raised in (StopIteration, StopAsyncIteration, GeneratorExit):
            return raised in (self.exception if isinstance(self.exception, tuple) else (self.exception,))
        return issubclass(raised, self.exception)

    def names(self, qualified: str) -> bool:
        """Whether `function` is this name, or its last parts."""
        return qualified == self.function or qualified.endswith(f".{self.function}")


class _Uncounted(Counter[str]):
    def __setitem__(self, kind: str, count: int) -> None:
        """What comes after a trigger is not wanted, so it is not missed."""


class Ring(Recorder):
    def __init__(self, limit: int, triggers: Triggers) -> None:
        super().__init__(limit, ring=True)
        self.triggers, self.brief = triggers, True
        self.tracer: Any = None  # The trace function that records Python's calls, if it can be paused cheaply.
        self._pauses: set[Span] = set()
        self.caught: Recorder | None = None
        self._to_skip = triggers.skip
        self.capacity, self._callers, self.window_start_ns, self.stopped_ns = limit, 0, 0, 0
        self._own_collection: Span | None = None
        self._is_armed = triggers.function is not None or triggers.slower_than_ns is not None

    def begin(self, kind: str, name: str, data: LazyData = None, site: Site | Location | None = None) -> Span:
        # Python runs far slower while it is traced, and inside the engine there is nothing of the user's to see.
        if (
            (kind in _ENGINE or (name == "backward" and kind == "transform"))
            and self.tracer
            and sys.gettrace() is self.tracer
        ):
            sys.settrace(None)
            self._pauses.add(span := Recorder.begin(self, kind, name, data, site))
            return span
        return Recorder.begin(self, kind, name, data, site)

    def end(self, span: Span) -> None:
        span.end_ns = perf_counter_ns()
        self._open[span.thread] = span.parent
        if self._is_armed:
            self._check(span)
        if span in self._pauses:
            self._pauses.remove(span)
            sys.settrace(self.tracer)

    def instant(self, kind: str, name: str, data: LazyData = None, site: Site | Location | None = None) -> None:
        if kind != "kernel":  # A view, which takes no time.
            span = Recorder.begin(self, kind, name, data, site)
            span.end_ns = span.start_ns
            self._open[span.thread] = span.parent

    def _check(self, span: Span) -> None:
        triggers, taken = self.triggers, span.end_ns - span.start_ns
        if taken < (triggers.slower_than_ns or 0) or self.caught:
            return
        own = self._own_collection
        if own and span.start_ns <= own.start_ns and taken - own.end_ns + own.start_ns < (triggers.slower_than_ns or 0):
            return
        if triggers.function is None or (span.kind != "line" and triggers.names(span.name)):
            what = "a line" if span.kind == "line" else f"`{span.name}`"
            limit = f", over the limit of {duration(triggers.slower_than_ns)}" if triggers.slower_than_ns else ""
            self.trigger("trigger", f"{what} took {duration(taken)}{limit}", span)

    def trigger(self, label: str, why: str, cause: Span | None = None) -> None:
        if self.caught:
            return
        if self._to_skip:
            self._to_skip -= 1
            return
        self.instant("mark", label, {"trigger": why, "cause": cause}, cause.site if cause else None)
        self.stop()

    @contextmanager
    def timing_collections(self) -> Iterator[None]:
        """Show garbage collections, a classic cause of a slow step, without causing them.

        A growing ring would bring on full collections. They wait until it is full, and the one then due is excused.
        """
        thresholds = gc.get_threshold()
        running: list[Span] = []
        waiting = (*thresholds[:2], 2**30)

        def resume() -> None:
            if gc.get_threshold() == waiting:
                gc.set_threshold(*thresholds)

        def on_collection(phase: str, info: dict[str, int]) -> None:
            is_full = len(self.spans) >= self.limit
            if running:
                self.end(running.pop())
            elif phase == "start" and info["generation"] and (parent := self.innermost()):
                own = info["generation"] == 2 and is_full and self._own_collection is None
                running.append(
                    self.begin("python", "garbage collection" + " (the recorder's)" * own, None, parent.site)
                )
                self._own_collection = running[0] if own else self._own_collection
            if is_full:
                resume()

        try:
            gc.set_threshold(*waiting)
            gc.callbacks.append(on_collection)
            yield
        finally:
            resume()
            gc.callbacks.remove(on_collection)

    def stop(self) -> None:
        """Keep what the ring holds now. Whatever is emitted later goes round a ring of one."""
        if self.caught:
            return
        caught = self.caught = self._window()
        self.spans, self.limit, self.on_result = deque(list(self.spans)[-1:]), 1, None
        self.dropped = _Uncounted()
        self.window_start_ns = caught.spans[self._callers].start_ns if caught.dropped else 0
        self.stopped_ns = perf_counter_ns()

    def _window(self) -> Recorder:
        """The ring's spans, after the callers that began too long ago to be in it."""
        spans = list(self.spans)
        callers: set[Span] = set()
        for span in spans:
            while (parent := span.parent) and parent.number < spans[0].number and parent not in callers:
                callers.add(span := parent)
        window = Recorder(len(spans) + len(callers))
        window.thread, window.thread_names, window.dropped = self.thread, self.thread_names, self.dropped.copy()
        window.spans.extend([*sorted(callers, key=lambda span: span.number), *spans])
        self._callers = len(callers)
        return window

    def events(self) -> list[Event]:
        events = (self.caught or self._window()).events()
        if self.caught:
            for event in events:
                event.duration_ns = max(min(event.duration_ns, self.stopped_ns - event.start_ns), 0)
        for event in events:
            if event.kind == "line" and event.location:
                event.name = event.location.text or str(event.location)
        for event in events[: self._callers]:
            # What such a caller did earlier is forgotten, and must not count as its own time.
            cut = min(events[self._callers].start_ns - event.start_ns, event.duration_ns)
            event.start_ns += cut
            event.duration_ns -= cut
        return events
