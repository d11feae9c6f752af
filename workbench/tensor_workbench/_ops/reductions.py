"""Sums, products and extremes over axes."""

from __future__ import annotations

import builtins
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from tensor_workbench_kernels.sizes import as_float

from .. import _primitives as P
from .._base import dtypes
from .._base.dtypes import BOOLEAN, COMPLEX, FLOATING
from .._base.errors import ArgumentError, IndexingError, ShapeError
from .._core.layout import Ints, as_shape, axes_of, axis_of, broadcast, unpack
from .._core.tensor import Axes, Axis, DType, Shape, Tensor
from .pointwise.comparison import maximum, minimum
from .promotion import cast, floating_only, require, rounded_once, to_floating
from .registry import export, method, operator


class ValuesIndices(NamedTuple):
    values: Tensor
    indices: Tensor


class MinMax(NamedTuple):
    min: Tensor
    max: Tensor


def accumulated(x: Tensor, dtype: DType | None) -> Tensor:
    """Integers are summed and multiplied as int64."""
    if dtype is None:
        return x if x.dtype._category >= FLOATING else cast(x, dtypes.int64)
    return cast(x, dtypes.resolve(dtype))


def count(x: Tensor, axes: Ints) -> int:
    return math.prod([x._data.shape[axis] for axis in axes])


def _selecting(primitive: Callable[..., Tensor], x: Tensor, dim: Axes, keepdim: bool) -> Tensor:
    require(x.dtype, BOOLEAN, FLOATING, "complex numbers have no order")
    axes = axes_of(dim, x.ndim)
    if not count(x, axes):
        raise IndexingError(f"there is nothing to choose from along an empty dim of shape {list(x.shape)}")
    return primitive(x, axes, bool(keepdim))


def along(x: Tensor, dim: Axis, function: Callable[[Tensor, int], Tensor]) -> Tensor:
    """Apply a function along one axis. A 0-d tensor counts as having one."""
    axis = axis_of(dim, x.ndim)
    return function(x, axis) if x.ndim else function(x.view(1), axis).view(())


