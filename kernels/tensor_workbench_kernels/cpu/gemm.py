"""Matrix products on our own threads, for any strides, with an optional pointwise epilogue.

A threaded BLAS would spin against the pool, and needs a call and often a copy for each matrix of a batch. Here a unit
of work is a block of the result: its part of B is packed on the stack, and each few rows of A pass over all of it.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..backend import Launch
from ..expr import Program, call, operand
from ..layout import Layout, common_shape
from ..sizes import counting, deferred, rough
from . import jit, native
from .epilogue import Epilogue, Finisher
from .ir import Function, Value, Variable, module
from .launch import add_program, prepare
from .steps import Steps
from .tiles import DEPTH, LINE, MOST_ROWS, Ahead, Tile, blocks, deposit, even, multiply, next_block, pack

_IN_PLACE, _BY_ROWS, _BY_COLUMNS = range(3)  # Whether A is copied first, and along which of its lines.
_UNPACKED = "nothing"  # In place of a tile's packed axis.
_GROUP = 8  # Tiles of A that are copied at once.


def _source(tile: Tile) -> str:
    if tile.packed == _UNPACKED:
        return f"for i, j in tiles of {tile.rows} rows by {tile.vectors} columns:\n    x0[i, j] = a[i] @ b[:, j]"
    reading = {"n": "by rows", "k": "transposing", "": "gathering"}[tile.packed]
    return f"""\
