"""One followed call, and the Follow key, which notes each operator in that call's segment."""

from __future__ import annotations

import functools
import threading
import weakref
from typing import Any

from ..._base.location import Site, describe, user_site
from ..._core.tensor import Tensor
from ..._dispatch import keys as K
from ..._dispatch import local
from ..._dispatch.operator import Kernel, Operator, register_fallback
from ..cache.plans import Plans
from ..cache.signatures import describing, each, kernel_from, takes_one
from ..errors import CompileError, GraphBreakError, why_it_runs_now
from ..interrupts import Shield
from ..plan.plans import Plan
from ..routine.results import is_plain_target, tensors_in
from ..source import MISS, indented, listed
from .segment import FLUSH, LONGEST, NAMES, NEW_SIZES, UNPLANNED_STEP, Segment, run_unplanned
from .steps import Pending, Result, Step, step

_DETOUR, _MOST_DEBT, _MOST_FLUSHES = 2.0, 200.0, 50


class _Thread(threading.local):
    segment: Segment | None = None


_thread = _Thread()


class Follower:
    """`credit` is what deferring has gained so far. A call that falls far behind runs the rest eagerly."""

    __slots__ = ("credit", "flushes", "fullgraph", "plans", "ran", "segment", "settled")

    def __init__(self, plans: Plans, fullgraph: bool) -> None:
        self.plans, self.fullgraph = plans, fullgraph
        self.credit = 0.0
        self.settled = True  # Whether every segment had its plan already.
        self.flushes: list[tuple[Operator | str, Site | None]] = []
        self.ran: dict[Plan, None] = {}
        self.segment: Segment | None = None

    def call(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        outer = _thread.segment
        try:
            _thread.segment = self.segment = Segment(self)
            local.put(local.get().following(True))
            return function(*args, **kwargs)
        finally:
            try:
                self.flush()  # Even after an exception: what came before it has happened.
            except KeyboardInterrupt:
                self.flush()
                raise
            finally:
                _thread.segment, self.segment = outer, None
                local.put(local.get().following(False))

    def interrupt(self, cause: Operator | str) -> None:
        """Flush before the call has ended, because of an operator that cannot wait."""
        if len(self.flushes) < _MOST_FLUSHES or self.fullgraph:
            self.flushes.append((cause, site := user_site(3)))
            if self.fullgraph and (found := why_it_runs_now(cause))[2]:
                raise GraphBreakError.at(*found[:2], describe(site))
        self.credit -= _DETOUR
        self.flush()
        if self.credit < -_MOST_DEBT and self.settled and not self.fullgraph and _thread.segment is self.segment:
            _thread.segment = self.segment = None

    def flush(self) -> None:
        segment = self.segment
        if segment is None or not (segment.calls or segment.inputs):
            return
        is_own = _thread.segment is segment
        try:
            if is_own:
                _thread.segment = None  # Whatever runs meanwhile, such as a finaliser, does not join it.
            if segment.calls:
                self._run(segment)
        finally:
            if not segment.calls:
                segment.inputs.clear()
            if is_own:
                _thread.segment = segment

    def _run(self, segment: Segment) -> None:
        holders = [tensor for holder in segment.holders if (tensor := holder()) is not None and tensor._keys & K.FOLLOW]
        signature = (
            tuple(segment.calls),
            tuple([x[0] for x in segment.inputs.values()]),
            tuple([x._data.name for x in holders]),
        )
        if not (planned := self.plans.get(signature)):
            known = self.plans.attempts
            try:
                planned = local.run(local.get().following(False), self.plans.find, signature)
            except KeyboardInterrupt:
                Shield().run(self._execute, segment, None, holders)
                raise
            self.settled &= self.plans.attempts == known
            self.credit -= NEW_SIZES * len(planned.plan.kernels) if planned else 0
        if segment.writes:
            Shield().run(self._execute, segment, planned, holders)
        else:
            self._execute(segment, planned, holders)

    def _execute(self, segment: Segment, planned: Any, holders: list[Tensor]) -> None:
        try:
            if planned is not None and planned.run(segment.inputs.values(), holders) is not MISS:
                self.ran[planned.plan] = None
                self.credit += planned.gain
            else:
                self.credit -= len(segment.holders) * UNPLANNED_STEP + FLUSH
                run_unplanned(segment, holders)
        except BaseException as error:
            if segment.writes or not isinstance(error, KeyboardInterrupt):  # Otherwise it can simply run again.
                failed = Segment(None)
                failed.failure = f"{type(error).__name__}: {error}"
                for tensor in holders:
                    if type(tensor._data) is Pending:
                        tensor._data.segment = failed
                segment.calls, segment.holders, segment.writes = [], [], False
            raise
        segment.calls, segment.holders, segment.writes = [], [], False


def settle(tensor: Tensor | None = None) -> None:
    """Compute what this thread's call owes, and what any other owes for this tensor."""
    if (segment := _thread.segment) is not None:
        segment.follower.flush()
    if tensor is not None and type(data := tensor._data) is Pending:
        if data.segment.follower is not None:
            data.segment.follower.flush()
        if type(data := tensor._data) is Pending:
            raise CompileError.for_lost_values(data.segment.failure or "it was interrupted")


def _pending(segment: Segment, result: Result, name: str) -> Tensor:
    data, tensor = _new(Pending), _new(Tensor)
    data.result, data.name, data.segment = result, name, segment
    tensor._data, tensor.dtype, tensor._keys = data, result[0][2], result[0][3] | K.FOLLOW
    tensor._edge = tensor._grad = tensor._storage = tensor._view = tensor._wrapped = None
    segment.holders.append(_reference(tensor))
    return tensor


_new, _reference = object.__new__, weakref.ref


def _note(segment: Segment, found: Step, values: tuple[Any, ...]) -> Any:
    """Any step. The kernels have the commonest kind written out."""
    tensors = tensors_in(values)
    for i in found.owned:
        if type(data := tensors[i]._data) is not Pending or not data.result.own:
            return MISS
    for i in found.written:
        if i >= 0 and not is_plain_target(tensors[i]):
            return MISS
    name = NAMES[len(segment.calls)]
    if found.is_noted:
        segment.writes |= bool(found.written)
        segment.calls += (found.call, *[segment.admit(tensor)[1] for tensor in tensors])
    results = found.results
    if type(results) is not tuple:
        return (
            results
            if results is None
            else tensors[results]
            if type(results) is int
            else _pending(segment, results, name)
        )
    return results[0](
        [
            part if part is None else tensors[part] if type(part) is int else _pending(segment, part, f"{name}.{i}")
            for i, part in enumerate(results[1:])
        ]
    )


def _at_once(op: Operator, /, *args: Any, **kwargs: Any) -> Any:
    state = local.get()
    if (segment := _thread.segment) is not None:
        segment.follower.interrupt(op)
    for tensor in tensors_in((args, kwargs) if kwargs else args):
        if tensor._keys & K.FOLLOW:
            settle(tensor)
    if segment is None and state.included & K.FOLLOW:
        local.put(state.following(False))  # The call has stopped following, or this is a task that outlived it.
        return op.call(*args, **kwargs)
    return local.run(state.following(False), op.call, *args, **kwargs)


_TENSOR = """\
_data = {1}._data
if _type(_data) is _Pending and _data.segment is _segment: _k{0} = _data.result[0]; _v{0} = _data.name
else: _k{0}, _v{0}, _ = _segment.admit({1})"""
_KERNEL = """\
_segment = _thread.segment
if _segment is None:
    return _at_once({passed})
_calls = _segment.calls
if (_place := _len(_calls)) > {longest}:
    _segment.follower.flush()
    _calls, _place = _segment.calls, 0
{unnamed} = None
try:
{describing}
except AttributeError:
    return _at_once({passed})
_key = (_get().token, {keys})
_step = _known(_key) or _find(_key)
if _type(_step) is _Step:
    if (_result := _step[1]) is not None:
        _calls += (_step[0], {names})
        return _pending(_segment, _result, _NAMES[_place])
    if (_result := _note(_segment, _step, ({values}))) is not _MISS:
        return _result
return _at_once({passed})"""
_steps: weakref.WeakKeyDictionary[Operator, Plans] = weakref.WeakKeyDictionary()


def _follow(op: Operator, below: Kernel) -> Kernel:
    if "::" in op.name and op.is_composite:
        return below  # The user's Python, whose operators are followed like any others.
    at_once = functools.partial(_at_once, op)
    if "::" in op.name or op.name in ("prim.read", "prim.nonzero"):
        return at_once
    plans = _steps.setdefault(op, Plans(functools.partial(step, op), patience=1, quickly=64, most=1024))
    lines, scope = describing(op, _TENSOR, "_describe({1}, _segment.form)")
    scope.update(_get=local.get, _known=plans.get, _find=plans.find, _MISS=MISS, _NAMES=NAMES, _len=len)
    scope.update(_thread=_thread, _at_once=at_once, _pending=_pending, _note=_note, _Pending=Pending, _Step=Step)
    names = [f"_v{i}" for i, parameter in enumerate(op.schema.parameters) if takes_one(parameter)]
    text = _KERNEL.format(
        describing="\n".join(indented(lines or ["pass"])), unnamed=" = ".join(names or "_"), names=listed(names)[1:-1],
        keys=each(op, "_k{0}"), values=each(op, "{1}"), passed=op.schema.passed, longest=LONGEST,
    )  # fmt: skip
    return kernel_from(op, text.splitlines(), scope)


register_fallback(K.FOLLOW, _follow, "noted, to be fused with its neighbours")
local.settle = settle
