"""`wb.compile`: a call replays, is recorded so that later ones can, or runs its Python and is followed."""

from __future__ import annotations

import functools
import itertools
import sys
import types
from collections.abc import Callable
from time import perf_counter_ns
from typing import Any, NamedTuple

from .._base import events, kinds
from .._base.errors import (
    ArgumentError,
    ArgumentTypeError,
    OutOfMemoryError,
    UnsupportedError,
    WorkbenchError,
    user_frames,
)
from .._base.events import recorders
from .._base.location import user_site
from .._dispatch import keys as K
from .._dispatch import local
from .cache.plans import Plans
from .errors import why_it_runs_now
from .follow.follower import Follower
from .follow.segment import planned
from .guards.report import Difference, argument_differences
from .guards.snapshot import Snapshot, nearest
from .history import History, Stats, reason
from .record.call import RecordedCall
from .replay.budget import Outline, outline
from .replay.entries import Entries
from .replay.family import Unready
from .source import MISS

_MOST_FLUSHES = 50
_UNUSED_AFTER = 32  # Calls that missed. An entry that has not replayed by then only slows the rest.
_SHORTEST_REST, _LONGEST_REST = 16, 1024
_CALL, _MOST_SAVED = 4.0, 16  # What following a call costs, in the units of `Follower.credit`.
_MODES = (None, "default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs")
_INSIDE = K.RECORD | K.FOLLOW
_RESTING = reason(
    "its operators ran at once, since fusing so little work would cost more than it saves",
    "give it larger batches, or read values less often",
)
_REPORTED_ONCE = ("transfer", "distributed.")  # A device's errors, and those between ranks.
_SHOWN = "<shown>"  # The keyword under which an observed call brings its event.
_frame = sys._getframe


class _Shown(NamedTuple):
    """An observer's event for a call."""

    data: kinds.Call
    explains: bool  # Whether it wants every miss.


def _describe(
    data: kinds.Call, seen: Outline, flushes: Any, ran: Any, reasons: Any, guards: Any, dynamic: bool | None
) -> kinds.Call:
    """A call that ran its Python. Most are never looked at, so this waits until one is."""
    if "misses" not in data:
        found = [argument_differences(guard.facts, seen, dynamic) for guard in guards]
        closest: list[Difference] = min(found, key=len, default=[])
        data["misses"] = [each.as_data() for each in closest]
    told = [each if len(each) > 2 else (*why_it_runs_now(each[0])[:2], each[1]) for each in flushes]
    by_line = {repr(each): each for each in itertools.starmap(reason, dict.fromkeys(told))}
    data["flushes"] = list(by_line.values())[:_MOST_FLUSHES]
    data["kernels"] = [kernel for plan in ran for kernel in plan.summary]
    data["outcome"], data["rerun_reasons"] = "rerun", reasons
    return data


