"""Why a NaN or an infinity came about, and the usual cure."""

from __future__ import annotations

import cmath
from collections.abc import Sequence
from typing import Any

ALREADY_THERE = (
    "It was already in the input `{name}`, first at index {index}, and no recorded operator put it there. "
    "Check the data, or record the code that made that tensor."
)
UNSELECTED = (
    "This is the unselected-branch trap. `{selector}` at {where} did not select this element, so it sends a gradient "
    "of 0. But the derivative of `{name}` is not finite there, and 0 times that is NaN. "
    "Make the branch's input safe too, as in `where(ok, f(where(ok, x, 1)), 0)`."
)
_DOMAINS = {
    "log": "The logarithm is NaN below 0 and -inf at 0. Clamp its input, or use `log_softmax` or `logsigmoid`.",
    "sqrt": "The square root is NaN below 0. Rounding can take a variance or a distance there: clamp it at 0.",
    "rsqrt": "The inverse square root is NaN below 0 and infinite at 0. Add a small epsilon to its input.",
    "acos": "It is defined only from -1 to 1, and rounding can overstep that. Clamp its input.",
    "var": "A variance needs more elements than its correction.",
    "mean": "The mean of no elements is 0 / 0.",
}
_SAME = {"log2": "log", "log10": "log", "log1p": "log", "asin": "acos", "atanh": "acos", "std": "var"}


def explain(name: str, primitive: str, backward: bool, value: str, numbers: Sequence[Any], dtype: str) -> str:
    if primitive == "compiled":
        return "It was born inside this compiled function. Call the function uncompiled to find the operator."
    infinite = any(cmath.isinf(number) for number in numbers)
    if value != "nan" and (infinite or not numbers):
        return "An infinity that was put there on purpose, as in a mask, was not masked out, and reached the result."
    if infinite and ("softmax" in primitive or "attention" in primitive):
        if all(number.real < 0 for number in numbers if cmath.isinf(number)):
            return "Every score of this row is -inf, so softmax computes 0 / 0. Leave one position of it unmasked."
        return "Softmax subtracts the row's largest score, and inf - inf is NaN."
    if backward and (infinite or 0 in numbers or any(cmath.isnan(number) for number in numbers)):
        return (
            f"The derivative of `{name}` is not finite at this input, though its value may be; the figures are those "
            f"of its `{primitive}` step. Keep the input away from that point, for example with a small epsilon."
        )
    if infinite:
        return "Arithmetic on an infinity, such as inf - inf, 0 × inf or inf / inf, is NaN."
    if domain := _DOMAINS.get(_SAME.get(primitive, primitive)):
        return domain
    if primitive in ("div", "reciprocal", "floor_divide", "remainder", "fmod") and 0 in numbers:
        return f"{'0 / 0 is NaN' if value == 'nan' else 'The divisor is 0'}. Add a small epsilon to the divisor."
    if primitive == "pow" and (value == "nan" or 0 in numbers):
        return "A negative base has no real fractional power, and 0 has no negative one."
    if value == "nan":
        return f"These inputs are outside the domain of `{primitive}`, or a step inside it overflowed."
    cure = "Subtract the maximum first, as `softmax` and `logsumexp` do" if "exp" in primitive else "Scale the inputs"
    return f"The result is too large for {dtype}. {cure}, or if it grew over many steps, lower the learning rate."
