"""The CUDA backend."""

from .library import nonzero
from .programs import allocator, copy, kernels, look, prepare, read

__all__ = ["allocator", "copy", "kernels", "look", "nonzero", "prepare", "read"]
