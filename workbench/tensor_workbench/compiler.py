"""`wb.compile`, and PyTorch's ways to steer its compiler.

A compiled function gives the eager result whatever it calls, so nothing needs to be kept out of it or let in.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from ._compiler import compile
from ._dispatch import keys, local
from ._dispatch.operator import _invalidate

__all__ = [
    "allow_in_graph", "assume_constant_result", "compile", "cudagraph_mark_step_begin", "disable", "is_compiling",
    "is_dynamo_compiling", "is_exporting", "list_backends", "nested_compile_region", "reset", "set_stance",
    "substitute_in_graph",
]  # fmt: skip
__dir__ = __all__.copy


def is_compiling() -> bool:
    """Whether this is inside a compiled function."""
    return bool(local.get().included & (keys.RECORD | keys.FOLLOW))


is_dynamo_compiling = is_compiling


def is_exporting() -> bool:
    return False


def reset() -> None:
    """Make every compiled function record again."""
    _invalidate([])


def list_backends(exclude_tags: Any = ()) -> list[str]:
    return ["inductor"]


def allow_in_graph(fn: Any) -> Any:
    return fn


assume_constant_result = allow_in_graph


def disable(fn: Any = None, recursive: bool = True, *, reason: str | None = None) -> Any:
    return allow_in_graph if fn is None else fn


def nested_compile_region(fn: Any = None, **options: Any) -> Any:
    return disable(fn)


def substitute_in_graph(original_fn: Any, **options: Any) -> Any:
    return allow_in_graph


@contextlib.contextmanager
def set_stance(stance: str = "default", **options: Any) -> Iterator[None]:
    yield


def cudagraph_mark_step_begin() -> None:
    """Results here are never overwritten by the next call."""
