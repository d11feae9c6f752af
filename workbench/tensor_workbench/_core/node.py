"""The one kind of node in a graph of gradients."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from .._base import events
from .._base.errors import AutogradError
from .._base.hooks import RemovableHandle, add_hook
from .._base.location import Site, describe
from .._dispatch.keys import AUTOGRAD, WRAPPERS
from .tensor import Tensor, alias, version_of

# Where a gradient goes: to an output of a node, or to a leaf tensor.
Edge: TypeAlias = tuple[Any, int]
_numbers = itertools.count()


@functools.lru_cache(maxsize=1024)
def _backward_name(label: str) -> str:
    return "".join(word[:1].upper() + word[1:] for word in label.removeprefix("prim.").split("_")) + "Backward"


class Saved:
    """A tensor kept for the backward pass. An output is kept without its history, which would be a cycle."""

    __slots__ = ("output", "tensor", "version")

    def __init__(self, tensor: Tensor, output: int | None = None) -> None:
        self.tensor = tensor if output is None else alias(tensor)
        self.output = output
        self.version = version_of(tensor)

    def unpack(self, node: Node) -> Tensor:
        tensor = self.tensor
        if version_of(tensor) != self.version:
            raise AutogradError(
                f"a tensor of shape {list(tensor.shape)} that {node.label} saved for the backward pass at "
                f"{describe(node.site)} has since been modified by an inplace operation; "
                "use the out-of-place operator, or write to a .clone()"
            )
        if self.output is None:
            return tensor
        tensor = alias(tensor)
        node.adopt(tensor, self.output)
        return tensor


class Node:
    """One step of a backward pass.

    `rule(node, grads, needed)` maps the gradients of the outputs to one for each edge. `specs` holds each output's
    shape and dtype, to which the engine reduces what arrives.
    """

    __slots__ = ("__weakref__", "edges", "hooks", "label", "number", "rule", "saved", "site", "span", "specs")

    def __init__(
        self, label: str, rule: Callable[..., Sequence[Any]], edges: list[Any], saved: Any, specs: list[Any]
    ) -> None:
        self.label = label
        self.rule = rule
        self.edges = edges
        self.saved = saved
        self.specs = specs
        self.number = next(_numbers)
        self.site: Site | None = None
        self.hooks: Any = None
        self.span: events.Span | None = None
        if events.recorders and (recorder := events.current()):
            self.span = recorder.innermost()

    def adopt(self, tensor: Tensor, output: int = 0) -> None:
        tensor._edge = (self, output)
        if not tensor._keys & WRAPPERS:
            tensor._keys |= AUTOGRAD

    def name(self) -> str:
        return _backward_name(self.label)

    @property
    def next_functions(self) -> tuple[Edge, ...]:
        return tuple(edge or (None, 0) for edge in self.edges)

    def register_prehook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call `hook(grad_outputs)` before this step. What it returns replaces them."""
        return add_hook(self._with_hooks().before, hook)

    def register_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call `hook(grad_inputs, grad_outputs)` after this step. What it returns replaces `grad_inputs`."""
        return add_hook(self._with_hooks().after, hook)

    def _with_hooks(self) -> _HookedRule:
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


def edge_of(tensor: Tensor) -> Edge:
    return tensor._edge or (tensor, 0)
