"""Changing the resolution of sequences, images and volumes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ... import _primitives as P
from ..._base import dtypes
from ..._base.errors import ArgumentError, ShapeError
from ..._core.layout import with_size
from ..._core.tensor import Tensor
from ..promotion import cast, floating_only, widened
from ..registry import functional
from .padding import constant
from .pooling import adaptive_average
from .windows import Sizes, per_axis

# The smooth modes: how many spatial axes each takes, and how far its filter reaches.
_FILTERS = {"linear": (1, 1), "bilinear": (2, 1), "trilinear": (3, 1), "bicubic": (2, 2), "lanczos": (2, 3)}


def _filter(reach: int, x: np.ndarray, antialias: bool) -> np.ndarray:
    """A triangle, Keys' cubic or Lanczos' window, at distances `x`."""
    a = -0.5 if antialias else -0.75
    cubic = np.where(x < 1, ((a + 2) * x - a - 3) * x * x + 1, a * (((x - 5) * x + 8) * x - 4))
    return np.where(x < reach, (1 - x, cubic, np.sinc(x) * np.sinc(x / 3))[reach - 1], 0)


def _taps(n: int, count: int, step: float, reach: int, corners: bool, antialias: bool) -> tuple[np.ndarray, np.ndarray]:
    """The source positions that each of `count` outputs mixes, and their weights, with a row for each tap."""
    step = (n - 1) / (count - 1) if corners and count > 1 else 0 if corners else step
    centres = np.arange(count) * step + (0 if corners and not antialias else (step - 1) / 2)
    stretch = max(step, 1) if antialias else 1
    half = math.ceil(reach * stretch)
    positions = np.floor(centres).astype(np.int64) + np.arange(1 - half, half + 1)[:, None]
    weights = _filter(reach, abs(positions - centres) / stretch, antialias)
    if antialias:
        weights = weights * ((positions >= 0) & (positions < n))
        weights = weights / weights.sum(0)
    return positions.clip(0, n - 1), weights


def _mixed(x: Tensor, axis: int, weights: Tensor, positions: Tensor) -> Tensor:
    """Weighted sums along one axis."""
    shape, x = with_size(x.shape, axis, positions.shape[-1]), x.contiguous()
    before, size, after = math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis:][1:])
    if after == 1:
        return P.mix(x.view(before, size), weights, positions).view(shape)
    tables = [table.expand(before, -1, -1) for table in (weights, positions)]
    return P.mix(x.view(before, size, after).mT, *tables).mT.contiguous().view(shape)


@functional
def interpolate(
    input: Tensor, size: Sizes | None = None, scale_factor: Any = None, mode: str = "nearest",
    align_corners: bool | None = None, recompute_scale_factor: bool | None = None, antialias: bool = False,
) -> Tensor:  # fmt: skip
    """Resize the axes after batch and channels, to a size or by a factor.

    `mode` is "nearest", "nearest-exact", "area", "linear", "bilinear", "trilinear", "bicubic" or "lanczos".
    """
    spatial, rank = input.shape[2:], input.ndim - 2
    if (size is None) == (scale_factor is None):
        raise ArgumentError("give either size or scale_factor")
    if mode not in _FILTERS and (
        mode not in ("nearest", "nearest-exact", "area") or align_corners is not None or antialias
    ):
        raise ArgumentError(f"mode {mode!r} is unknown, or takes neither align_corners nor antialias")
    factors = list(scale_factor) if isinstance(scale_factor, Sequence) else [scale_factor] * rank
    if rank < 1 or 0 in spatial or len(factors) != rank or (mode in _FILTERS and _FILTERS[mode][0] != rank):
        raise ShapeError(f"mode {mode!r} and the scale factors must fit the input's axes after batch and channels")
    wanted = [math.floor(n * f) for n, f in zip(spatial, factors, strict=True)] if size is None else size
    counts = per_axis("the output size", wanted, rank, 1)
    if mode == "area":
        return adaptive_average(rank, input, counts)
    pixels = input.dtype is dtypes.uint8 and mode in _FILTERS
    out = input.int() if pixels else widened(floating_only(input)) if mode in _FILTERS else input
    axes = list(enumerate(zip(spatial, counts, factors, strict=True), -rank))
    # Picking along the last axis is the slowest, so it is done while there is least to pick.
    for axis, (n, count, factor) in reversed(axes) if pixels or math.prod(counts) > math.prod(spatial) else axes:
        step = n / count if factor is None or recompute_scale_factor else 1 / factor
        if mode in _FILTERS:
            positions, weights = _taps(n, count, step, _FILTERS[mode][1], bool(align_corners), antialias)
            if pixels:  # As in PyTorch and Pillow: weights in fixed point, and whole pixels after each axis.
                bits = min(22, 14 - math.floor(math.log2(weights.max() + 2**-16)))
                weights = np.trunc(weights * 2**bits + np.copysign(0.5, weights))
            out = _mixed(out, axis, constant(weights, out).to(out.dtype), constant(positions, input))
            out = ((out + 2 ** (bits - 1)) >> bits).clamp(0, 255) if pixels else out
        else:
            centres = np.arange(count, dtype=np.float32) + 0.5 * (mode == "nearest-exact")
            out = out.index_select(axis, constant((centres * np.float32(step)).astype(np.int64).clip(0, n - 1), input))
    return cast(out, input.dtype)


@functional
def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    """Trade channels for resolution: `[..., C * r * r, H, W]` becomes `[..., C, H * r, W * r]`."""
    r = upscale_factor
    if input.ndim < 3 or r < 1 or input.shape[-3] % (r * r):
        raise ShapeError(f"the third axis from the end must be a multiple of {r}²")
    blocks = input.unflatten(-3, (input.shape[-3] // (r * r), r, r))
    return blocks.movedim((-4, -3), (-3, -1)).contiguous().flatten(-4, -3).flatten(-2)


@functional
def pixel_unshuffle(input: Tensor, downscale_factor: int) -> Tensor:
    """Trade resolution for channels: `[..., C, H * r, W * r]` becomes `[..., C * r * r, H, W]`."""
    r = downscale_factor
    if input.ndim < 3 or r < 1 or input.shape[-2] % r or input.shape[-1] % r:
        raise ShapeError(f"an image needs channels, and a height and a width that are multiples of {r}")
    blocks = input.reshape(*input.shape[:-2], input.shape[-2] // r, r, input.shape[-1] // r, r)
    return blocks.movedim((-3, -1), (-4, -3)).contiguous().flatten(-5, -3)


@functional
def channel_shuffle(input: Tensor, groups: int) -> Tensor:
    """Interleave the channels of `groups` equal groups."""
    if input.ndim < 3 or groups < 1 or input.shape[1] % groups:
        raise ShapeError(f"the input needs a batch, positions, and channels that divide into {groups} groups")
    return input.unflatten(1, (groups, input.shape[1] // groups)).transpose(1, 2).flatten(1, 2)
