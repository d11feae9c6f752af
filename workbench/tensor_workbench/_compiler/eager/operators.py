"""The cache of plans that stands before each operator's own kernel."""

from __future__ import annotations

import functools
from collections.abc import Callable
from time import perf_counter_ns
from typing import Any, NamedTuple

from tensor_workbench_kernels.sizes import Derivation

from ..._base import events, kinds
from ..._core.primitive import Structured
from ..._core.tensor import Tensor
from ..._dispatch import keys as K
from ..._dispatch import local
from ..._dispatch import operator as dispatcher
from ..._dispatch.operator import Kernel, Operator
from ..._primitives.formula import Formula
from ..cache.plans import Plans
from ..cache.signatures import Unplannable, argument, call, describe, kernel_from, kernel_source
from ..routine.results import Routine, is_plain_target
from ..routine.tracing import PLAIN, Input, stand_in, trace
from ..source import MISS, Source
from .listing import Listing

PATIENCE = 6
# A write is traced as a result and then a copy. For large tensors, the operator's own way needs less memory.
_LARGEST_WRITTEN = 1 << 14


class Traced(NamedTuple):
    listing: Listing
    inputs: list[Input]
    result: Any


def traced(op: Operator, signature: tuple[Any, ...]) -> Traced:
    """One call on stand-ins. Their expressions are in terms of `p0`, `p1` and so on, one for each parameter."""
    token, *items = signature
    listing, inputs, before = Listing(), list[Input](), list[Any]()

    def tensor(form: Any, path: str) -> Tensor:
        inputs.append(Input.of(path, made := stand_in(listing, form, f"{path}._data")))
        before.append((made._data, made._keys))
        return made

    values = [argument(item, f"p{i}", tensor) for i, item in enumerate(items)]
    result = trace(listing, local.state_of(token), call, op, op.call, *values)
    for (_, x, _, _), (data, keys) in zip(inputs, before, strict=True):
        if x._data is not data or x._keys != keys or x._grad is not None or vars(x).keys() - {"asked"}:
            raise Unplannable("an operator changes more of its argument than the values")
    return Traced(listing, inputs, result)


def _plan(op: Operator, signature: Any, derivation: Derivation | None) -> Callable[..., Any]:
    listing, inputs, result = traced(op, signature)
    source, parameters = Source(), [f"p{i}" for i in range(len(signature) - 1)]
    for each in inputs:
        if each.tensor.asked or each.tensor._edge is not each.edge:  # type: ignore[attr-defined]
            raise Unplannable("an operator depends on what its argument is a view of")
        if each.writes:
            if listing.can_fail or each.tensor.numel() > _LARGEST_WRITTEN:
                raise Unplannable("a write is large, or may fail")
            source.lines.append(f"if not {source.constant(is_plain_target)}({each.text}): return MISS")
    routine = Routine(source, inputs, result)
    routine.run(listing, Listing, derivation)
    source.lines.append(f"return {routine.rebuild(result)}")
    if listing.can_fail:  # The operator itself may have better words for the error.
        source.lines[:] = ["try:", *(f"    {line}" for line in source.lines), "except WorkbenchError: return MISS"]
    return source.function(parameters)


_TENSOR = "_data = {1}._data; k{0} = _data.shape, _data.strides, {1}.dtype, {1}._keys"
_END = """\
_key = (_state().token, {keys})
_plan = _get(_key) or _find(_key)
if _plan is None or (_result := _plan({values})) is _MISS:
    return _below({passed})
return _result"""
# In a profile, a plan is one kernel.
_PROFILED_END = _END.replace("if _plan is None", "_start = _now()\nif _plan is None").replace(
    "return _result", "_ran(_key, _start, ({values}), _result)\nreturn _result"
)


def _described(op: Operator, signature: Any) -> kinds.Kernel:
    return _listed(op, signature).copy()


@functools.lru_cache(1024)
def _listed(op: Operator, signature: Any) -> kinds.Kernel:
    try:
        return traced(op, signature).listing.describe()
    except Exception:  # The operator has been redefined since.
        return {"engine": "plan"}


def _ran(op: Operator, name: str, signature: Any, start: int, args: Any, result: Any) -> None:
    if recorder := events.current():
        recorder.ran_plan(name, start, (_described, op, signature), op, args, result)


def with_plans(op: Operator, keys: int, below: Kernel) -> tuple[Kernel, Callable[[], Kernel]]:
    """A primitive gains only where it has a derivative to record."""
    worthwhile = op.is_composite or (keys & K.AUTOGRAD and isinstance(op, Formula | Structured))
    if keys & ~(PLAIN | K.AUTOCAST) or "::" in op.name or not worthwhile:
        return below, lambda: below
    plans = Plans(functools.partial(_plan, op), PATIENCE, quickly=32, most=1024)

    def kernel(end: str) -> Kernel:
        text, scope = kernel_source(op, "", _TENSOR, "_describe({1})", end)
        scope.update(_state=local.get, _get=plans.get, _find=plans.find, _below=below, _describe=describe, _MISS=MISS)
        scope.update(_now=perf_counter_ns, _ran=functools.partial(_ran, op, op.name.rpartition(".")[2]))
        return kernel_from(text, scope)

    # A device times each of its kernels itself.
    return kernel(_END), lambda: below if keys & K.CUDA else kernel(_PROFILED_END)


dispatcher.shortcut = with_plans
