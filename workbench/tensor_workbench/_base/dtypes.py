"""Element types and how they promote."""

from __future__ import annotations

import builtins
import functools
import sys
from typing import Any

import numpy as np

from .errors import DTypeError

BOOLEAN, INTEGER, FLOATING, COMPLEX = range(4)
library = "wb"  # The name under which dtypes and sizes print.


class dtype:
    """The type of a tensor's elements. Each has one instance, so compare with `is` or `==`."""

    __slots__ = ("_category", "_name", "_numpy", "is_complex", "is_floating_point", "is_signed", "itemsize")

    def __init__(self, scalar: Any, category: int) -> None:
        self._numpy = np.dtype(scalar)
        self._name = self._numpy.name
        self._category = category
        self.itemsize = self._numpy.itemsize
        self.is_floating_point = category == FLOATING
        self.is_complex = category == COMPLEX
        self.is_signed = self._numpy.kind not in "bu"
        BY_NUMPY[self._numpy] = self

    def __repr__(self) -> str:
        return f"{library}.{self._name}"

    def __reduce__(self) -> str:
        return self._name

    def to_real(self) -> dtype:
        return {complex64: float32, complex128: float64}.get(self, self)

    def to_complex(self) -> dtype:
        return promote_types(self, complex64)


class _FromMlDtypes(dtype):
    """It has its NumPy type only from its first use, because importing ml_dtypes can take a second."""

    __slots__ = ()

    def __init__(self, name: str, itemsize: int = 1) -> None:
        self._name, self._category, self.itemsize = name, FLOATING, itemsize
        self.is_floating_point, self.is_complex, self.is_signed = True, False, not name.endswith("fnu")
        _FROM_ML_DTYPES[name] = self

    def __getattr__(self, name: str) -> Any:
        if name != "_numpy":
            raise AttributeError(f"a dtype has no attribute {name!r}")
        import ml_dtypes

        self._numpy = np.dtype(getattr(ml_dtypes, self._name))
        BY_NUMPY[self._numpy] = self
        return self._numpy


class _ByNumpy(dict[np.dtype, dtype]):
    def __missing__(self, key: np.dtype) -> dtype:
        if (found := _FROM_ML_DTYPES.get(key.name)) and key == found._numpy:
            return found
        cure = "make it numeric first" if key.isnative else "convert it to native byte order first"
        raise DTypeError(f"a tensor cannot hold elements of type {key}; {cure}")


BY_NUMPY = _ByNumpy()
_FROM_ML_DTYPES: dict[str, dtype] = {}
bool = dtype(np.bool_, BOOLEAN)
uint8, uint16, uint32, uint64 = (dtype(t, INTEGER) for t in (np.uint8, np.uint16, np.uint32, np.uint64))
int8, int16, int32, int64 = (dtype(t, INTEGER) for t in (np.int8, np.int16, np.int32, np.int64))
float16, float32, float64 = (dtype(t, FLOATING) for t in (np.half, np.single, np.double))
bfloat16: dtype = _FromMlDtypes("bfloat16", 2)
FLOAT8: list[dtype] = [
    _FromMlDtypes(f"float8_{kind}") for kind in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")
]
float8_e4m3fn, float8_e4m3fnuz, float8_e5m2, float8_e5m2fnuz, float8_e8m0fnu = FLOAT8
complex64, complex128 = (dtype(t, COMPLEX) for t in (np.complex64, np.complex128))
ALL = (*BY_NUMPY.values(), bfloat16, *FLOAT8)

default = float32


def get_default_dtype() -> dtype:
    """The dtype that Python floats and factory functions take."""
    return default


when_default_changes: list[Any] = []


def set_default_dtype(d: dtype, /) -> None:
    """Choose the dtype that Python floats and factory functions take."""
    global default
    if not resolve(d).is_floating_point:
        raise DTypeError(f"the default dtype must be a floating-point type, not {d}")
    if d is not default:
        default = d
        for listener in when_default_changes:
            listener()


def from_numpy(numpy_dtype: np.dtype) -> dtype:
    return BY_NUMPY[numpy_dtype]


def resolve(given: Any, otherwise: dtype | None = None) -> dtype:
    """What a `dtype=` argument means."""
    if isinstance(given, dtype):
        return given
    if given is None:
        return otherwise or default
    for python_type, meaning in ((float, float64), (int, int64), (builtins.bool, bool), (complex, complex128)):
        if given is python_type:
            return meaning
    raise DTypeError(f"dtype must be one of the workbench's, such as wb.float32, not {given!r}")


def of_number(number: Any) -> dtype:
    if isinstance(number, float):
        return default
    if isinstance(number, int):
        return bool if isinstance(number, builtins.bool) else int64
    return default.to_complex()


@functools.cache
def promote_types(type1: dtype, type2: dtype) -> dtype:
    """The smallest dtype of the higher category that holds both."""
    low, high = sorted((type1, type2), key=lambda t: t._category)
    if low is high:
        return low
    if low in FLOAT8 or high in FLOAT8:
        raise DTypeError(f"{type1} and {type2} have no common type, since float8 never promotes; convert with .to()")
    if high.is_complex and low.is_floating_point:
        return complex128 if low is float64 else high
    if low._category != high._category:
        return high
    if {low, high} == {float16, bfloat16}:
        return float32
    promoted = BY_NUMPY[np.promote_types(low._numpy, high._numpy)]
    if promoted._category != low._category:
        raise DTypeError(f"no integer type holds both {type1} and {type2}; convert one with .to()")
    return promoted


def can_cast(from_: dtype, to: dtype) -> builtins.bool:
    """Whether a result of one dtype may be stored in a tensor of another."""
    return from_._category <= to._category


def for_computing(stored: dtype) -> dtype:
    """Floats of one or two bytes are stored narrow and computed in float32."""
    return float32 if stored.itemsize < 4 and stored.is_floating_point else stored


def limits(floating: np.dtype) -> Any:
    """`np.finfo`, for bfloat16 and float8 too."""
    return (sys.modules["ml_dtypes"] if floating.name in _FROM_ML_DTYPES else np).finfo(floating)


class finfo:
    """The limits of a floating-point dtype."""

    def __init__(self, type: dtype | None = None) -> None:
        real = resolve(type).to_real()
        if not real.is_floating_point:
            raise DTypeError(f"finfo needs a floating-point dtype; use iinfo for {real}")
        info = limits(real._numpy)
        self.bits, self.dtype = info.bits, real._name
        self.eps, self.min, self.max, self.resolution = map(float, (info.eps, info.min, info.max, info.resolution))
        self.tiny = self.smallest_normal = float(info.tiny)


class iinfo:
    """The limits of an integer dtype."""

    def __init__(self, type: dtype) -> None:
        if resolve(type)._category != INTEGER:
            raise DTypeError(f"iinfo needs an integer dtype, not {type}")
        info = np.iinfo(resolve(type)._numpy)
        self.bits, self.min, self.max, self.dtype = info.bits, info.min, info.max, info.dtype.name
