"""Losses. `size_average` and `reduce` are the older spelling of `reduction`."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from tensor_workbench_kernels import expr as E
from tensor_workbench_kernels.expr import Expr

from .. import _primitives as P
from .._base import dtypes
from .._base.errors import ArgumentError, DTypeError, IndexingError, ShapeError, warn
from .._core.layout import with_size
from .._core.tensor import Operand, Tensor
from .._primitives.formula import REDUCTION, ROWS, formula
from .convert import as_tensor
from .creation import arange
from .nn_activations import logsigmoid
from .nn_norms import cosine_similarity, pairwise_distance
from .nn_padding import pad
from .promotion import cast, checked, floating_only
from .reduce import log_softmax
from .registry import functional
from .shape import stack

Flag = bool | None


def reduction_of(reduction: str, size_average: Flag, reduce: Flag) -> str:
    if size_average is None and reduce is None:
        return reduction
    return "none" if reduce is False else "sum" if size_average is False else "mean"


def _reduce(
    loss: Tensor, reduction: str, size_average: Flag = None, reduce: Flag = None, weights: Tensor | None = None
) -> Tensor:
    """A mean divides by the sum of `weights` if there are any."""
    reduction = reduction_of(reduction, size_average, reduce)
    if reduction == "mean":
        return loss.mean() if weights is None else loss.sum() / weights.sum()
    if reduction not in ("sum", "none"):
        raise ArgumentError(f"reduction must be 'mean', 'sum' or 'none', not {reduction!r}")
    return loss.sum() if reduction == "sum" else loss


def _weighted(loss: Tensor, weight: Tensor | None) -> Tensor:
    return loss if weight is None else loss * weight


def _difference(input: Tensor, target: Tensor) -> Tensor:
    difference = input - target
    if input.shape != target.shape:
        warn(
            f"the input {list(input.shape)} and the target {list(target.shape)} broadcast to {list(difference.shape)}, "
            "which is seldom meant. Give them one shape."
        )
    return difference


def _same_shape(input: Tensor, target: Tensor) -> None:
    if input.shape != target.shape:
        raise ShapeError(f"the input {list(input.shape)} and the target {list(target.shape)} must have one shape")


@functional
def mse_loss(
    input: Tensor, target: Tensor, size_average: Flag = None, reduce: Flag = None, reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:  # fmt: skip
    """The squared error."""
    return _reduce(_weighted(_difference(input, target).square(), weight), reduction, size_average, reduce, weight)


@functional
def l1_loss(
    input: Tensor, target: Tensor, size_average: Flag = None, reduce: Flag = None, reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:  # fmt: skip
    """The absolute error."""
    return _reduce(_weighted(_difference(input, target).abs(), weight), reduction, size_average, reduce, weight)


_huber = formula(
    "huber",
    lambda x, delta: E.where(E.call("abs", x) < delta, 0.5 * x * x, delta * (E.call("abs", x) - 0.5 * delta)),
    x=lambda g, x, delta: g * x.clamp(-delta, delta),
)


@functional
def huber_loss(
    input: Tensor, target: Tensor, reduction: str = "mean", delta: float = 1.0, weight: Tensor | None = None
) -> Tensor:
    """Half the squared error up to `delta`, and a straight line beyond."""
    if delta <= 0:
        raise ArgumentError(f"delta must be positive, got {delta}")
    return _reduce(_weighted(_huber(floating_only(_difference(input, target)), delta), weight), reduction)


@functional
def smooth_l1_loss(
    input: Tensor, target: Tensor, size_average: Flag = None, reduce: Flag = None, reduction: str = "mean",
    beta: float = 1.0,
) -> Tensor:  # fmt: skip
    """The absolute error, rounded off within `beta` of zero."""
    loss = huber_loss(input, target, "none", beta) / beta if beta else _difference(input, target).abs()
    return _reduce(loss, reduction, size_average, reduce)


@functional
def kl_div(
    input: Tensor, target: Tensor, size_average: Flag = None, reduce: Flag = None, reduction: str = "mean",
    log_target: bool = False,
) -> Tensor:  # fmt: skip
    """The divergence of log-probabilities from a target distribution. The reduction "batchmean" gives the true one."""
    loss = (
        target.exp() * (target - input) if log_target else target * (target.masked_fill(target == 0, 1).log() - input)
    )
    if reduction == "batchmean":
        return loss.sum() / (len(input) if input.ndim else 1)
    return _reduce(loss, reduction, size_average, reduce)


_binary_cross_entropy = formula(
    "binary_cross_entropy",
    lambda x, y: (y - 1) * E.call("maximum", E.call("log1p", -x), -100) - y * E.call("maximum", E.call("log", x), -100),
    x=lambda g, x, y: g * (x - y) / (x * (1 - x)).clamp(min=1e-12),
    y=lambda g, x: g * ((-x).log1p() - x.log()),
)


@functional
def binary_cross_entropy(
    input: Tensor, target: Tensor, weight: Tensor | None = None, size_average: Flag = None, reduce: Flag = None,
    reduction: str = "mean",
) -> Tensor:  # fmt: skip
    """The cross entropy of probabilities against yes-or-no targets. Each logarithm stops at -100."""
    _same_shape(input, target)
    return _reduce(
        _weighted(_binary_cross_entropy(floating_only(input), target), weight), reduction, size_average, reduce
    )


@functional
def binary_cross_entropy_with_logits(
    input: Tensor, target: Tensor, weight: Tensor | None = None, size_average: Flag = None, reduce: Flag = None,
    reduction: str = "mean", pos_weight: Tensor | None = None,
) -> Tensor:  # fmt: skip
    """The cross entropy of `sigmoid(input)` against yes-or-no targets, without overflow."""
    _same_shape(input, target)
    scale = None if pos_weight is None else (pos_weight - 1) * target + 1
    loss = (1 - target) * input - _weighted(logsigmoid(input), scale)
    return _reduce(_weighted(loss, weight), reduction, size_average, reduce)


def _wide(input: Tensor) -> Tensor:
    return cast(input, dtypes.for_computing(input.dtype))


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
        losses = P.where(counted, measure(_wide(input), classes.unsqueeze(axis), axis - input.ndim).squeeze(axis), 0)
    except IndexingError as error:
        raise IndexingError(f"a target is not one of the {input.shape[axis]} classes: {error.args[0]}") from None
    if weight is None:
        return losses, counted, counted
    weights = P.where(counted, weight.detach()[classes], 0)  # As in PyTorch, they are constants.
    return losses * weights, weights, counted


@functional
def nll_loss(
    input: Tensor, target: Tensor, weight: Tensor | None = None, size_average: Flag = None, ignore_index: int = -100,
    reduce: Flag = None, reduction: str = "mean",
) -> Tensor:  # fmt: skip
    """Minus the log-probability of each target class. Classes lie on axis 1."""
    losses, weights, _ = _class_losses(_from_log_probabilities, input, target, weight, ignore_index)
    return cast(_reduce(losses, reduction, size_average, reduce, weights), input.dtype)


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
        target = target * (1 - label_smoothing) + spread if label_smoothing else target
        losses = -_weighted(log_softmax(_wide(input), axis) * target, across).sum(axis)
    else:
        measure = _from_logits if input.numel() else _from_log_probabilities
        losses, weights, counted = _class_losses(measure, input, target, weight, ignore_index)
        if label_smoothing:
            everywhere = _weighted(log_softmax(_wide(input), axis), across).sum(axis)
            losses = losses * (1 - label_smoothing) - P.where(counted, everywhere, 0) * spread
    return cast(_reduce(losses, reduction, size_average, reduce, weights), input.dtype)


@functional
def margin_ranking_loss(
    input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0, size_average: Flag = None, reduce: Flag = None,
    reduction: str = "mean",
) -> Tensor:  # fmt: skip
    """How far `input1` falls short of leading `input2` by the margin, or of trailing it where the target is -1."""
    return _reduce((margin - target * (input1 - input2)).clamp(min=0), reduction, size_average, reduce)


@functional
def cosine_embedding_loss(
    input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0, size_average: Flag = None, reduce: Flag = None,
    reduction: str = "mean",
) -> Tensor:  # fmt: skip
    """`1 - cosine` where the target is 1, and the cosine's excess over the margin where it is -1."""
    cosine = cosine_similarity(input1, input2, -1)
    loss = P.where(target == 1, 1 - cosine, P.where(target == -1, (cosine - margin).clamp(min=0), 0))
    return _reduce(loss, reduction, size_average, reduce)


