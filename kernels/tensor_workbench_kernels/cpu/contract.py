"""A matrix product whose left factor is never made: each of its two indices runs over several axes of a view.

With the windows of an image as that view, it is a convolution of any stride and dilation, or that one's gradient.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from ..expr import Program, call, operand
from ..layout import Layout
from . import jit, native, threads
from .ir import I64, Function, Value, Variable, module
from .launch import prepare
from .tiles import DEPTH, LINE, MOST_ROWS, Tile, deposit, even, multiply, pack, transposed

SOURCE = """\
for i in blocks of rows, k in blocks of the summed axes:
    block = pack(b[k, j])
    for i, j in tiles:
        out[i, j] += a[row_offset[i] + sum_offset[k]] @ block[j]  # in registers"""
_WORDS = 13  # Parameters before the lists of axes.


def _offsets(table: Value, axes: Value, rank: Value, column: int, start: Value, count: Value, digits: Value) -> None:
    """List the offsets of `count` indices. An axis, innermost first, is three words: its size and two strides."""
    f = table.f
    rest, offset = Variable(start), Variable(f.constant(0))
    with f.loop(0, rank) as d:
        digit = rest.get() % axes[d * 3]
        (digits + d * 8).store(digit)
        offset.set(offset.get() + digit * axes[d * 3 + column])
        rest.set(rest.get() // axes[d * 3])
    with f.loop(0, count) as i:
        (table + i * 8).store(offset.get())
        axis = Variable(f.constant(0))
        with f.repeat(lambda: axis.get() < rank):
            d = axis.get()
            size, stride, digit = axes[d * 3], axes[d * 3 + column], digits[d] + 1
            carry = digit.eq(size)
            (digits + d * 8).store(carry.select(0, digit))
            offset.set(offset.get() + carry.select(stride - size * stride, stride))
            axis.set(carry.select(d + 1, rank))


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


def _build(tile: Tile, symbol: str) -> str:
    f = Function(symbol, 4)
    params, data, first, last = f.parameters
    m, n, k, tall, wide, deep, run, b_run, b_n, out_n, row_rank, sum_rank, batch_rank = (
        params[i] for i in range(_WORDS)
    )
    row_axes = params + _WORDS * 8
    sum_axes = row_axes + row_rank * 24
    batch_axes, size = sum_axes + sum_rank * 24, tile.dtype.itemsize
    block, product, digits = f.buffer(tile.block), f.buffer((MOST_ROWS + 8) * LINE), f.words(row_rank + sum_rank)
    a_rows, out_rows, a_sums = (f.buffer(8 * (count + tile.lanes)) for count in (MOST_ROWS, MOST_ROWS, DEPTH))
    across, down = (n + wide - 1) // wide, (m + tall - 1) // tall
    with f.loop(first, last) as unit:
        top, left = unit // across % down * tall, unit % across * wide
        height, width = (m - top).at_most(tall), (n - left).at_most(wide)
        places, rest = [Variable(data[i]) for i in range(3)], Variable(unit // across // down)
        with f.loop(0, batch_rank) as axis:
            words = batch_axes + axis * 32
            for word, place in enumerate(places, 1):
                place.set(place.get() + rest.get() % words[0] * words[word])
            rest.set(rest.get() // words[0])
        a, b, out = (place.get() for place in places)
        _offsets(a_rows, row_axes, row_rank, 1, top, height, digits)
        _offsets(out_rows, row_axes, row_rank, 2, top, height, digits)
        with f.loop(0, k, deep) as done:
            depth, filled = (k - done).at_most(deep), Variable(f.constant(0))
            _offsets(a_sums, sum_axes, sum_rank, 1, done, depth, digits)
            with f.repeat(lambda: filled.get() < depth):
                at = done + filled.get()
                count = (run - at % run).at_most(depth - filled.get())
                source = b + left * b_n + at // run * b_run + at % run * size
                pack(tile, block + filled.get() * tile.line, source, f.constant(size), b_n, count, width)
                filled.set(filled.get() + count)
            with f.loop(0, height, tile.rows) as i:
                rows = [a + a_rows[(i + r).at_most(height - 1)] for r in range(tile.rows)]
                with f.loop(0, width, tile.width) as j:
                    totals = multiply(tile, block + j // tile.width * tile.panel, rows, a_sums.__getitem__, depth)
                    deposit(tile, totals, product + i * LINE + j * size, LINE, done > 0)
        _write(tile, product, out + left * out_n, out_rows, out_n, height, width)
    return module(f)


def _merged(axes: list[tuple[int, ...]]) -> list[tuple[int, ...]]:
    """Sizes with their strides, innermost first, joined where one axis runs on into the next."""
    merged: list[tuple[int, ...]] = []
    for size, *strides in reversed([axis for axis in axes if axis[0] > 1]):
        if merged and strides == [merged[-1][0] * stride for stride in merged[-1][1:]]:
            merged[-1] = (merged[-1][0] * size, *merged[-1][1:])
        else:
            merged.append((size, *strides))
    return merged


@functools.lru_cache(maxsize=1024)
def prepare_contraction(a: Layout, b: Layout, out: Layout, axes: tuple[int, ...]) -> Callable[..., None]:
    """Plan `launch(a, b, out)`, which stores the sum of `a * b` over `axes`. All three have one rank and one dtype.

    The tiled kernel needs one axis that only `b` has, and `b` packed along the summed axes but for the outermost.
    """
    shape = tuple(map(max, a.shape, b.shape))
    every = list(zip(shape, *(x.spread(shape) for x in (a, b, out)), strict=True))
    summed = [every[axis] for axis in axes]
    kept = [(every[d], a.shape[d] > 1, b.shape[d] > 1) for d in range(-len(shape), 0) if d not in axes]
    rows, columns, batch = (
        _merged([axis for axis, *flags in kept if flags == wanted])
        for wanted in ([True, False], [False, True], [True, True])
    )
    runs, size = _merged([(n, step) for n, _, step, _ in summed]), a.dtype.itemsize
    runs = runs if runs and runs[0][1] == size else [(1, size), *runs]
    if len(columns) != 1 or columns[0][0] < 3 or len(runs) > 2 or size < 4:
        product = Program("contract", (a.dtype,) * 2, (call("sum", operand(0, a.dtype) * operand(1, a.dtype)),))
        return prepare(product, (a, b), shape, axes, [out]).into
    if any(x.dtype != a.dtype for x in (b, out)) or out.shape != tuple(
        1 if d in axes else n for d, n in enumerate(shape, -len(shape))
    ):
        raise ValueError(f"cannot store a contraction of shape {shape} over {axes} in {out.dtype} {out.shape}")

    ((n, _, b_n, out_n),), sums = columns, _merged([(n, step, 0) for n, step, _, _ in summed])
    m, k, matrices = (math.prod(axis[0] for axis in group) for group in (rows, sums, batch))
    tile, wide = Tile.choose(a.dtype, n, "k"), LINE // size
    units, team = matrices * -(-n // wide), threads.get_num_threads()
    down = -(-m // MOST_ROWS)
    while m // down >= 48 and units * down < 4 * team and units * down % team:
        down += 1
    tall, wide = even(m, -(-m // down), 24), even(n, wide, tile.width)
    params = [m, n, k, tall, wide, even(k, DEPTH, 16), runs[0][0], runs[-1][1], b_n, out_n]
    params += [len(rows), len(sums), len(batch), *(word for n, a_m, _, out_m in rows for word in (n, a_m, out_m))]
    params += [word for axis in (*sums, *batch) for word in axis]
    kernel = jit.kernel("contract", _build, tile)
    work = matrices * m * max(n, tile.width) * (k + 16) // 4
    return native.bind(kernel, params, matrices * -(-m // tall) * -(-n // wide), work, (a, b), (out,))
