"""Type promotion. Within a category, tensors outrank 0-d tensors, which outrank Python numbers."""

from __future__ import annotations

import functools
import math
import numbers
import typing
from typing import Any

import numpy as np

from tensor_workbench_kernels.sizes import as_float, is_unknown

from .. import _primitives as P
from .._base import dtypes
from .._base.dtypes import BOOLEAN, COMPLEX, FLOATING, INTEGER
from .._base.errors import ArgumentError, ArgumentTypeError, DTypeError, ShapeError, type_name
from .._core.device import CPU
from .._core.tensor import DType, Operand, Tensor, make
from .checks import check
from .registry import F, export

_OVERFLOWS = "cannot be converted to {} without overflow; use a wider dtype, or a value within finfo or iinfo"
_NUMBERS = (bool, int, float, complex)
_CONVERSIONS: Any = ((numbers.Integral, int), (numbers.Real, float), (numbers.Complex, complex))


def as_operand(value: Any) -> Any:
    """A tensor or a Python number."""
    if isinstance(value, Tensor) or type(value) in _NUMBERS or is_unknown(value):
        return value
    if isinstance(value, np.generic):
        return as_operand(value.item())
    if isinstance(value, np.ndarray):
        return make(value.copy(), dtypes.from_numpy(value.dtype), CPU._keys)
    for kind, convert in _CONVERSIONS:
        if isinstance(value, kind):
            return convert(value)
    raise ArgumentTypeError(f"expected a Tensor or a number, not {type_name(value)}; convert it with wb.tensor()")


def common_dtype(operands: Any) -> DType:
    ranks: list[Any] = [None, None, None]
    for x in operands:
        rank, dtype = (0 if x.ndim else 1, x.dtype) if isinstance(x, Tensor) else (2, dtypes.of_number(x))
        ranks[rank] = dtype if ranks[rank] is None else dtypes.promote_types(ranks[rank], dtype)
    result, *weaker = [dtype for dtype in ranks if dtype is not None]
    for dtype in weaker:
        if dtype._category > result._category:
            result = result.to_complex() if dtype.is_complex and result.is_floating_point else dtype
    return result


@export
def result_type(tensor1: Operand, tensor2: Operand) -> DType:
    """The dtype of arithmetic between the two."""
    return common_dtype([as_operand(tensor1), as_operand(tensor2)])


