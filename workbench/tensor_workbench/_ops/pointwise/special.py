"""Special functions."""

from __future__ import annotations

import math

from ... import _primitives as P
from ..._base.errors import ArgumentError
from ..._core.layout import as_int
from ..._core.methods import expose
from ..._core.tensor import Operand, Tensor
from ..promotion import cast, floating_only, promote, real_floating, rounded_once, to_floating, widened
from ..registry import elementwise, function, in_place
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
    if as_int(n, "n") < 0:
        raise ArgumentError(f"n must not be negative, but is {n}")
    if n > 20:
        sizes = by_scipy("zeta", n + 1, real_floating(input).double()).log() + math.lgamma(n + 1)
        return cast(sizes.exp() * (-1) ** (n + 1), real_floating(input).dtype)
    return P.polygamma(real_floating(input), n)


expose("polygamma", lambda self, n: polygamma(n, self))
expose("polygamma_", in_place(lambda self, n: polygamma(n, self)))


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


def by_scipy(name: str, *operands: Operand) -> Tensor:
    """SciPy's function of real operands."""
    values = promote(*operands, floating=True)
    like = floating_only(max((x for x in values if isinstance(x, Tensor)), key=lambda x: not x.is_cpu))
    wide = widened(like)
    return cast(P.by_scipy(name, *[widened(P.tensor_like(x, wide)).to(like.device) for x in values]), like.dtype)


@elementwise
def i0(input: Tensor) -> Tensor:
    """The modified Bessel function of the first kind and order 0."""
    return by_scipy("i0", input)


@elementwise
def igamma(input: Tensor, other: Tensor) -> Tensor:
    """The regularised lower incomplete gamma function: the gamma distribution function of shape `input` at `other`."""
    return by_scipy("gammainc", input, other)


@elementwise
def igammac(input: Tensor, other: Tensor) -> Tensor:
    """`1 - igamma(input, other)`, accurate in the tail."""
    return by_scipy("gammaincc", input, other)


@elementwise
@rounded_once
def mvlgamma(input: Tensor, p: int) -> Tensor:
    """The logarithm of the gamma function of `p` dimensions."""
    if as_int(p, "p") < 1:
        raise ArgumentError(f"p must be at least 1, not {p}")
    x = real_floating(input).unsqueeze(-1)
    return P.lgamma(x - cast(P.iota((p,), x.device), x.dtype) / 2).sum(-1) + p * (p - 1) / 4 * math.log(math.pi)
