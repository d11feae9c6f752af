"""The batching view: each operator under vmap or dims, as the user's code sees it and as it ran."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from ..._base import kinds
from ..._base.events import Event, is_a
from ..._base.location import Location
from ..recording import Recording
from .report import Line, Page, Report, count, duration, json_size, share, size

_EVENTS_PER_ROW = 32
_Side = Literal["inputs", "outputs"]
_SIDES: tuple[_Side, _Side] = ("inputs", "outputs")


@dataclass
class _Row:
    """Calls of one operator from one line, with the same shapes."""

    name: str
    location: Location | None
    backward: bool
    data: kinds.Batch
    events: list[int] = field(default_factory=list)
    ns: int = 0
    loops: int = 0
    copied: int = 0


def build(trace: Recording, page: Page) -> Report | None:
    rows = _rows(trace.events)
    if not rows:
        return Report("No operator ran under vmap or first-class dims.") if trace.view == "batching" else None
    total = _engine_time(trace.events)
    fallbacks = sorted((row for row in rows if row.loops), key=lambda row: -row.ns)
    ordered = fallbacks + [row for row in rows if not row.loops]
    axes = _Axes()
    encoded, room = [], page.budget - 4000
    for row in ordered:
        entry = _encode(row, axes, page)
        room -= json_size(entry) + 100
        if room < 0:
            break
        encoded.append(entry)
    notes = []
    if len(encoded) < len(rows):
        notes.append(f"To keep this output small, the last {count(len(rows) - len(encoded), 'row')} are left out.")
    if trace.dropped.get(kinds.BATCH):
        notes.append("These counts are of the events that were kept; a larger `limit` counts them all.")
    return Report(
        _finding(rows, fallbacks, axes, total, page),
        {"ns": total, "axes": axes.legend, "rows": encoded},
        [_line(row, total, page) for row in ordered],
        notes,
        "warning" if fallbacks else "good",
    )


def _engine_time(events: Sequence[Event]) -> int:
    """The time inside the engine's outermost events, whatever Python calls were recorded around them."""
    inside: set[int | None] = set()
    total = 0
    for index, event in enumerate(events):
        if event.parent in inside:
            inside.add(index)
        elif event.kind not in (kinds.PYTHON, kinds.LINE, kinds.SPAN):
            inside.add(index)
            total += event.duration_ns
    return total


def _rows(events: Sequence[Event]) -> list[_Row]:
    """Each event's time counts in one row, and each iteration of a loop once."""
    rows: dict[Any, _Row] = {}
    # By event: the batch event around it that has a row, or else itself, with that row.
    around: dict[int | None, tuple[Event[kinds.Batch], _Row]] = {}
    forward_line: dict[int | None, Location | None] = {}
    for index, event in enumerate(events):
        if event.kind == kinds.BACKWARD:
            forward_line[index] = event.location
        elif event.parent in forward_line:
            forward_line[index] = forward_line[event.parent]
        if outer := around.get(event.parent):
            around[index] = outer
        # What a rule calls is batched again for the outer levels: worth a row only if it loops.
        if not is_a(event, kinds.BATCH) or (outer and not event.data.get("loops")):
            continue
        data, loops = event.data, event.data.get("loops") or 0
        if outer and outer[0].data.get("loops") and outer[0].name == event.name:
            outer[1].loops += loops - 1  # One iteration of a loop is a whole loop for the next level.
            continue
        location, backward = forward_line.get(index) or event.location, index in forward_line
        key = (event.name, location, backward, data.get("rule"), _layout(data))
        row = rows.get(key) or rows.setdefault(key, _Row(event.name, location, backward, data))
        row.events.append(index)
        row.ns += event.duration_ns
        row.loops += loops
        if outer:
            outer[1].ns -= event.duration_ns
        else:
            row.copied += data.get("copied_bytes") or 0
        around[index] = event, row
    return list(rows.values())


def _sizes(value: kinds.BatchedValue) -> list[tuple[int, kinds.Axis | None]]:
    """Each physical size with the batch axis that it is, if any."""
    physical = value.get("physical", value.get("shape", ()))
    return list(zip(physical, value.get("axes") or [None] * len(physical), strict=False))


def _tensors(data: kinds.Batch, side: _Side) -> list[kinds.BatchedValue]:
    return [value for value in data.get(side, ()) if "shape" in value][:12]


def _physical(value: kinds.BatchedValue) -> str:
    return "[" + ", ".join(f"{axis.get('label')}={n}" if axis else str(n) for n, axis in _sizes(value)) + "]"


def _layout(data: kinds.Batch) -> str:
    return " → ".join(", ".join(map(_physical, _tensors(data, side))) for side in _SIDES)


