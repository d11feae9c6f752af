"""Takes the statistics and sketches of each layer's outputs, gradients and weights, and keeps no tensor."""

from __future__ import annotations

import itertools
import weakref
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from time import perf_counter_ns
from typing import Any

import numpy as np

from ..._traces.model.facts import Birth, LayerValues, ParameterValues, SketchedCall, ValuesFacts, Where
from .accounts import Account, Accounts, Clock, Line, Thinned
from .cuts import Cuts
from .flow import Call
from .library import Library, Removable, dtype_name
from .sketch import Digest, digest, pooled
from .units import Census

_MOST_CALLS, _MOST_HOOKS, _MOST_CENSUSES = 4000, 8000, 4000
_SKETCHED_STEPS, _MOST_STEPS, _MOST_STATISTICS = 8, 32, 40_000
_TENSORS_OF_A_CALL = 8
Step = dict[tuple[Any, ...], Any]  # Statistics and updates, by account, then parameter, then what they are of.


@dataclass(eq=False, slots=True)
class Watched:
    """One value of a tensor."""

    digest: Digest
    step: Step
    version: Any = None
    tensor: weakref.ref[Any] | None = None
    layers: list[Account] = field(default_factory=list)  # Those that returned it first.
    reader: Call | None = None
    gradient: Digest | None = None
    arrival: int | None = None
    index: int | None = None  # Among the sketches.


@dataclass(eq=False, slots=True)
class Weight:
    account: Account
    name: str
    watched: Watched
    frozen: bool
    id: int
    is_lent: bool
    optimized: bool = False
    received: bool = False
    grad_before: Any = None
    grad_after: Any = None  # The latest pass or update.
    is_fresh: bool = False  # A pass has added to its gradient since the last update.
    spent: bool = False  # Its gradient still holds what an update has used.
    stale: int = 0
    emptied: int = 0


def _version(tensor: Any) -> Any:
    try:
        return tensor._version
    except RuntimeError:  # PyTorch counts no writes in inference mode.
        return object()


def _is_a_parameter(tensor: Any) -> bool:
    return any(kind.__name__ == "Parameter" for kind in type(tensor).__mro__) or getattr(tensor, "_is_param", False)


def _grad_state(parameter: Any) -> Any:
    return parameter.grad is not None and (id(parameter.grad), _version(parameter.grad))


