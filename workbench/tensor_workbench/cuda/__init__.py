"""The CUDA device: whether there is one, its streams and events, and its memory."""

from __future__ import annotations

import contextlib
from typing import Any

from .._backends.cuda_start import start as _start
from .._base.errors import OutOfMemoryError
from .._ops import random as _random
from . import amp
from ._streams import Event, Stream, current_stream, default_stream, register_callback, set_stream, stream
from ._streams import runtime as _runtime
from ._streams import settle as _settle

__all__ = [
    "Event", "OutOfMemoryError", "Stream", "amp", "current_device", "current_stream", "default_stream", "device",
    "device_count", "empty_cache", "get_device_capability", "get_device_name", "is_available", "is_bf16_supported",
    "is_emulated", "manual_seed", "manual_seed_all", "max_memory_allocated", "mem_get_info", "memory_allocated",
    "memory_reserved", "memory_stats", "register_callback", "reset_peak_memory_stats", "set_device", "set_stream",
    "stream", "synchronize",
]  # fmt: skip
__dir__ = __all__.copy


def is_available() -> bool:
    """Whether tensors can live on `"cuda"`."""
    return not _start()


is_bf16_supported = is_available


def is_emulated() -> bool:
    """Whether `"cuda"` is the emulator that `TENSOR_WORKBENCH_CUDA=emulate` turns on."""
    return is_available() and _runtime().driver().emulated


def device_count() -> int:
    """How many CUDA devices can be used. A process uses one: choose it with `CUDA_VISIBLE_DEVICES`."""
    return int(is_available())


def current_device() -> int:
    """The index of the device in use."""
    _runtime()
    return 0


def set_device(device: Any) -> None:
    """Check that this is the device in use."""
    _runtime(device)


def device(device: Any) -> contextlib.AbstractContextManager[None]:
    """`set_device`, for a `with` block."""
    set_device(device)
    return contextlib.nullcontext()


def get_device_name(device: Any = None) -> str:
    """The name of the card."""
    return _runtime(device).driver().name


def get_device_capability(device: Any = None) -> tuple[int, int]:
    """The card's compute capability, such as `(9, 0)`."""
    return _runtime(device).driver().capability


def manual_seed(seed: int) -> None:
    """Seed the generator that all devices share. With no CUDA device there is nothing to seed."""
    if is_available():
        _random.manual_seed(seed)


manual_seed_all = manual_seed


def synchronize(device: Any = None) -> None:
    """Wait for the work of every stream. It is an error if there is no device."""
    _runtime(device).synchronize()
    _settle()


def empty_cache() -> None:
    """Give the pool's unused memory back to the device. With no device there is none."""
    if is_available():
        _runtime().unpark(wait=True)
        _runtime().driver().release()


def memory_stats(device: Any = None) -> dict[str, int]:
    """Bytes in tensors now and at their peak, bytes in the pool, and how many allocations were made and failed."""
    runtime = _runtime(device)
    return {
        "allocated_bytes.all.current": runtime.counts.allocated,
        "allocated_bytes.all.peak": runtime.counts.peak,
        "reserved_bytes.all.current": runtime.driver().reserved(),
        "allocation.all.allocated": runtime.counts.allocations,
        "num_ooms": runtime.counts.failures,
    }


def _statistic(name: str, device: Any) -> int:
    return memory_stats(device)[name] if is_available() else 0


def memory_allocated(device: Any = None) -> int:
    """The bytes that tensors hold."""
    return _statistic("allocated_bytes.all.current", device)


def max_memory_allocated(device: Any = None) -> int:
    """The most bytes that tensors have held since `reset_peak_memory_stats`."""
    return _statistic("allocated_bytes.all.peak", device)


def memory_reserved(device: Any = None) -> int:
    """The bytes that the pool holds, in use or not."""
    return _statistic("reserved_bytes.all.current", device)


def reset_peak_memory_stats(device: Any = None) -> None:
    """Start measuring the peak from now."""
    counts = _runtime(device).counts
    counts.peak = counts.allocated


def mem_get_info(device: Any = None) -> tuple[int, int]:
    """The device's free and total bytes."""
    return _runtime(device).driver().mem_info()
