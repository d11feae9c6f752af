"""The observer behind the layers, memory and values views. It sums a run up as it goes, and keeps no spans."""

from __future__ import annotations

from contextlib import AbstractContextManager

from ..._traces.trace import Trace, recordings


def _record(trace: Trace) -> AbstractContextManager[Trace]:
    from .recorder import record

    return record(trace)


recordings.update(dict.fromkeys(("layers", "memory", "values"), _record))
