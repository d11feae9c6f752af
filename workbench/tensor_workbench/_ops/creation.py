"""Making tensors: from Python data, of constants, and of ranges."""

from __future__ import annotations

import array
import collections
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensor_workbench_kernels import sizes

from .. import _primitives as P
from .._base import dtypes
from .._base.errors import ArgumentError, ArgumentTypeError, DTypeError, ShapeError, ends_at_user_line
from .._base.foreign import is_pytorch_tensor, values_of
from .._core import device as devices
from .._core.device import CPU
from .._core.device import memory_format as Format
from .._core.layout import Size, as_shape, unpack
from .._core.methods import expose
from .._core.tensor import DType, Number, Operand, Shape, Tensor, make
from .._dispatch import local
from .._dispatch.keys import RECORD
from .promotion import as_fill, as_number, as_operand, cast, common_dtype
from .registry import export, function, method, synonym

_ROWS = (list, tuple, range, array.array, bytearray, collections.deque)


def finished(x: Tensor, requires_grad: bool, layout: Any = None) -> Tensor:
    devices.require_strided(layout)
    return x.requires_grad_() if requires_grad else x


def sizes_of(given: tuple[Any, ...], size: Any) -> tuple[int, ...]:
    return as_shape(unpack(given) if size is None else size)


def _leaves(data: Any, depth: int = 0) -> Any:
    """The values in a nest of sequences, one of each type and dtype."""
    if not isinstance(data, _ROWS):
        return [data]
    if depth > 64:
        raise ArgumentError("the data is nested too deeply, or contains itself")
    if set(map(type, data)) <= {bool, int, float, complex}:
        return {type(x): x for x in data}.values()
    return {(type(x), getattr(x, "dtype", None)): x for item in data for x in _leaves(item, depth + 1)}.values()


def _dtype_of_data(value: Any) -> DType:
    if isinstance(value, Tensor):
        return value.dtype
    if is_pytorch_tensor(value):
        return dtypes.from_numpy(values_of(value).dtype)
    if isinstance(value, (np.ndarray, np.generic)) or hasattr(value, "__array__"):
        return dtypes.from_numpy(np.asarray(value).dtype.newbyteorder("="))
    try:
        return dtypes.of_number(as_operand(value))
    except ArgumentTypeError:
        raise DTypeError(f"a tensor cannot be made from {type(value).__name__}; give numbers") from None


def _is_tensor(value: Any) -> bool:
    return isinstance(value, Tensor) or is_pytorch_tensor(value)


def _plain(data: Any) -> Any:
    """The data with each tensor in it as Python values. One with a single element is a number, whatever its shape."""
    if isinstance(data, _ROWS):
        return [_plain(item) for item in data]
    return data if not _is_tensor(data) else data.item() if data.numel() == 1 else data.tolist()


def _lone_unknown(data: Any) -> tuple[tuple[int, ...], Any] | None:
    """The shape and the value of data such as `[[position]]`, while a plan is made for every position."""
    depth = 0
    while type(data) in (list, tuple) and len(data) == 1 and depth < 8:
        data, depth = data[0], depth + 1
    return ((1,) * depth, data) if sizes.is_unknown(data) else None


def _array_of(data: Any, dtype: DType | None) -> np.ndarray:
    leaves = list(_leaves(data))
    found = [_dtype_of_data(leaf) for leaf in leaves] or [dtypes.default]
    for other in found[1:]:
        found[0] = dtypes.promote_types(found[0], other)
    wanted = dtypes.resolve(dtype, found[0])._numpy
    try:
        with np.errstate(all="ignore"):
            return np.array(_plain(data) if any(map(_is_tensor, leaves)) else data, wanted, order="C")
    except ValueError as error:
        raise ShapeError(f"the data must be numbers in rows of equal length ({error})") from None
    except OverflowError as error:
        raise ArgumentError(f"a value cannot be converted without overflow ({error}); use a wider dtype") from None


