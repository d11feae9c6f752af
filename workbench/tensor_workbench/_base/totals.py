"""Time and memory summed by place, so that a recording that is full loses detail and never the answer.

Each span adds its time to its own row and takes it from its parent's, so spans can be added in any order and then
forgotten. Only the recording thread is on the clock. Time in which it waits for another thread or for a device is
handed to what ran there.
"""

from __future__ import annotations

import bisect
import dataclasses
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from . import kinds
from .location import Location

ACTIVITIES = ("Python", "Dispatch", "Compile", "Kernels", "Communication", "Other")
PYTHON, DISPATCH, COMPILE, KERNELS, COMMUNICATION, OTHER = ACTIVITIES
_ACTIVITY: dict[str, str] = {
    **dict.fromkeys((kinds.PYTHON, kinds.LINE, kinds.MODULE, kinds.TRANSFORM), PYTHON),
    **dict.fromkeys((kinds.OP, kinds.BACKWARD, kinds.BATCH, kinds.CALL), DISPATCH),
    **dict.fromkeys((kinds.KERNEL, kinds.DEVICE), KERNELS),
    kinds.COMPILE: COMPILE,
}
COLLECTION = "garbage collection"
OURS = " (the recorder's)"  # Ends the name of a pause that recording caused, which is taken off the clock.
_DEVICE, _ASIDE = "<device>", "<aside>"
_MOST_ROWS = 200_000
_MOST_KNOTS = 100_000


def number(value: Any) -> float:
    """A field of an event, which may come from any file, as a quantity."""
    return value if isinstance(value, int | float) and 0 <= value < 1e30 else 0


def activity(kind: str, name: str, data: Mapping[str, Any]) -> str:
    if kind == kinds.CALL and data.get("outcome") == "compile":
        return COMPILE
    if kind == kinds.OP and name.startswith("distributed."):
        return COMMUNICATION
    if kind == kinds.KERNEL and data.get("engine") == "view":
        return DISPATCH
    if kind == kinds.SPAN and data.get("block"):
        return PYTHON
    return KERNELS if kind == kinds.OP and "engine" in data else _ACTIVITY.get(kind, OTHER)


@dataclass(slots=True)
class Total:
    """The spans of one name at one place. A function's lines count under its name.

    `wall_ns` is its share of the clock, `self_ns` its time outside its children wherever it ran, and `total_ns` its
    time with them.
    """

    location: Location | None
    layer: str | None
    backward: bool
    kind: str
    name: str
    activity: str = PYTHON
    engine: str = ""
    beside: str | None = None  # What it runs on, if that is off the clock.
    awaits: str | None = None  # What it waits for. Empty if that is unknown.
    calls: int = 0
    wall_ns: int = 0
    self_ns: int = 0
    total_ns: int = 0
    bytes: float = 0
    flops: float = 0
    allocated: float = 0

    def as_data(self) -> dict[str, Any]:
        data = {name: value for name in self.__slots__ if (value := getattr(self, name)) or name == "name"}
        data |= {} if self.awaits is None else {"awaits": self.awaits}
        return data | ({"location": list(self.location)} if self.location else {})


def _beside(kind: str, data: Mapping[str, Any]) -> str | None:
    lane = data.get("lane")
    if lane is None:
        return None
    # A collective runs alongside its rank's work. What the rank loses to it is the time of its `wait`.
    if kind == kinds.COLLECTIVE or data.get("block"):
        return _ASIDE
    if kind in (kinds.KERNEL, kinds.DEVICE) and "stream " in str(lane):
        return _DEVICE
    return str(lane) if data.get("thread") else None


