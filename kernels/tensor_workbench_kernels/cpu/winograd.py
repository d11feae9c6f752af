"""3 × 3 convolutions and their gradients in a quarter of the multiplications: Winograd's F(4 × 4, 3 × 3).

A 6 × 6 patch and a filter are each carried to 36 values, whose products, summed over channels, carry back to 4 × 4
outputs. A unit of work transforms its own patches and filters a few channels at a time, so they never leave the cache,
and nothing is kept between calls that could go stale. Images are channels-last.

The transforms would spread an infinity or a NaN over a whole patch. A kernel that meets one sets a flag, and the
caller then takes the direct sum.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..layout import Layout, is_contiguous
from . import jit, native, threads
from .epilogue import Epilogue, Finisher
from .ir import F32, Function, Value, Variable, module
from .steps import Part, Steps
from .tiles import Ahead, Tile, deposit, even, multiply, transposed

SOURCE = """\
# Winograd F(4 × 4, 3 × 3)
for patches, outputs in blocks, channels in blocks:
    v, u = B.T @ x[patches, channels] @ B, G @ w[outputs, channels] @ G.T
    for i in range(36):
        m[i] += v[i] @ u[i]  # in registers
x0 = A.T @ m @ A"""
TALL, DEEP, WIDE = 48, 32, 64  # The rows, the depth and the columns of a unit's 36 products.
MOST_CHANNELS = 4096
_MANY_PIXELS = 2048
Matrix = list[list[float]]


def _matrices(points: Sequence[float]) -> tuple[Matrix, Matrix, Matrix]:
    """A, G and B.T, each with a row for each point and one for infinity."""
    others = [[q for q in points if q != p] for p in points]
    scales = [math.prod(p - q for q in rest) for p, rest in zip(points, others, strict=True)]
    a = [[p**i for i in range(4)] for p in points]
    g = [[x / scale for x in row[:3]] for row, scale in zip(a, scales, strict=True)]
    b = [[*np.poly(roots)[::-1].tolist(), 0][:6] for roots in (*others, points)]
    return [*a, [0, 0, 0, 1]], [*g, [0, 0, 1]], b


# These points round several times less than 0, ±1 and ±2 do. Rows of opposite points differ only in their odd terms.
_A, _G, _B = _matrices((0, 0.625, -0.625, 1.5, -1.5))


def _combination(factors: Sequence[float], values: Sequence[Value]) -> Value:
    (factor, total), *rest = sorted(
        ((c, x) for c, x in zip(factors, values, strict=True) if c), key=lambda t: t[0] != 1
    )
    total = total if factor == 1 else total * factor
    for factor, x in rest:
        total = total + x if factor == 1 else x.fma(factor, total)
    return total


def _expand(matrix: Matrix, x: Sequence[Value]) -> list[Value]:
    """`matrix @ x`."""
    out = [_combination(matrix[0], x)]
    for row in (matrix[1], matrix[3]):
        even_part, odd_part = (_combination(row[i::2], x[i::2]) for i in (0, 1))
        out += [even_part + odd_part, even_part - odd_part]
    return [*out, _combination(matrix[5], x)]


def _collapse(matrix: Matrix, x: Sequence[Value]) -> list[Value]:
    """`matrix.T @ x`."""
    paired = [x[0], x[1] + x[2], x[3] + x[4], x[5]], [x[0], x[1] - x[2], x[3] - x[4], x[5]]
    return [_combination([matrix[r][i] for r in (0, 1, 3, 5)], paired[i % 2]) for i in range(len(matrix[0]))]


def _both_ways(apply: Callable[..., list[Value]], matrix: Matrix, square: Sequence[Value]) -> Any:
    """Along the columns, then along the rows. The values come as they are made, so that few are alive at once."""
    side = math.isqrt(len(square))
    for row in zip(*[apply(matrix, square[j::side]) for j in range(side)], strict=True):
        yield from apply(matrix, row)


class _Products:
    """36 matrix products on the stack: `m[i] += v[i] @ u[i]`."""

    def __init__(self, f: Function, tile: Tile, ragged: bool) -> None:
        self.f, self.tile, self.lanes, self.ragged = f, tile, tile.lanes, ragged
        # A cache line between planes keeps them out of one another's sets.
        self.planes = [4 * count + 64 for count in (TALL * DEEP, DEEP * WIDE, TALL * WIDE)]
        self.v, self.u, self.m = (f.buffer(36 * plane) for plane in self.planes)
        self.zeros, self.check = f.buffer(4 * MOST_CHANNELS), Variable(f.constant(0, F32, self.lanes))

    def clear(self, channels: Value) -> None:
        with self.f.loop(0, channels, self.lanes) as c:
            (self.zeros + c * 4).store(self.f.constant(0, F32, self.lanes))

    def locate(self, table: Value, image: Value, geometry: Value, side: int, corner: Sequence[Value]) -> None:
        """List the addresses of a patch. `geometry` is the image's height and width, three strides, and the padding."""
        f, (n, y, x), (height, width, by_image, by_line, by_pixel) = self.f, corner, (geometry[i] for i in range(5))
        across = f.iota(8) + (x - geometry[6])
        with f.loop(0, side) as i:
            line = y + i - geometry[5]
            inside = (across >= 0) & (across < width) & ((line >= 0) & (line < height))
            (table + i * (8 * side)).store(
                inside.select(across * by_pixel + (image + n * by_image + line * by_line), self.zeros)
            )

    def transform(self, matrix: Matrix, square: Sequence[Value], target: Value, plane: int) -> None:
        for i, value in enumerate(_both_ways(_expand, matrix, square)):
            (target + i * self.planes[plane]).store(value)

    def patch(self, table: Value, side: int, channel: Value, channels: Value) -> list[Value]:
        mask = self.f.first(channels - channel, self.lanes) if self.ragged else None
        return [(table[i] + channel * 4).load(F32, self.lanes, mask) for i in range(side * side)]

    def in_u(self, row: Value, column: Value) -> Value:
        return (
            self.u
            + column // self.tile.width * (DEEP * self.tile.line)
            + row * self.tile.line
            + column % self.tile.width * 4
        )

    def multiply(self, sizes: Sequence[Value], by_row: int, by_depth: int, adding: Value, ahead: Ahead | None) -> None:
        """Rows and columns beyond `sizes` are computed from copies of the last ones, and never used."""
        f, tile, (height, depth, width) = self.f, self.tile, sizes
        with f.loop(0, 36) as i, f.loop(0, width, tile.width) as j, f.loop(0, height, tile.rows) as row:
            rows = [self.v + i * self.planes[0] + (row + r).at_most(height - 1) * by_row for r in range(tile.rows)]
            panel = self.in_u(f.constant(0), j) + i * self.planes[1]
            totals = multiply(tile, panel, rows, lambda k: k * by_depth, depth, ahead)
            deposit(tile, totals, self.m + i * self.planes[2] + row * (4 * WIDE) + j * 4, 4 * WIDE, adding)

    def results(self, matrix: Matrix, row: Value, column: Value) -> list[Value]:
        start = self.m + row * (4 * WIDE) + column * 4
        values = list(
            _both_ways(_collapse, matrix, [(start + i * self.planes[2]).load(F32, self.lanes) for i in range(36)])
        )
        self.check.set(sum(values[1:], values[0]).fma(0, self.check.get()))
        return values

    def report(self, flag: Value) -> None:
        with self.f.when(self.check.get().ne(0).any()):
            flag.store(1)

    @property
    def taps(self) -> list[tuple[int, Value | None]]:
        """A filter's 9 values as vectors: where each starts, and its mask."""
        if self.lanes > 9:
            return [(0, self.f.first(self.f.constant(9), self.lanes))]
        return [(min(start, 9 - self.lanes), None) for start in range(0, 9, self.lanes)]


