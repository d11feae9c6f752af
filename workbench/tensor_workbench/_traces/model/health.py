"""What is wrong with a model's values. Each limit is far from what healthy models show."""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

from ..._base.events import of_kind
from ..recording import Recording
from .facts import SKETCHES, VALUES, ParameterValues, Stats, Units, Where
from .tree import Branch, Tree, figure, summary

DEAD, DEAD_IN_FEW_IMAGES, SATURATED = 0.4, 0.75, 0.6  # Shares of a layer's units, and of its outputs.
VANISHED, EXPLODED = 1e-4, 1e3  # The gradient at the first layers, over that at the last.
AMPLIFIED = 100  # The same, where the outputs grow from layer to layer too.
DRIFTED = 1e6  # Between the outputs of the first layer and of the last ones.
LARGE_UPDATE, SMALL_UPDATE = 0.3, 1e-7
_FEWEST_EXAMPLES = 16
_LARGEST = {"float16": 65504.0, "bfloat16": 3.39e38, "float32": 3.4e38, "float64": 1.79e308}
# Gradients that are mostly smaller have lost all but four of their bits.
_FAINTEST = {"float16": 2.0**-20}


@dataclass
class Problem:
    layer: Branch
    tag: str
    sentence: str
    advice: str = ""
    location: Where = None
    alarming: bool = True


def series(rows: Sequence[Any]) -> list[Stats | None]:
    """Statistics that may have been through a file."""
    return [row and Stats(*row) for row in rows]


def latest(rows: Sequence[Any]) -> Stats | None:
    return next((stats for stats in reversed(series(rows)) if stats), None)


def is_dead(units: Units) -> bool:
    dead, always = units["dead"], units["always"]
    # Where most of the rest fire seldom, the layer is sparse, as trained ones are, and more examples would wake others.
    is_sparse = units["rare"] > max((units["units"] - dead) / 3, 16)
    if units["examples"] < _FEWEST_EXAMPLES or is_sparse:
        return False
    # Where a signal is faint beside the biases, as many units are always on as always off, and training frees both.
    beyond_chance = dead - always > 3 * math.sqrt(dead + always) or dead == units["units"] >= 4
    # A few images leave many channels of a trained network off, since those detect other things.
    share = DEAD if units["examples"] >= _FEWEST_EXAMPLES * units["positions"] else DEAD_IN_FEW_IMAGES
    return dead - always >= share * units["units"] and beyond_chance


