"""Views, and operators that join, split or rearrange."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

from .. import _primitives as P
from .._base.errors import ArgumentError, ArgumentTypeError, IndexingError, ShapeError
from .._core import layout
from .._core.device import CHANNELS_LAST
from .._core.device import memory_format as Format
from .._core.layout import Ints, as_int, as_ints, axis_of, each_axis, unpack
from .._core.methods import expose
from .._core.node import Node, edge_of
from .._core.tensor import Axes, Axis, DType, Shape, Tensor, Tensors
from .._dispatch.keys import AUTOGRAD, WRAPPERS
from .promotion import cast, common_dtype
from .registry import declare, export, function, method, operator, plain_method, updating

ALL = (None, None, 1)


def at(x: Tensor, axis: int, entry: Any) -> Tensor:
    """Apply one entry of a basic index to an axis counted from the end."""
    return P.subview(x, (entry,) + (ALL,) * (-1 - axis))


def _filled_in(shape: Ints, size: int) -> Ints:
    if not shape or min(shape) >= 0:
        return shape
    known = -math.prod(shape)
    if [n for n in shape if n < 0] != [-1] or not known or size % known:
        raise ShapeError(
            f"shape {list(shape)} cannot hold {size} elements; at most one size may be -1, and it must fit"
        )
    return tuple(size // known if n == -1 else n for n in shape)


def _sizes(given: tuple[Any, ...], by_name: Any) -> Ints:
    return as_ints(given if by_name is None else (by_name,))


def _with_axes(x: Tensor) -> Tensor:
    if not x._data.ndim:
        raise IndexingError("a 0-d tensor has no dim to work along; use .item() or .unsqueeze(0)")
    return x


@method
def view(input: Tensor, *shape: Shape, size: Shape = None, dtype: DType | None = None) -> Tensor:
    """The same memory in another shape, of which one size may be -1; or, given a dtype, as that dtype."""
    if dtype := shape[0] if shape and isinstance(shape[0], DType) else dtype:
        return P.reinterpret(input.detach(), dtype) if dtype is not input.dtype else view_as(input, input)
    return P.view(input, _filled_in(_sizes(shape, size), input._data.size))


@method
def view_as(input: Tensor, other: Tensor) -> Tensor:
    """`view` with the shape of `other`."""
    return P.view(input, other._data.shape)


@operator
def reshape(input: Tensor, *sizes: Shape, shape: Shape = None) -> Tensor:
    """The same elements in another shape: a view if the strides allow, else a copy. One size may be -1."""
    data = input._data
    wanted = _filled_in(_sizes(sizes, shape), data.size)
    if math.prod(wanted) == data.size and layout.view_strides(data, wanted) is None:
        input = P.compact(input)
    return P.view(input, wanted)


@operator
def flatten(input: Tensor, start_dim: Axis = 0, end_dim: Axis = -1) -> Tensor:
    """Merge the axes from `start_dim` to `end_dim`."""
    shape = input._data.shape or (1,)
    start, end = (axis_of(dim, len(shape)) + len(shape) for dim in (start_dim, end_dim))
    if start > end:
        raise ArgumentError(f"start_dim {start_dim} comes after end_dim {end_dim}")
    return reshape(input, *shape[:start], math.prod(shape[start : end + 1]), *shape[end + 1 :])


@operator
def unflatten(input: Tensor, dim: Axis, sizes: Sequence[int]) -> Tensor:
    """Split one axis into several."""
    shape = _with_axes(input)._data.shape
    axis = axis_of(dim, len(shape)) + len(shape)
    parts = _filled_in(as_ints((sizes,)), shape[axis])
    if math.prod(parts) != shape[axis]:
        raise ShapeError(f"sizes {list(sizes)} do not multiply to {shape[axis]}, the size of dim {dim}")
    return P.view(input, shape[:axis] + parts + shape[axis + 1 :])


@operator
def permute(input: Tensor, *order: Axes, dims: Axes = None) -> Tensor:
    """A view with the axes in the given order."""
    axes = each_axis(unpack(order) if dims is None else dims, input.ndim)
    if len(axes) != input.ndim:
        raise ShapeError(f"{len(axes)} dims cannot order the {input.ndim} of shape {list(input.shape)}")
    return P.permute(input, axes)


@declare(aliases=("swapaxes", "swapdims"))
def transpose(input: Tensor, dim0: Axis, dim1: Axis) -> Tensor:
    """A view with two axes swapped."""
    ndim = input._data.ndim
    a, b = axis_of(dim0, ndim), axis_of(dim1, ndim)
    axes = list(range(-ndim, 0))
    if ndim:
        axes[a], axes[b] = b, a
    return P.permute(input, tuple(axes))


@operator
def t(input: Tensor) -> Tensor:
    """The transpose of a matrix."""
    if input.ndim > 2:
        raise ShapeError(f"expected at most 2 dims, not shape {list(input.shape)}; use .mT or .transpose()")
    return P.permute(input, (-1, -2)[: input.ndim])


def _matrix_transpose(self: Tensor) -> Tensor:
    """A view with the last two axes swapped."""
    if self.ndim == 1:
        raise ShapeError(f"mT needs a matrix or a batch of them, not shape {list(self.shape)}")
    return P.permute(self, (-1, -2) if self.ndim else ())


def _reversed_axes(self: Tensor) -> Tensor:
    """A view with the axes reversed."""
    return P.permute(self, tuple(range(-1, -1 - self.ndim, -1)))


expose("mT", property(_matrix_transpose))
expose("T", property(_reversed_axes))


@declare(aliases=("moveaxis",))
def movedim(input: Tensor, source: Axes, destination: Axes) -> Tensor:
    """A view with some axes moved, and the rest in their order."""
    moved, places = each_axis(source, input.ndim), each_axis(destination, input.ndim)
    if len(moved) != len(places):
        raise ArgumentError(f"source {source} and destination {destination} must have the same length")
    rest = (axis for axis in range(-input.ndim, 0) if axis not in moved)
    arriving = dict(zip(places, moved, strict=True))
    return P.permute(input, tuple([arriving.get(place) or next(rest) for place in range(-input.ndim, 0)]))


@operator
def squeeze(input: Tensor, dim: Axes = None, *more: Axes) -> Tensor:
    """A view without the axes of size 1, or without those of them that are in `dim`."""
    shape = input._data.shape
    axes = range(-len(shape), 0) if dim is None else each_axis((dim, *more) if more else dim, len(shape))
    return P.view(input, tuple([n for axis, n in enumerate(shape, -len(shape)) if n != 1 or axis not in axes]))


@operator
def unsqueeze(input: Tensor, dim: int) -> Tensor:
    """A view with a new axis of size 1."""
    shape = input._data.shape
    place = axis_of(dim, len(shape) + 1) + len(shape) + 1
    return P.view(input, (*shape[:place], 1, *shape[place:]))


@method
def expand(input: Tensor, *sizes: Shape, size: Shape = None) -> Tensor:
    """A view that repeats axes of size 1. A size of -1 keeps the axis as it is."""
    shape, old = _sizes(sizes, size), input._data.shape
    if -1 in shape:
        shape = tuple(old[i] if n == -1 and i >= -len(old) else n for i, n in enumerate(shape, -len(shape)))
    return P.view(input, shape) if shape == old else P.expand(input, shape)


@method
def expand_as(input: Tensor, other: Tensor) -> Tensor:
    """`expand` to the shape of `other`."""
    return expand(input, other._data.shape)


@operator
def broadcast_to(input: Tensor, size: Shape) -> Tensor:
    """`expand`, as a function."""
    return expand(input, size)


@export
def broadcast_shapes(*shapes: Any) -> layout.Size:
    """The shape to which tensors of these shapes broadcast."""
    return layout.Size(layout.broadcast(*map(layout.as_shape, shapes)))


@method
def contiguous(input: Tensor, memory_format: Format = Format.contiguous_format) -> Tensor:
    """This tensor if its elements lie in order with no gaps, else a copy in which they do."""
    return input if input.is_contiguous(memory_format) else clone(input, memory_format=memory_format)


@operator
def clone(input: Tensor, *, memory_format: Format | None = None) -> Tensor:
    """A copy, through which gradients flow."""
    if memory_format in CHANNELS_LAST:
        if input.ndim != CHANNELS_LAST[memory_format]:
            raise ShapeError(f"{memory_format} is for tensors of {CHANNELS_LAST[memory_format]} dims")
        return P.compact(movedim(input, 1, -1)).movedim(-1, 1)
    return P.compact(input) if memory_format is Format.contiguous_format else P.clone(input)


@operator
def select(input: Tensor, dim: Axis, index: int) -> Tensor:
    """A view of one position along `dim`, without that axis."""
    return at(_with_axes(input), axis_of(dim, input.ndim), as_int(index, "index"))


@operator
def narrow(input: Tensor, dim: Axis, start: int, length: int) -> Tensor:
    """A view of `length` positions along `dim`."""
    axis = axis_of(dim, _with_axes(input).ndim)
    size, start, length = input._data.shape[axis], as_int(start, "start"), as_int(length, "length")
    first = start + size if start < 0 else start
    if first < 0 or length < 0 or first + length > size:
        raise IndexingError(f"start {start} and length {length} are out of range for a dim of size {size}")
    return at(input, axis, (first, first + length, 1))


@operator
def diagonal(input: Tensor, offset: int = 0, dim1: Axis = 0, dim2: Axis = 1) -> Tensor:
    """A view of the diagonal of two axes, which becomes the last axis."""
    corner = ((max(-offset, 0), None, 1), (max(offset, 0), None, 1))
    matrices = movedim(input, (dim1, dim2), (-2, -1))
    return P.diagonal(P.subview(matrices, corner) if offset else matrices)


def _join_gradients(node: Node, grads: list[Any], needed: list[bool]) -> list[Tensor]:
    join, dim = node.saved
    like = next(g for g in grads if g is not None)
    return [join([like.new_zeros(spec[0]) if g is None else g for g, spec in zip(grads, node.specs, strict=True)], dim)]


def _pieces(whole: Tensor, parts: list[Tensor], join: Any, dim: int) -> tuple[Tensor, ...]:
    """Views that cover a tensor share one backward step. Alone, each would make a gradient of the whole's size."""
    if len(parts) > 1 and parts[0]._keys & (AUTOGRAD | WRAPPERS) == AUTOGRAD:
        specs = [(part._data.shape, part.dtype) for part in parts]
        node = Node("split", _join_gradients, [edge_of(whole)], (join, dim), specs)
        for number, part in enumerate(parts):
            node.adopt(part, number)
    return tuple(parts)


