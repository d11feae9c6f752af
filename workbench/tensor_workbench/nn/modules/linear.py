"""Dense layers."""

from __future__ import annotations

from typing import Any

from ..._core.tensor import Tensor
from .. import functional as F
from .._module import Module
from ._bases import Affine
from .lazy import _Lazy

__all__ = ["Bilinear", "Identity", "LazyLinear", "Linear"]
__dir__ = __all__.copy


class Identity(Module):
    """Returns its input. It takes any arguments, so that it can stand in for any layer."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def forward(self, input: Tensor) -> Tensor:
        return input


class Linear(Affine):
    """`input @ weight.T + bias`, over the last axis."""

    _shown = ("in_features", "out_features", "bias")

    def __init__(
        self, in_features: int, out_features: int, bias: bool = True, device: Any = None, dtype: Any = None
    ) -> None:
        super().__init__()
        self.in_features, self.out_features = in_features, out_features
        self._create((out_features, in_features), (out_features,) if bias else None, device, dtype)

    def forward(self, input: Tensor) -> Tensor:
        return F.linear(input, self.weight, self.bias)


class Bilinear(Affine):
    """`input1 @ weight[k] @ input2 + bias[k]` for each output feature `k`."""

    _shown = ("in1_features", "in2_features", "out_features", "bias")

    def __init__(
        self, in1_features: int, in2_features: int, out_features: int, bias: bool = True,
        device: Any = None, dtype: Any = None,
    ) -> None:  # fmt: skip
        super().__init__()
        self.in1_features, self.in2_features, self.out_features = in1_features, in2_features, out_features
        self._create((out_features, in1_features, in2_features), (out_features,) if bias else None, device, dtype)

    def _fan_in(self) -> int:
        return self.in1_features

    def forward(self, input1: Tensor, input2: Tensor) -> Tensor:
        return F.bilinear(input1, input2, self.weight, self.bias)


class NonDynamicallyQuantizableLinear(Linear):
    """The class that PyTorch gives the last projection of `MultiheadAttention`, which libraries test for."""


class LazyLinear(_Lazy, Linear):
    _axis = -1
