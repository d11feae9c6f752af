"""PyTorch, as the model's observer sees it."""

from __future__ import annotations

import importlib
import inspect
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from threading import get_ident
from typing import Any

import numpy as np
import torch

from ..._base import kinds
from ..._base.events import Span
from ..._base.location import STANDARD, Site, owner
from ..model.books import Books
from ..model.library import Named, Removable, training_hooks
from ..model.threads import Threads
from ..model.values import Values
from ..model.watcher import ModelWatcher
from . import probes
from .hooks import Session, hook, never_compile

_transforms = torch._C._functorch
_PLAIN = (torch.Tensor, torch.nn.Parameter)
_NUMPY_LACKS = (torch.bfloat16, torch.float16)  # It has the second, but converts it slowly.


@cache
def _saved_names(node_type: Any) -> list[str]:
    return [name for name in dir(node_type) if name.startswith("_raw_saved_")]


class _LeafHook:
    """Removing a hook from a tensor leaves an empty table, of which pickling and copying would tell."""

    def __init__(self, leaf: Any, callback: Callable[[Any], None]) -> None:
        self._leaf, self._had_table = leaf, leaf._backward_hooks is not None
        self._handle = leaf.register_hook(callback)

    def remove(self) -> None:
        self._handle.remove()
        if not (self._had_table or self._leaf._backward_hooks):
            self._leaf._backward_hooks = None


class PyTorch:
    name = "PyTorch"
    Tensor: type[Any] = torch.Tensor
    is_grad_enabled = staticmethod(torch.is_grad_enabled)
    is_transforming = staticmethod(torch._C._are_functorch_transforms_active)

    def __init__(self) -> None:
        self._unseen = hook("torch._C._DisableTorchDispatch")
        self._sequence = hook("torch._C._autograd._get_sequence_nr")
        self._leaf = hook("torch._C._functions.AccumulateGrad")

    def storage(self, tensor: Any) -> tuple[Any, int] | None:
        try:
            if type(tensor) in _PLAIN:
                storage = tensor.untyped_storage()
            elif type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__:
                with torch._C.DisableTorchFunction():
                    storage = torch.Tensor.untyped_storage(tensor)
            else:
                return None
        except RuntimeError:  # It is sparse, or under a transform.
            return None
        return None if tensor.is_nested else (storage, storage.nbytes())

    def shape(self, tensor: Any) -> list[int]:
        return [] if tensor.is_nested else list(tensor.shape)

    def array(self, tensor: Any) -> np.ndarray | None:
        if _transforms.is_functorch_wrapped_tensor(tensor):
            array = self.array(inner := _transforms.get_unwrapped(tensor))
            if array is None or not _transforms.is_batchedtensor(tensor):
                return array
            outer = array.ndim - inner.ndim
            return np.moveaxis(array, outer + _transforms.maybe_get_bdim(tensor), outer)
        if not (self.storage(tensor) or (None, 0))[1] or tensor.is_meta or tensor.is_quantized:
            return None
        with self._unseen(), torch._C.DisableTorchFunction(), torch._C._DisableFuncTorch():
            plain = tensor.detach().resolve_conj().resolve_neg().cpu()
            if plain.dtype in _NUMPY_LACKS or (plain.is_floating_point() and plain.itemsize == 1):
                plain = plain.float()
            return np.from_dlpack(plain)  # `.numpy()` would forbid resizing the memory for good.

    def tracked(self, tensor: Any) -> Any:
        while _transforms.is_functorch_wrapped_tensor(tensor) and self.node(tensor) is None:
            tensor = _transforms.get_unwrapped(tensor)
        return tensor if tensor.requires_grad else None

    def node(self, tensor: Any) -> Any:
        try:
            return tensor.grad_fn
        except RuntimeError:  # A view that autograd will refuse if the program uses it.
            return None

    def number(self, node: Any) -> int:
        return int(node._sequence_nr())

    def next_number(self) -> int:
        return int(self._sequence())

    def sources(self, node: Any) -> Iterable[Any]:
        return [source for source, _ in node.next_functions if source is not None and type(source) is not self._leaf]

    def leaves(self, node: Any) -> Iterable[Any]:
        return [source.variable for source, _ in node.next_functions if type(source) is self._leaf]

    def saved(self, node: Any) -> Iterable[Any]:
        kind: Any = type(node)
        for name in ["_raw_saved_tensors"] if self.is_users(node) else _saved_names(kind):
            try:
                held = getattr(node, name)
                datas = [item.data for item in (held if isinstance(held, tuple) else (held,)) if item is not None]
            except RuntimeError:  # Backward has freed them.
                continue
            yield from (data for data in datas if isinstance(data, torch.Tensor))

    def is_users(self, node: Any) -> bool:
        return isinstance(node, torch.autograd.function.BackwardCFunction)

    def on_gradient(self, tensor: Any, hook: Callable[[Any], None]) -> Removable:
        # A hook on the tensor would outlast a write to it, and then hear of the old value's gradient.
        if (node := self.node(tensor)) is None:
            return _LeafHook(tensor, hook)
        output = tensor.output_nr
        handle: Removable = node.register_prehook(lambda grads: hook(grads[output]))
        return handle

    def after_backward(self, callback: Callable[[], None]) -> bool:
        torch.autograd.Variable._execution_engine.queue_callback(callback)
        return True

    def wait(self) -> None:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()


