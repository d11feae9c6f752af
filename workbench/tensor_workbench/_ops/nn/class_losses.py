"""Losses of scores against class indices."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from tensor_workbench_kernels import expr as E
from tensor_workbench_kernels.expr import Expr

from ... import _primitives as P
from ..._base import dtypes
from ..._base.errors import ArgumentError, DTypeError, IndexingError, ShapeError
from ..._core.layout import with_size
from ..._core.tensor import Tensor
from ..._primitives.formula import REDUCTION, ROWS, formula
from ..checks import check
from ..convert import as_tensor
from ..creation import arange
from ..joining import stack
from ..promotion import cast, floating_only, rounded_once, widened
from ..reductions import log_softmax
from ..registry import functional
from ..search import searchsorted
from .linear_maps import linear
from .losses import Flag, reduced, weighted
from .padding import pad


def _class_axis(input: Tensor, weight: Tensor | None) -> int:
    axis = int(input.ndim > 1)
    if not input.ndim or (weight is not None and weight.shape != (input.shape[axis],)):
        raise ShapeError("the input needs an axis of classes, and the weight one element for each class")
    return axis


def _surprise(x: Expr, labels: Expr, target: Expr) -> Expr:
    shifted = x - E.call("amax", x)
    own = E.call("sum", E.where(E.call("eq", labels, target), shifted, 0))
    return E.call("log", E.call("sum", E.call("exp", shifted))) - own


def _surprise_backward(dy: Expr, x: Expr, labels: Expr, target: Expr) -> Expr:
    weights = E.call("exp", x - E.call("amax", x))
    return dy * (weights * (1 / E.call("sum", weights)) - E.call("eq", labels, target).to(x.dtype))


_cross_entropy_backward = formula("cross_entropy_backward", _surprise_backward, ROWS)
_cross_entropy = formula(
    "cross_entropy",
    _surprise,
    REDUCTION,
    x=lambda g, x, labels, target, axes: _cross_entropy_backward(g, x, labels, target, axes),
)


def _from_logits(input: Tensor, classes: Tensor, axis: int) -> Tensor:
    """One kernel each way, with no array of log-probabilities between them."""
    labels = P.iota(with_size((1,) * input.ndim, axis, input.shape[axis]), input.device)
    return _cross_entropy(input, labels, P.gather(labels, classes, axis), (axis,), True)  # The gather checks them.


def _from_log_probabilities(input: Tensor, classes: Tensor, axis: int) -> Tensor:
    return -input.gather(axis, classes)


def _class_losses(
    measure: Callable[..., Tensor], input: Tensor, target: Tensor, weight: Tensor | None, ignore_index: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Each sample's weighted loss for its class, the weight itself, and whether the sample counts."""
    axis = _class_axis(floating_only(input), weight)
    if target.dtype not in (dtypes.int64, dtypes.uint8):
        raise DTypeError(f"class indices must be wb.int64, not {target.dtype}; call .long()")
    target = target.reshape(()) if not axis and target.shape == (1,) else target
    if target.shape != (expected := input.shape[:axis] + input.shape[axis + 1 :]):
        raise ShapeError(
            f"scores of shape {list(input.shape)} need targets of {list(expected)}, not {list(target.shape)}"
        )
    target = cast(target, dtypes.int64)
    counted = target != ignore_index
    classes = P.where(counted, target, 0)
    try:
        losses = P.where(counted, measure(widened(input), classes.unsqueeze(axis), axis - input.ndim).squeeze(axis), 0)
    except IndexingError as error:
        raise IndexingError(f"a target is not one of the {input.shape[axis]} classes: {error.args[0]}") from None
    if weight is None:
        return losses, counted, counted
    weights = P.where(counted, widened(weight.detach())[classes], 0)  # As in PyTorch, they are constants.
    return losses * weights, weights, counted


@functional
def nll_loss(
    input: Tensor, target: Tensor, weight: Tensor | None = None, size_average: Flag = None, ignore_index: int = -100,
    reduce: Flag = None, reduction: str = "mean",
) -> Tensor:  # fmt: skip
    """Minus the log-probability of each target class. Classes lie on axis 1."""
    losses, weights, _ = _class_losses(_from_log_probabilities, input, target, weight, ignore_index)
    return cast(reduced(losses, reduction, size_average, reduce, weights), input.dtype)


