"""The CUDA device's kernels. This module is imported when the device is first asked for."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tensor_workbench_kernels.cpu.launch import Layout, _memory_order
from tensor_workbench_kernels.cuda import launch, library, runtime, structured
from tensor_workbench_kernels.cuda.array import Array, empty, upload
from tensor_workbench_kernels.numpy_target import quietly

from .. import _primitives as P
from .._base import dtypes, errors, events
from .._core.layout import MetaArray
from .._core.primitive import Primitive
from .._core.tensor import Tensor, alias, make
from .._dispatch.keys import CPU, CUDA, META, RECORD, STALE_VIEW, WRAPPERS
from .._dispatch.operator import Kernel, register_fallback
from .._primitives.formula import FACTORY, Formula, Plan
from .._primitives.linear import primitive_of
from .._primitives.views import View
from . import cuda_trace, meta
from .cpu_formulas import require_possible

_OUR_ERRORS = {
    MemoryError: errors.OutOfMemoryError,
    IndexError: errors.IndexingError,
    NotImplementedError: errors.UnsupportedError,
    np.linalg.LinAlgError: errors.LinAlgError,
}


def in_our_words(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*args: Any) -> Any:
        try:
            return quietly().run(function, *args)
        except errors.WorkbenchError:
            raise
        except tuple(_OUR_ERRORS) as error:
            ours = next(ours for theirs, ours in _OUR_ERRORS.items() if isinstance(error, theirs))
            cure = "; delete tensors, or use a smaller batch" * isinstance(error, MemoryError)
            raise ours(f"{error}{cure}") from None

    return call


def _arrays(args: tuple[Any, ...]) -> list[Any]:
    arrays = [x._data if isinstance(x, Tensor) else x for x in args]
    for x in arrays:
        if type(x) is np.ndarray or type(x) is MetaArray:
            meta.require_one_device(args, CUDA)
    return arrays


@functools.lru_cache(maxsize=4096)
def result_layouts(plan: Plan, operands: tuple[Any, ...]) -> tuple[Layout, ...]:
    """Pointwise results keep their operands' order in memory. An operand is a shape and strides, or None."""
    program, shape, axes, results = plan
    require_possible(shape)
    layouts = [Layout(x[0], x[1], kind) for x, kind in zip(operands, program.operands, strict=True) if x]
    order = None if axes or any(size != shape for size, _ in results) else _memory_order(layouts, shape)
    return tuple(Layout.dense(size, dtype._numpy, order) for size, dtype in results)


def formula_kernel(op: Formula, below: Kernel) -> Kernel:
    def kernel(*args: Any) -> Any:
        if op.family == FACTORY and not args[-1]._keys & CUDA:
            raise errors.DeviceError(f"the value is on cuda and the result on {args[-1]}; move it with .to(device)")
        operands, plan = _arrays(args[: op.arity]), op.plan(args)
        layouts = result_layouts(plan, tuple([(x.shape, x.strides) if type(x) is Array else None for x in operands]))
        if plan.axes:  # A launch keeps the axes that it reduces.
            out = launch.run(plan.program, operands, plan.shape, plan.axes)
            out = [Array(x.base, size, kind, steps) for x, (size, steps, kind) in zip(out, layouts, strict=True)]
        else:
            out = [empty(size, kind, steps) for size, steps, kind in layouts]
            launch.run(plan.program, operands, plan.shape, (), out)
        if len(out) == 1:
            return make(out[0], plan.results[0][1], CUDA)
        return tuple([make(x, dtype, CUDA) for x, (_, dtype) in zip(out, plan.results, strict=True)])

    return in_our_words(kernel)


def _view_array(op: View, x: Tensor, *parameters: Any) -> Array:
    layout = op.relayout(x, *parameters)
    require_possible(layout.shape)
    if (x._data.base.address + layout.offset) % layout.dtype.itemsize:
        raise errors.ArgumentError(
            f"the tensor does not start at a multiple of the size of {layout.dtype}; .clone() it"
        )
    return x._data.look(layout.shape, layout.strides, layout.offset - x._data.offset, layout.dtype)


def view_kernel(op: View, below: Kernel) -> Kernel:
    def kernel(x: Tensor, *parameters: Any) -> Tensor:
        if events.recorders and (recorder := events.current()):
            recorder.instant("kernel", op.name.removeprefix("prim."), {"engine": "view"})
        view = _view_array(op, x, *parameters)
        return make(view, dtypes.BY_NUMPY[view.dtype], CUDA)

    return kernel


def _view_scatter(x: Array, value: Array, of: View, parameters: tuple[Any, ...]) -> Array:
    out = structured.compact(x)
    structured.copy(_view_array(of, make(out, dtypes.BY_NUMPY[out.dtype], CUDA), *parameters), value)
    return out


def _checked(x: Array, valid: Array, message: str) -> Array:
    if not structured.all_true(valid):
        raise errors.ArgumentError(message)
    return structured.compact(x)


