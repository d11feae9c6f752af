"""Primitives that read, write or produce positions. Every kernel checks the indices that it is given."""

from __future__ import annotations

from typing import Any

from tensor_workbench_kernels.layout import memory_order

from .._base import dtypes
from .._base.errors import ShapeError, TransformError, UnsupportedError
from .._core.layout import Ints, broadcast, with_size
from .._core.primitive import Spec
from .._core.tensor import Tensor
from . import batching
from .factory import iota
from .linear import REAL_MAPS, declare, effect, linear, primitive_of, zeros
from .pointwise import where
from .views import cat, restrided, windows


def _across(axis: int, *tensors: Tensor) -> Ints:
    """The shape to which tensors of one rank broadcast, with 1 along `axis`."""
    if len({x.ndim for x in tensors}) > 1:
        raise ShapeError(f"shapes {' and '.join(str(list(x.shape)) for x in tensors)} must have the same rank")
    return broadcast(*[with_size(x._data.shape, axis, 1) for x in tensors])


@declare(checks=lambda x, index, axis: (1, 0, x.shape[axis]), work=lambda out, *_: out.size, exact=True)
def gather(x: Tensor, index: Tensor, axis: int) -> Spec:
    """`x` and `index` broadcast on the other axes."""
    return with_size(_across(axis, x, index), axis, index._data.shape[axis]), x.dtype


@declare(
    checks=lambda x, index, source, axis, mode: (1, 0, x.shape[axis]),
    free_order=lambda out, x, index, source, *_: memory_order((index,), index.shape),
    exact=True,
)
def scatter(x: Tensor, index: Tensor, source: Tensor, axis: int, mode: str) -> Spec:
    """A copy of `x` combined with `source` at `index`, both of which broadcast to it on the other axes."""
    broadcast(index._data.shape, source._data.shape)
    if with_size(_across(axis, x, index, source), axis, x._data.shape[axis]) != x._data.shape:
        raise ShapeError(f"a source of shape {list(source.shape)} does not fit a tensor of shape {list(x.shape)}")
    return x._data.shape, x.dtype


def _same_rank(batch: Ints, batched: tuple[bool, ...], tensors: tuple[Tensor, ...]) -> list[Tensor]:
    return [x if flag else x[(None,) * len(batch)] for x, flag in zip(tensors, batched, strict=False)]


def batched_gather(batch: Ints, batched: tuple[bool, ...], x: Tensor, index: Tensor, axis: int) -> Tensor:
    return gather(*_same_rank(batch, batched, (x, index)), axis)


def batched_scatter(batch: Ints, batched: tuple[bool, ...], x: Tensor, index: Tensor, source: Tensor, *how: Any) -> Any:
    return scatter(batching.expand_batch(batch, x, batched[0]), *_same_rank(batch, batched[1:], (index, source)), *how)


def _scatter_target(g: Tensor, index: Tensor, source_shape: Ints, axis: int, mode: str) -> Tensor:
    return scatter(g, index, zeros(source_shape, g), axis, mode) if mode == "set" else g


def _scatter_source(g: Tensor, index: Tensor, source_shape: Ints, axis: int) -> Tensor:
    return gather(g, index.expand(with_size(index.shape, axis, broadcast(index.shape, source_shape)[axis])), axis)


def _slopes(out: Tensor, x: Tensor, index: Tensor, source: Tensor, axis: int, mode: str) -> list[Tensor]:
    """How the result moves with each element of `x`, and of `source`. Tied extremes share."""

    def landing(y: Tensor) -> Tensor:
        return _scatter_source(y, index, source._data.shape, axis)

    def tally(own: Tensor, arriving: Tensor) -> Tensor:
        return scatter(own.to(x.dtype), index, arriving.to(x.dtype), axis, "sum")

    if mode != "prod":
        own, arriving = x == out, source == landing(out)
        ties = tally(own, arriving).clamp(1)
        return [own / ties, arriving / landing(ties)]
    own, arriving = where(x == 0, 1, x), where(source == 0, 1, source)
    product, nulls = scatter(own, index, arriving, axis, mode), tally(x == 0, source == 0)
    return [(nulls == (x == 0)) * product / own, (landing(nulls) == (source == 0)) * landing(product) / arriving]


def _combining_jvp(tangents: tuple[Any, ...], out: Tensor, *args: Any) -> Tensor:
    _, index, _, axis, mode = args
    if mode in ("set", "sum"):
        return _linear_jvp(tangents, out, *args)
    own, arriving = (s * (0 if t is None else t) for s, t in zip(_slopes(out, *args), tangents[:3:2], strict=True))
    return scatter(own, index, arriving, axis, "sum")


def _windows_transposed(g: Tensor, x_shape: Ints, size: int, step: int) -> Tensor:
    index = windows(iota(x_shape[-1:], g.device), size, step).flatten()
    return scatter(zeros(x_shape, g), index[(None,) * (len(x_shape) - 1)], g.flatten(-2), -1, "sum")


def _restrided_transposed(g: Tensor, x_shape: Ints, shape: Ints, strides: Ints, offset: int) -> Tensor:
    index = restrided(iota(x_shape[-1:], g.device), shape, strides, offset).flatten()
    rows = g.reshape(*x_shape[:-1], index.shape[0])
    return scatter(zeros(x_shape, g), index[(None,) * (len(x_shape) - 1)], rows, -1, "sum")


