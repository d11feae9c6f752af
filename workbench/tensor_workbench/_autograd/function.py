"""Operations whose derivative the user writes."""

from __future__ import annotations

import copy
import functools
import inspect
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

from .._base import events, kinds
from .._base.dtypes import FLOATING
from .._base.errors import AutogradError, UnsupportedError, ends_at_user_line
from .._base.location import user_site
from .._core.node import CustomNode, Node, edge_of
from .._core.saved import Saved
from .._core.tensor import Tensor, alias, count_write, fresh
from .._dispatch import local
from .._dispatch.keys import AUTOGRAD, DIMS, FOLLOW, TRANSFORM
from .write import record_write

# `(function, args, needs) -> (result, ctx)` for arguments under a transform or with dims, by key. Those layers fill it.
interpreters: dict[int, Callable[..., tuple[Any, FunctionCtx]]] = {}


_OWN = ("needs_input_grad", "saved_tensors", "_for_forward", "_dirty", "_constant", "_materialize")


class FunctionCtx:
    """Carries what `forward` saves to `backward`."""

    # Each transform has its own copy of these, and all copies share the user's attributes.
    __slots__ = (*_OWN, "__dict__", "__weakref__")

    def __init__(self, needs_input_grad: tuple[bool, ...]) -> None:
        self.needs_input_grad = needs_input_grad
        self.saved_tensors: tuple[Any, ...] = ()
        self._for_forward: tuple[Any, ...] | None = None
        self._dirty: tuple[Tensor, ...] = ()
        self._constant: tuple[Tensor, ...] = ()
        self._materialize = True

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        """Keep tensors for `backward`, which reads them from `saved_tensors`."""
        if not all(x is None or isinstance(x, Tensor) for x in tensors):
            raise AutogradError("save_for_backward takes tensors and None; keep other values as attributes of ctx")
        self.saved_tensors = tensors

    def save_for_forward(self, *tensors: Tensor | None) -> None:
        """Keep tensors for `jvp`, which reads them from `saved_tensors`."""
        self._for_forward = tensors

    def mark_dirty(self, *tensors: Tensor) -> None:
        """Declare the inputs that `forward` changed in place and returns."""
        self._dirty = tensors

    def mark_non_differentiable(self, *tensors: Tensor) -> None:
        """Declare the outputs that have no gradient."""
        self._constant = tensors

    def set_materialize_grads(self, value: bool) -> None:
        """Whether `backward` gets zeros, rather than None, for an output that received no gradient."""
        self._materialize = value

    @property
    def saved_variables(self) -> tuple[Any, ...]:
        """The older name of `saved_tensors`."""
        return self.saved_tensors

    def __copy__(self) -> FunctionCtx:
        ctx = object.__new__(FunctionCtx)
        ctx.needs_input_grad, ctx.saved_tensors, ctx.__dict__ = self.needs_input_grad, self.saved_tensors, self.__dict__
        ctx._for_forward, ctx._dirty, ctx._constant = self._for_forward, self._dirty, self._constant
        ctx._materialize = self._materialize
        return ctx

    def _in_forward_mode(self) -> FunctionCtx:
        """The context as `jvp` sees it."""
        ctx = copy.copy(self)
        ctx.saved_tensors = self._for_forward or self.saved_tensors
        return ctx

    def _renamed(self, old: tuple[Any, ...], new: tuple[Any, ...]) -> FunctionCtx:
        """A copy that refers to the tensors in `new` where this one refers to those in `old`."""
        ctx, replacement = self.__copy__(), dict(zip(map(id, old), new, strict=True))
        for name in ("saved_tensors", "_for_forward", "_constant"):
            if held := getattr(self, name):
                setattr(ctx, name, tuple([replacement.get(id(x), x) for x in held]))
        return ctx


class Function:
    """Subclass it with static `forward` and `backward` methods, and call `apply`.

    `forward` takes `ctx` first, unless the class also defines `setup_context`. It works under `vmap` as it is; a static
    `vmap` method can do better. Forward mode needs a static `jvp` method.
    """

    generate_vmap_rule = False
    setup_context: Any = None
    vmap: Any = None

    @staticmethod
    def forward(*args: Any, **kwargs: Any) -> Any:
        raise UnsupportedError("an autograd.Function needs a static forward method")

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Any) -> Any:
        raise UnsupportedError("this autograd.Function has no backward method, so it has no gradient; define one")

    def __init_subclass__(cls) -> None:
        if "vjp" in vars(cls):
            cls.backward = vars(cls)["vjp"]  # type: ignore[method-assign]

    @staticmethod
    def jvp(ctx: Any, *grad_inputs: Any) -> Any:
        raise UnsupportedError("forward mode needs a static jvp method on this autograd.Function; define one")

    @classmethod
    @ends_at_user_line
    def apply(cls, *args: Any, **kwargs: Any) -> Any:
        """Run `forward`, and record `backward` as its derivative."""
        if kwargs or cls.setup_context:
            ctx = () if cls.setup_context else (None,)
            bound = inspect.signature(cls.forward).bind(*ctx, *args, **kwargs)
            bound.apply_defaults()
            args = bound.args[len(ctx) :]
        if not events.recorders:
            return run(cls, args)[0]
        with events.span(kinds.OP, cls.__name__):
            return run(cls, args)[0]


