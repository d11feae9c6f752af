"""Pointwise primitives. One derivative serves reverse and forward mode; an operand may be a Python number."""

from __future__ import annotations

import math
from typing import Any

from tensor_workbench_kernels import expr as E

from .._base import dtypes
from .._core.tensor import Tensor
from .formula import binary, formula, unary

LN2 = math.log(2)


def flat(g: Tensor) -> Tensor:
    """The derivative of a step function."""
    return g.new_zeros(g.shape)


def tensor_like(x: Any, like: Tensor) -> Tensor:
    return x if isinstance(x, Tensor) else like.new_full((), x)


def _pow_base(g: Tensor, x: Tensor, y: Any) -> Tensor:
    if isinstance(y, Tensor):
        return g * y * x ** where(y == 0, 0, y - 1)
    return flat(g) if y == 0 else g * (y * (x if y == 2 else x ** (y - 1)))


def _pow_exponent(g: Tensor, x: Any, y: Tensor, out: Tensor) -> Tensor:
    # 0 ** y does not change with y >= 0, though log(0) is infinite.
    base = tensor_like(x, out)
    constant = base == 0 if y.dtype.is_complex else (base == 0) & (y >= 0)
    return g * out * log(where(constant, 1, base))


def _share(g: Tensor, loses: Tensor, ties: Tensor) -> Tensor:
    return where(loses, 0, where(ties, g / 2, g))


def _cast(x: E.Expr, *, dtype: Any) -> E.Expr:
    if dtype.name == "float8_e4m3fn":  # It has no infinity, and saturates.
        x = E.call("minimum", E.call("maximum", x.to(dtypes.float32._numpy), -448), 448)
    elif dtype.name == "float8_e8m0fnu":  # It is only an exponent, with no sign and no zero.
        x = E.call("maximum", E.call("abs", x.to(dtypes.float32._numpy)), 2.0**-127)
    return x.to(dtype)


clone = formula("clone", lambda x: x, x=lambda g: g)
cast = formula("cast", _cast, x=lambda g: g)
where = formula(
    "where",
    lambda condition, x, y: E.where(condition, x, y),
    x=lambda g, condition: where(condition, g, 0),
    y=lambda g, condition: where(condition, 0, g),
)

neg = unary("neg", lambda g: neg(g))
abs = unary("abs", lambda g, x: abs_backward(g, x))
abs_backward = formula("abs_backward", lambda dy, x: dy * ((x > 0).to(x.dtype) - (x < 0).to(x.dtype)))
sign, floor, ceil, round, trunc = (unary(name, flat) for name in ("sign", "floor", "ceil", "round", "trunc"))
indicator = formula("indicator", lambda x: E.call("ne", x, 0).to(x.dtype), x=flat)
signum = formula("signum", lambda x: (x > 0).to(x.dtype) - (x < 0).to(x.dtype), x=flat)  # NaN gives 0.
real_angle = formula("real_angle", lambda x: E.where(x < 0, math.pi, E.where(x >= 0, 0, x)), x=flat)
frac = formula("frac", lambda x: x - E.call("trunc", x), x=lambda g: g)
sqrt = unary("sqrt", lambda g, out: g / (2 * out))
exp = unary("exp", lambda g, out: mul(g, out))
exp2 = unary("exp2", lambda g, out: g * out * LN2)
expm1 = unary("expm1", lambda g, out: g * (out + 1))
log = unary("log", lambda g, x: div(g, x))
log1p = unary("log1p", lambda g, x: g / (x + 1))
log2 = unary("log2", lambda g, x: g / (x * LN2))
sin = unary("sin", lambda g, x: g * cos(x))
cos = unary("cos", lambda g, x: -g * sin(x))
tanh = unary("tanh", lambda g, out: tanh_backward(g, out))
erf = unary("erf", lambda g, x: g * exp(-x * x) * (2 / math.sqrt(math.pi)))
bitwise_not = unary("bitwise_not")
square = formula("square", lambda x: x * x, x=lambda g, x: g * (2 * x))
cube = formula("cube", lambda x: x * x * x, x=lambda g, x: g * (3 * square(x)))
rsqrt = formula("rsqrt", lambda x: 1 / E.call("sqrt", x), x=lambda g, out: g * -0.5 * out * out * out)
sigmoid = formula("sigmoid", lambda x: 1 / (1 + E.call("exp", -x)), x=lambda g, out: sigmoid_backward(g, out))
tanh_backward = formula("tanh_backward", lambda dy, y: dy * (1 - y * y))
sigmoid_backward = formula("sigmoid_backward", lambda dy, y: dy * y * (1 - y))

add = binary("add", x=lambda g: g, y=lambda g: g)
sub = binary("sub", x=lambda g: g, y=lambda g: neg(g))
mul = binary("mul", x=lambda g, y: mul(g, y), y=lambda g, x: mul(g, x))
div = binary("div", x=lambda g, y: div(g, y), y=lambda g, x, y: -g * (div(x, y) / y))
pow = binary("pow", x=_pow_base, y=_pow_exponent)
floor_divide = binary("floor_divide", x=flat, y=flat)
trunc_divide = formula("trunc_divide", lambda x, y: E.call("trunc", x / y), x=flat, y=flat)
remainder = binary("remainder", x=lambda g: g, y=lambda g, x, y: -g * floor_divide(x, y))
fmod = binary("fmod", x=lambda g: g, y=lambda g, x, y: -g * trunc_divide(x, y))
maximum = binary(
    "maximum", x=lambda g, x, y: _share(g, lt(x, y), eq(x, y)), y=lambda g, x, y: _share(g, lt(y, x), eq(x, y))
)
minimum = binary(
    "minimum", x=lambda g, x, y: _share(g, lt(y, x), eq(x, y)), y=lambda g, x, y: _share(g, lt(x, y), eq(x, y))
)
# Unlike maximum and minimum, these give a tie to the value and nothing to the bound.
clamp_min = formula(
    "clamp_min",
    lambda x, low: E.call("maximum", x, low),
    x=lambda g, x, low: where(le(low, x), g, 0),
    low=lambda g, x, low: where(lt(x, low), g, 0),
)
clamp_max = formula(
    "clamp_max",
    lambda x, high: E.call("minimum", x, high),
    x=lambda g, x, high: where(le(x, high), g, 0),
    high=lambda g, x, high: where(lt(high, x), g, 0),
)
eq, ne, lt, le = (binary(name) for name in ("eq", "ne", "lt", "le"))
bitwise_and, bitwise_or, bitwise_xor = (binary(name) for name in ("bitwise_and", "bitwise_or", "bitwise_xor"))
