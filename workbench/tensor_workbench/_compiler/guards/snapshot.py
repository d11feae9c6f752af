"""Snapshots of what a call depends on, and the guards made from them."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from tensor_workbench_kernels.lazy import cached_property

from ..._backends import jit
from ..._base import dtypes, kinds
from ..._core.tensor import Tensor
from ..._dispatch import keys, local
from ..._dispatch import operator as dispatcher
from ...nn._hooks import everywhere
from ...optim.optimizer import rates_as_tensors
from ..record.hazards import overlap
from ..routine.results import is_plain_target
from .notes import Fact, Place, bits, scalar
from .objects import slot
from .report import Difference, differences, fix_for_change
from .walk import Walk

Check = Callable[[tuple[Any, ...], dict[str, Any]], tuple[Tensor, ...] | None]


def _engine_facts() -> dict[str, Fact]:
    state = local.get()
    texts = {
        "grad mode": "inference" if state.inference else "disabled" if state.record_from == local.NEVER else "enabled",
        "autocast": ", ".join(f"{keys.NAMES[key]} in {dtype}" for key, dtype in state.autocast) or "off",
        "included keys": ", ".join(keys.names(state.included)) or "none",
        "excluded keys": ", ".join(keys.names(state.excluded)) or "none",
        "active transforms": str(len(state.levels)),
        "active dispatch modes": str(len(state.modes)),
        "global module hooks": str(len(everywhere)),
        "default dtype": repr(dtypes.default),
        "JIT mode": jit.get_jit_mode(),
        "operator registrations": f"epoch {dispatcher.epoch}",
    }
    return {name: Fact(name, text, None, "") for name, text in texts.items()}


class Snapshot:
    """The state before one call. It holds the user's tensors, so keep only the `Guard` that it makes."""

    def __init__(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._call = function, args, kwargs
        self._walk = walk = Walk(self._call)
        self._engine = _engine_facts()
        self._contents = [(tensor._data, tensor._edge) for tensor in walk.tensors]
        self.facts = self._engine | walk.facts
        self.tensors, self.paths, self.reasons = walk.tensors, walk.tensor_paths, walk.reasons
        self.arrays = walk.arrays
        state = local.get()
        if state.levels:
            fix = "Compile the transformed function, as in wb.compile(vmap(f))."
            walk.forbid(Place("", "active transforms"), "it is called inside vmap, grad or jvp", fix)
        if state.modes:
            fix = "Call it outside the mode's block."
            walk.forbid(Place("", "active dispatch modes"), "a dispatch mode must see each operator", fix)
        if everywhere:
            fix = "Remove the hook, or register it on the modules that need it."
            walk.forbid(Place("", "global module hooks"), "a global hook must see each module's call", fix)
        if state.saved_hooks:
            fix = "Compile the whole step, with the checkpoint or the hooks inside it."
            walk.forbid(Place("", "saved tensor hooks"), "a hook must see each tensor that autograd saves", fix)
        if state.token is None or everywhere:
            return
        walk.require(f"(s := {walk.constant(local.get)}()) is {walk.constant(state)} or s == {walk.constant(state)}")
        walk.require(f"not {walk.constant(everywhere)}")
        for module, name in ((dtypes, "default"), (jit, "threshold"), (dispatcher, "epoch")):
            walk.require(f"{walk.constant(module)}.{name} == {walk.constant(getattr(module, name))}")

    @contextlib.contextmanager
    def rates_as_tensors(self) -> Iterator[None]:
        """Record the call in this block. Optimizers take the learning rates that no user's code can read as tensors."""
        token = rates_as_tensors.set({} if self.reasons else self._walk.rates)
        try:
            yield
        finally:
            rates_as_tensors.reset(token)

    def holds(self, value: Any) -> bool:
        """Whether this mutable object existed before the call, within its reach."""
        return id(value) in self._walk.objects

    def changes(self) -> list[kinds.Reason]:
        """After the call: a reason for each thing that it changed, other than tensor contents and `.grad`."""
        if self.reasons:
            return []
        before, after = self._walk, Walk(self._call, gradients=False)
        facts, objects, _ = before.before_gradients
        old = self._engine | dict(itertools.islice(before.facts.items(), facts))
        changed = [found.source for found in differences(old, _engine_facts() | after.facts)]
        if not changed:  # An object may have been replaced by one that looks the same.
            held = itertools.islice(before.paths.items(), objects)
            changed = [path for (key, path), now in zip(held, after.objects, strict=False) if key != now]
            for tensor, path, (data, edge) in zip(self.tensors, self.paths, self._contents, strict=True):
                if tensor._data is not data or tensor._edge is not edge:
                    changed.append(f"{path}.data" if tensor._edge is edge else f"{path}.grad_fn")
        return [
            {"reason": f"the call changes `{path}`", "source": path, "location": None, "fix": fix_for_change(path)}
            for path in changed[:4]
        ] or after.reasons

    def guard(self, written: Iterable[int] = (), unread: Iterable[int] = ()) -> Guard:
        """The guard for a call that wrote to the memory of the tensors at these indices, and did not read those."""
        walk, reasons = self._walk, list(self.reasons)
        for i in walk.exact_rates.keys() & set(unread):  # Its optimizer did not take the tensor, so may have the float.
            walk.require(walk.exact_rates[i])
        # `a.data = b` changes nothing while the two share memory, so they must not.
        rebinds = "data" in walk.stored or "set_" in walk.names
        targets = tuple(range(1, len(self.tensors)) if rebinds else sorted(set(written) - {0}))
        if targets and not reasons and (pair := overlap(self.tensors, targets)):
            target, other = (self.paths[i] for i in pair)
            reason = f"the call writes to `{target}`, which shares memory with `{other}`"
            fix = "Pass a .clone() of one of them, or write to a new tensor."
            reasons.append({"reason": reason, "source": target, "location": None, "fix": fix})
        return Guard(walk, self.facts, targets, reasons)


class Guard:
    """What must hold for a recorded call to be replayed."""

    def __init__(self, walk: Walk, facts: dict[str, Fact], written: tuple[int, ...], reasons: list[Any]) -> None:
        self.facts, self.written, self.reasons = facts, written, reasons
        self._lines, self._variables = walk.lines, [at.variable for at in walk.tensor_places]
        self._constants = dict(walk.constants.values())

    @property
    def source(self) -> str:
        body = [*self._lines, f"tensors = ({', '.join(self._variables)},)"]
        body += [f"if not is_plain_target({self._variables[i]}): return" for i in self.written]
        if self.written and len(self._variables) > 2:
            body.append(f"if overlap(tensors, {self.written}): return")
        lines = ["def check(args, kwargs):", " try:", *(f"  {line}" for line in body)]
        return "\n".join(
            [*lines, " except (LookupError, ValueError, TypeError, AttributeError):", "  return", " return tensors"]
        )

    @cached_property
    def check(self) -> Check:
        """`check(args, kwargs)` gives the tensors that stand where the snapshot's stood, or None on a miss."""
        if self.reasons:
            return lambda args, kwargs: None
        scope: dict[str, Any] = {**self._constants, "bits": bits, "scalar": scalar, "slot": slot, "overlap": overlap}
        scope["is_plain_target"] = is_plain_target
        exec(compile(self.source, "<tensor_workbench guard>", "exec"), scope)
        return scope.pop("check")


snapshot = Snapshot


def nearest(guards: Iterable[Guard], now: Snapshot, dynamic: bool | None = None) -> list[kinds.Miss]:
    """Every difference between the present state and the closest of the guards, as the guards view takes them."""

    def compare(guard: Guard) -> list[Difference]:
        found = differences(guard.facts, now.facts, dynamic)
        if not found and not guard.reasons and (pair := overlap(now.tensors, guard.written)):
            target, other = (now.paths[i] for i in pair)
            fix = "Pass a .clone() of one of them: a write to shared memory cannot be fused."
            return [Difference(f"memory of {target}", "its own", f"shared with {other}", fix)]
        return found

    closest: list[Difference] = min(map(compare, guards), key=len, default=[])
    return [found.as_data() for found in closest]
