"""Writing PyTorch's format, without PyTorch."""

from __future__ import annotations

import collections
import enum
import io
import pickle
import struct
import types
import zipfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from .._base import dtypes
from .._base.errors import ArgumentTypeError
from .._core.device import device
from .._core.layout import Size
from .._core.tensor import Tensor
from .._storage import UntypedStorage
from .._storage.copies import attributes
from .._storage.typed import STORAGE_NAMES
from ..nn import Buffer, Module, Parameter
from ..nn.utils.parametrize import is_parametrized
from . import _trust
from ._packing import Pack, View, pack
from ._reader import LOCAL_HEADER
from ._unpickler import CLASSES, CONSTANTS, FUNCTIONS, is_blank_when_called

_ALIGNMENT = 64  # Of each entry in the file, so that its tensors can be mapped.


@dataclass
class _Name:
    """Stands for one of PyTorch's globals."""

    name: str
    module: str = "torch"

    def __call__(self) -> None:
        """Pickle insists that a constructor is callable."""


@dataclass
class _Later:
    """A part of the pickle that depends on which tensors share memory, and so is written when all have been seen."""

    part: str  # "builder", "arguments" or "storage"
    number: int
    tracked: bool = False  # For a storage, whether it is untyped.


def _refuse(what: str, cure: str) -> None:
    raise ArgumentTypeError(f"cannot save {what}, because load() would have to run code to restore it. {cure}")


def _refuse_untrusted(thing: Any, holder: Any = None) -> None:
    path = _trust.path_of(thing)
    what = path if holder is None else f"a {type(holder).__name__}, which is made by {path}"
    _refuse(what, f"Save a state_dict() or plain data. {_trust.cure(path)[:-1]} before both saving and loading.")


class _Pickler(pickle._Pickler):
    """It writes protocol 2, which has no frames, so that parts can be filled in later."""

    write: Callable[[Any], Any]
    memo: dict[int, Any]

    def __init__(self) -> None:
        self.chunks: list[Any] = []
        super().__init__(types.SimpleNamespace(write=self.chunks.append), protocol=2)
        self.tensors: list[Tensor] = []

    def save(self, obj: Any, save_persistent_id: bool = True) -> None:
        obj = _Name(obj._name) if isinstance(obj, dtypes.dtype) else obj
        if isinstance(obj, _Name):
            self.write(_encoded(obj))
        elif isinstance(obj, _Later):
            self.chunks.append(obj)
        elif isinstance(obj, UntypedStorage):
            self.chunks.append(_Later("storage", self._number(obj._values), type(obj) is UntypedStorage))
        elif type(obj) is Tensor and id(obj) not in self.memo and not attributes(obj):
            for part in self._plain(obj):
                self.save(part)
            self.write(pickle.REDUCE)
            self.memoize(obj)  # type: ignore[attr-defined]
        else:
            super().save(obj, save_persistent_id)  # type: ignore[misc]

    def _number(self, tensor: Tensor) -> int:
        self.tensors.append(Tensor._make_subclass(Tensor, tensor))
        return len(self.tensors) - 1

    def _plain(self, x: Tensor) -> tuple[Any, Any]:
        if x.is_meta:
            arguments = (x.dtype, tuple(x.shape), x.stride(), x.requires_grad)
            return _Name("_rebuild_meta_tensor_no_storage", "torch._utils"), arguments
        number = self._number(x)
        return _Later("builder", number), _Later("arguments", number, x.requires_grad)

    def _tensor(self, x: Tensor) -> tuple[Any, ...]:
        state = attributes(x)
        if type(x) is Parameter:
            arguments = (x.detach(), x.requires_grad, collections.OrderedDict(), *[state] * bool(state))
            return _Name("_rebuild_parameter" + "_with_state" * bool(state), "torch._utils"), arguments
        cls = _Name("Tensor") if type(x) in (Tensor, Buffer) else type(x)
        builder, arguments = self._plain(x)
        state |= {"_is_buffer": True} if type(x) is Buffer else {}
        return _Name("_rebuild_from_type_v2", "torch._tensor"), (builder, cls, arguments, state)

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, Tensor):
            return self._tensor(obj)
        if isinstance(obj, Size):
            return _Name("Size"), (tuple(obj),)
        if isinstance(obj, device):
            return _Name("device"), (str(obj),)
        if isinstance(obj, Module) and is_parametrized(obj):
            _refuse(f"a whole {type(obj).__name__}", "Save its state_dict().")
        if isinstance(obj, np.memmap):
            return np.asarray(obj).__reduce__()
        if isinstance(obj, np.ndarray) and type(obj) is not np.ndarray:
            _refuse(f"a {type(obj).__name__}", "Convert it with numpy.asarray.")
        if isinstance(obj, np.dtype) and any(f[0].hasobject or f[0].base.names for f in (obj.fields or {}).values()):
            _refuse("NumPy records with objects or records in them", "Save a dict of the columns.")
        if isinstance(obj, types.FunctionType):
            self._require_known(obj, _trust.path_of(obj))
        return NotImplemented

    def _require_known(self, thing: Any, path: str) -> None:
        is_builtin = path in FUNCTIONS or path in CONSTANTS or thing is getattr
        if not (is_builtin or _trust.is_data(thing) or _trust.is_trusted(thing)):
            _refuse_untrusted(thing)

    def save_global(self, obj: Any, name: str | None = None) -> None:
        if not isinstance(obj, type | enum.Enum):  # A class that needs trust can be given it when the file is loaded.
            self._require_known(obj, "builtins.Ellipsis" if obj is Ellipsis else _trust.path_of(obj))
        super().save_global(obj, name)  # type: ignore[misc]

    def save_reduce(self, func: Any, args: Any, *rest: Any, obj: Any = None, **named: Any) -> None:
        if func is getattr:
            is_safe = isinstance(args[0], type) and isinstance(getattr(*args), type | enum.Enum)
        elif isinstance(func, type):
            is_safe = bool(CLASSES.get(func)) or issubclass(func, enum.Enum)
            is_safe = is_safe or (not args and is_blank_when_called(func))
        else:
            is_builder = isinstance(func, _Name) or _trust.path_of(func) in FUNCTIONS
            is_safe = is_builder or getattr(func, "__name__", "") == "__newobj__"
        if not (is_safe or _trust.is_trusted(func)):
            _refuse_untrusted(func, obj)
        super().save_reduce(func, args, *rest, obj=obj, **named)  # type: ignore[misc]


