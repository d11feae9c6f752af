"""A pass over a tape's checks: each is made once, and where that helps, apart from the operator that needs it.

A scatter whose indices were checked can write in place. A device keeps its verdicts until the next read, so a plan
cannot stop at a failure there: the later writes to its inputs are made to depend on the verdicts instead.
"""

from __future__ import annotations

import functools
import math
from collections import Counter
from typing import Any

import numpy as np

from tensor_workbench_kernels import expr as E
from tensor_workbench_kernels.layout import Layout

from ..._autograd.by_index import stores_directly, writes_little
from ..._backends import seam
from ..._dispatch.keys import CPU, CUDA
from .. import tape as T
from ..tape import Node, Ref, Tape, refs

_RECENT = 64
_VERDICT = Layout((), (), E.BOOL)
_BOTH = E.Program("checks", (E.BOOL,) * 2, (E.operand(0, E.BOOL) & E.operand(1, E.BOOL),))


@functools.cache
def _gate(dtype: np.dtype, is_index: bool) -> E.Program:
    """The new value if the checks passed, else the old one, or an index that nothing answers to."""
    kinds = (E.BOOL, dtype) if is_index else (E.BOOL, dtype, dtype)
    passed, new, *old = (E.operand(*each) for each in enumerate(kinds))
    return E.Program("store", kinds, (E.where(passed, new, -1 if is_index else old[0]),))


def _is_sparse(node: Node, layouts: list[Layout]) -> bool:
    """Whether it is a scatter that changes little of its operand, and could do so in that one's memory."""
    if node.kind != T.STRUCTURED or node.name != "scatter":
        return False
    (x, index, source, _, mode), [out] = node.operands, node.results
    is_whole = x == T.whole(x.value, out) and layouts[x.value].nbytes == out.nbytes
    few = writes_little(math.prod(x.shape), math.prod(map(max, index.shape, source.shape)))
    return stores_directly(mode, out.dtype.itemsize) and is_whole and few


def _stored_scatters(tape: Tape, makers: list[Node], layouts: list[Layout]) -> dict[int, int]:
    """The values that only copy a sparse scatter's result back, each with that result."""
    readers = Counter(ref.value for looks in (tape.outputs, *map(refs, tape.nodes)) for ref in looks)
    stores = {v: node.operands[0] for v, node in enumerate(makers) if (node.kind, node.name) == (T.FORMULA, "store")}
    return {
        value: x.value
        for value, x in stores.items()
        if readers[x.value] == 1 and x == T.whole(x.value, layouts[value]) and _is_sparse(makers[x.value], layouts)
        if layouts[x.value] == layouts[value]
    }


def _writes(tape: Tape, makers: list[Node], copies: dict[int, int]) -> dict[int, int]:
    """For each value on the way from a device's input to what it will hold, that input."""
    found = {}
    for input, value in tape.stores:
        while makers[value].name == "store" and makers[value].device == CUDA:
            found[written := copies.get(value, value)] = input
            if written == value and not makers[value].in_place:
                break
            value = makers[written].operands[0].value
    return found


class Checked:
    """`tape` is the new one, and `origins` has the old place of each of its nodes."""

    def __init__(self, tape: Tape) -> None:
        self.tape, self.origins = tape, list(range(len(tape.nodes)))
        if not any(node.can_fail or node.name == "transfer" for node in tape.nodes):
            return
        self.nodes: list[Node] = []
        self.layouts: list[Layout] = []
        self.numbers: list[int] = []  # Each old value's new number.
        self.made: list[tuple[Ref, int, int]] = []  # Values, with the bounds that they are known to keep.
        self.wrapped: dict[int, int] = {}  # Indices that were checked as they were made, with their axis's size.
        self.passed: Ref | None = None
        self.origins = []
        makers = [node for node in tape.nodes for _ in node.results]
        copies = _stored_scatters(tape, makers, [layout for node in tape.nodes for layout in node.results])
        writes = _writes(tape, makers, copies)
        for self.origin, node in enumerate(tape.nodes):
            if len(self.numbers) in copies:
                self.numbers.append(self.numbers[copies[len(self.numbers)]])
                continue
            node = node._replace(operands=tuple([self.moved(x) if type(x) is Ref else x for x in node.operands]))
            if node.kind == T.STRUCTURED:
                node = self.separated(node)
            if self.passed and (input := writes.get(len(self.numbers))) is not None:
                node = self.gated(node, self.passed, self.numbers[input])
            self.numbers += range(len(self.layouts), len(self.layouts) + len(node.results))
            if node.name == "wrap_index":
                self.wrapped[len(self.layouts)] = node.operands[1]
            self.add(node)
        stores = [(self.numbers[input], self.numbers[value]) for input, value in tape.stores]
        self.tape = Tape(tuple(self.nodes), tuple(map(self.moved, tape.outputs)), tuple(stores))

    def moved(self, ref: Ref) -> Ref:
        return Ref(self.numbers[ref.value], *ref[1:])

    def add(self, node: Node) -> Ref:
        self.nodes.append(node)
        self.origins.append(self.origin)
        self.layouts += node.results
        return T.whole(len(self.layouts) - 1, node.results[-1])

    def formula(self, program: E.Program, shape: Any, *operands: Ref) -> Ref:
        layout = Layout.dense(shape, program.outputs[0].dtype)
        return self.add(Node(T.FORMULA, program.name, (layout,), operands, program, shape, (), CUDA))

    def separated(self, node: Node) -> Node:
        if node.name == "transfer" and node.device == CPU:  # It is a read, which raises for what came before.
            return node._replace(can_fail=True)
        if not node.detail.checks:
            return node
        signature, sparse = T.signature(node, self.layouts), _is_sparse(node, self.layouts)
        position, low, high = node.detail.checks(*signature)
        if high <= low:  # An empty axis, which fails without a look at the values.
            return node
        # The layers of a model index their caches alike, and only the first of them can fail.
        check = (node.operands[position], low, high)
        wrapped = low == 0 and self.wrapped.get(check[0].value) == high
        if not wrapped and check not in self.made[-_RECENT:]:
            self.made.append(check)
            if node.device == CPU and not sparse:
                return node
            operands = (*check, seam.message_of(node.detail, signature), node.line)
            on_cpu, run = node.device == CPU, seam.checker(node.device)
            verdict = self.add(Node(T.CALL, "check", (_VERDICT,), operands, run, device=node.device, can_fail=on_cpu))
            if not on_cpu:
                self.passed = self.formula(_BOTH, (), self.passed, verdict) if self.passed else verdict
        if sparse:
            return node._replace(kind=T.CALL, detail=seam.scatterer(node.device), can_fail=False)
        return node._replace(can_fail=False)

    def gated(self, node: Node, passed: Ref, input: int) -> Node:
        dtype, operands = node.results[0].dtype, node.operands
        if node.kind == T.CALL:
            index = self.formula(_gate(E.INT64, True), operands[1].shape, passed, operands[1])
            return node._replace(operands=(operands[0], index, *operands[2:]))
        if node.kind == T.PATCH:
            old = Ref(operands[0].value, node.shape, *node.detail)
            source = self.formula(_gate(dtype, False), node.shape, passed, operands[1], old)
            return node._replace(operands=(operands[0], source))
        return node._replace(detail=_gate(dtype, False), operands=(passed, *operands, T.whole(input, node.results[0])))
