"""Between a tensor and the bytes of the allocation that it lies in, which are held as a vector of uint8."""

from __future__ import annotations

import gc
import sys
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tensor_workbench_kernels import memory as pool
from tensor_workbench_kernels.layout import reach

from .. import _primitives as P
from .._base import dtypes
from .._base.errors import ArgumentError, ShapeError
from .._core.layout import MetaArray
from .._core.tensor import Storage, Tensor, base_of, copied_from, count_write, fresh, make, storage_of
from .._dispatch.keys import BACKENDS, CPU

_BYTE = np.dtype(np.uint8)


def span(shape: Sequence[int], strides: Sequence[int]) -> int:
    """How many elements lie from a layout's first to its last."""
    return reach(tuple(shape), tuple(strides), 1)[1]


def _as_bytes(array: np.ndarray) -> np.ndarray:
    if array.flags.c_contiguous:
        return array.reshape(-1).view(_BYTE)
    low, high = np.lib.array_utils.byte_bounds(array)
    first = array[tuple(slice(-1, None) if step < 0 else slice(1) for step in array.strides)]
    return np.lib.stride_tricks.as_strided(first.reshape(1).view(_BYTE), (high - low,), (1,))


def _on_cpu(array: np.ndarray, declared: np.ndarray | None) -> tuple[np.ndarray, int]:
    owner, (low, high) = pool.root(array), np.lib.array_utils.byte_bounds(array)
    for extent in (declared, pool.in_use(owner), owner):
        if extent is not None:
            whole = _as_bytes(extent.view(np.ndarray))
            if 0 <= (start := low - whole.ctypes.data) <= start + high - low <= len(whole):
                return whole, start
    return _as_bytes(array), 0


def locate(tensor: Tensor) -> tuple[Tensor, int]:
    """The bytes of the tensor's allocation, and how many of them come before its first element."""
    whole: Any
    if tensor.is_meta:
        base = base_of(fresh(tensor))
        size = max(x._data.offset + span(x.shape, x.stride()) * x.itemsize for x in (base, tensor))
        whole, start = MetaArray((size,), _BYTE), tensor._data.offset
    elif tensor.is_cuda:
        tensor.data_ptr()  # Computes what was put off.
        data = tensor._data
        whole, start = data.look((data.base.nbytes,), (1,), -data.offset, _BYTE), data.offset
    else:
        whole, start = _on_cpu(P.read(tensor), storage_of(tensor).extent)
    made = make(whole, dtypes.uint8, tensor._keys & BACKENDS)
    made._storage = storage_of(tensor)
    return made, start


def over(whole: Tensor, dtype: dtypes.dtype, start: int, shape: Sequence[int], strides: Sequence[int]) -> Tensor:
    """A tensor that begins `start` bytes into a vector of bytes. It is checked to lie within them."""
    if len(shape) != len(strides) or min((start, *shape, *strides)) < 0:
        raise ArgumentError(
            f"each of the sizes {list(shape)} needs a stride, and no size, stride or offset is negative"
        )
    count, size = span(shape, strides), dtype.itemsize
    if count and start + count * size > len(whole):
        raise ShapeError(
            f"a tensor of shape {list(shape)} lies outside its storage: it needs {start + count * size} bytes of "
            f"{len(whole)}"
        )
    shape, steps, start = tuple(shape), tuple(step * size for step in strides), min(start, len(whole))
    data: Any
    if whole.is_meta:
        data = MetaArray(shape, dtype._numpy, steps, start)
    elif whole.is_cuda:
        whole.data_ptr()
        data = whole._data.look(shape, steps, start, dtype._numpy)
    else:
        data = np.ndarray(shape, dtype._numpy, P.read(whole), start, steps)
    if not (data.flags.aligned if whole.is_cpu else data.offset % size == 0):
        raise ArgumentError(f"the storage does not start at a multiple of the size of {dtype}; .clone() it first")
    made = make(data, dtype, whole._keys & BACKENDS)
    made._storage = storage_of(whole)
    return made


def holding(array: np.ndarray) -> Tensor:
    """A vector of bytes as the whole of a storage, even if it is part of a larger array."""
    made = make(array, dtypes.uint8, CPU)
    storage_of(made).extent = array
    return made


def _references(tensor: Tensor) -> int:
    return sys.getrefcount(tensor._storage)


_SOLE_HOLDER = _references(holding(np.empty(0, _BYTE)))


def _known_aliases(tensor: Tensor) -> list[Tensor] | None:
    """All the tensors that share this one's storage, if its views and their bases account for every reference."""
    views = [view for ref in storage_of(tensor).views if (view := ref()) is not None]
    known = {id(x): x for view in (tensor, *views) for x in (view, base_of(view)) if x._storage is tensor._storage}
    return list(known.values()) if _references(tensor) == _SOLE_HOLDER + len(known) - 1 else None


def aliases(tensors: Iterable[Tensor]) -> list[list[Tensor]]:
    """The live tensors of each storage that these have.

    Nothing lists the results of `detach`, since that would slow each one. Where there are any, the heap is searched.
    """
    found = {id(storage_of(tensor)): _known_aliases(tensor) for tensor in tensors}
    searched: dict[int, list[Tensor]] = {key: [] for key, known in found.items() if known is None}
    for thing in gc.get_objects() if searched else ():
        if issubclass(type(thing), Tensor) and (key := id(getattr(thing, "_storage", None))) in searched:
            searched[key].append(thing)
    return [known or searched[key] for key, known in found.items()]


def move(tensors: list[Tensor], target: Tensor) -> None:
    """Put the aliases of one storage, with its contents, into other memory of the same device."""
    tensors = [x for x in tensors if copied_from(x) is None]  # A conjugate holds a copy, and follows its tensor.
    places = [locate(tensor) for tensor in tensors]
    moved = [over(target, x.dtype, start, x.shape, x.stride()) for x, (_, start) in zip(tensors, places, strict=True)]
    source, storage = places[0][0], storage_of(tensors[0])
    kept = min(len(source), len(target))
    target[:kept] = source[:kept]
    _settle(storage, source)
    storage.extent = target._data if target.is_cpu else None
    for tensor, twin in zip(tensors, moved, strict=True):
        tensor._data = twin._data


def _settle(storage: Storage, holder: Tensor) -> None:
    """Compute the results that wait to read this memory. No value changes, so no saved tensor is spoiled."""
    count_write(holder)
    storage.version -= 1
