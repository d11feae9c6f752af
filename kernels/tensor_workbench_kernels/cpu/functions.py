"""The scalar functions that `rewrite` leaves, as vector code. `numpy_target` defines what each must give.

A float16 or bfloat16 value is held as the float32 that equals it, and a bool as one bit.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable

import numpy as np

from ..layout import is_half
from ..rewrite import COMBINE, identity
from . import elementary, jit, transcendental
from .elementary import library
from .ir import BOOL, F16, F32, F64, I32, I64, U8, U16, U32, U64, Value, Variable


def held_as(dtype: np.dtype) -> np.dtype:
    return F32 if is_half(dtype) else dtype


def stored_as(dtype: np.dtype) -> np.dtype:
    return U16 if is_half(dtype) else U8 if dtype == BOOL else dtype


def _converts_float16() -> bool:
    return jit.target().has("f16c") or jit.target().is_arm


def decode(x: Value, dtype: np.dtype) -> Value:
    """From memory's form to the registers'."""
    if not is_half(dtype):
        return x.to(dtype)
    if dtype != F16:
        return (x.to(U32) << 16).view(F32)
    if _converts_float16():
        return x.view(F16).to(F32)
    size = (x.to(U32) & 0x7FFF) << 13
    bits = (size >= 0x7C00 << 13).select(size | 0x7F800000, (size.view(F32) * 2.0**112).view(U32))
    return (bits | (x.to(U32) & 0x8000) << 16).view(F32)


def encode(x: Value, dtype: np.dtype) -> Value:
    """From the registers' form to memory's, rounding to the nearest even."""
    if not is_half(dtype):
        return x.to(stored_as(dtype))
    bits = x.view(U32)
    if dtype != F16:
        return x.ne(x).select((bits >> 16) | 0x40, (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16).to(U16)
    if _converts_float16():
        return x.to(F16).view(U16)
    size = abs(x).at_most(65536)
    normal = (size.view(U32) + (0xFFF - (112 << 23)) + ((bits >> 13) & 1)) >> 13
    finite = (size < 2.0**-14).select((size + 0.5).view(U32) - (126 << 23), normal)
    return (x.ne(x).select(0x7E00, finite) | (bits >> 16) & 0x8000).to(U16)


def cast(x: Value, dtype: np.dtype) -> Value:
    if is_half(dtype):
        single = x.to(F32)
        if x.dtype == F64:  # Round to odd first, so that rounding twice does no harm.
            bits = single.view(U32) - (abs(single.to(F64)) > abs(x)).to(U32)
            single = (bits | single.to(F64).ne(x).to(U32)).view(F32)
        return decode(encode(single, dtype), dtype)
    if x.dtype.kind != "f" or dtype.kind not in "iu":
        return x.to(dtype)
    # As on x86: what does not fit a signed 32 or 64 bits becomes the lowest value, and narrower types wrap.
    wide = I32 if dtype.itemsize < 4 or dtype == I32 else I64
    limit = 2.0 ** (8 * wide.itemsize - 1)
    result = (abs(x) < limit).select(x, -limit).to(wide).to(dtype)
    if dtype != U64:
        return result
    return (x >= limit).select(((x >= limit) & (x < 2 * limit)).select(x, 0).to(U64), result)


def _power_by_squaring(base: Value, exponent: Value) -> Value:
    base, exponent = base.f.alike(base, exponent)
    result, square, left = Variable(base.f.constant(1, base.dtype, base.lanes)), Variable(base), Variable(exponent)
    with base.f.repeat(lambda: left.get().ne(0).any()):
        result.set((left.get() & 1).ne(0).select(result.get() * square.get(), result.get()))
        square.set(square.get() * square.get())
        left.set(left.get() >> 1)
    return result.get()


def _extreme(a: Value, b: Value, beats: Callable[..., Value], loses: Callable[..., Value]) -> Value:
    """A NaN wins. Against a constant number, which is usual, one comparison is enough."""
    if b.dtype.kind == "f" and b.ref.startswith("0x") and not b.ref.startswith(("0x7ff", "0xfff")):
        return loses(a, b).select(b, a)
    return a.ne(a).select(a, beats(a, b).select(a, b))


def _intrinsic(name: str) -> Callable[..., Value]:
    return lambda x, *others: x.intrinsic(name, *others)


def _nextafter(a: Value, b: Value) -> Value:
    bits = a.view(I32 if a.dtype == F32 else I64)
    least = a.f.constant(np.finfo(a.dtype).smallest_subnormal, a.dtype).intrinsic("copysign", b)
    moved = a.eq(0).select(least, ((a < b) ^ (a < 0)).select(bits + 1, bits - 1).view(a.dtype))
    return ((a < b) | (a > b)).select(moved, a.eq(b).select(b, a + b))


FUNCTIONS: dict[str, Callable[..., Value]] = {
    **transcendental.FUNCTIONS,
    **{name: getattr(elementary, name) for name in ("exp", "expm1", "log", "log1p", "tanh", "erf")},
    **{name: functools.partial(elementary.sinusoid, name=name) for name in ("sin", "cos")},
    "log2": lambda x: elementary.log(x, 2),
    "log10": lambda x: library("log10", x) if x.dtype == F64 else elementary.log(x.to(F64), 10).to(F32),
    "pow": elementary.power,
    "power_by_squaring": _power_by_squaring,
    "quotient": operator.floordiv,
    **{name: getattr(operator, name) for name in ("abs", "neg", "sub", "mul", "lt", "le")},
    **{name: _intrinsic(name) for name in ("floor", "ceil", "trunc", "sqrt", "copysign")},
    "round": _intrinsic("rint"),
    "add": lambda a, b: a | b if a.dtype == BOOL else a + b,
    "div": operator.truediv,
    "eq": Value.eq,
    "ne": Value.ne,
    "nextafter": _nextafter,
    "maximum": lambda a, b: _extreme(a, b, operator.gt, operator.le),
    "minimum": lambda a, b: _extreme(a, b, operator.lt, operator.ge),
    "where": Value.select,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "bitwise_not": operator.invert,
    "shift_left": operator.lshift,
    "shift_right": operator.rshift,
}


class Accumulator:
    """One running reduction per lane."""

    def __init__(self, op: str, like: Value, precise: bool, across_lanes: bool) -> None:
        self.across_lanes = across_lanes
        self.op, self.dtype, self.f = op, like.dtype, like.f
        self.better = operator.gt if op.endswith("max") else operator.lt
        wide = F64 if precise and op == "sum" and like.dtype == F32 else like.dtype
        # Widening is slower than memory, so lanes that share a total are first added in fours.
        folds = across_lanes and wide != like.dtype and like.lanes >= 16
        self.identity = self.f.constant(identity(op, like.dtype), wide, like.lanes // 4 if folds else like.lanes)
        self.total = Variable(self.identity)
        self.index = Variable(self.f.constant(0, I64, like.lanes))
        # Kept apart from the extreme, so that each step waits for one instruction only.
        self.nan = Variable(self.identity)

    @property
    def _combine(self) -> Callable[[Value, Value], Value]:
        return FUNCTIONS[COMBINE[self.op.replace("arg", "a")]]

    def add(self, x: Value, mask: Value | None, index: Value | None) -> None:
        x, total = x.splat(self.index.lanes), self.total.get()
        x = mask.select(x, identity(self.op, self.dtype)) if mask else x
        x = x.fold(self._combine, total.lanes).to(total.dtype)
        if self.op in ("sum", "prod"):
            self.total.set(self._combine(total, x))
        elif index is None:
            self.total.set(self.better(total, x).select(total, x))
            self.nan.set(x.ne(x).select(x, self.nan.get()))
        else:
            wins = self.better(x, total) | (x.ne(x) & total.eq(total))
            self.total.set(wins.select(x, total))
            self.index.set(wins.select(index, self.index.get()))

    def result(self) -> Value:
        total = self.total.get()
        if self.op in ("amax", "amin"):
            total = self._combine(self.nan.get(), total)
        if not self.op.startswith("arg"):
            return (total.fold(self._combine) if self.across_lanes else total).to(self.dtype)
        if not self.across_lanes:
            return self.index.get()
        tied = total.eq(total.fold(self._combine)) | total.ne(total)
        return tied.select(self.index.get(), 2**63 - 1).fold(Value.at_most)
