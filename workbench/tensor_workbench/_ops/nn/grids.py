"""Sampling images and volumes at any points, whose coordinates run from -1 to 1 with the last axis first."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensor_workbench_kernels import expr as E
from tensor_workbench_kernels.expr import Expr

from ... import _primitives as P
from ..._base.errors import ArgumentError, ShapeError
from ..._core.tensor import Tensor
from ..._primitives.formula import formula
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


def _clamped(x: Expr, low: Any, high: Any) -> Expr:
    """As in PyTorch, a position at a bound has no gradient."""
    return E.where(x <= low, low, E.where(x >= high, high, x))


def _inside(x: Expr, size: Expr, padding_mode: str, corners: bool) -> Expr:
    """Positions along an axis, brought inside it unless the padding is zeros."""
    edge, span = (0.0, size - 1) if corners else (-0.5, size)
    if padding_mode == "reflection":
        x = span - E.call("abs", E.call("remainder", x - edge, E.call("maximum", 2 * span, 1)) - span) + edge
    return _clamped(x, -3, size + 2) if padding_mode == "zeros" else _clamped(x, 0, size - 1)


def _tap(coordinate: Expr, step: Expr, size: Expr, mode: str, padding_mode: str, corners: bool) -> tuple[Expr, Expr]:
    """The neighbour that lies `step` pixels from the one below a point, and its weight."""
    x = (coordinate + 1) * ((size - float(corners)) / 2) - (not corners) / 2
    x = x if mode == "bicubic" else _inside(x, size, padding_mode, corners)
    at = E.call("round" if mode == "nearest" else "floor", x) + step
    d = E.where(step <= 0, x - at, at - x)
    if mode != "bicubic":
        return at, 1 - d if mode == "bilinear" else 1 + 0 * d
    near, far = (1.25 * d - 2.25) * d * d + 1, 3 - ((d - 5) * d + 8) * d * 0.75  # Keys' cubic, with a = -0.75.
    return _inside(at, size, padding_mode, corners), E.where((step >= 0) & (step <= 1), near, far)


def _neighbour(
    x: Expr, y: Expr, z: Expr, dx: Expr, dy: Expr, dz: Expr, width: Expr, height: Expr, depth: Expr,
    *, rank: int, how: Any,
) -> tuple[Expr, Expr]:  # fmt: skip
    """A neighbour's flat position, or -1 outside the image, and its weight."""
    flat, weights, outside = E.constant(0, E.INT64), [], []
    for coordinate, step, size in ((z, dz, depth), (y, dy, height), (x, dx, width))[-rank:]:
        at, weight = _tap(coordinate, step, size, *how)
        flat = flat * size.to(E.INT64) + E.where((at >= 0) & (at < size), at, 0).to("i4").to(E.INT64)
        weights.append(weight)
        outside.append((at < 0) | (at >= size))
    return E.where(functools.reduce(operator.or_, outside), -1, flat), functools.reduce(operator.mul, weights)


_neighbours = formula("grid_neighbours", _neighbour)
_STEPS = {"nearest": (0,), "bilinear": (0, 1), "bicubic": (-1, 0, 1, 2)}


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
    if (
        rank not in (2, 3)
        or 0 in sizes
        or (grid.ndim, grid.shape[0], grid.shape[-1]) != (input.ndim, input.shape[0], rank)
    ):
        raise ShapeError("expected images and a grid [batch, height, width, 2], or volumes and one that ends in 3")
    points, unused = floating_only(grid).flatten(1, -2).unsqueeze(1).unbind(-1), (0.0,) * (3 - rank)
    steps = constant(np.array([*itertools.product(_STEPS[mode], repeat=rank)], float).T[..., None], grid).unbind()
    how = (mode, padding_mode, bool(align_corners))
    index, weights = _neighbours(*points, *unused, *steps, *unused, *sizes[::-1], *unused, rank, how)
    mixed = P.mix(floating_only(input).flatten(2), weights.to(input.dtype), index)
    return mixed.contiguous().unflatten(2, grid.shape[1:-1])
