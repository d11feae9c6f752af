"""Normalisation over a batch, with running statistics."""

from __future__ import annotations

from typing import Any, ClassVar

from ... import _ops as ops
from ... import distributed as dist
from ..._base import dtypes
from ..._base.errors import ShapeError
from ..._core.tensor import Tensor
from .. import functional as F
from ..parallel._statistics import batch_norm_across_ranks
from ._bases import _Norm
from .lazy import _Lazy

__all__ = [
    "BatchNorm1d", "BatchNorm2d", "BatchNorm3d", "LazyBatchNorm1d", "LazyBatchNorm2d", "LazyBatchNorm3d",
    "SyncBatchNorm",
]  # fmt: skip
__dir__ = __all__.copy


class _NormBase(_Norm):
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


class _BatchNorm(_NormBase):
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
        return self._normalise(
            input, mean, var, self.weight, self.bias, from_batch, 0 if momentum is None else momentum, self.eps
        )

    def _normalise(self, *args: Any) -> Tensor:
        return F.batch_norm(*args)


class BatchNorm1d(_BatchNorm):
    """Normalise each channel over a batch of vectors or sequences. Evaluation uses the running statistics."""

    _ranks = (2, 3)


class BatchNorm2d(_BatchNorm):
    """Normalise each channel over a batch of images. Evaluation uses the running statistics."""

    _ranks = (4,)


class BatchNorm3d(_BatchNorm):
    """Normalise each channel over a batch of volumes. Evaluation uses the running statistics."""

    _ranks = (5,)


class LazyBatchNorm1d(_Lazy, BatchNorm1d): ...


class LazyBatchNorm2d(_Lazy, BatchNorm2d): ...


class LazyBatchNorm3d(_Lazy, BatchNorm3d): ...


class SyncBatchNorm(_BatchNorm):
    """Batch norm whose statistics in training are those of all the ranks' batches together."""

    def __init__(
        self, num_features: int, eps: float = 1e-5, momentum: float | None = 0.1, affine: bool = True,
        track_running_stats: bool = True, process_group: Any = None, device: Any = None, dtype: Any = None, *,
        bias: bool = True,
    ) -> None:  # fmt: skip
        super().__init__(num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias)
        self.process_group = process_group

    def _normalise(self, *args: Any) -> Tensor:
        is_shared = self.training and dist.is_initialized() and dist.get_world_size(self.process_group) > 1
        return batch_norm_across_ranks(self.process_group, *args) if is_shared else F.batch_norm(*args)

    @classmethod
    def convert_sync_batchnorm(cls, module: Any, process_group: Any = None) -> Any:
        """The module with each of its batch norms replaced. They keep their parameters and buffers."""
        converted = module
        if isinstance(module, _BatchNorm):
            settings = (module.num_features, module.eps, module.momentum, module.affine, module.track_running_stats)
            converted = cls(*settings, process_group).train(module.training)
            converted._parameters.update(module._parameters)
            converted._buffers.update(module._buffers)
        for name, child in module._modules.items():
            converted._modules[name] = child if child is None else cls.convert_sync_batchnorm(child, process_group)
        return converted
