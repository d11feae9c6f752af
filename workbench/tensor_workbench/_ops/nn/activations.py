"""Activations."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from tensor_workbench_kernels import expr as E
from tensor_workbench_kernels.expr import Expr

from ... import _primitives as P
from ..._base import dtypes
from ..._base.errors import ArgumentError, ShapeError, warn
from ..._core.methods import expose
from ..._core.tensor import Axis, DType, Tensor
from ..._primitives.formula import formula
from ..promotion import floating_only, require, rounded_once
from ..registry import declare, functional, in_place

SELU_ALPHA, SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def per_channel(values: Tensor, input: Tensor, name: str) -> Tensor:
    """One value for each channel, shaped to broadcast against the input."""
    if input.ndim < 2 or values.numel() != input.shape[1]:
        raise ShapeError(f"{name} of shape {list(values.shape)} needs one element per channel of {list(input.shape)}")
    return values.reshape(input.shape[1], *[1] * (input.ndim - 2))


def applied(function: Callable[..., Tensor], input: Tensor, inplace: bool, *settings: Any) -> Tensor:
    return (in_place(function) if inplace else function)(input, *settings)


@declare(inplace=True, elementwise=True, saves_input=False)
def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """`max(input, 0)`."""
    if not input.dtype.is_floating_point:
        require(input.dtype, dtypes.INTEGER, dtypes.FLOATING)
    return input.relu_() if inplace else P.relu(input)


@functional
def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    """`input` times the normal distribution function of `input`, or its `"tanh"` approximation."""
    if approximate not in ("none", "tanh"):
        raise ArgumentError(f"approximate must be 'none' or 'tanh', not {approximate!r}")
    return P.gelu(floating_only(input), approximate == "tanh")


@functional
def silu(input: Tensor, inplace: bool = False) -> Tensor:
    """`input * sigmoid(input)`."""
    return applied(P.silu, floating_only(input), inplace)


def _log_sigmoid(x: Expr) -> Expr:
    return E.call("minimum", x, 0) - E.call("log1p", E.call("exp", -E.call("abs", x)))


def _clamp(x: Expr, low: Any, high: Any) -> Expr:
    return E.call("minimum", E.call("maximum", x, low), high)


_leaky_relu = formula(
    "leaky_relu",
    lambda x, slope: E.where(x > 0, x, x * slope),
    x=lambda g, x, slope: P.where(x > 0, g, g * slope),
    slope=lambda g, x: P.where(x > 0, 0, g * x),
)
_elu = formula(
    "elu",
    lambda x, alpha, scale, rate: scale * E.where(x > 0, x, alpha * E.call("expm1", x * rate)),
    x=lambda g, x, alpha, scale, rate: (
        g * P.where(x > 0, scale, (x.clamp(max=0) * rate).exp() * (alpha * scale * rate))
    ),
)
_hardtanh = formula(
    "hardtanh",
    lambda x, low, high: _clamp(x, low, high),
    x=lambda g, x, low, high: P.where((x <= low) | (x >= high), 0, g),
)
_hardsigmoid = formula("hardsigmoid", lambda x: _clamp(x + 3, 0, 6) / 6, x=lambda g, x: P.where(x.abs() < 3, g / 6, 0))
_hardswish = formula(
    "hardswish",
    lambda x: x * _clamp(x + 3, 0, 6) / 6,
    x=lambda g, x: P.where(x <= -3, 0, P.where(x < 3, g * (x / 3 + 0.5), g)),
)
_logsigmoid = formula("logsigmoid", _log_sigmoid, x=lambda g, x: g * (-x).sigmoid())
_softplus = formula(
    "softplus",
    lambda x, beta, limit: E.where(x * beta > limit, x, -_log_sigmoid(-x * beta) / beta),
    x=lambda g, x, beta, limit: P.where(x * beta > limit, g, g * (x * beta).sigmoid()),
)


@functional
def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """`x` where it is positive, otherwise `negative_slope * x`."""
    return applied(_leaky_relu, floating_only(input), inplace, negative_slope)


@functional
def prelu(input: Tensor, weight: Tensor) -> Tensor:
    """A leaky ReLU whose slope is a tensor: one in all, or one for each channel."""
    if weight.ndim > 1:
        raise ShapeError(f"the weight must be a number or a vector, not of shape {list(weight.shape)}")
    return _leaky_relu(
        floating_only(input), weight.reshape(()) if weight.numel() == 1 else per_channel(weight, input, "weight")
    )


@functional
def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """`x` where it is positive, otherwise `alpha * (exp(x) - 1)`."""
    return applied(_elu, floating_only(input), inplace, alpha, 1.0, 1.0)


@functional
def celu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """`x` where it is positive, otherwise `alpha * (exp(x / alpha) - 1)`."""
    if not alpha:
        raise ArgumentError("alpha must not be zero")
    return applied(_elu, floating_only(input), inplace, alpha, 1.0, 1 / alpha)


@functional
def selu(input: Tensor, inplace: bool = False) -> Tensor:
    """An ELU scaled so that layers keep zero mean and unit variance."""
    return applied(_elu, floating_only(input), inplace, SELU_ALPHA, SELU_SCALE, 1.0)


@functional
def hardtanh(input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> Tensor:
    """`x` clamped between two bounds."""
    if min_val > max_val:
        raise ArgumentError(f"min_val={min_val} must not exceed max_val={max_val}")
    if not input.is_floating_point():
        return (input.clamp_ if inplace else input.clamp)(int(min_val), int(max_val))
    return applied(_hardtanh, input, inplace, float(min_val), float(max_val))


@functional
def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    """`x` clamped between 0 and 6."""
    return hardtanh(input, 0, 6, inplace)


@functional
def hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    """A straight ramp from 0 at -3 to 1 at 3."""
    return applied(_hardsigmoid, floating_only(input), inplace)


@functional
def hardswish(input: Tensor, inplace: bool = False) -> Tensor:
    """`x * hardsigmoid(x)`."""
    return applied(_hardswish, floating_only(input), inplace)


@functional
def logsigmoid(input: Tensor) -> Tensor:
    """`log(sigmoid(x))`, without overflow."""
    return _logsigmoid(floating_only(input))


@functional
def softplus(input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """`log(1 + exp(beta * x)) / beta`, or just `x` where `beta * x` is above the threshold."""
    return _softplus(floating_only(input), beta, threshold)


@functional
def mish(input: Tensor, inplace: bool = False) -> Tensor:
    """`x * tanh(softplus(x))`."""
    return applied(rounded_once(lambda x: x * softplus(x, 1.0, math.inf).tanh()), input, inplace)


@functional
@rounded_once
def softsign(input: Tensor) -> Tensor:
    """`x / (1 + |x|)`."""
    return input / (input.abs() + 1)


@functional
@rounded_once
def tanhshrink(input: Tensor) -> Tensor:
    """`x - tanh(x)`."""
    return input - input.tanh()


@functional
def hardshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """Zero within ±`lambd`, otherwise `x`."""
    return input.masked_fill(input.abs() <= lambd, 0)


@functional
def softshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """`x` moved towards zero by at most `lambd`."""
    if not lambd >= 0:
        raise ArgumentError(f"lambd must not be negative, but is {lambd}")
    return input - input.clamp(-lambd, lambd)


@functional
def threshold(input: Tensor, threshold: float, value: float, inplace: bool = False) -> Tensor:
    """`x` above the threshold, otherwise `value`."""
    return (input.masked_fill_ if inplace else input.masked_fill)(input <= threshold, value)


@functional
@rounded_once
def glu(input: Tensor, dim: Axis = -1) -> Tensor:
    """The first half of an axis, gated by the sigmoid of its second half."""
    if input.size(dim) % 2:
        raise ShapeError(f"axis {dim} must have an even size to be halved")
    value, gate = input.split([input.size(dim) // 2] * 2, dim)
    return value * gate.sigmoid()


def _given_or_guessed(dim: Axis | None, input: Tensor) -> Axis:
    if dim is None:
        dim = int(input.ndim not in (0, 1, 3))
        warn(f"no axis was given for the softmax, so it uses dim={dim}. Pass dim to be sure.")
    return dim


def softmax(input: Tensor, dim: Axis | None = None, _stacklevel: int = 3, dtype: DType | None = None) -> Tensor:
    """Exponentials, scaled to sum to 1 along `dim`."""
    return input.softmax(_given_or_guessed(dim, input), dtype)


def log_softmax(input: Tensor, dim: Axis | None = None, _stacklevel: int = 3, dtype: DType | None = None) -> Tensor:
    """The logarithm of `softmax`, without overflow."""
    return input.log_softmax(_given_or_guessed(dim, input), dtype)


def softmin(input: Tensor, dim: Axis | None = None, _stacklevel: int = 3, dtype: DType | None = None) -> Tensor:
    """`softmax(-x)`."""
    return softmax(-input, dim, dtype=dtype)


@functional
def rrelu(
    input: Tensor, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False, inplace: bool = False
) -> Tensor:
    """A leaky ReLU whose slopes are drawn between two bounds in training, and lie midway otherwise."""
    if lower > upper:
        raise ArgumentError(f"the lower bound {lower} is above the upper bound {upper}")
    slope = input.new_empty(input.shape).uniform_(lower, upper) if training else (lower + upper) / 2
    return applied(_leaky_relu, floating_only(input), inplace, slope)


@functional
@rounded_once
def gumbel_softmax(logits: Tensor, tau: float = 1, hard: bool = False, eps: float = 1e-10, dim: Axis = -1) -> Tensor:
    """A differentiable draw from a categorical distribution. A `hard` one is one-hot, with the soft one's gradient."""
    noise = -(-logits.new_empty(logits.shape).uniform_().clamp(min=eps).log()).log()
    soft = softmax((logits + noise) / tau, dim)
    return soft.new_zeros(soft.shape).scatter(dim, soft.argmax(dim, True), 1.0) - soft.detach() + soft if hard else soft


expose("hardshrink", hardshrink)
expose("prelu", prelu)
