"""The Numba kernels whose addresses depend on data or on windows. Importing this module imports Numba.

Each has the form `kernel(p, data, lo, hi)`: `p` holds sizes, `data` the addresses of C-contiguous arrays, and the units
from `lo` to `hi` write to places that no other unit touches. One that takes indices is given a flag after its operands,
which it sets instead of following an index that is out of range.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

Kernel = Callable[[Any, Any, int, int], None]
_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cpython_wrapper": True}
_helper = numba.njit(forceinline=True, **_OPTIONS)


@intrinsic
def pointer(typing: Any, address: Any, dtype: Any) -> Any:
    result = types.CPointer(dtype.dtype)
    return result(address, dtype), lambda context, builder, _, args: builder.inttoptr(
        args[0], context.get_value_type(result)
    )


@intrinsic(prefer_literal=True)
def on_stack(typing: Any, dtype: Any, count: Any) -> Any:
    def build(context: Any, builder: Any, *_: Any) -> Any:
        return cgutils.alloca_once(builder, context.get_data_type(dtype.dtype), count.literal_value)

    return types.CPointer(dtype.dtype)(dtype, count), build


@intrinsic
def copy(typing: Any, target: Any, source: Any, count: Any) -> Any:
    """Bytes, by the C library, which is quicker on short rows than a vectorised loop."""

    def build(context: Any, builder: Any, _: Any, args: Any) -> None:
        cgutils.raw_memcpy(builder, *(builder.inttoptr(x, cgutils.voidptr_t) for x in args[:2]), args[2], 1)

    return types.void(target, source, count), build


@_helper
def _outside(place: int, size: int) -> Any:
    return np.uint64(place) >= np.uint64(size)


@_helper
def _fail(flag: int) -> None:
    pointer(flag, np.int64)[0] = 1


_COLUMNS = 256
_COMBINE: dict[str, Callable[[Any, Any], Any]] = {
    "set": lambda old, new: new,
    "sum": lambda old, new: old + new,
    "prod": lambda old, new: old * new,
    "amax": lambda old, new: old if old > new or old != old else new,
    "amin": lambda old, new: old if old < new or old != old else new,
}


def gather(dtype: Any) -> Kernel:
    """out[o, j, i] = x[o, index[o, j, i], i]. A step of 0 broadcasts. A unit is one (o, j)."""

    def kernel(p, data, lo, hi):  # type: ignore[no-untyped-def]
        count, inner, size, x_o, x_j, x_i, index_o, index_j, index_i = (
            p[0],
            p[1],
            p[2],
            p[3],
            p[4],
            p[5],
            p[6],
            p[7],
            p[8],
        )
        x, index, out = pointer(data[0], dtype), pointer(data[1], np.int64), pointer(data[3], dtype)
        for o in range(lo // count, (hi - 1) // count + 1):
            first, last = max(lo - o * count, 0), min(hi - o * count, count)
            if inner == 1:
                for j in range(first, last):
                    place = index[o * index_o + j * index_j]
                    if _outside(place, size):
                        return _fail(data[2])
                    out[o * count + j] = x[o * x_o + place * x_j]
                continue
            for j in range(first, last):
                at, row = o * index_o + j * index_j, (o * count + j) * inner
                if index_i == 0 and x_i == 1 and not _outside(index[at], size):
                    copy(data[3] + row * itemsize, data[0] + (o * x_o + index[at] * x_j) * itemsize, inner * itemsize)
                    continue
                for i in range(inner):
                    place = index[at + i * index_i]
                    if _outside(place, size):
                        return _fail(data[2])
                    out[row + i] = x[o * x_o + place * x_j + i * x_i]

    itemsize = np.dtype(dtype).itemsize
    return kernel


def scatter(dtype: Any, mode: str) -> Kernel:
    """Combine source[o, j, i] into out[o, index[o, j, i], i], in the order of j. A unit is one o and a span of i."""
    combine = _helper(_COMBINE[mode])

    def kernel(p, data, lo, hi):  # type: ignore[no-untyped-def]
        count, inner, size, span = p[0], p[1], p[2], p[3]
        index_o, index_j, index_i, source_o, source_j, source_i = p[4], p[5], p[6], p[7], p[8], p[9]
        index, source, out = pointer(data[0], np.int64), pointer(data[1], dtype), pointer(data[3], dtype)
        spans = (inner + span - 1) // span
        for unit in range(lo, hi):
            if inner == 1:
                for j in range(count):
                    place = index[unit * index_o + j * index_j]
                    if _outside(place, size):
                        return _fail(data[2])
                    out[unit * size + place] = combine(out[unit * size + place], source[unit * source_o + j * source_j])
                continue
            o, first = unit // spans, unit % spans * span
            last = min(first + span, inner)
            for j in range(count):
                at, start = o * index_o + j * index_j, o * source_o + j * source_j
                if index_i == 0 and source_i == 1 and not _outside(index[at], size):
                    row = (o * size + index[at]) * inner
                    for i in range(first, last):
                        out[row + i] = combine(out[row + i], source[start + i])
                    continue
                for i in range(first, last):
                    place = index[at + i * index_i]
                    if _outside(place, size):
                        return _fail(data[2])
                    place = (o * size + place) * inner + i
                    out[place] = combine(out[place], source[start + i * source_i])

    return kernel


def pad(dtype: Any, mode: str) -> Kernel:
    """For each of three axes `p` holds x's size, out's, and the margin before. Then the filler. A unit is a row."""

    @_helper
    def source(place: int, size: int) -> int:
        if 0 <= place < size or mode == "constant":
            return place if place < size else -1
        if mode == "reflect":
            return -place if place < 0 else 2 * size - 2 - place
        return (0 if place < 0 else size - 1) if mode == "replicate" else place + (size if place < 0 else -size)

    def kernel(p, data, lo, hi):  # type: ignore[no-untyped-def]
        x, out, filler = pointer(data[0], dtype), pointer(data[1], dtype), dtype(p[9])
        depth, height, width, planes, lines, length, before = p[0], p[3], p[6], p[1], p[4], p[7], p[8]
        image, z, y = lo // lines // planes, lo // lines % planes, lo % lines
        for row in range(lo, hi):
            plane, line, at = source(z - p[2], depth), source(y - p[5], height), row * length + before
            if plane < 0 or line < 0:
                for i in range(length):
                    out[row * length + i] = filler
            else:
                start = ((image * depth + plane) * height + line) * width
                copy(data[1] + at * itemsize, data[0] + start * itemsize, width * itemsize)
                for i in range(-before, 0):
                    out[at + i] = filler if mode == "constant" else x[start + source(i, width)]
                for i in range(width, length - before):
                    out[at + i] = filler if mode == "constant" else x[start + source(i, width)]
            y, z = (0, z + 1) if y + 1 == lines else (y + 1, z)
            z, image = (0, image + 1) if z == planes else (z, image)

    itemsize = np.dtype(dtype).itemsize
    return kernel


def wrap_index(dtype: Any, when: str = "negative") -> Kernel:
    wraps = when == "negative"

    def kernel(p, data, lo, hi):  # type: ignore[no-untyped-def]
        size, index, out, bad = p[0], pointer(data[0], dtype), pointer(data[2], np.int64), False
        for i in range(lo, hi):
            out[i] = place = index[i] + size * (wraps and index[i] < 0)
            bad |= _outside(place, size)
        if bad:
            _fail(data[1])

    return kernel


def coordinates(dtype: Any) -> Kernel:
    """From rising flat places to a row of indices for each. `p` holds the rank, then the sizes."""

    def kernel(p, data, lo, hi):  # type: ignore[no-untyped-def]
        rank, places, out, line = p[0], pointer(data[0], dtype), pointer(data[1], dtype), -p[p[0]]
        for i in range(lo, hi):
            if places[i] - line < p[rank]:
                for axis in range(rank - 1):
                    out[i * rank + axis] = out[i * rank - rank + axis]
            else:
                rest = places[i] // p[rank]
                line = rest * p[rank]
                for axis in range(rank - 2, -1, -1):
                    rest, out[i * rank + axis] = divmod(rest, p[1 + axis])
            out[i * rank + rank - 1] = places[i] - line

    return kernel


def top(dtype: Any, which: str) -> Kernel:
    """The places of the k best along j of x[o, j, i], best first. NaN is largest, and of equals the first wins."""
    larger = _helper(lambda a, b: (not a <= b) & (b == b))
    beats = larger if which == "largest" else _helper(lambda a, b: larger(b, a))

    def kernel(p, data, lo, hi):  # type: ignore[no-untyped-def]
        count, inner, k, x_o, x_j, x_i = p[0], p[1], p[2], p[3], p[4], p[5]
        x, out = pointer(data[0], dtype), pointer(data[1], np.int64)
        for unit in range(lo, hi):
            start, row = unit // inner * x_o + unit % inner * x_i, unit // inner * k * inner + unit % inner
            worst = x[start]
            for j in range(count):
                value = x[start + j * x_j]
                if j < k or beats(value, worst):
                    rank = min(j, k - 1)
                    while rank and beats(value, x[start + out[row + (rank - 1) * inner] * x_j]):
                        out[row + rank * inner] = out[row + (rank - 1) * inner]
                        rank -= 1
                    out[row + rank * inner] = j
                    worst = x[start + out[row + min(j, k - 1) * inner] * x_j]

    return kernel


def scan(dtype: Any, kind: str) -> Kernel:
    """Running totals along j of x[o, j, i], floats in double precision. A unit is one (o, i)."""
    combine = _helper(_COMBINE[kind])
    wide = np.float64 if np.dtype(dtype).kind == "f" and kind in ("sum", "prod") else dtype

    def kernel(p, data, lo, hi):  # type: ignore[no-untyped-def]
        count, inner = p[0], p[1]
        x, out = pointer(data[0], dtype), pointer(data[1], dtype)
        totals, unit = on_stack(wide, _COLUMNS), lo
        while unit < hi:
            start, width = unit // inner * count * inner + unit % inner, min(hi - unit, inner - unit % inner, _COLUMNS)
            for i in range(width):
                out[start + i] = totals[i] = x[start + i]
            if width == 1:
                total = totals[0]
                for j in range(1, count):
                    out[start + j * inner] = total = wide(combine(total, x[start + j * inner]))
            else:
                for j in range(1, count):
                    for i in range(width):
                        out[start + j * inner + i] = totals[i] = wide(combine(totals[i], x[start + j * inner + i]))
            unit += width

    return kernel


# Window kernels see three spatial axes. For each, `p` holds six words: the sizes of the input, of the output and of
# the window, then stride, padding and dilation. A unit is one channel of one image.


@_helper
def _volume(p: Any, word: int) -> int:
    return p[word] * p[6 + word] * p[12 + word]


@_helper
def _inside(size: int, count: int, step: int, start: int) -> tuple[int, int]:
    """The range of i below `count` for which `start + i * step` is a place in an axis of `size`."""
    first = 0 if start >= 0 else min((step - 1 - start) // step, count)
    return first, count if start + (count - 1) * step < size else max((size - start + step - 1) // step, first)


def spread(dtype: Any) -> Kernel:
    """Add each window's value to every place of the image that it covers."""

    def kernel(p, data, lo, hi):  # type: ignore[no-untyped-def]
        rows, image = pointer(data[0], dtype), pointer(data[1], dtype)
        size, count, places = _volume(p, 0), _volume(p, 1), _volume(p, 2)
        height, width, lines, columns, z_step, y_step, x_step = p[6], p[12], p[7], p[13], p[3], p[9], p[15]
        for unit in range(lo, hi):
            for i in range(unit * size, (unit + 1) * size):
                image[i] = 0
            for place in range(places):
                z0 = place // p[14] // p[8] * p[5] - p[4]
                y0, x0 = place // p[14] % p[8] * p[11] - p[10], place % p[14] * p[17] - p[16]
                z_range, y_range = _inside(p[0], p[1], z_step, z0), _inside(height, lines, y_step, y0)
                first, last = _inside(width, columns, x_step, x0)
                for z in range(z_range[0], z_range[1]):
                    for y in range(y_range[0], y_range[1]):
                        target = unit * size + ((z0 + z * z_step) * height + y0 + y * y_step) * width + x0
                        source = unit * count + (z * lines + y) * columns
                        for x in range(first, last):
                            image[target + x * x_step] += rows[source + x]

    return kernel


