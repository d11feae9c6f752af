"""Logic and bits."""

from __future__ import annotations

from typing import Any

from ... import _primitives as P
from ..._base import dtypes
from ..._base.dtypes import BOOLEAN, INTEGER
from ..._core.methods import expose
from ..._core.tensor import Operand, Tensor
from ..promotion import cast, dtype_of, pair, require
from ..registry import declare, elementwise
from .comparison import eq


@elementwise
def logical_not(input: Tensor) -> Tensor:
    """Whether each element is zero."""
    return eq(input, False)


@elementwise
def logical_and(input: Tensor, other: Tensor) -> Tensor:
    """Whether both are nonzero."""
    return P.bitwise_and(cast(input, dtypes.bool), cast(other, dtypes.bool))


@elementwise
def logical_or(input: Tensor, other: Tensor) -> Tensor:
    """Whether either is nonzero."""
    return P.bitwise_or(cast(input, dtypes.bool), cast(other, dtypes.bool))


@elementwise
def logical_xor(input: Tensor, other: Tensor) -> Tensor:
    """Whether exactly one is nonzero."""
    return P.bitwise_xor(cast(input, dtypes.bool), cast(other, dtypes.bool))


def _whole(*operands: Any) -> Any:
    require(dtype_of(*operands), BOOLEAN, INTEGER, "bitwise operators need integers or masks")
    return operands


@declare(inplace=True, elementwise=True, symbol="invert")
def bitwise_not(input: Tensor) -> Tensor:
    """Flip every bit."""
    return P.bitwise_not(*_whole(input))


@declare(inplace=True, elementwise=True, symbol="and")
def bitwise_and(input: Operand, other: Operand) -> Tensor:
    """`input & other`."""
    return P.bitwise_and(*_whole(*pair(input, other)))


@declare(inplace=True, elementwise=True, symbol="or")
def bitwise_or(input: Operand, other: Operand) -> Tensor:
    """`input | other`."""
    return P.bitwise_or(*_whole(*pair(input, other)))


@declare(inplace=True, elementwise=True, symbol="xor")
def bitwise_xor(input: Operand, other: Operand) -> Tensor:
    """`input ^ other`."""
    return P.bitwise_xor(*_whole(*pair(input, other)))


def integer_pair(input: Operand, other: Operand) -> tuple[Tensor, Tensor]:
    x, y = pair(input, other)
    require(dtype_of(x, y), INTEGER, INTEGER, "convert it with .long()")
    return x, y


@declare(inplace=True, elementwise=True, symbol="lshift")
def bitwise_left_shift(input: Operand, other: Operand) -> Tensor:
    """`input << other`."""
    return P.shift_left(*integer_pair(input, other))


@declare(inplace=True, elementwise=True, symbol="rshift")
def bitwise_right_shift(input: Operand, other: Operand) -> Tensor:
    """`input >> other`."""
    return P.shift_right(*integer_pair(input, other))


expose("__rlshift__", lambda self, other: bitwise_left_shift(other, self))
expose("__rrshift__", lambda self, other: bitwise_right_shift(other, self))
