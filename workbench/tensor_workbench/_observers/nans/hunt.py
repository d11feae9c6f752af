"""Follows NaNs and infinities from operator to operator, given only arrays, so that it serves any tensor library.

An operator whose result is not finite either passes on what an input carried, or is a birth. Births that lead
nowhere, such as a mask's infinities that softmax turns into zeros, are passed over.
"""

from __future__ import annotations

import math
import weakref
from collections.abc import Hashable, Sequence
from contextlib import suppress
from typing import Any

from ..._base import kinds
from ..._base.events import Recorder
from . import advice, births
from .births import SELECTS, Birth, Path
from .values import GRADIENT, Reader, Step, Value, held

_LONGEST_PATH = 300
_ALWAYS_SKIPPED = 20  # Steps, by which a scaler has gone from its first scale to less than 1.
# These cannot make a NaN or an infinity, so one in their target was there before, as in memory from `empty`.
_MOVES = frozenset({"copy", "store", "index_put", "index_copy", "index_fill", "scatter", "masked_scatter", *SELECTS})
_ORIGINS = {
    "parameter": "its initialisation and what was loaded",
    "buffer": "what was loaded",
    "gradient": "the last pass",
}


def _is_exact_write(inputs: Sequence[Value], output: Value) -> bool:
    tensors = [value for value in inputs if value.key is not None]
    return any(value.key == output.key for value in tensors) and all(value.dtype == output.dtype for value in tensors)


