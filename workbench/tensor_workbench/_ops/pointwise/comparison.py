"""Comparing, classifying and choosing."""

from __future__ import annotations

import builtins
import math
from typing import Any

from ... import _primitives as P
from ..._base import dtypes
from ..._base.dtypes import BOOLEAN, FLOATING, INTEGER
from ..._base.errors import ArgumentError, DTypeError
from ..._core.layout import is_int
from ..._core.methods import expose
from ..._core.tensor import Operand, Tensor
from ..promotion import (
    as_fill,
    as_number,
    cast,
    dtype_of,
    int_range,
    pair,
    promote,
    require,
    tensor_pair,
    to_floating,
)
from ..registry import declare, elementwise, function, operator, stage, synonym

_PROBED_FROM = 1 << 15


def ordered(*operands: Any) -> Any:
    require(dtype_of(*operands), BOOLEAN, FLOATING, "complex numbers have no order; compare .abs() or .real")
    return operands


def _comparable(input: Operand, other: Operand) -> Any:
    """A number that the tensor's integer dtype cannot hold is compared by value, not wrapped."""
    narrow = isinstance(input, Tensor) and is_int(other) and input.dtype._category == INTEGER
    if narrow and not (held := int_range(input.dtype))[0] <= other <= held[-1]:  # type: ignore[union-attr,operator]
        return pair(cast(input, dtypes.float64), other)  # type: ignore[arg-type]
    x, y = pair(input, other)
    if not isinstance(y, Tensor) and x.dtype.is_floating_point and x.itemsize < 4:
        y = P.tensor_like(y, x)  # Kernels take numbers in float32, but `half(0.1) == 0.1`.
    return x, y


@declare(inplace=True)
def eq(input: Operand, other: Operand) -> Tensor:
    """`input == other`."""
    return P.eq(*_comparable(input, other))


@elementwise
def ne(input: Operand, other: Operand) -> Tensor:
    """`input != other`."""
    return P.ne(*_comparable(input, other))


not_equal = synonym("not_equal", ne)


@elementwise
def lt(input: Operand, other: Operand) -> Tensor:
    """`input < other`."""
    return P.lt(*ordered(*_comparable(input, other)))


less = synonym("less", lt)


@elementwise
def le(input: Operand, other: Operand) -> Tensor:
    """`input <= other`."""
    return P.le(*ordered(*_comparable(input, other)))


less_equal = synonym("less_equal", le)


@elementwise
def gt(input: Operand, other: Operand) -> Tensor:
    """`input > other`."""
    return P.lt(*ordered(*_comparable(input, other))[::-1])


greater = synonym("greater", gt)


@elementwise
def ge(input: Operand, other: Operand) -> Tensor:
    """`input >= other`."""
    return P.le(*ordered(*_comparable(input, other))[::-1])


greater_equal = synonym("greater_equal", ge)


@operator
def isnan(input: Tensor) -> Tensor:
    """Whether each element is NaN."""
    return P.ne(input, input)


@operator
def isinf(input: Tensor) -> Tensor:
    """Whether each element is infinite."""
    return isinf(input.real) | isinf(input.imag) if input.dtype.is_complex else eq(P.abs(input), math.inf)


@operator
def isfinite(input: Tensor) -> Tensor:
    """Whether each element is neither infinite nor NaN."""
    return isfinite(input.real) & isfinite(input.imag) if input.dtype.is_complex else lt(P.abs(input), math.inf)


@operator
def isposinf(input: Tensor) -> Tensor:
    """Whether each element is positive infinity."""
    return input >= math.inf


@operator
def isneginf(input: Tensor) -> Tensor:
    """Whether each element is negative infinity."""
    return input <= -math.inf


@operator
def signbit(input: Tensor) -> Tensor:
    """Whether each element is negative, counting -0."""
    return (P.copysign(1.0, input.detach()) if input.dtype.is_floating_point else input) < 0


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
    return bool(P.read(_all_close(input, other, rtol, atol, equal_nan)))


