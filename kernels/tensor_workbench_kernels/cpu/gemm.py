"""Matrix products on our own threads, for any strides, with an optional pointwise epilogue.

A threaded BLAS would spin against the pool, and needs a call and often a copy for each matrix of a batch. Here a unit
of work is a block of rows by one panel of columns: the panel of B is packed on the stack, A is read where it lies, and
a tile of C stays in registers.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..expr import REDUCTIONS, Program, call, operand
from . import generate, jit, native, schedule, threads
from .ir import I64, Function, Value, Variable, module
from .launch import Launch, prepare
from .native import Layout

_DEPTH = 256  # Rows of B in a packed panel.
_MOST_ROWS = 384


class _Tile(NamedTuple):
    dtype: np.dtype
    rows: int
    vectors: int
    lanes: int
    packed: str  # The axis of B that is packed in memory: "n", "k" or neither.

    @property
    def width(self) -> int:
        return self.vectors * self.lanes

    @property
    def source(self) -> str:
        reading = {"n": "by rows", "k": "transposing", "": "gathering"}[self.packed]
        return f"""\
# {self.dtype.name}, {self.lanes} lanes
for j, k in panels of {self.width} columns by {_DEPTH} rows:
    panel = pack(b[k, j])  # {reading}
    for i in tiles of {self.rows} rows:
        x0[i, j] += a[i, k] @ panel  # in registers"""


