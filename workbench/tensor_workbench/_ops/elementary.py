"""The less common functions of one or two numbers."""

from __future__ import annotations

import math

from .. import _primitives as P
from .._base import dtypes
from .._base.dtypes import COMPLEX, FLOATING, INTEGER
from .._base.errors import ArgumentError, DTypeError
from .._core.layout import as_int
from .._core.methods import expose
from .._core.tensor import Number, Operand, Tensor
from .pointwise import clamp, div, isnan, pow, sub, where
from .promotion import (
    cast,
    dtype_of,
    floating_only,
    pair,
    real_floating,
    require,
    result_type,
    tensor_pair,
    to_floating,
)
from .registry import declare, function, operator, updating


@updating
def tan(input: Tensor) -> Tensor:
    """The tangent, of radians."""
    return P.tan(to_floating(input))


@declare(inplace=True, aliases=("arcsin",))
def asin(input: Tensor) -> Tensor:
    """The inverse sine."""
    return P.asin(to_floating(input))


@declare(inplace=True, aliases=("arccos",))
def acos(input: Tensor) -> Tensor:
    """The inverse cosine."""
    return P.acos(to_floating(input))


@declare(inplace=True, aliases=("arctan",))
def atan(input: Tensor) -> Tensor:
    """The inverse tangent."""
    return P.atan(to_floating(input))


@updating
def sinh(input: Tensor) -> Tensor:
    """The hyperbolic sine."""
    return P.sinh(to_floating(input))


@updating
def cosh(input: Tensor) -> Tensor:
    """The hyperbolic cosine."""
    return P.cosh(to_floating(input))


@declare(inplace=True, aliases=("arcsinh",))
def asinh(input: Tensor) -> Tensor:
    """The inverse hyperbolic sine."""
    return P.asinh(to_floating(input))


@declare(inplace=True, aliases=("arccosh",))
def acosh(input: Tensor) -> Tensor:
    """The inverse hyperbolic cosine."""
    return P.acosh(to_floating(input))


@declare(inplace=True, aliases=("arctanh",))
def atanh(input: Tensor) -> Tensor:
    """The inverse hyperbolic tangent."""
    return P.atanh(to_floating(input))


@updating
def log10(input: Tensor) -> Tensor:
    """The logarithm to base 10."""
    return P.log10(to_floating(input))


@updating
def erfc(input: Tensor) -> Tensor:
    """`1 - erf(input)`, accurate for large input."""
    return P.erfc(real_floating(input))


@updating
def erfinv(input: Tensor) -> Tensor:
    """The inverse of `erf`."""
    return P.erfinv(real_floating(input))


@updating
def lgamma(input: Tensor) -> Tensor:
    """The logarithm of the size of the gamma function."""
    return P.lgamma(real_floating(input))


@updating
def digamma(input: Tensor) -> Tensor:
    """The derivative of `lgamma`."""
    return P.polygamma(real_floating(input), 0)


@function
def polygamma(n: int, input: Tensor) -> Tensor:
    """The `n`th derivative of `digamma`."""
    if not 0 <= as_int(n, "n") <= 20:
        raise ArgumentError(f"n must be from 0 to 20, not {n}")
    return P.polygamma(real_floating(input), n)


@updating
def logit(input: Tensor, eps: float | None = None) -> Tensor:
    """The inverse of `sigmoid`, of values kept `eps` away from 0 and 1."""
    x = real_floating(input)
    if eps is not None and eps >= 0:
        x = where(x < eps, eps, clamp(x, max=1 - eps))
    return P.log(x / (1 - x))


@updating
def sinc(input: Tensor) -> Tensor:
    """`sin(πx) / (πx)`, and 1 at zero."""
    x = to_floating(input) * math.pi
    small = x.abs() < 0.01
    near, far = where(small, x, 0).square(), where(small, 1, x)
    return where(small, 1 + near * (near / 120 - 1 / 6), far.sin() / far)


@updating
def frac(input: Tensor) -> Tensor:
    """The part after the point, with the sign of `input`."""
    return input - P.trunc(floating_only(input))


@updating
def deg2rad(input: Tensor) -> Tensor:
    """Degrees as radians."""
    return real_floating(input) * (math.pi / 180)


@updating
def rad2deg(input: Tensor) -> Tensor:
    """Radians as degrees."""
    return real_floating(input) * (180 / math.pi)


@operator
def positive(input: Tensor) -> Tensor:
    """The tensor itself."""
    require(input.dtype, INTEGER, COMPLEX)
    return input


@operator
def signbit(input: Tensor) -> Tensor:
    """Whether each element is negative, counting -0."""
    return (P.copysign(1.0, input.detach()) if input.dtype.is_floating_point else input) < 0


@operator
def isposinf(input: Tensor) -> Tensor:
    """Whether each element is positive infinity."""
    return input >= math.inf


@operator
def isneginf(input: Tensor) -> Tensor:
    """Whether each element is negative infinity."""
    return input <= -math.inf


