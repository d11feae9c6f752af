"""How data moves between a layer's children and its own operators, followed through the memory that they share."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass

from ..._base.events import Span
from ..._traces.model.facts import INPUT, OUTPUT, Flow, Shape, Vertex, Where
from .accounts import Account, Line

_MOST_VERTICES = 4000
_PLUMBING = (
    "clone",
    "contiguous",
    "copy",
    "to",
    "to_copy",
    "unsafe_view",
    "reshape",
    "view",
    "getitem",
    "flatten",
    "constant_pad_nd",
    "slice",
)


@dataclass(slots=True, eq=False)
class Call:
    """A call of a layer. `graph` is there for its first."""

    account: Account
    span: Span | None
    parent: Call | None
    graph: Graph | None = None
    vertex: int | None = None  # In its parent's graph.
    drawn: bool = False  # Whether it or a call around it has a graph.
    # Whether PyTorch compiles or transforms it, so that its operators are not seen, or have axes of unknown meaning.
    veiled: bool = False
    sketched: int | None = None  # Its index among the calls that can be compared.

    def close(self, where: Callable[[Line], Where]) -> Call:
        """Returns the call around it."""
        if self.graph is not None:
            self.account.flow, self.graph = self.graph.flow(where, self.parent is None), None
        self.drawn = False
        return self.parent or self


# The call and the vertex that last wrote some memory. None stands for what was given to the model.
Source = tuple[Call | None, int | None] | None
CONSTANT: Source = (None, None)


class Graph:
    def __init__(self) -> None:
        self.vertices: list[tuple[Account | None, str, Line]] = []
        self.calls: list[int] = []
        self.edges: dict[tuple[int, int], Shape] = {}
        self._known: dict[Hashable, int] = {}
        self._last_layer: Account | None = None

    def add(self, layer: Account | None, operator: str, line: Line) -> int | None:
        """A vertex. What runs again at one line after the same layer is a loop, and has one vertex."""
        key = layer, operator, line and (id(line[0]), line[1]), self._last_layer
        self._last_layer = layer or self._last_layer
        if key not in self._known:
            if len(self.vertices) == _MOST_VERTICES:
                return None
            self._known[key] = len(self.vertices)
            self.vertices.append((layer, operator, line))
            self.calls.append(0)
        self.calls[self._known[key]] += 1
        return self._known[key]

    def flow(self, where: Callable[[Line], Where], is_outermost: bool) -> Flow | None:
        """Operators that only feed one other are merged into it, and those that lead nowhere are left out."""
        if not any(layer for layer, _, _ in self.vertices):
            return None
        names = [[operator] for _, operator, _ in self.vertices]
        after: dict[int, dict[int, Shape]] = defaultdict(dict)
        before: dict[int, set[int]] = defaultdict(set)
        for (source, target), shape in self.edges.items():
            after[source][target] = shape
            before[target].add(source)
        kept = dict.fromkeys(range(len(self.vertices)))
        for vertex in reversed(list(kept)):
            if self.vertices[vertex][0] is not None:
                continue
            targets = after[vertex].keys() - {vertex}
            heir = next(iter(targets)) if len(targets) == 1 else OUTPUT
            merges = heir != OUTPUT and self.vertices[heir][0] is None
            if not merges and (targets or is_outermost):
                continue
            del kept[vertex]
            for source in before[vertex] - {vertex}:
                shape = after[source].pop(vertex)
                if merges:
                    after[source].setdefault(heir, shape)
                    before[heir].add(source)
            if merges:
                before[heir].discard(vertex)
                names[heir] = names[vertex] + names[heir]
            del after[vertex]
        index = {INPUT: INPUT, OUTPUT: OUTPUT} | {vertex: position for position, vertex in enumerate(kept)}
        vertices: list[Vertex] = []
        for vertex in kept:
            layer, _, line = self.vertices[vertex]
            operators = [] if layer else sorted(dict.fromkeys(names[vertex]), key=_PLUMBING.__contains__)[:12]
            calls = self.calls[vertex] if layer else 1
            vertices.append(
                {
                    "layer": layer.name if layer else None,
                    "operators": operators,
                    "calls": calls,
                    "location": where(line),
                }
            )
        edges = [(index[s], index[t], shape) for s, targets in after.items() for t, shape in targets.items() if s != t]
        return {"vertices": vertices, "edges": edges}


def connect(call: Call, target: int | None, source: Source, shape: Shape) -> None:
    """Draw an edge to `target` in each call, from this one outwards, as far as the one in which the data was made."""
    around: Call | None = call
    while around is not None and source is not CONSTANT:
        maker, vertex = source or (None, None)
        while maker is not None and maker is not around:
            vertex, maker = maker.vertex, maker.parent
        start = INPUT if maker is None else vertex
        if around.graph is not None and target is not None and start is not None:
            around.graph.edges.setdefault((start, target), shape)
        if maker is not None:
            return
        target, around = around.vertex, around.parent
