"""PyTorch's format: a pickle whose tensors point into flat storages, in a zip archive or, before 1.6, after it."""

from __future__ import annotations

import collections
import math
import os
import pickle
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from typing import IO, Any, NamedTuple

import numpy as np

from .._base import dtypes
from .._core.device import device
from .._core.layout import Size
from .._core.tensor import Tensor
from .._ops.tensor_types import TYPE_NAMES
from ..nn import Parameter
from ._arrays import CheckpointError, allocate, bytes_of, fill, placed
from ._unpickler import Unpickler

_LEGACY_MAGIC = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")
_STORAGE_NAMES = {dtype: f"{name}Storage" for dtype, name in TYPE_NAMES.items()}


@dataclass
class _Name:
    """Stands for one of PyTorch's globals, so that writing needs no PyTorch."""

    name: str
    module: str = "torch"

    def __call__(self) -> None:
        """Pickle insists that a constructor is callable."""


@dataclass
class _Reference:
    storage: tuple[Any, ...]


class _Pickler(pickle._Pickler):
    write: Callable[[bytes], Any]

    def __init__(self, stream: IO[bytes]) -> None:
        super().__init__(stream, protocol=2)
        self.storages: dict[Any, tuple[str, Tensor]] = {}

    def save(self, obj: Any, save_persistent_id: bool = True) -> None:
        obj = _Name(obj._name) if isinstance(obj, dtypes.dtype) else obj
        if isinstance(obj, _Name):
            self.write(pickle.GLOBAL + f"{obj.module}\n{obj.name}\n".encode())
        else:
            super().save(obj, save_persistent_id)  # type: ignore[misc]

    def persistent_id(self, obj: Any) -> Any:
        return obj.storage if isinstance(obj, _Reference) else None

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, Parameter):
            return _Name("_rebuild_parameter", "torch._utils"), (
                obj.detach(),
                obj.requires_grad,
                collections.OrderedDict(),
            )
        if isinstance(obj, Tensor):
            return self._tensor(obj)
        if isinstance(obj, Size):
            return _Name("Size"), (tuple(obj),)
        return (_Name("device"), (str(obj),)) if isinstance(obj, device) else NotImplemented

    def _tensor(self, tensor: Tensor) -> tuple[Any, ...]:
        # Tied weights are one view of one buffer, and are written once.
        identity = (tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride())
        key, _ = self.storages.setdefault(identity, (str(len(self.storages)), tensor))
        shape, typed = tuple(tensor.shape), tensor.dtype in _STORAGE_NAMES
        kind = _Name(_STORAGE_NAMES[tensor.dtype]) if typed else _Name("UntypedStorage", "torch.storage")
        storage = _Reference(("storage", kind, key, str(tensor.device), tensor.numel() if typed else tensor.nbytes))
        strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        args: tuple[Any, ...] = (storage, 0, shape, strides, tensor.requires_grad, collections.OrderedDict())
        builder = _Name("_rebuild_tensor_v2" if typed else "_rebuild_tensor_v3", "torch._utils")
        return builder, args if typed else (*args, tensor.dtype)


def write(obj: Any, stream: IO[bytes]) -> None:
    with zipfile.ZipFile(stream, "w") as archive:
        with archive.open("archive/data.pkl", "w", force_zip64=True) as entry:
            pickler = _Pickler(entry)
            pickler.dump(obj)
        for key, tensor in pickler.storages.values():
            archive.writestr(f"archive/data/{key}", bytes_of(tensor))
        archive.writestr("archive/byteorder", "little")
        archive.writestr("archive/version", "3\n")


class _Storage(NamedTuple):
    array: np.ndarray
    device: str