@updating
def nan_to_num(
    input: Tensor, nan: float | None = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    """Replace NaN, and replace the infinities by the given values or by the dtype's limits."""
    if input.dtype.is_complex:
        return P.complex(*[nan_to_num(part, nan, posinf, neginf) for part in (input.real, input.imag)])
    if not input.dtype.is_floating_point:
        return P.clone(input)
    largest = dtypes.finfo(input.dtype).max
    x = where(isposinf(input), largest if posinf is None else posinf, input)
    x = where(isneginf(input), -largest if neginf is None else neginf, x)
    return where(isnan(input), nan or 0.0, x)


def _real_pair(input: Operand, other: Operand) -> tuple[Tensor, Tensor]:
    x, y = pair(input, other, True)
    require(dtype_of(x, y), FLOATING, FLOATING)
    return x, y


@declare(inplace=True, aliases=("arctan2",))
def atan2(input: Operand, other: Operand) -> Tensor:
    """The angle of the point `(other, input)`."""
    return P.atan2(*_real_pair(input, other))


@updating
def hypot(input: Operand, other: Operand) -> Tensor:
    """`sqrt(input**2 + other**2)`, without overflow."""
    return P.hypot(*_real_pair(input, other))


@updating
def copysign(input: Operand, other: Operand) -> Tensor:
    """The size of `input` with the sign of `other`."""
    return P.copysign(*_real_pair(input, other))


@updating
def nextafter(input: Operand, other: Operand) -> Tensor:
    """The floating-point value next to `input` in the direction of `other`."""
    x, y = _real_pair(input, other)
    if dtype_of(x, y).itemsize < 4:
        raise DTypeError("half precision is computed in float32, whose steps are smaller; convert with .float()")
    return P.nextafter(x, y)


@operator
def logaddexp(input: Operand, other: Operand) -> Tensor:
    """`log(exp(input) + exp(other))`, without overflow."""
    return P.logaddexp(*_real_pair(input, other))


@operator
def logaddexp2(input: Tensor, other: Tensor) -> Tensor:
    """`logaddexp` to base 2."""
    return logaddexp(input * P.LN2, other * P.LN2) / P.LN2


@updating
def xlogy(input: Operand, other: Operand) -> Tensor:
    """`input * log(other)`, and zero where `input` is."""
    x, y = tensor_pair(input, other, True)
    return x * where((x == 0) & ((y <= 0) | y.isinf()), 1, y).log()


@operator
def fmax(input: Operand, other: Operand) -> Tensor:
    """The larger of each pair. NaN loses."""
    x, y = tensor_pair(input, other)
    return where((x >= y) | isnan(y), x, y)


@operator
def fmin(input: Operand, other: Operand) -> Tensor:
    """The smaller of each pair. NaN loses."""
    x, y = tensor_pair(input, other)
    return where((x <= y) | isnan(y), x, y)


@updating
def heaviside(input: Tensor, values: Tensor) -> Tensor:
    """0 below zero, `values` at zero and 1 above."""
    return where(input == 0, values, (input > 0).to(input.dtype))


@updating
def float_power(input: Operand, exponent: Operand) -> Tensor:
    """`input ** exponent`, in double precision."""
    wide = dtypes.promote_types(result_type(input, exponent), dtypes.float64)
    return pow(*[cast(x, wide) if isinstance(x, Tensor) else x for x in (input, exponent)])


@updating
def ldexp(input: Tensor, other: Tensor) -> Tensor:
    """`input * 2**other`."""
    x, y = tensor_pair(input, other, True)
    half = y.real.detach().nan_to_num(0, 0, 0).div(2).trunc()  # The power alone could overflow.
    return x * half.exp2() * (y - half).exp2()


@updating
def gcd(input: Tensor, other: Tensor) -> Tensor:
    """The greatest common divisor."""
    x, y = _integers(input, other)
    for _ in range(12 * x.itemsize):  # Euclid's method needs under 1.5 steps a bit.
        x, y = where(y == 0, x, y), P.fmod(x, where(y == 0, 1, y))
    return x.abs()


@updating
def lcm(input: Tensor, other: Tensor) -> Tensor:
    """The least common multiple."""
    return (input // gcd(input, other).clamp(1) * other).abs()


@function
def rsub(input: Tensor, other: Operand, *, alpha: Number = 1) -> Tensor:
    """`other - alpha * input`."""
    return sub(other, input, alpha=alpha)


@updating
def true_divide(input: Operand, other: Operand) -> Tensor:
    """`input / other`."""
    return div(input, other)


@updating
def clamp_min(input: Tensor, min: Operand) -> Tensor:
    """Raise each element to at least `min`."""
    return clamp(input, min)


@updating
def clamp_max(input: Tensor, max: Operand) -> Tensor:
    """Lower each element to at most `max`."""
    return clamp(input, None, max)


def _integers(input: Operand, other: Operand) -> tuple[Tensor, Tensor]:
    x, y = pair(input, other)
    require(dtype_of(x, y), INTEGER, INTEGER, "convert it with .long()")
    return x, y


@declare(inplace=True, aliases=("__lshift__",))
def bitwise_left_shift(input: Operand, other: Operand) -> Tensor:
    """`input << other`."""
    return P.shift_left(*_integers(input, other))


@declare(inplace=True, aliases=("__rshift__",))
def bitwise_right_shift(input: Operand, other: Operand) -> Tensor:
    """`input >> other`."""
    return P.shift_right(*_integers(input, other))


expose("__rlshift__", lambda self, other: bitwise_left_shift(other, self))
expose("__rrshift__", lambda self, other: bitwise_right_shift(other, self))
expose("polygamma", lambda self, n: polygamma(n, self))
