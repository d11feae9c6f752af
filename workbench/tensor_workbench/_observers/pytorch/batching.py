"""Logical and physical shapes under torch.func.vmap.

A function mode sees batched tensors, but it also turns off fast paths and is traced by torch.compile. So it is on only
inside vmap, and never inside a compiled call.
"""

from __future__ import annotations

import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from ..._base import kinds
from ..._base.events import Recorder
from . import dims
from .hooks import Session, hook, never_compile, patched

_ENTER, _LEAVE = (f"torch._functorch.vmap._vmap_{change}_nesting" for change in ("increment", "decrement"))
_UNWRAPPING = ("is_functorch_wrapped_tensor", "is_batchedtensor", "maybe_get_level", "maybe_get_bdim", "get_unwrapped")
_NOT_OPERATORS = frozenset({"grad", "backward", "__get__", "__set__", "dim", "size", "numel", "requires_grad_"})


def level_label(level: int) -> str:
    return "vmap" if level == 1 else f"vmap{level}"


def _batched_values(name: str, given: Any) -> list[kinds.BatchedValue]:
    if isinstance(given, list | tuple):
        return [value for i, item in enumerate(given[:16]) for value in _batched_values(f"{name}[{i}]", item)]
    if not isinstance(given, torch.Tensor):
        return []
    functorch, shape = torch._C._functorch, list(given.shape)
    axes: list[kinds.Axis | None] = [None] * len(shape)
    while functorch.is_functorch_wrapped_tensor(given):
        if functorch.is_batchedtensor(given):
            level = functorch.maybe_get_level(given)
            axes.insert(functorch.maybe_get_bdim(given), {"id": f"vmap{level}", "label": level_label(level)})
        given = functorch.get_unwrapped(given)
    return [{"name": name, "shape": shape, "physical": list(given.shape), "axes": axes}]


class _Mode(TorchFunctionMode):
    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        inputs = [] if name in _NOT_OPERATORS else _batched_values("arg", [*args, *kwargs.values()])
        if not any(any(value["axes"]) for value in inputs):
            return func(*args, **kwargs)
        data: kinds.Batch = {"library": "torch", "rule": "PyTorch's own", "inputs": inputs}
        span = self.recorder.begin(kinds.BATCH, name.strip("_"), data)
        try:
            result = func(*args, **kwargs)
        except BaseException as error:
            self.recorder.fail(span, error)
            raise
        finally:
            self.recorder.end(span)
        data["outputs"] = _batched_values("out", result)
        return result


@contextmanager
def observe(session: Session) -> Iterator[None]:
    for name in _UNWRAPPING:
        hook(f"torch._C._functorch.{name}")
    enter, leave, top = hook(_ENTER), hook(_LEAVE), hook("torch.overrides._get_current_function_mode")
    mode, thread, levels = _Mode(session.recorder), threading.get_ident(), list[int]()

    def entering(*args: Any) -> Any:
        level = enter(*args)
        if threading.get_ident() == thread:
            session.batched_depth += 1
            levels.append(level)
            if len(levels) == 1:
                mode.__enter__()
        return level

    def leaving() -> Any:
        if threading.get_ident() == thread and levels:
            session.batched_depth -= 1
            levels.pop()
            if not levels:
                mode.__exit__(None, None, None)
        return leave()

    @contextmanager
    def hidden() -> Iterator[None]:
        with patched(_ENTER, enter), patched(_LEAVE, leave), ExitStack() as stack:
            if top() is mode:
                mode.__exit__(None, None, None)
                stack.callback(mode.__enter__)
            yield

    # PyTorch would lay this warning at our line, and the view says the same of the user's.
    warnings.filterwarnings("ignore", "There is a performance drop", module=__name__)
    never_compile(_Mode.__torch_function__)
    session.hidden_from_compiler.append(hidden)
    with patched(_ENTER, entering), patched(_LEAVE, leaving), dims.observe(session):
        yield
