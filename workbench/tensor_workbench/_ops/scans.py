"""Running totals and extremes, differences and integrals."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .. import _primitives as P
from .._base import dtypes
from .._base.errors import ArgumentError, ShapeError
from .._core.layout import as_int, axis_of, each_axis, with_size
from .._core.tensor import Axes, Axis, DType, Tensor, Tensors
from .creation import arange
from .joining import cat
from .pointwise.comparison import where
from .promotion import cast, real_floating, rounded_once, to_floating, widened
from .reductions import ValuesIndices, accumulated, along
from .registry import function, operator, synonym, updating
from .views import at, with_axes


@updating
def cumsum(input: Tensor, dim: Axis, *, dtype: DType | None = None) -> Tensor:
    """Running sums along `dim`."""
    return along(accumulated(input, dtype), dim, P.cumsum)


@updating
@rounded_once
def cumprod(input: Tensor, dim: Axis, *, dtype: DType | None = None) -> Tensor:
    """Running products along `dim`."""
    return along(accumulated(input, dtype), dim, P.cumprod)


def _scan(axis: int, combine: Callable[..., Any], *states: Tensor) -> tuple[Tensor, ...]:
    """A running `combine(*earlier, *later)`, in a logarithmic number of passes."""
    size, step = states[0].shape[axis], 1
    while step < size:
        merged = combine(*[x.narrow(axis, start, size - step) for start in (0, step) for x in states])
        states = tuple(cat([x.narrow(axis, 0, step), y], axis) for x, y in zip(states, merged, strict=True))
        step *= 2
    return states


def _running(x: Tensor, dim: Axis, extreme: Callable[[Tensor, int], Tensor]) -> ValuesIndices:
    def places(x: Tensor, axis: int) -> Tensor:
        start = arange(x.shape[axis], device=x.device).view(with_size((1,) * x.ndim, axis, x.shape[axis]))
        x = x.detach()
        return P.running_max(where((x == extreme(x, axis)) | (x != x), start, 0), axis)

    indices = along(x, dim, places)
    return ValuesIndices(x.gather(dim, indices), indices)


@operator
def cummax(input: Tensor, dim: Axis) -> ValuesIndices:
    """Running maxima along `dim`, and where each was last seen."""
    return _running(input, dim, P.running_max)


@operator
def cummin(input: Tensor, dim: Axis) -> ValuesIndices:
    """Running minima along `dim`, and where each was last seen."""
    return _running(input, dim, P.running_min)


@operator
def logcumsumexp(input: Tensor, dim: Axis) -> Tensor:
    """`log(cumsum(exp(input)))`, without overflow."""
    x = P.cast(real_floating(input), dtypes.for_computing(to_floating(input).dtype))
    out = along(x, dim, lambda x, axis: _scan(axis, lambda a, b: [P.logaddexp(a, b)], x)[0])
    return cast(out, input.dtype) if input.is_floating_point() else out


def _neighbours(x: Tensor, dim: Axis) -> tuple[Tensor, Tensor]:
    if not x.ndim:
        raise ShapeError("a 0-d tensor has no neighbouring elements; give at least a vector")
    axis = axis_of(dim, x.ndim)
    return at(x, axis, (None, -1, 1)), at(x, axis, (1, None, 1))


@operator
def diff(
    input: Tensor, n: int = 1, dim: Axis = -1, prepend: Tensor | None = None, append: Tensor | None = None
) -> Tensor:
    """The differences between neighbours along `dim`, taken `n` times."""
    if as_int(n, "n") < 0:
        raise ArgumentError(f"n must not be negative, but is {n}")
    if not n:
        return P.clone(input)
    x = (
        input
        if prepend is None and append is None
        else cat([x for x in (prepend, input, append) if x is not None], dim)
    )
    dtype, x = x.dtype, widened(x) if n > 1 else x
    for _ in range(min(n, x.size(dim) + 1) if x.ndim else 1):
        before, after = _neighbours(x, dim)
        x = after ^ before if x.dtype is dtypes.bool else after - before
    return cast(x, dtype)


def _trapezoids(y: Tensor, x: Tensor | None, dx: float | None, dim: Axis) -> Tensor:
    if x is not None and dx is not None:
        raise ArgumentError("give the positions x or their spacing dx, not both")
    before, after = _neighbours(to_floating(y), dim)
    if x is None:
        return (before + after) * ((1 if dx is None else dx) / 2)
    if x.ndim == 1:
        if x.shape[0] != y.size(dim):
            raise ShapeError(f"x must have a position for each of the {y.size(dim)} values along dim {dim}")
        x = x.view(with_size((1,) * y.ndim, dim, x.shape[0]))
    return (before + after) * diff(to_floating(x), 1, axis_of(dim, y.ndim)) / 2


@function
@rounded_once
def trapezoid(y: Tensor, x: Tensor | None = None, *, dx: float | None = None, dim: Axis = -1) -> Tensor:
    """The integral of `y` along `dim` by the trapezoid rule, at positions `x` or with spacing `dx`."""
    return _trapezoids(y, x, dx, dim).sum(axis_of(dim, y.ndim))


trapz = synonym("trapz", trapezoid)


@function
@rounded_once
def cumulative_trapezoid(y: Tensor, x: Tensor | None = None, *, dx: float | None = None, dim: Axis = -1) -> Tensor:
    """The running integral that ends in `trapezoid`."""
    return _trapezoids(y, x, dx, dim).cumsum(axis_of(dim, y.ndim))


def _slopes(y: Tensor, spacing: Any, edge_order: int) -> Tensor:
    """Along the last axis, the slope of the parabola through each three points."""
    uneven = isinstance(spacing, Tensor) and spacing.ndim
    if uneven:
        if spacing.shape != y.shape[-1:]:
            raise ShapeError(f"positions of shape {list(spacing.shape)} do not fit a dim of size {y.shape[-1]}")
        steps = diff(to_floating(spacing))
    else:
        steps = y.new_ones(y.shape[-1] - 1) * spacing
    slopes = diff(y) / steps
    bends = diff(slopes) / (steps[:-1] + steps[1:])
    first, last = slopes[..., :1], slopes[..., -1:]
    if edge_order == 2:
        first, last = first - bends[..., :1] * steps[0], last + bends[..., -1:] * steps[-1]
    within = slopes[..., :-1] + bends * steps[:-1] if uneven else (y[..., 2:] - y[..., :-2]) / (2 * spacing)
    return cat([first, within, last], -1)


@function
@rounded_once
def gradient(input: Tensor, *, spacing: Tensors | Any = 1, dim: Axes = None, edge_order: int = 1) -> tuple[Tensor, ...]:
    """The slopes along each of `dim`, to second order within. `spacing` has a step, or the positions, for each."""
    axes = each_axis(tuple(range(input.ndim)) if dim is None else dim, input.ndim)
    each = spacing if isinstance(spacing, (tuple, list)) else [1 if spacing is None else spacing] * len(axes)
    if len(each) != len(axes) or edge_order not in (1, 2):
        raise ArgumentError(f"spacing needs an entry for each of {len(axes)} dims, and edge_order must be 1 or 2")
    if any(with_axes(input).shape[axis] <= edge_order for axis in axes):
        raise ShapeError(f"each dim needs at least {edge_order + 1} points, unlike those of {list(input.shape)}")
    x = to_floating(input)
    return tuple(_slopes(x.movedim(a, -1), s, edge_order).movedim(-1, a) for a, s in zip(axes, each, strict=True))
