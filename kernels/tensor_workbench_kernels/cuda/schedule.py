"""Choose how threads share a lowered program's work, given its arrays' layouts."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import expr as E
from ..layout import Ints, dense_strides
from . import runtime
from .generate import ANY_STEP, BLOCK, WARP, Schedule, Source, generate

VECTOR_BYTES = 16
BUSY_THREADS = 1 << 18  # With fewer than this, long rows are split between teams.
LONG_TURNS = 64
CACHED = 1 << 20  # Up to this many elements, scattered reads cost less than the second launch of a split.
_MOST_HELD, _MOST_UNROLLED = 8, 640  # Turns whose values stay in registers, and operations in those turns.

# A shape, strides in bytes, and the address modulo VECTOR_BYTES. None is a number, which is passed by value.
Layout = tuple[Ints, Ints, int] | None
_Axis = tuple[int, Ints]  # A size, and every array's step in elements.


class Index(NamedTuple):
    """Operand 0 picks one of `limit` places, `step` elements apart, in the array of this number."""

    array: int
    limit: int
    step: int


class Launch:
    """A kernel with its grid and its sizes. Of each array that it is called with, it uses only the address."""

    def __init__(self, source: Source, threads: int, sizes: dict[str, int], moved: int = 0) -> None:
        self.source, self.blocks, self.moved = source, -(-threads // BLOCK), moved
        self.sizes = tuple([np.int64(sizes[name]) for name, _ in source.parameters if name[0] != "x"])
        self.kernel = load(source) if threads else None

    @property
    def text(self) -> str:
        return self.source.text

    def __call__(self, *values: Any) -> None:
        if self.kernel is None:
            return
        if not runtime.listeners:
            return self.kernel(self.blocks, values, self.sizes)
        with runtime.queued(self.source.name, source=self.text, bytes=self.moved):
            self.kernel(self.blocks, values, self.sizes)


@functools.lru_cache(maxsize=4096)
def load(source: Source) -> Callable[..., None]:
    return runtime.driver().load(source)


def kinds_of(program: E.Program) -> list[np.dtype]:
    return [*program.operands, *(node.dtype for node in program.outputs)]


def _merged(axes: list[_Axis], count: int) -> list[_Axis]:
    """Join the axes that all arrays walk as one."""
    merged: list[_Axis] = []
    for size, steps in axes:
        if merged and merged[-1][1] == tuple(size * step for step in steps):
            merged[-1] = (merged[-1][0] * size, steps)
        elif size != 1:
            merged.append((size, steps))
    return merged or [(1, (0,) * count)]


def _width(axes: list[_Axis], layouts: Sequence[Layout], itemsizes: list[int], must_walk: list[int]) -> int:
    """How many elements of the last axis can move in one aligned access."""
    size, last = axes[-1]
    walking = [(k, x[2]) for k, x in enumerate(layouts) if x and last[k]]
    if not walking or not set(last) <= {0, 1} or not all(last[k] for k in must_walk):
        return 1
    width = min(VECTOR_BYTES // max(itemsizes[k] for k, _ in walking), 8)
    aligned = all(
        misalignment % (width * itemsizes[k]) == 0 and all(steps[k] % width == 0 for _, steps in axes[:-1])
        for k, misalignment in walking
    )
    return width if aligned and size % width == 0 else 1


def _power_of_two(at_least: int) -> int:
    return 1 << (max(at_least, 1) - 1).bit_length()


def choose(
    program: E.Program,
    layouts: Sequence[Layout],
    shape: Ints,
    axes: Ints = (),
    index: Index | None = None,
    store: str = "store",
    parts: int = 1,
) -> tuple[Callable[[], Launch], int]:
    """What makes the launch, and into how many parts its rows would be better split."""
    for x in layouts:
        if x and np.broadcast_shapes(x[0], shape) != shape:
            raise ValueError(f"an array of shape {x[0]} does not fit a launch of shape {shape}")
    positions = any(node.op == "position" for node in program.nodes)
    arrays = [*layouts, (shape, dense_strides(shape, 1), 0) if positions else None]
    itemsizes = [*(kind.itemsize for kind in kinds_of(program)), 1]

    def steps_along(axis: int) -> Ints:
        pairs = zip(arrays, itemsizes, strict=True)
        return tuple(x[1][axis] // size if x and -axis <= len(x[0]) and x[0][axis] > 1 else 0 for x, size in pairs)

    every = {axis: (shape[axis], steps_along(axis)) for axis in range(-len(shape), 0)}
    reduces, output = program.reduces, len(program.operands)
    outer = [every[axis] for axis in every if not (reduces and axis in axes)]
    plain = not index and store == "store"
    if plain:  # Neighbouring threads write neighbouring memory.
        outer.sort(key=lambda axis: -abs(axis[1][output]))
    outer, inner = _merged(outer, len(arrays)), _merged([every[axis] for axis in sorted(axes)], len(arrays)) * reduces
    rows, length = (math.prod(size for size, _ in space) for space in (outer, inner))

    # Where neighbouring rows are neighbours in memory, a thread for each row reads them together.
    across = 1 in outer[-1][1][:output] and 1 not in inner[-1][1][:output] and rows >= WARP if inner else True
    alone = length <= 8 or (across and (length <= LONG_TURNS or rows * length > CACHED))
    whole = [k for k in range(output, len(layouts)) if not inner or any(steps[k] for _, steps in inner)]
    width = 1
    if plain and not (inner and alone):
        width = _width(outer + inner, layouts, itemsizes, whole)
    # A row that is visited more than once is read only once, if it fits in its team's registers.
    visits = sum(node.op in E.REDUCTIONS for node in program.nodes) + bool(inner and whole)
    room = min(_MOST_HELD, _power_of_two(_MOST_UNROLLED // (width * len(program.nodes)) + 1) // 2)
    accesses = length // width
    team = 1 if alone else 8 if accesses <= 16 else WARP if accesses <= WARP * max(room, 4) else BLOCK
    turns = -(-length // (team * width * parts))
    held = _power_of_two(turns) if visits > 1 and team > 1 and parts == 1 and turns <= room else 0

    steps = [tuple(s[k] if s[k] in (0, 1) else ANY_STEP for _, s in outer + inner) for k in range(len(arrays))]
    kinds = tuple(x and own for x, own in zip(arrays, steps, strict=True))
    indexed = index.array if index else None
    schedule = Schedule(program, len(outer), len(inner), kinds, width, team, held, parts > 1, indexed, store)
    sizes = {"rows": rows, "length": length, "turns": turns, "parts": parts} | (index._asdict() if index else {})
    for d, (size, own) in enumerate(outer + inner):
        sizes |= {f"n{d}": size} | {f"s{k}_{d}": value for k, value in enumerate(own)}
    threads = rows * team * parts if inner else rows // width
    moved = sum(math.prod(x[0]) * size for x, size in zip(layouts, itemsizes, strict=False) if x)
    wanted = min(BUSY_THREADS // max(threads, 1), 4 * turns // LONG_TURNS) if turns > LONG_TURNS else 1
    return lambda: Launch(generate(schedule), threads, sizes, moved), max(wanted, 1)
