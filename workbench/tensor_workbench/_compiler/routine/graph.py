"""One autograd node for all the nodes that a traced call made, with a planned backward pass.

It keeps a template of those nodes, and can put real ones in its own place. That is the general route, for whatever a
plan cannot do: higher derivatives, hooks, a gradient with respect to something inside, or raising an error.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from time import perf_counter_ns
from typing import Any, NamedTuple

from tensor_workbench_kernels.sizes import Derivation

from ..._autograd import engine
from ..._base import dtypes, events, kinds
from ..._base.location import Site
from ..._core.layout import MetaArray
from ..._core.node import Edge, Node, backward_name, edge_of, passed_on
from ..._core.saved import Saved
from ..._core.tensor import Tensor, make, version_of
from ..._dispatch import keys as K
from ..._dispatch import local
from ..cache.generic import Shared, evaluator
from ..cache.plans import Plans
from ..cache.signatures import Form, Unplannable, form_of
from ..source import Source, listed
from .tracing import PLAIN, Input, Tracer, stand_in, trace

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


def _replaced(value: Any, kind: type, replace: Callable[[Any], Any]) -> Any:
    if type(value) is kind:
        return replace(value)
    if type(value) is tuple or type(value) is list:
        return type(value)([_replaced(item, kind, replace) for item in value])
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
        self._saved = {node: _replaced(node.saved, Saved, self._kept) for node in self.parts}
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

    def template(self, real: bool) -> Template:
        def inner(edge: Edge | None) -> Link | None:
            return (self._numbers[edge[0]], edge[1]) if edge and edge[0] in self._numbers else None

        parts = [
            Part(n.label, n.rule, self._links[n], self._saved[n], tuple(n.specs), n.site if real else n.site and True)
            for n in self.parts
        ]
        slots = [((*form_of(x)[:3], x._keys & K.BACKENDS), inner(x._edge)) for x in self.saved]
        outputs: Any = tuple(map(inner, self.outputs))
        return Template(tuple(parts), tuple(slots), outputs, tuple(spec for _, spec in self.outer))


def _key(edge: Edge) -> tuple[int, int]:
    return id(edge[0]), edge[1]  # Comparing two leaves would be an operator.


def _build(template: Template, outer: Sequence[Any], saved: Callable[[Kept], Saved], site: Any) -> list[Node]:
    nodes: list[Node] = []
    for part in template.parts:
        edges = [link and (outer[~link[0]] if link[0] < 0 else (nodes[link[0]], link[1])) for link in part.edges]
        node = Node(part.label, part.rule, edges, _replaced(part.saved, Kept, saved), part.specs)
        node.site = site if part.site is True else part.site  # type: ignore[assignment]
        nodes.append(node)
    return nodes


def _saved(tensor: Any, kept: Kept, version: int = 0) -> Saved:
    saved = object.__new__(Saved)
    saved.tensor, saved.output, saved.version = tensor, kept.output, _SPOILED if kept.spoiled else version
    return saved


class _Backward(NamedTuple):
    run: Callable[..., Any]
    spent: frozenset[int]  # The parts that it frees, unless the graph is retained.
    kept: frozenset[int]  # The slots that other parts still need.


class Graph(Shared):
    """A node with a graph holds `(sizes, arrays, watched, spent)` as what it saved.

    `watched` has `(slot, storage, version, tensor)` for each array that the user can still write to. The tensor is
    there if it is the user's own. `spent` has the parts that an earlier pass freed, or is None.
    """

    def __init__(self, template: Template, derivation: Derivation | None, tracer: Callable[[], Tracer]) -> None:
        self._template, self._derivation, self._tracer = template, derivation, tracer
        self._evaluate: Callable[..., Template] | None = None
        self.unknowns = tuple(derivation.unknowns) if derivation else ()
        self.is_fused = tracer.is_fused  # type: ignore[attr-defined]
        self._plans = Plans(self._plan, patience=1, quickly=16, most=256)
        self._descriptions: dict[Any, kinds.Kernel] = {}

    def template(self, sizes: tuple[Any, ...]) -> Template:
        if self._derivation is None:
            return self._template
        self._evaluate = self._evaluate or evaluator(self._derivation, self._template)
        return self._evaluate(*sizes)

    def backward(self, node: Node, grads: list[Any], needed: list[bool] | None, retain: bool) -> Any:
        """The gradient for each edge, or None if this takes the general route. `needed` is None if all are."""
        sizes, arrays, watched, spent = node.saved
        if spent is not None or (events.recorders and self._is_observed(grads)):
            return None
        for slot, storage, version, tensor in watched:
            if storage.version != version or (tensor is not None and tensor._data is not arrays[slot]):
                return None
        signature: tuple[Any, ...] = (local.get().token, sizes, needed and tuple(needed))
        for grad in grads:
            signature += (None if grad is None else (grad._data.shape, grad._data.strides, grad.dtype, grad._keys),)
        plans = self._plans
        if (plan := plans.get(signature) or plans.find(signature)) is None:
            return None
        if events.recorders and not self.is_fused and (recorder := events.current()):
            start, results = perf_counter_ns(), plan.run(grads, arrays)
            name = node.name() if node.span is None else backward_name(node.span.name.rpartition(".")[2])
            if (own := recorder.innermost()) and own.kind == kinds.BACKWARD:
                own.name = name  # The node is named after the last of its parts.
            recorder.ran_plan(name, start, (self._described, signature), None, grads, results)
        else:
            results = plan.run(grads, arrays)
        if plan.spent and not retain:
            if len(grads) == 1 and needed is None:
                node.saved = None
            else:
                left = tuple([array if slot in plan.kept else None for slot, array in enumerate(arrays)])
                node.saved = sizes, left, tuple([each for each in watched if each[0] in plan.kept]), plan.spent
        return results

    def _is_observed(self, grads: list[Any]) -> bool:
        if (recorder := events.current()) is None:
            return False
        may_plan = recorder.sees_plans and all(grad is None or not grad._keys & K.CUDA for grad in grads)
        return recorder.needs_values or not (self.is_fused or may_plan)

    def _described(self, signature: Any) -> kinds.Kernel:
        if signature not in self._descriptions:
            if len(self._descriptions) > 256:
                self._descriptions.clear()
            listing: Any = self._tracer()
            with contextlib.suppress(Exception):  # An operator has been redefined since.
                self._plan(signature, None, listing)
            self._descriptions[signature] = listing.describe()
        return self._descriptions[signature].copy()

    def expand(self, node: Node) -> list[Node]:
        """Make the real nodes. The node itself then only passes its gradients on to them."""
        sizes, arrays, watched, spent = node.saved or ((), None, (), None)
        if arrays is None:  # Freed, so it can only raise.
            node.graph = None
            return []
        template = self.template(sizes)
        tensors = [make(array, form[2], form[3]) for array, (form, _) in zip(arrays, template.slots, strict=True)]
        own, versions = list(tensors), [0] * len(tensors)
        for slot, storage, version, tensor in watched:
            tensors[slot]._storage, versions[slot] = storage, version
            tensors[slot] = tensors[slot] if tensor is None else tensor
        nodes = _build(
            template, node.edges, lambda k: _saved(tensors[k.slot], k, versions[k.slot]), node.site or _NOWHERE
        )
        for tensor, (_, link) in zip(own, template.slots, strict=True):
            if link is not None:
                nodes[link[0]].adopt(tensor, link[1])
        for i, part in enumerate(nodes):
            part.number, part.span = node.number - 1 + (i + 1) / (len(nodes) + 1), node.span
            part.saved = None if spent and i in spent else part.saved
        node.edges = [(nodes[part], output) for part, output in template.outputs]
        node.rule, node.saved, node.site, node.graph = passed_on, (), None, None
        return nodes

    def _plan(self, signature: Any, derivation: Derivation | None, tracer: Tracer | None = None) -> _Backward:
        from .results import Routine

        token, sizes, needed, *forms = signature
        state, template, source = local.state_of(token), self.template(sizes), Source()
        tracer = tracer or self._tracer()
        if state.record_from != local.NEVER or state.included & K.RECORD:
            raise Unplannable("the backward pass is itself recorded")
        given = {f"g{i}": stand_in(tracer, form, f"g{i}._data") for i, form in enumerate(forms) if form}
        inputs = [Input.of(*pair) for pair in given.items()]
        tensors = [stand_in(tracer, form, f"s{slot}") for slot, (form, _) in enumerate(template.slots)]
        leaves = [make(MetaArray(shape, dtype._numpy), dtype, K.AUTOGRAD | K.META) for shape, dtype in template.outer]
        outer = [edge_of(leaf) for leaf in leaves]
        nodes = _build(template, outer, lambda kept: _saved(tensors[kept.slot], kept), _NOWHERE)
        roots = [((nodes[part], k), given[f"g{i}"]) for i, (part, k) in enumerate(template.outputs) if forms[i]]
        targets = needed and [edge for edge, wanted in zip(outer, needed, strict=True) if wanted]
        found = trace(tracer, state, engine.Pass(retain=False).run, roots, targets)
        results = [found.get(edge) for edge in outer]
        del found
        if any(x is not None and x._storage is y._storage is not None for x in results for y in tensors if y._storage):
            raise Unplannable("a gradient is a saved tensor")
        source.lines += [f"{listed(f'g{i}' for i in range(len(forms)))} = grads"]
        source.lines += [f"{listed(f's{i}' for i in range(len(tensors)))} = saved"] * bool(tensors)
        routine = Routine(source, inputs, results)
        routine.run(tracer, self._tracer)
        source.lines.append(f"return {listed(map(routine.rebuild, results))}")
        spent = frozenset(i for i, node in enumerate(nodes) if node.saved is None)
        kept: set[int] = set()
        for i, part in enumerate(template.parts):
            _replaced(None if i in spent else part.saved, Kept, lambda each: kept.add(each.slot))
        return _Backward(source.function(["grads", "saved"]), spent, frozenset(kept))


_NOWHERE: Site = (passed_on.__code__, 0)
