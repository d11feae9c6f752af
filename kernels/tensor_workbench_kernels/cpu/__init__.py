"""The compiled CPU backend. Importing this is quick: the compilers load when a kernel is first needed."""

from . import chain, convolution, jit, lapack, pooling, structured, structured_numbers
from .epilogue import Epilogue
from .gemm import prepare_matmul
from .jit import symbols
from .launch import allocator, copy, kernels, look, prepare, read, supports
from .structured import nonzero, prepare_with_epilogue, takes_epilogue
from .threads import get_num_threads, set_num_threads

__all__ = [
    "Epilogue",
    "allocator",
    "chain",
    "convolution",
    "copy",
    "get_num_threads",
    "jit",
    "kernels",
    "lapack",
    "look",
    "nonzero",
    "pooling",
    "prepare",
    "prepare_matmul",
    "prepare_with_epilogue",
    "read",
    "set_num_threads",
    "structured",
    "structured_numbers",
    "supports",
    "symbols",
    "takes_epilogue",
]
