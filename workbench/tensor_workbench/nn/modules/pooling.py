"""Pooling layers. Each takes its docstring from its function."""

from __future__ import annotations

from typing import Any

from ..._base.errors import ArgumentError
from ..._core.tensor import Tensor
from ..._ops.nn.windows import Sizes
from .. import functional as F
from ._bases import Configured

__all__ = [
    "AdaptiveAvgPool1d", "AdaptiveAvgPool2d", "AdaptiveAvgPool3d", "AdaptiveMaxPool1d", "AdaptiveMaxPool2d",
    "AdaptiveMaxPool3d", "AvgPool1d", "AvgPool2d", "AvgPool3d", "FractionalMaxPool2d", "FractionalMaxPool3d",
    "LPPool1d", "LPPool2d", "LPPool3d", "MaxPool1d", "MaxPool2d", "MaxPool3d", "MaxUnpool1d", "MaxUnpool2d",
    "MaxUnpool3d",
]  # fmt: skip
__dir__ = __all__.copy


class _Pool(Configured):
    kernel_size: Sizes
    stride: Sizes | None = None
    padding: Sizes = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        self.stride = self.kernel_size if self.stride is None else self.stride


class _MaxPoolNd(_Pool):
    dilation: Sizes = 1
    return_indices: bool = False
    ceil_mode: bool = False


class _AvgPoolNd(_Pool):
    ceil_mode: bool = False
    count_include_pad: bool = True


class _AdaptiveAvgPoolNd(Configured):
    output_size: Any


class _AdaptiveMaxPoolNd(Configured):
    output_size: Any
    return_indices: bool = False


class _MaxUnpoolNd(_Pool):
    def forward(self, input: Tensor, indices: Tensor, output_size: Any = None) -> Tensor:  # type: ignore[override]
        return self._function(input, indices, **self._settings(), output_size=output_size)


class MaxUnpool1d(_MaxUnpoolNd, function=F.max_unpool1d): ...


class MaxUnpool2d(_MaxUnpoolNd, function=F.max_unpool2d): ...


class MaxPool1d(_MaxPoolNd, function=F.max_pool1d): ...


class MaxPool2d(_MaxPoolNd, function=F.max_pool2d): ...


class MaxPool3d(_MaxPoolNd, function=F.max_pool3d): ...


class AvgPool1d(_AvgPoolNd, function=F.avg_pool1d): ...


class AvgPool2d(_AvgPoolNd, function=F.avg_pool2d):
    divisor_override: int | None = None


class AvgPool3d(_AvgPoolNd, function=F.avg_pool3d):
    divisor_override: int | None = None


class AdaptiveAvgPool1d(_AdaptiveAvgPoolNd, function=F.adaptive_avg_pool1d): ...


class AdaptiveAvgPool2d(_AdaptiveAvgPoolNd, function=F.adaptive_avg_pool2d): ...


class AdaptiveAvgPool3d(_AdaptiveAvgPoolNd, function=F.adaptive_avg_pool3d): ...


class AdaptiveMaxPool1d(_AdaptiveMaxPoolNd, function=F.adaptive_max_pool1d): ...


class AdaptiveMaxPool2d(_AdaptiveMaxPoolNd, function=F.adaptive_max_pool2d): ...


class AdaptiveMaxPool3d(_AdaptiveMaxPoolNd, function=F.adaptive_max_pool3d): ...


class MaxUnpool3d(_MaxUnpoolNd, function=F.max_unpool3d): ...


class _LPPoolNd(Configured):
    norm_type: float
    kernel_size: Sizes
    stride: Sizes | None = None
    ceil_mode: bool = False


class LPPool1d(_LPPoolNd, function=F.lp_pool1d): ...


class LPPool2d(_LPPoolNd, function=F.lp_pool2d): ...


class LPPool3d(_LPPoolNd, function=F.lp_pool3d): ...


class _FractionalMaxPool(Configured):
    kernel_size: Sizes
    output_size: Sizes | None = None
    output_ratio: Any = None
    return_indices: bool = False
    _random_samples: Tensor | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.output_size is None) == (self.output_ratio is None):
            raise ArgumentError("give exactly one of output_size and output_ratio")


class FractionalMaxPool2d(_FractionalMaxPool, function=F.fractional_max_pool2d): ...


class FractionalMaxPool3d(_FractionalMaxPool, function=F.fractional_max_pool3d): ...
