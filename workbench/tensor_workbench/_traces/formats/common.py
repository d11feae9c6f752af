"""What the readers and writers share: limits, checks of untrusted values, and turning spans into a tree."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import count
from operator import attrgetter, itemgetter
from typing import Any

import numpy as np

from ..._base.errors import WorkbenchError
from ..._base.events import Data, Event
from ..._base.location import Location
from ..device_work import role
from ..recording import Recording
from ..views import VIEWS

FORMAT = "tensor-workbench"
VERSION = 1

MAX_BYTES = 2**30
MAX_EVENTS = 10_000_000
MAX_JSON_DEPTH = 100
MAX_JSON_VALUE = 2**26
MAX_SPAN_DEPTH = 10_000
MAX_TIME = 2**62


class TraceFileError(WorkbenchError, ValueError):
    """A file that is not a trace, or is past a limit."""


class Truncated(Exception):
    """The file ends in the middle of something."""


class Names(dict[Any, str]):
    """Makes each name printable text, stored once however often it occurs."""

    def __missing__(self, name: Any) -> str:
        text = self[name] = str(name).encode("utf-8", "replace").decode()
        return text


def header(trace: Recording) -> Data:
    """What a file of ours says of a trace besides its events."""
    return {"format": FORMAT, "version": VERSION, "view": trace.view, "dropped": trace.dropped, "meta": trace.meta}


def lane_numbers(events: Sequence[Event]) -> dict[str | None, int]:
    return {lane: i + 1 for i, lane in enumerate(dict.fromkeys(map(lane_of, events)))}


def lane_of(event: Event) -> str | None:
    lane = event.data.get("lane")
    return None if lane is None else str(lane)


def overlapping(events: Sequence[Event]) -> set[int]:
    """The spans to write as async events, since Perfetto drops a span that overlaps another without nesting.

    They are the collectives, which run beside their thread's work, and any other that outlasts the one it began in.
    """
    found = {i for i, event in enumerate(events) if event.kind == "collective" and event.duration_ns}
    start, length = _columns(events)
    starts, ends = start.tolist(), (start + length).tolist()
    open_until: dict[str | None, list[int]] = {}
    for i in np.lexsort((-length, start)).tolist():
        if i not in found:
            stack = open_until.setdefault(lane_of(events[i]), [])
            while stack and stack[-1] <= starts[i]:
                stack.pop()
            if stack and stack[-1] < ends[i]:
                found.add(i)
            else:
                stack.append(ends[i])
    return found


def _columns(events: Sequence[Event]) -> tuple[np.ndarray, np.ndarray]:
    start, length = (np.fromiter(map(attrgetter(name), events), np.int64) for name in ("start_ns", "duration_ns"))
    return start, length


def _mapping(value: Any, of: type) -> dict[str, Any]:
    return {k: v for k, v in value.items() if isinstance(v, of)} if isinstance(value, dict) else {}


@dataclass
class _Lane:
    complete: list[Event] = field(default_factory=list)
    # A time, and the span that begins then, or the arguments of the innermost one as it ends.
    edges: list[tuple[int, Event | Data]] = field(default_factory=list)


class Lanes(dict[tuple[Any, Any], _Lane]):
    def __missing__(self, key: tuple[Any, Any]) -> _Lane:
        lane = self[key] = _Lane()
        return lane


class Reading:
    """A trace as it is being read. Our own events go to `events` as they are; other tools' go to `lanes`."""

    def __init__(self) -> None:
        self.header: Data | None = None
        self.events: list[Event] = []
        self.lanes = Lanes()  # By process and thread.
        self.process_names: dict[Any, str] = {}
        self.thread_names: dict[tuple[Any, Any], str] = {}
        self.devices: dict[str, str] = {}
        self.names = Names()
        self.warnings: list[str] = []
        self.skipped = 0
        self._locations: dict[tuple[Any, ...], Location] = {}

    def claim(self, found: Any) -> None:
        """Take `found` as the header of a file that we wrote."""
        if not isinstance(found, dict) or found.get("format") != FORMAT or isinstance(found.get("version"), str):
            raise TraceFileError("its Tensor Workbench header is damaged")
        if found.get("version") != VERSION:
            raise TraceFileError(
                f"it has format version {found.get('version')!r:.20}, and this Tensor Workbench reads version "
                f"{VERSION}; upgrade it"
            )
        self.header = found

    def name_devices(self, properties: Any) -> None:
        for device in properties if isinstance(properties, list) else ():
            if isinstance(device, dict) and "name" in device:
                self.devices[str(device.get("id"))] = self.names[str(device["name"])]

    def add(self, kind: str, name: str, start: int, duration: int, parent: Any, where: Any, data: Data) -> None:
        """Add an event of ours, whose parent and location have not been checked."""
        if type(parent) is not int or not 0 <= parent < len(self.events):
            parent = None
        location = None
        if where:
            key = tuple(where)
            location = self._locations.get(key)
            if location is None:
                file, line, function, text = key
                names = self.names
                location = self._locations[key] = Location(names[file], int(line), names[function], names[text])
        self.events.append(Event(kind, name, start, duration, parent, location, data))

    def skip_own(self) -> None:
        """Keep the place of a damaged event of ours, since others refer to events by index."""
        self.skipped += 1
        self.events.append(Event("mark", "damaged event", self.events[-1].start_ns if self.events else 0, 0))

    def check_count(self, records: int) -> None:
        if records > MAX_EVENTS:
            raise TraceFileError(f"it has more than {MAX_EVENTS:,} events, which is the limit")

    def finish(self, source: str) -> Recording:
        self._drop_untimed()
        self._merge_lanes()
        if self.skipped:
            self.warnings.append(f"{self.skipped:,} damaged or unmatched records were skipped.")
        found = self.header or {}
        meta = _mapping(found.get("meta"), object)
        earlier = meta.get("warnings")
        if self.warnings or earlier is not None:
            meta["warnings"] = [*map(str, earlier if isinstance(earlier, list) else ()), *self.warnings]
        for key in ("labels", "sources"):
            if key in meta:
                meta[key] = _mapping(meta[key], str)
        if self.header is None:
            meta["source"] = source
            if any(lane.complete and any(map(role, lane.complete[:1000])) for lane in self.lanes.values()):
                found, meta["devices"] = {"view": "device"}, self.devices
        summaries = _mapping(found.get("summaries"), dict)
        for i, event in enumerate(self.events if summaries else ()):
            event.data = summaries.get(str(i), event.data)
        view = found.get("view")
        view = view if isinstance(view, str) and view in VIEWS else "profile"
        return Recording(self.events, _mapping(found.get("dropped"), int), meta, view)

    def _drop_untimed(self) -> None:
        """torch.profiler stamps zero on a kernel that it failed to time, which would stretch the trace by decades."""
        spans = [lane.complete for lane in self.lanes.values()]
        if not any(min(map(attrgetter("start_ns"), each), default=1) <= 0 for each in spans):
            return
        start, length = _columns([span for each in spans for span in each if span.start_ns > 0])
        # A trace that counts from its own beginning has no long silence after zero.
        if not len(start) or start.min() <= max((start + length).max() - start.min(), 10**9):
            return
        before = sum(map(len, spans))
        for each in spans:
            each[:] = [span for span in each if span.start_ns > 0 or not _untimed(span, int(start.min()))]
        if lost := before - sum(map(len, spans)):
            self.warnings.append(f"{lost:,} spans that the profiler failed to time, and stamped zero, were left out.")

    def _merge_lanes(self) -> None:
        last = cache(lambda: max(time for lane in self.lanes.values() for time in _times(lane)))
        taken: set[str] = set()
        unfinished = 0
        for key, lane in self.lanes.items():
            label = self._label(*key)
            if label in taken:
                label = self.names[f"{label} ({key[0]}/{key[1]})"]
            taken.add(label)
            base = len(self.events)
            spans, still_open = self._paired(lane.edges, base)
            unfinished += len(still_open)
            for i in still_open:
                spans[i].duration_ns = last() - spans[i].start_ns
            if lane.complete:
                spans = _nested(spans + lane.complete, base)
            for span in spans:
                span.data["lane"] = label
            self.events += spans
        if unfinished:
            self.warnings.append(f"{unfinished:,} spans never end, and are drawn to the end of the trace.")

    def _label(self, process: Any, thread: Any) -> str:
        label = self.thread_names.get((process, thread)) or (
            thread if isinstance(thread, str) and not thread.isdigit() else f"thread {thread}"
        )
        owner = self.process_names.get(process)
        return self.names[f"{owner}: {label}" if owner and len(self.process_names) > 1 else label].strip()

    def _paired(self, edges: list[tuple[int, Event | Data]], base: int) -> tuple[list[Event], list[int]]:
        spans: list[Event] = []
        stack: list[int] = []
        edges.sort(key=itemgetter(0))  # Stable: at one time, the file's order says what is inside what.
        for time, edge in edges:
            if isinstance(edge, Event):
                edge.parent = base + stack[-1] if stack else None
                if edge.kind == "span":
                    stack.append(len(spans))
                    if len(stack) > MAX_SPAN_DEPTH:
                        raise _too_deep()
                spans.append(edge)
            elif stack:
                span = spans[stack.pop()]
                span.duration_ns = time - span.start_ns
                span.data.update(edge)
            else:
                self.skipped += 1
        return spans, stack