def _array_kernel(op: Primitive, function: Callable[..., Array]) -> Kernel:
    checks_values = op.name in ("prim.gather", "prim.scatter", "prim.checked")

    def kernel(*args: Any) -> Tensor:
        arrays = [upload(x) if type(x) is np.ndarray else x for x in _arrays(args)]
        shape, dtype = op.infer(*args)
        if not require_possible(shape) and not checks_values:
            return make(empty(shape, dtype._numpy), dtype, CUDA)
        return make(structured.widened(function(*arrays), dtype._numpy), dtype, CUDA)  # A library may promote.

    kernel.__name__ = op.name.removeprefix("prim.")
    return in_our_words(kernel)


def decomposed(op: Any, below: Kernel) -> Kernel:
    """For a primitive with a fused kernel only on the CPU. Autograd has seen it whole, so must not see its parts."""
    return lambda *args: op.decomposition(*[alias(x) if isinstance(x, Tensor) else x for x in args])


def _targets(targets: tuple[Tensor, ...]) -> list[Array]:
    for target in targets:
        if not target._keys & CUDA:
            raise errors.DeviceError(f"the tensors are on {target.device} and cuda; move one with .to(device)")
    return [target._data for target in targets]


def store(target: Tensor, value: Tensor) -> None:
    structured.copy(*_targets((target,)), *_arrays((value,)))


def store_results(op: Formula, targets: tuple[Tensor, ...], *args: Any) -> None:
    plan = op.plan(args)
    launch.run(plan.program, _arrays(args[: op.arity]), plan.shape, out=_targets(targets))


def nonzero(x: Tensor) -> Tensor:
    return make(library.nonzero(x._data), dtypes.int64, CUDA)


def read(x: Tensor) -> np.ndarray:
    return structured.read(x._data, "Python reads a value")


def transfer(x: Tensor, source: Any, device: Any) -> Tensor:
    if (x._keys | device._keys) & META:
        return meta.transfer(x, source, device)
    # Dense memory travels as it lies, so it keeps its strides.
    data = x._data
    order = _memory_order([Layout.of(data)], data.shape) or list(range(data.ndim))
    back = [order.index(axis) for axis in range(data.ndim)]
    if device._keys & CUDA:
        return make(upload(data.transpose(order)).transpose(back), x.dtype, CUDA)
    return make(structured.read(data.transpose(order)).transpose(back), x.dtype, CPU)


def is_emulated() -> bool:
    return runtime.driver().emulated


def array_of(x: Tensor) -> Array:
    """A tensor's memory, once anything that was put off has been computed."""
    if x._keys & (RECORD | WRAPPERS | STALE_VIEW):
        P.read(x)
    return x._data


def _require_hardware() -> None:
    if is_emulated():
        raise errors.UnsupportedError("the emulator's memory cannot be shared with another library; use .cpu()")


def exported(x: Tensor) -> Any:
    """A CuPy array over the tensor's memory."""
    _require_hardware()
    return runtime.driver().view(array_of(x))


@in_our_words
def imported(foreign: Any) -> Tensor:
    _require_hardware()
    array = runtime.driver().adopt(foreign)
    return make(array, dtypes.from_numpy(array.dtype), CUDA)


_STRUCTURED = ["matmul", "conv", "conv_input_grad", "conv_weight_grad", "pool_argmax", "window_sum", "window_spread"]
_STRUCTURED += ["gather", "scatter", "wrap_index", "flip", "cat", "compact"]
_LIBRARY = ("argsort", "solve", "det", "slogdet", "cholesky", "eigh", "eig", "svd", "qr", "pseudo_inverse", "fft")
_FUNCTIONS: dict[str, Callable[..., Array]] = {
    **{name: getattr(structured, name) for name in _STRUCTURED},
    **{name: getattr(library, name) for name in _LIBRARY},
    "cumsum": functools.partial(structured.scan, kind="sum"),
    "cumprod": functools.partial(structured.scan, kind="prod"),
    "view_scatter": _view_scatter,
    "checked": _checked,
    "unstable_argsort": library.argsort,
    "argpartition": lambda x, axis, rank: library.argsort(x, axis, False),
}

register_fallback(CUDA, decomposed, "composed of other primitives", lambda op: bool(getattr(op, "decomposition", None)))
register_fallback(CUDA, formula_kernel, "generated from its expression", lambda op: isinstance(op, Formula))
register_fallback(CUDA, view_kernel, "a view: only the strides change", lambda op: isinstance(op, View))
for _kernel in (store, store_results, nonzero, read, transfer):
    primitive_of(getattr(P, _kernel.__name__)).register(CUDA, in_our_words(_kernel))
for _name, _function in _FUNCTIONS.items():
    _op = primitive_of(getattr(P, _name))
    _op.register(CUDA, _array_kernel(_op, _function))
cuda_trace.install()
