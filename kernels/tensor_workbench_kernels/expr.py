"""The expression language: a formula is written once, then run by NumPy or compiled for a CPU or a GPU.

A program is evaluated at every position of one iteration shape, to which all its operands broadcast. Reductions run
over the launch's *row axes* and broadcast back, so a softmax is one program. Nothing promotes: the arguments of a node
share a dtype, and float16 and bfloat16 appear only as operands and in casts.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from .lazy import cached_property

BOOL, INT64 = np.dtype(bool), np.dtype(np.int64)
COMPARISONS = frozenset({"eq", "ne", "lt", "le", "signbit"})
REDUCTIONS = frozenset({"sum", "prod", "amax", "amin", "argmax", "argmin"})
# The functions that take many instructions.
COSTLY = frozenset({"exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "erf", "erfc", "erfinv", "lgamma"})
COSTLY |= {f"{a}{name}{h}" for name in ("sin", "cos", "tan") for a in ("", "a") for h in ("", "h")} | {"atan2", "hypot"}
COSTLY |= {"pow", "power_by_squaring", "floor_divide", "remainder", "fmod", "quotient"}


def _binary(op: str, reflected: bool = False) -> Callable[[Expr, Any], Expr]:
    return lambda self, other: call(op, other, self) if reflected else call(op, self, other)


@dataclass(frozen=True, eq=False, slots=True)
class Expr:
    """One node. `op` is "operand", "constant", "position", "cast", "where", a reduction or a scalar function."""

    op: str
    args: tuple[Expr, ...]
    dtype: np.dtype
    value: Any = None  # An operand's number, or a constant's value.

    __add__, __radd__ = _binary("add"), _binary("add", True)
    __sub__, __rsub__ = _binary("sub"), _binary("sub", True)
    __mul__, __rmul__ = _binary("mul"), _binary("mul", True)
    __truediv__, __rtruediv__ = _binary("div"), _binary("div", True)
    __and__, __or__, __xor__ = _binary("bitwise_and"), _binary("bitwise_or"), _binary("bitwise_xor")
    __lshift__, __rshift__ = _binary("shift_left"), _binary("shift_right")
    __lt__, __gt__ = _binary("lt"), _binary("lt", True)
    __le__, __ge__ = _binary("le"), _binary("le", True)

    def __neg__(self) -> Expr:
        return call("neg", self)

    def to(self, dtype: Any) -> Expr:
        return self if self.dtype == dtype else Expr("cast", (self,), np.dtype(dtype))


def operand(number: int, dtype: Any) -> Expr:
    """The launch's operand of this number: an array or a run-time scalar."""
    return Expr("operand", (), np.dtype(dtype), number)


def constant(value: Any, dtype: Any) -> Expr:
    return Expr("constant", (), np.dtype(dtype), value)


def position() -> Expr:
    """The row-major index of the current element in the iteration shape."""
    return Expr("position", (), INT64)


def _alike(args: tuple[Any, ...]) -> tuple[Expr, ...]:
    dtype = next(x.dtype for x in args if isinstance(x, Expr))
    return tuple(x if isinstance(x, Expr) else constant(x, dtype) for x in args)


def call(op: str, *args: Any) -> Expr:
    """Apply a scalar function or a reduction. Python numbers take the dtype of the other arguments."""
    nodes = _alike(args)
    dtype = nodes[0].dtype
    if op in COMPARISONS:
        dtype = BOOL
    elif op in ("argmax", "argmin"):
        dtype = INT64
    elif op in ("abs", "real", "imag"):
        dtype = np.empty(0, dtype).real.dtype
    elif op == "complex":
        dtype = np.result_type(dtype, np.complex64)
    return Expr(op, nodes, dtype)


def where(condition: Expr, chosen: Any, otherwise: Any) -> Expr:
    branches = _alike((chosen, otherwise))
    return Expr("where", (condition, *branches), branches[0].dtype)


def walk(outputs: tuple[Expr, ...]) -> Iterator[Expr]:
    """Each node once, arguments first."""
    seen: set[Expr] = set()
    stack = [(node, False) for node in reversed(outputs)]
    while stack:
        node, ready = stack.pop()
        if ready:
            yield node
        elif node not in seen:
            seen.add(node)
            stack.append((node, True))
            stack.extend((arg, False) for arg in reversed(node.args))


@dataclass(frozen=True, eq=False)
class Program:
    """What one kernel computes. Build it once and keep it: targets cache by its identity."""

    name: str
    operands: tuple[np.dtype, ...]
    outputs: tuple[Expr, ...]
    scalars: frozenset[int] = frozenset()  # The operands that are known to be one number.

    @cached_property
    def nodes(self) -> tuple[Expr, ...]:
        return tuple(walk(self.outputs))

    @cached_property
    def generations(self) -> dict[Expr, int]:
        """For each node, how many passes over the row come before its value."""
        passes: dict[Expr, int] = {}
        for node in self.nodes:
            passes[node] = max([passes[arg] for arg in node.args], default=0) + (node.op in REDUCTIONS)
        return passes

    @cached_property
    def reduces(self) -> bool:
        return any(node.op in REDUCTIONS for node in self.nodes)

    @cached_property
    def arithmetic(self) -> int:
        """About how many floating-point operations an element takes. A function such as `exp` counts as one."""
        return sum(
            bool(node.args) and node.op not in ("cast", "where") and node.dtype.kind == "f" for node in self.nodes
        )

    @cached_property
    def per_row(self) -> tuple[bool, ...]:
        """For each output, whether it has one value per row, because it reads operands only through reductions."""
        varying: set[Expr] = set()
        reduced: set[Expr] = set()
        for node in self.nodes:
            if node.op in REDUCTIONS:
                reduced.add(node)
            elif node.op == "operand" and node.value in self.scalars:
                continue
            elif node.op in ("operand", "position") or not varying.isdisjoint(node.args):
                varying.add(node)
            elif not reduced.isdisjoint(node.args):
                reduced.add(node)
        return tuple(node in reduced for node in self.outputs)
