"""Loads the CUDA backend when it is first asked for, so that no other program pays for it."""

from __future__ import annotations

import functools
import importlib
import os

from .._core import device as devices
from .._dispatch.keys import CUDA


def start() -> str:
    """Make `"cuda"` available, or else say what is missing."""
    return "" if devices.available & CUDA else _attempt(os.environ.get("TENSOR_WORKBENCH_CUDA"))


@functools.cache
def _attempt(mode: str | None) -> str:
    """Once for each mode, so that a program that finds no GPU may still turn on the emulator."""
    from tensor_workbench_kernels.cuda import drivers, runtime

    try:
        drivers.connect(mode or "")
    except runtime.Unavailable as error:
        return str(error)
    importlib.import_module(".cuda", __package__)
    devices.available |= CUDA
    return ""


devices.start_cuda = start
