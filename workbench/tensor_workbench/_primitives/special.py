"""The less common scalar functions, and the parts of complex numbers."""

from __future__ import annotations

import math
from typing import Any

from numpy.polynomial import Polynomial

from tensor_workbench_kernels import expr as E
from tensor_workbench_kernels.expr import Expr

from .._core.layout import broadcast
from .._core.primitive import Spec
from .._core.tensor import Tensor
from . import batching
from .formula import binary, formula, unary
from .linear import declare, linear, primitive_of
from .pointwise import cos, exp, flat, rsqrt, sigmoid, sign, square, tensor_like, where

_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)  # B2, B4 and so on.
_SHIFT = 10
_ERF_SLOPE = 2 / math.sqrt(math.pi)


def _horner(x: Expr, coefficients: Any) -> Expr:
    total = E.constant(float(coefficients[-1]), x.dtype)
    for coefficient in coefficients[-2::-1]:
        total = total * x + float(coefficient)
    return total


def _polygamma(x: Expr, *, n: int) -> Expr:
    """Reflect to the right of zero, step up to where the asymptotic series is accurate, and sum it."""
    z = E.where(x < 0, 1 - x, x)
    total = E.constant(0.0, x.dtype)
    for step in range(_SHIFT):
        point = z + step if step else z  # Adding zero would lose the sign of -0.
        total = total + float(math.factorial(n)) / math.prod([point] * n, start=point)
    far = 1 / (z + _SHIFT)
    terms = [b * math.factorial(2 * k + n - 1) / math.factorial(2 * k) for k, b in enumerate(_BERNOULLI, 1)]
    series = far * (math.factorial(n) / 2 + far * _horner(far * far, terms))
    tail = math.prod([far] * n, start=series + float(math.factorial(n - 1))) if n else series + E.call("log", far)
    right = (total + tail) * (-1.0) ** (n + 1)
    cotangent = Polynomial([0, math.pi])  # Each derivative of π cot(πx) is a polynomial in cot(πx).
    for _ in range(n):
        cotangent = cotangent.deriv() * Polynomial([-math.pi, 0, -math.pi])
    fraction = x - E.call("round", x)
    left = right * (-1.0) ** n - _horner(1 / E.call("tan", fraction * math.pi), cotangent.coef)
    return E.where(x < 0, left if n else E.where(E.call("eq", fraction, 0), math.nan, left), right)


def _logaddexp(x: Expr, y: Expr) -> Expr:
    gap = E.where(E.call("eq", x, y), 0, -E.call("abs", x - y))
    return E.call("maximum", x, y) + E.call("log1p", E.call("exp", gap))


def _softmax_weight(x: Any, y: Any, out: Tensor) -> Tensor:
    return sigmoid(where(out.isinf() & (x == y), 0.0, x - y))


def _over(x: Any, length: Tensor) -> Tensor:
    """`x / length`, for an `x` that is zero where the length is."""
    return x / where(length == 0, 1.0, length)


def _turn(g: Tensor, along: Any, x: Any, y: Any) -> Tensor:
    length = hypot(x, y)
    return g * _over(_over(along, length), length)


def _times_logarithm(name: str, log: str, shift: float) -> Any:
    """`x * log(y)`, and zero where `x` is. A gradient of zero stays zero, as when `where` masks the result."""

    def expression(x: Expr, y: Expr) -> Expr:
        return E.where(E.call("eq", x, 0), E.where(E.call("ne", y, y), y, 0), x * E.call(log, y))

    def by_factor(g: Tensor, x: Any, y: Any) -> Tensor:
        y = tensor_like(y, g)
        return call(g, where((y <= -shift) & (x == 0), 1.0 - shift, y))

    def by_argument(g: Tensor, x: Any, y: Tensor) -> Tensor:
        return g * x / where((y == -shift) & (g * x == 0), 1.0, y + shift)

    call = formula(name, expression, x=by_factor, y=by_argument)
    return call


tan = unary("tan", lambda g, x: g / square(cos(x)))
sinh = unary("sinh", lambda g, x: g * cosh(x))
cosh = unary("cosh", lambda g, x: g * sinh(x))
asin = unary("asin", lambda g, x: g * rsqrt(1 - x * x))
acos = unary("acos", lambda g, x: -g * rsqrt(1 - x * x))
atan = unary("atan", lambda g, x: g / (1 + x * x))
asinh = unary("asinh", lambda g, x: g * rsqrt(x * x + 1) if x.is_complex() else g / hypot(x, 1.0))
acosh = unary("acosh", lambda g, x: g * (rsqrt(x + 1) * rsqrt(x - 1) if x.is_complex() else rsqrt(x * x - 1)))
atanh = unary("atanh", lambda g, x: g / (1 - x * x))
log10 = unary("log10", lambda g, x: g / (x * math.log(10)))
erfc = unary("erfc", lambda g, x: g * exp(-x * x) * -_ERF_SLOPE)
erfinv = unary("erfinv", lambda g, out: g * exp(out * out) / _ERF_SLOPE)
lgamma = unary("lgamma", lambda g, x: g * polygamma(x, 0))
polygamma = formula("polygamma", _polygamma, x=lambda g, x, n: g * polygamma(x, n + 1))

atan2 = binary("atan2", x=lambda g, x, y: _turn(g, y, x, y), y=lambda g, x, y: _turn(g, -x, x, y))
hypot = binary("hypot", x=lambda g, x, out: g * _over(x, out), y=lambda g, y, out: g * _over(y, out))
copysign = binary("copysign", x=lambda g, x, out: g * sign(x) * sign(out), y=flat)
nextafter = binary("nextafter", x=lambda g, x, y: where(x == y, 0.0, g), y=flat)
xlogy, xlog1py = _times_logarithm("xlogy", "log", 0.0), _times_logarithm("xlog1py", "log1p", 1.0)
entr = formula(
    "entr",
    lambda x: E.where(x < 0, -math.inf, E.where(E.call("eq", x, 0), 0, -x * E.call("log", x))),
    x=lambda g, x: -(g + xlogy(g, x)),
)
shift_left, shift_right = binary("shift_left"), binary("shift_right")
logaddexp = formula(
    "logaddexp",
    _logaddexp,
    x=lambda g, x, y, out: g * _softmax_weight(x, y, out),
    y=lambda g, x, y, out: g * _softmax_weight(y, x, out),
)

conj = unary("conj", lambda g: conj(g))
real, imag = unary("real"), unary("imag")
complex = binary("complex", x=lambda g: real(g), y=lambda g: imag(g))
linear(real, x=lambda g: g)
linear(imag, x=lambda g: complex(0.0, g))
primitive_of(complex).jvp = lambda tangents, out, x, y: complex(*[0.0 if t is None else t for t in tangents])


@declare(batching.broadcasting, exact=True)
def gcd(x: Tensor, y: Tensor) -> Spec:
    return broadcast(x._data.shape, y._data.shape), x.dtype