primitive_of(gather).batch, primitive_of(scatter).batch = batched_gather, batched_scatter
linear(
    gather,
    x=lambda g, x_shape, index, axis: scatter(zeros(with_size(g.shape, axis, x_shape[axis]), g), index, g, axis, "sum"),
)
linear(windows, x=_windows_transposed)
linear(restrided, x=_restrided_transposed)
_scatter = primitive_of(scatter)
_scatter.differentiate(
    x=lambda g, out, x, index, source, axis, mode: g * _slopes(out, x, index, source, axis, mode)[0],
    source=lambda g, out, x, index, source, axis, mode: (
        _scatter_source(g, index, source.shape, axis) * _slopes(out, x, index, source, axis, mode)[1]
    ),
)
_combining_partials = _scatter.partials
linear(scatter, x=_scatter_target, source=_scatter_source)
REAL_MAPS.remove(_scatter.name)  # It may multiply.
_linear_jvp: Any = _scatter.jvp
_scatter.partials_for = lambda args: _scatter.partials if args[-1] in ("set", "sum") else _combining_partials
_scatter.jvp = _combining_jvp


@declare(batching.trailing, checks=lambda index, size: (0, -size, size), exact=True)
def wrap_index(index: Tensor, size: int) -> Spec:
    """Check that each index is within `[-size, size)`, and count the negative ones from the start."""
    return index._data.shape, dtypes.int64


@declare(batching.expanding, checks=lambda *_: (1, 1, 2), exact=True)
def checked(x: Tensor, valid: Tensor, message: str) -> Spec:
    """A copy of `x` if all of `valid` is true, else an error. The kernel looks, so vmap and compile need not."""
    return x._data.shape, x.dtype


linear(checked, x=lambda g: g)


@declare(batching.trailing, exact=True)
def argsort(x: Tensor, axis: int, descending: bool) -> Spec:
    return x._data.shape, dtypes.int64


@declare(batching.trailing, exact=True)
def unstable_argsort(x: Tensor, axis: int, descending: bool) -> Spec:
    """`argsort`, with ties in the order of PyTorch's default sort on the CPU."""
    return x._data.shape, dtypes.int64


@declare(batching.trailing, exact=True)
def top(x: Tensor, axis: int, k: int, largest: bool) -> Spec:
    """The first `k` of the stable `argsort`, for a small `k`."""
    return with_size(x._data.shape, axis, k), dtypes.int64


@declare(batching.trailing)
def argpartition(x: Tensor, axis: int, rank: int) -> Spec:
    """An order in which the element at `rank` is where sorting would put it, with nothing larger before it."""
    return x._data.shape, dtypes.int64


@declare(work=lambda out, *_: 8 * out.size, exact=True)
def search(rows: Tensor, values: Tensor, right: bool) -> Spec:
    """How many of its sorted row are below each value, or with `right` not above it. NaN is above them all."""
    if rows._data.shape[:-1] != values._data.shape[:-1] or rows.dtype is not values.dtype:
        raise ShapeError(f"shapes {list(rows.shape)} and {list(values.shape)} must match except on the last dim")
    return values._data.shape, dtypes.int64


def batched_search(batch: Ints, batched: tuple[bool, ...], rows: Tensor, values: Tensor, right: bool) -> Tensor:
    """The examples that share one row are more values for it."""
    if rows.ndim == 1:
        return search(rows, values.flatten(), right).view(values.shape)
    return batching.expanding(search)(batch, batched, rows, values, right)


primitive_of(search).batch = batched_search


@effect
def nonzero(x: Tensor) -> Spec:
    raise UnsupportedError("the result's shape depends on the data, which this tensor does not have")


def _uneven(*args: Any) -> Any:
    raise TransformError(
        "under vmap or dims, a result whose shape depends on the data (nonzero, a boolean mask) could differ between "
        "examples; keep the shape fixed with wb.where"
    )


primitive_of(nonzero).batch = _uneven


Amounts = tuple[tuple[int, int], ...]


@declare(batching.trailing, free_order=lambda out, x, *_: memory_order((x,), x.shape), exact=True)
def pad(x: Tensor, amounts: Amounts, mode: str, value: Any) -> Spec:
    """Add elements before and after each of the last axes. One mirror image or copy of the axis must cover them."""
    shape = x._data.shape
    return (
        *shape[: -len(amounts)],
        *(n + sum(pair) for n, pair in zip(shape[-len(amounts) :], amounts, strict=True)),
    ), x.dtype


def _unpadded(g: Tensor, amounts: Amounts, mode: str) -> Tensor:
    for axis, (before, after) in enumerate(amounts, -len(amounts)):
        size = g.shape[axis] - before - after
        inside = g.narrow(axis, before, size)
        if mode != "constant" and before + after:
            sources = pad(iota((size,), g.device), ((before, after),), mode, 0)
            index = cat(-1, sources[:before], sources[before + size :]).view(with_size((1,) * g.ndim, axis, -1))
            margins = cat(axis, g.narrow(axis, 0, before), g.narrow(axis, before + size, after))
            inside = scatter(inside, index, margins, axis, "sum")
        g = inside
    return g


primitive_of(pad).differentiate(x=_unpadded)
primitive_of(pad).jvp = lambda tangents, out, x, amounts, mode, value: pad(tangents[0], amounts, mode, 0)
