"""The graph of gradients: its nodes and edges, and what it saves."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

from .._autograd.engine import after_backward
from .._base.errors import ArgumentError, AutogradError
from .._core.node import Node, edge_of, node_of
from .._core.tensor import Tensor, count_write
from .._dispatch import local

__all__ = [
    "GradientEdge", "Node", "allow_mutation_on_saved_tensors", "disable_saved_tensors_hooks", "get_gradient_edge",
    "increment_version", "register_multi_grad_hook", "save_on_cpu", "saved_tensors_hooks",
]  # fmt: skip
__dir__ = __all__.copy

_refusal: ContextVar[str | None] = ContextVar("tensor_workbench_no_saved_hooks", default=None)


class GradientEdge(NamedTuple):
    """One output of a node. It can stand for a tensor in `autograd.grad` and `autograd.backward`."""

    node: Node
    output_nr: int
    ownership_token: Any = None


def get_gradient_edge(tensor: Tensor) -> GradientEdge:
    """Where this tensor's gradient goes."""
    if not tensor.requires_grad:
        raise AutogradError("a tensor that does not require grad has no gradient edge")
    target, output = edge_of(tensor)
    return GradientEdge(*node_of(target).inner(output))


def increment_version(tensor: Tensor | Iterable[Tensor]) -> None:
    """Tell autograd of a write that it could not see, such as one through NumPy."""
    for x in (tensor,) if isinstance(tensor, Tensor) else tensor:
        count_write(x)


class saved_tensors_hooks(local.Scope):
    """A block in which autograd keeps `pack_hook(tensor)`, and gets the tensor back from `unpack_hook`."""

    def __init__(self, pack_hook: Callable[[Tensor], Any], unpack_hook: Callable[[Any], Tensor]) -> None:
        super().__init__(self._with_hooks)
        self.pack_hook, self.unpack_hook = pack_hook, unpack_hook

    def _with_hooks(self, state: local.State) -> local.State:
        if (message := _refusal.get()) is not None:
            raise AutogradError(message)
        return state.but(saved_hooks=(*state.saved_hooks, (self.pack_hook, self.unpack_hook)))


class save_on_cpu(saved_tensors_hooks):
    """A block in which what autograd saves is kept on the CPU. `pin_memory` and `device_type` are hints."""

    def __init__(self, pin_memory: bool = False, device_type: str = "cuda") -> None:
        super().__init__(lambda x: (x.detach() if x.is_meta else x.detach().cpu(), x.device), lambda p: p[0].to(p[1]))


def allow_mutation_on_saved_tensors() -> saved_tensors_hooks:
    """A block in which autograd saves copies, so that no write spoils a gradient."""
    return saved_tensors_hooks(Tensor.clone, lambda copy: copy)


@contextlib.contextmanager
def disable_saved_tensors_hooks(error_message: str) -> Iterator[None]:
    """A block in which `saved_tensors_hooks` raises with this message."""
    if local.get().saved_hooks:
        raise AutogradError(error_message)
    token = _refusal.set(error_message)
    try:
        yield
    finally:
        _refusal.reset(token)


class _Handles(contextlib.ExitStack):
    """Removes several hooks together."""

    remove = contextlib.ExitStack.close


def register_multi_grad_hook(tensors: Sequence[Tensor], fn: Callable[[Any], None], *, mode: str = "all") -> Any:
    """Call `fn` once in each backward pass: with "all" the gradients (None if absent), or with "any" first one."""
    if mode not in ("all", "any"):
        raise ArgumentError(f"mode must be 'all' or 'any', not {mode!r}")
    count, arrived = len(tensors), ContextVar[dict[int, Tensor]]("arrived")  # Each pass has a context of its own.

    def finish(grads: dict[int, Tensor]) -> None:
        if 0 < len(grads) < count and mode == "all":
            fn([grads.get(number) for number in range(count)])

    def hook(number: int, grad: Tensor) -> None:
        if not (grads := arrived.get({})):
            arrived.set(grads)
            after_backward(functools.partial(finish, grads))
        grads[number] = grad
        if len(grads) == (count if mode == "all" else 1):
            fn([grads[number] for number in range(count)] if mode == "all" else grad)

    handles = _Handles()
    for number, x in enumerate(tensors):
        handles.callback(x.register_hook(functools.partial(hook, number)).remove)
    return handles
