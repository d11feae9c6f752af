"""Replay for calls whose sizes or numbers vary, or that assign to attributes and items.

The user's function is traced on a double of its state, with unknowns for what varies. Each of its decisions on them
becomes a guard, like any of the planner's. The tape that comes out is then planned for each class of sizes.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from tensor_workbench_kernels.sizes import Derivation

from ..._base import kinds
from ..._base.location import STANDARD, owner
from ..._core.tensor import Tensor
from ..._dispatch import keys as K
from ..._dispatch import local
from .. import tape as T
from ..cache.generic import Shared, evaluator
from ..cache.plans import DUE, Plans
from ..cache.signatures import Unplannable, argument
from ..guards.snapshot import Guard, Snapshot
from ..guards.stores import Contents
from ..history import reason
from ..plan.plans import Plan, plan_for
from ..record.fusing import Fusing
from ..record.opaque import require_safe
from ..routine.results import refuse_hard_writes
from ..routine.tracing import PLAIN, Input, trace
from ..source import MISS, Source, listed
from .double import Double
from .routines import conclude

_PATIENCE, _MOST_NAMED = 6, 3
_PINNED = (
    "it needs the very value of a size or a number that varies",
    "use x.shape[0] for len(x) and n ** 0.5 for math.sqrt(n), loop outside, or pad to a few sizes",
)
# A trace costs many calls' time. One that fails, or that needs a size's very value, is seldom the last to do so.
_CREDIT, _WASTED, _REPLAYS_PER_CREDIT = 8, 4, 256


class Unready(Exception):
    """A family's guard holds, but the call must run its Python: to be traced if `is_due`, or since `plan` is new."""

    def __init__(self, family: Family, is_due: bool = False, plan: Plan | None = None) -> None:
        self.family, self.is_due, self.plan = family, is_due, plan


class Family(Shared):
    """The calls that one guard admits when it leaves the facts at the paths in `free` to a signature."""

    def __init__(self, name: str, state: Snapshot, free: frozenset[str], effects: list[kinds.Reason]) -> None:
        """`effects` say why an exact entry could not serve such a call, if it could not."""
        self.name, self.free, self.has_effects = name, free, bool(effects)
        self.reasons = effects  # Why a call that it admits runs its Python.
        self.guard: Guard = state.guard_except(free)
        self.data: kinds.Call = {"outcome": "replay", "kernels": []}
        if names := [f"`{path}`" for path in sorted(sorted(free), key=len)]:
            others = f" and {len(names) - _MOST_NAMED} more" * (len(names) > _MOST_NAMED)
            self.data["notice"] = f"One replay lets {', '.join(names[:_MOST_NAMED])}{others} vary."
        self.replays = self._misses = self._spent = 0
        self._routines = Plans(None, _PATIENCE if free else 1, quickly=_CREDIT, most=1024)

    def replay(self, found: tuple[Any, ...]) -> Any:
        routine = self._routines.get(found[-1]) or self._routines.recall(found[-1])
        if routine is None or routine is DUE:
            self._misses += 1
            raise Unready(self, routine is DUE and self._may_trace())
        result = routine(found)
        self.replays += result is not MISS
        return result

    def _may_trace(self) -> bool:
        return self._spent < _CREDIT + self.replays // _REPLAYS_PER_CREDIT

    @property
    def is_hopeless(self) -> bool:
        return not self._may_trace() and self.replays < self._misses

    def lesson(self, state: Snapshot) -> Callable[[], Any]:
        """Copy the state before a call. What this gives traces the copy, once the real call has proved it safe."""
        self._spent += _WASTED
        try:
            doubles = [Double(state.walk, state.call, self.free)]
        except Exception as error:
            self._note(error)
            return lambda: None
        found = self.guard.check(*state.call[1:])
        if found is None or not state.matches(found):  # Another thread has changed something meanwhile.
            return lambda: None

        def traced(signature: Any, derivation: Derivation | None) -> Callable[..., Any] | bool:
            if not doubles:
                return False
            try:
                routine = _routine(self, state, doubles.pop(), signature, derivation)
            except Exception as error:
                self._note(error)
                raise
            if derivation and derivation.pinned_at:
                self.reasons = [reason(*_PINNED, derivation.pinned_at)]
            else:
                self._spent -= _WASTED - 1
            return routine

        return functools.partial(self._routines.add, found[-1], traced)

    def _note(self, error: Exception) -> None:
        words = (
            error.args if isinstance(error, Unplannable) else ("it cannot be traced with stand-ins for its tensors",)
        )
        self.reasons = [reason(*words)]


