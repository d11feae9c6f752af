"""The code for a list of primitives. Small native kernels that follow one another run from one call."""

from __future__ import annotations

import itertools
import math
import operator
from typing import Any, NamedTuple

import numpy as np

from tensor_workbench_kernels import cpu, sizes
from tensor_workbench_kernels.backend import Launch, prepare_copy
from tensor_workbench_kernels.cpu import chain
from tensor_workbench_kernels.layout import Layout, dense_strides
from tensor_workbench_kernels.numpy_target import quietly

from ... import _primitives as P
from ..._backends import backend, prepare
from ..._backends.registrar import work_of
from ..._backends.seam import in_our_words
from ..._core.layout import MetaArray
from ..._core.primitive import Structured
from ..._core.tensor import Tensor
from ..._dispatch import keys as K
from ..._primitives.formula import Formula
from ..._primitives.views import View
from ..cache.signatures import Unplannable
from ..source import Source

_LARGEST_LINKED = 1 << 16  # Bytes. A chain holds all its results at once.


class Slot(MetaArray):
    """The `_data` of a traced tensor: the variable that will hold its array, and the one that owns that memory."""

    __slots__ = ("name", "owner", "start")

    def __init__(self, name: str, layout: Any, parent: Slot | None = None) -> None:
        super().__init__(layout.shape, layout.dtype, layout.strides)
        self.name, self.owner = name, parent and parent.root
        self.start: int = parent.start + layout.offset if parent else 0  # From the root's first element.

    @property
    def root(self) -> Slot:
        return self.owner or self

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


def _slots(line: Line) -> list[Slot]:
    return [x for x in line.args if type(x) is Slot]


def _launch(line: Line) -> Launch:
    if hasattr(line.op, "members"):
        return line.op.launch(line)
    return prepare(line.op, line.device, line.signature, [*map(Layout.of, line.results)], repeated=True)


def _links(line: Line, launch: Launch) -> bool:
    if line.device != K.CPU or launch.native is None or not all(x.size and x.root.size for x in _slots(line)):
        return False
    return all(0 < x.size * x.dtype.itemsize <= _LARGEST_LINKED for x in line.results)


def _is_direct(line: Line, launch: Launch) -> bool:
    return launch.into is launch.native and not any(x.owner for x in _slots(line))


def _may_fail(line: Line) -> bool:
    if line.op.call is P.reinterpret:
        return line.results[0].dtype.itemsize > line.args[0].dtype.itemsize
    return getattr(line.op, "can_fail", False)


def may_fail_after_writing(lines: list[Line]) -> bool:
    return any(map(_may_fail, [*itertools.dropwhile(lambda line: line.results, lines)][1:]))


def those_that_matter(lines: list[Line], wanted: set[str]) -> list[Line]:
    live, needed = [], set(wanted)
    for line in reversed(lines):
        if not line.results or _may_fail(line) or not needed.isdisjoint(x.name for x in line.results):
            live.append(line)
            needed.update(x.name for x in _slots(line))
    return live[::-1]


def _steps(lines: list[Line]) -> list[list[tuple[Line, Launch | None]]]:
    """Each line alone or in a chain. Views come after the chain that they stood in."""
    steps: list[Any] = []
    linked: list[Any] = []
    for line in lines:
        launch = None if isinstance(line.op, View) or not line.results else _launch(line)
        if launch and _links(line, launch):
            steps += [linked] * (not linked)
            linked.append((line, launch))
        else:
            steps.append([(line, launch)])
            linked = linked if isinstance(line.op, View) else []
    return steps


def _spare(line: Line, launch: Launch, live: set[str]) -> Slot | None:
    """A large operand that is read in step with the result and never again, so that the result can take its memory."""
    if launch.native is None or line.device != K.CPU or isinstance(line.op, Structured) or line.results[1:]:
        return None
    program = (line.op.plan_for(line.signature) if isinstance(line.op, Formula) else line.op).program
    for x in _slots(line) if not program.reduces else ():
        is_dead = x.root.name[0] == "v" and x.root.name not in live
        is_alone = x.root.dtype == x.dtype and all(y is x for y in _slots(line) if y.root is x.root)
        if (
            is_dead
            and is_alone
            and sizes.surely_equal((Layout.of(x), x.root.size), (Layout.of(line.results[0]), x.size))
        ):
            return x
    return None


def write_lines(source: Source, lines: list[Line], kept: list[Slot]) -> tuple[list[str], set[str]]:
    """Code that leaves the kept arrays in their variables, and the names of all that it reads."""
    texts, needed, live = list[str](), {x.name for x in kept}, {x.root.name for x in kept}
    first = len(source.kernels)
    for step in reversed(_steps(lines)):
        (line, launch), *others = step
        if isinstance(line.op, View):
            if line.results[0].name not in needed and not _may_fail(line):
                continue
            text, read = _view(source, line)
        elif launch is None:
            text, read = (_store if line.op.call is P.store else _scatter)(source, line), _slots(line)
        elif not _links(line, launch) and (spare := _spare(line, launch, live)):
            text, read = _chain(source, step, needed, spare)
        elif hasattr(line.op, "members") or (_links(line, launch) and (others or not _is_direct(line, launch))):
            text, read = _chain(source, step, needed)
        else:
            text, read = _kernel(source, line, launch), _slots(line)
        last = sorted({x.name for x in read if x.name[0] == "v"} - needed)
        texts += [f"del {', '.join(last)}"] * bool(last and texts) + [text]
        needed.update(x.name for x in read)
        live.update(x.root.name for x in read)
    source.kernels[first:] = source.kernels[first:][::-1]
    return texts[::-1], needed


