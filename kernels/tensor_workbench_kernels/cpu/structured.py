"""Compiled kernels for products, indexing, scans and pooling. Rare cases are left to the reference."""

from __future__ import annotations

import ast
import functools
import hashlib
import itertools
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .. import backend, reference
from ..backend import SCANS, Launch, Planner, conversion, staged
from ..expr import Program, call, operand
from ..layout import Ints, Layout, is_contiguous, is_half, memory_order, view_strides, with_size
from ..numpy_target import quietly
from ..reference.structured import check_indices
from ..windows import Windows
from . import chain, jit, native
from .epilogue import Epilogue
from .gemm import prepare_matmul, supports_matmul
from .launch import add_check, add_copy, kernels, laid, supports, this
from .steps import FLAG, Part, Steps

FLOAT32 = np.dtype(np.float32)
_SHORT_SORT = 32
FUSING: dict[str, Callable[..., Launch]] = {"matmul": lambda out, a, b, epilogue: prepare_matmul(a, b, epilogue)}


def numeric(planner: Planner, name: str = "") -> Planner:
    """Add a planner of real numbers. Half precision is computed in float32."""

    def choose(out: Layout, *args: Any) -> Launch | None:
        dtype, arrays = args[0].dtype, [x for x in args if type(x) is Layout]
        if dtype.kind in "cb" or not all(x.size for x in arrays):
            return None
        if not is_half(dtype):
            return planner(out, *args)
        wide = [x.packed(FLOAT32) if x.dtype == dtype else x for x in (*arrays, out)]
        launch = planner(wide[-1], *wide[:-1], *args[len(arrays) :])
        return launch and staged(this, launch, [*arrays, out], wide)

    kernels[name or planner.__name__] = choose
    return choose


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


def _numba_kernel(name: str, dtype: np.dtype, options: tuple[str, ...], digest: str, symbol: str) -> str:
    from . import loops, loops_mixing, loops_numbers  # Numba loads only when the disk cache lacks a kernel.

    return loops.build((vars(loops) | vars(loops_mixing) | vars(loops_numbers))[name], dtype, options, symbol)


@functools.cache
def _loops() -> tuple[str, str]:
    """The text of the Numba kernels, and its digest. Importing them would import Numba."""
    text = "".join(path.read_text("utf-8") for path in sorted(Path(__file__).parent.glob("loops*.py")))
    return text, hashlib.sha256(text.encode()).hexdigest()


@functools.cache
def _loop_source(name: str) -> str:
    text = _loops()[0]
    return next(ast.get_source_segment(text, x) or "" for x in ast.parse(text).body if getattr(x, "name", "") == name)


def add_loop(
    steps: Steps, kernel: tuple[Any, ...], params: Ints, units: int, work: int, *parts: Part, checks: bool = False
) -> None:
    """Add a kernel of `loops`, given by its name, dtype and options. The last part is the output.

    One that `checks` is given a flag before its output, and the launch raises IndexError if it sets that.
    """
    address = jit.kernel(kernel[0], _numba_kernel, kernel[0], kernel[1], kernel[2:], _loops()[1])
    into = native.bind(address, params, units, work, [*parts[:-1], *[FLAG] * checks], parts[-1:])
    if checks:
        slots = [*range(len(parts) - 1), len(parts), len(parts) - 1]
        into = chain.bind([(into, [(slot, 0) for slot in slots])], parts, [FLAG], flag=True)
    steps.add(into, *parts)
    steps.source = functools.partial(_loop_source, kernel[0])


def contiguous(steps: Steps, x: Part) -> Part:
    return x if is_contiguous(x) else laid(steps, x, None)


@numeric
def matmul(out: Layout, a: Layout, b: Layout) -> Launch | None:
    return prepare_matmul(a, b) if supports_matmul(a, b) else None


@kernels.planner
def flip(out: Layout, x: Layout, axes: Ints) -> Launch | None:
    if not _is_plain(x):
        return None
    source, result = (steps := Steps(x, out)).given
    strides = tuple(-stride if axis in axes else stride for axis, stride in enumerate(x.strides, -x.ndim))
    add_copy(steps, source.view(x.shape, strides, sum((x.shape[axis] - 1) * x.strides[axis] for axis in axes)), result)
    return steps.launch()


def _is_plain(x: Layout) -> bool:
    return supports(conversion(x.dtype, x.dtype)) or x.dtype.kind == "c"


@kernels.planner
def cat(out: Layout, axis: int, *parts: Layout) -> Launch | None:
    if not _is_plain(out):
        return None
    *sources, result = (steps := Steps(*parts, out)).given
    starts = itertools.accumulate([x.shape[axis] * out.strides[axis] for x in parts], initial=0)
    for x, start in zip(sources, starts, strict=False):
        add_copy(steps, x, result.view(x.shape, out.strides, start))
    return steps.launch()


