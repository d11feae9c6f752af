"""The diff view: lines and operators by how much their cost changed."""

from __future__ import annotations

from typing import Any

from ..._base import kinds
from ..._base.events import of_kind
from ..._base.totals import ACTIVITIES, number
from ..recording import Recording
from .report import Line, Page, Report, duration, quoted

_SIDES = ("before", "after")
_FIELDS = [f"{side}_{field}" for side in _SIDES for field in ("ns", "calls", "bytes")]
_NOISE = 0.05


def _change(row: dict[str, Any]) -> str:
    return f"{duration(row['before_ns'])} → {duration(row['after_ns'])}"


def build(trace: Recording, page: Page) -> Report | None:
    if trace.view != "diff":
        return None
    lines: list[dict[str, Any]] = []
    names: list[dict[str, Any]] = []
    for _, event in of_kind(trace.events, kinds.CHANGE):
        kind = str(event.data.get("of"))
        rows = lines if kind == "line" else names
        if len(rows) < min(page.budget // 1500, 200):
            figures = {field: number(event.data.get(field)) for field in _FIELDS}
            rows.append({"name": event.name[:200], "kind": kind, "place": page.place(event.location), **figures})
    whole = {field: number(trace.meta.get(field)) for field in ("before_ns", "after_ns")}
    before, after = whole.values()
    slower = after > before
    if abs(after - before) <= _NOISE * before or not before or not after:
        finding, tone = f"{'About the same' if before and after else 'One trace is empty'}: {_change(whole)}.", "info"
    else:
        ratio = max(after / before, before / after)
        finding, tone = (
            f"{ratio:.2f}× {'slower' if slower else 'faster'}: {_change(whole)}.",
            "warning" if slower else "good",
        )
    top = next((row for row in lines + names if (row["after_ns"] > row["before_ns"]) == slower), None)
    if top and top["after_ns"] != top["before_ns"]:
        how = _change(top)
        if not (top["before_ns"] and top["after_ns"]):
            how = f"which {'is new and takes' if slower else 'is gone and took'} "
            how += duration(top["before_ns"] + top["after_ns"])
        finding += f" The largest {'rise' if slower else 'saving'} is {quoted(top['name'])}, {how}."
    outline = [
        Line(title, [Line(f"{_change(row)}  `{row['name']}`") for row in rows[:12]])
        for title, rows in (("Lines", lines), ("Operators and functions", names))
        if rows
    ]
    given = trace.meta.get("splits", {})
    splits = {side: {part: number(given[side].get(part)) for part in ACTIVITIES} for side in _SIDES if side in given}
    return Report(finding, {"splits": splits, "lines": lines, "names": names}, outline, tone=tone)