@declare(aliases=("split_with_sizes",))
def split(tensor: Tensor, split_size_or_sections: Shape, dim: Axis = 0) -> tuple[Tensor, ...]:
    """Views of consecutive pieces along `dim`: of one size, or of each size in a list."""
    axis = axis_of(dim, _with_axes(tensor).ndim)
    size = tensor._data.shape[axis]
    if isinstance(split_size_or_sections, (tuple, list)):
        sizes = layout.as_shape(split_size_or_sections)
        if sum(sizes) != size:
            raise ShapeError(f"sizes {list(sizes)} do not add up to {size}, the size of dim {dim}")
    else:
        step = as_int(split_size_or_sections, "the split size")
        if step < (1 if size else 0):
            raise ArgumentError(f"the split size must be positive, not {step}")
        sizes = tuple(min(step, size - start) for start in range(0, size, step or 1)) or (0,)
    ends = itertools.accumulate(sizes)
    return _pieces(tensor, [at(tensor, axis, (end - n, end, 1)) for n, end in zip(sizes, ends, strict=True)], cat, axis)


@operator
def chunk(input: Tensor, chunks: int, dim: Axis = 0) -> tuple[Tensor, ...]:
    """At most `chunks` views of equal size along `dim`. The last may be smaller."""
    if chunks < 1:
        raise ArgumentError(f"chunks must be positive, not {chunks}")
    size = _with_axes(input).size(dim)
    return split(input, -(-size // chunks) if size else [0] * chunks, dim)


@operator
def unbind(input: Tensor, dim: Axis = 0) -> tuple[Tensor, ...]:
    """A view of each position along `dim`."""
    axis = axis_of(dim, _with_axes(input).ndim)
    return _pieces(input, [at(input, axis, i) for i in range(input._data.shape[axis])], stack, axis)


@plain_method
def __iter__(self: Tensor) -> Iterator[Tensor]:
    return (at(self, -self.ndim, i) for i in range(len(self)))


def tensor_list(tensors: Any) -> list[Tensor]:
    if not isinstance(tensors, (tuple, list)) or not all(isinstance(x, Tensor) for x in tensors):
        raise ArgumentTypeError("expected a list or tuple of tensors; convert other values with wb.tensor()")
    if not tensors:
        raise ArgumentError("expected at least one tensor")
    return list(tensors)


@function
def cat(tensors: Tensors, dim: Axis = 0) -> Tensor:
    """Join tensors along an axis that they have."""
    parts = tensor_list(tensors)
    if not all(x.ndim for x in parts):
        raise ShapeError("0-d tensors cannot be concatenated; use wb.stack")
    dtype = common_dtype(parts)
    # An empty vector joins anything, so that a result can be grown from `wb.tensor([])`.
    parts = [x for x in parts if x._data.shape != (0,)] or parts
    return P.cat(axis_of(dim, parts[0].ndim), *[cast(x, dtype) for x in parts])


@function
def stack(tensors: Tensors, dim: int = 0) -> Tensor:
    """Join tensors of one shape along a new axis."""
    first, *rest = tensor_list(tensors)
    for x in rest:
        if x._data.shape != first._data.shape:
            raise ShapeError(f"the tensors must have one shape, not {list(first.shape)} and {list(x.shape)}")
    shape = first._data.shape
    place = axis_of(dim, len(shape) + 1) + len(shape) + 1
    if place == len(shape):
        return cat([unsqueeze(x, dim) for x in tensors], dim)
    return P.view(cat(tensors, place), (*shape[:place], len(tensors), *shape[place:]))  # It spares a view of each.


@method
def repeat(input: Tensor, *sizes: int, repeats: Sequence[int] | None = None) -> Tensor:
    """A copy, tiled the given number of times along each axis."""
    counts = layout.as_shape(unpack(sizes) if repeats is None else repeats)
    if len(counts) < input.ndim:
        raise ShapeError(f"{len(counts)} counts are too few for shape {list(input.shape)}")
    pairs = list(zip(counts, (1,) * (len(counts) - input.ndim) + input._data.shape, strict=True))
    tiles = view(input, [n for _, size in pairs for n in (1, size)]).expand([n for both in pairs for n in both])
    return P.view(P.compact(tiles), tuple(times * size for times, size in pairs))


@operator
def flip(input: Tensor, *axes: Axes, dims: Axes = None) -> Tensor:
    """A copy with the order along `dims` reversed."""
    chosen = each_axis(unpack(axes) if dims is None else dims, input.ndim)
    return P.flip(input, chosen) if input.ndim else P.clone(input)


def _diagonal_number(x: Tensor) -> Tensor:
    if x.ndim < 2:
        raise ShapeError(f"expected a matrix or a batch of them, not shape {list(x.shape)}")
    rows, columns = x._data.shape[-2:]
    return P.sub(P.iota((columns,), x.device), P.iota((rows, 1), x.device))


@updating
def tril(input: Tensor, diagonal: int = 0) -> Tensor:
    """Zero what lies above the given diagonal."""
    return input.masked_fill(_diagonal_number(input) > diagonal, 0)


@updating
def triu(input: Tensor, diagonal: int = 0) -> Tensor:
    """Zero what lies below the given diagonal."""
    return input.masked_fill(_diagonal_number(input) < diagonal, 0)
