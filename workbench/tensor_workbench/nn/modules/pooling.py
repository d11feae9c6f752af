"""Pooling layers. Each takes its docstring from its function."""

from __future__ import annotations

from typing import Any

from ..._core.tensor import Tensor
from ..._ops.nn.windows import Sizes
from .. import functional as F
from ._bases import Configured

__all__ = [
    "AdaptiveAvgPool1d",
    "AdaptiveAvgPool2d",
    "AdaptiveAvgPool3d",
    "AdaptiveMaxPool1d",
    "AdaptiveMaxPool2d",
    "AdaptiveMaxPool3d",
    "AvgPool1d",
    "AvgPool2d",
    "AvgPool3d",
    "MaxPool1d",
    "MaxPool2d",
    "MaxPool3d",
    "MaxUnpool1d",
    "MaxUnpool2d",
]
__dir__ = __all__.copy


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
