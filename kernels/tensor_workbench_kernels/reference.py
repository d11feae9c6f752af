"""Structured kernels in NumPy: the path for small inputs, and the definition that compiled kernels are tested against.

Arrays may have any strides, axes are negative and results are fresh. Half-precision floats compute in float32.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from . import memory
from .numpy_target import quietly

Array = np.ndarray
Sizes = tuple[int, ...]
_COMBINE = {"sum": np.add, "prod": np.multiply, "amax": np.maximum, "amin": np.minimum}


def is_half(dtype: np.dtype) -> bool:
    return dtype.itemsize == 2 and dtype.kind not in "iu"


def _arithmetic(kernel: Callable[..., Array]) -> Callable[..., Array]:
    """Run without floating-point warnings, and in float32 if the first argument is half precision."""

    @functools.wraps(kernel)
    def run(*args: Any, **options: Any) -> Array:
        dtype = args[0].dtype
        if not is_half(dtype):
            return quietly().run(kernel, *args, **options)
        wide = [x.astype(np.float32) if isinstance(x, np.ndarray) and x.dtype == dtype else x for x in args]
        result = quietly().run(kernel, *wide, **options)
        return quietly().run(result.astype, dtype) if result.dtype == np.float32 else result

    return run


def check_indices(index: Array, size: int) -> None:
    if index.size and index.view(np.uint64).max() >= size:
        bad = index[(index < 0) | (index >= size)].flat[0]
        raise IndexError(f"index {bad} is out of range for an axis of size {size}")


def with_size(shape: Sizes, axis: int, size: int) -> Sizes:
    return (*shape[:axis], size, *shape[axis:][1:])


def copy(target: Array, source: Array) -> None:
    """Store `source`, broadcast. The two may overlap."""
    np.copyto(target, source.copy() if np.may_share_memory(target, source) else source)


@_arithmetic
def matmul(a: Array, b: Array) -> Array:
    """Matrix products over broadcast batch axes."""
    if a.ndim > 2 and b.ndim == 2 and a.flags.c_contiguous:
        return np.matmul(a.reshape(math.prod(a.shape[:-1]), a.shape[-1]), b).reshape(*a.shape[:-1], b.shape[-1])
    return a @ b if a.ndim == b.ndim == 2 else np.matmul(a, b, order="C")


def _offsets(shape: Sizes, index: Array, axis: int) -> Array:
    """The flat places that `index` picks along `axis`."""
    outer, inner = math.prod(shape[:axis]), math.prod(shape[axis:][1:])
    starts = np.arange(outer) * (shape[axis] * inner)
    if inner != 1:
        starts, index = starts[:, None] + np.arange(inner), index * inner
    return starts.reshape(with_size(shape, axis, 1)) + index


def gather(x: Array, index: Array, axis: int) -> Array:
    """Pick along `axis`. On the other axes `x` and `index` broadcast."""
    check_indices(index, x.shape[axis])
    if index.size == index.shape[axis] and index.size:
        return np.take(x, index.reshape(-1), axis) if x.flags.c_contiguous else _take_strided(x, index, axis)
    if x.flags.c_contiguous:
        return x.reshape(-1).take(_offsets(x.shape, index, axis))
    return np.ascontiguousarray(np.take_along_axis(x, index, axis))


def _take_strided(x: Array, index: Array, axis: int) -> Array:
    # np.take would first copy all of x.
    picks: Any = (slice(None),) * (x.ndim + axis) + (index.reshape(-1),)
    return np.ascontiguousarray(x[picks])


@_arithmetic
def scatter(x: Array, index: Array, source: Array, axis: int, mode: str) -> Array:
    """A copy of `x` with `source` stored ("set": the last wins) or combined at `index` along `axis`."""
    check_indices(index, x.shape[axis])
    out = memory.empty(x.shape, x.dtype)
    out[...] = x
    offsets = _offsets(x.shape, index, axis)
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


@_arithmetic
def scan(x: Array, axis: int, kind: str) -> Array:
    """Running sums or products. Single precision accumulates in double."""
    wide = np.result_type(x.dtype, np.float64) if x.dtype.kind in "fc" else x.dtype
    return _COMBINE[kind].accumulate(x, axis, wide).astype(x.dtype, order="C", copy=False)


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


def conv_size(size: Sizes, kernel: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes) -> Sizes:
    axes = zip(size, kernel, stride, padding, dilation, strict=True)
    return tuple(max((n + 2 * p - d * (k - 1) - 1) // s + 1, 0) for n, k, s, p, d in axes)


def _taps(
    size: Sizes, kernel: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes, out_size: Sizes
) -> Iterator[tuple[Sizes, tuple[Any, ...], tuple[Any, ...]]]:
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


def windows(x: Array, kernel: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes, out: Sizes) -> Array:
    """A view [..., *kernel, *out] of every window over the last axes, with zeros for what lies outside."""
    lead, size = x.shape[: -len(kernel)], x.shape[-len(kernel) :]
    axes = zip(size, kernel, stride, padding, dilation, out, strict=True)
    reach = tuple(max(p + n, (count - 1) * s + (k - 1) * d + 1) for n, k, s, p, d, count in axes)
    if reach != size:
        padded = memory.empty((*lead, *reach), x.dtype)
        padded.fill(0)
        inside: Any = (..., *(slice(p, p + n) for n, p in zip(size, padding, strict=True)))
        padded[inside] = x
        x = padded
    steps = [a * b for factors in (dilation, stride) for a, b in zip(x.strides[len(lead) :], factors, strict=True)]
    return as_strided(x, (*lead, *kernel, *out), (*x.strides[: len(lead)], *steps), writeable=False)


def _columns(x: Array, kernel: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes, groups: int, out: Sizes) -> Array:
    """Every window as a column: [N, groups, C / groups × kernel, windows]."""
    shape = (len(x), groups, x.shape[1] // groups * math.prod(kernel), math.prod(out))
    return windows(x, kernel, stride, padding, dilation, out).reshape(shape)


def _by_group(x: Array, groups: int) -> Array:
    """[N, C, *size] as [N, groups, C / groups, elements]."""
    return x.reshape(len(x), groups, x.shape[1] // groups, math.prod(x.shape[2:]))


def _filters(w: Array, groups: int) -> Array:
    """[O, C / groups, *kernel] as one matrix per group."""
    return w.reshape(groups, len(w) // groups, math.prod(w.shape[1:]))


@_arithmetic
def conv(x: Array, w: Array, stride: Sizes, padding: Sizes, dilation: Sizes, groups: int) -> Array:
    """Cross-correlate x [N, C, *size] with w [O, C / groups, *kernel]."""
    out = conv_size(x.shape[2:], w.shape[2:], stride, padding, dilation)
    columns = _columns(x, w.shape[2:], stride, padding, dilation, groups, out)
    return np.matmul(_filters(w, groups), columns, order="C").reshape(len(x), len(w), *out)


@_arithmetic
def conv_input_grad(
    g: Array, w: Array, input_size: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes, groups: int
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
    g: Array, x: Array, kernel_size: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes, groups: int
) -> Array:
    """The transpose of `conv` in w."""
    columns = _columns(x, kernel_size, stride, padding, dilation, groups, g.shape[2:])
    total = np.matmul(_by_group(g, groups), columns.mT).sum(0, g.dtype)
    return np.ascontiguousarray(total.reshape(g.shape[1], x.shape[1] // groups, *kernel_size))


@_arithmetic
def pool_argmax(x: Array, kernel: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes, out_size: Sizes) -> Array:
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
def window_sum(x: Array, kernel: Sizes, stride: Sizes, padding: Sizes, out_size: Sizes) -> Array:
    """The sum of each window over the last axes. What lies outside the input is absent."""
    rank = len(kernel)
    out = np.zeros((*x.shape[:-rank], *out_size), x.dtype)
    for _, chosen, elements in _taps(x.shape[-rank:], kernel, stride, padding, (1,) * rank, out_size):
        out[chosen] += x[elements]
    return out


@_arithmetic
def window_spread(g: Array, kernel: Sizes, stride: Sizes, padding: Sizes, in_size: Sizes) -> Array:
    """The transpose of `window_sum`."""
    rank = len(kernel)
    out = np.zeros((*g.shape[:-rank], *in_size), g.dtype)
    for _, chosen, elements in _taps(in_size, kernel, stride, padding, (1,) * rank, g.shape[-rank:]):
        out[elements] += g[chosen]
    return out
