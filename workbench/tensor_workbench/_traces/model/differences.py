"""Where two runs first differ by more than rounding, from the sketches of their layers' inputs and outputs."""

from __future__ import annotations

import base64
import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ..._base.kinds import Difference
from ..recording import Recording
from .facts import SKETCHES, Sketch, SketchedCall, Where
from .tree import Tree, figure, summary

# What one layer's rounding may add to a difference. Sums of half-precision values are made in single precision.
_ROUNDING = {"float16": 3 * 2.0**-10, "bfloat16": 3 * 2.0**-7, "float32": 32 * 2.0**-23, "float64": 32 * 2.0**-23}
_IDLE = 1e-4  # The gradient of a weight that has no effect, over the largest in its layer.
_GAIN = 24  # By how much a layer may magnify the difference that it is given.


class Gap(NamedTuple):
    """How two tensors differ. `size` is their distance over their norm."""

    size: float
    centred: float  # The same over their spread, which is what a normalisation would make of it.
    rounding: float
    # The part of `size` that is a change of scale or of mean, if chance cannot explain it. Rounding has no direction.
    bias: float = 0.0
    mismatch: str = ""


def gap(a: Sketch, b: Sketch) -> Gap:
    rounding = max(_ROUNDING.get(a["dtype"], 0), _ROUNDING.get(b["dtype"], 0))
    if a["shape"] != b["shape"]:
        return Gap(1, 1, rounding, mismatch=f"the shape {a['shape']} became {b['shape']}")
    if bool(a["bad"]) != bool(b["bad"]):
        return Gap(1, 1, rounding, mismatch=f"only the run {'before' if a['bad'] else 'after'} has NaNs or infinities")
    scale = max(a["rms"], b["rms"])
    if not scale:
        return Gap(0, 0, rounding)
    first, second = (
        np.frombuffer(base64.b64decode(s["direction"]), "<f4") * np.float64(s["rms"] / scale) for s in (a, b)
    )
    bias = max(abs(a["rms"] - b["rms"]), abs(a["mean"] - b["mean"])) / scale
    size = max(float(np.linalg.norm(first - second)), bias)
    spread = math.sqrt(max(1 - (a["mean"] / scale) ** 2, 1e-6))
    # A few large elements count as few, however many small ones there are.
    elements = math.prod(a["shape"]) * (scale / max(a["largest"], b["largest"])) ** 2
    return Gap(size, size / spread, rounding, bias if bias > size * max(0.15, 3 / math.sqrt(elements)) else 0)


def _worst(gaps: Iterable[Gap]) -> float | None:
    return max((gap.size for gap in gaps), default=None)


@dataclass
class Known:
    """The differences that a computation was given."""

    size: float = 0.0
    centred: float = 0.0
    rounding: float = 0.0

    def add(self, gaps: Iterable[Gap]) -> Known:
        for found in gaps:
            self.size, self.centred = max(self.size, found.size), max(self.centred, found.centred)
            self.rounding = max(self.rounding, found.rounding)
        return self

    def allowed(self, found: Gap) -> float:
        rounding = max(self.rounding, found.rounding)
        # In half precision the differences given are large already, and mostly of the harmless kind.
        return rounding + (_GAIN if rounding < 1e-4 else _GAIN / 3) * self.centred

    def explains(self, found: Gap) -> bool:
        if found.mismatch or found.size > self.allowed(found):
            return False
        rounding = max(self.rounding, found.rounding)
        return not (found.bias and found.size > (rounding / 4 if rounding < 1e-4 else rounding) + 3 * self.centred)


@dataclass(eq=False)
class Pair:
    """One call, in both runs."""

    before: SketchedCall
    after: SketchedCall
    number: int
    children: list[Pair] = field(default_factory=list)
    inputs: dict[str, Gap] = field(default_factory=dict)
    outputs: dict[str, Gap] = field(default_factory=dict)
    weights: dict[str, Gap] = field(default_factory=dict)
    allowed: float = 0.0


class Verdict(NamedTuple):
    pair: Pair | None
    sentence: str
    location: Where = None


class Run:
    def __init__(self, trace: Recording, by_step: bool = True) -> None:
        self.tree, self.facts = Tree(trace), summary(trace, SKETCHES)
        self.tensors = self.facts["tensors"]
        # By path, step and number in that step, so that a call that only one run shows shifts no others' steps.
        self.calls: dict[tuple[str, int, int], SketchedCall] = {}
        self.numbers: dict[int, int] = {}  # By the id of a call, among all those of its layer.
        made: Counter[tuple[str, int | None]] = Counter()
        for call in self.facts["calls"]:
            in_step, in_run = (call["key"], call["step"] * by_step), (call["key"], None)
            self.calls[*in_step, made[in_step]], self.numbers[id(call)] = call, made[in_run]
            made.update((in_step, in_run))

    def first_step(self) -> list[str]:
        return [call["key"] for call in self.facts["calls"] if call["caller"] is None and not call["step"]]

    def is_compiled(self, layer: str) -> bool:
        branch = self.tree.by_name.get(layer)
        return branch is not None and (branch.facts["compiled"] or branch.facts.get("probed", False))

    def caller(self, call: SketchedCall) -> SketchedCall | None:
        return None if call["caller"] is None else self.facts["calls"][call["caller"]]


