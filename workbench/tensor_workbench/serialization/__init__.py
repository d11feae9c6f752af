"""Checkpoints, in PyTorch's format or as safetensors. Loading runs no code that the user has not trusted."""

from __future__ import annotations

import contextlib
import os
import pickle
from collections.abc import Iterable, Iterator
from typing import IO, Any

from .._base.errors import ArgumentError, DeviceError, UnsupportedError
from .._base.files import replacing
from . import _trust
from ._source import CheckpointError, Source

__all__ = [
    "CheckpointError", "add_safe_globals", "clear_safe_globals", "get_safe_globals", "load", "safe_globals", "save",
]  # fmt: skip
__dir__ = __all__.copy

File = str | os.PathLike[str] | IO[bytes]


def _require_pickle(pickle_module: Any) -> None:
    if pickle_module not in (None, pickle):
        raise UnsupportedError("only the standard pickle is supported, since others store code; omit pickle_module")


def save(
    obj: Any,
    f: File,
    pickle_module: Any = pickle,
    pickle_protocol: int = 2,
    _use_new_zipfile_serialization: bool = True,
) -> None:
    """Write tensors, and containers of them, in PyTorch's format, or as safetensors if the name ends so.

    A path is replaced in one step, so an interrupted save leaves the old file whole. What `load` could not restore is
    refused. The last two arguments are hints.
    """
    from . import _safetensors, _writer

    _require_pickle(pickle_module)
    name = os.fspath(f) if isinstance(f, str | os.PathLike) else str(getattr(f, "name", ""))
    with replacing(f) if isinstance(f, str | os.PathLike) else contextlib.nullcontext(f) as stream:
        (_safetensors if name.endswith(".safetensors") else _writer).write(obj, stream)


def load(
    f: File, map_location: Any = None, pickle_module: Any = None, *, weights_only: bool | None = None,
    mmap: bool | None = None, encoding: str = "utf-8",
) -> Any:  # fmt: skip
    """Read a PyTorch or safetensors file, whatever its name.

    `map_location` is a device, a dict from saved devices to new ones, or a function of a tensor and its saved device.
    `weights_only=False` also restores modules and other plain objects whose classes are already imported, without
    calling them. With `mmap`, tensors are read from the file as they are used. `encoding` is for Python 2's strings.
    """
    from . import _reader, _safetensors

    _require_pickle(pickle_module)
    if mmap and not isinstance(f, str | os.PathLike):
        raise ArgumentError("mmap=True needs the path of a file, not a stream")
    with open(f, "rb") if isinstance(f, str | os.PathLike) else contextlib.nullcontext(f) as stream:
        source = Source(stream, map_location, bool(mmap))
        try:
            if source.head[8:9] == b"{" and not source.head.startswith(b"PK\3\4"):
                return _safetensors.read(source)
            return _reader.read(source, weights_only is False, encoding)
        except (DeviceError, MemoryError):
            raise
        except Exception as error:
            damage = f"it is damaged ({type(error).__name__}: {str(error)[:200]})"
            cause, origin = (error, None) if isinstance(error, CheckpointError) else (damage, error)
            raise CheckpointError(f"cannot load {getattr(stream, 'name', 'the checkpoint')}: {cause}") from origin


def add_safe_globals(safe_globals: Iterable[Any]) -> None:
    """Trust these classes and functions: a file may name and call them, and their `__setstate__` runs.

    An entry may be a pair of the object and the dotted path that files know it by.
    """
    _trust.trusted.extend(safe_globals)


def get_safe_globals() -> list[Any]:
    """What has been trusted."""
    return list(_trust.trusted)


def clear_safe_globals() -> None:
    """Take back all trust."""
    _trust.trusted.clear()


@contextlib.contextmanager
def safe_globals(safe_globals: Iterable[Any]) -> Iterator[None]:
    """`add_safe_globals`, for the length of a block."""
    entries = list(safe_globals)
    add_safe_globals(entries)
    try:
        yield
    finally:
        for entry in entries:
            if entry in _trust.trusted:
                _trust.trusted.remove(entry)