class _Axes:
    """Numbers the batch axes. Those that look alike share a colour, since each call of a function makes new ones."""

    def __init__(self) -> None:
        self.legend: list[dict[str, Any]] = []
        self._numbers: dict[tuple[str, int], int] = {}

    def number(self, label: str, twin: int, extent: int) -> int:
        """`twin` tells apart axes with one label that meet in one operator."""
        number = self._numbers.setdefault((label, twin), len(self.legend))
        if number == len(self.legend):
            self.legend.append({"label": label + "′" * twin, "sizes": []})
        sizes = self.legend[number]["sizes"]
        if extent not in sizes and len(sizes) < 4:
            sizes.append(extent)
        return number


def _encode(row: _Row, axes: _Axes, page: Page) -> dict[str, Any]:
    numbers: dict[Any, int] = {}
    twins: dict[str, list[Any]] = {}

    def number(axis: kinds.Axis, extent: int) -> int:
        label, identity = str(axis.get("label")), axis.get("id")
        alike = twins.setdefault(label, [])
        if identity not in alike:
            alike.append(identity)
        numbers[identity] = axes.number(label, alike.index(identity), extent)
        return numbers[identity]

    def encode(value: kinds.BatchedValue) -> dict[str, Any]:
        physical = [[n, axis and number(axis, n)] for n, axis in _sizes(value)]
        return {"name": value.get("name"), "shape": value["shape"], "physical": physical}

    sides = {side: [encode(value) for value in _tensors(row.data, side)] for side in _SIDES}
    return sides | {
        "name": row.name,
        "place": page.place(row.location),
        "backward": row.backward,
        "rule": row.data.get("rule", ""),
        "contracted": [numbers[identity] for identity in _contracted(row) if identity in numbers],
        "events": row.events[:_EVENTS_PER_ROW],
        "calls": len(row.events),
        "ns": row.ns,
        "loops": row.loops,
        "copied": row.copied,
    }


def _finding(rows: list[_Row], fallbacks: list[_Row], axes: _Axes, total: int, page: Page) -> str:
    if fallbacks:
        # Batches of several sizes, such as a last one that is short, are several rows and one fault.
        faults: dict[Any, list[_Row]] = {}
        for row in fallbacks:
            faults.setdefault((row.name, row.location, row.backward), []).append(row)
        alike = max(faults.values(), key=lambda rows: sum(row.ns for row in rows))
        worst, loops, ns = alike[0], sum(row.loops for row in alike), sum(row.ns for row in alike)
        others = {row.name for row in fallbacks} - {worst.name}
        return (
            f"`{worst.name}` has no batching rule, so {'the ' * worst.backward}{_where(worst, page)} "
            f"ran it in a loop {count(loops, 'time')}, taking {share(ns, total)} of the time"
            + (f" ({count(len(others), 'other operator')} looped too)" if others else "")
            + "; `register_vmap` gives it a rule."
        )
    calls = sum(len(row.events) for row in rows)
    labels = ", ".join(f"`{axis['label']}`" for axis in axes.legend[:8])
    finding = f"{count(calls, 'operator')} ran batched{' over ' + labels if labels else ''}, with no loop"
    if contractions := sum(len(row.events) for row in rows if "matrix product" in str(row.data.get("rule"))):
        finding += f"; {count(contractions, 'multiply-and-sum', 'multiply-and-sums')} ran as one matrix product"
        finding += " each" * (contractions > 1)
    if copied := sum(row.copied for row in rows):
        finding += f"; {size(copied)} were copied for batching"
    return finding + "."


def _where(row: _Row, page: Page) -> str:
    return "backward of " * row.backward + page.where(row.location)


def _contracted(row: _Row) -> list[Any]:
    """Of the axes that the operator worked along, those that its results lack."""
    kept = {axis.get("id") for value in _tensors(row.data, "outputs") for _, axis in _sizes(value) if axis}
    return [identity for identity in row.data.get("contracted", ()) if identity not in kept]


def _line(row: _Row, total: int, page: Page) -> Line:
    seen = " → ".join(", ".join(str(list(value["shape"])) for value in _tensors(row.data, side)) for side in _SIDES)
    how = f"FALLBACK, {count(row.loops, 'loop')}" if row.loops else f"rule {row.data.get('rule')}"
    if row.copied:
        how += f", copied {size(row.copied)}"
    labels = {a.get("id"): a.get("label") for value in _tensors(row.data, "inputs") for _, a in _sizes(value) if a}
    if summed := [str(labels.get(identity)) for identity in _contracted(row)]:
        how += f", contracts {', '.join(summed)}"
    cost = f"{duration(row.ns)}, {share(row.ns, total)}"
    return Line(f"{row.name} at {_where(row, page)}: sees {seen}; physical {_layout(row.data)}; {how}  [{cost}]")