def pool_argmax(dtype: Any) -> Kernel:
    def kernel(p, data, lo, hi):  # type: ignore[no-untyped-def]
        out, size, count = pointer(data[1], np.int64), _volume(p, 0), _volume(p, 1)
        height, width, lines, columns, z_step, y_step, x_step = p[6], p[12], p[7], p[13], p[3], p[9], p[15]
        for unit in range(lo, hi):
            image = pointer(data[0] + unit * size * itemsize, dtype)
            for i in range(unit * count, (unit + 1) * count):
                out[i] = -1
            # Place by place, so that neighbouring steps are independent and need no branch.
            for place in range(_volume(p, 2)):
                z0 = place // p[14] // p[8] * p[5] - p[4]
                y0, x0 = place // p[14] % p[8] * p[11] - p[10], place % p[14] * p[17] - p[16]
                z_range, y_range = _inside(p[0], p[1], z_step, z0), _inside(height, lines, y_step, y0)
                first, last = _inside(width, columns, x_step, x0)
                for z in range(z_range[0], z_range[1]):
                    for y in range(y_range[0], y_range[1]):
                        start = ((z0 + z * z_step) * height + y0 + y * y_step) * width + x0
                        row = unit * count + (z * lines + y) * columns
                        for x in range(first, last):
                            at = start + x * x_step
                            found = at if out[row + x] < 0 else out[row + x]
                            new, best = image[at], image[found]
                            out[row + x] = at if (not new <= best) & (best == best) else found
            for i in range(unit * count, (unit + 1) * count):
                out[i] = max(out[i], 0)

    itemsize = np.dtype(dtype).itemsize
    return kernel


def build(make: Callable[..., Kernel], dtype: np.dtype, options: tuple[str, ...], symbol: str) -> str:
    """Compile a kernel with Numba, and return LLVM IR in which it is called `symbol`."""
    words = types.CPointer(types.int64)
    signature = types.void(words, words, types.int64, types.int64)
    compiled = numba.cfunc(signature, **_OPTIONS)(make(dtype.type, *options))
    # Numba's C wrapper reports errors through Numba's runtime, which a process that loads this from disk may lack.
    # These kernels raise nothing, so call the function within: it takes places for a result and an error first.
    inner = compiled.native_name.removeprefix("cfunc.")
    # Choices here follow the data. Unless told so, LLVM turns them into branches that are often mispredicted.
    text = re.sub(r"(= select i1 [^!\n]*)$", r"\1, !unpredictable !{}", compiled.inspect_llvm(), flags=re.MULTILINE)
    return f"""{text}
define i64 @{symbol}(ptr %p, ptr %data, i64 %lo, i64 %hi) {{
  %result = alloca ptr
  %error = alloca ptr
  %status = call i32 @"{inner}"(ptr %result, ptr %error, ptr %p, ptr %data, i64 %lo, i64 %hi)
  ret i64 0
}}"""
