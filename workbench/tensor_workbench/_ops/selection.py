"""More ways to take elements out of a tensor and to put them in."""

from __future__ import annotations

import math
from typing import Any

from .. import _primitives as P
from .._base import dtypes
from .._base.errors import ArgumentError, DTypeError, ShapeError
from .._core.layout import as_int, axis_of, broadcast, with_size
from .._core.tensor import Axis, Operand, Tensor
from .._primitives.linear import primitive_of
from .indexing import index_along, scattered
from .promotion import as_index, cast, require
from .registry import declare, method, operator, updating
from .shape import ALL

_overwriting = declare(inplace=True, saves_input=False)
_subview: Any = primitive_of(P.subview)
_diagonal: Any = primitive_of(P.diagonal)


@operator
def take(input: Tensor, index: Tensor) -> Tensor:
    """Elements by their positions in the flattened tensor."""
    return input.flatten()[as_index(index)]


@operator
def take_along_dim(input: Tensor, indices: Tensor, dim: Axis = None) -> Tensor:
    """`gather`, with the other axes broadcast. With no dim, from the flattened tensor."""
    if dim is None or not input.ndim:
        return take(input, indices if dim is not None else indices.flatten())
    return P.gather(input, P.wrap_index(as_index(indices), input.size(dim)), axis_of(dim, input.ndim))


def _mask(mask: Tensor) -> Tensor:
    if mask.dtype is not dtypes.bool:
        raise DTypeError(f"the mask must be a bool tensor, not {mask.dtype}; convert it with .bool()")
    return mask


@operator
def masked_select(input: Tensor, mask: Tensor) -> Tensor:
    """A vector of the elements where the mask is true."""
    shape = broadcast(input._data.shape, mask._data.shape)
    return input.expand(shape).flatten()[_mask(mask).expand(shape).flatten()]


@_overwriting
def masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """`input`, with the elements of `source` in turn where the mask is true."""
    shape = broadcast(input._data.shape, mask._data.shape)
    turns = _mask(mask).expand(shape).flatten().cumsum(0).view(shape)
    # Position 0 is for what comes before the first true.
    return P.where(mask, take(P.cat(-1, source.new_zeros(1), source.flatten()), turns), input)


def _slices(x: Tensor, dim: Axis, index: Tensor) -> Tensor:
    """An index for `scatter` that names whole slices."""
    x, axis = x if x.ndim else x.view(1), axis_of(dim, x.ndim)
    return index_along(x, axis, index).expand(with_size(x.shape, axis, index.numel()))


@_overwriting
def index_copy(input: Tensor, dim: Axis, index: Tensor, source: Tensor) -> Tensor:
    """A copy with the slices along `dim` at `index` replaced by those of `source`."""
    slices = _slices(input, dim, index)
    if (source.shape or (1,)) != slices.shape:
        raise ShapeError(f"the source must have shape {list(slices.shape)}, not {list(source.shape)}")
    return scattered(input, dim, slices, source, "set")


@_overwriting
def index_fill(input: Tensor, dim: Axis, index: Tensor, value: Operand) -> Tensor:
    """A copy with the slices along `dim` at `index` filled with `value`."""
    size = input.size(dim) if input.ndim else 1
    chosen = input.new_zeros(size, dtype=dtypes.bool)
    chosen = chosen.scatter(0, P.wrap_index(index_along(chosen, -1, index), size), True)
    return input.masked_fill(chosen.view(with_size((1,) * input.ndim, dim, size) if input.ndim else ()), value)


def _neutral(reduce: str, dtype: dtypes.dtype) -> float:
    if reduce not in ("amax", "amin") or dtype is dtypes.bool:
        return reduce in ("prod", "amin")
    if dtype.is_floating_point:
        return math.inf if reduce == "amin" else -math.inf
    return dtypes.iinfo(dtype).max if reduce == "amin" else dtypes.iinfo(dtype).min


@updating
def scatter_reduce(
    input: Tensor, dim: Axis, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """`scatter`, combining what lands together by "sum", "prod", "mean", "amax" or "amin"."""
    if reduce not in ("sum", "prod", "mean", "amax", "amin"):
        raise ArgumentError(f"reduce must be 'sum', 'prod', 'mean', 'amax' or 'amin', not {reduce!r}")
    if reduce in ("amax", "amin"):
        require(input.dtype, dtypes.BOOLEAN, dtypes.FLOATING, "complex numbers have no order")
    start = input if include_self else scattered(input, dim, index, _neutral(reduce, input.dtype), "set")
    total = scattered(start, dim, index, src, "sum" if reduce == "mean" else reduce)
    if reduce != "mean":
        return total
    counts = scattered(input.new_full(input.shape, int(include_self), dtype=dtypes.int64), dim, index, 1, "sum")
    whole = input.dtype._category < dtypes.FLOATING
    return cast(total.div(counts.clamp(1), rounding_mode="floor" if whole else None), input.dtype)


@updating
def index_reduce(
    input: Tensor, dim: Axis, index: Tensor, source: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """`scatter_reduce` of whole slices."""
    return scatter_reduce(input, dim, _slices(input, dim, index), source, reduce, include_self=include_self)


def _replaced(x: Tensor, dim: Axis, entry: Any, src: Tensor) -> Tensor:
    if not x.ndim:
        raise ShapeError("a 0-d tensor has no slices")
    return _subview.put(x, cast(src, x.dtype), (entry,) + (ALL,) * (-1 - axis_of(dim, x.ndim)))


@operator
def select_scatter(input: Tensor, src: Tensor, dim: Axis, index: int) -> Tensor:
    """A copy in which `select(dim, index)` holds `src`."""
    return _replaced(input, dim, as_int(index, "index"), src)


@operator
def slice_scatter(
    input: Tensor, src: Tensor, dim: Axis = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Tensor:
    """A copy in which the slice `start:end:step` along `dim` holds `src`."""
    if as_int(step, "step") < 1:
        raise ArgumentError(f"step must be positive, not {step}")
    return _replaced(input, dim, (*[n if n is None else as_int(n, "a slice") for n in (start, end)], step), src)


@operator
def diagonal_scatter(input: Tensor, src: Tensor, offset: int = 0, dim1: Axis = 0, dim2: Axis = 1) -> Tensor:
    """A copy in which `diagonal(offset, dim1, dim2)` holds `src`."""
    corner = ((max(-offset, 0), None, 1), (max(offset, 0), None, 1))
    matrices = input.movedim((dim1, dim2), (-2, -1))
    filled = _diagonal.put(P.subview(matrices, corner), cast(src, input.dtype))
    return (_subview.put(matrices, filled, corner) if offset else filled).movedim((-2, -1), (dim1, dim2))


@method
def fill_diagonal_(input: Tensor, fill_value: Operand) -> Tensor:
    """Set the elements whose indices are all equal."""
    diagonal = input.diagonal()
    while diagonal.ndim > 1:
        diagonal = diagonal.diagonal()
    diagonal.fill_(fill_value)
    return input
