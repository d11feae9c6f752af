"""The cache of plans that each operator tries first."""

from __future__ import annotations

import functools
from collections.abc import Callable
from time import perf_counter_ns
from typing import Any, NamedTuple

import numpy as np

from tensor_workbench_kernels.sizes import Derivation

from ..._base import events
from ..._core.primitive import Structured
from ..._core.tensor import Tensor
from ..._dispatch import keys as K
from ..._dispatch import local, schema
from ..._dispatch.operator import Operator
from ..._primitives.formula import Formula
from ..cache.plans import Plans
from ..cache.signatures import Unplannable, argument, call, describing, each, kernel_from
from ..routine.graph import Graph
from ..routine.results import Routine, is_plain_target, tensors_in
from ..routine.tracing import Input, Tracer, stand_in, trace
from ..source import MISS, Source, described, indented
from .lines import may_fail_after_writing
from .listing import Listing

PATIENCE = 6
# A write is traced as a result and then a copy. For large tensors, the operator's own way needs less memory.
_LARGEST_WRITTEN = 1 << 14
_TENSOR = "_data = {1}._data; _k{0} = _data.shape, _data.strides, {1}.dtype, {1}._keys"


class Traced(NamedTuple):
    inputs: list[Input]
    result: Any


def traced(op: Operator, signature: tuple[Any, ...], tracer: Tracer) -> Traced:
    """One call on stand-ins. Their expressions are in terms of `p0`, `p1` and so on, one for each parameter."""
    token, *items = signature
    inputs, before = list[Input](), list[Any]()

    def tensor(form: Any, path: str) -> Tensor:
        inputs.append(Input.of(path, made := stand_in(tracer, form, f"{path}._data")))
        before.append((made._data, made._keys))
        return made

    values = [argument(item, f"p{i}", tensor) for i, item in enumerate(items)]
    result = trace(tracer, local.state_of(token), call, op, op.call, *values)
    for (_, x, _, _), (data, keys) in zip(inputs, before, strict=True):
        if x._data is not data or x._keys != keys or x._grad is not None or vars(x).keys() - {"asked"}:
            raise Unplannable("an operator changes more of its argument than the values")
    for y in tensors_in((result,)):
        while type(y) is Tensor and y._view:
            y = y._view[0]
        for given in inputs if type(y) is Tensor and not y._cut_from_graph else ():
            if y._storage is given.tensor._storage is not None:  # `detach` keeps a conjugate view linked.
                given.tensor.asked = True  # type: ignore[attr-defined]
    return Traced(inputs, result)


def _listed(run: Callable[[Tracer], Any]) -> tuple[Listing, Any]:
    return (listing := Listing()), run(listing)


def _plan(op: Operator, signature: Any, derivation: Derivation | None) -> Callable[..., Any]:
    listing, (inputs, result) = _listed(functools.partial(traced, op, signature))
    source, written = Source(), [given for given in inputs if given.writes]
    if any(given.tensor.asked or given.tensor._edge is not given.edge for given in inputs):
        raise Unplannable("an operator depends on what its argument is a view of")
    is_own = len(written) == 1 and (result is None or result is written[0].tensor)
    if arrays := listing.scatter_in_place() if is_own else None:
        overlaps = source.constant(np.may_share_memory)
        source.lines += [f"if {overlaps}({arrays[0]}, {other}): return MISS" for other in arrays[1:]]
    for given in written:
        if may_fail_after_writing(listing.lines) or (not arrays and given.tensor.numel() > _LARGEST_WRITTEN):
            raise Unplannable("a write is large, or may fail")
        source.lines.append(f"if not {source.constant(is_plain_target)}({given.text}): return MISS")
    routine = Routine(source, inputs, result, mirrors=True)
    routine.run(listing, functools.partial(Graph, choose=_listed, is_compiled=False), derivation)
    source.lines.append(f"return {routine.rebuild(result)}")
    if listing.can_fail:  # The operator itself may have better words for the error.
        uncounted = "".join(f"{given.text}._storage.version -= {given.writes}; " for given in written)
        source.lines[:] = [
            "try:",
            *indented(source.lines),
            f"except (WorkbenchError, IndexError): {uncounted}return MISS",
        ]
    return source.function([f"p{i}" for i in range(len(signature) - 1)])


def _shortcut(op: Operator) -> tuple[list[str], dict[str, Any]]:
    if "::" in op.name or not (op.is_composite or isinstance(op, Formula | Structured)):
        return [], {}
    plans = Plans(functools.partial(_plan, op), PATIENCE, quickly=32, most=1024)
    lines, scope = describing(op, _TENSOR, "_describe({1})")
    scope.update(_known=plans.get, _find=plans.find, _MISS=MISS, _recorders=events.recorders)

    def trying(before: str = "", returned: str = "_result") -> list[str]:
        key, values = f"_key = (_state.token, {each(op, '_k{0}')})", each(op, "{1}")
        run = f"if _plan and {before}(_result := _plan({values})) is not _MISS: return {returned}"
        found = [key, "_plan = _known(_key) or _find(_key)", run]
        # What is no tensor after all, such as a dim, takes the general way.
        return ["try:", *indented(lines or ["pass"]), "except AttributeError: pass", "else:", *indented(found)]

    timed = trying("(_start := _now()) and ", "_result, _key, _described, _plan, _start")
    watched = ["_state = _get()", "if _state.is_plain:", *indented(timed)]
    names = {"_get": local.get, "_now": perf_counter_ns, "_described": described}
    op.planned = functools.cache(lambda: kernel_from(op, watched, scope | names))
    following = f"    elif _state.included & {K.FOLLOW}: return _op.plain[{K.FOLLOW}]({op.schema.passed})"
    return ["if not _recorders:", "    if _state.is_plain:", *indented(indented(trying())), following], scope


schema.shortcut = _shortcut
