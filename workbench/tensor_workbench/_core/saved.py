"""Tensors kept for the backward pass, and the writes that spoil them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from .._base.errors import AutogradError, type_name
from .._base.location import describe
from .._dispatch import local
from .._dispatch.keys import AUTOGRAD, META, WRAPPERS
from .tensor import Tensor, alias, storage_of, version_of

if TYPE_CHECKING:
    from .node import Node

_MOST_REGIONS = 4096


class Saved:
    """A tensor kept for the backward pass. An output is kept without its history, which would be a cycle."""

    __slots__ = ("output", "tensor", "version")

    def __init__(self, tensor: Tensor, output: int | None = None) -> None:
        self.tensor: Any = tensor if output is None else alias(tensor)
        self.output = output
        self.version = version_of(tensor)
        if local.get().saved_hooks and not tensor._wrapped:
            self.tensor = _Packed(self.tensor)

    def unpack(self, node: Node) -> Tensor:
        tensor = self.tensor
        if type(tensor) is _Packed:
            storage, tensor = tensor.storage, tensor.unpack()
            changed = tensor._storage is storage and storage.version != self.version  # A copy is safe from writes.
        else:
            changed = version_of(tensor) != self.version
        if changed and not _only_written_beside(tensor, self.version):
            raise AutogradError(
                f"a tensor of shape {list(tensor.shape)} that {node.label} saved for the backward pass at "
                f"{describe(node.site)} has since been modified by an inplace operation; "
                "use the out-of-place operator, or write to a .clone()"
            )
        if self.output is None:
            return tensor
        tensor = alias(tensor)
        node.adopt(tensor, self.output)
        return tensor


class _Packed:
    """What a user's hook made of a tensor, and the history to give back to what it unpacks."""

    def __init__(self, tensor: Tensor) -> None:
        pack, self.hook = local.get().saved_hooks[-1]
        self.storage = storage_of(tensor)
        self.edge = (tensor._edge or (tensor, 0)) if tensor._keys & AUTOGRAD else None
        self.value = local.run(local.get().but(record_from=local.NEVER, saved_hooks=()), pack, tensor)

    def unpack(self) -> Tensor:
        tensor = self.hook(self.value)
        if not isinstance(tensor, Tensor):
            raise AutogradError(f"an unpack hook must return a Tensor, not {type_name(tensor)}")
        tensor = alias(tensor)
        if self.edge is not None:
            if tensor._storage is getattr(self.edge[0], "_storage", None):
                return self.edge[0]  # The leaf itself.
            tensor._edge = self.edge
            tensor._keys |= AUTOGRAD
        return tensor


class _Region:
    """Where some elements lie in memory: all of a tensor's, or those that a scatter's index names along an axis."""

    def __init__(self, x: Tensor, index: Tensor | None = None, axis: int = 0) -> None:
        self.start, self.shape, self.strides, self.width = x.data_ptr(), x._data.shape, x._data.strides, x.itemsize
        self.end = self.start + self.width + sum((n - 1) * s for n, s in zip(self.shape, self.strides, strict=True))
        self.index, self.axis = None if index is None else index.numpy(force=True).copy(), axis

    def addresses(self) -> np.ndarray:
        positions = list(np.indices(self.shape, sparse=True))
        if self.index is not None:
            positions[self.axis] = self.index
        return np.ravel(sum((at * step for at, step in zip(positions, self.strides, strict=True)), self.start))

    def overlaps(self, other: _Region) -> bool:
        if self.end <= other.start or other.end <= self.start:
            return False
        own, theirs = self.addresses(), np.sort(other.addresses())
        return bool((theirs.searchsorted(own + self.width) > theirs.searchsorted(own - other.width, "right")).any())


class DataWrites:
    """The latest run of writes to parts of one buffer through `.data`. Each took the next version."""

    def __init__(self, version: int) -> None:
        self.version = version
        self.regions: list[_Region] = []


def note_data_write(target: Tensor, index: Tensor | None = None, axis: int = 0) -> None:
    """Remember which elements the latest write touched. One that is not noted spoils all that was saved."""
    if target._keys & META:
        return
    storage = storage_of(target)
    if storage.data_writes is None or storage.data_writes.version != storage.version - 1:
        storage.data_writes = DataWrites(storage.version)
    storage.data_writes.version = storage.version
    storage.data_writes.regions.append(_Region(target, index, axis))
    del storage.data_writes.regions[:-_MOST_REGIONS]


def _only_written_beside(tensor: Tensor, version: int) -> bool:
    storage = storage_of(tensor)
    writes, count = storage.data_writes, storage.version - version
    if not writes or tensor._keys & WRAPPERS or writes.version != storage.version or count > len(writes.regions):
        return False
    return not any(map(_Region(tensor).overlaps, writes.regions[-count:]))