class _Reader(Unpickler):
    """`fetch(key, dtype, count)` gives the contents of a storage."""

    def __init__(self, stream: IO[bytes], fetch: Callable[..., np.ndarray], map_location: Any, objects: bool) -> None:
        builders = {f"torch._utils._rebuild_tensor{version}": self._tensor for version in ("", "_v2", "_v3")}
        super().__init__(stream, builders, objects)
        self.fetch, self.map_location = fetch, map_location
        self.arrays: dict[str, np.ndarray] = {}
        self.tensors: dict[Any, Tensor] = {}

    def persistent_load(self, pid: Any) -> Any:
        if pid[0] == "module":  # A class with its source, from before 1.6.
            return pid[1]
        _, dtype, key, saved_on, count = pid[:5]
        if key not in self.arrays:
            self.arrays[key] = self.fetch(key, dtype, count)
        return _Storage(self.arrays[key], saved_on)

    def _tensor(
        self, storage: _Storage, offset: int, shape: Any, strides: Any, tracked: bool = False, *rest: Any
    ) -> Tensor:
        offset, shape, strides = int(offset), tuple(map(int, shape)), tuple(map(int, strides))
        flat = storage.array
        flat = flat.view(rest[1]._numpy) if rest[1:] and isinstance(rest[1], dtypes.dtype) else flat
        last = offset + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
        if min((offset, *shape, *strides)) < 0 or (all(shape) and last >= flat.size):
            raise CheckpointError(
                f"it is damaged: a tensor of shape {list(shape)} lies outside its {flat.size} elements"
            )
        identity = (id(storage.array), flat.dtype, offset, shape, strides)
        if identity not in self.tensors:
            view = np.lib.stride_tricks.as_strided(flat[offset:], shape, [n * flat.itemsize for n in strides])
            self.tensors[identity] = placed(view, storage.device, self.map_location)
        tensor = self.tensors[identity].detach().requires_grad_(tracked)
        lazy = rest[-1] if rest[1:] and isinstance(rest[-1], dict) else {}
        tensor = tensor.conj() if lazy.get("conj") else tensor
        return -tensor if lazy.get("neg") else tensor


def _read_archive(stream: IO[bytes], map_location: Any, objects: bool) -> Any:
    if not zipfile.is_zipfile(stream):
        raise CheckpointError("it is truncated: the zip archive's directory is missing from its end")
    with zipfile.ZipFile(stream) as archive:
        names = archive.namelist()
        folder = names[0].partition("/")[0]
        if f"{folder}/data.pkl" not in names or f"{folder}/constants.pkl" in names:
            raise CheckpointError("it is a zip archive, but not one written by save(). TorchScript is not supported.")
        if f"{folder}/byteorder" in names and archive.read(f"{folder}/byteorder") != b"little":
            raise CheckpointError("it holds big-endian data, which is not supported")

        def fetch(key: str, dtype: dtypes.dtype, count: int) -> np.ndarray:
            info, what = archive.getinfo(f"{folder}/data/{key}"), f"storage {key}"
            with archive.open(info) as entry:
                return fill(entry, allocate(count, dtype, info.file_size, what), what)

        with archive.open(f"{folder}/data.pkl") as entry:
            return _Reader(entry, fetch, map_location, objects).load()


def _read_legacy(stream: IO[bytes], map_location: Any, objects: bool) -> Any:
    for _ in ("magic number", "protocol", "platform"):
        Unpickler(stream, {}).load()
    start, size = stream.tell(), stream.seek(0, os.SEEK_END)
    # The storages come after the pickle that describes them, so a first pass only learns their sizes.
    stream.seek(start)
    survey = _Reader(stream, lambda key, dtype, count: allocate(count, dtype, size, f"storage {key}"), "cpu", objects)
    survey.load()
    for key in Unpickler(stream, {}).load():
        stream.read(8)
        fill(stream, survey.arrays[key], f"storage {key}")
    stream.seek(start)
    return _Reader(stream, lambda key, *_: survey.arrays[key], map_location, objects).load()


def read(stream: IO[bytes], head: bytes, map_location: Any, objects: bool) -> Any:
    if head.startswith(b"PK\3\4"):
        return _read_archive(stream, map_location, objects)
    if _LEGACY_MAGIC in head:
        return _read_legacy(stream, map_location, objects)
    if head.startswith(b"version https://git-lfs"):
        raise CheckpointError("it is a Git LFS pointer, not the data. Run `git lfs pull`.")
    raise CheckpointError(
        f"it is neither a PyTorch nor a safetensors file: it starts {head[:16]!r}" if head else "it is empty"
    )
