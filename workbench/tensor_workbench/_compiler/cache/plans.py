"""A bounded cache of plans, which decides when a signature has earned one."""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Callable
from typing import Any

from tensor_workbench_kernels.sizes import Derivation

from ..._base import events, kinds
from ..._dispatch import operator as dispatcher
from .generic import Numbers, Shared, derive, skeleton
from .signatures import Unplannable

Make = Callable[[Any, Derivation | None], Any]
DUE: Any = object()
_HISTORY, _MOST_GENERIC, _MOST_FAMILIES, _MOST_FAILURES, _RECENT = 8, 64, 256, 2, 6


class _Family:
    """The signatures that differ only in their numbers."""

    def __init__(self, outline: Any) -> None:
        self.outline = outline
        self.history: deque[Numbers] = deque(maxlen=_HISTORY)
        self.misses = 0  # Since its last plan.
        self.failures = 0  # To plan it with unknowns.


class Plans(Shared):
    """Use it as `plans.get(signature) or plans.find(signature)`, which gives None while there is no plan.

    `make(signature, derivation)` makes a plan or raises. It has a derivation if the signature holds unknowns. A family
    gets a plan once `patience` calls have missed. After `quickly` plans each takes more, so planning stays a small
    share of the time even if no signature ever returns.
    """

    def __init__(self, make: Make | None, patience: int, quickly: int, most: int) -> None:
        self._make, self._patience, self._quickly, self._most = make, patience, quickly, most
        self._known: dict[Any, Any] = {}
        self._generic: tuple[Callable[[Any], Any], ...] = ()  # The latest used first. Replaced whole, for threads.
        self._families: dict[Any, _Family] = {}
        self._seen: set[int] = set()
        self._recent: deque[Any] = deque()
        self.attempts = 0
        self.get = self._known.get

    def clear(self) -> None:
        self._known.clear()
        self._families.clear()
        self._recent.clear()
        self._generic, self.attempts = (), 0

    def find(self, signature: Any) -> Any:
        return self.add(signature, self._make) if (plan := self.recall(signature)) is DUE else plan

    def recall(self, signature: Any) -> Any:
        """A plan that takes no planning. Otherwise `DUE` if it is time to add one, or None."""
        if signature in self._known:  # It has been refused.
            return None
        for bind in self._generic:
            if (plan := bind(signature)) is not None:
                if bind is not self._generic[0]:
                    self._generic = (bind, *[other for other in self._generic if other is not bind])
                return self._keep_if_it_returns(signature, plan)
        family = self._family(signature)
        family.misses += 1
        late = self.attempts - self._quickly
        return DUE if family.misses >= self._patience + (2 + late // 4 if late >= 0 else 0) else None

    def _family(self, signature: Any) -> _Family:
        outline = skeleton(signature, found := list[Any]())
        if (family := self._families.get(outline)) is None:
            if len(self._families) >= _MOST_FAMILIES:
                self._families.clear()
            family = self._families[outline] = _Family(outline)
        if (numbers := tuple(found)) in family.history:
            family.history.remove(numbers)
        family.history.append(numbers)
        return family

    def add(self, signature: Any, make: Any) -> Any:
        family = self._family(signature)
        family.misses = 0
        self.attempts += 1
        with events.span(kinds.COMPILE, "a plan"):
            epoch, plan = dispatcher.epoch, self._plan(functools.partial(_made, make), signature, family)
        return self._keep(signature, plan) if epoch == dispatcher.epoch else None

    def _plan(self, make: Make, signature: Any, family: _Family) -> Any:
        """Whatever goes wrong, the call can run unplanned, and raise its own error at its own line."""
        dispatcher.caches.add(self)
        if family.failures < _MOST_FAILURES:
            try:
                bind = derive(make, family.outline, signature, list(family.history))
                if bind is not None and (plan := bind(signature)) is not None:
                    self._generic = (bind, *self._generic[: _MOST_GENERIC - 1])
                    return plan
            except Exception as error:
                family.failures += 1
                refused(error)
        try:
            return make(signature, None)
        except Exception as error:
            refused(error)
            return False

    def _keep_if_it_returns(self, signature: Any, plan: Any) -> Any:
        """Keeping a copy for every size would only age them into full collections, which pause the whole program."""
        if (mark := hash(signature)) in self._seen:
            return self._keep(signature, plan)
        if len(self._seen) >= self._most:
            self._seen.clear()
        self._seen.add(mark)
        self._recent.append(signature)
        self._known[signature] = plan
        if len(self._recent) > _RECENT:
            self._known.pop(self._recent.popleft(), None)
        return plan or None

    def _keep(self, signature: Any, plan: Any) -> Any:
        if len(self._known) >= self._most:
            for old in list(self._known)[: self._most // 2]:
                self._known.pop(old, None)
        self._known[signature] = plan
        return plan or None


def _made(make: Make, signature: Any, derivation: Derivation | None) -> Any:
    """False is a plan too, which says that these signatures can have none."""
    try:
        return make(signature, derivation)
    except Unplannable as error:
        refused(error)
        return False


def refused(error: Exception) -> None:
    """Where tests, and anyone who wonders why a call has no plan, can listen."""