def once_differentiable(fn: Callable[..., Any]) -> Callable[..., Any]:
    """Decorate a `backward` method that cannot itself be differentiated, so that trying raises."""

    def refuse(*_: Any) -> Any:
        raise AutogradError(f"{fn.__qualname__} is marked once_differentiable, so it has no second derivative")

    @functools.wraps(fn)
    def backward(ctx: Any, *grads: Any) -> Any:
        result = local.run(local.get().but(record_from=local.NEVER), fn, ctx, *grads)
        edges = [edge_of(x) for x in tensors_in((grads, ctx.saved_tensors)) if x._keys & local.get().allowed & AUTOGRAD]
        outputs = [alias(y) if edges and isinstance(y, Tensor) else y for y in as_tuple(result)]
        for y in tensors_in(outputs) if edges else ():
            Node(fn.__name__, refuse, edges, (), [(y._data.shape, y.dtype)]).adopt(y)
        return like(result, outputs)

    return backward


def as_tuple(result: Any) -> tuple[Any, ...]:
    return tuple(result) if isinstance(result, (tuple, list)) else (result,)


def like(result: Any, outputs: Any) -> Any:
    """`outputs` in the form of `result`: one value, or a sequence."""
    return tuple(outputs) if isinstance(result, (tuple, list)) else outputs[0]


def tensors_in(value: Any) -> list[Tensor]:
    if isinstance(value, (tuple, list)):
        return [x for item in value for x in tensors_in(item)]
    return [value] if isinstance(value, Tensor) else []


def needing(edges: list[Any], needed_above: Any) -> tuple[bool, ...]:
    """Which arguments need a gradient, at this level or a higher one."""
    return tuple([edge is not None or bool(needed_above and needed_above[i]) for i, edge in enumerate(edges)])


def run_forward(function: Any, args: tuple[Any, ...], needs: tuple[bool, ...]) -> tuple[Any, FunctionCtx]:
    ctx = FunctionCtx(needs)
    if function.setup_context is None:
        return function.forward(ctx, *args), ctx
    result = function.forward(*args)
    function.setup_context(ctx, args, result)
    return result, ctx


def run(function: Any, args: tuple[Any, ...], needed_above: Any = None) -> tuple[Any, FunctionCtx]:
    """The result, and a context that refers to these arguments and that result."""
    keys, state = 0, local.get()
    if state.included & FOLLOW:
        return local.at_once(run, function, args, needed_above)
    for x in args:
        keys |= fresh(x)._keys if isinstance(x, Tensor) else 0
    if keys & (DIMS | TRANSFORM):
        return interpreters[DIMS if keys & DIMS else TRANSFORM](function, args, needed_above)
    edges = [edge_of(x) if isinstance(x, Tensor) and x._keys & state.allowed & AUTOGRAD else None for x in args]
    needs = needing(edges, needed_above)
    result, ctx = local.run(state.but(record_from=local.NEVER), run_forward, function, args, needs)
    for y in ctx._dirty:
        count_write(y)  # The write may have gone through NumPy.
    if not any(edges):
        return result, ctx
    raw = as_tuple(result)
    if not all(_among(y, raw) for y in ctx._dirty):
        raise AutogradError(f"{function.__name__}.forward must return each tensor that it marks as dirty")
    outputs = [alias(y) if isinstance(y, Tensor) else y for y in raw]
    made = [(y, out) for y, out in zip(raw, outputs, strict=True) if _among(y, ctx._dirty) or not _among(y, args)]
    returned = ctx._renamed(*zip(*made, strict=True)) if made else copy.copy(ctx)
    values = [y if _among(y, returned._constant) else out for y, out in zip(raw, outputs, strict=True)]
    attach(function, returned, edges, values, outputs, ctx)
    tracked = [x._storage for x in itertools.compress(args, edges)]
    for number, (y, out) in enumerate(zip(raw, tuple(outputs), strict=True)):
        if _among(y, returned._dirty):
            record_write(y, out)
            outputs[number], returned = y, returned._renamed((out,), (y,))
        elif isinstance(y, Tensor) and y._storage in tracked:
            out._cut_from_graph = True  # A write would change the input, and leave its history as it was.
    return like(result, outputs), returned


