"""The fastest device at hand, without naming it."""

from __future__ import annotations

from ._core.device import device
from .cuda import device_count, is_available, synchronize

__all__ = ["current_accelerator", "device_count", "is_available", "synchronize"]
__dir__ = __all__.copy


def current_accelerator(check_available: bool = False) -> device | None:
    """The CUDA device, or None if there is none."""
    return device("cuda") if is_available() else None
