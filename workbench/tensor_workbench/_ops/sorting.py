"""Sorting, and statistics of order."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from .. import _primitives as P
from .._base import dtypes
from .._base.dtypes import BOOLEAN, FLOATING
from .._base.errors import ArgumentError, IndexingError, ShapeError
from .._core.layout import as_int, axis_of, with_size
from .._core.tensor import Axis, Operand, Tensor
from .checks import check
from .creation import tensor
from .pointwise.comparison import where
from .promotion import cast, floating_only, require, rounded_once
from .reductions import ValuesIndices, along
from .registry import operator


@operator
def argsort(input: Tensor, dim: Axis = -1, descending: bool = False, stable: bool = False) -> Tensor:
    """The indices that sort along `dim`. NaN is largest. With `stable`, equal elements keep their order."""
    require(input.dtype, BOOLEAN, FLOATING, "complex numbers have no order")
    # PyTorch sorts long vectors of integers by radix, which is stable.
    by_radix = (
        input.dtype._category == dtypes.INTEGER and input.ndim == 1 and input.numel() >= 1 << 15 and not descending
    )
    primitive = P.argsort if stable or by_radix or not input.is_cpu else P.unstable_argsort
    return along(input, dim, lambda x, axis: primitive(x, axis, bool(descending)))


@operator
def sort(input: Tensor, dim: Axis = -1, descending: bool = False, stable: bool = False) -> ValuesIndices:
    """The sorted values along `dim`, and where they came from."""
    indices = argsort(input, dim, descending, stable)
    return ValuesIndices(input.gather(dim, indices), indices)


def partitioned(x: Tensor, dim: Axis, rank: int) -> Tensor:
    """Indices that sort just enough to put one rank in its place."""
    if not x.is_cpu or x.is_complex() or not x.ndim or not 0 <= rank < x.size(dim) > 32:
        return argsort(x, dim, stable=True)
    return P.argpartition(cast(x.detach(), dtypes.for_computing(x.dtype)), axis_of(dim, x.ndim), rank)


@operator
def topk(input: Tensor, k: int, dim: Axis = -1, largest: bool = True, sorted: bool = True) -> ValuesIndices:
    """The `k` largest or smallest values along `dim`, in order, and where they came from."""
    size = input.size(dim) if input.ndim else 1
    if not 0 <= as_int(k, "k") <= size:
        raise ArgumentError(f"k={k} is out of range for a dim of size {size}")
    if 0 < k <= min(32, size // 4) and not input.is_complex():
        indices = P.top(input.detach(), axis_of(dim, input.ndim), int(k), bool(largest))
    elif input.numel() < 1024 or 4 * k > size:
        indices = argsort(input, dim, largest, stable=True)
        indices = indices.narrow(dim, 0, k).contiguous() if input.ndim else indices
    else:
        start = size - k if largest else 0
        chosen = partitioned(input, dim, start if largest else k).narrow(dim, start, k).sort(dim, stable=True).values
        indices = chosen.gather(dim, argsort(input.detach().gather(dim, chosen), dim, largest, stable=True))
    return ValuesIndices(input.gather(dim, indices), indices)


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
        return x.argsort(axis, stable=True).gather(axis, (size - 1 - P.count_nans(x, (axis,), True)).clamp(0) // 2)

    return _middle(input, dim, keepdim, find)


@rounded_once
def _quantile(x: Tensor, q: Any, dim: Axis, keepdim: bool, interpolation: str, skip_nan: bool) -> Tensor:
    rounding = {"lower": "floor", "higher": "ceil", "nearest": "round", "linear": "floor", "midpoint": "floor"}
    if interpolation not in rounding:
        raise ArgumentError(f"interpolation must be one of {', '.join(rounding)}, not {interpolation!r}")
    if not isinstance(q, Tensor):
        q = x.new_full((), q, dtype=dtypes.float64)
    if q.ndim > 1 or not floating_only(x).numel():
        raise ShapeError("q must be a number or a vector, and the input must not be empty")
    check((q >= 0) & (q <= 1), "q must be between 0 and 1")
    rows = x.flatten() if dim is None or not x.ndim else x.movedim(dim, -1)
    size, nans = rows.shape[-1], P.count_nans(rows.detach(), (-1,), True)
    places = q.double().reshape(-1) * ((size - 1 - nans).clamp(0) if skip_nan else size - 1)
    places = places if skip_nan else where(nans > 0, size - 1, places)
    order, low = rows.argsort(stable=True), getattr(places.detach(), rounding[interpolation])()
    out = rows.gather(-1, order.gather(-1, low.long()))
    if interpolation in ("linear", "midpoint"):
        weight = (places - low).to(x.dtype) if interpolation == "linear" else 0.5
        out = out.lerp(rows.gather(-1, order.gather(-1, places.ceil().long())), weight)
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


@operator
def msort(input: Tensor) -> Tensor:
    """The values sorted along the first axis."""
    return sort(input, 0).values
