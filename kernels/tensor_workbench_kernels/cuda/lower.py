"""Rewrite a program with the functions that a GPU has. A complex operand or output becomes two real ones."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..expr import Expr, Program, call, constant, operand, where


def _is_zero(x: Expr) -> Expr:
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
    whole = where(_is_zero(exact), call("copysign", 0, a / b), where(exact - low > 0.5, low + 1, low))
    return where(_is_zero(b), a / b, whole), where(_is_zero(rest), call("copysign", 0, b), remainder)


def _quotient(a: Expr, b: Expr) -> Expr:
    """Division towards zero. The machine's is undefined for a divisor of 0, and can overflow for -1."""
    if a.dtype.kind == "u":
        return where(_is_zero(b), 0, call("quotient", a, where(_is_zero(b), 1, b)))
    awkward = _is_zero(b) | call("eq", b, -1)
    return where(awkward, a * b, call("quotient", a, where(awkward, 1, b)))


def _integer_fmod(a: Expr, b: Expr) -> Expr:
    return where(_is_zero(b), 0, a - _quotient(a, b) * b)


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


_Rules = dict[str, Callable[..., Any]]
_ANY: _Rules = {
    "sign": _sign,
    "conj": _same,
    "real": _same,
    "imag": lambda x: constant(0, x.dtype),
    "floor_divide": lambda a, b: _floored(a, b)[0],
    "remainder": lambda a, b: _floored(a, b)[1],
}
_FLOAT: _Rules = _ANY | {
    "signbit": lambda x: call("copysign", 1, x) < 0,
    "complex": lambda x, y: Pair(x, y),
}
_INTEGER: _Rules = _ANY | dict.fromkeys(("floor", "ceil", "trunc", "round"), _same)
_INTEGER |= {"abs": _integer_abs, "fmod": _integer_fmod, "pow": _integer_power}
_INTEGER |= {"neg": lambda x: 0 - x, "signbit": lambda x: x < 0}
_INTEGER |= {name: functools.partial(_shift, name) for name in ("shift_left", "shift_right")}


class Pair(NamedTuple):
    re: Expr
    im: Expr


def _add(a: Pair, b: Pair) -> Pair:
    return Pair(a.re + b.re, a.im + b.im)


def _mul(a: Pair, b: Pair) -> Pair:
    return Pair(a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re)


def _div(a: Pair, b: Pair) -> Pair:
    size = call("hypot", *b)  # Dividing by it twice keeps its square from overflowing.
    turned = _mul(a, Pair(where(_is_zero(size), 1, b.re / size), where(_is_zero(size), 0, -b.im / size)))
    return Pair(turned.re / size, turned.im / size)


def _polar(size: Expr, angle: Expr) -> Pair:
    return Pair(size * call("cos", angle), where(_is_zero(angle), angle, size * call("sin", angle)))


def _exp(z: Pair) -> Pair:
    return _polar(call("exp", z.re), z.im)


def _log(z: Pair) -> Pair:
    return Pair(call("log", call("hypot", *z)), call("atan2", z.im, z.re))


def _sqrt(z: Pair) -> Pair:
    large = call("sqrt", call("hypot", *z) / 2 + call("abs", z.re) / 2)
    small = where(_is_zero(large), 0, call("abs", z.im) / large / 2)
    return Pair(where(z.re < 0, small, large), call("copysign", where(z.re < 0, large, small), z.im))


def _power(a: Pair, b: Pair) -> Pair:
    trivial, zero = _is_zero(b.re) & _is_zero(b.im), _is_zero(a.re) & _is_zero(a.im) & (b.re > 0)
    power = _exp(_mul(b, _log(a)))
    return Pair(where(trivial, 1, where(zero, 0, power.re)), where(trivial | zero, 0, power.im))


def _wave(z: Pair, re: tuple[str, str], im: tuple[str, str], sign: int = 1) -> Pair:
    return Pair(call(re[0], z.re) * call(re[1], z.im), call(im[0], z.re) * call(im[1], z.im) * sign)


