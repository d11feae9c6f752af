"""Generated functions. Constants are bound to them, not written in their text, so that all sizes share code."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from tensor_workbench_kernels.numpy_target import quietly

from .._base.errors import WorkbenchError
from .._base.events import recorders
from .._base.location import user_site
from .._core import tensor as core
from .._core.node import Node

MISS: Any = object()  # What a generated function returns if its plan does not apply. It has then changed nothing.
_HELPERS: dict[str, Any] = {
    f.__name__: f
    for f in (core.Tensor, core.Storage, core.link_view, core.count_write, Node, user_site, WorkbenchError)
}
_HELPERS |= {"new": object.__new__, "ndarray": np.ndarray, "quietly": quietly, "MISS": MISS, "recorders": recorders}


@functools.lru_cache(maxsize=2048)
def _function(text: str) -> FunctionType:
    exec(compile(text, "<tensor_workbench plan>", "exec"), scope := dict(_HELPERS))
    return scope.pop("run")


class Source:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.values: list[Any] = []
        self._names: dict[int, str] = {}

    def constant(self, value: Any) -> str:
        if id(value) not in self._names:
            self._names[id(value)] = f"c{len(self.values)}"
            self.values.append(value)
        return self._names[id(value)]

    def place(self, value: Any) -> int:
        """Where a constant stands among those that the function is bound to."""
        return int(self.constant(value)[1:])

    def function(self, parameters: Iterable[str]) -> Callable[..., Any]:
        """A method whose `__self__` is the tuple of its constants."""
        unpacking = f"[{', '.join(self._names.values())}] = constants"
        text = "\n    ".join([f"def run({', '.join(['constants', *parameters])}):", unpacking, *self.lines])
        return MethodType(_function(text), tuple(self.values))


def listed(items: Iterable[str]) -> str:
    """The text of a tuple."""
    return f"({''.join(f'{item}, ' for item in items)})"