@kernels.planner
def view_scatter(out: Layout, x: Layout, value: Layout, *region: Any) -> Launch:
    if not _is_plain(out):
        return backend.view_scatter(this, out, x, value, *region)
    whole, patch, result = (steps := Steps(x, value, out)).given
    add_copy(steps, whole, result)
    add_copy(steps, patch, result.view(*region))
    return steps.launch()


@kernels.planner
def pad(out: Layout, x: Layout, amounts: Any, mode: str, value: Any) -> Launch:
    """In one pass, where three axes of the result's memory hold all the padding."""
    source, result = (steps := Steps(x, out)).given
    order = memory_order((out,), out.shape) or range(x.ndim)
    margins = [(0, 0)] * (x.ndim - len(amounts)) + list(amounts)
    axes = [(1, 1, 0)] * 3 + [(x.shape[d], out.shape[d], margins[d][0]) for d in order]
    source, result = source.arranged(*order), result.arranged(*order)
    if not (x.size and x.dtype.itemsize <= 8 and is_contiguous(source)) or any(n != wide for n, wide, _ in axes[:-3]):
        return backend.pad(this, out, x, amounts, mode, value)
    filler = quietly().run(np.array(value).astype, x.dtype).view(f"i{x.dtype.itemsize}").item()
    kernel = ("pad", np.dtype(f"i{x.dtype.itemsize}"), mode)
    add_loop(steps, kernel, (*sum(axes[-3:], ()), filler), out.size // result.shape[-1], 2 * out.size, source, result)
    return steps.launch()


def _three_axes(steps: Steps, x: Part, shape: Ints, axis: int) -> tuple[Part, Ints]:
    """`x` or a copy, and its steps in elements over the axes of `shape` before `axis`, that one, and those after."""
    strides = view_strides(x.broadcast(shape), _around(shape, axis))
    if strides is None or any(stride % x.dtype.itemsize for stride in strides):
        return _three_axes(steps, laid(steps, x.broadcast(shape), None), shape, axis)
    return x, tuple(stride // x.dtype.itemsize for stride in strides)


def _around(shape: Ints, axis: int) -> Ints:
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis:][1:])


def checking(steps: Steps, check: Callable[..., Any]) -> Launch:
    """If a kernel refuses, `check` finds the value to name in the error."""
    launch = steps.launch()

    def into(*arrays: Any) -> None:
        try:
            return launch.into(*arrays)
        except IndexError:
            pass
        check(*arrays)
        raise IndexError("an index changed while it was in use")

    checked = steps.launch(1, into)
    return launch.wrapped(checked.run, into)


def in_order_of(out: Part, axis: int, *parts: Part) -> tuple[int, list[Part]]:
    """The axis and the arrays, with their axes in the order that `out` has in memory."""
    order = memory_order((out,), out.shape) or range(out.ndim)
    return order.index(axis % out.ndim) - out.ndim, [x.arranged(*order) for x in (out, *parts)]


@kernels.planner
def gather(out: Layout, x: Layout, index: Layout, axis: int) -> Launch | None:
    if x.dtype.itemsize > 8 or not (x.size and out.size):
        return None
    steps, size = Steps(x, index, out), x.shape[axis]
    source, places, result = steps.given
    axis, (result, source, places) = in_order_of(result, axis, source, places)
    source, x_steps = _three_axes(steps, source, with_size(result.shape, axis, size), axis)
    places, index_steps = _three_axes(steps, places, result.shape, axis)
    (outer, count, inner), kernel = _around(result.shape, axis), ("gather", np.dtype(f"u{x.dtype.itemsize}"))
    params = (count, inner, size, *x_steps, *index_steps)
    add_loop(steps, kernel, params, outer * count, 4 * out.size, source, places, result, checks=True)
    return checking(steps, lambda x, index, out: check_indices(index, size))


