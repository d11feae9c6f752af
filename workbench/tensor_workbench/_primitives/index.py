"""Primitives that read, write or produce positions. Every kernel checks the indices that it is given."""

from __future__ import annotations

from typing import Any

from .._base import dtypes
from .._base.errors import ShapeError, TransformError, UnsupportedError
from .._core.layout import Ints, broadcast, with_size
from .._core.primitive import Spec
from .._core.tensor import Tensor
from . import batching
from .linear import declare, linear, primitive_of, zeros


def _across(axis: int, *tensors: Tensor) -> Ints:
    """The shape to which tensors of one rank broadcast, with 1 along `axis`."""
    if len({x.ndim for x in tensors}) > 1:
        raise ShapeError(f"shapes {' and '.join(str(list(x.shape)) for x in tensors)} must have the same rank")
    return broadcast(*[with_size(x._data.shape, axis, 1) for x in tensors])


@declare()
def gather(x: Tensor, index: Tensor, axis: int) -> Spec:
    """`x` and `index` broadcast on the other axes."""
    return with_size(_across(axis, x, index), axis, index._data.shape[axis]), x.dtype


@declare()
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


def _linear_mode(mode: str) -> bool:
    if mode not in ("set", "sum"):
        raise UnsupportedError(f"scatter with reduce={mode!r} has no derivative; use scatter_reduce")
    return True


def _scatter_target(g: Tensor, index: Tensor, source_shape: Ints, axis: int, mode: str) -> Tensor:
    return scatter(g, index, zeros(source_shape, g), axis, mode) if _linear_mode(mode) and mode == "set" else g


def _scatter_source(g: Tensor, index: Tensor, source_shape: Ints, axis: int, mode: str) -> Tensor:
    _linear_mode(mode)
    return gather(g, index.expand(with_size(index.shape, axis, broadcast(index.shape, source_shape)[axis])), axis)


primitive_of(gather).batch, primitive_of(scatter).batch = batched_gather, batched_scatter
linear(
    gather,
    x=lambda g, x_shape, index, axis: scatter(zeros(with_size(g.shape, axis, x_shape[axis]), g), index, g, axis, "sum"),
)
linear(scatter, x=_scatter_target, source=_scatter_source)


@declare(batching.trailing)
def wrap_index(index: Tensor, size: int) -> Spec:
    """Check that each index is within `[-size, size)`, and count the negative ones from the start."""
    return index._data.shape, dtypes.int64


@declare(batching.trailing)
def argsort(x: Tensor, axis: int, descending: bool) -> Spec:
    return x._data.shape, dtypes.int64


@declare()
def nonzero(x: Tensor) -> Spec:
    raise UnsupportedError("the result's shape depends on the data, which this tensor does not have")


def _uneven(*args: Any) -> Any:
    raise TransformError(
        "under vmap or dims, a result whose shape depends on the data (nonzero, a boolean mask) could differ between "
        "examples; keep the shape fixed with wb.where"
    )


primitive_of(nonzero).batch = _uneven
