"""Where torch.compile broke a function's graph or gave up on it, from the records that Dynamo keeps anyway."""

from __future__ import annotations

import re
from collections.abc import Iterable
from types import CodeType
from typing import Any

from ..._base.kinds import Reason
from ..._base.location import STANDARD, line_in, owner

_BREAK_FIX = "Move this out of the compiled function, or write it with tensor operators."
_FIXES = {
    "Data-dependent branching": "Compute both sides and choose with `torch.where`, or use `torch.cond`.",
    "Tensor.item()": "Keep the value as a tensor, and read it after the compiled call.",
    "`print`": "Print outside the compiled function.",
}


def _reason(prefix: str, said: str, file: str | None, line: int | None, function: str) -> Reason:
    """Dynamo's first line names the kind of break. The rest may quote the user's values and paths."""
    kind = said.partition("\n")[0].strip()[:120]
    kind = "Data-dependent branching" if kind.startswith("generic_jump") else kind
    if builtin := re.search(r"trace builtin operator (`\w+`)", said):
        kind = f"A call of {builtin[1]}"
    fix = next((fix for part, fix in _FIXES.items() if part in kind), _BREAK_FIX)
    where = line_in(file, line, function).as_data() if file and line else None
    return {"reason": f"{prefix}: {kind[:1].lower()}{kind[1:]}", "location": where, "fix": fix}


def graph_breaks(records: Iterable[Any]) -> list[Reason]:
    """One for each line. A break inside a call is met once more for each caller."""
    found: dict[Any, Reason] = {}
    for record in records:
        users = [frame for frame in record.user_stack if owner[frame.filename] > STANDARD] or record.user_stack
        at = (users[-1].filename, users[-1].lineno, users[-1].name) if users else (None, None, "")
        found.setdefault(at[:2], _reason("graph break", record.reason, *at))
    return list(found.values())


def failures(metrics: Iterable[Any]) -> list[Reason]:
    found = {(m.fail_user_frame_filename, m.fail_user_frame_lineno): m for m in metrics if m.fail_type and m.co_name}
    return [
        _reason(f"PyTorch gave up on `{metric.co_name}`", str(metric.fail_reason), *at, metric.co_name)
        for at, metric in found.items()
    ]


class Lines:
    """The lines of some functions."""

    def __init__(self, codes: Iterable[CodeType]) -> None:
        self._lines = {(code.co_filename, line) for code in codes for *_, line in code.co_lines()}

    def hold_break(self, record: Any) -> bool:
        return any((frame.filename, frame.lineno) in self._lines for frame in record.user_stack)

    def hold_compile(self, metric: Any) -> bool:
        return (metric.co_filename, metric.co_firstlineno) in self._lines
