"""Arithmetic, elementary functions, comparisons and logic."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from .. import _primitives as P
from .._base import dtypes
from .._base.dtypes import BOOLEAN, COMPLEX, FLOATING, INTEGER
from .._base.errors import ArgumentError, DTypeError, ShapeError
from .._core.methods import expose
from .._core.tensor import DType, Number, Operand, Tensor
from .promotion import (
    as_number,
    as_operand,
    cast,
    checked,
    common_dtype,
    dtype_of,
    int_range,
    pair,
    promote,
    require,
    to_floating,
)
from .registry import declare, function, operator, updating

_USE_LOGIC = "use ~, ^ or logical_not on masks"


def _real(*operands: Any) -> Any:
    require(dtype_of(*operands), BOOLEAN, FLOATING, "complex numbers have no order; compare .abs() or .real")
    return operands


def _numeric(*operands: Any) -> Any:
    require(dtype_of(*operands), INTEGER, FLOATING)
    return operands


def _whole(*operands: Any) -> Any:
    require(dtype_of(*operands), BOOLEAN, INTEGER, "bitwise operators need integers or masks")
    return operands


def _rounded(x: Tensor, primitive: Callable[[Tensor], Tensor]) -> Tensor:
    return primitive(x) if _numeric(x)[0].dtype.is_floating_point else P.clone(x)


@updating
def exp(input: Tensor) -> Tensor:
    """e to the power of each element."""
    return P.exp(to_floating(input))


@updating
def exp2(input: Tensor) -> Tensor:
    """2 to the power of each element."""
    return P.exp2(to_floating(input))


@updating
def expm1(input: Tensor) -> Tensor:
    """`exp(input) - 1`, accurate near zero."""
    return P.expm1(to_floating(input))


@updating
def log(input: Tensor) -> Tensor:
    """The natural logarithm."""
    return P.log(to_floating(input))


@updating
def log1p(input: Tensor) -> Tensor:
    """`log(1 + input)`, accurate near zero."""
    return P.log1p(to_floating(input))


@updating
def log2(input: Tensor) -> Tensor:
    """The logarithm to base 2."""
    return P.log2(to_floating(input))


@updating
def sqrt(input: Tensor) -> Tensor:
    """The square root."""
    return P.sqrt(to_floating(input))


@updating
def rsqrt(input: Tensor) -> Tensor:
    """`1 / sqrt(input)`."""
    return P.rsqrt(to_floating(input))


@updating
def sin(input: Tensor) -> Tensor:
    """The sine, of radians."""
    return P.sin(to_floating(input))


@updating
def cos(input: Tensor) -> Tensor:
    """The cosine, of radians."""
    return P.cos(to_floating(input))


@updating
def tanh(input: Tensor) -> Tensor:
    """The hyperbolic tangent."""
    return P.tanh(to_floating(input))


@updating
def sigmoid(input: Tensor) -> Tensor:
    """`1 / (1 + exp(-input))`."""
    return P.sigmoid(to_floating(input))


@updating
def erf(input: Tensor) -> Tensor:
    """The error function."""
    return P.erf(to_floating(input))


@updating
def reciprocal(input: Tensor) -> Tensor:
    """`1 / input`."""
    return P.div(1.0, to_floating(input))


@updating
def square(input: Tensor) -> Tensor:
    """`input * input`."""
    return pow(input, 2)


@updating
def floor(input: Tensor) -> Tensor:
    """Round down."""
    return _rounded(input, P.floor)


@updating
def ceil(input: Tensor) -> Tensor:
    """Round up."""
    return _rounded(input, P.ceil)


@declare(inplace=True, aliases=("fix",))
def trunc(input: Tensor) -> Tensor:
    """Round towards zero."""
    return _rounded(input, P.trunc)


@operator
def isnan(input: Tensor) -> Tensor:
    """Whether each element is NaN."""
    return P.ne(input, input)


@updating
def logical_not(input: Tensor) -> Tensor:
    """Whether each element is zero."""
    return eq(input, False)


@declare(inplace=True, aliases=("__invert__",))
def bitwise_not(input: Tensor) -> Tensor:
    """Flip every bit."""
    return P.bitwise_not(*_whole(input))


@declare(inplace=True, aliases=("__abs__", "absolute"))
def abs(input: Tensor) -> Tensor:
    """The absolute value."""
    return P.hypot(P.real(input), P.imag(input)) if input.dtype.is_complex else P.abs(input)


@declare(inplace=True, saves_input=False, aliases=("__neg__", "negative"))
def neg(input: Tensor) -> Tensor:
    """`-input`."""
    if input.dtype is dtypes.bool:
        require(input.dtype, INTEGER, COMPLEX, _USE_LOGIC)
    return P.neg(input)


@updating
def sign(input: Tensor) -> Tensor:
    """-1, 0 or 1. NaN gives 0."""
    if _real(input)[0].dtype is dtypes.bool:
        return P.clone(input)
    return P.sign(P.where(isnan(input), 0.0, input) if input.dtype.is_floating_point else input)


@updating
def round(input: Tensor, *, decimals: int = 0) -> Tensor:
    """Round to the nearest value with `decimals` decimal places, and ties to even."""
    if not decimals:
        return _rounded(input, P.round)
    require(input.dtype, FLOATING, FLOATING)
    scale = 10.0 ** (decimals if decimals > 0 else -decimals)
    return P.round(input * scale) / scale if decimals > 0 else P.round(input / scale) * scale


@operator
def isinf(input: Tensor) -> Tensor:
    """Whether each element is infinite."""
    return isinf(input.real) | isinf(input.imag) if input.dtype.is_complex else eq(P.abs(input), math.inf)


@operator
def isfinite(input: Tensor) -> Tensor:
    """Whether each element is neither infinite nor NaN."""
    return isfinite(input.real) & isfinite(input.imag) if input.dtype.is_complex else lt(P.abs(input), math.inf)


def _scaled(input: Operand, other: Operand, alpha: Number) -> Any:
    x, y = pair(input, other)
    dtype = dtype_of(x, y)
    if common_dtype([as_operand(alpha)])._category > max(dtype._category, INTEGER):
        raise DTypeError(f"alpha={alpha} cannot scale values of {dtype}; convert them with .float()")
    return pair(x, y * _factor(alpha, dtype))


def _factor(value: Any, dtype: DType) -> Any:
    """A tensor that stands for a number is not read, so that a compiled function need not stop for it."""
    return cast(value.detach().view(()), dtype) if isinstance(value, Tensor) else as_number(value, dtype)


@declare(inplace=True, saves_input=False, aliases=("__add__",))
def add(input: Operand, other: Operand, *, alpha: Number = 1) -> Tensor:
    """`input + alpha * other`."""
    x, y = pair(input, other) if type(alpha) is int and alpha == 1 else _scaled(input, other, alpha)
    return P.add(x, y)


@declare(inplace=True, saves_input=False, aliases=("__sub__", "subtract"))
def sub(input: Operand, other: Operand, *, alpha: Number = 1) -> Tensor:
    """`input - alpha * other`."""
    x, y = pair(input, other) if type(alpha) is int and alpha == 1 else _scaled(input, other, alpha)
    if (x if isinstance(x, Tensor) else y).dtype is dtypes.bool:
        require(dtypes.bool, INTEGER, COMPLEX, _USE_LOGIC)
    return P.sub(x, y)


@declare(inplace=True, aliases=("__mul__", "multiply"))
def mul(input: Operand, other: Operand) -> Tensor:
    """`input * other`."""
    x, y = pair(input, other)
    return P.mul(x, y)


@declare(inplace=True, aliases=("__truediv__", "divide"))
def div(input: Operand, other: Operand, *, rounding_mode: str | None = None) -> Tensor:
    """`input / other`, rounded if `rounding_mode` is `"floor"` or `"trunc"`."""
    if rounding_mode is None:
        x, y = pair(input, other, True)
        return P.div(x, y)
    if rounding_mode not in ("floor", "trunc"):
        raise ArgumentError(f"rounding_mode must be None, 'floor' or 'trunc', not {rounding_mode!r}")
    x, y = _divisible(input, other)
    if rounding_mode == "floor":
        return P.floor_divide(x, y)
    return P.trunc(P.div(x, y)) if dtype_of(x, y).is_floating_point else P.floor_divide(x - P.fmod(x, y), y)


def _divisible(input: Operand, other: Operand) -> Any:
    x, y = _numeric(*pair(input, other))
    if dtype_of(x, y).is_floating_point:
        return x, y
    if isinstance(y, Tensor) and not y.is_cpu:
        return x, y
    return x, checked(y, y != 0, "ZeroDivisionError: integer division by zero; convert with .float() to get inf")


@declare(inplace=True, aliases=("__floordiv__",))
def floor_divide(input: Operand, other: Operand) -> Tensor:
    """`input // other`."""
    return P.floor_divide(*_divisible(input, other))


@declare(inplace=True, aliases=("__mod__",))
def remainder(input: Operand, other: Operand) -> Tensor:
    """`input % other`, with the sign of `other`."""
    return P.remainder(*_divisible(input, other))


@updating
def fmod(input: Operand, other: Operand) -> Tensor:
    """The remainder of division, with the sign of `input`."""
    return P.fmod(*_divisible(input, other))


@declare(inplace=True, aliases=("__pow__",))
def pow(input: Operand, exponent: Operand) -> Tensor:
    """`input ** exponent`."""
    x, y = pair(input, exponent)
    dtype = dtype_of(x, y)
    if dtype is dtypes.bool:
        return ge(x, y)
    if not isinstance(y, Tensor):
        if dtype._category == INTEGER and y < 0:
            raise ArgumentError("integers cannot be raised to a negative power; convert them with .float()")
        if y in _POWERS:
            return _POWERS[y](x)
    return P.pow(x, y)


_POWERS = {2: P.square, 3: P.cube, 0.5: P.sqrt, -0.5: P.rsqrt}


@operator
def maximum(input: Operand, other: Operand) -> Tensor:
    """The larger of each pair. NaN wins."""
    return P.maximum(*_real(*pair(input, other)))


@operator
def minimum(input: Operand, other: Operand) -> Tensor:
    """The smaller of each pair. NaN wins."""
    return P.minimum(*_real(*pair(input, other)))


@declare(inplace=True, aliases=("clip",))
def clamp(input: Tensor, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    """Limit each element to `[min, max]`. Where they cross, `max` wins."""
    if min is None and max is None:
        raise ArgumentError("give at least one of min and max")
    x, *bounds = _real(*promote(input, *[bound for bound in (min, max) if bound is not None]))
    x = x if min is None else P.clamp_min(x, bounds[0])
    return x if max is None else P.clamp_max(x, bounds[-1])


def _as_mask(mask: Tensor) -> Tensor:
    if mask.dtype is not dtypes.bool:
        raise DTypeError(f"the condition must be a bool tensor, not {mask.dtype}; convert it with .bool()")
    return mask


@function
def where(condition: Tensor, input: Operand | None = None, other: Operand | None = None) -> Any:
    """`input` where the condition holds and `other` elsewhere. Alone, the indices at which it holds."""
    if input is None and other is None:
        return P.nonzero(condition).unbind(1)
    return P.where(_as_mask(condition), *pair(input, other))


def _where_method(self: Tensor, condition: Tensor, other: Operand) -> Tensor:
    """This tensor where the condition holds, and `other` elsewhere."""
    return where(condition, self, other)


expose("where", _where_method)


@declare(inplace=True, saves_input=False)
def masked_fill(input: Tensor, mask: Tensor, value: Operand) -> Tensor:
    """`input`, with `value` where the mask is true."""
    fill = as_operand(value)
    if isinstance(fill, Tensor) and fill.ndim:
        raise ShapeError(f"the value must be a number or 0-d, not of shape {list(fill.shape)}; use wb.where")
    fill = cast(fill, input.dtype) if isinstance(fill, Tensor) else as_number(fill, input.dtype)
    return P.where(_as_mask(mask), fill, input)


@updating
def lerp(input: Tensor, end: Tensor, weight: Operand) -> Tensor:
    """`input + weight * (end - input)`, exact at both ends."""
    require(input.dtype, FLOATING, COMPLEX)
    if not isinstance(weight, Tensor):
        return input + (end - input) * weight if weight.real < 0.5 else end - (end - input) * (1 - weight)
    near = abs(weight) < 0.5
    return where(near, input, end) + where(near, weight, weight - 1) * (end - input)


@updating
def addcmul(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Number = 1) -> Tensor:
    """`input + value * tensor1 * tensor2`."""
    x, a, b = promote(input, tensor1, tensor2)
    return P.add(x, P.mul(P.mul(a, _factor(value, x.dtype)), b))


@updating
def addcdiv(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Number = 1) -> Tensor:
    """`input + value * tensor1 / tensor2`."""
    return input + tensor1 * value / tensor2


def _comparable(input: Operand, other: Operand) -> Any:
    """A number that the tensor's integer dtype cannot hold is compared by value, not wrapped."""
    narrow = isinstance(input, Tensor) and type(other) is int and input.dtype._category == INTEGER
    if narrow and other not in int_range(input.dtype):  # type: ignore[union-attr]
        return pair(cast(input, dtypes.float64), other)  # type: ignore[arg-type]
    return pair(input, other)


