"""The levels of reverse and forward mode."""

from __future__ import annotations

import copy
from typing import Any

from .._autograd import function as functions
from .._autograd.function import FunctionCtx, as_tuple, like
from .._autograd.record import has_partials, primitive_node
from .._autograd.write import write
from .._base.dtypes import FLOATING
from .._core.node import Node
from .._core.primitive import Primitive
from .._core.tensor import Tensor, outdate_views
from .._dispatch import local
from .level import Level, wrapper


def is_differentiable(x: Any) -> bool:
    return isinstance(x, Tensor) and x.dtype._category >= FLOATING


class _DerivativeLevel(Level):
    """Only values that carry a derivative are wrapped."""

    def __init__(self) -> None:
        super().__init__()
        self.arguments: list[Tensor] = []

    def is_argument(self, x: Tensor) -> bool:
        return any(x is argument for argument in self.arguments)

    def finish_function(self, ctx: FunctionCtx, args: Any, inner: Any, result: Any, outputs: Any) -> Any:
        raw = as_tuple(result)
        for x, value in zip(args, inner, strict=True):
            for y, out in zip(raw, outputs, strict=True):
                if self.owns(x) and y is value and any(y is dirty for dirty in ctx._dirty):
                    if x._view is not None:
                        Level.write(self, x, out)
                    else:
                        x._edge, x._wrapped = out._edge, out._wrapped
                        outdate_views(x)
        return like(result, outputs), ctx._renamed((*raw, *inner), (*outputs, *args))


class ReverseLevel(_DerivativeLevel):
    """Its nodes save the unwrapped values, so that its backward pass is an ordinary program for the levels below."""

    name = "grad"

    def entered(self, state: local.State) -> local.State:
        # A no_grad outside silences only the levels outside.
        return state.but(levels=(*state.levels, self), record_from=min(state.record_from, self.number))

    def source(self, x: Tensor) -> Tensor:
        made = wrapper(x, self)
        Node("argument", lambda *_: (), [], (), [(x._data.shape, x.dtype)]).adopt(made)
        self.arguments.append(made)
        return made

    def _recording(self) -> bool:
        return local.get().record_from <= self.number

    def primitive(self, op: Primitive, args: tuple[Any, ...]) -> Any:
        recording, differentiable = self._recording(), has_partials(op)
        if recording and not differentiable and op.decomposition:
            return op.decomposition(*args)
        inner, tracked = list(args), []
        for position, x in enumerate(args):
            if self.owns(x):
                inner[position] = x._wrapped[1]
                if x._edge:
                    tracked.append((position, x._edge))
        out = op.call(*inner)
        if not (recording and differentiable and tracked and out.dtype._category >= FLOATING):
            return out
        made = wrapper(out, self)
        made._edge = (primitive_node(op, tracked, inner, out, False), 0)
        return made

    def write(self, target: Tensor, value: Tensor) -> None:
        if self._recording():
            super().write(target, value)
        else:
            write(self.unwrap(target), self.unwrap(value))

    def function(self, function: Any, args: tuple[Any, ...], needs: Any) -> tuple[Any, FunctionCtx]:
        inner = tuple(map(self.unwrap, args))
        edges = [x._edge if self.owns(x) and self._recording() else None for x in args]
        result, ctx = functions.run(function, inner, functions.needing(edges, needs))
        if not any(edges):
            return result, ctx._renamed(inner, args)
        raw = as_tuple(result)
        outputs = tuple(wrapper(y, self) if is_differentiable(y) else y for y in raw)
        functions.attach(function, ctx, edges, raw, outputs, copy.copy(ctx))
        return self.finish_function(ctx, args, inner, result, outputs)


class ForwardLevel(_DerivativeLevel):
    """Each wrapper carries its tangent."""

    name = "jvp"

    def dual(self, primal: Tensor, tangent: Tensor | None) -> Tensor:
        if tangent is None or not is_differentiable(primal):
            return primal
        if tangent.dtype is not primal.dtype:
            tangent = (tangent.real if tangent.is_complex() and not primal.is_complex() else tangent).to(primal.dtype)
        if tangent._data.shape != primal._data.shape:
            tangent = tangent.expand(primal._data.shape)
        return wrapper(primal, self, tangent)

    def source(self, x: Tensor, tangent: Tensor) -> Tensor:
        self.arguments.append(self.dual(x, tangent))
        return self.arguments[-1]

    def tangent(self, x: Any) -> Any:
        return x._wrapped[2] if self.owns(x) else None

    def primitive(self, op: Primitive, args: tuple[Any, ...]) -> Any:
        if op.jvp is None and op.decomposition:
            return op.decomposition(*args)
        inner = [self.unwrap(x) for x in args]
        out = op.call(*inner)
        if op.jvp is None or not is_differentiable(out):
            return out
        return self.dual(out, op.jvp(tuple(map(self.tangent, args)), out, *inner))

    def function(self, function: Any, args: tuple[Any, ...], needs: Any) -> tuple[Any, FunctionCtx]:
        inner = tuple(map(self.unwrap, args))
        result, ctx = functions.run(function, inner, needs)
        given = [
            x.new_zeros(x.shape) if ctx._materialize and is_differentiable(x) and not self.owns(x) else self.tangent(x)
            for x in args
        ]
        tangents = as_tuple(function.jvp(ctx._in_forward_mode(), *given))
        outputs = tuple(map(self.dual, as_tuple(result), (*tangents, *[None] * len(as_tuple(result)))))
        return self.finish_function(ctx, args, inner, result, outputs)
