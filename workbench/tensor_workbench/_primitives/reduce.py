"""Reductions and scans."""

from __future__ import annotations

import math
from typing import Any

from tensor_workbench_kernels import expr as E

from .._base.dtypes import for_computing
from .._core.layout import Ints, with_size
from .._core.primitive import Spec
from .._core.tensor import Tensor
from . import batching
from .formula import REDUCTION, formula
from .linear import declare, linear, primitive_of
from .pointwise import abs_backward, where
from .views import cat


def restore_axes(reduced: Tensor, axes: Ints, keepdim: bool) -> Tensor:
    """A reduction's result, with 1 along the reduced axes."""
    if keepdim or not axes or not reduced.ndim:
        return reduced
    return reduced[(..., *[None if axis in axes else slice(None) for axis in range(axes[0], 0)])]


def _extreme(g: Tensor, x: Tensor, out: Tensor, axes: Ints, keepdim: bool) -> Tensor:
    """Ties share the gradient."""
    chosen = ((x == restore_axes(out, axes, keepdim)) | (x != x)).to(for_computing(x.dtype))
    return chosen * (restore_axes(g, axes, keepdim) / sum(chosen, axes, True))


def _shifted(x: Tensor, axis: int, by: int, fill: float) -> Tensor:
    size = x.shape[axis]
    by = min(by, size)
    return cat(axis, x.new_full(with_size(x.shape, axis, by), fill), x.narrow(axis, 0, size - by))


def _product_of_others(g: Tensor, x: Tensor, axes: Ints, keepdim: bool) -> Tensor:
    """Multiplies rather than divides, so it is exact at zeros to any order."""
    last = tuple(range(-len(axes), 0))
    moved = x.movedim(axes, last)
    kept = moved.shape[: x.ndim - len(axes)]
    rows = moved.reshape(*kept, math.prod(moved.shape[len(kept) :]))
    before, after = (cumprod(_shifted(r, -1, 1, 1), -1) for r in (rows, rows.flip(-1)))
    return restore_axes(g, axes, keepdim) * (before * after.flip(-1)).reshape(moved.shape).movedim(last, axes)


def _recurrence(scale: Tensor, term: Tensor, axis: int) -> Tensor:
    """`y[i] = scale[i] * y[i - 1] + term[i]`, by doubling."""
    step = 1
    while step < term.shape[axis]:
        term, scale = term + scale * _shifted(term, axis, step, 0), scale * _shifted(scale, axis, step, 0)
        step *= 2
    return term


def _reduction(name: str, **partial: Any) -> Any:
    return formula(name, lambda x: E.call(name, x), REDUCTION, **partial)


sum = _reduction("sum")
linear(sum, x=lambda g, x_shape, axes, keepdim: restore_axes(g, axes, keepdim).expand(x_shape))
mean = formula("mean", lambda x, count: E.call("sum", x) / count, REDUCTION)
linear(mean, x=lambda g, x_shape, count, axes, keepdim: restore_axes(g / count, axes, keepdim).expand(x_shape))
prod = _reduction("prod", x=_product_of_others)
amax, amin = _reduction("amax", x=_extreme), _reduction("amin", x=_extreme)
argmax, argmin = _reduction("argmax"), _reduction("argmin")


def _is_close(x: E.Expr, y: E.Expr, rtol: E.Expr, atol: E.Expr, *, equal_nan: bool) -> E.Expr:
    gap = E.call("abs", x - y)
    close = E.call("eq", x, y) | ((gap < math.inf) & (gap <= atol + rtol * E.call("abs", y)))
    return E.call("amin", close | (E.call("ne", x, x) & E.call("ne", y, y)) if equal_nan else close)


def _sum_of(name: str, term: Any, slope: Any) -> Any:
    """A sum that stores no terms."""
    return formula(
        name,
        lambda x: E.call("sum", term(x)),
        REDUCTION,
        x=lambda g, x, axes, keepdim: slope(restore_axes(g, axes, keepdim), x),
    )


all_close = formula("all_close", _is_close, REDUCTION)
all_equal = formula("all_equal", lambda x, y: E.call("amin", E.call("eq", x, y)), REDUCTION)
count_nonzero = formula("count_nonzero", lambda x: E.call("sum", E.call("ne", x, 0).to(E.INT64)), REDUCTION)
count_nans = formula("count_nans", lambda x: E.call("sum", E.call("ne", x, x).to(E.INT64)), REDUCTION)
nansum = _sum_of("nansum", lambda x: E.where(E.call("eq", x, x), x, 0), lambda g, x: where(x == x, g, 0))
sum_of_squares = _sum_of("sum_of_squares", lambda x: x * x, lambda g, x: g * 2 * x)
sum_of_sizes = _sum_of("sum_of_sizes", lambda x: E.call("abs", x), abs_backward)


def _variance(x: E.Expr, count: E.Expr, freedom: E.Expr) -> E.Expr:
    centred = x - E.call("sum", x) / count
    return E.call("sum", centred * centred) / freedom


def _variance_gradient(g: Tensor, x: Tensor, count: float, freedom: float, axes: Ints, keepdim: bool) -> Tensor:
    return (x - mean(x, count, axes, True)) * (restore_axes(g, axes, keepdim) * 2 / freedom)


variance = formula("variance", _variance, REDUCTION, x=_variance_gradient)
# A square root whose derivative at 0 is 0, so that a constant input has a finite gradient.
root_of_spread = formula(
    "root_of_spread", lambda x: E.call("sqrt", x), x=lambda g, out: g / (2 * out.masked_fill(out == 0, math.inf))
)


@declare(batching.trailing, exact=True)
def cumsum(x: Tensor, axis: int) -> Spec:
    return x._data.shape, x.dtype


@declare(batching.trailing, exact=True)
def cumprod(x: Tensor, axis: int) -> Spec:
    return x._data.shape, x.dtype


@declare(batching.trailing, exact=True)
def running_max(x: Tensor, axis: int) -> Spec:
    return x._data.shape, x.dtype


@declare(batching.trailing, exact=True)
def running_min(x: Tensor, axis: int) -> Spec:
    return x._data.shape, x.dtype


def _cumprod_vjp(g: Tensor, x: Tensor, out: Tensor, axis: int) -> Tensor:
    later = _recurrence(_shifted(x.flip(axis), axis, 1, 0), g.flip(axis), axis).flip(axis)
    return _shifted(out, axis, 1, 1) * later


linear(cumsum, x=lambda g, axis: cumsum(g.flip(axis), axis).flip(axis))
primitive_of(cumprod).differentiate(x=_cumprod_vjp)
primitive_of(cumprod).jvp = lambda t, out, x, axis: _recurrence(x, _shifted(out, axis, 1, 1) * t[0], axis)