# {tile.dtype.name}, {tile.lanes} lanes
for j, k in blocks of {LINE // tile.dtype.itemsize} columns by {DEPTH} rows:
    block = pack(b[k, j])  # {reading}
    for i, j in tiles of {tile.rows} rows by {tile.width} columns:
        x0[i, j] += a[i, k] @ block[j]  # in registers"""


class _Rows:
    """Rows of A: where they lie, or in a copy if their strides would crowd them into a few of the cache's sets."""

    def __init__(self, tile: Tile, mode: Value, a_m: Value, a_k: Value) -> None:
        self.tile, self.mode, self.strides = tile, mode, (a_m, a_k)
        f, size = mode.f, tile.dtype.itemsize
        self.pitch = DEPTH * size + 64
        self.copy = f.buffer(_GROUP * 8 * self.pitch)

        def by_mode(in_place: Value, by_rows: int, by_columns: int) -> Value:
            return mode.eq(_IN_PLACE).select(in_place, mode.eq(_BY_ROWS).select(f.constant(by_rows), by_columns))

        self.across, self.along = by_mode(a_m, self.pitch, size), by_mode(a_k, size, 8 * size)
        self.next_tile = by_mode(a_m * tile.rows, tile.rows * self.pitch, 8 * self.pitch)

    def expect(self, a: Value, depth: Value, turns: Value) -> None:
        """Spread the prefetching of the next group of rows over this many calls of `prefetch`."""
        (a_m, a_k), rows = self.strides, _GROUP * self.tile.rows
        by_rows = a_k <= a_m
        self.step, self.length = by_rows.select(a_m, a_k), by_rows.select(depth, rows) * self.tile.dtype.itemsize
        self.ahead, self.lines = Variable(a), (by_rows.select(rows, depth) + turns - 1) // turns

    def prefetch(self) -> None:
        with self.mode.f.loop(0, self.lines):
            with self.mode.f.loop(0, self.length, 64) as offset:
                (self.ahead.get() + offset).prefetch()
            self.ahead.set(self.ahead.get() + self.step)

    def fetch(self, a: Value, count: Value, depth: Value) -> Value:
        """The address of the first of `count` rows."""
        f, (dtype, rows, _, lanes, _), (a_m, a_k) = a.f, self.tile, self.strides
        size = dtype.itemsize
        with f.when(self.mode.eq(_BY_ROWS)), f.loop(0, count) as i:
            source, target = a + i * a_m, self.copy + i * self.pitch
            with f.loop(0, depth, lanes) as k:
                (target + k * size).store((source + k * size).load(dtype, lanes, f.first(depth - k, lanes)))
        with f.when(self.mode.eq(_BY_COLUMNS)), f.loop(0, depth, 8) as first, f.loop(0, count, rows) as i:
            mask, target = f.first(count - i, 8), self.copy + i // rows * (8 * self.pitch)
            with f.loop(first, (first + 8).at_most(depth)) as k:
                (target + k * (8 * size)).store((a + i * size + k * a_k).load(dtype, 8, mask))
        return self.mode.eq(_IN_PLACE).select(a, self.copy)


def _finish_edge(tile: Tile, spare: Value, c: Value, c_m: Value, height: Value, width: Value, adding: Value) -> None:
    """Move the part of a tile that the result has room for. Masked stores are too slow to use on every tile."""
    f, size = c.f, tile.dtype.itemsize
    with f.loop(0, height) as row, f.loop(0, width, tile.lanes) as j:
        mask, address = f.first(width - j, tile.lanes), c + row * c_m + j * size
        value = (spare + row * tile.line + j * size).load(tile.dtype, tile.lanes)
        address.store(adding.select(value + address.load(tile.dtype, tile.lanes, mask), value), mask)


def _totals(vectors: list[Value]) -> Value:
    """The sum of each vector's lanes, as one vector."""
    count = len(vectors)
    while (lanes := vectors[0].lanes) > count or len(vectors) > 1:
        pairs, width = zip(vectors[::2], vectors[1::2] or vectors, strict=True), lanes * min(len(vectors), 2)
        vectors = [a.shuffle(b, range(0, width, 2)) + a.shuffle(b, range(1, width, 2)) for a, b in pairs]
    return vectors[0]


def _dots(tile: Tile, a: Sequence[Value], b: Sequence[Value], c: Sequence[Value], sizes: Sequence[Value]) -> None:
    """With few rows, packing cannot pay, so the vectors run along the sums. Each matrix is an address and a stride."""
    f, (dtype, rows, columns, lanes, _), (height, width, depth) = a[0].f, tile, sizes
    size, whole = dtype.itemsize, depth & -lanes

    def step(lefts: list[Value], rights: list[Value], totals: list[list[Variable]], k: Value, mask: Any) -> None:
        factors = [(x + k * size).load(dtype, lanes, mask) for x in lefts]
        for j, start in enumerate(rights):
            value = (start + k * size).load(dtype, lanes, mask)
            for factor, own in zip(factors, totals, strict=True):
                own[j].set(factor.fma(value, own[j].get()))

    with f.loop(0, width, columns) as j, f.loop(0, height, rows) as i:
        places = [(i + r).at_most(height - 1) for r in range(rows)]  # The last repeats to fill.
        lefts, rights = (
            [a[0] + r * a[1] for r in places],
            [b[0] + (j + r).at_most(width - 1) * b[1] for r in range(columns)],
        )
        totals = [[Variable(f.constant(0, dtype, lanes)) for _ in rights] for _ in lefts]
        with f.loop(0, whole, lanes) as k:
            step(lefts, rights, totals, k, None)
            with f.when(i.eq(rows)):  # A second pass finds its columns in the cache, and would leave the bus idle.
                for start in rights:
                    (start + k * size + b[1] * columns).prefetch(near=False)
        with f.when(whole < depth):
            step(lefts, rights, totals, whole, f.first(depth - whole, lanes))
        for row, own in zip(places, totals, strict=True):
            (c[0] + row * c[1] + j * size).store(_totals([x.get() for x in own]), f.first(width - j, columns))


def _build(tile: Tile, symbol: str) -> str:
    """Parameters: 11 words; each array's strides in m and n; each batch axis's size and strides; the epilogue's."""
    f = Function(symbol, 4)
    params, data, first, last = f.parameters
    m, n, k, tall, wide, deep, a_k, b_k, mode, arrays, axes = (params[i] for i in range(11))
    by_m = params + 11 * 8
    by_n, batch = by_m + arrays * 8, by_m + arrays * 16
    finish = Finisher(batch + axes * (arrays + 1) * 8)
    size, plain, places = tile.dtype.itemsize, finish.kernel.eq(0), f.words(arrays)
    block, product, spare = f.buffer(tile.block), f.buffer(MOST_ROWS * LINE), f.buffer(tile.rows * tile.line)
    a_rows = _Rows(tile, mode, by_m[0], a_k)

    def strip(a: Value, i: Value, height: Value, width: Value, done: Value, depth: Value, ahead: Ahead) -> None:
        """Rows from `i` on, across the block."""
        rows = [a + (height - 1).at_most(r) * a_rows.across for r in range(tile.rows)]  # The last repeats to fill.
        c_m = plain.select(by_m[2], LINE)
        c = plain.select(places[2] + i * c_m, product + (k > deep).select(i * LINE, 0))
        with f.loop(0, width, tile.width) as j:
            with f.loop(2, arrays) as array, f.when(by_m[array].ne(0)):
                tile.prefetch(places[array] + i * by_m[array] + j * by_n[array], by_m[array])
            a_rows.prefetch()
            totals = multiply(
                tile, block + j // tile.width * tile.panel, rows, lambda k: k * a_rows.along, depth, ahead, height
            )
            whole = ~plain | (height.eq(tile.rows) & (j + tile.width <= width))
            deposit(tile, totals, whole.select(c + j * size, spare), whole.select(c_m, tile.line), whole & (done > 0))
            with f.when(~whole):
                _finish_edge(tile, spare, c + j * size, c_m, height, (width - j).at_most(tile.width), done > 0)
        with f.when(~plain & (done + depth).eq(k)):
            finish(c, places + 16, (0, 0, i, 0), (1, height, width))

    def by_blocks(height: Value, width: Value) -> None:
        with f.loop(0, k, deep) as done:
            depth = (k - done).at_most(deep)
            pack(tile, block, places[1] + done * b_k, b_k, by_n[1], depth, width)
            b_ahead = next_block(tile, places[1], b_k, by_n[1], (height, depth, width, done), (done + depth).eq(k))
            with f.loop(0, height, _GROUP * tile.rows) as group:
                count = (height - group).at_most(_GROUP * tile.rows)
                a = a_rows.fetch(places[0] + group * by_m[0] + done * a_k, count, depth)
                ahead = (group + count < height).select((group + count) * by_m[0] + done * a_k, (done + depth) * a_k)
                a_rows.expect(places[0] + ahead, depth, (width + (tile.width - 1)) // tile.width * _GROUP)
                with f.loop(0, count, tile.rows) as i:
                    start = a + i // tile.rows * a_rows.next_tile
                    strip(start, group + i, (count - i).at_most(tile.rows), width, done, depth, b_ahead)

    across, down = (n + wide - 1) // wide, (m + tall - 1) // tall
    with f.loop(first, last) as unit:
        top, left = unit // across % down * tall, unit % across * wide
        height, width = (m - top).at_most(tall), (n - left).at_most(wide)
        with f.loop(0, arrays) as i:
            place, rest = Variable(data[i] + top * by_m[i] + left * by_n[i]), Variable(unit // across // down)
            with f.loop(0, axes) as axis:
                words = batch + axis * (arrays + 1) * 8
                place.set(place.get() + rest.get() % words[0] * words[1 + i])
                rest.set(rest.get() // words[0])
            (places + i * 8).store(place.get())
        if tile.packed == _UNPACKED:
            c = plain.select(places[2], product), plain.select(by_m[2], LINE)
            _dots(tile, (places[0], by_m[0]), (places[1], by_n[1]), c, (height, width, k))
            with f.when(~plain):
                finish(product, places + 16, (0, 0, 0, 0), (1, height, width))
        else:
            by_blocks(height, width)
    return module(f)


@deferred
def _copying(tile: Tile, n: int, a_m: int, a_k: int) -> int:
    size = tile.dtype.itemsize
    if a_m == size and abs(a_k) >= 1024:
        return _BY_COLUMNS
    return _BY_ROWS if a_k == size and a_m and not a_m % 4096 and n > 2 * tile.width else _IN_PLACE


def _few_rows(dtype: np.dtype, m: int, n: int, k: int) -> int:
    """The rows of a tile that reads B where it lies, or 0 if B is better packed."""
    m, n, k = (rough(m) if m > 2 else m), rough(n), rough(k)
    if dtype.kind != "f" or m > 16 or n < 8 or k < 8 * max(m, 4):
        return 0
    return 1 if m == 1 else 2 if m == 2 else 4


@counting
def _columns(n: int, size: int) -> int:
    """Of a unit of such tiles."""
    return min(-(-n // 64) * 8, LINE // size)


@functools.cache
def _dot(dtype: np.dtype) -> Program:
    return Program("matmul", (dtype, dtype), (call("sum", operand(0, dtype) * operand(1, dtype)),))


def _with_vector(a: Layout, b: Layout, out: Layout) -> Launch:
    """With one row or one column, nothing is reused and packing cannot pay: sum the elementwise product."""
    dot, one_column = _dot(a.dtype), b.shape[-1] == 1
    *operands, result = (steps := Steps(a, b, out)).given
    rank = operands[one_column].ndim
    operands[one_column] = operands[one_column].arranged(*range(rank - 2), -1, -2)
    shape = common_shape(*(x.shape for x in operands))
    steps.source = add_program(steps, dot, [*operands, result], shape, (-1 if one_column else -2,))
    return steps.launch()


def supports_matmul(a: Any, b: Any) -> bool:
    """Whether `prepare_matmul` takes these: 32 or 64 bits, not complex, and not empty."""
    return a.dtype == b.dtype and a.dtype.kind in "iuf" and a.dtype.itemsize in (4, 8) and 0 not in (*a.shape, *b.shape)


def prepare_matmul(a: Any, b: Any, epilogue: Epilogue | None = None) -> Launch:
    """Plan `launch(a, b, *operands)`, whose outputs must not overlap `a` or `b`. A plain product is C-contiguous."""
    inputs = [Layout.of(x) for x in (a, b, *(epilogue.operands if epilogue else ()))]
    if not supports_matmul(a, b) or min(len(a.shape), len(b.shape)) < 2 or a.shape[-1] != b.shape[-2]:
        raise ValueError(f"cannot multiply {a.dtype} {a.shape} by {b.dtype} {b.shape}")
    (m, k), n = a.shape[-2:], b.shape[-1]
    batch = common_shape(a.shape[:-2], b.shape[:-2])
    outputs = list(epilogue.outputs) if epilogue else [Layout.dense((*batch, m, n), a.dtype)]
    if k == 1 and not epilogue:
        outer = Program("matmul", (a.dtype, b.dtype), (operand(0, a.dtype) * operand(1, b.dtype),))
        return prepare(outer, inputs, outputs[0].shape, (), outputs)
    *by_a, a_k = inputs[0].spread((*batch, m, k))
    *by_b, b_k, b_n = inputs[1].spread((*batch, k, n))
    columns = [[*by_a, 0], [*by_b, 0, b_n], *(list(x.spread((*batch, m, n))) for x in (*inputs[2:], *outputs))]
    axes = [[size, *(column[d] for column in columns)] for d, size in enumerate(batch) if size > 1][::-1]
    while axes and (m == 1 or axes[0][1:] == [column[-2] * m for column in columns]) and not axes[0][2]:
        size, *strides = axes.pop(0)  # Matrices that share B and follow one another are one tall matrix.
        for column, stride in zip(columns, strides, strict=True):
            column[-2] = stride // m
        m *= size
    size = a.dtype.itemsize
    few = _few_rows(a.dtype, m, n, k) if a_k == b_k == size else 0
    if 1 in (m, n) and not (epilogue or few):
        return _with_vector(inputs[0], inputs[1], outputs[0])

    tile = Tile.choose(a.dtype, n, "n" if b_n == size or n == 1 else "k" if b_k == size else "")
    if few:
        tile = Tile(a.dtype, few, min(jit.target().registers // max(2 * few, 4), tile.lanes), tile.lanes, _UNPACKED)
    source = _source(tile)
    kernel = jit.kernel("matmul", _build, tile)
    tail, tail_source = epilogue.plan([(0, 0, *x[-2:]) for x in columns[2:]], 0, LINE) if epilogue else ([0, 0], "")
    matrices = math.prod(axis[0] for axis in axes)
    tall, wide = (m, _columns(n, size)) if few else blocks(tile, m, n, matrices)
    params = [m, n, k, tall, wide, even(k, DEPTH, 16), a_k, b_k, _copying(tile, n, columns[0][-2], a_k)]
    params += [len(columns), len(axes), *(column[d] for d in (-2, -1) for column in columns)]
    params += [word for axis in axes for word in axis] + tail
    work = matrices * (m + 8) * (n if few else (n + tile.width - 1) // tile.width * tile.width) * (k + 16) // 4
    into = native.bind(kernel, params, matrices * -(-m // tall) * -(-n // wide), work, inputs, outputs)
    return native.launch(into, outputs, f"{source}\n{tail_source}".strip())
