"""Normalisation layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

from .. import _ops as ops
from .._base import dtypes
from .._base.errors import ArgumentError, ShapeError
from .._core.tensor import Tensor
from . import functional as F
from . import init
from ._linear import Affine


class _Norm(Affine):
    def reset_parameters(self) -> None:
        """Start as the identity: weight one, bias zero."""
        for parameter, value in ((self.weight, 1), (self.bias, 0)):
            if parameter is not None:
                init.constant_(parameter, value)

    def _create_if(self, affine: bool, bias: bool, shape: Sequence[int], device: Any, dtype: Any) -> None:
        self._create(shape if affine else None, shape if affine and bias else None, device, dtype)


class _OverLastAxes(_Norm):
    _shown = ("normalized_shape", "eps", "elementwise_affine")

    def __init__(
        self, normalized_shape: int | Sequence[int], eps: Any = 1e-5, elementwise_affine: bool = True,
        bias: bool = True, device: Any = None, dtype: Any = None,
    ) -> None:  # fmt: skip
        super().__init__()
        self.normalized_shape = (
            tuple(normalized_shape) if isinstance(normalized_shape, Sequence) else (normalized_shape,)
        )
        self.eps, self.elementwise_affine = eps, elementwise_affine
        self._create_if(elementwise_affine, bias, self.normalized_shape, device, dtype)


class LayerNorm(_OverLastAxes):
    """Give the last axes zero mean and unit variance, then scale and shift them."""

    def forward(self, input: Tensor) -> Tensor:
        return F.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)


class RMSNorm(_OverLastAxes):
    """Divide the last axes by their root mean square, then scale them."""

    def __init__(
        self, normalized_shape: int | Sequence[int], eps: float | None = None, elementwise_affine: bool = True,
        device: Any = None, dtype: Any = None,
    ) -> None:  # fmt: skip
        super().__init__(normalized_shape, eps, elementwise_affine, False, device, dtype)

    def forward(self, x: Tensor) -> Tensor:
        return F.rms_norm(x, self.normalized_shape, self.weight, self.eps)


class GroupNorm(_Norm):
    """Normalise each group of channels in each sample, then scale and shift each channel."""

    _shown = ("num_groups", "num_channels", "eps", "affine")

    def __init__(
        self, num_groups: int, num_channels: int, eps: float = 1e-5, affine: bool = True,
        device: Any = None, dtype: Any = None, *, bias: bool = True,
    ) -> None:  # fmt: skip
        super().__init__()
        if num_groups < 1 or num_channels % num_groups:
            raise ArgumentError(f"num_groups={num_groups} must divide num_channels={num_channels}")
        self.num_groups, self.num_channels, self.eps, self.affine = num_groups, num_channels, eps, affine
        self._create_if(affine, bias, (num_channels,), device, dtype)

    def forward(self, input: Tensor) -> Tensor:
        return F.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)


class _RunningNorm(_Norm):
    _ranks: ClassVar[tuple[int, ...]] = ()
    _shown = ("num_features", "eps", "momentum", "affine", "track_running_stats")

    def __init__(
        self, num_features: int, eps: float = 1e-5, momentum: float | None = 0.1, affine: bool = True,
        track_running_stats: bool = True, device: Any = None, dtype: Any = None, *, bias: bool = True,
    ) -> None:  # fmt: skip
        super().__init__()
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.affine, self.track_running_stats = affine, track_running_stats
        for name in ("running_mean", "running_var", "num_batches_tracked"):
            shape, kind = ((num_features,), dtype) if name.startswith("running") else ((), dtypes.int64)
            self.register_buffer(name, ops.empty(shape, device=device, dtype=kind) if track_running_stats else None)
        self._create_if(affine, bias, (num_features,), device, dtype)

    def reset_running_stats(self) -> None:
        if self.track_running_stats:
            self.running_mean.zero_()
            self.running_var.fill_(1)
            self.num_batches_tracked.zero_()

    def reset_parameters(self) -> None:
        self.reset_running_stats()
        super().reset_parameters()

    def _check_input_dim(self, input: Tensor) -> None:
        if self._ranks and input.ndim not in self._ranks:
            ranks = " or ".join(map(str, self._ranks))
            raise ShapeError(f"{type(self).__name__} takes {ranks} dimensions, got shape {list(input.shape)}")

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        if self.num_batches_tracked is not None:  # Older checkpoints have no count.
            state_dict.setdefault(prefix + "num_batches_tracked", self.num_batches_tracked)
        super()._load_from_state_dict(state_dict, prefix, *args)


class _BatchNorm(_RunningNorm):
    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        mean, var, momentum = self.running_mean, self.running_var, self.momentum
        if self.training and not self.track_running_stats:
            mean = var = None
        elif self.training and (count := self.num_batches_tracked) is not None:
            count.add_(1)
            if momentum is None:  # A plain average over all batches.
                momentum = count.to(mean.dtype).reciprocal()
        from_batch = self.training or mean is None
        return F.batch_norm(
            input, mean, var, self.weight, self.bias, from_batch, 0 if momentum is None else momentum, self.eps
        )


class _InstanceNorm(_RunningNorm):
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


class BatchNorm1d(_BatchNorm):
    """Normalise each channel over a batch of vectors or sequences. Evaluation uses the running statistics."""

    _ranks = (2, 3)


class InstanceNorm1d(_InstanceNorm):
    """Normalise each channel of each sample in a batch of sequences."""

    _ranks = (2, 3)


class BatchNorm2d(_BatchNorm):
    """Normalise each channel over a batch of images. Evaluation uses the running statistics."""

    _ranks = (4,)


class InstanceNorm2d(_InstanceNorm):
    """Normalise each channel of each sample in a batch of images."""

    _ranks = (3, 4)


class BatchNorm3d(_BatchNorm):
    """Normalise each channel over a batch of volumes. Evaluation uses the running statistics."""

    _ranks = (5,)


class InstanceNorm3d(_InstanceNorm):
    """Normalise each channel of each sample in a batch of volumes."""

    _ranks = (4, 5)
