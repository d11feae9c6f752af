"""What a program asks about CUDA before it chooses a device."""

from __future__ import annotations

from typing import Any

from .._core import device as _devices
from .._dispatch.keys import CUDA as _CUDA
from . import amp

__all__ = [
    "amp", "device_count", "empty_cache", "is_available", "is_bf16_supported", "manual_seed", "manual_seed_all",
    "synchronize",
]  # fmt: skip


def is_available() -> bool:
    """Whether tensors can live on `"cuda"`."""
    return bool(_devices.available & _CUDA)


is_bf16_supported = is_available


def device_count() -> int:
    """How many CUDA devices can be used."""
    return int(is_available())


def manual_seed(seed: int) -> None:
    """Seed the CUDA device's random numbers. With no device there is nothing to seed."""


manual_seed_all = manual_seed


def empty_cache() -> None:
    """Release the device's unused memory. With no device there is none."""


def synchronize(device: Any = None) -> None:
    """Wait for the device's work. It is an error if there is no device."""
    _devices.resolve("cuda")