@functional
def cross_entropy(
    input: Tensor, target: Tensor, weight: Tensor | None = None, size_average: Flag = None, ignore_index: int = -100,
    reduce: Flag = None, reduction: str = "mean", label_smoothing: float = 0.0,
) -> Tensor:  # fmt: skip
    """The cross entropy of `softmax(input)` against class indices or probabilities. Classes lie on axis 1."""
    if not 0 <= label_smoothing <= 1:
        raise ArgumentError(f"label_smoothing must be from 0 to 1, got {label_smoothing}")
    axis = _class_axis(floating_only(input), weight)
    spread, weights = label_smoothing / max(1, input.shape[axis]), None
    across = None if weight is None else weight.reshape(-1, *[1] * (input.ndim - 2))
    if target.is_floating_point() and target.shape == input.shape:
        target = widened(target) * (1 - label_smoothing) + spread if label_smoothing else target
        losses = -weighted(log_softmax(widened(input), axis) * target, across).sum(axis)
    else:
        measure = _from_logits if input.numel() else _from_log_probabilities
        losses, weights, counted = _class_losses(measure, input, target, weight, ignore_index)
        if label_smoothing:
            everywhere = weighted(log_softmax(widened(input), axis), across).sum(axis)
            losses = losses * (1 - label_smoothing) - P.where(counted, everywhere, 0) * spread
    return cast(reduced(losses, reduction, size_average, reduce, weights), input.dtype)


@functional
@rounded_once
def multi_margin_loss(
    input: Tensor, target: Tensor, p: int = 1, margin: float = 1.0, weight: Tensor | None = None,
    size_average: Flag = None, reduce: Flag = None, reduction: str = "mean",
) -> Tensor:  # fmt: skip
    """The hinge loss of a support vector machine: how far the target's score falls short of leading each other's."""
    if p not in (1, 2) or input.ndim > 2:
        raise ArgumentError("p must be 1 or 2, and the input a row of scores or a batch of them")
    scores = input.reshape(input.shape[0] if input.ndim == 2 else 1, input.shape[-1] if input.ndim else 1)
    if weight is not None and weight.numel() != scores.shape[1]:
        raise ShapeError(f"the weight needs one element for each of the {scores.shape[1]} classes")
    classes = target.reshape(scores.shape[0], 1)
    shortfall = ((margin - scores.gather(1, classes) + scores).relu() ** p).scatter(1, classes, 0).mean(1)
    loss = weighted(shortfall, None if weight is None else weight.detach().reshape(-1)[classes[:, 0]])
    return reduced(loss.view(target.shape), reduction, size_average, reduce)


