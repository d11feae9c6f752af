"""Backward steps that touch only a region of a gradient, in place, so that a loop of them is not quadratic.

Each adds the same numbers in the same order as the node's own rule would.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from .. import _primitives as P
from .._base import events
from .._core.layout import is_apart
from .._core.node import Edge, Node
from .._core.tensor import Tensor
from .._dispatch import keys as K
from .._dispatch import local
from .chains import take
from .record import apply_partials
from .write import split_gradient

if TYPE_CHECKING:
    from .engine import Pass

_FEW = 128  # Elements. A fresh gradient of this size costs no more than finding a region does.


def _hand_on(sweep: Pass, edge: Edge, whole: Tensor) -> None:
    sweep.send(edge, whole, "a view")
    sweep.own[edge[0]] = whole


def _total(sweep: Pass, edge: Edge, shape: tuple[int, ...], like: Tensor) -> Tensor:
    """What has reached an edge so far, in memory that may change."""
    if (whole := sweep.taken(edge)) is None:
        return P.full(0.0, like.dtype, shape, like.device)
    return whole if sweep.own.get(edge[0]) is whole else P.compact(whole)


def _fits(sweep: Pass, edge: Edge, shape: tuple[int, ...], grad: Tensor) -> bool:
    """Whether the edge takes this shape and dtype as they are, and all that has reached it is as plain as `grad`."""
    target, output = edge
    if isinstance(target, Node):
        spec, waiting = target.specs[output], sweep.pending[target][output] if target in sweep.pending else None
    else:
        spec, waiting = (target._data.shape, target.dtype), sweep.leaves.get(target)
    return spec == (shape, grad.dtype) and (waiting is None or waiting._keys == grad._keys)


def _viewed(sweep: Pass, node: Node, saved: Any, grad: Tensor) -> bool:
    [(_, (shape, *parameters))], [edge] = saved, node.edges
    if math.prod(shape) <= max(_FEW, grad._data.size) or not _fits(sweep, edge, shape, grad):
        return False
    if node.label == "prim.restrided" and not is_apart(parameters[0], parameters[1]):
        return False
    whole = _total(sweep, edge, shape, grad)
    _VIEWS[node.label](whole, *parameters).add_(grad)
    _hand_on(sweep, edge, whole)
    return True


def _written(sweep: Pass, node: Node, steps: Any, grad: Tensor) -> bool:
    if len(node.edges) != 2:  # A planned node leaves out an edge that leads nowhere.
        return False
    (before, value), whole = node.edges, grad
    if not before or grad._data.size <= _FEW or sweep.needed(node)[0] is False:
        return False
    region = whole = whole if sweep.own.get(node) is whole else P.compact(whole)
    for step in steps:
        region = take(region, *step)
    is_view = region._storage is whole._storage and not region._storage.copies  # type: ignore[union-attr]
    if not (is_view and is_apart(region._data.shape, region._data.strides)):
        return False
    inside = P.clone(region) if sweep.needed(node)[1] else None
    region.zero_()
    _hand_on(sweep, before, whole)
    if inside is not None:
        sweep.send(value, inside, node.label)
    return True


_VIEWS = {"prim.subview": P.subview, "prim.restrided": P.restrided, "prim.diagonal": P.diagonal}
RULES = {**dict.fromkeys(_VIEWS, apply_partials), "write": split_gradient}


def step(sweep: Pass, node: Node, grads: list[Any]) -> bool:
    """Do the step of a node whose label is in `RULES`, or return False to leave it to its rule."""
    state, grad = local.get(), grads[0]
    if len(grads) > 1 or grad._keys not in (K.CPU, K.CUDA) or not (state.is_plain and state.record_from):
        return False
    part = node if node.graph is None else node.graph.only_part(node)
    if events.recorders or part is None or part.rule is not RULES[node.label]:
        return False
    return (_written if node.label == "write" else _viewed)(sweep, node, part.saved, grad)
