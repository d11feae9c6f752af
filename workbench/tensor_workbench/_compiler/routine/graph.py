"""One autograd node for all the nodes that a traced call made, with a planned backward pass.

It keeps a template of those nodes, and can put real ones in its own place. That is the general route, for whatever a
plan cannot do: higher derivatives, hooks, a gradient with respect to something inside, or raising an error.
"""

from __future__ import annotations

from collections.abc import Callable
from time import perf_counter_ns
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from tensor_workbench_kernels.sizes import Derivation

from ..._autograd import engine
from ..._base import events, kinds
from ..._base.location import Site
from ..._core.layout import MetaArray
from ..._core.node import Node, backward_name, passed_on
from ..._core.tensor import make, storage_of
from ..._dispatch import keys as K
from ..._dispatch import local
from ..cache.generic import Shared, evaluator
from ..cache.plans import Plans
from ..cache.signatures import Unplannable
from ..source import Source, described, listed
from .results import Routine
from .template import Kept, Part, Template, build, replaced, saved_as
from .tracing import Input, Tracer, stand_in, trace

# For an observer: each is given the whole gradient of each of its node's outputs. A hook would expand the node.
gradient_readers: WeakKeyDictionary[Node, Callable[[list[Any]], None]] = WeakKeyDictionary()


class _Backward(NamedTuple):
    run: Callable[..., Any]
    spent: frozenset[int]  # The parts that it frees, unless the graph is retained.
    kept: frozenset[int]  # The slots that other parts still need.


def _profiled(run: Any, node: Node, grads: list[Any], arrays: Any) -> Any:
    start, results = perf_counter_ns(), run(grads, arrays)
    if (recorder := events.current()) and (own := recorder.innermost()):
        name = node.name() if node.span is None else backward_name(node.span.name.rpartition(".")[2])
        if own.kind == kinds.BACKWARD:
            own.name = name  # The node is named after the last of its parts.
        recorder.ran_plan(name, described, run, start, None, None, grads, results)
    return results


