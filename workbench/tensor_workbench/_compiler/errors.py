"""The compiler's errors, and its words for why an operator could not wait."""

from __future__ import annotations

from typing import Any

from .._base.errors import WorkbenchError
from .._dispatch.keys import META

READ = "Python read a tensor's values", "return the tensor and read it outside, or choose with wb.where instead of `if`"
UNEVEN = "a shape depends on the data", "keep the shape fixed with wb.where"


class GraphBreakError(WorkbenchError, RuntimeError):
    """A function compiled with `fullgraph=True` needed a value before it had returned."""

    @classmethod
    def at(cls, reason: str, fix: str, place: str) -> GraphBreakError:
        return cls(f"fullgraph=True, but {reason} at {place}; {fix or 'drop fullgraph=True'}")


class CompileError(WorkbenchError, RuntimeError):
    """A compiled call that differs from the eager one, or a tensor that a failed call never computed."""

    @classmethod
    def for_lost_values(cls, failure: str) -> CompileError:
        return cls(
            f"this tensor has no values, because the compiled call that made it failed ({failure}); make it again"
        )


def why_it_is_opaque(op: Any) -> tuple[str, str]:
    """The reason and any cure, for an operator that the compiler can only run."""
    can_be_faked = "::" in op.name and not (op.mutates or op.latest(META))
    reason = f"{op.name.removeprefix('prim.')} has a kernel that the compiler cannot see into"
    return reason, "describe its results with register_fake" if can_be_faked else ""


def why_it_runs_now(op: Any) -> tuple[str, str, bool]:
    """The reason, the cure, and whether `fullgraph=True` forbids it."""
    if op.name in ("prim.read", "prim.nonzero"):
        return *(READ if op.name == "prim.read" else UNEVEN), True
    name = op.name.removeprefix("prim.")
    if "::" in name and (op.mutates or not op.latest(META)):
        return *why_it_is_opaque(op), True
    return f"{name} ran at once, because it may raise or its tensors are not plain ones", "", False
