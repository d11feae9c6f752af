"""Compile a kernel's source with Numba-CUDA, which needs no device. Here are the names that the source uses."""

from __future__ import annotations

import functools
import hashlib
import importlib.metadata
import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

if not hasattr(np, "row_stack"):  # Numba-CUDA 0.30 still looks for it, and NumPy 2.5 has dropped it.
    vars(np)["row_stack"] = np.vstack

from cuda.bindings import nvjitlink
from llvmlite import ir
from numba import cuda
from numba.cuda import libdevice, types
from numba.cuda.extending import intrinsic

from ..cpu import cache
from . import runtime
from .generate import Source

_GLOBAL = 1  # The address space.
_I16, _I32, _F32 = ir.IntType(16), ir.IntType(32), ir.FloatType()


def _address(builder: Any, pointer: Any, index: Any, element: Any, whole: Any) -> Any:
    first = builder.inttoptr(pointer, element.as_pointer(_GLOBAL))
    return builder.bitcast(builder.gep(first, [index], inbounds=True), whole.as_pointer(_GLOBAL))


def _carrier(element: Any, width: int) -> Any:
    """The type of one access. PTX has no vectors of eight, so those travel as 32-bit words."""
    if width == 8:
        return ir.VectorType(_I32, element.width // 4)
    return ir.VectorType(element, width) if width > 1 else element


def _unpacked(builder: Any, vector: Any, element: Any, width: int) -> list[Any]:
    """By shifts: after a cast to narrower elements, the optimiser would split the access."""
    words = [builder.extract_element(vector, _I32(i)) for i in range(vector.type.count)]
    if width < 8:
        return words
    return [builder.trunc(builder.lshr(x, _I32(bit)), element) for x in words for bit in range(0, 32, element.width)]


def _packed(builder: Any, lanes: list[Any], element: Any) -> Any:
    vector = ir.Constant(_carrier(element, len(lanes)), ir.Undefined)
    if len(lanes) == 8:
        each = 32 // element.width
        moved = [builder.shl(builder.zext(x, _I32), _I32(i % each * element.width)) for i, x in enumerate(lanes)]
        lanes = [functools.reduce(builder.or_, moved[i : i + each]) for i in range(0, 8, each)]
    for i, word in enumerate(lanes):
        vector = builder.insert_element(vector, word, _I32(i))
    return vector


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
            return (
                value if width == 1 else context.make_tuple(builder, result, _unpacked(builder, value, element, width))
            )

        return result(kind, types.int64, types.int64, types.boolean), build

    return intrinsic(load)


def _writer(write: Callable[..., None]) -> Any:
    """A masked store of a number or a tuple, by `write(builder, address, value, scalar type, bytes)`."""

    def store(typing: Any, pointer: Any, index: Any, value: Any, mask: Any) -> Any:
        scalar, width = (value.dtype, value.count) if isinstance(value, types.UniTuple) else (value, 1)

        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            element, packed = context.get_value_type(scalar), args[2]
            if width > 1:
                packed = _packed(builder, [builder.extract_value(packed, lane) for lane in range(width)], element)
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
    if mode == "sum" and floating:  # NVVM has no instruction of its own for it.
        form = ir.FunctionType(ir.VoidType(), [ir.IntType(64), value.type])
        text, registers = f"red.global.add.f{scalar.bitwidth} [$0], $1;", f"l,{'f' if nbytes == 4 else 'd'},~{{memory}}"
        builder.asm(form, text, registers, [builder.ptrtoint(address, ir.IntType(64)), value], True)
        return
    if mode != "prod" and not floating:
        builder.atomic_rmw(
            "add" if mode == "sum" else "u" * (not scalar.signed) + mode[1:], address, value, "monotonic"
        )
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


def translate(source: Source, capability: tuple[int, int]) -> str:
    """The kernel's PTX."""
    return cuda.compile_ptx(*function(source), cc=capability)[0]


def assemble(text: str, capability: tuple[int, int], *options: str) -> tuple[bytes, str]:
    """A card's machine code, and the assembler's log. The driver could do this only for PTX as old as itself."""
    flags = ["-arch=sm_{}{}".format(*capability), *options]
    linker, encoded = nvjitlink.create(len(flags), flags), text.encode()
    try:
        nvjitlink.add_data(linker, nvjitlink.InputType.PTX, encoded, len(encoded), "kernel.ptx")
        nvjitlink.complete(linker)
        code, log = bytearray(nvjitlink.get_linked_cubin_size(linker)), bytearray(nvjitlink.get_info_log_size(linker))
        nvjitlink.get_linked_cubin(linker, code)
        if log:
            nvjitlink.get_info_log(linker, log)
    finally:
        nvjitlink.destroy(linker)
    return bytes(code), log.decode()


@functools.cache
def _toolchain() -> str:
    return f"{importlib.metadata.version('numba-cuda')} {nvjitlink.version()} {Path(__file__).read_text('utf-8')}"


def compiled(source: Source, capability: tuple[int, int]) -> tuple[str, bytes]:
    """The kernel's symbol and machine code, from the disk cache if they are there."""
    key = hashlib.sha256(f"{source} {capability} {_toolchain()}".encode()).hexdigest()
    known = cache.read(key)
    with runtime.during("compile", name=source.name, cache="disk" if known else "miss"):
        if not known:
            text = translate(source, capability)
            known = re.findall(r"\.entry (\w+)", text)[0].encode() + b" " + assemble(text, capability)[0]
            cache.write(key, known)
    symbol, _, code = known.partition(b" ")
    return symbol.decode(), code
