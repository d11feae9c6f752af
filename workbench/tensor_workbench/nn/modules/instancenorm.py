"""Normalisation of each channel of each sample."""

from __future__ import annotations

from typing import Any

from ..._core.tensor import Tensor
from .. import functional as F
from .batchnorm import _NormBase
from .lazy import _Lazy

__all__ = [
    "InstanceNorm1d", "InstanceNorm2d", "InstanceNorm3d", "LazyInstanceNorm1d", "LazyInstanceNorm2d",
    "LazyInstanceNorm3d",
]  # fmt: skip
__dir__ = __all__.copy


class _InstanceNorm(_NormBase):
    def __init__(
        self, num_features: int, eps: float = 1e-5, momentum: float | None = 0.1, affine: bool = False,
        track_running_stats: bool = False, device: Any = None, dtype: Any = None, *, bias: bool = True,
    ) -> None:  # fmt: skip
        super().__init__(num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias)

    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        if input.ndim == self._ranks[0]:
            return _InstanceNorm.forward(self, input.unsqueeze(0)).squeeze(0)
        from_input = self.training or not self.track_running_stats
        return F.instance_norm(
            input,
            self.running_mean,
            self.running_var,
            self.weight,
            self.bias,
            from_input,
            self.momentum or 0.0,
            self.eps,
        )


class InstanceNorm1d(_InstanceNorm):
    """Normalise each channel of each sample in a batch of sequences."""

    _ranks = (2, 3)


class InstanceNorm2d(_InstanceNorm):
    """Normalise each channel of each sample in a batch of images."""

    _ranks = (3, 4)


class InstanceNorm3d(_InstanceNorm):
    """Normalise each channel of each sample in a batch of volumes."""

    _ranks = (4, 5)


_LAZY_DEFAULTS = {"eps": 1e-5, "momentum": 0.1, "affine": True, "track_running_stats": True}


class LazyInstanceNorm1d(_Lazy, InstanceNorm1d):
    _axis, _defaults = -2, _LAZY_DEFAULTS


class LazyInstanceNorm2d(_Lazy, InstanceNorm2d):
    _axis, _defaults = -3, _LAZY_DEFAULTS


class LazyInstanceNorm3d(_Lazy, InstanceNorm3d):
    _axis, _defaults = -4, _LAZY_DEFAULTS
