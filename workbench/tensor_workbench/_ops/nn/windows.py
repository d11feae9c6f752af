"""Sliding windows over `[batch, channels, *positions]`, where the batch is optional."""

from __future__ import annotations

import math
from collections.abc import Sequence
from operator import index
from typing import Any

import numpy as np

from ..._base.errors import ArgumentError, ArgumentTypeError, ShapeError
from ..._core.layout import Ints
from ..._core.tensor import Tensor
from ..registry import functional
from .padding import constant, pad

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


def has_batch(input: Tensor, rank: int) -> bool:
    if input.ndim not in (rank + 1, rank + 2):
        raise ShapeError(f"the input must have {rank + 2} dimensions, or {rank + 1} with no batch")
    return input.ndim == rank + 2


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
    has_batch(input, 2)
    top, left = per_axis("padding", padding, 2, 0)
    padded = pad(input, (left, left, top, top))
    positions = _patches(padded.shape[-2:], kernel_size, dilation, stride)
    return padded.flatten(-2)[..., constant(positions, input)].flatten(-3, -2)


@functional
def fold(
    input: Tensor, output_size: Sizes, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1
) -> Tensor:
    """The transpose of `unfold`: add each column to its window of an image."""
    has_batch(input, 1)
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
