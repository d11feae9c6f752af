"""Losses of one value against another. `size_average` and `reduce` are the older spelling of `reduction`."""

from __future__ import annotations

import math
from collections.abc import Callable

from tensor_workbench_kernels import expr as E

from ... import _primitives as P
from ..._base.errors import ArgumentError, ShapeError, warn
from ..._core.layout import broadcast
from ..._core.tensor import Operand, Tensor
from ..._primitives.formula import formula
from ..checks import check
from ..promotion import floating_only, rounded_once
from ..registry import functional
from .activations import logsigmoid
from .distances import pairwise_distance

Flag = bool | None


def reduction_of(reduction: str, size_average: Flag, reduce: Flag) -> str:
    if size_average is None and reduce is None:
        return reduction
    return "none" if reduce is False else "sum" if size_average is False else "mean"


def reduced(
    loss: Tensor, reduction: str, size_average: Flag = None, reduce: Flag = None, weights: Tensor | None = None
) -> Tensor:
    """A mean divides by the sum of `weights` if there are any."""
    reduction = reduction_of(reduction, size_average, reduce)
    if reduction == "mean":
        return loss.mean() if weights is None else loss.sum() / weights.expand(loss.shape).sum()
    if reduction not in ("sum", "none"):
        raise ArgumentError(f"reduction must be 'mean', 'sum' or 'none', not {reduction!r}")
    return loss.sum() if reduction == "sum" else loss


def weighted(loss: Tensor, weight: Tensor | None) -> Tensor:
    return loss if weight is None else loss * fitting(weight, loss, "a weight")


def fitting(x: Tensor, like: Tensor, name: str) -> Tensor:
    """`x`, which may broadcast to `like` but not enlarge it: that would pair each sample with every other."""
    if broadcast(x._data.shape, like._data.shape) != like._data.shape:
        raise ShapeError(f"{name} of shape {list(x.shape)} does not fit shape {list(like.shape)}")
    return x


