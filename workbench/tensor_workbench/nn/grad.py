"""The gradients of convolutions, as functions."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from .._core.tensor import Tensor
from .._ops.nn.windows import Sizes
from .._transforms.differentiate import vjp
from . import functional as F

__all__ = ["conv1d_input", "conv1d_weight", "conv2d_input", "conv2d_weight", "conv3d_input", "conv3d_weight"]
__dir__ = __all__.copy


def _transposed(linear: Any, size: Sequence[int], grad_output: Tensor) -> Tensor:
    return vjp(linear, grad_output.new_zeros(tuple(size)))[1](grad_output)[0]


def _of_input(
    convolve: Any, input_size: Sequence[int], weight: Tensor, grad_output: Tensor, stride: Sizes = 1,
    padding: Sizes = 0, dilation: Sizes = 1, groups: int = 1,
) -> Tensor:  # fmt: skip
    return _transposed(lambda x: convolve(x, weight, None, stride, padding, dilation, groups), input_size, grad_output)


def _of_weight(
    convolve: Any, input: Tensor, weight_size: Sequence[int], grad_output: Tensor, stride: Sizes = 1,
    padding: Sizes = 0, dilation: Sizes = 1, groups: int = 1,
) -> Tensor:  # fmt: skip
    return _transposed(lambda w: convolve(input, w, None, stride, padding, dilation, groups), weight_size, grad_output)


conv1d_input, conv2d_input, conv3d_input = (functools.partial(_of_input, f) for f in (F.conv1d, F.conv2d, F.conv3d))
conv1d_weight, conv2d_weight, conv3d_weight = (functools.partial(_of_weight, f) for f in (F.conv1d, F.conv2d, F.conv3d))