@declare(inplace=True)
def eq(input: Operand, other: Operand) -> Tensor:
    """`input == other`."""
    return P.eq(*_comparable(input, other))


@declare(inplace=True, aliases=("not_equal",))
def ne(input: Operand, other: Operand) -> Tensor:
    """`input != other`."""
    return P.ne(*_comparable(input, other))


@declare(inplace=True, aliases=("less",))
def lt(input: Operand, other: Operand) -> Tensor:
    """`input < other`."""
    return P.lt(*_real(*_comparable(input, other)))


@declare(inplace=True, aliases=("less_equal",))
def le(input: Operand, other: Operand) -> Tensor:
    """`input <= other`."""
    return P.le(*_real(*_comparable(input, other)))


@declare(inplace=True, aliases=("greater",))
def gt(input: Operand, other: Operand) -> Tensor:
    """`input > other`."""
    return P.lt(*_real(*_comparable(input, other))[::-1])


@declare(inplace=True, aliases=("greater_equal",))
def ge(input: Operand, other: Operand) -> Tensor:
    """`input >= other`."""
    return P.le(*_real(*_comparable(input, other))[::-1])


@declare(inplace=True, aliases=("__and__",))
def bitwise_and(input: Operand, other: Operand) -> Tensor:
    """`input & other`."""
    return P.bitwise_and(*_whole(*pair(input, other)))


