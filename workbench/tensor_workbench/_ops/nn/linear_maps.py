"""Linear and bilinear layers."""

from __future__ import annotations

from ..._base.errors import ShapeError
from ..._core.tensor import Tensor
from ..registry import functional


@functional
def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`input @ weight.T + bias`."""
    if not (input.ndim and 0 < weight.ndim < 3) or input._data.shape[-1] != weight._data.shape[-1]:
        raise ShapeError(
            f"an input of shape {list(input.shape)} does not fit a weight of shape {list(weight.shape)}: "
            "their last sizes must be equal"
        )
    out = input.matmul(weight.T)
    return out if bias is None else out + bias


@functional
def bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`input1 @ weight[k] @ input2 + bias[k]` for each output feature `k`."""
    return linear((input1.unsqueeze(-1) * input2.unsqueeze(-2)).flatten(-2), weight.flatten(1), bias)