def _encoded(*values: Any) -> bytes:
    """The instructions that push these names and plain values, without using the memo of the pickle that they join."""
    stream = io.BytesIO()
    for value in values:
        if isinstance(value, _Name):
            stream.write(pickle.GLOBAL + f"{value.module}\n{value.name}\n".encode())
        elif isinstance(value, tuple):
            stream.write(pickle.MARK + _encoded(*value) + pickle.TUPLE)
        elif isinstance(value, bytes):  # Instructions already.
            stream.write(value)
        else:
            stream.write(pickle.dumps(value, 2)[2 : -3 if isinstance(value, str) else -1])
    return stream.getvalue()


def _filled_in(later: _Later, key: int, storage: Pack, view: View) -> bytes:
    x, typed = view.tensor, storage.dtype in STORAGE_NAMES and not (later.part == "storage" and later.tracked)
    if later.part == "builder":
        return _encoded(_Name("_rebuild_tensor_v2" if typed else "_rebuild_tensor_v3", "torch._utils"))
    kind = _Name(STORAGE_NAMES[x.dtype]) if typed else _Name("UntypedStorage", "torch.storage")
    count = storage.size // (x.itemsize if typed else 1)
    reference = _encoded(("storage", kind, str(key), str(x.device), count), pickle.BINPERSID)
    if later.part == "arguments":
        hooks, dtype = _encoded(_Name("OrderedDict", "collections"), (), pickle.REDUCE), _Name(x.dtype._name)
        return _encoded((reference, view.offset, x.shape, view.strides, later.tracked, hooks, *[dtype] * (not typed)))
    if x.nbytes != storage.size or not (typed or later.tracked):
        raise ArgumentTypeError("cannot save this storage beside the tensors that overlap it; save its untyped() alone")
    return reference


def _add(archive: zipfile.ZipFile, name: str, size: int, pieces: Iterable[Any]) -> None:
    assert archive.fp is not None
    info, is_large = zipfile.ZipInfo(f"archive/{name}"), size > 1 << 30
    before = archive.fp.tell() + LOCAL_HEADER.size + len(info.filename) + 4 + 20 * is_large  # 20 for 64-bit sizes.
    info.extra = struct.pack("<2sH", b"FB", -before % _ALIGNMENT) + bytes(-before % _ALIGNMENT)
    with archive.open(info, "w", force_zip64=is_large) as entry:
        for piece in pieces:
            entry.write(piece)


def write(obj: Any, stream: IO[bytes]) -> None:
    pickler = _Pickler()
    pickler.dump(obj)
    storages, places = pack(pickler.tensors)
    for position, chunk in enumerate(pickler.chunks):
        if isinstance(chunk, _Later):
            key, view = places[chunk.number]
            pickler.chunks[position] = _filled_in(chunk, key, storages[key], view)
    pickled = b"".join(pickler.chunks)
    # Some streams offer to seek but cannot go back, such as gzip's and those that append, so this one offers nothing.
    onward: Any = types.SimpleNamespace(
        write=lambda data: stream.write(data) or len(data), flush=getattr(stream, "flush", lambda: None)
    )
    with zipfile.ZipFile(onward, "w") as archive:
        for name, contents in {"data.pkl": pickled, "byteorder": b"little", "version": b"3\n"}.items():
            _add(archive, name, len(contents), [contents])
        for key, storage in enumerate(storages):
            _add(archive, f"data/{key}", storage.size, storage.pieces())
