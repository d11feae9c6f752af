"""Compiled versions of the kernels in `reference`, with the same signatures. Rare cases fall back to it."""

from __future__ import annotations

import ast
import functools
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .. import memory, reference
from ..expr import Program, call, operand
from ..reference import Array, Sizes, by_group, check_indices, filters, is_half, with_size
from . import jit, native
from .gemm import prepare_matmul, supports_matmul
from .launch import Launch, run, supports
from .native import Layout

FLOAT32 = np.dtype(np.float32)
_COLUMN_BYTES = 4 << 20  # Convolutions unfold this much at a time, to stay in the cache.
argsort = reference.argsort  # NumPy's stable sort is already compiled, and releases the GIL.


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
    own_rows = x.size > channels * math.prod(axes[1])
    _launch(kernel, (*sum(words, ()), own_rows), channels, work, _packed(x), out)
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
    rank, view = len(kernel), reference.windows(x, kernel, stride, padding, (1,) * len(kernel), out_size)
    (total,) = run(_total(x.dtype), (view,), view.shape, tuple(range(-2 * rank, -rank)))
    return total.reshape((*x.shape[:-rank], *out_size))


@_numeric
def window_spread(g: Array, kernel: Sizes, stride: Sizes, padding: Sizes, in_size: Sizes) -> Array:
    """The transpose of `window_sum`."""
    lead, size = g.shape[: -len(kernel)], g.shape[-len(kernel) :]
    out, window = memory.empty((*lead, *in_size), g.dtype), (kernel, stride, padding, (1,) * len(kernel))
    return _slide(("spread", g.dtype), g, out, math.prod(lead), in_size, size, *window)


def _batches(images: int, column_bytes: int) -> list[slice]:
    step = max(_COLUMN_BYTES // max(column_bytes, 1), 1)
    return [slice(start, start + step) for start in range(0, images, step)]


def _unfold(x: Array, groups: int, out_size: Sizes, kernel: Sizes, *window: Sizes) -> Array:
    """Every window as a column: [N, groups, C / groups × kernel, windows]."""
    if x.shape[2:] == out_size and math.prod(kernel) == math.prod(window[0]) == 1:
        return by_group(x, groups)
    columns = _converted(reference.windows(x, kernel, window[0], window[1], window[2], out_size), x.dtype)
    return columns.reshape(len(x), groups, x.shape[1] // groups * math.prod(kernel), math.prod(out_size))


def _multiply_into(out: Array, a: Array, b: Array) -> None:
    if supports_matmul(a, b):
        _product((a.shape, a.strides, a.dtype), (b.shape, b.strides, b.dtype)).into(a, b, out)
    else:
        np.matmul(a, b, out=out)


@_numeric
def conv(x: Array, w: Array, stride: Sizes, padding: Sizes, dilation: Sizes, groups: int) -> Array:
    """Cross-correlate x [N, C, *size] with w [O, C / groups, *kernel]."""
    window = (w.shape[2:], stride, padding, dilation)
    size = reference.conv_size(x.shape[2:], *window)
    out, matrices = memory.empty((len(x), len(w), *size), x.dtype), filters(w, groups)
    for part in _batches(len(x), w[0].nbytes * groups * math.prod(size)):
        _multiply_into(by_group(out[part], groups), matrices, _unfold(x[part], groups, size, *window))
    return out


@_numeric
def conv_input_grad(
    g: Array, w: Array, input_size: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes, groups: int
) -> Array:
    """The transpose of `conv` in x. `input_size` holds x's spatial sizes."""
    margins = tuple(d * (k - 1) - p for k, p, d in zip(w.shape[2:], padding, dilation, strict=True))
    if max(stride) == 1 and min(margins) >= 0 and w.shape[1] >= 8:  # Then it is a convolution too.
        turned = w.reshape(groups, len(w) // groups, w.shape[1], -1).swapaxes(1, 2)[..., ::-1]
        return conv(g, _packed(turned).reshape(-1, len(w) // groups, *w.shape[2:]), stride, margins, dilation, groups)
    out, matrices = memory.empty((len(g), w.shape[1] * groups, *input_size), g.dtype), filters(w, groups).mT
    axes = (input_size, g.shape[2:], w.shape[2:], stride, padding, dilation)
    for part in _batches(len(g), w[0].nbytes * groups * g[0, 0].size):
        columns = matmul(matrices, by_group(g[part], groups))
        _slide(("spread", g.dtype), columns, out[part], len(columns) * out.shape[1], *axes)
    return out


@_numeric
def conv_weight_grad(
    g: Array, x: Array, kernel_size: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes, groups: int
) -> Array:
    """The transpose of `conv` in w."""
    total = np.zeros((g.shape[1], x.shape[1] // groups, *kernel_size), g.dtype)
    for part in _batches(len(g), total[0].nbytes * groups * g[0, 0].size + total.nbytes):
        columns = _unfold(x[part], groups, g.shape[2:], kernel_size, stride, padding, dilation)
        each = matmul(by_group(g[part], groups), columns.mT)
        total += run(_total(g.dtype), (each,), each.shape, (-4,))[0].reshape(total.shape)
    return total
