"""Formulas on the CPU. Each layout of the arguments is planned once, for NumPy or for a generated kernel."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numpy import ndarray

from tensor_workbench_kernels import cpu, numpy_target
from tensor_workbench_kernels.expr import Program
from tensor_workbench_kernels.numpy_target import quietly

from .._base import dtypes, events
from .._base.errors import OutOfMemoryError
from .._base.events import recorders
from .._core.tensor import Tensor, make
from .._dispatch.keys import CPU
from .._dispatch.operator import Kernel
from .._primitives.formula import POINTWISE, Formula
from . import jit

T = TypeVar("T")
_LARGEST = 1 << 46  # Elements. No machine holds more, and sizes beyond it overflow inside kernels.
_MOST_STEPS = 512
_new, _as_array = object.__new__, np.asarray
_add_along: Any = np.add.reduce


def require_possible(shape: tuple[int, ...]) -> int:
    size = math.prod(shape)
    if size > _LARGEST or (not size and math.prod(filter(None, shape)) > _LARGEST):
        raise OutOfMemoryError(f"a tensor of shape {list(shape)} is too large for any memory; check the sizes")
    return size


def _passes(program: Program) -> int:
    """NumPy goes over the elements once for each operation, so a longer formula repays its kernel sooner."""
    return max(sum(bool(node.args) for node in program.nodes), 1)


class Step:
    """A formula planned for one layout. `run` takes the operands' arrays and numbers, then any targets' arrays."""

    def __init__(self, op: Formula, args: tuple[Any, ...], targets: tuple[Tensor, ...] = ()) -> None:
        self.plan = plan = op.plan(args)
        self.launch: cpu.Launch | None = None
        self.data = (Step.describe, self)
        self.bytes = sum(x.nbytes for x in args if isinstance(x, Tensor))
        kinds = plan.program.operands
        self.numbers = [(i, kind.type) for i, kind in enumerate(kinds) if not isinstance(args[i], Tensor)]
        if require_possible(plan.shape) * _passes(plan.program) >= jit.threshold and cpu.supports(plan.program):
            operands = [
                x._data if isinstance(x, Tensor) else kind.type(0) for x, kind in zip(args, kinds, strict=False)
            ]
            self.launch = cpu.prepare(plan.program, operands, plan.shape, plan.axes, [x._data for x in targets])
        self.evaluate = self._storing() if targets else self._fresh()
        self.run = self._with_numbers if self.numbers else self.evaluate

    def _with_numbers(self, *values: Any) -> Any:
        arrays = list(values)
        for i, convert in self.numbers:
            arrays[i] = convert(arrays[i])
        return self.evaluate(*arrays)

    def _storing(self) -> Callable[..., None]:
        program, shape = self.plan.program, self.plan.shape

        def store(*arrays: Any) -> None:
            count = len(program.operands)
            for target, result in zip(arrays[count:], numpy_target.run(program, arrays[:count], shape), strict=True):
                target[...] = result

        return self.launch.into if self.launch else store

    def _fresh(self) -> Callable[..., Any]:
        program, shape, axes, results = self.plan
        launch, (size, dtype) = self.launch, results[0]

        def several(*arrays: Any) -> Any:
            outputs = launch(*arrays) if launch else numpy_target.run(program, arrays, shape, axes)
            made = [make(x.reshape(size), dtype, CPU) for x, (size, dtype) in zip(outputs, results, strict=True)]
            return made[0] if len(made) == 1 else tuple(made)

        if len(results) > 1 or program.outputs[0].op == "operand":
            return several
        if launch:
            into, (allocate,) = launch.into, launch.allocators

            def compiled(*arrays: Any) -> Tensor:
                out = allocate()
                into(*arrays, out)
                return make(out if out.ndim == len(size) else out.reshape(size), dtype, CPU)

            return compiled
        function, per_row = numpy_target.function(program), program.per_row[0]

        def interpreted(*arrays: Any) -> Tensor:
            (out,) = function(shape, axes, *arrays)
            if type(out) is not np.ndarray:
                out = _as_array(out)
            elif axes and not out.flags.c_contiguous:  # As compiled kernels and PyTorch lay it out.
                out = out.copy()
            if out.shape != size:
                out = out.reshape(size) if per_row else np.broadcast_to(out, size).copy()
            return make(out, dtype, CPU)

        return interpreted

    def describe(self) -> events.Data:
        moved = self.bytes + sum(math.prod(shape) * dtype.itemsize for shape, dtype in self.plan.results)
        work = {"bytes": moved, "flops": self.plan.program.arithmetic * math.prod(self.plan.shape) or None}
        if self.launch:
            return {"engine": "numba", "source": self.launch.source, **work}
        return {"engine": "numpy", "source": numpy_target.source(self.plan.program), **work}


def remember(steps: dict[Any, T], key: Any, step: T) -> T:
    """Keep a plan in a bounded cache."""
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
    step = steps.get(key) or remember(steps, key, Step(op, ({x}*rest,)))
    if recorders:
        return within("kernel", name, step.data, None, quietly().run, step.run, {a})
    return quietly().run(step.run, {a})
"""


