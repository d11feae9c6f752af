"""Reads and writes by index, whose time and memory follow the elements named and not the whole tensor."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from tensor_workbench_kernels.sizes import rough

from .. import _primitives as P
from .._core.layout import Ints, view_strides
from .._core.node import edge_of
from .._core.saved import note_data_write
from .._core.tensor import Tensor, alias, base_of, count_write, storage_of
from .._dispatch import keys as K
from .._primitives.linear import primitive_of
from .in_place import plain_keys
from .record import primitive_node
from .write import entangled, record_write, require_recordable, write


def _merged_shape(x: Tensor, rank: int, axis: int) -> Ints:
    shape, first = x._data.shape, rank + axis
    return (*shape[:first], math.prod(shape[first : len(shape) + axis + 1]), *shape[len(shape) + axis + 1 :])


def merged(x: Tensor, rank: int, axis: int) -> Tensor:
    """`x` with `rank` axes, by merging those that end at `axis`."""
    return x if x._data.ndim == rank else x.reshape(_merged_shape(x, rank, axis))


def gathered(x: Tensor, positions: Tensor, axis: int) -> Tensor:
    """`P.gather` of `merged(x)`, with no copy of a large tensor whose axes lie in another order."""
    rank, sizes = positions.ndim, x._data.shape
    if x.ndim > rank and x.numel() > 4096 and not x._wrapped:
        shape = _merged_shape(x, rank, axis)
        few = positions._data.shape[axis] * 16 < shape[axis] and view_strides(x._data, shape) is None
        if few and (memory := in_memory_order(x)) is not None:
            first, last, strides = rank + axis, x.ndim + axis, x.stride()
            offsets: Any = sum(
                positions // math.prod(sizes[i + 1 : last + 1]) % sizes[i] * strides[i] for i in range(first, last + 1)
            )
            for i in (*range(first), *range(last + 1, x.ndim)):
                after = rank - 1 - i if i < first else x.ndim - 1 - i
                offsets = offsets + P.iota((sizes[i], *[1] * after), x.device) * strides[i]
            return P.gather(memory, offsets.flatten(), -1).view(offsets.shape)
    return P.gather(merged(x, rank, axis), positions, axis)


def in_memory_order(x: Tensor) -> Tensor | None:
    """The elements as a vector, if they lie with no gaps."""
    ordered = x.permute(sorted(range(x.ndim), key=x.stride, reverse=True))
    return ordered.view(-1) if ordered.is_contiguous() else None


def writes_little(size: int, written: int) -> bool:
    """Whether a scatter into this many elements is quicker in place than as a copy."""
    return rough(size) > max(4096, 8 * rough(written))


def stores_directly(mode: str, itemsize: int) -> bool:
    """Whether `P.store_scatter` can do it. Half precision needs a wider total."""
    return mode == "set" or (mode == "sum" and itemsize >= 4)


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
        rows = merged(self.rows, self.positions.ndim, self.axis)
        return self.restore(P.scatter(rows.to(self.source.dtype), *self[2:6]))

    def is_sparse(self) -> bool:
        """Whether it writes little of a large tensor, whose memory can be changed directly."""
        whole, rows, positions, source, *_ = self
        return (
            plain_keys(whole, positions, source) & ~K.AUTOGRAD in (K.CPU, K.CUDA)
            and (rows is whole or rows._storage is whole._storage is not None)
            and writes_little(whole.numel(), source.numel())
            and not entangled((rows,), (positions, source))
        )

    def store_through(self, combine: Callable[[Tensor, Tensor], Tensor]) -> None:
        """Do an untracked sparse write by `combine(elements, positions)`, on a copy of just the elements named."""
        _, rows, positions, _, axis, *_ = self
        ranked, order = positions.sort(axis)
        steps = P.iota((ranked.shape[axis], *[1] * (-1 - axis)), rows.device)
        firsts = order.scatter(axis, order, ((ranked != ranked.roll(1, axis)) * steps).cummax(axis).values)
        combined = combine(P.gather(rows, ranked, axis), firsts).to(rows.dtype)
        _store_scatter(False, rows, positions, P.gather(combined, firsts, axis), axis, "set")

    def store(self) -> None:
        """Change `whole` itself."""
        whole, rows, positions, source, axis, mode, _ = self
        keys, shape = plain_keys(whole, positions, source), _merged_shape(rows, positions.ndim, axis)
        if keys & ~K.AUTOGRAD not in (K.CPU, K.CUDA) or not (
            rows is whole or rows._storage is whole._storage is not None
        ):
            return write(whole, self.result())
        if rows.ndim > len(shape) and view_strides(rows._data, shape) is not None:
            rows = rows.view(shape)
        few, direct = self.is_sparse(), rows.ndim == len(shape)
        if few and stores_directly(mode, rows.itemsize) and (keys == K.CPU or direct):
            _store_scatter(bool(keys & K.AUTOGRAD), rows, *self[2:6])
        elif few and direct and keys == K.CPU and source.numel():
            self._replace(rows=rows).store_through(lambda x, at: P.scatter(x.to(source.dtype), at, source, axis, mode))
        else:
            write(whole, self.result())
        if storage_of(whole).lends_data and base_of(whole)._is_data and direct:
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
