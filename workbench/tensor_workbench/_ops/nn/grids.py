"""Sampling images and volumes at any points, whose coordinates run from -1 to 1 with the last axis first."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy as np

from ..._base.errors import ArgumentError, ShapeError, UnsupportedError
from ..._core.tensor import Tensor
from ..promotion import floating_only, rounded_once
from ..registry import functional
from .padding import constant


@functional
@rounded_once
def affine_grid(theta: Tensor, size: Sequence[int], align_corners: bool | None = None) -> Tensor:
    """The points to which affine maps `[batch, rank, rank + 1]` send the pixels of images of `size`."""
    rank = len(size) - 2
    if rank not in (2, 3) or floating_only(theta).shape != (size[0], rank, rank + 1):
        raise ShapeError(f"images of size {list(size)} need a {rank} by {rank + 1} matrix each, and a rank of 2 or 3")
    axes = [(2 * np.arange(n) + 1 - n) / (max(n - 1, 1) if align_corners else n) for n in size[2:]]
    points = np.stack([*np.meshgrid(*axes, indexing="ij")[::-1], np.ones(size[2:])], -1)
    return (constant(points.reshape(-1, rank + 1), theta) @ theta.mT).view(size[0], *size[2:], rank)


def _pixels(x: Tensor, size: int, padding_mode: str, align_corners: bool) -> Tensor:
    """Coordinates as positions along an axis, brought inside it unless the padding is zeros."""
    edge, span = (0.0, size - 1) if align_corners else (-0.5, size)
    x = (x + 1) * (span / 2)
    if padding_mode == "reflection" and span:
        x = span - (x % (2 * span) - span).abs()
    return (x + edge).clamp(-2, size + 1) if padding_mode == "zeros" else (x + edge).clamp(0, size - 1)


@functional
@rounded_once
def grid_sample(
    input: Tensor, grid: Tensor, mode: str = "bilinear", padding_mode: str = "zeros", align_corners: bool | None = None
) -> Tensor:
    """The values of `[batch, channels, *positions]` at the points `[batch, *new positions, rank]`."""
    rank, sizes = input.ndim - 2, input.shape[2:]
    if mode == "bicubic":
        raise UnsupportedError("mode 'bicubic' is not supported; use 'bilinear'")
    if mode not in ("bilinear", "nearest") or padding_mode not in ("zeros", "border", "reflection"):
        raise ArgumentError("mode must be 'bilinear' or 'nearest', and padding_mode 'zeros', 'border' or 'reflection'")
    if rank not in (2, 3) or 0 in sizes or (grid.ndim, len(grid), grid.shape[-1]) != (input.ndim, len(input), rank):
        raise ShapeError("expected images and a grid [batch, height, width, 2], or volumes and one that ends in 3")
    taps = []  # For each axis, the neighbours of each point and their weights.
    for size, coordinate in zip(sizes, floating_only(grid).flatten(1, -2).unbind(-1)[::-1], strict=True):
        x = _pixels(coordinate, size, padding_mode, bool(align_corners))
        low = x.detach().round() if mode == "nearest" else x.detach().floor()
        pairs = [(low, 1 + 0 * x)] if mode == "nearest" else [(low, low + 1 - x), (low + 1, x - low)]
        taps.append([(at.nan_to_num().clamp(0, size - 1).long(), by * ((at >= 0) & (at < size))) for at, by in pairs])
    values, terms = floating_only(input).flatten(2), []
    for corner in itertools.product(*taps):
        flat = sum(at * math.prod(sizes[axis + 1 :]) for axis, (at, _) in enumerate(corner))
        weight = math.prod(by for _, by in corner)
        terms.append(values.gather(2, flat[:, None].expand(-1, values.shape[1], -1)) * weight[:, None])  # type: ignore[index]
    return sum(terms[1:], terms[0]).unflatten(2, grid.shape[1:-1])