def _same_rank(*tensors: Tensor) -> None:
    if len({x.ndim for x in tensors}) > 1:
        raise ShapeError(f"shapes {' and '.join(str(list(x.shape)) for x in tensors)} must have one rank")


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
@rounded_once
def mse_loss(
    input: Tensor, target: Tensor, size_average: Flag = None, reduce: Flag = None, reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:  # fmt: skip
    """The squared error."""
    return reduced(weighted(_difference(input, target).square(), weight), reduction, size_average, reduce, weight)


@functional
@rounded_once
def l1_loss(
    input: Tensor, target: Tensor, size_average: Flag = None, reduce: Flag = None, reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:  # fmt: skip
    """The absolute error."""
    return reduced(weighted(_difference(input, target).abs(), weight), reduction, size_average, reduce, weight)


_huber = formula(
    "huber",
    lambda x, delta: E.where(E.call("abs", x) < delta, 0.5 * x * x, delta * (E.call("abs", x) - 0.5 * delta)),
    x=lambda g, x, delta: g * x.clamp(-delta, delta),
)


@functional
@rounded_once
def huber_loss(
    input: Tensor, target: Tensor, reduction: str = "mean", delta: float = 1.0, weight: Tensor | None = None
) -> Tensor:
    """Half the squared error up to `delta`, and a straight line beyond."""
    if delta <= 0:
        raise ArgumentError(f"delta must be positive, got {delta}")
    return reduced(weighted(_huber(floating_only(_difference(input, target)), delta), weight), reduction)


@functional
@rounded_once
def smooth_l1_loss(
    input: Tensor, target: Tensor, size_average: Flag = None, reduce: Flag = None, reduction: str = "mean",
    beta: float = 1.0,
) -> Tensor:  # fmt: skip
    """The absolute error, rounded off within `beta` of zero."""
    loss = huber_loss(input, target, "none", beta) / beta if beta else _difference(input, target).abs()
    return reduced(loss, reduction, size_average, reduce)


@functional
@rounded_once
def kl_div(
    input: Tensor, target: Tensor, size_average: Flag = None, reduce: Flag = None, reduction: str = "mean",
    log_target: bool = False,
) -> Tensor:  # fmt: skip
    """The divergence of log-probabilities from a target distribution. The reduction "batchmean" gives the true one."""
    loss = (
        target.exp() * (target - input) if log_target else target * (target.masked_fill(target == 0, 1).log() - input)
    )
    if reduction_of(reduction, size_average, reduce) == "batchmean":
        return loss.sum() / (input.shape[0] if input.ndim else 1)
    return reduced(loss, reduction, size_average, reduce)


_binary_cross_entropy = formula(
    "binary_cross_entropy",
    lambda x, y: (y - 1) * E.call("maximum", E.call("log1p", -x), -100) - y * E.call("maximum", E.call("log", x), -100),
    x=lambda g, x, y: g * (x - y) / (x * (1 - x)).clamp(min=1e-12),
    y=lambda g, x: g * ((-x).log1p() - x.log()),
)


@functional
@rounded_once
def binary_cross_entropy(
    input: Tensor, target: Tensor, weight: Tensor | None = None, size_average: Flag = None, reduce: Flag = None,
    reduction: str = "mean",
) -> Tensor:  # fmt: skip
    """The cross entropy of probabilities against yes-or-no targets. Each logarithm stops at -100."""
    _same_shape(input, target)
    check((input >= 0) & (input <= 1), "the input must be between 0 and 1; for logits, use the loss with_logits")
    check((target >= 0) & (target <= 1), "the target must be between 0 and 1")
    return reduced(
        weighted(_binary_cross_entropy(floating_only(input), target), weight), reduction, size_average, reduce
    )


@functional
@rounded_once
def binary_cross_entropy_with_logits(
    input: Tensor, target: Tensor, weight: Tensor | None = None, size_average: Flag = None, reduce: Flag = None,
    reduction: str = "mean", pos_weight: Tensor | None = None,
) -> Tensor:  # fmt: skip
    """The cross entropy of `sigmoid(input)` against yes-or-no targets, without overflow."""
    _same_shape(input, target)
    scale = None if pos_weight is None else (pos_weight - 1) * target + 1
    loss = (1 - target) * input - weighted(logsigmoid(input), scale)
    return reduced(weighted(loss, weight), reduction, size_average, reduce)


@functional
@rounded_once
def margin_ranking_loss(
    input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0, size_average: Flag = None, reduce: Flag = None,
    reduction: str = "mean",
) -> Tensor:  # fmt: skip
    """How far `input1` falls short of leading `input2` by the margin, or of trailing it where the target is -1."""
    _same_rank(input1, input2, target)
    return reduced((margin - target * (input1 - input2)).clamp(min=0), reduction, size_average, reduce)


@functional
@rounded_once
def cosine_embedding_loss(
    input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0, size_average: Flag = None, reduce: Flag = None,
    reduction: str = "mean",
) -> Tensor:  # fmt: skip
    """`1 - cosine` where the target is 1, and the cosine's excess over the margin where it is -1."""
    if target.ndim > 1 or not input1.ndim == input2.ndim == target.ndim + 1:
        raise ShapeError("expected two matrices and a vector of targets, or two vectors and one target")
    cosine = (input1 * input2).sum(-1) / math.prod(((x * x).sum(-1) + 1e-12).sqrt() for x in (input1, input2))
    loss = P.where(target == 1, 1 - cosine, P.where(target == -1, (cosine - margin).clamp(min=0), 0))
    return reduced(loss, reduction, size_average, reduce)


@functional
@rounded_once
def triplet_margin_loss(
    anchor: Tensor, positive: Tensor, negative: Tensor, margin: float = 1.0, p: float = 2, eps: float = 1e-6,
    swap: bool = False, size_average: Flag = None, reduce: Flag = None, reduction: str = "mean",
) -> Tensor:  # fmt: skip
    """How far the negative falls short of being a margin further from the anchor than the positive is."""
    _same_rank(anchor, positive, negative)
    if margin <= 0:
        raise ArgumentError(f"margin must be positive, not {margin}")
    far = pairwise_distance(anchor, negative, p, eps)
    far = far.minimum(pairwise_distance(positive, negative, p, eps)) if swap else far
    return reduced(
        (margin + pairwise_distance(anchor, positive, p, eps) - far).clamp(min=0), reduction, size_average, reduce
    )


@functional
@rounded_once
def hinge_embedding_loss(
    input: Tensor, target: Tensor, margin: float = 1.0, size_average: Flag = None, reduce: Flag = None,
    reduction: str = "mean",
) -> Tensor:  # fmt: skip
    """A distance where the target is 1, and its shortfall from the margin where it is -1."""
    loss = P.where(target != -1, input, 0) + P.where(target != 1, (margin - input).clamp(min=0), 0)
    return reduced(loss, reduction, size_average, reduce)


@functional
@rounded_once
def soft_margin_loss(
    input: Tensor, target: Tensor, size_average: Flag = None, reduce: Flag = None, reduction: str = "mean"
) -> Tensor:
    """The logistic loss, for targets of 1 and -1."""
    return reduced(-logsigmoid(input * fitting(target, input, "a target")), reduction, size_average, reduce)


@functional
@rounded_once
def multilabel_soft_margin_loss(
    input: Tensor, target: Tensor, weight: Tensor | None = None, size_average: Flag = None, reduce: Flag = None,
    reduction: str = "mean",
) -> Tensor:  # fmt: skip
    """The logistic loss for targets of 1 and 0, averaged over each sample's labels."""
    loss = weighted((1 - target) * input - logsigmoid(input), weight)
    return reduced(loss.mean(-1), reduction, size_average, reduce)


@functional
@rounded_once
def gaussian_nll_loss(
    input: Tensor, target: Tensor, var: Operand, full: bool = False, eps: float = 1e-6, reduction: str = "mean"
) -> Tensor:
    """Minus the log-likelihood of the targets under normal distributions with means `input`."""
    spread = var if isinstance(var, Tensor) else input.new_full((), var)
    check(spread >= 0, "a variance must not be negative")
    spread = spread.unsqueeze(-1) if spread.shape == input.shape[:-1] != input.shape else spread
    if spread.ndim:
        _same_rank(input, fitting(spread, input, "a variance"))
    spread = spread + (eps - spread.detach()).clamp(min=0)  # The gradient does not see the floor.
    loss = (spread.log() + (input - target).square() / spread) / 2
    return reduced(loss + math.log(math.tau) / 2 if full else loss, reduction)


@functional
@rounded_once
def poisson_nll_loss(
    input: Tensor, target: Tensor, log_input: bool = True, full: bool = False, size_average: Flag = None,
    eps: float = 1e-8, reduce: Flag = None, reduction: str = "mean",
) -> Tensor:  # fmt: skip
    """Minus the log-likelihood of counts. `full` adds Stirling's approximation of the term that has no `input`."""
    loss = input.exp() - target * input if log_input else input - target * (input + eps).log()
    if full:
        stirling = target * target.log() - target + (math.tau * target).log() / 2
        loss = loss + stirling.masked_fill(target <= 1, 0)
    return reduced(loss, reduction, size_average, reduce)


def triplet_margin_with_distance_loss(
    anchor: Tensor, positive: Tensor, negative: Tensor, *, distance_function: Callable[..., Tensor] | None = None,
    margin: float = 1.0, swap: bool = False, reduction: str = "mean",
) -> Tensor:  # fmt: skip
    """`triplet_margin_loss` with any distance."""
    if margin <= 0 or not anchor.ndim == positive.ndim == negative.ndim:
        raise ArgumentError("the margin must be positive, and the three tensors have the same number of dimensions")
    distance = distance_function or pairwise_distance
    far = distance(anchor, negative).minimum(distance(positive, negative)) if swap else distance(anchor, negative)
    return reduced((margin + distance(anchor, positive) - far).clamp(min=0), reduction)
