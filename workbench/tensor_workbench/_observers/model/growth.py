"""Notices memory and graphs that pile up over the steps, and searches the user's variables for what holds them."""

from __future__ import annotations

import bisect
import weakref
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

from ..._traces.model.facts import SAVED, Growth
from .accounts import Thinned
from .library import Library
from .memory import Buffer, Level, Memory
from .variables import line_that_adds, user_frames, variables

_FEWEST_STEPS = 3
_FEWEST_ALIKE = 8  # Tensors from one line, in a program that has no steps.
_NOTICEABLE = 0.02  # Of the peak.
_MOST_OBJECTS, _DEEPEST = 200_000, 8
_PLAIN = frozenset({int, float, bool, str, bytes, complex, type(None)})
_NOT_THE_USERS = (
    "IPython",
    "ipykernel",
    "_pytest",
    "tensor_workbench._traces",
    "tensor_workbench._observers",
    "logging",
)


class _Token:
    """Lives as long as the graph of one step."""


class _Mark(NamedTuple):
    first_node: int
    loose: int
    graphs: int


@dataclass
class _Holding:
    buffers: list[Buffer] = field(default_factory=list)
    in_graphs: list[Buffer] = field(default_factory=list)
    nodes: list[int] = field(default_factory=list)

    def add(self, other: _Holding) -> None:
        self.buffers += other.buffers
        self.in_graphs += other.in_graphs
        self.nodes += other.nodes

    @property
    def bytes(self) -> int:
        return sum(buffer.bytes for buffer in (*self.buffers, *self.in_graphs))


def _parts(value: Any) -> Iterator[tuple[str | None, Any]]:
    """What a value refers to, each with how to write it after the value's own name if that is worth saying."""
    if isinstance(value, list | tuple | deque | set | frozenset):
        items = list(value)
        if not (items and type(items[0]) in _PLAIN and type(items[-1]) in _PLAIN and len(items) > 1000):
            yield from ((None, item) for item in reversed(items))
    elif isinstance(value, dict):
        for key, item in reversed(list(dict.items(value))):
            yield f"[{key!r}]" if isinstance(key, str) and key.isidentifier() else None, item
    elif isinstance(value, FunctionType):
        for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
            if "empty" not in repr(cell):
                yield name, cell.cell_contents
    elif not isinstance(value, type | ModuleType) and not str(type(value).__module__).startswith(_NOT_THE_USERS):
        try:
            attributes = dict(object.__getattribute__(value, "__dict__"))
        except (AttributeError, TypeError):
            return
        if "_parameters" in attributes:
            attributes |= attributes.pop("_modules", {})
            attributes["_parameters"] = attributes["_buffers"] = None
        yield from ((f".{name}", item) for name, item in attributes.items() if "param_groups" not in attributes)


class _Search:
    """Each tensor and node counts for the first variable that leads to it."""

    def __init__(self, memory: Memory, libraries: Sequence[Library], oldest_node: int) -> None:
        self._memory, self._libraries, self._oldest_node = memory, libraries, oldest_node
        self._seen: dict[int, Any] = {}
        self.holdings: dict[str, _Holding] = {}  # Parts come before their wholes.
        self.names = set()
        for name, value in variables():
            self.names.add(name)
            self._visit(value, name, 0)

    @property
    def is_cut_short(self) -> bool:
        return len(self._seen) >= _MOST_OBJECTS

    def _is_new(self, value: Any) -> bool:
        if id(value) in self._seen or self.is_cut_short:
            return False
        self._seen[id(value)] = value
        return True

    def _visit(self, value: Any, path: str | None, depth: int) -> _Holding:
        holding = _Holding()
        if type(value) in _PLAIN or depth > _DEEPEST or not self._is_new(value):
            return holding
        if library := next((each for each in self._libraries if issubclass(type(value), each.Tensor)), None):
            holding.buffers += self._buffers(library, [value])
            self._walk(library, library.node(value), holding)
        elif not (isinstance(value, deque) and value.maxlen):
            for suffix, part in _parts(value):
                # What a function closes over has a name of its own, however the function was reached.
                inner = suffix if isinstance(value, FunctionType) else path and suffix and path + suffix
                holding.add(self._visit(part, inner, depth + 1))
        if path and (holding.nodes or holding.buffers):
            self.holdings[path] = holding
        return holding

    def _buffers(self, library: Library, tensors: Iterable[Any]) -> list[Buffer]:
        found = (self._memory.find(library, tensor) for tensor in tensors)
        return [b for b in found if b is not None and b.step is not None and b.use >= SAVED and self._is_new(b)]

    def _walk(self, library: Library, node: Any, holding: _Holding) -> None:
        stack = [node] if node is not None else []
        while stack:
            node = stack.pop()
            if library.number(node) >= self._oldest_node and self._is_new(node):
                holding.nodes.append(library.number(node))
                holding.in_graphs += self._buffers(library, library.saved(node))
                stack += library.sources(node)


