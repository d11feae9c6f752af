"""Choose a schedule for a program and its layouts, and launch it. Each layout is planned once."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import expr as E
from ..numpy_target import quietly
from ..reference import is_half
from . import runtime
from .array import Array, Ints, dense_strides, empty
from .generate import ANY_STEP, BLOCK, WARP, Schedule, Source, generate
from .lower import lower

_VECTOR_BYTES = 16
BUSY_THREADS = 1 << 18  # With fewer than this, long rows are split between teams.
LONG_TURNS = 64


class Layout(NamedTuple):
    shape: Ints
    strides: Ints
    itemsize: int
    misalignment: int = 0


class Index(NamedTuple):
    """Operand 0 picks one of `limit` places, `step` elements apart, in the array of this number."""

    array: int
    limit: int
    step: int


class Launch:
    """A kernel with its grid and its sizes."""

    def __init__(self, source: Source, threads: int, sizes: dict[str, int], moved: int = 0) -> None:
        self.source, self.blocks, self.moved = source, -(-threads // BLOCK), moved
        self.sizes = [np.int64(sizes[name]) for name, _ in source.parameters if name[0] != "x"]

    def __call__(self, *values: Any) -> None:
        if not self.blocks:
            return
        driver, kernel = runtime.driver(), _load(self.source)
        args = [driver.pointer(x) if type(x) is Array else x for x in values] + self.sizes
        if not runtime.listeners:
            return kernel(self.blocks, args)
        with runtime.queued(self.source.name, source=self.source.text, bytes=self.moved):
            kernel(self.blocks, args)


@functools.lru_cache(maxsize=4096)
def _load(source: Source) -> Any:
    return runtime.driver().load(source)


def _merged(axes: list[tuple[int, Ints]], count: int) -> list[tuple[int, Ints]]:
    """Join the axes, each a size and every array's step, that all arrays walk as one."""
    merged: list[tuple[int, Ints]] = []
    for size, steps in axes:
        if merged and merged[-1][1] == tuple(size * step for step in steps):
            merged[-1] = (merged[-1][0] * size, steps)
        elif size != 1:
            merged.append((size, steps))
    return merged or [(1, (0,) * count)]


