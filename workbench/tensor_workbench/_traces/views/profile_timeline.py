"""A trace as rows of bars, packed as columns of numbers, with short neighbours merged until it fits its budget."""

from __future__ import annotations

import base64
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._base import kinds
from ..._base.events import Event, common, data_of, is_a, of_kind
from ..._base.kinds import INSTANTS
from ..._base.location import Location
from ..._base.totals import COMMUNICATION, COMPILE, activity, number
from .call_tree import detail
from .profile_waits import is_hidden_wait
from .report import Page, size

_BYTES_PER_BAR = 27
_BYTES_PER_LABEL = 300
_MOST_ROWS = 256
_MOST_LANES = 200
_MOST_WAITS = 8  # Marks. More would hide the timeline, and their bars have a colour of their own.
_DETAILED_UP_TO = 200_000
# Indices into the viewer's palette. Spans of other tools are coloured by name.
_HUES = {"python": 0, "line": 0, "module": 5, "transform": 7, "op": 3, "batch": 3, "call": 7, "backward": 4}
_HUES |= {"kernel": 2, "device": 6, "compile": 1, "collective": 6}
_ACTIVITY_HUES = {COMPILE: 1, COMMUNICATION: 8}


def hue(kind: str, name: str, doing: str) -> int:
    if doing in _ACTIVITY_HUES:
        return _ACTIVITY_HUES[doing]
    return _HUES[kind] if kind in _HUES else zlib.crc32(name.encode("utf-8", "replace")) % 8


def _packed(values: Any, dtype: str) -> str:
    return base64.b64encode(np.asarray(values).astype(dtype).tobytes()).decode()


def _layout(events: Sequence[Event]) -> tuple[list[str], np.ndarray]:
    """The lanes' names, and each event's row as `lane * _MOST_ROWS + depth`, or -1 if it is not drawn."""
    has_bars = bytearray(len(events))
    for event in events:
        if event.parent is not None and event.kind not in INSTANTS:
            has_bars[event.parent] = True
    lanes: dict[str, int] = {}
    below: list[int] = []  # The row of each event's children.
    rows: list[int] = []
    latest: dict[int, tuple[int, int]] = {}
    for i, event in enumerate(events):
        parent, drawn = event.parent, event.kind not in INSTANTS
        lane = lanes.setdefault(str(common(event).get("lane", "main")), len(lanes)) if drawn else 0
        row = below[parent] if parent is not None and below[parent] // _MOST_ROWS == lane else lane * _MOST_ROWS
        # A line between a function and what it calls would only double the height.
        if not drawn or (event.kind == "line" and parent is not None and has_bars[i]):
            below.append(row)
            rows.append(-1)
            continue
        start, end = event.start_ns, event.start_ns + event.duration_ns
        last = (lane + 1) * _MOST_ROWS - 1
        while row < last and (other := latest.get(row)) and other[0] < end - 2 and start + 2 < other[1]:
            row += 1
        latest[row] = (start, end)
        below.append(min(row + 1, last))
        rows.append(row if row < last and lane < _MOST_LANES else -2)
    return list(lanes), np.array(rows, np.int64)


def _groups(row: np.ndarray, start: np.ndarray, length: np.ndarray, grain: np.ndarray) -> np.ndarray:
    """Where each bar begins, if spans shorter than `grain` merge with their neighbours in the same stretch of time."""
    short, stretch = length < grain, start // grain
    joins = short[1:] & short[:-1] & (row[1:] == row[:-1]) & (stretch[1:] == stretch[:-1])
    return np.flatnonzero(np.concatenate([[True], ~joins]))


def _detail(event: Event) -> str:
    if is_a(event, kinds.SPAN):  # Another tool's arguments come with it.
        return ", ".join(f"{key}: {value}" for key, value in event.data.items() if key in ("category", "address"))[:120]
    if is_hidden_wait(event):
        return f"a hidden synchronisation: {data_of(event, kinds.DEVICE).get('why')}"[:120]
    if is_a(event, kinds.COLLECTIVE):
        return size(number(event.data.get("bytes")))
    inputs = data_of(event, kinds.OP).get("inputs") or data_of(event, kinds.BATCH).get("inputs")
    shapes = [v["shape"] for v in inputs if isinstance(v, dict) and "shape" in v] if isinstance(inputs, list) else ()
    data = common(event)
    return str(data.get("error") or " ".join(map(str, shapes)) or data.get("layer") or detail(event) or "")[:120]