@functional
def triplet_margin_loss(
    anchor: Tensor, positive: Tensor, negative: Tensor, margin: float = 1.0, p: float = 2, eps: float = 1e-6,
    swap: bool = False, size_average: Flag = None, reduce: Flag = None, reduction: str = "mean",
) -> Tensor:  # fmt: skip
    """How far the negative falls short of being a margin further from the anchor than the positive is."""
    far = pairwise_distance(anchor, negative, p, eps)
    far = far.minimum(pairwise_distance(positive, negative, p, eps)) if swap else far
    return _reduce(
        (margin + pairwise_distance(anchor, positive, p, eps) - far).clamp(min=0), reduction, size_average, reduce
    )


@functional
def hinge_embedding_loss(
    input: Tensor, target: Tensor, margin: float = 1.0, size_average: Flag = None, reduce: Flag = None,
    reduction: str = "mean",
) -> Tensor:  # fmt: skip
    """A distance where the target is 1, and its shortfall from the margin where it is -1."""
    loss = P.where(target != -1, input, 0) + P.where(target != 1, (margin - input).clamp(min=0), 0)
    return _reduce(loss, reduction, size_average, reduce)


@functional
def soft_margin_loss(
    input: Tensor, target: Tensor, size_average: Flag = None, reduce: Flag = None, reduction: str = "mean"
) -> Tensor:
    """The logistic loss, for targets of 1 and -1."""
    return _reduce(-logsigmoid(input * target), reduction, size_average, reduce)


