"""A recurrence over time."""

from __future__ import annotations

from typing import Any

from .._base.errors import ShapeError
from .._core.primitive import Spec
from .._core.tensor import Tensor
from . import batching
from .linear import declare

_CALL = 128  # The elements that NumPy could go over in the time of a call.
_PASSES = 16  # About how often NumPy would go over a step's elements.


@declare(
    batching.one_by_one,
    flops=lambda out, cell, width, backwards, first, w, *_: 2 * w.size * first.shape[0] * (out.shape[0] - 1),
    work=lambda out, *_: (out.size + _CALL * out.shape[0]) * _PASSES,
)
def recur(cell: Any, width: int, backwards: bool, first: Tensor, w: Tensor, *inputs: Tensor) -> Spec:
    """`first`, and a matrix like it for each step of the inputs, whose rows are slots of `width` elements.

    A step is `cell(before, product, *inputs)`, an expression of lists of slots: those of the step before, of that one's
    first columns times `w`, and of each input at this step. Going `backwards`, `first` is the last of the results.
    """
    (steps, batch, _), shapes = inputs[0]._data.shape, [x._data.shape for x in (first, w, *inputs)]
    if any(shape[-1] % width for shape in shapes) or any(shape[:2] != (steps, batch) for shape in shapes[2:]):
        raise ShapeError(f"shapes {shapes} are not {steps} steps of {batch} rows in slots of {width}")
    if first._data.shape[0] != batch or w._data.shape[0] > first._data.shape[1]:
        raise ShapeError(f"a state of shape {list(first.shape)} does not fit {batch} rows and a weight {list(w.shape)}")
    return (steps + 1, *first._data.shape), first.dtype
