"""Primitives: the operators that have kernels and rules. All else is composed of them.

A primitive is pure, takes positional arguments, counts axes from the end and never promotes. Its declaration is its
shape rule, which also checks the arguments.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from .._dispatch.operator import Operator
from .layout import Ints
from .tensor import Tensor

# `rule(batch_shape, batched, *args)`: each argument marked in `batched` has one leading axis per batch axis, of the
# batch's size or of size 1. The result has them all, at full size.
BatchRule = Callable[..., Any]
Spec = tuple[Ints, Any]  # A result's shape and dtype.

OUT = -1


class Partial:
    """The gradient for one argument, as `lambda g, ...`. Its other parameters say what to save for it.

    Each is `out`, the name of an argument, or that name followed by `_shape` or `_strides`.
    """

    def __init__(self, function: Callable[..., Any], names: list[str]) -> None:
        self.function = function
        self.sources: list[tuple[int, str]] = []
        code = function.__code__
        for name in code.co_varnames[1 : code.co_argcount]:
            argument, _, attribute = (name, "", "") if name in (*names, "out") else name.rpartition("_")
            self.sources.append((OUT if argument == "out" else names.index(argument), attribute))

    def __call__(self, g: Tensor, args: tuple[Any, ...], out: Tensor) -> Any:
        values = (*args, out)
        return self.function(g, *[getattr(values[i]._data, a) if a else values[i] for i, a in self.sources])


class Primitive(Operator):
    def __init__(self, name: str, infer: Callable[..., Any], signature: inspect.Signature | None = None) -> None:
        super().__init__(f"prim.{name}", signature or infer, public=False)
        self.infer = infer
        self.partials: dict[int, Partial] = {}
        # For a primitive whose partials depend on its arguments.
        self.partials_for: Callable[[tuple[Any, ...]], dict[int, Partial]] | None = None
        # `jvp(tangents, out, *args)`, with None for the tangent of a constant.
        self.jvp: Callable[..., Any] | None = None
        self.batch: BatchRule | None = None
        # Serves gradients where there is no rule.
        self.decomposition: Callable[..., Any] | None = None

    def differentiate(self, **partials: Callable[..., Any]) -> None:
        names = self.schema.names
        self.partials = {names.index(name): Partial(rule, names) for name, rule in partials.items()}
