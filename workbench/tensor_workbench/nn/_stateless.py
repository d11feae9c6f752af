"""Layers that only hold the settings of a function: activations, dropout, pooling, padding and reshaping.

Each takes its docstring from that function.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

from .. import _ops as ops
from .._base.errors import ArgumentError
from .._core.tensor import Tensor
from .._ops.nn.windows import Sizes
from . import functional as F
from . import init
from ._linear import empty_parameter
from ._module import Configured, Module


class Identity(Module):
    """Returns its input. It takes any arguments, so that it can stand in for any layer."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def forward(self, input: Tensor) -> Tensor:
        return input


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


class _Dropout(Configured):
    p: float = 0.5
    inplace: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 <= self.p <= 1:
            raise ArgumentError(f"a dropout probability lies between 0 and 1, got {self.p}")

    def forward(self, input: Tensor) -> Tensor:
        return self._function(input, self.p, self.training, self.inplace)


class _Pool(Configured):
    kernel_size: Sizes
    stride: Sizes | None = None
    padding: Sizes = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        self.stride = self.kernel_size if self.stride is None else self.stride


class _MaxPool(_Pool):
    dilation: Sizes = 1
    return_indices: bool = False
    ceil_mode: bool = False


class _AvgPool(_Pool):
    ceil_mode: bool = False
    count_include_pad: bool = True


class _AdaptivePool(Configured):
    output_size: Any


class _AdaptiveMaxPool(_AdaptivePool):
    return_indices: bool = False


class _Pad(Configured):
    padding: Sizes
    _form: ClassVar[tuple[int, str]]

    def forward(self, input: Tensor) -> Tensor:
        rank, mode = self._form
        margins = self.padding if isinstance(self.padding, Sequence) else (self.padding,) * 2 * rank
        return F.pad(input, margins, mode, getattr(self, "value", None))


class _ConstantPad(_Pad):
    value: float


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


class Dropout(_Dropout, function=F.dropout): ...


class Dropout1d(_Dropout, function=F.dropout1d): ...


class Dropout2d(_Dropout, function=F.dropout2d): ...


class Dropout3d(_Dropout, function=F.dropout3d): ...


class AlphaDropout(_Dropout, function=F.alpha_dropout): ...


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


class _MaxUnpool(_Pool):
    def forward(self, input: Tensor, indices: Tensor, output_size: Any = None) -> Tensor:  # type: ignore[override]
        return self._function(input, indices, **self._settings(), output_size=output_size)


class MaxUnpool1d(_MaxUnpool, function=F.max_unpool1d): ...


class MaxUnpool2d(_MaxUnpool, function=F.max_unpool2d): ...


class MaxPool1d(_MaxPool, function=F.max_pool1d): ...


class MaxPool2d(_MaxPool, function=F.max_pool2d): ...


class MaxPool3d(_MaxPool, function=F.max_pool3d): ...


class AvgPool1d(_AvgPool, function=F.avg_pool1d): ...


class AvgPool2d(_AvgPool, function=F.avg_pool2d):
    divisor_override: int | None = None


class AvgPool3d(_AvgPool, function=F.avg_pool3d):
    divisor_override: int | None = None


class AdaptiveAvgPool1d(_AdaptivePool, function=F.adaptive_avg_pool1d): ...


class AdaptiveAvgPool2d(_AdaptivePool, function=F.adaptive_avg_pool2d): ...


class AdaptiveAvgPool3d(_AdaptivePool, function=F.adaptive_avg_pool3d): ...


class AdaptiveMaxPool1d(_AdaptiveMaxPool, function=F.adaptive_max_pool1d): ...


class AdaptiveMaxPool2d(_AdaptiveMaxPool, function=F.adaptive_max_pool2d): ...


class AdaptiveMaxPool3d(_AdaptiveMaxPool, function=F.adaptive_max_pool3d): ...


class ZeroPad1d(_Pad, function=F.pad):
    _form = (1, "constant")


class ZeroPad2d(_Pad, function=F.pad):
    _form = (2, "constant")


class ConstantPad1d(_ConstantPad, function=F.pad):
    _form = (1, "constant")


class ConstantPad2d(_ConstantPad, function=F.pad):
    _form = (2, "constant")


class ReflectionPad1d(_Pad, function=F.pad):
    _form = (1, "reflect")


class ReflectionPad2d(_Pad, function=F.pad):
    _form = (2, "reflect")


class ReplicationPad1d(_Pad, function=F.pad):
    _form = (1, "replicate")


class ReplicationPad2d(_Pad, function=F.pad):
    _form = (2, "replicate")


class CircularPad1d(_Pad, function=F.pad):
    _form = (1, "circular")


class CircularPad2d(_Pad, function=F.pad):
    _form = (2, "circular")


class ConstantPad3d(_ConstantPad, function=F.pad):
    _form = (3, "constant")


class ReplicationPad3d(_Pad, function=F.pad):
    _form = (3, "replicate")


class LocalResponseNorm(Configured, function=F.local_response_norm):
    size: int
    alpha: float = 1e-4
    beta: float = 0.75
    k: float = 1.0


class Flatten(Configured, function=ops.flatten):
    start_dim: int = 1
    end_dim: int = -1


class Unflatten(Configured, function=ops.unflatten):
    dim: int
    unflattened_size: Sequence[int]

    def forward(self, input: Tensor) -> Tensor:
        return input.unflatten(self.dim, self.unflattened_size)


class PixelShuffle(Configured, function=F.pixel_shuffle):
    upscale_factor: int


class PixelUnshuffle(Configured, function=F.pixel_unshuffle):
    downscale_factor: int


class ChannelShuffle(Configured, function=F.channel_shuffle):
    groups: int


class Fold(Configured, function=F.fold):
    output_size: Sizes
    kernel_size: Sizes
    dilation: Sizes = 1
    padding: Sizes = 0
    stride: Sizes = 1


class Unfold(Configured, function=F.unfold):
    kernel_size: Sizes
    dilation: Sizes = 1
    padding: Sizes = 0
    stride: Sizes = 1


class Upsample(Configured, function=F.interpolate):
    size: Sizes | None = None
    scale_factor: float | Sequence[float] | None = None
    mode: str = "nearest"
    align_corners: bool | None = None
    recompute_scale_factor: bool | None = None


class _Upsampling(Configured):
    size: Sizes | None = None
    scale_factor: float | Sequence[float] | None = None


class UpsamplingNearest2d(_Upsampling, function=F.upsample_nearest):
    """`Upsample(mode="nearest")`."""


class UpsamplingBilinear2d(_Upsampling, function=F.upsample_bilinear):
    """`Upsample(mode="bilinear", align_corners=True)`."""
