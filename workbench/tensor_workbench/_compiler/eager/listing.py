"""A tracer that lists primitives as they come, so that its routine gives the very bits that they would."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from tensor_workbench_kernels import cpu
from tensor_workbench_kernels.layout import Layout

from ... import _primitives as P
from ..._backends import jit
from ..._base import dtypes
from ..._core.layout import MetaArray, require_possible
from ..._core.primitive import Structured
from ..._core.tensor import Tensor, make
from ..._dispatch import keys as K
from ..._ops import random
from ..._primitives.formula import FACTORY, Formula
from ..._primitives.linear import primitive_of
from ..._primitives.views import View
from ..cache.signatures import Form, Unplannable
from ..source import Source, indented
from .fusion import fused
from .lines import Line, Slot, those_that_matter, write_lines

_LONGEST = 2000


class Listing:
    is_real = False

    def __init__(self) -> None:
        self.lines: list[Line] = []
        self.inputs: dict[str, str] = {}
        self.captured: dict[int, tuple[Slot, Any]] = {}  # Real arrays that the operator brought along.
        self.written: set[str] = set()
        self.can_fail = False
        self._known: dict[Any, int] = {}  # The first line that does each costly piece of work.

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
        if isinstance(op, Structured) and not (op.is_exact or self.written) and op.call is not P.transfer:
            key = op, *[(x.root.name, x.start, x.shape, x.strides) if type(x) is Slot else x for x in slots]
            if (earlier := self._known.setdefault(key, len(self.lines))) < len(self.lines):  # As two partials may ask.
                [x] = self.lines[earlier].results
                if op.order(*self.lines[earlier].signature) is None:
                    op, slots, args = primitive_of(P.compact), (x,), (make(x, dtypes.BY_NUMPY[x.dtype], device),)
        if isinstance(op, View) and not getattr(op, "copies", False):
            layout = op.relayout(
                make(MetaArray(slots[0].shape, slots[0].dtype, slots[0].strides), args[0].dtype, K.META), *args[1:]
            )
            require_possible(layout.shape)
            results = [Slot(name, layout, slots[0])]
            self.can_fail |= op.call is P.reinterpret and layout.dtype.itemsize > slots[0].dtype.itemsize
            slots = (*slots, layout.offset)
        elif isinstance(op, Formula | Structured) and op.call is not P.transfer:
            results = [Slot(f"{name}_{i}", layout) for i, layout in enumerate(op.layouts(*op.signature(args)))]
            self.can_fail |= getattr(op, "can_fail", False)
        elif op.call is P.store:
            results = []
            self.written.add(slots[0].root.name)
        else:
            raise Unplannable(f"{op.name} has no layout that is known beforehand")
        self.lines.append(Line(op, device, slots, results))
        made = tuple(make(slot, dtypes.BY_NUMPY[slot.dtype], device | K.RECORD) for slot in results)
        return made[0] if len(made) == 1 else made or None

    def scatter_in_place(self) -> list[str] | None:
        """If it ends by storing a scatter in that scatter's own operand, spare the copy.

        Gives the expressions for that operand's array and for the others, which must not overlap it.
        """
        *earlier, last = self.lines
        work = [line for line in earlier if not isinstance(line.op, View)]
        if last.op.call is not P.store or not work or (line := work[-1]).op.call is not P.scatter:
            return None
        (target, value), (x, index, source, *_), [out] = last.args, line.args, line.results
        is_whole = value.root is out and Layout.of(x) == Layout.of(out) and value.size == out.size
        is_same = (x.root, x.start, Layout.of(value)) == (target.root, target.start, Layout.of(target))
        if not (is_whole and is_same and line.device == K.CPU and jit.threshold < math.inf and len(self.written) == 1):
            return None
        if x.root in (index.root, source.root) or not cpu.structured.scatters_in_place(*line.signature[:3]):
            return None
        self.lines = [*self.lines[: self.lines.index(line)], line._replace(results=[])]
        return [self.inputs[y.root.name] for y in (x, index, source) if y.root.name in self.inputs]

    @property
    def draws(self) -> bool:
        """Whether it writes to an array that it brought along, which only a generator's counter may be."""
        arrays = [array for slot, array in self.captured.values() if slot.name in self.written]
        if not all(map(random.may_be_counter, arrays)):
            raise Unplannable("an operator writes to an array of its own")
        return bool(arrays)

    def write(self, source: Source, kept: list[Tensor], unseen: dict[int, Any]) -> Callable[[Tensor], str]:
        wanted = {self._slot(tensor).name for tensor in kept}
        roots = {self._slot(tensor).root.name for tensor in kept}
        if any(slot.name in roots for slot, _ in self.captured.values()):
            raise Unplannable("a result is an array that the operator brought along")
        lines, needed = write_lines(
            source, fused(those_that_matter(self.lines, wanted), wanted), [*map(self._slot, kept)]
        )
        lines = ["q = quietly().run"] * any("q(" in line for line in lines) + lines
        source.lines += [f"{name} = {array}" for name, array in self.inputs.items() if name in needed]
        source.lines += [f"{x.name} = {source.constant(array)}" for x, array in self.captured.values()]
        source.lines += [f"with {source.constant(random.lock)}:", *indented(lines)] if self.draws else lines
        return lambda tensor: tensor._data.name
