"""Grad mode."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

from .._dispatch import local
from .._dispatch.local import NEVER, State


def is_grad_enabled() -> bool:
    """Whether operators record their history."""
    return local.get().record_from != NEVER


def is_inference_mode_enabled() -> bool:
    """Whether the code is running under `inference_mode`."""
    return local.get().inference


class _GradMode(local.Scope):
    """A block or a decorator, with or without parentheses."""

    def __new__(cls, mode: Any = True) -> Any:
        return cls()(mode) if callable(mode) else super().__new__(cls)

    def __init__(self, mode: bool = True) -> None:
        super().__init__(self._changed)
        self.mode = mode

    def _changed(self, state: State) -> State:
        return state.but(record_from=0 if self.mode else NEVER)

    def __call__(self, function: Callable[..., Any]) -> Any:
        # Unlike a block, this runs in a copy of the context, so no interrupt can leave the mode behind.
        def within(step: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
            return local.run(self._changed(local.get()), step, *args, **kwargs)

        def call(*args: Any, **kwargs: Any) -> Any:
            return within(function, *args, **kwargs)

        def generate(*args: Any, **kwargs: Any) -> Any:
            generator = function(*args, **kwargs)
            step, given = generator.send, None
            while True:
                try:
                    item = within(step, given)
                except StopIteration as stop:
                    return stop.value
                try:
                    step, given = generator.send, (yield item)
                except BaseException as error:
                    step, given = generator.throw, error

        return functools.wraps(function)(generate if inspect.isgeneratorfunction(function) else call)


class no_grad(_GradMode):
    """Run without recording history."""

    def __init__(self) -> None:
        super().__init__(False)


class enable_grad(_GradMode):
    """Record history, even inside `no_grad`."""

    def __init__(self) -> None:
        super().__init__(True)


class inference_mode(_GradMode):
    """Run without recording history. Its results are ordinary tensors."""

    def _changed(self, state: State) -> State:
        return state.but(record_from=NEVER if self.mode else 0, inference=bool(self.mode))


class set_grad_enabled(_GradMode):
    """Turn recording on or off: for good when called, or for a block."""

    def __init__(self, mode: bool) -> None:
        super().__init__(mode)
        super().__enter__()

    def __enter__(self) -> None:
        if not self._before:
            super().__enter__()

    def __call__(self, function: Callable[..., Any]) -> Any:
        self.__exit__()
        return super().__call__(function)