class GrowthWatch:
    """A search is slow, so one is made only while something piles up, and at intervals that double."""

    def __init__(self, memory: Memory) -> None:
        self.found: dict[str | None, Growth] = {}
        self.libraries: list[Library] = []
        self.code: CodeType | None = None  # What calls the model.
        self._memory = memory
        self._graphs: weakref.WeakSet[_Token] = weakref.WeakSet()
        self._marks = Thinned[_Mark](4096)
        self._has_token = False
        self._from_step = self._rises = self._highest = 0
        self._search_at = _FEWEST_STEPS
        self._earlier: dict[str, tuple[int, int]] = {}  # A variable's bytes when it was first seen, and that step.

    def graph_made(self, node: Any) -> None:
        if not self._has_token:
            self._has_token = True
            self._graphs.add(node.metadata.setdefault("tensor_workbench", _Token()))

    def graphs_used(self) -> None:
        """A backward pass has gone through the graphs of several steps, so they were kept for a purpose."""
        self._from_step = self._memory.step + 1
        self._rises, self._search_at = 0, _FEWEST_STEPS
        self.found = {name: growth for name, growth in self.found.items() if not growth["nodes"]}

    def step_ended(self, level: Level, is_last: bool) -> None:
        step, graphs = self._memory.step - 1, len(self._graphs)
        last = self._marks.items.get(step - 1)
        self._marks.add(step, _Mark(self.libraries[-1].next_number() if self.libraries else 0, level.loose, graphs))
        self._has_token = False
        if last is not None and (level.loose > self._highest or graphs > last.graphs):
            self._rises += 1
        self._highest = max(self._highest, level.loose) if step > 1 else level.loose
        if is_last and (self.found or self._rises >= _FEWEST_STEPS - 1 or step < _FEWEST_STEPS - 1):
            self._search(step, is_last)
        elif self._rises >= self._search_at:
            self._search_at *= 2
            self._search(step, is_last)

    def _search(self, step: int, is_last: bool) -> None:
        memory, marks = self._memory, self._marks.items
        rounds = self._rounds() if step < _FEWEST_STEPS - 1 else None
        if rounds == {}:
            return
        steps, ends = list(marks), [mark.first_node for mark in marks.values()]
        start = bisect.bisect_left(steps, self._from_step)
        search = _Search(memory, self.libraries, ends[start - 1] if start else 0)
        self.found = {name: g for name, g in self.found.items() if name and _variable_of(name) not in search.names}
        codes = [*(frame.f_code for frame in user_frames()), *filter(None, [self.code])]
        told: list[str] = []

        def has_risen(since: int, measure: str, by: float) -> bool:
            then = marks[steps[min(bisect.bisect_left(steps, since), len(steps) - 1)]]
            return search.is_cut_short or getattr(marks[step], measure) - getattr(then, measure) >= by / 3

        for path, holding in search.holdings.items():
            if any(other.startswith((f"{path}.", f"{path}[")) for other in told):
                continue
            buffers, nbytes = holding.buffers + holding.in_graphs, holding.bytes
            born = {rounds.get(id(b), 0) if rounds else b.step or 0 for b in holding.buffers}
            graphs = {steps[min(bisect.bisect_right(ends, number), len(steps) - 1)] for number in set(holding.nodes)}
            first_step, first_bytes = self._earlier.setdefault(path, (step, nbytes))
            noticeable = nbytes >= _NOTICEABLE * memory.peak
            if len(graphs) >= _FEWEST_STEPS and has_risen(min(graphs), "graphs", len(graphs)):
                count, nodes = min(len(graphs) * self._marks.stride, max(graphs) - min(graphs) + 1), len(holding.nodes)
            elif noticeable and len(born) >= _FEWEST_STEPS and (rounds or has_risen(min(born), "loose", nbytes)):
                count, nodes = len(born), 0
            elif noticeable and self._lengthens(first_step, first_bytes, step, nbytes):
                count = round(nbytes * (step - first_step) / (nbytes - first_bytes))
                nodes = len(holding.nodes) if len(graphs) >= _FEWEST_STEPS else 0
            else:
                continue
            told.append(path)
            line = line_that_adds(path, codes)
            saved = sum(buffer.bytes for buffer in holding.in_graphs)
            self.found[path] = self._growth(path, count, buffers, nodes, saved) | {"location": line and line.as_data()}
        if is_last and not self.found and not rounds:
            self._without_a_variable(step)

    def _lengthens(self, first_step: int, first_bytes: int, step: int, nbytes: int) -> bool:
        """One tensor may grow too, when each step joins something to it."""
        marks = self._marks.items
        recent = [mark.loose for at, mark in marks.items() if at >= first_step]
        steady = len(recent) >= _FEWEST_STEPS and all(map(int.__lt__, recent, recent[1:-1]))
        return steady and nbytes - first_bytes >= (recent[-2] - recent[0]) / 2 > 0

    def _rounds(self) -> dict[int, int]:
        """With no layers to mark the steps, each tensor that one line has made stands for a step."""
        made: Counter[int] = Counter()
        rounds = {}
        for buffer in list(self._memory.buffers.values()) if self.code is None else ():
            if buffer.step is not None and buffer.use >= SAVED:
                rounds[id(buffer)] = made[holder := self._memory.holder(buffer)]
                made[holder] += 1
        return rounds if max(made.values(), default=0) >= _FEWEST_ALIKE else {}

    def _without_a_variable(self, step: int) -> None:
        old = [b for b in list(self._memory.buffers.values()) if b.use >= SAVED and 0 < (b.step or 0) < step]
        most = self._growth(None, 0, old, 0, 0)["holder"]
        old = [buffer for buffer in old if self._memory.holder(buffer) == most]
        born, nbytes = {buffer.step or 0 for buffer in old}, sum(buffer.bytes for buffer in old)
        spans_the_run = len(born) >= _FEWEST_STEPS and min(born) <= 1 and max(born) == step - 1
        if spans_the_run and nbytes >= _NOTICEABLE * self._memory.peak:
            self.found[None] = self._growth(None, len(born), old, 0, 0)

    def _growth(self, variable: str | None, steps: int, buffers: list[Buffer], nodes: int, saved: int) -> Growth:
        holders: Counter[int] = Counter()
        for buffer in buffers:
            holders[self._memory.holder(buffer)] += buffer.bytes
        return {
            "variable": variable,
            "steps": steps,
            "bytes": holders.total(),
            "graph_bytes": saved,
            "nodes": nodes,
            "holder": max(holders, key=holders.__getitem__, default=None),
            "location": None,
        }


def _variable_of(path: str) -> str:
    return path.partition(".")[0].partition("[")[0]
