"""Exponentials, logarithms and roots."""

from __future__ import annotations

from ... import _primitives as P
from ..._base.dtypes import FLOATING
from ..._core.tensor import Operand, Tensor
from ..promotion import dtype_of, pair, require, rounded_once, to_floating
from ..registry import elementwise, operator


@elementwise
def exp(input: Tensor) -> Tensor:
    """e to the power of each element."""
    return P.exp(to_floating(input))


@elementwise
def exp2(input: Tensor) -> Tensor:
    """2 to the power of each element."""
    return P.exp2(to_floating(input))


@elementwise
def expm1(input: Tensor) -> Tensor:
    """`exp(input) - 1`, accurate near zero."""
    if not input.is_complex():
        return P.expm1(to_floating(input))
    near = input.abs() < 1  # Farther out, `exp` has the right values at infinities.
    return P.where(near, P.expm1(P.where(near, input, 0.0)) + 0, P.exp(input) - 1)


@elementwise
def log(input: Tensor) -> Tensor:
    """The natural logarithm."""
    return P.log(to_floating(input))


@elementwise
def log1p(input: Tensor) -> Tensor:
    """`log(1 + input)`, accurate near zero."""
    return P.log1p(to_floating(input))


@elementwise
def log2(input: Tensor) -> Tensor:
    """The logarithm to base 2."""
    return P.log2(to_floating(input))


@elementwise
def log10(input: Tensor) -> Tensor:
    """The logarithm to base 10."""
    return P.log10(to_floating(input))


@elementwise
def sqrt(input: Tensor) -> Tensor:
    """The square root."""
    return P.sqrt(to_floating(input))


@elementwise
def rsqrt(input: Tensor) -> Tensor:
    """`1 / sqrt(input)`."""
    return P.rsqrt(to_floating(input))


def real_pair(input: Operand, other: Operand) -> tuple[Tensor, Tensor]:
    x, y = pair(input, other, True)
    require(dtype_of(x, y), FLOATING, FLOATING)
    return x, y


@operator
def logaddexp(input: Operand, other: Operand) -> Tensor:
    """`log(exp(input) + exp(other))`, without overflow."""
    return P.logaddexp(*real_pair(input, other))


@operator
@rounded_once
def logaddexp2(input: Tensor, other: Tensor) -> Tensor:
    """`logaddexp` to base 2."""
    return logaddexp(input * P.LN2, other * P.LN2) / P.LN2
