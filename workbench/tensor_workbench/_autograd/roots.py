"""Where a backward pass starts and ends: its outputs, their gradients and its inputs, checked and made edges."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from .. import _primitives as P
from .._base.errors import ArgumentTypeError, AutogradError, ShapeError, TransformError, type_name
from .._core.device import CPU
from .._core.node import AccumulateGrad, Edge, Node, edge_of
from .._core.tensor import Tensor, fresh
from .._dispatch import local
from .._dispatch.keys import AUTOGRAD, DIMS, FOLLOW, STALE_VIEW, WRAPPERS

_UNUSUAL = WRAPPERS | FOLLOW | STALE_VIEW | AUTOGRAD  # Of these, an ordinary output or input has only the last.


def listed(tensors: Any) -> Sequence[Any]:
    if type(tensors) is list or type(tensors) is tuple:
        return tensors
    if isinstance(tensors, Tensor) or hasattr(tensors, "node"):  # Or a GradientEdge.
        return (tensors,)
    return tuple(tensors.values() if isinstance(tensors, Mapping) else tensors)


def _edge(x: Any, role: str, number: int) -> Edge:
    """Of an output or an input that is out of the ordinary."""
    if not isinstance(x, Tensor):
        if hasattr(x, "node"):  # A GradientEdge.
            return (x.node.variable, 0) if isinstance(x.node, AccumulateGrad) else (x.node, x.output_nr)
        raise ArgumentTypeError(f"{role} {number} must be a Tensor, not {type_name(x)}")
    if fresh(x)._keys & DIMS:
        raise AutogradError(f"{role} {number} has first-class dims; sum over them or .order() them first")
    if x._keys & WRAPPERS:
        raise TransformError("backward() and autograd.grad() cannot run inside a transform; use wb.func.grad or vjp")
    if not x._keys & AUTOGRAD:
        raise AutogradError(
            f"{role} {number} does not require grad and has no grad_fn; set requires_grad=True on what it is "
            "computed from, and compute it outside no_grad"
        )
    return edge_of(x)


def targets_of(inputs: Sequence[Any]) -> list[Edge]:
    if not inputs:
        raise AutogradError("inputs is empty, so no gradient would be computed; name at least one tensor")
    edges: list[Edge] = []
    for x in inputs:
        is_ordinary = isinstance(x, Tensor) and x._keys & _UNUSUAL == AUTOGRAD
        node, output = edge = (x._edge or (x, 0)) if is_ordinary else _edge(x, "input", len(edges))
        # One output of a planned call may lead to another, which only its real nodes can tell.
        is_inner = node is not x and isinstance(node, Node) and (node.graph is None or len(node.specs) > 1)
        edges.append(node.inner(output) if is_inner else edge)
    return edges


def roots_of(outputs: Sequence[Any], given: Any) -> list[tuple[Edge, Tensor]]:
    grads = [None] * len(outputs) if given is None else listed(given)
    if len(grads) != len(outputs):
        raise AutogradError(f"{len(outputs)} outputs need as many gradients, not {len(grads)}")
    roots: list[tuple[Edge, Tensor]] = []
    for y in outputs:
        grad = grads[number := len(roots)]
        if not isinstance(y, Tensor):
            y = stand_in(*_edge(y, "output", number))
        edge = (y._edge or (y, 0)) if y._keys & _UNUSUAL == AUTOGRAD else _edge(y, "output", number)
        if grad is None:
            if y._data.size != 1 or y.dtype.is_complex:
                raise AutogradError(
                    f"a gradient is implied only for real scalar outputs, and output {number} is {y.dtype} of shape "
                    f"{list(y.shape)}; reduce it with .sum(), or pass its gradient"
                )
            grad = local.at_once(P.full, 1.0, y.dtype, y._data.shape, y.device)
        elif not isinstance(grad, Tensor):
            raise ArgumentTypeError(f"the caller must give a Tensor or None as a gradient, not {type_name(grad)}")
        elif grad._data.shape != y._data.shape:
            raise ShapeError(f"a gradient of shape {list(grad.shape)} does not fit an output of shape {list(y.shape)}")
        elif y.dtype.is_complex and not grad.dtype.is_complex:
            raise AutogradError(f"output {number} is complex, so its gradient must be; convert it with .to()")
        roots.append((edge, grad))
    return roots


def stand_in(target: Any, output: int) -> Tensor:
    """A tensor whose gradient goes along an edge."""
    if isinstance(target, Tensor):
        return target
    shape, dtype = target.specs[output]
    target.adopt(made := P.full(0.0, dtype, (), CPU).expand(shape).detach(), output)
    return made
