"""Devices, and the names of memory layouts."""

from __future__ import annotations

import enum
from typing import Any

from .._base import dtypes
from .._base.errors import DeviceError, UnsupportedError
from .._dispatch import keys as K
from .._dispatch.operator import _invalidate

_KEYS = {"cpu": K.CPU, "meta": K.META, "cuda": K.CUDA}
# PyTorch's other devices, which programs name in order to compare. No tensor can be put on one.
_ELSEWHERE = ("hpu", "ipu", "mps", "mtia", "xla", "xpu")


class device(K.Keyed):
    """Where a tensor lives: `"cpu"`, `"cuda"`, or `"meta"` for shapes without data."""

    __slots__ = ("index", "type")
    type: str
    index: int | None

    def __init__(self, type: str | int | device, index: int | None = None) -> None:
        name, _, number = (f"cuda:{type}" if isinstance(type, int) else str(type)).partition(":")
        if (name not in _KEYS and name not in _ELSEWHERE) or (number and not number.isdigit()):
            raise DeviceError(f"there is no device {type!r}; choose from {', '.join(_KEYS)}")
        self.type, self.index, self._keys = name, int(number) if number else index, _KEYS.get(name, 0)

    def __str__(self) -> str:
        return self.type if self.index is None else f"{self.type}:{self.index}"

    def __repr__(self) -> str:
        return f"device(type='{self.type}'" + (")" if self.index is None else f", index={self.index})")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, device) and (self.type, self.index) == (other.type, other.index)

    def __hash__(self) -> int:
        return hash((self.type, self.index))

    def __enter__(self) -> device:
        before = default
        set_default_device(self)
        _earlier_defaults.append(before)
        return self

    def __exit__(self, *exception: object) -> None:
        set_default_device(_earlier_defaults.pop())

    def __reduce__(self) -> tuple[Any, ...]:
        return device, (str(self),)


CPU = device("cpu")
BY_KEY = {K.CPU: CPU, K.META: device("meta"), K.CUDA: device("cuda", 0)}
# The backends that have kernels.
available = K.CPU | K.META
start_cuda: Any = None  # Set by the backends. It loads CUDA, or says what is missing.


default = CPU
_earlier_defaults: list[device] = []  # One for each open `with device:` block.


def get_default_device() -> device:
    """Where factory functions put a tensor unless they are told."""
    return default


def set_default_device(device: Any) -> None:
    """Choose where factory functions put a tensor unless they are told. None is the CPU."""
    global default
    default = resolve(device, CPU)
    _invalidate([])  # Compiled functions have the old one built in.


def resolve(given: Any, otherwise: device | None = None) -> device:
    """What a `device=` argument means."""
    if given is None:
        return otherwise or default
    asked = given if isinstance(given, device) else device(given)
    key = asked._keys
    if not key:
        raise DeviceError(f"there is no device '{given}'; choose from {', '.join(_KEYS)}")
    if not key & available and (missing := start_cuda()):
        raise DeviceError(f"device '{given}' is not available: {missing}")
    if asked.index and key == K.CUDA:
        raise DeviceError(f"device '{asked}' is not available: a process uses one GPU; set CUDA_VISIBLE_DEVICES")
    return BY_KEY[key]


class _Named(enum.Enum):
    def __repr__(self) -> str:
        return f"{dtypes.library}.{self.name}"

    __str__ = __repr__


class memory_format(_Named):
    contiguous_format = enum.auto()
    preserve_format = enum.auto()
    channels_last = enum.auto()
    channels_last_3d = enum.auto()


CHANNELS_LAST = {memory_format.channels_last: 4, memory_format.channels_last_3d: 5}  # With the rank that each is for.


class layout(_Named):
    strided = enum.auto()


def require_strided(given: Any) -> None:
    if given not in (None, layout.strided):
        raise UnsupportedError(f"layout {given!r} is not supported: every tensor is strided")