def _transposed(rows: list[Value]) -> list[Value]:
    lanes = len(rows)
    zips = [[i // 2 + half + lanes * (i % 2) for i in range(lanes)] for half in (0, lanes // 2)]
    for _ in range(lanes.bit_length() - 1):
        rows = [rows[i].shuffle(rows[i + lanes // 2], picks) for i in range(lanes // 2) for picks in zips]
    return rows


def _pack(tile: _Tile, panel: Value, b: Value, b_k: Value, b_n: Value, depth: Value, width: Value) -> None:
    f, lanes, size = panel.f, tile.lanes, tile.dtype.itemsize
    if tile.packed == "k":
        with f.loop(0, tile.width, lanes) as j, f.loop(0, depth, lanes) as k:
            mask = f.first(depth - k, lanes)
            starts = [b + (j + i).at_most(width - 1) * b_n + k * size for i in range(lanes)]
            for i, row in enumerate(_transposed([start.load(tile.dtype, lanes, mask) for start in starts])):
                (panel + ((k + i) * tile.width + j) * size).store(row)
        return
    columns = range(0, tile.width, lanes)
    masks = [f.first(width - j, lanes) for j in columns]
    with f.loop(0, depth) as k:
        for at, mask in zip(columns, masks, strict=True):
            offset = at * size if tile.packed == "n" else (f.iota(lanes) + at) * b_n
            (panel + (k * tile.width + at) * size).store((b + k * b_k + offset).load(tile.dtype, lanes, mask))


def _multiply(
    tile: _Tile, panel: Value, a_rows: list[Value], a_m: Value, a_k: Value, depth: Value
) -> list[list[Variable]]:
    f, step = panel.f, tile.lanes * tile.dtype.itemsize
    totals = [[Variable(f.constant(0, tile.dtype, tile.lanes)) for _ in range(tile.vectors)] for _ in a_rows]
    # Fetch the next tile's part of A meanwhile: round its rows, or else along the columns' next cache lines.
    by_rows = a_k <= a_m
    ahead = a_rows[0] + by_rows.select(a_m * tile.rows, 64)
    near, far = by_rows.select(a_m, a_k), a_k * 8
    with f.loop(0, depth) as k:
        (ahead + (k & 7) * near + (k >> 3) * far).prefetch()
        b_row = [
            (panel + k * (tile.vectors * step) + j * step).load(tile.dtype, tile.lanes) for j in range(tile.vectors)
        ]
        for address, row in zip(a_rows, totals, strict=True):
            a = (address + k * a_k).load(tile.dtype).splat(tile.lanes)
            for b, total in zip(b_row, row, strict=True):
                total.set(a.fma(b, total.get()) if tile.dtype.kind == "f" else a * b + total.get())
    return totals


def _build(tile: _Tile, symbol: str) -> str:
    """Parameters: nine words; each array's strides in m and n; the epilogue's; each batch axis's size and strides."""
    f = Function(symbol, 4)
    params, data, first, last = f.parameters
    m, n, k, block, a_k, b_k, arrays, axes, epilogue = (params[i] for i in range(9))
    by_m = params + 9 * 8
    by_n, tail_params = by_m + arrays * 8, by_m + arrays * 16
    loop_words = arrays + 4  # The epilogue's loops have three words, the product, the other arrays and two counters.
    batch = tail_params + loop_words * 16
    size, line = tile.dtype.itemsize, tile.width * tile.dtype.itemsize
    panel, product = f.buffer(_DEPTH * line), f.buffer(_MOST_ROWS * line)
    places, own_data, own_params = f.words(arrays), f.words(arrays), f.words(loop_words * 2)
    with f.loop(0, loop_words * 2) as i:
        (own_params + i * 8).store(tail_params[i])
    panels, blocks = (n + (tile.width - 1)) // tile.width, (m + block - 1) // block
    with f.loop(first, last) as unit:
        top, left = unit // panels % blocks * block, unit % panels * tile.width
        height, width = (m - top).at_most(block), (n - left).at_most(tile.width)
        with f.loop(0, arrays) as i:
            place, rest = Variable(data[i] + top * by_m[i] + left * by_n[i]), Variable(unit // panels // blocks)
            with f.loop(0, axes) as axis:
                words = batch + axis * (arrays + 1) * 8
                place.set(place.get() + rest.get() % words[0] * words[1 + i])
                rest.set(rest.get() // words[0])
            (places + i * 8).store(place.get())
        a, b, a_m = places[0], places[1], by_m[0]
        c, c_m = epilogue.eq(0).select(places[2], product), epilogue.eq(0).select(by_m[2], line)
        with f.loop(0, k, _DEPTH) as done:
            depth = (k - done).at_most(_DEPTH)
            _pack(tile, panel, b + done * b_k, b_k, by_n[1], depth, width)
            with f.loop(0, height, tile.rows) as i:
                rows = [(i + r).at_most(height - 1) for r in range(tile.rows)]  # The last row repeats to fill a tile.
                with f.loop(2, arrays) as array, f.when(by_m[array].ne(0)):
                    start, step = places[array], by_m[array]
                    for row, offset in itertools.product(rows, range(0, line, 64)):
                        (start + row * step + offset).prefetch()
                totals = _multiply(tile, panel, [a + row * a_m + done * a_k for row in rows], a_m, a_k, depth)
                masks = [f.first(width - j * tile.lanes, tile.lanes) for j in range(tile.vectors)]
                cells = [
                    (c + row * c_m + j * tile.lanes * size, masks[j], total)
                    for row, row_totals in zip(rows, totals, strict=True)
                    for j, total in enumerate(row_totals)
                ]
                with f.when(done > 0):
                    for address, mask, total in cells:
                        total.set(total.get() + address.load(tile.dtype, tile.lanes, mask))
                for address, mask, total in cells:
                    address.store(total.get(), mask)
                with f.when(epilogue.ne(0) & (done + depth).eq(k)):
                    own_params.store((height - i).at_most(tile.rows))
                    (own_params + loop_words * 8).store(width)
                    own_data.store(product + i * line)
                    with f.loop(2, arrays) as array:
                        (own_data + (array - 1) * 8).store(places[array] + i * by_m[array])
                    f.call(epilogue, I64, own_params, own_data, f.constant(0), f.constant(1))
    return module(f)


def _choose_tile(dtype: np.dtype, m: int, n: int, b_k: int, b_n: int) -> _Tile:
    vector_bytes = jit.target().vector_bytes
    lanes = vector_bytes // dtype.itemsize
    widths = (1, 2, 4) if vector_bytes == 64 or not jit.target().is_x86 else (1, 2)
    vectors = next((v for v in widths if v * lanes >= n), widths[-1])
    packed = "n" if b_n == dtype.itemsize or n == 1 else "k" if b_k == dtype.itemsize else ""
    return _Tile(dtype, 1 if m == 1 else 6 if vectors == widths[-1] else 8, vectors, lanes, packed)


def _block(tile: _Tile, m: int, others: int) -> int:
    """Rows in a unit: many, to pay for packing, unless threads would then go idle."""
    blocks, team = -(-m // _MOST_ROWS), threads.get_num_threads()
    while m // (blocks + 1) >= 32 and blocks * others < 4 * team and blocks * others % team:
        blocks += 1
    return -(-m // (blocks * tile.rows)) * tile.rows


def _epilogue(program: Program, tile: _Tile, columns: list[list[int]]) -> tuple[int, list[int], str]:
    """Compile a pointwise program for one tile of the product: its address, parameters and source."""
    size = tile.dtype.itemsize
    strides = [[tile.width * size, size], *(column[-2:] for column in columns), [0, 0], [0, 0]]
    itemsizes = [x.itemsize for x in (*program.operands, *(node.dtype for node in program.outputs))] + [1, 1]
    loops = [schedule.Loop(_MOST_ROWS, [pair[d] for pair in strides], _MOST_ROWS) for d in (0, 1)]
    steps = tuple(schedule.letters(loop, itemsizes, d == 1) for d, loop in enumerate(loops))
    pattern = schedule.Pattern(steps, 2, 1, tile.lanes, False, (False,) * len(program.outputs))
    source = generate.describe(program, pattern)
    kernel = jit.load(program.name, source, functools.partial(generate.build, program, pattern))
    return kernel, schedule.Schedule(pattern, loops, 0).params, source


def _swapped(sizes: tuple[int, ...]) -> tuple[int, ...]:
    return (*sizes[:-2], sizes[-1], sizes[-2])


def _with_vector(a: Layout, b: Layout, out: Layout) -> Launch:
    """With one row or one column, nothing is reused and packing cannot pay: sum the elementwise product."""
    dot = Program("matmul", (a.dtype, b.dtype), (call("sum", operand(0, a.dtype) * operand(1, b.dtype)),))
    one_column = b.shape[-1] == 1
    vector = b if one_column else a
    turned = Layout(_swapped(vector.shape), _swapped(vector.strides), vector.dtype)
    operands = (a, turned) if one_column else (turned, b)
    launch = prepare(
        dot, operands, np.broadcast_shapes(*(x.shape for x in operands)), (-1 if one_column else -2,), [out]
    )
    into = (lambda a, b, c: launch.into(a, b.mT, c)) if one_column else (lambda a, b, c: launch.into(a.mT, b, c))
    return Launch(into, [out], launch.source)


def supports_matmul(a: Any, b: Any) -> bool:
    """Whether `prepare_matmul` takes these: 32 or 64 bits, not complex, and not empty."""
    return a.dtype == b.dtype and a.dtype.kind in "iuf" and a.dtype.itemsize in (4, 8) and 0 not in (*a.shape, *b.shape)


def prepare_matmul(a: Any, b: Any, epilogue: Program | None = None, operands: Sequence[Any] = ()) -> Launch:
    """Plan `launch(a, b, *operands)`, whose outputs are C-contiguous and must not overlap `a` or `b`.

    Without an epilogue the one output is the product. An epilogue is a pointwise program of the product and then
    `operands`, which broadcast to it; it runs on each tile while that is still in the cache.
    """
    inputs = [Layout.of(x) for x in (a, b, *operands)]
    if not supports_matmul(a, b) or min(len(a.shape), len(b.shape)) < 2 or a.shape[-1] != b.shape[-2]:
        raise ValueError(f"cannot multiply {a.dtype} {a.shape} by {b.dtype} {b.shape}")
    (m, k), n = a.shape[-2:], b.shape[-1]
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    dtypes = [node.dtype for node in epilogue.outputs] if epilogue else [a.dtype]
    if (epilogue.operands if epilogue else (a.dtype,)) != tuple(x.dtype for x in inputs[1:]):
        raise TypeError("an epilogue takes the product, then the operands")
    if epilogue and any(node.op in REDUCTIONS or node.op == "position" for node in epilogue.nodes):
        raise ValueError("an epilogue can neither reduce nor use the position")
    outputs = [Layout.dense((*batch, m, n), dtype) for dtype in dtypes]
    *by_a, a_k = inputs[0].spread((*batch, m, k))
    *by_b, b_k, b_n = inputs[1].spread((*batch, k, n))
    columns = [[*by_a, 0], [*by_b, 0, b_n], *(x.spread((*batch, m, n)) for x in (*inputs[2:], *outputs))]
    axes = [[size, *(column[d] for column in columns)] for d, size in enumerate(batch) if size > 1][::-1]
    while axes and (m == 1 or axes[0][1:] == [column[-2] * m for column in columns]) and not axes[0][2]:
        size, *strides = axes.pop(0)  # Matrices that share B and follow one another are one tall matrix.
        for column, stride in zip(columns, strides, strict=True):
            column[-2] = stride // m
        m *= size
    if 1 in (m, n) and not epilogue:
        return _with_vector(inputs[0], inputs[1], outputs[0])

    tile = _choose_tile(a.dtype, m, n, b_k, columns[1][-1])
    source = tile.source
    kernel = jit.load("matmul", source, functools.partial(_build, tile))
    tail, tail_params, tail_source = 0, [0] * 2 * (len(columns) + 4), ""
    if epilogue:
        tail, tail_params, tail_source = _epilogue(epilogue, tile, columns[2:])
    matrices, panels = math.prod(axis[0] for axis in axes), -(-n // tile.width)
    block = _block(tile, m, matrices * panels)
    params = [m, n, k, block, a_k, b_k, len(columns), len(axes), tail]
    params += [column[d] for d in (-2, -1) for column in columns] + tail_params + [x for axis in axes for x in axis]
    work = matrices * (m + 8) * panels * tile.width * (k + 16) // 4
    into = native.bind(kernel, params, matrices * panels * -(-m // block), work, inputs, outputs)
    return Launch(into, outputs, f"{source}\n{tail_source}".strip())
