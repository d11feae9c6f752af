"""The source of each scalar function. Every value is cast to its own type, since Numba would widen it."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..expr import Expr
from ..layout import is_half
from ..numpy_target import quietly

_OPERATORS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "eq": "==", "ne": "!=", "lt": "<", "le": "<="}
_OPERATORS |= {"bitwise_and": "&", "bitwise_or": "|", "bitwise_xor": "^", "shift_left": "<<", "shift_right": ">>"}
_LOGICAL = {"add": "|", "maximum": "|", "mul": "&", "minimum": "&", "sub": "^"}
_TEMPLATES = {
    "neg": "-{0}",
    "bitwise_not": "~{0}",
    "quotient": "quotient({0}, {1})",
    "where": "select({0}, {1}, {2})",
    "maximum": "select(({0} > {1}) | ({0} != {0}), {0}, {1})",
    "minimum": "select(({0} < {1}) | ({0} != {0}), {0}, {1})",
}
_LIBDEVICE = {"abs": "fabs", "round": "rint"}
_POWER = """\
{v}, {v}_base, {v}_bits = {T}(1), {0}, {1}
for _ in range({bits}):
    {v} = select({T}({v}_bits & {T}(1)) != {T}(0), {T}({v} * {v}_base), {v})
    {v}_base, {v}_bits = {T}({v}_base * {v}_base), {T}({v}_bits >> {T}(1))"""


def type_name(dtype: np.dtype) -> str:
    """A value's type in registers. Half-precision floats are their bits."""
    return "uint16" if is_half(dtype) else "boolean" if dtype.kind == "b" else dtype.name


def stored_name(dtype: np.dtype) -> str:
    return "uint8" if dtype.kind == "b" else type_name(dtype)


def literal(value: Any, dtype: np.dtype) -> str:
    number = quietly().run(dtype.type, value)
    return f"{type_name(dtype)}({(number.view(np.uint16) if is_half(dtype) else number).item()!r})"


def _cast(x: str, source: np.dtype, target: np.dtype) -> str:
    if is_half(source):
        x = f"from_half({x})" if source.name == "float16" else f"bitcast(float32, uint32(uint32({x}) << uint32(16)))"
        source = np.dtype(np.float32)
    if target.name == "float16":
        return f"to_half(float32({x}))"
    if is_half(target):  # The upper half of a float32, rounded to even.
        bits = f"int64(bitcast(uint32, float32({x})))"
        return f"select({x} != {x}, uint16(0x7FC0), uint16(({bits} + 0x7FFF + ({bits} >> 16 & 1)) >> 16))"
    if target.kind == "b":
        return f"{x} != {type_name(source)}(0)"
    if source.kind == "f" and target.kind in "iu" and target.name not in ("int32", "int64", "uint64"):
        x = f"int64({x})"  # Wraps as the CPU does, where the GPU would saturate.
    return f"{type_name(target)}({x})"


def expression(op: str, dtype: np.dtype, *args: str) -> str:
    """A function of arguments of `dtype`."""
    if dtype.kind == "b" and op in _LOGICAL:
        return f"{args[0]} {_LOGICAL[op]} {args[1]}"
    if op == "mul" and dtype.kind == "f":  # A plain product would be fused into a sum, and so not rounded as in eager.
        return f"libdevice.{'f' if dtype.itemsize == 4 else 'd'}mul_rn({args[0]}, {args[1]})"
    if op in _OPERATORS:
        return f"{args[0]} {_OPERATORS[op]} {args[1]}"
    if op in _TEMPLATES:
        return f"{args[0]} ^ True" if (op, dtype.kind) == ("bitwise_not", "b") else _TEMPLATES[op].format(*args)
    return f"libdevice.{_LIBDEVICE.get(op, op)}{'f' * (dtype.itemsize == 4)}({', '.join(args)})"


def assignment(name: str, node: Expr, args: list[str]) -> str:
    kind = type_name(node.dtype)
    if node.op == "power_by_squaring":
        return _POWER.format(*args, v=name, T=kind, bits=8 * node.dtype.itemsize)
    if node.op == "cast":
        return f"{name} = {_cast(args[0], node.args[0].dtype, node.dtype)}"
    return f"{name} = {kind}({expression(node.op, node.args[-1].dtype, *args)})"


def shuffled(kind: str, x: str, dtype: np.dtype, distance: Any) -> str:
    """Another lane's `x`. A shuffle moves 32 or 64 bits."""
    carrier = dtype.name if dtype.kind == "f" else "int64" if dtype.itemsize == 8 else "int32"
    return f"{type_name(dtype)}(cuda.shfl_{kind}_sync(0xFFFFFFFF, {carrier}({x}), {distance}))"
