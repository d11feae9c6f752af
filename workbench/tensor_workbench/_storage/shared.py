"""Memory that processes share. It has no name, so the system frees it with the last process that holds it."""

from __future__ import annotations

import functools
import mmap
import os
import sys
import weakref
from collections.abc import Iterable
from typing import Any

import numpy as np

from tensor_workbench_kernels.locks import process_lock
from tensor_workbench_kernels.memory import root

from .. import _primitives as P
from .._core.tensor import Tensor
from .memory import aliases, holding, locate, move

_ALIGNMENT = 64
# Each segment costs file descriptors, so small storages lie side by side in one.
_SLAB, _SMALL = 1 << 20, 1 << 16

_lock = process_lock()
_slabs: weakref.WeakValueDictionary[int, Segment] = weakref.WeakValueDictionary()  # By process, the one it is filling.
_attached: weakref.WeakValueDictionary[Any, Segment] = weakref.WeakValueDictionary()
moves_when_sent = False  # Whether a tensor that is sent to another process becomes shared.


class Segment(mmap.mmap):
    """A shared mapping, with the handle that another process opens it by: a descriptor, or on Windows a tag."""

    handle: Any
    used = 0  # Of a slab.

    def bytes(self, start: int, size: int) -> np.ndarray:
        return np.ndarray((size,), np.uint8, self, start)


def attach(handle: Any, size: int) -> Segment:
    """Map a segment, once in each process. A descriptor is the segment's to close."""
    _teach_multiprocessing()
    if sys.platform == "win32" and isinstance(handle, str):
        segment = _attached.get(handle) or _attached.setdefault(handle, Segment(-1, size, handle))
        segment.handle = handle
        return segment
    try:
        status = os.fstat(handle)
        key = (status.st_dev, status.st_ino, size)
        if (known := _attached.get(key)) is None:
            segment = _attached[key] = Segment(handle, size)
            segment.handle = os.dup(handle)
            weakref.finalize(segment, os.close, segment.handle)
            return segment
        return known
    finally:
        os.close(handle)


def new_segment(size: int) -> Segment:
    if sys.platform == "win32":
        return attach(f"tensor-workbench-{os.urandom(16).hex()}", size)
    if hasattr(os, "memfd_create"):  # Unlike /dev/shm, which containers keep small, it is bounded only by memory.
        descriptor = os.memfd_create("tensor-workbench")
    else:
        import tempfile

        with tempfile.TemporaryFile() as file:
            descriptor = os.dup(file.fileno())
    os.ftruncate(descriptor, size)
    return attach(descriptor, size)


def padded(size: int) -> int:
    return -(-max(size, 1) // _ALIGNMENT) * _ALIGNMENT


def _reserve(size: int) -> tuple[Segment, int]:
    if size > _SMALL:
        return new_segment(size), 0
    with _lock:
        slab = _slabs.get(os.getpid())
        if slab is None or slab.used + size > _SLAB:
            slab = _slabs[os.getpid()] = new_segment(_SLAB)
        slab.used += size
        return slab, slab.used - size


def segment_of(tensor: Tensor) -> Segment | None:
    base: Any = root(P.read(tensor)).base if tensor.is_cpu else None
    return base if isinstance(base, Segment) else None


def share(tensors: Iterable[Tensor]) -> None:
    """Move the storages of CPU tensors into shared memory. Every view and alias moves with them."""
    groups = aliases([tensor for tensor in tensors if tensor.is_cpu and segment_of(tensor) is None])
    sizes = [len(locate(group[0])[0]) for group in groups]
    if groups:
        segment, start = _reserve(sum(map(padded, sizes)))
        for group, size in zip(groups, sizes, strict=True):
            move(group, holding(segment.bytes(start, size)))
            start += padded(size)


class Contents:
    """A tensor's elements in a pickle: an array, or for another process their place in shared memory."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor

    def __reduce_ex__(self, protocol: Any) -> Any:
        return P.read(self.tensor).__reduce_ex__(protocol)


def _send_contents(contents: Contents) -> Any:
    tensor = contents.tensor
    if moves_when_sent and tensor.numel():
        share([tensor])
    if (segment := segment_of(tensor)) is None or not tensor.numel():
        return contents.__reduce_ex__(4)
    array = P.read(tensor)
    start = array.ctypes.data - segment.bytes(0, 0).ctypes.data
    return np.ndarray, (array.shape, array.dtype, segment, start, array.strides)


def _send_segment(segment: Segment) -> Any:
    if isinstance(segment.handle, str):
        return attach, (segment.handle, len(segment))
    from multiprocessing.reduction import DupFd

    return _receive_segment, (DupFd(segment.handle), len(segment))


def _receive_segment(duplicate: Any, size: int) -> Segment:
    return attach(duplicate.detach(), size)


@functools.cache
def _teach_multiprocessing() -> None:
    from multiprocessing.reduction import ForkingPickler

    ForkingPickler.register(Contents, _send_contents)
    ForkingPickler.register(Segment, _send_segment)


def share_what_is_sent() -> None:
    global moves_when_sent
    moves_when_sent = True
    _teach_multiprocessing()