def _add_scatter(steps: Steps, result: Part, places: Part, values: Part, axis: int, mode: str) -> None:
    size, (axis, (result, places, values)) = result.shape[axis], in_order_of(result, axis, places, values)
    shape = with_size(result.shape, axis, max(places.shape[axis], values.shape[axis]))
    (places, index_steps), (values, source_steps) = (_three_axes(steps, y, shape, axis) for y in (places, values))
    outer, count, inner = _around(shape, axis)
    span = inner if outer >= 8 else 256
    params, units = (count, inner, size, span, *index_steps, *source_steps), outer * -(-inner // span)
    kernel = ("scatter", result.dtype, mode)
    add_loop(steps, kernel, params, units, 4 * math.prod(shape), places, values, result, checks=True)


@numeric
def scatter(out: Layout, x: Layout, index: Layout, source: Layout, axis: int, mode: str) -> Launch:
    if source.dtype != x.dtype:
        raise TypeError(f"cannot scatter {source.dtype} into {x.dtype}")
    start, places, values, result = (steps := Steps(x, index, source, out)).given
    add_copy(steps, start, result)
    _add_scatter(steps, result, places, values, axis, mode)
    size = x.shape[axis]
    return checking(steps, lambda x, index, *_: check_indices(index, size))


def scatters_in_place(x: Layout, index: Layout, source: Layout) -> bool:
    return x.dtype == source.dtype and x.dtype.char in "fdbBhHiIlLqQ" and all(y.size for y in (x, index, source))


def scatter_in_place(x: Layout, index: Layout, source: Layout, axis: int, mode: str) -> Launch:
    """Its `into` takes the three arrays, the first contiguous. A bad index raises before anything changes."""
    result, places, values = (steps := Steps(x, index, source)).given
    checked = steps.temporary(Layout.dense(index.shape, index.dtype))
    kernel = ("wrap_index", index.dtype, "never")
    add_loop(
        steps, kernel, (x.shape[axis],), index.size, 2 * index.size, contiguous(steps, places), checked, checks=True
    )
    _add_scatter(steps, result, checked, values, axis, mode)
    return steps.launch()


@numeric
def wrap_index(out: Layout, index: Layout, size: int) -> Launch:
    places, result = (steps := Steps(index, out)).given
    places = contiguous(steps, places)
    add_loop(steps, ("wrap_index", index.dtype), (size,), out.size, 2 * out.size, places, result, checks=True)
    return checking(steps, lambda index, out: reference.structured.wrap_index(index, size))


@functools.cache
def _any_false(dtype: np.dtype) -> Program:
    return Program("checked", (dtype,), (call("eq", call("amin", operand(0, dtype).to(np.bool_)), False).to(np.int64),))


@kernels.planner
def checked(out: Layout, x: Layout, valid: Layout, message: str) -> Launch | None:
    if not (x.size and valid.size and _is_plain(x) and valid.dtype.kind == "b"):
        return None
    source, mask, result = (steps := Steps(x, valid, out)).given
    add_check(steps, _any_false(valid.dtype), [mask])
    add_copy(steps, source, result)
    return checking(steps, lambda x, valid, out: reference.structured.checked(x, valid, message))


def nonzero(array: Any) -> Any:
    if array.ndim < 2 or not (places := np.flatnonzero(array if array.dtype.kind == "b" else array != 0)).size:
        return reference.nonzero(array if array.dtype.kind == "b" else array != 0)
    steps = Steps(Layout.of(places), Layout.dense((len(places), array.ndim), places.dtype))
    add_loop(
        steps, ("coordinates", places.dtype), (array.ndim, *array.shape), len(places), 8 * len(places), *steps.given
    )
    return steps.launch().run(places)


@numeric
def top(out: Layout, x: Layout, axis: int, k: int, largest: bool) -> Launch:
    source, result = (steps := Steps(x, out)).given
    (source, x_steps), (outer, count, inner) = _three_axes(steps, source, x.shape, axis), _around(x.shape, axis)
    kernel = ("top", x.dtype, "largest" if largest else "smallest")
    add_loop(steps, kernel, (count, inner, k, *x_steps), outer * inner, 8 * x.size, source, result)
    return steps.launch()


@numeric
def argsort(out: Layout, x: Layout, axis: int, descending: bool) -> Launch | None:
    """Short rows, by insertion."""
    return top(out, x, axis, x.shape[axis], descending) if x.shape[axis] <= _SHORT_SORT else None


@numeric
def unstable_argsort(out: Layout, x: Layout, axis: int, descending: bool) -> Launch | None:
    return argsort(out, x, axis, descending) if x.shape[axis] <= reference.ties.SHORT else None


def _scan(kind: str, out: Layout, x: Layout, axis: int) -> Launch:
    (outer, count, inner), (source, result) = _around(x.shape, axis), (steps := Steps(x, out)).given
    add_loop(
        steps, ("scan", x.dtype, kind), (count, inner), outer * inner, 8 * x.size, contiguous(steps, source), result
    )
    return steps.launch()


for _name, _kind in SCANS.items():
    numeric(functools.partial(_scan, _kind), _name)


def scalar_windows(name: str, out: Layout, x: Layout, windows: Windows) -> Launch:
    """A window kernel of `loops`."""
    size, kernel, stride, padding, dilation, number = windows
    words: Sequence[Ints] = list(zip(size, number, kernel, stride, padding, dilation, strict=True))
    words = [(1, 1, 1, 1, 0, 1)] * (3 - len(size)) + list(words)
    if len(words) > 3 or any(min(*axis[2:4], axis[4] + 1, axis[5]) < 1 or max(axis) >= 1 << 31 for axis in words):
        raise ValueError(f"unsupported window: {windows}")
    channels, (image, result) = math.prod(x.shape[: -len(size)]), (steps := Steps(x, out)).given
    work, packed = 8 * channels * math.prod(number) * math.prod(kernel), is_contiguous(out)
    target = result if packed else steps.temporary(Layout.dense(out.shape, out.dtype))
    add_loop(steps, (name, x.dtype), sum(words, ()), channels, work, contiguous(steps, image), target)
    if not packed:
        add_copy(steps, target, result)
    return steps.launch()
