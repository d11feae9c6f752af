"""Rounding, and the parts of a floating-point number."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from ... import _primitives as P
from ..._base import dtypes
from ..._base.dtypes import FLOATING
from ..._base.errors import DTypeError
from ..._core.tensor import Operand, Tensor
from ..promotion import cast, dtype_of, floating_only, require, rounded_once, tensor_pair, widened
from ..registry import elementwise, operator, synonym
from .arithmetic import numeric
from .exponentials import real_pair


def _rounded(x: Tensor, primitive: Callable[[Tensor], Tensor]) -> Tensor:
    return primitive(x) if numeric(x)[0].dtype.is_floating_point else P.clone(x)


@elementwise
def floor(input: Tensor) -> Tensor:
    """Round down."""
    return _rounded(input, P.floor)


@elementwise
def ceil(input: Tensor) -> Tensor:
    """Round up."""
    return _rounded(input, P.ceil)


@elementwise
def trunc(input: Tensor) -> Tensor:
    """Round towards zero."""
    return _rounded(input, P.trunc)


fix = synonym("fix", trunc)


@elementwise
def round(input: Tensor, *, decimals: int = 0) -> Tensor:
    """Round to the nearest value with `decimals` decimal places, and ties to even."""
    if not decimals:
        return _rounded(input, P.round)
    require(input.dtype, FLOATING, FLOATING)
    scale = 10.0 ** (decimals if decimals > 0 else -decimals)
    x = widened(input)
    return cast(P.round(x * scale) / scale if decimals > 0 else P.round(x / scale) * scale, input.dtype)


@elementwise
def frac(input: Tensor) -> Tensor:
    """The part after the point, with the sign of `input`."""
    return P.frac(floating_only(input))


@elementwise
def copysign(input: Operand, other: Operand) -> Tensor:
    """The size of `input` with the sign of `other`."""
    return P.copysign(*real_pair(input, other))


@elementwise
def nextafter(input: Operand, other: Operand) -> Tensor:
    """The floating-point value next to `input` in the direction of `other`."""
    x, y = real_pair(input, other)
    if dtype_of(x, y).itemsize < 4:
        raise DTypeError("half precision is computed in float32, whose steps are smaller; convert with .float()")
    return P.nextafter(x, y)


@elementwise
@rounded_once
def ldexp(input: Tensor, other: Tensor) -> Tensor:
    """`input * 2**other`."""
    x, y = tensor_pair(input, other, True)
    half = y.real.detach().nan_to_num(0, 0, 0).div(2).trunc()  # The power alone could overflow.
    return x * half.exp2() * (y - half).exp2()


class Binary(NamedTuple):
    mantissa: Tensor
    exponent: Tensor


@operator
@rounded_once
def frexp(input: Tensor) -> Binary:
    """A mantissa from a half up to 1 in size, and the power of 2 by which `ldexp` scales it back."""
    size = floating_only(input).detach().abs()
    guess = (size.log2().floor() + 1).nan_to_num(0, 0, 0)
    exponent = guess - ((ldexp(size, -guess) < 0.5) & (size > 0)).to(size.dtype)  # The logarithm may round up.
    return Binary(ldexp(input, -exponent), exponent.to(dtypes.int32))
