"""Layers that cut images into patches, and put them together."""

from __future__ import annotations

from ..._ops.nn.windows import Sizes
from .. import functional as F
from ._bases import Configured

__all__ = ["Fold", "Unfold"]
__dir__ = __all__.copy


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
