"""A file that is being loaded: its bytes, the memory that it may claim, and where its tensors go."""

from __future__ import annotations

import mmap
import os
import pickle
from typing import IO, Any

import numpy as np

from .._base.errors import DeviceError, WorkbenchError
from .._core.tensor import Tensor

# What is decompressed or copied while loading may be this many times the size of the file, and a little more.
_GROWTH, _SLACK = 64, 4 << 20


class CheckpointError(WorkbenchError, pickle.UnpicklingError, RuntimeError):
    """A checkpoint that is damaged, or that holds something which is not safe to restore."""


def require(condition: Any, what: str) -> None:
    if not condition:
        raise CheckpointError(f"it is damaged: {what}")


def fill(stream: Any, size: int, what: str) -> np.ndarray:
    """The next bytes of a stream, read in pieces so that nothing holds a second copy."""
    array = np.empty(size, np.uint8)
    rest = array.data
    while rest:
        count = stream.readinto(rest[: 1 << 24])
        if not count:
            raise CheckpointError(f"it is truncated: {len(rest)} bytes of {what} are missing")
        rest = rest[count:]
    return array


class Source:
    def __init__(self, stream: IO[bytes], map_location: Any, mapped: bool) -> None:
        self.stream, self.map_location, self.start = stream, map_location, stream.tell()
        self.head = stream.read(64)
        self.end = stream.seek(0, os.SEEK_END)
        stream.seek(self.start)
        self.unread = self.end - self.start  # No byte of the file belongs to two storages.
        self.allowance = _GROWTH * self.unread + _SLACK
        self.mapping = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_COPY) if mapped and self.head else None

    def spend(self, size: int) -> None:
        """Call this before making something whose size the file chose."""
        self.allowance -= size
        if self.allowance < 0:
            raise CheckpointError(
                f"its contents need over {_GROWTH} times its size in memory. If it was compressed after it was saved, "
                "pack it again with `zip -0`."
            )

    def take(self, start: int, size: int, what: str, alignment: int = 16) -> np.ndarray:
        """A stretch of the file: mapped if that was asked for and it is aligned, otherwise read."""
        if start + size > self.end:
            raise CheckpointError(f"it is truncated: {start + size - self.end} bytes of {what} are missing")
        self.unread -= size
        require(min(start, size, self.unread) >= 0, f"{what} overlaps other contents")
        if self.mapping is not None and start % alignment == 0:
            return np.ndarray((size,), np.uint8, self.mapping, start)
        self.stream.seek(start)
        return fill(self.stream, size, what)

    def read(self, size: int) -> bytes:
        """`stream.read`, which would reserve whatever size it is asked for."""
        return self.stream.read(min(size, self.end))

    def readline(self) -> bytes:
        return self.stream.readline()

    def placed(self, tensor: Tensor, saved_on: str) -> Tensor:
        """The tensor on the device that `map_location` chooses."""
        chosen = self.map_location
        if callable(chosen) and (moved := chosen(tensor, saved_on)) is not None:
            return moved
        if isinstance(chosen, dict):
            chosen = chosen.get(saved_on)
        try:
            return tensor.to(saved_on if chosen is None or callable(chosen) else chosen)
        except DeviceError as error:
            cure = "To load a checkpoint from another device, pass map_location='cpu'"
            raise DeviceError(f"{error.args[0]}. {cure}") from None
