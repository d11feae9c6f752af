"""Activations, softmax and layer norm. Each is one kernel forward and one backward."""

from __future__ import annotations

import math

from tensor_workbench_kernels import expr as E
from tensor_workbench_kernels.expr import Expr

from .formula import ROWS, formula
from .linear import primitive_of

_CUBIC, _SLOPE = 0.044715, math.sqrt(2 / math.pi)


def _sigmoid(x: Expr) -> Expr:
    return 1 / (1 + E.call("exp", -x))


def _normal_cdf(x: Expr) -> Expr:
    return 0.5 + 0.5 * E.call("erf", x * math.sqrt(0.5))


def _tanh_cdf(x: Expr) -> Expr:
    return _sigmoid(x * (2 * _SLOPE + 2 * _SLOPE * _CUBIC * x * x))


def _gelu_backward(dy: Expr, x: Expr, *, approximate: bool) -> Expr:
    if approximate:
        cdf = _tanh_cdf(x)
        return dy * (cdf + x * cdf * (1 - cdf) * (2 * _SLOPE + 6 * _SLOPE * _CUBIC * x * x))
    return dy * (_normal_cdf(x) + x * E.call("exp", -0.5 * x * x) * (1 / math.sqrt(2 * math.pi)))


def _silu_backward(dy: Expr, x: Expr) -> Expr:
    gate = _sigmoid(x)
    return dy * gate * (1 + x * (1 - gate))


relu = formula("relu", lambda x: E.call("maximum", x, 0), x=lambda g, out: relu_backward(g, out))
relu_backward = formula("relu_backward", lambda dy, y: E.where(y <= 0, 0, dy))
gelu = formula(
    "gelu",
    lambda x, *, approximate: x * (_tanh_cdf(x) if approximate else _normal_cdf(x)),
    x=lambda g, x, approximate: gelu_backward(g, x, approximate),
)
gelu_backward = formula("gelu_backward", _gelu_backward)
silu = formula("silu", lambda x: x * _sigmoid(x), x=lambda g, x: silu_backward(g, x))
silu_backward = formula("silu_backward", _silu_backward)


def _softmax(x: Expr) -> Expr:
    weights = E.call("exp", x - E.call("amax", x))
    return weights * (1 / E.call("sum", weights))


def _log_softmax(x: Expr) -> Expr:
    shifted = x - E.call("amax", x)
    return shifted - E.call("log", E.call("sum", E.call("exp", shifted)))


softmax = formula("softmax", _softmax, ROWS, x=lambda g, out, axes: softmax_backward(g, out, axes))
softmax_backward = formula("softmax_backward", lambda dy, y: y * (dy - E.call("sum", dy * y)), ROWS)
log_softmax = formula("log_softmax", _log_softmax, ROWS, x=lambda g, out, axes: log_softmax_backward(g, out, axes))
log_softmax_backward = formula("log_softmax_backward", lambda dy, y: dy - E.call("exp", y) * E.call("sum", dy), ROWS)
primitive_of(softmax).jvp = lambda t, out, x, axes: softmax_backward(t[0], out, axes)
primitive_of(log_softmax).jvp = lambda t, out, x, axes: t[0] - (out.exp() * t[0]).sum(axes, True)


def _standardize(x: Expr, eps: Expr, count: Expr) -> tuple[Expr, Expr]:
    centred = x - E.call("sum", x) / count
    scale = 1 / E.call("sqrt", E.call("sum", centred * centred) / count + eps)
    return centred * scale, scale


def _layer_norm_backward(dy: Expr, x: Expr, weight: Expr, eps: Expr, count: Expr) -> Expr:
    normal, scale = _standardize(x, eps, count)
    dy = dy * weight
    return (dy - E.call("sum", dy) / count - normal * (E.call("sum", dy * normal) / count)) * scale


# The weight and the bias may be the numbers 1 and 0.
layer_norm = formula(
    "layer_norm",
    lambda x, weight, bias, eps, count: _standardize(x, eps, count)[0] * weight + bias,
    ROWS,
    x=lambda g, x, weight, eps, count, axes: layer_norm_backward(g, x, weight, eps, count, axes),
    weight=lambda g, x, eps, count, axes: layer_norm(x, g, 0, eps, count, axes),
    bias=lambda g: g,
)
layer_norm_backward = formula("layer_norm_backward", _layer_norm_backward, ROWS)
# The identity, which passes back only a share of its gradient. Forward mode sees the plain identity.
share_gradient = formula("share_gradient", lambda x, share: x, x=lambda g, share: (g * share).where(share != 0, 0))
primitive_of(share_gradient).jvp = lambda t, out, x, share: t[0]
masked_scale = formula(
    "masked_scale",
    lambda x, kept, scale: x * (kept.to(x.dtype) * scale),
    x=lambda g, kept, scale: masked_scale(g, kept, scale),
)