@declare(inplace=True, aliases=("__or__",))
def bitwise_or(input: Operand, other: Operand) -> Tensor:
    """`input | other`."""
    return P.bitwise_or(*_whole(*pair(input, other)))


@declare(inplace=True, aliases=("__xor__",))
def bitwise_xor(input: Operand, other: Operand) -> Tensor:
    """`input ^ other`."""
    return P.bitwise_xor(*_whole(*pair(input, other)))


@updating
def logical_and(input: Tensor, other: Tensor) -> Tensor:
    """Whether both are nonzero."""
    return P.bitwise_and(cast(input, dtypes.bool), cast(other, dtypes.bool))


@updating
def logical_or(input: Tensor, other: Tensor) -> Tensor:
    """Whether either is nonzero."""
    return P.bitwise_or(cast(input, dtypes.bool), cast(other, dtypes.bool))


@updating
def logical_xor(input: Tensor, other: Tensor) -> Tensor:
    """Whether exactly one is nonzero."""
    return P.bitwise_xor(cast(input, dtypes.bool), cast(other, dtypes.bool))


@operator
def isclose(input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Tensor:
    """Whether `|input - other| <= atol + rtol * |other|`."""
    if input.dtype is not other.dtype:
        raise DTypeError(f"cannot compare {input.dtype} with {other.dtype}; convert one with .to()")
    if min(rtol, atol) < 0:
        raise ArgumentError(f"rtol and atol must not be negative, but are {rtol} and {atol}")
    gap = abs(to_floating(input) - other)
    close = eq(input, other) | (isfinite(gap) & (gap <= atol + rtol * abs(to_floating(other))))
    return close | (isnan(input) & isnan(other)) if equal_nan else close


@operator
def allclose(input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> bool:
    """Whether `isclose` holds everywhere."""
    return bool(isclose(input, other, rtol, atol, equal_nan).all())


@operator
def equal(input: Tensor, other: Tensor) -> bool:
    """Whether the two have the same shape and the same elements."""
    return input.shape == other.shape and bool(eq(input, other).all())


def _reflected(call: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda self, other: call(other, self)


def _comparison(call: Callable[..., Tensor]) -> Callable[..., Any]:
    # `x == None` and `x in [None]` are False, as Python's protocol has it.
    return lambda self, other: NotImplemented if other is None or isinstance(other, _FOREIGN) else call(self, other)


_FOREIGN = (str, bytes, list, tuple, dict, set, type, slice, type(...))
_REFLECTED = {"add": add, "sub": sub, "mul": mul, "truediv": div, "div": div, "floordiv": floor_divide, "pow": pow}
for _name, _call in {**_REFLECTED, "mod": remainder, "and": bitwise_and, "or": bitwise_or, "xor": bitwise_xor}.items():
    expose(f"__r{_name}__", _reflected(_call))
for _call in (eq, ne, lt, le, gt, ge):
    expose(f"__{_call.__name__}__", _comparison(_call))
expose("__pos__", lambda self: self)
