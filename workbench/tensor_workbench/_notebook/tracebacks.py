"""Tracebacks of our own errors that begin and end in the user's code."""

from __future__ import annotations

from types import TracebackType
from typing import Any

from .._base.errors import WorkbenchError, user_frames


def install(shell: Any) -> None:
    # A shell has room for one handler, and the user's comes first.
    if not shell.custom_exceptions:
        shell.set_custom_exc((WorkbenchError,), _show)


def _show(shell: Any, kind: type, error: BaseException, traceback: TracebackType, tb_offset: int | None = None) -> None:
    start, entry = traceback, traceback.tb_next
    while entry is not None:
        if entry.tb_frame.f_globals.get("__name__", "").startswith("IPython."):
            start = entry  # A magic was called: what led up to it is noise.
        entry = entry.tb_next
    frames = user_frames(start.tb_next)
    shell.showtraceback((kind, error, frames or traceback), tb_offset=0, exception_only=frames is None)
