"""Circular and hyperbolic functions."""

from __future__ import annotations

import math

from ... import _primitives as P
from ..._core.tensor import Operand, Tensor
from ..promotion import real_floating, to_floating
from ..registry import elementwise, synonym
from .exponentials import real_pair


@elementwise
def sin(input: Tensor) -> Tensor:
    """The sine, of radians."""
    return P.sin(to_floating(input))


@elementwise
def cos(input: Tensor) -> Tensor:
    """The cosine, of radians."""
    return P.cos(to_floating(input))


@elementwise
def tan(input: Tensor) -> Tensor:
    """The tangent, of radians."""
    return P.tan(to_floating(input))


@elementwise
def asin(input: Tensor) -> Tensor:
    """The inverse sine."""
    return P.asin(to_floating(input))


arcsin = synonym("arcsin", asin)


@elementwise
def acos(input: Tensor) -> Tensor:
    """The inverse cosine."""
    return P.acos(to_floating(input))


arccos = synonym("arccos", acos)


@elementwise
def atan(input: Tensor) -> Tensor:
    """The inverse tangent."""
    return P.atan(to_floating(input))


arctan = synonym("arctan", atan)


@elementwise
def atan2(input: Operand, other: Operand) -> Tensor:
    """The angle of the point `(other, input)`."""
    return P.atan2(*real_pair(input, other))


arctan2 = synonym("arctan2", atan2)


@elementwise
def hypot(input: Operand, other: Operand) -> Tensor:
    """`sqrt(input**2 + other**2)`, without overflow."""
    return P.hypot(*real_pair(input, other))


@elementwise
def sinh(input: Tensor) -> Tensor:
    """The hyperbolic sine."""
    return P.sinh(to_floating(input))


@elementwise
def cosh(input: Tensor) -> Tensor:
    """The hyperbolic cosine."""
    return P.cosh(to_floating(input))


@elementwise
def tanh(input: Tensor) -> Tensor:
    """The hyperbolic tangent."""
    return P.tanh(to_floating(input))


@elementwise
def asinh(input: Tensor) -> Tensor:
    """The inverse hyperbolic sine."""
    return P.asinh(to_floating(input))


arcsinh = synonym("arcsinh", asinh)


@elementwise
def acosh(input: Tensor) -> Tensor:
    """The inverse hyperbolic cosine."""
    return P.acosh(to_floating(input))


arccosh = synonym("arccosh", acosh)


@elementwise
def atanh(input: Tensor) -> Tensor:
    """The inverse hyperbolic tangent."""
    return P.atanh(to_floating(input))


arctanh = synonym("arctanh", atanh)


@elementwise
def deg2rad(input: Tensor) -> Tensor:
    """Degrees as radians."""
    return real_floating(input) * (math.pi / 180)


@elementwise
def rad2deg(input: Tensor) -> Tensor:
    """Radians as degrees."""
    return real_floating(input) * (180 / math.pi)
