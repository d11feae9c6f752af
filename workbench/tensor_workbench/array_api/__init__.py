"""The Python Array API standard, on ordinary tensors: gradients, transforms and compilation work through it."""

# ruff: noqa: F401
import sys as _sys
from math import e, inf, nan, pi
from types import ModuleType as _Module
from typing import Any as _Any

from .._base.dtypes import (
    bool,
    complex64,
    complex128,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    uint8,
    uint16,
    uint32,
    uint64,
)
from .._base.errors import ArgumentError as _ArgumentError
from .._core.methods import expose as _expose
from .._ops import broadcast_shapes, empty_like, full_like, moveaxis, ones_like, tile, zeros_like
from .._ops import broadcast_tensors as broadcast_arrays
from . import _elementwise, fft, linalg
from ._arrays import (
    arange,
    asarray,
    broadcast_to,
    concat,
    empty,
    expand_dims,
    eye,
    flip,
    from_dlpack,
    full,
    linspace,
    matrix_transpose,
    meshgrid,
    ones,
    permute_dims,
    repeat,
    reshape,
    roll,
    squeeze,
    stack,
    take,
    take_along_axis,
    tensordot,
    tril,
    triu,
    unstack,
    vecdot,
    zeros,
)
from ._statistics import (
    all,
    any,
    argmax,
    argmin,
    argsort,
    count_nonzero,
    cumulative_prod,
    cumulative_sum,
    diff,
    isin,
    max,
    mean,
    min,
    nonzero,
    prod,
    searchsorted,
    sort,
    std,
    sum,
    unique_all,
    unique_counts,
    unique_inverse,
    unique_values,
    var,
)
from ._types import __array_namespace_info__, astype, can_cast, finfo, iinfo, isdtype, result_type

__array_api_version__ = "2025.12"
newaxis = None
globals().update(_elementwise.FUNCTIONS)
__all__ = [name for name in dir() if not name.startswith("_") or name.startswith("__array")]


def _namespace(self: _Any, /, *, api_version: str | None = None) -> _Module:
    """`wb.array_api`."""
    if api_version not in (None, "2021.12", "2022.12", "2023.12", "2024.12", __array_api_version__):
        raise _ArgumentError(
            f"version {api_version!r} of the Array API is unknown; the latest is {__array_api_version__}"
        )
    return _sys.modules[__name__]


def _to_device(self: _Any, device: _Any, /, *, stream: None = None) -> _Any:
    """`self.to(device)`."""
    if stream is not None:
        raise _ArgumentError("a stream cannot be given; the current one is used")
    return self.to(device)


_expose("__array_namespace__", _namespace)
_expose("to_device", _to_device)
