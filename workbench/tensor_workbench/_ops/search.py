"""Searching and sets."""

from __future__ import annotations

import math
from typing import Any

from .. import _primitives as P
from .._base import dtypes
from .._base.errors import ArgumentError, ShapeError
from .._core.tensor import Axis, Operand, Tensor
from .complex_numbers import view_as_real
from .joining import cat
from .promotion import cast, require, tensor_pair
from .reductions import ValuesIndices, in_pieces
from .registry import function, operator, stage


@operator
def argwhere(input: Tensor) -> Tensor:
    """A row of indices for each nonzero element."""
    return P.nonzero(input)


@function
def searchsorted(
    sorted_sequence: Tensor,
    input: Operand,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    """Where each value would go in the sorted last axis: before its equals, or after them if `right`."""
    if side not in (None, "right", "right" if right else "left"):
        raise ArgumentError(f"side must be 'left' or 'right' and agree with right={right}, not {side!r}")
    rows, values = tensor_pair(sorted_sequence.detach(), input)
    shape = values.shape
    if not rows.ndim or (rows.ndim > 1 and rows.shape[:-1] != shape[:-1]):
        raise ShapeError(f"shapes {list(rows.shape)} and {list(shape)} must match except on the last dim")
    if sorter is not None:
        if sorter.shape != rows.shape:
            raise ShapeError(f"a sorter of shape {list(sorter.shape)} does not fit shape {list(rows.shape)}")
        rows = rows.gather(-1, sorter)
    values = values.reshape(values.numel()) if rows.ndim == 1 else values
    require(rows.dtype, dtypes.BOOLEAN, dtypes.FLOATING, "complex numbers have no order")
    found = P.search(rows, values.detach(), bool(right or side == "right"))
    return cast(found.view(shape), dtypes.int32 if out_int32 else dtypes.int64)


@function
def bucketize(input: Operand, boundaries: Tensor, *, out_int32: bool = False, right: bool = False) -> Tensor:
    """The number of the bucket, between sorted boundaries, in which each value lies."""
    if boundaries.ndim != 1:
        raise ShapeError(f"the boundaries must be a vector, not of shape {list(boundaries.shape)}")
    return searchsorted(boundaries, input, out_int32=out_int32, right=right)


@function
def isin(elements: Operand, test_elements: Operand, *, assume_unique: bool = False, invert: bool = False) -> Tensor:
    """Whether each element is among the test elements. `assume_unique` is a hint."""
    x, known = tensor_pair(elements, test_elements)
    known = known.flatten()
    if len(known) < 8 or known.is_complex():
        found = (x.unsqueeze(-1) == known).any(-1)
    else:
        known = known.sort(stable=True).values
        found = known[searchsorted(known, x).clamp(max=len(known) - 1)] == x
    return ~found if invert else found


@stage
def _runs(x: Tensor, dim: Axis, sort: bool) -> tuple[Tensor, Tensor | None, Tensor]:
    """The slices, any order that sorts them, and in that order whether each starts a run of equals."""
    rows = x.flatten() if dim is None else x.movedim(dim, 0)
    keys, order = rows.detach().reshape(rows.shape[0], math.prod(rows.shape[1:])), None
    if sort and keys.shape[1]:
        for column in reversed((view_as_real(keys).flatten(1) if keys.is_complex() else keys).unbind(1)):
            order = column.argsort(stable=True) if order is None else order[column[order].argsort(stable=True)]
    keys = keys if order is None else keys.index_select(0, order)
    differs = keys[1:] != keys[:-1]
    first = keys.new_ones(min(keys.shape[0], 1), dtype=dtypes.bool)
    return rows, order, cat([first, differs[:, 0] if keys.shape[1] == 1 else differs.any(1)])


@stage
def _of_runs(
    rows: Tensor, order: Tensor | None, new: Tensor, places: Tensor, dim: int, inverse: Any, counts: bool
) -> tuple[Tensor, ...]:
    """`inverse` is the shape for that result, if it is wanted."""
    starts = places.view(places.shape[0])
    results = [rows.index_select(0, starts if order is None else order.gather(0, starts)).movedim(0, dim)]
    if inverse is not None:
        runs = new.cumsum(0) - 1
        results.append((runs if order is None else runs.scatter(0, order, runs)).view(inverse))
    if counts:
        results.append(starts.diff(append=starts.new_full((1,), new.shape[0])))
    return tuple(results)


def _distinct(x: Tensor, dim: Axis, sort: bool, return_inverse: bool, return_counts: bool) -> Any:
    rows, order, new = _runs(x, dim, sort)
    inverse = (x if dim is None else new)._data.shape if return_inverse else None
    results = _of_runs(rows, order, new, P.nonzero(new), dim or 0, inverse, bool(return_counts))
    return results if results[1:] else results[0]


@operator
def unique(
    input: Tensor, sorted: bool = True, return_inverse: bool = False, return_counts: bool = False, dim: Axis = None
) -> Any:
    """The distinct elements, or slices along `dim`, in order; and if asked, each one's number and their counts."""
    return _distinct(input, dim, True, return_inverse, return_counts)


@operator
def unique_consecutive(
    input: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: Axis = None
) -> Any:
    """As `unique`, but only neighbours are merged."""
    return _distinct(input, dim, False, return_inverse, return_counts)


def _last_of_commonest(rows: Tensor) -> Tensor:
    ordered, places = rows.sort(stable=True)
    equal_before = P.iota(rows._data.shape[-1:], rows.device) - searchsorted(ordered, ordered)
    return places.gather(-1, equal_before.argmax(-1, True))


@operator
def mode(input: Tensor, dim: Axis = -1, keepdim: bool = False) -> ValuesIndices:
    """The commonest value along `dim`, the smallest of them in a tie, and the last place where it is."""
    rows = (input.movedim(dim, -1) if input.ndim else input.view(1)).detach()
    longest = max(range(rows.ndim - 1), key=rows.size, default=None)
    found = [_last_of_commonest(piece) for piece in ((rows,) if longest is None else in_pieces(rows, longest))]
    indices = cat(found, longest) if found[1:] else found[0]
    indices = indices.movedim(-1, dim) if input.ndim else indices.view(())
    values = input.gather(dim, indices)
    return ValuesIndices(values, indices) if keepdim else ValuesIndices(values.squeeze(dim), indices.squeeze(dim))
