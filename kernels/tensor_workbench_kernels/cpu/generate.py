"""The kernel generator: a program and a pattern of loops become one function, `kernel(params, addresses, lo, hi)`.

Each value is computed in the outermost loop that decides it, and is a vector only if it varies along the lanes. A row
is passed over once for each generation of reductions, and once more for the outputs that vary along it.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from ..expr import REDUCTIONS, Expr, Program
from ..rewrite import basic
from . import jit
from .functions import FUNCTIONS, Accumulator, cast, decode, encode, held_as, stored_as
from .ir import BOOL, Function, Value, module
from .schedule import SHORT_ROW, Pattern, is_costly, is_small_power

_MOST_SAVED = 4
_STEPS = {"1": "", "2": "*2", "3": "*3", "4": "*4", "r": "*-1", "s": "*step"}


@dataclass
class Scope:
    """What is known inside some of the loops."""

    values: dict[Expr, Value]
    places: list[Value]  # For each column, the address or the count at the first lane.
    entered: frozenset[int] = frozenset()
    mask: Value | None = None
    index: Value | None = None  # In the innermost loop.


def _varying(program: Program, pattern: Pattern) -> dict[Expr, frozenset[int]]:
    """For each node, the loops along which it varies."""
    loops: dict[Expr, frozenset[int]] = {}
    for node in program.nodes:
        if node.op in ("operand", "position"):
            column = node.value if node.op == "operand" else -2
            loops[node] = frozenset(d for d, steps in enumerate(pattern.steps) if steps[column] != "0")
        elif node.op in REDUCTIONS:
            loops[node] = frozenset(range(pattern.kept))
        else:
            loops[node] = frozenset().union(*(loops[arg] for arg in node.args))
    return loops


def evaluate(f: Function, node: Expr, args: Sequence[Value]) -> Value:
    """A constant, a cast or a scalar function."""
    if node.op == "constant":
        value = node.dtype.type(node.value) if node.dtype.kind not in "iu" else node.value
        return f.constant(value, held_as(node.dtype))
    if node.op == "cast":
        return cast(args[0], node.dtype)
    if node.op == "bits":
        return args[0].view(node.dtype)
    if is_small_power(node):
        result = args[0] * args[0] if node.args[1].value == 2 else args[0] * args[0] * args[0]
    else:
        result = FUNCTIONS[node.op](*args)
    return result if node.op == "where" or result.dtype == node.dtype else cast(result, node.dtype)


class _Generator:
    def __init__(self, f: Function, program: Program, pattern: Pattern) -> None:
        self.f, self.program, self.pattern = f, program, pattern
        self.varying, self.generation = _varying(program, pattern), program.generations
        self.order = {node: i for i, node in enumerate(program.nodes)}
        self.rows = range(pattern.kept, len(pattern.steps))
        self.saved: dict[Expr, Value] = {}  # Where an earlier pass left a row of costly values.
        self.bounds: list[tuple[Value, Value]] = []
        self.strides: list[list[Value]] = []

    def kernel(self) -> None:
        f, pattern = self.f, self.pattern
        params, data, first, last = f.parameters
        columns = len(pattern.steps[0])
        words = [[params[d * (3 + columns) + i] for i in range(3 + columns)] for d in range(len(pattern.steps))]
        self.strides = [row[3:] for row in words]
        scope = Scope({}, [*(data[i] for i in range(columns - 2)), f.constant(0), f.constant(0)])
        self.hoist(self.program.outputs, scope)
        with f.loop(first, last) as unit:
            tiles: list[Value] = [unit] * len(words)
            # Pieces of rows come last, so that neighbouring units read neighbouring memory.
            order = [*reversed(range(pattern.kept)), *self.rows[:1]]
            for d in order:
                tiles[d], unit = (unit, unit) if d == order[-1] else (unit % words[d][2], unit // words[d][2])
            for d, (size, tile, *_) in enumerate(words):
                start = tiles[d] * tile if d in order else f.constant(0)
                self.bounds.append((start, (start + tile).at_most(size)))
            for column, once in enumerate(pattern.once, len(self.program.operands)):
                if once and self.rows:  # Each piece of a split row has its own result.
                    scope.places[column] += tiles[pattern.kept] * self.strides[pattern.kept][column]
            self.nest(range(pattern.kept), scope, self.program.outputs, self.row)

    def nest(self, loops: Sequence[int], scope: Scope, goals: Sequence[Expr], body: Callable[[Scope], None]) -> None:
        """Run `body` inside these loops, with as much of `goals` evaluated as can be."""
        self.hoist(goals, scope)
        if not loops:
            return body(scope)
        d, lanes = loops[0], self.pattern.lanes
        start, stop = self.bounds[d]

        def enter(index: Value, mask: Value | None) -> None:
            places = [
                place if step == "0" else place + index * (self.itemsize(column) if step == "1" else stride)
                for column, (place, step, stride) in enumerate(
                    zip(scope.places, self.pattern.steps[d], self.strides[d], strict=True)
                )
            ]
            self.nest(loops[1:], Scope(dict(scope.values), places, scope.entered | {d}, mask, index), goals, body)

        if d != self.pattern.vector:
            with self.f.loop(start, stop) as index:
                return enter(index, scope.mask)
        tail = start + ((stop - start) & -lanes)
        with self.f.loop(start, tail, lanes) as index:
            enter(index, None)
        with self.f.when(tail < stop):
            enter(tail, self.f.first(stop - tail, lanes))

    def itemsize(self, column: int) -> int:
        dtypes = (*self.program.operands, *(node.dtype for node in self.program.outputs))
        return dtypes[column].itemsize if column < len(dtypes) else 1

    def missing(self, goals: Iterable[Expr], scope: Scope) -> list[Expr]:
        """What `goals` need that is not yet known, arguments first."""
        found, stack = set(), list(goals)
        while stack:
            node = stack.pop()
            if node not in found and node not in scope.values:
                found.add(node)
                stack += () if node in self.saved else node.args
        return sorted(found, key=self.order.__getitem__)

    def hoist(self, goals: Iterable[Expr], scope: Scope) -> None:
        for node in self.missing(goals, scope):
            if node.op in REDUCTIONS or not self.varying[node] <= scope.entered:
                continue
            if node in self.saved:
                value = self.slot(node, scope).load(stored_as(node.dtype), self.pattern.lanes)
                scope.values[node] = decode(value, node.dtype)
            elif node.op == "operand":
                scope.values[node] = decode(self.load(node.value, stored_as(node.dtype), scope), node.dtype)
            elif node.op == "position":
                scope.values[node] = self.count(-2, scope)
            elif all(arg in scope.values for arg in node.args):
                scope.values[node] = evaluate(self.f, node, [scope.values[arg] for arg in node.args])

    def slot(self, node: Expr, scope: Scope) -> Value:
        assert scope.index is not None
        return self.saved[node] + scope.index * node.dtype.itemsize

    def count(self, column: int, scope: Scope) -> Value:
        """A column's place in each lane."""
        d = self.pattern.vector
        step, lanes = self.pattern.steps[d][column], self.f.iota(self.pattern.lanes)
        if step == "0":
            return scope.places[column]
        return scope.places[column] + (lanes if step == "1" else lanes * self.strides[d][column])

    def access(self, column: int, scope: Scope) -> tuple[Value, int, Value | None, list[int] | None]:
        """An address or one for each lane, how many elements move, their mask, and the place of each lane in them."""
        step, lanes, place = self.pattern.steps[self.pattern.vector][column], self.pattern.lanes, scope.places[column]
        if step in "01s":
            return self.count(column, scope) if step == "s" else place, 1 if step == "0" else lanes, scope.mask, None
        if step == "r":
            places = list(reversed(range(lanes)))
            return (
                place - (lanes - 1) * self.itemsize(column),
                lanes,
                scope.mask and scope.mask.shuffle(scope.mask, places),
                places,
            )
        gap, used = int(step), scope.mask or self.f.constant(True, BOOL, lanes)
        mask = used.shuffle(
            self.f.constant(False, BOOL, lanes), [lanes if i % gap else i // gap for i in range(gap * lanes)]
        )
        return place, gap * lanes, mask, list(range(0, gap * lanes, gap))

    def load(self, column: int, dtype: np.dtype, scope: Scope) -> Value:
        address, count, mask, places = self.access(column, scope)
        value = address.load(dtype, count, mask)
        return value.shuffle(value, places) if places else value

    def store(self, once: bool, scope: Scope) -> None:
        for i, node in enumerate(self.program.outputs):
            if self.pattern.once[i] == once:
                address, count, mask, places = self.access(len(self.program.operands) + i, scope)
                value = scope.values[node]
                value = encode(value.shuffle(value, [0]) if value.lanes > count else value, node.dtype)
                value = value.splat(len(places) if places else count)
                if places:
                    value = value.shuffle(value, [places.index(j) if j in places else 0 for j in range(count)])
                address.store(value, mask)

    def row(self, scope: Scope) -> None:
        """All stores come after the last load, so an output may be the very memory of an operand."""
        outputs = list(zip(self.program.outputs, self.pattern.once, strict=True))
        full = [node for node, once in outputs if not once]
        reductions = [node for node in self.program.nodes if node.op in REDUCTIONS]
        count = max([self.generation[node] for node in reductions] + [self.generation[node] + 1 for node in full])
        passes = [[node for node in reductions if self.generation[node] == i + 1] for i in range(count)]
        goals = [[node.args[0] for node in nodes] for nodes in passes]
        goals[-1] += full
        for i, nodes in enumerate(passes):
            self.sweep(scope, nodes, goals[i], [goal for later in goals[i + 1 :] for goal in later], i == count - 1)
        self.hoist(self.program.outputs, scope)
        if any(once and node not in scope.values for node, once in outputs):
            raise ValueError(f"an output of {self.program.name} varies along the row, and has no room to")
        self.store(True, scope)
        self.saved.clear()

    def sweep(self, scope: Scope, nodes: list[Expr], goals: list[Expr], later: list[Expr], last: bool) -> None:
        """One pass over the row."""
        f, pattern = self.f, self.pattern
        along_row = pattern.vector in self.rows
        likes = [f.constant(0, held_as(node.args[0].dtype), pattern.lanes) for node in nodes]
        totals = [
            Accumulator(node.op, like, not pattern.short, along_row) for node, like in zip(nodes, likes, strict=True)
        ]
        keep = self.worth_saving(goals, later, scope) if pattern.short and along_row else []
        buffers = {node: f.buffer((SHORT_ROW + pattern.lanes) * node.dtype.itemsize) for node in keep}

        def body(inner: Scope) -> None:
            for node, total in zip(nodes, totals, strict=True):
                index = self.count(-1, inner) if node.op.startswith("arg") else None
                total.add(inner.values[node.args[0]], inner.mask if along_row else None, index)
            for node, buffer in buffers.items():
                assert inner.index is not None
                (buffer + inner.index * node.dtype.itemsize).store(encode(inner.values[node], node.dtype))
            if last:
                self.store(False, inner)
            if self.rows and not along_row and not pattern.short:
                # Going down columns, the next lanes' part of this line.
                self.prefetch(inner, lambda column: pattern.lanes * self.itemsize(column), -1)
            elif pattern.streams and not pattern.short:
                self.prefetch(inner, lambda column: 1024, -1)  # The processor itself stops at the end of a page.
            elif along_row and pattern.kept and nodes and self.generation[nodes[0]] == 2:
                # A second pass finds its row in the cache, and would leave the memory bus idle.
                self.prefetch(inner, self.strides[pattern.kept - 1].__getitem__, pattern.kept - 1)

        self.nest(self.rows, scope, goals, body)
        self.saved.update(buffers)
        scope.values.update({node: total.result() for node, total in zip(nodes, totals, strict=True)})

    def prefetch(self, scope: Scope, ahead: Callable[[int], Value | int], loop: int) -> None:
        """Ask for what the processor would not foresee, of each packed column that moves with this loop."""
        pattern = self.pattern
        for column, place in enumerate(scope.places[:-2]):
            if pattern.steps[pattern.vector][column] == "1" and pattern.steps[loop][column] != "0":
                for offset in range(0, pattern.lanes * self.itemsize(column), 64):
                    (place + ahead(column) + offset).prefetch(to_write=column >= len(self.program.operands))

    def worth_saving(self, goals: list[Expr], later: list[Expr], scope: Scope) -> list[Expr]:
        """The last values of this pass that later passes need, where they took a costly function."""
        now = self.missing(goals, scope)
        costly: set[Expr] = set()
        for node in now:
            varies = self.pattern.vector in self.varying[node] and node not in self.saved
            if varies and (is_costly(node) or not costly.isdisjoint(node.args)):
                costly.add(node)
        wanted = {*later, *(arg for node in set(self.missing(later, scope)).difference(now) for arg in node.args)}
        return [node for node in now if node in costly and node in wanted][: _MOST_SAVED - len(self.saved)]


def build(program: Program, pattern: Pattern, symbol: str) -> str:
    f = Function(symbol, 4)
    _Generator(f, basic(program), pattern).kernel()
    return module(f)


def describe(program: Program, pattern: Pattern) -> str:
    """The kernel for people to read. It also identifies the code in the cache, so it leaves nothing out."""
    inputs, loops = len(program.operands), range(len(pattern.steps))
    letters = [f"i{d}" if d < pattern.kept else f"r{d - pattern.kept}" for d in loops]

    def place(name: str, column: int) -> str:
        steps = [pattern.steps[d][column] for d in loops]
        parts = [letters[d] + _STEPS[s] * (d == pattern.vector) for d, s in enumerate(steps) if s != "0"]
        return f"{name}[{', '.join(parts)}]" if parts else name

    names: dict[Expr, str] = {}
    lines: list[str] = []
    for node in program.nodes:
        args = ", ".join(names[arg] for arg in node.args)
        if node.op == "operand":
            names[node] = place(f"x{node.value}", node.value)
        elif node.op == "constant":
            names[node] = f"{node.dtype.name}({np.asarray(node.value).item()!r})"
        else:
            text = place("position", -2) if node.op == "position" else f"{node.op}({args})"
            if node.op in REDUCTIONS:
                over = place("", -1) if node.op.startswith("arg") else ""
                text = f"{node.op}({args} for {', '.join(letters[pattern.kept :])} in row){over and '  # by ' + over}"
            names[node] = f"v{len(lines)}"
            lines.append(f"{names[node]} = {f'{node.dtype.name}({args})' if node.op == 'cast' else text}")
    for i, (node, once) in enumerate(zip(program.outputs, pattern.once, strict=True)):
        lines.append(f"{place(f'out{i}', inputs + i)} = {names[node]}{'  # once per row' * once}")
    head = [f"# {', '.join(f'x{i}: {dtype.name}' for i, dtype in enumerate(program.operands)) or 'no operands'}"]
    notes = ", short rows" * pattern.short + ", in the cache" * (not pattern.streams)
    head.append(f"# {pattern.lanes} lanes along {letters[pattern.vector]}{notes}")
    if not pattern.kept:
        return "\n".join(head + lines)
    return "\n".join([*head, f"for {', '.join(letters[: pattern.kept])} in tile:", *(f"    {x}" for x in lines)])


@functools.lru_cache(maxsize=4096)
def load(program: Program, pattern: Pattern) -> tuple[int, str]:
    """The kernel's address, and its description."""
    source = describe(program, pattern)
    return jit.load(program.name, source, functools.partial(build, program, pattern)), source
