"""`as_strided`, composed of windows, so that it cannot reach outside a tensor's memory."""

from __future__ import annotations

from collections.abc import Sequence

from .. import _primitives as P
from .._base.errors import ArgumentError, ShapeError
from .._core.layout import as_int, as_ints, as_shape
from .._core.tensor import Tensor, base_of
from .registry import operator


def _in_memory_order(x: Tensor) -> Tensor | None:
    """The elements as a vector, if they lie with no gaps."""
    ordered = x.permute(sorted(range(x.ndim), key=x.stride, reverse=True))
    return ordered.view(-1) if ordered.is_contiguous() else None


@operator
def as_strided(input: Tensor, size: Sequence[int], stride: Sequence[int], storage_offset: int | None = None) -> Tensor:
    """A view with any sizes and strides, which must stay within the tensor that `input` is a view of."""
    sizes, strides = as_shape(size), as_ints((stride,), "a stride")
    offset = None if storage_offset is None else as_int(storage_offset, "storage_offset")
    if len(sizes) != len(strides) or min((*strides, offset or 0)) < 0:
        raise ArgumentError(f"each of the sizes {list(sizes)} needs a stride, and no stride or offset may be negative")
    if 0 in sizes:
        return input.reshape(-1)[:0].view(sizes)
    span = 1 + sum((n - 1) * step for n, step in zip(sizes, strides, strict=True))
    rest, start = _in_memory_order(input), 0
    if offset is not None or rest is None or span > len(rest):
        base = base_of(input)
        rest = _in_memory_order(base) if base.dtype is input.dtype else None
        # No guard sees a tensor's place in its base, and reading it keeps a compiled function from replaying.
        place = 0 if input.is_meta else input.storage_offset()
        start = offset if offset is not None else 0 if base is input else place
    if rest is None:
        raise ShapeError("the tensor has gaps in its memory, and is not a view of one without; use .contiguous()")
    if start + span > len(rest):
        raise ShapeError(
            f"sizes {list(sizes)} with strides {list(strides)} reach element {start + span - 1} of only {len(rest)}"
        )
    # Each axis splits what remains into windows. The largest strides go first, so that windows overlap least.
    order, rest = sorted(range(len(sizes)), key=lambda axis: -strides[axis]), rest[start : start + span]
    for axis in order:
        span -= (sizes[axis] - 1) * strides[axis]
        rest = P.windows(rest, span, strides[axis] or 1)
    return rest.squeeze(-1).permute([order.index(axis) for axis in range(len(order))]).expand(sizes)
