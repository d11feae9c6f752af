"""Elementwise functions: the workbench's operators, under the standard's names and promotion."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .. import _ops as ops
from .._core.tensor import Operand, Tensor
from .._ops.promotion import tensor_pair
from ._types import promoted

_SAME_UNARY = """abs acos acosh asin asinh atan atanh ceil conj cos cosh exp expm1 floor imag isfinite isinf isnan log
    log1p log2 log10 logical_not negative positive real reciprocal signbit sin sinh sqrt square tan tanh trunc"""
_SAME_BINARY = """add atan2 bitwise_and bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor copysign divide
    greater greater_equal hypot less less_equal logaddexp logical_and logical_or logical_xor matmul maximum
    minimum multiply nextafter not_equal pow remainder subtract"""


def _binary(name: str, operator: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def function(x1: Any, x2: Any, /) -> Tensor:
        return operator(*tensor_pair(*promoted(x1, x2)) if "logical" in name else promoted(x1, x2))

    function.__name__, function.__qualname__, function.__doc__ = name, name, operator.__doc__
    return function


def round(x: Tensor, /) -> Tensor:
    """Round to the nearest whole number, and ties to even."""
    return ops.complex(x.real.round(), x.imag.round()) if x.is_complex() else x.round()


def sign(x: Tensor, /) -> Tensor:
    """`x / abs(x)`, and zero at zero. NaN stays."""
    return ops.where(x.isnan(), x, x.sgn())


def floor_divide(x1: Operand, x2: Operand, /) -> Tensor:
    """`x1 / x2`, rounded down. Unlike `//`, it gives an infinity or a zero where one operand is infinite."""
    x, y = tensor_pair(*promoted(x1, x2))
    return ops.where(x.isinf() | y.isinf(), x / y, x // y) if x.is_floating_point() else x // y


def clip(x: Tensor, /, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    """Limit each element to `[min, max]`, keeping the dtype."""
    return x.clone() if min is None and max is None else x.clamp(min, max).to(x.dtype)


def where(condition: Tensor, x1: Operand, x2: Operand, /) -> Tensor:
    """`x1` where the condition holds, and `x2` elsewhere."""
    return ops.where(condition, *(promoted(x1, x2) if ops.is_tensor(x1) or ops.is_tensor(x2) else (x1, x2)))


FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    **{name: getattr(ops, name) for name in _SAME_UNARY.split()},
    **{name: _binary(name, getattr(ops, name)) for name in _SAME_BINARY.split()},
    **{function.__name__: function for function in (round, sign, clip, floor_divide, where, _binary("equal", ops.eq))},
    "bitwise_invert": ops.bitwise_not,
}
