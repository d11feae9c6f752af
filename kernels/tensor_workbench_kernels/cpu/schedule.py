"""How a program loops over arrays of given layouts: the order of the axes, which one fills the lanes, and the tiles.

A *column* is anything that advances with the loops: each operand, each output, the position and the index in the row.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..expr import COSTLY, REDUCTIONS, Expr, Program
from ..layout import Layout
from ..sizes import counting, deferred, rough
from . import jit

SHORT_ROW = 4096  # Up to here a row's sums stay accurate in float32, and its costly values fit on the stack.
SHORT_COLUMN = 256
_UNIT_WORK = 50_000
_SPLIT_FROM = 1 << 16
_STREAMS = 16
_SMALL = (("constant", 2), ("constant", 3))


class Pattern(NamedTuple):
    """All that a kernel knows of the layout. Sizes and strides arrive at run time."""

    # For each loop, outermost first, a letter per column: a digit for that step, "r" for -1, or "s" for any stride.
    steps: tuple[str, ...]
    kept: int  # The loops from here on run over a row.
    vector: int  # The loop whose iterations fill the lanes.
    lanes: int
    short: bool  # A row is so short that no lane adds more than SHORT_COLUMN values.
    once: tuple[bool, ...]  # The outputs that have one value per row.
    streams: bool = True  # Its arrays come from memory, so that fetching ahead pays.


@dataclass
class Loop:
    size: int
    strides: list[int]
    tile: int = 1  # How many iterations one unit of work takes.

    @property
    def tiles(self) -> int:
        return -(-self.size // self.tile)


@dataclass
class Schedule:
    pattern: Pattern
    loops: list[Loop]
    work: int

    @property
    def parts(self) -> int:
        """Into how many pieces each row is split."""
        return math.prod(loop.tiles for loop in self.loops[self.pattern.kept :])

    @property
    def units(self) -> int:
        return math.prod(loop.tiles for loop in self.loops)

    @property
    def params(self) -> list[int]:
        return [word for loop in self.loops for word in (loop.size, loop.tile, loop.tiles, *loop.strides)]


def is_costly(node: Expr) -> bool:
    return node.op in COSTLY and not is_small_power(node)


def is_small_power(node: Expr) -> bool:
    return node.op == "pow" and node.dtype.kind == "f" and (node.args[1].op, node.args[1].value) in _SMALL


@functools.lru_cache(maxsize=4096)
def cost(program: Program) -> int:
    """Roughly the simple operations per element."""
    return sum(15 if is_costly(node) else node.op != "constant" for node in program.nodes) + len(program.outputs)


@functools.lru_cache(maxsize=4096)
def interleaving(program: Program) -> int:
    """How many vectors to take at once. A polynomial is one long chain, which alone leaves the processor waiting."""
    costly = [node.dtype.itemsize for node in program.nodes if is_costly(node)]
    return 4 if 0 < sum(costly) <= 8 and max(costly) == 4 else 1


def _can_split(program: Program, once: Sequence[bool], along_row: bool) -> bool:
    """Whether it pays to reduce pieces of a row apart. Each further pass is then a launch of its own."""
    if any(node.op.startswith("arg") for node in program.nodes if node.op in REDUCTIONS):
        return False
    depth = program.generations
    simple = max(depth.values()) == 1 and all(
        flag or not depth[x] for x, flag in zip(program.outputs, once, strict=True)
    )
    return simple or not along_row


def _arrange(loops: list[Loop], arrays: int, ordered: bool) -> list[Loop]:
    """Put the axes in memory's order, as most arrays have it, and merge those that run on from one another."""
    loops = [loop for loop in loops if loop.size > 1]
    for i in range(0 if ordered else len(loops)):
        for j in range(i, 0, -1):
            pairs = [(abs(a), abs(b)) for a, b in zip(loops[j - 1].strides, loops[j].strides, strict=True) if a and b]
            if sum((a < b) - (a > b) for a, b in pairs[:arrays]) <= 0:
                break
            loops[j - 1], loops[j] = loops[j], loops[j - 1]
    merged: list[Loop] = []
    for loop in loops:
        if merged and merged[-1].strides == [stride * loop.size for stride in loop.strides]:
            loop = Loop(merged.pop().size * loop.size, loop.strides)
        merged.append(loop)
    return merged


def letters(loop: Loop, itemsizes: Sequence[int], fills_lanes: bool = True) -> str:
    """Only AVX-512 has masks quick enough to skip elements within a vector."""
    known = (
        {1: "1", -1: "r", **({2: "2", 3: "3", 4: "4"} if jit.target().has("avx512f") else {})} if fills_lanes else {}
    )
    pairs = zip(loop.strides, itemsizes, strict=True)
    return "".join(
        next((known[k] for k in known if stride == k * size), "s") if stride else "0" for stride, size in pairs
    )


