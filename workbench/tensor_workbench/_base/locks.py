"""Locks that a forked child can use."""

from __future__ import annotations

import os
import threading
from typing import Any


def process_lock() -> threading.RLock:
    """A lock for the life of the process. A child finds it free, even if another thread held it during the fork."""
    lock: Any = threading.RLock()
    os.register_at_fork(after_in_child=lock._at_fork_reinit)
    return lock
