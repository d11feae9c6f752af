"""A lowered program as the source of a Numba-CUDA kernel.

No thread ever branches away from the others: loads and stores take a mask instead. So every lane reaches every
shuffle and barrier, and the emulator can run all threads in step. Sizes and strides are parameters, so a kernel
serves every size. The names that the source uses are defined twice, in `ptx` and in `emulator`.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..expr import INT64, REDUCTIONS, Expr, Program
from ..rewrite import COMBINE, identity
from .functions import assignment, expression, literal, shuffled, stored_name, type_name

BLOCK, WARP = 256, 32
ANY_STEP = 2
_THREAD = f"thread = int64(cuda.blockIdx.x) * {BLOCK} + int64(cuda.threadIdx.x)"


class Source(NamedTuple):
    """The text defines `kernel`. Each parameter has a name and a type; a pointer's is "pointer"."""

    name: str
    text: str
    parameters: tuple[tuple[str, str], ...]


class Schedule(NamedTuple):
    """All that a kernel's source depends on. Its arrays are the operands, the outputs, then the position."""

    program: Program
    outer: int  # The rank of the space of rows. Without reductions, a row is one element.
    inner: int  # The rank of a row.
    steps: tuple[tuple[int, ...] | None, ...]  # By array and axis: 0, 1 or ANY_STEP. None is passed by value.
    width: int = 1  # Elements in each load and store.
    team: int = 1  # Threads for each row: part or all of a warp, or a block.
    held: int = 0  # If not 0, a thread takes this many turns with no loop, and their values stay in registers.
    split: bool = False  # Whether several teams share a row, and each stores its own totals.
    indexed: int | None = None  # The array in which operand 0 picks a place along one more axis.
    store: str = "store"  # Or the atomic that combines values with what is there.


def _source(name: str, parameters: Sequence[tuple[str, str]], lines: list[str]) -> Source:
    head = f"def kernel({', '.join(parameter for parameter, _ in parameters)}):  # {re.sub(r'[^a-z0-9_]', '', name)}"
    return Source(name, "\n    ".join([head, *lines]) + "\n", tuple(parameters))


def _combined(reduction: str, dtype: np.dtype, a: str, b: str) -> str:
    return f"{type_name(dtype)}({expression(COMBINE[reduction], dtype, a, b)})"