def int_range(dtype: DType) -> range:
    span = 1 << 8 * dtype.itemsize
    return range(-span // 2, span // 2) if dtype.is_signed else range(span)


def as_number(value: Any, dtype: DType, wrap: bool = False) -> Any:
    """A Python number that `dtype` can hold."""
    category = dtype._category
    if category == BOOLEAN:
        return bool(value)
    if category == COMPLEX:
        return complex(value)
    if isinstance(value, complex):
        raise DTypeError(f"the complex number {value} cannot be stored in {dtype}")
    if category == FLOATING:
        return as_float(value)
    allowed = int_range(dtype)
    number = value + 0 if isinstance(value, int) else int(value) if math.isfinite(value) else 1 << 64
    if allowed.start <= number < allowed.stop:
        return number
    span = allowed.stop - allowed.start
    if -(1 << 63) <= number < 1 << 63 and (wrap or (not dtype.is_signed and -span < number < 0)):
        return (number - allowed.start) % span + allowed.start
    raise ArgumentError(f"the value {value} {_OVERFLOWS.format(dtype)}")


def as_fill(value: Any, dtype: DType) -> Any:
    """A number or a 0-d tensor to store in `dtype`. Unlike the result of arithmetic, it may not overflow."""
    value = as_operand(value)
    if not isinstance(value, Tensor):
        number = as_number(value, dtype)
        if dtype.is_floating_point and dtypes.finfo(dtype).max < abs(number) < math.inf:
            raise ArgumentError(f"the value {value} {_OVERFLOWS.format(dtype)}")
        return number
    if value.ndim:
        raise ShapeError(f"the value must be a number or 0-d, not of shape {list(value.shape)}; use copy_ or wb.where")
    if value.is_complex() and not dtype.is_complex:
        raise DTypeError(f"a complex value cannot be stored in {dtype}")
    if dtype is not dtypes.bool and dtypes.promote_types(value.dtype, dtype) is not dtype and not dtype.is_complex:
        limits: Any = (dtypes.finfo if dtype.is_floating_point else dtypes.iinfo)(dtype)
        wide = cast(value.detach(), dtypes.float64)
        fits = (wide >= limits.min) & (wide <= limits.max)
        check(fits | ~wide.isfinite() if dtype.is_floating_point else fits, f"the value {_OVERFLOWS.format(dtype)}")
    return cast(value, dtype)


def cast(x: Tensor, dtype: DType) -> Tensor:
    return x if x.dtype is dtype else P.cast(x, dtype)


def promote(*operands: Any, floating: bool = False) -> list[Any]:
    """The operands in their common dtype. Numbers stay numbers, unless there is no tensor among them."""
    values = [as_operand(x) for x in operands]
    dtype = common_dtype(values)
    if floating and dtype._category < FLOATING:
        dtype = dtypes.default
    values = [cast(x, dtype) if isinstance(x, Tensor) else as_number(x, dtype, wrap=True) for x in values]
    if not any(isinstance(x, Tensor) for x in values):
        values[0] = P.full(values[0], dtype, (), CPU)
    return values


def pair(x: Any, y: Any, floating: bool = False) -> Any:
    """`promote` for two operands, quick where they agree already."""
    if isinstance(x, Tensor):
        dtype = x.dtype
        if isinstance(y, Tensor):
            if y.dtype is dtype and (dtype.is_floating_point or not floating):
                return x, y
        elif dtype.is_floating_point and (type(y) is float or type(y) is int):
            return x, float(y)
    elif isinstance(y, Tensor) and y.dtype.is_floating_point and (type(x) is float or type(x) is int):
        return float(x), y
    return promote(x, y, floating=floating)


def tensor_pair(x: Any, y: Any, floating: bool = False) -> tuple[Tensor, Tensor]:
    """`pair`, with a number made a 0-d tensor."""
    x, y = pair(x, y, floating)
    like = x if isinstance(x, Tensor) else y
    return P.tensor_like(x, like), P.tensor_like(y, like)


def dtype_of(*operands: Any) -> DType:
    """The dtype of promoted operands."""
    first = operands[0]
    return first.dtype if isinstance(first, Tensor) else dtype_of(*operands[1:])


def to_floating(x: Tensor) -> Tensor:
    return x if x.dtype._category >= FLOATING else P.cast(x, dtypes.default)


def widened(x: Tensor) -> Tensor:
    """`x` in the dtype in which it is computed: float32 for half precision."""
    return cast(x, dtypes.for_computing(x.dtype))


def _rounded(y: Any, dtype: DType) -> Any:
    if isinstance(y, tuple):
        return getattr(y, "_make", tuple)(_rounded(item, dtype) for item in y)
    return cast(y, dtype) if isinstance(y, Tensor) and y.dtype.is_floating_point else y


def rounded_once(body: F) -> F:
    """Run a composite of several steps in float32 if it is given half precision, and round only its results."""

    @functools.wraps(body)
    def call(*args: Any, **kwargs: Any) -> Any:
        inexact = [x for x in (*args, *kwargs.values()) if isinstance(x, Tensor) and x.dtype.is_floating_point]
        if not inexact or (dtype := common_dtype(inexact)).itemsize >= 4 or kwargs.get("dtype") is not None:
            return body(*args, **kwargs)

        def wide(x: Any) -> Any:
            return widened(x) if isinstance(x, Tensor) else x

        return _rounded(body(*map(wide, args), **{name: wide(x) for name, x in kwargs.items()}), dtype)

    return typing.cast(F, call)


def require(dtype: DType, low: int, high: int, cure: str = "convert it with .to()") -> None:
    """Refuse a dtype outside a range of categories."""
    if not low <= dtype._category <= high:
        raise DTypeError(f"{dtype} is not supported here; {cure}")


def real_floating(x: Tensor) -> Tensor:
    return floating_only(to_floating(x))


def floating_only(x: Tensor) -> Tensor:
    if not x.dtype.is_floating_point:
        raise DTypeError(f"expected a floating-point tensor, not {x.dtype}; convert it with .float()")
    return x


def as_index(index: Tensor) -> Tensor:
    if index.dtype._category != INTEGER and index.numel():
        raise DTypeError(f"indices must be integers, not {index.dtype}; convert them with .long()")
    return cast(index, dtypes.int64)
