"""Tracebacks that begin and end in the user's code."""

from __future__ import annotations

from functools import partial
from types import TracebackType
from typing import Any

from .._base.errors import WorkbenchError, user_frames
from .._base.location import is_library

_OBSERVERS = "tensor_workbench._observers.pytorch."


def install(shell: Any) -> None:
    # A shell has room for one handler, and the user's comes first.
    if not shell.custom_exceptions:
        shell.set_custom_exc((WorkbenchError,), _show)


def _entries(traceback: TracebackType | None) -> list[TracebackType]:
    entries = []
    while traceback is not None:
        entries.append(traceback)
        traceback = traceback.tb_next
    return entries


def _module(entry: TracebackType) -> str:
    return str(entry.tb_frame.f_globals.get("__name__"))


def _linked(entries: list[TracebackType]) -> TracebackType | None:
    traceback = None
    for entry in reversed(entries):
        traceback = TracebackType(traceback, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return traceback


def _show(shell: Any, kind: type, error: BaseException, traceback: TracebackType, tb_offset: int | None = None) -> None:
    entries = _entries(traceback)
    # If a magic was called, what led up to it is noise.
    start = max((i for i, entry in enumerate(entries) if _module(entry).startswith("IPython.")), default=0)
    frames = user_frames(_linked([entry for entry in entries[start + 1 :] if _module(entry) != "contextlib"]))
    shell.showtraceback((kind, error, frames or traceback), tb_offset=0, exception_only=frames is None)


def without_the_magic(shell: Any, error: BaseException) -> None:
    """Call this as `error` leaves a cell magic, so that it is shown as if the cell had run alone."""
    if isinstance(error, WorkbenchError) or hasattr(error, "_render_traceback_"):
        return
    entries = _entries(error.__traceback__)[1:]
    users = [i for i, entry in enumerate(entries) if not is_library[entry.tb_frame.f_code.co_filename]]
    if users:
        # An observer that merely passed the failing call on has no part in the error.
        end = next((i for i in range(users[-1], len(entries)) if _module(entries[i]).startswith(_OBSERVERS)), None)
        lines = shell.InteractiveTB.structured_traceback(type(error), error, _linked(entries[:end]), tb_offset=0)
        vars(error)["_render_traceback_"] = partial(list, lines)
