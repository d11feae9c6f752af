"""Levels. A transform wraps its arguments; the wrapper with the highest level interprets each primitive by
unwrapping its own values and dispatching afresh."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable
from typing import Any, Unpack

from .. import _primitives as P
from .._autograd import function as functions
from .._autograd.chains import steps_to, written
from .._autograd.write import check_fits, require_not_leaf, write, write_operator
from .._base import events, kinds
from .._base.location import user_site
from .._core.layout import MetaArray
from .._core.primitive import Primitive
from .._core.tensor import Tensor, base_of, become, count_write, fresh, make, outdate_views, storage_of, version_of
from .._dispatch import local
from .._dispatch.keys import BACKENDS, DIMS, FOLLOW, TRANSFORM
from .._dispatch.operator import Kernel, Operator, not_composite, register_fallback
from .._primitives.linear import primitive_of

numbers = itertools.count(1)


def wrapper(inner: Tensor, level: Level | None, extra: Any = None, hidden: int = 0) -> Tensor:
    """A tensor that stands for `inner` without its first `hidden` axes. With no level, `extra` holds its dims."""
    data = inner._data
    if hidden:
        data = MetaArray(data.shape[hidden:], data.dtype, data.strides[hidden:])
    made = make(data, inner.dtype, inner._keys & BACKENDS | (DIMS if level is None else TRANSFORM))
    made._wrapped = (level, inner, extra)
    return made


def beneath_dims(x: Tensor, change: Callable[[Tensor, int], Tensor]) -> Tensor:
    """Apply `change(tensor, number of dims)` under any first-class dims, which always stay outermost."""
    if not fresh(x)._keys & DIMS:
        return change(x, 0)
    _, positional, dims = x._wrapped
    return wrapper(change(fresh(positional), len(dims)), None, dims, len(dims))


class Level:
    """One running transform."""

    name: str

    def __init__(self) -> None:
        self.number = next(numbers)
        self.alive = True
        self.site = user_site(3)
        # Tensors from outside whose value a write replaced: each with what it was before.
        self.replaced: list[tuple[weakref.ref[Tensor], Tensor]] = []

    def owns(self, x: Any) -> bool:
        return isinstance(x, Tensor) and x._wrapped is not None and x._wrapped[0] is self

    def unwrap(self, x: Any) -> Any:
        return x._wrapped[1] if self.owns(x) else x

    def entered(self, state: local.State) -> local.State:
        return state.but(levels=(*state.levels, self))

    def run(self, function: Callable[..., Any], body: Callable[[], Any], /, **details: Unpack[kinds.Transform]) -> Any:
        """Call `body`, which calls the user's `function`, as the level's whole life."""
        if local.get().included & FOLLOW:
            return local.at_once(self.run, function, body, **details)
        try:
            if not events.recorders:
                result = local.run(self.entered(local.get()), body)
            else:
                label = getattr(function, "__name__", type(function).__name__)
                with events.span(kinds.TRANSFORM, self.name, details | {"function": label, "level": self.number}):
                    result = local.run(self.entered(local.get()), body)
        except BaseException:
            self.restore()
            raise
        finally:
            self.alive = False
        if self.replaced:
            self.settle()
        return result

    def restore(self) -> list[tuple[Tensor, Tensor]]:
        """Give the replaced tensors that still exist their old state. Returns each with its latest value."""
        found = []
        for reference, before in reversed(self.replaced):
            if (tensor := reference()) is not None:
                found.append(
                    (tensor, self.unwrap(tensor) if self.owns(tensor) else become(make(None, tensor.dtype, 0), tensor))
                )
                become(tensor, before)
                outdate_views(tensor)
        self.replaced.clear()
        return found

    def settle(self) -> None:
        """Make the writes of this level visible outside it."""
        for tensor, value in self.restore():
            write(self.unwrap(tensor), value)

    def write(self, target: Tensor, value: Tensor) -> None:
        """Nothing is stored: the base takes a new value, and its views are taken again."""
        base = base_of(target)
        if local.get().record_from == 0:
            require_not_leaf(base, target)
        new = P.compact(written(base, steps_to(target), value))
        count_write(base)
        storage, version = storage_of(base), version_of(base)
        from_outside = not self.owns(base) or self.is_argument(base)
        if from_outside and not any(reference() is base for reference, _ in self.replaced):
            self.replaced.append((weakref.ref(base), become(make(None, base.dtype, 0), base)))
        become(base, new)
        base._storage, storage.version = storage, version
        outdate_views(base)

    def is_argument(self, x: Tensor) -> bool:
        return False

    def draws_separately(self) -> bool:
        return False

    def detached(self, x: Tensor) -> Tensor:
        return x._wrapped[1].detach()

    def read(self, x: Tensor) -> Any:
        return P.read(x._wrapped[1])

    def outlived(self, x: Tensor) -> None:
        """A value that outlives a derivative is just its value."""
        inner = fresh(x._wrapped[1])
        become(x, inner.view_as(inner))

    def primitive(self, op: Primitive, args: tuple[Any, ...]) -> Any:
        raise NotImplementedError

    def function(self, function: Any, args: tuple[Any, ...], needs: Any) -> tuple[Any, functions.FunctionCtx]:
        raise NotImplementedError

    def custom(self, op: Operator, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """A user's operator is differentiated as the Function that `register_autograd` made of it."""
        found = op.latest("Derivative")
        return (found.function if found else functions.OperatorFunction.calling(op))(*args, **kwargs)


def top_level(args: Any) -> Level | None:
    """The highest level among the arguments, or None if they had outlived it and are now plain."""
    top = None
    for x in args:
        if isinstance(x, Tensor) and x._keys & TRANSFORM:
            level = x._wrapped[0]
            if not level.alive:
                level.outlived(x)
                return None
            if top is None or level.number > top.number:
                top = level
    return top


def interpret(op: Primitive, below: Kernel) -> Kernel:
    def kernel(*args: Any) -> Any:
        level = top_level(args)
        return op.call(*args) if level is None else level.primitive(op, args)

    return kernel


def interpret_custom(op: Operator, below: Kernel) -> Kernel:
    def kernel(*args: Any, **kwargs: Any) -> Any:
        level = top_level(functions.tensors_in((*args, *kwargs.values())))
        return op.call(*args, **kwargs) if level is None else level.custom(op, args, kwargs)

    return kernel


def write_at_level(target: Tensor, value: Tensor) -> None:
    level = top_level((target, value))
    if level is None:
        return write(target, value)
    check_fits(target, value)
    return level.write(target, value)


def read_at_level(x: Tensor) -> Any:
    level = top_level((x,))
    return P.read(x) if level is None else level.read(x)


def _apply_function(function: Any, args: tuple[Any, ...], needs: Any) -> tuple[Any, functions.FunctionCtx]:
    level = top_level(args)
    return functions.run(function, args, needs) if level is None else level.function(function, args, needs)


register_fallback(TRANSFORM, interpret_custom, "the highest level applies the operator's own rule", not_composite)
register_fallback(TRANSFORM, interpret, "the highest level interprets it", lambda op: isinstance(op, Primitive))
write_operator.register(TRANSFORM, write_at_level)
primitive_of(P.read).register(TRANSFORM, read_at_level)
functions.interpreters[TRANSFORM] = _apply_function
