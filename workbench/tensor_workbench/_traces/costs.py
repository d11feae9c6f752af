"""Where a trace's time and memory went: by activity, by function or operator, by kernel and by line of source."""

from __future__ import annotations

from collections.abc import Container, Sequence
from dataclasses import dataclass
from typing import Any

from .._base.events import Event
from .._base.location import Location

INSTANTS = frozenset({"alloc", "mark", "counter", "nan", "change"})
ACTIVITIES = ("Python", "Dispatch", "Compile", "Kernels", "Communication", "Other")
PYTHON, DISPATCH, COMPILE, KERNELS, COMMUNICATION, OTHER = ACTIVITIES
_ACTIVITY = {
    **dict.fromkeys(("python", "line", "module", "transform"), PYTHON),
    **dict.fromkeys(("op", "backward", "batch", "call"), DISPATCH),
    **dict.fromkeys(("kernel", "device"), KERNELS),
    "compile": COMPILE,
}


def number(value: Any) -> float:
    """A field of an event, which may come from any file, as a quantity."""
    return value if isinstance(value, int | float) and 0 <= value < 1e30 else 0


def activity(event: Event) -> str:
    if event.kind == "call" and event.data.get("outcome") == "compile":
        return COMPILE
    if event.kind == "op" and event.name.startswith("distributed."):
        return COMMUNICATION
    return KERNELS if event.kind == "op" and "engine" in event.data else _ACTIVITY.get(event.kind, OTHER)


@dataclass(slots=True)
class NameCost:
    first: int  # An event to show for it.
    calls: int = 0
    self_ns: int = 0
    total_ns: int = 0
    bytes: float = 0
    flops: float = 0


@dataclass(slots=True)
class LineCost:
    location: Location
    forward_ns: int = 0
    backward_ns: int = 0
    allocated: float = 0

    @property
    def ns(self) -> int:
        return self.forward_ns + self.backward_ns


def self_times(events: Sequence[Event]) -> list[int]:
    times = [event.duration_ns for event in events]
    for event in events:
        if event.parent is not None and event.data.get("lane") == events[event.parent].data.get("lane"):
            times[event.parent] -= event.duration_ns
    return times


def charged_lines(events: Sequence[Event], own_files: Container[str]) -> list[Location | None]:
    """The line that pays for each event: the innermost in the user's own files, and for backward its forward line."""
    lines: list[Location | None] = []
    for i, event in enumerate(events):
        line = event.location
        forward = event.data.get("forward") if event.kind == "backward" else None
        if type(forward) is int and 0 <= forward < i and lines[forward]:
            line = lines[forward]
        elif event.parent is not None and (line is None or (own_files and line.file not in own_files)):
            line = lines[event.parent] or line
        lines.append(line)
    return lines


class Costs:
    """The costs of all `events`, or of those `within` one. Each nanosecond counts once, for the innermost span."""

    def __init__(self, events: Sequence[Event], own_files: Container[str] = (), within: int | None = None) -> None:
        self.activities = dict.fromkeys(ACTIVITIES, 0)
        self.names: dict[tuple[str, str], NameCost] = {}
        self.lines: dict[tuple[str, int], LineCost] = {}
        self.charged = charged_lines(events, own_files)
        inside, in_backward = bytearray(len(events)), bytearray(len(events))
        counted_until: dict[tuple[Any, ...], int] = {}
        for i, (event, own, line) in enumerate(zip(events, self_times(events), self.charged, strict=True)):
            kind, parent, data = event.kind, event.parent, event.data
            in_backward[i] = kind == "backward" or (parent is not None and in_backward[parent])
            inside[i] = within is None or i == within or (parent is not None and inside[parent])
            # A collective runs alongside its rank's work. What the rank loses to it is the time of its `wait`.
            if not inside[i] or kind == "collective":
                continue
            own = max(own, 0)
            # While the host waits for a device, the work is counted in that device's lane.
            counted = 0 if kind == "device" and data.get("waits") else own
            if line is not None:
                cost = self.lines.get(line[:2]) or self.lines.setdefault(line[:2], LineCost(line))
                if in_backward[i]:
                    cost.backward_ns += counted
                else:
                    cost.forward_ns += counted
                if kind == "alloc" and event.name == "alloc":
                    cost.allocated += number(data.get("bytes"))
            if kind in INSTANTS:
                continue
            self.activities[activity(event)] += counted
            name = self.names.get((kind, event.name)) or self.names.setdefault((kind, event.name), NameCost(i))
            name.calls += 1
            name.self_ns += own
            key = (kind, event.name, str(data.get("lane")))
            if event.start_ns >= counted_until.get(key, event.start_ns):  # A recursive call is in its caller's total.
                counted_until[key] = event.start_ns + event.duration_ns
                name.total_ns += event.duration_ns
            if kind == "kernel":
                name.bytes += number(data.get("bytes"))
                name.flops += number(data.get("flops"))
        if within is None and not self.activities[OTHER]:
            self.activities[PYTHON] += _between_roots(events)

    @property
    def ns(self) -> int:
        return sum(self.activities.values())


def _between_roots(events: Sequence[Event]) -> int:
    """The time that the recording thread spent in no span, which is Python's where its calls were not recorded."""
    roots = [event for event in events if event.parent is None and "lane" not in event.data]
    if not roots:
        return 0
    extent = max(root.start_ns + root.duration_ns for root in roots) - min(root.start_ns for root in roots)
    return max(extent - sum(root.duration_ns for root in roots), 0)
