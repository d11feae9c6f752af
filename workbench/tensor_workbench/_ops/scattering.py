"""Putting elements into a tensor by their positions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from .. import _primitives as P
from .._autograd.by_index import Scatter
from .._autograd.in_place import plain_keys
from .._base import dtypes
from .._base.errors import ArgumentError, DTypeError, ShapeError
from .._core.layout import as_int, as_ints, as_shape, axis_of, broadcast, with_size
from .._core.tensor import Axis, Number, Operand, Tensor
from .._dispatch import keys as K
from .checks import check
from .gathering import covered_by, index_along, take, with_rank
from .pointwise.comparison import as_mask
from .promotion import as_fill, as_index, as_number, as_operand, cast, require, rounded_once, widened
from .registry import declare, function, in_place, method, operator, scattering
from .search import searchsorted
from .subscripts import as_value
from .views import ALL, put_view


def _same_dtype(x: Tensor, source: Tensor) -> Tensor:
    if source.dtype is not x.dtype:
        raise DTypeError(
            f"the source must have the tensor's dtype {x.dtype}, not {source.dtype}; convert it with .to()"
        )
    return source


def _scatter(input: Tensor, dim: Axis, index: Tensor, src: Operand, mode: str) -> Scatter:
    x, axis = with_rank(input), axis_of(dim, input.ndim)
    if not index.numel():
        index = index.new_empty(with_size(x.shape, axis, 0))
        src = x.new_empty(index.shape)
    positions = with_rank(as_index(index))
    if isinstance(src, Tensor):
        source = covered_by(with_rank(_same_dtype(x, src)), positions, None)
    else:
        source = as_value(as_fill(src, x.dtype), x).expand(positions.shape)
    corner = covered_by(x, positions, axis)

    def restore(out: Tensor) -> Tensor:
        out = out if corner is x else put_view(P.subview, x, out, tuple((0, n, 1) for n in corner.shape))
        return out if input.ndim else out.view(())

    return Scatter(input, corner, positions, source, axis, mode, restore)


def scattered(input: Tensor, dim: Axis, index: Tensor, src: Operand, mode: str) -> Tensor:
    return _scatter(input, dim, index, src, mode).result()


def _into_slices(input: Tensor, dim: Axis, index: Tensor, source: Tensor, mode: str) -> Scatter:
    x, axis, source = with_rank(input), axis_of(dim, input.ndim), with_rank(source)
    if source._data.shape != with_size(x._data.shape, axis, index.numel()):
        raise ShapeError(
            f"a source of shape {list(source.shape)} does not fit {index.numel()} slices of {list(x.shape)}"
        )

    def restore(out: Tensor) -> Tensor:
        return cast(out if input.ndim else out.view(()), input.dtype)

    return Scatter(input, x, index_along(x, axis, index), source, axis, mode, restore)


@scattering
def scatter(
    input: Tensor,
    dim: Axis,
    index: Tensor,
    src: Operand | None = None,
    *,
    value: Number | None = None,
    reduce: str | None = None,
) -> Scatter:
    """A copy with `out[index[i][j]][j] = src[i][j]` for `dim=0`. `reduce` may be `"add"` or `"multiply"`."""
    modes = {None: "set", "add": "sum", "multiply": "prod"}
    if reduce not in modes:
        raise ArgumentError(f"reduce must be None, 'add' or 'multiply', not {reduce!r}")
    return _scatter(input, dim, index, as_operand(value if src is None else src), modes[reduce])


@scattering
def scatter_add(input: Tensor, dim: Axis, index: Tensor, src: Tensor) -> Scatter:
    """`scatter`, adding to what is there."""
    return _scatter(input, dim, index, src, "sum")


def _neutral(reduce: str, dtype: dtypes.dtype) -> float:
    if reduce not in ("amax", "amin") or dtype is dtypes.bool:
        return reduce in ("prod", "amin")
    if dtype.is_floating_point:
        return math.inf if reduce == "amin" else -math.inf
    return dtypes.iinfo(dtype).max if reduce == "amin" else dtypes.iinfo(dtype).min


@operator
@rounded_once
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


@method
def scatter_reduce_(
    input: Tensor, dim: Axis, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """`scatter_reduce`, in place."""
    into = _scatter(input, dim, index, src, reduce)
    if plain_keys(input, index, src) != K.CPU or not index.numel() or not into.is_sparse():
        return _reduced_whole(input, dim, index, src, reduce, include_self=include_self)
    into.store_through(lambda x, at: scatter_reduce(x, into.axis, at, into.source, reduce, include_self=include_self))
    return input


_reduced_whole = in_place(scatter_reduce, elementwise=False)


def _slices(x: Tensor, dim: Axis, index: Tensor) -> Tensor:
    """An index for `scatter` that names whole slices."""
    x, axis = x if x.ndim else x.view(1), axis_of(dim, x.ndim)
    return index_along(x, axis, index).expand(with_size(x.shape, axis, index.numel()))


@scattering
def index_add(input: Tensor, dim: Axis, index: Tensor, source: Tensor, *, alpha: Number = 1) -> Scatter:
    """A copy with `alpha * source` added to the slices along `dim` at `index`."""
    _same_dtype(input, source)
    source = source if alpha == 1 else widened(source) * as_number(alpha, input.dtype)
    return _into_slices(input, dim, index, source, "sum")


@scattering
def index_copy(input: Tensor, dim: Axis, index: Tensor, source: Tensor) -> Scatter:
    """A copy with the slices along `dim` at `index` replaced by those of `source`."""
    return _into_slices(input, dim, index, _same_dtype(input, source), "set")


@scattering
def index_fill(input: Tensor, dim: Axis, index: Tensor, value: Operand) -> Scatter:
    """A copy with the slices along `dim` at `index` filled with `value`."""
    x, axis = with_rank(input), axis_of(dim, input.ndim)
    index, fill = P.wrap_index(as_index(index), x.shape[axis]), as_value(as_fill(value, x.dtype), x)
    if fill.requires_grad:  # A slice that is named twice is filled once.
        times = index.new_zeros(x.shape[axis]).index_add(0, index, index.new_ones(index.numel()))[index]
        fill = P.share_gradient(fill.expand(index.shape), 1 / times.to(x.dtype)).view(index_along(x, axis, index).shape)
    return _into_slices(input, dim, index, fill.expand(with_size(x.shape, axis, index.numel())), "set")


@scattering
def put(input: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Scatter:
    """A copy with `source` stored at, or added to, positions in the flattened tensor."""
    flat, places = input.flatten(), P.wrap_index(as_index(index).flatten(), input.numel())
    into = _into_slices(flat, 0, places, _same_dtype(input, source).flatten(), "sum" if accumulate else "set")
    return into._replace(whole=input, restore=lambda out: out.view(input.shape))


@operator
def index_reduce(
    input: Tensor, dim: Axis, index: Tensor, source: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """`scatter_reduce` of whole slices."""
    return scatter_reduce(input, dim, _slices(input, dim, index), source, reduce, include_self=include_self)


@method
def index_reduce_(
    input: Tensor, dim: Axis, index: Tensor, source: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """`index_reduce`, in place."""
    return scatter_reduce_(input, dim, _slices(input, dim, index), source, reduce, include_self=include_self)


@declare(inplace=True, saves_input=False)
def masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """`input`, with the elements of `source` in turn where the mask is true."""
    shape = broadcast(input._data.shape, mask._data.shape)
    turns = as_mask(mask).expand(shape).flatten().cumsum(0).view(shape)
    _same_dtype(input, source)
    check(turns <= source.numel(), "the source has fewer elements than the mask has places")
    source = source if source.numel() else P.cat(-1, source.flatten(), source.new_zeros(1))
    return P.where(mask, take(source, (turns - 1).clamp(0)), input)


def _replaced(x: Tensor, dim: Axis, entry: Any, src: Tensor) -> Tensor:
    if not x.ndim:
        raise ShapeError("a 0-d tensor has no slices")
    return put_view(P.subview, x, cast(src, x.dtype), (entry,) + (ALL,) * (-1 - axis_of(dim, x.ndim)))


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
def as_strided_scatter(
    input: Tensor, src: Tensor, size: Sequence[int], stride: Sequence[int], storage_offset: int | None = None
) -> Tensor:
    """A contiguous copy in which `as_strided(size, stride, storage_offset)` holds `src`."""
    layout = as_shape(size), as_ints((stride,), "a stride"), storage_offset or 0
    if len(size) != len(stride):
        raise ArgumentError(f"each of the sizes {list(size)} needs a stride")
    return put_view(P.restrided, input.flatten(), cast(src, input.dtype), *layout).view(input.shape)


def _boundaries(lengths: Any) -> Tensor:
    ends = as_index(lengths).cumsum(-1)
    return P.cat(-1, ends.new_zeros(*ends.shape[:-1], 1), ends)


@function
@rounded_once
def segment_reduce(
    data: Tensor, reduce: str, *, lengths: Tensor | None = None, offsets: Tensor | None = None, axis: int = 0,
    unsafe: bool = False, initial: Number | None = None,
) -> Tensor:  # fmt: skip
    """The "sum", "prod", "mean", "max" or "min" of runs along `axis`, given their lengths or their boundaries."""
    if (lengths is None) == (offsets is None):
        raise ArgumentError("give either lengths or offsets")
    edges = as_index(offsets) if offsets is not None else _boundaries(lengths)
    axis, count = axis_of(axis, data.ndim) + data.ndim, edges.shape[-1] - 1
    if edges.shape[:-1] != data.shape[:axis]:
        raise ShapeError(f"lengths and offsets need the leading sizes {list(data.shape[:axis])} of the data")
    sizes, across = edges.diff(), (..., *[None] * (data.ndim - axis - 1))
    check(sizes >= 0, "a segment has a negative length")
    check(unsafe or offsets is not None or edges[..., -1] == data.shape[axis], "the lengths must add up to the size")
    places = P.iota((data.shape[axis],), data.device).expand(data.shape[: axis + 1])
    runs, how = searchsorted(edges, places, right=True)[across], {"max": "amax", "min": "amin", "mean": "sum"}
    combine = how.get(reduce, reduce)  # The first and last runs take what lies outside the segments.
    start = data.new_full(
        with_size(data.shape, axis, count + 2), _neutral(combine, data.dtype) if initial is None else initial
    )
    out = scatter_reduce(start, axis, runs.expand(data.shape), data, combine).narrow(axis, 1, count)
    return out / sizes.clamp(int(initial is not None))[across] if reduce == "mean" else out.contiguous()
