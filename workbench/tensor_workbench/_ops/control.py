"""Branches and loops as functions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .._base.errors import ShapeError
from .._core.tensor import Tensor
from .pointwise.comparison import where
from .registry import export


@export
def cond(pred: Any, true_fn: Callable[..., Any], false_fn: Callable[..., Any], operands: Sequence[Any] = ()) -> Any:
    """`true_fn(*operands)` if `pred` holds, otherwise `false_fn(*operands)`. If `pred` is batched, both run."""
    if not (isinstance(pred, Tensor) and pred._wrapped):
        return (true_fn if pred else false_fn)(*operands)
    import optree

    def choose(x: Tensor, y: Tensor) -> Tensor:
        if x.shape != y.shape:
            raise ShapeError(
                f"cond: the branches give the shapes {list(x.shape)} and {list(y.shape)}, which must agree"
            )
        return where(pred.view(()) != 0, x, y)

    return optree.tree_map(choose, true_fn(*operands), false_fn(*operands))


@export
def while_loop(cond_fn: Callable[..., Any], body_fn: Callable[..., Any], carried_inputs: Sequence[Any]) -> Any:
    """Replace the values by `body_fn(*values)` while `cond_fn(*values)` holds, and return the last."""
    while cond_fn(*carried_inputs):
        carried_inputs = body_fn(*carried_inputs)
    return tuple(carried_inputs)
