"""Convolution and pooling. Sizes, strides, paddings and dilations have one entry per spatial axis."""

from __future__ import annotations

import math
from typing import Any

from tensor_workbench_kernels.layout import Layout
from tensor_workbench_kernels.windows import channels_last, count_windows, is_channels_last

from .._base import dtypes
from .._base.errors import ArgumentError, DTypeError, ShapeError
from .._core.layout import Ints
from .._core.primitive import Spec
from .._core.tensor import Tensor
from . import batching
from .index import gather, scatter
from .linear import Call, bilinear, declare, linear, primitive_of, zeros


def _conv_shape(x: Ints, w: Ints, stride: Ints, padding: Ints, dilation: Ints, groups: int) -> Ints:
    if min(*stride, *dilation, groups) < 1 or min(padding) < 0:
        raise ArgumentError("stride, dilation and groups must be positive, and padding must not be negative")
    if not len(x) == len(w) == len(stride) + 2 or x[1] != w[1] * groups or w[0] % groups or min(w[2:]) < 1:
        raise ShapeError(f"an input of shape {list(x)} does not fit a weight of shape {list(w)} in {groups} group(s)")
    size = count_windows(x[2:], w[2:], stride, padding, dilation)
    if min(size) < 1:
        raise ShapeError(f"the kernel of a weight of shape {list(w)} is larger than the padded input {list(x)}")
    return (x[0], w[0], *size)


def _common_dtype(a: Tensor, b: Tensor) -> dtypes.dtype:
    if a.dtype is not b.dtype:
        raise DTypeError(f"the input and the weight must have one dtype, not {a.dtype} and {b.dtype}")
    return a.dtype


def _require_output(y: Tensor, expected: Ints) -> None:
    if y._data.shape != expected:
        raise ShapeError(f"expected a tensor of shape {list(expected)}, not {list(y.shape)}")


def _as_either(x: Layout, w: Layout, *_: Any) -> Ints | None:
    """Images and volumes stay channels-last, or become so under such a weight."""
    return channels_last(x.ndim) if x.ndim > 3 and any(is_channels_last(y, x.ndim - 2) for y in (x, w)) else None


def _by_pixel(out: Layout, *_: Any) -> Ints | None:
    return channels_last(out.ndim) if out.shape[1] >= 8 and out.ndim < 5 else None


def _as_image(x: Layout, kernel: Ints, *_: Any) -> Ints | None:
    return channels_last(x.ndim, len(kernel)) if is_channels_last(x, len(kernel)) else None


_CONVOLVING: dict[str, Any] = {"order": _as_either, "free_order": _by_pixel}
_POOLING: dict[str, Any] = {
    "order": lambda x, kernel, *_: _as_image(x, kernel) if len(kernel) > 1 else None,
    "free_order": lambda out, *signature: _as_image(*signature),
}


