"""A matrix product whose left factor is never made: each of its two indices runs over several axes of a view.

With the windows of an image as that view, it is a convolution of any stride and dilation, or that one's gradient.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from ..expr import Program, call, operand
from ..layout import Layout, row_shape
from . import jit, native
from .epilogue import Epilogue, Finisher
from .ir import I64, Function, Value, Variable, module
from .launch import add_program
from .steps import Part, Steps
from .tiles import (
    DEPTH,
    LINE,
    MOST_ROWS,
    Tile,
    blocks,
    deposit,
    even,
    merged,
    multiply,
    next_block,
    pack,
    place_in_batch,
    transposed,
)

SOURCE = """\
for i in blocks of rows, k in blocks of the summed axes:
    block = pack(b[k, j])
    for i, j in tiles:
        x0[i, j] += a[row_offset[i] + sum_offset[k]] @ block[j]  # in registers"""
_WORDS = 17  # Parameters before the lists of axes.
_LIGHT = 1 << 16  # With no more weights, threads take rows, so each finds its pixels in its own cache.
_STRIP = 24  # Rows that are finished at once, or as many more narrow ones as take no more room.


def _offsets(table: Value, axes: Value, rank: Value, column: int, start: Value, count: Value) -> None:
    """List the offsets of `count` indices. An axis, innermost first, is three words: its size and two strides."""
    f, filled = table.f, Variable(table.f.constant(0))
    with f.repeat(lambda: filled.get() < count):
        at = filled.get()
        offset = place_in_batch([f.constant(0)] * 2, start + at, axes, rank)[column - 1]
        run = (axes[0] - (start + at) % axes[0]).at_most(count - at)
        with f.loop(0, run, 4) as i:
            (table + (at + i) * 8).store((f.iota(4) + i) * axes[column] + offset)
        filled.set(at + run)


def _write(tile: Tile, product: Value, out: Value, table: Value, out_n: Value, height: Value, width: Value) -> None:
    """Store a block of the product, by whole vectors where neighbouring rows are neighbours in `out`."""
    f, lanes, size = out.f, tile.lanes, tile.dtype.itemsize
    with f.loop(0, width, lanes) as j, f.loop(0, height, lanes) as i:
        rows, columns = (height - i).at_most(lanes), (width - j).at_most(lanes)
        source, target = product + i * LINE + j * size, out + j * out_n
        steps = (table + i * 8).load(I64, lanes) - f.iota(lanes) * size
        square = rows.eq(lanes) & columns.eq(lanes) & ~steps.ne(table[i]).any()
        with f.when(square):
            for r, line in enumerate(transposed([(source + r * LINE).load(tile.dtype, lanes) for r in range(lanes)])):
                (target + out_n * r + table[i]).store(line)
        with f.when(~square), f.loop(0, columns) as c, f.loop(0, rows) as row:
            (target + c * out_n + table[i + row]).store((source + row * LINE + c * size).load(tile.dtype))


