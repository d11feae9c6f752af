"""Chooses the thread whose model is shown: the one that records, or if that calls none, the first that does."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

from ..._base.events import Span, Watcher
from .watcher import ModelWatcher


def _routed(name: str) -> Callable[..., None]:
    def method(self: Threads, *args: Any) -> None:
        if self.guest is None or threading.get_ident() != self.guest.thread:
            getattr(self.home, name)(*args)
        else:
            with self._lock:
                if not self._has_ended:
                    getattr(self.guest, name)(*args)

    return method


class Threads(Watcher):
    """Each of the two has books of its own, since which of them counts is known only at the end."""

    def __init__(self, make: Callable[[int], ModelWatcher]) -> None:
        self.home = make(threading.get_ident())
        self.guest: ModelWatcher | None = None
        self._make, self._lock, self._has_ended = make, threading.RLock(), False
        self._visitor: threading.Thread | None = None

    def layer_begins(self, span: Span, *args: Any) -> None:
        is_outermost = span.parent is None or span.parent.layer is None
        if span.thread != self.home.thread and is_outermost and not self.home.books.accounts.called:
            with self._lock:
                if self._visitor is None or not self._visitor.is_alive():
                    self.guest, self._visitor = self.guest or self._make(span.thread), threading.current_thread()
                    self.guest.move_to(span.thread, self.home.pytorch)
        self._layer_begins(span, *args)

    _layer_begins, layer_ends = _routed("layer_begins"), _routed("layer_ends")
    operator, plan, detached = _routed("operator"), _routed("plan"), _routed("detached")
    torch_operator, torch_compiled = _routed("torch_operator"), _routed("torch_compiled")
    optimizer_begins, optimizer_ends = _routed("optimizer_begins"), _routed("optimizer_ends")
    loss_scaled = _routed("loss_scaled")

    def collection(self, phase: str, info: dict[str, int]) -> None:
        for watcher in filter(None, (self.home, self.guest)):
            watcher.books.clock.collection(phase, info)

    def finish(self) -> ModelWatcher:
        """Gives the one that counts."""
        home, guest = self.home, self.guest
        with self._lock:
            self._has_ended = True
        for watcher in filter(None, (home, guest)):
            watcher.books.remove_hooks()
        if guest is None:
            chosen = home
        elif home.books.accounts.called:
            chosen = home
            home.elsewhere += sum(account.calls for account in guest.books.accounts.called)
        else:
            chosen, guest.elsewhere = guest, home.elsewhere
        chosen.finish()
        return chosen
