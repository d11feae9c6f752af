"""Elementary functions as vector polynomials, within a few units in the last place, with IEEE special values.

The float32 coefficients are minimax fits; the float64 ones are series.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from . import jit
from .ir import F32, F64, I32, I64, Value, Variable

INF, NAN = math.inf, math.nan
# (expm1(r) - r) / r² for |r| ≤ ln 2 / 2.
_EXP = {
    F32: (0.5, 0.16666543, 0.0416662822, 0.00836657743, 0.00139464365),
    F64: tuple(1 / math.factorial(k) for k in range(2, 14)),
}
# (log1p(t) - t) / t² for 1 + t from √½ to √2.
_LOG = (
    -0.499999892,
    0.333333083,
    -0.250015221,
    0.200030154,
    -0.166111489,
    0.141634735,
    -0.132088123,
    0.130048076,
    -0.0782330501,
)
# log(erfc(x)) / x + 1 up to 3.93, where erf rounds to 1.
_ERF = (-0.1283792, -0.6366165, -0.102814405, 0.0193217, -2.0569196e-4, -1.2517639e-3, 3.8100678e-4, -4.070877e-5)
# ln 2 as a part short enough to multiply exactly, and the rest.
_LN2 = {F32: (0.693359375, math.log(2) - 0.693359375), F64: (0.6931471803691238, 1.9082149292705877e-10)}
# The same for π / 2.
_HALF_PI = {
    F32: (1.5707963267341256, 6.077100506506192e-11),
    F64: (1.5707963267341256, 6.077100506303966e-11, 2.0222662487959506e-21),
}


def _format(x: Value) -> tuple[np.dtype, int, int]:
    """The integer type of a float's bits, the length of its fraction and the bias of its exponent."""
    return (I32, 23, 127) if x.dtype == F32 else (I64, 52, 1023)


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    total: Any = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = x.fma(total, coefficient)
    return total


def library(name: str, *args: Value) -> Value:
    """Call the C library on each lane, in double precision."""
    f, wide = args[0].f, [x.to(F64) for x in args[0].f.alike(*args)]
    lanes = wide[0].lanes
    buffers = [f.buffer(8 * lanes) for _ in wide]
    for buffer, x in zip(buffers, wide, strict=True):
        buffer.store(x)
    with f.loop(0, 8 * lanes, 8) as at:
        (buffers[0] + at).store(f.call(name, F64, *((buffer + at).load(F64) for buffer in buffers)))
    return buffers[0].load(F64, lanes).to(args[0].dtype)


def unless(rare: Value, usual: Value, exact: Callable[[], Value]) -> Value:
    """`usual`, but in the rare lanes the result of a slow function."""
    result = Variable(usual)
    with usual.f.when(rare.any()):
        result.set(rare.select(exact(), usual))
    return result.get()


def _nearest(x: Value, factor: float) -> tuple[Value, Value]:
    """round(x × factor) as a float and as an integer: adding a large number leaves it in the lowest bits."""
    bits, fraction, _ = _format(x)
    large = x.f.constant(1.5 * 2**fraction, x.dtype)
    shifted = x.fma(factor, large)
    return shifted - large, shifted.view(bits) - large.view(bits)


def _two_to(n: Value, like: Value) -> Value:
    _, fraction, bias = _format(like)
    return ((n + bias) << fraction).view(like.dtype)


def _reduced(x: Value) -> tuple[Value, Value, Value]:
    """p and n such that exp(x) = (1 + p) × 2ⁿ, with n as an integer and as a float."""
    whole, n = _nearest(x, 1 / math.log(2))
    high, low = _LN2[x.dtype]
    r = whole.fma(-low, whole.fma(-high, x))
    return (r * r).fma(polynomial(r, _EXP[x.dtype]), r), n, whole


def scaled(p: Value, whole: Value) -> Value:
    """(1 + p) × 2ⁿ, for a whole n that is a float."""
    if p.dtype == F32 and p.lanes == 16 and jit.target().has("avx512f"):
        return p.f.call("llvm.x86.avx512.mask.scalef.ps.512", F32, p + 1, whole, p, "i16 -1", "i32 4", lanes=16)
    n = _nearest(whole, 1)[1]
    half = n >> 1  # Two steps, to reach subnormal numbers and infinity.
    scale = _two_to(half, p)
    return p.fma(scale, scale) * _two_to(n - half, p)


