"""`wb.compare`: where two runs of a model first differ."""

from __future__ import annotations

import os

from .._base.errors import ArgumentError, ArgumentTypeError
from .trace import Trace, load_trace

Source = Trace | str | os.PathLike


def _values(given: Source, side: str) -> Trace:
    if not isinstance(given, Source):
        raise ArgumentTypeError(f"compare(): {side} must be a trace or a file's path, not {type(given).__name__}")
    trace = given if isinstance(given, Trace) else load_trace(given)
    if not any(event.kind == "sketches" for event in trace.events):
        raise ArgumentError(
            f'compare(): {side} holds no values; record it with %%values or wb.trace(view="values"), to its end'
        )
    return trace


def compare(before: Source, after: Source) -> Trace:
    """Show where two runs of a model first differ by more than rounding, forward or backward.

    Each is a trace recorded with `view="values"`, or its file, from either library. Layers are matched by their path
    and call. The result is a trace with one `difference` event for each call that both runs made.
    """
    from .views.conclusion import concluded

    old, new = _values(before, "before"), _values(after, "after")
    try:
        events, meta = concluded(old, new)
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise ArgumentError(f"compare(): the sketches in these traces are damaged ({error!r})") from None
    return Trace(events, meta=meta, view="compare")
