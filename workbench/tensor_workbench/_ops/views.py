"""The same memory in another shape or order."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .. import _primitives as P
from .._autograd.by_index import in_memory_order
from .._base.errors import ArgumentError, ArgumentTypeError, IndexingError, ShapeError
from .._core import layout
from .._core.device import CHANNELS_LAST
from .._core.device import memory_format as Format
from .._core.layout import Ints, as_int, as_ints, as_shape, axis_of, broadcast, each_axis, unpack
from .._core.methods import expose
from .._core.tensor import Axes, Axis, DType, Shape, Tensor, Tensors, base_of
from .registry import export, function, method, operator, synonym

ALL = (None, None, 1)


def at(x: Tensor, axis: int, entry: Any) -> Tensor:
    """Apply one entry of a basic index to an axis counted from the end."""
    return P.subview(x, (entry,) + (ALL,) * (-1 - axis))


def put_view(view: Any, x: Tensor, value: Tensor, *parameters: Any) -> Tensor:
    """A copy of `x` in which `view(x, *parameters)` holds `value`."""
    return view._operator.put(x, value, *parameters)


def _filled_in(shape: Ints, size: int) -> Ints:
    if all(n >= 0 for n in shape):
        return shape
    known = -math.prod(shape)
    if [n for n in shape if n < 0] != [-1] or not known or size % known:
        raise ShapeError(
            f"shape {list(shape)} cannot hold {size} elements; at most one size may be -1, and it must fit"
        )
    return tuple(size // known if n == -1 else n for n in shape)


def _sizes(given: tuple[Any, ...], by_name: Any) -> Ints:
    return as_ints(given if by_name is None else (by_name,))


def with_axes(x: Tensor) -> Tensor:
    if not x._data.ndim:
        raise IndexingError("a 0-d tensor has no dim to work along; use .item() or .unsqueeze(0)")
    return x


@method
def view(input: Tensor, *shape: Shape, size: Shape = None, dtype: DType | None = None) -> Tensor:
    """The same memory in another shape, of which one size may be -1; or, given a dtype, as that dtype."""
    if dtype := shape[0] if shape and isinstance(shape[0], DType) else dtype:
        size, on_host = dtype.itemsize, type(input._data) is np.ndarray and not input._wrapped
        if (
            on_host
            and size > input.itemsize
            and input.data_ptr() % size
            and not input.storage_offset() * input.itemsize % size
        ):
            input = input.clone()  # Its storage is a misaligned stretch of a file, as in older safetensors files.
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


@method
def reshape_as(input: Tensor, other: Tensor) -> Tensor:
    """`reshape` to the shape of `other`."""
    return input.reshape(other.shape)


@operator
def flatten(input: Tensor, start_dim: Axis = 0, end_dim: Axis = -1) -> Tensor:
    """Merge the axes from `start_dim` to `end_dim`."""
    shape = input._data.shape or (1,)
    start, end = (axis_of(dim, len(shape)) + len(shape) for dim in (start_dim, end_dim))
    if start > end:
        raise ArgumentError(f"start_dim {start_dim} comes after end_dim {end_dim}")
    return reshape(input, *shape[:start], math.prod(shape[start : end + 1]), *shape[end + 1 :])


@operator
def ravel(input: Tensor) -> Tensor:
    """The elements as one contiguous vector."""
    return input.contiguous().view(input.numel())


@operator
def unflatten(input: Tensor, dim: Axis, sizes: Sequence[int]) -> Tensor:
    """Split one axis into several."""
    shape = with_axes(input)._data.shape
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


@operator
def transpose(input: Tensor, dim0: Axis, dim1: Axis) -> Tensor:
    """A view with two axes swapped."""
    ndim = input._data.ndim
    a, b = axis_of(dim0, ndim), axis_of(dim1, ndim)
    axes = list(range(-ndim, 0))
    if ndim:
        axes[a], axes[b] = b, a
    return P.permute(input, tuple(axes))


swapaxes = synonym("swapaxes", transpose)
swapdims = synonym("swapdims", transpose)


@operator
def t(input: Tensor) -> Tensor:
    """The transpose of a matrix."""
    if input.ndim > 2:
        raise ShapeError(f"expected at most 2 dims, not shape {list(input.shape)}; use .mT or .transpose()")
    return P.permute(input, (-1, -2)[: input.ndim])


def _matrix_transpose(self: Tensor) -> Tensor:
    """A view with the last two axes swapped."""
    if self._data.ndim == 1:
        raise ShapeError(f"mT needs a matrix or a batch of them, not shape {list(self.shape)}")
    return transpose(self, -1, -2) if self._data.ndim else P.permute(self, ())


def _reversed_axes(self: Tensor) -> Tensor:
    """A view with the axes reversed."""
    return t(self) if self._data.ndim == 2 else P.permute(self, tuple(range(-1, -1 - self.ndim, -1)))


expose("mT", property(_matrix_transpose))
expose("T", property(_reversed_axes))


@operator
def movedim(input: Tensor, source: Axes, destination: Axes) -> Tensor:
    """A view with some axes moved, and the rest in their order."""
    moved, places = each_axis(source, input.ndim), each_axis(destination, input.ndim)
    if len(moved) != len(places):
        raise ArgumentError(f"source {source} and destination {destination} must have the same length")
    rest = (axis for axis in range(-input.ndim, 0) if axis not in moved)
    arriving = dict(zip(places, moved, strict=True))
    return P.permute(input, tuple([arriving.get(place) or next(rest) for place in range(-input.ndim, 0)]))


moveaxis = synonym("moveaxis", movedim)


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


def tensor_list(tensors: Any) -> list[Tensor]:
    if not isinstance(tensors, (tuple, list)) or not all(isinstance(x, Tensor) for x in tensors):
        raise ArgumentTypeError("expected a list or tuple of tensors; convert other values with wb.tensor()")
    if not tensors:
        raise ArgumentError("expected at least one tensor")
    return list(tensors)


@function
def broadcast_tensors(*tensors: Tensors) -> tuple[Tensor, ...]:
    """Views of the tensors, expanded to their common shape."""
    parts = tensor_list(unpack(tensors)) if tensors else []
    shape = broadcast(*[x._data.shape for x in parts])
    return tuple(x.expand(shape) for x in parts)


def _each(tensors: Sequence[Any], change: Callable[[Tensor], Tensor]) -> Any:
    if len(tensors) == 1 and isinstance(tensors[0], Tensor):
        return change(tensors[0])
    return tuple(map(change, tensor_list(unpack(tensors))))


@function
def atleast_1d(*tensors: Tensor | Tensors) -> Any:
    """Each tensor, as a vector if it is 0-d."""
    return _each(tensors, lambda x: x if x.ndim else x[None])


@function
def atleast_2d(*tensors: Tensor | Tensors) -> Any:
    """Each tensor, as a row if it has fewer than two dims."""
    return _each(tensors, lambda x: x if x.ndim > 1 else atleast_1d(x)[None])


@function
def atleast_3d(*tensors: Tensor | Tensors) -> Any:
    """Each tensor, with a last axis added to `atleast_2d` if it has fewer than three dims."""
    return _each(tensors, lambda x: x if x.ndim > 2 else atleast_2d(x)[..., None])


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
    return at(with_axes(input), axis_of(dim, input.ndim), as_int(index, "index"))


@operator
def narrow(input: Tensor, dim: Axis, start: int, length: int) -> Tensor:
    """A view of `length` positions along `dim`."""
    axis = axis_of(dim, with_axes(input).ndim)
    size, start, length = input._data.shape[axis], as_int(start, "start"), as_int(length, "length")
    first = start + size if start < 0 else start
    if first < 0 or length < 0 or first + length > size:
        raise IndexingError(f"start {start} and length {length} are out of range for a dim of size {size}")
    return at(input, axis, (first, first + length, 1))


@method
def unfold(input: Tensor, dimension: Axis, size: int, step: int) -> Tensor:
    """A view of windows of `size` along `dimension`, `step` apart. Their contents become the last axis."""
    axis, x = axis_of(dimension, input.ndim), atleast_1d(input)
    if not 0 <= as_int(size, "size") <= x.shape[axis] or as_int(step, "step") < 1:
        raise ArgumentError(f"windows of {size}, {step} apart, do not fit a dim of size {x.shape[axis]}")
    return P.windows(x.movedim(axis, -1), size, step).movedim(-2, axis - 1) if input.ndim else x[:size]


@operator
def as_strided(input: Tensor, size: Sequence[int], stride: Sequence[int], storage_offset: int | None = None) -> Tensor:
    """A view with any sizes and strides. One with a history must stay within the tensor that `input` is a view of."""
    sizes, strides = as_shape(size), as_ints((stride,), "a stride")
    offset = None if storage_offset is None else as_int(storage_offset, "storage_offset")
    if len(sizes) != len(strides) or min((*strides, offset or 0)) < 0:
        raise ArgumentError(f"each of the sizes {list(sizes)} needs a stride, and no stride or offset may be negative")
    if 0 in sizes:
        return input.reshape(-1)[:0].view(sizes)
    span = 1 + sum((n - 1) * step for n, step in zip(sizes, strides, strict=True))
    rest, start = in_memory_order(input), 0
    if offset is not None or rest is None or span > len(rest):
        base = base_of(input)
        rest = in_memory_order(base) if base.dtype is input.dtype else None
        # No guard sees a tensor's place in its base, and reading it keeps a compiled function from replaying.
        if input._wrapped and base is input:  # Under a transform, each example is a storage of its own.
            start = offset or 0
        else:
            place = input.storage_offset()
            start = (place if offset is None else offset) - base.storage_offset()
    if (rest is None or not 0 <= start <= len(rest) - span) and not (input.requires_grad or input._wrapped):
        place = input.storage_offset() if offset is None else offset
        if (place + span) * input.itemsize <= input.untyped_storage().nbytes():
            return input.new_empty(0).set_(input.untyped_storage(), place, sizes, strides)
    if rest is None:
        raise ShapeError("the tensor has gaps in its memory, and is not a view of one without; use .contiguous()")
    return P.restrided(rest, sizes, strides, start)
