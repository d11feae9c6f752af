"""Rewrite a program in real numbers and basic functions. A complex operand or output becomes two real ones."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np

from .expr import Expr, Program, call, constant, operand, where
from .rewrite import Rules, basic_node, is_zero


class Pair(NamedTuple):
    re: Expr
    im: Expr


def _add(a: Pair, b: Pair) -> Pair:
    return Pair(a.re + b.re, a.im + b.im)


def _mul(a: Pair, b: Pair) -> Pair:
    return Pair(a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re)


def _div(a: Pair, b: Pair) -> Pair:
    size = call("hypot", *b)  # Dividing by it twice keeps its square from overflowing.
    turned = _mul(a, Pair(where(is_zero(size), 1, b.re / size), where(is_zero(size), 0, -b.im / size)))
    return Pair(turned.re / size, turned.im / size)


def _polar(size: Expr, angle: Expr) -> Pair:
    return Pair(size * call("cos", angle), where(is_zero(angle), angle, size * call("sin", angle)))


def _exp(z: Pair) -> Pair:
    return _polar(call("exp", z.re), z.im)


def _log(z: Pair) -> Pair:
    return Pair(call("log", call("hypot", *z)), call("atan2", z.im, z.re))


def _sqrt(z: Pair) -> Pair:
    large = call("sqrt", call("hypot", *z) / 2 + call("abs", z.re) / 2)
    small = where(is_zero(large), 0, call("abs", z.im) / large / 2)
    return Pair(where(z.re < 0, small, large), call("copysign", where(z.re < 0, large, small), z.im))


def _power(a: Pair, b: Pair) -> Pair:
    trivial, zero = is_zero(b.re) & is_zero(b.im), is_zero(a.re) & is_zero(a.im) & (b.re > 0)
    power = _exp(_mul(b, _log(a)))
    return Pair(where(trivial, 1, where(zero, 0, power.re)), where(trivial | zero, 0, power.im))


def _wave(z: Pair, re: tuple[str, str], im: tuple[str, str], sign: int = 1) -> Pair:
    return Pair(call(re[0], z.re) * call(re[1], z.im), call(im[0], z.re) * call(im[1], z.im) * sign)


_COMPLEX: Rules = {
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
    "sign": lambda z: Pair(*(where(is_zero(size := call("hypot", *z)), 0, part / size) for part in z)),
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
    return Pair(*args) if node.op == "complex" else basic_node(node, args)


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


WORD, _HALF_WORD = np.dtype(np.uint64), np.dtype(np.uint32)


@functools.lru_cache(maxsize=4096)
def lower_to_words(program: Program) -> Program:
    """`lower`, but a complex64 stays one operand or output, a word. Whole vectors of those move faster than halves."""
    real, kinds, parts = lower(program), list[np.dtype](), list[Expr]()
    for dtype in program.operands:
        for kind in [WORD] if dtype == np.complex64 else _part_types(dtype):
            kinds.append(kind)
            parts.append(operand(len(kinds) - 1, kind))
        if dtype == np.complex64:
            parts[-1:] = [Expr("bits", (x.to(_HALF_WORD),), np.dtype(np.float32)) for x in (parts[-1], parts[-1] >> 32)]
    new: dict[Expr, Expr] = {}
    for node in real.nodes:
        args = tuple([new[x] for x in node.args])
        new[node] = parts[node.value] if node.op == "operand" else Expr(node.op, args, node.dtype, node.value)
    values, outputs = iter(real.outputs), list[Expr]()
    for dtype in (node.dtype for node in program.outputs):
        outputs += [new[next(values)] for _ in _part_types(dtype)]
        if dtype == np.complex64:
            low, high = (Expr("bits", (x,), _HALF_WORD).to(WORD) for x in outputs[-2:])
            outputs[-2:] = [low | high << 32]
    return Program(program.name, tuple(kinds), tuple(outputs))