def in_pieces(x: Tensor, axis: int) -> tuple[Tensor, ...]:
    """Slices along an axis, few enough to cost little, for work that holds several copies of each."""
    return x.split(-(-x.shape[axis] // 16), axis) if x.numel() > 1 << 20 else (x,)


@operator
def sum(input: Tensor, dim: Axes = None, keepdim: bool = False, *, dtype: DType | None = None) -> Tensor:
    """The sum over `dim`, or over everything."""
    x = input if dtype is None and input.dtype.is_floating_point else accumulated(input, dtype)
    return P.sum(x, axes_of(dim, input._data.ndim), keepdim)


@operator
def nansum(input: Tensor, dim: Axes = None, keepdim: bool = False, *, dtype: DType | None = None) -> Tensor:
    """The sum of what is not NaN."""
    if input.dtype.is_floating_point and dtype in (None, input.dtype):
        return P.nansum(input, axes_of(dim, input.ndim), keepdim)
    return input.masked_fill(input.isnan(), 0).sum(dim, keepdim, dtype=dtype)


@operator
def count_nonzero(input: Tensor, dim: Axes = None) -> Tensor:
    """How many elements are not zero."""
    return P.count_nonzero(input.detach(), axes_of(dim, input.ndim), False)


@method
def sum_to_size(input: Tensor, *size: Shape) -> Tensor:
    """Undo broadcasting: sum over the axes along which `size` would be expanded to this tensor's shape."""
    shape = as_shape(unpack(size))
    if broadcast(shape, input.shape) != input.shape:
        raise ShapeError(f"shape {list(shape)} does not expand to {list(input.shape)}")
    padded = (1,) * (input.ndim - len(shape)) + shape
    axes = [axis for axis, n in enumerate(padded) if n != input.shape[axis]]
    return (input.sum(axes, True) if axes else input).reshape(shape)


@operator
def mean(input: Tensor, dim: Axes = None, keepdim: bool = False, *, dtype: DType | None = None) -> Tensor:
    """The mean over `dim`, or over everything."""
    x, axes = cast(input, dtypes.resolve(dtype, input.dtype)), axes_of(dim, input.ndim)
    require(x.dtype, FLOATING, COMPLEX, "convert it with .float(), or pass dtype=")
    return P.mean(x, as_float(count(x, axes)), axes, keepdim)


@operator
def nanmean(input: Tensor, dim: Axes = None, keepdim: bool = False, *, dtype: DType | None = None) -> Tensor:
    """The mean of what is not NaN."""
    x = cast(input, dtypes.resolve(dtype, input.dtype))
    wide = cast(x, dtypes.for_computing(x.dtype if x.dtype.is_complex else floating_only(x).dtype))
    axes = axes_of(dim, x.ndim)
    return cast(nansum(wide, dim, keepdim) / (count(x, axes) - P.count_nans(x.detach(), axes, keepdim)), x.dtype)


@operator
@rounded_once
def prod(input: Tensor, dim: Axes = None, keepdim: bool = False, *, dtype: DType | None = None) -> Tensor:
    """The product over `dim`, or over everything."""
    return P.prod(accumulated(input, dtype), axes_of(dim, input.ndim), keepdim)


@operator
def amax(input: Tensor, dim: Axes = (), keepdim: bool = False) -> Tensor:
    """The maximum over `dim`, or over everything. NaN wins."""
    return _selecting(P.amax, input, dim, keepdim)


@operator
def amin(input: Tensor, dim: Axes = (), keepdim: bool = False) -> Tensor:
    """The minimum over `dim`, or over everything. NaN wins."""
    return _selecting(P.amin, input, dim, keepdim)


@operator
def aminmax(input: Tensor, *, dim: Axis = None, keepdim: bool = False) -> MinMax:
    """The minimum and the maximum."""
    return MinMax(input.amin(dim, keepdim), input.amax(dim, keepdim))


@operator
def argmax(input: Tensor, dim: Axis = None, keepdim: bool = False) -> Tensor:
    """The index of the first maximum along `dim`, or in the flattened tensor."""
    return _selecting(P.argmax, input, dim, keepdim)


@operator
def argmin(input: Tensor, dim: Axis = None, keepdim: bool = False) -> Tensor:
    """The index of the first minimum along `dim`, or in the flattened tensor."""
    return _selecting(P.argmin, input, dim, keepdim)


def _extreme(x: Tensor, dim: Axis, keepdim: bool, find: Callable[..., Tensor]) -> ValuesIndices:
    axis = axis_of(dim, x.ndim)
    indices = find(x, axis, True)
    values = P.gather(x, indices, axis) if x.ndim else P.clone(x)
    return ValuesIndices(values, indices) if keepdim else ValuesIndices(values.squeeze(axis), indices.squeeze(axis))


@operator
def max(input: Tensor, dim: Axis = None, keepdim: bool = False, *, other: Tensor | None = None) -> Any:
    """The maximum of everything; `(values, indices)` along a dim; or, given a second tensor, `maximum`."""
    if isinstance(dim, Tensor) or other is not None:
        return maximum(input, dim if other is None else other)
    return amax(input, (), keepdim) if dim is None else _extreme(input, dim, keepdim, argmax)


@operator
def min(input: Tensor, dim: Axis = None, keepdim: bool = False, *, other: Tensor | None = None) -> Any:
    """The minimum of everything; `(values, indices)` along a dim; or, given a second tensor, `minimum`."""
    if isinstance(dim, Tensor) or other is not None:
        return minimum(input, dim if other is None else other)
    return amin(input, (), keepdim) if dim is None else _extreme(input, dim, keepdim, argmin)


def _truth(
    x: Tensor, dim: Axes, keepdim: bool, primitive: Callable[..., Tensor], of_none: Callable[..., Any]
) -> Tensor:
    axes = () if isinstance(dim, (tuple, list)) and not dim else axes_of(dim, x.ndim)
    mask = cast(x, dtypes.bool)
    result = primitive(mask, axes, keepdim) if count(x, axes) else of_none(cast(mask, dtypes.int64), axes, keepdim)
    return cast(result, dtypes.uint8 if x.dtype is dtypes.uint8 else dtypes.bool)


@operator
def any(input: Tensor, dim: Axes = None, keepdim: bool = False) -> Tensor:
    """Whether any element is nonzero."""
    return _truth(input, dim, keepdim, P.amax, P.sum)


@operator
def all(input: Tensor, dim: Axes = None, keepdim: bool = False) -> Tensor:
    """Whether every element is nonzero."""
    return _truth(input, dim, keepdim, P.amin, P.prod)


@operator
@rounded_once
def logsumexp(input: Tensor, dim: Axes, keepdim: bool = False) -> Tensor:
    """`log(sum(exp(input)))`, without overflow."""
    x, axes = to_floating(input), axes_of(dim, input.ndim)
    if not x.numel():
        return P.sum(x.exp(), axes, keepdim).log()
    peak = P.amax(x.detach().real, axes, True)
    peak = peak.masked_fill(peak.isinf(), 0)
    total = P.sum((x - peak).exp(), axes, keepdim)
    return total.log() + peak.view(total.shape)


def _over_rows(primitive: Callable[..., Tensor], x: Tensor, dim: Axis, dtype: DType | None) -> Tensor:
    x = floating_only(x if dtype is None else cast(x, dtypes.resolve(dtype)))
    axis = axis_of(dim, x._data.ndim)
    return primitive(x, (axis,) if x._data.ndim else ()) if x._data.size else P.clone(x)


@operator
def softmax(input: Tensor, dim: Axis, dtype: DType | None = None) -> Tensor:
    """Exponentials, scaled to sum to 1 along `dim`."""
    return _over_rows(P.softmax, input, dim, dtype)


@operator
def log_softmax(input: Tensor, dim: Axis, dtype: DType | None = None) -> Tensor:
    """The logarithm of `softmax`, without overflow."""
    return _over_rows(P.log_softmax, input, dim, dtype)


@operator
def hash_tensor(input: Tensor, dim: Axes = (), *, keepdim: bool = False, mode: int = 0) -> Tensor:
    """The exclusive or of the elements' bits, as float64 or int64, over `dim` or over everything."""
    require(input.dtype, BOOLEAN, FLOATING)
    if mode:
        raise ArgumentError(f"the only mode is 0, not {mode}")
    axes, x = axes_of(dim, input.ndim), input.detach()
    pieces = in_pieces(x, builtins.max(axes, key=x.size)) if axes else (x,)
    hashes = (
        _folded(y.double().view(dtypes.int64) if y.is_floating_point() else y.long(), axes, keepdim) for y in pieces
    )
    return cast(functools.reduce(P.bitwise_xor, hashes), dtypes.uint64)


def _folded(bits: Tensor, axes: Ints, keepdim: bool) -> Tensor:
    for axis in axes:
        while (half := bits.shape[axis] // 2) > 0:
            pairs = bits.narrow(axis, 0, half) ^ bits.narrow(axis, half, half)
            bits = P.cat(axis, pairs, bits.narrow(axis, 2 * half, 1)) if bits.shape[axis] % 2 else pairs
    return P.sum(bits, axes, keepdim)


@export
def _softmax_backward_data(grad_output: Tensor, output: Tensor, dim: Axis, input_dtype: DType) -> Tensor:
    """The gradient of `softmax`, from its result."""
    return cast(P.softmax_backward(grad_output, output, axes_of(dim, output.ndim)), input_dtype)
