"""Layers that trade channels for resolution."""

from __future__ import annotations

from .. import functional as F
from ._bases import Configured

__all__ = ["PixelShuffle", "PixelUnshuffle"]
__dir__ = __all__.copy


class PixelShuffle(Configured, function=F.pixel_shuffle):
    upscale_factor: int


class PixelUnshuffle(Configured, function=F.pixel_unshuffle):
    downscale_factor: int
