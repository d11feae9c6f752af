"""Ctrl-C waits for work that must not be left half done, such as the writes of an optimizer's step."""

from __future__ import annotations

import _signal  # The public wrappers cost more than a small plan does.
import threading
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")


class Shield:
    def __init__(self) -> None:
        self.is_open = False  # While it is, what is going on can be left out, and an interrupt comes at once.
        self.postponed: BaseException | None = None

    def run(self, function: Callable[..., T], *args: Any) -> T:
        """Call `function`, and then raise the interrupt that came meanwhile. A second interrupt insists."""
        handler = _signal.getsignal(_signal.SIGINT)
        applies = handler is _signal.default_int_handler and threading.current_thread() is threading.main_thread()
        try:
            if applies:
                _signal.signal(_signal.SIGINT, self._postpone)
            return function(*args)
        finally:
            if applies:
                _signal.signal(_signal.SIGINT, handler)
            postponed, self.postponed = self.postponed, None
            if postponed is not None:
                raise postponed

    def _postpone(self, *_: object) -> None:
        if self.is_open or self.postponed:
            raise KeyboardInterrupt
        self.postponed = KeyboardInterrupt()
