"""The older spellings of `wb.amp`, with the device fixed."""

import functools
from typing import Any

from .. import amp as _amp
from .._core.tensor import DType as _DType

__all__ = ["GradScaler", "autocast", "custom_bwd", "custom_fwd"]
__dir__ = __all__.copy

custom_fwd = functools.partial(_amp.custom_fwd, device_type="cuda")
custom_bwd = functools.partial(_amp.custom_bwd, device_type="cuda")


class GradScaler(_amp.GradScaler):
    """`wb.GradScaler("cuda")`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("cuda", *args, **kwargs)


class autocast(_amp.autocast):
    """`wb.autocast("cuda")`."""

    def __init__(self, enabled: bool = True, dtype: _DType | None = None, cache_enabled: bool = True) -> None:
        super().__init__("cuda", dtype, enabled, cache_enabled)
