"""Programs rewritten in terms that every code generator has.

Three functions appear only here, and are the machine's own: `quotient` (towards zero, for a divisor that cannot trap),
`power_by_squaring` (for an exponent that is not negative), and shifts by less than a type's width.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .expr import INT64, REDUCTIONS, Expr, Program, call, constant, operand, walk, where

COMBINE = {"sum": "add", "prod": "mul", "amax": "maximum", "amin": "minimum"}


def identity(reduction: str, dtype: np.dtype) -> Any:
    if reduction in ("sum", "prod"):
        return int(reduction == "prod")
    if dtype.kind in "iu":
        return np.iinfo(dtype).min if reduction.endswith("max") else np.iinfo(dtype).max
    low, high = (False, True) if dtype.kind == "b" else (-math.inf, math.inf)
    return low if reduction.endswith("max") else high


def is_zero(x: Expr) -> Expr:
    return call("eq", x, 0)


def _floored(a: Expr, b: Expr) -> tuple[Expr, Expr]:
    """The quotient rounded down, and the remainder with the divisor's sign."""
    rest = call("fmod", a, b) if a.dtype.kind == "f" else _integer_fmod(a, b)
    opposed = call("ne", rest, 0) & ((rest < 0) ^ (b < 0))
    remainder = where(opposed, rest + b, rest)
    if a.dtype.kind != "f":
        return _quotient(a, b) - opposed.to(a.dtype), remainder
    exact = (a - rest) / b - opposed.to(a.dtype)
    low = call("floor", exact)
    whole = where(is_zero(exact), call("copysign", 0, a / b), where(exact - low > 0.5, low + 1, low))
    return where(is_zero(b), a / b, whole), where(is_zero(rest), call("copysign", 0, b), remainder)


def _quotient(a: Expr, b: Expr) -> Expr:
    """Division towards zero. The machine's is undefined for a divisor of 0, and can overflow for -1."""
    if a.dtype.kind == "u":
        return where(is_zero(b), 0, call("quotient", a, where(is_zero(b), 1, b)))
    awkward = is_zero(b) | call("eq", b, -1)
    return where(awkward, a * b, call("quotient", a, where(awkward, 1, b)))


def _integer_fmod(a: Expr, b: Expr) -> Expr:
    return where(is_zero(b), 0, a - _quotient(a, b) * b)


def _integer_power(base: Expr, exponent: Expr) -> Expr:
    power = call("power_by_squaring", base, where(exponent < 0, exponent & 1, exponent))
    return where((exponent < 0) & call("ne", _integer_abs(base), 1), 0, power)


def _integer_abs(x: Expr) -> Expr:
    return where(x < 0, 0 - x, x)


def _shift(name: str, x: Expr, count: Expr) -> Expr:
    bits = 8 * x.dtype.itemsize
    if count.op == "constant" and 0 <= count.value < bits:
        return call(name, x, count)
    beyond = 0 - (x < 0).to(x.dtype) if name == "shift_right" else 0
    return where((count >= 0) & (count < bits), call(name, x, count & (bits - 1)), beyond)


def _sign(x: Expr) -> Expr:
    return where(call("ne", x, x), x, (x > 0).to(x.dtype) - (x < 0).to(x.dtype))


def _same(x: Expr) -> Expr:
    return x


Rules = dict[str, Callable[..., Any]]
_ANY: Rules = {
    "sign": _sign,
    "conj": _same,
    "real": _same,
    "imag": lambda x: constant(0, x.dtype),
    "floor_divide": lambda a, b: _floored(a, b)[0],
    "remainder": lambda a, b: _floored(a, b)[1],
}
_FLOAT: Rules = _ANY | {"signbit": lambda x: call("copysign", 1, x) < 0}
_INTEGER: Rules = _ANY | dict.fromkeys(("floor", "ceil", "trunc", "round"), _same)
_INTEGER |= {"abs": _integer_abs, "fmod": _integer_fmod, "pow": _integer_power}
_INTEGER |= {"neg": lambda x: 0 - x, "signbit": lambda x: x < 0}
_INTEGER |= {name: functools.partial(_shift, name) for name in ("shift_left", "shift_right")}


