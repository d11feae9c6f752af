"""A tracer that lists primitives as they come, so that its routine gives the very bits that they would."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from types import MethodType
from typing import Any, NamedTuple

import numpy as np

from tensor_workbench_kernels import sizes
from tensor_workbench_kernels.backend import prepare_copy
from tensor_workbench_kernels.layout import Layout
from tensor_workbench_kernels.numpy_target import quietly

from ... import _primitives as P
from ..._backends import backend, prepare
from ..._backends.registrar import work_of
from ..._backends.seam import in_our_words
from ..._base import dtypes
from ..._core.layout import MetaArray, require_possible
from ..._core.primitive import Structured
from ..._core.tensor import Tensor, make
from ..._dispatch import keys as K
from ..._ops import random
from ..._primitives.formula import FACTORY, Formula
from ..._primitives.views import View
from ..cache.signatures import Form, Unplannable
from ..source import Source, indented

_LONGEST = 2000


class Slot(MetaArray):
    """The `_data` of a traced tensor: the variable that will hold its array, and the one that owns that memory."""

    __slots__ = ("name", "root")

    def __init__(self, name: str, layout: Any, root: str = "") -> None:
        super().__init__(layout.shape, layout.dtype, layout.strides)
        self.name, self.root = name, root or name

    def held_by(self, tensor: Tensor) -> None:
        """A listing is told at the end which tensors are wanted."""

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        raise Unplannable("an operator looks at an array itself")


class Line(NamedTuple):
    op: Any
    device: int
    args: tuple[Any, ...]  # With a slot for each tensor.
    results: list[Slot]

    @property
    def signature(self) -> tuple[Any, ...]:
        numbers = self.op.arity if isinstance(self.op, Formula) else 0
        return tuple([Layout.of(x) if type(x) is Slot else None if i < numbers else x for i, x in enumerate(self.args)])


@sizes.deferred
def _operand(kind: np.dtype, number: Any) -> np.ndarray:
    return quietly().run(lambda: np.array(kind.type(number)))  # NumPy takes an array faster than a scalar.


class Listing:
    is_real = False

    def __init__(self) -> None:
        self.lines: list[Line] = []
        self.inputs: dict[str, str] = {}
        self.captured: dict[int, tuple[Slot, Any]] = {}  # Real arrays that the operator brought along.
        self.written: set[str] = set()
        self.can_fail = False

    def input(self, form: Form, array: str) -> Slot:
        self.inputs[name := f"a{len(self.inputs)}"] = array
        return Slot(name, Layout(form[0], form[1], form[2]._numpy))

    def _slot(self, x: Any) -> Any:
        if not isinstance(x, Tensor):
            return x
        if type(data := x._data) is Slot:
            return data
        if x._keys not in (K.CPU, K.CUDA):
            raise Unplannable("an operator brings a tensor that is not a plain one")
        return self.captured.setdefault(id(data), (Slot(f"b{len(self.captured)}", data), data))[0]

    def take(self, op: Any, handler: Callable[..., Any], args: tuple[Any, ...]) -> Any:
        keys, name = K.keys_in(args) & K.BACKENDS, f"v{len(self.lines)}"
        device, slots = keys or K.CPU, tuple(map(self._slot, args))
        if keys == K.CPU | K.CUDA and isinstance(op, Formula) and (op.family != FACTORY or args[-1]._keys & K.CUDA):
            device = K.CUDA if all(x.is_cuda or not x.ndim for x in args if isinstance(x, Tensor)) else keys
        if device not in (K.CPU, K.CUDA) or len(self.lines) > _LONGEST:
            raise Unplannable("the tensors are on two devices or none, or the operator is very long")
        if isinstance(op, View) and not getattr(op, "copies", False):
            layout = op.relayout(
                make(MetaArray(slots[0].shape, slots[0].dtype, slots[0].strides), args[0].dtype, K.META), *args[1:]
            )
            require_possible(layout.shape)
            results = [Slot(name, layout, slots[0].root)]
            self.can_fail |= op.call is P.reinterpret and layout.dtype.itemsize > slots[0].dtype.itemsize
            slots = (*slots, layout.offset)
        elif isinstance(op, Formula | Structured) and op.call is not P.transfer:
            results = [Slot(f"{name}_{i}", layout) for i, layout in enumerate(op.layouts(*op.signature(args)))]
            self.can_fail |= getattr(op, "can_fail", False)
        elif op.call is P.store:
            results = []
            self.written.add(slots[0].root)
        else:
            raise Unplannable(f"{op.name} has no layout that is known beforehand")
        self.lines.append(Line(op, device, slots, results))
        made = tuple(make(slot, dtypes.BY_NUMPY[slot.dtype], device | K.RECORD) for slot in results)
        return made[0] if len(made) == 1 else made or None

    @property
    def draws(self) -> bool:
        """Whether it writes to an array that it brought along, which only a generator's counter may be."""
        arrays = [array for slot, array in self.captured.values() if slot.name in self.written]
        if not all(map(random.may_be_counter, arrays)):
            raise Unplannable("an operator writes to an array of its own")
        return bool(arrays)

    def write(self, source: Source, kept: list[Tensor]) -> Callable[[Tensor], str]:
        wanted = {self._slot(tensor).name for tensor in kept}
        roots = {self._slot(tensor).root for tensor in kept}
        if any(slot.name in roots for slot, _ in self.captured.values()):
            raise Unplannable("a result is an array that the operator brought along")
        lines, needed = list[str](), set(wanted)
        for line in reversed(self.lines):
            if line.results and needed.isdisjoint(x.name for x in line.results) and not getattr(line.op, "can_fail", 0):
                continue
            operands = {x.name for x in line.args if type(x) is Slot}
            last = sorted(name for name in operands - needed if name[0] == "v")
            lines += [f"del {', '.join(last)}"] * bool(last and lines) + [self._text(source, line)]
            needed |= operands
        lines += ["q = quietly().run"] * any("q(" in line for line in lines)
        if self.draws:
            lines = [*indented(lines), f"with {source.constant(random.lock)}:"]
        lines += [f"{x.name} = {source.constant(array)}" for x, array in self.captured.values()]
        lines += [f"{name} = {array}" for name, array in self.inputs.items() if name in needed]
        source.lines += reversed(lines)
        return lambda tensor: tensor._data.name

    def _text(self, source: Source, line: Line) -> str:
        (op, device, args, results), constant = line, source.constant
        made = ", ".join(slot.name for slot in results)
        if isinstance(op, View):
            (x, *parameters, offset), [out] = args, results
            if device == K.CPU and op.on_array:
                function, argument = op.on_array(x.ndim, *parameters)
                return f"{made} = {constant(getattr(function, 'unchecked', function))}({x.name}, {constant(argument)})"
            look = constant(in_our_words(backend(device).look) if op.call is P.reinterpret else backend(device).look)
            return f"{made} = {look}({x.name}, {', '.join(map(constant, (out.shape, out.strides, offset, out.dtype)))})"
        if op.call is P.store:
            target, value = args
            own = backend(device, math.prod(target.shape))
            if value.root[0] != "v" or value.root == target.root or not target.size:  # They may overlap.
                return f"{constant(own.copy)}({target.name}, {value.name})"
            return (
                f"{constant(prepare_copy(own, Layout.of(value), Layout.of(target)).into)}({value.name}, {target.name})"
            )
        arity = op.arity if isinstance(op, Formula) else 0
        signature, layouts = line.signature, [Layout.of(slot) for slot in results]
        launch = prepare(op, device, signature, layouts, repeated=True)
        types = op.plan_for(signature).program.operands if arity else ()
        convert = _operand if device == K.CPU else sizes.deferred(lambda kind, number: _operand(kind, number)[()])
        operands = ", ".join(
            x.name if type(x) is Slot else constant(convert(types[i], x))
            for i, x in enumerate(args)
            if type(x) is Slot or i < arity
        )
        is_native, name = type(launch.into) is MethodType, op.name.removeprefix("prim.")
        work = work_of(op, signature, layouts)
        source.work[:] = map(operator.add, source.work, work)
        run = source.kernel(launch.into if is_native else launch.run, name, [op.name], launch, *work)
        if is_native:
            allocations = [f"{x.name} = {constant(backend(device).allocator(Layout.of(x)))}()" for x in results]
            return "; ".join([*allocations, f"{run}({operands}{', ' * bool(operands)}{made})"])
        return f"{made} = q({run}, {operands})"
