"""Prepare a tape's kernels and give them memory. Each buffer is freed after its last use, or written over."""

from __future__ import annotations

import functools
import math
import operator
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from tensor_workbench_kernels import cpu
from tensor_workbench_kernels import expr as E
from tensor_workbench_kernels.layout import Layout, spread

from ..._backends import backend, prepare
from ..._base.errors import IndexingError
from ..._core.layout import Ints
from ..._dispatch.keys import CPU
from ..._ops import random
from ..._ops.random import may_be_counter
from .. import tape as T
from ..source import indented, listed
from ..tape import Ref, Tape, refs
from .checks import Checked
from .fusion import Fusion, Group, Place, Term
from .interpreter import structured_launch
from .script import Look, Memory, Script

# Even when small, so that they join a chain. Most other structured kernels need Numba, whose loading only many repay.
_ALWAYS_COMPILED, _MANY = ("matmul", "cat", "flip"), 16
_unchecked = functools.partial(prepare, checks=False)


class Unexplained(IndexingError):
    """A kernel of a chain refused a value, which went with the chain's memory. The unfused operators can name it."""

    def __init__(self) -> None:
        super().__init__("an index is out of range, or a value failed its check")


class _Expression:
    """A group's members as one program. Through `shared`, groups that compute alike get the very same one."""

    def __init__(self, group: Group, layouts: list[Layout], needed: set[int], shared: dict[Any, Any]) -> None:
        self.shared = shared
        self.operands: dict[Any, E.Expr] = {}  # By place, or by the number of a run-time number.
        self.values: dict[int, E.Expr] = {}
        self.operators: list[str] = []
        if group.head:
            product = next(iter(group.made))
            self.values[product] = self.operand(None, layouts[product].dtype)
            self.operators.append(group.head.name)
        for term, reads, writes in group.members:
            results = self.evaluate(term, reads, {})
            self.values.update({value: result for (value, _, _), result in zip(writes, results, strict=True)})
        self.stored = [value for value in group.made if value in needed]
        name = "_".join(list(dict.fromkeys(self.operators))[:4])
        kinds = tuple(x.dtype for x in self.operands.values())
        parts = name, kinds, tuple(self.values[value] for value in self.stored)
        self.program = shared.get(parts) or shared.setdefault(parts, E.Program(*parts))

    def node(self, op: str, args: tuple[E.Expr, ...], dtype: np.dtype, value: Any) -> E.Expr:
        key = op, args, dtype, repr(value)
        return self.shared.get(key) or self.shared.setdefault(key, E.Expr(op, args, dtype, value))

    def operand(self, key: Any, dtype: np.dtype) -> E.Expr:
        return self.operands.setdefault(key, self.node("operand", (), dtype, len(self.operands)))

    def evaluate(self, term: Term, reads: list[Place], done: dict[int, list[E.Expr]]) -> list[E.Expr]:
        if id(term) in done:
            return done[id(term)]
        program, args = term.node.detail, []
        for arg, kind in zip(term.args, program.operands, strict=True):
            if type(arg) is Term:
                args.append(self.evaluate(arg, reads, done)[0])
            elif arg < 0:
                args.append(self.operand(~arg, kind))
            else:
                args.append(self.values.get(reads[arg][0]) or self.operand(reads[arg], kind))
        self.operators.append(term.node.name)
        new: dict[E.Expr, E.Expr] = {}
        for node in program.nodes:
            if node.op == "operand":
                new[node] = args[node.value]
            else:
                new[node] = self.node(node.op, tuple([new[arg] for arg in node.args]), node.dtype, node.value)
        done[id(term)] = [new[node] for node in program.outputs]
        return done[id(term)]


def _uses(group: Group) -> list[int]:
    return group.operands() if group.onto is None else [*group.operands(), group.onto]


