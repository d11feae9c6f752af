"""Locks that a forked child can use."""

from __future__ import annotations

import os
import threading
from typing import Any


def at_fork(**handlers: Any) -> None:
    """`os.register_at_fork`, where the system can fork."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**handlers)


def process_lock() -> threading.RLock:
    """A lock for the life of the process. A child finds it free, even if another thread held it during the fork."""
    lock: Any = threading.RLock()
    at_fork(after_in_child=lambda: lock._at_fork_reinit())
    return lock