def _build(tile: Tile, finishing: bool, symbol: str) -> str:
    """With an epilogue, the rows are images of `lines` by `pixels`, and the batch's last stride counts channels."""
    f = Function(symbol, 4)
    params, data, first, last = f.parameters
    m, n, k, tall, wide, deep, run, b_k, b_n, out_n, lines, pixels, pitch, at_once, row_rank, sum_rank, batch_rank = (
        params[i] for i in range(_WORDS)
    )
    row_axes = params + _WORDS * 8
    sum_axes = row_axes + row_rank * 24
    batch_axes, size = sum_axes + sum_rank * 24, tile.dtype.itemsize
    finish = Finisher(batch_axes + batch_rank * 32) if finishing else None
    block, product = f.buffer(tile.block), f.buffer((MOST_ROWS + _STRIP) * LINE)
    a_rows, out_rows, a_sums = (f.buffer(8 * (count + 16)) for count in (MOST_ROWS, MOST_ROWS, DEPTH))
    across, down = (n + wide - 1) // wide, (m + tall - 1) // tall
    with f.loop(first, last) as unit:
        top, left = unit // across % down * tall, unit % across * wide
        height, width = (m - top).at_most(tall), (n - left).at_most(wide)
        origins = [data[0], data[1] + left * b_n, left if finish else data[2] + left * out_n]
        a, b, out = place_in_batch(origins, unit // across // down, batch_axes, batch_rank)
        _offsets(a_rows, row_axes, row_rank, 1, top, height)
        with f.loop(0, k, deep) as done:
            depth, filled = (k - done).at_most(deep), Variable(f.constant(0))
            _offsets(a_sums, sum_axes, sum_rank, 1, done, depth)
            with f.repeat(lambda: filled.get() < depth):
                at = done + filled.get()
                count, source = (
                    (run - at % run).at_most(depth - filled.get()),
                    place_in_batch([b, b], at, sum_axes, sum_rank)[1],
                )
                pack(tile, block + filled.get() * tile.line, source, b_k, b_n, count, width)
                filled.set(filled.get() + count)
            ahead = next_block(tile, b, b_k, b_n, (height, depth, width, done), (done + depth).eq(k))
            with f.loop(0, height, at_once) as strip:
                end = (strip + at_once).at_most(height)
                rows_at = product + ((k > deep).select(strip, 0) if finish else strip) * pitch
                with f.loop(strip, end, tile.rows) as i:
                    rows = [a + a_rows[(i + r).at_most(height - 1)] for r in range(tile.rows)]
                    with f.loop(0, width, tile.width) as j:
                        if finish:
                            with f.when((done + depth).eq(k)):
                                finish.prefetch(data + 16, top + i, out + j, tile)
                        panel = block + j // tile.width * tile.panel
                        totals = multiply(tile, panel, rows, a_sums.__getitem__, depth, ahead, height - i)
                        deposit(tile, totals, rows_at + (i - strip) * pitch + j * size, pitch, done > 0)
                if finish:
                    row = Variable(strip)
                    with f.repeat(lambda: (row.get() < end) & (done + depth).eq(k)):
                        line, x = (top + row.get()) // pixels, (top + row.get()) % pixels
                        count, corner = (pixels - x).at_most(end - row.get()), (line // lines, line % lines, x, out)
                        finish(rows_at + (row.get() - strip) * pitch, data + 16, corner, (1, count, width))
                        row.set(row.get() + count)
        if not finish:
            _offsets(out_rows, row_axes, row_rank, 2, top, height)
            _write(tile, product, out, out_rows, out_n, height, width)
    return module(f)


@functools.cache
def _summed_product(dtype: np.dtype) -> Program:
    return Program("contract", (dtype,) * 2, (call("sum", operand(0, dtype) * operand(1, dtype)),))


def is_tiled(out: Layout, columns: int) -> bool:
    """With one row or too few columns, packing cannot pay."""
    return out.size > columns >= 3 and out.dtype.itemsize >= 4


def contract(steps: Steps, a: Part, b: Part, out: Part | Epilogue, axes: Sequence[int]) -> None:
    """Add the sum of `a * b` over `axes`. All have one rank, and at most one axis is `b`'s alone.

    An epilogue's arrays are [images, channels, lines, pixels], and that axis with those that both share are channels.
    """
    shape, size = tuple(map(max, a.shape, b.shape)), a.dtype.itemsize
    summed = tuple(axis - len(shape) for axis in axes)
    column = next((d for d in range(len(shape)) if a.shape[d] < b.shape[d] and d not in axes), None)
    if isinstance(out, Part) and (column is None or not is_tiled(out, shape[column])):
        steps.source = add_program(steps, _summed_product(a.dtype), [a, b, out], shape, summed)
        return
    assert column is not None
    n, by_out = shape[column], out.spread(row_shape(shape, summed)) if isinstance(out, Part) else None
    every = list(zip(shape, a.spread(shape), b.spread(shape), by_out or [0] * len(shape), strict=True))
    kept = [(every[d], b.shape[d] > 1) for d in range(len(shape)) if d != column and d not in axes]
    rows = merged(sorted([(*axis[:2], axis[3]) for axis, both in kept if not both], key=lambda axis: -axis[2]))
    batch = merged([axis if by_out else (*axis[:3], n) for axis, both in kept if both])
    sums = merged(sorted([every[d][:3] for d in axes], key=lambda axis: -abs(axis[2])))
    (run, b_k), *_ = merged([axis[::2] for axis in sums[::-1]]) or [(1, size)]
    rows, sums, (_, _, b_n, out_n) = rows or [(1, 0, 0)], sums or [(1, 0, 0)], every[column]
    m, k, matrices = (math.prod(axis[0] for axis in group) for group in (rows, sums, batch))
    tile = Tile.choose(a.dtype, n, "n" if b_n == size else "k" if b_k == size else "", snug=True)
    tall, wide = blocks(tile, m, n, matrices, k * n <= _LIGHT)
    tail, lines, pixels, steps.source = list[int](), 1, m, SOURCE
    pitch = wide * size if isinstance(out, Epilogue) else LINE
    if isinstance(out, Epilogue):
        strides = [x.strides for x in out.arrays]
        images = [(out.arrays[0].shape[d], *(x[d] for x in strides)) for d in (0, 2, 3)]
        images = [*merged(images), *[(1, *[0] * len(strides))] * 3][2::-1]
        columns = [(*(axis[i] for axis in images), x[1]) for i, x in enumerate(strides, 1)]
        (tail, source), lines, pixels = out.plan(columns, 0, pitch), images[1][0], images[2][0]
        steps.source += f"\n{source}"
    params = [m, n, k, tall, wide, even(k, DEPTH, 16), run, b_k, b_n, out_n, lines, pixels, pitch]
    params += [
        _STRIP * LINE // pitch // tile.rows * tile.rows,
        len(rows),
        len(sums),
        len(batch),
        *(word for axis in (*rows, *sums, *batch) for word in axis),
    ]
    kernel, work = (
        jit.kernel("contract", _build, tile, bool(tail)),
        matrices * (m + 8) * max(n, tile.width) * (k + 16) // 4,
    )
    inputs, outputs = ([a, b, *out.operands], out.outputs) if isinstance(out, Epilogue) else ([a, b], [out])
    units = matrices * -(-m // tall) * -(-n // wide)
    steps.add(native.bind(kernel, params + tail, units, work, inputs, outputs), *inputs, *outputs)
