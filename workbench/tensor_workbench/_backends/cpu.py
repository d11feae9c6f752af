"""The CPU: NumPy for small inputs and generated Numba kernels for large ones."""

from __future__ import annotations

import functools
import inspect
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tensor_workbench_kernels import cpu, memory, reference, ties
from tensor_workbench_kernels.numpy_target import quietly

from .. import _primitives as P
from .._base import dtypes, events
from .._base.errors import ArgumentError, IndexingError
from .._base.events import recorders
from .._core.layout import MetaArray
from .._core.primitive import Primitive
from .._core.tensor import Tensor, make
from .._dispatch.keys import CPU
from .._dispatch.operator import Kernel, register_fallback
from .._primitives.formula import Formula
from .._primitives.linear import primitive_of
from .._primitives.views import View
from . import jit, scientific
from .cpu_formulas import evaluate_into, formula_kernel, remember, require_possible

# The kernels of `cpu` and of `reference` have the same names and signatures.
Kernels = Any
_FLOPS_PER_ELEMENT = 32  # A product is as much work as this many times fewer elements.


def strided(array: Any, layout: MetaArray) -> Any:
    """A view of `array` that a layout rule produced, and so lies within it."""
    require_possible(layout.shape)
    if array.flags.c_contiguous and array.size:
        return np.ndarray(layout.shape, array.dtype, array.reshape(-1).view(np.uint8), 0, layout.strides)
    same_size = array.view(f"V{array.itemsize}")
    return np.lib.stride_tricks.as_strided(same_size, layout.shape, layout.strides).view(array.dtype)


def _view_array(op: View, x: Tensor, *parameters: Any) -> Any:
    if op.on_array is None:
        return strided(x._data, op.relayout(x, *parameters))
    try:
        return op.on_array(x._data, *parameters)
    except (ValueError, IndexError, OverflowError):
        op.relayout(x, *parameters)  # Raises the error in our own words.
        raise


def view_kernel(op: View, below: Kernel) -> Kernel:
    def kernel(x: Tensor, *parameters: Any) -> Tensor:
        if recorders and (recorder := events.current()):
            recorder.instant("kernel", op.name.removeprefix("prim."), {"engine": "view"})
        return make(_view_array(op, x, *parameters), x.dtype, CPU)

    def retyping(x: Tensor, dtype: dtypes.dtype) -> Tensor:
        op.relayout(x, dtype)
        out = kernel(x, dtype)
        if not out._data.flags.aligned:
            raise ArgumentError(f"the tensor does not start at a multiple of the size of {dtype}; .clone() it first")
        out.dtype = dtype
        return out

    return retyping if op.call is P.reinterpret else kernel


def _copied(kernels: Kernels, x: Any) -> Any:
    out = memory.empty(x.shape, x.dtype)
    kernels.copy(out, x)
    return out


def _flipped(kernels: Kernels, x: Any, axes: tuple[int, ...]) -> Any:
    return _copied(kernels, np.flip(x, axes))


def _cat(kernels: Kernels, axis: int, *parts: Any) -> Any:
    shape = list(parts[0].shape)
    shape[axis] = sum(part.shape[axis] for part in parts)
    out = memory.empty(shape, parts[0].dtype)
    if kernels is reference or out.size < jit.threshold * len(parts):
        return np.concatenate(parts, axis, out=out)
    for part, end in zip(parts, itertools.accumulate(part.shape[axis] for part in parts), strict=True):
        kernels.copy(out[(slice(None),) * (axis % out.ndim) + (slice(end - part.shape[axis], end),)], part)
    return out


def _view_scatter(kernels: Kernels, x: Any, value: Any, of: View, parameters: tuple[Any, ...]) -> Any:
    out = _copied(kernels, x)
    kernels.copy(_view_array(of, make(out, dtypes.BY_NUMPY[out.dtype], CPU), *parameters), value)
    return out


def _checked(x: Any, valid: Any, message: str) -> Any:
    if not valid.all():
        raise ArgumentError(message)
    return x.copy()


def _wrap_index(index: Any, size: int) -> Any:
    low, high = (int(index.min()), int(index.max())) if index.size else (0, size - 1)
    if low < -size or high >= size:
        raise IndexError(f"index {high if high >= size else low} is out of range for an axis of size {size}")
    return np.where(index < 0, index + size, index) if low < 0 else index.copy()


def _describe(name: str, function: Any, layouts: list[cpu.Layout] | None, moved: int, flops: int) -> events.Data:
    """`layouts` are the arguments' if the kernel is a compiled one."""
    engine = "numba" if layouts else "blas" if flops else "numpy"
    source = (layouts and cpu.source_of(name, layouts)) or _source(function)
    return {"engine": engine, "source": source, "bytes": moved, "flops": flops or None}


@functools.cache
def _source(function: Callable[..., Any]) -> str:
    try:
        return inspect.getsource(getattr(function, "func", function))
    except (OSError, TypeError):
        return ""


