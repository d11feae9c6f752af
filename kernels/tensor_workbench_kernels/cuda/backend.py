"""The CUDA backend."""

from .checks import check, check_later, read
from .library import nonzero
from .programs import allocator, copy, kernels, look, prepare
from .structured import store_scatter

__all__ = [
    "allocator",
    "check",
    "check_later",
    "copy",
    "kernels",
    "look",
    "nonzero",
    "prepare",
    "read",
    "store_scatter",
]
