"""Pooling: which kernel takes each kind, and on which views and copies."""

from __future__ import annotations

import math

from ..backend import Launch
from ..layout import Ints, Layout, view_strides
from ..rewrite import identity
from ..windows import Windows
from . import sliding
from .epilogue import Epilogue
from .images import as_image, finishing, on_a_plane, slides, viewed, with_packed_channels, with_padding
from .launch import add_program
from .steps import Steps
from .structured import numeric, scalar_windows, total


def _pool(mode: str, out: Layout, x: Layout, windows: Windows) -> Launch | None:
    """By the sliding kernel, if it takes this."""
    rank = len(windows.size)
    shapes = [(math.prod(y.shape[: -rank - 1]), *(1, *y.shape)[-rank - 1 :]) for y in (x, out)]
    strides = [view_strides(y, shape) for y, shape in zip((x, out), shapes, strict=True)]
    if None in strides:
        return None
    steps = Steps(x, out)
    image, result = (y.view(*view) for y, *view in zip(steps.given, shapes, strides, strict=True))  # type: ignore[arg-type]
    if not slides(image, windows, None if mode == "argmax" else result):
        return None
    image = as_image(with_packed_channels(steps, image))
    add = lambda to: sliding.slide(steps, mode, image, on_a_plane(windows), viewed(to, as_image))  # noqa: E731
    finishing(steps, result, Epilogue.storing(result), True, add)
    return steps.launch()


def _reduce_windows(reduction: str, out: Layout, x: Layout, windows: Windows) -> Launch:
    steps, rank = Steps(x, out), len(windows.size)
    image, result = steps.given
    image = with_padding(steps, image, windows, identity(reduction, x.dtype))
    view, rows = (
        image.view(*windows.within(image)),
        result.arranged(*range(x.ndim - rank), *[None] * rank, *range(-rank, 0)),
    )
    steps.source = add_program(steps, total(x.dtype, reduction), [view, rows], view.shape, windows.kernel_axes)
    return steps.launch()


@numeric
def window_sum(out: Layout, x: Layout, kernel: Ints, stride: Ints, padding: Ints, size: Ints) -> Launch:
    windows = Windows.plain(x.shape[-len(kernel) :], kernel, stride, padding, size)
    return _pool("add", out, x, windows) or _reduce_windows("sum", out, x, windows)


@numeric
def window_max(out: Layout, x: Layout, kernel: Ints, *rest: Ints) -> Launch:
    windows = Windows(x.shape[-len(kernel) :], kernel, *rest)
    return _pool("max", out, x, windows) or _reduce_windows("amax", out, x, windows)


@numeric
def pool_argmax(out: Layout, x: Layout, kernel: Ints, *rest: Ints) -> Launch:
    windows = Windows(x.shape[-len(kernel) :], kernel, *rest)
    return _pool("argmax", out, x, windows) or scalar_windows("pool_argmax", out, x, windows)


@numeric
def window_spread(out: Layout, g: Layout, kernel: Ints, stride: Ints, padding: Ints, size: Ints) -> Launch:
    return scalar_windows("spread", out, g, Windows.plain(size, kernel, stride, padding, g.shape[-len(kernel) :]))
