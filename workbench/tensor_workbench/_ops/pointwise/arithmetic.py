"""Arithmetic."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ... import _primitives as P
from ..._base import dtypes
from ..._base.dtypes import COMPLEX, FLOATING, INTEGER
from ..._base.errors import ArgumentError, DTypeError
from ..._core.tensor import DType, Number, Operand, Tensor
from ..checks import check
from ..promotion import (
    as_number,
    as_operand,
    cast,
    common_dtype,
    dtype_of,
    pair,
    promote,
    require,
    result_type,
    rounded_once,
    to_floating,
)
from ..registry import declare, elementwise, function, operator, synonym
from .comparison import ge, ordered, where
from .logic import integer_pair

_USE_LOGIC = "use ~, ^ or logical_not on masks"


def numeric(*operands: Any) -> Any:
    require(dtype_of(*operands), INTEGER, FLOATING)
    return operands


@declare(inplace=True, elementwise=True, saves_input=False, symbol="neg")
def neg(input: Tensor) -> Tensor:
    """`-input`."""
    if input.dtype is dtypes.bool:
        require(input.dtype, INTEGER, COMPLEX, _USE_LOGIC)
    return P.neg(input)


negative = synonym("negative", neg)


@operator
def positive(input: Tensor) -> Tensor:
    """The tensor itself."""
    require(input.dtype, INTEGER, COMPLEX)
    return input


@declare(inplace=True, elementwise=True, symbol="abs")
def abs(input: Tensor) -> Tensor:
    """The absolute value."""
    return P.hypot(P.real(input), P.imag(input)) if input.dtype.is_complex else P.abs(input)


absolute = synonym("absolute", abs)


@elementwise
def sign(input: Tensor) -> Tensor:
    """-1, 0 or 1. NaN gives 0."""
    if ordered(input)[0].dtype is dtypes.bool:
        return P.clone(input)
    return P.signum(input) if input.dtype.is_floating_point else P.sign(input)


def _scaled(primitive: Callable[..., Tensor], input: Operand, other: Operand, alpha: Number) -> Tensor:
    x, y = pair(input, other)
    dtype = dtype_of(x, y)
    if common_dtype([as_operand(alpha)])._category > max(dtype._category, INTEGER):
        raise DTypeError(f"alpha={alpha} cannot scale values of {dtype}; convert them with .float()")
    wide = dtypes.for_computing(dtype)
    x, y = (cast(z, wide) if isinstance(z, Tensor) else z for z in (x, y))
    return cast(primitive(*pair(x, y * _factor(alpha, wide))), dtype)


def _promoting(primitive: Callable[..., Tensor], input: Operand, other: Operand, floating: bool = False) -> Tensor:
    x, y = pair(input, other, floating)
    if (x is not input or y is not other) and isinstance(x, Tensor) and isinstance(y, Tensor):
        # Beside half precision, a 0-d tensor keeps its precision as a number does.
        wide = dtypes.for_computing(x.dtype)
        if wide is not x.dtype and any(isinstance(z, Tensor) and not z.ndim for z in (input, other)):
            return cast(primitive(*[cast(as_operand(z), wide) for z in (input, other)]), x.dtype)
    return primitive(x, y)


def _factor(value: Any, dtype: DType) -> Any:
    """A tensor that stands for a number is not read, so that a compiled function need not stop for it."""
    return cast(value.detach().view(()), dtype) if isinstance(value, Tensor) else as_number(value, dtype)


@declare(inplace=True, elementwise=True, saves_input=False, formula=P.add, symbol="add")
def add(input: Operand, other: Operand, *, alpha: Number = 1) -> Tensor:
    """`input + alpha * other`."""
    return _promoting(P.add, input, other) if type(alpha) is int and alpha == 1 else _scaled(P.add, input, other, alpha)


@declare(inplace=True, elementwise=True, saves_input=False, formula=P.sub, symbol="sub")
def sub(input: Operand, other: Operand, *, alpha: Number = 1) -> Tensor:
    """`input - alpha * other`."""
    if getattr(input, "dtype", dtypes.bool) is getattr(other, "dtype", dtypes.bool) is dtypes.bool:
        require(result_type(input, other), INTEGER, COMPLEX, _USE_LOGIC)
    return _promoting(P.sub, input, other) if type(alpha) is int and alpha == 1 else _scaled(P.sub, input, other, alpha)


subtract = synonym("subtract", sub)


@function
def rsub(input: Tensor, other: Operand, *, alpha: Number = 1) -> Tensor:
    """`other - alpha * input`."""
    return sub(other, input, alpha=alpha)


@declare(inplace=True, elementwise=True, formula=P.mul, symbol="mul")
def mul(input: Operand, other: Operand) -> Tensor:
    """`input * other`."""
    return _promoting(P.mul, input, other)


multiply = synonym("multiply", mul)


@declare(inplace=True, elementwise=True, formula=P.div, symbol="truediv")
def div(input: Operand, other: Operand, *, rounding_mode: str | None = None) -> Tensor:
    """`input / other`, rounded if `rounding_mode` is `"floor"` or `"trunc"`."""
    if rounding_mode is None:
        return _promoting(P.div, input, other, True)
    if rounding_mode not in ("floor", "trunc"):
        raise ArgumentError(f"rounding_mode must be None, 'floor' or 'trunc', not {rounding_mode!r}")
    x, y = _divisible(input, other)
    if rounding_mode == "floor":
        return P.floor_divide(x, y)
    return P.trunc_divide(x, y) if dtype_of(x, y).is_floating_point else P.floor_divide(x - P.fmod(x, y), y)


divide = synonym("divide", div)


def _divisible(input: Operand, other: Operand) -> Any:
    x, y = numeric(*pair(input, other))
    if dtype_of(x, y).is_floating_point:
        return x, y
    if not isinstance(y, Tensor) or y.is_cpu:
        check(y != 0, "ZeroDivisionError: integer division by zero; convert with .float() to get inf")
    return x, y


@elementwise
def true_divide(input: Operand, other: Operand) -> Tensor:
    """`input / other`."""
    return div(input, other)


@declare(inplace=True, elementwise=True, symbol="floordiv")
def floor_divide(input: Operand, other: Operand) -> Tensor:
    """`input // other`."""
    return P.floor_divide(*_divisible(input, other))


@declare(inplace=True, elementwise=True, symbol="mod")
def remainder(input: Operand, other: Operand) -> Tensor:
    """`input % other`, with the sign of `other`."""
    return P.remainder(*_divisible(input, other))


@elementwise
def fmod(input: Operand, other: Operand) -> Tensor:
    """The remainder of division, with the sign of `input`."""
    return P.fmod(*_divisible(input, other))


@elementwise
def reciprocal(input: Tensor) -> Tensor:
    """`1 / input`."""
    return P.div(1.0, to_floating(input))


@declare(inplace=True, elementwise=True, symbol="pow")
def pow(input: Operand, exponent: Operand) -> Tensor:
    """`input ** exponent`."""
    x, y = pair(input, exponent)
    dtype = dtype_of(x, y)
    if dtype is dtypes.bool:
        return ge(x, y)
    if not isinstance(y, Tensor):
        if dtype._category == INTEGER and not 0 <= y == exponent:
            raise ArgumentError(
                f"values of {dtype} cannot be raised to the power {exponent}; convert them with .float()"
            )
        for power, primitive in _POWERS.items():  # An unknown number compares, but does not hash, as its value.
            if y == power:
                return primitive(x)
    return P.pow(x, y)


_POWERS = {2: P.square, 3: P.cube, 0.5: P.sqrt, -0.5: P.rsqrt}


@elementwise
def square(input: Tensor) -> Tensor:
    """`input * input`."""
    return pow(input, 2)


@elementwise
def float_power(input: Operand, exponent: Operand) -> Tensor:
    """`input ** exponent`, in double precision."""
    wide = dtypes.promote_types(result_type(input, exponent), dtypes.float64)
    return pow(*[cast(x, wide) if isinstance(x, Tensor) else x for x in (input, exponent)])


@elementwise
@rounded_once
def lerp(input: Tensor, end: Tensor, weight: Operand) -> Tensor:
    """`input + weight * (end - input)`, exact at both ends."""
    require(input.dtype, FLOATING, COMPLEX)
    if not isinstance(weight, Tensor):
        is_near = (weight.real if type(weight) is complex else weight) < 0.5  # type: ignore[operator]
        return input + (end - input) * weight if is_near else end - (end - input) * (1 - weight)
    near = abs(weight) < 0.5
    return where(near, input, end) + where(near, weight, weight - 1) * (end - input)


@elementwise
@rounded_once
def addcmul(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Number = 1) -> Tensor:
    """`input + value * tensor1 * tensor2`."""
    x, a, b = promote(input, tensor1, tensor2)
    return P.add(x, P.mul(P.mul(a, _factor(value, x.dtype)), b))


@elementwise
@rounded_once
def addcdiv(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Number = 1) -> Tensor:
    """`input + value * tensor1 / tensor2`."""
    return input + tensor1 * value / tensor2


@elementwise
def gcd(input: Tensor, other: Tensor) -> Tensor:
    """The greatest common divisor."""
    x, y = integer_pair(input, other)
    return P.gcd(*(P.tensor_like(z, x if isinstance(x, Tensor) else y) for z in (x, y)))


@elementwise
def lcm(input: Tensor, other: Tensor) -> Tensor:
    """The least common multiple."""
    return (input // gcd(input, other).clamp(1) * other).abs()
