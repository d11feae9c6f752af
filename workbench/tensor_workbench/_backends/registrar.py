"""Eager kernels for any device. Each layout of an operator's arguments is prepared once."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from tensor_workbench_kernels.layout import Layout
from tensor_workbench_kernels.numpy_target import quietly

from .. import _primitives as P
from .._base import dtypes, events, kinds
from .._base.errors import ArgumentError
from .._base.events import recorders
from .._core.layout import require_possible
from .._core.primitive import Structured
from .._core.tensor import Tensor, make
from .._dispatch.keys import CPU
from .._dispatch.operator import Kernel, register_fallback
from .._primitives.formula import Formula
from .._primitives.linear import primitive_of
from .._primitives.views import View
from . import jit
from .seam import backend, check_on_device, in_our_words, prepare, scatterer

_MOST_STEPS = 512


class Step:
    """An operator prepared for one signature. `run` takes the arrays and numbers, then any targets' arrays."""

    def __init__(self, op: Formula | Structured, device: int, args: tuple[Any, ...], targets: Any = ()) -> None:
        self.op, self.device, self.signature = op, device, op.signature(args)
        self.out = [Layout.of(x._data) for x in targets] or op.layouts(*self.signature)
        self.launch = launch = prepare(op, device, self.signature, self.out)
        self.run = self.evaluate = launch.into if targets else launch.run
        self.dtype = dtypes.BY_NUMPY[self.out[0].dtype] if len(self.out) == 1 else None
        self.data = (Step.describe, self) if launch.engine else None
        kinds = op.plan(args).program.operands if isinstance(op, Formula) else ()
        self.numbers = [(i, kind.type) for i, kind in enumerate(kinds) if self.signature[i] is None]
        if self.numbers:
            self.run = self._with_numbers

    def _with_numbers(self, *values: Any) -> Any:
        arrays = list(values)
        for i, convert in self.numbers:
            arrays[i] = convert(arrays[i])
        return self.evaluate(*arrays)

    def tensors(self, arrays: tuple[Any, ...]) -> tuple[Tensor, ...]:
        return tuple([make(x, dtypes.BY_NUMPY[x.dtype], self.device) for x in arrays])

    def observed(self, *arrays: Any) -> Any:
        if not self.data or ((recorder := events.current()) and recorder.bare):
            return quietly().run(self.run, *arrays)
        name = self.op.name.removeprefix("prim.")
        return events.within(kinds.KERNEL, name, self.data, None, quietly().run, self.run, *arrays)

    def describe(self) -> kinds.Kernel:
        op, engine = self.op, self.launch.engine
        moved, flops = work_of(op, self.signature, self.out)
        engine = "blas" if flops and engine == "numpy" and not isinstance(op, Formula) else engine
        return {"engine": engine, "source": self.launch.source, "bytes": moved, "flops": flops or None}


def work_of(op: Formula | Structured, signature: Any, out: Sequence[Layout]) -> tuple[int, int]:
    """The bytes that a kernel reads and writes, and its floating-point operations."""
    moved = sum(x.nbytes for x in (*signature, *out) if type(x) is Layout)
    if not isinstance(op, Formula):
        return moved, op.flops(out[0], *signature)
    plan = op.plan_for(signature)
    return moved, plan.program.arithmetic * math.prod(plan.shape)


def remember(steps: dict[Any, Step], key: Any, step: Step) -> Step:
    if len(steps) >= _MOST_STEPS:
        steps.clear()
    steps[key] = step
    return step


_OPERAND = """
    if isinstance(x{0}, Tensor):
        a{0} = x{0}._data
        k{0} = a{0}.shape, a{0}.strides, x{0}.dtype
    else:
        a{0}, k{0} = x{0}, None"""
_KERNEL = """\
def kernel({x}*rest):{operands}
    key = {k}rest, jit.threshold
    step = steps.get(key) or remember(steps, key, Step(op, device, ({x}*rest,)))
    out = step.observed({a}) if recorders else quietly().run(step.run, {a})
    return make(out, step.dtype, device) if step.dtype else step.tensors(out)
"""


@functools.cache
def _code(arity: int) -> Any:
    """A kernel of fixed arity needs no loop over its operands, which would cost as much as a small operator."""
    lists = {letter: "".join(f"{letter}{i}, " for i in range(arity)) for letter in "xak"}
    source = _KERNEL.format(operands="".join(map(_OPERAND.format, range(arity))), **lists)
    return compile(source, "<tensor_workbench formula>", "exec")