@functional
def multilabel_soft_margin_loss(
    input: Tensor, target: Tensor, weight: Tensor | None = None, size_average: Flag = None, reduce: Flag = None,
    reduction: str = "mean",
) -> Tensor:  # fmt: skip
    """The logistic loss for targets of 1 and 0, averaged over each sample's labels."""
    loss = _weighted((1 - target) * input - logsigmoid(input), weight)
    return _reduce(loss.mean(-1), reduction, size_average, reduce)


@functional
def multi_margin_loss(
    input: Tensor, target: Tensor, p: int = 1, margin: float = 1.0, weight: Tensor | None = None,
    size_average: Flag = None, reduce: Flag = None, reduction: str = "mean",
) -> Tensor:  # fmt: skip
    """The hinge loss of a support vector machine: how far the target's score falls short of leading each other's."""
    if p not in (1, 2) or input.ndim > 2:
        raise ArgumentError("p must be 1 or 2, and the input a row of scores or a batch of them")
    scores = input.reshape(len(input) if input.ndim == 2 else 1, input.shape[-1] if input.ndim else 1)
    classes = target.reshape(len(scores), 1)
    shortfall = ((margin - scores.gather(1, classes) + scores).relu() ** p).scatter(1, classes, 0).mean(1)
    loss = _weighted(shortfall, None if weight is None else weight.detach().reshape(-1)[classes[:, 0]])
    return _reduce(loss.view(target.shape), reduction, size_average, reduce)


@functional
def gaussian_nll_loss(
    input: Tensor, target: Tensor, var: Operand, full: bool = False, eps: float = 1e-6, reduction: str = "mean"
) -> Tensor:
    """Minus the log-likelihood of the targets under normal distributions with means `input`."""
    spread = var if isinstance(var, Tensor) else input.new_full((), var)
    spread = checked(spread, spread >= 0, "a variance must not be negative")
    spread = spread.unsqueeze(-1) if spread.shape == input.shape[:-1] != input.shape else spread
    spread = spread + (eps - spread.detach()).clamp(min=0)  # The gradient does not see the floor.
    loss = (spread.log() + (input - target).square() / spread) / 2
    return _reduce(loss + math.log(math.tau) / 2 if full else loss, reduction)


@functional
def poisson_nll_loss(
    input: Tensor, target: Tensor, log_input: bool = True, full: bool = False, size_average: Flag = None,
    eps: float = 1e-8, reduce: Flag = None, reduction: str = "mean",
) -> Tensor:  # fmt: skip
    """Minus the log-likelihood of counts. `full` adds Stirling's approximation of the term that has no `input`."""
    loss = input.exp() - target * input if log_input else input - target * (input + eps).log()
    if full:
        stirling = target * target.log() - target + (math.tau * target).log() / 2
        loss = loss + stirling.masked_fill(target <= 1, 0)
    return _reduce(loss, reduction, size_average, reduce)


@functional
def ctc_loss(
    log_probs: Tensor, targets: Tensor, input_lengths: Any, target_lengths: Any, blank: int = 0,
    reduction: str = "mean", zero_infinity: bool = False,
) -> Tensor:  # fmt: skip
    """Minus the log-probability of the targets, summed over their alignments to steps `[time, batch, classes]`."""
    if log_probs.ndim not in (2, 3):
        raise ShapeError("log_probs must have the shape [time, batch, classes], or [time, classes]")
    steps = log_probs if log_probs.ndim == 3 else log_probs.unsqueeze(1)
    durations, lengths = (as_tensor(x, dtypes.int64, steps.device).reshape(-1) for x in (input_lengths, target_lengths))
    durations = checked(durations, durations <= len(steps), "an input length is longer than log_probs")
    if targets.ndim == 1:  # One target after another.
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
    return _reduce(loss if log_probs.ndim == 3 else loss.squeeze(0), reduction)


@functional
def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """A new last axis with 1 at each index and 0 elsewhere. By default it is just long enough."""
    if tensor.dtype is not dtypes.int64:
        raise DTypeError(f"class indices must be wb.int64, not {tensor.dtype}; call .long()")
    num_classes = int(tensor.max()) + 1 if num_classes == -1 else num_classes
    return tensor.new_zeros((*tensor.shape, num_classes)).scatter(-1, tensor.unsqueeze(-1), 1)
