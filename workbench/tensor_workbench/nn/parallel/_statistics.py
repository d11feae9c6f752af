"""Normalising by the statistics of all the ranks' batches."""

from __future__ import annotations

from typing import Any

from ... import _ops as ops
from ... import distributed as dist
from ..._autograd.function import Function
from ..._base import dtypes
from ..._base.errors import ShapeError
from ..._core.tensor import Tensor


class _SumOverRanks(Function):
    """Every rank's loss depends on the sum, so its gradient is summed too."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, group: Any) -> Tensor:
        ctx.group, total = group, x.clone()
        dist.all_reduce(total, group=group)
        return total

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return _SumOverRanks.apply(grad, ctx.group), None


def batch_norm_across_ranks(
    group: Any, input: Tensor, running_mean: Tensor | None, running_var: Tensor | None, weight: Tensor | None,
    bias: Tensor | None, training: bool, momentum: Any, eps: float,
) -> Tensor:  # fmt: skip
    """The ranks' batches may differ in size, and some may be empty."""
    if input.ndim < 2:
        raise ShapeError(f"SyncBatchNorm takes at least 2 dimensions, got shape {list(input.shape)}")
    x = input.to(dtypes.for_computing(input.dtype)).movedim(1, -1)
    axes = tuple(range(x.ndim - 1))
    totals = _SumOverRanks.apply(ops.cat([x.sum(axes), x.new_full((1,), x.shape[:-1].numel())]), group)
    count = totals[-1].detach()
    mean = totals[:-1] / count
    centred = x - mean
    variance = _SumOverRanks.apply(centred.square().sum(axes), group) / count
    for running, value in ((running_mean, mean), (running_var, variance * count / (count - 1).clamp(min=1))):
        if running is not None:
            running.copy_(running + momentum * (value.detach() - running))
    result = centred * (variance + eps).rsqrt()
    result = result if weight is None else result * weight
    return (result if bias is None else result + bias).movedim(-1, 1).to(input.dtype)