class _Replay:
    """Tells the watcher of the layers that one compiled call has run, as if they ran now."""

    def __init__(self, session: Session, watcher: ModelWatcher) -> None:
        self._recorder, self._watcher = session.recorder, watcher
        self._around = session.recorder.innermost()
        self._open: list[tuple[Any, Span | None]] = []

    def catch_up(self) -> None:
        recorder, watcher = self._recorder, self._watcher
        running = recorder.innermost()
        for has_ended, module, tensors in probes.take():
            if not has_ended:
                self._open.append((module, self._begin(module, tensors)))
                continue
            while self._open:  # Those that raised never end.
                opened, span = self._open.pop()
                if span is not None:
                    recorder.end(span)
                if opened is module:
                    if span is not None:
                        watcher.layer_ends(span, module, (), {}, Named(tensors))
                    break
        recorder.resume(running)

    def _begin(self, module: Any, tensors: dict[str, Any]) -> Span | None:
        recorder = self._recorder
        above = next((span for _, span in reversed(self._open) if span), self._around)
        assert above is not None and self._around is not None
        self._watcher.compiled_name = self._around.name
        known = recorder.layers.of(module)
        if known and above is self._around and above.layer and above.layer.layer.name == known.name:
            return None  # It is what was compiled, and its call has been seen from outside.
        recorder.resume(above)
        call = recorder.layers.call(module, torch.nn.Module, above.layer, False)
        span = recorder.begin(kinds.MODULE, call.layer.kind, {"library": "torch"}, _definition(module) or above.site)
        span.layer = call
        self._watcher.layer_begins(span, module, (), Named(tensors))
        return span

    def finish(self) -> None:
        self.catch_up()
        for _, span in self._open:
            if span is not None:
                span.end_ns = span.start_ns


def _definition(module: Any) -> Site | None:
    """No line runs in compiled code, so a layer of the user's stands at the start of its `forward`."""
    code = getattr(inspect.unwrap(type(module).forward), "__code__", None)
    return (code, 0) if code is not None and owner[code.co_filename] > STANDARD else None


@contextmanager
def observe(session: Session) -> Iterator[None]:
    threads = next(watcher for watcher in session.recorder.watchers if isinstance(watcher, Threads))
    watcher = threads.home
    watcher.pytorch = library = PyTorch()
    optimizers = importlib.import_module("torch.optim.optimizer")

    for called_back in (Books._node_ends, Books._backward_ends, Values._gradient, Threads.collection):
        never_compile(called_back)  # A compiled function may run a backward pass.
    never_compile(PyTorch.on_gradient)

    def install() -> None:
        hooks.enter_context(training_hooks(library, optimizers, torch.amp.GradScaler, threads))

    @contextmanager
    def hidden() -> Iterator[None]:
        hooks.close()
        try:
            with watcher.in_compiled_call():
                yield
        finally:
            if not watcher.books.compiled:
                hooks.close()  # Another thread may have put them back.
                install()

    @contextmanager
    def probed(callback: Any) -> Iterator[Any]:
        if get_ident() != session.recorder.thread or session.compiled_depth > 1:
            yield callback
            return
        replay = _Replay(session, watcher)
        try:
            watcher.catch_up = replay.catch_up
            with probes.probing(callback) as apart:
                yield apart
        finally:
            watcher.catch_up = lambda: None
            replay.finish()

    if watcher.books.values:
        session.recompile = probed
    session.hidden_from_compiler.append(hidden)
    with ExitStack() as hooks:
        install()
        yield