class Tally:
    def __init__(self) -> None:
        self._index: dict[tuple[Any, ...], int] = {}
        self._rows: list[Total] = []
        self._counted_until: dict[tuple[Any, ...], int] = {}
        self._first_ns, self._last_ns, self._in_roots_ns = 2**63, -(2**63), 0
        # For each of the clock thread's waits: its start, its end or None, and the time spent in earlier ones.
        self._waits: list[tuple[int, int | None, int]] = []

    def copy(self) -> Tally:
        twin = Tally()
        vars(twin).update(vars(self), _index=dict(self._index), _counted_until=dict(self._counted_until))
        twin._rows = [dataclasses.replace(row) for row in self._rows]
        return twin

    def __getitem__(self, row: int) -> Total:
        return self._rows[row]

    def row(
        self, line: Location | None, backward: bool, kind: str, name: str, data: Mapping[str, Any], parent: int | None
    ) -> int:
        """The row for a span, given its parent's. `line` is the one that pays for it."""
        above = None if parent is None else self._rows[parent]
        if kind == kinds.LINE:
            kind, name = (above.kind, above.name) if above and above.kind == kinds.PYTHON else (kind, "")
        awaits = None
        if data.get("waits"):
            awaits = _DEVICE if kind == kinds.DEVICE else str(data.get("woken_by", ""))
        layer, beside, doing = data.get("layer"), _beside(kind, data), activity(kind, name, data)
        layer = None if layer is None else str(layer)
        key: tuple[Any, ...] = (line and line[:2], layer, backward, kind, name, doing, beside, awaits)
        found = self._index.get(key)
        if found is None and len(self._rows) > _MOST_ROWS:  # Names that never repeat, such as "step 1234".
            name, beside = "(others)", beside and _ASIDE
            key = (line and line[:2], layer, backward, kind, doing, beside)
            found = self._index.get(key)
        if found is None:
            engine = str(data.get("engine", ""))
            found = self._index[key] = len(self._rows)
            self._rows.append(Total(line, layer, backward, kind, name, doing, engine, beside, awaits))
        return found

    def add(self, row: int, parent: int | None, kind: str, start: int, end: int, data: Mapping[str, Any]) -> None:
        """Count a span. `parent` is its parent's row if that is in the same lane."""
        total, ns = self._rows[row], end - start
        if kind in kinds.INSTANTS:
            if total.name == "alloc":
                total.allocated += number(data.get("bytes"))
            return
        on_clock = ns if total.beside in (None, _DEVICE) else self._waited(end) - self._waited(start)
        total.self_ns += ns
        total.wall_ns += on_clock
        lane = data.get("lane")
        if parent is not None:
            above = self._rows[parent]
            above.self_ns -= ns
            above.wall_ns -= on_clock
        elif lane is None:
            self._first_ns, self._last_ns = min(self._first_ns, start), max(self._last_ns, end)
            self._in_roots_ns += ns
        if kind == kinds.LINE:
            return
        total.calls += 1
        key = (kind, total.name, lane and str(lane))
        until = self._counted_until.get(key, start)
        if end > until:  # A recursive call is in its caller's total.
            self._counted_until[key] = end
            total.total_ns += end - max(start, until)
        if kind == kinds.KERNEL:
            total.bytes += number(data.get("bytes"))
            total.flops += number(data.get("flops"))

    def note_wait(self, start: int, end: int | None) -> None:
        """The clock's thread waits for another. Call it again with the end when that is known."""
        waits = self._waits
        if waits and waits[-1][1] is None:
            waits.pop()
        waits.append((start, end, self._waited(start)))
        if len(waits) > _MOST_KNOTS:
            del waits[1 : _MOST_KNOTS // 2]

    def _waited(self, until: int) -> int:
        position = bisect.bisect_right(self._waits, until, key=lambda wait: wait[0])
        if not position:
            return 0
        start, end, earlier = self._waits[position - 1]
        return earlier + (until if end is None else min(until, end)) - start

    def totals(self) -> list[Total]:
        """The rows, with the clock shared out. Nothing may be added afterwards."""
        rows = [row for row in self._rows if row.calls or row.self_ns > 0 or row.allocated]
        waited, worked = Counter[str | None](), Counter[str | None]()
        for row in rows:
            row.self_ns, row.wall_ns = max(row.self_ns, 0), max(row.wall_ns, 0)
            if row.beside == _ASIDE:
                row.self_ns = row.wall_ns = 0
            elif row.name.endswith(OURS):
                row.wall_ns = 0
            elif row.beside and row.awaits is not None:
                row.self_ns = row.wall_ns = 0  # A thread that only waits costs nothing.
            elif row.beside:
                worked[row.beside] += row.wall_ns
            elif row.awaits:
                waited[row.awaits] += row.wall_ns
        for row in rows:
            if row.wall_ns and (lane := row.beside or row.awaits):
                handed = min(waited[lane], worked[lane])
                kept = handed / worked[lane] if row.beside else 1 - handed / waited[lane]
                row.wall_ns = round(row.wall_ns * kept)
                row.self_ns = row.self_ns if row.beside else row.wall_ns
        between = self._last_ns - self._first_ns - self._in_roots_ns  # Python whose calls were not recorded.
        if between > 0 and not any(
            row.activity == OTHER and row.calls for row in rows
        ):  # Python whose calls were not recorded.
            rows.append(Total(None, None, False, kinds.LINE, "", wall_ns=between, self_ns=between))
        return rows
