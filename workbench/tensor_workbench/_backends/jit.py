"""Whether eager operators on the CPU run Numba kernels or NumPy."""

from __future__ import annotations

import math
import os

from .._base.errors import ArgumentError

# The number of elements from which Numba takes over. Below it, a cell should not wait for a compiler.
_THRESHOLDS = {"auto": 8192, "always": 0, "never": math.inf}
threshold: float


def set_jit_mode(mode: str) -> None:
    """Run eager operators on Numba kernels `"always"`, `"never"`, or (`"auto"`) only for large inputs."""
    global threshold
    if mode not in _THRESHOLDS:
        raise ArgumentError(f"the JIT mode (TENSOR_WORKBENCH_JIT) must be auto, always or never, not {mode!r}")
    threshold = _THRESHOLDS[mode]


def get_jit_mode() -> str:
    """The mode that `set_jit_mode` or `TENSOR_WORKBENCH_JIT` chose."""
    return next(mode for mode, size in _THRESHOLDS.items() if size == threshold)


set_jit_mode(os.environ.get("TENSOR_WORKBENCH_JIT") or "auto")
