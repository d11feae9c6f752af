"""PyTorch's operators on other threads. A dispatch mode belongs to one thread, and only that one can remove it.

So each of them has a mode for as long as it is in a module or a backward pass.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from ..._base import events
from .hooks import Session, for_other_threads, hook, never_compile, patched
from .operators import Mode

_BACKWARD = "torch.autograd._engine_run_backward"


class _Thread(threading.local):
    mode: Mode | None = None
    is_seen = False


@contextmanager
def observe(session: Session) -> Iterator[None]:
    push, pop = hook("torch._C._push_on_torch_dispatch_stack"), hook("torch._C._pop_torch_dispatch_stack")
    run_backward, thread, recorder = hook(_BACKWARD), _Thread(), session.recorder

    @contextmanager
    def seen() -> Iterator[None]:
        if thread.is_seen:
            yield
            return
        thread.mode = thread.mode or Mode(session)
        push(thread.mode)  # Entering it would set flags that all threads share.
        try:
            thread.is_seen = True
            yield
        finally:
            thread.is_seen = False
            pop(None)

    def backward(*args: Any, **kwargs: Any) -> Any:
        is_elsewhere = threading.get_ident() != recorder.thread and torch._C._current_graph_task_id() == -1
        if not (is_elsewhere and events.current() is recorder):
            return run_backward(*args, **kwargs)
        with seen():
            return run_backward(*args, **kwargs)

    never_compile(Mode.__torch_dispatch__)
    never_compile(backward, callees=False)
    try:
        for_other_threads[recorder] = seen
        with patched(_BACKWARD, backward):
            yield
    finally:
        del for_other_threads[recorder]
