"""Has torch.compile build a second version of a function, which also returns what its layers take and give.

Dynamo traces `_call_impl` below in the place of PyTorch's own, and itself arranges that what it appends to a list is
there after the graph has run. That version has a cache of its own, so the program's own compiled code stays as it was.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import get_ident
from typing import Any

import torch

from ..model.library import named_tensors
from .hooks import hook, patched

_FRAMES = "torch._C._dynamo.eval_frame"
_REGION = 2**31 - 1  # Of Dynamo's caches, so that these versions do not count towards the program's recompile limit.
_own_call_impl = torch.nn.Module._call_impl
_threads: list[int] = []
# Copies have their bits inverted. Inductor would make a clone one with the original, which then gets no gradient.
_BITS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
# A call of a module as it begins or ends: whether it ends, the module, and copies of its tensors.
Record = tuple[bool, Any, dict[str, Any]]


class _Log:
    """A list for each graph that has run, linked to the one before. Dynamo would guard on a single one's length."""

    def __init__(self) -> None:
        self.last: tuple[Any, list[Record]] | None = None


_log = _Log()


def take() -> Iterator[Record]:
    """What has been seen since the last time."""
    link, _log.last, lists = _log.last, None, []
    while link is not None:
        link, records = link
        lists.append(records)
    for records in reversed(lists):
        for has_ended, module, copies in records:
            with torch._C._DisableTorchDispatch():
                tensors = {name: (~bits).view(dtype) for name, (bits, dtype) in copies.items()}
            copies.clear()
            yield has_ended, module, tensors


def _graph() -> Any:
    return hook("torch._dynamo.symbolic_convert.InstructionTranslator").current_tx().output


def _as_it_is_traced(function: Callable[[], bool]) -> Callable[[], bool]:
    """`torch.compiler.assume_constant_result`, which would import the compiler."""
    vars(function)["_dynamo_marked_constant"] = True
    return function


@_as_it_is_traced
def _is_outermost_graph() -> bool:
    """Dynamo allows no side effect in the body of a higher-order operator, such as a checkpoint."""
    return _graph().current_tracer.parent is None


@_as_it_is_traced
def _is_first_record() -> bool:
    marks = vars(_graph())
    return "_tensor_workbench" not in marks and marks.setdefault("_tensor_workbench", True)


def _is_plain(x: Any) -> bool:
    is_dense = x.layout == torch.strided and not (x.is_nested or x.is_quantized or x.is_complex())
    return is_dense and type(x) in (torch.Tensor, torch.nn.Parameter)


def _note(has_ended: bool, module: Any, tensors: dict[str, Any]) -> None:
    if not torch.compiler.is_dynamo_compiling() or _is_first_record():
        _log.last = (_log.last, [])
    copies = {name: (~x.detach().view(_BITS[x.element_size()]), x.dtype) for name, x in tensors.items() if _is_plain(x)}
    _log.last[1].append((has_ended, module, copies))  # type: ignore[index]


def _call_impl(self: Any, *args: Any, **kwargs: Any) -> Any:
    if torch.compiler.is_dynamo_compiling():
        is_watched = _is_outermost_graph()
    else:  # The graph has broken inside this module, unless it is the graph.
        is_ours = get_ident() in _threads and torch._C._current_graph_task_id() == -1
        is_watched = is_ours and not isinstance(self, torch.fx.GraphModule)
    if not is_watched or torch._C._are_functorch_transforms_active():
        return _own_call_impl(self, *args, **kwargs)
    _note(False, self, named_tensors(args, torch.Tensor) | named_tensors(kwargs, torch.Tensor))
    result = _own_call_impl(self, *args, **kwargs)
    _note(True, self, named_tensors(result, torch.Tensor))
    return result


class _Apart:
    """Compiles as `callback` does. Dynamo takes it for another backend, and so never mixes their code up."""

    def __init__(self, callback: Callable[..., Any]) -> None:
        self._callback = self.backend = callback
        while hasattr(self.backend, "_torchdynamo_orig_backend"):
            self.backend = self.backend._torchdynamo_orig_backend

    def __call__(self, frame: Any, *args: Any) -> Any:
        if frame.f_code.co_filename in (__file__, named_tensors.__code__.co_filename):
            return hook("torch._dynamo.types.ConvertFrameReturn")()  # Only as part of the program's frames.
        return self._callback(frame, *args)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Apart) and bool(self.backend == other.backend)


@contextmanager
def probing(callback: Any) -> Iterator[Any]:
    """Around a compiled call, whose wrapper itself puts the region back. It gives the callback to switch to."""
    getattr(hook(_FRAMES), "set_eval_frame_isolate_recompiles_id", int)(_REGION)
    with patched("torch.nn.Module._call_impl", _call_impl):
        try:
            _threads.append(get_ident())
            yield _Apart(callback)
        finally:
            _threads.pop()
