"""Convolution and pooling, over inputs of shape `[batch, channels, *positions]`, where the batch is optional."""

from __future__ import annotations

import math
from collections.abc import Sequence
from operator import index
from typing import Any

import numpy as np

from .. import _primitives as P
from .._base.errors import ArgumentError, ArgumentTypeError, ShapeError
from .._core.layout import Ints
from .._core.tensor import Tensor
from .nn_activations import per_channel
from .nn_padding import constant, pad
from .registry import functional

Sizes = int | Sequence[int]


def per_axis(name: str, sizes: Any, rank: int, least: int) -> Ints:
    """One whole number for each spatial axis."""
    try:
        given = tuple(map(index, sizes)) if isinstance(sizes, Sequence) else (index(sizes),)
    except TypeError:
        raise ArgumentTypeError(f"{name} must be an integer or {rank} of them, not {sizes!r}") from None
    if len(given) not in (1, rank) or min(given) < least:
        raise ArgumentError(f"{name} must be an integer or {rank} of them, each at least {least}, not {sizes!r}")
    return given * (rank // len(given))


def same_padding(padding: str, kernel: Ints, stride: Ints, dilation: Ints) -> list[tuple[int, int]]:
    """What a named padding adds before and after each axis."""
    if padding != "valid" and (padding != "same" or max(stride) > 1):
        raise ArgumentError(f"padding must be a size, 'valid', or 'same' with a stride of 1, not {padding!r}")
    totals = [d * (k - 1) * (padding == "same") for k, d in zip(kernel, dilation, strict=True)]
    return [(total // 2, total - total // 2) for total in totals]


def _has_batch(input: Tensor, rank: int) -> bool:
    if input.ndim not in (rank + 1, rank + 2):
        raise ShapeError(f"the input must have {rank + 2} dimensions, or {rank + 1} with no batch")
    return input.ndim == rank + 2


def _pad_after(x: Tensor, amounts: list[int]) -> Tensor:
    return pad(x, [n for amount in reversed(amounts) for n in (0, amount)]) if any(amounts) else x


def _convolve(
    rank: int, input: Tensor, weight: Tensor, bias: Tensor | None, stride: Any, padding: Any, dilation: Any,
    groups: int, output_padding: Any = None,
) -> Tensor:  # fmt: skip
    """With an `output_padding`, the convolution is transposed."""
    batched, kernel = _has_batch(input, rank), tuple(weight.shape[2:])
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


def _windows(rank: int, input: Tensor, kernel: Any, stride: Any, padding: Any, dilation: Any, ceil: bool) -> list[Ints]:
    """A pooling's kernel, stride, padding, dilation and output size."""
    _has_batch(input, rank)
    kernel, dilation = per_axis("kernel_size", kernel, rank, 1), per_axis("dilation", dilation, rank, 1)
    stride = kernel if stride in (None, (), []) else per_axis("stride", stride, rank, 1)
    padding, size = per_axis("padding", padding, rank, 0), []
    for n, k, s, p, d in zip(input.shape[-rank:], kernel, stride, padding, dilation, strict=True):
        if p > k // 2:
            raise ArgumentError(f"padding {p} must be at most half of the kernel size {k}")
        count = (n + 2 * p - d * (k - 1) - 1 + (s - 1) * ceil) // s + 1
        size.append(count - (ceil and (count - 1) * s >= n + p))  # No window starts in the padding at the end.
    return [kernel, stride, padding, dilation, tuple(size)]


def _pick(input: Tensor, rank: int, positions: Tensor, with_positions: bool) -> Any:
    values = input.flatten(-rank).gather(-1, positions.flatten(-rank)).reshape(positions.shape)
    return (values, positions) if with_positions else values


def _max_pool(rank: int, input: Tensor, return_indices: bool, *window: Any) -> Any:
    return _pick(input, rank, P.pool_argmax(input, *_windows(rank, input, *window)), return_indices)


def _avg_pool(
    rank: int,
    input: Tensor,
    kernel: Any,
    stride: Any,
    padding: Any,
    ceil: bool,
    with_padding: bool,
    divisor: Any = None,
) -> Tensor:
    kernel, stride, padding, _, size = _windows(rank, input, kernel, stride, padding, 1, ceil)
    total = P.window_sum(input, kernel, stride, padding, size)
    if divisor == 0:
        raise ArgumentError("divisor_override must not be zero")
    if divisor is None and not ceil and (with_padding or not any(padding)):
        divisor = math.prod(kernel)
    elif divisor is None:
        counts = np.ones((), np.int64)
        for n, k, s, p, count in zip(input.shape[-rank:], kernel, stride, padding, size, strict=True):
            starts, margin = np.arange(count) * s - p, p * with_padding
            counts = np.multiply.outer(counts, np.minimum(starts + k, n + margin) - np.maximum(starts, -margin))
        divisor = constant(counts, input)
    return total.div(divisor, rounding_mode=None if input.is_floating_point() else "trunc")


def _adaptive_windows(rank: int, input: Tensor, output_size: Any) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each axis, the positions in each window, and which of them only repeat the last to even out the lengths."""
    _has_batch(input, rank)
    spatial, windows = input.shape[-rank:], []
    if isinstance(output_size, Sequence) and len(output_size) == rank:
        output_size = [n if wanted is None else wanted for n, wanted in zip(spatial, output_size, strict=True)]
    if 0 in spatial:
        raise ShapeError("there is nothing to pool along an empty axis")
    for n, count in zip(spatial, per_axis("output_size", output_size, rank, 0), strict=True):
        edges = np.arange(count + 1)[:, None] * n
        starts, stops = edges[:-1] // max(count, 1), -(-edges[1:] // max(count, 1))
        positions = starts + np.arange((stops - starts).max(initial=1))
        windows.append((np.minimum(positions, stops - 1), positions >= stops))
    return windows


def adaptive_average(rank: int, input: Tensor, output_size: Any) -> Tensor:
    windows = _adaptive_windows(rank, input, output_size)
    if all(len(positions) == 1 for positions, _ in windows):
        return input.mean(tuple(range(-rank, 0)), True)
    for axis, (positions, repeats) in enumerate(windows, -rank):
        taken = input.movedim(axis, -1)[..., constant(positions, input)].masked_fill(constant(repeats, input), 0)
        input = (taken.sum(-1) / constant((~repeats).sum(1), input)).movedim(-1, axis)
    return input.contiguous()


def _adaptive_max(rank: int, input: Tensor, output_size: Any, return_indices: bool) -> Any:
    flat = np.zeros((1, 1), np.int64)  # For each window, the flat positions in it.
    windows = [positions for positions, _ in _adaptive_windows(rank, input, output_size)]
    for n, positions in zip(input.shape[-rank:], windows, strict=True):
        flat = flat[:, None, :, None] * n + positions[:, None, :]
        flat = flat.reshape(math.prod(flat.shape[:2]), math.prod(flat.shape[2:]))
    table = constant(flat, input)
    best = input.detach().flatten(-rank)[..., table].argmax(-1, True)
    chosen = table.expand(*best.shape[:-1], -1).gather(-1, best)
    return _pick(input, rank, chosen.reshape(*input.shape[:-rank], *map(len, windows)), return_indices)


def _patches(size: Sequence[int], kernel_size: Sizes, dilation: Sizes, stride: Sizes) -> np.ndarray:
    """The flat positions in each window of an image, as `[window, windows]`."""
    named = {"kernel_size": kernel_size, "dilation": dilation, "stride": stride}
    rows, columns = (
        np.arange(k)[:, None] * d + np.arange(0, n - d * (k - 1), s)
        for n, k, d, s in zip(size, *(per_axis(*item, 2, 1) for item in named.items()), strict=True)
    )
    if not (rows.size and columns.size):
        raise ShapeError(f"the padded image is too small for a window of {kernel_size}")
    return (rows[:, None, :, None] * size[1] + columns[:, None, :]).reshape(len(rows) * len(columns), -1)


@functional
def unfold(input: Tensor, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1) -> Tensor:
    """Each window of an image as a column: `[batch, channels * window, windows]`."""
    _has_batch(input, 2)
    top, left = per_axis("padding", padding, 2, 0)
    padded = pad(input, (left, left, top, top))
    positions = _patches(padded.shape[-2:], kernel_size, dilation, stride)
    return padded.flatten(-2)[..., constant(positions, input)].flatten(-3, -2)


@functional
def fold(
    input: Tensor, output_size: Sizes, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1
) -> Tensor:
    """The transpose of `unfold`: add each column to its window of an image."""
    _has_batch(input, 1)
    (top, left), (height, width) = per_axis("padding", padding, 2, 0), per_axis("output_size", output_size, 2, 1)
    size = (height + 2 * top, width + 2 * left)
    positions = _patches(size, kernel_size, dilation, stride)
    if input.shape[-2] % len(positions) or input.shape[-1] != positions.shape[1]:
        raise ShapeError(f"expected {positions.shape[1]} columns, each a multiple of {len(positions)} long")
    columns = input.reshape(*input.shape[:-2], input.shape[-2] // len(positions), positions.size)
    image = input.new_zeros(*columns.shape[:-1], math.prod(size)).index_add(
        -1, constant(positions.ravel(), input), columns
    )
    return pad(image.unflatten(-1, size), (-left, -left, -top, -top))


def _max_unpool(rank: int, input: Tensor, indices: Tensor, kernel: Any, stride: Any, padding: Any, size: Any) -> Tensor:
    _has_batch(input, rank)
    if size is None:
        window = per_axis("kernel_size", kernel, rank, 1), per_axis("stride", stride or kernel, rank, 1)
        axes = zip(input.shape[-rank:], *window, per_axis("padding", padding, rank, 0), strict=True)
        size = [(n - 1) * s + k - 2 * p for n, k, s, p in axes]
    blank = input.new_zeros(*input.shape[:-rank], math.prod(size[-rank:]))
    return blank.scatter(-1, indices.flatten(-rank), input.flatten(-rank)).unflatten(-1, size[-rank:])


@functional
def max_unpool1d(
    input: Tensor, indices: Tensor, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:  # fmt: skip
    """Put each value back where `max_pool1d` found it, among zeros."""
    return _max_unpool(1, input, indices, kernel_size, stride, padding, output_size)


@functional
def max_unpool2d(
    input: Tensor, indices: Tensor, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:  # fmt: skip
    """Put each value back where `max_pool2d` found it, among zeros."""
    return _max_unpool(2, input, indices, kernel_size, stride, padding, output_size)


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
def max_pool1d(
    input: Tensor, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0, dilation: Sizes = 1,
    ceil_mode: bool = False, return_indices: bool = False,
) -> Any:  # fmt: skip
    """The largest value in each window of sequences, and if asked its flat position."""
    return _max_pool(1, input, return_indices, kernel_size, stride, padding, dilation, ceil_mode)


@functional
def max_pool2d(
    input: Tensor, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0, dilation: Sizes = 1,
    ceil_mode: bool = False, return_indices: bool = False,
) -> Any:  # fmt: skip
    """The largest value in each window of images, and if asked its flat position."""
    return _max_pool(2, input, return_indices, kernel_size, stride, padding, dilation, ceil_mode)


@functional
def max_pool3d(
    input: Tensor, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0, dilation: Sizes = 1,
    ceil_mode: bool = False, return_indices: bool = False,
) -> Any:  # fmt: skip
    """The largest value in each window of volumes, and if asked its flat position."""
    return _max_pool(3, input, return_indices, kernel_size, stride, padding, dilation, ceil_mode)


@functional
def avg_pool1d(
    input: Tensor, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0, ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:  # fmt: skip
    """The mean of each window of sequences."""
    return _avg_pool(1, input, kernel_size, stride, padding, ceil_mode, count_include_pad)


@functional
def avg_pool2d(
    input: Tensor, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0, ceil_mode: bool = False,
    count_include_pad: bool = True, divisor_override: int | None = None,
) -> Tensor:  # fmt: skip
    """The mean of each window of images."""
    return _avg_pool(2, input, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override)


@functional
def avg_pool3d(
    input: Tensor, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0, ceil_mode: bool = False,
    count_include_pad: bool = True, divisor_override: int | None = None,
) -> Tensor:  # fmt: skip
    """The mean of each window of volumes."""
    return _avg_pool(3, input, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override)


@functional
def adaptive_avg_pool1d(input: Tensor, output_size: Any) -> Tensor:
    """Means over windows of sequences, sized to give `output_size`."""
    return adaptive_average(1, input, output_size)


@functional
def adaptive_avg_pool2d(input: Tensor, output_size: Any) -> Tensor:
    """Means over windows of images, sized to give `output_size`."""
    return adaptive_average(2, input, output_size)


@functional
def adaptive_avg_pool3d(input: Tensor, output_size: Any) -> Tensor:
    """Means over windows of volumes, sized to give `output_size`."""
    return adaptive_average(3, input, output_size)


@functional
def adaptive_max_pool1d(input: Tensor, output_size: Any, return_indices: bool = False) -> Any:
    """Maxima over windows of sequences, sized to give `output_size`."""
    return _adaptive_max(1, input, output_size, return_indices)


@functional
def adaptive_max_pool2d(input: Tensor, output_size: Any, return_indices: bool = False) -> Any:
    """Maxima over windows of images, sized to give `output_size`."""
    return _adaptive_max(2, input, output_size, return_indices)


@functional
def adaptive_max_pool3d(input: Tensor, output_size: Any, return_indices: bool = False) -> Any:
    """Maxima over windows of volumes, sized to give `output_size`."""
    return _adaptive_max(3, input, output_size, return_indices)
