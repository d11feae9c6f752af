"""Linear and bilinear layers."""

from __future__ import annotations

import math

from ... import _primitives as P
from ..._base import dtypes
from ..._base.errors import DTypeError, ShapeError
from ..._core.tensor import Tensor
from ..promotion import cast, rounded_once
from ..registry import functional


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
