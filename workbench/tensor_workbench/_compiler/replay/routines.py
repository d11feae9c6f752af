"""The generated function of a replay, and the one that repeats a recorded call exactly."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tensor_workbench_kernels.sizes import Derivation

from ..._core.tensor import Tensor, version_of
from .. import tape as T
from ..cache.signatures import Unplannable
from ..plan.orders import with_unseen
from ..plan.plans import Plan, plan_for
from ..record.call import Flushed
from ..record.fusing import compiled_graph
from ..routine.results import Routine
from ..routine.tracing import Input
from ..source import Source, listed


def conclude(
    source: Source, inputs: Sequence[Input], grads: Sequence[Any], tracer: Any, result: Any,
    is_older: Callable[[Any], bool], stores: Sequence[tuple[str, Any]] = (), derivation: Derivation | None = None,
) -> None:  # fmt: skip
    """Write all that a traced call did. `grads` are as they were before it, and `stores` are its other assignments."""
    changed = [each for each, grad in zip(inputs, grads, strict=True) if each.tensor._grad is not grad]
    stores = [*stores, *[(f"{each.text}._grad", each.tensor._grad) for each in changed]]
    routine = Routine(source, inputs, (result, [value for _, value in stores]))
    routine.run(tracer, compiled_graph, derivation)
    assignments = [f"{target} = {routine.rebuild(value, is_older)}" for target, value in stores]
    source.lines += [*assignments, f"return {routine.rebuild(result, is_older)}"]


class Exact:
    """Its function takes the tensors that the guards found, and gives the result or `MISS`.

    To its routine it is a tracer whose work is done already.
    """

    is_real = True
    plan: Plan | None = None

    def __init__(self, snapshot: Any, grads: list[Any], segment: Flushed | None, result: Any) -> None:
        tensors, source = snapshot.tensors, Source()
        source.lines.append(f"{listed(f't{i}' for i in range(len(tensors)))} = tensors")
        self._segment, self._holders = segment, dict[int, list[int]]()  # Which tensors have each array, by its id.
        for i, tensor in enumerate(tensors):
            first, *_ = sharing = self._holders.setdefault(id(tensor._data), [i])
            if first != i:
                sharing.append(i)
                source.lines.append(f"if t{i}._data is not t{first}._data: return MISS")
        self.written = self._written(segment) if segment else []
        read = set(map(id, segment.arrays if segment else ()))
        self.unread = [i for i, tensor in enumerate(tensors) if id(tensor._data) not in read]
        inputs = [Input(f"t{i}", x, x._edge, version_of(x) - (i in self.written)) for i, x in enumerate(tensors)]
        conclude(source, inputs, grads, self, result, snapshot.holds)
        self.function: Callable[[], Callable[..., Any]] = lambda: source.function(["tensors"])
        del self._segment

    def _written(self, segment: Flushed) -> list[int]:
        values, count = [], 0
        for node in segment.tape.nodes:
            values += [count] * (node.kind == T.INPUT)
            count += len(node.results)
        inputs = dict(zip(values, segment.arrays, strict=True))
        arrays = [id(inputs[input]) for input, _ in segment.tape.stores]
        if not self._holders.keys() >= set(arrays):
            raise Unplannable("it writes to a tensor that its guards cannot reach", "pass that tensor in")
        # What aliases a constant, such as a tensor that an operator keeps, could be written to by whoever got it.
        foreign = {value for value, array in inputs.items() if id(array) not in self._holders}
        makers = [node for node in segment.tape.nodes for _ in node.results]
        foreign |= {
            i for i, node in enumerate(makers) if node.name == "reinterpret" and node.operands[0].value in foreign
        }
        self._aliased = {
            id(x) for x, ref in zip(segment.outputs, segment.tape.outputs, strict=True) if ref.value in foreign
        }
        return [i for array in arrays for i in self._holders[array]]

    def write(self, source: Source, kept: list[Tensor], unseen: dict[int, Any]) -> Callable[[Tensor], str]:
        names = {array: f"t{first}._data" for array, (first, *_) in self._holders.items()}
        if (segment := self._segment) is not None:
            arrays = [names.get(id(array)) or source.constant(array) for array in segment.arrays]
            places = {id(array): i for i, array in enumerate(segment.outputs)}
            numbers = {id(tensor): places[id(tensor._data)] for tensor in kept if id(tensor._data) in places}
            tape = with_unseen(segment.tape, numbers, unseen)
            self.plan = segment.plan if tape is segment.tape else plan_for(tape, "the replay")
            self.plan.call_from(source, [*arrays, *map(source.constant, segment.numbers)])
            names |= {id(array): f"o{i}" for i, array in enumerate(segment.outputs) if id(array) not in self._aliased}
        if not all(id(tensor._data) in names for tensor in kept):
            raise Unplannable("it returns a tensor that the compiler did not make", "return a .clone() of it")
        return lambda tensor: names[id(tensor._data)]
