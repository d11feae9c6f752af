"""`wb.compile`: replay a call whose guards hold; otherwise run its Python under the recorder."""

from __future__ import annotations

import functools
import sys
import types
from collections import OrderedDict, deque
from collections.abc import Callable
from contextvars import Context, copy_context
from time import perf_counter_ns
from typing import Any, NamedTuple

from tensor_workbench_kernels import memory
from tensor_workbench_kernels.locks import process_lock

from .._base import events, kinds
from .._base.errors import (
    ArgumentError,
    ArgumentTypeError,
    OutOfMemoryError,
    UnsupportedError,
    WorkbenchError,
    user_frames,
)
from .._base.events import Data, recorders
from .._base.location import Site, describe, locate, user_site
from .._dispatch import keys as K
from .._dispatch import local
from .guards.replay import MISS, Flushed, NotReplayable, Replay
from .guards.snapshot import nearest, snapshot
from .history import History, Progress, Stats
from .plan.check import run_checked
from .plan.interpreter import run_unfused
from .plan.writer import Plan
from .record.hazards import run_recorded
from .record.recorder import active
from .record.segment import Recorder
from .tape import Tape

_MOST_ENTRIES, _MOST_GUARDS, _MOST_SOURCES, _MOST_FLUSHES = 32, 8, 10_000, 50
_MOST_PLANS, _MOST_NODES = 1024, 500_000
_LARGE_GUARD = 1000
_EAGER_TO_CACHE = 4  # After this many misses in a row, only a state that is seen twice gets an entry.
_MODES = (None, "default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs")
_frame = sys._getframe


class _Plans:
    """The plans of all compiled functions, by tape. The least recently used go first."""

    def __init__(self) -> None:
        self.plans: OrderedDict[Tape, Plan] = OrderedDict()
        self.nodes = 0
        self.lock = process_lock()

    def get(self, tape: Tape, name: str) -> Plan:
        with self.lock:
            if (plan := self.plans.pop(tape, None)) is not None:
                self.plans[tape] = plan
                return plan
        progress = Progress(name)
        try:
            plan = Plan(tape, progress)
        finally:
            progress.close()
        with self.lock:
            self.nodes += len(tape.nodes) * (self.plans.setdefault(tape, plan) is plan)
            while len(self.plans) > _MOST_PLANS or self.nodes > _MOST_NODES:
                self.nodes -= len(self.plans.popitem(last=False)[0].nodes)
        return plan


_plans = _Plans()
_bookkeeping = process_lock()  # For the entries and counts of all compiled functions.


class _Entry(NamedTuple):
    check: Callable[..., Any]
    replay: Callable[..., Any]
    run: Callable[..., Any] | None
    data: Data
    plan: Plan | None
    guard: Any


def _reason(reason: str, fix: str = "", site: Site | None = None) -> Data:
    location = locate(site)
    return {"reason": reason, "fix": fix, "location": location and location._asdict()}


def _is_run_time(miss: Data, dynamic: bool | None) -> bool:
    """Whether what changed is a run-time argument of the kernels: a float or a size."""
    if ".shape[" in miss["source"] or ".stride(" in miss["source"]:
        return dynamic is not False
    try:
        return all(repr(float(text)) == text for text in (miss["old"], miss["new"]))
    except (TypeError, ValueError):
        return False