class _Writer:
    def __init__(self, schedule: Schedule) -> None:
        self.schedule, self.program = schedule, schedule.program
        self.lines: list[str] = []
        self.indent = ""
        self.turn = 0
        self.names: dict[tuple[Expr, int], str] = {}
        self.numbers = {node: i for i, node in enumerate(self.program.nodes)}
        self.row_axes = range(schedule.outer, schedule.outer + schedule.inner)
        # What differs between the elements that one thread visits.
        moving = self.row_axes or [schedule.outer - 1]
        self.moves = [bool(steps) and any(steps[d] for d in moving) for steps in schedule.steps]  # type: ignore[index]
        if schedule.indexed is not None:
            self.moves[0], self.moves[schedule.indexed] = False, True
        self.varying: set[Expr] = set()
        self.level = self.program.generations
        for node in self.program.nodes:
            if node.op in ("operand", "position"):
                varies = self.moves[self.array_of(node)]
            else:
                varies = node.op not in REDUCTIONS and not self.varying.isdisjoint(node.args)
            if varies:
                self.varying.add(node)

    def array_of(self, node: Expr) -> int:
        return node.value if node.op == "operand" else len(self.schedule.steps) - 1

    def write(self, *texts: str) -> None:
        self.lines += [self.indent + line for text in texts for line in text.split("\n")]

    def key(self, node: Expr, lane: int = 0) -> tuple[Expr, int]:
        return node, self.turn * self.schedule.width + lane if node in self.varying else 0

    def name(self, node: Expr, lane: int = 0) -> str:
        return self.names[self.key(node, lane)]

    def locate(self, count: str, axes: Sequence[int], result: str, start: str) -> None:
        """Turn a flat count into coordinates, and those into each array's offset."""
        for d in reversed(axes[1:]):
            self.write(f"q{d} = quotient({count}, n{d})", f"c{d} = {count} - q{d} * n{d}")
            count = f"q{d}"
        self.write(f"c{axes[0]} = {count}")
        for k, steps in enumerate(self.schedule.steps):
            if steps is not None:
                terms = [f"c{d}" if steps[d] == 1 else f"c{d} * s{k}_{d}" for d in axes if steps[d]]
                self.write(f"{result}{k} = {' + '.join([f'{start}{k}'] * bool(start) + terms) or 'int64(0)'}")

    def load(self, node: Expr, names: list[str], at: str, mask: str) -> None:
        k, width = self.array_of(node), len(names)
        if node.op == "position":
            self.write(*[f"{name} = {at}{k} + {lane}" for lane, name in enumerate(names)])
            return
        if k == self.schedule.indexed:
            mask = "found"
        if width > 1 and not (self.schedule.steps[k] or [0])[-1]:  # It moves along the row, but not within an access.
            self.load(node, names[:1], at, mask)
            self.write(*[f"{name} = {names[0]}" for name in names[1:]])
            return
        kind = stored_name(node.dtype)
        fetch = f"load{width if width > 1 else ''}({kind}, x{k}, {at}{k}, {mask})"
        raw = [name + "_byte" * (node.dtype.kind == "b") for name in names]
        self.write(f"{', '.join(raw)} = {f'x{k}' if self.schedule.steps[k] is None else fetch}")
        self.write(*[f"{name} = {name}_byte != uint8(0)" for name in names if node.dtype.kind == "b"])

    def compute(self, targets: Sequence[Expr], varying: bool, at: str, mask: str) -> None:
        """Write those nodes that the targets need, and that are or are not varying."""
        needed = set(targets)
        for node in reversed(self.program.nodes):
            if node in needed and node.op not in REDUCTIONS:
                needed.update(node.args)
        for node in self.program.nodes:
            if node not in needed or (node in self.varying) != varying or self.key(node) in self.names:
                continue
            lanes = range(self.schedule.width if varying else 1)
            names = [f"v{self.numbers[node]}_{len(self.lines)}" + "abcdefgh"[i] * (len(lanes) > 1) for i in lanes]
            if node.op == "constant":
                names = [literal(node.value, node.dtype)]
            elif node.args:
                self.write(*[assignment(names[i], node, [self.name(x, i) for x in node.args]) for i in lanes])
            else:
                self.load(node, names, at, mask)
            self.names.update({self.key(node, i): names[i] for i in lanes})

    def store(self, number: int, width: int, at: str, mask: str) -> None:
        node, k = self.program.outputs[number], len(self.program.operands) + number
        values = [f"{stored_name(node.dtype)}({self.name(node, i)})" for i in range(width)]
        value = f"({', '.join(values)})" if width > 1 else values[0]
        place = f"b{k} + part" if self.schedule.split and at == "b" else f"{at}{k}"
        self.write(f"{self.schedule.store}(x{k}, {place}, {value}, {'found' if k == self.schedule.indexed else mask})")

    def turns(self, targets: Sequence[Expr]) -> Iterator[None]:
        """Write the visit to a thread's share of its row. At each yield the targets have names."""
        held, stride = self.schedule.held, self.schedule.team * self.schedule.width
        self.compute(targets, False, "b", "live")
        if not held:
            self.write("for turn in range(turns):")
            self.indent = "    "
        for self.turn in range(held or 1):
            self.write(f"j = first + {self.turn if held else 'turn'} * {stride}", "inside = live & (j < length)")
            self.locate("j", self.row_axes, "i", "b")
            self.compute(targets, True, "i", "inside")
            yield
        if not held:
            self.indent = ""
            self.names = {key: name for key, name in self.names.items() if key[0] not in self.varying}

    def totals(self, node: Expr) -> list[tuple[str, np.dtype]]:
        """The variables of a reduction. The last is its result."""
        name = f"r{self.numbers[node]}"
        return [(name, node.args[0].dtype), *[(f"{name}_at", INT64)] * (node.op not in COMBINE)]

    def absorb(self, node: Expr, values: Sequence[str], mask: str = "") -> None:
        (total, dtype), x = self.totals(node)[0], values[0]
        if node.op in COMBINE:
            combined = _combined(node.op, dtype, total, x)
            self.write(f"{total} = {f'select({mask}, {combined}, {total})' if mask else combined}")
            return
        beats = f"({x} {'>' if node.op == 'argmax' else '<'} {total}) | (({x} != {x}) & ({total} == {total}))"
        ties = f"(({x} == {total}) | (({x} != {x}) & ({total} != {total}))) & ({values[1]} < {total}_at)"
        self.write(f"wins = ({beats} | ({ties})){f' & {mask}' if mask else ''}")
        self.write(f"{total}, {total}_at = select(wins, {x}, {total}), select(wins, {values[1]}, {total}_at)")

    def butterfly(self, node: Expr, lanes: int) -> None:
        """Leave the total of each `lanes` neighbours in all of them."""
        totals = self.totals(node)
        while lanes := lanes // 2:
            self.write(*[f"{name}_other = {shuffled('xor', name, dtype, lanes)}" for name, dtype in totals])
            self.absorb(node, [f"{name}_other" for name, _ in totals])

    def reduce(self, nodes: list[Expr]) -> None:
        team = self.schedule.team
        for node in nodes:
            for (name, dtype), op in zip(self.totals(node), (node.op, "amin"), strict=False):
                self.write(f"{name} = {literal(identity(op, dtype), dtype)}")
        for _ in self.turns([node.args[0] for node in nodes]):
            for node in nodes:
                lanes = [self.name(node.args[0], lane) for lane in range(self.schedule.width)]
                while node.op == "sum" and len(lanes) > 1:  # Pairwise, which rounds less and waits less.
                    lanes = [_combined("sum", node.dtype, *lanes[i : i + 2]) for i in range(0, len(lanes), 2)]
                for lane, value in enumerate(lanes):
                    self.absorb(node, [value, f"j + {lane}"], "inside")
        for node in nodes:
            self.butterfly(node, min(team, WARP))
            self.names[node, 0] = self.totals(node)[-1][0]
        if team == BLOCK:
            totals = [total for node in nodes for total in self.totals(node)]
            for name, dtype in totals:
                self.write(f"{name}_all = cuda.shared.array({BLOCK}, {stored_name(dtype)})")
                self.write(f"{name}_all[member] = {stored_name(dtype)}({name})")
            self.write("cuda.syncthreads()")
            for name, dtype in totals:
                self.write(f"{name} = {type_name(dtype)}({name}_all[(member & {BLOCK // WARP - 1}) * {WARP}])")
            for node in nodes:
                self.butterfly(node, BLOCK // WARP)

    def pointwise(self) -> None:
        schedule, outputs = self.schedule, self.program.outputs
        self.write(f"row = thread * {schedule.width}", "live = row < rows")
        self.locate("row", range(schedule.outer), "b", "")
        if schedule.indexed is not None:
            self.write("index = load(int64, x0, b0, live)", "found = live & (index >= 0) & (index < limit)")
            self.write(f"b{schedule.indexed} = b{schedule.indexed} + index * step")
            self.names.update({(x, 0): "index" for x in self.program.nodes if (x.op, x.value) == ("operand", 0)})
        for varying in (False, True):
            self.compute(outputs, varying, "b", "live")
        for number in range(len(outputs)):
            self.store(number, schedule.width, "b", "live")

    def rows(self) -> None:
        schedule, nodes, outputs = self.schedule, self.program.nodes, self.program.outputs
        self.write(f"row, member = thread >> {schedule.team.bit_length() - 1}, thread & {schedule.team - 1}")
        if schedule.split:
            self.write("part = quotient(row, rows)", "live = part < parts")
            self.write(f"first = (part * turns * {schedule.team} + member) * {schedule.width}")
        else:
            self.write("live = row < rows", f"first = member * {schedule.width}")
        self.locate("(row - part * rows)" if schedule.split else "row", range(schedule.outer), "b", "")
        # Read first, because an output may take an operand's memory.
        self.compute([node for node in nodes if node.op == "operand"], False, "b", "live")
        for level in range(1, max(self.level.values()) + 1):
            self.reduce([node for node in nodes if node.op in REDUCTIONS and self.level[node] == level])
        whole = [i for i in range(len(outputs)) if self.moves[len(self.program.operands) + i]]
        self.compute(outputs, False, "b", "live")
        for number in range(len(outputs)):
            if number not in whole:
                self.store(number, 1, "b", "live & (member == 0)")
        for _ in self.turns([outputs[i] for i in whole]) if whole else ():
            for number in whole:
                self.store(number, schedule.width, "i", "inside")


@functools.lru_cache(maxsize=4096)
def generate(schedule: Schedule) -> Source:
    writer, program = _Writer(schedule), schedule.program
    writer.write(_THREAD)
    (writer.rows if schedule.inner else writer.pointwise)()
    kinds = [*program.operands, *(node.dtype for node in program.outputs)]
    arrays = [(f"x{k}", "pointer" if schedule.steps[k] else stored_name(kind)) for k, kind in enumerate(kinds)]
    sizes = re.findall(r"\b(?:rows|parts|turns|length|limit|step|n\d+|s\d+_\d+)\b", "\n".join(writer.lines))
    return _source(program.name, [*arrays, *((name, "int64") for name in sorted(set(sizes)))], writer.lines)


@functools.cache
def scan(kind: str, dtype: np.dtype) -> Source:
    """Running totals of contiguous rows. A warp takes a row, 32 elements at a time."""
    name, start = type_name(dtype), literal(identity(kind, dtype), dtype)
    combined = functools.partial(_combined, kind, dtype)
    lines = [_THREAD, f"row, lane, carry = thread >> 5, thread & 31, {start}", "for turn in range(turns):"]
    body = ["j = turn * 32 + lane", "inside = (row < rows) & (j < length)"]
    body += [f"v = select(inside, load({name}, x0, row * length + j, inside), {start})"]
    for distance in (1, 2, 4, 8, 16):
        body += [f"below = {shuffled('up', 'v', dtype, distance)}"]
        body += [f"v = select(lane >= {distance}, {combined('below', 'v')}, v)"]
    body += [f"v = {combined('carry', 'v')}", "store(x1, row * length + j, v, inside)"]
    body += [f"carry = {shuffled('idx', 'v', dtype, 31).replace('_idx', '')}"]
    parameters = [("x0", "pointer"), ("x1", "pointer"), *((size, "int64") for size in ("length", "rows", "turns"))]
    return _source(f"cum{kind}", parameters, [*lines, *(f"    {line}" for line in body)])
