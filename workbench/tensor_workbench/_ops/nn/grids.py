"""Sampling images and volumes at any points, whose coordinates run from -1 to 1 with the last axis first."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._base.errors import ArgumentError, ShapeError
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


def _inside(x: Tensor, size: int, padding_mode: str, align_corners: bool) -> Tensor:
    """Positions along an axis, brought inside it unless the padding is zeros."""
    edge, span = (0.0, size - 1) if align_corners else (-0.5, size)
    if padding_mode == "reflection" and span:
        x = span - ((x - edge) % (2 * span) - span).abs() + edge
    return x.clamp(-3, size + 2) if padding_mode == "zeros" else x.clamp(0, size - 1)


def _taps(coordinate: Tensor, size: int, mode: str, padding_mode: str, corners: bool) -> list[tuple[Tensor, Tensor]]:
    """The neighbours of each point along an axis, and their weights."""
    x = (coordinate + 1) * ((size - corners) / 2) - (not corners) / 2
    x = x if mode == "bicubic" else _inside(x, size, padding_mode, corners)
    if mode == "nearest":
        return [(x.detach().round(), 1 + 0 * x)]
    low = x.detach().floor()
    if mode == "bilinear":
        return [(low, low + 1 - x), (low + 1, x - low)]
    gaps = x - low + 1, x - low, low + 1 - x, low + 2 - x  # Keys' cubic, with a = -0.75.
    weights = [
        (1.25 * d - 2.25) * d * d + 1 if i in (1, 2) else 3 - ((d - 5) * d + 8) * d * 0.75 for i, d in enumerate(gaps)
    ]
    return [(_inside(low + step, size, padding_mode, corners), weight) for step, weight in enumerate(weights, -1)]


@functional
@rounded_once
def grid_sample(
    input: Tensor, grid: Tensor, mode: str = "bilinear", padding_mode: str = "zeros", align_corners: bool | None = None
) -> Tensor:
    """The values of `[batch, channels, *positions]` at the points `[batch, *new positions, rank]`."""
    rank, sizes = input.ndim - 2, input.shape[2:]
    if mode not in ("bilinear", "nearest", "bicubic") or padding_mode not in ("zeros", "border", "reflection"):
        raise ArgumentError(
            "mode must be 'bilinear', 'nearest' or 'bicubic', and padding_mode 'zeros', 'border' or 'reflection'"
        )
    if rank not in (2, 3) or 0 in sizes or (grid.ndim, len(grid), grid.shape[-1]) != (input.ndim, len(input), rank):
        raise ShapeError("expected images and a grid [batch, height, width, 2], or volumes and one that ends in 3")
    taps = [
        [
            (at.nan_to_num().clamp(0, size - 1).long(), (at < 0) | (at >= size), weight)
            for at, weight in _taps(coordinate, size, mode, padding_mode, bool(align_corners))
        ]
        for size, coordinate in zip(sizes, floating_only(grid).flatten(1, -2).unbind(-1)[::-1], strict=True)
    ]
    values, terms = floating_only(input).flatten(2), []
    for corner in itertools.product(*taps):
        places, outside, weights = zip(*corner, strict=True)
        flat: Any = sum(at * math.prod(sizes[axis + 1 :]) for axis, at in enumerate(places))
        taken = values.gather(2, flat[:, None].expand(-1, values.shape[1], -1))
        taken = taken.masked_fill(functools.reduce(Tensor.__or__, outside)[:, None], 0)  # Zero times inf is not zero.
        terms.append(taken * functools.reduce(Tensor.mul, weights)[:, None])
    return sum(terms[1:], terms[0]).unflatten(2, grid.shape[1:-1])