@export
@ends_at_user_line
def tensor(
    data: Any, *, dtype: DType | None = None, device: Any = None, requires_grad: bool = False, pin_memory: bool = False
) -> Tensor:
    """A new tensor that holds a copy of `data`: a number, nested lists, an array, or a tensor of ours or PyTorch's."""
    if isinstance(data, Tensor):
        return finished(data.detach().to(device, dtype, copy=True), requires_grad)
    if is_pytorch_tensor(data):
        data, device = values_of(data), "cuda" if device is None and data.is_cuda else device
    if sizes.deriving and (found := _lone_unknown(data)):
        return full(*found, dtype=dtype, device=device, requires_grad=requires_grad)
    values = _array_of(data, dtype)
    made = make(values, dtypes.BY_NUMPY[values.dtype], CPU._keys)
    if local.get().included & RECORD:
        made = P.clone(made)  # Replays share the array, so the caller gets a copy, which is usually fused away.
    return finished(made if (target := devices.resolve(device)) is CPU else made.to(target), requires_grad)


@export
def scalar_tensor(s: Number, *, dtype: DType | None = None, **options: Any) -> Tensor:
    """A 0-d tensor, of the default dtype unless another is given. It takes the options of `full`."""
    return full((), s, dtype=dtypes.resolve(dtype), **options)


def _construct(dtype: DType, args: tuple[Any, ...], device: Any) -> Tensor:
    """`Tensor(2, 3)` takes sizes, and `Tensor([2, 3])` data. The default device does not apply."""
    device = "cpu" if device is None else device
    if len(args) == 1 and hasattr(args[0], "untyped"):  # A storage.
        return zeros(0, dtype=dtype, device=args[0].device).set_(args[0])
    if len(args) == 1 and not isinstance(args[0], (int, np.integer, Size)):
        return args[0] if isinstance(args[0], Tensor) else tensor(args[0], dtype=dtype, device=device)
    return zeros(*(args or (0,)), dtype=dtype, device=device)


expose("_construct", staticmethod(_construct))


