"""`wb.magic_trace`: profiling with the built-in ring recorder, or with the magic-trace program."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from ..._base import events, kinds
from ..._base.errors import ArgumentError, ArgumentTypeError
from ..._base.location import USER, Site, owner
from ..._traces import formats
from ..._traces.trace import Trace
from .allocations import Allocations
from .native import native_frames
from .python_calls import python_calls
from .ring import Ring
from .triggers import Triggers


@contextmanager
def magic_trace(
    output: str | os.PathLike[str] | None = None,
    *,
    slower_than: float | None = None,
    function: str | Callable[..., Any] | None = None,
    exception: type[BaseException] | tuple[type[BaseException], ...] = (),
    skip: int = 0,
    limit: int = 100_000,
    python: bool = True,
    native: bool = False,
    timeout: float = 60.0,
) -> Iterator[Trace]:
    """Profile the block: `with wb.magic_trace("step.fxt") as t: ...`, then display `t`.

    The recorder keeps the latest `limit` events, until the block ends or a trigger fires: a call `slower_than` so many
    seconds, the return of `function` (with both, a slow call of that function), an `exception` of that type even if it
    is caught, or `wb.mark()`. The first `skip` triggers are passed over. `python=False` leaves out Python's calls and
    lines. `native=True` shows instead what the magic-trace program captures, waiting for it at most `timeout` seconds.
    """
    if output is not None:
        formats.check_destination(output)
    triggers = _triggers(slower_than, function, exception, skip)
    _check("limit", limit, int, 1)
    _check("timeout", timeout, int | float, 0)
    if native and (triggers, limit, python) != (Triggers(), 100_000, True):
        raise ArgumentError("magic_trace(): triggers, limit and python belong to the built-in recorder, not to native")
    if exception and not python:
        raise ArgumentError("magic_trace(): an exception trigger needs Python's calls; leave out python=False")
    trace = Trace(meta={"source": "magic-trace" if native else "the built-in recorder"}, view="profile")
    try:
        with native_frames(trace, timeout) if native else _built_in(trace, Ring(limit, triggers), python):
            yield trace
    except BaseException:
        if output is not None and trace.events:
            trace.save(output)
        raise
    if output is not None:
        trace.save(output)


def mark(label: str = "mark", *, trigger: bool = True) -> None:
    """Put a label on the timeline. As a `trigger`, it makes `wb.magic_trace` keep the moments before it."""
    recorder = events.current()
    if isinstance(recorder, Ring) and trigger:
        recorder.trigger(str(label), f"the mark `{label}` was reached")
    elif recorder is not None:
        recorder.instant(kinds.MARK, str(label))


def _check(name: str, value: Any, kind: Any, least: int) -> None:
    if not isinstance(value, kind) or isinstance(value, bool):
        raise ArgumentTypeError(
            f"magic_trace(): {name} must be {'an int' if kind is int else 'seconds'}, not {value!r}"
        )
    if not least <= value < math.inf:
        raise ArgumentError(f"magic_trace(): {name} must be finite and at least {least}, not {value}")


def _triggers(slower_than: float | None, function: Any, exception: Any, skip: int) -> Triggers:
    _check("skip", skip, int, 0)
    if slower_than is not None:
        _check("slower_than", slower_than, int | float, 0)
    name = getattr(function, "__qualname__", function)
    if function is not None and not (name and isinstance(name, str)):
        raise ArgumentTypeError(f"magic_trace(): function must be a function or its name, not {function!r}")
    for kind in exception if isinstance(exception, tuple) else (exception,):
        if not (isinstance(kind, type) and issubclass(kind, BaseException)):
            raise ArgumentTypeError(f"magic_trace(): exception must be an exception class, not {kind!r}")
    return Triggers(None if slower_than is None else slower_than * 1e9, name, exception, skip, callable(function))


def _raised_at(error: BaseException) -> Site | None:
    """The innermost line of the user's that an exception passed through."""
    site, entry = None, error.__traceback__
    while entry is not None:
        if owner[entry.tb_frame.f_code.co_filename] == USER:
            site = entry.tb_frame.f_code, entry.tb_lasti
        entry = entry.tb_next
    return site


@contextmanager
def _built_in(trace: Trace, ring: Ring, python: bool) -> Iterator[None]:
    allocations, triggers = Allocations(ring), ring.triggers
    ring.watch(allocations)
    ring.sees_plans = True
    with trace.record(ring), ring.timing_collections():
        try:
            with python_calls(ring) if python else nullcontext():
                yield
        except BaseException as error:
            if not isinstance(error, SystemExit) or error.code:
                triggers.skip = 0
                ring.trigger("exception", f"`{type(error).__name__}` was raised", site=_raised_at(error))
            raise
        finally:
            if ring.caught is None and (triggers.watch_spans or triggers.exception):
                trace.meta.setdefault("warnings", []).append("No trigger fired, so this is the whole block.")
            ring.stop()
            allocations.close()
