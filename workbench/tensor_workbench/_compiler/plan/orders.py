"""Lay out the values that nobody sees in the order that their kernels like, such as channels-last between convolutions.

Only strides change: a value keeps its recorded layout unless every look at it can be taken of the new one too.
"""

from __future__ import annotations

import operator
from collections.abc import Container
from typing import Any

from tensor_workbench_kernels.layout import Ints, Layout, memory_order, spread

from ..._dispatch.keys import CPU
from .. import tape as T
from ..tape import Node, Ref, Tape, refs


def _carried(ref: Ref, old: Layout, new: Layout) -> Ref | None:
    before, after = (spread(x.shape, x.strides, x.shape) for x in (old, new))
    found = T.compose(after, old.shape, before, ref.shape, ref.strides, ref.offset)
    return found and Ref(ref.value, ref.shape, *found)


def _liked_order(node: Node, result: Layout, layouts: list[Layout], moved: dict[int, Layout]) -> Ints | None:
    if node.kind == T.STRUCTURED:
        return node.detail.free_order and node.detail.free_order(result, *T.signature(node, layouts))
    operands = [
        Layout(x.shape, x.strides, result.dtype) for x in sorted(refs(node), key=lambda x: x.value not in moved)
    ]
    follows = result.shape == node.shape and any(x.value in moved for x in refs(node))
    return memory_order(operands, node.shape) if follows else None


def with_unseen(tape: Tape, outputs: dict[int, int], unseen: dict[int, Ints]) -> Tape:
    """`outputs` has the number of each wanted tensor, by its id. Those in `unseen` get their new strides there."""
    seen = {number for key, number in outputs.items() if key not in unseen}
    new = reordered(tape, set(range(len(tape.outputs))) - seen) if unseen else tape
    if all(map(operator.is_, new.outputs, tape.outputs)):
        return tape
    unseen.update({key: new.outputs[outputs[key]].strides for key in unseen if key in outputs})
    return new


def reordered(tape: Tape, unseen: Container[int] = ()) -> Tape:
    """`unseen` has the numbers of outputs that may lie otherwise too, such as those only a backward pass will read."""
    if not any(node.kind == T.STRUCTURED and node.detail.free_order for node in tape.nodes):
        return tape
    pinned = {ref.value for i, ref in enumerate(tape.outputs) if i not in unseen} | {value for _, value in tape.stores}
    looks: dict[int, list[Ref]] = {}
    for ref in tape.outputs:
        looks.setdefault(ref.value, []).append(ref)
    for node in tape.nodes:
        pinned.update(ref.value for ref in refs(node)[:1] if node.in_place)
        for ref in refs(node):
            looks.setdefault(ref.value, []).append(ref)
    nodes, layouts, moved = [], list[Layout](), dict[int, Layout]()  # `moved` has the recorded layouts.
    for node in tape.nodes:
        operands = [
            _carried(x, moved[x.value], layouts[x.value]) if type(x) is Ref and x.value in moved else x
            for x in node.operands
        ]
        node, first = node._replace(operands=tuple(operands)), len(layouts)
        for value, old in enumerate(node.results, first):
            free = node.device == CPU and node.kind in (T.FORMULA, T.STRUCTURED) and value not in pinned
            order = _liked_order(node, old, layouts, moved) if free else None
            new = Layout.dense(old.shape, old.dtype, order) if order else old
            if new != old and all(_carried(ref, old, new) for ref in looks.get(value, ())):
                moved[value] = old
            layouts.append(new if value in moved else old)
        nodes.append(node._replace(results=tuple(layouts[first:])))
    outputs: Any = [_carried(x, moved[x.value], layouts[x.value]) if x.value in moved else x for x in tape.outputs]
    return Tape(tuple(nodes), tuple(outputs), tape.stores) if moved else tape