@functional
@rounded_once
def ctc_loss(
    log_probs: Tensor, targets: Tensor, input_lengths: Any, target_lengths: Any, blank: int = 0,
    reduction: str = "mean", zero_infinity: bool = False,
) -> Tensor:  # fmt: skip
    """Minus the log-probability of the targets, summed over their alignments to steps `[time, batch, classes]`."""
    if log_probs.ndim not in (2, 3):
        raise ShapeError("log_probs must have the shape [time, batch, classes], or [time, classes]")
    steps = log_probs if log_probs.ndim == 3 else log_probs.unsqueeze(1)
    durations, lengths = (as_tensor(x, dtypes.int64, steps.device).reshape(-1) for x in (input_lengths, target_lengths))
    if not len(durations) == len(lengths) == steps.shape[1]:
        raise ShapeError(f"input_lengths and target_lengths need one element for each of {steps.shape[1]} samples")
    check((durations >= 0) & (durations <= len(steps)), "an input length is negative, or longer than log_probs")
    check((lengths >= 0) & (lengths <= targets.shape[-1]), "a target length is negative, or longer than the targets")
    if targets.ndim == 1:  # One target after another.
        check(lengths.sum() <= len(targets), "the target lengths add up to more than there are targets")
        places = (lengths.cumsum(0) - lengths)[:, None] + arange(int(lengths.max()), device=steps.device)
        targets = targets[places.clamp(max=len(targets) - 1)]
    targets = targets.long().masked_fill(arange(targets.shape[1], device=steps.device) >= lengths[:, None], blank)
    # The states are the labels with a blank before, between and after them. A finite floor keeps gradients finite.
    states = pad(stack([targets.new_full(targets.shape, blank), targets], 2).flatten(1), (0, 1), value=blank)
    may_skip, floor = states != pad(states, (2, 0), value=blank)[:, :-2], dtypes.finfo(steps.dtype).min / 4
    paths = pad(steps.new_zeros(len(states), 1), (0, states.shape[1] - 1), value=floor)
    for time, emitted in enumerate(steps.gather(2, states.expand(len(steps), -1, -1)).unbind()):
        earlier = pad(paths, (2, 0), value=floor)
        arriving = stack([paths, earlier[:, 1:-1], earlier[:, :-2].where(may_skip, floor)]).logsumexp(0)
        paths = (arriving + emitted).clamp(min=floor).where(durations[:, None] > time, paths)
    loss = -pad(paths, (1, 0), value=floor).gather(1, stack([2 * lengths, 2 * lengths + 1], 1)).logsumexp(1)
    loss = loss.masked_fill(loss > -floor / 2, 0 if zero_infinity else math.inf)
    loss = loss / lengths.clamp(min=1) if reduction == "mean" else loss
    return reduced(loss if log_probs.ndim == 3 else loss.squeeze(0), reduction)


@functional
@rounded_once
def multilabel_margin_loss(
    input: Tensor, target: Tensor, size_average: Flag = None, reduce: Flag = None, reduction: str = "mean"
) -> Tensor:
    """How far each target class falls short of leading each other class by 1. A row of targets ends at its first -1."""
    if input.ndim > 2 or input.shape != target.shape:
        raise ShapeError(f"scores {list(input.shape)} and targets {list(target.shape)} need one shape, of 1 or 2 axes")
    scores, classes = (x.reshape(-1, input.shape[-1] if input.ndim else 1) for x in (input, target))
    check((classes >= -1) & (classes < scores.shape[1]), "a target is neither a class nor -1")
    listed, classes = (classes < 0).cumsum(1) == 0, classes.clamp(min=0)
    is_other = classes.new_zeros(classes.shape).scatter_add(1, classes, listed.long()) == 0
    # With the other classes in order, those that a target fails to lead are the last few.
    bars, others = scores.gather(1, classes).double() - 1, scores.double().where(is_other, -math.inf).sort(1).values
    counts = scores.shape[1] - searchsorted(others, bars, right=True)
    tops = pad(others.flip(1).cumsum(1), (1, 0)).gather(1, counts)
    shortfalls = P.where(listed & ((counts > 0) | bars.isnan()), tops - counts * bars, 0)
    loss = (shortfalls.sum(1) / scores.shape[1]).to(scores.dtype)
    return reduced(loss.view(input.shape[:-1]), reduction, size_average, reduce)


@functional
def linear_cross_entropy(
    input: Tensor, linear_weight: Tensor, target: Tensor, *, linear_bias: Tensor | None = None,
    weight: Tensor | None = None, reduction: str = "mean", ignore_index: int | None = None,
    label_smoothing: float = 0.0, options: Any = None,
) -> Tensor:  # fmt: skip
    """`cross_entropy` of a linear layer's scores. `options` say how PyTorch splits the work, and change no result."""
    classes = linear_weight.shape[:-1]
    if input.ndim not in (1, 2) or not classes or (linear_bias is not None and linear_bias.shape != classes):
        raise ShapeError("the input needs 1 or 2 axes, the weight at least 2, and the bias all but the weight's last")
    bias = None if linear_bias is None else linear_bias.flatten()
    scores = linear(input, linear_weight.flatten(0, -2), bias).unflatten(-1, classes)
    if ignore_index is not None and target.shape == scores.shape:
        raise ArgumentError("ignore_index is for class indices, and the target holds probabilities")
    ignored = -100 if ignore_index is None else ignore_index
    return cross_entropy(scores, target, weight, None, ignored, None, reduction, label_smoothing)