class Values:
    def __init__(self, accounts: Accounts, clock: Clock, where: Callable[[Line], Where]) -> None:
        self.cuts = Cuts()
        self.scale: float | None = None  # A GradScaler's, in this pass.
        self.has_strays = False
        self.reading = False  # Whether the operators that run now are ours.
        self._accounts, self._clock, self._where = accounts, clock, where
        self._number, self._updates = 0, 0
        self._step: Step = {}
        self._steps = Thinned[Step](_MOST_STEPS)
        self._seen: dict[int, Watched] = {}
        self._weights: dict[tuple[Account, str], Weight] = {}
        self._hooks: deque[tuple[int, Removable]] = deque()  # Each with its step.
        self._leaf_hooks: list[Removable] = []
        self._arrivals = itertools.count()
        self._order: dict[Account, tuple[int, str]] = {}
        self._censuses: dict[tuple[Any, ...], Census] = {}
        self._unread: list[Census] = []
        self._calls: list[SketchedCall] = []
        self._sketched: list[Watched] = []
        self._left_out = 0
        self._birth: tuple[Birth, Step] | None = None
        self._is_scaled = self._is_trained = False
        self._stepped: set[int] = set()  # The ids of the weights that an optimizer has updated in this step.

    def _array(self, library: Library, tensor: Any) -> np.ndarray | None:
        was, self.reading = self.reading, True
        try:
            return library.array(tensor)
        finally:
            self.reading = was

    def _digest(self, library: Library, tensor: Any, scale: float = 1.0) -> Digest | None:
        return digest(self._array(library, tensor), dtype_name(tensor), scale)

    def _watch(self, library: Library, tensor: Any) -> Watched | None:
        known, version = self._seen.get(id(tensor)), _version(tensor)
        if known is not None and known.tensor and known.tensor() is tensor and known.version == version:
            return known
        if (found := self._digest(library, tensor)) is None:
            return None
        if len(self._seen) > _MOST_HOOKS:
            self._seen.clear()
        watched = self._seen[id(tensor)] = Watched(found, self._step, version, weakref.ref(tensor))
        if (tensor := library.tracked(tensor)) is not None:
            hook = library.on_gradient(tensor, partial(self._gradient, library, watched))
            if library.node(tensor) is None:
                self._leaf_hooks.append(hook)
            else:
                self._hooks.append((self._number, hook))
            if len(self._hooks) > _MOST_HOOKS:
                self._hooks.popleft()[1].remove()
        return watched

    def _gradient(self, library: Library, watched: Watched, gradient: Any) -> None:
        start = perf_counter_ns()
        found = None if gradient is None else self._digest(library, gradient, self.scale or 1.0)
        if found is not None and not (found.bad and self.scale):  # The scaler skips such a step.
            if watched.gradient is None:
                watched.gradient, watched.arrival = found, next(self._arrivals)
            for account in watched.layers:
                watched.step[account, "gradient"] = pooled(watched.step.get((account, "gradient")), found.stats)
            if found.bad:
                self._born(watched.reader or (watched.layers[0].caller if watched.layers else None), "gradient", found)
        self._clock.leave_out(perf_counter_ns() - start, ours=True)

    def _born(self, maker: Call | Account | None, where: Any, found: Digest, name: str = "", line: Line = None) -> None:
        if self._birth is None:
            account = (maker.account if isinstance(maker, Call) else maker) or self._accounts.outside
            birth: Birth = {
                "layer": account.name,
                "step": self._number,
                "value": found.bad,
                "where": where,
                "parameter": name,
                "location": self._where(line or account.line),
            }
            self._birth = birth, self._step

    def _indices(self, tensors: dict[str, Watched]) -> dict[str, int]:
        for watched in tensors.values():
            if watched.index is None:
                watched.index = len(self._sketched)
                self._sketched.append(watched)
        return {name: watched.index or 0 for name, watched in tensors.items()}

    def _watch_all(self, library: Library, tensors: dict[str, Any], most: int) -> dict[str, Watched]:
        found = {name: self._watch(library, tensor) for name, tensor in itertools.islice(tensors.items(), most)}
        return {name: watched for name, watched in found.items() if watched is not None}

    def layer_begins(self, library: Library, call: Call, module: Any, tensors: dict[str, Any]) -> None:
        account, caller, line = call.account, call.parent, call.span and call.span.site
        assert account.layer is not None and caller is not None
        inputs = self._watch_all(library, tensors, _TENSORS_OF_A_CALL)
        for watched in inputs.values():
            if watched.digest.bad:
                is_data = caller.parent is None
                self._born(account if is_data else caller, "input" if is_data else "code", watched.digest, line=line)
            # Of several layers that read it, any could have spoiled its gradient.
            watched.reader = call if watched.reader in (None, caller) else caller
        if self._unread and account.weights():
            for census in self._unread:
                census.final = False
            self._unread.clear()
        if self._number >= _SKETCHED_STEPS or len(self._calls) >= _MOST_CALLS:
            self._left_out += 1
            return
        call.sketched = len(self._calls)
        is_random = "Dropout" in account.layer.kind and module.training and getattr(module, "p", 1) > 0
        self._calls.append(
            {
                "layer": account.name,
                "key": "",
                "step": self._number,
                "caller": caller.sketched,
                "location": self._where(line),
                "random": bool(is_random),
                "training": bool(module.training),
                "inputs": self._indices(inputs),
                "outputs": {},
                "weights": {},
                "updates": self._updates,
            }
        )

    def layer_ends(self, library: Library, call: Call, tensors: dict[str, Any]) -> None:
        account, owned = call.account, call.account.with_idle_parts()
        if call.parent is not None and call.parent.parent is None:
            self._unread.clear()
        self.weigh([owner for owner in owned if any((owner, name) not in self._weights for name, _ in owner.weights())])
        outputs = self._watch_all(library, tensors, 1 if call.sketched is None else _TENSORS_OF_A_CALL)
        for watched in outputs.values():
            if watched.digest.bad:
                self._born(call, "output", watched.digest)
        for watched in itertools.islice(outputs.values(), 1):
            watched.layers += [account] if account not in watched.layers else []
            self._step[account, "output"] = pooled(self._step.get((account, "output")), watched.digest.stats)
            self._order.setdefault(account, (len(self._order), watched.digest.dtype))
        if call.sketched is not None:
            weights = {
                f"{owner.name}.{name}".removeprefix(f"{account.name}."): weight.watched
                for owner in owned
                for name, _ in owner.weights()
                if (weight := self._weights.get((owner, name)))
            }
            self._calls[call.sketched] |= {"outputs": self._indices(outputs), "weights": self._indices(weights)}

    def activated(
        self, library: Library, function: str, output: Any, call: Call, feeder: Account | None, line: Line
    ) -> None:
        key = call.account, function, feeder
        if key not in self._censuses and len(self._censuses) >= _MOST_CENSUSES:
            return
        array = self._array(library, output)
        if array is not None and array.size and array.dtype.kind != "c":
            if array.ndim > output.ndim:  # Under vmap. An image may have no batch axis of its own.
                is_image = output.ndim == 3 and feeder is not None and feeder.layer and "2d" in feeder.layer.kind
                array = array.reshape(-1, *output.shape[not is_image and output.ndim > 1 :])
            census = self._censuses.setdefault(key, Census(function, feeder, line))
            census.add(array)
            self._unread += [census] if census.final and census not in self._unread[-8:] else []

    def weigh(self, accounts: list[Account], wanted: Callable[[int], bool] = lambda id: True) -> None:
        """Take the weights as they are now, and note how far each has moved since it was last taken."""
        known: dict[int, Watched] = {}
        for account in accounts:
            for name, parameter in account.weights():
                assert account.library is not None
                old = self._weights.get((account, name))
                if not wanted(id(parameter)) or (old is not None and old.frozen and not parameter.requires_grad):
                    continue
                # `functional_call` lends a layer other weights, which are no update of its own.
                is_lent = not _is_a_parameter(parameter)
                if is_lent and old is not None:
                    continue
                if id(parameter) not in known and (found := self._digest(account.library, parameter)):
                    known[id(parameter)] = Watched(found, self._step)
                if (watched := known.get(id(parameter))) is None:
                    continue
                if old is None or old.is_lent:
                    old = self._weights[account, name] = Weight(account, name, watched, False, id(parameter), is_lent)
                    self._step[account, name, "weight"] = watched.digest.stats
                elif norm := old.watched.digest.stats.norm:
                    update = float(np.linalg.norm(watched.digest.lanes - old.watched.digest.lanes)) / norm
                    self._step[account, name, "update"] = update if update or id(parameter) in self._stepped else None
                old.watched, old.frozen, old.id = watched, not parameter.requires_grad, id(parameter)
                if watched.digest.bad:
                    self._born(account, "weight", watched.digest, name)

    def _trainable(self) -> list[tuple[Weight, Any]]:
        return [
            (weight, parameter)
            for account in self._accounts.weighted
            for name, parameter in account.weights()
            if (weight := self._weights.get((account, name))) and parameter.requires_grad
        ]

    def backward_begins(self) -> None:
        lent = {weight.account: None for weight in self._weights.values() if weight.is_lent}
        self.weigh(list(lent))
        for weight, parameter in self._trainable():
            weight.grad_before = _grad_state(parameter)
            weight.spent = (
                weight.spent and weight.grad_before == weight.grad_after and not self._is_zero(weight, parameter)
            )

    def _is_zero(self, weight: Weight, parameter: Any) -> bool:
        """A write through `.data` counts no version, so only the values tell."""
        assert weight.account.library is not None
        array = None if parameter.grad is None else self._array(weight.account.library, parameter.grad)
        return array is None or not array.any()

    def backward_ends(self) -> None:
        self._is_trained = True
        self._is_scaled |= self.scale is not None
        for weight, parameter in reversed(self._trainable()):
            if parameter.grad is None or _grad_state(parameter) == weight.grad_before:
                continue
            assert weight.account.library is not None
            weight.received, weight.is_fresh, weight.grad_after = True, True, _grad_state(parameter)
            found = self._digest(weight.account.library, parameter.grad, self.scale or 1.0)
            if found is not None and not (found.bad and self.scale):
                self._step[weight.account, weight.name, "gradient"] = found.stats
                weight.watched.gradient = weight.watched.gradient or found
                if found.bad:
                    self._born(weight.account, "gradient", found, weight.name)
        self.scale = None
        while self._hooks and self._hooks[0][0] < self._number:
            self._hooks.popleft()[1].remove()

    def optimizer_steps(self, parameters: set[int]) -> None:
        self._updates += 1
        self._stepped |= parameters
        self.weigh(self._accounts.weighted, parameters.__contains__)
        for weight, parameter in self._trainable():
            if weight.id in parameters:
                if weight.is_fresh and _grad_state(parameter) != weight.grad_after:
                    weight.emptied += self._is_zero(weight, parameter)
                weight.stale += weight.is_fresh and weight.spent
                weight.spent, weight.is_fresh, weight.grad_after = True, False, _grad_state(parameter)
        for weight in self._weights.values():
            weight.optimized |= weight.id in parameters

    def end_step(self) -> None:
        if self._is_trained:  # The program may update weights by hand.
            self.weigh(self._accounts.weighted, lambda id: id not in self._stepped)
        self._steps.most = max(min(_MOST_STEPS, _MOST_STATISTICS // max(len(self._step), 1)), 4)
        self._steps.add(self._number, self._step)
        self._step = {(w.account, w.name, "weight"): w.watched.digest.stats for w in self._weights.values()}
        self._number += 1
        self._seen.clear()
        self._is_trained, self._stepped = False, set()
        while self._leaf_hooks:
            self._leaf_hooks.pop().remove()

    def remove_hooks(self) -> None:
        for hook in (*(hook for _, hook in self._hooks), *reversed(self._leaf_hooks)):
            hook.remove()

    def facts(self, layers: list[Account]) -> tuple[ValuesFacts, dict[Account, LayerValues]]:
        kept = self._steps.items | ({self._birth[0]["step"]: self._birth[1]} if self._birth else {})
        steps = [kept[number] for number in sorted(kept)]
        found: dict[Account, LayerValues] = {}
        for account in layers:
            order, dtype = self._order.get(account, (None, ""))
            output, gradient = ([step.get((account, of)) for step in steps] for of in ("output", "gradient"))
            found[account] = {
                "order": order, "dtype": dtype, "output": output, "gradient": gradient, "parameters": [], "units": []
            }  # fmt: skip
        for (account, name), weight in self._weights.items():
            value, gradient, update = (
                [s.get((account, name, of)) for s in steps] for of in ("weight", "gradient", "update")
            )
            parameter: ParameterValues = {
                "name": name,
                "shape": weight.watched.digest.shape,
                "dtype": weight.watched.digest.dtype,
                "frozen": weight.frozen,
                "optimized": weight.optimized,
                "received": weight.received,
                "stale": weight.stale,
                "emptied": weight.emptied,
                "cut": None if weight.received else self.cuts.before(weight.id, self._where),
                "weight": value,
                "gradient": gradient,
                "update": update,
            }
            found.get(account, found[self._accounts.outside])["parameters"].append(parameter)
        callers = {account.caller for account in layers}
        for (account, _, feeder), census in self._censuses.items():
            # A plain call in a block's own code speaks of the layer that fed it.
            found[feeder if feeder and account in callers else account]["units"].append(census.facts(self._where))
        keys = _keys(layers)
        facts: ValuesFacts = {
            "steps": sorted(kept),
            "scaled": self._is_scaled,
            "strays": self.has_strays,
            "birth": self._birth and self._birth[0],
            "tensors": [
                {"value": w.digest.sketch(), "gradient": w.gradient and w.gradient.sketch(), "arrival": w.arrival}
                for w in self._sketched
            ],
            "calls": [call | {"key": keys[call["layer"]]} for call in self._calls],
            "calls_left_out": self._left_out,
        }
        return facts, found


def _keys(layers: list[Account]) -> dict[str, str]:
    """Names that do not depend on what a model's class is called: its number, or for a lone function its type."""
    models: dict[str, int] = {}
    keys = {}
    for account in layers:
        if account.layer is not None:
            model = account.layer
            while model.parent is not None:
                model = model.parent
            has_parts = model is not account.layer or account.parameters or account.parts
            number = models.setdefault(model.name, len(models)) if has_parts or account.compiled else model.name
            keys[account.name] = f"{number}:{account.layer.path}"
    return keys
