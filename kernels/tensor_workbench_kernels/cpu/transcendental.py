"""The less common functions, in terms of `elementary`. Where float64 has no vector form it calls the C library."""

from __future__ import annotations

import functools
import math
import statistics
from collections.abc import Callable

import numpy as np

from .elementary import INF, NAN, exp, library, log, log1p, polynomial, quarter_turns, scaled, unless
from .ir import F32, F64, Value, Variable


@functools.cache
def _coefficients(function: Callable[[float], float], low: float, high: float, degree: int) -> list[float]:
    series = np.polynomial.Chebyshev.interpolate(np.vectorize(function), degree, (low, high))
    return [float(x.real) for x in series.convert(kind=np.polynomial.Polynomial).coef]


def _fitted(x: Value, function: Callable[[float], float], low: float, high: float, degree: int) -> Value:
    """The polynomial that meets a function at Chebyshev's points, which is nearly the best."""
    return polynomial(x, _coefficients(function, low, high, degree))


def _odd(x: Value, square: Value, function: Callable[[float], float], high: float, degree: int) -> Value:
    """An odd function with a slope of 1 at 0, for x up to `high`."""
    return (x * square).fma(_fitted(square, lambda s: (function(s**0.5) / s**0.5 - 1) / s, 0, high**2, degree), x)


def _single(function: Callable[..., Value]) -> Callable[..., Value]:
    return lambda *args: function(*args) if args[0].dtype == F32 else library(function.__name__, *args)


@_single
def exp2(x: Value) -> Value:
    whole = (x := x.at_least(-151).at_most(129)).intrinsic("rint")
    rest = x - whole
    return scaled(rest * _fitted(rest, lambda r: math.expm1(r * math.log(2)) / r, -0.5, 0.5, 5), whole)


def _hyperbolic(x: Value, name: str) -> Value:
    size = abs(x)
    half = exp(size) * 0.5
    usual = half + 0.25 / half
    if name == "sinh":
        terms = [1 / math.factorial(2 * k + 3) for k in range(x.dtype.itemsize + 1)]
        small = (size * size * size).fma(polynomial(size * size, terms), size)
        usual = (size < 1).select(small, half - 0.25 / half).intrinsic("copysign", x)
    return unless(size > (88 if x.dtype == F32 else 709), usual, lambda: library(name, x))


@_single
def tan(x: Value) -> Value:
    rest, quarter = quarter_turns(x)
    slope = _odd(rest, rest * rest, math.tan, math.pi / 4, 6)
    return unless(
        abs(x) > 1e6, x.eq(0).select(x, (quarter & 1).eq(0).select(slope, -1 / slope)), lambda: library("tan", x)
    )


@_single
def atan2(y: Value, x: Value) -> Value:
    y, x = y.f.alike(y, x)
    steep = abs(y) > abs(x)
    ratio = steep.select(abs(x), abs(y)) / steep.select(abs(y), abs(x))
    ratio = abs(x).eq(abs(y)).select(x.ne(0).to(F32), ratio)
    angle = _odd(ratio, ratio * ratio, math.atan, 1, 8)
    angle = steep.select(math.pi / 2 - angle, angle)
    return (x.view(np.dtype("i4")) < 0).select(math.pi - angle, angle).intrinsic("copysign", y)


@_single
def atan(x: Value) -> Value:
    return atan2(x, x.f.constant(1, F32))


def _arcsine(x: Value) -> tuple[Value, Value]:
    """Whether |x| is above a half; and asin(|x|) if it is not, or else half of acos(|x|)."""
    large = abs(x) > 0.5
    square = large.select(abs(x).fma(-0.5, 0.5), x * x)
    return large, _odd(large.select(square.intrinsic("sqrt"), abs(x)), square, math.asin, 0.5, 5)


@_single
def asin(x: Value) -> Value:
    large, angle = _arcsine(x)
    return large.select(angle.fma(-2, math.pi / 2), angle).intrinsic("copysign", x)


@_single
def acos(x: Value) -> Value:
    large, angle = _arcsine(x)
    return large.select((x < 0).select(angle.fma(-2, math.pi), angle * 2), math.pi / 2 - angle.intrinsic("copysign", x))


@_single
def asinh(x: Value) -> Value:
    size = abs(x).to(F64)
    return (abs(x) < 1e-4).select(x, log(size + size.fma(size, 1).intrinsic("sqrt")).to(F32).intrinsic("copysign", x))


@_single
def acosh(x: Value) -> Value:
    wide = (x < 1).select(NAN, x).to(F64)
    return log(wide + wide.fma(wide, -1).intrinsic("sqrt")).to(F32)


