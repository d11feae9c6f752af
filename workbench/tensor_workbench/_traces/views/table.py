"""An operator's computed dispatch table, with the reason for each entry. It is held in `trace.meta["table"]`."""

from __future__ import annotations

from typing import Any

from ..recording import Recording
from .report import Line, Page, Report


def build(trace: Recording, page: Page) -> Report | None:
    table = trace.meta.get("table")
    if not table:
        return None
    tables = [table, table["primitive"]] if "primitive" in table else [table]
    served = [entry for entry in tables[-1]["entries"] if entry["action"] not in ("fallthrough", "missing")]
    cpu = next((entry for entry in served if entry["key"] == "CPU"), None)
    finding = f"`{table['operator']}`"
    if "primitive" in table:
        finding += f" is written with `{tables[1]['operator']}`, which"
    if cpu is None:
        finding += " has no kernel for the CPU"
    elif "CompositeImplicit" in cpu["reason"]:
        finding += " is written with other operators, and so needs no kernel or derivative of its own"
    else:
        finding += f" runs `{cpu['kernel']}` on the CPU ({cpu['reason']})"
    finding += f"; {len(served)} of its {len(tables[-1]['entries'])} keys have something to run."
    parts = [{"signature": each["operator"] + each["signature"], "entries": each["entries"]} for each in tables]
    return Report(finding, {"tables": parts}, [Line(part["signature"], _lines(part)) for part in parts])


def _lines(table: dict[str, Any]) -> list[Line]:
    return [
        Line(f"{e['key']:16} {e['action']:12} {e['reason']}" + (f" ({e['site']})" if e.get("site") else ""))
        for e in table["entries"]
    ]
