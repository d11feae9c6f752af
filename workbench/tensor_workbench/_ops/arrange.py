"""Joining, splitting, repeating and laying out, in terms of the basic views."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

from .. import _primitives as P
from .._base import dtypes
from .._base.errors import ArgumentError, IndexingError, ShapeError
from .._core import device as devices
from .._core.layout import as_int, as_ints, as_shape, axis_of, broadcast, each_axis, unpack, with_size
from .._core.tensor import Axes, Axis, DType, Operand, Shape, Tensor, Tensors
from .creation import finished, linspace, ones
from .promotion import as_index, as_operand, cast, common_dtype
from .registry import function, method, operator
from .search import searchsorted
from .shape import at, cat, stack, tensor_list


@operator
def ravel(input: Tensor) -> Tensor:
    """The elements as one contiguous vector."""
    return input.contiguous().view(input.numel())


@method
def reshape_as(input: Tensor, other: Tensor) -> Tensor:
    """`reshape` to the shape of `other`."""
    return input.reshape(other.shape)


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


@function
def hstack(tensors: Tensors) -> Tensor:
    """Join vectors end to end, or anything larger along its second axis."""
    parts = atleast_1d(tensors)
    return cat(parts, int(parts[0].ndim > 1))


@function
def vstack(tensors: Tensors) -> Tensor:
    """Join along the first axis. A vector is a row."""
    return cat(atleast_2d(tensors))


@function
def dstack(tensors: Tensors) -> Tensor:
    """Join along the third axis."""
    return cat(atleast_3d(tensors), 2)


@function
def column_stack(tensors: Tensors) -> Tensor:
    """Join along the second axis. A vector is a column."""
    return cat([x if x.ndim > 1 else x.reshape(x.numel(), 1) for x in tensor_list(tensors)], 1)


@operator
def tensor_split(input: Tensor, indices_or_sections: Shape, dim: Axis = 0) -> tuple[Tensor, ...]:
    """Views along `dim`: a number of nearly equal ones, or those between the given positions."""
    if not input.ndim:
        raise ShapeError("a 0-d tensor cannot be split")
    size = input.size(dim)
    cuts = indices_or_sections.tolist() if isinstance(indices_or_sections, Tensor) else indices_or_sections
    if not isinstance(cuts, (tuple, list)):
        if as_int(cuts, "the number of sections") < 1:
            raise ArgumentError(f"the number of sections must be positive, not {cuts}")
        cuts = [i * (size // cuts) + min(i, size % cuts) for i in range(1, cuts)]
    edges = itertools.pairwise((0, *as_ints((cuts,), "a position"), size))
    return tuple(at(input, axis_of(dim, input.ndim), (start, stop, 1)) for start, stop in edges)


def _even_split(name: str, axis: int, word: str) -> Any:
    def split(input: Tensor, indices_or_sections: Shape) -> tuple[Tensor, ...]:
        parts = tensor_split(input, indices_or_sections, 0 if input.ndim == 1 == axis else axis)
        if isinstance(indices_or_sections, int) and parts[0].shape != parts[-1].shape:
            raise ShapeError(f"shape {list(input.shape)} has no {len(parts)} equal parts; use tensor_split")
        return parts

    split.__name__, split.__qualname__, split.__doc__ = name, name, f"`tensor_split` along the {word} axis, evenly."
    return operator(split)


vsplit, hsplit = _even_split("vsplit", 0, "first"), _even_split("hsplit", 1, "second")
dsplit = _even_split("dsplit", 2, "third")


@operator
def tile(input: Tensor, *counts: Shape, dims: Shape = None) -> Tensor:
    """`repeat`, with 1 for the leading axes that are given no count."""
    times = as_shape(unpack(counts) if dims is None else dims)
    return input.repeat(*(1,) * (input.ndim - len(times)), *times) if times else input.clone()


@operator
def repeat_interleave(
    input: Tensor, repeats: Operand | None = None, dim: Axis = None, *, output_size: int | None = None
) -> Tensor:
    """Repeat each slice along `dim`, or each element, where it stands. Alone, counts repeat their own positions."""
    if repeats is None:
        input, repeats = P.iota((input.numel(),), input.device).to(input.dtype), input
    x = input.flatten() if dim is None or not input.ndim else input
    axis = axis_of(dim or 0, x.ndim)
    size = x.shape[axis]
    if not isinstance(repeats, Tensor):
        (times,) = as_shape(repeats)
        if output_size not in (None, size * times):
            raise ShapeError(f"output_size must be {size * times}, not {output_size}")
        spread = x.unsqueeze(axis)
        return P.compact(spread.expand(with_size(spread.shape, axis, times))).flatten(axis - 1, axis)
    if repeats.ndim > 1 or repeats.numel() not in (1, size):
        raise ShapeError(f"repeats must be one count, or one for each of {size} slices")
    ends = as_index(repeats).expand(size).cumsum(0)
    if output_size is None:
        if (repeats < 0).any():
            raise ArgumentError("repeats must not be negative")
        output_size = int(ends[-1]) if size else 0
    return x.index_select(axis, searchsorted(ends, P.iota(as_shape(output_size), x.device), right=True))


@operator
def roll(input: Tensor, shifts: Shape, dims: Axes = None) -> Tensor:
    """Shift along `dims`, or in the flattened tensor. What leaves one end enters at the other."""
    steps = as_ints((shifts,), "a shift")
    flat = dims is None or (isinstance(dims, (tuple, list)) and not dims)
    x, axes = (input.flatten(), [0]) if flat else (input, dims if isinstance(dims, (tuple, list)) else [dims])
    if not x.ndim:
        raise IndexingError("a 0-d tensor has no dim to roll along")
    if len(steps) != len(axes):
        raise ArgumentError(f"shifts {list(steps)} need as many dims, not {dims}")
    for step, dim in zip(steps, axes, strict=True):
        x = cat(tensor_split(x, [-step % (x.size(dim) or 1)], dim)[::-1], dim)
    return x.view(input.shape)


@operator
def rot90(input: Tensor, k: int = 1, dims: Axes = (0, 1)) -> Tensor:
    """Turn `k` quarters, from the first of two dims towards the second."""
    axes = each_axis(dims, input.ndim)
    if len(axes) != 2:
        raise ArgumentError(f"a rotation needs two dims, not {dims}")
    flipped = input.flip(((), axes[1:], axes, axes[:1])[as_int(k, "k") % 4])
    return flipped.transpose(*axes) if k % 2 else flipped


@operator
def fliplr(input: Tensor) -> Tensor:
    """Reverse the second axis."""
    return input.flip(1)


@operator
def flipud(input: Tensor) -> Tensor:
    """Reverse the first axis."""
    return input.flip(0)


@method
def unfold(input: Tensor, dimension: Axis, size: int, step: int) -> Tensor:
    """A view of windows of `size` along `dimension`, `step` apart. Their contents become the last axis."""
    axis, x = axis_of(dimension, input.ndim), atleast_1d(input)
    if not 0 <= as_int(size, "size") <= x.shape[axis] or as_int(step, "step") < 1:
        raise ArgumentError(f"windows of {size}, {step} apart, do not fit a dim of size {x.shape[axis]}")
    return P.windows(x.movedim(axis, -1), size, step).movedim(-2, axis - 1) if input.ndim else x[:size]


@operator
def diag_embed(input: Tensor, offset: int = 0, dim1: Axis = -2, dim2: Axis = -1) -> Tensor:
    """Matrices, in `dim1` and `dim2`, that have the last axis on a diagonal and zeros elsewhere."""
    x = atleast_1d(input)
    size = x.shape[-1] + abs(offset)
    matrices = x.new_zeros(()).expand(*x.shape[:-1], size, size).diagonal_scatter(x, offset, -2, -1)
    return matrices.movedim((-2, -1), (dim1, dim2))


@operator
def diag(input: Tensor, diagonal: int = 0) -> Tensor:
    """A diagonal of a matrix, or the matrix that has a vector on that diagonal."""
    if input.ndim not in (1, 2):
        raise ShapeError(f"expected a vector or a matrix, not shape {list(input.shape)}; use diagonal or diag_embed")
    return diag_embed(input, diagonal) if input.ndim == 1 else P.compact(input.diagonal(diagonal))


@operator
def diagflat(input: Tensor, offset: int = 0) -> Tensor:
    """The matrix that has all the elements on a diagonal."""
    return diag_embed(input.flatten(), offset)


@function
def meshgrid(*tensors: Tensor | Tensors, indexing: str | None = None) -> tuple[Tensor, ...]:
    """A grid of coordinates for each vector. With `indexing="xy"` the first two axes are swapped."""
    vectors = tensor_list(unpack(tensors))
    if indexing not in (None, "ij", "xy"):
        raise ArgumentError(f"indexing must be 'ij' or 'xy', not {indexing!r}")
    if any(x.ndim > 1 for x in vectors):
        raise ShapeError(f"expected vectors, not shapes {[list(x.shape) for x in vectors]}")
    grids = broadcast_tensors([x.reshape(x.numel(), *[1] * (len(vectors) - i)) for i, x in enumerate(vectors, 1)])
    return tuple(x.transpose(0, 1) for x in grids) if indexing == "xy" and grids[1:] else grids


@function
def cartesian_prod(*tensors: Tensor | Tensors) -> Tensor:
    """A row for each way to take one element from each vector."""
    return stack([x.flatten() for x in meshgrid(*tensors)], 1).squeeze(1)


@function
def combinations(input: Tensor, r: int = 2, with_replacement: bool = False) -> Tensor:
    """A row for each choice of `r` elements of a vector."""
    if input.ndim != 1 or as_int(r, "r") < 1:
        raise ArgumentError(f"expected a vector and a positive r, not shape {list(input.shape)} and {r}")
    places = cartesian_prod(*[P.iota(input._data.shape, devices.CPU)] * r).view(-1, r)
    return input[places[(places.diff() >= (not with_replacement)).all(1)].to(input.device)]


@function
def unravel_index(indices: Tensor, shape: Shape) -> tuple[Tensor, ...]:
    """Positions in a flattened tensor, as an index for each of its axes."""
    sizes = as_shape(shape)
    return tuple(as_index(indices) // math.prod(sizes[axis + 1 :]) % size for axis, size in enumerate(sizes))


@function
def block_diag(*tensors: Tensors) -> Tensor:
    """The matrices along the diagonal of one, with zeros elsewhere."""
    if not tensors:
        return ones(1, 0)
    blocks, rows, left = atleast_2d(tensor_list(tensors)), [], 0
    if any(x.ndim > 2 for x in blocks):
        raise ShapeError(f"expected matrices, not shapes {[list(x.shape) for x in blocks]}")
    width = sum(x.shape[1] for x in blocks)
    for x in blocks:
        rows.append(x.new_zeros(()).expand(len(x), width).slice_scatter(x, 1, left, left + x.shape[1]))
        left += x.shape[1]
    return cat(rows)


def _triangle(name: str, word: str) -> Any:
    def indices(
        row: int, col: int, offset: int = 0, *, dtype: DType | None = None, device: Any = None, layout: Any = None
    ) -> Tensor:
        mask = getattr(ones(row, col, dtype=dtypes.bool, device=device, layout=layout), name)(offset)
        return cast(P.nonzero(mask).mT.contiguous(), dtypes.resolve(dtype, dtypes.int64))

    indices.__name__ = indices.__qualname__ = f"{name}_indices"
    indices.__doc__ = f"The rows, then the columns, of the {word} triangle of a matrix."
    return function(indices)


tril_indices, triu_indices = _triangle("tril", "lower"), _triangle("triu", "upper")


@function
def logspace(
    start: Operand,
    end: Operand,
    steps: int,
    base: float = 10.0,
    *,
    dtype: DType | None = None,
    layout: Any = None,
    device: Any = None,
    requires_grad: bool = False,
) -> Tensor:
    """`base` to the power of `linspace(start, end, steps)`."""
    ends = [as_operand(start), as_operand(end)]
    dtype = dtypes.resolve(dtype, dtypes.default.to_complex() if common_dtype(ends).is_complex else None)
    if dtype._category < dtypes.FLOATING:
        ends = [x.trunc() if isinstance(x, Tensor) else int(x) for x in ends]
    exponents = linspace(ends[0], ends[1], steps, dtype=dtypes.promote_types(dtype, dtypes.float64), device=device)
    return finished(cast(base**exponents, dtype), requires_grad, layout)


@method
def sum_to_size(input: Tensor, *size: Shape) -> Tensor:
    """Undo broadcasting: sum over the axes along which `size` would be expanded to this tensor's shape."""
    shape = as_shape(unpack(size))
    if broadcast(shape, input.shape) != input.shape:
        raise ShapeError(f"shape {list(shape)} does not expand to {list(input.shape)}")
    padded = (1,) * (input.ndim - len(shape)) + shape
    axes = [axis for axis, n in enumerate(padded) if n != input.shape[axis]]
    return (input.sum(axes, True) if axes else input).reshape(shape)