def _view(source: Source, line: Line) -> tuple[str, list[Slot]]:
    (op, device, (x, *parameters, offset), [out]), constant = line, source.constant
    root, method = x.root, op.on_array if device == K.CPU else None
    is_packed = root.size and out.size and root.strides == dense_strides(root.shape, root.dtype.itemsize)
    if device == K.CPU and is_packed and (x.owner or not method) and not _may_fail(line):
        shape, dtype, start, strides = map(constant, (out.shape, out.dtype, out.start, out.strides))
        return f"{out.name} = ndarray({shape}, {dtype}, {root.name}, {start}, {strides})", [root]
    if method:
        function, argument = method(x.ndim, *parameters)
        return f"{out.name} = {constant(getattr(function, 'unchecked', function))}({x.name}, {constant(argument)})", [x]
    look = constant(in_our_words(backend(device).look) if op.call is P.reinterpret else backend(device).look)
    return f"{out.name} = {look}({x.name}, {', '.join(map(constant, (out.shape, out.strides, offset, out.dtype)))})", [
        x
    ]


def _store(source: Source, line: Line) -> str:
    target, value = line.args
    own = backend(line.device, math.prod(target.shape))
    if value.root.name[0] != "v" or value.root is target.root or not target.size:  # They may overlap.
        return f"{source.constant(own.copy)}({target.name}, {value.name})"
    copy = prepare_copy(own, Layout.of(value), Layout.of(target))
    return f"{source.constant(copy.into)}({value.name}, {target.name})"


def _scatter(source: Source, line: Line) -> str:
    """In the memory of its first operand."""
    launch = cpu.structured.scatter_in_place(*line.signature)
    run = source.kernel(launch.into, "scatter", [line.op.name], launch, 2 * Layout.of(line.args[2]).nbytes, 0)
    return f"{run}({', '.join(x.name for x in _slots(line))})"


def _operands(line: Line) -> list[Any]:
    """The slots and the numbers that a line's kernel takes."""
    if isinstance(line.op, Structured):
        return _slots(line)
    convert = _operand if line.device == K.CPU else sizes.deferred(lambda kind, number: _operand(kind, number)[()])
    kinds = (line.op.plan_for(line.signature) if isinstance(line.op, Formula) else line.op).program.operands
    return [x if type(x) is Slot else convert(kind, x) for x, kind in zip(line.args, kinds, strict=False)]


def _counted(source: Source, run: Any, step: list[tuple[Line, Launch]]) -> str:
    lines = [each for line, _ in step for each in getattr(line.op, "members", [line])]
    amounts = [work_of(line.op, line.signature, [*map(Layout.of, line.results)]) for line in lines]
    work = [sum(column) for column in zip(*amounts, strict=True)]
    source.work[:] = map(operator.add, source.work, work)
    names = [line.op.name for line in lines]
    return source.kernel(run, names[0].removeprefix("prim."), names, step[0][1], *work)


def _allocation(source: Source, device: int, x: Slot) -> str:
    return f"{x.name} = {source.constant(backend(device).allocator(Layout.of(x)))}(); "


def _kernel(source: Source, line: Line, launch: Launch) -> str:
    operands = [x.name if type(x) is Slot else source.constant(x) for x in _operands(line)]
    made = [slot.name for slot in line.results]
    is_native = launch.into is launch.native
    if not is_native and (type(launch.into) is not np.ufunc or launch.run is launch.into):
        return f"{', '.join(made)} = q({', '.join([_counted(source, launch.run, [(line, launch)]), *operands])})"
    run, arrays = _counted(source, launch.into, [(line, launch)]), ", ".join(operands + made)
    allocations = "".join(_allocation(source, line.device, x) for x in line.results)
    return allocations + (f"{run}({arrays})" if is_native else f"q({run}, {arrays})")


def _chain(
    source: Source, step: list[tuple[Line, Launch]], needed: set[str], spare: Slot | None = None
) -> tuple[str, list[Slot]]:
    made = [x for line, _ in step for x in line.results]
    scratch = [x for x in made if x.name not in needed]
    arguments = [[*_operands(line), *line.results] for line, _ in step]
    roots = {id(root := x.root if type(x) is Slot else x): root for each in arguments for x in each}
    given = [x for x in roots.values() if not any(x is y for y in scratch)]
    slots = {id(x): slot for slot, x in enumerate(given + scratch)}
    links: Any = [
        (launch.native, [(slots[id(x.root)], x.start) if type(x) is Slot else (slots[id(x)], 0) for x in each])
        for (_, launch), each in zip(step, arguments, strict=True)
    ]
    layouts = [Layout.of(x if type(x) is Slot else sizes.sample(x)) for x in given]
    run = _counted(source, chain.bind(links, layouts, [*map(Layout.of, scratch)]), step)
    allocations = "".join(_allocation(source, K.CPU, x) for x in made if x not in scratch and not spare)
    allocations += f"{made[0].name} = {spare.name}; " if spare else ""
    names = [x.name if type(x) is Slot else source.constant(x) for x in given]
    return f"{allocations}{run}({', '.join(names)})", [x for x in (*given, spare) if type(x) is Slot]
