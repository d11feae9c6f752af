"""An operator's computed dispatch table, with the reason for each entry. It is held in `trace.meta["table"]`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .report import Line, Page, Report

if TYPE_CHECKING:
    from ..trace import Trace

_PHRASES = {
    "kernel": "has its own kernel for",
    "alias": "is served through an alias for",
    "fallback": "takes the fallback for",
}


def build(trace: Trace, page: Page) -> Report | None:
    table = trace.meta.get("table")
    if not table:
        return None
    tables = [table, table["primitive"]] if "primitive" in table else [table]
    finding = f"`{table['operator']}` {_summary(table)}"
    if "primitive" in table:
        finding = f"`{table['operator']}` is written with `{tables[1]['operator']}`, which {_summary(tables[1])}"
    data = {"tables": [{"signature": each["signature"], "entries": each["entries"]} for each in tables]}
    return Report(finding + ".", data, [Line(each["signature"], _lines(each)) for each in tables])


def _summary(table: dict[str, Any]) -> str:
    clauses = [
        f"{phrase} {', '.join(keys)}"
        for action, phrase in _PHRASES.items()
        if (keys := [entry["key"] for entry in table["entries"] if entry["action"] == action])
    ]
    return "; it ".join(clauses) or "has no kernel"


def _lines(table: dict[str, Any]) -> list[Line]:
    return [
        Line(f"{e['key']:10} {e['action']:12} {e['reason']}" + (f" ({e['site']})" if e.get("site") else ""))
        for e in table["entries"]
    ]
