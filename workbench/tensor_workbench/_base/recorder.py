"""What holds a recording's spans, gives each its place, and sums those that it has no room for."""

from __future__ import annotations

import itertools
import threading
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from sys import gettrace, settrace
from threading import current_thread, get_ident
from time import perf_counter_ns
from typing import Any

from . import kinds
from .kinds import Kind
from .layers import Layers
from .location import USER, Location, Locator, Site, is_library, owner, real_file, user_site
from .spans import D, Data, Event, LazyData, Span, Watcher
from .totals import OURS, Tally, Total


class Recorder:
    """Holds at most `limit` spans: the first ones, or with `ring` the latest. What it drops, it counts and sums."""

    def __init__(self, limit: int = 100_000, ring: bool = False) -> None:
        self.limit, self.ring = limit, ring
        self.spans: deque[Span] = deque()
        self.dropped: Counter[str] = Counter()
        self.thread = get_ident()
        self.layers = Layers()
        self.watchers: list[Watcher] = []
        self.inherited: list[Watcher] = []  # Those of the recordings around this one.
        # The watchers' `operator`, as one function.
        self.on_result: Callable[[Span, Any, tuple[Any, ...], Any], None] | None = None
        self.on_plan: Callable[[Span, Any, Any, Any, Any], None] | None = None
        self._layer_watchers: list[Watcher] = []
        # The trace function that records Python's calls, if it can be paused cheaply. Python runs far slower while it
        # is traced, and inside the engine there is nothing of the user's to see.
        self.tracer: Any = None
        # Whether the observer must see every value, so that a compiled function should run operator by operator.
        self.needs_values = False
        self.sees_compiled = False  # Whether it has a way to see into compiled code all the same.
        # Whether operators inside others go without spans, so that recording distorts their kernels' times less.
        self.brief = False
        # Whether spans serve only to give watchers a place, so that kernels need none and operators no description.
        self.bare = False
        self.cited: dict[str, Location] = {}  # A line of each file that only the events' data refers to.
        # Whether an operator's cached plan runs, as it would unobserved, and is one kernel with no parts to be seen.
        self.sees_plans = False
        self.tally = Tally()
        self.untallied: list[Span] = []  # Dropped, but not yet summed.
        self._tally_at, self._tallying = _TALLIED_AT_ONCE, threading.Lock()
        self._locate = Locator()
        self._engines: dict[str, Data] = {}
        self._open: dict[int, Span | None] = {}
        self._numbers = itertools.count()

    def watch(self, watcher: Watcher) -> None:
        self.watchers.append(watcher)
        self._connect()

    def unwatch(self) -> None:
        self.watchers, self.inherited = [], []
        self._connect()

    def inherit(self, outer: Recorder) -> None:
        """Take over from the recording around this one, whose watchers must miss nothing."""
        self.layers, self.inherited = outer.layers, outer.inherited + outer.watchers
        self.needs_values |= outer.needs_values
        self.brief &= outer.brief or not self.inherited
        self.sees_plans &= not self.inherited
        self.sees_compiled &= not self.inherited
        self._connect()

    def _connect(self) -> None:
        watchers = self.inherited + self.watchers
        listeners = [watcher.operator for watcher in watchers if watcher.overrides("operator")]
        self._layer_watchers = [
            each for each in watchers if each.overrides("layer_begins") or each.overrides("layer_ends")
        ]
        self.on_plan = next((watcher.plan for watcher in watchers if watcher.overrides("plan")), None)

        def tell_all(span: Span, op: Any, args: tuple[Any, ...], result: Any) -> None:
            for listener in listeners:
                listener(span, op, args, result)

        self.on_result = tell_all if listeners[1:] else listeners[0] if listeners else None

    def run_compiled(self, name: str, function: Callable[..., Any], args: Any, kwargs: Data) -> Any:
        """Call the Python of a function of `wb.compile`, for a recorder that needs values."""
        return function(*args, **kwargs)

    def innermost(self) -> Span | None:
        """The span that is open on this thread."""
        return self._open.get(get_ident())

    def begin(self, kind: Kind[D], name: str, data: LazyData[D] = None, site: Site | Location | None = None) -> Span[D]:
        """Open a span. Its line defaults to the user's, which the parts of an operator share with it."""
        span: Span[Any] = Span()
        span.thread = thread = get_ident()
        span.parent = parent = self._open.get(thread)
        if parent is None:
            span.layer = None
            span.lane = None if thread == self.thread else current_thread().name
        else:
            span.layer = parent.layer
            span.lane = parent.lane
        if site is None:
            site = parent.site if parent is not None and parent.kind in SHARE_THEIR_LINE else user_site(2)
        span.number = next(self._numbers)
        span.kind = kind
        span.name = name
        span.data = data
        span.site = site
        span.end_ns = 0
        if kind == "backward" and (forward := data.get("forward")):  # type: ignore[union-attr]
            span.layer = forward.layer
        if len(self.spans) < self.limit:
            self.spans.append(span)
        else:
            self._overflow(span)
        self._open[thread] = span
        span.start_ns = perf_counter_ns()
        return span

    def end(self, span: Span) -> None:
        span.end_ns = perf_counter_ns()
        self._open[span.thread] = span.parent

    def resume(self, span: Span | None) -> None:
        """Make `span` the parent of what begins next on this thread, for a source that sees no clear beginnings."""
        self._open[get_ident()] = span

    def instant(self, kind: Kind[D], name: str, data: LazyData[D] = None, site: Site | Location | None = None) -> None:
        span = self.begin(kind, name, data, site)
        span.end_ns, self._open[span.thread] = span.start_ns, span.parent

    def note(self, kind: Kind[D], name: str, describe: Callable[..., D], of: Any, start_ns: int, parent: Any) -> None:
        """Add an event with no children, which ends now. Only a recorder that `sees_plans` is given any."""

    def ran_plan(
        self, name: str, describe: Any, plan: Any, start: int, op: Any, signature: Any, args: Any, result: Any
    ) -> None:
        """A plan that began at `start` has just run, as the one kernel of the span that is open."""
        if (span := self._open.get(get_ident())) is not None:
            self.note(kinds.KERNEL, name, describe, plan, start, span)
            if self.on_plan is not None:
                self.on_plan(span, op, signature, args, result)

    def call_layer(
        self, module: Any, base: type, run: Callable[..., Any], args: Any, kwargs: Data, data: kinds.Module
    ) -> Any:
        """Return `run(module, args, kwargs)`, as a call of that layer. Its library's modules derive from `base`."""
        if (tracer := self.tracer) is not None and gettrace() is tracer:
            settrace(None)
        else:
            tracer = None
        try:
            above = self._open.get(get_ident())
            recomputed = data.get("recomputed") or (above is not None and above.in_backward)
            call = self.layers.call(module, base, above.layer if above else None, recomputed)
            data["path"] = call.layer.path
            if recomputed:
                data["recomputed"] = True
            span = self.begin(kinds.MODULE, call.layer.kind, data, user_site(3))
            span.layer, watchers = call, self._layer_watchers
        finally:
            if tracer is not None:
                settrace(tracer)
        try:
            for watcher in watchers:
                watcher.layer_begins(span, module, args, kwargs)
                span.start_ns = perf_counter_ns()
            result = run(module, args, kwargs)
        except BaseException as error:
            self.fail(span, error)
            raise
        finally:
            self.end(span)
        for watcher in watchers:
            watcher.layer_ends(span, module, args, kwargs, result)
        return result

    def fail(self, span: Span, error: BaseException) -> None:
        """Note that `error` ended the span. It is kept, with its ancestors, even if the recorder is full."""
        span.expanded()["error"] = told(error)
        if self.ring or not 0 < self.limit <= len(self.spans) < self.limit + _ROOM_FOR_FAILURES:
            return
        missing, link = [], span
        while link.number > self.spans[-1].number and link in self.untallied:
            missing.append(link)
            self.untallied.remove(link)
            self.dropped[link.kind] -= 1
            link = link.parent or link
        self.spans.extend(reversed(missing))

    @contextmanager
    def _summing(self, running: Span | None) -> Iterator[bool]:
        """Whether the tally is free. The pause is not the program's, so it is taken out of the span that is running."""
        if not self._tallying.acquire(blocking=False):
            yield False
            return
        try:
            start = perf_counter_ns()
            yield True
            if running is not None and running.lane is None:
                row = self.tally.row(None, False, kinds.PYTHON, f"summing{OURS}", {}, None)
                self.tally.add(row, self._row(self.tally, running)[1], kinds.PYTHON, start, perf_counter_ns(), {})
        finally:
            self._tallying.release()

    def _overflow(self, span: Span) -> None:
        if len(self.untallied) >= self._tally_at:
            with self._summing(span.parent) as may:
                if may:
                    waiting, self.untallied = self.untallied, []
                    self._add_up(self.tally, [old for old in waiting if old.end_ns], 0)
                    self.untallied[:0] = [old for old in waiting if not old.end_ns]
                    self._tally_at = 2 * len(self.untallied) + _TALLIED_AT_ONCE
        if self.ring:
            self.spans.append(span)
            span = self.spans.popleft()
        self.dropped[span.kind] += 1
        self.untallied.append(span)

    def _facts(self, span: Span) -> Data:
        """What the totals read of a span. An operator is slow to describe, and all its calls have one engine."""
        if span.kind != kinds.OP or not isinstance(span.data, tuple):
            return span.placed_data()
        if span.name not in self._engines:
            self._engines[span.name] = {key: value for key, value in span.expanded().items() if key == "engine"}
        return span.placed_data(self._engines[span.name])

    def _row(self, tally: Tally, span: Span, data: Data | None = None) -> tuple[Tally, int, Location | None]:
        """The line that pays is the innermost in the user's own files, and for backward its forward's."""
        if (known := getattr(span, "row", None)) is not None and known[0] is tally:
            return span.row
        chain = [span]  # Up to the first that has a row. A loop, since the user's recursion may be deep.
        while (last := chain[-1]).parent is not None and getattr(last, "row", (None,))[0] is not tally:
            chain.append(last.parent)
        for link in reversed(chain):
            if getattr(link, "row", (None,))[0] is tally:
                continue
            found = data if link is span and data is not None else self._facts(link)
            _, above, line = link.parent.row if link.parent else (None, None, None)
            own = self._locate(link.site)
            if isinstance(forward := found.get("forward"), Span):
                line = self._row(tally, forward)[2] or own
            elif own and (line is None or owner[real_file(own.file)] == USER):
                line = own
            backward = link.kind == "backward" or "recomputed" in found or (above is not None and tally[above].backward)
            link.row = tally, tally.row(line, backward, link.kind, link.name, found, above), line
        return span.row

    def _add_up(self, tally: Tally, spans: Iterable[Span], now: int) -> None:
        for span in spans:
            data = self._facts(span)
            row = self._row(tally, span, data)[1]
            parent = span.parent if data.get("lane") == span.lane else None
            end = min(span.end_ns or now, now) if now and span.lane == data.get("lane") else span.end_ns
            above = parent and self._row(tally, parent)[1]
            tally.add(row, above, span.kind, span.start_ns, max(end, span.start_ns), data)

    def totals(self) -> list[Total]:
        """The sums of everything recorded, kept or not."""
        return self._totals_with(list(self.spans), perf_counter_ns())

    def _totals_with(self, spans: list[Span], now: int) -> list[Total]:
        tally = self.tally.copy()
        self._add_up(tally, sorted(self.untallied + spans, key=lambda span: span.start_ns), now)
        return tally.totals()

    def events(self) -> list[Event]:
        """What has been recorded, parents first."""
        return self._events_of(list(self.spans))

    def _events_of(self, spans: list[Span]) -> list[Event]:
        index: dict[Span | None, int] = {span: i for i, span in enumerate(spans)}
        events: list[Event] = []
        now = perf_counter_ns()
        for span in spans:
            data = {k: index.get(v) if isinstance(v, Span) else v for k, v in span.placed_data().items()}
            duration, line = (span.end_ns or now) - span.start_ns, self._locate(span.site)
            events.append(Event(span.kind, span.name, span.start_ns, duration, index.get(span.parent), line, data))
        return events


def told(error: BaseException) -> str:
    """An error as a trace tells it. What the user's own code raises may quote anything, so only its class is kept."""
    last = error.__traceback__
    while last is not None and last.tb_next is not None:
        last = last.tb_next
    is_ours = last is None or is_library[last.tb_frame.f_code.co_filename]
    return f"{type(error).__name__}: {error}" if is_ours else type(error).__name__


SHARE_THEIR_LINE = frozenset[str]({kinds.OP, kinds.BACKWARD, kinds.BATCH, kinds.KERNEL})
_ROOM_FOR_FAILURES = 1000
_TALLIED_AT_ONCE = 64  # Few, since the pause falls in some span of the user's.
