"""`wb.diff`: what changed in cost between two traces."""

from __future__ import annotations

import os
from collections.abc import Hashable
from typing import Any

from .._base import kinds
from .._base.errors import ArgumentTypeError
from .._base.events import Event
from .._base.totals import OURS
from .costs import Costs
from .trace import Trace, load_trace

Source = Trace | str | os.PathLike


def diff(before: Source, after: Source) -> Trace:
    """Show which lines and operators changed in cost between two traces or trace files.

    Lines are matched by their text, so they may have moved or be in another cell. The result is a trace with one
    `change` event for each line and name, the largest change first.
    """
    changes: dict[Hashable, Event] = {}
    meta: dict[str, Any] = {"labels": {}, "splits": {}}

    def add(key: Hashable, side: str, blank: Event, ns: int, **more: float) -> None:
        change = changes.setdefault(key, blank)
        change.location = blank.location
        for field, value in {"ns": ns, **more}.items():
            change.data[f"{side}_{field}"] = change.data.get(f"{side}_{field}", 0) + value

    for side, given in (("before", before), ("after", after)):
        if not isinstance(given, Source):
            raise ArgumentTypeError(f"diff(): {side} must be a trace or a file's path, not {type(given).__name__}")
        trace = given if isinstance(given, Trace) else load_trace(given)
        costs = Costs.of(trace)
        meta["labels"] |= trace.meta.get("labels", {})
        meta[f"{side}_ns"], meta["splits"][side] = costs.ns, costs.activities
        if "totals" not in trace.meta and (trace.dropped or trace.meta.get("overwritten")):
            meta.setdefault("warnings", []).append(f"The trace from {side} is incomplete: its recorder was full.")
        for line in costs.lines.values():
            text = line.location.text or str(line.location)
            blank = Event(kinds.CHANGE, text, 0, 0, None, line.location, {"of": "line"})
            add(text, side, blank, line.ns, bytes=line.allocated)
        for (kind, name), cost in costs.names.items():
            if name.endswith(OURS):
                continue
            blank = Event(kinds.CHANGE, name, 0, 0, None, None, {"of": kind})
            add((kind, name), side, blank, cost.total_ns if kind == kinds.OP else cost.self_ns, calls=cost.calls)
    ordered = sorted(changes.values(), key=lambda e: -abs(e.data.get("after_ns", 0) - e.data.get("before_ns", 0)))
    return Trace(ordered, meta=meta, view="diff")
