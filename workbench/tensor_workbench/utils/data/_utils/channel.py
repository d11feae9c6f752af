"""Batches on their way from a worker: small ones through a pipe, and large ones through shared memory.

The loader copies a batch out as it takes it. So a worker needs only as many segments as it has batches under way, their
pages are used again, and a batch that the program keeps holds no descriptor.
"""

from __future__ import annotations

import os
import pickle
import sys
from multiprocessing import reduction
from typing import Any

import numpy as np

from tensor_workbench_kernels import memory

from ...._storage.shared import Segment, attach, new_segment, padded

_INLINE = 1 << 15


def _write(segment: Segment, start: int, part: memoryview) -> None:
    """Going through the descriptor spares a fault for each page of the mapping, which costs more than copying it."""
    if not hasattr(os, "pwrite"):
        segment[start : start + len(part)] = part
        return
    while part:
        count = os.pwrite(segment.handle, part, start)
        start, part = start + count, part[count:]


def _read(segment: Segment, start: int, part: memoryview) -> None:
    if not hasattr(os, "preadv"):
        part[:] = segment.bytes(start, len(part)).data
        return
    while part:
        count = os.preadv(segment.handle, [part], start)
        start, part = start + count, part[count:]


class Channel:
    """One end. A slot is used again only once its last batch has been received."""

    def __init__(self, connection: Any) -> None:
        self.connection = connection
        self.segments: dict[int, Segment] = {}

    def pack(self, slot: int, value: Any) -> tuple[Any, ...]:
        """All of sending that can fail because of the value."""
        parts: list[Any] = []

        def is_inline(buffer: pickle.PickleBuffer) -> bool:
            if buffer.raw().nbytes < _INLINE // 4 and not buffer.raw().readonly:
                return True
            parts.append(buffer.raw())
            return False

        pickled = pickle.dumps(value, 5, buffer_callback=is_inline)
        if not parts and len(pickled) < _INLINE:
            return slot, pickled, None
        parts.append(pickled)
        size, grown = sum(padded(len(part)) for part in parts), None
        if size > len(self.segments.get(slot, b"")):
            grown = self.segments[slot] = new_segment(2 * size)  # Pages cost nothing until they are used.
        start = 0
        for part in parts:
            _write(self.segments[slot], start, memoryview(part))
            start += padded(len(part))
        return slot, [len(part) for part in parts], grown and (grown.handle, len(grown))

    def send(self, message: tuple[Any, ...]) -> None:
        self.connection.send_bytes(pickle.dumps(message))
        if message[2] and sys.platform != "win32":
            reduction.send_handle(self.connection, message[2][0], None)

    def receive(self) -> tuple[int, list[Any]]:
        """The slot, and the parts for `unpack`."""
        slot, contents, grown = pickle.loads(self.connection.recv_bytes())
        if grown:
            handle = grown[0] if sys.platform == "win32" else reduction.recv_handle(self.connection)
            self.segments[slot] = attach(handle, grown[1])
        if isinstance(contents, bytes):
            return slot, [contents]
        parts, start = [], 0
        for size in contents:
            parts.append(memory.empty((size,), np.uint8))
            _read(self.segments[slot], start, parts[-1].data)
            start += padded(size)
        return slot, parts

    def close(self) -> None:
        self.connection.close()
        self.segments.clear()


def unpack(parts: list[Any]) -> Any:
    return pickle.loads(parts[-1], buffers=parts[:-1])
