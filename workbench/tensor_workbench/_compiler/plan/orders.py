"""Lay out the values that nobody sees in the order that their kernels like, such as channels-last between convolutions.

Only strides change: a value keeps its recorded layout unless every look at it can be taken of the new one too.
"""

from __future__ import annotations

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


def reordered(tape: Tape) -> Tape:
    if not any(node.kind == T.STRUCTURED and node.detail.free_order for node in tape.nodes):
        return tape
    pinned = {ref.value for ref in tape.outputs} | {value for _, value in tape.stores}
    looks: dict[int, list[Ref]] = {}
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
    return tape._replace(nodes=tuple(nodes))
