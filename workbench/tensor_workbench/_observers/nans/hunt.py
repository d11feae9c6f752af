"""Follows NaNs and infinities from operator to operator, given only arrays, so that it serves any tensor library.

An operator whose result is not finite either passes on what an input carried, or is a birth. Births that lead
nowhere, such as a mask's infinities that softmax turns into zeros, are passed over.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ..._base import kinds
from ..._base.events import Data, Recorder, Span
from ..._base.location import Location, Site, locate
from . import advice

_MOST_BIRTHS = 50
_LONGEST_PATH = 300
_REMEMBERED = 50_000
_SELECTS = frozenset({"where", "masked_fill", "nan_to_num"})
_MIXES = ("matmul", "mm", "conv", "attention", "gather", "index", "scatter", "compiled")


class Value(NamedTuple):
    """An argument or a result. `key` names its memory, and is None for a number."""

    name: str
    array: np.ndarray
    key: Hashable = None


class Step(NamedTuple):
    """`name` is the operator as the user called it, in backward too, and `primitive` is what is computing."""

    name: str
    primitive: str
    site: Site | Location | None
    backward: bool
    span: Span

    @property
    def location(self) -> Location | None:
        return self.site if isinstance(self.site, Location) else locate(self.site)


Path = tuple[tuple[str, Any], ...]


@dataclass
class Birth:
    step: Step
    data: Data
    deliberate: bool
    path: Path = ()
    reached: bool = False  # It got into a scalar, such as the loss, or made a NaN.
    path_is_whole: bool = False
    absorbed_by: Step | None = None
    dug_up: bool = False  # It was absorbed, but the backward pass read it.
    becomes: Birth | None = None

    @property
    def matters(self) -> bool:
        return self.reached or not (self.deliberate or self.absorbed_by)


def _is_finite(array: np.ndarray) -> bool:
    return bool(np.isfinite(array).all())


def _first(mask: np.ndarray) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(mask.argmax(), mask.shape)))


@dataclass
class Hunt:
    births: dict[Hashable, Birth] = field(default_factory=dict)
    # By memory: the birth that spoiled it, and the way from there. An entry counts only while the values are bad.
    carriers: dict[Hashable, tuple[Birth, Path]] = field(default_factory=dict)
    # By memory: the `where` whose backward put zeros in it, or in what it was computed from.
    zeroed: dict[Hashable, Step] = field(default_factory=dict)

    passes: int = 0  # The backward passes that have ended.
    in_backward: bool = False

    def alias(self, source: Hashable, view: Hashable) -> None:
        for table in (self.carriers, self.zeroed):
            if source in table:
                table[view] = table[source]  # type: ignore[assignment]

    def observe(self, step: Step, inputs: Sequence[Value], outputs: Sequence[Value]) -> None:
        """Take note of one operator, given its floating-point values."""
        selector = None
        self.passes += self.in_backward and not step.backward
        self.in_backward = step.backward
        if step.backward:
            known = (self.zeroed[value.key] for value in inputs if value.key in self.zeroed)
            selector = step if step.name in _SELECTS else next(known, None)
        spoiled = False
        for output in outputs:
            if not _is_finite(output.array):
                spoiled = True
                self._spoil(step, inputs, output, selector)
            if selector:
                self.zeroed[output.key] = selector
            else:
                self.zeroed.pop(output.key, None)
        if outputs and not spoiled:
            self._absorb(step, inputs, {output.key for output in outputs})
        for table in (self.carriers, self.zeroed):
            if len(table) > _REMEMBERED:
                for key in list(table)[: _REMEMBERED // 2]:
                    del table[key]

    def _absorb(self, step: Step, inputs: Sequence[Value], written: set[Hashable]) -> None:
        for value in inputs:
            mended_in_place = value.key in written and (step.primitive in _SELECTS or "clamp" in step.primitive)
            if value.key in self.carriers and (mended_in_place or not _is_finite(value.array)):
                birth = self.carriers[value.key][0]
                picks = any(word in step.primitive for word in ("gather", "index"))
                if step.primitive in _SELECTS or not (picks or birth.data["value"] == "nan"):
                    birth.absorbed_by = step

    def _spoil(self, step: Step, inputs: Sequence[Value], output: Value, selector: Step | None) -> None:
        is_nan = bool(np.isnan(output.array).any())
        # An in-place operator has overwritten that input, so its values say nothing.
        readable = [value for value in inputs if value.key != output.key or value.key in self.carriers]
        bad = [value for value in readable if not _is_finite(value.array)]
        sources = [value for value in bad if not is_nan or np.isnan(value.array).any()]
        carried = [(*self.carriers[value.key], value) for value in sources if value.key in self.carriers]
        if is_nan:
            carried = [entry for entry in carried if entry[2].key != output.key or entry[0].data["value"] == "nan"]
            sources = [v for v in sources if v.key != output.key]
        # What `where` hid in the forward pass is born anew when the backward pass digs it up.
        live = [entry for entry in carried if not (step.backward and self._is_hidden(entry[0]))]
        if live:
            birth, path, source = min(live, key=lambda entry: entry[0].deliberate)
            return self._extend(birth, path, step, output, reached=output.array.size == 1 < source.array.size)
        given = [value for value in sources if value.key not in self.carriers]
        deliberate = not inputs or (bool(given) and (not is_nan or given[0].key is None or not given[0].array.ndim))
        selector = carried[0][0].absorbed_by if carried else selector
        birth = self._birth(step, inputs, output, given[0] if given else None, deliberate, selector)
        if carried and not birth.path:  # The forward input says more than the NaN that was saved for backward.
            hidden = carried[0][0]
            birth.data |= {key: hidden.data[key] for key in ("inputs", "index") if hidden.step.site == step.site}
            hidden.dug_up = True
        self._extend(birth, (), step, output, reached=bool(given) and output.array.size == 1 < given[0].array.size)
        for value in bad:
            earlier, path = self.carriers.get(value.key, (birth, ()))
            if earlier is not birth and not earlier.deliberate and not self._is_hidden(earlier):
                # An overflow that becomes a NaN is the cause, and the NaN goes on in its name.
                earlier.becomes = earlier.becomes or birth
                birth.deliberate, birth.reached = True, False
                self._extend(earlier, path, step, output, reached=True)
                break

    @staticmethod
    def _is_hidden(birth: Birth) -> bool:
        return not birth.reached and not birth.step.backward and birth.absorbed_by is not None

    def _extend(self, birth: Birth, path: Path, step: Step, output: Value, reached: bool) -> None:
        entry = (f"backward of {step.name}" if step.backward else step.name, step.site)
        if path[-1:] != (entry,) and len(path) < _LONGEST_PATH:
            path = (*path, entry)
        self.carriers[output.key] = birth, path
        birth.absorbed_by = None
        if not birth.path_is_whole:
            birth.path = path
            birth.path_is_whole = reached and output.array.size == 1
        birth.reached |= reached

    def _birth(
        self, step: Step, inputs: Sequence[Value], output: Value, given: Value | None, deliberate: bool, selector: Any
    ) -> Birth:
        array = output.array
        nans = np.isnan(array)
        index = _first(nans if nans.any() else np.isinf(array))
        value = "nan" if nans.any() else "-inf" if np.real(array[index]) < 0 else "inf"
        key = (step.name, step.primitive, step.site, step.backward, value, deliberate)
        if key in self.births:  # A loop repeats itself; the first time says it all.
            return self.births[key]
        seen = {
            "gradient" if item.key in self.zeroed else item.name: _value_at(item, output, index, step)
            for item in inputs
        }
        numbers = [number for number, _ in seen.values() if number is not None]
        if given and given.key is not None and not deliberate:
            at = list(_first(np.isnan(given.array)))
            why = advice.ALREADY_THERE.format(name=given.name, index=at)
        elif selector and value == "nan" and any(number == 0 or number != number for number in numbers):
            why = advice.UNSELECTED.format(selector=selector.name, where=selector.location, name=step.name)
        else:
            why = advice.explain(step.name, step.primitive, step.backward, value, numbers, str(array.dtype))
        data = {
            "value": value,
            "index": list(index),
            "inputs": [{"name": name, "value": text} for name, (_, text) in seen.items()],
            "phase": "backward" if step.backward else "forward",
            "explanation": why,
            "passes": self.passes,
            "given": bool(given and given.key is not None and not deliberate),
        }
        birth = Birth(step, data, deliberate)
        if len(self.births) < 100 * _MOST_BIRTHS:
            self.births[key] = birth
        return birth

    def report(self, recorder: Recorder) -> list[str]:
        """Emit an event for each birth that matters, and return notes on those passed over."""
        notes: dict[str, None] = {}
        for birth in [birth for birth in self.births.values() if birth.matters][:_MOST_BIRTHS]:
            data: Any = dict(birth.data)
            if birth.becomes:
                step, why = birth.becomes.step, birth.becomes.data["explanation"]
                data["explanation"] += f" It became a NaN in `{step.name}`, {step.location}. {why}"
            places = [(name, birth.step._replace(site=site).location) for name, site in birth.path[1:]]
            data["path"] = [{"name": name, "location": place and place._asdict()} for name, place in places]
            recorder.instant(kinds.NAN, birth.step.name, data, birth.step.site)
            recorder.spans[-1].parent = birth.step.span
        for birth in self.births.values():
            born, end = birth.step, birth.absorbed_by
            told = birth.matters or born.backward or birth.deliberate or birth.dug_up
            if end and not told and (end.name, end.site) != (born.name, born.site):
                what = f"the {birth.data['value']} of `{born.name}`, {born.location}"
                notes[f"Passed over {what}, which `{end.name}` kept out of the result."] = None
        return list(notes)[:5]


def _value_at(item: Value, output: Value, index: tuple[int, ...], step: Step) -> tuple[Any, str]:
    """The input's value at the bad index, or where its elements mix, its most extreme one."""
    array, shape = item.array, output.array.shape
    if item.key == output.key:
        return None, "(overwritten)"
    if not array.size:
        return None, "(empty)"
    aligned = array.ndim <= len(shape) and all(
        n in (1, m) for n, m in zip(array.shape[::-1], shape[::-1], strict=False)
    )
    if aligned and not any(word in step.primitive for word in _MIXES):
        number = np.broadcast_to(array, shape)[index].item()
        return number, f"{number:.6g}"
    at = _first(np.isnan(array) if np.isnan(array).any() else np.abs(array))
    return array[at].item(), f"{array[at].item():.6g} (its most extreme, at {list(at)})"
