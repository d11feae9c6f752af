"""Norms and distances."""

from __future__ import annotations

import math
from typing import Any

from .. import _primitives as P
from .._base import dtypes
from .._base.errors import ArgumentError, DTypeError, ShapeError
from .._core.layout import axes_of, broadcast, each_axis
from .._core.tensor import Axes, Axis, DType, Operand, Tensor
from .._dispatch.keys import WRAPPERS
from .promotion import cast, floating_only, promote, require, rounded_once
from .reductions import count
from .registry import declare, function, operator

in_linalg = declare(function=False, method=False, namespace="linalg")


def may_be_differentiated(x: Tensor) -> bool:
    return x.requires_grad or bool(x._keys & WRAPPERS)


def _in_dtype(x: Tensor, dtype: DType | None) -> Tensor:
    if x.is_complex() and not dtypes.resolve(dtype, x.dtype).is_complex:
        raise DTypeError(f"dtype={dtype} would drop the imaginary parts; pass a complex dtype")
    return cast(x, dtypes.resolve(dtype, x.dtype))


def _root_of_powers(size: Tensor, p: float, axes: Any, keepdim: bool) -> Tensor:
    """Zeros are kept out of each power, where their gradient would be infinite."""
    powers = P.where(size == 0, 0.0 if p > 0 else math.inf, P.where(size == 0, 1.0, size) ** p)
    total = P.sum(powers, axes, keepdim)
    edge = (total == 0) | total.isinf()
    return P.where(edge, total.detach() ** (1 / p), P.where(edge, 1.0, total) ** (1 / p))


@in_linalg
def vector_norm(
    x: Tensor, ord: float = 2, dim: Axes = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """The `ord`-norm over `dim`, or over everything. Its gradient at zero is zero."""
    x = _in_dtype(x, dtype)
    require(x.dtype, dtypes.FLOATING, dtypes.COMPLEX, "convert it with .float()")
    if isinstance(ord, str):
        raise ArgumentError(f"the order of a vector norm must be a number, not {ord!r}")
    axes, wide = axes_of(dim, x.ndim), cast(x, dtypes.for_computing(x.dtype))
    if ord == 2:
        out = P.root_of_spread(P.sum_of_squares(wide.abs() if x.is_complex() else wide, axes, keepdim))
    elif ord == 1:
        out = P.sum_of_sizes(wide.abs() if x.is_complex() else wide, axes, keepdim)
    elif ord == 0:
        out = P.sum(P.indicator(wide.abs() if x.is_complex() else wide), axes, keepdim)
    elif not count(x, axes) and (ord < 0 or ord == math.inf):
        raise ShapeError(f"the norm of order {ord} has no value along an empty dim of shape {list(x.shape)}")
    elif math.isinf(ord):
        out = (P.amax if ord > 0 else P.amin)(wide.abs(), axes, keepdim)
    else:
        out = _root_of_powers(wide.abs(), ord, axes, keepdim)
    return cast(out, x.dtype.to_real())


@in_linalg
@rounded_once
def matrix_norm(
    input: Tensor, ord: Any = "fro", dim: Axes = (-2, -1), keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """The norm of the matrices in two dims: "fro", "nuc", or plus or minus 1, 2 or inf."""
    x = _in_dtype(input, dtype)
    if x.ndim < 2 or len(axes := each_axis(dim, x.ndim)) != 2:
        raise ShapeError(f"a matrix norm needs two dims, not dim={dim} of shape {list(x.shape)}")
    if ord == "fro":
        return vector_norm(x, 2, axes, keepdim)
    if ord not in ("nuc", 1, -1, 2, -2, math.inf, -math.inf):
        raise ArgumentError(
            f"the order of a matrix norm must be 'fro', 'nuc' or plus or minus 1, 2 or inf, not {ord!r}"
        )
    require(x.dtype, dtypes.FLOATING, dtypes.COMPLEX, "convert it with .float()")
    if ord in ("nuc", 2, -2):
        a = cast(x.movedim(axes, (-2, -1)), dtypes.for_computing(x.dtype))
        sizes = P.unpack_svd(P.svd(a), a)[1] if may_be_differentiated(a) else P.spectrum(a, "singular").unsqueeze(-2)
        sizes = sizes.movedim((-2, -1), axes)
    else:
        sizes = x.abs().sum(axes[math.isinf(ord)], True)
    if ord == "nuc" or (ord > 0 and not count(sizes, axes)):
        return cast(sizes.sum(axes, keepdim), x.dtype.to_real())
    return cast(sizes.amax(axes, keepdim) if ord > 0 else sizes.amin(axes, keepdim), x.dtype.to_real())


@operator
def norm(
    input: Tensor, p: Any = "fro", dim: Axes = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """The `p`-norm over `dim`, or over everything; or with `p="nuc"`, the sum of a matrix's singular values."""
    if p == "nuc":
        return matrix_norm(input, p, tuple(range(input.ndim)) if dim is None else dim, keepdim, dtype=dtype)
    return vector_norm(input, 2 if p in ("fro", None) else p, dim, keepdim, dtype=dtype)


@operator
@rounded_once
def dist(input: Tensor, other: Operand, p: float = 2) -> Tensor:
    """The `p`-norm of the difference."""
    return vector_norm(input - other, p)


@declare(inplace=True)
@rounded_once
def renorm(input: Tensor, p: float, dim: Axis, maxnorm: float) -> Tensor:
    """Scale down each slice along `dim` whose `p`-norm is above `maxnorm`."""
    if input.ndim < 2 or p <= 0 or maxnorm < 0:
        raise ArgumentError("expected at least two dims, a positive p, and a maxnorm that is not negative")
    sizes = vector_norm(input, p, [i for i in range(-input.ndim, 0) if (i,) != each_axis(dim, input.ndim)], True)
    return input * P.where(sizes > maxnorm, maxnorm / (sizes + 1e-7), 1.0)


@function
@rounded_once
def cdist(x1: Tensor, x2: Tensor, p: float = 2.0, compute_mode: str = "use_mm_for_euclid_dist_if_necessary") -> Tensor:
    """The distance between each row of `x1` and each row of `x2`."""
    if min(x1.ndim, x2.ndim) < 2 or x1.shape[-1] != x2.shape[-1]:
        raise ShapeError(f"shapes {list(x1.shape)} and {list(x2.shape)} must be rows of the same length")
    x1, x2 = promote(floating_only(x1), floating_only(x2))
    by_product = {
        "use_mm_for_euclid_dist_if_necessary": max(x1.shape[-2], x2.shape[-2]) > 25,
        "use_mm_for_euclid_dist": True,
        "donot_use_mm_for_euclid_dist": False,
    }
    if p < 0 or compute_mode not in by_product:
        raise ArgumentError(f"p must not be negative, and compute_mode must be one of {', '.join(by_product)}")
    if p == 2 and by_product[compute_mode]:
        squares = x1.square().sum(-1, True) + x2.square().sum(-1).unsqueeze(-2) - 2 * (x1 @ x2.mT)
        return P.root_of_spread(squares.clamp(0))
    batch = broadcast(x1.shape[:-2], x2.shape[:-2])
    return P.distances(x1.expand(*batch, -1, -1), x2.expand(*batch, -1, -1), float(p) if x1.shape[-1] else 1.0)