class Timeline:
    """`focus` is an event that keeps more of its detail than the rest."""

    def __init__(self, events: Sequence[Event], focus: int | None) -> None:
        self.events = events
        self.origin = min(event.start_ns for event in events)
        self.lanes, rows = _layout(events)
        self.hidden = int((rows == -2).sum())
        start = np.array([event.start_ns - self.origin for event in events], np.float64)
        length = np.array([event.duration_ns for event in events], np.float64)
        self.extent = max(float((start + length).max()), 1.0)
        drawn = np.flatnonzero(rows >= 0)
        self.index = drawn[np.lexsort((start[drawn], rows[drawn]))]
        self.row, self.start, self.length = rows[self.index], start[self.index], length[self.index]
        self.fineness = np.ones(len(drawn))
        if focus is not None:
            self.fineness[(self.start >= start[focus]) & (self.start <= start[focus] + length[focus])] = 1 / 16
        self.merged = 0
        self.grain = 0.0

    def _fitting(self, most: int) -> np.ndarray:
        firsts = np.arange(len(self.index))
        grain = self.extent / most / 16
        while len(firsts) > most and grain < 32 * self.extent:
            firsts, self.grain = _groups(self.row, self.start, self.length, grain * self.fineness), grain
            grain *= 1.5
        return firsts

    def bars(self, page: Page, budget: int, lines: Sequence[Location | None]) -> dict[str, Any]:
        most = max(budget // _BYTES_PER_BAR * 4 // 5, 16)
        firsts = self._fitting(most)
        counts = np.diff(firsts, append=len(self.index))
        self.merged = int(counts[counts > 1].sum())
        ends = np.maximum.reduceat(self.start + self.length, firsts)
        # A merged bar takes after its longest span.
        longest = np.maximum.reduceat(self.length, firsts)
        positions = np.where(self.length == np.repeat(longest, counts), np.arange(len(self.index)), 0)
        shown = self.index[np.maximum.reduceat(positions, firsts)]
        labels: dict[tuple[str, str, int | None, str], int] = {}
        hues, label_of = [], []
        detailed = len(self.events) <= _DETAILED_UP_TO
        for i in shown.tolist():
            event = self.events[i]
            roomy = detailed and len(labels) * _BYTES_PER_LABEL < budget
            label = (event.name[:200], event.kind[:20], page.place(lines[i]), _detail(event) if roomy else "")
            if label not in labels:
                labels[label] = len(labels)
                doing = COMMUNICATION if is_hidden_wait(event) else activity(event.kind, event.name, event.data)
                hues.append(hue(event.kind, event.name, doing))
            label_of.append(labels[label])
        rows, sizes = np.unique(self.row[firsts], return_counts=True)
        lanes: dict[int, list[int]] = {}
        for row, bars in zip(rows.tolist(), sizes.tolist(), strict=True):
            lanes.setdefault(row // _MOST_ROWS, []).append(bars)
        return {
            "extent": self.extent,
            "lanes": [{"name": self.lanes[lane][:100], "rows": sizes} for lane, sizes in lanes.items()],
            "labels": [[*label, tint] for label, tint in zip(labels, hues, strict=True)],
            "start": _packed(self.start[firsts], "<f8"),
            "length": _packed(ends - self.start[firsts], "<f4"),
            "label": _packed(label_of, "<u4"),
            "event": _packed(np.where(counts > 1, -counts, shown), "<i4"),
        }

    def memory(self, most: int) -> dict[str, Any] | None:
        """Live bytes over time on all devices. Thinned, it keeps each stretch's peak and its last value."""
        allocations = [event for _, event in of_kind(self.events, kinds.ALLOC)]
        if not allocations:
            return None
        allocations.sort(key=lambda event: event.start_ns)
        devices: dict[str, float] = {}
        totals = np.zeros(len(allocations))
        for i, event in enumerate(allocations):
            devices[str(event.data.get("device"))] = number(event.data.get("total"))
            totals[i] = sum(devices.values()) if len(devices) < 64 else 0
        times = np.array([event.start_ns - self.origin for event in allocations], np.float64)
        if len(times) > most:
            firsts = np.unique(times // (self.extent / max(most // 2, 1)), return_index=True)[1]
            lasts = np.append(firsts[1:], len(times)) - 1
            totals = np.stack([np.maximum.reduceat(totals, firsts), totals[lasts]], 1).ravel()
            times = np.stack([times[firsts], times[lasts]], 1).ravel()
        return {"time": _packed(times, "<f8"), "total": _packed(totals, "<f4"), "peak": float(totals.max())}

    def marks(self) -> list[dict[str, Any]]:
        given = [event for _, event in of_kind(self.events, kinds.MARK)]
        layouts = {event.name: event for event in reversed(given) if "buckets" in event.data}  # Each step repeats them.
        marks: list[tuple[Event, str]] = [(e, e.name[:60]) for e in given if layouts.get(e.name, e) is e][-200:]
        marks += [(e, "waits for GPU") for e in self.events if is_hidden_wait(e)][:_MOST_WAITS]
        marks.sort(key=lambda mark: mark[0].start_ns)
        return [
            {"time": e.start_ns - self.origin, "name": name, "trigger": "trigger" in data_of(e, kinds.MARK)}
            for e, name in marks
        ]
