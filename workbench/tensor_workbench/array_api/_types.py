"""Dtypes, promotion and what the namespace can do."""

from __future__ import annotations

import functools
from typing import Any

from .._backends import cuda_start
from .._base import dtypes
from .._base.errors import ArgumentError, ArgumentTypeError
from .._core import device as devices
from .._core.tensor import DType, Tensor

_SIGNED = (dtypes.int8, dtypes.int16, dtypes.int32, dtypes.int64)
_UNSIGNED = (dtypes.uint8, dtypes.uint16, dtypes.uint32, dtypes.uint64)
_REAL, _COMPLEX = (
    (dtypes.float16, dtypes.bfloat16, dtypes.float32, dtypes.float64),
    (dtypes.complex64, dtypes.complex128),
)
_KINDS = {
    "bool": (dtypes.bool,),
    "signed integer": _SIGNED,
    "unsigned integer": _UNSIGNED,
    "integral": _SIGNED + _UNSIGNED,
    "real floating": _REAL,
    "complex floating": _COMPLEX,
    "numeric": _SIGNED + _UNSIGNED + _REAL + _COMPLEX,
}


def _dtype_of(x: Any) -> DType:
    return x.dtype if isinstance(x, Tensor) else dtypes.resolve(x)


def isdtype(dtype: DType, kind: Any) -> bool:
    """Whether `dtype` is the given dtype, is of the named kind, or matches any in a tuple of these."""
    if isinstance(kind, tuple):
        return any(isdtype(dtype, one) for one in kind)
    if isinstance(kind, str) and kind not in _KINDS:
        raise ArgumentError(f"there is no kind {kind!r}; choose one of {', '.join(_KINDS)}")
    return dtype in _KINDS[kind] if isinstance(kind, str) else dtype is kind


def result_type(*arrays_and_dtypes: Any) -> DType:
    """The dtype of arithmetic between these. Unlike in `wb.result_type`, a 0-d tensor counts in full."""
    strong = [_dtype_of(x) for x in arrays_and_dtypes if isinstance(x, (Tensor, dtypes.dtype))]
    if not strong:
        raise ArgumentError("give at least one array or dtype")
    result = functools.reduce(dtypes.promote_types, strong)
    for x in arrays_and_dtypes:
        if isinstance(x, (int, float, complex)) and (weak := dtypes.of_number(x))._category > result._category:
            result = result.to_complex() if result.is_floating_point else weak
    return result


def promoted(*operands: Any) -> list[Any]:
    """The tensors among the operands, in their common dtype."""
    if not any(isinstance(x, Tensor) for x in operands):
        raise ArgumentTypeError("at least one operand must be an array; make one with asarray()")
    dtype = result_type(*operands)
    return [x.to(dtype) if isinstance(x, Tensor) else x for x in operands]


def can_cast(from_: Any, to: DType, /) -> bool:
    """Whether promotion, within a kind of dtype, leads from one to the other."""
    source = _dtype_of(from_)
    if dtypes.uint64 in (source, to) and {source, to} & set(_SIGNED):
        return False
    alike = source._category == to._category or (source.is_floating_point and to.is_complex)
    return alike and dtypes.promote_types(source, to) is to


def astype(x: Tensor, dtype: DType, /, *, copy: bool = True, device: Any = None) -> Tensor:
    """`x` in another dtype."""
    return x.to(device, dtype, copy=copy)


def finfo(type: Any, /) -> Any:
    """The limits of a floating-point dtype, or of an array's."""
    info: Any = dtypes.finfo(_dtype_of(type))
    info.dtype = _dtype_of(type).to_real()
    return info


def iinfo(type: Any, /) -> Any:
    """The limits of an integer dtype, or of an array's."""
    info: Any = dtypes.iinfo(_dtype_of(type))
    info.dtype = _dtype_of(type)
    return info


class __array_namespace_info__:
    """What this namespace supports, and its defaults."""

    def capabilities(self) -> dict[str, Any]:
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": 64}

    def default_device(self) -> devices.device:
        return devices.resolve(None)

    def devices(self) -> tuple[Any, ...]:
        return tuple(map(devices.resolve, ("cpu",) if cuda_start.start() else ("cpu", "cuda")))

    def default_dtypes(self, *, device: Any = None) -> dict[str, DType]:
        floating = {"real floating": dtypes.default, "complex floating": dtypes.default.to_complex()}
        return floating | {"integral": dtypes.int64, "indexing": dtypes.int64}

    def dtypes(self, *, device: Any = None, kind: Any = None) -> dict[str, DType]:
        standard = (dtypes.bool, *_SIGNED, *_UNSIGNED, *_REAL[2:], *_COMPLEX)
        return {dtype._name: dtype for dtype in standard if kind is None or isdtype(dtype, kind)}