@_single
def atanh(x: Value) -> Value:
    size = abs(x)
    large = log((1 + size) / (1 - size)) * 0.5
    return (size < 0.5).select(_odd(size, size * size, math.atanh, 0.5, 5), large).intrinsic("copysign", x)


@_single
def hypot(x: Value, y: Value) -> Value:
    a, b = (z.to(F64) for z in x.f.alike(x, y))
    return (abs(x).eq(INF) | abs(y).eq(INF)).select(INF, a.fma(a, b * b).intrinsic("sqrt").to(F32))


def fmod(x: Value, y: Value) -> Value:
    """One fused step is exact, and a quotient that was rounded up shows as a negative rest."""
    a, b = map(abs, x.f.alike(x, y))
    times = (a / b).intrinsic("trunc")
    rest = (-times).intrinsic("fma", b, a)
    usual = (rest < 0).select(rest + b, rest).intrinsic("copysign", x)
    return unless(~((times < 2.0 ** np.finfo(x.dtype).nmant) & (b < INF)), usual, lambda: library("fmod", x, y))


@_single
def erfc(x: Value) -> Value:
    def smooth(q: float) -> float:
        size = 2 * (1 + q) / (1 - q)
        return math.erfc(size) * math.exp(size * size) * (size + 2)

    size = abs(x).at_most(10.5)
    square, inverse = size * size, 1 / (size + 2)
    share = _fitted((size - 2) * inverse, smooth, -1, 0.68, 10) * inverse
    tail = exp(-square) * share.fma((-size).fma(size, square), share)  # With what the square lost in rounding.
    return (x < 0).select(2 - tail, x.eq(0).select(1, tail))


def _refined_erfinv(x: Value) -> Value:
    """Halley's method from a closed-form guess that is within 1%."""
    y = abs(x)
    logarithm = log1p(-y) + log1p(y)
    middle = logarithm * 0.5 + 2 / (math.pi * 0.147)
    guess = ((middle * middle - logarithm / 0.147).intrinsic("sqrt") - middle).intrinsic("sqrt")
    root = Variable((y < 0.01).select(y * (math.pi**0.5 / 2), guess))
    with x.f.loop(0, 3):
        r = root.get()
        error = (y < 0.5).select(library("erf", r) - y, (1 - y) - library("erfc", r))
        step = error * exp(r * r) * (math.pi**0.5 / 2)
        root.set(r - step / r.fma(step, 1))
    return y.eq(1).select(INF, root.get()).intrinsic("copysign", x)


def erfinv(x: Value) -> Value:
    def over_x(w: float) -> float:
        y = math.sqrt(-math.expm1(-w))
        return statistics.NormalDist().inv_cdf((1 + y) / 2) / math.sqrt(2) / y

    if x.dtype == F64:
        return _refined_erfinv(x)
    w = -log((1 - x) * (1 + x))
    near = _fitted(w - 2.5, lambda t: over_x(t + 2.5), -2.5, 2.5, 9)
    far = _fitted(w.intrinsic("sqrt") - 3, lambda t: over_x((t + 3) ** 2), 5**0.5 - 3, 1.1, 10)
    return x * abs(x).eq(1).select(INF, (w < 5).select(near, far))


@_single
def lgamma(x: Value) -> Value:
    """In double precision: reflect to the right of zero, step up by 8, and sum Stirling's series."""
    wide = x.to(F64)
    z = (wide < 0).select(1 - wide, wide)
    steps, far = math.prod([z + i for i in range(1, 8)], start=z), z + 8
    series = polynomial(1 / (far * far), (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360)) / far
    stirling = (far - 0.5).fma(log(far), series + math.log(2 * math.pi) / 2 - far)
    turn = abs(wide - wide.intrinsic("rint"))
    sine = turn * polynomial(turn * turn, [(-(math.pi**2)) ** k / math.factorial(2 * k + 1) for k in range(10)])
    value = stirling - log((wide < 0).select(steps / sine, steps))
    value = (x.eq(1) | x.eq(2)).select(0, (wide < 0).select(-value, value).to(F32))
    return unless(abs(x) > 1e30, value, lambda: library("lgamma", x))


FUNCTIONS: dict[str, Callable[..., Value]] = {
    **{name: functools.partial(_hyperbolic, name=name) for name in ("sinh", "cosh")},
    **{name: globals()[name] for name in ("exp2", "tan", "atan2", "atan", "asin", "acos", "asinh", "acosh", "atanh")},
    **{name: globals()[name] for name in ("hypot", "fmod", "erfc", "erfinv", "lgamma")},
}
