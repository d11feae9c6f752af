"""Checks of values, which leave the looking to a kernel so that vmap, dims and the compiler need not stop for them."""

from __future__ import annotations

from .. import _primitives as P
from .._base.errors import ArgumentError, ends_at_user_line
from .._core.tensor import Tensor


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