@counting
@functools.lru_cache(maxsize=4096)
def _tiles(sizes: tuple[int, ...], work: int, least: int, blocked: bool) -> tuple[int, ...]:
    """Give a unit its share of iterations, each of this much work, in squares if the loops read across memory."""
    elements, tiles = max(_UNIT_WORK // work, least), []
    for depth, size in enumerate(reversed(sizes)):
        wanted = max(elements, 1)
        if depth == 0 and blocked:
            wanted = 64 if len(sizes) > 1 else max(wanted // 64, 1) * 64
        elif depth == 0:
            wanted = max(wanted // 64 * 64, min(wanted, 64))
        tiles.append(min(size, wanted))
        elements //= tiles[-1]
    return tuple(reversed(tiles))


@deferred
def _is_worth_splitting(count: int, row_size: int, along_row: bool) -> bool:
    return (count < 16 if along_row else row_size >= 512) and count * row_size >= _SPLIT_FROM


@deferred
def _price(size: int, strided: int, setup: int, lanes: int) -> float:
    """Of one element, if a loop of this size fills the lanes."""
    return (strided * min(size, lanes) + 2 + setup / -(-size // lanes)) / min(size, lanes)


def plan(
    program: Program,
    layouts: Sequence[Layout],
    shape: tuple[int, ...],
    axes: Sequence[int],
    once: tuple[bool, ...],
    parts: int | None = None,
) -> Schedule:
    """Schedule a launch over a shape that is not empty. `layouts` are the operands', then the outputs'.

    `parts` bounds the number of pieces that a row is split into; by default the sizes decide.
    """
    ops = {node.op for node in program.nodes}
    row_axes = sorted(axis % len(shape) for axis in axes) if ops & REDUCTIONS else []
    indexed = bool(ops & {"argmax", "argmin"})
    row_shape = [n if axis in row_axes else 1 for axis, n in enumerate(shape)]
    columns: list[Sequence[int]] = [layout.spread(shape) for layout in layouts]
    for sizes, used in ((shape, "position" in ops), (row_shape, indexed)):
        columns.append([math.prod(sizes[d + 1 :]) * (used and n > 1) for d, n in enumerate(sizes)])
    itemsizes = [layout.dtype.itemsize for layout in layouts] + [1, 1]
    loops = [Loop(n, [column[d] for column in columns]) for d, n in enumerate(shape)]
    kept = _arrange([loop for d, loop in enumerate(loops) if d not in row_axes], len(layouts), False)
    rows = _arrange([loops[d] for d in row_axes], len(layouts), indexed)
    if ops & REDUCTIONS and not rows:
        rows = [Loop(1, [0] * len(columns))]
    if not kept and not rows:
        kept = [Loop(1, [0] * len(columns))]

    lanes = jit.target().vector_bytes // 4

    def price(loop: Loop, setup: int) -> float:
        return _price(rough(loop.size), letters(loop, itemsizes)[: len(layouts)].count("s"), setup, lanes)

    if not rows and len(kept) > 1 and kept[-1].size <= 4 and price(kept[-2], 0) < price(kept[-1], 0):
        kept[-2:] = kept[-1], kept[-2]  # As in pixels of three colours, which would leave most lanes idle.
    along_row = bool(rows) and (not kept or price(rows[-1], 10) <= price(kept[-1], 0))
    vector = len(kept) + len(rows) * along_row - 1
    row_size, per_element = math.prod(loop.size for loop in rows), cost(program)
    count = math.prod(loop.size for loop in kept)
    # Few columns are likely a gradient summed over a batch, whose size should not choose the kernel.
    may_be_short = len(rows) == 1 if along_row else bool(rows) and rough(count) >= 1 << 14
    short = may_be_short and row_size <= (SHORT_ROW if along_row else SHORT_COLUMN)
    for loop in rows:
        loop.tile = loop.size
    steps = [letters(loop, itemsizes, d == vector) for d, loop in enumerate(kept + rows)]
    strided, cheap = (
        "s" in steps[vector][: len(layouts)],
        per_element < (32 if along_row and jit.target().registers == 32 else 12),
    )
    if set(steps[vector][: len(layouts)]) & set("234"):
        lanes = min(lanes, 16)
    elif rows and not strided and cheap and (not short if along_row else kept[-1].size >= 4 * lanes):
        # More accumulators in flight, and whole cache lines from each row.
        lanes *= 2 if along_row and ops & REDUCTIONS != {"sum"} else 4
    elif not strided and (kept + rows)[vector].size >= 4 * lanes:
        lanes *= interleaving(program)

    if (
        parts is None
        and rows
        and _is_worth_splitting(count, row_size, along_row)
        and _can_split(program, once, along_row)
    ):
        # Reading down columns, a piece is as many lines as the caches can follow at once.
        lines = max(_STREAMS, (1 << 15) // max(*map(abs, rows[-1].strides), 1))
        parts = min(64, row_size // SHORT_ROW) if along_row else min(1024, row_size // lines)
    if parts and parts > 1:
        tile = -(-rows[0].size // parts)
        rows[0].tile = -(-tile // 64) * 64 if along_row and len(rows) == 1 else tile
    reused = bool(rows) and short and len(kept) > 1 and not along_row
    work, least = per_element * math.prod(loop.tile for loop in rows), 0 if along_row else 1024 if reused else 64
    tiles = _tiles(tuple([loop.size for loop in kept]), work, least, (strided or reused) and not along_row)
    for loop, tile in zip(kept, tiles, strict=True):
        loop.tile = tile
    pattern = Pattern(tuple(steps), len(kept), vector, lanes, short, once)
    return Schedule(pattern, kept + rows, count * row_size * per_element)
