"""Checkpoints, in PyTorch's format or as safetensors. Loading never runs code from the file."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Iterator
from typing import IO, Any

from .._base.errors import WorkbenchError
from .._base.files import replacing
from . import _pytorch, _safetensors, _unpickler
from ._arrays import CheckpointError

__all__ = ["CheckpointError", "add_safe_globals", "load", "safe_globals", "save"]
__dir__ = __all__.copy

File = str | os.PathLike[str] | IO[bytes]


def save(obj: Any, f: File, *, pickle_protocol: int = 2, _use_new_zipfile_serialization: bool = True) -> None:
    """Write tensors, and containers of them, in PyTorch's format, or as safetensors if the name ends so.

    A path is replaced in one step, so an interrupted save leaves the old file whole. The other arguments are hints.
    """
    is_path = isinstance(f, str | os.PathLike)
    write = (
        _safetensors.write if str(f if is_path else getattr(f, "name", "")).endswith(".safetensors") else _pytorch.write
    )
    with replacing(f) if isinstance(f, str | os.PathLike) else contextlib.nullcontext(f) as stream:
        write(obj, stream)


def load(f: File, map_location: Any = None, *, weights_only: bool | None = None, mmap: bool | None = None) -> Any:
    """Read a PyTorch or safetensors file, whatever its name.

    `map_location` is a device, a dict from saved devices to new ones, or a function of a tensor and its saved device.
    `weights_only=False` also restores modules and dataclasses whose classes are already imported, without calling them.
    `mmap` is a hint.
    """
    with open(f, "rb") if isinstance(f, str | os.PathLike) else contextlib.nullcontext(f) as stream:
        start = stream.tell()
        head = stream.read(64)
        stream.seek(start)
        try:
            if head[8:9] == b"{" and not head.startswith(b"PK\3\4"):
                return _safetensors.read(stream, map_location)
            return _pytorch.read(stream, head, map_location, objects=weights_only is False)
        except Exception as error:
            if isinstance(error, WorkbenchError) and not isinstance(error, CheckpointError):
                raise
            cause = error if isinstance(error, CheckpointError) else f"it is damaged ({type(error).__name__}: {error})"
            raise CheckpointError(f"cannot load {getattr(stream, 'name', 'the checkpoint')}: {cause}") from None


def add_safe_globals(safe_globals: Iterable[type]) -> None:
    """Let `load` restore the attributes of instances of these classes."""
    _unpickler.trusted.extend(safe_globals)


@contextlib.contextmanager
def safe_globals(safe_globals: Iterable[type]) -> Iterator[None]:
    """`add_safe_globals`, for the length of a block."""
    classes = list(safe_globals)
    add_safe_globals(classes)
    try:
        yield
    finally:
        for entry in classes:
            _unpickler.trusted.remove(entry)
