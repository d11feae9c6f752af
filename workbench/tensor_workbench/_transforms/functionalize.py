"""functionalize: run a function with each write replaced by a new value."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .. import _primitives as P
from .._autograd import function as functions
from .._base.errors import ArgumentError, ends_at_user_line
from .._core.primitive import Primitive
from .._core.tensor import Tensor
from .._dispatch.operator import Operator
from .._primitives.views import View
from . import trees
from .level import Level, beneath_dims, wrapper
from .vmap import named_like


class PureLevel(Level):
    """It adds nothing to a value. Being a level is what makes its writes pure."""

    name = "functionalize"

    def __init__(self, copies_views: bool) -> None:
        super().__init__()
        self.copies_views = copies_views
        self.arguments: dict[int, Tensor] = {}

    def source(self, x: Tensor) -> Tensor:
        return self.arguments.setdefault(id(x), wrapper(x, self))

    def is_argument(self, x: Tensor) -> bool:
        return any(x is argument for argument in self.arguments.values())

    def wrapped(self, tree: Any) -> Any:
        return trees.map_tensors(lambda y: wrapper(y, self), tree)

    def primitive(self, op: Primitive, args: tuple[Any, ...]) -> Any:
        out = op.call(*map(self.unwrap, args))
        return self.wrapped(P.compact(out) if self.copies_views and isinstance(op, View) else out)

    def custom(self, op: Operator, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        args, kwargs = trees.map_tensors(self.unwrap, (args, kwargs))
        return self.wrapped(op.call(*args, **kwargs))

    def function(self, function: Any, args: tuple[Any, ...], needs: Any) -> tuple[Any, functions.FunctionCtx]:
        result, ctx = functions.run(function, tuple(map(self.unwrap, args)), needs)
        return self.wrapped(result), ctx


def functionalize(func: Callable[..., Any], *, remove: str = "mutations") -> Callable[..., Any]:
    """`func` with no write to what it computes from its arguments. One that it changes is written once, at the end.

    With `remove="mutations_and_views"`, views are copies too.
    """
    if remove not in ("mutations", "mutations_and_views"):
        raise ArgumentError(f"remove must be 'mutations' or 'mutations_and_views', not {remove!r}")

    @ends_at_user_line
    def pure(*args: Any, **kwargs: Any) -> Any:
        level = PureLevel(remove != "mutations")
        args, kwargs = trees.map_tensors(lambda x: beneath_dims(x, lambda y, _: level.source(y)), (args, kwargs))

        def body() -> Any:
            return trees.map_tensors(lambda x: beneath_dims(x, lambda y, _: level.unwrap(y)), func(*args, **kwargs))

        result = level.run(func, body)
        level.arguments.clear()
        return result

    return named_like(func, pure)