class _Rerun:
    """One call that runs the user's Python."""

    def __init__(self, owner: Compiled) -> None:
        self.owner = owner
        self.recorder = Recorder(self.execute, owner._fullgraph, owner._check)
        self.plans: dict[Plan, None] = {}
        self.only: Flushed | None = None
        self.changed_state = False

    def execute(self, tape: Tape, arrays: list[Any], numbers: list[Any], sites: list[Site | None]) -> Any:
        try:
            self.recorder.planning = True
            plan = _plans.get(tape, self.owner._history.name)
            self.recorder.planning = False
        except KeyboardInterrupt as interrupt:
            self.recorder.planning, self.recorder.postponed = False, interrupt
            return run_unfused(tape, arrays, numbers)
        self.plans[plan] = None
        try:
            if self.owner._check:
                return run_checked(plan, tape, arrays, numbers)
            outputs = (plan.observed if recorders else plan.run)(*arrays, *numbers)
        except WorkbenchError as error:
            if (node := vars(error).pop("node", None)) is not None and sites[node]:
                error.args = (f"{error.args[0]}, at {describe(sites[node])}",)
            raise
        except MemoryError as error:
            raise self.owner._out_of_memory(error) from None
        self.only = None if self.recorder.flushes else Flushed(tape, plan, arrays, numbers, outputs)
        return outputs

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        outside, context = local.get(), copy_context()
        inside = outside.but(included=outside.included | K.RECORD)
        # In a copy of the context, so that no interrupt can leave recording switched on.
        context.run(active.set, self.recorder)
        context.run(local.put, inside)
        try:
            return context.run(run_recorded, self.owner.__wrapped__, args, kwargs)
        finally:
            try:
                self.recorder.flush()  # Even after an exception: what came before it has happened.
            except KeyboardInterrupt:
                self.recorder.flush()  # In case it came before the flush could make it wait.
                raise
            finally:
                self.recorder.close()
                self.hand_back(context, inside, outside)

    def hand_back(self, context: Context, inside: local.State, outside: local.State) -> None:
        """What the call set for good, such as grad mode or a user's own variable, holds after it."""
        for variable, value in context.items():
            if isinstance(value, local.State):
                if value != inside:
                    self.changed_state = True
                    local.put(value.but(included=outside.included))
            elif variable is not active and variable.get(self) is not value:
                variable.set(value)