@functools.cache
def _code(arity: int) -> Any:
    """A kernel of fixed arity needs no loop over its operands, which would cost as much as a small operator."""
    lists = {letter: "".join(f"{letter}{i}, " for i in range(arity)) for letter in "xak"}
    source = _KERNEL.format(operands="".join(map(_OPERAND.format, range(arity))), **lists)
    return compile(source, "<tensor_workbench formula>", "exec")


def formula_kernel(op: Formula, below: Kernel) -> Kernel:
    name = op.name.removeprefix("prim.")
    scope = {"op": op, "name": name, "steps": {}, "recorders": recorders, "remember": remember, "jit": jit}
    scope.update(Tensor=Tensor, Step=Step, within=events.within, quietly=quietly)
    exec(_code(op.arity), scope)
    planned: Any = scope["kernel"]
    ufunc = numpy_target.FUNCTIONS.get(name)
    if op.family == POINTWISE and op.arity == 1 and not op.static:
        return _unary(op, ufunc if isinstance(ufunc, np.ufunc) else None, planned)
    if op.family == POINTWISE and isinstance(ufunc, np.ufunc):
        return _binary(ufunc, planned)
    return _sum(planned) if name == "sum" else planned


# The commonest small operators skip planning, and make their tensor in place: a call costs a tenth of their time.


def _unary(op: Formula, ufunc: Any, planned: Kernel) -> Kernel:
    known: dict[dtypes.dtype, tuple[Any, dtypes.dtype, int]] = {}

    def learn(x: Tensor) -> tuple[Any, dtypes.dtype, int]:
        program, _, _, ((_, dtype), *others) = op.plan((x,))
        usable = not others and program.outputs[0].args and all(node.op != "position" for node in program.nodes)
        direct = ufunc if len(program.nodes) == 2 else None
        known[x.dtype] = direct or (usable and numpy_target.function(program)), dtype, _passes(program)
        return known[x.dtype]

    def kernel(x: Tensor) -> Tensor:
        a = x._data
        function, dtype, passes = known.get(x.dtype) or learn(x)
        if a.size * passes >= jit.threshold or recorders or not function:
            return planned(x)
        data = quietly().run(ufunc, a) if function is ufunc else quietly().run(function, (), (), a)[0]
        out = _new(Tensor)
        out._data, out.dtype, out._keys = data if type(data) is ndarray else _as_array(data), dtype, CPU
        out._edge = out._grad = out._storage = out._view = out._wrapped = None
        return out

    return kernel


def _binary(ufunc: np.ufunc, planned: Kernel) -> Kernel:
    def kernel(x: Any, y: Any) -> Tensor:
        if not isinstance(x, Tensor):
            a, b, dtype = x, y._data, y.dtype
            like = b
        elif not isinstance(y, Tensor):
            a, b, dtype = x._data, y, x.dtype
            like = a
        else:
            a, b, dtype = x._data, y._data, x.dtype
            like = a
            if b.shape != a.shape and b.ndim:
                return planned(x, y)
        if like.size >= jit.threshold or recorders or dtype.itemsize == 2:
            return planned(x, y)
        data = quietly().run(ufunc, a, b)
        out = _new(Tensor)
        out._data, out._keys = data if type(data) is ndarray else _as_array(data), CPU
        out.dtype = dtype if data.dtype is dtype._numpy else dtypes.BY_NUMPY[data.dtype]
        out._edge = out._grad = out._storage = out._view = out._wrapped = None
        return out

    return kernel


def _sum(planned: Kernel) -> Kernel:
    def kernel(x: Tensor, axes: tuple[int, ...], keepdim: bool) -> Tensor:
        a, dtype = x._data, x.dtype
        size = a.size
        if size >= jit.threshold or size > numpy_target.SHORT_SUM or recorders or dtype.itemsize < 4 or not size:
            return planned(x, axes, keepdim)
        out = _new(Tensor)
        out._data = _as_array(quietly().run(_add_along, a, axes, dtype._numpy, None, bool(keepdim)), None, "C")
        out.dtype, out._keys = dtype, CPU
        out._edge = out._grad = out._storage = out._view = out._wrapped = None
        return out

    return kernel


_storing_steps: dict[Any, Step] = {}


def evaluate_into(op: Formula, targets: tuple[Tensor, ...], args: tuple[Any, ...]) -> None:
    values = (*args[: op.arity], *targets)
    layouts = [(x._data.shape, x._data.strides, x.dtype) if isinstance(x, Tensor) else None for x in values]
    key = (op, args[op.arity :], jit.threshold, *layouts)
    step = _storing_steps.get(key) or remember(_storing_steps, key, Step(op, args, targets))
    arrays = [x._data if isinstance(x, Tensor) else x for x in values]
    events.within("kernel", step.plan.program.name, step.data, None, quietly().run, step.run, *arrays)
