"""Handles that take a registered hook away again."""

from __future__ import annotations

import itertools
from typing import Any

_numbers = itertools.count()


class RemovableHandle:
    """Removes its hook on `remove()`, or at the end of a `with` block."""

    def __init__(self, hooks_dict: dict[int, Any]) -> None:
        self._hooks = hooks_dict
        self.id = next(number for number in _numbers if number not in hooks_dict)

    def remove(self) -> None:
        self._hooks.pop(self.id, None)

    def __enter__(self) -> RemovableHandle:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


def add_hook(hooks: dict[int, Any], hook: Any, prepend: bool = False) -> RemovableHandle:
    handle = RemovableHandle(hooks)
    hooks[handle.id] = hook
    for key in list(hooks)[:-1] if prepend else ():
        hooks[key] = hooks.pop(key)
    return handle
