"""Gathering the ranks' traces onto one clock."""

from __future__ import annotations

from time import perf_counter_ns
from typing import Any

from .. import _ops as ops
from .._traces.ranks import merge
from .._traces.trace import Trace
from ._collectives import recv, send
from ._groups import get_rank, get_world_size
from ._objects import all_gather_object

_ROUND_TRIPS = 20
_CLOCK_TAG = 32_000


def _clock_offset() -> int:
    """What to add to this rank's clock to get rank 0's, from the quickest of several round trips."""
    reading, trips = ops.tensor(0, device="cpu"), [(0, 0)] * (get_rank() == 0)
    for peer in range(1, get_world_size()):
        for _ in range(_ROUND_TRIPS):
            if get_rank() == 0:
                recv(reading, peer, tag=_CLOCK_TAG)
                send(reading.fill_(perf_counter_ns()), peer, tag=_CLOCK_TAG)
            elif get_rank() == peer:
                sent = perf_counter_ns()
                send(reading, 0, tag=_CLOCK_TAG)
                recv(reading, 0, tag=_CLOCK_TAG)
                back = perf_counter_ns()
                trips.append((back - sent, reading.item() - (sent + back) // 2))
    return min(trips)[1]


def gather_trace(trace: Trace) -> Trace:
    """One timeline of every rank's trace, with a lane for each. Every rank must call it, and each gets the result."""
    parts: list[Any] = []
    all_gather_object(parts, (trace.events, trace.dropped, trace.meta, _clock_offset()))
    return merge([Trace(*part[:3]) for part in parts], [part[3] for part in parts])
