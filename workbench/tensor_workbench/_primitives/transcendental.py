"""The special functions that SciPy computes, by its names for them, and their derivatives."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from tensor_workbench_kernels.layout import Layout, memory_order

from .._base.errors import UnsupportedError
from .._core.layout import Ints, broadcast
from .._core.primitive import Partial, Spec
from .._core.tensor import Tensor
from . import batching
from .linear import at_any_size, declare, primitive_of
from .pointwise import where


def _as_operands(name: str, *operands: Layout) -> Ints | None:
    return memory_order(operands, broadcast(*[x.shape for x in operands]))


@declare(batching.broadcasting, order=_as_operands, work=at_any_size)
def by_scipy(name: str, *operands: Tensor) -> Spec:
    """The operands are all float32 or all float64, and broadcast."""
    return broadcast(*[x._data.shape for x in operands]), operands[0].dtype


def _ratio(value: Tensor, x: Tensor) -> Tensor:
    """`value / x`, for a function that starts from zero with a slope of a half."""
    return where(x == 0, 0.5, value / where(x == 0, 1.0, x))


def _gamma_density(a: Tensor, x: Tensor) -> Tensor:
    return ((a - 1).xlogy(x) - x - a.lgamma()).exp()


# By the function's name and the operand's number, its slope as a function of the result and the operands.
_SLOPES: dict[tuple[str, int], Callable[..., Tensor]] = {
    ("i0", 0): lambda out, x: by_scipy("i1", x),
    ("i1", 0): lambda out, x: by_scipy("i0", x) - _ratio(out, x),
    ("i0e", 0): lambda out, x: by_scipy("i1e", x) - x.sign() * out,
    ("i1e", 0): lambda out, x: by_scipy("i0e", x) - x.sign() * out - _ratio(out, x),
    ("j0", 0): lambda out, x: -by_scipy("j1", x),
    ("j1", 0): lambda out, x: by_scipy("j0", x) - _ratio(out, x),
    ("y0", 0): lambda out, x: -by_scipy("y1", x),
    ("y1", 0): lambda out, x: by_scipy("y0", x) - out / x,
    ("k0", 0): lambda out, x: -by_scipy("k1", x),
    ("k1", 0): lambda out, x: -by_scipy("k0", x) - out / x,
    ("k0e", 0): lambda out, x: out - by_scipy("k1e", x),
    ("k1e", 0): lambda out, x: out - by_scipy("k0e", x) - out / x,
    ("airy_ai", 0): lambda out, x: by_scipy("airy_ai_slope", x),
    ("airy_ai_slope", 0): lambda out, x: x * by_scipy("airy_ai", x),
    ("erfcx", 0): lambda out, x: 2 * x * out - 2 / math.sqrt(math.pi),
    ("log_ndtr", 0): lambda out, x: math.sqrt(2 / math.pi) / by_scipy("erfcx", x * -math.sqrt(0.5)),
    ("ndtri", 0): lambda out, x: (out * out / 2).exp() * math.sqrt(math.tau),
    ("zeta", 1): lambda out, s, q: -s * by_scipy("zeta", s + 1, q),
    ("gammainc", 1): lambda out, a, x: _gamma_density(a, x),
    ("gammaincc", 1): lambda out, a, x: -_gamma_density(a, x),
    ("gammaincinv", 0): lambda out, a, u: by_scipy("gamma_slope", a, u),
}


def _slope(name: str, number: int, out: Tensor, *operands: Tensor) -> Tensor:
    if (name, number) not in _SLOPES:
        raise UnsupportedError(f"{name} has no derivative with respect to its operand {number}; detach that one")
    return _SLOPES[name, number](out, *operands)


@functools.cache
def _partials(name: str, count: int) -> dict[int, Partial]:
    def partial(number: int) -> Partial:
        made = Partial(lambda g, out, *operands: g * _slope(name, number, out, *operands), [])
        made.sources += [(position, "") for position in range(1, count + 1)]
        return made

    return {number + 1: partial(number) for number in range(count)}


def _jvp(tangents: tuple[Any, ...], out: Tensor, name: str, *operands: Tensor) -> Any:
    return sum(t * _slope(name, number, out, *operands) for number, t in enumerate(tangents[1:]) if t is not None)


primitive_of(by_scipy).partials_for = lambda args: _partials(args[0], len(args) - 1)
primitive_of(by_scipy).jvp = _jvp
