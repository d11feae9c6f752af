"""The geometry of convolution and pooling, for every backend."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from .backend import Backend
from .layout import Ints, Layout, memory_order

Region = tuple[Ints, Ints, int]  # What `Backend.look` takes: a shape, strides and an offset.


def count_windows(size: Ints, kernel: Ints, stride: Ints, padding: Ints, dilation: Ints) -> Ints:
    axes = zip(size, kernel, stride, padding, dilation, strict=True)
    return tuple((n + 2 * p - d * (k - 1) - 1) // s + 1 for n, k, s, p, d in axes)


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

    def of(self, backend: Backend, image: Any, outside: Any = 0) -> Any:
        """That view of an array."""
        if self.leave_the_image:
            padded = backend.allocator(self.padded(image))()
            source, target = self.overlap(image, padded)
            backend.copy(padded, np.array(outside, image.dtype))
            backend.copy(backend.look(padded, *target), backend.look(image, *source))
            image = padded
        return backend.look(image, *self.within(image))
