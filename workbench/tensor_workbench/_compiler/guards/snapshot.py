"""Snapshots of what a call depends on, and the guards made from them."""

from __future__ import annotations

import contextlib
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from tensor_workbench_kernels.lazy import cached_property

from ..._backends import jit
from ..._base import dtypes, kinds
from ..._core.tensor import Tensor
from ..._dispatch import keys, local
from ..._dispatch import operator as dispatcher
from ...nn._hooks import everywhere
from ...nn._members import registration_hooks
from ...optim.optimizer import rates_as_tensors
from ..cache.signatures import describe, form_of
from ..record.hazards import overlap
from ..routine.results import is_plain_target, tensors_in
from ..source import listed
from .notes import Fact, Place, bits, scalar
from .objects import slot
from .report import Difference, differences, fix_for_change
from .stores import Contents
from .walk import Walk

_VARIABLE, _TEST = re.compile(r"\bv[\d_]+\b"), re.compile(r"(if not \()(v\d+) is ")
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
        self.call = function, args, kwargs
        self.walk = walk = Walk(self.call)
        self._engine = _engine_facts()
        self._contents = [(tensor._data, tensor._edge) for tensor in walk.tensors]
        self._tables = [Contents(table, keys) for table, _, keys in walk.tables.values()]
        self.forms = list(map(form_of, walk.tensors))
        # `a.data = b` changes nothing while the two share memory, so they must not.
        self.rebinds = "data" in walk.stored or "set_" in walk.names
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
        # The default dtype and the JIT mode move the epoch too.
        walk.require(f"{walk.constant(dispatcher)}.epoch == {dispatcher.epoch}")

    @contextlib.contextmanager
    def rates_as_tensors(self) -> Iterator[None]:
        """Record the call in this block. Optimizers take the learning rates that no user's code can read as tensors."""
        token = rates_as_tensors.set({} if self.reasons else self.walk.rates)
        try:
            yield
        finally:
            rates_as_tensors.reset(token)

    def holds(self, value: Any) -> bool:
        """Whether this mutable object existed before the call, within its reach."""
        return id(value) in self.walk.objects

    def replaced(self) -> dict[int, dict[Any, Any]]:
        """After the call: by the id of each table that it stored in, the values that were there."""
        return {id(each.table): old for each in self._tables if (old := each.replaced())}

    def moved(self, replaced: dict[int, dict[Any, Any]]) -> frozenset[str]:
        """The paths of the tensors and numbers whose places now hold others of new sizes or values."""
        olds = [
            (old, self.walk.tables[table].table[key], (table, key))
            for table in replaced
            for key, old in replaced[table].items()
        ]
        changed = [(old, home) for old, new, home in olds if describe(old) != describe(new)]
        tensors, homes = {id(x) for old, _ in changed for x in tensors_in([old])}, {home for _, home in changed}
        return frozenset(
            path
            for path, each in self.walk.loose.items()
            if (
                id(self.tensors[each.tensor]) in tensors
                if each.tensor
                else self.walk.homes[each.variable].slot in homes
            )
        )

    def changes(self, replaced: dict[int, dict[Any, Any]]) -> list[kinds.Reason]:
        """After the call: a reason for each thing that it changed, other than tensor contents, `.grad` and these."""
        if self.reasons:
            return []
        before, after = self.walk, Walk(self.call, gradients=False, earlier=replaced)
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
        walk, reasons = self.walk, list(self.reasons)
        for i in walk.exact_rates.keys() & set(unread):  # Its optimizer did not take the tensor, so may have the float.
            walk.require(walk.exact_rates[i])
        targets = tuple(range(1, len(self.tensors)) if self.rebinds else sorted(set(written) - {0}))
        if targets and not reasons and (pair := overlap(self.tensors, targets)):
            target, other = (self.paths[i] for i in pair)
            reason = f"the call writes to `{target}`, which shares memory with `{other}`"
            fix = "Pass a .clone() of one of them, or write to a new tensor."
            reasons.append({"reason": reason, "source": target, "location": None, "fix": fix})
        return Guard(walk, self.facts, targets, reasons)

    def guard_except(self, free: Iterable[str]) -> Guard:
        """A guard that admits any sizes or value at these paths. It also finds the tables, and last their signature."""
        walk = self.walk
        hooks, guard = walk.constant(registration_hooks), Guard(walk, self.facts, (), [])
        loose = [walk.loose[path] for path in sorted(free)]
        guard.lines = [*walk.lines, f"if any({hooks}.values()): return"]
        for each in loose:
            for number, line in each.lines.items():
                guard.lines[number] = " " * walk.lines[number].startswith(" ") + line
        guard.found += [*(table.variable for table in walk.tables.values()), listed(x.description for x in loose)]
        return guard

    def matches(self, found: tuple[Any, ...]) -> bool:
        """Whether such a guard has found this snapshot's own tensors and tables. It makes learning rates anew."""
        own = [*self.tensors, *(each.table for each in self.walk.tables.values())]
        pairs = enumerate(zip(own, found, strict=False))
        return len(own) == len(found) - 1 and all(a is b or i in self.walk.exact_rates for i, (a, b) in pairs)

    def varies_from(self, guard: Guard) -> frozenset[str] | None:
        """The paths at which sizes or numbers differ from a guard's, or None if anything else does."""
        if guard.facts.keys() != self.facts.keys():
            return None
        pairs = {path: (old, new) for path, new in self.facts.items() if (old := guard.facts[path])[:3] != new[:3]}
        alike = all(path in self.walk.loose and _kind(old) == _kind(new) for path, (old, new) in pairs.items())
        return frozenset(pairs) if alike else None


