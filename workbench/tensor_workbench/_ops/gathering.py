"""Taking elements out of a tensor by their positions."""

from __future__ import annotations

import math
from typing import Any

from .. import _primitives as P
from .._autograd.by_index import gathered
from .._base.errors import IndexingError, ShapeError
from .._core.layout import as_shape, axis_of, broadcast, with_size
from .._core.tensor import Axis, Shape, Tensor
from .pointwise.comparison import as_mask
from .promotion import as_index
from .registry import function, operator
from .subscripts import rows_at


def with_rank(x: Tensor) -> Tensor:
    return x if x.ndim else x.view(1)


def covered_by(x: Tensor, index: Tensor, axis: int | None) -> Tensor:
    """The part of `x` that an index of the same rank covers, on every axis but `axis`."""
    have, want = x._data.shape, index._data.shape
    if len(have) == len(want) and axis is not None:
        want = with_size(want, axis, have[axis])
    if len(have) != len(want) or any(n < m for n, m in zip(have, want, strict=True)):
        raise ShapeError(
            f"an index of shape {list(index.shape)} needs the rank of shape {list(have)} and must fit in it"
        )
    return x if have == want else P.subview(x, tuple((0, n, 1) for n in want))


@operator
def gather(input: Tensor, dim: Axis, index: Tensor, *, sparse_grad: bool = False) -> Tensor:
    """`out[i][j] = input[index[i][j]][j]` for `dim=0`, and likewise for the others."""
    x, axis = with_rank(input), axis_of(dim, input.ndim)
    if not index.numel():
        return x.flatten()[:0].view(index.shape).clone()
    positions = with_rank(as_index(index))
    out = P.gather(covered_by(x, positions, axis), positions, axis)
    return out if index.ndim else out.view(())


def index_along(x: Tensor, axis: int, index: Tensor) -> Tensor:
    """A vector of positions as an index that broadcasts across the other axes of `x`."""
    if index.ndim > 1:
        raise IndexingError(f"the index must be a vector, not of shape {list(index.shape)}")
    return as_index(index).view(with_size((1,) * x.ndim, axis, index.numel()))


@operator
def index_select(input: Tensor, dim: Axis, index: Tensor) -> Tensor:
    """The slices along `dim` at the positions in the vector `index`."""
    x, axis = with_rank(input), axis_of(dim, input.ndim)
    out = P.gather(x, index_along(x, axis, index), axis)
    return out if input.ndim else out.view(())


@operator
def take(input: Tensor, index: Tensor) -> Tensor:
    """Elements by their positions in the flattened tensor."""
    positions = P.wrap_index(as_index(index), input.numel())
    return gathered(with_rank(input), positions.flatten(), -1).view(index.shape)


@operator
def take_along_dim(input: Tensor, indices: Tensor, dim: Axis = None) -> Tensor:
    """`gather`, with the other axes broadcast. With no dim, from the flattened tensor."""
    if dim is None or not input.ndim:
        return take(input, indices if dim is not None else indices.flatten())
    return P.gather(input, P.wrap_index(as_index(indices), input.size(dim)), axis_of(dim, input.ndim))


@operator
def masked_select(input: Tensor, mask: Tensor) -> Tensor:
    """A vector of the elements where the mask is true."""
    shape = broadcast((1,), input._data.shape, mask._data.shape)
    x, mask = (y if y._data.shape == shape else y.expand(shape) for y in (with_rank(input), with_rank(as_mask(mask))))
    return rows_at(x, P.nonzero(mask.flatten()), len(shape))


@operator
def nonzero(input: Tensor, *, as_tuple: bool = False) -> Any:
    """The indices of the nonzero elements: a row for each, or with `as_tuple` a vector for each axis."""
    return P.nonzero(with_rank(input)).unbind(1) if as_tuple else P.nonzero(input)


@function
def unravel_index(indices: Tensor, shape: Shape) -> tuple[Tensor, ...]:
    """Positions in a flattened tensor, as an index for each of its axes."""
    sizes = as_shape(shape)
    return tuple(as_index(indices) // math.prod(sizes[axis + 1 :]) % size for axis, size in enumerate(sizes))


@operator
def nonzero_static(input: Tensor, *, size: int, fill_value: int = -1) -> Tensor:
    """The first `size` rows of `nonzero`, and `fill_value` for those that it lacks, so that vmap can take it."""
    present, (count,) = input.flatten() != 0, as_shape(size)
    turns = P.where(present, present.cumsum(0).clamp(max=count + 1), 0)  # The first and last places take what is left.
    flat = turns.new_full((count + 2,), -1).scatter(0, turns, P.iota(turns._data.shape, input.device))[1:-1, None]
    if not (input.ndim and input.numel()):
        return flat.new_full((count, input.ndim), fill_value)
    return P.cat(-1, *unravel_index(flat.clamp(0), input.shape)).masked_fill(flat < 0, fill_value)