def _array_kernel(
    op: Primitive,
    function: Callable[..., Any],
    flops: Callable[..., int] | None = None,
    compiled: Callable[..., Any] | None = None,
) -> Kernel:
    """A kernel from a function of arrays, and a compiled one for large inputs. The shape rule checks the arguments."""
    name = op.name.removeprefix("prim.")
    first = int(name == "gather")  # It reads only the part of its input that it returns.

    choices: dict[Any, tuple[Callable[..., Any], dtypes.dtype, events.LazyData]] = {}

    def choose(args: tuple[Any, ...], arrays: list[Any]) -> tuple[Callable[..., Any], dtypes.dtype, events.LazyData]:
        shape, dtype = op.infer(*args)
        size = require_possible(shape)
        work = flops(size, *arrays) if flops else 0
        largest = max(size, work // _FLOPS_PER_ELEMENT, *[x.size for x in arrays[first:] if type(x) is np.ndarray])
        chosen = compiled if compiled and largest >= jit.threshold and not dtype.is_complex else function
        moved = size * dtype.itemsize + sum(x.nbytes for x in arrays if type(x) is np.ndarray)
        layouts = [cpu.Layout.of(x) for x in arrays if type(x) is np.ndarray] if chosen is compiled else None
        return chosen, dtype, (_describe, name, chosen, layouts, moved, work)

    def kernel(*args: Any) -> Tensor:
        arrays, layouts = [], []
        for x in args:
            arrays.append(x._data if isinstance(x, Tensor) else x)
            layouts.append((x._data.shape, x._data.strides, x.dtype) if isinstance(x, Tensor) else x)
        key = (jit.threshold, *layouts)
        chosen, dtype, data = choices.get(key) or remember(choices, key, choose(args, arrays))
        try:
            if not recorders:
                return make(quietly().run(chosen, *arrays), dtype, CPU)
            return make(events.within("kernel", name, data, None, quietly().run, chosen, *arrays), dtype, CPU)
        except IndexError as error:
            raise IndexingError(str(error)) from None

    kernel.__name__ = name
    return kernel


def _require_writable(target: Tensor) -> Any:
    if not target._data.flags.writeable:
        raise ArgumentError("this tensor shares a read-only array's memory; write to a .clone() instead")
    return target._data


def store(target: Tensor, value: Tensor) -> None:
    kernels = cpu if target._data.size >= jit.threshold else reference
    kernels.copy(_require_writable(target), value._data)


def store_results(op: Formula, targets: tuple[Tensor, ...], *args: Any) -> None:
    for target in targets:
        _require_writable(target)
    evaluate_into(op, targets, args)


def nonzero(x: Tensor) -> Tensor:
    places = np.flatnonzero(x._data)[:, None] if x.ndim == 1 else np.argwhere(x._data)
    return make(np.ascontiguousarray(places, np.int64), dtypes.int64, CPU)


def read(x: Tensor) -> Any:
    return x._data


register_fallback(CPU, formula_kernel, "generated from its expression", lambda op: isinstance(op, Formula))
register_fallback(CPU, view_kernel, "a view: only the strides change", lambda op: isinstance(op, View))
for _kernel in (store, store_results, nonzero, read):
    primitive_of(getattr(P, _kernel.__name__)).register(CPU, _kernel)


def _functions(kernels: Kernels) -> dict[Any, Callable[..., Any]]:
    same_name = ("matmul", "conv", "conv_input_grad", "conv_weight_grad", "gather", "scatter", "pool_argmax")
    return {getattr(P, name): getattr(kernels, name) for name in (*same_name, "window_sum", "window_spread")} | {
        P.cumsum: functools.partial(kernels.scan, kind="sum"),
        P.cumprod: functools.partial(kernels.scan, kind="prod"),
        P.flip: functools.partial(_flipped, kernels),
        P.compact: functools.partial(_copied, kernels),
        P.cat: functools.partial(_cat, kernels),
        P.view_scatter: functools.partial(_view_scatter, kernels),
    }


_FLOPS: dict[Any, Callable[..., int]] = {
    P.matmul: lambda size, a, b: 2 * size * a.shape[-1],
    P.conv: lambda size, x, w, *_: 2 * size * math.prod(w.shape[1:]),
    P.conv_input_grad: lambda size, y, w, *_: 2 * y.size * math.prod(w.shape[1:]),
    P.conv_weight_grad: lambda size, y, *_: 2 * size * y.size // max(y.shape[1], 1),
}
_COMPILED = _functions(cpu)
_UNCOMPILED: dict[Any, Callable[..., Any]] = {
    P.argsort: reference.argsort,
    P.unstable_argsort: ties.unstable_argsort,
    P.wrap_index: _wrap_index,
    P.checked: _checked,
}
for _call, _function in (_functions(reference) | _UNCOMPILED).items():
    _op = primitive_of(_call)
    _op.register(CPU, _array_kernel(_op, _function, _FLOPS.get(_call), _COMPILED.get(_call)))
for _function in scientific.KERNELS:
    _op = primitive_of(getattr(P, _function.__name__))
    _op.register(CPU, _array_kernel(_op, _function))
