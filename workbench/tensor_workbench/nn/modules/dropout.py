"""Layers that drop values at random while training."""

from __future__ import annotations

from ..._base.errors import ArgumentError
from ..._core.tensor import Tensor
from .. import functional as F
from ._bases import Configured

__all__ = ["AlphaDropout", "Dropout", "Dropout1d", "Dropout2d", "Dropout3d", "FeatureAlphaDropout"]
__dir__ = __all__.copy


class _DropoutNd(Configured):
    p: float = 0.5
    inplace: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 <= self.p <= 1:
            raise ArgumentError(f"a dropout probability lies between 0 and 1, got {self.p}")

    def forward(self, input: Tensor) -> Tensor:
        return self._function(input, self.p, self.training, self.inplace)


class Dropout(_DropoutNd, function=F.dropout): ...


class Dropout1d(_DropoutNd, function=F.dropout1d): ...


class Dropout2d(_DropoutNd, function=F.dropout2d): ...


class Dropout3d(_DropoutNd, function=F.dropout3d): ...


class AlphaDropout(_DropoutNd, function=F.alpha_dropout): ...


class FeatureAlphaDropout(_DropoutNd, function=F.feature_alpha_dropout): ...
