"""Joining and splitting."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

from .. import _primitives as P
from .._autograd.in_place import plain_keys
from .._base.errors import ArgumentError, ShapeError
from .._core import layout
from .._core.layout import as_int, as_ints, axis_of
from .._core.node import Node, edge_of
from .._core.tensor import Axis, Shape, Tensor, Tensors, alias
from .._dispatch import keys as K
from .._dispatch import local
from .promotion import cast, common_dtype
from .registry import function, operator, plain_method, synonym
from .views import at, atleast_1d, atleast_2d, atleast_3d, tensor_list, unsqueeze, with_axes

_MANY = 128  # Tensors in a list. With more, an operator has no plan.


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


concat = synonym("concat", cat)
concatenate = synonym("concatenate", cat)


def _unbound_gradient(node: Node, grads: list[Any], needed: list[bool]) -> tuple[Tensor, ...]:
    return unbind(grads[0], *node.saved)


@function
def stack(tensors: Tensors, dim: int = 0) -> Tensor:
    """Join tensors of one shape along a new axis."""
    first, *rest = tensor_list(tensors)
    for x in rest:
        if x._data.shape != first._data.shape:
            raise ShapeError(f"the tensors must have one shape, not {list(first.shape)} and {list(x.shape)}")
    shape = first._data.shape
    place = axis_of(dim, len(shape) + 1) + len(shape) + 1
    if len(rest) >= _MANY and plain_keys(tensors) in (K.CPU | K.AUTOGRAD, K.CUDA | K.AUTOGRAD):
        # One backward step takes the gradient apart, in place of a view and a step for each.
        out = local.run(local.get().but(record_from=local.NEVER), stack, tensors, dim)
        edges = [edge_of(x) if x._keys & K.AUTOGRAD else None for x in tensors]
        Node("stack", _unbound_gradient, edges, (place,), [(out._data.shape, out.dtype)]).adopt(out := alias(out))
        return out
    if place == len(shape):
        return cat([unsqueeze(x, dim) for x in tensors], dim)
    return P.view(cat(tensors, place), (*shape[:place], len(tensors), *shape[place:]))  # It spares a view of each.


@function
def hstack(tensors: Tensors) -> Tensor:
    """Join vectors end to end, or anything larger along its second axis."""
    parts = atleast_1d(tensors)
    return cat(parts, int(parts[0].ndim > 1))


@function
def vstack(tensors: Tensors) -> Tensor:
    """Join along the first axis. A vector is a row."""
    return cat(atleast_2d(tensors))


row_stack = synonym("row_stack", vstack)


@function
def dstack(tensors: Tensors) -> Tensor:
    """Join along the third axis."""
    return cat(atleast_3d(tensors), 2)


@function
def column_stack(tensors: Tensors) -> Tensor:
    """Join along the second axis. A vector is a column."""
    return cat([x if x.ndim > 1 else x.reshape(x.numel(), 1) for x in tensor_list(tensors)], 1)


def _join_gradients(node: Node, grads: list[Any], needed: list[bool]) -> list[Tensor]:
    join, dim = node.saved
    like = next(g for g in grads if g is not None)
    return [join([like.new_zeros(spec[0]) if g is None else g for g, spec in zip(grads, node.specs, strict=True)], dim)]


def _pieces(whole: Tensor, parts: list[Tensor], join: Any, dim: int) -> tuple[Tensor, ...]:
    """Views that cover a tensor share one backward step. Alone, each would make a gradient of the whole's size."""
    if len(parts) > 1 and parts[0]._edge is not None:
        specs = [(part._data.shape, part.dtype) for part in parts]
        node = Node("split", _join_gradients, [edge_of(whole)], (join, dim), specs)
        for number, part in enumerate(parts):
            node.adopt(part, number)
    return tuple(parts)


@operator
def split(tensor: Tensor, split_size_or_sections: Shape, dim: Axis = 0) -> tuple[Tensor, ...]:
    """Views of consecutive pieces along `dim`: of one size, or of each size in a list."""
    axis = axis_of(dim, with_axes(tensor).ndim)
    size = tensor._data.shape[axis]
    if isinstance(split_size_or_sections, (tuple, list)):
        sizes = layout.as_shape(split_size_or_sections)
        if sum(sizes) != size:
            raise ShapeError(f"sizes {list(sizes)} do not add up to {size}, the size of dim {dim}")
    else:
        step = as_int(split_size_or_sections, "the split size")
        if step < (1 if size else 0):
            raise ArgumentError(f"the split size must be positive, not {step}")
        starts = itertools.takewhile(lambda start: start < size, (i * step for i in itertools.count()))  # No pins.
        sizes = tuple(min(step, size - start) for start in starts) or (0,)
    ends = itertools.accumulate(sizes)
    return _pieces(tensor, [at(tensor, axis, (end - n, end, 1)) for n, end in zip(sizes, ends, strict=True)], cat, axis)


split_with_sizes = synonym("split_with_sizes", split)


@operator
def chunk(input: Tensor, chunks: int, dim: Axis = 0) -> tuple[Tensor, ...]:
    """At most `chunks` views of equal size along `dim`. The last may be smaller."""
    if chunks < 1:
        raise ArgumentError(f"chunks must be positive, not {chunks}")
    size = with_axes(input).size(dim)
    return split(input, -(-size // chunks) if size else [0] * chunks, dim)


@operator
def unbind(input: Tensor, dim: Axis = 0) -> tuple[Tensor, ...]:
    """A view of each position along `dim`."""
    axis = axis_of(dim, with_axes(input).ndim)
    return _pieces(input, [at(input, axis, i) for i in range(input._data.shape[axis])], stack, axis)


@plain_method
def __iter__(self: Tensor) -> Iterator[Tensor]:
    if len(self) and self.requires_grad:
        return iter(unbind(self))
    return (at(self, -self.ndim, i) for i in range(len(self)))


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
    axis = axis_of(dim, input.ndim)
    parts = [at(input, axis, (start, stop, 1)) for start, stop in edges]
    overlap = sum(part._data.shape[axis] for part in parts) != size  # The positions go backwards somewhere.
    return tuple(parts) if overlap else _pieces(input, parts, cat, axis)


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


unsafe_chunk, unsafe_split = synonym("unsafe_chunk", chunk), synonym("unsafe_split", split)
unsafe_split_with_sizes = synonym("unsafe_split_with_sizes", split)
