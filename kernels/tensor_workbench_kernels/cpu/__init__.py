"""The compiled CPU backend. Importing this is quick: the compilers load when a kernel is first needed."""

from . import convolution, jit, structured
from .gemm import prepare_matmul, supports_matmul
from .jit import symbols
from .launch import allocator, copy, kernels, look, nonzero, prepare, read, supports
from .threads import get_num_threads, set_num_threads

__all__ = [
    "allocator",
    "convolution",
    "copy",
    "get_num_threads",
    "jit",
    "kernels",
    "look",
    "nonzero",
    "prepare",
    "prepare_matmul",
    "read",
    "set_num_threads",
    "structured",
    "supports",
    "supports_matmul",
    "symbols",
]
