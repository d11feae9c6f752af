"""The batching view: each operator under vmap or dims, as the user's code sees it and as it ran."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ..._base.events import Event
from ..._base.location import Location
from ..recording import Recording
from .report import Line, Page, Report, count, duration, json_size, share, size

_EVENTS_PER_ROW = 32


@dataclass
class _Row:
    """Calls of one operator from one line, with the same shapes."""

    name: str
    location: Location | None
    backward: bool
    data: dict[str, Any]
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
        elif event.kind not in ("python", "line", "span"):
            inside.add(index)
            total += event.duration_ns
    return total


def _rows(events: Sequence[Event]) -> list[_Row]:
    rows: dict[Any, _Row] = {}
    batched: set[int | None] = set()
    forward_line: dict[int | None, Location | None] = {}
    for index, event in enumerate(events):
        nested = event.parent in batched
        if event.kind == "backward":
            forward_line[index] = event.location
        elif event.parent in forward_line:
            forward_line[index] = forward_line[event.parent]
        if nested or event.kind == "batch":
            batched.add(index)
        data = event.data
        # What a rule calls is batched again for the outer levels: worth a row only if it loops.
        if event.kind != "batch" or (nested and not data.get("loops")):
            continue
        location, backward = forward_line.get(index) or event.location, index in forward_line
        key = (event.name, location, backward, data.get("rule"), _layout(data))
        row = rows.get(key) or rows.setdefault(key, _Row(event.name, location, backward, data))
        row.events.append(index)
        row.ns += event.duration_ns
        row.loops += data.get("loops") or 0
        row.copied += 0 if nested else data.get("copied_bytes") or 0
    return list(rows.values())


def _sizes(value: dict[str, Any]) -> list[tuple[int, dict[str, Any] | None]]:
    """Each physical size with the batch axis that it is, if any."""
    physical = value.get("physical", value.get("shape", ()))
    return list(zip(physical, value.get("axes") or [None] * len(physical), strict=False))


def _tensors(data: dict[str, Any], side: str) -> list[dict[str, Any]]:
    return [value for value in data.get(side, ()) if "shape" in value][:12]


def _physical(value: dict[str, Any]) -> str:
    return "[" + ", ".join(f"{axis.get('label')}={n}" if axis else str(n) for n, axis in _sizes(value)) + "]"


def _layout(data: dict[str, Any]) -> str:
    return " → ".join(", ".join(map(_physical, _tensors(data, side))) for side in ("inputs", "outputs"))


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

    def number(axis: dict[str, Any], extent: int) -> int:
        label, identity = str(axis.get("label")), axis.get("id")
        alike = twins.setdefault(label, [])
        if identity not in alike:
            alike.append(identity)
        numbers[identity] = axes.number(label, alike.index(identity), extent)
        return numbers[identity]

    def encode(value: dict[str, Any]) -> dict[str, Any]:
        physical = [[n, axis and number(axis, n)] for n, axis in _sizes(value)]
        return {"name": value.get("name"), "shape": value["shape"], "physical": physical}

    sides = {side: [encode(value) for value in _tensors(row.data, side)] for side in ("inputs", "outputs")}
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
        worst, others = fallbacks[0], {row.name for row in fallbacks} - {fallbacks[0].name}
        return (
            f"`{worst.name}` has no batching rule, so {'the ' * worst.backward}{_where(worst, page)} "
            f"ran it in a loop {count(worst.loops, 'time')}, taking {share(worst.ns, total)} of the time"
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
    seen = " → ".join(
        ", ".join(str(list(value["shape"])) for value in _tensors(row.data, side)) for side in ("inputs", "outputs")
    )
    how = f"FALLBACK, {count(row.loops, 'loop')}" if row.loops else f"rule {row.data.get('rule')}"
    if row.copied:
        how += f", copied {size(row.copied)}"
    labels = {a.get("id"): a.get("label") for value in _tensors(row.data, "inputs") for _, a in _sizes(value) if a}
    if summed := [str(labels.get(identity)) for identity in _contracted(row)]:
        how += f", contracts {', '.join(summed)}"
    cost = f"{duration(row.ns)}, {share(row.ns, total)}"
    return Line(f"{row.name} at {_where(row, page)}: sees {seen}; physical {_layout(row.data)}; {how}  [{cost}]")
