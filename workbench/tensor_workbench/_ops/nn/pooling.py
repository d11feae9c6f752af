"""Pooling."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ... import _primitives as P
from ..._base.errors import ArgumentError, ShapeError
from ..._core.layout import Ints
from ..._core.tensor import Tensor
from ..promotion import floating_only, rounded_once
from ..registry import functional
from .padding import constant
from .windows import Sizes, has_batch, per_axis


def _windows(rank: int, input: Tensor, kernel: Any, stride: Any, padding: Any, dilation: Any, ceil: bool) -> list[Ints]:
    """A pooling's kernel, stride, padding, dilation and output size."""
    has_batch(input, rank)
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
    values = P.pick(input, positions, rank)
    return (values, positions) if with_positions else values


def _max_pool(rank: int, input: Tensor, return_indices: bool, *window: Any) -> Any:
    windows = _windows(rank, input, *window)
    return _pick(input, rank, P.pool_argmax(input, *windows), True) if return_indices else P.window_max(input, *windows)


@rounded_once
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
    has_batch(input, rank)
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


@rounded_once
def adaptive_average(rank: int, input: Tensor, output_size: Any) -> Tensor:
    has_batch(input, rank)
    if output_size in (1, (1,) * rank, [1] * rank) and 0 not in input.shape[-rank:]:
        return input.mean(tuple(range(-rank, 0)), True)
    windows = _adaptive_windows(rank, input, output_size)
    spatial, counts = input.shape[-rank:], tuple(len(positions) for positions, _ in windows)
    if all(counts) and not any(n % count for n, count in zip(spatial, counts, strict=True)):
        kernel = tuple(n // count for n, count in zip(spatial, counts, strict=True))
        return P.window_sum(floating_only(input), kernel, kernel, (0,) * rank, counts) / math.prod(kernel)
    flat, repeats = _flat_windows(spatial, windows)
    rows, places = (
        input.reshape(math.prod(input.shape[:-rank]), math.prod(spatial)),
        np.where(repeats, -1, flat).T.copy(),
    )
    totals = P.mix(floating_only(rows), input.new_ones(places.shape), constant(places, input)).contiguous()
    return (totals / constant((~repeats).sum(1), input)).view(*input.shape[:-rank], *counts)


def _flat_windows(spatial: Ints, windows: list[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    """The same for all axes at once, by flat positions."""
    flat, repeats = np.zeros((1, 1), np.int64), np.zeros((1, 1), bool)
    for n, (positions, repeated) in zip(spatial, windows, strict=True):
        shape = len(flat) * len(positions), flat.shape[1] * positions.shape[1]
        flat = (flat[:, None, :, None] * n + positions[:, None, :]).reshape(shape)
        repeats = (repeats[:, None, :, None] | repeated[:, None, :]).reshape(shape)
    return flat, repeats


def _adaptive_max(rank: int, input: Tensor, output_size: Any, return_indices: bool) -> Any:
    windows = _adaptive_windows(rank, input, output_size)
    table = constant(_flat_windows(input.shape[-rank:], windows)[0], input)
    best = input.detach().flatten(-rank)[..., table].argmax(-1, True)
    chosen = table.expand(*best.shape[:-1], -1).gather(-1, best)
    return _pick(input, rank, chosen.reshape(*input.shape[:-rank], *(len(x) for x, _ in windows)), return_indices)


def _max_unpool(rank: int, input: Tensor, indices: Tensor, kernel: Any, stride: Any, padding: Any, size: Any) -> Tensor:
    has_batch(input, rank)
    if indices.shape != input.shape:
        raise ShapeError(f"the indices {list(indices.shape)} must have the shape of the input, {list(input.shape)}")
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


@functional
def max_unpool3d(
    input: Tensor, indices: Tensor, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:  # fmt: skip
    """Put each value back where `max_pool3d` found it, among zeros."""
    return _max_unpool(3, input, indices, kernel_size, stride, padding, output_size)
