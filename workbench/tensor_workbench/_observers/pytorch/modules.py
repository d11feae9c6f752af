"""A span for each call of one of PyTorch's modules.

Hooks on modules change what torch.compile does, and it checks that `Module.__call__` is the function that it knows.
So that function is lent other code while someone records, and has its own back during every compiled call.
"""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from ..._base import events, kinds
from .hooks import Session, for_other_threads, hook

_CALL = hook("torch.nn.Module._wrapped_call_impl")
_OWN_CODE = _CALL.__code__
_graph_task = getattr(torch._C, "_current_graph_task_id", lambda: -1)


def _as_usual(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    call = module._compiled_call_impl
    return (module._call_impl if call is None else call)(*args, **kwargs)


def _recorded(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    recorder = events.current()
    if recorder is None:
        return _as_usual(module, args, kwargs)
    data: kinds.Module = {"library": "torch"}
    if _graph_task() != -1:
        data["recomputed"] = True
    elif recorder.thread != threading.get_ident() and (seen := for_other_threads.get(recorder)):
        with seen():
            return recorder.call_layer(module, torch.nn.Module, _as_usual, args, kwargs, data)
    return recorder.call_layer(module, torch.nn.Module, _as_usual, args, kwargs, data)


def _wrapped_call_impl(self: Any, *args: Any, **kwargs: Any) -> Any:
    # This runs with PyTorch's globals, so `_recorded` takes the place of a constant.
    if torch.compiler.is_dynamo_compiling():
        return self._call_impl(*args, **kwargs)
    recorded: Any = "_recorded"
    return recorded(self, args, kwargs)


_LENT_CODE = _wrapped_call_impl.__code__.replace(
    co_consts=tuple(_recorded if value == "_recorded" else value for value in _wrapped_call_impl.__code__.co_consts)
)
_open = Counter[str]()
_lock = threading.RLock()


def _count(what: str, change: int) -> None:
    with _lock:
        _open[what] += change
        _CALL.__code__ = _LENT_CODE if _open["recordings"] and not _open["compiled calls"] else _OWN_CODE


@contextmanager
def _counted(what: str) -> Iterator[None]:
    try:
        _count(what, 1)
        yield
    finally:
        _count(what, -1)


@contextmanager
def observe(session: Session) -> Iterator[None]:
    session.hidden_from_compiler.append(lambda: _counted("compiled calls"))
    with _counted("recordings"):
        yield
