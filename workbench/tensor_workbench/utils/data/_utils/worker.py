"""The life of a worker process."""

from __future__ import annotations

import contextvars
import ctypes
import os
import pickle
import queue
import random
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...._backends.jit import set_num_threads
from ...._ops.random import manual_seed
from .fetch import END, Fetcher

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # Settings of glibc's allocator.
GRACE = 5.0  # Seconds that a worker has to finish its batch when it is told to stop.


@dataclass(frozen=True)
class WorkerInfo:
    """Which worker this is, of how many, with its seed and its own copy of the dataset."""

    id: int
    num_workers: int
    seed: int
    dataset: Any


_worker_info: WorkerInfo | None = None


def get_worker_info() -> WorkerInfo | None:
    """In a loader's worker process, which worker it is. Elsewhere None."""
    return _worker_info


class _Verbatim(str):
    """A `KeyError` shows the repr of its message."""

    __repr__ = str.__str__


@dataclass
class Failure:
    """An error on its way to the loader. Its class travels apart, since not every class can."""

    kind: bytes
    message: str

    @staticmethod
    def of(error: BaseException, worker: int) -> Failure:
        try:
            kind = pickle.dumps(type(error))
        except (pickle.PicklingError, AttributeError):
            kind = pickle.dumps(RuntimeError)
        original = "".join(traceback.format_exception(error))
        return Failure(
            kind, f"Caught {type(error).__name__} in DataLoader worker process {worker}.\nOriginal {original}"
        )

    def error(self) -> Exception:
        try:
            return pickle.loads(self.kind)(_Verbatim(self.message))
        except Exception:  # It takes other arguments.
            return RuntimeError(self.message)


def _listen(requests: Any, waiting: queue.SimpleQueue[Any], stopping: threading.Event) -> None:
    """Take requests as they come, so that the loader never waits to send one, and end with the loader's process."""
    try:
        while request := requests.recv_bytes():
            waiting.put(request)
    except (EOFError, OSError):
        pass
    stopping.set()
    waiting.put(None)
    time.sleep(GRACE)
    os._exit(0)


def _keep_freed_memory() -> None:
    """glibc would give each batch's items back to the system, and faulting them in again is slow."""
    if sys.platform == "linux" and (tune := getattr(ctypes.CDLL(None), "mallopt", None)):
        tune(_TRIM_THRESHOLD, 1 << 30)
        tune(_MMAP_THRESHOLD, 1 << 25)


def _set_up(info: WorkerInfo, prepare: Callable[[int], Any] | None) -> None:
    global _worker_info
    _worker_info = info
    _keep_freed_memory()
    set_num_threads(1)
    manual_seed(info.seed)
    random.seed(info.seed)
    np.random.seed(np.random.SeedSequence(info.seed).generate_state(4))
    if prepare is not None:
        prepare(info.id)


def _serve(job: tuple[Fetcher, Any], number: int, count: int, seed: int, requests: Any, replies: Any) -> None:
    from .channel import Channel

    (fetcher, prepare), channel, stopping = job, Channel(replies), threading.Event()
    waiting: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(requests, waiting, stopping), daemon=True).start()
    broken, fetch = None, None
    try:
        _set_up(WorkerInfo(number, count, seed, fetcher.dataset), prepare)
    except Exception as error:
        broken = Failure.of(error, number)
    while (request := waiting.get()) and not stopping.is_set():
        slot, is_first, entry = pickle.loads(request)
        try:
            if broken is None and (is_first or fetch is None):
                fetch = fetcher.start()
            batch = broken or fetch(entry)  # type: ignore[misc]
            message = channel.pack(slot, () if batch is END else (batch,))
        except Exception as error:
            message = channel.pack(slot, (Failure.of(error, number),))
        try:
            channel.send(message)
        except (OSError, EOFError):  # The loader has gone.
            return


def run(*args: Any) -> None:
    """An interrupt is the loader's to handle. What the parent was recording or transforming stays behind."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    sys.settrace(None)
    sys.setprofile(None)
    contextvars.Context().run(_serve, *args)
