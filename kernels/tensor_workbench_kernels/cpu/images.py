"""The views and copies of images that convolution and pooling share."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from ..layout import Layout, with_size
from ..sizes import rough
from ..windows import Windows, channels_last
from . import sliding
from .epilogue import Epilogue
from .launch import add_copy, add_fill, add_program, laid
from .steps import Part, Span, Steps

_FILLED_WHOLE = 1 << 16  # Larger padded copies have only their margins filled.


def with_packed_channels(steps: Steps, x: Part) -> Part:
    """With its channels packed."""
    return x if x.strides[1] == x.dtype.itemsize else laid(steps, x, channels_last(x.ndim))


def as_image(x: Part) -> Part:
    """A sequence as an image of one line."""
    return x if x.ndim == 4 else x.arranged(0, 1, None, 2)


def on_a_plane(windows: Windows) -> Windows:
    if len(windows.size) != 1:
        return windows
    return Windows(*((word, *rest) for word, rest in zip((1, 1, 1, 0, 1, 1), windows, strict=True)))


def slides(x: Layout, windows: Windows, out: Layout | None = None) -> bool:
    """Small windows over long lines are not worth turning `x` to channels-last, and `out` back."""
    planes = out and x.strides[-1] == x.dtype.itemsize and out.strides[1] != out.dtype.itemsize
    small = math.prod(windows.kernel) <= 9 and (max(windows.stride) == 1 or not windows.leave_the_image)
    if planes and small and windows.number[-1] >= 14:
        return False
    return x.ndim <= 4 and sliding.fits(x, on_a_plane(windows))


def with_padding(steps: Steps, x: Part, windows: Windows, outside: Any = 0) -> Part:
    if not windows.leave_the_image:
        return x
    layout = windows.padded(x)
    if layout.strides[-1] % 1024 or x.ndim < 3 or layout.strides[1] != x.dtype.itemsize:
        padded = steps.temporary(layout)
    else:  # Unused channels keep neighbouring pixels out of one another's cache sets.
        roomy = steps.temporary(
            Layout.dense(with_size(layout.shape, 1, x.shape[1] + 16), x.dtype, channels_last(x.ndim))
        )
        padded = roomy.view(layout.shape, roomy.strides)
    source, target = windows.overlap(x, padded)
    if rough(padded.size) < _FILLED_WHOLE or 0 in target[0]:
        add_fill(steps, padded, outside)
    else:
        for axis, before in enumerate(windows.padding, -len(windows.size)):
            end, rest = max(before, 0) + target[0][axis], [Span(0, n) for n in padded.shape[axis:][1:]]
            for margin in (Span(0, max(before, 0)), Span(end, padded.shape[axis] - end)):
                add_fill(steps, padded.sliced(margin, *rest), outside)
    add_copy(steps, x.view(*source), padded.view(*target))
    return padded


def finishing(steps: Steps, y: Layout, out: Epilogue, by_pixel: bool, add: Callable[[Any], None]) -> None:
    """`add` is given an epilogue if its kernel works by pixel, and else an array, on which the epilogue then runs."""
    arrays = [x.broadcast(y.shape) for x in out.arrays]
    if by_pixel and y.ndim <= 4 and all(x.strides[1] in (0, x.dtype.itemsize) for x in arrays):
        return add(Epilogue(out.program, arrays))
    plain = out.program is Epilogue.storing(y).program
    if plain and not by_pixel:
        return add(arrays[0])
    product = steps.temporary(Layout.dense(y.shape, y.dtype, channels_last(y.ndim)) if by_pixel else y)
    add(Epilogue.storing(product) if by_pixel else product)
    source = add_program(steps, out.program, [product, *out.arrays], y.shape, ())
    steps.source += "" if plain else f"\n{source}"


def viewed(out: Any, view: Callable[[Part], Part]) -> Any:
    return Epilogue(out.program, [*map(view, out.arrays)]) if isinstance(out, Epilogue) else view(out)