def _width(axes: list[tuple[int, Ints]], layouts: Sequence[Layout | None], must_walk: slice) -> int:
    """How many elements of the last axis can move in one aligned access."""
    size, last = axes[-1]
    walking = [(k, x) for k, x in enumerate(layouts) if x and last[k] and x.itemsize]
    if not walking or not set(last) <= {0, 1} or 0 in last[must_walk]:
        return 1
    width = min(_VECTOR_BYTES // max(x.itemsize for _, x in walking), 8)
    aligned = all(
        x.misalignment % (width * x.itemsize) == 0 and all(steps[k] % width == 0 for _, steps in axes[:-1])
        for k, x in walking
    )
    return width if aligned and size % width == 0 else 1


@functools.lru_cache(maxsize=8192)
def plan(
    program: E.Program,
    layouts: tuple[Layout | None, ...],
    shape: Ints,
    axes: Ints = (),
    index: Index | None = None,
    store: str = "store",
    parts: int = 1,
) -> tuple[Launch, int]:
    """A lowered program's launch, and into how many parts its rows should be split. None is passed by value."""
    positions = any(node.op == "position" for node in program.nodes)
    arrays = [*layouts, Layout(shape, dense_strides(shape, 1), 0) if positions else None]

    def step(x: Layout | None, axis: int) -> int:
        return x.strides[axis] // (x.itemsize or 1) if x and -axis <= len(x.shape) and x.shape[axis] > 1 else 0

    for x in layouts:
        if x and np.broadcast_shapes(x.shape, shape) != shape:
            raise ValueError(f"an array of shape {x.shape} does not fit a launch of shape {shape}")
    every = {axis: (shape[axis], tuple(step(x, axis) for x in arrays)) for axis in range(-len(shape), 0)}
    reduces, output = _reduces(program), len(program.operands)
    outer = [every[axis] for axis in every if not (reduces and axis in axes)]
    if not index and store == "store":  # Neighbouring threads write neighbouring memory.
        outer.sort(key=lambda axis: -abs(axis[1][output]))
    outer, inner = _merged(outer, len(arrays)), _merged([every[axis] for axis in axes], len(arrays)) * reduces
    rows, length = (math.prod(size for size, _ in space) for space in (outer, inner))
    # Where neighbouring rows are neighbours in memory, a thread for each row reads them together.
    across = not inner or (1 in outer[-1][1][:output] and 1 not in inner[-1][1][:output] and rows >= WARP)
    team = 1 if across or length <= 8 else WARP if length <= 1024 else BLOCK
    width = 1
    if not index and store == "store" and (team > 1 or not inner):
        width = _width(outer + inner, arrays, slice(0) if inner else slice(output, -1))
    turns = -(-length // (team * width * parts))
    steps = [tuple(s[k] if s[k] in (0, 1) else ANY_STEP for _, s in outer + inner) for k in range(len(arrays))]
    kinds = tuple(x and own for x, own in zip(arrays, steps, strict=True))
    schedule = Schedule(program, len(outer), len(inner), kinds, width, team, parts > 1, index and index.array, store)
    sizes = {"rows": rows, "length": length, "turns": turns, "parts": parts} | (index._asdict() if index else {})
    for d, (size, own) in enumerate(outer + inner):
        sizes |= {f"n{d}": size} | {f"s{k}_{d}": value for k, value in enumerate(own)}
    threads = rows * team * parts if inner else rows // width
    moved = sum(math.prod(x.shape) * x.itemsize for x in layouts if x)
    wanted = min(BUSY_THREADS // max(threads, 1), 4 * turns // LONG_TURNS) if turns > LONG_TURNS else 1
    return Launch(generate(schedule), threads, sizes, moved), max(wanted, 1)


def _by_value(value: Any, dtype: np.dtype) -> list[Any]:
    number = quietly().run(dtype.type, value[()] if isinstance(value, np.ndarray) else value)
    if dtype.kind == "c":
        return [number.real, number.imag]
    return [number.view(np.uint16) if is_half(dtype) else np.uint8(number) if dtype.kind == "b" else number]


def _layouts(values: Sequence[Any]) -> tuple[Layout | None, ...]:
    return tuple(
        [
            Layout(x.shape, x.strides, x.dtype.itemsize, x.address % _VECTOR_BYTES) if type(x) is Array else None
            for x in values
        ]
    )


@functools.lru_cache(maxsize=1024)
def _stages(program: E.Program) -> tuple[E.Program, list[E.Program], E.Program] | None:
    """A program's first reductions, the programs that total their parts, and the rest with those as operands."""
    late: set[E.Expr] = set()
    first = []
    for node in program.nodes:
        if node.op in E.REDUCTIONS and late.isdisjoint(node.args):
            first.append(node)
        if node.op in E.REDUCTIONS or not late.isdisjoint(node.args):
            late.add(node)
    if any(node.op.startswith("arg") for node in first):
        return None
    new = {node: E.operand(len(program.operands) + i, node.dtype) for i, node in enumerate(first)}
    for node in program.nodes:
        new.setdefault(node, E.Expr(node.op, tuple(new[x] for x in node.args), node.dtype, node.value))
    kinds = (*program.operands, *(node.dtype for node in first))
    return (
        E.Program(program.name, program.operands, tuple(first)),
        [E.Program(node.op, (node.dtype,), (E.call(node.op, E.operand(0, node.dtype)),)) for node in first],
        E.Program(program.name, kinds, tuple(new[node] for node in program.outputs)),
    )


def _run_lowered(program: E.Program, values: list[Any], shape: Ints, axes: Ints, *how: Any) -> None:
    launch, parts = plan(program, _layouts(values), shape, axes, *how)
    if parts == 1 or not (stages := _stages(program)):
        return launch(*values)
    (first, totalling, rest), count = stages, len(program.operands)
    row = _row_shape(shape, axes)
    pieces = [empty((parts, *row), node.dtype) for node in first.outputs]
    given = [*values[:count], *(x.look(row, x.strides[1:]) for x in pieces)]
    plan(first, _layouts(given), shape, axes, parts=parts)[0](*given)
    totals = [empty(row, x.dtype) for x in pieces]
    for total, x, adding in zip(totals, pieces, totalling, strict=True):
        _run_lowered(adding, [x, total], x.shape, (-x.ndim,))
    values = [*values[:count], *totals, *values[count:]]
    if all(x.size == totals[0].size for x in values[len(rest.operands) :]) and not _reduces(rest):
        # Nothing more is read along the rows.
        shape = row
        used = {node.value for node in rest.nodes if node.op == "operand"}
        values[:count] = [values[k] if k in used else _by_value(0, rest.operands[k])[0] for k in range(count)]
    _run_lowered(rest, values, shape, axes)


def _reduces(program: E.Program) -> bool:
    return any(node.op in E.REDUCTIONS for node in program.nodes)


def _row_shape(shape: Ints, axes: Ints) -> Ints:
    return tuple([1 if axis in axes else size for axis, size in enumerate(shape, -len(shape))])


def run(
    program: E.Program,
    operands: Sequence[Any],
    shape: Ints,
    axes: Ints = (),
    out: Sequence[Array] | None = None,
    index: Index | None = None,
    store: str = "store",
) -> Sequence[Array]:
    """As `numpy_target.run`, into `out` if it is given. An operand that is not on the device is one number."""
    lowered, values = lower(program), list[Any]()
    for x, kind in zip(operands, program.operands, strict=True):
        values += x.parts() if type(x) is Array else _by_value(x, kind)
    if out is None:
        results = zip(program.outputs, program.per_row, strict=True)
        out = [empty(_row_shape(shape, axes) if per_row else shape, node.dtype) for node, per_row in results]
    for x in out:
        values += x.parts()
    _run_lowered(lowered, values, shape, axes, index, store)
    return out