class Compiled:
    """A function whose work is fused into kernels. It always gives the result that the function itself would."""

    __wrapped__: Callable[..., Any]

    def __init__(self, function: Callable[..., Any], fullgraph: bool, dynamic: bool | None, check: bool) -> None:
        functools.update_wrapper(self, function, updated=())
        self._fullgraph, self._dynamic, self._check = fullgraph, dynamic, check
        self._history = History(name := getattr(function, "__name__", type(function).__name__))
        self._entries = Entries(name, static=dynamic is False)
        self._segments = Plans(functools.partial(planned, name), patience=1, quickly=24, most=512)
        self._was_costly = False  # Whether the last rerun made a plan. A storm of those is worth a walk to explain.
        # Where following does not pay, some calls run eagerly: how many are left, and how many the next time.
        self._rest, self._next_rest, self._balance = 0, _SHORTEST_REST, 0.0
        self._rested: kinds.Call = {}

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        start, shown, unready = perf_counter_ns(), kwargs.pop(_SHOWN, None) if kwargs else None, None
        if recorders and shown is None:
            return self._observed(args, kwargs)
        for entry in self._entries.all:
            if (found := entry.check(args, kwargs)) is not None:
                try:
                    result = entry.replay(found)
                except Unready as signal:
                    unready = signal.with_traceback(None)
                    continue
                except MemoryError as error:
                    raise self._out_of_memory(error) from None
                except WorkbenchError as error:  # Nothing was changed yet, and following raises it at its own line.
                    if error.operator.startswith(_REPORTED_ONCE):
                        raise
                    return self._rerun(args, kwargs, start, shown, may_record=False)
                if result is not MISS:
                    history, caller, data = self._history, _frame(1), entry.data
                    history.replays += 1
                    site = (caller.f_code, caller.f_lasti) if shown is None else shown.data.update(data) or user_site()
                    history.replayed.append((start, perf_counter_ns(), site, data))
                    return result
        if self._rest > 0 and not (shown or unready):
            self._rest -= 1
            result, history, caller = self.__wrapped__(*args, **kwargs), self._history, _frame(1)
            history.reruns += 1
            history.followed.append((start, perf_counter_ns(), (caller.f_code, caller.f_lasti), self._rested))
            return result
        return self._rerun(args, kwargs, start, shown, unready)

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
        if observer is None or local.get().included & _INSIDE:
            return self.__wrapped__(*args, **kwargs)
        if observer.needs_values:
            return observer.run_compiled(self._history.name, self.__wrapped__, args, kwargs)
        with events.span(kinds.CALL, self._history.name, data := kinds.Call(), user_site()):
            return self(*args, **kwargs, **{_SHOWN: _Shown(data, not observer.brief)})

    def _rerun(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], start: int, shown: _Shown | None,
        unready: Unready | None = None, may_record: bool = True,
    ) -> Any:  # fmt: skip
        """Run the Python."""
        if local.get().included & _INSIDE:  # Another compiled function fuses this one's work too.
            return self.__wrapped__(*args, **kwargs)
        entries, history, seen, attempts = self._entries, self._history, outline(args, kwargs), self._segments.attempts
        records = self._check or (may_record and entries.is_worth_recording(seen, history.replays, unready))
        data: kinds.Call = {}
        call: Any = Follower(self._segments, self._fullgraph)
        try:
            if records or self._was_costly or (shown and shown.explains):
                state = Snapshot(self.__wrapped__, args, kwargs)
                data["misses"] = nearest(entries.known(), state, self._dynamic)
                if records and (self._check or not state.reasons):
                    call = RecordedCall(history.name, self._fullgraph, self._check)
                    return entries.record(call, state, unready)
                entries.remember(state, state.reasons if records else None)
                del state
            if unready and unready.plan:  # Later calls will replay, so a plan for following would be wasted.
                call.ran[unready.plan], call.settled = None, False
                return self.__wrapped__(*args, **kwargs)
            return call.call(self.__wrapped__, args, kwargs)
        except BaseException as error:
            data["error"] = events.told(error)
            if isinstance(error, WorkbenchError):
                error.__traceback__ = user_frames(error.__traceback__)
            elif isinstance(error, MemoryError):
                raise self._out_of_memory(error) from None
            raise
        finally:
            reasons = (unready and unready.family.reasons) or (entries.reasons if records else entries.why_it_reruns())
            described = (_describe, data, seen, call.flushes, call.ran, reasons, entries.guards, self._dynamic)
            planned = attempts != self._segments.attempts or bool(unready and unready.plan)
            self._was_costly = not unready and (planned or (records and not reasons))
            if records or shown or planned:
                self._account(_describe(*described[1:]), call.ran, start, shown and shown.data)
            else:
                history.reruns += 1
                history.followed.append((start, perf_counter_ns(), user_site(2), described))
            if not (records or unready):
                self._review(call)

    def _review(self, call: Follower) -> None:
        """After a followed call, stop doing what does not pay."""
        entries = self._entries
        entries.age += 1
        if entries.age == _UNUSED_AFTER and entries.all:
            entries.drop_unused({id(data) for *_, data in self._history.replayed.copy()})
        if not call.settled or self._fullgraph:
            return
        # The balance spans calls, since their sizes may differ. Only so much of it is kept, since programs change.
        self._balance = min(self._balance + call.credit - _CALL, _MOST_SAVED * abs(call.credit))
        if self._balance >= -_MOST_SAVED * _CALL:
            self._next_rest = _SHORTEST_REST if self._balance > 0 else self._next_rest
            return
        self._balance, self._rest, self._next_rest = 0, self._next_rest, min(4 * self._next_rest, _LONGEST_REST)
        self._rested = {
            "outcome": "rerun",
            "rerun_reasons": [*entries.why_it_reruns(), _RESTING],
            "misses": [],
            "kernels": [],
        }

    def _account(self, data: kinds.Call, ran: Any, start: int, shown: kinds.Call | None) -> None:
        # With static sizes each plan counts as compiled afresh, though the machine code is shared.
        static = self._dynamic is False
        sources = {hash((k["source"], static and plan)) for plan in ran for k in plan.summary if k["source"]}
        try:
            self._history.add(data, sources, (start, perf_counter_ns(), user_site()), static)
        finally:
            if shown is not None:
                shown.update(data)


def _compiled_module(module: Any, compiled: Compiled) -> Any:
    """A module of the same class and with the very same attributes, whose calls are compiled."""
    options: dict[str, Any] = {"fullgraph": compiled._fullgraph, "dynamic": compiled._dynamic, "check": compiled._check}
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
