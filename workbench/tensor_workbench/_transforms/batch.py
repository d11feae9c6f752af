"""The level that vmap opens. Its wrappers hide one leading axis."""

from __future__ import annotations

import copy
import gc
from typing import Any, NamedTuple

from .._autograd import function as functions
from .._autograd.chains import steps_to, written
from .._autograd.engine import conform
from .._autograd.function import FunctionCtx, as_tuple, like
from .._autograd.write import write
from .._base import events, kinds
from .._base.errors import TransformError, warn
from .._base.location import describe, user_site
from .._core.primitive import Primitive
from .._core.tensor import Tensor, base_of, outdate_views
from .._dispatch import local
from .._dispatch.operator import Operator
from .._ops.joining import stack
from .._primitives.batching import align
from . import trees
from .level import Level, numbers, wrapper
from .report import reported


class BatchInfo(NamedTuple):
    """What a user's batching rule is told."""

    batch_size: int
    randomness: str


class BatchLevel(Level):
    name = "vmap"
    dim: kinds.Axis | None = None  # The first-class dim that it maps over, for traces.

    def __init__(self, size: int, randomness: str) -> None:
        super().__init__()
        self.size, self.randomness = size, randomness
        self.depth = sum(level.name == "vmap" for level in local.get().levels) + 1

    def axis(self) -> kinds.Axis:
        return self.dim or {"id": f"vmap{self.depth}", "label": "vmap" if self.depth == 1 else f"vmap{self.depth}"}

    def wrap(self, x: Tensor, axis: int | None = 0) -> Tensor:
        return x if axis is None else wrapper(x.movedim(axis, 0) if axis else x, self, None, 1)

    def physical(self, x: Tensor) -> Tensor:
        """`x` with the batch axis in front, whether it varies along it or not."""
        return x._wrapped[1] if self.owns(x) else x.expand(self.size, *x._data.shape)

    def primitive(self, op: Primitive, args: tuple[Any, ...]) -> Any:
        if events.recorders:
            rule: Any = op.batch
            return reported(op.name, rule.__name__, op.schema.named(args, {}), lambda: self._batched(rule, args))
        return self._batched(op.batch, args)

    def _batched(self, rule: Any, args: tuple[Any, ...]) -> Any:
        batched, physical = [], []
        for x in args:
            owned = isinstance(x, Tensor) and x._wrapped is not None and x._wrapped[0] is self
            batched.append(owned)
            physical.append(x._wrapped[1] if owned else x)
        out = rule((self.size,), tuple(batched), *physical)
        return tuple(map(self.wrap, out)) if isinstance(out, tuple) else wrapper(out, self, None, 1)

    def write(self, target: Tensor, value: Tensor) -> None:
        base = base_of(target)
        if not self.owns(base):
            return super().write(target, value)
        if base_of(target._wrapped[1]) is not base_of(base._wrapped[1]):
            # With the batch axis in place, this view took a copy.
            target, value = base, written(base, steps_to(target), value)
        write(*align(1, (True, self.owns(value)), (target._wrapped[1], self.unwrap(value))))
        return outdate_views(base)

    def settle(self) -> None:
        if any(reference() is not None for reference, _ in self.replaced):
            gc.collect()
        if self.restore():
            raise TransformError(
                f"the vmap at {describe(self.site)} wrote a batched value to a tensor that outlives it, which cannot "
                "hold one value per example and was left as it was; return the value, or pass the tensor in batched"
            )

    def draws_separately(self) -> bool:
        if self.randomness == "error":
            raise TransformError(
                f"vmap: {describe(user_site())} draws random numbers; pass randomness='different' for a draw per "
                "example, or randomness='same' for one that they share"
            )
        return self.randomness == "different"

    def detached(self, x: Tensor) -> Tensor:
        return self.wrap(x._wrapped[1].detach())

    def read(self, x: Tensor) -> Any:
        raise TransformError(
            f"vmap: {describe(user_site())} reads the value of a batched tensor (by `if`, .item() or the like), but it "
            f"has one for each of {self.size} examples; use wb.where in place of a branch, or read it outside vmap"
        )

    def outlived(self, x: Tensor) -> None:
        raise TransformError(
            f"{describe(user_site())} uses a tensor that escaped from the vmap at {describe(self.site)}; "
            "return it from the mapped function rather than storing it outside"
        )

    def _outside(self, function: Any, *args: Any, **kwargs: Any) -> Any:
        state = local.get()
        return local.run(state.but(levels=tuple(x for x in state.levels if x is not self)), function, *args, **kwargs)

    def _by_rule(self, rule: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if any(self.owns(x) for x in functions.tensors_in(tuple(kwargs.values()))):
            raise TransformError("a batching rule cannot take a batched keyword-only argument; make it positional")
        in_dims = tuple(
            trees.tree_map(lambda x: 0 if self.owns(x) else None, arg) if functions.tensors_in(arg) else None
            for arg in args
        )
        info = BatchInfo(self.size, self.randomness)
        answer = self._outside(rule, info, in_dims, *trees.map_tensors(self.unwrap, args), **kwargs)
        if not isinstance(answer, tuple) or len(answer) != 2:
            raise TransformError("a batching rule must return (result, out_dims)")
        leaves, rebuild = trees.flatten(answer[0])
        axes = trees.spread(answer[1], answer[0], len(leaves), "a batching rule's out_dims")
        for y, axis in zip(leaves, axes, strict=True):
            if axis is not None and y.size(axis) != self.size:
                raise TransformError(f"a batching rule gave shape {list(y.shape)}, whose dim {axis} is not {self.size}")
        return rebuild([self.wrap(y, axis) for y, axis in zip(leaves, axes, strict=True)])

    def _by_loop(self, op: Operator, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        cure = f"give it one with wb.library.register_vmap({op.name!r}, rule)"
        if not self.size:
            raise TransformError(f"vmap: {op.name} has no batching rule, and an empty batch cannot be looped; {cure}")
        if not getattr(op, "warned_of_loop", False):
            op.warned_of_loop = True  # type: ignore[attr-defined]
            warn(f"vmap: {op.name} has no batching rule, so it runs in a loop of {self.size} calls; {cure}")
        results = []
        for i in range(self.size):
            one, named = trees.map_tensors(lambda x, i=i: x._wrapped[1][i] if self.owns(x) else x, (args, kwargs))  # type: ignore[misc]
            results.append(trees.flatten(self._outside(op.call, *one, **named)))
        columns = zip(*[leaves for leaves, _ in results], strict=True)
        return results[0][1](
            [self.wrap(stack(column)) if isinstance(column[0], Tensor) else column[0] for column in columns]
        )

    def custom(self, op: Operator, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        rule = op.latest("Vmap")
        details: kinds.Batch
        if rule:
            name, details, run = rule.function.__name__, {}, lambda: self._by_rule(rule.function, args, kwargs)
        else:
            name, details, run = "loop", {"loops": self.size}, lambda: self._by_loop(op, args, kwargs)
        return reported(op.name, name, op.schema.named(args, kwargs), run, **details) if events.recorders else run()

    def function(self, function: Any, args: tuple[Any, ...], needs: Any) -> tuple[Any, FunctionCtx]:
        if function.vmap is not None and function.setup_context is not None:
            result, ctx = self._by_rule(function.vmap, args, {}), FunctionCtx(needs)
            function.setup_context(ctx, args, result)
            return result, ctx
        inner = tuple(map(self.unwrap, args))
        batched = _Batched(self, function, args)
        result, outer = functions.run(batched, inner, needs)
        physical = as_tuple(result)
        outputs = tuple(self.wrap(y) if isinstance(y, Tensor) else y for y in physical)
        known = {id(a): b for a, b in zip(inner + physical, args + outputs, strict=True)}
        return like(result, outputs), batched.logical_context(outer, known)


class _Batched:
    """A Function over a whole batch, made by running another's methods under vmap."""

    setup_context = vmap = None

    def __init__(self, level: BatchLevel, function: Any, args: tuple[Any, ...]) -> None:
        self.level, self.function, self.__name__ = level, function, function.__name__
        self.batched = [level.owns(x) for x in args]
        self.specs = [(x._data.shape, x.dtype) if isinstance(x, Tensor) else None for x in args]

    def _wrapped(self, values: Any, flags: Any) -> tuple[Any, ...]:
        return tuple(self.level.wrap(x) if flag and x is not None else x for x, flag in zip(values, flags, strict=True))

    def forward(self, ctx: FunctionCtx, *physical: Any) -> Any:
        level = self.level
        result, logical = functions.run_forward(
            self.function, self._wrapped(physical, self.batched), ctx.needs_input_grad
        )
        outputs = tuple(level.physical(y) if isinstance(y, Tensor) else y for y in as_tuple(result))
        self.flags = {name: [level.owns(x) for x in getattr(logical, name) or ()] for name in _HELD}
        for name in _HELD:
            if held := getattr(logical, name):
                setattr(ctx, name, tuple(map(level.unwrap, held)))
                setattr(logical, name, ())
        ctx._materialize, self.logical = logical._materialize, logical
        return like(result, outputs)

    def logical_context(self, ctx: FunctionCtx, known: dict[int, Any]) -> FunctionCtx:
        logical = copy.copy(self.logical)
        logical.needs_input_grad = ctx.needs_input_grad
        for name, flags in self.flags.items():
            held = getattr(ctx, name) or ()
            if held and len(held) == len(flags):
                wrapped = self._wrapped(held, flags)
                setattr(logical, name, tuple(known.get(id(x), w) for x, w in zip(held, wrapped, strict=True)))
        return logical

    def _reopened(self, body: Any) -> Any:
        """Derivatives run after the vmap has ended, perhaps inside newer levels, so its level opens again on top."""
        level = self.level
        before = level.number, level.alive
        try:
            level.number, level.alive = next(numbers), True
            return body()
        finally:
            level.number, level.alive = before

    def backward(self, ctx: FunctionCtx, *grads: Any) -> Any:
        def body() -> Any:
            results = as_tuple(
                self.function.backward(self.logical_context(ctx, {}), *self._wrapped(grads, [True] * len(grads)))
            )
            specs = self.specs + [None] * len(results)
            return [
                self.level.physical(conform(g, *s, self.__name__)) if g is not None and s else g
                for g, s in zip(results, specs, strict=False)
            ]

        return self._reopened(body)

    def jvp(self, ctx: FunctionCtx, *tangents: Any) -> Any:
        def body() -> Any:
            logical = self.logical_context(ctx, {})._in_forward_mode()
            results = as_tuple(self.function.jvp(logical, *self._wrapped(tangents, self.batched)))
            return [t if t is None else self.level.physical(t) for t in results]

        return self._reopened(body)


_HELD = ("saved_tensors", "_for_forward", "_constant")
