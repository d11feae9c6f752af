"""Special functions."""

from __future__ import annotations

import math
from collections.abc import Callable

from . import _primitives as P
from ._core.tensor import Operand, Tensor
from ._ops import (
    digamma,
    erf,
    erfc,
    erfinv,
    exp2,
    expm1,
    i0,
    igamma,
    igammac,
    lgamma,
    log1p,
    log_softmax,
    logit,
    logsumexp,
    mvlgamma,
    polygamma,
    round,
    sigmoid,
    sinc,
    softmax,
    xlogy,
)
from ._ops.pointwise.exponentials import real_pair
from ._ops.pointwise.special import by_scipy
from ._ops.promotion import real_floating, rounded_once
from ._ops.registry import declare

__all__ = [
    "airy_ai", "bessel_j0", "bessel_j1", "bessel_y0", "bessel_y1", "chebyshev_polynomial_t", "chebyshev_polynomial_u",
    "chebyshev_polynomial_v", "chebyshev_polynomial_w", "digamma", "entr", "erf", "erfc", "erfcx", "erfinv", "exp2",
    "expit", "expm1", "gammainc", "gammaincc", "gammaln", "hermite_polynomial_h", "hermite_polynomial_he", "i0", "i0e",
    "i1", "i1e", "laguerre_polynomial_l", "legendre_polynomial_p", "log1p", "log_ndtr", "log_softmax", "logit",
    "logsumexp", "modified_bessel_i0", "modified_bessel_i1", "modified_bessel_k0", "modified_bessel_k1", "multigammaln",
    "ndtr", "ndtri", "polygamma", "psi", "round", "scaled_modified_bessel_k0", "scaled_modified_bessel_k1",
    "shifted_chebyshev_polynomial_t", "shifted_chebyshev_polynomial_u", "shifted_chebyshev_polynomial_v",
    "shifted_chebyshev_polynomial_w", "sinc", "softmax", "spherical_bessel_j0", "xlog1py", "xlogy", "zeta",
]  # fmt: skip
__dir__ = __all__.copy

_in_special = declare(function=False, method=False, namespace="special")


@_in_special
@rounded_once
def ndtr(input: Tensor) -> Tensor:
    """The standard normal distribution function."""
    return erfc(input * -math.sqrt(0.5)) / 2


@_in_special
def entr(input: Tensor) -> Tensor:
    """`-input * log(input)`: zero at zero, and minus infinity below."""
    return P.entr(real_floating(input))


@_in_special
def xlog1py(input: Operand, other: Operand) -> Tensor:
    """`input * log1p(other)`, and zero where `input` is."""
    return P.xlog1py(*real_pair(input, other))


@_in_special
def zeta(input: Operand, other: Operand) -> Tensor:
    """The Hurwitz zeta function: the sum of `(k + other) ** -input` over k from 0."""
    return by_scipy("zeta", input, other)


@_in_special
@rounded_once
def spherical_bessel_j0(input: Tensor) -> Tensor:
    """`sin(x) / x`, with its limits at zero and infinity."""
    return sinc(input / math.pi).masked_fill(input.isinf(), 0)


def _of_one(name: str, in_scipy: str, doc: str) -> Callable[..., Tensor]:
    def function(input: Tensor) -> Tensor:
        return by_scipy(in_scipy, input)

    function.__name__, function.__qualname__, function.__doc__ = name, name, doc
    return _in_special(function)


def _polynomial(name: str, in_scipy: str) -> Callable[..., Tensor]:
    shifted = name.startswith("shifted")

    def function(x: Operand, n: Operand) -> Tensor:
        x, n = real_pair(x, n)
        return by_scipy(in_scipy, 2 * x - 1 if shifted else x, n)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"This family's polynomial of degree `n` at `{'2 * x - 1' if shifted else 'x'}`."
    return _in_special(rounded_once(function))


airy_ai = _of_one("airy_ai", "airy_ai", "Airy's function Ai.")
erfcx = _of_one("erfcx", "erfcx", "`exp(x**2) * erfc(x)`, without overflow.")
log_ndtr = _of_one("log_ndtr", "log_ndtr", "The logarithm of `ndtr`, accurate in the tails.")
ndtri = _of_one("ndtri", "ndtri", "The inverse of `ndtr`.")
bessel_j0 = _of_one("bessel_j0", "j0", "The Bessel function of the first kind and order 0.")
bessel_j1 = _of_one("bessel_j1", "j1", "The Bessel function of the first kind and order 1.")
bessel_y0 = _of_one("bessel_y0", "y0", "The Bessel function of the second kind and order 0.")
bessel_y1 = _of_one("bessel_y1", "y1", "The Bessel function of the second kind and order 1.")
i0e = _of_one("i0e", "i0e", "`i0(x) * exp(-|x|)`.")
i1 = _of_one("i1", "i1", "The modified Bessel function of the first kind and order 1.")
i1e = _of_one("i1e", "i1e", "`i1(x) * exp(-|x|)`.")
modified_bessel_k0 = _of_one("modified_bessel_k0", "k0", "The modified Bessel function of the second kind, order 0.")
modified_bessel_k1 = _of_one("modified_bessel_k1", "k1", "The modified Bessel function of the second kind, order 1.")
scaled_modified_bessel_k0 = _of_one("scaled_modified_bessel_k0", "k0e", "`modified_bessel_k0(x) * exp(x)`.")
scaled_modified_bessel_k1 = _of_one("scaled_modified_bessel_k1", "k1e", "`modified_bessel_k1(x) * exp(x)`.")
chebyshev_polynomial_t = _polynomial("chebyshev_polynomial_t", "chebyt")
chebyshev_polynomial_u = _polynomial("chebyshev_polynomial_u", "chebyu")
chebyshev_polynomial_v = _polynomial("chebyshev_polynomial_v", "chebyv")
chebyshev_polynomial_w = _polynomial("chebyshev_polynomial_w", "chebyw")
shifted_chebyshev_polynomial_t = _polynomial("shifted_chebyshev_polynomial_t", "chebyt")
shifted_chebyshev_polynomial_u = _polynomial("shifted_chebyshev_polynomial_u", "chebyu")
shifted_chebyshev_polynomial_v = _polynomial("shifted_chebyshev_polynomial_v", "chebyv")
shifted_chebyshev_polynomial_w = _polynomial("shifted_chebyshev_polynomial_w", "chebyw")
hermite_polynomial_h = _polynomial("hermite_polynomial_h", "hermite")
hermite_polynomial_he = _polynomial("hermite_polynomial_he", "hermitenorm")
laguerre_polynomial_l = _polynomial("laguerre_polynomial_l", "laguerre")
legendre_polynomial_p = _polynomial("legendre_polynomial_p", "legendre")
expit, gammainc, gammaincc, gammaln, multigammaln, psi = sigmoid, igamma, igammac, lgamma, mvlgamma, digamma
modified_bessel_i0, modified_bessel_i1 = i0, i1
