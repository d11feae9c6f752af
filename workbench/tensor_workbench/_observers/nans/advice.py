"""Why a NaN or an infinity came about, and the usual cure."""

from __future__ import annotations

import cmath
import sys
from collections.abc import Sequence
from types import FrameType
from typing import Any, NamedTuple

from .values import Step

# A pole, such as log(0), is an exact infinity. An overflow has lost a finite value.
OVERFLOW, POLE, OTHER = range(3)

ALREADY_THERE = (
    "It was already in {holder}, first at index {index}, and no recorded operator put it there. "
    "Check {origin}, or record the code that made that tensor."
)
UNSELECTED = (
    "This is the unselected-branch trap. `{selector}` at {where} did not select this element, so it sends a gradient "
    "of 0. But the derivative of `{name}` is not finite there, and 0 times that is NaN. "
    "Make the branch's input safe too, as in `where(ok, f(where(ok, x, 1)), 0)`."
)
ON_PURPOSE = "A value that was put there on purpose, as in a mask, was not masked out, and reached the result."
COMPILED = "It was born inside this compiled function. Call the function uncompiled to find the operator."
_DOMAINS = {
    "log": "The logarithm is NaN below 0 and -inf at 0. Clamp its input, or use `log_softmax` or `logsigmoid`.",
    "sqrt": "The square root is NaN below 0. Rounding can take a variance or a distance there: clamp it at 0.",
    "rsqrt": "The inverse square root is NaN below 0 and infinite at 0. Add a small epsilon to its input.",
    "acos": "It is defined only from -1 to 1, and rounding can overstep that. Clamp its input.",
    "kl_div": "Its target must hold probabilities. If it holds their logarithms, pass `log_target=True`.",
}
_SAME = {"log2": "log", "log10": "log", "log1p": "log", "logit": "log", "xlogy": "log", "asin": "acos", "atanh": "acos"}
_DIVIDES = frozenset({"div", "reciprocal", "floor_divide", "remainder", "fmod", "addcdiv"})
_HALF = ("float16", "complex32")


class Facts(NamedTuple):
    """What is known of a birth. `numbers` are the inputs at the bad index, and `sizes` their numbers of elements."""

    step: Step
    value: str
    numbers: Sequence[Any]
    sizes: Sequence[int]
    dtype: str
    losses: Sequence[float]  # The least so far and the latest, if there have been several.


def is_running(prefix: str) -> bool:
    """Whether a method of the class with this name is on the stack."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and not frame.f_code.co_qualname.startswith(f"{prefix}."):
        frame = frame.f_back
    return frame is not None


def _optimizer_options() -> dict[str, Any]:
    """Those of the optimizer whose step is running, if one is."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if frame.f_code.co_name == "step" and (groups := getattr(frame.f_locals.get("self"), "param_groups", None)):
            return groups[0]
        frame = frame.f_back
    return {}


def _of_an_infinity(primitive: str, numbers: Sequence[Any]) -> str:
    if "softmax" not in primitive and "attention" not in primitive:
        return "Arithmetic on an infinity, such as inf - inf, 0 × inf or inf / inf, is NaN."
    if all(number.real < 0 for number in numbers if cmath.isinf(number)):
        return "Every score of this row is -inf, so softmax computes 0 / 0. Leave one position of it unmasked."
    return "Softmax subtracts the row's largest score, and inf - inf is NaN."


def _of_a_forward_nan(facts: Facts) -> str | None:
    """The reductions that divide by a count."""
    name, is_zero = facts.step.name, 0 in facts.numbers or facts.step.primitive not in _DIVIDES
    is_mean = (name == "mean" or name.endswith("_loss")) and not name.startswith("nll_loss")
    if 0 in facts.sizes or (is_mean and facts.step.primitive in _DIVIDES and not any(facts.numbers)):
        return "The mean of no elements is 0 / 0. A mask or a slice has selected nothing: skip such a batch."
    if name.startswith(("nll_loss", "cross_entropy")) and is_zero:
        return (
            "Every label of this batch is ignored (`ignore_index`) or has weight 0, so the mean loss is 0 / 0. "
            "Skip such batches, or sum the loss and divide by at least 1."
        )
    if name in ("var", "std", "var_mean", "std_mean") and is_zero:
        return "A variance needs more elements than its correction, so that of one element is 0 / 0."
    return None


def _of_an_overflow(facts: Facts) -> str:
    primitive, dtype = facts.step.primitive, facts.dtype
    start = "A step inside it was" if facts.value == "nan" else "The result is"
    if facts.losses and facts.losses[1] > 1000 * facts.losses[0] > 0:
        least, latest = facts.losses
        cure = f"The loss had grown from {least:.3g} to {latest:.3g}, so training diverged: lower the learning rate"
    elif "exp" in primitive:
        cure = "Subtract the maximum first, as `softmax` and `logsumexp` do, or clamp its input"
    elif dtype in _HALF:
        cure = "Its largest value is 65504. Do this step in float32 or bfloat16, or scale its inputs down"
    elif facts.losses:
        cure = "If the weights have grown since training began, lower the learning rate. Otherwise scale the inputs"
    else:
        cure = "Scale the inputs down"
    return f"{start} too large for {dtype}. {cure}."


def explain(facts: Facts) -> tuple[int, str]:
    """The kind of cause, and the advice."""
    step, value, numbers = facts[:3]
    primitive = step.primitive
    if primitive == "compiled":
        return OTHER, COMPILED
    if any(cmath.isinf(number) for number in numbers):
        return OTHER, _of_an_infinity(primitive, numbers)
    domain = _DOMAINS.get(step.name) if step.name == "kl_div" else _DOMAINS.get(_SAME.get(primitive, primitive))
    is_pole = 0 in numbers and (primitive in _DIVIDES or primitive == "pow")
    if step.backward and (is_pole or domain or not all(map(cmath.isfinite, numbers))):
        return POLE, (
            f"The derivative of `{step.name}` is not finite at this input, though its value may be; the figures are "
            f"those of its `{primitive}` step. Keep the input away from that point, for example with a small epsilon."
        )
    eps = _optimizer_options().get("eps")
    if isinstance(eps, float) and facts.dtype in _HALF and eps < 6e-8 and (is_pole or value == "nan"):
        return OTHER, (
            f"The optimizer's `eps` of {eps:g} rounds to 0 in float16, as do small squared gradients, so its divisor "
            "is 0 and the update 0 / 0 or infinite. Keep the parameters in float32 and use autocast, or set `eps=1e-4`."
        )
    if value == "nan" and not step.backward and (counted := _of_a_forward_nan(facts)):
        return OTHER, counted
    if domain:
        return POLE, domain
    if primitive in _DIVIDES and is_pole:
        lost = " In float16, an epsilon below 6e-8 is itself 0." * (facts.dtype in _HALF)
        what = "0 / 0 is NaN" if value == "nan" else "The divisor is 0"
        return POLE, f"{what}. Add a small epsilon to the divisor.{lost}"
    if primitive == "pow" and (value == "nan" or is_pole):
        return POLE, "A negative base has no real fractional power, and 0 has no negative one."
    if "ctc" in step.name:
        return POLE, "A target is too long for its input, so it has no alignment. Pass `zero_infinity=True`."
    if value == "nan" and max(map(abs, numbers), default=0) < (100 if facts.dtype in _HALF else 1e15):
        return OTHER, f"These inputs are outside the domain of `{primitive}`."
    return OVERFLOW, _of_an_overflow(facts)
