"""Processes that `multiprocessing` starts afresh would import the real PyTorch, or find none."""

from __future__ import annotations

import multiprocessing
import multiprocessing.spawn
from typing import Any


class _CallOnArrival:
    def __init__(self, path: list[str]) -> None:
        self.code = f"import sys; sys.path[:] = {path!r}; import tensor_workbench; tensor_workbench.as_torch()"

    def __reduce__(self) -> tuple[Any, ...]:
        return exec, (self.code, {})


def pass_on() -> None:
    """A child unpickles its preparation data before it imports the program, so the call of `as_torch` goes in there."""
    original = multiprocessing.spawn.get_preparation_data

    def get_preparation_data(name: str) -> dict[str, Any]:
        data = original(name)
        return {**data, "as_torch": _CallOnArrival(list(map(str, data["sys_path"])))}

    multiprocessing.spawn.get_preparation_data = get_preparation_data
    if "forkserver" in multiprocessing.get_all_start_methods():
        multiprocessing.set_forkserver_preload([])  # The server would import the program first.
