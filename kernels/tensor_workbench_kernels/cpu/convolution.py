"""Convolutions and their gradients, as contractions of an image's windows."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from .. import memory
from ..backend import Launch
from ..layout import Ints, Layout
from ..windows import Windows, count_windows
from .contract import SOURCE, prepare_contraction
from .launch import copy, kernels, prepare, this
from .structured import numeric, total

Array = np.ndarray
_SHORTEST_PART, _PARTIAL_ELEMENTS = 1024, 1 << 19


def _kernel(function: Callable[..., Array]) -> None:
    def planner(out: Layout, *args: Any) -> Launch:
        launch = kernels.calling(function, out, *args)
        return Launch(launch.run, launch.into, launch.engine, SOURCE)

    planner.__name__ = function.__name__
    numeric(planner)


def _packed(x: Array) -> Array:
    if x.flags.c_contiguous:
        return x
    copy(out := memory.empty(x.shape, x.dtype), x)
    return out


def _region(x: Array, last_axes: Iterable[slice]) -> Array:
    index: Any = (..., *last_axes)
    return x[index]


def _contract(a: Array, b: Array, out: Array, axes: Iterable[int]) -> None:
    prepare_contraction(Layout.of(a), Layout.of(b), Layout.of(out), tuple(d - a.ndim for d in axes))(a, b, out)


def _grouped(x: Array, groups: int) -> Array:
    """[N, C, ...] as [N, groups, C / groups, ...]."""
    return x.reshape(len(x), groups, -1, *x.shape[2:])


# Convolutions contract arrays whose axes are [images, groups, outputs, inputs, *kernel, *positions].


def _correlate(x: Array, w: Array, out: Array, stride: Ints, padding: Ints, dilation: Ints) -> None:
    """`w` is packed, as [groups, outputs, inputs, *kernel]."""
    kernel, rank, groups = w.shape[3:], w.ndim - 3, len(w)
    view = Windows(x.shape[2:], kernel, stride, padding, dilation, out.shape[2:]).of(this, x)
    windows = _grouped(view, groups)[:, :, None]
    target = _grouped(out, groups)[(slice(None),) * 3 + (None,) * (1 + rank)]
    _contract(windows, w.reshape(1, *w.shape, *[1] * rank), target, range(3, 4 + rank))


@_kernel
def conv(x: Array, w: Array, stride: Ints, padding: Ints, dilation: Ints, groups: int) -> Array:
    """Cross-correlate x [N, C, *size] with w [O, C / groups, *kernel]."""
    size = count_windows(x.shape[2:], w.shape[2:], stride, padding, dilation)
    out = memory.empty((len(x), len(w), *size), x.dtype)
    if out.size:
        _correlate(x, _packed(w).reshape(groups, -1, *w.shape[1:]), out, stride, padding, dilation)
    return out


@_kernel
def conv_input_grad(
    g: Array, w: Array, input_size: Ints, stride: Ints, padding: Ints, dilation: Ints, groups: int
) -> Array:
    """The transpose of `conv` in x. `input_size` holds x's spatial sizes.

    Positions that are a stride apart meet the same taps of the kernel, so each such set is a convolution of its own.
    """
    out = memory.empty((len(g), w.shape[1] * groups, *input_size), g.dtype)
    turned = w.reshape(groups, -1, *w.shape[1:]).swapaxes(1, 2)
    axes = list(zip(w.shape[2:], stride, padding, dilation, strict=True))
    for phase in itertools.product(*(range(min(s, n)) for s, n in zip(stride, input_size, strict=True))):
        part = _region(out, (slice(start, None, s) for start, s in zip(phase, stride, strict=True)))
        taps = [[t for t in range(k) if not (i + p - t * d) % s] for i, (k, s, p, d) in zip(phase, axes, strict=True)]
        if not all(taps):
            copy(part, np.zeros((), g.dtype))
            continue
        backwards, margins, gaps = zip(
            *(
                (slice(ts[-1], None, -s // math.gcd(s, d)), (ts[-1] * d - i - p) // s, d // math.gcd(s, d))
                for ts, i, (_, s, p, d) in zip(taps, phase, axes, strict=True)
            ),
            strict=True,
        )
        _correlate(g, _packed(_region(turned, backwards)), part, (1,) * len(axes), margins, gaps)
    return out


@_kernel
def conv_weight_grad(
    g: Array, x: Array, kernel_size: Ints, stride: Ints, padding: Ints, dilation: Ints, groups: int
) -> Array:
    """The transpose of `conv` in w. Parts of the batch are summed apart, so that a small weight fills the threads."""
    rank, shape = len(kernel_size), (g.shape[1], x.shape[1] // groups, *kernel_size)
    most = min(g.size // g.shape[1] // _SHORTEST_PART, _PARTIAL_ELEMENTS // math.prod(shape), 64)
    parts = next((n for n in range(most, 1, -1) if not len(g) % n), 1)
    view = Windows(x.shape[2:], kernel_size, stride, padding, dilation, g.shape[2:]).of(this, x)
    windows = _grouped(view, groups)[:, :, None]
    factor = _grouped(_packed(g), groups)[(slice(None),) * 3 + (None,) * (1 + rank)]
    totals = memory.empty((parts, *shape), g.dtype)
    a, b = (y.reshape(parts, -1, *y.shape[1:]) for y in (windows, factor))
    _contract(a, b, totals.reshape(parts, 1, groups, -1, *shape[1:], *[1] * rank), (1, *range(5 + rank, a.ndim)))
    summed = Layout.dense(shape, g.dtype)
    return prepare(total(g.dtype), [Layout.of(totals)], totals.shape, (-totals.ndim,), [summed]).run(totals)
