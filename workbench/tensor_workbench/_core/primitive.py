"""Primitives: the operators that have kernels and rules. All else is composed of them.

A primitive is pure, takes positional arguments, counts axes from the end and never promotes. Its declaration is its
shape rule, which also checks the arguments.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from tensor_workbench_kernels.layout import Layout
from tensor_workbench_kernels.sizes import largest

from .._base.dtypes import BY_NUMPY
from .._dispatch.keys import META
from .._dispatch.operator import Operator
from .layout import Ints, require_possible
from .tensor import Tensor, make

# `rule(batch_shape, batched, *args)`: each argument marked in `batched` has one leading axis per batch axis, of the
# batch's size or of size 1. The result has them all, at full size.
BatchRule = Callable[..., Any]
Spec = tuple[Ints, Any]  # A result's shape and dtype.

OUT = -1
_FLOPS_PER_ELEMENT = 32  # A product is as much work as this many times fewer elements.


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


class Structured(Primitive):
    """A primitive with a kernel of its own in each backend, which is found there by its name.

    Its rules here take a *signature*, in which each tensor is a `Layout`, and most take the result's layout first.
    """

    def __init__(
        self,
        infer: Callable[..., Spec],
        *,
        order: Callable[..., Ints | None] = lambda *signature: None,
        free_order: Callable[..., Ints | None] | None = None,
        flops: Callable[..., int] = lambda out, *signature: 0,
        work: Callable[..., int] | None = None,
        checks: Callable[..., tuple[int, int, int]] | None = None,
        can_fail: bool = False,
        exact: bool = False,
        kernel_args: Callable[..., tuple[Any, ...]] = lambda out, *signature: signature,
    ) -> None:
        """`order` gives the result's axes in memory, outermost first. With a `free_order` the kernels take any, and
        that is the one for a result that nobody sees. `work` is in elements, and picks the engine.

        `can_fail` says that some values raise. `checks` says so too, and gives the position of an operand and the
        range in which its values must lie. `exact` says that every kernel on the CPU gives the same bits.
        """
        super().__init__(infer.__name__, infer)
        self.order, self.flops, self.work, self.kernel_args = order, flops, work or self._largest, kernel_args
        self.free_order, self.checks, self.can_fail = free_order, checks, can_fail or checks is not None
        self.is_exact = exact
        roles = [p.annotation == "Tensor" and p.kind is not p.VAR_POSITIONAL for p in self.schema.parameters]
        # How many tensors it takes, if they come first.
        self.arity = sum(roles) if roles[0] and roles == sorted(roles, reverse=True) else None

    def _largest(self, out: Layout, *signature: Any) -> int:
        sizes = [x.size for x in (out, *signature) if type(x) is Layout]
        return largest(self.flops(out, *signature) // _FLOPS_PER_ELEMENT, *sizes)

    def signature(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        return tuple([Layout.of(x._data) if isinstance(x, Tensor) else x for x in args])

    def layouts(self, *signature: Any) -> tuple[Layout, ...]:
        shape, dtype = self.infer(*[stand_in(x) if type(x) is Layout else x for x in signature])
        require_possible(shape)
        return (Layout.dense(shape, dtype._numpy, self.order(*signature)),)


def stand_in(layout: Layout) -> Tensor:
    """What a shape rule can be asked about."""
    return make(layout, BY_NUMPY[layout.dtype], META)
