"""Compiled kernels for products, indexing, scans and pooling. Rare cases are left to the reference."""

from __future__ import annotations

import ast
import functools
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..backend import Launch, Planner, prepare_copy, staged
from ..expr import Program, call, operand
from ..layout import Ints, Layout, is_contiguous, is_half, view_strides, with_size
from ..reference.structured import check_indices
from ..windows import Windows
from . import jit, native
from .epilogue import Epilogue
from .gemm import prepare_matmul, supports_matmul
from .launch import allocator, kernels, this

FLOAT32 = np.dtype(np.float32)
FUSING: dict[str, Callable[..., Launch]] = {"matmul": lambda out, a, b, epilogue: prepare_matmul(a, b, epilogue)}


def numeric(planner: Planner) -> Planner:
    """Add a planner of real numbers. Half precision is computed in float32."""

    @functools.wraps(planner)
    def choose(out: Layout, *args: Any) -> Launch | None:
        dtype, arrays = args[0].dtype, [x for x in args if type(x) is Layout]
        if dtype.kind in "cb" or not all(x.size for x in arrays):
            return None
        if not is_half(dtype):
            return planner(out, *args)
        wide = [x.packed(FLOAT32) if x.dtype == dtype else x for x in (*arrays, out)]
        launch = planner(wide[-1], *wide[:-1], *args[len(arrays) :])
        return launch and staged(this, launch, [*arrays, out], wide)

    return kernels.planner(choose)


def with_epilogue(planner: Callable[..., Launch]) -> Callable[..., Launch]:
    """Add a planner whose last argument is an epilogue."""

    @functools.wraps(planner)
    def storing(out: Layout, *args: Any) -> Launch:
        return planner(out, *args, Epilogue.storing(out))

    numeric(storing)
    FUSING[planner.__name__] = planner
    return planner


def takes_epilogue(name: str, out: Layout, *args: Any) -> bool:
    """Whether `prepare_with_epilogue` takes this. A product with a vector is better done as a sum."""
    plain = all(x.size and x.dtype == out.dtype for x in (out, *args) if type(x) is Layout)
    fits = name in FUSING and plain and out.dtype.kind in "iuf" and out.dtype.itemsize >= 4
    return fits and (name != "matmul" or 1 not in out.shape[-2:])


def prepare_with_epilogue(name: str, out: Layout, args: Sequence[Any], epilogue: Epilogue) -> Launch:
    """The launch takes the primitive's arrays, then the epilogue's. Only a product's outputs may be its operands."""
    return FUSING[name](out, *args, epilogue)


@functools.cache
def total(dtype: np.dtype, reduction: str = "sum") -> Program:
    return Program(reduction, (dtype,), (call(reduction, operand(0, dtype)),))


def _numba_kernel(name: str, dtype: np.dtype, options: tuple[str, ...], symbol: str) -> str:
    from . import loops  # Numba loads only when the disk cache lacks a kernel.

    return loops.build(name, dtype, options, symbol)


@functools.cache
def _loop_source(name: str) -> str:
    text = Path(__file__).with_name("loops.py").read_text("utf-8")  # Importing it would import Numba.
    return next(ast.get_source_segment(text, x) or "" for x in ast.parse(text).body if getattr(x, "name", "") == name)


def _loop(kernel: tuple[Any, ...], params: Ints, units: int, work: int, *layouts: Layout) -> Launch:
    """A kernel of `loops`, given by its name, dtype and options. The last layout is the output's."""
    address = jit.kernel(kernel[0], _numba_kernel, kernel[0], kernel[1], kernel[2:])
    into = native.bind(address, params, units, work, layouts[:-1], layouts[-1:])
    return native.launch(into, layouts[-1:], functools.partial(_loop_source, kernel[0]))


def _contiguous(x: Layout) -> Layout:
    return x if is_contiguous(x) else Layout.dense(x.shape, x.dtype)


@numeric
def matmul(out: Layout, a: Layout, b: Layout) -> Launch | None:
    return prepare_matmul(a, b) if supports_matmul(a, b) else None


@kernels.function
def flip(x: Any, axes: Ints) -> Any:
    this.copy(out := allocator(Layout.dense(x.shape, x.dtype))(), np.flip(x, axes))
    return out


