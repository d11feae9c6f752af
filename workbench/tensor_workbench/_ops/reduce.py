"""Reductions, scans and sorting."""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from .. import _primitives as P
from .._base import dtypes
from .._base.dtypes import BOOLEAN, COMPLEX, FLOATING
from .._base.errors import ArgumentError, IndexingError
from .._core.layout import Ints, as_int, axes_of, axis_of
from .._core.tensor import Axes, Axis, DType, Tensor
from .pointwise import maximum, minimum
from .promotion import cast, floating_only, require, to_floating
from .registry import operator, updating


class ValuesIndices(NamedTuple):
    values: Tensor
    indices: Tensor


def accumulated(x: Tensor, dtype: DType | None) -> Tensor:
    """Integers are summed and multiplied as int64."""
    if dtype is None:
        return x if x.dtype._category >= FLOATING else cast(x, dtypes.int64)
    return cast(x, dtypes.resolve(dtype))


def count(x: Tensor, axes: Ints) -> int:
    return math.prod([x._data.shape[axis] for axis in axes])


def _selecting(primitive: Callable[..., Tensor], x: Tensor, dim: Axes, keepdim: bool) -> Tensor:
    require(x.dtype, BOOLEAN, FLOATING, "complex numbers have no order")
    axes = axes_of(dim, x.ndim)
    if not count(x, axes):
        raise IndexingError(f"there is nothing to choose from along an empty dim of shape {list(x.shape)}")
    return primitive(x, axes, bool(keepdim))


def along(x: Tensor, dim: Axis, function: Callable[[Tensor, int], Tensor]) -> Tensor:
    """Apply a function along one axis. A 0-d tensor counts as having one."""
    axis = axis_of(dim, x.ndim)
    return function(x, axis) if x.ndim else function(x.view(1), axis).view(())


@operator
def sum(input: Tensor, dim: Axes = None, keepdim: bool = False, *, dtype: DType | None = None) -> Tensor:
    """The sum over `dim`, or over everything."""
    x = input if dtype is None and input.dtype.is_floating_point else accumulated(input, dtype)
    return P.sum(x, axes_of(dim, input._data.ndim), keepdim)


@operator
def mean(input: Tensor, dim: Axes = None, keepdim: bool = False, *, dtype: DType | None = None) -> Tensor:
    """The mean over `dim`, or over everything."""
    x, axes = cast(input, dtypes.resolve(dtype, input.dtype)), axes_of(dim, input.ndim)
    require(x.dtype, FLOATING, COMPLEX, "convert it with .float(), or pass dtype=")
    return P.mean(x, float(count(x, axes)), axes, keepdim)


@operator
def prod(input: Tensor, dim: Axes = None, keepdim: bool = False, *, dtype: DType | None = None) -> Tensor:
    """The product over `dim`, or over everything."""
    return P.prod(accumulated(input, dtype), axes_of(dim, input.ndim), keepdim)


@operator
def amax(input: Tensor, dim: Axes = (), keepdim: bool = False) -> Tensor:
    """The maximum over `dim`, or over everything. NaN wins."""
    return _selecting(P.amax, input, dim, keepdim)


@operator
def amin(input: Tensor, dim: Axes = (), keepdim: bool = False) -> Tensor:
    """The minimum over `dim`, or over everything. NaN wins."""
    return _selecting(P.amin, input, dim, keepdim)


@operator
def argmax(input: Tensor, dim: Axis = None, keepdim: bool = False) -> Tensor:
    """The index of the first maximum along `dim`, or in the flattened tensor."""
    return _selecting(P.argmax, input, dim, keepdim)


@operator
def argmin(input: Tensor, dim: Axis = None, keepdim: bool = False) -> Tensor:
    """The index of the first minimum along `dim`, or in the flattened tensor."""
    return _selecting(P.argmin, input, dim, keepdim)


def _extreme(x: Tensor, dim: Axis, keepdim: bool, find: Callable[..., Tensor]) -> ValuesIndices:
    axis = axis_of(dim, x.ndim)
    indices = find(x, axis, True)
    values = P.gather(x, indices, axis) if x.ndim else P.clone(x)
    return ValuesIndices(values, indices) if keepdim else ValuesIndices(values.squeeze(axis), indices.squeeze(axis))


@operator
def max(input: Tensor, dim: Axis = None, keepdim: bool = False, *, other: Tensor | None = None) -> Any:
    """The maximum of everything; `(values, indices)` along a dim; or, given a second tensor, `maximum`."""
    if isinstance(dim, Tensor) or other is not None:
        return maximum(input, dim if other is None else other)
    return amax(input, (), keepdim) if dim is None else _extreme(input, dim, keepdim, argmax)


@operator
def min(input: Tensor, dim: Axis = None, keepdim: bool = False, *, other: Tensor | None = None) -> Any:
    """The minimum of everything; `(values, indices)` along a dim; or, given a second tensor, `minimum`."""
    if isinstance(dim, Tensor) or other is not None:
        return minimum(input, dim if other is None else other)
    return amin(input, (), keepdim) if dim is None else _extreme(input, dim, keepdim, argmin)


def _truth(
    x: Tensor, dim: Axes, keepdim: bool, primitive: Callable[..., Tensor], of_none: Callable[..., Any]
) -> Tensor:
    axes = () if isinstance(dim, (tuple, list)) and not dim else axes_of(dim, x.ndim)
    mask = cast(x, dtypes.bool)
    result = primitive(mask, axes, keepdim) if count(x, axes) else of_none(cast(mask, dtypes.int64), axes, keepdim)
    return cast(result, dtypes.uint8 if x.dtype is dtypes.uint8 else dtypes.bool)


