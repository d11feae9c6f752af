"""Large writes whose time and memory follow what is written. Tracked or recorded work takes the plain `write`."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from .. import _primitives as P
from .._core.layout import Ints, broadcast, view_strides
from .._core.node import edge_of
from .._core.saved import note_data_write
from .._core.tensor import Tensor, alias, base_of, count_write, storage_of
from .._dispatch import keys as K
from .._dispatch import local
from .._primitives.linear import primitive_of
from .record import primitive_node
from .write import entangled, record_write, require_recordable, write

# In elements. On the CPU a slab stays in the cache, and on a GPU it outlasts its launch.
_SLABS = {K.CPU: 1 << 18, K.CUDA: 1 << 25}
LARGE = 1 << 21


def plain_keys(*values: Any) -> int:
    """The keys with which an operator on these values would run."""
    state = local.get()
    return (K.keys_in(values) | state.added) & state.allowed & ~K.AUTOCAST


def slabs(target: Tensor, *operands: Any) -> Iterator[tuple[int, tuple[Any, ...]]] | None:
    """Pieces in which to overwrite a large tensor, as the position of each one's first element and its index.

    None if the tensor is small or tracked, or if an operand does not fit it or shares its memory.
    """
    shape, size = target._data.shape, _SLABS.get(plain_keys(target, operands))
    if size is None or target._data.size <= max(size, LARGE) or entangled((target,), operands):
        return None
    if broadcast(shape, *[x._data.shape for x in operands if isinstance(x, Tensor)]) != shape:
        return None
    return _cut(shape, size)


def _cut(shape: Ints, size: int) -> Iterator[tuple[int, tuple[Any, ...]]]:
    axis = next(axis for axis in range(len(shape)) if math.prod(shape[axis + 1 :]) <= size)
    inner = math.prod(shape[axis + 1 :])
    for number, outer in enumerate(np.ndindex(shape[:axis])):
        for start in range(0, shape[axis], size // inner):
            yield (number * shape[axis] + start) * inner, (*outer, slice(start, start + size // inner))


def each_slab(assign: Callable[..., Any], target: Tensor, *args: Any, **kwargs: Any) -> bool:
    """Call an elementwise `assign(target, *args, **kwargs)` on pieces, if that saves memory. Returns whether it did."""
    operands = (*args, *kwargs.values())
    if any(isinstance(x, np.ndarray) for x in operands) or (pieces := slabs(target, *operands)) is None:
        return False
    for _, index in pieces:

        def piece(x: Any, index: Any = index) -> Any:
            return x.expand(target.shape)[index] if isinstance(x, Tensor) and x.ndim else x

        assign(target[index], *map(piece, args), **{name: piece(x) for name, x in kwargs.items()})
    return True


def _merged_shape(x: Tensor, rank: int, axis: int) -> Ints:
    shape, first = x._data.shape, rank + axis
    return (*shape[:first], math.prod(shape[first : len(shape) + axis + 1]), *shape[len(shape) + axis + 1 :])


def merged(x: Tensor, rank: int, axis: int) -> Tensor:
    """`x` with `rank` axes, by merging those that end at `axis`."""
    return x if x._data.ndim == rank else x.reshape(_merged_shape(x, rank, axis))


class Scatter(NamedTuple):
    """`P.scatter` on `rows`, a part or another order of `whole`. `restore` makes its result the new whole.

    If `rows` has more axes than `positions`, then several that end at `axis` count as one.
    """

    whole: Tensor
    rows: Tensor
    positions: Tensor
    source: Tensor
    axis: int
    mode: str
    restore: Callable[[Tensor], Tensor]

    def result(self) -> Tensor:
        return self.restore(P.scatter(merged(self.rows, self.positions.ndim, self.axis), *self[2:6]))

    def store(self) -> None:
        """Change `whole` itself."""
        whole, rows, positions, source, axis, mode, _ = self
        keys, shape = plain_keys(whole, positions, source), _merged_shape(rows, positions.ndim, axis)
        if keys & ~K.AUTOGRAD != K.CPU or not (rows is whole or rows._storage is whole._storage is not None):
            return write(whole, self.result())
        if rows.ndim > len(shape) and view_strides(rows._data, shape) is not None:
            rows = rows.view(shape)
        few = positions._data.shape[axis] * 8 < shape[axis] and rows.numel() > 4096
        simple = mode == "set" or (mode == "sum" and rows.itemsize >= 4)  # Half precision needs a wider total.
        if few and simple and (keys == K.CPU or rows.ndim == len(shape)) and not entangled((rows,), self[2:4]):
            _store_scatter(bool(keys & K.AUTOGRAD), rows, *self[2:6])
        else:
            write(whole, self.result())
        if storage_of(whole).lends_data and base_of(whole)._is_data and rows.ndim == len(shape):
            note_data_write(rows, positions, axis)
        return None


def _store_scatter(tracked: bool, rows: Tensor, positions: Tensor, source: Tensor, *how: Any) -> None:
    if tracked:
        require_recordable(rows)
    count_write(rows)
    P.store_scatter(rows, positions, source, *how)
    if tracked:
        edges = [(i, edge_of(x)) for i, x in ((0, rows), (2, source)) if x._keys & K.AUTOGRAD]
        args, out = (rows, positions, source, *how), alias(rows)
        primitive_node(primitive_of(P.scatter), edges, args, out, True).adopt(out)
        record_write(rows, out)
