"""torch.profiler's events, placed under the lines and functions that the ring recorded."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from operator import attrgetter
from typing import Any

import torch

from ..._base.events import Data, Span
from ..profiler.ring import Ring, Triggers
from . import operators
from .hooks import LIBRARY, Session, hook, never_compile, patched

_NODE = "autograd::engine::evaluate_function: "
_PREPARE = "torch.autograd.profiler._prepare_profiler"


@cache
def _kind(name: str) -> str:
    """An operator that is neither a view nor written with others spends its own time in its kernel."""
    namespace, _, operator = name.partition("::")
    packet = getattr(torch.ops.aten, operator, None) if namespace == "aten" else None
    if not hasattr(packet, "overloads"):
        return "op" if namespace == "aten" else "python"
    overloads = [getattr(packet, overload) for overload in packet.overloads()]  # type: ignore[union-attr]
    known = [op for op in overloads if torch._C._dispatch_has_kernel(op.name())]
    composite = all(op.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd) for op in known)
    return "op" if composite or any(op.is_view for op in known) or "empty" in operator else "kernel"


def _span(kind: str, name: str, start: int, end: int, data: Data, thread: int) -> Span:
    span = Span()
    span.kind, span.name, span.start_ns, span.end_ns, span.data = kind, name, start, end, data | LIBRARY
    span.parent, span.site, span.thread, span.number = None, None, thread, -1
    return span


def _spans(found: list[Any], offset: int, thread: int, native_thread: int) -> list[Span]:
    spans = []
    totals: dict[str, int] = {}
    made_by: dict[int, Span] = {}
    for event in sorted(found, key=lambda event: (event.start_ns(), -event.duration_ns())):
        name, start, device = event.name(), event.start_ns() - offset, event.device_type().name.lower()
        end, owner = start + event.duration_ns(), event.device_resource_id()
        owner = thread if owner == native_thread else owner
        if name == "[memory]":
            totals[device] = max(totals.get(device, 0) + event.nbytes(), 0)
            data = {"bytes": abs(event.nbytes()), "total": totals[device], "device": f"torch {device}"}
            spans.append(_span("alloc", "alloc" if event.nbytes() > 0 else "free", start, start, data, owner))
        elif device != "cpu":
            spans.append(_span("kernel", name, start, end, {"engine": device, "lane": f"stream {owner}"}, -owner))
        elif name.startswith(_NODE):
            data = {"forward": made_by.get(event.sequence_nr())}
            spans.append(_span("backward", name.removeprefix(_NODE).rpartition("::")[2], start, end, data, owner))
        elif not (spans and spans[-1].kind == "backward" and name.endswith(spans[-1].name)):
            kind = _kind(name)
            spans.append(_span(kind, name, start, end, {"engine": "aten"} if kind == "kernel" else {}, owner))
            if event.sequence_nr() >= 0 and not event.fwd_thread_id():
                made_by[event.sequence_nr()] = spans[-1]  # The last to see a number is the one that used it.
    return spans


def _merge(session: Session, ring: Ring, theirs: list[Span]) -> None:
    """Add the spans that fall in the ring's window, each inside whatever was running when it was halfway through."""
    ring.stop()
    assert ring.caught is not None
    ours = list(ring.caught.spans)
    first = ring.window_start_ns
    theirs = [span for span in theirs if first <= span.start_ns <= ring.stopped_ns]
    if len(theirs) > ring.capacity:
        session.note(
            f"PyTorch's first {len(theirs) - ring.capacity:,} events did not fit; their time counts as Python's."
        )
    theirs = theirs[-ring.capacity :]
    ours_left = sorted(ours, key=attrgetter("start_ns"))[::-1]
    running: dict[int, list[Span]] = {}  # By thread, ours and theirs apart, since their clocks differ a little.
    nested: dict[int, list[Span]] = {}
    for span in theirs:
        above = nested.setdefault(span.thread, [])
        while above and above[-1].end_ns < max(span.end_ns, span.start_ns + 1):
            above.pop()
        middle = (span.start_ns + span.end_ns) // 2
        while not above and ours_left and ours_left[-1].start_ns <= span.start_ns + min(middle - span.start_ns, 5000):
            running.setdefault(ours_left[-1].thread, []).append(ours_left.pop())
        around = running.get(span.thread, [])
        while not above and around and 0 < around[-1].end_ns < middle:
            around.pop()
        span.parent = above[-1] if above else around[-1] if around else None
        forward = span.expanded().get("forward")
        span.site = forward.site if forward and forward.site else span.parent.site if span.parent else None
        above.append(span)
    ring.caught.spans.extend(theirs)


@contextmanager
def observe(session: Session) -> Iterator[None]:
    ring = session.recorder
    never_compile(Ring.timing_collections)  # Its callback may run in the middle of anything.
    if not isinstance(ring, Ring) or ring.triggers != Triggers() or hook("torch.autograd._profiler_enabled")():
        # torch.profiler keeps everything until it stops, and only one can run.
        with operators.observe(session):
            yield
        return
    for needed in ("torch._C._dispatch_has_kernel", "torch._C._autograd._KinetoEvent.fwd_thread_id"):
        hook(needed)
    profiler = torch.autograd.profiler.profile(
        use_kineto=True, profile_memory=True, use_device="cuda" if torch.cuda.is_initialized() else None
    )
    prepare, running = hook(_PREPARE), [profiler]

    def stop() -> None:
        if running:
            running.pop().__exit__(None, None, None)

    def make_way(*args: Any, **kwargs: Any) -> Any:
        if running:
            session.note("PyTorch's operators are shown only up to where the block started a profiler of its own.")
        stop()
        return prepare(*args, **kwargs)

    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # Otherwise it logs each start and stop to stderr.
    profiler.__enter__()
    offset = time.time_ns() - time.perf_counter_ns()
    try:
        with patched(_PREPARE, make_way):
            yield
    finally:
        stop()
        spans = _spans(profiler.kineto_results.events(), offset, ring.thread, threading.get_native_id())
        if spans:
            session.trace.meta["source"] = "the built-in recorder and torch.profiler"
            _merge(session, ring, spans)
