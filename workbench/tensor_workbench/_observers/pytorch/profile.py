"""torch.profiler's events, nested with the lines, functions and modules that the ring recorded.

torch.profiler distorts least, but keeps everything until it stops. So a long run passes on to the dispatch mode.
"""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import torch

from ..._base import kinds
from ..._base.events import BLOCKS, D, Span
from ..._base.kinds import Kind
from ..._base.totals import OURS
from ..._traces.heap import collector_paused
from ..profiler.ring import Ring
from ..profiler.triggers import Triggers
from . import operators
from .device import fields
from .hooks import Session, hook, never_compile, patched

_NODE = "autograd::engine::evaluate_function: "
_PREPARE = "torch.autograd.profiler._prepare_profiler"
_HAND_OVER_AT = 5000  # Spans of ours. PyTorch has up to fifty for each.
_DEVICE_WAITS = ("cudaStreamSynchronize", "cudaDeviceSynchronize", "cudaEventSynchronize")


@cache
def _is_kernel(name: str) -> bool:
    """An operator that is neither a view nor written with others spends its own time in its kernel."""
    packet: Any = getattr(torch.ops.aten, name.removeprefix("aten::"), None)
    if not hasattr(packet, "overloads"):
        return False
    overloads = [getattr(packet, overload) for overload in packet.overloads()]
    known = [op for op in overloads if torch._C._dispatch_has_kernel(op.name())]
    composite = all(op.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd) for op in known)
    return not (composite or any(op.is_view for op in known) or "empty" in name)


def _span(kind: Kind[D], name: str, start: int, end: int, data: D) -> Span[D]:
    span: Span[Any] = Span()
    span.kind, span.name, span.start_ns, span.end_ns, span.data = kind, name, start, end, data
    span.parent, span.site, span.layer, span.lane, span.thread, span.number = None, None, None, None, 0, -1
    span.expanded()["library"] = "torch"
    return span


def _spans(found: list[Any], offset: int) -> list[Span]:
    spans: list[Span] = []
    totals: dict[str, int] = {}
    made_by: dict[int, Span] = {}
    on_the_clock = {threading.get_native_id()}
    timed = [(event.start_ns() - offset, -event.duration_ns(), i) for i, event in enumerate(found)]
    for start, length, i in sorted(timed):
        event, end = found[i], start - length
        name, device, thread = event.name(), event.device_type().name.lower(), event.device_resource_id()
        span: Span
        if name == "[memory]":
            nbytes = event.nbytes()
            totals[device] = max(totals.get(device, 0) + nbytes, 0)
            memory: kinds.Alloc = {"bytes": abs(nbytes), "total": totals[device], "device": f"torch {device}"}
            span = _span(kinds.ALLOC, "alloc" if nbytes > 0 else "free", start, start, memory)
        elif event.is_user_annotation():
            span = _span(kinds.SPAN, name, start, end, {"block": True, "lane": BLOCKS})
        elif device != "cpu":
            span = _span(kinds.KERNEL, name, start, end, {"engine": device, "lane": f"stream {thread}"})
        elif name.startswith(_NODE):
            on_the_clock.add(thread)  # A device's backward pass has a thread of its own, for which the caller waits.
            name = name.removeprefix(_NODE).rpartition("::")[2]
            span = _span(kinds.BACKWARD, name, start, end, {"forward": made_by.get(event.sequence_nr())})
        elif spans and spans[-1].kind == kinds.BACKWARD and name.endswith(spans[-1].name):
            continue
        elif name in _DEVICE_WAITS:
            span = _span(kinds.DEVICE, name, start, end, {"waits": True})
        else:
            if not name.startswith("aten::"):
                span = _span(kinds.PYTHON, name, start, end, {})
            elif _is_kernel(name):
                span = _span(kinds.KERNEL, name, start, end, {"engine": "aten"})
            else:
                span = _span(kinds.OP, name, start, end, {})
            if event.sequence_nr() >= 0 and not event.fwd_thread_id():
                made_by[event.sequence_nr()] = span  # The last to see a number is the one that used it.
        if span.kind in (kinds.KERNEL, kinds.DEVICE, kinds.PYTHON):
            span.expanded().update(fields(event, name, device != "cpu"))
        if thread not in on_the_clock and "lane" not in span.expanded() and span.kind != kinds.ALLOC:
            span.lane = f"PyTorch thread {thread}"
        spans.append(span)
    return spans


def _nest(theirs: list[Span]) -> None:
    stacks: dict[str | None, list[Span]] = {}
    for span in theirs:
        stack = stacks.setdefault(span.lane, [])
        while stack and stack[-1].end_ns < max(span.end_ns, span.start_ns + 1):
            stack.pop()
        span.parent = stack[-1] if stack else None
        stack.append(span)