class Writer:
    def __init__(self, tape: Tape, progress: Callable[[int, int], None]) -> None:
        checked = Checked(tape)
        tape, self.origins = checked.tape, checked.origins
        fusion = Fusion(tape)
        self.layouts, groups = fusion.layouts, fusion.groups
        passes = [math.prod(node.shape) for node in tape.nodes if node.kind == T.FORMULA]
        self.spared = sum(passes) - sum(math.prod(group.shape) for group in groups if not group.head)
        self.fused = sum(node.kind != T.INPUT for node in tape.nodes) - len(groups)
        exact = Counter(node.name for node in tape.nodes if node.kind == T.STRUCTURED and node.detail.is_exact)
        self.compiled = {*_ALWAYS_COMPILED, *(name for name, count in exact.items() if count >= _MANY)}
        self.script = script = Script()
        self.shared: dict[Any, Any] = {}
        self.prepared = functools.cache(operator.call)  # Layers repeat, and so do their kernels.
        self.source, self.numbers = script.source, dict[int, Memory]()
        inputs = [(fusion.first[i], node.device) for i, node in enumerate(tape.nodes) if node.kind == T.INPUT]
        self.memory = {v: Memory(f"x{i}", self.layouts[v], v, device, True) for i, (v, device) in enumerate(inputs)}
        self.parameters = [m.name for m in self.memory.values()] + [f"n{i}" for i in range(fusion.first_number[-1])]

        self.last_use = {value: step for step, group in enumerate(groups) for value in _uses(group)}
        self.held = {ref.value for ref in tape.outputs}
        final = [*self.held, *(value for _, value in tape.stores)]
        self.last_use.update(dict.fromkeys(final, len(groups)))
        self.needed = set(self.last_use)
        # A call that fails changes no input.
        self.safe_from = groups.index(fusion.last_check) + 1 if fusion.last_check else 0
        self.destination = {value: self.memory[input] for input, value in tape.stores}
        for group in reversed(groups):
            self.pass_destination_back(group)

        for step, group in enumerate(groups):
            progress(step, len(groups))
            self.emit(step, group)
            for value in dict.fromkeys((*_uses(group), *group.made)):
                memory = self.memory.get(value)
                if memory and memory.holds == value and not memory.is_input and self.last_use.get(value, 0) <= step:
                    script.free(memory)
            script.end_if_long()
        script.end_chain()
        for input, value in tape.stores:
            if self.memory[value] is not self.memory[input]:
                kept = self.memory[input]
                script.copy(kept, self.look(T.whole(value, kept.layout)))
                self.memory[value] = kept
        lines = self.source.lines
        lines.append(f"return {listed(script.text(self.look(ref)) for ref in tape.outputs)}")
        if script.may_fail:
            refusal = self.source.constant(Unexplained)
            lines[:] = [
                "try:",
                *indented(lines),
                "except WorkbenchError: raise",
                f"except IndexError: raise {refusal}() from None",
            ]
        if any(may_be_counter(self.layouts[input]) for input, _ in tape.stores):  # Or threads would draw alike.
            lines[:] = [f"with {self.source.constant(random.lock)}:", *indented(lines)]

    def pass_destination_back(self, group: Group) -> None:
        """The steps of a chain of partial writes to an input all happen in the input's own memory."""
        value = next(iter(group.made))
        earlier = _copied(group) if group.onto is None else group.onto
        if value in self.destination and group.sealed:
            alike = earlier is not None and self.layouts[earlier].nbytes == self.layouts[value].nbytes
            if earlier is not None and alike and earlier not in self.held:
                self.destination.setdefault(earlier, self.destination[value])

    def look(self, ref: Ref) -> Look:
        return Look(self.memory[ref.value], *ref[1:])

    def number(self, index: int, dtype: np.dtype) -> Look:
        return self.numbers.setdefault(index, Memory(f"n{index}", Layout((), (), dtype), -1, CPU, True)).whole

    def argument(self, place: Place, space: Ints) -> Look:
        """An array that broadcasts to the place."""
        value, strides, offset = place
        memory = self.memory[value]
        own = memory.layout
        shape = tuple(n if stride else 1 for n, stride in zip(space, strides, strict=True))
        padded = (1,) * (len(space) - len(own.shape)) + own.shape
        if not offset and padded == shape and spread(own.shape, own.strides, space) == strides:
            return memory.whole
        return Look(memory, shape, strides, offset)

    def allocate(self, step: int, group: Group, value: int, reads: list[Place]) -> None:
        """Give a result the memory of an operand that is read in step with it and never again, or else new memory."""
        layout, strides = self.layouts[value], group.made[value][0]
        structural = {ref.value for ref in refs(group.head)} if group.head else set()

        def is_free(memory: Memory) -> bool:
            own = memory.layout
            return (
                self.last_use.get(memory.holds, -1) <= step
                and memory.holds not in structural
                and memory.holds not in group.made
                and (own.dtype, own.nbytes, memory.device) == (layout.dtype, layout.nbytes, group.device)
                and all(place[1:] == (strides, 0) for place in reads if place[0] == memory.holds)
            )

        choices = [self.destination[value]] if value in self.destination and step >= self.safe_from else []
        choices += [self.memory[read] for read, _, _ in reads if not self.memory[read].is_input]
        # A convolution may have to start again, by another method.
        memory = next(filter(is_free, choices), None) if not group.head or group.head.name == "matmul" else None
        if memory is None:
            shape = tuple(n if stride else 1 for n, stride in zip(group.shape, strides, strict=True))
            if shape != (1,) * (len(shape) - len(layout.shape)) + layout.shape:
                order = sorted(range(len(shape)), key=lambda axis: -strides[axis])
                layout = Layout.dense(shape, layout.dtype, order)
            memory = self.fresh(value, layout, group.device)
        memory.holds, self.memory[value] = value, memory

    def fresh(self, value: int, layout: Layout, device: int) -> Memory:
        memory = self.memory[value] = Memory(f"t{value}", layout, value, device)
        self.script.allocate(memory)
        return memory

    def emit_head(self, group: Group, head: T.Node, value: int) -> None:
        signature, looks = T.signature(head, self.layouts), [*map(self.look, refs(head))]
        launch, compiled = None, head.name in self.compiled
        if head.kind == T.STRUCTURED and (not head.can_fail or (compiled and head.device == CPU)):
            launch = self.prepared(_unchecked, head.detail, head.device, signature, head.results, compiled)
        if launch is None or (head.can_fail and not launch.native):
            launch = structured_launch(head, self.origins[group.index], signature)
        touched = (*signature, *head.results) if group.onto is None else (signature[2],) * 2
        moved = sum(x.nbytes for x in touched if type(x) is Layout)
        flops = head.detail.flops(*head.results, *signature) if head.kind == T.STRUCTURED else 0
        about = (head.name, [head.name], launch, moved, flops)
        if group.onto is not None:
            self.memory[value] = self.memory[group.onto]
            self.memory[value].holds = value
            self.script.call(launch.run, looks, about)
        elif launch.native and head.device == CPU:
            self.script.may_fail |= head.can_fail
            self.script.call(launch.native, [*looks, self.fresh(value, head.results[0], CPU).whole], about)
        else:
            self.memory[value] = Memory(f"t{value}", head.results[0], value, head.device)
            self.script.call(launch.run, looks, about, self.memory[value])

    def emit(self, step: int, group: Group) -> None:
        head, first = group.head, next(iter(group.made))
        if head and not group.members:
            return self.emit_head(group, head, first)
        expression = _Expression(group, self.layouts, self.needed, self.shared)
        if all(0 in self.layouts[value].shape for value in expression.stored):  # There is nothing to compute.
            for value in expression.stored:
                self.fresh(value, self.layouts[value], group.device)
            return
        keys = [key for key in expression.operands if key is not None]
        reads = [key for key in keys if type(key) is tuple]
        inputs = [
            self.argument(key, group.shape) if type(key) is tuple else self.number(key, expression.operands[key].dtype)
            for key in keys
        ]
        for value in expression.stored:
            if group.onto is None:
                self.allocate(step, group, value, reads)
            else:
                self.memory[value] = self.memory[group.onto]
                self.memory[value].holds = value
        if group.onto is None and (source := _copied(group)) is not None and self.memory[source] is self.memory[first]:
            return
        outputs = [self.argument((value, *group.made[value]), group.shape) for value in expression.stored]
        program, layouts = expression.program, tuple[Any, ...](x.layout for x in inputs)
        written = tuple(x.layout for x in outputs)
        flops = program.arithmetic * math.prod(group.shape)
        if head:
            signature, epilogue = T.signature(head, self.layouts), cpu.Epilogue(program, layouts + written)
            launch = self.prepared(cpu.prepare_with_epilogue, head.name, head.results[0], signature, epilogue)
            inputs = [*map(self.look, refs(head)), *inputs]
            flops = head.detail.flops(*head.results, *signature)
        else:
            if group.device != CPU:  # It takes numbers by value, and what is on the CPU too.
                by_value = [type(key) is not tuple or self.memory[key[0]].device == CPU for key in keys]
                layouts = tuple(None if flag else layout for flag, layout in zip(by_value, layouts, strict=True))
            launch = self.prepared(
                backend(group.device).prepare, program, layouts, group.shape, group.axes or (), written
            )
        moved = sum(x.layout.nbytes for x in inputs + outputs)
        self.script.call(launch.into, inputs + outputs, (program.name, expression.operators, launch, moved, flops))


def _copied(group: Group) -> int | None:
    """The value that this kernel only copies, element for element."""
    if group.head or len(group.members) != 1:
        return None
    term, reads, writes = group.members[0]
    plain = term.args == (0,) and term.node.detail.outputs[0].op == "operand" and len(writes) == 1
    return reads[0][0] if plain and reads[0][1:] == writes[0][1:] else None
