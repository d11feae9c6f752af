"""Events as a tree that a person can read: grouped by source line, with repeated iterations folded."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from ..._base import kinds
from ..._base.events import Event, data_of
from ..._base.location import Location

_SCOPES = frozenset[str]({kinds.MODULE, kinds.TRANSFORM, kinds.CALL})
_SHOWN = _SCOPES | {kinds.OP, kinds.KERNEL, kinds.COMPILE, kinds.BACKWARD, kinds.BATCH, kinds.DEVICE, kinds.MARK}
_MAX_DEPTH = 60
_MAX_PERIOD = 1000
_PERIODS_TRIED = 8
_NESTED_LOOPS = 4


@dataclass(slots=True, eq=False)
class Node:
    """An event, a `line` of them, the `gradient` of a line, or a `loop`.

    Inside a loop, it stands for its like in every iteration.
    """

    kind: str
    name: str
    location: Location | None
    ns: int
    data: kinds.Common = field(default_factory=kinds.Common)  # `data_of` gives its kind's own fields.
    events: list[int] = field(default_factory=list)
    children: list[Node] = field(default_factory=list)
    calls: int = 1
    repeats: int | None = None  # Of a loop.
    # The data of the latest iteration whose shapes are not those of the first.
    last: kinds.Op | None = None
    failed: bool = False
    # Equal for nodes that ran the same operators by the same routes, whatever their shapes and compiles.
    pattern: int = 0


def detail(event: Event | Node) -> str | None:
    """The word that tells it from others of its name."""
    return (
        data_of(event, kinds.KERNEL).get("engine")
        or data_of(event, kinds.OP).get("engine")
        or data_of(event, kinds.MODULE).get("path")
        or data_of(event, kinds.BATCH).get("rule")
        or data_of(event, kinds.CALL).get("outcome")
    )


def call_tree(events: Sequence[Event]) -> Node:
    root = Node("root", "", None, 0)
    homes: list[tuple[Node, int]] = []  # For each event, the node that takes its children, and that node's depth.
    for index, event in enumerate(events):
        parent, depth = homes[event.parent] if event.parent is not None and 0 <= event.parent < index else (root, 0)
        if event.kind in _SHOWN and depth < _MAX_DEPTH:
            node = Node(event.kind, event.name, event.location, event.duration_ns, event.data, [index])
            parent.children.append(node)
            parent, depth = node, depth + 1
        homes.append((parent, depth))
    root.ns = sum(child.ns for child in root.children)
    return _Folder().arrange(root)


class _Folder:
    def __init__(self) -> None:
        self._patterns: dict[Hashable, int] = {}

    def arrange(self, node: Node) -> Node:
        for child in node.children:
            self.arrange(child)
        if node.kind == "root" or node.kind in _SCOPES:
            node.children = self._by_forward_line(self._by_line(node))
        return self._seal(node)

    def _by_line(self, scope: Node) -> list[Node]:
        def line_of(node: Node) -> Location | None:
            # A backward node belongs to its forward line, which is not the line that is running.
            return scope.location if node.kind == "backward" else node.location

        grouped: list[Node] = []
        for location, run in itertools.groupby(scope.children, line_of):
            if location is None or location == scope.location:
                grouped += run
            else:
                nodes = list(run)
                line = Node("line", location.text, location, sum(node.ns for node in nodes))
                for node in nodes:  # The line already says that it runs a backward pass.
                    is_pass = (node.kind, node.name) == ("transform", "backward") and "error" not in node.data
                    line.children += node.children if is_pass else [node]
                grouped.append(self._seal(line))
        return grouped

    def _by_forward_line(self, nodes: list[Node]) -> list[Node]:
        """Gathers backward nodes. One with no forward operator, such as a leaf's, stays with those before it."""
        grouped: list[Node] = []
        for node in nodes:
            last = grouped[-1] if grouped and grouped[-1].kind == "gradient" else None
            linked = data_of(node, kinds.BACKWARD).get("forward") is not None
            if node.kind == "backward" and last and (node.location == last.location or not linked):
                last.children.append(node)
                last.ns += node.ns
            elif node.kind == "backward" and node.location:
                grouped.append(Node("gradient", node.location.text, node.location, node.ns, children=[node]))
            else:
                grouped.append(node)
        return [self._seal(node) if node.kind == "gradient" else node for node in grouped]

    def _seal(self, node: Node) -> Node:
        for _ in range(_NESTED_LOOPS):
            before = len(node.children)
            node.children = self._fold(node.children) if before > 1 else node.children
            if len(node.children) == before:
                break
        return self._label(node)

    def _label(self, node: Node) -> Node:
        data, op = node.data, data_of(node, kinds.OP)
        node.failed = "error" in data or any(child.failed for child in node.children)
        key = (
            node.kind,
            node.name,
            node.location,
            (detail(node), data.get("error"), data.get("lane"), node.repeats),
            tuple([(step.get("key"), step.get("action")) for step in op.get("route", ())]),
            tuple([value.get("dtype") for value in op.get("outputs", ())]),
            tuple([child.pattern for child in node.children if child.kind != "compile"]),
        )
        node.pattern = self._patterns.setdefault(key, len(self._patterns))
        return node

    def _fold(self, nodes: list[Node]) -> list[Node]:
        patterns = [node.pattern for node in nodes]
        following, seen = [0] * len(nodes), dict[int, int]()
        for i in reversed(range(len(nodes))):
            following[i] = seen.get(patterns[i], 0)
            seen[patterns[i]] = i
        folded, start = [], 0
        while start < len(nodes):
            # Two like operators in a row are seldom a loop; a line that runs twice is.
            period, repeats = _repetition(patterns, following, start, 2 if nodes[start].kind == "line" else 3)
            run = nodes[start : start + period * repeats]
            start += len(run)
            if repeats == 1 or any(node.kind == "compile" for node in run[:period]):
                folded += run
                continue
            loop = Node("loop", "", None, sum(node.ns for node in run), repeats=repeats)
            for i in range(period, len(run)):
                _absorb(run[i % period], run[i])
            loop.children = self._fold(run[:period])
            folded.append(self._label(loop))
        return folded


def _repetition(patterns: list[int], following: list[int], start: int, at_least: int) -> tuple[int, int]:
    """The shortest period that repeats from `start`, and how often. `following` links each pattern to its next use."""
    again = start
    for _ in range(_PERIODS_TRIED):
        again = following[again]
        period = again - start
        if not 0 < period <= _MAX_PERIOD or again + period > len(patterns):
            break
        if patterns[again - 1] != patterns[again + period - 1]:
            continue
        body, repeats = patterns[start:again], 1
        while patterns[start + repeats * period : again + repeats * period] == body:
            repeats += 1
        if repeats >= at_least:
            return period, repeats
    return 1, 1


def _absorb(first: Node, later: Node) -> None:
    first.ns += later.ns
    first.calls += later.calls
    first.events += later.events
    latest = later.last or data_of(later, kinds.OP)
    if _shapes(latest) != _shapes(data_of(first, kinds.OP)):
        first.last = latest
    if not later.children:
        return
    steps = ([child for child in node.children if child.kind != "compile"] for node in (first, later))
    for pair in zip(*steps, strict=True):
        _absorb(*pair)
    first.children += [child for child in later.children if child.kind == "compile"]


def _shapes(data: kinds.Op) -> list[list[int | str] | None]:
    return [value.get("shape") for value in (*data.get("inputs", ()), *data.get("outputs", ()))]