class Compiled:
    """A function whose work is fused into kernels. It always gives the result that the function itself would."""

    __wrapped__: Callable[..., Any]

    def __init__(self, function: Callable[..., Any], fullgraph: bool, dynamic: bool | None, check: bool) -> None:
        functools.update_wrapper(self, function, updated=())
        self._fullgraph, self._dynamic, self._check = fullgraph, dynamic, check
        self._history = History(getattr(function, "__name__", type(function).__name__))
        self._entries: tuple[_Entry, ...] = ()  # The most recent first. Replaced whole, so reading needs no lock.
        self._guards: deque[Any] = deque(maxlen=_MOST_GUARDS)
        self._settled: tuple[tuple[Any, list[Data]], ...] = ()  # States known to rerun, which need no new walk.
        self._sources: set[int] = set()
        self._streak = self._replays_then = 0

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        start = perf_counter_ns()
        if recorders:
            return self._observed(args, kwargs)
        for check, replay, run, data, _, _ in self._entries:
            tensors = check(args, kwargs)
            if tensors is not None:
                try:
                    result = replay(tensors, run)
                except MemoryError as error:
                    raise self._out_of_memory(error) from None
                except WorkbenchError:
                    return self._rerun(args, kwargs, start, {}, failed=True)  # Nothing was changed yet.
                if result is not MISS:
                    history, caller = self._history, _frame(1)
                    history.replays += 1
                    history.replayed.append((start, perf_counter_ns(), (caller.f_code, caller.f_lasti), data))
                    return result
        return self._rerun(args, kwargs, start, {})

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> Any:
        name = getattr(self, "__qualname__", "")
        if getattr(sys.modules.get(self.__module__), name, None) is self:
            return name
        return Compiled, (self.__wrapped__, self._fullgraph, self._dynamic, self._check)

    def __repr__(self) -> str:
        return f"<compiled {self._history.name}: {self.stats}>"

    @property
    def stats(self) -> Stats:
        """Counts of calls, replays, reruns, compiles and kernels."""
        return self._history.stats()

    def explain(self) -> Any:
        """The guards view of the latest calls: what each did, what changed when it missed, and its kernels."""
        return self._history.trace()

    def _out_of_memory(self, error: MemoryError) -> OutOfMemoryError:
        """Some of the call's writes may have been made, so it must not be run again."""
        return OutOfMemoryError(f"{self._history.name}: out of memory ({error}); use smaller tensors")

    def _observed(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        observer = events.current()
        if observer is None or observer.needs_values or local.get().included & K.RECORD:
            return self.__wrapped__(*args, **kwargs)
        data: Any = {}
        with events.span(kinds.CALL, self._history.name, data, user_site()):
            start = perf_counter_ns()
            for entry in self._entries:
                if (tensors := entry.check(args, kwargs)) is not None:
                    try:
                        result = entry.replay(tensors, entry.plan and entry.plan.observed)
                    except MemoryError as error:
                        raise self._out_of_memory(error) from None
                    except WorkbenchError:
                        return self._rerun(args, kwargs, start, data, failed=True)
                    if result is not MISS:
                        data.update(entry.data)
                        self._history.replays += 1
                        self._history.replayed.append((start, perf_counter_ns(), user_site(), entry.data))
                        return result
            return self._rerun(args, kwargs, start, data)

    def _rerun(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], start: int, data: Data, failed: bool = False
    ) -> Any:
        if local.get().included & K.RECORD:  # Inside another compiled function, which fuses this one's work too.
            return self.__wrapped__(*args, **kwargs)
        rerun, misses = _Rerun(self), list[Data]()
        rerun.recorder.expects_error = failed
        try:
            for holds, reasons in self._settled:
                if holds(args, kwargs):
                    data["rerun_reasons"] = reasons
                    return rerun.call(args, kwargs)
            state = snapshot(self.__wrapped__, args, kwargs)
            grads = [tensor._grad for tensor in state.tensors]
            with _bookkeeping:
                known = list({id(g): g for g in (*self._guards, *[entry.guard for entry in self._entries])}.values())
            misses = nearest(known, state, self._dynamic)
            for array in state.arrays:
                rerun.recorder.shared.add(array)
            with state.rates_as_tensors():
                result = rerun.call(args, kwargs)
            data["rerun_reasons"] = self._remember(rerun, state, grads, result, bool(known) and not misses)
        except BaseException as error:
            data["error"] = f"{type(error).__name__}: {error}"
            if isinstance(error, WorkbenchError):
                error.__traceback__ = user_frames(error.__traceback__)
            raise
        finally:
            self._account(rerun, misses, start, data)
        return result

    def _remember(self, rerun: _Rerun, state: Any, grads: list[Any], result: Any, seen: bool) -> list[Data]:
        """Add an entry that replays this call, or say why there can be none."""
        reasons, replay = [*state.reasons], None
        try:
            if rerun.recorder.flushes:
                raise NotReplayable(*rerun.recorder.flushes[0])
            if self._check:
                raise NotReplayable("check=True compares every call with eager", "drop check=True once it passes")
            if rerun.changed_state:
                raise NotReplayable("it leaves grad mode or other local state changed", "use a `with` block")
            if not (reasons := reasons or state.changes()):
                replay = Replay(state, grads, rerun.only, result)
        except NotReplayable as refusal:
            reasons.append(_reason(*refusal.args))
        guard = state.guard(replay.written if replay else ())
        reasons = reasons or list(guard.reasons)
        with _bookkeeping:
            self._guards.appendleft(guard)
            replays = self._history.replays
            self._streak, self._replays_then = self._streak + 1 if replays == self._replays_then else 1, replays
            if reasons and seen and not rerun.recorder.expects_error and (holds := state.recognizer()):
                self._settled = ((holds, reasons), *self._settled[: _MOST_GUARDS - 1])
            if replay and not reasons and (seen or self._streak <= _EAGER_TO_CACHE):
                plan = rerun.only.plan if rerun.only else None
                data = {"outcome": "replay", "kernels": plan.summary if plan else []}
                if len(guard.facts) > _LARGE_GUARD:  # Python's compiler needs room, which idle buffers can give.
                    memory.release()
                entry = _Entry(guard.check, replay.function(), plan.run if plan else None, data, plan, guard)
                self._entries = (entry, *self._entries[: _MOST_ENTRIES - 1])
        return reasons

    def _account(self, rerun: _Rerun, misses: list[Data], start: int, data: Data) -> None:
        history = self._history
        kernels = [kernel for plan in rerun.plans for kernel in plan.summary]
        # With static sizes each plan counts as compiled afresh, though the machine code is shared.
        static = self._dynamic is False
        sources = {hash((k.source, static and plan)) for plan in rerun.plans for k in plan.kernels if k.source}
        with _bookkeeping:
            new = sources - self._sources
            if len(self._sources) > _MOST_SOURCES:
                self._sources.clear()
            self._sources |= sources
            compiled = bool(new) or not history.others
            history.kernels += len(new)
            history.compiles += compiled
            history.reruns += not compiled
            flushes = [_reason(*flush) for flush in list(dict.fromkeys(rerun.recorder.flushes))[:_MOST_FLUSHES]]
            data.update(outcome="compile" if compiled else "rerun", misses=misses, flushes=flushes, kernels=kernels)
            history.others.append((start, perf_counter_ns(), user_site(), data))
        if not compiled:  # A function that reruns anyway loses nothing by a miss.
            misses = [] if data.get("rerun_reasons") else [m for m in misses if not _is_run_time(m, self._dynamic)]
        if misses:
            history.note_misses(misses)


