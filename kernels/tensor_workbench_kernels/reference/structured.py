"""Structured kernels in NumPy. Half-precision floats compute in float32."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .. import cores, memory
from ..backend import SCANS, Launch, Refused, source_of
from ..layout import Ints, Layout, is_contiguous, is_half, with_size
from ..rewrite import identity
from ..sizes import deferred
from ..windows import Windows, count_windows
from .arrays import kernels, this

Array = np.ndarray
_PIECE = 1 << 15  # Elements that a thread sorts at a time.
_COMBINE = {"sum": np.add, "prod": np.multiply, "amax": np.maximum, "amin": np.minimum}


def _arithmetic(kernel: Callable[..., Array]) -> Callable[..., Array]:
    """Add a kernel, which runs in float32 if its first argument is half precision."""

    @functools.wraps(kernel)
    def widened(*args: Any) -> Array:
        dtype = args[0].dtype
        return kernel(*[x.astype(np.float32) if isinstance(x, np.ndarray) and x.dtype == dtype else x for x in args])

    kernels[kernel.__name__] = lambda out, *args: kernels.calling(
        widened if is_half(args[0].dtype) else kernel, out, *args
    )
    return kernel


def check_indices(index: Array, size: int) -> None:
    if index.size and index.view(np.uint64).max() >= size:
        bad = index[(index < 0) | (index >= size)].flat[0]
        raise IndexError(f"index {bad} is out of range for an axis of size {size}")


@kernels.function
def wrap_index(index: Array, size: int) -> Array:
    low, high = (int(index.min()), int(index.max())) if index.size else (0, size - 1)
    if low < -size or high >= size:
        raise IndexError(f"index {high if high >= size else low} is out of range for an axis of size {size}")
    return np.where(index < 0, index + size, index) if low < 0 else index.copy()


@kernels.function
def checked(x: Array, valid: Array, message: str) -> Array:
    if not valid.all():
        raise Refused(message)
    return x.copy()


@kernels.function
def flip(x: Array, axes: Ints) -> Array:
    return np.flip(x, axes).copy("K")


@kernels.planner
def cat(out: Layout, axis: int, *parts: Layout) -> Launch:
    def into(*arrays: Array) -> None:
        np.concatenate(arrays[:-1], axis, out=arrays[-1])

    return Launch.filling(into, [memory.allocator(out)], "numpy", functools.partial(source_of, cat))


def _multiply(a: Array, b: Array) -> Array:
    if is_half(a.dtype):
        a, b = a.astype(np.float32), b.astype(np.float32)
    if a.ndim > 2 and b.ndim == 2 and a.flags.c_contiguous:
        return np.matmul(a.reshape(math.prod(a.shape[:-1]), a.shape[-1]), b).reshape(*a.shape[:-1], b.shape[-1])
    return np.matmul(a, b, order="C")


@kernels.planner
def matmul(out: Layout, a: Layout, b: Layout) -> Launch:
    launch = kernels.calling(_multiply, out, a, b)
    if is_half(out.dtype) or not (out.ndim == 2 or (a.ndim == b.ndim and is_contiguous(a) and is_contiguous(b))):
        return launch
    # `dot` is quicker to call, but takes a factor of one element for a scale, which may skip a NaN.
    return launch.but(np.ndarray.dot if out.ndim == 2 and a.shape[1] > 1 else np.matmul, launch.into)


@deferred
def _starts(shape: Ints, axis: int) -> tuple[Array, int]:
    """The flat place at which each line along `axis` starts, and the step along it."""
    outer, inner = math.prod(shape[:axis]), math.prod(shape[axis:][1:])
    starts = np.arange(outer) * (shape[axis] * inner)
    return (starts if inner == 1 else starts[:, None] + np.arange(inner)).reshape(with_size(shape, axis, 1)), inner


@kernels.planner
def gather(out: Layout, x: Layout, index: Layout, axis: int) -> Launch:
    size, packed, whole_slices = x.shape[axis], is_contiguous(x), index.size == index.shape[axis]
    before: Any = (slice(None),) * (x.ndim + axis)
    starts, step = _starts(x.shape, axis) if packed and not whole_slices else (0, 1)

    def pick(x: Array, index: Array) -> Array:
        check_indices(index, size)
        if whole_slices:  # np.take would first copy all of a strided x.
            return x.take(index.ravel(), axis) if packed else x[(*before, index.ravel())]
        return x.take(starts + (index if step == 1 else index * step)) if packed else np.take_along_axis(x, index, axis)

    return kernels.calling(pick, out)


@_arithmetic
def scatter(x: Array, index: Array, source: Array, axis: int, mode: str) -> Array:
    """A copy of `x` with `source` stored ("set": the last wins) or combined at `index` along `axis`."""
    check_indices(index, x.shape[axis])
    out = memory.empty(x.shape, x.dtype)
    out[...] = x
    starts, step = _starts(x.shape, axis)
    offsets = starts + (index if step == 1 else index * step)
    if offsets.shape != source.shape:
        offsets, source = np.broadcast_arrays(offsets, source)
    offsets, values = offsets.ravel(), source.ravel()
    if not offsets.size:
        return out
    if mode == "set":
        np.put(out, offsets, values)
    else:
        _COMBINE[mode].at(out.reshape(-1), offsets, values)
    return out


def store_scatter(x: Array, index: Array, source: Array, axis: int, mode: str) -> None:
    """`scatter` with the mode "set" or "sum", in place. Where `x` has more axes, those ending at `axis` are as one."""
    first, stop = index.ndim + axis, x.ndim + axis + 1
    check_indices(index, math.prod(x.shape[first:stop]))
    if index.size == index.shape[axis]:  # Whole slices, which NumPy copies as blocks.
        places: list[Any] = [slice(None)] * index.ndim
        index = np.broadcast_to(index.ravel(), max(index.size, source.shape[axis]))
    else:
        places = list(np.indices((*x.shape[:first], 1, *x.shape[stop:]), sparse=True))
    places[first : first + 1] = np.unravel_index(index, x.shape[first:stop]) if stop > first + 1 else [index]
    if mode == "set":
        x[tuple(places)] = source
    else:
        np.add.at(x, tuple(places), source)


def _picked(x: Array, index: Array) -> Iterator[Array]:
    """For each term. An index that is out of range picks a zero."""
    padded = np.concatenate([x, np.zeros((*x.shape[:-1], 1), x.dtype)], -1)
    places = np.where((index < 0) | (index >= x.shape[-1]), -1, index)
    return (np.take_along_axis(padded, places[..., [t], :], -1) for t in range(index.shape[-2]))


@_arithmetic
def mix(x: Array, weights: Array, index: Array) -> Array:
    return functools.reduce(np.add, (term * weights[..., [t], :] for t, term in enumerate(_picked(x, index))))


@_arithmetic
def unmix(y: Array, weights: Array, index: Array, size: int) -> Array:
    x, places = np.zeros((*y.shape[:-1], size + 1), y.dtype), np.where((index < 0) | (index >= size), size, index)
    for t in range(index.shape[-2]):
        store_scatter(x, places[..., [t], :], y * weights[..., [t], :], -1, "sum")
    return x[..., :-1].copy()


@_arithmetic
def weigh(y: Array, x: Array, index: Array) -> Array:
    return np.stack([(y * term).sum(-2, y.dtype) for term in _picked(x, index)], -2)


@_arithmetic
def search(rows: Array, values: Array, right: bool) -> Array:
    size, found = rows.shape[-1], np.zeros(values.shape, np.int64)
    starts, flat = _starts(rows.shape, -1)[0] - 1, rows.ravel()
    for bit in reversed(range(size.bit_length())):
        trial = np.minimum(found + (1 << bit), size)
        probe = flat.take(starts + trial)
        found = np.where((probe <= values if right else probe < values) | (values != values), trial, found)
    return found


kernels.function(lambda x, y: np.asarray(np.gcd(x, y)), "gcd")


def _scan(x: Array, axis: int, kind: str) -> Array:
    """Sums and products of single precision accumulate in double."""
    if x.dtype.kind in "biu":
        return _COMBINE[kind].accumulate(x, axis, x.dtype)
    return _COMBINE[kind].accumulate(x.astype(np.complex128 if x.dtype.kind == "c" else np.float64), axis)


for _name, _kind in SCANS.items():
    kernels.function(functools.partial(_scan, kind=_kind), _name)


def _ranks(x: Array, room: int) -> Array | None:
    """Integers that are ordered as `x` is and leave `room` bits free, if there are such."""
    if x.dtype == np.float32 and room < 32:
        bits = np.where(x == x, x + 0, np.nan).view(np.int32)  # One zero and one NaN.
        return (bits ^ ((bits >> 31) & 0x7FFFFFFF)).astype(np.int64)
    small = x.dtype.kind in "iu" and max(int(x.max()), -int(x.min())).bit_length() + room < 63
    return x.astype(np.int64) if small else None


@_arithmetic
def argsort(x: Array, axis: int, descending: bool) -> Array:
    """The stable order in either direction, with NaN as the largest value."""
    room = x.shape[axis].bit_length()
    if x.size >= 4 * _PIECE and x.ndim > 1 - axis and x.flags.c_contiguous:
        return argsort(x.reshape(-1, *x.shape[axis:]), axis, descending).reshape(x.shape)
    if x.size >= 4 * _PIECE and x.ndim > -axis and len(x) > 1:
        out = memory.empty(x.shape, np.int64)

        def sort(piece: slice) -> None:
            out[piece] = argsort(x[piece], axis, descending)

        cores.in_pieces(sort, len(x), max(_PIECE * len(x) // x.size, 1))
        return out
    if x.size > 2048 and x.shape[axis] > 16 and (keys := _ranks(x, room)) is not None:
        # With its position in its low bits each key is unique, so NumPy's vectorised sort is stable too.
        keys *= -1 << room if descending else 1 << room
        keys |= np.arange(x.shape[axis]).reshape(-1, *[1] * (-1 - axis))
        keys.sort(axis)
        return np.bitwise_and(keys, (1 << room) - 1, order="C")
    if not descending:
        return np.ascontiguousarray(np.argsort(x, axis, stable=True))
    backwards = np.argsort(np.flip(x, axis), axis, stable=True)
    return np.ascontiguousarray(x.shape[axis] - 1 - np.flip(backwards, axis))


@_arithmetic
def top(x: Array, axis: int, k: int, largest: bool) -> Array:
    return argsort(x, axis, largest).take(range(k), axis)


def _taps(
    size: Ints, kernel: Ints, stride: Ints, padding: Ints, dilation: Ints, out_size: Ints
) -> Iterator[tuple[Ints, tuple[Any, ...], tuple[Any, ...]]]:
    """For each place in the kernel: the windows in which it falls inside the input, and the elements it falls on."""
    axes = []
    for n, k, s, p, d, count in zip(size, kernel, stride, padding, dilation, out_size, strict=True):
        spans = [(t, max(-((t * d - p) // s), 0), min((n - 1 - t * d + p) // s + 1, count)) for t in range(k)]
        axes.append(
            [
                (t, slice(lo, hi), slice(lo * s + t * d - p, (hi - 1) * s + t * d - p + 1, s))
                for t, lo, hi in spans
                if lo < hi
            ]
        )
    for parts in itertools.product(*axes):
        tap, chosen, elements = zip(*parts, strict=True)
        yield tap, (..., *chosen), (..., *elements)


def _columns(x: Array, kernel: Ints, stride: Ints, padding: Ints, dilation: Ints, groups: int, out: Ints) -> Array:
    """Every window as a column: [N, groups, C / groups × kernel, windows]."""
    shape = (len(x), groups, x.shape[1] // groups * math.prod(kernel), math.prod(out))
    return Windows(x.shape[2:], kernel, stride, padding, dilation, out).of(this, x).reshape(shape)


def _by_group(x: Array, groups: int) -> Array:
    """[N, C, *size] as [N, groups, C / groups, elements]."""
    return x.reshape(len(x), groups, x.shape[1] // groups, math.prod(x.shape[2:]))


def _filters(w: Array, groups: int) -> Array:
    """[O, C / groups, *kernel] as one matrix per group."""
    return w.reshape(groups, len(w) // groups, math.prod(w.shape[1:]))


@_arithmetic
def conv(x: Array, w: Array, stride: Ints, padding: Ints, dilation: Ints, groups: int) -> Array:
    """Cross-correlate x [N, C, *size] with w [O, C / groups, *kernel]."""
    out = count_windows(x.shape[2:], w.shape[2:], stride, padding, dilation)
    columns = _columns(x, w.shape[2:], stride, padding, dilation, groups, out)
    return np.matmul(_filters(w, groups), columns, order="C").reshape(len(x), len(w), *out)


@_arithmetic
def conv_input_grad(
    g: Array, w: Array, input_size: Ints, stride: Ints, padding: Ints, dilation: Ints, groups: int
) -> Array:
    """The transpose of `conv` in x. `input_size` holds x's spatial sizes."""
    channels, kernel = w.shape[1] * groups, w.shape[2:]
    columns = np.matmul(_filters(w, groups).mT, _by_group(g, groups)).reshape(len(g), channels, *kernel, *g.shape[2:])
    out = np.zeros((len(g), channels, *input_size), g.dtype)
    for tap, chosen, elements in _taps(input_size, kernel, stride, padding, dilation, g.shape[2:]):
        out[elements] += columns[(slice(None), slice(None), *tap)][chosen]
    return out