class Health:
    """`problems` come with causes before their effects, and otherwise in the order in which the layers ran."""

    def __init__(self, trace: Recording, tree: Tree, where: Callable[[Where], str]) -> None:
        self.tree, self.where = tree, where
        self.facts = summary(trace, SKETCHES)
        self.values = {tree.by_name[event.name]: event.data for _, event in of_kind(trace.events, VALUES)}
        ran = [branch for branch, values in self.values.items() if values["order"] is not None]
        self.ran = sorted(ran, key=lambda branch: self.values[branch]["order"] or 0)
        self.problems = [*self._birth(), *self._units(), *self._edges(), *self._starved(), *self._loop()]
        is_blocked = any(problem.tag == "dead" for problem in self.problems)  # Then depth is not why gradients vanish.
        self.problems += [*self._explosion()] or ([] if is_blocked else [*self._vanishing()]) or [*self._drift()]
        self.problems += [*self._underflow(), *self._updates()]
        self.problems.sort(key=lambda problem: not problem.alarming)

    def parameters(self) -> Iterator[tuple[Branch, ParameterValues]]:
        for branch in dict.fromkeys([*self.ran, *self.values]):
            yield from ((branch, parameter) for parameter in self.values[branch]["parameters"])

    def _at(self, index: int) -> str:
        return f" in step {self.facts['steps'][index]}" if self.tree.run["steps"] > 1 else ""

    def _birth(self) -> Iterator[Problem]:
        if (birth := self.facts["birth"]) is None:
            return
        layer, value = self.tree.by_name[birth["layer"]], birth["value"]
        when = f" in step {birth['step']}" if self.tree.run["steps"] > 1 else ""
        sentence = {
            "input": f"{layer.label} was given {value}{when}: it came in with the data",
            "output": f"{layer.label} made {value} from finite inputs{when}",
            "code": f"{layer.label} made {value} in its own code{when}, before {self.where(birth['location'])}",
            "weight": f"{layer.label} has {value} in its `{birth['parameter']}`{when}",
            "gradient": f"The backward of {layer.label} made {value}{when}",
        }[birth["where"]]
        yield Problem(layer, "not finite", f"{sentence}.", "`%%nans` finds the operator.", birth["location"])

    def _units(self) -> Iterator[Problem]:
        for branch in self.ran:
            for units in self.values[branch]["units"]:
                function, feeder, location = f"`{units['function']}`", units["feeder"], units["location"]
                fed = f" after `{feeder}`" if feeder and feeder != branch.name else ""
                if is_dead(units):
                    sentence = (
                        f"{branch.label} has dead units: {units['dead']:,} of {units['units']:,} never got through "
                        f"{function}{fed} in {units['examples']:,} examples, so no gradient flows back through them."
                    )
                    advice = "Look for a large negative bias, or a rate that was too high."
                    yield Problem(branch, "dead", sentence, advice, location)
                elif units["saturated"] >= SATURATED and not units["final"]:
                    sentence = (
                        f"{branch.label} is saturated: {units['saturated']:.0%} of the outputs of {function}{fed} "
                        "are at its limits, where almost no gradient flows back."
                    )
                    advice = "Scale down the weights or the inputs before it, or normalise them."
                    yield Problem(branch, "saturated", sentence, advice, location)

    def _edges(self) -> Iterator[Problem]:
        for branch in self.ran:
            dtype = self.values[branch]["dtype"]
            for index, stats in enumerate(series(self.values[branch]["output"])):
                if stats and stats.largest >= _LARGEST.get(dtype, math.inf) / 4:
                    sentence = (
                        f"{branch.label} is near overflow: its output reached {figure(stats.largest)}"
                        f"{self._at(index)}, and {dtype} ends at {figure(_LARGEST[dtype])}."
                    )
                    advice = "Scale it down, or use bfloat16." if dtype == "float16" else "Scale it down."
                    yield Problem(branch, "near overflow", sentence, advice)
                    break

    def _underflow(self) -> Iterator[Problem]:
        for branch in self.ran if not self.facts["scaled"] else ():
            dtype, stats = self.values[branch]["dtype"], latest(self.values[branch]["gradient"])
            if stats and 0 < stats.largest < 4 * _FAINTEST.get(dtype, 0) and stats.rms < _FAINTEST[dtype]:
                sentence = (
                    f"The gradient of {branch.label} underflows: it is about {figure(stats.rms)}, "
                    f"and {dtype} holds nothing below 6e-8."
                )
                yield Problem(branch, "underflow", sentence, "Use a `GradScaler`, or bfloat16.")

    def _starved(self) -> Iterator[Problem]:
        run, trained = self.tree.run, [(b, p) for b, p in self.parameters() if not p["frozen"]]
        learning = {self._model(branch) for branch, parameter in trained if parameter["received"]}
        told = set()
        for branch, parameter in trained if run["passes"] else ():
            # Weights that no optimizer has, or in a model of which nothing learns, are a teacher's or a target's.
            meant = parameter["optimized"] if run["updates"] else self._model(branch) in learning
            name, cut = parameter["name"], parameter["cut"]
            if not learning and latest(self.values[branch]["gradient"]):
                continue  # The pass asked for other gradients, as `autograd.grad` does.
            meant |= not (learning or run["updates"]) and cut is not None
            if branch in told:
                continue
            if parameter["received"]:
                if not run["updates"] or parameter["optimized"] or any(parameter["update"]):
                    continue
                sentence = f"{branch.label} gets a gradient, but its `{name}` is in no optimizer that stepped."
                is_stray = ".<" in branch.name  # No model owns it, so `parameters()` cannot have listed it.
                advice = "It is no part of the model: keep it in an attribute or an `nn.ModuleList`." * is_stray
                if self.facts.get("strays") and not is_stray:
                    is_stray, advice = True, "Make the optimizer after the model's last change."
                    sentence += " One has weights that no layer uses, so the layer was probably replaced afterwards."
                yield Problem(branch, "not optimized", sentence, advice, alarming=is_stray)
            elif not meant:
                continue
            elif cut is not None and cut["how"] == "checkpoint":
                sentence = (
                    f"{branch.label} got no gradient for its `{name}`: it ran in a reentrant checkpoint, "
                    "which passes none back unless one of its inputs requires grad."
                )
                yield Problem(branch, "no gradient", sentence, "Use `use_reentrant=False`.")
            elif cut is not None:
                location = cut["location"]
                line = f"`{location['text']}`, " if location and location.get("text") else ""
                why = {
                    "detach": "cut the graph",
                    "no_grad": "turned gradients off",
                    "disabled": "ran while gradients were off",
                    "discrete": f"cut the graph, since `{cut['operator']}` has no derivative",
                }[cut["how"]]
                sentence = f"{branch.label} got no gradient for its `{name}`: {line}{self.where(location)}, {why}."
                yield Problem(branch, "no gradient", sentence, location=location)
            else:
                why = "its output does not reach the loss" if branch.facts["calls"] else "it never ran"
                why = why if branch.is_leaf else "nothing that reaches the loss uses it"
                if run.get("probed") and branch.facts["calls"]:
                    why = "compiled code hides why, so record it uncompiled to see the line"
                sentence = f"{branch.label} got no gradient for its `{name}`: {why}."
                yield Problem(branch, "no gradient", sentence, alarming=False)
            told.add(branch)

    def _loop(self) -> Iterator[Problem]:
        """Faults of the training loop, which are the same for every layer."""
        learning = [(branch, p) for branch, p in self.parameters() if p["received"] and p["optimized"]]
        for branch, parameter in learning:
            name, gradients = parameter["name"], [stats for stats in series(parameter["gradient"]) if stats]
            if parameter.get("emptied") and any(stats.rms for stats in gradients) and not any(parameter["update"]):
                sentence = f"{branch.label} does not learn: its gradient is cleared before the optimizer's step."
                yield Problem(branch, "no updates", sentence, "Call `zero_grad` before `backward`, or after `step`.")
                return
            if (stale := parameter.get("stale", 0)) >= 2:
                sentence = (
                    f"The gradient of {branch.label} is not cleared between steps: "
                    f"{stale:,} updates used the earlier ones' gradients again."
                )
                yield Problem(branch, "not cleared", sentence, "Call `zero_grad` before each `backward`.")
                return
            rows = [*gradients, *filter(None, series(parameter["weight"]))]
            is_trained = len(gradients) >= 3 and any(any(other["update"][:-1]) for _, other in learning)
            if len(parameter["shape"]) > 1 and is_trained and not any(stats.rms for stats in rows):
                sentence = (
                    f"{branch.label} is stuck at zero: its `{name}` started there, "
                    f"and its gradient was exactly zero in all {len(gradients)} steps."
                )
                yield Problem(branch, "stuck", sentence, "Start it from random weights.")

    def _model(self, branch: Branch) -> Branch:
        return [*branch.lineage()][-2:][0]

    def _depths(self) -> Iterator[tuple[int, list[tuple[Branch, float]]]]:
        """For each step, and each model in it, the norm of the gradient at each of its layers with weights."""
        models: dict[Branch, list[tuple[Branch, list[Stats | None]]]] = {}
        for branch in self.ran:
            values = self.values[branch]
            if branch.is_leaf and any(not parameter["frozen"] for parameter in values["parameters"]):
                models.setdefault(self._model(branch), []).append((branch, series(values["gradient"])))
        for index in range(len(self.facts["steps"])):
            for layers in models.values():
                norms = [(branch, stats.norm) for branch, rows in layers if (stats := rows[index]) and not stats.bad]
                if len(norms) >= 3:
                    yield index, norms

    def _vanishing(self) -> Iterator[Problem]:
        # A side branch may start faint by design. The trunk may not, so all the layers up to some depth must be faint.
        verdicts: dict[Branch, list[Problem | None]] = {}
        for index, norms in self._depths():
            reach = list(accumulate((norm for _, norm in norms), max))
            faint = [branch for (branch, _), norm in zip(norms, reach, strict=True) if norm < VANISHED * reach[-1]]
            first, problem = norms[0][0], None
            if faint and (reach[0] or (len(self.facts["steps"]) > 2 and not self._has_zero_matrix(index))):
                strongest = max(norms, key=lambda pair: pair[1])[0]
                others = f", and as faint up to {faint[-1].label}" if len(faint) > 1 else ""
                size = f"{figure(reach[0] / reach[-1])} of that at {strongest.label}" if reach[0] else "zero"
                sentence = (
                    f"The gradient vanishes before it reaches {first.label}: it is {size}{self._at(index)}{others}."
                )
                advice = "Add residual connections or normalisation, or start from larger weights."
                problem = Problem(first, "vanishing", sentence, advice)
            verdicts.setdefault(first, []).append(problem)
        for found in verdicts.values():
            if found[-1] and all(found[len(found) // 2 :]):
                yield found[-1]

    def _has_zero_matrix(self, index: int) -> bool:
        """One that starts from zero, as in LoRA, passes no gradient back until it has been updated."""
        weights = (series(parameter["weight"])[index] for _, parameter in self.parameters() if parameter["shape"][1:])
        return any(stats and not stats.rms for stats in weights)

    def _explosion(self) -> Iterator[Problem]:
        for index, norms in self._depths():
            (last, least), amplifies = norms[-1], not index and self._amplifies([branch for branch, _ in norms])
            for branch, norm in norms:
                # Gradients also grow on the way back through a normalisation of small values, which does no harm.
                dwarfs = norm > EXPLODED * least and self._dwarfs_its_weights(branch, index)
                if least and (dwarfs or (amplifies and norm > AMPLIFIED * least)):
                    sentence = (
                        f"The gradient explodes on its way back to {branch.label}: "
                        f"it is {figure(norm / least)} times that at {last.label}{self._at(index)}."
                    )
                    yield Problem(branch, "exploding", sentence, "Start from smaller weights, or add normalisation.")
                    return
        totals = [0.0] * len(self.facts["steps"])
        for _, parameter in self.parameters():
            for index, stats in enumerate(series(parameter["gradient"])):
                totals[index] = math.hypot(totals[index], stats.norm if stats else 0)
        known = [(index, total) for index, total in enumerate(totals) if total]
        worst, most = max(known[1:], key=lambda pair: pair[1], default=(0, 0))
        if most and most > EXPLODED * known[0][1]:
            layers = (b for b, _ in self.parameters() if self._dwarfs_its_weights(b, worst))
            if branch_ := next(layers, None):
                sentence = (
                    f"The gradient of {branch_.label} explodes as training goes on: the model's grew from "
                    f"{figure(known[0][1])}{self._at(known[0][0])} to {figure(most)}{self._at(worst)}."
                )
                yield Problem(branch_, "exploding", sentence, "Lower the rate, or clip the gradients.")

    def _drift(self) -> Iterator[Problem]:
        """Outputs that grow or shrink with depth, and do not come back."""
        sizes = [
            (branch, stats.rms)
            for branch in self.ran
            if branch.is_leaf and self.values[branch]["parameters"] and (stats := latest(self.values[branch]["output"]))
        ]
        if len(sizes) < 3 or not (sizes[0][1] and sizes[-1][1]):
            return
        (first, start), (last, end) = sizes[0], sizes[-1]
        has_drifted = max(end / start, start / end) > DRIFTED and not 1e-4 < end < 1e4
        if has_drifted or (end > AMPLIFIED * start and self._amplifies([branch for branch, _ in sizes])):
            tag, verb = ("exploding", "explode") if end > start else ("vanishing", "vanish")
            layer = next((branch for branch, size in sizes if not 1 / AMPLIFIED < size / start < AMPLIFIED), last)
            sentence = (
                f"The outputs {verb} from {layer.label} on: they go from {figure(start)} at `{first.name}` "
                f"to {figure(end)} at `{last.name}`."
            )
            yield Problem(layer, tag, sentence, "Scale the weights to keep their size, or add normalisation.")

    def _amplifies(self, layers: list[Branch]) -> bool:
        """Whether nearly every hidden layer enlarges the outputs from the start. Large targets may teach that later."""
        sizes = [stats.rms for branch in layers[:-1] if (stats := latest(self.values[branch]["output"][:1]))]
        gains = [later > 1.2 * earlier for earlier, later in pairwise(sizes)]
        return len(gains) > 1 and sum(gains) >= 0.75 * len(gains) and sizes[-1] > AMPLIFIED * max(sizes[0], 1)

    def _dwarfs_its_weights(self, branch: Branch, index: int) -> bool:
        for parameter in self.values[branch]["parameters"]:
            weight, gradient = latest(parameter["weight"][:1]), series(parameter["gradient"])[index]
            if weight and gradient and gradient.rms > 100 * weight.rms > 0:
                return True
        return False

    def _updates(self) -> Iterator[Problem]:
        typical = []
        for branch, parameter in self.parameters():
            updates = [update for update in parameter["update"] if update is not None]
            if len(parameter["shape"]) > 1 and parameter["received"] and len(updates) >= 2:
                typical.append((branch, parameter, statistics.median_low(updates), max(updates)))
        for branch, parameter, usual, _ in typical:
            # A weight that starts from zero doubles in its first steps.
            if usual > LARGE_UPDATE and (start := latest(parameter["weight"][:1])) and start.rms:
                sentence = (
                    f"The updates of {branch.label} are too large: a step changes its `{parameter['name']}` by "
                    f"{figure(usual)} of its size, where 0.001 is usual."
                )
                yield Problem(branch, "large updates", sentence, "Lower the rate.")
        moving = [most for _, parameter, _, most in typical if parameter["optimized"]]
        if moving and max(moving) < SMALL_UPDATE and not any(p.tag == "no updates" for p in self.problems):
            branch, parameter = next((branch, p) for branch, p, _, _ in typical if p["optimized"])
            advice = "Raise the rate."
            if not any(stats and stats.rms for _, p, _, _ in typical for stats in series(p["gradient"])):
                advice = "Every gradient is exactly zero."
            elif (dtype := parameter.get("dtype")) in ("float16", "bfloat16"):
                advice = f"{dtype} rounds small updates away: keep the weights in float32, or raise the rate."
            change = f"by more than {figure(max(moving))} of its size" if max(moving) else "at all"
            sentence = f"{branch.label} does not learn, nor does any other layer: no step changed a weight {change}."
            yield Problem(branch, "no updates", sentence, advice)
