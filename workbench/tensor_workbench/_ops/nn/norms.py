"""Normalisation. Batch, instance and group norm are layer norm over other axes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from tensor_workbench_kernels import expr as E
from tensor_workbench_kernels.expr import Expr

from ... import _primitives as P
from ..._base import dtypes
from ..._base.errors import ArgumentError, ShapeError
from ..._core.layout import Ints, as_shape
from ..._core.tensor import Operand, Tensor
from ..._primitives.formula import REDUCTION, ROWS, formula
from ..promotion import floating_only, promote, rounded_once, widened
from ..registry import functional
from .activations import per_channel


@functional
def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Standardise over the last axes, which have `normalized_shape`, then scale and shift."""
    shape = as_shape(normalized_shape)
    for name, given in (("input", input.shape[-len(shape) :]), ("weight", weight), ("bias", bias)):
        if given is not None and getattr(given, "shape", given) != shape:
            raise ShapeError(f"the {name} does not match normalized_shape {list(shape)}")
    x, scale, shift = promote(floating_only(input), 1.0 if weight is None else weight, 0.0 if bias is None else bias)
    out = P.layer_norm(x, scale, shift, float(eps), float(math.prod(shape)), tuple(range(-len(shape), 0)))
    return out if out.dtype is input.dtype else out.to(input.dtype)


def _mean_and_variance(x: Expr, count: Expr) -> tuple[Expr, Expr]:
    mean = E.call("sum", x) / count
    centred = x - mean
    return mean, E.call("sum", centred * centred) / (count - 1)


_moments = formula("moments", _mean_and_variance, REDUCTION)
_rescale = formula(
    "rescale",
    lambda x, mean, scale, bias: (x - mean) * scale + bias,
    x=lambda g, scale: g * scale,
    mean=lambda g, scale: -g * scale,
    scale=lambda g, x, mean: g * (x - mean),
    bias=lambda g: g,
)


def _inverse_root_mean_square(x: Expr, eps: Expr, count: Expr) -> Expr:
    return 1 / E.call("sqrt", E.call("sum", x * x) / count + eps)


def _through_rms_norm(dy: Expr, x: Expr, weight: Expr, eps: Expr, count: Expr) -> Expr:
    scale, dy = _inverse_root_mean_square(x, eps, count), dy * weight
    return (dy - x * (E.call("sum", dy * x) / count * scale * scale)) * scale


_rms_norm_backward = formula("rms_norm_backward", _through_rms_norm, ROWS)
_rms_norm: Any = formula(
    "rms_norm",
    lambda x, weight, eps, count: x * _inverse_root_mean_square(x, eps, count) * weight,
    ROWS,
    x=lambda g, x, weight, eps, count, axes: _rms_norm_backward(g, x, weight, eps, count, axes),
    weight=lambda g, x, eps, count, axes: _rms_norm(x, g, eps, count, axes),
)


def _affine(input: Tensor, weight: Tensor | None, bias: Tensor | None) -> tuple[Any, Any]:
    return (
        1 if weight is None else per_channel(weight, input, "weight"),
        0 if bias is None else per_channel(bias, input, "bias"),
    )


def _channel_norm(
    axes: Ints,
    input: Tensor,
    running: tuple[Any, Any],
    affine: tuple[Any, Any],
    measure: bool,
    momentum: Any,
    eps: float,
) -> Tensor:
    """Normalise by statistics measured over `axes`, which the running ones then follow, or by the running ones."""
    if floating_only(input).ndim < 2:
        raise ShapeError("the input needs a batch axis and a channel axis")
    if (running[0] is None) != (running[1] is None) or (running[0] is None and not measure):
        raise ArgumentError("running_mean and running_var go together, and evaluation needs them")
    weight, bias = _affine(input, *affine)
    if running[0] is not None:
        mean, var = (per_channel(values, input, "a running statistic").detach() for values in running)
    if not measure:
        return _rescale(input, mean, (widened(var) + eps).rsqrt() * weight, bias)
    count = math.prod(input.shape[axis] for axis in axes)
    if count == 1:
        raise ShapeError("training needs more than one value for each channel; use a larger batch, or call .eval()")
    if running[0] is not None and input.numel():
        for old, new in zip(running, _moments(widened(input.detach()), count, axes, True), strict=True):
            old.detach().lerp_((new if len(new) == 1 else new.mean(0)).reshape(old.shape), momentum)
    return P.layer_norm(input, weight, bias, eps, count, axes)


@functional
def batch_norm(
    input: Tensor, running_mean: Tensor | None, running_var: Tensor | None, weight: Tensor | None = None,
    bias: Tensor | None = None, training: bool = False, momentum: Operand = 0.1, eps: float = 1e-5,
) -> Tensor:  # fmt: skip
    """Normalise each channel over the batch. Training updates the running statistics, and evaluation uses them."""
    if input.shape == (0,):
        return input.clone()
    if eps < 0 or (training and not eps):
        raise ArgumentError(f"eps must be positive, not {eps}")
    axes = (-input.ndim, *range(2 - input.ndim, 0))
    return _channel_norm(axes, input, (running_mean, running_var), (weight, bias), training, momentum, eps)


@functional
def instance_norm(
    input: Tensor, running_mean: Tensor | None = None, running_var: Tensor | None = None, weight: Tensor | None = None,
    bias: Tensor | None = None, use_input_stats: bool = True, momentum: float = 0.1, eps: float = 1e-5,
) -> Tensor:  # fmt: skip
    """Normalise each channel of each sample."""
    axes = tuple(range(2 - input.ndim, 0))
    return _channel_norm(axes, input, (running_mean, running_var), (weight, bias), use_input_stats, momentum, eps)


@functional
def group_norm(
    input: Tensor, num_groups: int, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5
) -> Tensor:
    """Normalise each group of channels of each sample."""
    if floating_only(input).ndim < 2 or num_groups < 1 or input.shape[1] % num_groups:
        raise ShapeError(f"the channels, on axis 1, must divide into {num_groups} groups")
    grouped = input.reshape(input.shape[0], num_groups, input.shape[1] // num_groups, math.prod(input.shape[2:]))
    affine = [x.reshape(*grouped.shape[1:3], 1) if isinstance(x, Tensor) else x for x in _affine(input, weight, bias)]
    return P.layer_norm(grouped, *affine, eps, math.prod(grouped.shape[2:]), (-2, -1)).reshape(input.shape)


@functional
def rms_norm(
    input: Tensor, normalized_shape: Sequence[int], weight: Tensor | None = None, eps: float | None = None
) -> Tensor:
    """Divide the last axes by their root mean square, then scale them."""
    shape = tuple(normalized_shape)
    if not shape or input.shape[-len(shape) :] != shape or (weight is not None and weight.shape != shape):
        raise ShapeError(f"the input must end in, and the weight must have, normalized_shape {list(shape)}")
    eps = dtypes.finfo(dtypes.for_computing(floating_only(input).dtype)).eps if eps is None else eps
    return _rms_norm(input, 1 if weight is None else weight, eps, math.prod(shape), tuple(range(-len(shape), 0)))


@functional
@rounded_once
def local_response_norm(input: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> Tensor:
    """Divide by `(k + alpha * m) ** beta`, where `m` is the mean square of `size` neighbouring channels."""
    if input.ndim < 3 or size < 1:
        raise ShapeError("the input needs a batch, channels and positions, and size must be positive")
    squares = floating_only(input).square().movedim(1, -1)
    total = P.window_sum(squares, (size,), (1,), (size // 2,), (input.shape[1],)).movedim(-1, 1)
    return input / (k + total * (alpha / size)) ** beta
