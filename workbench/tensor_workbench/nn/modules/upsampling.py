"""Layers that resize."""

from __future__ import annotations

from collections.abc import Sequence

from ..._ops.nn.windows import Sizes
from .. import functional as F
from ._bases import Configured

__all__ = ["Upsample", "UpsamplingBilinear2d", "UpsamplingNearest2d"]
__dir__ = __all__.copy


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
