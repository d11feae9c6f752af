"""Compiled CPU kernels. Importing this is quick: the compilers load when a kernel is first needed."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

from .gemm import prepare_matmul, supports_matmul
from .jit import symbols
from .launch import Launch, planned, prepare, run, supports
from .native import Layout
from .structured import (
    argsort,
    conv,
    conv_input_grad,
    conv_weight_grad,
    copy,
    gather,
    matmul,
    pool_argmax,
    scan,
    scatter,
    source_of,
    window_spread,
    window_sum,
)
from .threads import get_num_threads, set_num_threads

# Entered around each kernel's arrival in this process, with its name and "disk" or "miss". The engine replaces it.
on_compile: Callable[[str, str], contextlib.AbstractContextManager[Any]] = lambda name, cache: contextlib.nullcontext()  # noqa: E731

__all__ = [
    "Launch",
    "Layout",
    "argsort",
    "conv",
    "conv_input_grad",
    "conv_weight_grad",
    "copy",
    "gather",
    "get_num_threads",
    "matmul",
    "on_compile",
    "planned",
    "pool_argmax",
    "prepare",
    "prepare_matmul",
    "run",
    "scan",
    "scatter",
    "set_num_threads",
    "source_of",
    "supports",
    "supports_matmul",
    "symbols",
    "window_spread",
    "window_sum",
]
