"""Special functions."""

from __future__ import annotations

import math

from ... import _primitives as P
from ..._base.errors import ArgumentError
from ..._core.layout import as_int
from ..._core.methods import expose
from ..._core.tensor import Operand, Tensor
from ..promotion import real_floating, rounded_once, to_floating
from ..registry import elementwise, function
from .comparison import clamp, where
from .exponentials import real_pair


@elementwise
def sigmoid(input: Tensor) -> Tensor:
    """`1 / (1 + exp(-input))`."""
    return P.sigmoid(to_floating(input))


@elementwise
@rounded_once
def logit(input: Tensor, eps: float | None = None) -> Tensor:
    """The inverse of `sigmoid`, of values kept `eps` away from 0 and 1."""
    x = real_floating(input)
    if eps is not None and eps >= 0:
        x = where(x < eps, eps, clamp(x, max=1 - eps))
    return P.log(x / (1 - x))


@elementwise
def erf(input: Tensor) -> Tensor:
    """The error function."""
    return P.erf(to_floating(input))


@elementwise
def erfc(input: Tensor) -> Tensor:
    """`1 - erf(input)`, accurate for large input."""
    return P.erfc(real_floating(input))


@elementwise
def erfinv(input: Tensor) -> Tensor:
    """The inverse of `erf`."""
    return P.erfinv(real_floating(input))


@elementwise
def lgamma(input: Tensor) -> Tensor:
    """The logarithm of the size of the gamma function."""
    return P.lgamma(real_floating(input))


@elementwise
def digamma(input: Tensor) -> Tensor:
    """The derivative of `lgamma`."""
    return P.polygamma(real_floating(input), 0)


@function
def polygamma(n: int, input: Tensor) -> Tensor:
    """The `n`th derivative of `digamma`."""
    if not 0 <= as_int(n, "n") <= 20:
        raise ArgumentError(f"n must be from 0 to 20, not {n}")
    return P.polygamma(real_floating(input), n)


expose("polygamma", lambda self, n: polygamma(n, self))


@elementwise
@rounded_once
def sinc(input: Tensor) -> Tensor:
    """`sin(πx) / (πx)`, and 1 at zero."""
    x = to_floating(input) * math.pi
    small = x.abs() < 0.01
    near, far = where(small, x, 0).square(), where(small, 1, x)
    return where(small, 1 + near * (near / 120 - 1 / 6), far.sin() / far)


@elementwise
def xlogy(input: Operand, other: Operand) -> Tensor:
    """`input * log(other)`, and zero where `input` is."""
    return P.xlogy(*real_pair(input, other))
