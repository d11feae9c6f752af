"""Convolutions with few output channels, and their gradients, whose vectors therefore run along the pixels.

A unit of work copies some lines of the image to the stack, with their padding, and reads each channel as one long line.
A tap is then a shift of it. The results between the end of one line and the start of the next are computed too, and
dropped. With a stride, the pixels that are a stride apart lie in a plane of their own.
"""

from __future__ import annotations

import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from ..layout import Ints, Layout
from ..windows import Windows
from . import jit, native
from .epilogue import Epilogue, Finisher
from .ir import I32, Function, Value, Variable, module
from .steps import Part, Steps
from .tiles import Tile, even, transposed

SOURCE = """\
for image, lines in units:
    local = padded(x[image, lines])
    for outputs, pixels in tiles, channel, tap in window:
        {}  # in registers"""
MOST_OUTPUTS = 32
_SPAN, _WIDEST = 512, 256  # The pixels of a unit, and of one of its lines.
_LOCAL, _SUMS = 1 << 18, 1 << 18  # Bytes on the stack.
_WORDS = 24


class _Units:
    """What both kernels read of their parameters. Then come the phases, and each tap's two offsets."""

    def __init__(self, tile: Tile, stride: int, f: Function) -> None:
        self.tile, self.stride, self.f, self.size = tile, stride, f, tile.dtype.itemsize
        words = [f.parameters[0][i] for i in range(_WORDS)]
        self.image, self.step, self.padding, self.number = words[:5], words[5], words[6:8], words[8:10]
        self.tall, self.wide, self.halo, self.pitch, self.plane, self.planes, self.count = words[10:17]
        self.groups, self.channels, self.outputs, self.extra = *words[17:20], words[20:]
        self.phases = f.parameters[0] + 8 * _WORDS
        self.taps, self.local = self.phases + self.planes * 16, f.buffer(_LOCAL + 2 * tile.line)
        self.row = (_SPAN + tile.width) * self.size  # Of a block of outputs.

    def line(self, start: Value, first: Value, width: Value, stride: int) -> Value:
        """A vector of pixels from `first` on, with zeros for those outside the line."""
        f, (dtype, _, _, lanes, _), address = self.f, self.tile, start + first * self.size
        places = f.iota(lanes * stride, I32) + first.to(I32)
        mask = (places >= 0) & (places < width.to(I32))
        if jit.target().has("avx"):
            value = address.load(dtype, lanes * stride, mask)
        else:  # A mask would take the lanes one by one.
            found, inside = (
                Variable(f.constant(0, dtype, lanes * stride)),
                (first >= 0) & (first + lanes * stride <= width),
            )
            for condition, needed in ((inside, None), (~inside, mask)):
                with f.when(condition):
                    found.set(address.load(dtype, lanes * stride, needed))
            value = found.get()
        return value.shuffle(value, range(0, lanes * stride, stride)) if stride > 1 else value

    def enter(self, number: Value, group: Value) -> list[Value]:
        """Copy a tile in. Gives its image, its first line and pixel, and how many of each it has."""
        f, (height, width, by_image, by_channel, by_line) = self.f, self.image
        down, across = (self.number[0] - 1) // self.tall + 1, (self.number[1] - 1) // self.wide + 1
        image, top, left = number // across // down, number // across % down * self.tall, number % across * self.wide
        lines, pixels = (self.number[0] - top).at_most(self.tall), (self.number[1] - left).at_most(self.wide)
        with f.loop(0, self.channels) as channel, f.loop(0, self.planes) as phase:
            source = f.parameters[1][0] + image * by_image + (group * self.channels + channel) * by_channel
            target = self.local + (channel * self.planes + phase) * self.plane
            y, x = top * self.step + self.phases[phase * 2], left * self.stride + self.phases[phase * 2 + 1]
            with f.loop(0, lines + self.halo) as i:
                line = y + i * self.step - self.padding[0]
                start = source + line.at_least(0).at_most(height - 1) * by_line
                room = ((line >= 0) & (line < height)).select(width, 0)
                with f.loop(0, self.pitch, self.tile.lanes) as j:
                    value = self.line(start, x + j * self.stride - self.padding[1], room, self.stride)
                    (target + (i * self.pitch + j) * self.size).store(value)
        return [image, top, left, lines, pixels]

    def zeros(self) -> list[list[Variable]]:
        dtype, rows, vectors, lanes, _ = self.tile
        return [[Variable(self.f.constant(0, dtype, lanes)) for _ in range(vectors)] for _ in range(rows)]