def _compiled_module(module: Any, compiled: Compiled) -> Any:
    """A module of the same class and with the very same attributes, whose calls are compiled."""
    options: Data = {"fullgraph": compiled._fullgraph, "dynamic": compiled._dynamic, "check": compiled._check}
    members = {
        "__module__": __name__,
        "__call__": staticmethod(compiled.__call__),
        "__new__": lambda cls, *args, **kwargs: type(module)(*args, **kwargs),
        "__reduce_ex__": lambda self, protocol: (functools.partial(compile, **options), (module,)),
        "__wrapped__": module,
        "_orig_mod": module,
        "stats": property(lambda self: compiled.stats),
        "explain": staticmethod(compiled.explain),
    }
    twin: Any = object.__new__(type(f"Compiled{type(module).__name__}", (type(module),), members))
    object.__setattr__(twin, "__dict__", vars(module))
    return twin


def compile(
    model: Callable[..., Any] | None = None,
    *,
    fullgraph: bool = False,
    dynamic: bool | None = None,
    check: bool = False,
    backend: str = "inductor",
    mode: str | None = None,
    options: dict[str, Any] | None = None,
    disable: bool = False,
) -> Any:
    """Fuse the work of a function or a module into generated kernels. It may be used as a decorator.

    The result always equals the eager one, whatever has been edited since; see its `stats` and `explain()`.
    `fullgraph=True` raises at the first line that needs a value early. `dynamic=False` treats each new size as a
    compilation, and warns of a storm of them. `check=True` compares each call with eager. There is one compiler, so
    `mode` and the names of PyTorch's own backends are hints.
    """
    if backend not in ("inductor", "eager", "aot_eager", "cudagraphs") or options:
        raise UnsupportedError("compile: there is one backend, and it has no options; leave out backend= and options=")
    if mode not in _MODES:
        raise ArgumentError(f"compile: mode must be one of {', '.join(map(repr, _MODES))}, not {mode!r}")
    for name, value in (("fullgraph", fullgraph), ("dynamic", dynamic), ("check", check), ("disable", disable)):
        if not isinstance(value, bool | None):
            raise ArgumentTypeError(f"compile: {name} must be True or False, not {value!r}")
    if model is None:
        return functools.partial(compile, fullgraph=fullgraph, dynamic=dynamic, check=check, disable=disable)
    if not callable(model):
        raise ArgumentTypeError(f"compile takes a function or a module, not {type(model).__name__}")
    if disable:
        return model
    if type(model).__module__ == __name__:
        model = model.__wrapped__  # type: ignore[attr-defined]
    compiled = Compiled(model, fullgraph, dynamic, check)
    return _compiled_module(model, compiled) if hasattr(type(model), "named_parameters") else compiled
