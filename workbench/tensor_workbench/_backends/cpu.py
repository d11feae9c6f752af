"""The CPU: NumPy for small inputs and generated Numba kernels for large ones."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tensor_workbench_kernels import memory, numpy_target, reference
from tensor_workbench_kernels.numpy_target import quietly

from .. import _primitives as P
from .._base import dtypes, events
from .._base.errors import ArgumentError, IndexingError, OutOfMemoryError
from .._base.events import recorders
from .._core.layout import MetaArray
from .._core.primitive import Primitive
from .._core.tensor import Tensor, make
from .._dispatch.keys import CPU
from .._dispatch.operator import Kernel, register_fallback
from .._primitives.formula import POINTWISE, Formula, Plan
from .._primitives.linear import primitive_of
from .._primitives.views import View
from . import jit

_ndarray = np.ndarray
_LARGEST = 1 << 46  # Elements. No machine holds more, and sizes beyond it overflow inside kernels.


def _observed(name: str, describe: Callable[[], events.LazyData], run: Callable[..., Any], *args: Any) -> Any:
    """Call `run` inside a kernel event."""
    recorder = events.current()
    if recorder is None:
        return run(*args)
    span = recorder.begin("kernel", name, describe())
    try:
        return run(*args)
    finally:
        recorder.end(span)


def _require_possible(shape: tuple[int, ...]) -> int:
    size = math.prod(shape)
    if size > _LARGEST or (not size and math.prod(filter(None, shape)) > _LARGEST):
        raise OutOfMemoryError(f"a tensor of shape {list(shape)} is too large for any memory; check the sizes")
    return size


def _run_numpy(plan: Plan, operands: list[Any], out: list[Any] | None) -> list[Any]:
    results = numpy_target.run(plan.program, operands, plan.shape, plan.axes)
    for target, result in zip(out or (), results, strict=False):
        target[...] = result
    return results


def _describe_formula(plan: Plan, size: int) -> events.Data:
    return {"engine": "numpy", "source": numpy_target.source(plan.program), "bytes": size}


def _evaluate(op: Formula, plan: Plan, args: tuple[Any, ...], out: list[Any] | None = None) -> list[Any]:
    _require_possible(plan.shape)
    operands = [
        x._data if isinstance(x, Tensor) else quietly().run(kind.type, x)
        for x, kind in zip(args, plan.program.operands, strict=False)
    ]
    if not recorders:
        return _run_numpy(plan, operands, out)
    size = sum(x.nbytes for x in operands) + sum(math.prod(s) * dtype.itemsize for s, dtype in plan.results)
    return _observed(plan.program.name, lambda: (_describe_formula, plan, size), _run_numpy, plan, operands, out)


def formula_kernel(op: Formula, below: Kernel) -> Kernel:
    def kernel(*args: Any) -> Any:
        plan = op.plan(args)
        results = [
            make(array if array.ndim == len(shape) else array.reshape(shape), dtype, CPU)
            for array, (shape, dtype) in zip(_evaluate(op, plan, args), plan.results, strict=True)
        ]
        return results[0] if len(results) == 1 else tuple(results)

    ufunc = numpy_target.FUNCTIONS.get(op.name.removeprefix("prim."))
    if not isinstance(ufunc, np.ufunc) or op.family != POINTWISE:
        return kernel

    # A small operator that is one NumPy function needs no plan.
    def unary(x: Tensor) -> Tensor:
        a = x._data
        if a.size >= jit.threshold or recorders or x.dtype.itemsize == 2:
            return kernel(x)
        out = quietly().run(ufunc, a)
        return make(out if type(out) is _ndarray else np.asarray(out), dtypes.BY_NUMPY[out.dtype], CPU)

    def binary(x: Any, y: Any) -> Tensor:
        if isinstance(x, Tensor):
            a = like = x._data
            b = y._data if isinstance(y, Tensor) else y
            if b is not y and b.ndim and b.shape != a.shape:
                return kernel(x, y)
        else:
            a, b = x, y._data
            like = b
        if like.size >= jit.threshold or recorders or like.itemsize == 2:
            return kernel(x, y)
        out = quietly().run(ufunc, a, b)
        return make(out if type(out) is _ndarray else np.asarray(out), dtypes.BY_NUMPY[out.dtype], CPU)

    return unary if op.arity == 1 else binary


def strided(array: Any, layout: MetaArray) -> Any:
    """A view of `array` that a layout rule produced, and so lies within it."""
    _require_possible(layout.shape)
    if array.flags.c_contiguous and array.size:
        return _ndarray(layout.shape, array.dtype, array.reshape(-1).view(np.uint8), 0, layout.strides)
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

    return kernel


def _copied(x: Any) -> Any:
    out = memory.empty(x.shape, x.dtype)
    reference.copy(out, x)
    return out


def _cat(axis: int, *parts: Any) -> Any:
    shape = list(parts[0].shape)
    shape[axis] = sum(part.shape[axis] for part in parts)
    return np.concatenate(parts, axis, out=memory.empty(shape, parts[0].dtype))


def _view_scatter(x: Any, value: Any, of: View, parameters: tuple[Any, ...]) -> Any:
    out = _copied(x)
    reference.copy(_view_array(of, make(out, dtypes.BY_NUMPY[out.dtype], CPU), *parameters), value)
    return out


def _wrap_index(index: Any, size: int) -> Any:
    low, high = (int(index.min()), int(index.max())) if index.size else (0, size - 1)
    if low < -size or high >= size:
        raise IndexError(f"index {high if high >= size else low} is out of range for an axis of size {size}")
    return np.where(index < 0, index + size, index) if low < 0 else index.copy()


def _array_kernel(op: Primitive, function: Callable[..., Any], flops: Callable[..., int] | None = None) -> Kernel:
    """A kernel from a function of arrays. The shape rule checks the arguments first."""
    name = op.name.removeprefix("prim.")

    def kernel(*args: Any) -> Tensor:
        shape, dtype = op.infer(*args)
        size = _require_possible(shape)
        arrays = [x._data if isinstance(x, Tensor) else x for x in args]
        try:
            if not recorders:
                return make(quietly().run(function, *arrays), dtype, CPU)
            moved = size * dtype.itemsize + sum(x.nbytes for x in args if isinstance(x, Tensor))
            data = {"engine": "blas" if flops else "numpy", "bytes": moved, "flops": flops and flops(size, *arrays)}
            return make(_observed(name, lambda: data, quietly().run, function, *arrays), dtype, CPU)
        except IndexError as error:
            raise IndexingError(str(error)) from None

    kernel.__name__ = name
    return kernel


def _require_writable(target: Tensor) -> Any:
    if not target._data.flags.writeable:
        raise ArgumentError("this tensor shares a read-only array's memory; write to a .clone() instead")
    return target._data


def store(target: Tensor, value: Tensor) -> None:
    reference.copy(_require_writable(target), value._data)


def store_results(op: Formula, targets: tuple[Tensor, ...], *args: Any) -> None:
    _evaluate(op, op.plan(args), args, [_require_writable(target) for target in targets])


def nonzero(x: Tensor) -> Tensor:
    return make(np.argwhere(x._data).astype(np.int64, order="C"), dtypes.int64, CPU)


def read(x: Tensor) -> Any:
    return x._data


register_fallback(CPU, formula_kernel, "generated from its expression", lambda op: isinstance(op, Formula))
register_fallback(CPU, view_kernel, "a view: only the strides change", lambda op: isinstance(op, View))
for _kernel in (store, store_results, nonzero, read):
    primitive_of(getattr(P, _kernel.__name__)).register(CPU, _kernel)
for _call, _function, _flops in (
    (P.matmul, reference.matmul, lambda size, a, b: 2 * size * a.shape[-1]),
    (P.conv, reference.conv, lambda size, x, w, *_: 2 * size * math.prod(w.shape[1:])),
    (P.conv_input_grad, reference.conv_input_grad, lambda size, y, w, *_: 2 * y.size * math.prod(w.shape[1:])),
    (P.conv_weight_grad, reference.conv_weight_grad, lambda size, y, *_: 2 * size * y.size // max(y.shape[1], 1)),
    (P.gather, reference.gather, None),
    (P.scatter, reference.scatter, None),
    (P.argsort, reference.argsort, None),
    (P.cumsum, functools.partial(reference.scan, kind="sum"), None),
    (P.cumprod, functools.partial(reference.scan, kind="prod"), None),
    (P.pool_argmax, reference.pool_argmax, None),
    (P.window_sum, reference.window_sum, None),
    (P.window_spread, reference.window_spread, None),
    (P.flip, lambda x, axes: _copied(np.flip(x, axes)), None),
    (P.compact, _copied, None),
    (P.cat, _cat, None),
    (P.view_scatter, _view_scatter, None),
    (P.wrap_index, _wrap_index, None),
):
    primitive_of(_call).register(CPU, _array_kernel(primitive_of(_call), _function, _flops))
