"""Activation checkpointing: trade time for memory by computing saved tensors again in the backward pass."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any

import optree

from .._base.errors import ArgumentError, AutogradError
from .._core.node import Node, Saved
from .._core.tensor import Tensor
from .._dispatch import local
from .._ops.random import default_generator

__all__ = ["checkpoint", "checkpoint_sequential"]
__dir__ = __all__.copy


def _tensors(nest: Any) -> list[Tensor]:
    return [leaf for leaf in optree.tree_leaves(nest) if isinstance(leaf, Tensor)]


def _run(call: Callable[[], Any]) -> tuple[Any, list[Node]]:
    """The result, and in order the nodes that the call made which hold tensors."""
    first = Node("start", list, [], None, []).number
    result = call()
    found: set[Node] = set()
    stack = [tensor.grad_fn for tensor in _tensors(result)]
    while stack:
        node = stack.pop()
        if isinstance(node, Node) and node.number > first and node not in found:
            found.add(node)
            stack += [edge[0] for edge in node.edges if edge]
    return result, sorted((node for node in found if node.site is not None), key=lambda node: node.number)


class _Segment:
    """Stands in for what some nodes saved. When one is needed, a second run makes twins of them all."""

    def __init__(self, call: functools.partial[Any], preserve_rng_state: bool) -> None:
        self.call, self.state = call, local.get()
        # The counter, unlike get_rng_state(), stays a tensor, so that a compiled step can replay.
        self.random = default_generator._counter.clone() if preserve_rng_state else None
        self.inputs = [Saved(tensor) for tensor in _tensors((call.args, call.keywords))]
        self.twins: dict[int, Node] = {}

    def take_over(self, nodes: list[Node]) -> None:
        self.outline = [(node.label, node.specs) for node in nodes]
        for number, node in enumerate(nodes):
            node.rule, node.saved = _ask_twin, (self, number)

    def recompute(self, asker: Node) -> None:
        for saved in self.inputs:
            saved.unpack(asker)
        counter = default_generator._counter
        now = counter.clone()
        try:
            counter.copy_(now if self.random is None else self.random)
            nodes = local.run(self.state, _run, self.call)[1]
        finally:
            counter.copy_(now)
        if [(node.label, node.specs) for node in nodes] != self.outline:
            raise AutogradError("a checkpointed function ran other operators the second time; it must repeat itself")
        self.twins = dict(enumerate(nodes))


def _ask_twin(node: Node, grads: list[Any], needed: list[bool]) -> Any:
    segment, number = node.saved
    if number not in segment.twins:
        segment.recompute(node)
    twin = segment.twins.pop(number)
    return twin.rule(twin, grads, needed)


def checkpoint(
    function: Callable[..., Any], *args: Any, use_reentrant: bool | None = None, preserve_rng_state: bool = True,
    **kwargs: Any,
) -> Any:  # fmt: skip
    """`function(*args, **kwargs)`, keeping only its inputs for the backward pass. `use_reentrant` is a hint."""
    if local.get().record_from == local.NEVER:
        return function(*args, **kwargs)
    segment = _Segment(functools.partial(function, *args, **kwargs), preserve_rng_state)
    result, nodes = _run(segment.call)
    segment.take_over(nodes)
    return result


def checkpoint_sequential(
    functions: Iterable[Callable[[Any], Any]], segments: int, input: Any, use_reentrant: bool | None = None,
    preserve_rng_state: bool = True,
) -> Any:  # fmt: skip
    """Apply layers in order, in `segments` runs, each checkpointed but the last."""
    layers = list(functions)
    if not 0 < segments <= len(layers):
        raise ArgumentError(f"{len(layers)} layers cannot make {segments} segments")
    size = len(layers) // segments
    for start in range(0, size * (segments - 1), size):
        input = checkpoint(_chain, layers[start : start + size], input, preserve_rng_state=preserve_rng_state)
    return _chain(layers[size * (segments - 1) :], input)


def _chain(layers: list[Callable[[Any], Any]], value: Any) -> Any:
    return functools.reduce(lambda x, layer: layer(x), layers, value)