def _untimed(span: Event, first_ns: int) -> bool:
    """Its end may have been timed, so that it seems to last from zero; but no real kernel lasts for a minute."""
    return not span.duration_ns or (role(span) is not None and first_ns > 60 * 10**9)


def _times(lane: _Lane) -> Iterator[int]:
    yield max(map(itemgetter(0), lane.edges), default=-MAX_TIME)
    yield max((span.start_ns + span.duration_ns for span in lane.complete), default=-MAX_TIME)


def _too_deep() -> TraceFileError:
    return TraceFileError(f"its spans nest more than {MAX_SPAN_DEPTH:,} deep, which is the limit")


def _nested(spans: list[Event], base: int) -> list[Event]:
    """The spans in order of time, each the child of the innermost one that holds it."""
    starts, durations = _columns(spans)
    order = np.lexsort((-durations, starts))
    spans = list(map(spans.__getitem__, order.tolist()))
    # The spans that are open, over one that holds them all. The innermost is in `parent` and `until`.
    stack: list[tuple[int | None, int]] = []
    parent, until = None, 2 * MAX_TIME
    for i, span, start, end in zip(count(base), spans, starts[order].tolist(), (starts + durations)[order].tolist()):
        # Times in microseconds are rounded, so a child may outlast its parent by a nanosecond or two.
        while until <= start or until + 2 < end:
            parent, until = stack.pop()
        span.parent = parent
        stack.append((parent, until))
        parent, until = i, end
        if len(stack) > MAX_SPAN_DEPTH:
            raise _too_deep()
    return spans
