"""PyTorch's switches for its vendor libraries. Here they are hints: they keep their values, and change nothing."""

from __future__ import annotations

import contextlib
import enum
import importlib.util
from types import ModuleType
from typing import Any

from ._base.errors import ArgumentError

__all__ = ["cuda", "cudnn", "mkldnn", "mps"]
__dir__ = __all__.copy


def _absent() -> bool:
    return False


def _has_cuda() -> bool:
    return importlib.util.find_spec("cupy") is not None


def _switches(name: str, **values: Any) -> Any:
    module = ModuleType(f"{__name__}.{name}")
    vars(module).update(values)
    return module


def _within(*args: Any, **switches: Any) -> contextlib.AbstractContextManager[None]:
    """A block with other switches."""
    return contextlib.nullcontext()


_SDPBackend = enum.Enum("_SDPBackend", "MATH FLASH_ATTENTION EFFICIENT_ATTENTION CUDNN_ATTENTION")
cuda = _switches(
    "cuda",
    matmul=_switches("cuda.matmul", allow_tf32=False, fp32_precision="none"),
    is_built=_has_cuda,
    sdp_kernel=_within,
    **{f"enable_{kind}_sdp": lambda enabled: None for kind in ("cudnn", "flash", "math", "mem_efficient")},
)
cudnn = _switches(
    "cudnn",
    enabled=True,
    benchmark=False,
    deterministic=False,
    allow_tf32=True,
    conv=_switches("cudnn.conv", fp32_precision="tf32"),
    flags=_within,
    is_available=_absent,
    version=lambda: None,
)
mkldnn = _switches("mkldnn", enabled=True, is_available=_absent)
mps = _switches("mps", is_available=_absent, is_built=_absent)


def set_float32_matmul_precision(precision: str) -> None:
    """A hint. Products of float32 always have full precision."""
    if precision not in ("highest", "high", "medium"):
        raise ArgumentError(f"precision must be 'highest', 'high' or 'medium', not {precision!r}")


def use_deterministic_algorithms(mode: bool, *, warn_only: bool = False) -> None:
    """A hint. CPU kernels repeat their results for the same inputs and number of threads; CUDA's atomics may not."""
