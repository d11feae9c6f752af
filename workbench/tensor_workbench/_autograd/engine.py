"""The backward pass. Nodes are numbered as they are made, so running the highest first needs no recursion."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar, copy_context
from heapq import heappop, heappush
from typing import Any

from .. import _primitives as P
from .._base import dtypes, events, kinds
from .._base.errors import ArgumentTypeError, AutogradError, ShapeError, TransformError, ends_at_user_line, type_name
from .._base.location import describe
from .._core.device import memory_format
from .._core.layout import Ints, is_contiguous
from .._core.node import Edge, Node, passed_on
from .._core.tensor import Storage, Tensor, alias, storage_of
from .._dispatch import local
from .._dispatch.keys import AUTOCAST, AUTOGRAD, FUNCTION, WRAPPERS
from . import regions
from .record import apply_partials
from .roots import listed, roots_of, stand_in, targets_of
from .write import update

# Finishing leaves early takes a walk over the graph, which nobody pays for until a hook wants it.
leaves_are_watched = False
refuses_nans = False  # Anomaly mode.
_callbacks: ContextVar[list[Callable[[], None]]] = ContextVar("tensor_workbench_after_backward")


def conform(grad: Tensor, shape: Ints, dtype: dtypes.dtype, source: str = "a hook") -> Tensor:
    """Undo broadcasting and promotion."""
    if not isinstance(grad, Tensor):
        raise ArgumentTypeError(f"{source} must give a Tensor or None as a gradient, not {type_name(grad)}")
    found = grad._data.shape
    if found != shape:
        padded = (1,) * (len(found) - len(shape)) + shape
        if len(padded) != len(found) or any(n not in (1, m) for n, m in zip(padded, found, strict=True)):
            raise ShapeError(f"{source} gave a gradient of shape {list(found)} for a tensor of shape {list(shape)}")
        axes = tuple(axis for axis in range(-len(found), 0) if padded[axis] != found[axis] or axis < -len(shape))
        keepdim = axes[-1] >= -len(shape)
        grad = P.sum(grad, axes, keepdim)
        if grad.ndim != len(shape):
            grad = grad.reshape(shape)
    if grad.dtype is not dtype:
        grad = P.cast(grad if dtype.is_complex or not grad.dtype.is_complex else grad.real, dtype)
    return grad


def _nodes(roots: Iterable[Edge]) -> list[Node]:
    """The graph beneath the roots, oldest node first."""
    seen = {node for node, _ in roots if isinstance(node, Node)}
    stack = list(seen)
    while stack:
        for edge in stack.pop().edges:
            if edge and isinstance(edge[0], Node) and edge[0] not in seen:
                seen.add(edge[0])
                stack.append(edge[0])
    return sorted(seen, key=lambda node: node.number)


def _reaching(roots: Sequence[tuple[Edge, Tensor]], targets: set[Any]) -> set[Any] | None:
    """The targets, and the nodes from which a gradient can flow to one. None if every path ends at a target."""
    stack, seen = [], set()
    for (node, _), _ in roots:
        stack.append(node)
    while stack:
        if not isinstance(node := stack.pop(), Node):
            if node not in targets:
                break
        elif node not in seen:
            seen.add(node)
            waiting = len(stack)
            for edge in node.edges:
                if edge:
                    stack.append(edge[0])
            if len(stack) == waiting:
                break
    else:
        return None
    reaching = set(targets)
    for node in _nodes(edge for edge, _ in roots):
        for edge in node.edges:
            if edge and edge[0] in reaching:
                reaching.add(node)
    return reaching


def _watched_leaves(roots: Iterable[Edge]) -> list[tuple[Tensor, float]]:
    """Each leaf whose `.grad` a hook waits for, with the last node to add to it. Those that finish first come last."""
    last: dict[Tensor, float] = {}
    for node in _nodes(roots):
        for edge in node.edges:
            if edge and not isinstance(edge[0], Node) and edge[0]._accumulate_hooks:
                last.setdefault(edge[0], node.number)
    return list(last.items())


def after_backward(callback: Callable[[], None]) -> None:
    """Call this when the outermost running `backward` has filled every `.grad`."""
    if (callbacks := _callbacks.get(None)) is None:
        raise AutogradError("a callback can be queued only during a backward pass; queue it from a hook")
    callbacks.append(callback)


class Pass:
    """One run over a graph."""

    watched: Any = ()  # What `_watched_leaves` gives.
    reaching: set[Any] | None = None  # What leads to a target, unless everything does.

    def __init__(self, retain: bool) -> None:
        self.retain = retain
        self.pending: dict[Node, list[Any]] = {}
        self.order: list[tuple[float, Node]] = []
        self.leaves: dict[Tensor, Tensor] = {}
        # Memory that someone else can see, which a leaf must not take over as its `.grad`.
        self.shared: set[Storage] = set()
        # For a node or a leaf, a waiting gradient that nothing else refers to, so that it may change in place.
        self.own: dict[Any, Tensor] = {}

    def needed(self, node: Node) -> list[bool]:
        if (reaching := self.reaching) is None:
            return [edge is not None for edge in node.edges]
        return [edge is not None and edge[0] in reaching for edge in node.edges]

    def send(self, edge: Edge, grad: Tensor, source: str) -> None:
        target, output = edge
        if not isinstance(target, Node):
            if type(grad) is not Tensor or grad.dtype is not target.dtype or grad._data.shape != target._data.shape:
                grad = conform(grad, target._data.shape, target.dtype, source)
            leaves = self.leaves
            leaves[target] = P.add(leaves[target], grad) if target in leaves else grad
            return
        grads = self.pending.get(target)
        if grads is None:
            grads = self.pending[target] = [None] * len(target.specs)
            heappush(self.order, (-target.number, target))
        shape, dtype = target.specs[output]
        if type(grad) is not Tensor or grad.dtype is not dtype or grad._data.shape != shape:
            grad = conform(grad, shape, dtype, source)
        grads[output] = grad if grads[output] is None else P.add(grads[output], grad)

    def taken(self, edge: Edge) -> Tensor | None:
        """Remove what has reached an edge so far."""
        target, output = edge
        if not isinstance(target, Node):
            return self.leaves.pop(target, None)
        if (grads := self.pending.get(target)) is None:
            return None
        grad, grads[output] = grads[output], None
        return grad

    def hooked(self, grad: Tensor, hooks: Iterable[Any]) -> Tensor:
        for hook in list(hooks):
            self.shared.add(storage_of(grad))
            if (changed := hook(grad)) is not None:
                grad = conform(changed, grad._data.shape, grad.dtype)
                self.shared.add(storage_of(grad))
        return grad

    def step(self, node: Node, grads: list[Any], needed: list[bool] | None) -> None:
        """`needed` may be None for a planned node whose every edge is."""
        if node.saved is None:
            raise AutogradError(
                f"cannot run backward through the graph a second time: what {node.label} saved at "
                f"{describe(node.site)} was freed by the first; pass retain_graph=True to the first call"
            )
        if node.label in regions.RULES and not refuses_nans and regions.step(self, node, grads):
            return
        if (graph := node.graph) is not None:
            partly = needed if needed and False in needed else None
            if not refuses_nans and (results := graph.backward(node, grads, partly, self.retain)) is not None:
                for number, edge in enumerate(node.edges):
                    if (grad := results[number]) is not None:
                        self.send(edge, grad, node.label)
                return
            for part in graph.expand(node):
                if self.reaching is not None and any(edge and edge[0] in self.reaching for edge in part.edges):
                    self.reaching.add(part)
            needed = self.needed(node)
        assert needed is not None
        results = node.rule(node, grads, needed)
        if refuses_nans and any(g is not None and not g._keys & WRAPPERS and g.isnan().any() for g in results):
            where = f" for the call at {describe(node.site)}" if node.site else ""
            raise AutogradError(f"{node.name()} returned nan values{where}; %%nans or wb.find_nans() shows their cause")
        if node.site is not None and not self.retain:
            node.saved = None
        for edge, grad, wanted in zip(node.edges, results, needed, strict=True):
            if wanted and grad is not None:
                self.send(edge, grad, node.label)
                if node.rule is not apply_partials and node.rule is not passed_on:
                    self.shared.add(storage_of(grad))

    def run(self, roots: Sequence[tuple[Edge, Tensor]], targets: Sequence[Edge] | None) -> dict[Edge, Tensor]:
        """The gradients at the targets, or else at every leaf."""
        wanted: set[Any] = set()
        found: dict[Edge, Tensor] = {}
        order = self.order
        if targets is not None:
            for target, _ in targets:
                wanted.add(target)
            self.reaching = _reaching(roots, wanted)
        for edge, grad in roots:
            self.shared.add(grad._storage or storage_of(grad))
            self.send(edge, grad, "the caller")
        while order:
            node = heappop(order)[1]
            while self.watched and self.watched[-1][1] >= node.number + 1:  # Parts of a node have fractions.
                self.finish_early(self.watched.pop()[0])
            grads = self.pending.pop(node)
            if node.hooks or node in wanted:
                self.own.pop(node, None)
                for output, hooks in node.hooks.items() if node.hooks else ():
                    if grads[output] is not None:
                        grads[output] = self.hooked(grads[output], hooks.values())
                if node in wanted:
                    found.update({(node, output): grad for output, grad in enumerate(grads) if grad is not None})
            if node.graph is not None and self.reaching is None and not events.recorders:
                self.step(node, grads, None)
            elif True not in (needed := self.needed(node)):
                pass
            elif events.recorders:
                site = node.span.site if node.span else node.site
                events.within(kinds.BACKWARD, node.name(), {"forward": node.span}, site, self.step, node, grads, needed)
            else:
                self.step(node, grads, needed)
            if self.own:
                self.own.pop(node, None)
        for leaf, grad in self.leaves.items():
            if targets is None or leaf in wanted:
                found[leaf, 0] = self.hooked(grad, leaf._hooks.values()) if leaf._hooks else grad
        return found

    def finish_early(self, leaf: Tensor) -> None:
        if (grad := self.leaves.pop(leaf, None)) is not None:
            self.accumulate(leaf, self.hooked(grad, (leaf._hooks or {}).values()))

    def accumulate(self, tensor: Tensor, grad: Tensor) -> None:
        if grad._keys & WRAPPERS:
            raise TransformError("backward() cannot fill .grad from inside a transform; use wb.func.grad or vjp")
        if not tensor._keys & AUTOGRAD:  # It was frozen after the forward pass.
            return
        if tensor._grad is None:
            storage = grad._storage or storage_of(grad)
            exclusive = storage not in self.shared and not grad._keys & AUTOGRAD and is_contiguous(grad._data)
            self.shared.add(storage)
            tensor._grad = alias(grad) if exclusive else grad.clone(memory_format=memory_format.contiguous_format)
        elif local.get().record_from:
            update(P.add, (tensor._grad,), tensor._grad, grad)
        else:
            tensor._grad = tensor._grad + grad
        for hook in list((tensor._accumulate_hooks or {}).values()):
            hook(tensor)


def _state_within(state: local.State, create_graph: bool) -> local.State:
    state = state.following(False)
    return state.but(record_from=0 if create_graph else local.NEVER, excluded=state.excluded | AUTOCAST | FUNCTION)


@functools.cache
def _plain_state_within(token: str, create_graph: bool) -> local.State:
    return _state_within(local.state_of(token), create_graph)


def _with_callbacks(state: local.State, function: Any, roots: Any, targets: Any) -> Any:
    local.put(state)
    callbacks: list[Callable[[], None]] = []
    if _callbacks.get(None) is None:
        _callbacks.set(callbacks)  # This context ends with the pass.
    result = function(roots, targets)
    for callback in callbacks:
        callback()
    return result


def _in_backward(create_graph: bool, function: Any, roots: Any, targets: Any) -> Any:
    local.settle()
    token = (state := local.get()).token
    state = _plain_state_within(token, bool(create_graph)) if token else _state_within(state, create_graph)
    if not events.recorders:
        return copy_context().run(_with_callbacks, state, function, roots, targets)
    with events.span(kinds.TRANSFORM, "backward"):
        return copy_context().run(_with_callbacks, state, function, roots, targets)


@ends_at_user_line
def backward(
    tensors: Any,
    grad_tensors: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    inputs: Any = None,
) -> None:
    """Add the gradients of `tensors` to the `.grad` of the leaves they come from, or only of `inputs`."""
    roots = roots_of(listed(tensors), grad_tensors)
    chosen = None if inputs is None else tuple(dict.fromkeys(listed(inputs)))

    def run(roots: list[tuple[Edge, Tensor]], targets: list[Edge] | None) -> None:
        sweep = Pass(create_graph if retain_graph is None else retain_graph)
        if leaves_are_watched and chosen is None:
            sweep.watched = _watched_leaves(edge for edge, _ in roots)
        found = sweep.run(roots, targets)
        for (leaf, _), grad in found.items() if targets is None else ():
            if not leaf._retainer:
                sweep.accumulate(leaf, grad)
        for x, edge in zip(chosen or (), targets, strict=True) if targets else ():
            tensor = x if isinstance(x, Tensor) else stand_in(*edge)
            if edge in found and not tensor._retainer:
                sweep.accumulate(tensor, found[edge])

    _in_backward(create_graph, run, roots, None if chosen is None else targets_of(chosen))


def grad(
    outputs: Any,
    inputs: Any,
    grad_outputs: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    allow_unused: bool | None = False,
    materialize_grads: bool = False,
) -> tuple[Any, ...]:
    """The gradients of `outputs` with respect to `inputs`. No `.grad` changes."""
    roots, targets = roots_of(listed(outputs), grad_outputs), targets_of(wanted := listed(inputs))
    found = _in_backward(create_graph, Pass(create_graph if retain_graph is None else retain_graph).run, roots, targets)
    grads: list[Any] = []
    for edge in targets:
        if (gradient := found.get(edge)) is None and materialize_grads:
            x = wanted[len(grads)] if isinstance(wanted[len(grads)], Tensor) else stand_in(*edge)
            gradient = x.new_zeros(x.shape, requires_grad=create_graph)
        elif gradient is None and not allow_unused:
            raise AutogradError(
                f"input {len(grads)} was not used in the graph; pass allow_unused=True to get None for it"
            )
        grads.append(gradient)
    return tuple(grads)
