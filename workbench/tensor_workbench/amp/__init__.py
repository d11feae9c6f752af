"""Mixed precision: `autocast` picks each operator's dtype, and `GradScaler` keeps small gradients alive."""

from . import autocast_mode, grad_scaler
from .autocast_mode import (
    autocast,
    custom_bwd,
    custom_fwd,
    get_autocast_dtype,
    is_autocast_available,
    is_autocast_enabled,
)
from .grad_scaler import GradScaler

__all__ = [
    "GradScaler", "autocast", "autocast_mode", "custom_bwd", "custom_fwd", "get_autocast_dtype", "grad_scaler",
    "is_autocast_available", "is_autocast_enabled",
]  # fmt: skip
__dir__ = __all__.copy