class Hunt:
    """A library calls `is_quiet` for each operator, and `observe` unless that has dealt with it."""

    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self.readers: list[Reader] = []
        self.births: dict[Hashable, Birth] = {}
        self.unseen: set[str] = set()  # Kinds of tensor that could not be read.
        # By memory: the birth that spoiled it, and the way from there. An entry counts only while the values are bad.
        self.carriers: dict[Hashable, tuple[Birth, Path]] = {}
        # By memory, during a backward pass: the gradients, each with the `where` that put zeros in it, if any.
        self.gradients: dict[Hashable, Step | None] = {}
        self.passes = 0  # The backward passes that have ended.
        self.in_pass = False
        self.seed: Hashable = None  # The last tensor of ones, which a backward pass may start from.
        self.scalar = math.nan  # The last scalar computed with gradients, which at a backward pass is the loss.
        self._watched: dict[Hashable, weakref.ref[Any]] = {}
        self._freed: list[Hashable] = []
        self._losses: list[float] = []
        self._of_this_step: list[Birth] = []
        self._skipped_steps: set[int] = set()

    def cross(self) -> None:
        """A backward pass has begun or ended."""
        self.in_pass = not self.in_pass
        self.passes += not self.in_pass
        self.gradients = {self.seed: None} if self.in_pass else {}
        if self.in_pass and math.isfinite(loss := abs(self.scalar)):
            self._losses = [min([loss, *self._losses[:1]]), loss]
        self._of_this_step = [birth for birth in self._of_this_step if birth.data["passes"] >= self.passes - 1]

    def is_quiet(self, inputs: Sequence[Hashable], outputs: Sequence[Hashable]) -> bool:
        """Take note of an operator with finite results, given its values' keys, unless it needs a closer look."""
        if self._freed:
            self._forget_the_freed()
        carriers, gradients = self.carriers, self.gradients
        if carriers:
            if not carriers.keys().isdisjoint(inputs):
                return False
            for key in outputs:
                carriers.pop(key, None)
        if gradients:
            self._derive(inputs, outputs, None)
        return True

    def _derive(self, inputs: Sequence[Hashable], outputs: Sequence[Hashable], selector: Step | None) -> Step | None:
        gradients, is_gradient = self.gradients, selector is not None
        for key in inputs:
            if key in gradients:
                is_gradient, selector = True, selector or gradients[key]
        for key in outputs:
            if is_gradient:
                gradients[key] = selector
            else:
                gradients.pop(key, None)
        return selector

    def observe(self, step: Step, inputs: Sequence[Value], outputs: Sequence[Value], extras: int = 0) -> None:
        """Take note of one operator. Its last `extras` outputs are only for its backward, and may be infinite."""
        self._forget_the_freed()
        for position, value in enumerate(inputs if step.backward else ()):
            if value.key in self.gradients or value.name.startswith("grad"):
                value.name = GRADIENT
            elif value.key is not None and "backward" not in step.primitive:
                value.name = "the divisor" if position and step.primitive == "div" else "a saved value"
        selects = step if step.backward and step.name in SELECTS else None
        keys = [value.key for value in inputs], [value.key for value in outputs]
        selector = self._derive(*keys, selects) if self.in_pass else None
        # An in-place operator has overwritten these, so their values say nothing, unless they were known to be bad.
        for value in inputs:
            value.overwritten = value.key in keys[1]
        readable = [value for value in inputs if not value.overwritten or value.key in self.carriers]
        spoiled = False
        for position, output in enumerate(outputs):
            if not output.is_bad:
                if output.key not in keys[0]:
                    self.carriers.pop(output.key, None)
            elif position < len(outputs) - extras or spoiled:
                spoiled = True
                self._spoil(step, inputs, readable, output, selector)
            else:
                self._carry(output, self._given(step, output, is_constant=True), ())
        if spoiled and not self.in_pass and self.passes not in self._skipped_steps and advice.is_running("GradScaler"):
            self._scaler_skips()
        for value in inputs if outputs and not spoiled else ():
            if value.key in self.carriers and (value.is_bad or value.overwritten):
                self.carriers[value.key][0].note_absorbed(step, value)

    def _scaler_skips(self) -> None:
        overflows = [birth for birth in self._of_this_step if birth.cause == advice.OVERFLOW and birth.step.backward]
        if overflows and self.passes:
            self._skipped_steps.add(self.passes)
            for birth in overflows:
                birth.handled = not len(self._skipped_steps) == self.passes >= _ALWAYS_SKIPPED

    def _spoil(
        self, step: Step, inputs: Sequence[Value], readable: list[Value], output: Value, selector: Step | None
    ) -> None:
        bad = [value for value in readable if value.is_bad]
        if not bad and step.primitive in _MOVES and _is_exact_write(inputs, output):
            return
        for value in bad:
            if value.key is not None and value.key not in self.carriers:
                self._carry(value, self._given(step, value, is_constant=not value.array.ndim), ())
        carried = [
            (*(self.carriers[v.key] if v.key is not None else (self._given(step, output, is_constant=True), ())), v)
            for v in bad
        ]
        carried.sort(key=lambda entry: entry[0].deliberate)

        def is_passed_on(birth: Birth, source: Value) -> bool:
            if source.overwritten and output.has_nan:
                return birth.data["value"] == "nan" or birth.becomes is not None
            return source.has_nan or not output.has_nan

        # What `where` hid in the forward pass is born anew when the backward pass digs it up.
        hidden = [b for b, *_ in carried if step.backward and not (b.step.backward or b.reached) and b.was_left_out]
        live = [entry for entry in carried if not any(entry[0] is birth for birth in hidden)]
        for birth, path, source in live:
            if is_passed_on(birth, source):
                reached = output.array.size == 1 and (source.array.size > 1 or not birth.deliberate)
                return self._extend(birth, path, step, output, reached)
        if not inputs and step.primitive != "compiled":
            return self._extend(self._given(step, output, is_constant=True), (), step, output, False)
        birth = self._born(step, inputs, output, hidden[0].absorbed_by if hidden else selector)
        for earlier in hidden[:1]:
            earlier.dug_up = True
            if earlier.step.span.site == step.span.site:  # The forward input says more than the NaN that was saved.
                birth.data["inputs"], birth.data["index"] = earlier.data["inputs"], earlier.data["index"]
        is_masking = "softmax" in step.primitive or "attention" in step.primitive
        for earlier, path, _ in live[:1]:
            if not earlier.deliberate or (earlier.data["given"] and not is_masking):
                # An infinity that becomes a NaN is the cause, and the NaN goes on in its name.
                earlier.becomes = earlier.becomes or (step, birth.data["explanation"])
                return self._extend(earlier, path, step, output, True)
            origin = earlier.step
            birth.data["explanation"] += f" The infinity comes from `{origin.name}`, {origin.location}."
        self._extend(self._kept(birth), (), step, output, output.array.size == 1)

    def _carry(self, value: Value, birth: Birth, path: Path) -> None:
        """Its key may soon name other memory, which came from outside with bad values of its own."""
        key = value.key
        if key not in self._watched:
            with suppress(TypeError):  # Memory that was borrowed from `bytes`.
                self._watched[key] = weakref.ref(value.memory(), lambda _: self._freed.append(key))
        self.carriers[key] = birth, path

    def _forget_the_freed(self) -> None:
        while self._freed:
            self.carriers.pop(key := self._freed.pop(), None)
            del self._watched[key]

    def _extend(self, birth: Birth, path: Path, step: Step, output: Value, reached: bool) -> None:
        entry = (f"backward of {step.name}" if step.backward else step.name, step.span.site)
        if not path and birth.step is not step:
            path = ((birth.step.name, birth.step.span.site),)
        if path[-1:] != (entry,) and len(path) < _LONGEST_PATH:
            path = (*path, entry)
        self._carry(output, birth, path)
        birth.absorbed_by = None
        if not birth.path_is_whole:
            birth.path = path
            birth.path_is_whole = reached and output.array.size == 1
        if reached and not birth.reached:
            birth.reached = True
            self._kept(birth)

    def _kept(self, birth: Birth) -> Birth:
        """The birth to go on with. A loop repeats itself, and the first time that mattered says it all."""
        step, data = birth.step, birth.data
        key = (*step.identity, step.primitive, data["value"], data["given"], birth.deliberate)
        earlier = self.births.get(key)
        if earlier is not None and earlier.matters:
            return earlier
        if earlier is not None or len(self.births) < 100 * births.MOST_BIRTHS:
            self.births.pop(key, None)
            self.births[key] = birth
            self._of_this_step += [birth] if birth.cause == advice.OVERFLOW else []
        return birth

    def _facts(self, step: Step, value: Value) -> kinds.Nan:
        worst, index = value.worst()
        # Outside any layer and with no gradients, it is the update that follows a pass.
        is_update = self.passes and not (self.in_pass or step.tracked or step.span.layer)
        return {
            "value": worst,
            "index": list(index),
            "inputs": [],
            "phase": "backward" if step.backward else "forward",
            "passes": self.passes,
            "step": self.passes + (not is_update),
            "given": False,
        }

    def _holder(self, value: Value, data: kinds.Nan) -> str | None:
        """Name the parameter or buffer that is this value's memory, with its own index, and tell what it is."""
        for role, holder in held(self.recorder.layers, self.readers):
            if holder.key == value.key and holder.is_bad:
                data["holder"], data["holder_index"] = holder.name, list(holder.worst()[1])
                return role
        return None

    def _given(self, step: Step, value: Value, is_constant: bool) -> Birth:
        """For a bad value that no recorded operator computed."""
        data = self._facts(step, value)
        if is_constant:
            data["explanation"] = advice.ON_PURPOSE
            return Birth(step, data, deliberate=True)
        role = self._holder(value, data)
        holder = (
            f"the {role} `{data['holder']}`"
            if role
            else value.name
            if " " in value.name
            else f"the input `{value.name}`"
        )
        index, origin = data.get("holder_index", data["index"]), _ORIGINS.get(role or "", "the data")
        data["given"], data["explanation"] = (
            True,
            advice.ALREADY_THERE.format(holder=holder, index=index, origin=origin),
        )
        data["inputs"] = [{"name": data.get("holder", value.name), "value": data["value"]}]
        # An infinity from outside is most often a mask, which counts only once it does harm.
        birth = Birth(step, data, deliberate=not value.has_nan and role != "parameter")
        return birth if birth.deliberate else self._kept(birth)

    def _born(self, step: Step, inputs: Sequence[Value], output: Value, selector: Step | None) -> Birth:
        data = self._facts(step, output)
        seen = [(item.name, *births.value_at(item, output, tuple(data["index"]), step)) for item in inputs]
        data["inputs"] = [{"name": name, "value": text} for name, _, text in seen]
        numbers = [number for _, number, _ in seen if number is not None]
        if selector and data["value"] == "nan" and any(number == 0 or number != number for number in numbers):
            data["explanation"] = advice.UNSELECTED.format(
                selector=selector.name, where=selector.location, name=step.name
            )
            return Birth(step, data)
        sizes, losses = [item.array.size for item in inputs], self._losses if self.passes else []
        facts = advice.Facts(step, data["value"], numbers, sizes, output.dtype, losses)
        cause, data["explanation"] = advice.explain(facts)
        if any(item.key == output.key for item in inputs) or step.primitive.endswith("batch_norm"):
            self._holder(output, data)
        return Birth(step, data, cause)

    def finish(self) -> list[str]:
        """Emit what was found, and return notes on the rest."""
        found = list(self.births.values())
        births.report(found, self.recorder)
        if not any(birth.matters for birth in found):
            self._look_at_the_models()
        notes = births.passed_over(found)
        if skipped := len(self._skipped_steps):
            notes.append(f"Gradients overflowed in {skipped:,} of {self.passes:,} steps, which the GradScaler skipped.")
        return notes

    def _look_at_the_models(self) -> None:
        """A bad weight that no operator happened to pass on is still there."""
        for role, value in held(self.recorder.layers, self.readers):
            may_be_a_mask = role == "buffer" and "running" not in value.name
            if role != "gradient" and (value.has_nan if may_be_a_mask else value.is_bad):
                worst, index = value.worst()
                why = advice.ALREADY_THERE.format(
                    holder=f"the {role} `{value.name}`", index=list(index), origin=_ORIGINS[role]
                )
                data: kinds.Nan = {"value": worst, "given": True, "holder": value.name, "holder_index": list(index)}
                return self.recorder.instant(kinds.NAN, "", data | {"explanation": why})
