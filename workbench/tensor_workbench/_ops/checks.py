"""Checks of values, which leave the looking to a kernel so that vmap, dims and the compiler need not stop for them."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from .. import _primitives as P
from .._base.errors import ArgumentError, ends_at_user_line
from .._core.tensor import Tensor
from .registry import export, exported


@ends_at_user_line
def check(valid: Tensor | bool, message: str) -> None:
    """Raise ArgumentError at the user's line unless all of a mask is true. On the meta device it passes."""
    if isinstance(valid, Tensor):
        try:
            P.checked(valid, valid, message)
        except ArgumentError as error:
            error.operator = ""  # The message is the caller's.
            raise
    elif not valid:
        raise ArgumentError(message)


@export
def _assert_async(input: Tensor, assert_msg: str = "an assertion failed") -> None:
    """Raise unless a tensor's one element is nonzero. It stops neither vmap nor a compiled function."""
    check(input.view(()) != 0, assert_msg)


@export
def _assert(condition: Any, message: str) -> None:
    """`assert`, which Python's -O does not remove."""
    if not condition:
        raise AssertionError(message)


@export
def _check_with(error_type: type[Exception], cond: Any, message: Callable[[], str] | None = None) -> None:
    """Raise unless a condition holds. `message` is called only then."""
    if not cond:
        raise error_type("a condition that was checked is false" if message is None else message())


@export
def _check_tensor_all(cond: Tensor, message: Callable[[], str] | None = None) -> None:
    """`_check` of every element of a mask."""
    _check_with(RuntimeError, cond.all(), message)


_KINDS = {"": RuntimeError, "_index": IndexError, "_value": ValueError, "_type": TypeError}
exported.update({f"_check{suffix}": functools.partial(_check_with, kind) for suffix, kind in _KINDS.items()})
