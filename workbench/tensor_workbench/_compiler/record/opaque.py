"""Users' operators and collectives as steps of a plan, which calls their kernels as they are.

A plan puts its writes off and may be run again after a failure. A kernel that could tell is not made a step.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tensor_workbench_kernels.layout import Layout

from ..._autograd.modes import no_grad
from ..._base import dtypes
from ..._core.layout import MetaArray
from ..._core.tensor import Tensor, fresh, make
from ..._dispatch import keys as K
from ..._dispatch import local
from ..._dispatch.operator import Kernel, Operator
from ..._ops.random import may_be_counter
from ..._transforms import trees
from .. import tape as T
from ..errors import CompileError
from ..plan.interpreter import laid_out
from .segment import RunNow, Segment, unrecorded

_CARRIER = Layout((), (), np.dtype(bool))


class _Results(np.ndarray):
    """A step has one result, so this carries the kernel's to the steps that hand them on."""

    arrays: list[Any]


def is_collective(name: str) -> bool:
    return name.startswith("distributed.")


def can_be_step(op: Operator, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Whether its results are known before it runs. To change an argument costs a copy, which only MPI outweighs."""
    if K.keys_in((*args, *kwargs.values())) & (K.CUDA | K.META):
        return False
    if is_collective(op.name):
        return bool(op.mutates) and not dict(op.schema.named(args, kwargs)).get("async_op")
    return "::" in op.name and op.latest(K.META) is not None and not op.mutates


def as_step(below: Kernel, kwargs: dict[str, Any], segment: Segment, op: Operator, *args: Any) -> Any:
    if not can_be_step(op, args, kwargs):
        raise RunNow(f"{op.name} has a kernel that the compiler cannot see into")
    if not is_collective(op.name) and any(each.value != each.input for each in segment.inputs.values()):
        raise RunNow(f"{op.name} comes after a write that its kernel might read")
    leaves, rebuild = trees.flatten((args, kwargs))
    places = [i for i, leaf in enumerate(leaves) if isinstance(leaf, Tensor)]
    named = dict(op.schema.named(args, kwargs))
    targets = trees.flatten([named[name] for name in op.mutates])[0]
    written = [next(i for i in places if leaves[i] is target) for target in targets]
    results, rebuild_result = (targets, None) if targets else trees.flatten(_faked(op, leaves, rebuild))
    if not all(isinstance(result, Tensor) for result in results):
        raise RunNow(f"{op.name} gives more than tensors")
    state = local.get().but(included=local.get().included & ~K.RECORD)

    def run(*operands: Any) -> _Results:
        *others, layouts = operands[len(places) :]
        for i, array in zip(places, operands, strict=False):
            others[i] = make(np.array(array, order="C") if i in written else array, dtypes.BY_NUMPY[array.dtype], K.CPU)
        given, keywords = rebuild(others)
        carrier = _Results((), bool)
        if written:
            local.run(state, below, *given, **keywords)
            carrier.arrays = [others[i]._data for i in written]
            return carrier
        try:
            made = trees.flatten(local.run(state, below, *given, **keywords))[0]
            carrier.arrays = [_as_promised(*pair) for pair in zip(made, layouts, strict=True)]
        except Exception as error:  # The call then runs its Python, and any error comes again at its own line.
            raise CompileError(f"its kernel failed, or differs from its Meta kernel ({error})") from None
        return carrier

    layouts = tuple(Layout.dense(x._data.shape, x._data.dtype) if targets else Layout.of(x._data) for x in results)
    refs = [segment.ref(leaves[i]) for i in places]
    operands = (*refs, *[None if isinstance(leaf, Tensor) else leaf for leaf in leaves], layouts)
    carrier = T.whole(segment.append(T.Node(T.CALL, op.name, (_CARRIER,), operands, run, can_fail=True)), _CARRIER)
    values = [segment.append(T.Node(T.CALL, op.name, (x,), (carrier, i), _taken)) for i, x in enumerate(layouts)]
    made = [segment.fresh(*each[:2], each[2].dtype, K.CPU) for each in zip(values, layouts, results, strict=True)]
    if rebuild_result:
        segment.lent += [*refs, *map(T.whole, values, layouts)]
        return rebuild_result(made)
    with no_grad():
        for target, value in zip(targets, made, strict=True):
            target.detach().copy_(value)
    return None


def _faked(op: Operator, leaves: list[Any], rebuild: Callable[[list[Any]], Any]) -> Any:
    def on_meta(x: Tensor) -> Tensor:
        return make(MetaArray(x._data.shape, x._data.dtype, x._data.strides), x.dtype, K.META)

    args, kwargs = rebuild([on_meta(leaf) if isinstance(leaf, Tensor) else leaf for leaf in leaves])
    return unrecorded(op.plain[K.META], *args, **kwargs)


def _as_promised(result: Tensor, layout: Layout) -> Any:
    data = fresh(result)._data
    if result._keys != K.CPU or (data.shape, data.dtype) != (layout.shape, layout.dtype):
        raise ValueError(f"it gave {result.dtype} of shape {list(result.shape)}")
    return data if data.strides == layout.strides else laid_out(data, layout)


def _taken(carrier: _Results, number: int) -> Any:
    return carrier.arrays[number]


def require_safe(tape: T.Tape, assigns: bool) -> None:
    """`assigns` says whether the call also assigns to attributes or items, which a replay does last."""
    failing = [node.name for node in tape.nodes if node.can_fail]
    layouts = [layout for node in tape.nodes for layout in node.results]
    draws = any(may_be_counter(layouts[input]) for input, _ in tape.stores)
    if (assigns or draws) and any("::" in name for name in failing):
        raise RunNow("a kernel of your own might read what the call assigns, or draw from the same generator")
    if (kinds := list(map(is_collective, failing))) != sorted(kinds):
        raise RunNow("an operator that may fail comes after a collective, which cannot be made again")
