"""The autograd nodes that a traced call made, as plain data from which they can be made again."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ..._base import dtypes
from ..._base.location import Site
from ..._core.layout import MetaArray
from ..._core.node import Edge, Node
from ..._core.saved import Saved
from ..._core.tensor import Tensor, make, version_of
from ..._dispatch import keys as K
from ..cache.signatures import Form, Unplannable
from .tracing import PLAIN, Input

Link = tuple[int, int]  # A part and one of its outputs. A part below zero is the complement of an outer edge's number.
_SPOILED = -(1 << 40)  # A version that no tensor has.
_OUTSIDE = "its result has a history that leads outside it", "pass in each tensor that needs a gradient"


class Kept(NamedTuple):
    """In a template, where a node has a `Saved`."""

    slot: int
    output: int | None
    spoiled: bool


class Part(NamedTuple):
    label: str
    rule: Callable[..., Any]
    edges: tuple[Link | None, ...]
    saved: Any
    specs: tuple[Any, ...]
    site: Site | bool | None  # True for wherever the whole was called.


class Template(NamedTuple):
    parts: tuple[Part, ...]  # Oldest first.
    slots: tuple[tuple[Form, Link | None], ...]  # Each saved tensor, and its own history.
    outputs: tuple[Link, ...]
    outer: tuple[Any, ...]  # The shape and dtype at each edge that leaves.


def replaced(value: Any, kind: type, replace: Callable[[Any], Any]) -> Any:
    if type(value) is kind:
        return replace(value)
    if type(value) is tuple or type(value) is list:
        return type(value)([replaced(item, kind, replace) for item in value])
    if isinstance(value, Tensor):
        raise Unplannable("a derivative holds a tensor of its own")
    return value


def _spent_copy(node: Node, output: int) -> Edge | None:
    """If each path back from a node meets one that a backward pass has freed, it can only raise, as this copy does."""
    pending, met, site = [node], {node}, None
    while pending:
        step = pending.pop()
        if type(step) is not Node or step.hooks:
            return None
        if step.saved is None:
            site = site or step.site
        else:
            pending += (further := {edge[0] for edge in step.edges if edge} - met)
            met |= further
    if site is None:
        return None
    leaf = make(MetaArray((), dtypes.float32._numpy), dtypes.float32, K.AUTOGRAD | K.META)
    copy = Node(node.label, lambda *_: (), [(leaf, 0)], None, node.specs)
    copy.site, copy.span = site, None
    return copy, output


class Survey:
    """The nodes between a traced call's inputs and its results."""

    def __init__(self, inputs: Sequence[Input], results: list[Tensor]) -> None:
        self.given = {_key(each.edge or (each.tensor, 0)): each for each in inputs}
        edges = dict.fromkeys(tensor._edge for tensor in results if tensor._edge)
        self.spent = {edge: copy for edge in edges if _key(edge) not in self.given and (copy := _spent_copy(*edge))}
        self.outputs: dict[Any, int] = {edge: i for i, edge in enumerate(e for e in edges if e not in self.spent)}
        self.specs = tuple(node.specs[output] for node, output in self.outputs)
        self.parts = self._nodes()
        self._numbers = {node: i for i, node in enumerate(self.parts)}
        # An edge for each use, in the order in which the engine would come to them, so that sums round alike.
        self.outer: list[tuple[str, Any]] = []
        self._links = {node: tuple(map(self._link, node.edges)) for node in reversed(self.parts)}
        self._slots: dict[int, tuple[int, Tensor]] = {}
        self._saved = {node: replaced(node.saved, Saved, self._kept) for node in self.parts}
        self.saved = [tensor for _, tensor in self._slots.values()]

    def _nodes(self) -> list[Node]:
        pending, met = list(self.outputs), set[Node]()
        if any(_key(edge) in self.given for edge in pending):
            raise Unplannable(*_OUTSIDE)
        while pending:
            node, _ = edge = pending.pop()
            if _key(edge) not in self.given and node not in met:
                if type(node) is not Node or node.graph is not None:
                    raise Unplannable(*_OUTSIDE)
                if (
                    node.hooks
                    or type(node.saved) not in (tuple, list, type(None))
                    or not hasattr(node.rule, "__code__")
                ):
                    raise Unplannable("its result's history has hooks, or Python of its own", "")
                met.add(node)
                pending += filter(None, node.edges)
        return sorted(met, key=lambda node: node.number)

    def _link(self, edge: Edge | None) -> Link | None:
        if edge is None or (each := self.given.get(_key(edge))) is None:
            return edge and (self._numbers[edge[0]], edge[1])
        self.outer.append((each.text, (each.tensor._data.shape, each.tensor.dtype)))
        return -len(self.outer), 0

    def _kept(self, saved: Saved) -> Kept:
        tensor = saved.tensor
        if not isinstance(tensor, Tensor) or tensor._keys & ~(PLAIN | K.RECORD | K.STALE_VIEW):
            raise Unplannable("its result's history holds a tensor that is not a plain one", "")
        slot, _ = self._slots.setdefault(id(tensor), (len(self._slots), tensor))
        return Kept(slot, saved.output, saved.version != version_of(tensor))

    def template(self, real: bool, strides: dict[int, Any]) -> Template:
        def inner(edge: Edge | None) -> Link | None:
            return (self._numbers[edge[0]], edge[1]) if edge and edge[0] in self._numbers else None

        parts = [
            Part(n.label, n.rule, self._links[n], self._saved[n], tuple(n.specs), n.site if real else n.site and True)
            for n in self.parts
        ]
        forms = [
            (x._data.shape, strides.get(id(x), x._data.strides), x.dtype, x._keys & K.BACKENDS) for x in self.saved
        ]
        slots = [(form, inner(x._edge)) for form, x in zip(forms, self.saved, strict=True)]
        outputs: Any = tuple(map(inner, self.outputs))
        return Template(tuple(parts), tuple(slots), outputs, tuple(spec for _, spec in self.outer))


def _key(edge: Edge) -> tuple[int, int]:
    return id(edge[0]), edge[1]  # Comparing two leaves would be an operator.


def build(template: Template, outer: Sequence[Any], saved: Callable[[Kept], Saved], site: Any) -> list[Node]:
    nodes: list[Node] = []
    for part in template.parts:
        edges = [link and (outer[~link[0]] if link[0] < 0 else (nodes[link[0]], link[1])) for link in part.edges]
        node = Node(part.label, part.rule, edges, replaced(part.saved, Kept, saved), part.specs)
        node.site = site if part.site is True else part.site  # type: ignore[assignment]
        nodes.append(node)
    return nodes


def saved_as(tensor: Any, kept: Kept, version: int = 0) -> Saved:
    saved = object.__new__(Saved)
    saved.tensor, saved.output, saved.version = tensor, kept.output, _SPOILED if kept.spoiled else version
    return saved
