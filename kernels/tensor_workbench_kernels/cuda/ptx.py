"""Compile a kernel's source with Numba-CUDA, which needs no device. Here are the names that the source uses."""

from __future__ import annotations

import functools
import hashlib
import importlib.metadata
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

if not hasattr(np, "row_stack"):  # Numba-CUDA 0.30 still looks for it, and NumPy 2.5 has dropped it.
    vars(np)["row_stack"] = np.vstack

from llvmlite import ir
from numba import cuda
from numba.cuda import libdevice, types
from numba.cuda.extending import intrinsic

from ..cpu import cache
from . import runtime
from .generate import Source

_GLOBAL = 1  # The address space.
_I16, _F32 = ir.IntType(16), ir.FloatType()


def _address(builder: Any, pointer: Any, index: Any, element: Any, whole: Any) -> Any:
    first = builder.inttoptr(pointer, element.as_pointer(_GLOBAL))
    return builder.bitcast(builder.gep(first, [index], inbounds=True), whole.as_pointer(_GLOBAL))


def _carrier(element: Any, width: int) -> Any:
    """The type of one access. PTX has no vectors of eight, so those travel as 32-bit words."""
    if width == 8:
        return ir.VectorType(ir.IntType(32), element.width // 4)
    return ir.VectorType(element, width) if width > 1 else element


def _loader(width: int) -> Any:
    def load(typing: Any, kind: Any, pointer: Any, index: Any, mask: Any) -> Any:
        scalar = kind.instance_type
        result = types.UniTuple(scalar, width) if width > 1 else scalar

        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            element, before = context.get_value_type(scalar), builder.block
            whole = _carrier(element, width)
            with builder.if_then(args[3]):
                address = _address(builder, args[1], args[2], element, whole)
                loaded, inside = builder.load(address, align=width * scalar.bitwidth // 8), builder.block
            value = builder.phi(whole)
            value.add_incoming(ir.Constant(whole, None), before)
            value.add_incoming(loaded, inside)
            if width == 1:
                return value
            value = builder.bitcast(value, ir.VectorType(element, width))
            lanes = [builder.extract_element(value, ir.IntType(32)(lane)) for lane in range(width)]
            return context.make_tuple(builder, result, lanes)

        return result(kind, types.int64, types.int64, types.boolean), build

    return intrinsic(load)


def _writer(write: Callable[..., None]) -> Any:
    """A masked store of a number or a tuple, by `write(builder, address, value, scalar type, bytes)`."""

    def store(typing: Any, pointer: Any, index: Any, value: Any, mask: Any) -> Any:
        scalar, width = (value.dtype, value.count) if isinstance(value, types.UniTuple) else (value, 1)

        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            element, packed = context.get_value_type(scalar), args[2]
            if width > 1:
                packed = ir.Constant(ir.VectorType(element, width), ir.Undefined)
                for lane in range(width):
                    packed = builder.insert_element(packed, builder.extract_value(args[2], lane), ir.IntType(32)(lane))
                packed = builder.bitcast(packed, _carrier(element, width))
            with builder.if_then(args[3]):
                address = _address(builder, args[0], args[1], element, packed.type)
                write(builder, address, packed, scalar, width * scalar.bitwidth // 8)
            return context.get_dummy_value()

        return types.none(types.int64, types.int64, value, types.boolean), build

    return intrinsic(store)


def _store(builder: Any, address: Any, value: Any, scalar: Any, nbytes: int) -> None:
    builder.store(value, address, align=nbytes)


def _atomic(mode: str, builder: Any, address: Any, value: Any, scalar: Any, nbytes: int) -> None:
    floating = isinstance(scalar, types.Float)
    if mode == "sum" or (mode != "prod" and not floating):
        op = "f" * floating + "add" if mode == "sum" else "u" * (not scalar.signed) + mode[1:]
        builder.atomic_rmw(op, address, value, "monotonic")
        return
    # There is no instruction for it, so compare and swap until no other thread has come between.
    bits = ir.IntType(scalar.bitwidth)
    address = builder.bitcast(address, bits.as_pointer(_GLOBAL))
    first, before = builder.load(address), builder.block
    again, done = builder.append_basic_block(), builder.append_basic_block()
    builder.branch(again)
    builder.position_at_end(again)
    seen = builder.phi(bits)
    old = builder.bitcast(seen, value.type)
    if mode == "prod":
        new = (builder.fmul if floating else builder.mul)(old, value)
    else:
        beats = builder.fcmp_ordered(">" if mode == "amax" else "<", old, value)
        new = builder.select(builder.or_(beats, builder.fcmp_unordered("uno", old, old)), old, value)
    outcome = builder.cmpxchg(address, seen, builder.bitcast(new, bits), "monotonic", "monotonic")
    seen.add_incoming(first, before)
    seen.add_incoming(builder.extract_value(outcome, 0), again)
    builder.cbranch(builder.extract_value(outcome, 1), done, again)
    builder.position_at_end(done)


@intrinsic
def _select(typing: Any, mask: Any, a: Any, b: Any) -> Any:
    return a(types.boolean, a, a), lambda context, builder, signature, args: builder.select(*args)


@intrinsic
def _quotient(typing: Any, a: Any, b: Any) -> Any:
    return a(a, a), lambda context, builder, signature, args: (builder.sdiv if a.signed else builder.udiv)(*args)


@intrinsic
def _bitcast(typing: Any, kind: Any, x: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[1], context.get_value_type(kind.instance_type))

    return kind.instance_type(kind, x), build


def _instruction(signature: Any, form: Any, text: str, registers: str) -> Any:
    def convert(typing: Any, x: Any) -> Any:
        return signature, lambda context, builder, _, args: builder.asm(form, text, registers, args, False)

    return intrinsic(convert)


_NAMES: dict[str, Any] = {
    **{f"{kind}{bits}": getattr(types, f"{kind}{bits}") for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
    "boolean": types.boolean,
    "float32": types.float32,
    "float64": types.float64,
    "inf": math.inf,
    "nan": math.nan,
    "load": _loader(1),
    "load2": _loader(2),
    "load4": _loader(4),
    "load8": _loader(8),
    "store": _writer(_store),
    **{f"atomic_{mode}": _writer(functools.partial(_atomic, mode)) for mode in ("sum", "prod", "amax", "amin")},
    "select": _select,
    "quotient": _quotient,
    "bitcast": _bitcast,
    "libdevice": libdevice,
    "cuda": cuda,
    "from_half": _instruction(
        types.float32(types.uint16), ir.FunctionType(_F32, [_I16]), "cvt.f32.f16 $0, $1;", "=f,h"
    ),
    "to_half": _instruction(
        types.uint16(types.float32), ir.FunctionType(_I16, [_F32]), "cvt.rn.f16.f32 $0, $1;", "=h,f"
    ),
    "__name__": __name__,
}


def function(source: Source) -> tuple[Callable[..., None], Any]:
    """The kernel as a Python function, and its signature."""
    scope = dict(_NAMES)
    exec(compile(source.text, f"<tensor_workbench cuda {source.name}>", "exec"), scope)
    return scope["kernel"], types.void(*[_NAMES.get(kind, types.int64) for _, kind in source.parameters])


@functools.cache
def _toolchain() -> str:
    from numba.cuda.cudadrv import nvvm

    return f"{importlib.metadata.version('numba-cuda')} {nvvm.NVVM().get_version()} {Path(__file__).read_text()}"


def compiled(source: Source, capability: tuple[int, int]) -> str:
    """The kernel's PTX, from the disk cache if it is there."""
    key = hashlib.sha256(f"{source} {capability} {_toolchain()}".encode()).hexdigest()
    known = cache.read(key)
    with runtime.during("compile", name=source.name, cache="disk" if known else "miss"):
        if known:
            return known.decode()
        ptx, _ = cuda.compile_ptx(*function(source), cc=capability)
    cache.write(key, ptx.encode())
    return ptx