_COMPLEX: _Rules = {
    "add": _add,
    "mul": _mul,
    "div": _div,
    "exp": _exp,
    "log": _log,
    "sqrt": _sqrt,
    "pow": _power,
    "sub": lambda a, b: Pair(a.re - b.re, a.im - b.im),
    "neg": lambda z: Pair(-z.re, -z.im),
    "conj": lambda z: Pair(z.re, -z.im),
    "real": lambda z: z.re,
    "imag": lambda z: z.im,
    "abs": lambda z: call("hypot", *z),
    "sign": lambda z: Pair(*(where(_is_zero(size := call("hypot", *z)), 0, part / size) for part in z)),
    "eq": lambda a, b: call("eq", a.re, b.re) & call("eq", a.im, b.im),
    "ne": lambda a, b: call("ne", a.re, b.re) | call("ne", a.im, b.im),
    "where": lambda mask, a, b: Pair(where(mask, a.re, b.re), where(mask, a.im, b.im)),
    "sum": lambda z: Pair(call("sum", z.re), call("sum", z.im)),
    "prod": lambda z: _polar(call("prod", call("hypot", *z)), call("sum", call("atan2", z.im, z.re))),
    "sin": lambda z: _wave(z, ("sin", "cosh"), ("cos", "sinh")),
    "cos": lambda z: _wave(z, ("cos", "cosh"), ("sin", "sinh"), -1),
    "sinh": lambda z: _wave(z, ("sinh", "cos"), ("cosh", "sin")),
    "cosh": lambda z: _wave(z, ("cosh", "cos"), ("sinh", "sin")),
}


def _part_types(dtype: np.dtype) -> list[np.dtype]:
    return [np.dtype(f"f{dtype.itemsize // 2}")] * 2 if dtype.kind == "c" else [dtype]


def _cast(x: Any, dtype: np.dtype) -> Any:
    if dtype.kind == "c":
        real = _part_types(dtype)[0]
        return Pair(x.re.to(real), x.im.to(real)) if type(x) is Pair else Pair(x.to(real), constant(0, real))
    if type(x) is not Pair:
        return x.to(dtype)
    return x.re.to(dtype) | x.im.to(dtype) if dtype.kind == "b" else x.re.to(dtype)


def _rewrite(node: Expr, args: list[Any]) -> Any:
    if node.op == "cast":
        return _cast(args[0], node.dtype)
    if not args:
        if node.dtype.kind != "c":
            return node
        value = complex(node.value)
        return Pair(*map(constant, (value.real, value.imag), _part_types(node.dtype)))
    if type(args[-1]) is Pair:
        if node.op not in _COMPLEX:
            raise NotImplementedError(f"{node.op} of complex numbers has no CUDA kernel; compute it on the cpu")
        return _COMPLEX[node.op](*args)
    kind = args[-1].dtype.kind
    if rule := (_INTEGER if kind in "iub" else _FLOAT).get(node.op):
        return rule(*args) if kind != "b" else rule(*[x.to(np.uint8) for x in args]).to(node.dtype)
    return Expr(node.op, tuple(args), node.dtype, node.value)


@functools.lru_cache(maxsize=4096)
def lower(program: Program) -> Program:
    kinds: list[np.dtype] = []
    operands = []
    for dtype in program.operands:
        parts = [operand(len(kinds) + i, part) for i, part in enumerate(_part_types(dtype))]
        kinds += _part_types(dtype)
        operands.append(Pair(*parts) if dtype.kind == "c" else parts[0])
    new: dict[Expr, Any] = {}
    for node in program.nodes:
        new[node] = operands[node.value] if node.op == "operand" else _rewrite(node, [new[x] for x in node.args])
    outputs = [part for x in program.outputs for part in (new[x] if type(new[x]) is Pair else [new[x]])]
    return Program(program.name, tuple(kinds), tuple(outputs))