def _kind(fact: Fact) -> Any:
    return (*fact.token[:3], len(fact.token[3]), fact.token[5]) if fact.kind == "tensor" else fact.kind


def _inlined(lines: list[str]) -> Iterator[str]:
    """Fetch a value that only one test needs in that test, which spares a large guard thousands of variables."""
    uses = Counter(name for line in lines for name in set(_VARIABLE.findall(line)))
    tested = {found[2] for line in lines if (found := _TEST.match(line))}
    waiting = {}
    for line in lines:
        name, _, expression = line.partition(" = ")
        if name in tested and uses[name] == 2:
            waiting[name] = expression
        elif (found := _TEST.match(line)) and (expression := waiting.pop(found[2], "")):
            rest = re.sub(rf"\b{found[2]}\b", "v", line[found.end() :])
            yield f"{found[1]}({expression if rest == line[found.end() :] else f'v := {expression}'}) is {rest}"
        else:
            yield line


class Guard:
    """What must hold for a recorded call to be replayed."""

    def __init__(self, walk: Walk, facts: dict[str, Fact], written: tuple[int, ...], reasons: list[Any]) -> None:
        self.facts, self.written, self.reasons = facts, written, reasons
        self.lines, self.found = walk.lines, [at.variable for at in walk.tensor_places]
        self._constants = dict(walk.constants.values())

    @property
    def source(self) -> str:
        body = [*self.lines, f"tensors = ({', '.join(self.found)},)"]
        body += [f"if not is_plain_target({self.found[i]}): return" for i in self.written]
        if self.written and len(self.found) > 2:
            body.append(f"if overlap(tensors, {self.written}): return")
        lines = ["def check(args, kwargs):", " try:", *(f"  {line}" for line in _inlined(body))]
        return "\n".join(
            [*lines, " except (LookupError, ValueError, TypeError, AttributeError):", "  return", " return tensors"]
        )

    @cached_property
    def check(self) -> Check:
        """`check(args, kwargs)` gives the tensors that stand where the snapshot's stood, or None on a miss."""
        if self.reasons:
            return lambda args, kwargs: None
        scope: dict[str, Any] = {**self._constants, "bits": bits, "scalar": scalar, "slot": slot, "overlap": overlap}
        scope.update(is_plain_target=is_plain_target, describe=describe)
        exec(compile(self.source, "<tensor_workbench guard>", "exec"), scope)
        return scope.pop("check")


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
