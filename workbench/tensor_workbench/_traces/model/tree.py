"""A trace's layers as a tree, by who called whom."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TypeVar

from ..._base.events import of_kind
from ..._base.kinds import Kind
from ..._base.location import Location
from ..recording import Recording
from .facts import LAYER, MODEL, OUTSIDE, LayerFacts

D = TypeVar("D")


@dataclass(eq=False)
class Branch:
    name: str
    facts: LayerFacts
    location: Location | None
    parent: Branch | None = None
    children: list[Branch] = field(default_factory=list)

    def walk(self) -> Iterator[Branch]:
        """This layer and all below it, parents first."""
        stack = [self]
        while stack:
            yield (branch := stack.pop())
            stack += reversed(branch.children)

    def lineage(self) -> Iterator[Branch]:
        """This layer and those around it, inside out."""
        branch: Branch | None = self
        while branch is not None:
            yield branch
            branch = branch.parent

    @property
    def is_leaf(self) -> bool:
        return not any(child.facts["calls"] for child in self.children)

    @property
    def label(self) -> str:
        """As a sentence names it."""
        kind = self.facts["type"]
        if self.name == OUTSIDE:
            return "the code outside the layers"
        return f"`{self.name}`" if self.name == kind else f"`{self.name}` ({kind})"


class Tree:
    def __init__(self, trace: Recording) -> None:
        self.run = summary(trace, MODEL)
        self.by_name = {
            event.name: Branch(event.name, event.data, event.location) for _, event in of_kind(trace.events, LAYER)
        }
        self.root = self.by_name[OUTSIDE]
        for branch in self.by_name.values():
            if branch is not self.root:
                branch.parent = self.by_name[branch.facts["parent"] or OUTSIDE]
                branch.parent.children.append(branch)
        self.layers = list(self.root.walk())
        if len(self.layers) != len(self.by_name):
            raise ValueError("the layers do not form a tree")

    def totals(self, own: Callable[[Branch], float]) -> dict[Branch, float]:
        """A figure for each layer together with those below it."""
        found = {branch: own(branch) for branch in self.layers}
        for branch in reversed(self.layers):
            if branch.parent is not None:
                found[branch.parent] += found[branch]
        return found

    def families(self) -> dict[str, list[Branch]]:
        """Layers of one type whose names differ only in their first number, by a name with `*` in its place."""
        found = defaultdict(list)
        for branch in self.layers[1:]:
            found[re.sub(r"(?<![^.])\d+(?![^.])", "*", branch.name, count=1), branch.facts["type"]].append(branch)
        shared = defaultdict(list)
        for pattern, kind in found:
            shared[pattern].append(kind)
        return {
            f"of type {kind}" if pattern == "*" else f"`{pattern}`" + f" ({kind})" * (len(shared[pattern]) > 1): members
            for (pattern, kind), members in found.items()
        }


def has(trace: Recording, kind: str) -> bool:
    return any(event.kind == kind for event in trace.events)


def summary(trace: Recording, kind: Kind[D]) -> D:
    """The data of a trace's one event of this kind."""
    return of_kind(trace.events, kind)[0][1].data


def amount(value: float, unit: str = "") -> str:
    """A count in three digits: 124M, or 1.50 GFLOP."""
    for letter, scale in (("P", 1e15), ("T", 1e12), ("G" if unit else "B", 1e9), ("M", 1e6), ("k", 1e3)):
        if value >= scale * 0.9995:
            return f"{value / scale:.3g}{' ' if unit else ''}{letter}{unit}"
    return f"{value:.0f} {unit}".rstrip()


def figure(value: float) -> str:
    """A measured value in two digits."""
    return f"{value:,.0f}" if 99.5 <= abs(value) < 1e5 else re.sub(r"e\+?(-?)0*", r"e\1", f"{value:.2g}")
