"""Statistics, running extremes and differences."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from .. import _primitives as P
from .._base import dtypes
from .._base.errors import ArgumentError, DTypeError, IndexingError, ShapeError
from .._core.layout import as_int, axis_of, with_size
from .._core.tensor import Axes, Axis, DType, Operand, Tensor
from .creation import arange, tensor
from .pointwise import where
from .promotion import cast, checked, floating_only, real_floating, to_floating
from .reduce import ValuesIndices, along, partitioned
from .registry import function, operator
from .shape import at, cat


class MinMax(NamedTuple):
    min: Tensor
    max: Tensor


@operator
def nansum(input: Tensor, dim: Axes = None, keepdim: bool = False, *, dtype: DType | None = None) -> Tensor:
    """The sum of what is not NaN."""
    return input.masked_fill(input.isnan(), 0).sum(dim, keepdim, dtype=dtype)


@operator
def nanmean(input: Tensor, dim: Axes = None, keepdim: bool = False, *, dtype: DType | None = None) -> Tensor:
    """The mean of what is not NaN."""
    x = cast(input, dtypes.resolve(dtype, input.dtype))
    wide = cast(x, dtypes.for_computing(x.dtype if x.dtype.is_complex else floating_only(x).dtype))
    return cast(nansum(wide, dim, keepdim) / (~x.isnan()).sum(dim, keepdim), x.dtype)


@operator
def count_nonzero(input: Tensor, dim: Axes = None) -> Tensor:
    """How many elements are not zero."""
    return cast(input, dtypes.bool).sum(dim)


def _with_mean(name: str) -> Any:
    def both(
        input: Tensor,
        dim: Axes = None,
        unbiased: bool | None = None,
        keepdim: bool = False,
        *,
        correction: float | None = None,
    ) -> tuple[Tensor, Tensor]:
        spread = getattr(input, name)(dim, unbiased, keepdim, correction=correction)
        return spread, input.mean(None if isinstance(dim, bool) else dim, keepdim)

    both.__name__, both.__qualname__, both.__doc__ = f"{name}_mean", f"{name}_mean", f"`{name}` and `mean`."
    return function(both)


var_mean, std_mean = _with_mean("var"), _with_mean("std")


@operator
def aminmax(input: Tensor, *, dim: Axis = None, keepdim: bool = False) -> MinMax:
    """The minimum and the maximum."""
    return MinMax(input.amin(dim, keepdim), input.amax(dim, keepdim))


def _ranked(x: Tensor, dim: Axis, keepdim: bool, find: Callable[[Tensor, Axis, int], Tensor]) -> ValuesIndices:
    """The element of each row at `find(x, dim, size)`."""
    size = x.size(dim) if x.ndim else 1
    if not size:
        raise IndexingError(f"there is nothing to choose from along an empty dim of shape {list(x.shape)}")
    indices = along(x.detach(), dim, lambda x, axis: find(x, axis, size))
    values = x.gather(dim, indices)
    return ValuesIndices(values, indices) if keepdim else ValuesIndices(values.squeeze(dim), indices.squeeze(dim))


def _at_rank(x: Tensor, dim: Axis, size: int, rank: int) -> Tensor:
    if not 0 <= rank < size:
        raise ArgumentError(f"k={rank + 1} is out of range for a dim of size {size}")
    return P.compact(partitioned(x, dim, rank).narrow(dim, rank, 1))


@operator
def kthvalue(input: Tensor, k: int, dim: Axis = -1, keepdim: bool = False) -> ValuesIndices:
    """The `k`th smallest value along `dim`, counting from 1, and where it is."""
    return _ranked(input, dim, keepdim, functools.partial(_at_rank, rank=as_int(k, "k") - 1))


def _middle(x: Tensor, dim: Axis, keepdim: bool, find: Callable[[Tensor, Axis, int], Tensor]) -> Any:
    if dim is not None:
        return _ranked(x, dim, keepdim, find)
    if not x.numel():
        return x.sum(dtype=x.dtype) + tensor(math.nan).to(x.dtype)
    value = _ranked(x.detach().flatten(), 0, False, find).values
    return _among_ties(x, value) if x.is_floating_point() else value


def _among_ties(x: Tensor, value: Tensor) -> Tensor:
    """`value`, with its gradient shared among the elements that equal it."""
    return where((x == value) | (x.isnan() & value.isnan()), x, -math.inf).amax()


@operator
def median(input: Tensor, dim: Axis = None, keepdim: bool = False) -> Any:
    """The middle value, or the lower of two; along a dim, `(values, indices)`. NaN wins."""

    def find(x: Tensor, axis: int, size: int) -> Tensor:
        has_nan, first_nan = x.isnan().max(axis, True)
        return where(has_nan, first_nan, _at_rank(x, axis, size, (size - 1) // 2))

    return _middle(input, dim, keepdim, find)


@operator
def nanmedian(input: Tensor, dim: Axis = None, keepdim: bool = False) -> Any:
    """The median of what is not NaN."""

    def find(x: Tensor, axis: int, size: int) -> Tensor:
        return x.argsort(axis, stable=True).gather(axis, (size - 1 - x.isnan().sum(axis, True)).clamp(0) // 2)

    return _middle(input, dim, keepdim, find)


def _quantile(x: Tensor, q: Any, dim: Axis, keepdim: bool, interpolation: str, skip_nan: bool) -> Tensor:
    rounding = {"lower": "floor", "higher": "ceil", "nearest": "round", "linear": "floor", "midpoint": "floor"}
    if interpolation not in rounding:
        raise ArgumentError(f"interpolation must be one of {', '.join(rounding)}, not {interpolation!r}")
    if not isinstance(q, Tensor):
        q = x.new_full((), q, dtype=dtypes.float64)
    if q.ndim > 1 or not floating_only(x).numel():
        raise ShapeError("q must be a number or a vector, and the input must not be empty")
    q = checked(q, (q >= 0) & (q <= 1), "q must be between 0 and 1")
    rows = x.flatten() if dim is None or not x.ndim else x.movedim(dim, -1)
    size, nans = rows.shape[-1], rows.isnan().sum(-1, True)
    places = q.double().reshape(-1) * ((size - 1 - nans).clamp(0) if skip_nan else size - 1)
    places = places if skip_nan else where(nans > 0, size - 1, places)
    ordered, low = rows.sort(stable=True).values, getattr(places.detach(), rounding[interpolation])()
    out = ordered.gather(-1, low.long())
    if interpolation in ("linear", "midpoint"):
        weight = (places - low).to(x.dtype) if interpolation == "linear" else 0.5
        out = out.lerp(ordered.gather(-1, places.ceil().long()), weight)
    kept = (1,) * x.ndim if dim is None or not x.ndim else with_size(x.shape, axis_of(dim, x.ndim), 1)
    return out.movedim(-1, 0).reshape(*q.shape, *(kept if keepdim else rows.shape[:-1])) if q.ndim + x.ndim else out[0]


@operator
def quantile(
    input: Tensor, q: Operand, dim: Axis = None, keepdim: bool = False, *, interpolation: str = "linear"
) -> Tensor:
    """The value below which the fraction `q` lies. A vector of `q` adds a first axis."""
    return _quantile(input, q, dim, keepdim, interpolation, False)


@operator
def nanquantile(
    input: Tensor, q: Operand, dim: Axis = None, keepdim: bool = False, *, interpolation: str = "linear"
) -> Tensor:
    """The quantile of what is not NaN."""
    return _quantile(input, q, dim, keepdim, interpolation, True)


def _scan(axis: int, combine: Callable[..., Any], *states: Tensor) -> tuple[Tensor, ...]:
    """A running `combine(*earlier, *later)`, in a logarithmic number of passes."""
    size, step = states[0].shape[axis], 1
    while step < size:
        merged = combine(*[x.narrow(axis, start, size - step) for start in (0, step) for x in states])
        states = tuple(cat([x.narrow(axis, 0, step), y], axis) for x, y in zip(states, merged, strict=True))
        step *= 2
    return states


def _running(x: Tensor, dim: Axis, beats: Callable[[Tensor, Tensor], Tensor]) -> ValuesIndices:
    def combine(old: Tensor, old_place: Tensor, new: Tensor, place: Tensor) -> tuple[Tensor, Tensor]:
        wins = beats(new, old) | new.isnan()
        return where(wins, new, old), where(wins, place, old_place)

    def places(x: Tensor, axis: int) -> Tensor:
        start = arange(x.shape[axis], device=x.device).view(with_size((1,) * x.ndim, axis, x.shape[axis]))
        return _scan(axis, combine, x.detach(), start.expand(x.shape))[1].contiguous()

    indices = along(x, dim, places)
    return ValuesIndices(x.gather(dim, indices), indices)


@operator
def cummax(input: Tensor, dim: Axis) -> ValuesIndices:
    """Running maxima along `dim`, and where each was last seen."""
    return _running(input, dim, Tensor.ge)


@operator
def cummin(input: Tensor, dim: Axis) -> ValuesIndices:
    """Running minima along `dim`, and where each was last seen."""
    return _running(input, dim, Tensor.le)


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
    for _ in range(min(n, x.size(dim) + 1) if x.ndim else 1):
        before, after = _neighbours(x, dim)
        x = after ^ before if x.dtype is dtypes.bool else after - before
    return x


def _trapezoids(y: Tensor, x: Tensor | None, dx: float | None, dim: Axis) -> Tensor:
    if x is not None and dx is not None:
        raise ArgumentError("give the positions x or their spacing dx, not both")
    before, after = _neighbours(to_floating(y), dim)
    if x is None:
        return (before + after) * ((1 if dx is None else dx) / 2)
    if x.ndim == 1:
        if len(x) != y.size(dim):
            raise ShapeError(f"x must have a position for each of the {y.size(dim)} values along dim {dim}")
        x = x.view(with_size((1,) * y.ndim, dim, len(x)))
    return (before + after) * diff(to_floating(x), 1, axis_of(dim, y.ndim)) / 2


@function
def trapezoid(y: Tensor, x: Tensor | None = None, *, dx: float | None = None, dim: Axis = -1) -> Tensor:
    """The integral of `y` along `dim` by the trapezoid rule, at positions `x` or with spacing `dx`."""
    return _trapezoids(y, x, dx, dim).sum(axis_of(dim, y.ndim))


@function
def cumulative_trapezoid(y: Tensor, x: Tensor | None = None, *, dx: float | None = None, dim: Axis = -1) -> Tensor:
    """The running integral that ends in `trapezoid`."""
    return _trapezoids(y, x, dx, dim).cumsum(axis_of(dim, y.ndim))


@operator
def cov(
    input: Tensor, *, correction: int = 1, fweights: Tensor | None = None, aweights: Tensor | None = None
) -> Tensor:
    """The covariances of the rows. `fweights` counts each observation, and `aweights` says how much it matters."""
    if input.ndim > 2:
        raise ShapeError(f"expected a row for each variable, not shape {list(input.shape)}")
    x = to_floating(input if input.ndim == 2 else input.reshape(1, input.numel()))
    weights = x.new_ones(x.shape[1], dtype=x.dtype.to_real())
    for name, given, whole in (("fweights", fweights, True), ("aweights", aweights, False)):
        if given is not None:
            if given.ndim > 1 or given.numel() != len(weights):
                raise ShapeError(f"{name} must be a vector with one weight for each of {len(weights)} observations")
            if given.is_floating_point() == whole:
                raise DTypeError(f"{name} must be {'integers' if whole else 'floating-point'}, not {given.dtype}")
            weights = weights * checked(given, given >= 0, f"{name} must not be negative").to(weights.dtype)
    total = weights.sum()
    lost = 1 if aweights is None else (weights * aweights.to(weights.dtype)).sum() / total
    centred = x - (x * weights).sum(1, True) / total
    return (centred @ (centred * weights).mH / (total - correction * lost).clamp(0)).squeeze()


@operator
def corrcoef(input: Tensor) -> Tensor:
    """The correlations of the rows."""
    c = cov(input)
    if not c.ndim:
        return c / c
    spread = c.diagonal().real.sqrt()
    c = c / spread.unsqueeze(1) / spread
    return P.complex(c.real.clamp(-1, 1), c.imag.clamp(-1, 1)) if c.is_complex() else c.clamp(-1, 1)
