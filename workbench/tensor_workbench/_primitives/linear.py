"""Linear and bilinear primitives declare only their transposes: forward mode is the primitive itself."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

from .._core.primitive import Primitive, Structured
from .._core.tensor import Tensor
from .._dispatch.keys import EXPLICIT, RECORD

Call = Callable[..., Any]
F = TypeVar("F", bound=Call)
# The primitives whose partials take a complex gradient as it is, since they would commute with conjugating it.
REAL_MAPS = {
    f"prim.{name}" for name in ("clone", "cast", "where", "add", "sub", "neg", "conj", "complex", "reinterpret")
}


def declare(batch: Callable[[Call], Any] | None = None, **traits: Any) -> Callable[[F], Call]:
    """Declare a structured primitive by its shape rule, its family of batching rule, and what `Structured` takes."""

    def decorate(infer: F) -> Call:
        primitive = Structured(infer, **traits)
        primitive.batch = batch and batch(primitive.call)
        return primitive.call

    return decorate


def at_any_size(*signature: Any) -> int:
    """The `work` of a primitive whose reference is slow to call and waits for SciPy, as a kernel does to compile."""
    return sys.maxsize


def effect(infer: Call) -> Call:
    """Declare a primitive that a plan cannot hold, because it has no result whose layout is known beforehand."""
    return Primitive(infer.__name__, infer).call


def primitive_of(call: Call) -> Primitive:
    return cast(Any, call)._operator


def composed(call: Call, body: Call) -> None:
    """`call` has rules of its own but no kernel: beneath them, `body` computes it from other primitives."""
    for key in (EXPLICIT, RECORD):
        primitive_of(call).register(key, body)


def zeros(shape: tuple[int, ...], like: Tensor) -> Tensor:
    """Zeros that take no memory."""
    return like.new_zeros(()).expand(shape)


def linear(call: Call, **transposes: Call) -> None:
    """`call` is linear in its floating-point tensors taken together, with real coefficients."""
    REAL_MAPS.add(primitive_of(call).name)

    def jvp(tangents: tuple[Any, ...], out: Tensor, *args: Any) -> Tensor:
        def tangent(t: Any, x: Any) -> Any:
            if t is not None:
                return t
            return zeros(x._data.shape, x) if isinstance(x, Tensor) and x.dtype is out.dtype else x

        return call(*map(tangent, tangents, args))

    primitive_of(call).differentiate(**transposes)
    primitive_of(call).jvp = jvp


def bilinear(call: Call, **transposes: Call) -> None:
    """`call` is linear in each of its first two arguments."""

    def jvp(tangents: tuple[Any, ...], out: Tensor, a: Tensor, b: Tensor, *rest: Any) -> Tensor:
        left, right = tangents[:2]
        if left is None:
            return call(a, right, *rest)
        return call(left, b, *rest) if right is None else call(left, b, *rest) + call(a, right, *rest)

    primitive_of(call).differentiate(**transposes)
    primitive_of(call).jvp = jvp
