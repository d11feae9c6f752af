"""Windows that slide over each channel alone: depthwise convolution, its gradients, and pooling.

Images are channels-last. A unit of work copies a tile of one vector of channels to the stack, with its padding, so the
loops over windows test no bounds.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..layout import Layout
from ..rewrite import identity
from ..windows import Windows
from . import jit, native
from .epilogue import Epilogue, Finisher
from .ir import I32, I64, Function, Value, Variable, module
from .steps import Part, Steps
from .tiles import Tile, even, pack

SOURCE = """\
for tile, channels in units:
    local = padded(x[tile, channels])
    for pixels in tile, tap in window:
        x0[pixels] = {}(x0[pixels], local[pixels + tap])  # in registers"""
_RUN = 8  # Pixels, or taps, that are in registers at once.
_LOCAL, _MOST_OUTPUTS, MOST_TAPS = 2048, 256, 256  # Vectors on the stack.
_WORDS = 22


class _Tiles:
    """What both kernels read of their parameters, after which come the taps: an offset on the stack, and a weight."""

    def __init__(self, f: Function, dtype: np.dtype, lanes: int) -> None:
        self.f, self.dtype, self.lanes, self.vector = f, dtype, lanes, lanes * dtype.itemsize
        words = [f.parameters[0][i] for i in range(_WORDS)]
        self.image, self.stride, self.padding, self.size, self.tile, self.span = (
            words[:5],
            *(words[i : i + 2] for i in range(5, 15, 2)),
        )
        self.channels, self.count, self.extra = words[15], words[16], words[17:]
        self.taps, self.local = f.parameters[0] + 8 * _WORDS, f.buffer(_LOCAL * self.vector)
        self.vectors = (self.channels + (lanes - 1)) // lanes

    def channel(self, unit: Value) -> tuple[Value, Value]:
        """The unit's first channel, and its vector's, which overlaps the one before rather than pass the last."""
        return (start := unit % self.vectors * self.lanes), start.at_most(self.channels - self.lanes)

    def enter(self, number: Value, channel: Value, outside: Any, places: Value | None = None) -> list[Value]:
        """Copy a tile in. Gives its image, its first line and pixel, and how many of each it has."""
        f, (height, width, by_image, by_line, by_pixel) = self.f, self.image
        down, across = ((n + tile - 1) // tile for n, tile in zip(self.size, self.tile, strict=True))
        n, y, x = number // across // down, number // across % down * self.tile[0], number % across * self.tile[1]
        top, left = y * self.stride[0] - self.padding[0], x * self.stride[1] - self.padding[1]
        start = f.parameters[1][0] + n * by_image + left * by_pixel + channel * self.dtype.itemsize
        with f.loop(0, self.span[0]) as i:
            line, row = top + i, i * self.span[1]
            low = (-left).at_least(0).at_most(self.span[1])
            high = ((line >= 0) & (line < height)).select((width - left).at_least(low).at_most(self.span[1]), low)
            for begin, end, inside in ((0, low, False), (low, high, True), (high, self.span[1], False)):
                with f.loop(begin, end) as j:
                    value = f.constant(outside, self.dtype, self.lanes)
                    value = (start + line * by_line + j * by_pixel).load(self.dtype, self.lanes) if inside else value
                    (self.local + (row + j) * self.vector).store(value)
                    if places:
                        (places + (row + j) * self.vector).store(
                            (line * width + left + j if inside else f.constant(-1)).to(I32)
                        )
        return [n, y, x, (self.size[0] - y).at_most(self.tile[0]), (self.size[1] - x).at_most(self.tile[1])]

    def at(self, line: Value, pixel: Value) -> Value:
        """The offset of a window's corner."""
        return (line * self.stride[0] * self.span[1] + pixel * self.stride[1]) * self.vector


def _madd(x: Value, factor: Value, total: Value) -> Value:
    return x.fma(factor, total) if x.dtype.kind == "f" else x * factor + total


def _by_lines(t: _Tiles, weights: Value, corner: Value, totals: list[Variable], width: int, stride: int) -> None:
    """Where the taps of a line are neighbours, each pixel is loaded once for all that meet it."""
    with t.f.loop(0, t.count, width) as tap:
        factors = [(weights + t.taps[(tap + k) * 2 + 1]).load(t.dtype, t.lanes) for k in range(width)]
        start = t.local + corner + t.taps[tap * 2]
        pixels = [(start + i * t.vector).load(t.dtype, t.lanes) for i in range((len(totals) - 1) * stride + width)]
        for k, factor in enumerate(factors):
            for p, total in enumerate(totals):
                total.set(_madd(pixels[p * stride + k], factor, total.get()))


def _build(mode: str, dtype: np.dtype, lanes: int, run: int, line: tuple[int, int] | None, symbol: str) -> str:
    """`line` has the width and the stride of the windows, if the kernel is made for them."""
    f = Function(symbol, 4)
    _, data, first, last = f.parameters
    t, weighted, indexed = _Tiles(f, dtype, lanes), mode == "multiply_add", mode == "argmax"
    finish, result = Finisher(t.taps + t.count * 16), I64 if indexed else dtype
    start, pixel_bytes = identity("amax" if "max" in mode else "sum", dtype), lanes * result.itemsize
    weights, block = f.buffer((MOST_TAPS + lanes) * t.vector), f.buffer(_MOST_OUTPUTS * pixel_bytes)
    places = f.buffer(_LOCAL * t.vector) if indexed else None
    with f.loop(first, last) as unit:
        own, channel = t.channel(unit)
        if weighted:
            by_channel, depth = t.extra[:2]
            source = data[1] + channel * by_channel
            pack(Tile(dtype, 1, 1, lanes, "k"), weights, source, by_channel, by_channel, depth, f.constant(lanes))
        n, y, x, lines, pixels = t.enter(unit // t.vectors, channel, start, places)
        with f.loop(0, lines) as i, f.loop(0, pixels, run) as j:
            finish.claim(data + 8 * (1 + weighted), (n, y + i, x + j, own), (pixels - j).at_most(run))
            corners = [t.at(i, j + p) for p in range(run)]
            totals = [Variable(f.constant(start, dtype, lanes)) for _ in corners]
            found = [Variable(f.constant(-1, I32, lanes)) for _ in corners]
            if line:
                _by_lines(t, weights, corners[0], totals, *line)
            with f.loop(0, 0 if line else t.count) as tap:
                offset, weight = t.taps[tap * 2], (weights + t.taps[tap * 2 + 1]).load(dtype, lanes)
                for corner, total, place in zip(corners, totals, found, strict=True):
                    new, old = (t.local + corner + offset).load(dtype, lanes), total.get()
                    if places:
                        wins = (~(new <= old) & old.eq(old)) | (place.get() < 0)
                        place.set(wins.select((places + corner + offset).load(I32), place.get()))
                        total.set(wins.select(new, old))
                    elif mode == "max":
                        total.set(((new > old) | new.ne(new)).select(new, old))
                    else:
                        total.set(_madd(new, weight, old) if weighted else new + old)
            for p, (total, place) in enumerate(zip(totals, found, strict=True)):
                value = place.get().at_least(0).to(I64) if indexed else total.get()
                (block + (i * t.tile[1] + j + p) * pixel_bytes).store(value)
        skipped = own - channel
        finish(
            block + skipped * result.itemsize,
            data + 8 * (1 + weighted),
            (n, y, x, own),
            (lines, pixels, lanes - skipped),
        )
    return module(f)


def _build_gradient(dtype: np.dtype, lanes: int, symbol: str) -> str:
    """A unit sums a part of the tiles, into [parts, taps, whole vectors of channels]."""
    f = Function(symbol, 4)
    _, data, first, last = f.parameters
    t = _Tiles(f, dtype, lanes)
    (tiles, share, by_image, by_line, by_pixel), sums = t.extra, f.buffer((MOST_TAPS + _RUN) * t.vector)
    with f.loop(first, last) as unit:
        part, (_, channel) = unit // t.vectors, t.channel(unit)
        with f.loop(0, t.count + _RUN) as tap:
            (sums + tap * t.vector).store(f.constant(0, dtype, lanes))
        with f.loop(part * share, (part * share + share).at_most(tiles)) as number:
            n, y, x, lines, pixels = t.enter(number, channel, 0)
            g = data[1] + n * by_image + y * by_line + x * by_pixel + channel * dtype.itemsize
            with f.loop(0, t.count, _RUN) as tap:
                starts = [t.local + t.taps[(tap + p).at_most(t.count - 1) * 2] for p in range(_RUN)]
                totals = [Variable(f.constant(0, dtype, lanes)) for _ in starts]
                with f.loop(0, lines) as i, f.loop(0, pixels) as j:
                    factor, corner = (g + i * by_line + j * by_pixel).load(dtype, lanes), t.at(i, j)
                    for start, total in zip(starts, totals, strict=True):
                        total.set(_madd((start + corner).load(dtype, lanes), factor, total.get()))
                for p, total in enumerate(totals):
                    (place := sums + (tap + p) * t.vector).store(place.load(dtype, lanes) + total.get())
        with f.loop(0, t.count) as tap:
            target = data[2] + ((part * t.count + tap) * t.channels + channel) * dtype.itemsize
            target.store((sums + tap * t.vector).load(dtype, lanes))
    return module(f)


def _tile(windows: Windows, run: int = _RUN) -> tuple[int, int] | None:
    """The lines and pixels of the largest tile whose windows fit the first cache, or at least the stack."""
    (height, width), fitting = windows.number, None
    for lines, runs in ((1, 1), (2, 1), (4, 1), (8, 1), (8, 2)):
        tile = even(height, lines), even(width, runs * run, run)
        if math.prod(windows._replace(number=tile).span) > (_LOCAL // 3 if fitting else _LOCAL):
            break
        fitting = tile
    return fitting


def fits(x: Layout, windows: Windows) -> bool:
    """For an image [N, C, height, width]."""
    small = math.prod(windows.kernel) <= MOST_TAPS and math.prod(windows.size) < 1 << 31
    return small and x.shape[1] >= 8 and x.dtype.itemsize >= 4 and _tile(windows) is not None


def _plan(
    x: Part, windows: Windows, weights: Sequence[int], run: int = _RUN
) -> tuple[int, int, Callable[..., list[int]], int]:
    """The lanes, the number of tiles, what makes the parameters from a kernel's own words, and a tile's pixels."""
    tile, lanes = (
        _tile(windows, run) or (1, 1),
        min(jit.target().vector_bytes // x.dtype.itemsize, 8 if x.shape[1] < 16 else 16),
    )
    span, vector = windows._replace(number=tile).span, lanes * x.dtype.itemsize
    places = itertools.product(*(range(0, k * d, d) for k, d in zip(windows.kernel, windows.dilation, strict=True)))
    taps = [
        word * vector for (i, j), weight in zip(places, weights, strict=False) for word in (i * span[1] + j, weight)
    ]
    words = [*windows.size, x.strides[0], *x.strides[2:], *windows.stride, *windows.padding, *windows.number, *tile]
    words += [*span, x.shape[1], len(taps) // 2]
    tiles = x.shape[0] * math.prod(-(-n // size) for n, size in zip(windows.number, tile, strict=True))
    return lanes, tiles, lambda *own: [*words, *own, *[0] * (5 - len(own)), *taps], tile[1]


def slide(
    steps: Steps, mode: str, x: Part, windows: Windows, out: Epilogue, w: Any = None, taps: Sequence[int] = ()
) -> None:
    """`w` is [C, ...] with each filter packed, and `taps` says which of its elements each place of the window takes."""
    line = windows.kernel[1], windows.stride[1]
    is_common = w and 1 < line[0] <= 7 and line[1] <= 2 and windows.dilation[1] == 1 and jit.target().registers == 32
    run = 7 if is_common and not windows.number[1] % 7 else _RUN
    lanes, tiles, params, pixels = _plan(x, windows, taps or [0] * MOST_TAPS, run)
    pixel, strides = lanes * out.program.operands[0].itemsize, [a.strides for a in out.arrays]
    tail, source = out.plan([(s[0], *s[2:], s[1]) for s in strides], pixels * pixel, pixel, lanes)
    kernel, inputs = (
        jit.kernel(f"sliding {mode}", _build, mode, x.dtype, lanes, run, line if is_common else None),
        [x, *[w] * bool(w), *out.operands],
    )
    own, work = (
        (w.strides[0], w.size // w.shape[0]) if w else (),
        out.arrays[0].size * (math.prod(windows.kernel) + 16) // 2,
    )
    into = native.bind(kernel, params(*own) + tail, tiles * -(-x.shape[1] // lanes), work, inputs, out.outputs)
    steps.add(into, *inputs, *out.outputs)
    steps.source = f"{SOURCE.format(mode)}\n{source}"


def weight_gradients(steps: Steps, g: Part, x: Part, windows: Windows) -> Part:
    """[parts, C, 1, *kernel], whose sum is the gradient."""
    lanes, tiles, params, _ = _plan(x, windows, [0] * MOST_TAPS)
    vectors = -(-x.shape[1] // lanes)
    share = -(-tiles // -(-32 // vectors))
    totals = steps.temporary(
        Layout.dense((-(-tiles // share), x.shape[1], 1, *windows.kernel), x.dtype, (0, 2, 3, 4, 1))
    )
    kernel, words = (
        jit.kernel("sliding gradient", _build_gradient, x.dtype, lanes),
        params(tiles, share, g.strides[0], *g.strides[2:]),
    )
    work = g.size * math.prod(windows.kernel)
    steps.add(native.bind(kernel, words, totals.shape[0] * vectors, work, [x, g], [totals]), x, g, totals)
    steps.source = SOURCE.format("multiply_add")
    return totals