def _tile(outputs: int) -> Tile:
    lanes = jit.target().vector_bytes // 4
    if jit.target().registers < 32:
        return Tile(F32, 6, 2, lanes, "n")
    vectors = -(-outputs // lanes) if outputs <= 3 * lanes else 2 if 0 < outputs % WIDE <= 32 else 4
    return Tile(F32, {4: 4, 3: 6}.get(vectors, 8), vectors, lanes, "n")


def _is_ragged(*channels: int) -> bool:
    """Whether a pixel's last vector needs a mask."""
    return any(n % (jit.target().vector_bytes // 4) for n in channels)


def _last_vector(width: Value, lanes: int) -> Value:
    return (width - 1) & -lanes


def _corner(patch: Value, down: Value, across: Value) -> tuple[Value, Value, Value]:
    return patch // across // down, patch // across % down * 4, patch % across * 4


def _padded(width: Value, tile: Tile) -> Value:
    return (width + (tile.width - 1)) // tile.width * tile.width


def _build(tile: Tile, flipped: bool, ragged: bool, symbol: str) -> str:
    f = Function(symbol, 4)
    params, data, first, last = f.parameters
    patches, tall, height, width, channels, outputs, by_output, by_channel = (params[i] for i in range(8))
    geometry, finish, p = params + 64, Finisher(params + 15 * 8), _Products(f, tile, ragged)
    table, block, lanes = f.buffer(8 * (36 * TALL + 8)), f.buffer(16 * 4 * WIDE), p.lanes
    down, across, columns = (height + 3) // 4, (width + 3) // 4, (outputs + (WIDE - 1)) // WIDE
    p.clear(channels)
    with f.loop(first, last) as unit:
        top, left = unit // columns * tall, unit % columns * WIDE
        count, wide = (patches - top).at_most(tall), (outputs - left).at_most(WIDE)
        with f.loop(0, count) as t:
            p.locate(table + t * (36 * 8), data[0], geometry, 6, _corner(top + t, down, across))
        with f.loop(0, channels, DEEP) as done:
            depth, w = (channels - done).at_most(DEEP), data[1] + left * by_output + done * by_channel
            with f.loop(0, _padded(wide, p.tile), lanes) as j, f.loop(0, depth) as c:
                column, filters = j.at_most(_last_vector(wide, lanes)), dict[int, Value]()
                start = w + column * by_output + c * by_channel
                rows = [(wide - 1 - column).at_most(i) if ragged else i for i in range(lanes)]
                for at, mask in p.taps:
                    lines = [(start + by_output * i + 4 * at).load(F32, lanes, mask) for i in rows]
                    filters |= enumerate(transposed(lines), at)
                p.transform(_G, [filters[8 - i if flipped else i] for i in range(9)], p.in_u(c, j), 1)
            with f.loop(0, count) as t, f.loop(0, depth, lanes) as c:
                p.transform(_B, p.patch(table + t * (36 * 8), 6, done + c, channels), p.v + (t * DEEP + c) * 4, 0)
            following = (done + DEEP < channels).select(w + DEEP * by_channel, data[1] + (left + WIDE) * by_output)
            turns = (count + (p.tile.rows - 1)) // p.tile.rows * (36 * WIDE // p.tile.width)
            step, runs, length = (by_channel, DEEP, WIDE) if flipped else (by_output, WIDE, DEEP)
            ahead = Ahead(following, step, f.constant(runs), f.constant(36 * length), turns)
            p.multiply((count, depth, wide), 4 * DEEP, 4, done > 0, ahead)
        with f.loop(0, count) as t:
            with f.loop(0, wide, lanes) as j:
                for i, value in enumerate(p.results(_A, t, j)):
                    (block + i * 4 * WIDE + j * 4).store(value)
            n, y, x = _corner(top + t, down, across)
            finish(block, data + 24, (n, y, x, left), ((height - y).at_most(4), (width - x).at_most(4), wide))
    p.report(data[2])
    return module(f)


def _build_gradient(tile: Tile, ragged: bool, symbol: str) -> str:
    """The weight's gradient. A unit is a few channels and outputs, summed over a part of the patches."""
    f = Function(symbol, 4)
    params, data, first, last = f.parameters
    patches, share, tall, channels, outputs = (params[i] for i in range(5))
    image, gradient, p = params + 40, params + 96, _Products(f, tile, ragged)
    table, lanes, down, across = f.buffer(8 * (36 + 8)), p.lanes, (gradient[0] + 3) // 4, (gradient[1] + 3) // 4
    rows, columns = (channels + tall - 1) // tall, (outputs + (WIDE - 1)) // WIDE
    p.clear(channels.at_least(outputs))
    with f.loop(first, last) as unit:
        part, top, left = unit // rows // columns, unit % rows * tall, unit // rows % columns * WIDE
        count, wide, end = (
            (channels - top).at_most(tall),
            (outputs - left).at_most(WIDE),
            (part * share + share).at_most(patches),
        )
        with f.loop(part * share, end, DEEP) as done:
            depth = (end - done).at_most(DEEP)
            with f.loop(0, depth) as t:
                p.locate(table, data[0], image, 6, corner := _corner(done + t, down, across))
                with f.loop(0, count, lanes) as c:
                    p.transform(_B, p.patch(table, 6, top + c, channels), p.v + (t * TALL + c) * 4, 0)
                p.locate(table, data[1], gradient, 4, corner)
                with f.loop(0, _padded(wide, p.tile), lanes) as j:
                    column = left + j.at_most(_last_vector(wide, lanes))
                    p.transform(_A, p.patch(table, 4, column, outputs), p.in_u(t, j), 1)
            p.multiply((count, depth, wide), 4, 4 * TALL, done > part * share, None)
        with f.loop(0, wide, lanes) as j, f.loop(0, count) as c:
            filters, start = p.results(_G, c, j), data[3] + ((part * outputs + left + j) * channels + top + c) * 36
            for at, mask in p.taps:
                # From the last, so that the lanes beyond the outputs are written over.
                for i, line in reversed([*enumerate(transposed((filters[at:] + filters)[:lanes]))]):
                    (start + channels * 36 * ((wide - 1 - j).at_most(i) if ragged else i) + 4 * at).store(line, mask)
    p.report(data[2])
    return module(f)


def _patches(y: Any) -> int:
    return y.shape[0] * -(-y.shape[2] // 4) * -(-y.shape[3] // 4)


def pays(channels: int, y: Any) -> bool:
    """For an output `y`. The transforms must be shared by enough channels, and few patches may hang over the edge."""
    sizes, pixels = (channels, y.shape[1]), y.size // y.shape[1]
    if y.dtype != F32 or max(sizes) > MOST_CHANNELS or min(sizes) < (12 if pixels >= _MANY_PIXELS else 32):
        return False
    return 7 * (_patches(y) + 8) < 2 * pixels and (jit.target().has("avx") or not _is_ragged(*sizes))


def _geometry(x: Part, padding: Sequence[int]) -> list[int]:
    return [*x.shape[2:], x.strides[0], *x.strides[2:], *padding]


def convolve(steps: Steps, x: Part, w: Part, flipped: bool, padding: Sequence[int], flag: Part, out: Epilogue) -> None:
    """`w` is [outputs, channels, 3, 3], with each filter packed."""
    y = out.arrays[0]
    ragged = _is_ragged(x.shape[1], y.shape[1])
    patches, columns = _patches(y), -(-y.shape[1] // WIDE)
    down, team = -(-patches // TALL), threads.get_num_threads()
    while down * columns % team and down * columns < 8 * team and patches // down > 16:
        down += 1
    tall = even(patches, -(-patches // down), 4)
    tail, source = out.plan([(a.strides[0], *a.strides[2:], a.strides[1]) for a in out.arrays], 16 * WIDE, 4 * WIDE)
    params = [patches, tall, *y.shape[2:], x.shape[1], y.shape[1], *w.strides[:2], *_geometry(x, padding), *tail]
    kernel, inputs = jit.kernel("winograd", _build, _tile(y.shape[1]), flipped, ragged), [x, w, flag, *out.operands]
    into = native.bind(kernel, params, -(-patches // tall) * columns, y.size * x.shape[1], inputs, out.outputs)
    steps.add(into, *inputs, *out.outputs)
    steps.source = f"{SOURCE}\n{source}"


def weight_gradients(steps: Steps, g: Part, x: Part, padding: Sequence[int], flag: Part, out: Part) -> Part:
    """[parts, outputs, channels, 3, 3], whose sum is the gradient, or else `out`. Threads do not decide the parts."""
    patches, channels, outputs = _patches(g), x.shape[1], g.shape[1]
    tall = even(channels, TALL, 16) if channels % 32 else 32 if channels < 256 else TALL
    blocks = -(-channels // tall) * -(-outputs // WIDE)
    share = even(patches, max(-(-patches * blocks // 16), 4 * DEEP), 1)
    in_place = share >= patches and is_contiguous(out)
    totals = (
        out.arranged(None, 0, 1, 2, 3)
        if in_place
        else steps.temporary(Layout.dense((-(-patches // share), *out.shape), F32))
    )
    params = [patches, share, tall, channels, outputs, *_geometry(x, padding), *_geometry(g, (0, 0))]
    kernel = jit.kernel("winograd gradient", _build_gradient, _tile(outputs), _is_ragged(channels, outputs))
    steps.add(
        native.bind(kernel, params, totals.shape[0] * blocks, g.size * channels, [x, g, flag], [totals]),
        x,
        g,
        flag,
        totals,
    )
    steps.source = SOURCE
    return totals
