"""Pooling by a norm, and in windows at random places."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ..._base import dtypes
from ..._base.errors import ArgumentError, ShapeError
from ..._core.tensor import Tensor
from ..creation import arange
from ..promotion import rounded_once
from ..registry import functional
from ..sampling import rand
from . import pooling
from .windows import Sizes, has_batch, per_axis


def _lp_pool(rank: int, input: Tensor, p: float, kernel: Sizes, stride: Sizes | None, ceil: bool) -> Tensor:
    if not p:
        raise ArgumentError("norm_type must not be zero")
    if math.isinf(p):
        sign = math.copysign(1, p)
        return getattr(pooling, f"max_pool{rank}d")(input.abs() * sign, kernel, stride, 0, 1, ceil) * sign
    mean = getattr(pooling, f"avg_pool{rank}d")(input**p, kernel, stride, 0, ceil)
    total = mean * math.prod(per_axis("kernel_size", kernel, rank, 1))
    return total.masked_fill(total == 0, 0) ** (1 / p)  # The fill gives a window of zeros the gradient zero.


def _fractional(rank: int, input: Tensor, kernel: Sizes, size: Any, ratio: Any, indices: bool, samples: Any) -> Any:
    batched, spatial = has_batch(input, rank), input.shape[-rank:]
    if (size is None) == (ratio is None):
        raise ArgumentError("give exactly one of output_size and output_ratio")
    if size is None:
        size = [
            int(n * r) for n, r in zip(spatial, ratio if isinstance(ratio, Sequence) else [ratio] * rank, strict=True)
        ]
    planes = input if batched else input[None]
    samples = rand(*planes.shape[:2], rank, dtype=input.dtype, device=input.device) if samples is None else samples
    if samples.ndim != 3 or len(samples) < len(planes) or samples.shape[1:] != (planes.shape[1], rank):
        raise ShapeError(f"_random_samples needs the shape {[*planes.shape[:2], rank]}, got {list(samples.shape)}")
    samples = samples.detach()[: len(planes)].to(dtypes.for_computing(input.dtype))
    shifts = samples.unbind(-1)[:: -1 if rank == 2 else 1]  # For images, PyTorch has the columns' first.
    size, kernel = per_axis("output_size", size, rank, 1), per_axis("kernel_size", kernel, rank, 1)
    flat = planes.new_zeros((*planes.shape[:2], 1, 1), dtype=dtypes.int64)  # For each window, the positions in it.
    for n, k, count, shift in zip(spatial, kernel, size, shifts, strict=True):
        if count + k - 1 > n:
            raise ShapeError(f"{count} windows of {k} do not fit an axis of {n}")
        steps, spacing = arange(count, device=input.device), (n - k) / max(1, count - 1)
        starts = ((steps + shift[..., None]) * spacing).long() - (shift[..., None] * spacing).long()
        window = starts.masked_fill(steps == count - 1, n - k)[..., None] + arange(k, device=input.device)
        flat = (flat[..., :, None, :, None] * n + window[..., None, :, None, :]).flatten(-2).flatten(2, 3)
    rows = planes.flatten(2)
    best = flat.gather(-1, rows.detach().gather(2, flat.flatten(2)).view(flat.shape).argmax(-1, True))[..., 0]
    values, best = (x.reshape(*input.shape[:-rank], *size) for x in (rows.gather(2, best), best))
    return (values, best) if indices else values


@functional
@rounded_once
def lp_pool1d(
    input: Tensor, norm_type: float, kernel_size: Sizes, stride: Sizes | None = None, ceil_mode: bool = False
) -> Tensor:
    """The root of the sum of powers in each window of sequences."""
    return _lp_pool(1, input, norm_type, kernel_size, stride, ceil_mode)


@functional
@rounded_once
def lp_pool2d(
    input: Tensor, norm_type: float, kernel_size: Sizes, stride: Sizes | None = None, ceil_mode: bool = False
) -> Tensor:
    """The root of the sum of powers in each window of images."""
    return _lp_pool(2, input, norm_type, kernel_size, stride, ceil_mode)


@functional
@rounded_once
def lp_pool3d(
    input: Tensor, norm_type: float, kernel_size: Sizes, stride: Sizes | None = None, ceil_mode: bool = False
) -> Tensor:
    """The root of the sum of powers in each window of volumes."""
    return _lp_pool(3, input, norm_type, kernel_size, stride, ceil_mode)


@functional
def fractional_max_pool2d(
    input: Tensor, kernel_size: Sizes, output_size: Sizes | None = None, output_ratio: Any = None,
    return_indices: bool = False, _random_samples: Tensor | None = None,
) -> Any:  # fmt: skip
    """Maxima over windows of images, whose steps vary at random to give the output its size."""
    return _fractional(2, input, kernel_size, output_size, output_ratio, return_indices, _random_samples)


@functional
def fractional_max_pool3d(
    input: Tensor, kernel_size: Sizes, output_size: Sizes | None = None, output_ratio: Any = None,
    return_indices: bool = False, _random_samples: Tensor | None = None,
) -> Any:  # fmt: skip
    """Maxima over windows of volumes, whose steps vary at random to give the output its size."""
    return _fractional(3, input, kernel_size, output_size, output_ratio, return_indices, _random_samples)