def _among(x: Any, values: tuple[Any, ...]) -> bool:
    return bool(values) and id(x) in map(id, values)


class _Kept(NamedTuple):
    """What the node of a Function holds."""

    function: Any
    ctx: FunctionCtx
    tensors: list[Saved | None]

    def attribute(self, node: Node, name: str) -> Any:
        if name == "saved_tensors":
            return tuple(x if x is None else x.unpack(node) for x in self.tensors)
        return getattr(self.ctx, name)


def attach(function: Any, ctx: FunctionCtx, edges: list[Any], values: Any, outputs: Any, kept: FunctionCtx) -> None:
    """Give `outputs` a node that calls `function.backward` with `kept`. `ctx` refers to the outputs as `values`."""
    numbers = {id(y): number for number, y in enumerate(outputs)}
    saved = [x if x is None else Saved(x, numbers.get(id(x))) for x in ctx.saved_tensors]
    specs = [(y._data.shape, y.dtype) if isinstance(y, Tensor) else None for y in outputs]
    differentiable = [
        isinstance(y, Tensor) and y.dtype._category >= FLOATING and not _among(y, ctx._constant) for y in values
    ]
    kept.saved_tensors, kept._for_forward, kept._dirty, kept._constant = (), None, (), ()
    node = CustomNode(function.__name__, _call_backward, edges, _Kept(function, kept, saved), specs)
    if any(saved):  # Otherwise nothing is freed, and backward may run again.
        node.site = user_site()
    for number, y in enumerate(outputs):
        if differentiable[number]:
            node.adopt(y, number)


def _call_backward(node: Node, grads: list[Any], needed: list[bool]) -> list[Any]:
    function, ctx, _ = node.saved
    if ctx._materialize:
        some = next(g for g in grads if g is not None)
        grads = [
            some.new_zeros(s[0], dtype=s[1]) if g is None and s else g for g, s in zip(grads, node.specs, strict=True)
        ]
    ctx.saved_tensors, ctx.needs_input_grad = node.saved.attribute(node, "saved_tensors"), tuple(needed)
    try:
        results = as_tuple(function.backward(ctx, *grads))
    finally:
        ctx.saved_tensors = ()  # A saved output refers to the node, so keeping it would be a cycle.
    if len(results) < len(needed) or any(extra is not None for extra in results[len(needed) :]):
        raise AutogradError(
            f"{node.label}.backward returned {len(results)} gradients for {len(needed)} arguments; "
            "return one for each argument of forward, with None for those that have none"
        )
    return list(results[: len(needed)])


class OperatorFunction:
    """A user's operator and its registered derivative, in the form of a Function."""

    vmap = None

    def __init__(self, op: Any, backward: Any, setup_context: Any, options: dict[str, Any]) -> None:
        self.op, self.options, self.__name__ = op, options, op.name
        self._backward, self._setup_context = backward, setup_context

    @classmethod
    def calling(cls, op: Any, backward: Any = None, setup_context: Any = None) -> Callable[..., Any]:
        def derivative(*args: Any, **kwargs: Any) -> Any:
            nested = [x for x in args if not isinstance(x, Tensor)] + list(kwargs.values())
            if any(x.requires_grad or x._wrapped for x in tensors_in(nested)):
                raise UnsupportedError("gradients flow only through tensors that are positional arguments themselves")
            return run(cls(op, backward, setup_context, kwargs), args)[0]

        return derivative

    def forward(self, *args: Any) -> Any:
        return self.op.call(*args, **self.options)

    def setup_context(self, ctx: FunctionCtx, inputs: tuple[Any, ...], output: Any) -> None:
        if self._setup_context is not None:
            self._setup_context(ctx, inputs, *([self.options] if self.options else []), output)

    def backward(self, ctx: FunctionCtx, *grads: Any) -> Any:
        if self._backward is None:
            raise AutogradError(f"{self.op.name} has no derivative; give it one with wb.library.register_autograd")
        return self._backward(ctx, *grads)

    def jvp(self, ctx: FunctionCtx, *tangents: Any) -> Any:
        raise UnsupportedError(f"{self.op.name} has no forward mode; call it in an autograd.Function that has a jvp")
