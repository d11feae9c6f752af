"""The older spellings of `wb.amp`, with the device fixed."""

import functools

from .. import amp as _amp
from .._core.tensor import DType as _DType

__all__ = ["GradScaler", "autocast"]
__dir__ = __all__.copy

GradScaler = functools.partial(_amp.GradScaler, "cuda")


def autocast(enabled: bool = True, dtype: _DType | None = None, cache_enabled: bool = True) -> _amp.autocast:
    """`wb.autocast("cuda")`."""
    return _amp.autocast("cuda", dtype, enabled, cache_enabled)