@function
def full(
    size: Shape,
    fill_value: Operand,
    *,
    dtype: DType | None = None,
    layout: Any = None,
    device: Any = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """A tensor of one value, whose type gives the default dtype."""
    value = as_operand(fill_value)
    dtype, shape = dtypes.resolve(dtype, common_dtype([value])), as_shape(size)
    if isinstance(value, Tensor):
        made = P.compact(as_fill(value.detach().view(()), dtype).to(devices.resolve(device)).expand(shape))
    else:
        # As in PyTorch, a lone value is only converted, so in half precision it may become infinite.
        made = P.full(
            as_fill(value, dtypes.for_computing(dtype) if math.prod(shape) == 1 else dtype),
            dtype,
            shape,
            devices.resolve(device),
        )
    return finished(made, requires_grad, layout)


@function
def full_like(
    input: Tensor,
    fill_value: Operand,
    *,
    dtype: DType | None = None,
    layout: Any = None,
    device: Any = None,
    requires_grad: bool = False,
    memory_format: Format | None = None,
) -> Tensor:
    """A tensor of one value, with the shape, dtype and device of `input`."""
    order = list(range(input.ndim))
    if memory_format in (None, Format.preserve_format) and not input.is_contiguous() and all(input.stride()):
        order.sort(key=input.stride, reverse=True)
    made = new_full(input, [input.shape[axis] for axis in order], fill_value, dtype=dtype, layout=layout, device=device)
    if order != sorted(order):
        made = made.permute([order.index(axis) for axis in range(input.ndim)]).detach()
    return finished(made.contiguous(memory_format) if memory_format in devices.CHANNELS_LAST else made, requires_grad)


@method
def new_full(
    input: Tensor,
    size: Shape,
    fill_value: Operand,
    *,
    dtype: DType | None = None,
    layout: Any = None,
    device: Any = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """A tensor of one value, with this one's dtype and device."""
    dtype, device = dtype or input.dtype, input.device if device is None else device
    return full(size, fill_value, dtype=dtype, layout=layout, device=device, requires_grad=requires_grad)


def _constant_family(word: str, value: int, contents: str) -> tuple[Any, Any]:
    """`word`, `word_like` and `Tensor.new_word`."""

    def plain(
        *sizes: Shape,
        size: Shape = None,
        dtype: DType | None = None,
        layout: Any = None,
        device: Any = None,
        requires_grad: bool = False,
        pin_memory: bool = False,
    ) -> Tensor:
        dtype = dtypes.resolve(dtype)
        made = P.full(as_number(value, dtype), dtype, sizes_of(sizes, size), devices.resolve(device))
        return finished(made, requires_grad, layout)

    def like(
        input: Tensor,
        *,
        dtype: DType | None = None,
        layout: Any = None,
        device: Any = None,
        requires_grad: bool = False,
        memory_format: Format | None = None,
    ) -> Tensor:
        options = {"dtype": dtype, "layout": layout, "device": device, "memory_format": memory_format}
        return finished(full_like(input, value, **options), requires_grad)

    def new(
        input: Tensor,
        *sizes: Shape,
        size: Shape = None,
        dtype: DType | None = None,
        layout: Any = None,
        device: Any = None,
        requires_grad: bool = False,
        pin_memory: bool = False,
    ) -> Tensor:
        made = new_full(input, sizes_of(sizes, size), value, dtype=dtype, layout=layout, device=device)
        return finished(made, requires_grad)

    for body, name, doc in (
        (plain, word, f"A tensor {contents}."),
        (like, f"{word}_like", f"A tensor {contents}, with the shape, dtype and device of `input`."),
        (new, f"new_{word}", f"A tensor {contents}, with this one's dtype and device."),
    ):
        body.__name__, body.__qualname__, body.__doc__ = name, name, doc
    method(new)
    return function(plain), function(like)


zeros, zeros_like = _constant_family("zeros", 0, "of zeros")
ones, ones_like = _constant_family("ones", 1, "of ones")
empty, empty_like = _constant_family("empty", 0, "to be filled in")


@method
def new_tensor(
    input: Tensor, data: Any, *, dtype: DType | None = None, device: Any = None, requires_grad: bool = False
) -> Tensor:
    """`wb.tensor(data)`, with this tensor's dtype and device."""
    return tensor(data, dtype=dtype or input.dtype, device=device or input.device, requires_grad=requires_grad)


@function
def eye(
    n: int,
    m: int | None = None,
    *,
    dtype: DType | None = None,
    layout: Any = None,
    device: Any = None,
    requires_grad: bool = False,
) -> Tensor:
    """An `n` by `m` matrix with ones on its diagonal."""
    (rows, columns), device = as_shape((n, n if m is None else m)), devices.resolve(device)
    made = P.eq(P.iota((rows, 1), device), P.iota((columns,), device))
    return finished(cast(made, dtypes.resolve(dtype)), requires_grad, layout)


def _number(value: Any) -> Any:
    return value.item() if isinstance(value, Tensor) else as_operand(value)


@function
def arange(
    start: Number = 0,
    end: Number | None = None,
    step: Number = 1,
    *,
    dtype: DType | None = None,
    layout: Any = None,
    device: Any = None,
    requires_grad: bool = False,
) -> Tensor:
    """The values from `start` up to but not including `end`. Given one number, it is the end."""
    first, last, stride = map(_number, (0, start, step) if end is None else (start, end, step))
    whole = all(isinstance(n, int) for n in (first, last, stride))
    dtype = dtypes.resolve(dtype, dtypes.int64 if whole else None)
    if not stride or not (whole or all(map(math.isfinite, (first, last, stride)))) or (last - first) * stride < 0:
        raise ArgumentError(f"a step of {stride} never leads from {first} to {last}")
    if dtype is dtypes.int64 and not whole and int(stride):
        first, last, stride, whole = int(first), int(last), int(stride), True
    count = -((first - last) // stride) if whole else math.ceil((last - first) / stride)
    values = P.iota((count,), devices.resolve(device))
    if (first, stride) != (0, 1):
        values = (values if whole else cast(values, dtypes.float64)) * stride + first
    return finished(cast(values, dtype), requires_grad, layout)


@function
def linspace(
    start: Operand,
    end: Operand,
    steps: int,
    *,
    dtype: DType | None = None,
    layout: Any = None,
    device: Any = None,
    requires_grad: bool = False,
) -> Tensor:
    """`steps` evenly spaced values from `start` to `end`, both included."""
    ends = [as_operand(start), as_operand(end)]
    if any(isinstance(x, Tensor) and x.ndim for x in ends):
        raise ShapeError("start and end must be numbers or 0-d tensors")
    is_complex = common_dtype(ends).is_complex
    dtype = dtypes.resolve(dtype, dtypes.default.to_complex() if is_complex else None)
    if is_complex and not dtype.is_complex:
        raise DTypeError(f"complex values cannot be stored in {dtype}; pass a complex dtype")
    wide = dtypes.complex128 if is_complex else dtypes.float64
    first, last = (cast(x.detach(), wide) if isinstance(x, Tensor) else x for x in ends)
    if dtype._category < dtypes.FLOATING:
        first, last = (x.trunc() if isinstance(x, Tensor) else math.trunc(x) for x in (first, last))
    index = cast(P.iota(as_shape(steps), devices.resolve(device)), dtypes.float64)
    gap = (last - first) / max(steps - 1, 1)
    # Each half counts from its own end, so that both ends are exact.
    values = (first + index * gap).where(index < max(steps // 2, 1), last - (steps - 1 - index) * gap)
    return finished(cast(values, dtype), requires_grad, layout)


@function
def logspace(
    start: Operand,
    end: Operand,
    steps: int,
    base: float = 10.0,
    *,
    dtype: DType | None = None,
    layout: Any = None,
    device: Any = None,
    requires_grad: bool = False,
) -> Tensor:
    """`base` to the power of `linspace(start, end, steps)`."""
    ends = [as_operand(start), as_operand(end)]
    dtype = dtypes.resolve(dtype, dtypes.default.to_complex() if common_dtype(ends).is_complex else None)
    if dtype._category < dtypes.FLOATING:
        ends = [x.trunc() if isinstance(x, Tensor) else int(x) for x in ends]
    exponents = linspace(ends[0], ends[1], steps, dtype=dtypes.promote_types(dtype, dtypes.float64), device=device)
    return finished(cast(base**exponents, dtype), requires_grad, layout)


@function
def empty_strided(
    size: Shape, stride: Sequence[int], *, dtype: DType | None = None, layout: Any = None, device: Any = None,
    requires_grad: bool = False,
) -> Tensor:  # fmt: skip
    """A tensor to be filled in, with these strides."""
    shape = as_shape(size)
    span = 0 if 0 in shape else 1 + sum((n - 1) * step for n, step in zip(shape, stride, strict=False))
    memory = empty(max(span, 0), dtype=dtype, layout=layout, device=device)
    return finished(memory.as_strided(shape, stride).detach(), requires_grad)


@function
def empty_permuted(
    size: Shape, physical_layout: Sequence[int], *, dtype: DType | None = None, layout: Any = None, device: Any = None,
    requires_grad: bool = False,
) -> Tensor:  # fmt: skip
    """A tensor to be filled in, whose axes lie in memory in the given order, outermost first."""
    shape, order = as_shape(size), list(physical_layout)
    if sorted(order) != list(range(len(shape))):
        raise ArgumentError(f"physical_layout must name each of {len(shape)} dims once, unlike {order}")
    made = empty([shape[axis] for axis in order], dtype=dtype, layout=layout, device=device)
    return finished(made.permute([order.index(axis) for axis in sorted(order)]).detach(), requires_grad)


@method
def new_empty_strided(
    input: Tensor, size: Shape, stride: Sequence[int], *, dtype: DType | None = None, layout: Any = None,
    device: Any = None, requires_grad: bool = False,
) -> Tensor:  # fmt: skip
    """`empty_strided`, with this tensor's dtype and device."""
    made = empty_strided(size, stride, dtype=dtype or input.dtype, layout=layout, device=device or input.device)
    return finished(made, requires_grad)


@function
def fill(input: Tensor, value: Operand) -> Tensor:
    """A copy with every element set to `value`."""
    return input.clone().fill_(value)


def _closed_range(start: float, end: float, step: float = 1, *, dtype: DType | None = None, **options: Any) -> Tensor:
    """`arange`, but up to and including `end`, and in the default dtype."""
    if not step or (end - start) * step < 0:
        raise ArgumentError(f"a step of {step} never leads from {start} to {end}")
    steps = arange(int((end - start) / step) + 1, dtype=dtypes.float64, device=options.pop("device", None))
    return finished(cast(steps * step + start, dtypes.resolve(dtype)), **{"requires_grad": False, **options})


synonym("range", _closed_range)  # Only `wb` has this name, which would hide the built-in here.