def _three_axes(x: Layout, shape: Ints, axis: int) -> tuple[Layout, Ints]:
    """`x` or a copy, and its steps in elements over the axes of `shape` before `axis`, that one, and those after."""
    strides = view_strides(Layout(shape, x.spread(shape), x.dtype), _around(shape, axis))
    if strides is None or any(stride % x.dtype.itemsize for stride in strides):
        return _three_axes(Layout.dense(shape, x.dtype), shape, axis)
    return x, tuple(stride // x.dtype.itemsize for stride in strides)


def _around(shape: Ints, axis: int) -> Ints:
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis:][1:])


def _checking(launch: Launch, out: Layout, size: int, before: Callable[..., None] | None = None) -> Launch:
    """Operand 1 is checked to hold places in an axis of `size`. `before` starts the result from operand 0."""

    def into(x: Any, index: Any, *rest: Any) -> None:
        check_indices(index, size)
        if before:
            before(x, rest[-1])
            return launch.into(index, *rest)
        launch.into(x, index, *rest)

    return launch.remade(into, allocator(out))


@kernels.planner
def gather(out: Layout, x: Layout, index: Layout, axis: int) -> Launch | None:
    if x.dtype.kind == "c" or not (x.size and index.size):
        return None
    source, x_steps = _three_axes(x, with_size(out.shape, axis, x.shape[axis]), axis)
    places, index_steps = _three_axes(index, out.shape, axis)
    (outer, count, inner), kernel = _around(out.shape, axis), ("gather", np.dtype(f"u{x.dtype.itemsize}"))
    launch = _loop(kernel, (count, inner, *x_steps, *index_steps), outer * count, 4 * out.size, source, places, out)
    return _checking(staged(this, launch, (x, index, out), (source, places, out)), out, x.shape[axis])


@numeric
def scatter(out: Layout, x: Layout, index: Layout, source: Layout, axis: int, mode: str) -> Launch:
    if source.dtype != x.dtype:
        raise TypeError(f"cannot scatter {source.dtype} into {x.dtype}")
    shape = with_size(x.shape, axis, max(index.shape[axis], source.shape[axis]))
    (places, index_steps), (values, source_steps) = _three_axes(index, shape, axis), _three_axes(source, shape, axis)
    outer, count, inner = _around(shape, axis)
    span = inner if outer > 8 else 256
    params, units = (count, inner, x.shape[axis], span, *index_steps, *source_steps), outer * -(-inner // span)
    launch = _loop(("scatter", x.dtype, mode), params, units, 4 * math.prod(shape), places, values, out)
    launch = staged(this, launch, (index, source, out), (places, values, out))
    return _checking(launch, out, x.shape[axis], prepare_copy(this, x, out).into)


def _scan(out: Layout, x: Layout, axis: int, kind: str) -> Launch:
    outer, count, inner = _around(x.shape, axis)
    launch = _loop(("scan", x.dtype, kind), (count, inner), outer * inner, 16 * x.size, _contiguous(x), out)
    return staged(this, launch, (x, out), (_contiguous(x), out))


@numeric
def cumsum(out: Layout, x: Layout, axis: int) -> Launch:
    return _scan(out, x, axis, "sum")


@numeric
def cumprod(out: Layout, x: Layout, axis: int) -> Launch:
    return _scan(out, x, axis, "prod")


def scalar_windows(name: str, out: Layout, x: Layout, windows: Windows) -> Launch:
    """A window kernel of `loops`."""
    size, kernel, stride, padding, dilation, number = windows
    words: Sequence[Ints] = list(zip(size, number, kernel, stride, padding, dilation, strict=True))
    words = [(1, 1, 1, 1, 0, 1)] * (3 - len(size)) + list(words)
    if len(words) > 3 or any(min(*axis[2:4], axis[4] + 1, axis[5]) < 1 or max(axis) >= 1 << 31 for axis in words):
        raise ValueError(f"unsupported window: {windows}")
    channels, planned = math.prod(x.shape[: -len(size)]), (_contiguous(x), _contiguous(out))
    work = 8 * channels * math.prod(number) * math.prod(kernel)
    return staged(this, _loop((name, x.dtype), sum(words, ()), channels, work, *planned), (x, out), planned)
