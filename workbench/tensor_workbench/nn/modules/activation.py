"""Activations. Most take their docstring from their function."""

from __future__ import annotations

from typing import Any

from ..._core.tensor import Tensor
from .. import functional as F
from .. import init
from .._module import Module
from ._attention import MultiheadAttention
from ._bases import Configured, empty_parameter

__all__ = [
    "CELU", "ELU", "GELU", "GLU", "SELU", "Hardshrink", "Hardsigmoid", "Hardswish", "Hardtanh", "LeakyReLU",
    "LogSigmoid", "LogSoftmax", "Mish", "MultiheadAttention", "PReLU", "RReLU", "ReLU", "ReLU6", "SiLU", "Sigmoid",
    "Softmax", "Softmax2d", "Softmin", "Softplus", "Softshrink", "Softsign", "Tanh", "Tanhshrink", "Threshold",
]  # fmt: skip
__dir__ = __all__.copy


class PReLU(Module):
    """A leaky ReLU whose slope is learned: one in all, or one for each channel."""

    _shown = ("num_parameters",)

    def __init__(self, num_parameters: int = 1, init: float = 0.25, device: Any = None, dtype: Any = None) -> None:
        super().__init__()
        self.num_parameters, self.init = num_parameters, init
        self.weight = empty_parameter((num_parameters,), device, dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        init.constant_(self.weight, self.init)

    def forward(self, input: Tensor) -> Tensor:
        return F.prelu(input, self.weight)


class _InPlace(Configured):
    inplace: bool = False

    def forward(self, input: Tensor) -> Tensor:
        return self._function(input, self.inplace)


class _AlongAxis(Configured):
    dim: int | None = None


class ReLU(_InPlace, function=F.relu): ...


class ReLU6(_InPlace, function=F.relu6): ...


class SELU(_InPlace, function=F.selu): ...


class SiLU(_InPlace, function=F.silu): ...


class Mish(_InPlace, function=F.mish): ...


class Hardsigmoid(_InPlace, function=F.hardsigmoid): ...


class Hardswish(_InPlace, function=F.hardswish): ...


class Sigmoid(Configured, function=F.sigmoid): ...


class Tanh(Configured, function=F.tanh): ...


class LogSigmoid(Configured, function=F.logsigmoid): ...


class Softsign(Configured, function=F.softsign): ...


class Tanhshrink(Configured, function=F.tanhshrink): ...


class GELU(Configured, function=F.gelu):
    approximate: str = "none"


class LeakyReLU(Configured, function=F.leaky_relu):
    negative_slope: float = 0.01
    inplace: bool = False


class ELU(Configured, function=F.elu):
    alpha: float = 1.0
    inplace: bool = False


class CELU(Configured, function=F.celu):
    alpha: float = 1.0
    inplace: bool = False


class Hardtanh(Configured, function=F.hardtanh):
    min_val: float = -1.0
    max_val: float = 1.0
    inplace: bool = False


class Threshold(Configured, function=F.threshold):
    threshold: float
    value: float
    inplace: bool = False


class Softplus(Configured, function=F.softplus):
    beta: float = 1.0
    threshold: float = 20.0


class Softshrink(Configured, function=F.softshrink):
    lambd: float = 0.5


class Hardshrink(Configured, function=F.hardshrink):
    lambd: float = 0.5


class GLU(Configured, function=F.glu):
    dim: int = -1


class Softmax(_AlongAxis, function=F.softmax): ...


class LogSoftmax(_AlongAxis, function=F.log_softmax): ...


class Softmin(_AlongAxis, function=F.softmin): ...


class RReLU(Configured, function=F.rrelu):
    lower: float = 1 / 8
    upper: float = 1 / 3
    inplace: bool = False

    def forward(self, input: Tensor) -> Tensor:
        return F.rrelu(input, self.lower, self.upper, self.training, self.inplace)


class Softmax2d(Module):
    """A softmax over the channels of each pixel."""

    def forward(self, input: Tensor) -> Tensor:
        return input.softmax(-3)
