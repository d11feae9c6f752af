"""Indexing and assignment. Every advanced form becomes one gather or one scatter."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from .. import _primitives as P
from .._autograd.by_index import Scatter, gathered
from .._autograd.in_place import LARGE, each_slab, plain_keys
from .._autograd.write import write
from .._base import dtypes
from .._base.errors import ArgumentError, IndexingError, ShapeError, type_name
from .._core.layout import as_int, broadcast, is_int
from .._core.tensor import Index, Operand, Tensor, Tensors, base_of
from .._dispatch import keys as K
from .creation import tensor
from .mirrors import Mirror
from .promotion import as_fill, as_operand, cast
from .registry import method, scattering, stage
from .views import ALL, at

_reversed = Mirror(P.flip)


def as_entries(index: Any) -> tuple[Any, ...]:
    """An index as a tuple. A short list that holds sequences or slices counts as one, as in PyTorch."""
    if isinstance(index, list) and len(index) < 32:
        nested = (slice, list, tuple, np.ndarray, type(None), type(...))
        if any(isinstance(i, nested) or (isinstance(i, Tensor) and i.ndim) for i in index):
            return tuple(index)
    return index if isinstance(index, tuple) else (index,)


def _entry(i: Any, x: Tensor) -> Any:
    if is_int(i) or i is None or i is ...:
        return i
    if type(i) is slice:
        start, stop, step = (
            n if n is None or type(n) is int else as_int(n, "a slice") for n in (i.start, i.stop, i.step)
        )
        if step == 0:
            raise ArgumentError("a slice's step must not be zero")
        return start, stop, step or 1
    if not isinstance(i, Tensor):
        if isinstance(i, (bool, np.bool_, list, tuple, range, np.ndarray)):
            i = tensor(i, device=x.device)
            i = i if i.numel() or i.dtype is dtypes.bool else i.long()
        elif hasattr(i, "__index__"):
            return as_int(i, "an index")
        else:
            raise IndexingError(f"an index must be an integer, a slice, None, ... or a tensor, not {type_name(i)}")
    if i.dtype._category > dtypes.INTEGER:
        raise IndexingError(f"a tensor used as an index must hold integers or bools, not {i.dtype}; use .long()")
    i = i.to(x.device) if x.is_cuda and i.is_cpu else i
    return cast(i, dtypes.bool if i.dtype in (dtypes.bool, dtypes.uint8) else dtypes.int64)


def index_width(entry: Any) -> int:
    """How many axes an entry consumes."""
    if entry is None or entry is ...:
        return 0
    return entry.ndim if isinstance(entry, Tensor) and entry.dtype is dtypes.bool else 1


def _basic(x: Tensor, index: Any) -> tuple[Tensor, dict[int, Tensor]]:
    """Apply the basic part of an index. Returns that view, and the index tensors by their first axis in it."""
    entries = [_entry(i, x) for i in as_entries(index)]
    spare = x._data.ndim - sum(map(index_width, entries))
    if spare < 0:
        raise IndexingError(f"too many indices for a tensor of shape {list(x.shape)}")
    basic: list[Any] = []
    new: list[Any]
    advanced: dict[int, Tensor] = {}
    axis, backwards = 0, []
    for entry in (*entries, ...):
        if entry is ...:
            new, spare = [ALL] * spare, 0
        elif isinstance(entry, Tensor):
            advanced[axis] = entry
            new = [ALL] * index_width(entry) or [None]
        elif type(entry) is tuple and entry[2] < 0:
            chosen = range(x._data.shape[sum(i is not None for i in basic)])[slice(*entry)][::-1]
            new = [(chosen.start, chosen.stop, chosen.step) if chosen else (0, 0, 1)]
            backwards.append(axis)
        else:
            new = [entry]
        basic += new
        axis += 0 if is_int(entry) else len(new)
    view = x if advanced and all(entry is ALL for entry in basic) else P.subview(x, tuple(basic))
    if backwards:
        view = _reversed(view, tuple(axis - view.ndim for axis in backwards))
    for axis, mask in advanced.items():
        covered = view._data.shape[axis : axis + mask.ndim]
        if mask.dtype is dtypes.bool and mask._data.shape != covered:
            raise IndexingError(f"a mask of shape {list(mask.shape)} does not match the indexed shape {list(covered)}")
    return view, advanced


class _Selection:
    """Index tensors as one index along one axis of a rearranged tensor."""

    def __init__(self, x: Tensor, advanced: dict[int, Tensor]) -> None:
        sizes = x._data.shape
        indices: dict[int, Tensor] = {}  # By axis. A mask's axes share one index, which runs over them all.
        for axis, index in advanced.items():
            width = index_width(index) or 1
            index = P.nonzero(index.flatten()).squeeze(1) if index.dtype is dtypes.bool else index
            indices.update(dict.fromkeys(range(axis, axis + width), index))
        rest = [axis for axis in range(x.ndim) if axis not in indices]
        # The result's axes stay in place if the index tensors are adjacent. A 0-d one counts as an integer.
        places = {sum(r < axis for r in rest) for axis, index in indices.items() if index.ndim}
        place = places.pop() if len(places) == 1 else 0
        self.order = [*rest[:place], *indices, *rest[place:]]
        try:
            picked = broadcast(*[index._data.shape for index in indices.values()])
        except ShapeError as error:
            raise IndexingError(f"the index tensors do not match: {error}") from None
        flat: Any = None
        for axis, given in advanced.items():
            size = math.prod(sizes[axis : axis + (index_width(given) or 1)])
            index = indices[axis] if given.dtype is dtypes.bool else P.wrap_index(given, size)
            flat = index if flat is None else flat * size + index
        before, after = [sizes[axis] for axis in rest[:place]], [sizes[axis] for axis in rest[place:]]
        self.moved = x if self.order == sorted(self.order) else x.permute(self.order)
        self.index = flat.reshape(*[1] * place, math.prod(picked), *[1] * len(after))
        self.axis, self.shape = -1 - len(after), (*before, *picked, *after)
        self.flat_shape = (*before, math.prod(picked), *after)

    def get(self) -> Tensor:
        return gathered(self.moved, self.index, self.axis).reshape(self.shape)

    def put(self, whole: Tensor, value: Tensor, mode: str) -> Scatter:
        source = _fitted(value, self.shape).reshape(self.flat_shape)
        return Scatter(whole, self.moved, self.index, source, self.axis, mode, lambda out: self._restored(out, whole))

    def _restored(self, result: Tensor, whole: Tensor) -> Tensor:
        order = [self.order.index(axis) for axis in range(len(self.order))]
        return result.reshape(self.moved.shape).permute(order).reshape(whole.shape)


def _fitted(value: Tensor, shape: tuple[int, ...]) -> Tensor:
    extra = value.ndim - len(shape)
    if extra > 0 and math.prod(value.shape[:extra]) == 1:
        value = value.view(value.shape[extra:])
    if value.ndim > len(shape) or any(n not in (1, m) for n, m in zip(value.shape[::-1], shape[::-1], strict=False)):
        raise ShapeError(f"a value of shape {list(value.shape)} does not fit the indexed shape {list(shape)}")
    return value if value._data.shape == shape else value.expand(shape)


def as_value(value: Any, like: Tensor) -> Tensor:
    if isinstance(value, (list, tuple)):
        return tensor(value, dtype=like.dtype, device=like.device)
    value = as_operand(value)
    if isinstance(value, Tensor):
        return value.to(like.device, like.dtype)
    return P.full(as_fill(value, dtypes.for_computing(like.dtype)), like.dtype, (), like.device)


class _Filling(NamedTuple):
    """One value under a mask needs no positions, so it works where shapes must not depend on data."""

    whole: Tensor
    view: Tensor
    mask: Tensor
    value: Tensor

    def result(self) -> Tensor:
        return self.view.masked_fill(self.mask, self.value).view(self.whole.shape)

    def store(self) -> None:
        self.view.masked_fill_(self.mask, self.value)


def _assignment(whole: Tensor, view: Tensor, advanced: dict[int, Tensor], value: Tensor, mode: str) -> Any:
    (axis, mask), *others = advanced.items()
    # For `.data`, positions tell autograd which elements the write touches.
    lone = mask.dtype is dtypes.bool and not others and not (base_of(view)._is_data and plain_keys(view, mask) == K.CPU)
    if lone and value.numel() == 1 and mode == "set":
        return _Filling(whole, view, mask[(..., *[None] * (view.ndim - axis - mask.ndim))], value.view(()))
    return _Selection(view, advanced).put(whole, value, mode)


@stage
def rows_at(input: Tensor, positions: Tensor, rank: int) -> Tensor:
    """The slices at a column of flat positions in the first `rank` axes."""
    after = input._data.ndim - rank
    return gathered(input, positions.view(positions.shape[0], *[1] * after), -1 - after)


def _masks_rows(x: Tensor, index: Any) -> bool:
    is_mask = type(index) is Tensor and index.dtype is dtypes.bool and not (index._keys ^ x._keys) & K.BACKENDS
    return is_mask and index._data.ndim and index._data.shape == x._data.shape[: index._data.ndim]


@method
def __getitem__(input: Tensor, index: Index) -> Tensor:
    """Integers, slices, None and ... give a view. Tensors, lists and masks give a copy."""
    if type(index) is int and input._data.ndim:
        return at(input, -input._data.ndim, index)
    if _masks_rows(input, index):
        return rows_at(input, P.nonzero(index if (rank := index._data.ndim) == 1 else index.flatten()), rank)
    view, advanced = _basic(input, index)
    return _Selection(view, advanced).get() if advanced else view


@method
def __setitem__(input: Tensor, index: Index, value: Operand) -> None:
    """Write `value`, broadcast, to what the index selects."""
    view, advanced = _basic(input, index)
    value = as_value(value, input)
    if advanced:
        _assignment(view, view, advanced, value, "set").store()
    else:
        write(view, _fitted(value, view._data.shape))


@scattering
def index_put(input: Tensor, indices: Tensors, values: Tensor, accumulate: bool = False) -> Scatter:
    """A copy after `copy[indices] = values`, or `+=` with repeats counted if `accumulate`."""
    view, advanced = _basic(input, tuple(slice(None) if index is None else index for index in indices))
    if not advanced:
        raise IndexingError("indices must hold at least one tensor")
    return _assignment(input, view, advanced, as_value(values, input), "sum" if accumulate else "set")


@method
def copy_(input: Tensor, src: Operand, non_blocking: bool = False) -> Tensor:
    """Overwrite this tensor with `src`, converted and broadcast."""
    converts = isinstance(src, Tensor) and src.ndim and src.dtype is not input.dtype
    if not (converts and input._data.size > LARGE and each_slab(copy_, input, src)):
        write(input, as_value(src, input))
    return input


@method
def fill_(input: Tensor, value: Operand) -> Tensor:
    """Set every element to `value`."""
    return copy_(input, as_fill(value, input.dtype))


@method
def zero_(input: Tensor) -> Tensor:
    """Set every element to zero."""
    return copy_(input, 0)
