"""Ending the blocks that an interrupt left open."""

from __future__ import annotations

import inspect
import traceback
from typing import Any

from .._base.location import is_library


def install(shell: Any) -> None:
    shell.events.register("post_run_cell", _close_abandoned_blocks)


def _close_abandoned_blocks(result: Any) -> None:
    """An interrupt inside `__enter__` or `__exit__` skips the clean-up, and the shell's traceback then keeps it due."""
    error = result and result.error_in_exec
    if not isinstance(error, KeyboardInterrupt):
        return
    for frame, _ in reversed(list(traceback.walk_tb(error.__traceback__))):
        if frame.f_globals.get("__name__") == "contextlib":
            block = getattr(frame.f_locals.get("self"), "gen", None)
            if inspect.isgenerator(block) and is_library[block.gi_code.co_filename]:
                block.close()