def exp(x: Value) -> Value:
    lowest, highest = (-104, 89) if x.dtype == F32 else (-746, 710)
    vanishes = x < lowest  # Reaching zero by underflow is slow on some processors, and masks make this case common.
    p, _, whole = _reduced(vanishes.select(0, x.at_most(highest)))
    return vanishes.select(0, scaled(p, whole))


def _moderate_expm1(x: Value) -> Value:
    p, n, _ = _reduced(x)
    scale = _two_to(n, x)
    return p.fma(scale, scale - 1)


def expm1(x: Value) -> Value:
    usual = _moderate_expm1(x.at_least(-40).at_most(80)).intrinsic("copysign", x)
    return unless(x > 80, usual, lambda: library("expm1", x))


def tanh(x: Value) -> Value:
    size = abs(x).at_most(20)
    grown = _moderate_expm1(size + size)
    return (grown / (grown + 2)).intrinsic("copysign", x)


def log(x: Value, base: float | None = None) -> Value:
    bits, fraction, bias = _format(x)
    subnormal = x < 2.0 ** (1 - bias)
    normal = subnormal.select(x * 2.0**fraction, x).view(bits)
    shift = (normal - x.f.constant(0.5**0.5, x.dtype).view(bits)) >> fraction
    t = (normal - (shift << fraction)).view(x.dtype) - 1
    exponent = subnormal.select(shift - fraction, shift).to(I32).to(x.dtype)
    if x.dtype == F32:
        rest = (t * t).fma(polynomial(t, _LOG), t)
    else:
        s = t / (t + 2)
        square = s * s
        rest = t - s * (t - square * polynomial(square, [2 / k for k in range(3, 23, 2)]))
    if base:
        result = rest.fma(1 / math.log(base), exponent * math.log(2, base))
    else:
        high, low = _LN2[x.dtype]
        result = exponent.fma(high, exponent.fma(low, rest))
    return (x > 0).select((x < INF).select(result, x), x.eq(0).select(x.f.constant(-INF, x.dtype), NAN))


def log1p(x: Value) -> Value:
    rounded = x + 1
    return (rounded.eq(1) | x.eq(INF)).select(x, log(rounded) * (x / (rounded - 1)))


def erf(x: Value) -> Value:
    if x.dtype == F64:
        return library("erf", x)
    size = abs(x).at_most(3.93)
    return _moderate_expm1(size.fma(polynomial(size, _ERF), -size)).intrinsic("copysign", x)


def quarter_turns(x: Value) -> tuple[Value, Value]:
    """r and n such that x = r + n × π / 2, for |x| up to a million."""
    wide = x.to(F64)
    whole, quarter = _nearest(wide, 2 / math.pi)
    for part in _HALF_PI[x.dtype]:
        wide = whole.fma(-part, wide)
    return wide.to(x.dtype), quarter.to(_format(x)[0])


def sinusoid(x: Value, name: str) -> Value:
    """sin or cos."""
    (r, quarter), terms = quarter_turns(x), x.dtype.itemsize
    quarter, square = quarter + int(name == "cos"), r * r
    sine = (r * square).fma(polynomial(square, [(-1) ** k / math.factorial(2 * k + 1) for k in range(1, terms + 1)]), r)
    cosine = polynomial(square, [(-1) ** k / math.factorial(2 * k) for k in range(terms + 2)])
    result = (quarter & 1).eq(0).select(sine, cosine)
    result = (quarter & 2).eq(0).select(result, -result)
    if name == "sin":
        result = x.eq(0).select(x, result)
    return unless(abs(x) > 1e6, result, lambda: library(name, x))


def power(base: Value, exponent: Value) -> Value:
    if base.dtype == F64:
        return library("pow", base, exponent)
    size = exp(log(abs(base).to(F64)) * exponent.to(F64)).to(F32)
    size = (exponent.eq(0) | abs(base).eq(1) & (exponent.eq(exponent) | (base > 0))).select(1, size)
    half = exponent * 0.5
    whole = exponent.intrinsic("trunc").eq(exponent)
    signed = (whole & half.intrinsic("trunc").ne(half)).select(size.intrinsic("copysign", base), size)
    return ((base < 0) & (base > -INF) & ~whole).select(NAN, signed)
