"""PyTorch's switches for the whole process, and its small questions about types and sizes."""

from __future__ import annotations

import builtins
import importlib
import math
from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any

from tensor_workbench_kernels import backend

from . import accelerator
from ._base.errors import ArgumentError
from ._core.device import device as _device
from ._core.tensor import Tensor

__all__ = [
    "are_deterministic_algorithms_enabled", "get_deterministic_debug_mode", "get_device_module",
    "get_float32_matmul_precision", "get_num_interop_threads", "is_deterministic_algorithms_warn_only_enabled",
    "is_warn_always_enabled", "set_deterministic_debug_mode", "set_float32_matmul_precision", "set_flush_denormal",
    "set_num_interop_threads", "set_warn_always", "sym_float", "sym_int", "sym_ite", "sym_max", "sym_min", "sym_not",
    "sym_sqrt", "sym_sum", "typename", "use_deterministic_algorithms",
]  # fmt: skip

_now = SimpleNamespace(precision="highest", warn_only=False, warn_always=False, interop_threads=1)
_DEBUG_MODES = ("default", "warn", "error")


def set_float32_matmul_precision(precision: str) -> None:
    """Allow products of float32 less precision. Here they always have all of it."""
    if precision not in ("highest", "high", "medium"):
        raise ArgumentError(f"precision must be 'highest', 'high' or 'medium', not {precision!r}")
    _now.precision = precision


def get_float32_matmul_precision() -> str:
    return _now.precision


def use_deterministic_algorithms(mode: bool, *, warn_only: bool = False) -> None:
    """Make CUDA add into one place in a fixed order, which is slower. CPU kernels repeat their results anyway."""
    backend.repeatable, _now.warn_only = bool(mode), warn_only


def are_deterministic_algorithms_enabled() -> bool:
    return backend.repeatable


def is_deterministic_algorithms_warn_only_enabled() -> bool:
    return _now.warn_only


def set_deterministic_debug_mode(debug_mode: int | str) -> None:
    """`use_deterministic_algorithms` by level: "default" (0), "warn" (1) or "error" (2)."""
    if debug_mode not in (*_DEBUG_MODES, 0, 1, 2):
        raise ArgumentError(f"debug_mode must be 0, 1, 2 or one of {_DEBUG_MODES}, not {debug_mode!r}")
    use_deterministic_algorithms(debug_mode not in (0, "default"), warn_only=debug_mode in (1, "warn"))


def get_deterministic_debug_mode() -> int:
    return 0 if not backend.repeatable else 1 if _now.warn_only else 2


def set_warn_always(b: bool, /) -> None:
    """In PyTorch, repeat the warnings that it gives only once. Here every warning repeats anyway."""
    _now.warn_always = b


def is_warn_always_enabled() -> bool:
    return _now.warn_always


def set_flush_denormal(mode: bool) -> bool:
    """Returns whether denormal numbers can be flushed to zero, which here they cannot."""
    return False


def set_num_interop_threads(num: int) -> None:
    """The threads of TorchScript's tasks, of which there are none here."""
    _now.interop_threads = num


def get_num_interop_threads() -> int:
    return _now.interop_threads


def get_device_module(device: Any = None) -> Any:
    """`wb.cpu` or `wb.cuda`: by default, that of the fastest device at hand."""
    kind = _device(device or accelerator.current_accelerator() or "cpu").type
    if kind == "meta":
        raise ArgumentError("the meta device has no module")
    return importlib.import_module(f".{kind}", __package__)


def typename(obj: Any, /) -> str:
    """The full name of a function or class, or of an object's type."""
    if isinstance(obj, Tensor):
        return obj.type()
    named = obj if hasattr(obj, "__qualname__") else type(obj)
    return f"{getattr(named, '__module__', None) or 'builtins'}.{named.__qualname__}".removeprefix("builtins.")


# Sizes are plain numbers here, so these are Python's own.
def sym_int(a: Any) -> int:
    return int(a)


def sym_float(a: Any) -> float:
    return float(a)


def sym_not(a: Any) -> bool:
    return not a


def sym_sqrt(a: float) -> float:
    return math.sqrt(a)


def sym_sum(*args: Any) -> Any:
    return builtins.sum(args[0] if len(args) == 1 and isinstance(args[0], Iterable) else args)


def sym_ite(b: bool, t: Any, f: Any) -> Any:
    return t if b else f


def sym_max(a: Any, b: Any) -> Any:
    return float(max(a, b)) if isinstance(a + b, float) else max(a, b)


def sym_min(a: Any, b: Any) -> Any:
    return float(min(a, b)) if isinstance(a + b, float) else min(a, b)
