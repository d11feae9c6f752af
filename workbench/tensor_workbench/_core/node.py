"""The one kind of node in a graph of gradients."""

from __future__ import annotations

import functools
import itertools
import weakref
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from .._base import events
from .._base.hooks import RemovableHandle, add_hook
from .._base.location import Site
from .._dispatch.keys import AUTOGRAD, WRAPPERS
from .tensor import Tensor, fresh

# Where a gradient goes: to an output of a node, or to a leaf tensor.
Edge: TypeAlias = tuple[Any, int]
_numbers = itertools.count()


@functools.lru_cache(maxsize=1024)
def backward_name(label: str) -> str:
    return "".join(word[:1].upper() + word[1:] for word in label.removeprefix("prim.").split("_")) + "Backward"


class Node:
    """One step of a backward pass.

    `rule(node, grads, needed)` maps the gradients of the outputs to one for each edge. `specs` holds each output's
    shape and dtype, to which the engine reduces what arrives. A node with a `graph` has no rule: it stands for all the
    nodes of one planned call, and can be expanded into them.
    """

    __slots__ = (
        "__weakref__",
        "edges",
        "graph",
        "hooks",
        "label",
        "notes",
        "number",
        "rule",
        "saved",
        "site",
        "span",
        "specs",
    )

    def __init__(self, label: str, rule: Any, edges: Any, saved: Any, specs: Any, graph: Any = None) -> None:
        self.label = label
        self.rule = rule
        self.edges = edges
        self.saved = saved
        self.specs = specs
        self.graph = graph
        self.number: float = next(_numbers)
        self.site: Site | None = None
        self.hooks: Any = None
        self.span: events.Span | None = None
        if events.recorders and (recorder := events.sole[0] or events.current()):
            self.span = recorder.innermost()

    def adopt(self, tensor: Tensor, output: int = 0) -> None:
        tensor._edge = (self, output)
        if not tensor._keys & WRAPPERS:
            tensor._keys |= AUTOGRAD

    def name(self) -> str:
        return backward_name(self.label)

    @property
    def next_functions(self) -> tuple[Edge, ...]:
        return tuple(node_of(edge[0]).shown(edge[1]) if edge else (None, 0) for edge in self.edges)

    @property
    def metadata(self) -> dict[Any, Any]:
        self.notes: dict[Any, Any] = getattr(self, "notes", {})
        return self.notes

    def inner(self, output: int) -> Edge:
        """The edge at which all of an output's gradient arrives, that from within this node's graph too."""
        if self.graph is not None:
            self.graph.expand(self)
        return self.edges[output] if self.rule is passed_on else (self, output)

    def shown(self, output: int) -> Edge:
        """What a user sees. A compiled call is one node, but the plans of eager operators must not show."""
        return (self, output) if self.graph is not None and self.graph.is_compiled else self.inner(output)

    def register_prehook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call `hook(grad_outputs)` before this step. What it returns replaces them."""
        return add_hook(self._with_hooks().before, hook)

    def register_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call `hook(grad_inputs, grad_outputs)` after this step. What it returns replaces `grad_inputs`."""
        return add_hook(self._with_hooks().after, hook)

    def _with_hooks(self) -> _HookedRule:
        if self.graph is not None:
            self.graph.expand(self)
        if not isinstance(self.rule, _HookedRule):
            self.rule = _HookedRule(self.rule)
        return self.rule

    def __repr__(self) -> str:
        return f"<{self.name()}>"


class _HookedRule:
    def __init__(self, rule: Callable[..., Sequence[Any]]) -> None:
        self.rule = rule
        self.before: dict[int, Any] = {}
        self.after: dict[int, Any] = {}

    def __call__(self, node: Node, grads: Sequence[Any], needed: list[bool]) -> Sequence[Any]:
        for hook in list(self.before.values()):
            grads = hook(tuple(grads)) or grads
        results = self.rule(node, list(grads), needed)
        for hook in list(self.after.values()):
            results = hook(tuple(results), tuple(grads)) or results
        return results


class CustomNode(Node):
    """The node of an `autograd.Function`, which shows what is kept on its `ctx`."""

    __slots__ = ()

    def __getattr__(self, name: str) -> Any:
        if name not in Node.__slots__ and hasattr(self.saved, "attribute"):
            return self.saved.attribute(self, name)
        raise AttributeError(f"an autograd node has no attribute {name!r}")


def passed_on(node: Node, grads: list[Any], needed: list[bool]) -> list[Any]:
    """The rule of a node that has been expanded."""
    return grads


def edge_of(tensor: Tensor) -> Edge:
    return fresh(tensor)._edge or (tensor, 0)


class AccumulateGrad(Node):
    """Stands for a leaf, its `variable`, where users walk the graph. The engine goes straight to the leaf."""

    def __init__(self, variable: Tensor) -> None:
        super().__init__("accumulate_grad", lambda *_: (), [], (), [(variable._data.shape, variable.dtype)])
        self.variable = variable

    def name(self) -> str:
        return "AccumulateGrad"

    def register_prehook(self, hook: Callable[..., Any]) -> RemovableHandle:
        return self.variable.register_hook(lambda grad: (hook((grad,)) or (grad,))[0])

    def register_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        return self.variable.register_post_accumulate_grad_hook(lambda leaf: hook((), (leaf.grad,)))


_accumulators: weakref.WeakValueDictionary[int, AccumulateGrad] = weakref.WeakValueDictionary()


def node_of(target: Node | Tensor) -> Node:
    """The node at the end of an edge."""
    return target if isinstance(target, Node) else _accumulators.setdefault(id(target), AccumulateGrad(target))
