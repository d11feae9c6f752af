"""Compiled versions of the kernels in `reference`, with the same signatures. Rare cases fall back to it."""

from __future__ import annotations

import ast
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .. import memory, reference
from ..expr import Program, call, operand
from ..reference import Array, Sizes, check_indices, is_half, with_size
from . import jit, native
from .contract import SOURCE, prepare_contraction
from .gemm import prepare_matmul, supports_matmul
from .launch import Launch, run, supports
from .native import Layout

FLOAT32 = np.dtype(np.float32)
_SHORTEST_PART, _PARTIAL_ELEMENTS = 1024, 1 << 19
argsort = reference.argsort  # NumPy's sort is already compiled, and releases the GIL.


@functools.cache
def _cast(source: np.dtype, target: np.dtype) -> Program:
    return Program("copy" if source == target else "cast", (source,), (operand(0, source).to(target),))


@functools.cache
def _total(dtype: np.dtype) -> Program:
    return Program("sum", (dtype,), (call("sum", operand(0, dtype)),))


def _bits(x: Array) -> Array:
    return x.view(f"u{x.itemsize}")


def copy(target: Array, source: Array) -> None:
    """Store `source`, broadcast. The two may overlap."""
    if target.itemsize > 8 or target.dtype != source.dtype or source.ndim > target.ndim:
        return reference.copy(target, source)
    source = _bits(_converted(source, source.dtype) if np.may_share_memory(target, source) else source)
    run(_cast(source.dtype, source.dtype), (source,), target.shape, (), (_bits(target),))


def _converted(x: Array, dtype: np.dtype) -> Array:
    """A fresh C-contiguous copy."""
    if not supports(_cast(x.dtype, dtype)):
        return x.astype(dtype, order="C")
    return run(_cast(x.dtype, dtype), (x,), x.shape, (), (memory.empty(x.shape, dtype),))[0]


def _packed(x: Array) -> Array:
    return x if x.flags.c_contiguous and x.flags.aligned else _converted(x, x.dtype)


def _numeric(kernel: Callable[..., Array]) -> Callable[..., Array]:
    """Compute half precision in float32, and leave complex, bool and empty arrays to the reference."""

    @functools.wraps(kernel)
    def choose(*args: Any, **options: Any) -> Array:
        dtype = args[0].dtype
        if dtype.kind in "cb" or not all(x.size for x in args if isinstance(x, np.ndarray)):
            return getattr(reference, kernel.__name__)(*args, **options)
        if not is_half(dtype):
            return kernel(*args, **options)
        wide = [_converted(x, FLOAT32) if isinstance(x, np.ndarray) and x.dtype == dtype else x for x in args]
        result = kernel(*wide, **options)
        return _converted(result, dtype) if result.dtype == FLOAT32 else result

    return choose


@functools.lru_cache(maxsize=4096)
def _bound(kernel: tuple[Any, ...], params: Sizes, units: int, work: int, *layouts: Any) -> Callable[..., None]:
    def build(symbol: str) -> str:
        from . import loops  # Numba loads only when the disk cache lacks a kernel.

        return loops.build(kernel[0], kernel[1], kernel[2:], symbol)

    address = jit.load(kernel[0], repr(kernel), build)
    *inputs, output = (Layout(*layout) for layout in layouts)
    return native.bind(address, params, units, work, inputs, [output])


def _launch(kernel: tuple[Any, ...], params: Sizes, units: int, work: int, *arrays: Array) -> None:
    """Run a kernel of `loops`, given by its name, dtype and options. The last array is the output."""
    if arrays[-1].size:
        _bound(kernel, params, units, work, *[(x.shape, x.strides, x.dtype) for x in arrays])(*arrays)


@functools.lru_cache(maxsize=4096)
def _product(a: Any, b: Any) -> Launch:
    return prepare_matmul(Layout(*a), Layout(*b))


@_numeric
def matmul(a: Array, b: Array) -> Array:
    """Matrix products over broadcast batch axes."""
    if not supports_matmul(a, b):
        return reference.matmul(a, b)
    return _product((a.shape, a.strides, a.dtype), (b.shape, b.strides, b.dtype))(a, b)[0]


def source_of(name: str, layouts: Sequence[Layout]) -> str | None:
    """The text of the loop that does the work of a kernel here, for arrays of these layouts, if it has just one."""
    if name == "matmul":
        return _product(*layouts).source if supports_matmul(*layouts) else None
    if name.startswith("conv"):
        return SOURCE
    return _loop_source({"cumsum": "scan", "cumprod": "scan", "window_spread": "spread"}.get(name, name))


@functools.cache
def _loop_source(name: str) -> str | None:
    text = Path(__file__).with_name("loops.py").read_text("utf-8")  # Importing it would import Numba.
    found = (ast.get_source_segment(text, node) for node in ast.parse(text).body if getattr(node, "name", "") == name)
    return next(found, None)


