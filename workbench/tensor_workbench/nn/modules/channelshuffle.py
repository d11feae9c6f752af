"""A layer that mixes groups of channels."""

from __future__ import annotations

from .. import functional as F
from ._bases import Configured

__all__ = ["ChannelShuffle"]
__dir__ = __all__.copy


class ChannelShuffle(Configured, function=F.channel_shuffle):
    groups: int
