"""The NumPy backend: the path for small inputs, and the definition that the other backends are tested against."""

from . import host, scientific, structured, ties
from .arrays import allocator, copy, kernels, look, nonzero, prepare, read

__all__ = [
    "allocator",
    "copy",
    "host",
    "kernels",
    "look",
    "nonzero",
    "prepare",
    "read",
    "scientific",
    "structured",
    "ties",
]
