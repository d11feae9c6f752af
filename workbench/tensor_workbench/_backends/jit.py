"""Whether eager operators on the CPU run Numba kernels or NumPy, and on how many threads."""

from __future__ import annotations

import math
import os
from contextlib import AbstractContextManager
from typing import Any

from tensor_workbench_kernels import cpu

from .._base import events, kinds
from .._base.errors import ArgumentError
from .._dispatch.operator import _invalidate

# The number of elements from which Numba takes over. Below it, a cell should not wait for a compiler.
_THRESHOLDS = {"auto": 8192, "always": 0, "never": math.inf}
threshold: float


def set_jit_mode(mode: str) -> None:
    """Run eager operators on Numba kernels `"always"`, `"never"`, or (`"auto"`) only for large inputs."""
    global threshold
    if mode not in _THRESHOLDS:
        raise ArgumentError(f"the JIT mode (TENSOR_WORKBENCH_JIT) must be auto, always or never, not {mode!r}")
    threshold = _THRESHOLDS[mode]
    _invalidate([])  # Plans have chosen their kernels by it.


def get_jit_mode() -> str:
    """The mode that `set_jit_mode` or `TENSOR_WORKBENCH_JIT` chose."""
    return next(mode for mode, size in _THRESHOLDS.items() if size == threshold)


def set_num_threads(count: int) -> None:
    """Choose how many threads a large CPU kernel uses. Results do not depend on it."""
    if not isinstance(count, int) or count < 1:
        raise ArgumentError(f"the number of threads must be a positive integer, not {count!r}")
    cpu.set_num_threads(count)


def get_num_threads() -> int:
    """How many threads a large CPU kernel uses: at first one per core, or `OMP_NUM_THREADS`."""
    return cpu.get_num_threads()


def _compiling(name: str, cache: str) -> AbstractContextManager[Any]:
    return events.span(kinds.COMPILE, name, {"cache": cache})


cpu.jit.on_compile = _compiling
set_jit_mode(os.environ.get("TENSOR_WORKBENCH_JIT") or "auto")
