"""A small builder of LLVM IR whose values are scalars or explicit vectors, typed by NumPy dtypes.

Python numbers and scalars mix freely with vectors. Addresses are int64 values.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

BOOL, I32, I64, F16, F32, F64 = map(np.dtype, ["?", "i4", "i8", "f2", "f4", "f8"])
U8, U16, U32, U64 = map(np.dtype, ["u1", "u2", "u4", "u8"])


def type_name(dtype: np.dtype, lanes: int = 1) -> str:
    if dtype.kind == "f":
        name = {2: "half", 4: "float", 8: "double"}[dtype.itemsize]
    else:
        name = "i1" if dtype.kind == "b" else f"i{8 * dtype.itemsize}"
    return name if lanes == 1 else f"<{lanes} x {name}>"


def suffix(dtype: np.dtype, lanes: int) -> str:
    """A type as the names of intrinsics spell it."""
    name = f"f{8 * dtype.itemsize}" if dtype.kind == "f" else type_name(dtype)
    return name if lanes == 1 else f"v{lanes}{name}"


def _operator(floating: str, signed: str, unsigned: str = "", swap: bool = False) -> Callable[[Value, Any], Value]:
    def apply(self: Value, other: Any) -> Value:
        a, b = self.f.alike(other, self) if swap else self.f.alike(self, other)
        op = {"f": floating, "i": signed}.get(a.dtype.kind, unsigned or signed)
        return self.f.emit(f"{op} {a}, {b.ref}", BOOL if "cmp" in op else a.dtype, a.lanes)

    return apply


@dataclass(frozen=True, eq=False, slots=True)
class Value:
    """`//` and `%` truncate, and must not divide by zero. Comparisons with NaN are false, except `ne`."""

    f: Function
    ref: str
    dtype: np.dtype
    lanes: int = 1

    __add__ = __radd__ = _operator("fadd", "add")
    __mul__ = __rmul__ = _operator("fmul", "mul")
    __sub__, __rsub__ = _operator("fsub", "sub"), _operator("fsub", "sub", swap=True)
    __truediv__, __rtruediv__ = _operator("fdiv", ""), _operator("fdiv", "", swap=True)
    __floordiv__, __mod__ = _operator("", "sdiv", "udiv"), _operator("", "srem", "urem")
    __and__, __or__, __xor__ = _operator("", "and"), _operator("", "or"), _operator("", "xor")
    __lshift__, __rshift__ = _operator("", "shl"), _operator("", "ashr", "lshr")
    __lt__, __gt__ = (_operator("fcmp olt", "icmp slt", "icmp ult", swap) for swap in (False, True))
    __le__, __ge__ = (_operator("fcmp ole", "icmp sle", "icmp ule", swap) for swap in (False, True))
    eq, ne = _operator("fcmp oeq", "icmp eq"), _operator("fcmp une", "icmp ne")

    def __str__(self) -> str:
        return f"{type_name(self.dtype, self.lanes)} {self.ref}"

    def __neg__(self) -> Value:
        return self.f.emit(f"fneg {self}", self.dtype, self.lanes) if self.dtype.kind == "f" else 0 - self

    def __invert__(self) -> Value:
        return self ^ -1

    def __abs__(self) -> Value:
        return self.intrinsic("fabs") if self.dtype.kind == "f" else (self < 0).select(-self, self)

    def intrinsic(self, name: str, *others: Any) -> Value:
        args = self.f.alike(self, *others)
        return self.f.call(f"llvm.{name}.{suffix(self.dtype, args[0].lanes)}", self.dtype, *args, lanes=args[0].lanes)

    def fma(self, factor: Any, term: Any) -> Value:
        return self.intrinsic("fmuladd", factor, term)

    def at_most(self, limit: Any) -> Value:
        """The lesser of the two. A NaN in `self` stays."""
        return (self > limit).select(limit, self)

    def at_least(self, limit: Any) -> Value:
        return (self < limit).select(limit, self)

    def select(self, chosen: Any, otherwise: Any) -> Value:
        a, b = (x.splat(self.lanes) for x in self.f.alike(chosen, otherwise))
        return self.f.emit(f"select {self}, {a}, {b}", a.dtype, a.lanes)

    def any(self) -> Value:
        if self.lanes == 1:
            return self
        return self.f.call(f"llvm.vector.reduce.or.{suffix(BOOL, self.lanes)}", BOOL, self)

    def splat(self, lanes: int) -> Value:
        if self.lanes >= lanes:
            return self
        if not self.ref.startswith("%"):
            return Value(self.f, f"splat ({self})", self.dtype, lanes)
        first = self.f.emit(f"insertelement {type_name(self.dtype, lanes)} poison, {self}, i32 0", self.dtype, lanes)
        return first.shuffle(first, [0] * lanes)

    def shuffle(self, other: Value, picks: Sequence[int]) -> Value:
        if len(picks) == 1:
            return self.f.emit(f"extractelement {self}, i32 {picks[0]}", self.dtype)
        order = f"<{len(picks)} x i32> <{', '.join(f'i32 {i}' for i in picks)}>"
        return self.f.emit(f"shufflevector {self}, {other}, {order}", self.dtype, len(picks))

    def fold(self, combine: Callable[[Value, Value], Value], lanes: int = 1) -> Value:
        """Combine the lanes pairwise until only `lanes` are left."""
        x = self
        while x.lanes > lanes:
            x = combine(x.shuffle(x, range(x.lanes // 2)), x.shuffle(x, range(x.lanes // 2, x.lanes)))
        return x

    def _convert(self, op: str, dtype: np.dtype) -> Value:
        if type_name(dtype) == type_name(self.dtype):
            return Value(self.f, self.ref, dtype, self.lanes)
        return self.f.emit(f"{op} {self} to {type_name(dtype, self.lanes)}", dtype, self.lanes)

    def view(self, dtype: np.dtype) -> Value:
        return self._convert("bitcast", dtype)

    def to(self, dtype: np.dtype) -> Value:
        """Convert as C does. A float must be within the range of an integer type."""
        kind, narrower = self.dtype.kind, dtype.itemsize < self.dtype.itemsize
        if dtype.kind == "b":
            return self if kind == "b" else self.ne(0)
        if dtype.kind == "f":
            op = ("fptrunc" if narrower else "fpext") if kind == "f" else "sitofp" if kind == "i" else "uitofp"
        elif kind == "f":
            op = "fptosi" if dtype.kind == "i" else "fptoui"
        else:
            op = "trunc" if narrower else "sext" if kind == "i" else "zext"
        return self._convert(op, dtype)

    def pointer(self) -> str:
        kind = "ptr" if self.lanes == 1 else f"<{self.lanes} x ptr>"
        return f"{kind} {self.f.emit(f'inttoptr {self} to {kind}', I64).ref}"

    def load(self, dtype: np.dtype = I64, lanes: int = 1, mask: Value | None = None) -> Value:
        """Read `lanes` neighbours from an address, or one element from each of a vector of addresses."""
        lanes = max(lanes, self.lanes)
        if lanes == 1 or (mask is None and self.lanes == 1):
            return self.f.emit(f"load {type_name(dtype, lanes)}, {self.pointer()}, align 1", dtype, lanes)
        name = self._masked("load" if self.lanes == 1 else "gather", dtype, lanes)
        mask, zeros = mask or self.f.constant(True, BOOL, lanes), self.f.constant(0, dtype, lanes)
        return self.f.call(name, dtype, self.pointer(), f"i32 {dtype.itemsize}", mask, zeros, lanes=lanes)

    def store(self, value: Any, mask: Value | None = None) -> None:
        value = value if isinstance(value, Value) else self.f.constant(value)
        if value.lanes == 1 or (mask is None and self.lanes == 1):
            self.f.lines.append(f"store {value}, {self.pointer()}, align 1")
        else:
            name = self._masked("store" if self.lanes == 1 else "scatter", value.dtype, value.lanes)
            mask = mask or self.f.constant(True, BOOL, value.lanes)
            self.f.call(name, None, value, self.pointer(), f"i32 {value.dtype.itemsize}", mask)

    def _masked(self, op: str, dtype: np.dtype, lanes: int) -> str:
        return f"llvm.masked.{op}.{suffix(dtype, lanes)}.{'' if self.lanes == 1 else f'v{lanes}'}p0"

    def __getitem__(self, index: Any) -> Value:
        """The int64 at this address plus `index` words."""
        return (self + index * 8).load()

    def prefetch(self, near: bool = True, to_write: bool = False) -> None:
        """A line that another core has read must be taken from it before a write, which `to_write` does early too."""
        self.f.call("llvm.prefetch.p0", None, self.pointer(), f"i32 {int(to_write)}", f"i32 {2 + near}", "i32 1")


class Variable:
    """A mutable value, which the optimiser keeps in registers."""

    def __init__(self, initial: Value) -> None:
        self.f, self.dtype, self.lanes = initial.f, initial.dtype, initial.lanes
        self.slot = self.f.reserve(type_name(self.dtype, self.lanes))
        self.set(initial)

    def get(self) -> Value:
        return self.f.emit(f"load {type_name(self.dtype, self.lanes)}, ptr {self.slot}", self.dtype, self.lanes)

    def set(self, value: Value) -> None:
        self.f.lines.append(f"store {value.splat(self.lanes)}, ptr {self.slot}")


class Function:
    """A function from int64 parameters to an int64, under construction."""

    def __init__(self, name: str, arity: int) -> None:
        self.name, self.count = name, 0
        self.parameters = [Value(self, f"%p{i}", I64) for i in range(arity)]
        self.slots: list[str] = []
        self.lines: list[str] = []
        self.declarations: dict[str, str] = {}

    def fresh(self) -> str:
        self.count += 1
        return f"v{self.count}"

    def emit(self, instruction: str, dtype: np.dtype, lanes: int = 1) -> Value:
        value = Value(self, f"%{self.fresh()}", dtype, lanes)
        self.lines.append(f"{value.ref} = {instruction}")
        return value

    def constant(self, number: Any, dtype: np.dtype = I64, lanes: int = 1) -> Value:
        if dtype.kind == "f":
            with np.errstate(over="ignore"):
                text = f"0x{struct.pack('>d', float(dtype.type(number))).hex()}"
        elif dtype.kind == "b":
            text = "true" if number else "false"
        else:
            half = 1 << (8 * dtype.itemsize - 1)
            text = str((int(number) + half) % (2 * half) - half)
        return Value(self, text, dtype).splat(lanes)

    def iota(self, lanes: int, dtype: np.dtype = I64) -> Value:
        return Value(self, f"<{', '.join(f'{type_name(dtype)} {i}' for i in range(lanes))}>", dtype, lanes)

    def first(self, count: Value, lanes: int) -> Value:
        """The mask of the first `count` lanes."""
        return self.iota(lanes, I32) < count.at_most(lanes).to(I32)

    def alike(self, *args: Any) -> list[Value]:
        values = [x for x in args if isinstance(x, Value)]
        dtype, lanes = values[0].dtype, max(x.lanes for x in values)
        return [(x if isinstance(x, Value) else self.constant(x, dtype)).splat(lanes) for x in args]

    def call(self, callee: str | Value, dtype: np.dtype | None, *args: Value | str, lanes: int = 1) -> Value:
        """Call a function by name or by address."""
        result = "void" if dtype is None else type_name(dtype, lanes)
        if isinstance(callee, str):
            texts = [str(x) for x in args]
            kinds = [x[: x.index(">") + 1] if x.startswith("<") else x.split()[0] for x in texts]
            self.declarations[callee] = f"declare {result} @{callee}({', '.join(kinds)})"
        target = f"@{callee}" if isinstance(callee, str) else callee.pointer().removeprefix("ptr ")
        instruction = f"call {result} {target}({', '.join(map(str, args))})"
        if dtype is not None:
            return self.emit(instruction, dtype, lanes)
        self.lines.append(instruction)
        return self.constant(0)

    def reserve(self, kind: str) -> str:
        slot = f"%{self.fresh()}"
        self.slots.append(f"{slot} = alloca {kind}")
        return slot

    def buffer(self, size: int) -> Value:
        """The address of `size` bytes on the stack."""
        return self.emit(f"ptrtoint ptr {self.reserve(f'[{size} x i8], align 64')} to i64", I64)

    def words(self, count: Value) -> Value:
        """The address of `count` int64 on the stack. Not for use in a loop."""
        return self.emit(f"ptrtoint ptr {self.emit(f'alloca i64, {count}', I64).ref} to i64", I64)

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        body, after = self.fresh(), self.fresh()
        self.lines += [f"br {condition}, label %{body}, label %{after}", f"{body}:"]
        yield
        self.lines += [f"br label %{after}", f"{after}:"]

    @contextmanager
    def repeat(self, condition: Callable[[], Value]) -> Iterator[None]:
        test = self.fresh()
        self.lines += [f"br label %{test}", f"{test}:"]
        with self.when(condition()):
            yield
            self.lines += [f"br label %{test}", f"{self.fresh()}:"]

    @contextmanager
    def loop(self, start: Any, stop: Any, step: Any = 1) -> Iterator[Value]:
        counter = Variable(start if isinstance(start, Value) else self.constant(start))
        with self.repeat(lambda: counter.get() < stop):
            index = counter.get()
            yield index
            counter.set(index + step)

    def leave(self, result: Value) -> None:
        self.lines += [f"ret {result}", f"{self.fresh()}:"]


def module(*functions: Function) -> str:
    declarations = {name: text for f in functions for name, text in f.declarations.items()}
    lines = [text for name, text in declarations.items() if name not in {f.name for f in functions}]
    for f in functions:
        header = f'define i64 @{f.name}({", ".join(map(str, f.parameters))}) nounwind "no-builtins" {{'
        lines += [header, *f.slots, *f.lines, "ret i64 0", "}"]
    return "\n".join(lines)