class Graph(Shared):
    """A node with a graph holds `(sizes, arrays, watched, spent)` as what it saved.

    `watched` has `(slot, storage, version, tensor)` for each array that the user can still write to. The tensor is
    there if it is the user's own. `spent` has the parts that an earlier pass freed, or is None.
    """

    def __init__(self, template: Template, derivation: Derivation | None, choose: Any, is_compiled: bool) -> None:
        """`choose(trace)` calls `trace` with a tracer, and gives that tracer and the result."""
        self._template, self._derivation, self._choose, self.is_compiled = template, derivation, choose, is_compiled
        self._evaluator: tuple[list[int], Callable[..., Template]] | None = None
        self.unknowns = tuple(derivation.unknowns) if derivation else ()
        self._plans = Plans(self._plan, patience=1, quickly=16, most=256)

    def template(self, sizes: tuple[Any, ...]) -> Template:
        if self._derivation is None:
            return self._template
        needed, evaluate = self._evaluator = self._evaluator or evaluator(self._derivation, self._template)
        return evaluate(*[sizes[i] for i in needed])

    def backward(self, node: Node, grads: list[Any], needed: list[bool] | None, retain: bool) -> Any:
        """The gradient for each edge, or None if this takes the general route. `needed` is None if all are."""
        sizes, arrays, watched, spent = node.saved
        if spent is not None or (events.recorders and self._must_show_parts(grads)):
            return None
        for slot, storage, version, tensor in watched:
            if storage.version != version or (tensor is not None and tensor._data is not arrays[slot]):
                return None
        is_read = bool(events.recorders) and self.is_compiled and node in gradient_readers
        signature: tuple[Any, ...] = (local.get().token, sizes, needed and tuple(needed), is_read)
        for grad in grads:
            signature += (None if grad is None else ((x := grad._data).shape, x.strides, grad.dtype, grad._keys),)
        plans = self._plans
        if (plan := plans.get(signature) or plans.find(signature)) is None:
            return None
        is_profiled = events.recorders and not self.is_compiled
        try:
            results = _profiled(plan.run, node, grads, arrays) if is_profiled else plan.run(grads, arrays)
        except IndexError:  # A kernel refused a value. The parts have words for that.
            return None
        if is_read:
            results, whole = results[: len(node.edges)], results[len(node.edges) :]
            gradient_readers[node](whole)
        if plan.spent and not retain:
            if len(grads) == 1 and needed is None:
                node.saved = None
            else:
                left = tuple([array if slot in plan.kept else None for slot, array in enumerate(arrays)])
                node.saved = sizes, left, tuple([each for each in watched if each[0] in plan.kept]), plan.spent
        return results

    def only_part(self, node: Node) -> Part | None:
        return self.template(node.saved[0]).parts[0] if len(self._template.parts) == 1 else None

    def _must_show_parts(self, grads: list[Any]) -> bool:
        if (recorder := events.current()) is None or (self.is_compiled and recorder.sees_compiled):
            return False
        may_plan = recorder.sees_plans and all(grad is None or not grad._keys & K.CUDA for grad in grads)
        return recorder.needs_values if self.is_compiled else not may_plan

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
        nodes = build(
            template, node.edges, lambda k: saved_as(tensors[k.slot], k, versions[k.slot]), node.site or _NOWHERE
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

    def _plan(self, signature: Any, derivation: Derivation | None) -> _Backward:
        token, sizes, needed, is_read, *forms = signature
        state, template, source = local.state_of(token), self.template(sizes), Source()
        if state.record_from != local.NEVER or state.included & K.RECORD:
            raise Unplannable("the backward pass is itself recorded")

        def run(tracer: Tracer) -> tuple[list[Input], list[Node], list[Any]]:
            given = {f"g{i}": stand_in(tracer, form, f"g{i}._data") for i, form in enumerate(forms) if form}
            inputs = [Input.of(*pair) for pair in given.items()]
            saved = [stand_in(tracer, form, f"s{slot}") for slot, (form, _) in enumerate(template.slots)]
            outer = [(make(MetaArray(shape, dtype._numpy), dtype, K.META), 0) for shape, dtype in template.outer]
            nodes = build(template, outer, lambda kept: saved_as(saved[kept.slot], kept), _NOWHERE)
            roots = [((nodes[part], k), given[f"g{i}"]) for i, (part, k) in enumerate(template.outputs) if forms[i]]
            targets = needed and [edge for edge, wanted in zip(outer, needed, strict=True) if wanted]
            inner = [(nodes[part], k) for part, k in template.outputs] if is_read else []
            targets = [*(outer if targets is None else targets), *inner] if inner else targets
            found = trace(tracer, state, engine.Pass(retain=False).run, roots, targets)
            if not set(map(storage_of, found.values())).isdisjoint(map(storage_of, saved)):
                raise Unplannable("a gradient is a saved tensor")
            return inputs, nodes, [found.get(edge) for edge in (*outer, *inner)]

        tracer, (inputs, nodes, results) = self._choose(run)
        source.lines += [f"{listed(f'g{i}' for i in range(len(forms)))} = grads"]
        source.lines += [f"{listed(f's{i}' for i in range(len(template.slots)))} = saved"]
        routine = Routine(source, inputs, results)
        routine.run(tracer, None)
        source.lines.append(f"return {listed(map(routine.rebuild, results))}")
        spent = frozenset(i for i, node in enumerate(nodes) if node.saved is None)
        kept: set[int] = set()
        for i, part in enumerate(template.parts):
            replaced(None if i in spent else part.saved, Kept, lambda each: kept.add(each.slot))
        return _Backward(source.function(["grads", "saved"]), spent, frozenset(kept))


_NOWHERE: Site = (passed_on.__code__, 0)
