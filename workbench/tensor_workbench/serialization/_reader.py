"""PyTorch's format: a pickle whose tensors point into flat storages, in a zip archive or, before 1.6, after it."""

from __future__ import annotations

import io
import pickle
import struct
import zipfile
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np

from .._base import dtypes
from .._core.tensor import Tensor
from .._storage import TypedStorage, UntypedStorage
from .._storage.memory import holding, over
from ._source import CheckpointError, Source, fill, require
from ._unpickler import CONSTANTS, Unpickler

_LEGACY_MAGIC = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")
LOCAL_HEADER = struct.Struct("<4s22xHH")  # Of an entry in a zip archive: a mark, and the lengths of a name and notes.


def _size_of(kind: Any, key: Any, count: Any) -> int:
    known = kind is UntypedStorage or isinstance(kind, dtypes.dtype)
    require(known and type(key) is str and type(count) is int and count >= 0, "a storage has no type, key or size")
    return count * (1 if kind is UntypedStorage else kind.itemsize)


def _storages(source: Source, contents: Callable[[str, int], np.ndarray]) -> Callable[..., UntypedStorage]:
    """Gives each storage, read and moved to its device once. `contents(key, size)` gives its bytes."""
    known: dict[str, UntypedStorage] = {}

    def fetch(kind: Any, key: Any, saved_on: Any, count: Any) -> UntypedStorage:
        size = _size_of(kind, key, count)
        require(type(saved_on) is str, "a storage has no device")
        if key not in known or not size:  # Empty storages of different dtypes may have one key.
            dtype = dtypes.uint8 if kind is UntypedStorage else kind
            values = source.placed(over(holding(contents(key, size)), dtype, 0, (count,), (1,)), saved_on)
            require(isinstance(values, Tensor), "map_location did not return a tensor")
            known[key] = (UntypedStorage if kind is UntypedStorage else TypedStorage)._of(values)
        return known[key]

    return fetch


def _entry(source: Source, archive: zipfile.ZipFile, name: str) -> np.ndarray:
    info = archive.getinfo(name)
    if info.compress_type != zipfile.ZIP_STORED:
        require(info.compress_type == zipfile.ZIP_DEFLATED, f"{name} is compressed by an unsupported method")
        source.spend(info.file_size)
        with archive.open(info) as entry:
            return fill(entry, info.file_size, name)
    source.stream.seek(info.header_offset)
    mark, *lengths = LOCAL_HEADER.unpack(source.read(LOCAL_HEADER.size))
    require(mark == b"PK\3\4", f"{name} is not where the archive's directory says")
    data = source.take(info.header_offset + LOCAL_HEADER.size + sum(lengths), info.file_size, name)
    # A file that was saved without checksums has zeros for them. Checking a mapped entry would read all of it.
    require(not info.CRC or data.base is not None or zlib.crc32(data.data) == info.CRC, f"{name} fails its CRC")
    return data


def _read_archive(source: Source, objects: bool, encoding: str) -> Any:
    if not zipfile.is_zipfile(source.stream):
        raise CheckpointError("it is truncated: the zip archive's directory is missing from its end")
    with zipfile.ZipFile(source.stream) as archive:
        names = archive.namelist()
        folder = next((name.removesuffix("/data.pkl") for name in names if name.endswith("/data.pkl")), None)
        if folder is None or f"{folder}/constants.pkl" in names:
            raise CheckpointError("it is a zip archive, but not one written by save(). TorchScript is not supported.")
        if min(info.header_offset for info in archive.infolist()) > source.start:  # A zip archive is read from its end.
            raise CheckpointError("several objects were saved to it one after another. Save them together, in a list.")
        if f"{folder}/byteorder" in names and bytes(_entry(source, archive, f"{folder}/byteorder")) != b"little":
            raise CheckpointError("it holds big-endian data, which is not supported")

        def contents(key: str, size: int) -> np.ndarray:
            data = _entry(source, archive, f"{folder}/data/{key}") if size else np.empty(0, np.uint8)
            if len(data) < size:
                raise CheckpointError(f"it is truncated: storage {key} needs {size} bytes, but has {len(data)}")
            return data

        pickled = io.BytesIO(_entry(source, archive, f"{folder}/data.pkl").data)
        return Unpickler(pickled, source, _storages(source, contents), objects, encoding).load()


class _Survey(Unpickler):
    """Passes over a pickle without building its objects, to learn the sizes of its storages."""

    def find_class(self, module: str, name: str) -> Any:
        return CONSTANTS.get(f"{module}.{name}")

    def call(self, callee: Any, args: Any, only_new: bool = False) -> None:
        return None

    def _add(self, kinds: tuple[type, ...], method: str, *entry: Any) -> None:
        pass

    dispatch = Unpickler.dispatch | {pickle.BUILD[0]: lambda self: self.stack.pop()}


def _read_legacy(source: Source, objects: bool, encoding: str) -> Any:
    sizes: dict[str, int] = {}

    def note(kind: Any, key: Any, saved_on: Any, count: Any) -> None:
        size = _size_of(kind, key, count)
        sizes.setdefault(key, size)

    for _ in ("magic number", "protocol", "platform"):
        _Survey(source, source, note, False, encoding).load()
    start = source.stream.tell()
    _Survey(source, source, note, False, encoding).load()
    arrays, keys = {}, Unpickler(source, source, note, False, encoding).load()
    end = source.stream.tell()
    require(type(keys) is list, "the storages are not listed")
    for key in keys:
        require(type(key) is str, "a storage has no key")
        arrays[key] = source.take(end + 8, sizes[key], f"storage {key}")  # Each follows its own length.
        end += 8 + sizes[key]
    source.stream.seek(start)
    result = Unpickler(source, source, _storages(source, lambda key, size: arrays[key]), objects, encoding).load()
    source.stream.seek(end)  # Several may have been saved to one stream.
    return result


def read(source: Source, objects: bool, encoding: str) -> Any:
    head = source.head
    if head.startswith(b"PK\3\4"):
        return _read_archive(source, objects, encoding)
    if _LEGACY_MAGIC in head:
        return _read_legacy(source, objects, encoding)
    if head.startswith(b"version https://git-lfs"):
        raise CheckpointError("it is a Git LFS pointer, not the data. Run `git lfs pull`.")
    raise CheckpointError(
        f"it is neither a PyTorch nor a safetensors file: it starts {head[:16]!r}" if head else "it is empty"
    )