def planned_kernel(op: Formula | Structured, device: int) -> Kernel:
    steps: dict[Any, Step] = {}
    if op.arity is not None:
        exec(_code(op.arity), scope := {**globals(), "op": op, "device": device, "steps": steps})
        return scope["kernel"]

    def kernel(*args: Any) -> Tensor:
        arrays = [x._data for x in args if isinstance(x, Tensor)]
        key = jit.threshold, *[(x._data.shape, x._data.strides, x.dtype) if isinstance(x, Tensor) else x for x in args]
        step = steps.get(key) or remember(steps, key, Step(op, device, args))
        return make(step.observed(*arrays) if recorders else quietly().run(step.run, *arrays), step.dtype, device)  # type: ignore[arg-type]

    return kernel


def view_kernel(op: View, device: int) -> Kernel:
    look, quick = in_our_words(backend(device).look), op.on_array if device == CPU else None

    def kernel(x: Tensor, *parameters: Any) -> Tensor:
        if recorders and (recorder := events.current()) and not recorder.bare:
            recorder.instant(kinds.KERNEL, op.name.removeprefix("prim."), {"engine": "view"})
        if quick:
            try:
                method, argument = quick(x._data.ndim, *parameters)
                return make(method(x._data, argument), x.dtype, CPU)
            except (ValueError, IndexError, OverflowError):
                pass  # The layout rule raises the error in our own words.
        new = op.relayout(x, *parameters)
        require_possible(new.shape)
        offset = new.offset - getattr(x._data, "offset", 0)
        return make(look(x._data, new.shape, new.strides, offset, new.dtype), dtypes.BY_NUMPY[new.dtype], device)

    return kernel


def _writable(target: Tensor) -> Any:
    if target._keys & CPU and not target._data.flags.writeable:
        raise ArgumentError("this tensor shares a read-only array's memory; write to a .clone() instead")
    return target._data


def _memory_kernels(device: int) -> tuple[Kernel, ...]:
    steps: dict[Any, Step] = {}
    own, scatter = backend(device), scatterer(device)

    def store(target: Tensor, value: Tensor) -> None:
        backend(device, target._data.size).copy(_writable(target), value._data)

    def store_results(op: Formula, targets: tuple[Tensor, ...], *args: Any) -> None:
        values = (*args[: op.arity], *targets)
        layouts = [(x._data.shape, x._data.strides, x.dtype) if isinstance(x, Tensor) else None for x in values]
        key = (op, args[op.arity :], jit.threshold, *layouts)
        step = steps.get(key) or remember(steps, key, Step(op, device, args, targets))
        arrays = [x._data if isinstance(x, Tensor) else x for x in args[: op.arity]] + [*map(_writable, targets)]
        step.observed(*arrays) if recorders else quietly().run(step.run, *arrays)

    def nonzero(x: Tensor) -> Tensor:
        return make(backend(device, x._data.size).nonzero(x._data), dtypes.int64, device)

    def read(x: Tensor) -> Any:
        return x._data if device == CPU else own.read(x._data, "Python reads a value")

    def store_scatter(target: Tensor, index: Tensor, source: Tensor, axis: int, mode: str) -> None:
        if device != CPU:
            check_on_device(index._data, 0, target._data.shape[axis])
        quietly().run(scatter, _writable(target), index._data, source._data, axis, mode)

    return store, store_results, nonzero, read, store_scatter


def register(device: int, adapt: Callable[[Any, Kernel], Kernel]) -> None:
    """Give every primitive its kernel on a device. `adapt(op, kernel)` adds what is particular to that device."""

    def prepared_kernel(op: Formula | Structured, below: Kernel) -> Kernel:
        return adapt(op, planned_kernel(op, device))

    def view(op: View, below: Kernel) -> Kernel:
        return view_kernel(op, device)

    register_fallback(device, prepared_kernel, "generated from its expression", lambda op: isinstance(op, Formula))
    register_fallback(
        device, prepared_kernel, "the backend's kernel of this name", lambda op: isinstance(op, Structured)
    )
    register_fallback(device, view, "a view: only the strides change", lambda op: isinstance(op, View))
    for kernel in _memory_kernels(device):
        primitive = primitive_of(getattr(P, kernel.__name__))
        primitive.register(device, adapt(primitive, kernel))
