"""Where a trace's time and memory went: by activity, by function or operator, by line of source and by layer."""

from __future__ import annotations

import dataclasses
from collections.abc import Container, Sequence
from dataclasses import dataclass
from typing import Any

from .._base import kinds
from .._base.events import Event
from .._base.location import Location
from .._base.totals import ACTIVITIES, Tally, Total, number
from .recording import Recording


@dataclass(slots=True)
class NameCost:
    activity: str
    engine: str
    calls: int = 0
    self_ns: int = 0
    total_ns: int = 0
    bytes: float = 0
    flops: float = 0


@dataclass(slots=True, kw_only=True)
class _Cost:
    forward_ns: int = 0
    backward_ns: int = 0
    allocated: float = 0

    @property
    def ns(self) -> int:
        return self.forward_ns + self.backward_ns

    def add(self, row: Total) -> None:
        self.forward_ns += 0 if row.backward else row.wall_ns
        self.backward_ns += row.wall_ns if row.backward else 0
        self.allocated += row.allocated


@dataclass(slots=True)
class LineCost(_Cost):
    location: Location


@dataclass(slots=True)
class LayerCost(_Cost):
    """A layer's own cost, apart from that of the layers that it calls."""

    calls: int = 0
    flops: float = 0


def own_files(trace: Recording) -> Container[str]:
    """The user's files, as against installed ones."""
    found = trace.meta.get("own_files", trace.meta.get("sources"))
    return set(map(str, found)) if isinstance(found, list | dict) else ()


def charged_lines(events: Sequence[Event], own: Container[str]) -> list[Location | None]:
    """The line that pays for each event: the innermost in the user's own files, and for backward its forward line."""
    lines: list[Location | None] = []
    for i, event in enumerate(events):
        line = event.location
        forward = event.data.get("forward") if event.kind == kinds.BACKWARD else None
        if type(forward) is int and 0 <= forward < i and lines[forward]:
            line = lines[forward]
        elif event.parent is not None and (line is None or (own and line.file not in own)):
            line = lines[event.parent] or line
        lines.append(line)
    return lines


def _inside(events: Sequence[Event], within: int) -> dict[int, Event]:
    """An event and its descendants, as if their lane were the recording thread's."""
    lane, found = events[within].data.get("lane"), dict[int, Event]()
    for i, event in enumerate(events[within:], within):
        if i == within or event.parent in found:
            hidden = ("lane", "thread") if event.data.get("lane") == lane else ()
            found[i] = dataclasses.replace(event, data={k: v for k, v in event.data.items() if k not in hidden})
    return found


def _summed(events: Sequence[Event], own: Container[str], within: int | None) -> list[Total]:
    tally, lines, rows = Tally(), charged_lines(events, own), dict[int | None, int]()
    chosen = dict(enumerate(events)) if within is None else _inside(events, within)
    for event in chosen.values():
        if event.kind == kinds.PYTHON and event.data.get("waits") and not event.data.get("thread"):
            tally.note_wait(event.start_ns, event.start_ns + event.duration_ns)
    for i, event in chosen.items():
        kind, data, parent = event.kind, event.data, rows.get(event.parent)
        if kind == kinds.SPAN and data.get("category") == "Trace":  # torch.profiler's frame around its recording.
            continue
        backward = kind == kinds.BACKWARD or "recomputed" in data or (parent is not None and tally[parent].backward)
        row = rows[i] = tally.row(lines[i], backward, kind, event.name, data, parent)
        if (
            event.parent is not None
            and parent is not None
            and chosen[event.parent].data.get("lane") != data.get("lane")
        ):
            parent = None
        tally.add(row, parent, kind, event.start_ns, event.start_ns + event.duration_ns, data)
    return tally.totals()


def _stored(row: dict[str, Any]) -> Total:
    """A row of `meta["totals"]`, which may come from any file."""
    where, layer = row.get("location"), row.get("layer")
    location = Location(str(where[0]), int(where[1]), str(where[2]), str(where[3])) if where else None
    total = Total(location, layer and str(layer), bool(row.get("backward")), str(row["kind"]), str(row["name"]))
    total.activity, total.engine = ACTIVITIES[ACTIVITIES.index(row["activity"])], str(row.get("engine", ""))
    total.awaits = str(row["awaits"]) if "awaits" in row else None
    for name in ("calls", "wall_ns", "self_ns", "total_ns", "bytes", "flops", "allocated"):
        setattr(total, name, number(row.get(name)))
    return total


class Costs:
    """Each nanosecond of the clock counts once, for the innermost span."""

    def __init__(self, rows: list[Total]) -> None:
        self.rows = rows
        self.activities = dict.fromkeys(ACTIVITIES, 0)
        self.names: dict[tuple[str, str], NameCost] = {}
        self.lines: dict[tuple[str, int], LineCost] = {}
        self.layers: dict[str, LayerCost] = {}
        for row in rows:
            self.activities[row.activity] += row.wall_ns
            if (line := row.location) is not None:
                (self.lines.get(line[:2]) or self.lines.setdefault(line[:2], LineCost(line))).add(row)
            if row.layer is not None:
                self._add_to_layer(row.layer, row)
            if row.kind not in kinds.INSTANTS and row.kind not in (kinds.LINE, kinds.COLLECTIVE):
                key = row.kind, row.name
                name = self.names.get(key) or self.names.setdefault(key, NameCost(row.activity, row.engine))
                name.calls += row.calls
                name.self_ns += row.self_ns
                name.total_ns += row.total_ns
                name.bytes += row.bytes
                name.flops += row.flops

    @classmethod
    def of(cls, trace: Recording, within: int | None = None) -> Costs:
        """The costs of the whole run, even if events were dropped, or of the events `within` one."""
        events, stored = trace.events, trace.meta.get("totals")
        if within is None and isinstance(stored, list):
            return cls([*map(_stored, stored)])
        return cls(_summed(events, own_files(trace), within))

    def _add_to_layer(self, name: str, row: Total) -> None:
        layer = self.layers.get(name) or self.layers.setdefault(name, LayerCost())
        layer.add(row)
        layer.flops += row.flops
        if row.kind == kinds.MODULE and not row.backward:
            layer.calls += row.calls

    @property
    def ns(self) -> int:
        return sum(self.activities.values())