def basic_node(node: Expr, args: Sequence[Expr]) -> Expr:
    """A function of real numbers, on new arguments."""
    kind = args[-1].dtype.kind if args else ""
    if args and (rule := (_INTEGER if kind in "iub" else _FLOAT).get(node.op)):
        return rule(*args) if kind != "b" else rule(*[x.to(np.uint8) for x in args]).to(node.dtype)
    return Expr(node.op, tuple(args), node.dtype, node.value)


def basic(program: Program) -> Program:
    new: dict[Expr, Expr] = {}
    for node in program.nodes:
        new[node] = basic_node(node, [new[x] for x in node.args])
    return Program(program.name, program.operands, tuple(new[x] for x in program.outputs), program.scalars)


class Stage(NamedTuple):
    """One kernel of a split reduction. Values are numbered: the operands, the outputs, then the scratch arrays."""

    program: Program
    values: list[int]  # Its operands, then its outputs.
    over_parts: bool  # Whether its rows run over the parts, rather than over the program's own axes.


def stage(name: str, stored: dict[int, Expr], known: dict[Expr, Expr], over_parts: bool) -> Stage:
    """Store these nodes in the values of these numbers, with `known` in place of some reductions."""
    new = dict(known)
    for node in walk(tuple(stored.values())):
        new.setdefault(node, Expr(node.op, tuple(new[x] for x in node.args), node.dtype, node.value))
    read: dict[int, Expr] = {}
    renumbered: dict[Expr, Expr] = {}
    for node in walk(tuple(new[x] for x in stored.values())):
        if node.op == "operand":
            renumbered[node] = read.setdefault(node.value, operand(len(read), node.dtype))
        else:
            renumbered[node] = Expr(node.op, tuple(renumbered[x] for x in node.args), node.dtype, node.value)
    kinds, results = tuple(x.dtype for x in read.values()), tuple(renumbered[new[x]] for x in stored.values())
    return Stage(Program(name, kinds, results), [*read, *stored], over_parts)


def _total(op: str, values: Expr, places: Expr | None = None) -> Expr:
    if places is None:
        return call(op, values)
    best = call("eq", values, call(op.replace("arg", "a"), values)) | call("ne", values, values)
    return call("amin", where(best, places, identity("amin", INT64)))


@functools.lru_cache(maxsize=4096)
def split_rows(program: Program, once: tuple[bool, ...]) -> tuple[list[Stage], dict[int, tuple[np.dtype, bool]]]:
    """Few and long rows. The first stage reduces each part of a row apart, and the others finish from its results.

    `once` marks the outputs that have one value per row. Each scratch array comes with its dtype, and with whether it
    has a value for each part of a row or only one.
    """
    name, depth, scratch = program.name, program.generations, dict[int, tuple[np.dtype, bool]]()

    def add(node: Expr, for_each_part: bool) -> int:
        scratch[number := len(program.operands) + len(program.outputs) + len(scratch)] = node.dtype, for_each_part
        return number

    first = [node for node in program.nodes if node.op in REDUCTIONS and depth[node] == 1]
    outputs = dict(enumerate(program.outputs, len(program.operands)))
    whole = {k: node for (k, node), flag in zip(outputs.items(), once, strict=True) if not flag}
    deep = max(depth.values()) > 1
    # An output may take an operand's memory, so it is written by the last kernel that reads the row.
    again = deep or any(depth[node] for node in whole.values())
    extremes = {node: [call(node.op.replace("arg", "a"), *node.args)] * (node.op not in COMBINE) for node in first}
    reports = {node: {add(x, True): x for x in (*extremes[node], node)} for node in first}
    stored = {k: x for report in reports.values() for k, x in report.items()} | ({} if again else whole)
    stages = [stage(name, stored, {}, False)]
    totals = {n: _total(n.op, *[operand(k, x.dtype) for k, x in reports[n].items()]) for n in first}
    if again:
        kept = {add(node, False): node for node in first}
        stages.append(stage(name, kept, totals, True))
        stages.append(stage(name, outputs if deep else whole, {n: operand(k, n.dtype) for k, n in kept.items()}, False))
    if not deep and (per_row := {k: node for k, node in outputs.items() if k not in whole}):
        stages.append(stage(name, per_row, totals, True))
    return stages, scratch
