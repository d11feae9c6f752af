"""The record of where a NaN or an infinity first appeared, and of what became of it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._base import kinds
from ..._base.events import Recorder
from ..._base.location import Location, Site, locate
from . import advice
from .values import Step, Value, first

MOST_BIRTHS = 50
# These leave a value out on purpose.
SELECTS = frozenset({"where", "masked_fill", "nan_to_num", "nansum", "nanmean", "nanmedian", "fill", "zero"})
_GATES = frozenset({"relu_backward", "threshold_backward", "hardtanh_backward"})  # They select, and do not multiply.
_LIMITS = ("clamp", "clip", "max", "min", "relu", "threshold", "tanh", "sigmoid", "tril", "triu")
_PICKS = ("gather", "index", "masked_select", "embedding", "nll_loss")
_MIXES = ("matmul", "mm", "conv", "attention", "gather", "index", "scatter", "compiled", "norm")

Path = tuple[tuple[str, Site | Location | None], ...]


@dataclass
class Birth:
    step: Step
    data: kinds.Nan
    cause: int = advice.OTHER
    deliberate: bool = False  # It is a constant, such as a mask's.
    path: Path = ()
    reached: bool = False  # It got into a scalar, such as the loss, or made a NaN.
    path_is_whole: bool = False
    absorbed_by: Step | None = None
    dug_up: bool = False  # It was left out, but the backward pass read it.
    handled: bool = False  # A gradient scaler skipped the step.
    becomes: tuple[Step, str] | None = None

    @property
    def was_left_out(self) -> bool:
        return self.absorbed_by is not None and _leaves_out(self.absorbed_by)

    @property
    def is_harmless(self) -> bool:
        """Whether what took it in gives the right result for it. An overflow that arithmetic swallows is an error."""
        if (end := self.absorbed_by) is None:
            return False
        if self.was_left_out or end.identity == self.step.identity:
            return True
        if self.data["value"] == "nan" and not self.data["given"]:
            return False
        if self.cause != advice.OVERFLOW or any(word in end.primitive for word in _LIMITS):
            return True
        return self.step.primitive == "exp" and end.primitive in ("div", "reciprocal")  # As in 1 / (1 + exp(-x)).

    @property
    def matters(self) -> bool:
        return not self.handled and (self.reached or not (self.deliberate or self.is_harmless))

    def note_absorbed(self, step: Step, value: Value) -> None:
        """An operator has read it and given finite results."""
        is_picked_around = any(word in step.primitive for word in _PICKS) and self.cause == advice.OVERFLOW
        if not is_picked_around and (self.step.backward or not step.backward):
            self.absorbed_by = step
            if value.array.size == 1 and _leaves_out(step):  # As in `where(count > 0, total / count, 0)`.
                self.reached = self.path_is_whole = False


def _leaves_out(step: Step) -> bool:
    return step.primitive in SELECTS | _GATES or step.name in SELECTS


def value_at(item: Value, output: Value, index: tuple[int, ...], step: Step) -> tuple[Any, str]:
    """The input's value at the bad index, or where its elements mix, its most extreme one."""
    if item.overwritten:
        return None, "(overwritten)"
    array, shape = item.array, output.array.shape
    if not array.size:
        return None, "(empty)"
    pairs = zip(array.shape[::-1], shape[::-1], strict=False)
    aligned = array.ndim <= len(shape) and all(n in (1, m) for n, m in pairs)
    if array.size == 1 or (aligned and not any(word in step.primitive for word in _MIXES)):
        number = array.item() if array.size == 1 else np.broadcast_to(array, shape)[index].item()
        return number, f"{number:.6g}"
    at = first(np.isnan(array) if item.has_nan else np.abs(array))
    return array[at].item(), f"{array[at].item():.6g} (its most extreme, at {list(at)})"


def report(births: Sequence[Birth], recorder: Recorder) -> None:
    """Emit an event for each birth that matters. Those that ended in a finite value come last."""
    mattering = sorted(
        (birth for birth in births if birth.matters), key=lambda b: bool(b.absorbed_by and not b.reached)
    )
    for birth in mattering[:MOST_BIRTHS]:
        data = birth.data.copy()
        if birth.becomes:
            step, why = birth.becomes
            operator = f"{'the backward of ' * step.backward}`{step.name}`"
            data["explanation"] += f" It became a NaN in {operator}, {step.location}. {why}"
        elif (end := birth.absorbed_by) and not birth.reached:
            data["explanation"] += f" `{end.name}`, {end.location}, made a finite value of it, which may be wrong."
        places = [(name, locate(site)) for name, site in birth.path[1:]]
        data["path"] = [{"name": name, "location": place and place.as_data()} for name, place in places]
        if layer := birth.step.span.layer:
            data["layer_class"] = layer.layer.kind
        recorder.instant(kinds.NAN, birth.step.name, data, birth.step.span.site)
        event, born = recorder.spans[-1], birth.step.span
        event.parent, event.layer, event.site = born, born.layer, born.site


def passed_over(births: Iterable[Birth]) -> list[str]:
    notes: dict[str, None] = {}
    for birth in births:
        born, end = birth.step, birth.absorbed_by
        told = birth.matters or born.backward or birth.deliberate or birth.dug_up
        if end and not told and end.identity != born.identity:
            what = f"the {birth.data['value']} of `{born.name}`, {born.location}"
            notes[f"Passed over {what}, which `{end.name}` kept out of the result."] = None
    return list(notes)[:5]