def _grouping(*roles: int) -> Any:
    """Batch a convolution. `roles` gives the axis that groups divide in each operand and in the result."""

    def family(call: Call) -> Any:
        def fold_into_convolution(batch: Ints, batched: tuple[bool, ...], a: Tensor, b: Tensor, *rest: Any) -> Tensor:
            n, count = len(batch), math.prod(batch)
            if roles[1] == 0 and (not batched[1] or not count):
                # One weight serves every example, so the examples join the batch.
                a, b = batching.expand_batch(batch, a, batched[0]), b.new_zeros(b.shape[n:]) if batched[1] else b
                return call(a.flatten(0, n), b, *rest).unflatten(0, a.shape[: n + 1])
            a, b = (
                batching.expand_batch(batch, x, flag).flatten(0, n - 1).movedim(0, role).flatten(role, role + 1)
                for x, flag, role in zip((a, b), batched, roles, strict=False)
            )
            out, role = call(a, b, *rest[:-1], rest[-1] * count), roles[2]
            return out.unflatten(role, (count, out.shape[role] // count)).movedim(role, 0).unflatten(0, batch)

        return fold_into_convolution

    return family


@declare(_grouping(1, 0, 1), flops=lambda out, x, w, *_: 2 * out.size * math.prod(w.shape[1:]), **_CONVOLVING)
def conv(x: Tensor, w: Tensor, stride: Ints, padding: Ints, dilation: Ints, groups: int) -> Spec:
    return _conv_shape(x._data.shape, w._data.shape, stride, padding, dilation, groups), _common_dtype(x, w)


@declare(_grouping(1, 0, 1), flops=lambda out, y, w, *_: 2 * y.size * math.prod(w.shape[1:]), **_CONVOLVING)
def conv_input_grad(y: Tensor, w: Tensor, size: Ints, stride: Ints, padding: Ints, dilation: Ints, groups: int) -> Spec:
    """The transposed convolution, to an input of spatial `size`."""
    shape = (y._data.shape[0], w._data.shape[1] * groups, *size)
    _require_output(y, _conv_shape(shape, w._data.shape, stride, padding, dilation, groups))
    return shape, _common_dtype(y, w)


@declare(_grouping(1, 1, 0), flops=lambda out, y, *_: 2 * out.size * y.size // max(y.shape[1], 1))
def conv_weight_grad(
    y: Tensor, x: Tensor, size: Ints, stride: Ints, padding: Ints, dilation: Ints, groups: int
) -> Spec:
    shape = (y._data.shape[1], x._data.shape[1] // groups, *size)
    _require_output(y, _conv_shape(x._data.shape, shape, stride, padding, dilation, groups))
    return shape, _common_dtype(y, x)


bilinear(
    conv,
    x=lambda g, x_shape, w, stride, padding, dilation, groups: conv_input_grad(
        g, w, x_shape[2:], stride, padding, dilation, groups
    ),
    w=lambda g, x, w_shape, stride, padding, dilation, groups: conv_weight_grad(
        g, x, w_shape[2:], stride, padding, dilation, groups
    ),
)
bilinear(
    conv_input_grad,
    y=lambda g, w, stride, padding, dilation, groups: conv(g, w, stride, padding, dilation, groups),
    w=lambda g, y, w_shape, stride, padding, dilation, groups: conv_weight_grad(
        y, g, w_shape[2:], stride, padding, dilation, groups
    ),
)
bilinear(
    conv_weight_grad,
    y=lambda g, x, stride, padding, dilation, groups: conv(x, g, stride, padding, dilation, groups),
    x=lambda g, y, x_shape, stride, padding, dilation, groups: conv_input_grad(
        y, g, x_shape[2:], stride, padding, dilation, groups
    ),
)


def _pooled(x: Tensor, kernel: Ints, stride: Ints, padding: Ints, size: Ints) -> Ints:
    if min(*kernel, *stride) < 1 or min(padding) < 0:
        raise ArgumentError("kernel size and stride must be positive, and padding must not be negative")
    if min(size) < 1 or x.ndim < len(size) or 0 in x._data.shape[-len(size) :]:
        raise ShapeError(f"an input of shape {list(x.shape)} is too small for a window of {list(kernel)}")
    return x._data.shape[: -len(size)] + size


@declare(batching.trailing, **_POOLING, exact=True)
def pool_argmax(x: Tensor, kernel: Ints, stride: Ints, padding: Ints, dilation: Ints, size: Ints) -> Spec:
    """For each window, the flat spatial position of its first maximum."""
    return _pooled(x, kernel, stride, padding, size), dtypes.int64


def _by_taps(out: Layout, x: Layout, kernel: Ints, *_: Any) -> int:
    """NumPy takes a pass for each place in the window, which costs it as much as a kernel takes for thousands."""
    return out.size + x.size + 2048 * math.prod(kernel) * (x.dtype == dtypes.float32._numpy)


@declare(batching.trailing, **_POOLING, work=_by_taps)
def window_sum(x: Tensor, kernel: Ints, stride: Ints, padding: Ints, size: Ints) -> Spec:
    return _pooled(x, kernel, stride, padding, size), x.dtype


@declare(batching.trailing, **_POOLING, work=_by_taps)
def window_spread(x: Tensor, kernel: Ints, stride: Ints, padding: Ints, size: Ints) -> Spec:
    return _pooled(x, kernel, stride, padding, size), x.dtype


linear(
    window_sum,
    x=lambda g, x_shape, kernel, stride, padding: window_spread(g, kernel, stride, padding, x_shape[-len(kernel) :]),
)
linear(
    window_spread,
    x=lambda g, x_shape, kernel, stride, padding: window_sum(g, kernel, stride, padding, x_shape[-len(kernel) :]),
)


@declare(batching.trailing, **_POOLING, exact=True)
def window_max(x: Tensor, kernel: Ints, stride: Ints, padding: Ints, dilation: Ints, size: Ints) -> Spec:
    return _pooled(x, kernel, stride, padding, size), x.dtype


def pick(x: Tensor, places: Tensor, rank: int) -> Tensor:
    """The elements at flat positions in the last `rank` axes."""
    return gather(x.flatten(-rank), places.flatten(-rank), -1).reshape(places.shape)


def _to_maxima(g: Tensor, x: Tensor, kernel: Ints, stride: Ints, padding: Ints, dilation: Ints, size: Ints) -> Tensor:
    rank, places = len(kernel), pool_argmax(x, kernel, stride, padding, dilation, size)
    blank = zeros((*x.shape[:-rank], math.prod(x.shape[-rank:])), g)
    return scatter(blank, places.flatten(-rank), g.flatten(-rank), -1, "sum").reshape(x.shape)


primitive_of(window_max).differentiate(x=_to_maxima)
primitive_of(window_max).jvp = lambda t, out, x, *window: pick(t[0], pool_argmax(x, *window), len(window[0]))