class Comparison:
    def __init__(self, before: Recording, after: Recording, where: Callable[[Where], str]) -> None:
        self.before, self.after, self._where = Run(before), Run(after), where
        if self.before.first_step() != self.after.first_step():  # They are not divided into steps alike.
            self.before, self.after = Run(before, by_step=False), Run(after, by_step=False)
        self.pairs = [
            Pair(self.before.calls[key], call, self.after.numbers[id(call)])
            for key, call in self.after.calls.items()
            if key in self.before.calls
        ]
        self._twins: dict[int, int] = {}  # Tensors of the run after, to those before.
        self._of_call = {id(pair.after): pair for pair in self.pairs}
        self.finished: list[Pair] = []  # As they returned.
        self._idle: set[tuple[str, str]] = set()
        roots: list[Pair] = []
        for pair in self.pairs:
            pair.inputs = self._gaps(pair.before["inputs"], pair.after["inputs"])
            pair.outputs = self._gaps(pair.before["outputs"], pair.after["outputs"], first_counts=True)
            pair.weights = self._gaps(pair.before["weights"], pair.after["weights"])
            self._discount_idle_weights(pair)
            caller = self._caller(pair)
            (caller.children if caller else roots).append(pair)
        earlier = Known()
        self.verdicts = [verdict for pair in roots for verdict in self._judge(pair, None, None, earlier)]
        self.gradients = self._gradient_gaps()
        self.verdict = next(iter(self.verdicts), None) or self._judge_backward()

    def _discount_idle_weights(self, pair: Pair) -> None:
        """A weight with no effect, such as the bias of attention's keys, is updated by nothing but rounding."""
        tensors = {name: self.after.tensors[index] for name, index in pair.after["weights"].items()}
        for name, found in pair.weights.items() if pair.after["updates"] else ():
            if (pair.after["key"], name) in self._idle and not found.mismatch:
                share = _norm(tensors[name]["value"]) / (max(_norm(each["value"]) for each in tensors.values()) or 1)
                pair.weights[name] = Gap(found.size * share, found.size * share, found.rounding)
        norms = {name: _norm(each["gradient"]) for name, each in tensors.items() if each["gradient"]}
        self._idle.update(
            (pair.after["key"], name) for name, norm in norms.items() if norm < _IDLE * max(norms.values())
        )

    def _caller(self, pair: Pair) -> Pair | None:
        call = self.after.caller(pair.after)
        while call is not None and id(call) not in self._of_call:
            call = self.after.caller(call)
        return self._of_call.get(id(call))

    def _gaps(self, before: dict[str, int], after: dict[str, int], first_counts: bool = False) -> dict[str, Gap]:
        """A port may pass a tensor by name instead of by position, so one with no namesake is matched by its shape."""
        gaps, spare = {}, {key: index for key, index in before.items() if key not in after}
        for position, (key, index) in enumerate(after.items()):
            value = self.after.tensors[index]["value"]
            alike = (k for k, i in spare.items() if self.before.tensors[i]["value"]["shape"] == value["shape"])
            twin = before.get(key, spare.pop(next(alike, ""), None) if key not in before else None)
            if twin is None and first_counts and position == 0:
                twin = next(iter(before.values()), None)
            if twin is not None:
                self._twins.setdefault(index, twin)
                gaps[key] = gap(self.before.tensors[twin]["value"], value)
        return gaps

    def label(self, pair: Pair) -> str:
        label = self.after.tree.by_name[pair.after["layer"]].label
        return f"call {pair.number + 1} of {label}" if pair.number else label

    def _judge(self, pair: Pair, caller: Pair | None, previous: Pair | None, known: Known) -> Iterator[Verdict]:
        """What rounding does not explain in a call. `known` is what its caller has seen, and gains its outputs."""
        label, location = self.label(pair), pair.after["location"]
        for found in pair.inputs.values():
            if known.explains(found):
                continue
            by = found.mismatch or f"they differ by {figure(found.size)}"
            if caller is not None:
                after = f"between `{previous.after['layer']}` and" if previous else "before"
                yield Verdict(
                    caller,
                    f"The runs first differ in the own code of {self.label(caller)}, {after} `{pair.after['layer']}`, "
                    f"{self._where(location)}: its tensors agree until then, and there {by}.{self._hints(caller)}",
                    location,
                )
            else:
                yield Verdict(pair, f"The runs first differ in the inputs given to {label}: {by}.", location)
        for name, found in pair.weights.items():
            if pair.after["updates"] and (pair.after["key"], name) in self._idle and not found.mismatch:
                continue
            # Once an optimizer has stepped, weights inherit the gradients' rounding.
            if found.mismatch or found.size > (found.rounding if not pair.after["updates"] else self._drift(found)):
                by = found.mismatch or f"it differs by {figure(found.size)}"
                cause = ", after the optimizer's step," if pair.after["updates"] else ""
                yield Verdict(pair, f"The runs first differ{cause} in the `{name}` of {label}: {by}.", location)
        inside = Known().add(pair.inputs.values())
        given = inside.size
        inside.add(found._replace(centred=found.size) for found in pair.weights.values())
        last = None
        for child in pair.children:
            yield from self._judge(child, pair, last, inside)
            last = child
        for found in pair.outputs.values():
            pair.allowed = max(pair.allowed, inside.allowed(found))
            # Where a setting has changed, even a difference as small as rounding has its explanation.
            if not inside.explains(found) or (found.size > 4 * inside.size and self.changed_settings(pair, True)):
                by = found.mismatch or f"its outputs differ by {figure(found.size)}"
                if last is None:
                    agree = f"agree to {figure(given)}" if given else "are the same"
                    sentence = f"The runs first differ in {label}: its inputs {agree}, but {by}."
                else:
                    sentence = (
                        f"The runs first differ in the own code of {label}, after `{last.after['layer']}`: "
                        f"its tensors agree until then, but {by}."
                    )
                yield Verdict(pair, sentence + self._hints(pair), location)
        known.add([*pair.inputs.values(), *pair.outputs.values()])
        known.rounding = max(known.rounding, inside.rounding)
        self.finished.append(pair)

    @staticmethod
    def _drift(found: Gap) -> float:
        """Adam turns the rounding in a gradient that should be zero into whole steps."""
        return max(found.rounding, 1e-3)

    def changed_settings(self, pair: Pair, numbers_only: bool = False) -> list[str]:
        """Libraries write sizes in different ways, but not numbers such as an epsilon."""
        value = r"-?\d+\.\d*(?:e-?\d+)?|\de-?\d+" if numbers_only else r"\([^)]*\)|[^,]+"
        was, now = (
            dict(re.findall(rf"(\w+)=({value})", run.tree.by_name[call["layer"]].facts["settings"]))
            for run, call in ((self.before, pair.before), (self.after, pair.after))
        )
        return [f"`{key}` went from {was[key]} to {now[key]}" for key in was if now.get(key, was[key]) != was[key]]

    def _hints(self, pair: Pair) -> str:
        """What the two runs say of themselves that could be the cause."""
        runs = ((self.before, pair.before), (self.after, pair.after))
        old, new = (run.tree.by_name[call["layer"]].facts for run, call in runs)
        hints = [f"it was a {old['type']} before"] if old["type"] != new["type"] else self.changed_settings(pair)[:3]
        if not hints and pair.before["training"] != pair.after["training"]:
            hints.append(f"it was in training mode only {'before' if pair.before['training'] else 'after'}")
        if not hints and (pair.before["random"] or pair.after["random"]):
            hints.append("it draws random numbers, so call `eval()`, or seed both runs alike in one library")
        for (run, call), other, when in zip(runs, (self.after, self.before), ("before", "after"), strict=True):
            alone = [c["layer"] for key, c in run.calls.items() if key not in other.calls and run.caller(c) is call]
            if alone and other.is_compiled(call["layer"]):
                hints.append(f"compiled code hides the layers in it, such as `{alone[0]}`, so the cause may lie there")
            elif alone:
                hints.append(f"`{alone[0]}` ran only {when}")
        was, now = (run.is_compiled(call["layer"]) for run, call in runs)
        if was != now and not hints:
            hints.append(f"it ran compiled only {'before' if was else 'after'}")
        text = "; ".join(hints)
        return f" {text[:1].upper()}{text[1:]}." if text else ""

    def _gradient_gaps(self) -> dict[int, Gap]:
        gaps = {}
        for index, twin in self._twins.items():
            old, new = self.before.tensors[twin]["gradient"], self.after.tensors[index]["gradient"]
            if old and new:
                gaps[index] = gap(old, new)
        # The gradient of a bias that has no effect is nothing but rounding, so each is weighed against its neighbours.
        for pair in self.pairs:
            norms = {i: _norm(self.after.tensors[i]["gradient"]) for i in pair.after["weights"].values() if i in gaps}
            for index, norm in norms.items() if any(norms.values()) else ():
                if 0 < norm < max(norms.values()) and not gaps[index].mismatch:
                    size = gaps[index].size * norm / max(norms.values())
                    gaps[index] = Gap(size, size, gaps[index].rounding)
        return gaps

    def _judge_backward(self) -> Verdict | None:
        readers: dict[int, list[Pair]] = defaultdict(list)
        makers: dict[int, Pair] = {}
        for pair in self.finished:
            for index in pair.after["inputs"].values():
                readers[index].append(pair)
            for index in pair.after["outputs"].values():
                makers[index] = pair
        known = Known().add(found for pair in self.pairs for found in pair.outputs.values())
        flowing = [index for index in self.gradients if index in readers or index in makers]
        for index in sorted(flowing, key=lambda index: self.after.tensors[index]["arrival"] or 0):
            found = self.gradients[index]._replace(bias=0)
            if not known.explains(found):
                return self._blame_backward(index, found, readers[index], makers.get(index))
            known.add([found._replace(centred=found.size)])
        agreed = None
        # The gradient of a weight that several calls use is whole only once backward has reached the first of them.
        first_user = {index: pair for pair in reversed(self.finished) for index in pair.after["weights"].values()}
        backwards = self.finished[::-1]
        for pair in sorted(backwards, key=lambda pair: pair.after["step"]):
            own = {name: index for name, index in pair.after["weights"].items() if first_user[index] is pair}
            for name, index in own.items():
                if index in self.gradients and not known.explains(found := self.gradients[index]._replace(bias=0)):
                    by = found.mismatch or f"it differs by {figure(found.size)}"
                    sentence = f"The outputs agree, but not the gradient of the `{name}` of {self.label(pair)}: {by}."
                    if self.gradients.keys().isdisjoint(pair.after["outputs"].values()):
                        sentence += self._unseen_gradients(agreed)
                    return Verdict(pair, sentence, pair.after["location"])
            agreed = pair if not self.gradients.keys().isdisjoint(own.values()) else agreed
        for pair in reversed(self.finished):
            for name, index in pair.after["weights"].items():
                if index in self._twins and self.before.tree.run["passes"] and self.after.tree.run["passes"]:
                    old, new = (
                        self.before.tensors[self._twins[index]]["gradient"],
                        self.after.tensors[index]["gradient"],
                    )
                    if bool(old) != bool(new) and not pair.after["step"]:
                        sentence = (
                            f"The outputs agree, but the `{name}` of {self.label(pair)} "
                            f"got a gradient only {'before' if old else 'after'}."
                        )
                        return Verdict(pair, sentence, pair.after["location"])
        return None

    @staticmethod
    def _unseen_gradients(agreed: Pair | None) -> str:
        later = f"`{agreed.after['layer']}`, whose weights' gradients agree" if agreed else "the loss"
        return f" The gradients between layers were not seen, so the cause lies in the backward from {later}, to here."

    def _blame_backward(self, index: int, found: Gap, readers: list[Pair], maker: Pair | None) -> Verdict:
        by = found.mismatch or f"differs by {figure(found.size)}"
        leaves = [pair for pair in readers if not pair.children and index not in pair.after["outputs"].values()]
        culprit = leaves[0] if len(leaves) == 1 else self._caller(leaves[-1] if leaves else maker or readers[-1])
        if culprit is None:
            sentence = (
                f"The outputs agree, but the gradient that the loss gives {self.label(maker or readers[-1])} {by}."
            )
            return Verdict(maker, sentence)
        what = "its input" if len(leaves) == 1 or maker is None else f"the output of `{maker.after['layer']}`"
        sentence = f"The outputs agree, and the runs first differ in the backward of {self.label(culprit)}: "
        return Verdict(culprit, f"{sentence}the gradient of {what} {by}.", culprit.after["location"])

    def difference(self, pair: Pair) -> Difference:
        def gradients(tensors: dict[str, int]) -> float | None:
            return _worst(self.gradients[index] for index in tensors.values() if index in self.gradients)

        return {
            "type": self.after.tree.by_name[pair.after["layer"]].facts["type"],
            "step": pair.after["step"],
            "call": pair.number,
            "inputs": _worst(pair.inputs.values()),
            "weights": _worst(pair.weights.values()),
            "outputs": _worst(pair.outputs.values()),
            "allowed": pair.allowed,
            "gradient": gradients(pair.after["outputs"]),
            "weight_gradients": gradients(pair.after["weights"]),
            "culprit": self.verdict is not None and self.verdict.pair is pair,
        }


def _norm(sketch: Sketch | None) -> float:
    return sketch["rms"] * math.sqrt(math.prod(sketch["shape"])) if sketch else 0.0
