"""The replays that a compiled function has, and how a call that ran its Python adds to them."""

from __future__ import annotations

from collections.abc import Callable, Container
from dataclasses import dataclass
from typing import Any

from tensor_workbench_kernels import memory
from tensor_workbench_kernels.locks import process_lock

from ..._base import kinds
from ..cache.signatures import Unplannable
from ..guards.snapshot import Guard, Snapshot
from ..history import reason
from ..record.call import RecordedCall
from .budget import Budget, Outline
from .family import Family, Unready
from .routines import Exact

_MOST_ENTRIES, _MOST_FAMILIES, _MOST_GUARDS = 32, 8, 8
_LARGE_GUARD = 1000
_UNTRACED = "it assigns to something, or calls a collective or your own kernel"
_lock = process_lock()  # For the entries of all compiled functions.


@dataclass(slots=True)
class Entry:
    check: Callable[..., Any]
    replay: Callable[..., Any]
    data: kinds.Call
    guard: Guard
    family: Family | None = None


class Entries:
    def __init__(self, name: str, static: bool) -> None:
        """If `static`, each size and number has an entry of its own."""
        self._name, self._static = name, static
        self.all: tuple[Entry, ...] = ()  # Exact ones, the latest first, then families. Replaced whole, for threads.
        self.guards: tuple[Guard, ...] = ()  # Of the latest walks, to explain the next miss.
        self.reasons: list[kinds.Reason] = []  # Why the last call that was walked could not replay.
        self.given_up: dict[frozenset[str], list[kinds.Reason]] = {}  # Why no family can leave these paths free.
        self.budget = Budget()
        self.age = 0  # The followed calls since one was added.

    def known(self) -> list[Guard]:
        return list(dict.fromkeys((*self.guards, *[each.guard for each in self.all])))

    def why_it_reruns(self) -> list[kinds.Reason]:
        return self.reasons or next(reversed(self.given_up.values()), [])

    def _note(self, guard: Guard) -> None:
        self.guards = (guard, *self.guards[: _MOST_GUARDS - 1])

    def remember(self, state: Snapshot, refusal: list[kinds.Reason] | None = None) -> None:
        """Note a walk that made no entry."""
        if refusal:
            self.budget.failed()
            self.reasons = refusal
        self._note(state.guard())

    def _keep(self, is_kept: Callable[[Entry], bool]) -> None:
        with _lock:
            self.all = tuple(filter(is_kept, self.all))

    def is_worth_recording(self, seen: Outline, replays: int, unready: Unready | None) -> bool:
        """For a call that did not replay. A family that will never learn is given up here."""
        if unready and (family := unready.family).is_hopeless:
            self.budget.failed()
            self.given_up, self.reasons = self.given_up | {family.free: family.reasons}, []
            self._keep(lambda entry: entry.family is not family)
        if unready and (unready.is_due or unready.plan or unready.family.has_effects):
            return unready.is_due
        return self.budget.allows(seen, replays, self._static, has_family=bool(unready))

    def drop_unused(self, used: Container[int]) -> None:
        """One that has not replayed only slows the rest. `used` has the ids of the data of those that have."""
        self._keep(lambda entry: id(entry.data) in used)

    def record(self, call: RecordedCall, state: Snapshot, unready: Unready | None) -> Any:
        """Make the call. Then add an entry that replays it, teach it to its family, or note why neither can be."""
        grads = [tensor._grad for tensor in state.tensors]
        lesson = unready and unready.is_due and unready.family.lesson(state)
        for array in state.arrays:
            call.recorder.shared.add(array)
        with state.rates_as_tensors():
            result = call.call(*state.call)
        try:
            call.require_repeatable()
            if not (reasons := state.changes(replaced := state.replaced())):
                if lesson:
                    lesson()
                    self.reasons = []
                elif replaced or call.recorder.met_step:
                    words = [*(each["reason"] for each in state.changes({})), _UNTRACED][0]
                    why = reason(words, "None is needed: it replays after a few calls")
                    self._add_family(state, state.moved(replaced), [why])
                else:
                    reasons = self._add_exact(state, Exact(state, grads, call.only, result))
        except Unplannable as refusal:
            reasons = [*state.reasons, reason(*refusal.args)]
        if reasons:
            self.remember(state, reasons)
        return result

    def _add_exact(self, state: Snapshot, exact: Exact) -> list[kinds.Reason]:
        if (guard := state.guard(exact.written, exact.unread)).reasons:
            return guard.reasons
        if len(guard.facts) > _LARGE_GUARD:  # Python's compiler needs room, which idle buffers can give.
            memory.release()
        data: kinds.Call = {"outcome": "replay", "kernels": exact.plan.summary if exact.plan else []}
        entry = Entry(guard.check, exact.function(), data, guard)
        self._add_family(state, frozenset(), [])
        with _lock:
            self._note(guard)
            families = [each for each in self.all if each.family]
            others = [each for each in self.all if not each.family][: _MOST_ENTRIES - len(families) - 1]
            self.all, self.reasons, self.age = (entry, *others, *families), [], 0
        return []

    def _add_family(self, state: Snapshot, free: frozenset[str], reasons: list[kinds.Reason]) -> None:
        """It leaves free whatever differs from the entries that are otherwise alike. `reasons` say what it assigns."""
        alike = [(entry, found) for entry in self.all if (found := state.varies_from(entry.guard)) is not None]
        kin = [entry.family for entry, _ in alike if entry.family]
        free = frozenset() if self._static else free.union(*[x for _, x in alike], *[family.free for family in kin])
        if free and free in self.given_up:
            if reasons:
                self.remember(state, self.given_up[free])
            return
        if not (free or reasons) or (not self._static and any(family.free == free for family in kin)):
            return
        family = Family(self._name, state, free, reasons)
        entry = Entry(family.guard.check, family.replay, family.data, family.guard, family)
        with _lock:
            self._note(family.guard)
            older = [each for each in self.all if each.family and (each.family.replays or each.family not in kin)]
            exact = [each for each in self.all if not each.family]
            self.all, self.reasons, self.age = (*exact, *older[1 - _MOST_FAMILIES :], entry), reasons, 0