def _build(tile: Tile, stride: int, by_pixel: bool, symbol: str) -> str:
    f, (dtype, rows, vectors, lanes, _), size = Function(symbol, 4), tile, tile.dtype.itemsize
    _, data, first, last = f.parameters
    u = _Units(tile, stride, f)
    (by_group, by_output, by_input, pixel), finish = u.extra, Finisher(u.taps + u.count * 16)
    block, turned = f.buffer((MOST_OUTPUTS + rows) * u.row), f.buffer((_SPAN + lanes) * MOST_OUTPUTS * size * by_pixel)
    with f.loop(first, last) as unit:
        image, top, left, lines, pixels = u.enter(unit // u.groups, group := unit % u.groups)
        span = (lines - 1) * u.pitch + pixels
        with f.loop(0, span * size, tile.line) as at, f.loop(0, u.outputs, rows) as output:
            filters, totals = [(output + r).at_most(u.outputs - 1) * by_output for r in range(rows)], u.zeros()
            with f.loop(0, u.channels) as channel:
                start, weights = (
                    u.local + at + channel * u.planes * u.plane,
                    data[1] + group * by_group + channel * by_input,
                )
                with f.loop(u.taps, u.taps + u.count * 16, 16) as tap:
                    shifted, weight = start + tap[0], weights + tap[1]
                    values = [(shifted + j * lanes * size).load(dtype, lanes) for j in range(vectors)]
                    for offset, own in zip(filters, totals, strict=True):
                        factor = (weight + offset).load(dtype).splat(lanes)
                        for value, total in zip(values, own, strict=True):
                            total.set(factor.fma(value, total.get()))
            for r, own in enumerate(totals):
                for j, total in enumerate(own):
                    (block + at + output * u.row + (r * u.row + j * lanes * size)).store(total.get())
        if by_pixel:
            with f.loop(0, span, lanes) as i, f.loop(0, u.outputs, lanes) as output:
                square = [(block + output * u.row + i * size + r * u.row).load(dtype, lanes) for r in range(lanes)]
                for r, line in enumerate(transposed(square)):
                    (turned + (i + r) * pixel + output * size).store(line)
            finish(turned, data + 16, (image, top, left, group * u.outputs), (lines, pixels, u.outputs))
        else:
            finish(block, data + 16, (image, group * u.outputs, top, left), (u.outputs, lines, pixels))
    return module(f)


def _build_gradient(tile: Tile, stride: int, symbol: str) -> str:
    """A unit sums a part of the tiles, into [parts, groups, outputs, channels, taps]. Its columns are the last two."""
    f, (dtype, rows, vectors, lanes, _), size = Function(symbol, 4), tile, tile.dtype.itemsize
    _, data, first, last = f.parameters
    u, vector = _Units(tile, stride, f), lanes * size
    (tiles, share, by_image, by_output), by_line, columns = u.extra, u.taps[u.count * 2], u.channels * u.count
    block, used, sums = f.buffer((MOST_OUTPUTS + rows) * u.row), f.buffer(u.row + vector), f.buffer(_SUMS)
    pitch, zero = (columns + vectors) * vector, f.constant(0, dtype, lanes)
    with f.loop(first, last) as unit:
        part, group = unit // u.groups, unit % u.groups
        with f.loop(0, (u.outputs + rows) * pitch, vector) as at:
            (sums + at).store(zero)
        with f.loop(part * share, (part * share + share).at_most(tiles)) as number:
            image, top, left, lines, pixels = u.enter(number, group)
            g = data[1] + image * by_image + group * u.outputs * by_output + top * by_line + left * size
            with f.loop(0, lines) as i, f.loop(0, u.pitch + lanes, lanes) as x:
                at = (i * u.pitch + x.at_most(u.pitch)) * size  # The last ends the line with zeros.
                (used + at).store(f.first(pixels - x, lanes).select(f.constant(1, dtype), 0))
                with f.loop(0, u.outputs) as output:
                    (block + output * u.row + at).store(u.line(g + output * by_output + i * by_line, x, pixels, 1))
            with f.loop(0, columns, vectors) as column:
                places = [(column + j).at_most(columns - 1) for j in range(vectors)]
                starts = [u.local + k // u.count * u.planes * u.plane + u.taps[k % u.count * 2] for k in places]
                with f.loop(0, u.outputs, rows) as output:
                    totals, corner = u.zeros(), block + output * u.row
                    with f.loop(0, ((lines - 1) * u.pitch + pixels) * size, vector) as at:
                        counts = (used + at).load(dtype, lanes) > 0  # Elsewhere a zero might meet an infinity.
                        factors = [(corner + at + r * u.row).load(dtype, lanes) for r in range(rows)]
                        for j, start in enumerate(starts):
                            value = counts.select((start + at).load(dtype, lanes), zero)
                            for factor, own in zip(factors, totals, strict=True):
                                own[j].set(factor.fma(value, own[j].get()))
                    for r, own in enumerate(totals):
                        for j, total in enumerate(own):
                            place = sums + (output + r) * pitch + (column + j) * vector
                            place.store(place.load(dtype, lanes) + total.get())
        with f.loop(0, u.outputs) as output, f.loop(0, columns) as column:
            value = (sums + output * pitch + column * vector).load(dtype, lanes).fold(lambda a, b: a + b)
            (data[2] + ((unit * u.outputs + output) * columns + column) * size).store(value)
    return module(f)


def _slots(rows: int) -> int:
    """What a vector of a tile takes, in tenths of a multiplication. With few rows, that is its load."""
    return max(10 * rows + 7, 30)


class Plan(NamedTuple):
    """For an image [images, channels, lines, pixels]. The counts of channels are those of a group."""

    tile: Tile
    windows: Windows
    channels: int
    outputs: int
    phases: list[Ints]
    halo: Ints
    tall: int
    wide: int

    @property
    def pitch(self) -> int:
        return self.wide + self.halo[1]

    @property
    def plane(self) -> int:
        """In bytes."""
        return ((self.tall + self.halo[0]) * self.pitch + self.tile.lanes) * self.tile.dtype.itemsize

    @property
    def tiles(self) -> int:
        """Of one image."""
        return -(-self.windows.number[0] // self.tall) * -(-self.windows.number[1] // self.wide)

    def cost(self, is_gradient: bool) -> int:
        """Of one group of one image, in vector multiplications."""
        (_, rows, vectors, lanes, _), depth = self.tile, self.channels * math.prod(self.windows.kernel)
        span, copied = (
            (self.tall - 1) * self.pitch + self.wide,
            self.channels * len(self.phases) * (self.tall + self.halo[0]),
        )
        if is_gradient:
            products = (-(-span // lanes) + 5) * -(-depth // vectors) * vectors
        else:
            products = -(-span // self.tile.width) * vectors * (depth + 3)
        copies = copied * self.windows.stride[1] + self.outputs * self.tall * is_gradient
        return self.tiles * (
            products * -(-self.outputs // rows) * _slots(rows) // 10 + copies * (self.pitch // lanes + 3) * 4
        )

    def params(self, x: Part, weight: Ints, *own: int) -> list[int]:
        """`weight` has the strides of a filter."""
        _, kernel, stride, padding, dilation, number = self.windows
        words = [*x.shape[2:], *x.strides[:3], stride[0], *padding, *number, self.tall, self.wide, self.halo[0]]
        words += [self.pitch, self.plane, len(self.phases), math.prod(kernel), x.shape[1] // self.channels]
        words += [self.channels, self.outputs, *own, *itertools.chain(*self.phases)]
        for i, j in itertools.product(*map(range, kernel)):
            (down, y), (along, phase) = divmod(i * dilation[0], stride[0]), divmod(j * dilation[1], stride[1])
            shift = self.phases.index((y, phase)) * self.plane + (down * self.pitch + along) * x.dtype.itemsize
            words += [shift, i * weight[0] + j * weight[1]]
        return words


def plan(dtype: np.dtype, channels: int, outputs: int, windows: Windows, is_gradient: bool = False) -> Plan | None:
    """None if these kernels cannot take it."""
    size, kernel, stride, padding, dilation, (height, width) = windows
    if dtype.kind != "f" or outputs > MOST_OUTPUTS or stride[1] not in (1, 2, 4) or math.prod(kernel) > 256:
        return None
    if jit.target().registers == 32:
        shapes = {1: 8, 2: 8, 3: 7, 4: 6} if is_gradient else {1: 8, 2: 8, 3: 6, 4: 6, 6: 4}
    else:
        shapes = {1: 8, 2: 5, 3: 3} if is_gradient else {1: 8, 2: 4, 3: 3, 6: 2}
    rows = min(shapes, key=lambda rows: -(-outputs // rows) * _slots(rows))
    tile = Tile(dtype, rows, shapes[rows], jit.target().vector_bytes // dtype.itemsize, "")
    axes = list(zip(kernel, stride, dilation, strict=True))
    phases: Any = list(itertools.product(*(sorted({i * d % s for i in range(k)}) for k, s, d in axes)))
    halo = tuple((k - 1) * d // s for k, s, d in axes)
    wide = even(width, _WIDEST if height > 1 else _SPAN - _SPAN // 8)
    room = _LOCAL // (channels * len(phases) * dtype.itemsize) - tile.lanes
    most = min(_SPAN // (wide + halo[1]), room // (wide + halo[1]) - halo[0])
    sums = (outputs + rows) * (channels * math.prod(kernel) + tile.vectors) * tile.lanes * dtype.itemsize
    if most < 1 or (is_gradient and sums > _SUMS) or max(size[1], abs(padding[1])) >= 1 << 29:
        return None
    return Plan(tile, windows, channels, outputs, phases, halo, even(height, most), wide)


def convolve(steps: Steps, how: Plan, x: Part, w: Part, by_pixel: bool, out: Epilogue) -> None:
    """The pixels of `x` are packed, and `w` is [groups, outputs, inputs, *kernel]."""
    size, lanes = x.dtype.itemsize, how.tile.lanes
    pixel, strides = -(-how.outputs // lanes) * lanes * size, [a.strides for a in out.arrays]
    if by_pixel:
        tail, source = out.plan([(s[0], *s[2:], s[1]) for s in strides], how.pitch * pixel, pixel)
    else:
        tail, source = out.plan(strides, (_SPAN + how.tile.width) * size, how.pitch * size)
    kernel, inputs = jit.kernel("planes", _build, how.tile, how.windows.stride[1], by_pixel), [x, w, *out.operands]
    params, units = how.params(x, w.strides[3:], *w.strides[:3], pixel), x.shape[0] * w.shape[0] * how.tiles
    work = x.shape[0] * w.shape[0] * how.cost(False) * 4
    steps.add(native.bind(kernel, params + tail, units, work, inputs, out.outputs), *inputs, *out.outputs)
    steps.source = (
        f"{SOURCE.format('x0[outputs, pixels] += w[outputs, channel, tap] * local[channel, pixels + tap]')}\n{source}"
    )


def weight_gradients(steps: Steps, how: Plan, g: Part, x: Part) -> Part:
    """[parts, outputs, inputs, *kernel], whose sum is the gradient. The pixels of both images are packed."""
    groups, tiles = x.shape[1] // how.channels, x.shape[0] * how.tiles
    share = even(tiles, max(-(-tiles * groups // 16), 2048 // (how.tall * how.wide), 1))
    totals = steps.temporary(Layout.dense((-(-tiles // share), g.shape[1], how.channels, *how.windows.kernel), x.dtype))
    kernel = jit.kernel("planes gradient", _build_gradient, how.tile, how.windows.stride[1])
    params = [*how.params(x, (0, 0), tiles, share, *g.strides[:2]), g.strides[2]]
    work = x.shape[0] * groups * how.cost(True) * 4
    steps.add(native.bind(kernel, params, totals.shape[0] * groups, work, [x, g], [totals]), x, g, totals)
    steps.source = SOURCE.format("x0[outputs, channel, tap] += g[outputs, pixels] * local[channel, pixels + tap]")
    return totals
