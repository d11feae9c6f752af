"""Linear and bilinear layers."""

from __future__ import annotations

import itertools
import math

from ... import _primitives as P
from ..._base import dtypes
from ..._base.errors import ArgumentError, DTypeError, ShapeError
from ..._core.layout import with_size
from ..._core.tensor import DType, Tensor
from ..joining import cat, stack
from ..products import unrounded_matmul
from ..promotion import cast, rounded_once
from ..registry import export, functional


@functional
def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`input @ weight.T + bias`."""
    if not (input.ndim and 0 < weight.ndim < 3) or input._data.shape[-1] != weight._data.shape[-1]:
        raise ShapeError(
            f"an input of shape {list(input.shape)} does not fit a weight of shape {list(weight.shape)}: "
            "their last sizes must be equal"
        )
    if bias is not None and bias.dtype is not weight.dtype:
        raise DTypeError(
            f"the bias must have the weight's dtype {weight.dtype}, not {bias.dtype}; convert it with .to()"
        )
    if bias is not None and weight.ndim == 2 and dtypes.for_computing(input.dtype) is not input.dtype:
        product = P.wide_matmul(input.reshape(math.prod(input.shape[:-1]), input.shape[-1]), weight.T)
        return cast(product.view(*input.shape[:-1], len(weight)) + bias, input.dtype)
    out = input.matmul(weight.T)
    return out if bias is None else out + bias


@functional
@rounded_once
def bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`input1 @ weight[k] @ input2 + bias[k]` for each output feature `k`."""
    return linear((input1.unsqueeze(-1) * input2.unsqueeze(-2)).flatten(-2), weight.flatten(1), bias)


@functional
def grouped_mm(
    mat_a: Tensor, mat_b: Tensor, *, offs: Tensor | None = None, bias: Tensor | None = None,
    out_dtype: DType | None = None,
) -> Tensor:  # fmt: skip
    """A matrix product for each group. A 3-D operand has a matrix for each, and a 2-D one is cut at `offs`.

    It reads `offs`, the end of each group. What lies past the last is zero.
    """
    ranks, dtype = (mat_a.ndim, mat_b.ndim), out_dtype or mat_a.dtype
    if not set(ranks) <= {2, 3} or (offs is None) != (ranks == (3, 3)):
        raise ShapeError("the operands must have 2 or 3 dims, with offs if either has 2")
    if offs is None:
        out = unrounded_matmul(mat_a, mat_b)
        return cast(out if bias is None else out + bias.unsqueeze(-2), dtype)
    size = mat_a.shape[0] if ranks == (2, 3) else mat_b.shape[1] if ranks == (3, 2) else mat_a.shape[1]
    sizes = [end - start for start, end in itertools.pairwise([0, *offs.tolist(), size])]
    if min(sizes) < 0 or any(x.ndim == 3 and len(x) != len(offs) for x in (mat_a, mat_b)):
        raise ArgumentError(f"offs needs the end of each group, rising to at most {size}")
    left = mat_a.unbind() if ranks[0] == 3 else mat_a.split(sizes, 0 if ranks[1] == 3 else 1)
    right = mat_b.unbind() if ranks[1] == 3 else mat_b.split(sizes, 1 if ranks[0] == 3 else 0)
    parts = [unrounded_matmul(left[i], right[i]) for i in range(len(offs))]
    parts = (
        parts if bias is None else [part + row for part, row in zip(parts, bias.expand(len(parts), -1), strict=True)]
    )
    if ranks == (2, 2):
        return cast(stack(parts), dtype)
    axis = int(ranks == (3, 2))
    return cast(cat([*parts, parts[0].new_zeros(with_size(parts[0].shape, axis, sizes[-1]))], axis), dtype)


@export
def _grouped_mm(
    self: Tensor, mat2: Tensor, offs: Tensor | None = None, bias: Tensor | None = None, out_dtype: DType | None = None
) -> Tensor:
    """`nn.functional.grouped_mm`."""
    return grouped_mm(self, mat2, offs=offs, bias=bias, out_dtype=out_dtype)