@operator
def any(input: Tensor, dim: Axes = None, keepdim: bool = False) -> Tensor:
    """Whether any element is nonzero."""
    return _truth(input, dim, keepdim, P.amax, P.sum)


@operator
def all(input: Tensor, dim: Axes = None, keepdim: bool = False) -> Tensor:
    """Whether every element is nonzero."""
    return _truth(input, dim, keepdim, P.amin, P.prod)


@operator
def var(
    input: Tensor,
    dim: Axes = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    """The variance, dividing by the count less `correction`, which is 1 by default."""
    if isinstance(dim, bool):
        dim, unbiased = None, dim
    if correction is None:
        correction = 1 if unbiased is None else int(unbiased)
    if input.dtype.is_complex:
        return var(input.real, dim, None, keepdim, correction=correction) + var(
            input.imag, dim, None, keepdim, correction=correction
        )
    axes = axes_of(dim, floating_only(input).ndim)
    size = float(count(input, axes))
    return P.variance(input, size, builtins.max(size - correction, 0.0), axes, keepdim)


@operator
def std(
    input: Tensor,
    dim: Axes = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    """The standard deviation. The arguments are those of `var`."""
    return P.root_of_spread(var(input, dim, unbiased, keepdim, correction=correction))


@operator
def logsumexp(input: Tensor, dim: Axes, keepdim: bool = False) -> Tensor:
    """`log(sum(exp(input)))`, without overflow."""
    x, axes = to_floating(input), axes_of(dim, input.ndim)
    if not x.numel():
        return P.sum(x.exp(), axes, keepdim).log()
    peak = P.amax(x.detach().real, axes, True)
    peak = peak.masked_fill(peak.isinf(), 0)
    total = P.sum((x - peak).exp(), axes, keepdim)
    return total.log() + peak.view(total.shape)


@updating
def cumsum(input: Tensor, dim: Axis, *, dtype: DType | None = None) -> Tensor:
    """Running sums along `dim`."""
    return along(accumulated(input, dtype), dim, P.cumsum)


@updating
def cumprod(input: Tensor, dim: Axis, *, dtype: DType | None = None) -> Tensor:
    """Running products along `dim`."""
    return along(accumulated(input, dtype), dim, P.cumprod)


def _over_rows(primitive: Callable[..., Tensor], x: Tensor, dim: Axis, dtype: DType | None) -> Tensor:
    x = floating_only(x if dtype is None else cast(x, dtypes.resolve(dtype)))
    axis = axis_of(dim, x._data.ndim)
    return primitive(x, (axis,) if x._data.ndim else ()) if x._data.size else P.clone(x)


@operator
def softmax(input: Tensor, dim: Axis, dtype: DType | None = None) -> Tensor:
    """Exponentials, scaled to sum to 1 along `dim`."""
    return _over_rows(P.softmax, input, dim, dtype)


@operator
def log_softmax(input: Tensor, dim: Axis, dtype: DType | None = None) -> Tensor:
    """The logarithm of `softmax`, without overflow."""
    return _over_rows(P.log_softmax, input, dim, dtype)


@operator
def argsort(input: Tensor, dim: Axis = -1, descending: bool = False, stable: bool = False) -> Tensor:
    """The indices that sort along `dim`. NaN is largest. With `stable`, equal elements keep their order."""
    require(input.dtype, BOOLEAN, FLOATING, "complex numbers have no order")
    # PyTorch sorts long vectors of integers by radix, which is stable.
    by_radix = input.dtype._category == dtypes.INTEGER and input.ndim == 1 and len(input) >= 1 << 15 and not descending
    primitive = P.argsort if stable or by_radix or not input.is_cpu else P.unstable_argsort
    return along(input, dim, lambda x, axis: primitive(x, axis, bool(descending)))


@operator
def sort(input: Tensor, dim: Axis = -1, descending: bool = False, stable: bool = False) -> ValuesIndices:
    """The sorted values along `dim`, and where they came from."""
    indices = argsort(input, dim, descending, stable)
    return ValuesIndices(input.gather(dim, indices), indices)


def partitioned(x: Tensor, dim: Axis, rank: int) -> Tensor:
    """Indices that sort just enough to put one rank in its place."""
    if not x.is_cpu or x.is_complex() or not x.ndim or not 0 <= rank < x.size(dim):
        return argsort(x, dim, stable=True)
    return P.argpartition(cast(x.detach(), dtypes.for_computing(x.dtype)), axis_of(dim, x.ndim), rank)


@operator
def topk(input: Tensor, k: int, dim: Axis = -1, largest: bool = True, sorted: bool = True) -> ValuesIndices:
    """The `k` largest or smallest values along `dim`, in order, and where they came from."""
    size = input.size(dim) if input.ndim else 1
    if not 0 <= as_int(k, "k") <= size:
        raise ArgumentError(f"k={k} is out of range for a dim of size {size}")
    if input.numel() < 1024 or 4 * k > size:
        indices = argsort(input, dim, largest, stable=True)
        indices = indices.narrow(dim, 0, k).contiguous() if input.ndim else indices
    else:
        start = size - k if largest else 0
        chosen = partitioned(input, dim, start if largest else k).narrow(dim, start, k).sort(dim, stable=True).values
        indices = chosen.gather(dim, argsort(input.detach().gather(dim, chosen), dim, largest, stable=True))
    return ValuesIndices(input.gather(dim, indices), indices)
