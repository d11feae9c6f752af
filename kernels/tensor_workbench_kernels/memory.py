"""Allocation and ownership. Large buffers are pooled, because touching fresh pages costs more than most kernels do."""

from __future__ import annotations

import ctypes
import functools
import itertools
import math
import sys
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .layout import Layout, dense_strides
from .locks import process_lock
from .sizes import deferred

ALIGNED_FROM, POOLED_FROM = 1 << 15, 1 << 20
POOL_LIMIT = 1 << 30
_ALIGNMENT, _PAGE = 64, 4096
# Buffers start at different places in a page, or a kernel's streams would compete for the same cache sets.
_starts = itertools.count(0, 9 * _ALIGNMENT)

# By capacity, the buffers handed out so far with their aligned offsets, most recent last. Every array over a buffer
# holds a reference to it, so its reference count says whether it is free.
_pool: dict[int, list[tuple[np.ndarray, int]]] = {}
_parts: dict[int, slice] = {}  # By the id of a live buffer.
_SPACIOUS = np.dtype("u1", metadata={})  # Marks a buffer that has room to align its array.
_word_at = ctypes.c_size_t.from_address
_held = 0
_new: Any = np.ndarray
_lock = process_lock()
# glibc keeps twice the largest block that has been freed. Otherwise each step would fault its smaller arrays in again.
np.empty(1 << 24, np.uint8)


def _references(entry: tuple[np.ndarray, int]) -> int:
    return sys.getrefcount(entry[0])


_UNUSED = _references((np.empty(1), 0))


def _capacity(size: int) -> int:
    """Round up by at most an eighth, so that nearby sizes share buffers."""
    step = 1 << max(size.bit_length() - 4, 0)
    return -(-size // step) * step


def _shrink(limit: int) -> None:
    """Forget buffers, least recently used size first. One that is in use is then freed with its last array."""
    global _held
    while _held > limit:
        capacity, entries = next(iter(_pool.items()))
        if entries:
            del entries[0]
            _held -= capacity
        else:
            del _pool[capacity]


def _take(capacity: int) -> tuple[np.ndarray, int]:
    global _held
    entries = _pool[capacity] = _pool.pop(capacity, [])
    for i in range(len(entries) - 1, -1, -1):
        if _references(entries[i]) == _UNUSED:
            entries.append(entries.pop(i))
            return entries[-1]
    try:
        buffer = np.empty(capacity + _PAGE, np.uint8)
    except MemoryError:
        _shrink(0)
        buffer = np.empty(capacity + _PAGE, np.uint8)
    weakref.finalize(buffer, _parts.pop, id(buffer), None)
    entry = (buffer, (next(_starts) - buffer.ctypes.data) % _PAGE)
    if capacity <= POOL_LIMIT:
        _shrink(POOL_LIMIT - capacity)
        _pool.setdefault(capacity, []).append(entry)
        _held += capacity
    return entry


def address(array: np.ndarray) -> int:
    return _word_at(id(array) + 16).value  # Ten times quicker than `array.ctypes.data`.


def _gap(buffer: np.ndarray) -> int:
    return -address(buffer) % _ALIGNMENT


def _aligned(size: int, shape: Sequence[int], dtype: Any, strides: Sequence[int] | None) -> np.ndarray:
    """NumPy aligns to 16 bytes, so that wide vectors would straddle two cache lines."""
    return _new(shape, dtype, buffer := np.empty(size + _ALIGNMENT, _SPACIOUS), _gap(buffer), strides)


def empty(shape: Sequence[int], dtype: Any, strides: Sequence[int] | None = None) -> np.ndarray:
    """An uninitialised array, C-contiguous unless `strides` (in bytes) lay it out densely in another order."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size < POOLED_FROM:
        return _aligned(size, shape, dtype, strides) if size >= ALIGNED_FROM else _new(shape, dtype, None, 0, strides)
    try:
        if size > sys.maxsize // 2:
            raise MemoryError
        with _lock:
            buffer, offset = _take(_capacity(size))
    except MemoryError:
        raise MemoryError(f"cannot allocate {size:,} bytes for shape {tuple(shape)} of {np.dtype(dtype)}") from None
    _parts[id(buffer)] = slice(offset, offset + size)
    return np.ndarray(shape, dtype, buffer, offset, strides)


@deferred
def allocator(layout: Layout) -> Callable[[], np.ndarray]:
    """`empty`, with its choices made."""
    shape, strides, dtype = layout
    if layout.nbytes >= POOLED_FROM:
        return functools.partial(empty, shape, dtype, strides)
    if layout.nbytes >= ALIGNED_FROM:
        return functools.partial(_aligned, layout.nbytes, shape, dtype, strides)
    if strides == dense_strides(shape, dtype.itemsize):
        return functools.partial(np.empty, shape, dtype)
    return functools.partial(_new, shape, dtype, None, 0, strides)


def in_use(buffer: np.ndarray) -> np.ndarray | None:
    """The part of one of these buffers that was last handed out, or None for any other array."""
    if buffer.dtype is _SPACIOUS and buffer.base is None:
        return buffer[(start := _gap(buffer)) : start + len(buffer) - _ALIGNMENT].view(np.uint8)
    return buffer[_parts[id(buffer)]] if id(buffer) in _parts else None


def release() -> None:
    """Give unused buffers back to the system."""
    with _lock:
        _shrink(0)


def root(array: Any) -> Any:
    """The first array that was made over this memory, or a device's buffer."""
    link = array
    while (link := getattr(link, "base", None)) is not None:
        if isinstance(link, np.ndarray) or hasattr(link, "is_ours"):  # `as_strided` adds a link that is neither.
            array = link
    return array


def owner(array: Any) -> Any:
    """What holds an array's memory, or None if another library does. Arrays with different owners never overlap."""
    array = root(array)
    return array if (array.flags.owndata if isinstance(array, np.ndarray) else getattr(array, "is_ours", 0)) else None


def have_own_memory(arrays: Sequence[Any]) -> bool:
    """A quick test that each is its own owner, or the only view of one among them. False leaves the question open."""
    try:
        owners = {
            id(array if (base := array.base) is None else base if base.base is None else None) for array in arrays
        }
    except AttributeError:
        return False
    return len(owners) == len(arrays) and id(None) not in owners
