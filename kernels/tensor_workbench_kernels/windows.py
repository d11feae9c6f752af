"""The geometry of convolution and pooling, for every backend."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .backend import Backend, prepare_copy
from .layout import Ints, Layout, memory_order

Region = tuple[Ints, Ints, int]  # What `Backend.look` takes: a shape, strides and an offset.


def count_windows(size: Ints, kernel: Ints, stride: Ints, padding: Ints, dilation: Ints) -> Ints:
    axes = zip(size, kernel, stride, padding, dilation, strict=True)
    return tuple((n + 2 * p - d * (k - 1) - 1) // s + 1 for n, k, s, p, d in axes)


def channels_last(ndim: int, spatial: int | None = None) -> Ints:
    """That order of axes. The channels are the second axis, or the one before the last `spatial`."""
    channels = 1 if spatial is None else ndim - spatial - 1
    return (*range(channels), *range(channels + 1, ndim), channels)


def is_channels_last(x: Layout, spatial: int) -> bool:
    channels, *others = x.spread(x.shape)[-spatial - 1 :] if x.ndim > spatial else (0,)
    return 0 < channels < min(filter(None, others), default=0)


class Windows(NamedTuple):
    """`number` windows along each of the last axes of an image of spatial `size`. A negative padding crops."""

    size: Ints
    kernel: Ints
    stride: Ints
    padding: Ints
    dilation: Ints
    number: Ints

    @classmethod
    def plain(cls, size: Ints, kernel: Ints, stride: Ints, padding: Ints, number: Ints) -> Windows:
        return cls(size, kernel, stride, padding, (1,) * len(kernel), number)

    @property
    def span(self) -> Ints:
        """From the first window's start to the last one's end."""
        return tuple((count - 1) * s + (k - 1) * d + 1 for _, k, s, _, d, count in zip(*self, strict=True))

    @property
    def leave_the_image(self) -> bool:
        return any(p > 0 or span - p > n for n, p, span in zip(self.size, self.padding, self.span, strict=True))

    @property
    def kernel_axes(self) -> Ints:
        """In a view of the windows."""
        return tuple(range(-2 * len(self.size), -len(self.size)))

    def padded(self, image: Any) -> Layout:
        """An array that holds all that the windows span, with its axes in the image's order."""
        order = memory_order((image,), image.shape)
        return Layout.dense((*image.shape[: -len(self.size)], *self.span), image.dtype, order)

    def overlap(self, image: Any, padded: Any) -> tuple[Region, Region]:
        """The part of the image that the windows span, in the image and in its padded copy."""
        axes = zip(self.size, self.padding, self.span, strict=True)
        shape = (*image.shape[: -len(self.size)], *(max(min(n + p, span) - max(p, 0), 0) for n, p, span in axes))

        def region(x: Any, sign: int) -> Region:
            steps = zip(self.padding, x.strides[-len(self.size) :], strict=True)
            return shape, x.strides, sum(max(sign * p, 0) * step for p, step in steps) * (0 not in shape)

        return region(image, -1), region(padded, 1)

    def within(self, x: Any) -> Region:
        """The view [..., *kernel, *number] of a padded copy, or of the image itself if no window leaves it."""
        rank = len(self.size)
        own = x.strides[-rank:]
        steps = [a * b for factors in (self.dilation, self.stride) for a, b in zip(own, factors, strict=True)]
        cropped = x.shape[-rank:] == self.size and not self.leave_the_image
        offset = -sum(p * step for p, step in zip(self.padding, own, strict=True)) if cropped else 0
        return (*x.shape[:-rank], *self.kernel, *self.number), (*x.strides[:-rank], *steps), offset

    def viewer(self, backend: Backend, image: Layout, outside: Any = 0) -> Callable[[Any], Any]:
        """What takes that view of an array."""
        look, padded, filler = backend.look, self.padded(image), np.array(outside, image.dtype)
        if not self.leave_the_image:
            own = self.within(image)
            return lambda x: look(x, *own)
        (source, target), allocate, region = self.overlap(image, padded), backend.allocator(padded), self.within(padded)
        whole, copy = (
            source[0] == image.shape,
            prepare_copy(backend, Layout(*source[:2], image.dtype), Layout(*target[:2], image.dtype)),
        )
        fill = prepare_copy(backend, Layout.of(filler), padded)

        def view(x: Any) -> Any:
            fill.into(filler, made := allocate())
            copy.into(x if whole else look(x, *source), look(made, *target))
            return look(made, *region)

        return view

    def of(self, backend: Backend, image: Any, outside: Any = 0) -> Any:
        return _viewer(self, backend, Layout.of(image), outside)(image)


_viewer: Any = functools.lru_cache(maxsize=1024)(Windows.viewer)