def _three_axes(x: Array, shape: Sizes, axis: int) -> tuple[Array, Sizes]:
    """`x` broadcast to `shape`, as the axes before `axis`, that one, and those after; and their steps in elements."""
    x = x if x.flags.aligned else _packed(x)
    x = x if x.shape == shape else np.broadcast_to(x, shape)
    x = x.reshape(math.prod(shape[:axis]), shape[axis], math.prod(shape[axis:][1:]))
    return x, tuple(stride // x.itemsize for stride in x.strides)


def gather(x: Array, index: Array, axis: int) -> Array:
    """Pick along `axis`. On the other axes `x` and `index` broadcast."""
    if x.itemsize > 8 or not x.size or not index.size or x.dtype.kind == "c":
        return reference.gather(x, index, axis)
    check_indices(index, x.shape[axis])
    shape = np.broadcast_shapes(with_size(x.shape, axis, 1), index.shape)
    out = memory.empty(shape, x.dtype)
    source, x_steps = _three_axes(x, with_size(shape, axis, x.shape[axis]), axis)
    index, index_steps = _three_axes(index, shape, axis)
    outer, count, inner = index.shape
    kernel = ("gather", np.dtype(f"u{x.itemsize}"))
    _launch(kernel, (count, inner, *x_steps, *index_steps), outer * count, 4 * out.size, source, index, out)
    return out


@_numeric
def scatter(x: Array, index: Array, source: Array, axis: int, mode: str) -> Array:
    """A copy of `x` with `source` stored ("set": the last wins) or combined at `index` along `axis`."""
    check_indices(index, x.shape[axis])
    if source.dtype != x.dtype:
        raise TypeError(f"cannot scatter {source.dtype} into {x.dtype}")
    shape = with_size(x.shape, axis, max(index.shape[axis], source.shape[axis]))
    (index, index_steps), (source, source_steps) = _three_axes(index, shape, axis), _three_axes(source, shape, axis)
    outer, count, inner = index.shape
    out, span = _converted(x, x.dtype), inner if outer > 8 else 256
    params = (count, inner, x.shape[axis], span, *index_steps, *source_steps)
    _launch(("scatter", x.dtype, mode), params, outer * -(-inner // span), 4 * index.size, index, source, out)
    return out


@_numeric
def scan(x: Array, axis: int, kind: str) -> Array:
    """Running sums or products. Single precision accumulates in double."""
    out, params = memory.empty(x.shape, x.dtype), (x.shape[axis], math.prod(x.shape[axis:][1:]))
    _launch(("scan", x.dtype, kind), params, x.size // x.shape[axis], 16 * x.size, _packed(x), out)
    return out


def _slide(kernel: tuple[Any, ...], x: Array, out: Array, channels: int, *axes: Sequence[int]) -> Array:
    """Run a window kernel. `axes` are the input, output and window sizes, then strides, paddings and dilations."""
    words = [(1, 1, 1, 1, 0, 1)] * (3 - len(axes[0])) + list(zip(*axes, strict=True))
    if len(words) > 3 or any(min(*axis[2:4], axis[4] + 1, axis[5]) < 1 or max(axis) >= 1 << 31 for axis in words):
        raise ValueError(f"unsupported window: sizes, strides, paddings and dilations are {axes[2:]}")
    work = 8 * channels * math.prod(axes[1]) * math.prod(axes[2])
    _launch(kernel, sum(words, ()), channels, work, _packed(x), out)
    return out


@_numeric
def pool_argmax(x: Array, kernel: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes, out_size: Sizes) -> Array:
    """The flat spatial index of each window's first maximum or first NaN; 0 for a window wholly outside."""
    lead, size = x.shape[: -len(kernel)], x.shape[-len(kernel) :]
    out = memory.empty((*lead, *out_size), np.int64)
    return _slide(("pool_argmax", x.dtype), x, out, math.prod(lead), size, out_size, kernel, stride, padding, dilation)


@_numeric
def window_sum(x: Array, kernel: Sizes, stride: Sizes, padding: Sizes, out_size: Sizes) -> Array:
    """The sum of each window over the last axes. What lies outside the input is absent."""
    rank, view = len(kernel), _windows(x, kernel, stride, padding, (1,) * len(kernel), out_size)
    (total,) = run(_total(x.dtype), (view,), view.shape, tuple(range(-2 * rank, -rank)))
    return total.reshape((*x.shape[:-rank], *out_size))


@_numeric
def window_spread(g: Array, kernel: Sizes, stride: Sizes, padding: Sizes, in_size: Sizes) -> Array:
    """The transpose of `window_sum`."""
    lead, size = g.shape[: -len(kernel)], g.shape[-len(kernel) :]
    out, window = memory.empty((*lead, *in_size), g.dtype), (kernel, stride, padding, (1,) * len(kernel))
    return _slide(("spread", g.dtype), g, out, math.prod(lead), in_size, size, *window)


def _region(x: Array, last_axes: Iterable[slice]) -> Array:
    index: Any = (..., *last_axes)
    return x[index]


def _windows(x: Array, kernel: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes, count: Sizes) -> Array:
    """`reference.windows`, padded on all threads. A negative padding crops."""
    lead, rank = x.shape[: -len(kernel)], len(kernel)
    reach = tuple((n - 1) * s + (k - 1) * d + 1 for n, k, s, d in zip(count, kernel, stride, dilation, strict=True))
    x = _region(x, (slice(max(-p, 0), max(n - p, 0)) for n, p in zip(reach, padding, strict=True)))
    if x.shape[-rank:] != reach:
        padded, starts = memory.empty((*lead, *reach), x.dtype), (max(p, 0) for p in padding)
        copy(padded, np.zeros((), x.dtype))
        copy(_region(padded, (slice(p, p + n) for p, n in zip(starts, x.shape[-rank:], strict=True))), x)
        x = padded
    return reference.windows(x, kernel, stride, (0,) * rank, dilation, count)


def _contract(a: Array, b: Array, out: Array, axes: Iterable[int]) -> None:
    prepare_contraction(Layout.of(a), Layout.of(b), Layout.of(out), tuple(d - a.ndim for d in axes))(a, b, out)


def _grouped(x: Array, groups: int) -> Array:
    """[N, C, ...] as [N, groups, C / groups, ...]."""
    return x.reshape(len(x), groups, -1, *x.shape[2:])


# Convolutions contract arrays whose axes are [images, groups, outputs, inputs, *kernel, *positions].


def _correlate(x: Array, w: Array, out: Array, stride: Sizes, padding: Sizes, dilation: Sizes) -> None:
    """`w` is packed, as [groups, outputs, inputs, *kernel]."""
    kernel, rank, groups = w.shape[3:], w.ndim - 3, len(w)
    windows = _grouped(_windows(x, kernel, stride, padding, dilation, out.shape[2:]), groups)[:, :, None]
    target = _grouped(out, groups)[(slice(None),) * 3 + (None,) * (1 + rank)]
    _contract(windows, w.reshape(1, *w.shape, *[1] * rank), target, range(3, 4 + rank))


@_numeric
def conv(x: Array, w: Array, stride: Sizes, padding: Sizes, dilation: Sizes, groups: int) -> Array:
    """Cross-correlate x [N, C, *size] with w [O, C / groups, *kernel]."""
    size = reference.conv_size(x.shape[2:], w.shape[2:], stride, padding, dilation)
    out = memory.empty((len(x), len(w), *size), x.dtype)
    if out.size:
        _correlate(x, _packed(w).reshape(groups, -1, *w.shape[1:]), out, stride, padding, dilation)
    return out


@_numeric
def conv_input_grad(
    g: Array, w: Array, input_size: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes, groups: int
) -> Array:
    """The transpose of `conv` in x. `input_size` holds x's spatial sizes.

    Positions that are a stride apart meet the same taps of the kernel, so each such set is a convolution of its own.
    """
    out = memory.empty((len(g), w.shape[1] * groups, *input_size), g.dtype)
    turned = w.reshape(groups, -1, *w.shape[1:]).swapaxes(1, 2)
    axes = list(zip(w.shape[2:], stride, padding, dilation, strict=True))
    for phase in itertools.product(*(range(min(s, n)) for s, n in zip(stride, input_size, strict=True))):
        part = _region(out, (slice(start, None, s) for start, s in zip(phase, stride, strict=True)))
        taps = [[t for t in range(k) if not (i + p - t * d) % s] for i, (k, s, p, d) in zip(phase, axes, strict=True)]
        if not all(taps):
            copy(part, np.zeros((), g.dtype))
            continue
        backwards, margins, gaps = zip(
            *(
                (slice(ts[-1], None, -s // math.gcd(s, d)), (ts[-1] * d - i - p) // s, d // math.gcd(s, d))
                for ts, i, (_, s, p, d) in zip(taps, phase, axes, strict=True)
            ),
            strict=True,
        )
        _correlate(g, _packed(_region(turned, backwards)), part, (1,) * len(axes), margins, gaps)
    return out


@_numeric
def conv_weight_grad(
    g: Array, x: Array, kernel_size: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes, groups: int
) -> Array:
    """The transpose of `conv` in w. Parts of the batch are summed apart, so that a small weight fills the threads."""
    rank, shape = len(kernel_size), (g.shape[1], x.shape[1] // groups, *kernel_size)
    most = min(g.size // g.shape[1] // _SHORTEST_PART, _PARTIAL_ELEMENTS // math.prod(shape), 64)
    parts = next((n for n in range(most, 1, -1) if not len(g) % n), 1)
    windows = _grouped(_windows(x, kernel_size, stride, padding, dilation, g.shape[2:]), groups)[:, :, None]
    factor = _grouped(_packed(g), groups)[(slice(None),) * 3 + (None,) * (1 + rank)]
    totals = memory.empty((parts, *shape), g.dtype)
    a, b = (y.reshape(parts, -1, *y.shape[1:]) for y in (windows, factor))
    _contract(a, b, totals.reshape(parts, 1, groups, -1, *shape[1:], *[1] * rank), (1, *range(5 + rank, a.ndim)))
    return (totals if parts == 1 else run(_total(g.dtype), (totals,), totals.shape, (-totals.ndim,))[0]).reshape(shape)
