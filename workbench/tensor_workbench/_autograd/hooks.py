"""The Tensor methods of autograd: `backward`, `detach` and hooks."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence

from .._base import events
from .._base.errors import AutogradError, ends_at_user_line
from .._base.hooks import RemovableHandle, add_hook
from .._core.methods import expose
from .._core.tensor import Tensor, alias, copied_from, fresh, link_view
from .._dispatch import local
from .._dispatch.keys import AUTOGRAD, BACKENDS, DIMS, FOLLOW, IMPLICIT, TRANSFORM
from .._dispatch.operator import Operator
from . import engine
from .chains import steps_to, take


@ends_at_user_line
def backward(
    self: Tensor,
    gradient: Tensor | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    inputs: Tensor | Sequence[Tensor] | None = None,
) -> None:
    """Add this tensor's gradients to the `.grad` of the leaves it comes from."""
    engine.backward(self, gradient, retain_graph, create_graph, inputs)


def _alias(input: Tensor) -> Tensor:
    """`detach` as an operator, which a compiled call can put off."""
    return alias(fresh(input))


_detached = Operator("detach", _alias, public=False)
_detached.register(IMPLICIT, _alias)
_PLAIN = BACKENDS | AUTOGRAD | FOLLOW


def detach(self: Tensor) -> Tensor:
    """An alias of this tensor with no history."""
    if events.recorders and (recorder := events.current()):
        for watcher in recorder.inherited + recorder.watchers:
            watcher.detached(recorder.innermost(), self)
    if local.get().included & FOLLOW and not (self._keys & ~_PLAIN or (self._storage and self._storage.copies)):
        return _detached(self)
    if not fresh(self)._keys & (TRANSFORM | DIMS):
        if self._storage and self._storage.copies and (source := copied_from(self)) is not None:
            made = alias(source)  # A conjugate stays linked, or writes to it would be lost.
            for primitive, parameters in steps_to(self, source):
                made, parent = take(made, primitive, parameters), made
                link_view(made, parent, primitive, parameters)
            return made
        return alias(self)
    level, inner, extra = self._wrapped
    if level is not None:
        return level.detached(self)
    made = alias(self)
    made._wrapped = (None, detach(inner), extra)
    return made


def detach_(self: Tensor) -> Tensor:
    """Drop this tensor's history."""
    local.settle(self)
    self._wrapped = local.at_once(detach, self)._wrapped
    self._edge = self._view = None
    self._keys &= ~AUTOGRAD
    return self


def register_hook(self: Tensor, hook: Callable[[Tensor], Tensor | None]) -> RemovableHandle:
    """Call `hook` on this tensor's gradient. If it returns a tensor, that replaces the gradient."""
    if not self.requires_grad:
        raise AutogradError("cannot register a hook on a tensor that does not require grad")
    if (edge := fresh(self)._edge) is not None:
        node, output = edge[0].inner(edge[1])
        node.hooks = node.hooks or {}
        handle = add_hook(node.hooks.setdefault(output, {}), hook)
        if self._retainer:
            retain_grad(self)  # `.grad` takes what the last hook leaves.
        return handle
    if self._wrapped:
        raise AutogradError("cannot register a hook on a batched tensor; register it outside vmap or dims")
    self._hooks = self._hooks or {}
    return add_hook(self._hooks, hook)


def register_post_accumulate_grad_hook(self: Tensor, hook: Callable[[Tensor], None]) -> RemovableHandle:
    """Call `hook` on this leaf once its `.grad` has been updated."""
    if not (self.requires_grad and self.is_leaf):
        raise AutogradError("only a leaf that requires grad accumulates gradients")
    engine.leaves_are_watched = True
    self._accumulate_hooks = self._accumulate_hooks or {}
    return add_hook(self._accumulate_hooks, hook)


def retain_grad(self: Tensor) -> None:
    """Fill `.grad` in a backward pass, although this tensor is not a leaf."""
    owner = weakref.ref(self)

    def keep(grad: Tensor) -> None:
        if (tensor := owner()) is not None:
            tensor._grad = grad.clone() if tensor._grad is None else tensor._grad + grad

    if self._retainer:
        self._retainer.remove()
        self._retainer = None
    if not (self.requires_grad and self.is_leaf):
        self._retainer = register_hook(self, keep)


for _method in (backward, detach, detach_, register_hook, register_post_accumulate_grad_hook, retain_grad):
    expose(_method.__name__, _method)
expose("retains_grad", property(lambda self: self._retainer is not None))