def _routine(family: Family, state: Snapshot, double: Double, signature: Any, derivation: Derivation | None) -> Any:
    walk, source, tracer = state.walk, Source(), _Sizing(family, derivation)
    forms = list(state.forms)
    for path, item in zip(sorted(family.free), signature, strict=True):
        if (place := walk.loose[path].tensor) is not None:
            forms[place] = item
        else:
            double.put(path, argument(item, "", None))  # type: ignore[arg-type]
    inputs = []
    for i, (tensor, form) in enumerate(zip(double.tensors, forms[1:], strict=True), 1):  # The generator stays real.
        if form[3] & ~PLAIN:
            raise Unplannable("a tensor is not a plain one")
        tensor._data, tensor._keys = tracer.input(form, f"t{i}._data"), form[3] | K.RECORD
        inputs.append(Input.of(f"t{i}", tensor))
    grads = [each.tensor._grad for each in inputs]
    tables = enumerate(walk.tables.values(), len(forms))
    contents = {i: Contents(double.table(table), keys) for i, (table, _, keys) in tables if double.has(table)}
    with (derivation or Derivation()).exposed(lambda file: owner[file] > STANDARD):
        result = trace(tracer, local.get(), double.run)
    if tracer.failure or any(each.tensor._edge is not each.edge for each in inputs):
        raise tracer.failure or Unplannable("it gives an input a new history")
    stores = [(f"found[{i}][{key!r}]", each.table[key]) for i, each in contents.items() for key in each.replaced()]
    source.lines.append(f"{listed(f't{i}' for i in range(len(forms)))} = found[:{len(forms)}]")
    refuse_hard_writes(source, inputs, every=state.rebinds)
    for i in walk.exact_rates:  # An optimizer that did not take the tensor may have taken the float.
        if not tracer.reads(inputs[i - 1].tensor):
            source.lines.append(f"if t{i}._data != {source.constant(walk.tensors[i]._data)}: return MISS")
    tracer.place, tracer.assigns = len(source.lines), bool(stores)
    conclude(source, inputs, grads, tracer, result, double.holds, stores, derivation)
    return source.function(["found"])


class _Sizing(Fusing):
    """Its routine looks the plan up by the sizes, so that a new class of them needs no new trace."""

    is_real = True

    def __init__(self, family: Family, derivation: Derivation | None) -> None:
        super().__init__(family.name)
        self._family, self._derivation = family, derivation
        self.failure: Exception | None = None
        self.assigns = False
        self.place = 0  # Among the routine's lines, the last before it changes anything.

    def take(self, op: Any, handler: Callable[..., Any], args: tuple[Any, ...]) -> Any:
        try:
            return super().take(op, handler, args)
        except Exception as error:  # The user's code may catch it.
            self.failure = error
            raise

    def reads(self, tensor: Tensor) -> bool:
        value = tensor._data.buffer.input
        return any(ref.value == value for node in self.segment.nodes for ref in T.refs(node))

    def call(self, source: Source, tape: T.Tape, operands: Sequence[str]) -> None:
        needed, tape_for = evaluator(derivation := self._derivation or Derivation(), tape)
        sizes = tuple(derivation.unknowns[i] for i in needed)
        require_safe(tape, self.assigns)
        if not sizes:
            super().call(source, tape, operands)
            self._family.data["kernels"] = self.plan.summary  # type: ignore[union-attr]
            return
        make = functools.partial(_planned, self.name, tape_for, len(operands))
        find = functools.partial(_plan_at, self._family, plans := Plans(make, patience=1, quickly=24, most=512))
        known, key = source.constant(plans.get), source.constant(sizes)
        found = f"if (plan := {known}({key}) or {source.constant(find)}({key})) is None: return MISS"
        source.lines.insert(self.place, found)
        source.lines.append(f"{listed(f'o{i}' for i in range(len(tape.outputs)))} = plan[0]({', '.join(operands)})")


def _planned(name: str, tape_for: Any, count: int, sizes: Any, derivation: Derivation | None) -> tuple[Any, Plan]:
    tape, source, operands = tape_for(*sizes), Source(), [f"x{i}" for i in range(count)]
    (plan := plan_for(tape, name)).call_from(source, operands)
    source.lines.append(f"return {listed(f'o{i}' for i in range(len(tape.outputs)))}")
    return source.function(operands), plan


def _plan_at(family: Family, plans: Plans, sizes: Any) -> Any:
    attempts, found = plans.attempts, plans.find(sizes)
    if found and plans.attempts != attempts:
        family.data["kernels"] = found[1].summary
        raise Unready(family, plan=found[1])
    return found
