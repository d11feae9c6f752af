"""The Autograd key: give a primitive's result a node that holds just what its partials ask for."""

from __future__ import annotations

from typing import Any

from .. import _primitives as P
from .._base.dtypes import FLOATING
from .._base.errors import AutogradError
from .._base.location import user_site
from .._core.node import Edge, Node
from .._core.primitive import OUT, Primitive
from .._core.saved import Saved
from .._core.tensor import Tensor
from .._dispatch.keys import AUTOGRAD
from .._dispatch.operator import Kernel, Operator, not_composite, register_fallback
from .._primitives.linear import REAL_MAPS
from .function import tensors_in
from .modes import no_grad


def apply_partials(node: Node, grads: list[Any], needed: list[bool]) -> list[Any]:
    g = grads[0]
    # A partial is a plain transpose. Gradients of complex values take the conjugate one.
    if conjugate := g.dtype.is_complex and node.label not in REAL_MAPS:
        g = P.conj(g)
    results = [
        function(g, *[x.unpack(node) if type(x) is Saved else x for x in values]) if wanted else None
        for (function, values), wanted in zip(node.saved, needed, strict=True)
    ]
    return [r if r is None else r.conj_physical() for r in results] if conjugate else results


def primitive_node(op: Primitive, tracked: list[tuple[int, Edge]], args: Any, out: Tensor, own_output: bool) -> Node:
    """The node for one call. `tracked` pairs argument positions with their edges."""
    partials = op.partials if op.partials_for is None else op.partials_for(args)
    edges, saved, holds_tensors = [], [], False
    for position, edge in tracked:
        partial = partials.get(position)
        if partial is None:
            continue
        values = []
        for source, attribute in partial.sources:
            value = out if source == OUT else args[source]
            if attribute:
                value = getattr(value._data, attribute)
            elif isinstance(value, Tensor):
                value = Saved(value, 0 if own_output and source == OUT else None)
                holds_tensors = True
            values.append(value)
        edges.append(edge)
        saved.append((partial.function, values))
    node = Node(op.name, apply_partials, edges, saved, [(out._data.shape, out.dtype)])
    if holds_tensors:
        node.site = user_site(4)
    return node


def _tracked(args: tuple[Any, ...]) -> list[tuple[int, Edge]]:
    return [(i, x._edge or (x, 0)) for i, x in enumerate(args) if isinstance(x, Tensor) and x._keys & AUTOGRAD]


def record_derivative(op: Primitive, below: Kernel) -> Kernel:
    def kernel(*args: Any) -> Tensor:
        out = below(*args)
        if out.dtype._category >= FLOATING:
            out._edge = (primitive_node(op, _tracked(args), args, out, True), 0)
            out._keys |= AUTOGRAD
        return out

    return kernel


def decompose(op: Primitive, below: Kernel) -> Kernel:
    assert op.decomposition
    return op.decomposition


def refuse_backward(op: Operator, below: Kernel) -> Kernel:
    def missing(node: Node, grads: Any, needed: Any) -> Any:
        raise AutogradError(f"{op.name} has no derivative; give it one with wb.library.register_autograd")

    def kernel(*args: Any, **kwargs: Any) -> Any:
        with no_grad():
            result = below(*args, **kwargs)
        inputs = tensors_in([*args, *kwargs.values()])
        outputs = [y for y in tensors_in(result) if y.dtype._category >= FLOATING and not y._keys & AUTOGRAD]
        edges = [edge for _, edge in _tracked(tuple(inputs))]
        node = Node(op.name, missing, edges, (), [(y._data.shape, y.dtype) for y in outputs])
        for number, y in enumerate(outputs):
            if not any(y is x for x in inputs):
                node.adopt(y, number)
        return result

    return kernel


def has_partials(op: Operator) -> bool:
    return isinstance(op, Primitive) and bool(op.partials or op.partials_for)


register_fallback(AUTOGRAD, refuse_backward, "no derivative is registered, so backward raises", not_composite)
register_fallback(AUTOGRAD, None, "the result has no gradient", lambda op: isinstance(op, Primitive))
register_fallback(
    AUTOGRAD, decompose, "differentiated through its expression", lambda op: bool(getattr(op, "decomposition", None))
)
register_fallback(AUTOGRAD, record_derivative, "records the primitive's derivative", has_partials)