@_arithmetic
def conv_weight_grad(
    g: Array, x: Array, kernel_size: Ints, stride: Ints, padding: Ints, dilation: Ints, groups: int
) -> Array:
    """The transpose of `conv` in w."""
    columns = _columns(x, kernel_size, stride, padding, dilation, groups, g.shape[2:])
    total = np.matmul(_by_group(g, groups), columns.mT).sum(0, g.dtype)
    return np.ascontiguousarray(total.reshape(g.shape[1], x.shape[1] // groups, *kernel_size))


@_arithmetic
def pool_argmax(x: Array, kernel: Ints, stride: Ints, padding: Ints, dilation: Ints, out_size: Ints) -> Array:
    """The flat spatial index of each window's first maximum or first NaN; 0 for a window wholly outside."""
    size = x.shape[-len(kernel) :]
    flat = np.arange(math.prod(size)).reshape(size)
    best = np.zeros((*x.shape[: -len(kernel)], *out_size), x.dtype)
    found = np.full(best.shape, -1, np.int64)
    for _, chosen, elements in _taps(size, kernel, stride, padding, dilation, out_size):
        new, old = x[elements], best[chosen]
        better = (found[chosen] < 0) | (~(new <= old) & (old == old))
        np.copyto(old, new, where=better)
        np.copyto(found[chosen], flat[elements], where=better)
    return np.maximum(found, 0)


@_arithmetic
def window_max(x: Array, kernel: Ints, stride: Ints, padding: Ints, dilation: Ints, out_size: Ints) -> Array:
    out = np.full((*x.shape[: -len(kernel)], *out_size), identity("amax", x.dtype), x.dtype)
    for _, chosen, elements in _taps(x.shape[-len(kernel) :], kernel, stride, padding, dilation, out_size):
        np.maximum(out[chosen], x[elements], out=out[chosen])
    return out


@_arithmetic
def window_sum(x: Array, kernel: Ints, stride: Ints, padding: Ints, out_size: Ints) -> Array:
    """The sum of each window over the last axes. What lies outside the input is absent."""
    rank = len(kernel)
    out = np.zeros((*x.shape[:-rank], *out_size), x.dtype)
    for _, chosen, elements in _taps(x.shape[-rank:], kernel, stride, padding, (1,) * rank, out_size):
        out[chosen] += x[elements]
    return out


@_arithmetic
def window_spread(g: Array, kernel: Ints, stride: Ints, padding: Ints, in_size: Ints) -> Array:
    """The transpose of `window_sum`."""
    rank = len(kernel)
    out = np.zeros((*g.shape[:-rank], *in_size), g.dtype)
    for _, chosen, elements in _taps(in_size, kernel, stride, padding, (1,) * rank, g.shape[-rank:]):
        out[elements] += g[chosen]
    return out