def _containers(spans: list[Span], others: list[Span], now: int) -> Iterator[tuple[Span, Span]]:
    """Spans with the innermost of `others` that is longer and holds their middle, since the clocks differ a little."""
    waiting, running = sorted(others, key=lambda other: other.start_ns)[::-1], list[Span]()
    for span in sorted(spans, key=lambda span: span.start_ns + (span.end_ns or now)):
        length = (span.end_ns or now) - span.start_ns
        middle = span.start_ns + length // 2
        while waiting and waiting[-1].start_ns <= middle:
            running.append(waiting.pop())
        while running and 0 < running[-1].end_ns < middle:
            running.pop()
        other = running[-1] if running else None
        while other is not None and ((end := other.end_ns or now) < middle or end - other.start_ns <= length):
            other = other.parent
        if other is not None:
            yield span, other


def _merged(ours: list[Span], theirs: list[Span], now: int) -> list[Span]:
    """Both in order of time, each inside the shortest span of either that holds it, and in that one's place."""

    def length(span: Span) -> int:
        return (span.end_ns or now) - span.start_ns

    in_threads = [span for span in theirs if "lane" not in span.expanded()]
    _nest(in_threads)
    our_main = [span for span in ours if span.lane is None and span.kind != kinds.SPAN]
    their_main = [span for span in in_threads if span.lane is None]
    adopted = [
        *_containers(their_main, our_main, now),
        *_containers([s for s in our_main if s.end_ns], their_main, now),
    ]
    for span, other in adopted:
        if span.parent is None or length(other) < length(span.parent):
            span.parent = other
    for span in theirs:
        forward = span.expanded().get("forward")
        if place := forward if forward and forward.site else span.parent:
            span.site, span.layer = place.site, place.layer
    for span in our_main:  # Python that a backward node calls.
        span.layer = span.layer or (span.parent and span.parent.layer)
    return sorted(ours + theirs, key=lambda span: span.start_ns)


def _state() -> tuple[Any, ...]:
    """What must be as it was when the block began, or whatever changed it would take the mode away as it ends."""
    keys = torch._C._dispatch_tls_local_include_set(), torch._C._dispatch_tls_local_exclude_set()
    return *map(repr, keys), torch._C._len_torch_dispatch_stack(), torch._C._current_graph_task_id()


@contextmanager
def observe(session: Session) -> Iterator[None]:
    ring = session.recorder
    never_compile(Ring.timing_collections)  # Its callback may run in the middle of anything.
    if not isinstance(ring, Ring) or ring.triggers != Triggers() or hook("torch.autograd._profiler_enabled")():
        with operators.observe(session):  # Only one profiler can run.
            yield
        return
    for needed in ("_dispatch_has_kernel", "_autograd._KinetoEvent.is_user_annotation", "_current_graph_task_id"):
        hook(f"torch._C.{needed}")
    profiler = torch.autograd.profiler.profile(
        use_kineto=True, profile_memory=True, use_device="cuda" if torch.cuda.is_initialized() else None
    )
    prepare, running, state = hook(_PREPARE), [profiler], _state()

    @collector_paused()
    def stop() -> None:
        if not running:
            return
        ours, now = ring.window()
        running.pop().__exit__(None, None, None)
        first = ours[0].start_ns if ring.dropped else 0
        found = _spans(profiler.kineto_results.events(), offset)
        theirs = [span for span in found if first <= span.start_ns <= now]
        if found and found[0].start_ns < first:
            session.note("PyTorch's earlier operators were not kept: their time counts as their lines' Python.")
        if theirs:
            session.trace.meta["source"] = "the built-in recorder and torch.profiler"
            ring.replace(_merged(ours, theirs, now))
        if any("device" in span.expanded() for span in theirs if span.kind == kinds.KERNEL):
            # The host's lines do not wait for their kernels, so the device has the first word.
            session.trace.view, session.trace.meta["device_window"] = "device", [first, now]

    def hand_over() -> bool:
        if session.compiled_depth or _state() != state:
            return False
        pause = _span(kinds.PYTHON, f"reading torch.profiler{OURS}", time.perf_counter_ns(), 0, kinds.Python())
        stop()
        stack.enter_context(operators.observe(session))
        if "torch.profiler" in session.trace.meta["source"]:
            session.note("PyTorch's later operators were timed by a dispatch mode, which sees no memory.")
        pause.parent, pause.end_ns = ring.innermost(), time.perf_counter_ns()
        ring.spans.append(pause)
        return True

    def make_way(*args: Any, **kwargs: Any) -> Any:
        if running:
            session.note("PyTorch's operators are left out from where the block started a profiler of its own.")
        stop()
        return prepare(*args, **kwargs)

    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # Otherwise it logs each start and stop to stderr.
    profiler.__enter__()
    offset = time.time_ns() - time.perf_counter_ns()
    with ExitStack() as stack, patched(_PREPARE, make_way):
        stack.callback(stop)
        ring.when_filling(min(_HAND_OVER_AT, ring.capacity // 2 + 1), hand_over)
        yield
