"""How many threads large kernels use."""

from __future__ import annotations

import contextlib
import contextvars
import os
import threading
from collections.abc import Callable
from pathlib import Path

MOST = 256


def _default_count() -> int:
    for name in ("NUMBA_NUM_THREADS", "OMP_NUM_THREADS"):
        if (text := os.environ.get(name, "")).isdecimal() and int(text):
            return min(int(text), MOST)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with contextlib.suppress(OSError, ValueError):  # A container may see many cores and have time on few.
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        cores = min(cores, -(-quota // period))
    return min(cores, MOST)


wanted = _default_count()


def in_pieces(function: Callable[[slice], None], count: int, size: int) -> None:
    """Call a function that releases the GIL, such as a library's, on slices of `range(count)`, on several threads."""
    pieces, errors = iter(range(0, count, size)), list[BaseException]()

    def work() -> None:
        try:
            for start in pieces:
                if not errors:
                    function(slice(start, start + size))
        except BaseException as error:
            errors.append(error)

    helpers = min(wanted, count // size) - 1
    threads = [threading.Thread(target=contextvars.copy_context().run, args=(work,)) for _ in range(helpers)]
    for thread in threads:
        thread.start()
    work()
    for thread in threads:
        thread.join()
    if errors:
        raise errors[0]