@stage
def _all_close(input: Tensor, other: Tensor, rtol: float, atol: float, equal_nan: bool) -> Tensor:
    is_plain = input.dtype is other.dtype and input.dtype in (dtypes.float32, dtypes.float64) and min(rtol, atol) >= 0
    if not (is_plain and input.numel() and other.numel()):
        return isclose(input, other, rtol, atol, equal_nan).all()
    axes = tuple(range(-max(input.ndim, other.ndim), 0))
    return P.all_close(input.detach(), other.detach(), rtol * 1.0, atol * 1.0, bool(equal_nan), axes, False)


@stage
def _all_equal(input: Tensor, other: Tensor, first: int | None) -> Tensor:
    """Of the `first` elements along the last axis of the first row, or of them all."""
    x, y = (z.detach() if first is None else z.detach()[(0,) * (z.ndim - 1)][:first] for z in pair(input, other))
    return P.all_equal(x, y, tuple(range(-x.ndim, 0)), False)


@operator
def equal(input: Tensor, other: Tensor) -> bool:
    """Whether the two have the same shape and the same elements."""
    size = input._data.size
    if input._data.shape != other._data.shape or not size:
        return input.shape == other.shape
    # Large tensors that differ mostly do so from the start.
    if size > _PROBED_FROM and input.is_cpu and not P.read(_all_equal(input, other, 256)):
        return False
    return bool(P.read(_all_equal(input, other, None)))


@operator
def maximum(input: Operand, other: Operand) -> Tensor:
    """The larger of each pair. NaN wins."""
    return P.maximum(*ordered(*pair(input, other)))


@operator
def minimum(input: Operand, other: Operand) -> Tensor:
    """The smaller of each pair. NaN wins."""
    return P.minimum(*ordered(*pair(input, other)))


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


@elementwise
def clamp(input: Tensor, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    """Limit each element to `[min, max]`. Where they cross, `max` wins."""
    if min is None and max is None:
        raise ArgumentError("give at least one of min and max")
    if input.dtype._category == INTEGER:  # A bound beyond the dtype's range binds nothing, and must not wrap.
        held = int_range(input.dtype)
        min = as_number(builtins.max(min, held[0]), input.dtype) if is_int(min) else min
        max = as_number(builtins.min(max, held[-1]), input.dtype) if is_int(max) else max
    x, *bounds = ordered(*promote(input, *[bound for bound in (min, max) if bound is not None]))
    x = x if min is None else P.clamp_min(x, bounds[0])
    return x if max is None else P.clamp_max(x, bounds[-1])


clip = synonym("clip", clamp)


@elementwise
def clamp_min(input: Tensor, min: Operand) -> Tensor:
    """Raise each element to at least `min`."""
    return clamp(input, min)


@elementwise
def clamp_max(input: Tensor, max: Operand) -> Tensor:
    """Lower each element to at most `max`."""
    return clamp(input, None, max)


def as_mask(mask: Tensor) -> Tensor:
    if mask.dtype is not dtypes.bool:
        raise DTypeError(f"the condition must be a bool tensor, not {mask.dtype}; convert it with .bool()")
    return mask


@function
def where(condition: Tensor, input: Operand | None = None, other: Operand | None = None) -> Any:
    """`input` where the condition holds and `other` elsewhere. Alone, the indices at which it holds."""
    if input is None and other is None:
        return P.nonzero(condition).unbind(1)
    x, y = pair(input, other)
    for given in (input, other):
        if isinstance(given, int):
            as_number(given, dtype_of(x, y))  # It raises where arithmetic would wrap.
    return P.where(as_mask(condition), x, y)


def _where_method(self: Tensor, condition: Tensor, other: Operand) -> Tensor:
    """This tensor where the condition holds, and `other` elsewhere."""
    return where(condition, self, other)


expose("where", _where_method)


@declare(inplace=True, elementwise=True, saves_input=False)
def masked_fill(input: Tensor, mask: Tensor, value: Operand) -> Tensor:
    """`input`, with `value` where the mask is true."""
    return P.where(as_mask(mask), as_fill(value, input.dtype), input)


@elementwise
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


@elementwise
def heaviside(input: Tensor, values: Tensor) -> Tensor:
    """0 below zero, `values` at zero and 1 above."""
    return where(input == 0, values, (input > 0).to(input.dtype))
