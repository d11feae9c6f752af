"""Copies that repeat, reverse or combine elements."""

from __future__ import annotations

from collections.abc import Sequence

from .. import _primitives as P
from .._base.errors import ArgumentError, IndexingError, ShapeError
from .._core import device as devices
from .._core import layout
from .._core.layout import as_int, as_ints, as_shape, axis_of, each_axis, unpack, with_size
from .._core.tensor import Axes, Axis, Operand, Shape, Tensor, Tensors
from .checks import check
from .joining import cat, stack, tensor_split
from .promotion import as_index
from .registry import function, method, operator
from .search import searchsorted
from .views import broadcast_tensors, tensor_list, view, with_axes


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
    check(repeats >= 0, "repeats must not be negative")
    if output_size is None:
        output_size = int(ends[-1]) if size else 0
    else:
        check(ends[-1] == output_size if size else not output_size, "output_size must be the sum of the repeats")
    return x.index_select(axis, searchsorted(ends, P.iota(as_shape(output_size), x.device), right=True))


@operator
def flip(input: Tensor, *axes: Axes, dims: Axes = None) -> Tensor:
    """A copy with the order along `dims` reversed."""
    chosen = each_axis(unpack(axes) if dims is None else dims, input.ndim)
    return P.flip(input, chosen) if input.ndim else P.clone(input)


@operator
def fliplr(input: Tensor) -> Tensor:
    """Reverse the second axis."""
    return input.flip(1)


@operator
def flipud(input: Tensor) -> Tensor:
    """Reverse the first axis."""
    return with_axes(input).flip(0)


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
    every, step = P.iota(input._data.shape, devices.CPU), int(not with_replacement)
    columns = [every]
    for left in reversed(range(r - 1)):  # Extend only the choices that can be completed.
        fits = (every >= columns[-1][:, None] + step) & (every < len(every) - left * step)
        rows, following = fits.nonzero().unbind(1)
        columns = [*(column[rows] for column in columns), following]
    return input[stack(columns, 1).to(input.device)]
