"""Convolution."""

from __future__ import annotations

from typing import Any

from ... import _primitives as P
from ..._base import dtypes
from ..._base.errors import ArgumentError, ShapeError
from ..._core.layout import Ints
from ..._core.tensor import Tensor
from ..promotion import cast, widened
from ..registry import functional
from .activations import per_channel
from .padding import pad
from .windows import Sizes, has_batch, per_axis


def same_padding(padding: str, kernel: Ints, stride: Ints, dilation: Ints) -> list[tuple[int, int]]:
    """What a named padding adds before and after each axis."""
    if padding != "valid" and (padding != "same" or max(stride) > 1):
        raise ArgumentError(f"padding must be a size, 'valid', or 'same' with a stride of 1, not {padding!r}")
    totals = [d * (k - 1) * (padding == "same") for k, d in zip(kernel, dilation, strict=True)]
    return [(total // 2, total - total // 2) for total in totals]


def _pad_after(x: Tensor, amounts: list[int]) -> Tensor:
    return pad(x, [n for amount in reversed(amounts) for n in (0, amount)]) if any(amounts) else x


def _convolve(
    rank: int, input: Tensor, weight: Tensor, bias: Tensor | None, stride: Any, padding: Any, dilation: Any,
    groups: int, output_padding: Any = None,
) -> Tensor:  # fmt: skip
    """With an `output_padding`, the convolution is transposed."""
    if bias is not None and input.dtype is weight.dtype is not dtypes.for_computing(input.dtype):
        x, w, b = map(widened, (input, weight, bias))  # The bias is added before the sum is rounded.
        return cast(_convolve(rank, x, w, b, stride, padding, dilation, groups, output_padding), input.dtype)
    batched, kernel = has_batch(input, rank), tuple(weight.shape[2:])
    if len(kernel) != rank:
        raise ShapeError(f"the weight must have {rank + 2} dimensions")
    x = input if batched else input.unsqueeze(0)
    stride, dilation = per_axis("stride", stride, rank, 1), per_axis("dilation", dilation, rank, 1)
    if isinstance(padding, str) and output_padding is None:
        pairs = same_padding(padding, kernel, stride, dilation)
        x, padding = _pad_after(x, [after - before for before, after in pairs]), [before for before, _ in pairs]
    padding = per_axis("padding", padding, rank, 0)
    if output_padding is None:
        out = P.conv(x, weight, stride, padding, dilation, groups)
    else:
        extra = per_axis("output_padding", output_padding, rank, 0)
        if any(e >= max(s, d) for e, s, d in zip(extra, stride, dilation, strict=True)):
            raise ArgumentError(f"output_padding {list(extra)} must be smaller than the stride or the dilation")
        if x.shape[1] != weight.shape[0]:
            raise ShapeError(f"the weight takes {weight.shape[0]} channels, but the input has {x.shape[1]}")
        axes = zip(x.shape[2:], kernel, stride, padding, dilation, extra, strict=True)
        size = tuple((n - 1) * s - 2 * p + d * (k - 1) + e + 1 for n, k, s, p, d, e in axes)
        if min(size) < 1:
            raise ShapeError(f"the padding leaves an output of size {list(size)}")
        x = _pad_after(x, [e // s for e, s in zip(extra, stride, strict=True)])
        out = P.conv_input_grad(x, weight, size, stride, padding, dilation, groups)
    out = out if bias is None else P.add(out, per_channel(bias, out, "bias"))
    return out if batched else out.squeeze(0)


@functional
def conv1d(
    input: Tensor, weight: Tensor, bias: Tensor | None = None, stride: Sizes = 1, padding: Sizes | str = 0,
    dilation: Sizes = 1, groups: int = 1,
) -> Tensor:  # fmt: skip
    """Slide filters of shape `[out_channels, in_channels / groups, *kernel]` over sequences."""
    return _convolve(1, input, weight, bias, stride, padding, dilation, groups)


@functional
def conv2d(
    input: Tensor, weight: Tensor, bias: Tensor | None = None, stride: Sizes = 1, padding: Sizes | str = 0,
    dilation: Sizes = 1, groups: int = 1,
) -> Tensor:  # fmt: skip
    """Slide filters of shape `[out_channels, in_channels / groups, *kernel]` over images."""
    return _convolve(2, input, weight, bias, stride, padding, dilation, groups)


@functional
def conv3d(
    input: Tensor, weight: Tensor, bias: Tensor | None = None, stride: Sizes = 1, padding: Sizes | str = 0,
    dilation: Sizes = 1, groups: int = 1,
) -> Tensor:  # fmt: skip
    """Slide filters of shape `[out_channels, in_channels / groups, *kernel]` over volumes."""
    return _convolve(3, input, weight, bias, stride, padding, dilation, groups)


@functional
def conv_transpose1d(
    input: Tensor, weight: Tensor, bias: Tensor | None = None, stride: Sizes = 1, padding: Sizes = 0,
    output_padding: Sizes = 0, groups: int = 1, dilation: Sizes = 1,
) -> Tensor:  # fmt: skip
    """The transpose of `conv1d`: its gradient with respect to its input."""
    return _convolve(1, input, weight, bias, stride, padding, dilation, groups, output_padding)


@functional
def conv_transpose2d(
    input: Tensor, weight: Tensor, bias: Tensor | None = None, stride: Sizes = 1, padding: Sizes = 0,
    output_padding: Sizes = 0, groups: int = 1, dilation: Sizes = 1,
) -> Tensor:  # fmt: skip
    """The transpose of `conv2d`: its gradient with respect to its input."""
    return _convolve(2, input, weight, bias, stride, padding, dilation, groups, output_padding)


@functional
def conv_transpose3d(
    input: Tensor, weight: Tensor, bias: Tensor | None = None, stride: Sizes = 1, padding: Sizes = 0,
    output_padding: Sizes = 0, groups: int = 1, dilation: Sizes = 1,
) -> Tensor:  # fmt: skip
    """The transpose of `conv3d`: its gradient with respect to its input."""
    return _convolve(3, input, weight, bias, stride, padding, dilation, groups, output_padding)


@functional
def conv_tbc(input: Tensor, weight: Tensor, bias: Tensor, pad: int = 0) -> Tensor:
    """`conv1d` of `[time, batch, channels]` with a weight `[width, channels, outputs]`."""
    return conv1d(input.permute(1, 2, 0), weight.permute(2, 1, 0), bias, 1, pad).permute(2, 0, 1)
