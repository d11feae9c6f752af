"""Special functions, under the names that SciPy gives them."""

from __future__ import annotations

import math as _math

from . import _primitives as _P
from ._core.tensor import Operand as _Operand
from ._core.tensor import Tensor as _Tensor
from ._ops import (
    digamma,
    erf,
    erfc,
    erfinv,
    exp2,
    expm1,
    log1p,
    log_softmax,
    logit,
    logsumexp,
    polygamma,
    round,
    sinc,
    softmax,
    xlogy,
)
from ._ops import digamma as psi
from ._ops import lgamma as gammaln
from ._ops import sigmoid as expit
from ._ops.pointwise.exponentials import real_pair as _real_pair
from ._ops.promotion import rounded_once as _rounded_once

__all__ = [
    "digamma",
    "entr",
    "erf",
    "erfc",
    "erfinv",
    "exp2",
    "expit",
    "expm1",
    "gammaln",
    "log1p",
    "log_softmax",
    "logit",
    "logsumexp",
    "ndtr",
    "polygamma",
    "psi",
    "round",
    "sinc",
    "softmax",
    "xlog1py",
    "xlogy",
]
__dir__ = __all__.copy


def ndtr(input: _Tensor) -> _Tensor:
    """The standard normal distribution function."""
    return _rounded_once(lambda x: erfc(x * -_math.sqrt(0.5)) / 2)(input)


def entr(input: _Tensor) -> _Tensor:
    """`-input * log(input)`: zero at zero, and minus infinity below."""
    return _P.entr(_real_pair(input, input)[0])


def xlog1py(input: _Operand, other: _Operand) -> _Tensor:
    """`input * log1p(other)`, and zero where `input` is."""
    return _P.xlog1py(*_real_pair(input, other))
