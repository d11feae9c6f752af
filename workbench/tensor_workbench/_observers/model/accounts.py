"""Each layer's running totals, and the clock that feeds them."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from time import perf_counter_ns
from typing import Any, Generic, TypeVar

from ..._base.events import Span
from ..._base.layers import Layer
from ..._base.location import Location, Site
from ..._traces.model.facts import OUTSIDE, Flow, LayerFacts, Shape
from .library import Library, own_tensors

T = TypeVar("T")
Line = Site | Location | None


@dataclass(slots=True, eq=False)
class Account:
    name: str
    layer: Layer | None = None
    library: Library | None = None
    caller: Account | None = None
    parts: list[Account] = field(default_factory=list)  # By ownership.
    line: Line = None
    calls: int = 0
    compiled: bool = False
    probed: bool = False  # Its values were read from compiled code.
    settings: str = ""
    outputs: list[Shape] = field(default_factory=list)
    parameters: int = 0
    trainable: int = 0
    parameter_bytes: int = 0
    tied: list[str] = field(default_factory=list)
    ns: list[int] = field(default_factory=lambda: [0, 0, 0])  # By phase.
    flops: int = 0
    made: int = 0  # Bytes.
    saved: int = 0
    flow: Flow | None = None
    first_step: tuple[list[int], int] | None = None  # Its `ns` and `made` until then.

    def weights(self, kind: str = "_parameters") -> list[tuple[str, Any]]:
        return own_tensors(self.layer.module(), kind) if self.layer else []

    def with_parts(self) -> list[Account]:
        found = [self]
        for owner in found:
            found += owner.parts
        return found

    def with_idle_parts(self) -> list[Account]:
        """This layer, and the parts whose weights it may use without ever having called them."""
        found = [self]
        for owner in found:
            found += [part for part in owner.parts if not part.calls]
        return found

    def lineage(self) -> Iterator[Account]:
        account: Account | None = self
        while account is not None:
            yield account
            account = account.caller

    def share_with(self, caller: Account) -> None:
        """A layer that several others call belongs to the innermost that holds them all."""
        around = set(caller.lineage())
        if self.caller is not None and self not in around:
            self.caller = next(account for account in self.caller.lineage() if account in around)

    def drop_warm_up(self, steps: int) -> int:
        """Where the first step did the same work as the others but took far longer, count it as one of them."""
        if self.first_step is None or steps < (2 if self.layer else 3):
            return 0
        firsts, made = self.first_step
        if self.layer is not None and abs((self.made - made) / (steps - 1) - made) > made / 10:
            return 0
        dropped = 0
        for phase, first in enumerate(firsts):
            usual = (self.ns[phase] - first) // (steps - 1)
            if first > 2 * usual > 0:
                self.ns[phase] -= first - usual
                dropped += first - usual
        return dropped

    def facts(self, parent: Account | None) -> LayerFacts:
        return {
            "type": self.layer.kind if self.layer else "",
            "settings": self.settings,
            "parent": parent.name if parent else None,
            "calls": self.calls,
            "compiled": self.compiled,
            "probed": self.probed,
            "outputs": self.outputs,
            "parameters": self.parameters,
            "trainable": self.trainable,
            "parameter_bytes": self.parameter_bytes,
            "tied": self.tied,
            "forward_ns": self.ns[0],
            "backward_ns": self.ns[1],
            "flops": self.flops,
            "saved_bytes": self.saved,
            "flow": self.flow,
        }


def settings(module: Any) -> str:
    """What a module says of itself, and its small numbers that it does not mention."""
    try:
        told = str(module.extra_repr())[:200] if hasattr(module, "_parameters") else ""
    except Exception:  # It is the user's code, and may need what only their own `repr` sets up.
        told = ""
    numbers = [
        f"{name}={value}"
        for name, value in vars(module).items()
        if type(value) is float and not name.startswith("_") and not re.search(rf"\b{re.escape(name)}=", told)
    ]
    return ", ".join(filter(None, [told, *numbers[:4]]))


class Accounts:
    MOST = 20_000

    def __init__(self) -> None:
        self.outside = Account(OUTSIDE)
        self.by_name = {OUTSIDE: self.outside}
        self.weighted: list[Account] = []
        self.called: list[Account] = []
        self._uncounted: list[Account] = []
        self._owners: dict[int, tuple[Account, str]] = {}

    def of(self, span: Span) -> Account:
        """The account of the layer that a span has its place in."""
        return self.outside if span.layer is None else self.by_name.get(span.layer.layer.name, self.outside)

    def open(self, layers: Iterable[Layer], library: Library) -> list[Account]:
        opened = [Account(layer.name, layer, library) for layer in layers if layer.name not in self.by_name]
        del opened[max(self.MOST - len(self.by_name), 0) :]
        self.by_name.update((account.name, account) for account in opened)
        self.weighted += [account for account in opened if account.weights() or account.weights("_buffers")]
        self._uncounted += opened
        for account in opened:
            if account.layer and account.layer.parent and (owner := self.by_name.get(account.layer.parent.name)):
                owner.parts.append(account)
        return opened

    def owner(self, parameter: Any) -> Account | None:
        found = self._owners.get(id(parameter))
        return found[0] if found else None

    def count_parameters(self) -> None:
        """Once their model has run, since a lazy layer has no sizes before."""
        for account in self._uncounted:
            self._count(account)
        self._uncounted = []

    def _count(self, account: Account) -> None:
        for name, parameter in account.weights():
            owner, own_name = self._owners.setdefault(id(parameter), (account, name))
            if (owner, own_name) != (account, name) and dict(owner.weights()).get(own_name) is parameter:
                account.tied += [owner.name] if owner is not account and owner.name not in account.tied else []
            elif "Uninitialized" not in type(parameter).__name__:
                self._owners[id(parameter)] = account, name
                account.parameters += parameter.numel()
                account.trainable += parameter.numel() * parameter.requires_grad
                account.parameter_bytes += parameter.numel() * parameter.element_size()

    def parents(self) -> dict[Account, Account | None]:
        """The layers that ran, in that order, under their callers. Then those with weights that did not."""
        found = {account: account.caller for account in (self.outside, *self.called)}
        for account in self.weighted:
            chain, above = [], account.layer
            while above is not None and (owner := self.by_name.get(above.name)) and owner not in found:
                chain.append(owner)
                above = above.parent
            parent = (above and self.by_name.get(above.name)) or self.outside
            # Containers are listed only in compiled code, where nothing else gives the tree its shape.
            hidden = any(link.compiled for link in self._upwards(parent, found))
            for link in reversed(chain if hidden else chain[:1]):
                found[link], parent = parent, link
        return found

    @staticmethod
    def _upwards(account: Account | None, parents: dict[Account, Account | None]) -> Iterator[Account]:
        while account is not None:
            yield account
            account = parents.get(account)


class Clock:
    """The program's own time. It stands still for the observer's work, compiling, imports and garbage collection."""

    def __init__(self) -> None:
        self.ns = self.paused_ns = 0
        self.compiling: list[Span] = []
        self._stood = self._collecting_from = 0
        self._modules = len(sys.modules)
        self._from = perf_counter_ns()

    def stop(self, account: Account, phase: int) -> None:
        """Charge the time since `start`."""
        spent = perf_counter_ns() - self._from
        while self.compiling:
            span = self.compiling.pop()
            self.leave_out((span.end_ns or span.start_ns) - span.start_ns)
        if len(sys.modules) != self._modules:  # A first use has imported something.
            self.leave_out(max(spent - self._stood, 0) if account.layer or phase else 0)
        if self._stood:
            spent = max(spent - self._stood, 0)
        self.ns += spent
        account.ns[phase] += spent

    def start(self) -> None:
        self._stood, self._modules = 0, len(sys.modules)
        self._from = perf_counter_ns()

    def leave_out(self, ns: int, ours: bool = False) -> None:
        self._stood += ns
        self.paused_ns += 0 if ours else ns

    def collection(self, phase: str, info: dict[str, int]) -> None:
        if phase == "start":
            self._collecting_from = perf_counter_ns()
        elif self._collecting_from and not self.compiling:
            self.leave_out(perf_counter_ns() - self._collecting_from)


class Thinned(Generic[T]):
    """An item for evenly spaced steps of a run of any length, and for its latest. Each may `absorb` those after it."""

    def __init__(self, most: int, absorb: Callable[[T, T], T] = lambda kept, dropped: kept) -> None:
        self.most, self.stride, self._absorb = most, 1, absorb
        self.items: dict[int, T] = {}

    def add(self, step: int, item: T) -> None:
        self._thin([step - 1] if step else [])
        self.items[step] = item
        while len(self.items) > self.most:
            self.stride *= 2
            self._thin(list(self.items)[:-1])

    def _thin(self, steps: list[int]) -> None:
        for step in steps:
            if (kept := step - step % self.stride) != step:
                self.items[kept] = self._absorb(self.items[kept], self.items.pop(step))
