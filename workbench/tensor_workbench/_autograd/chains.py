"""The chain of views that leads from a base to a view, which a write follows there and back."""

from __future__ import annotations

from typing import Any

from tensor_workbench_kernels.layout import is_dense

from .. import _primitives as P
from .._base.errors import ShapeError
from .._core.layout import Ints, MetaArray
from .._core.tensor import Tensor, make
from .._dispatch import keys as K
from .._primitives.linear import primitive_of
from .._primitives.views import View

Step = tuple[View, tuple[Any, ...]]
_LONGEST_CHAIN = 4


def steps_to(view: Tensor, start: Tensor | None = None) -> list[Step]:
    """The views that lead to `view` from its base, or from `start`."""
    chain = []
    while view._view is not None and view is not start:
        chain.append(view)
        view = view._view[0]
    if len(chain) > _LONGEST_CHAIN and start is None:
        _shorten(view, chain[::-1])
        return steps_to(chain[0], view)
    return [link._view[1:] for link in reversed(chain)]  # type: ignore[index]


class _Strided:
    """One step that stands for a chain of views of a tensor with no gaps, whose axes lie in memory in some order."""

    @staticmethod
    def retake(x: Tensor, order: list[int], *layout: Any) -> Tensor:
        return P.restrided(x if len(order) == 1 else x.permute(order).reshape(-1), *layout)

    @staticmethod
    def relayout(x: Tensor, order: list[int], shape: Ints, strides: Ints, offset: int) -> MetaArray:
        return MetaArray(shape, x._data.dtype, tuple([step * x.itemsize for step in strides]), offset * x.itemsize)

    @staticmethod
    def put(parent: Tensor, value: Tensor, order: list[int], *layout: Any) -> Tensor:
        ordered = parent.permute(order)
        flat = P.view_scatter(ordered.reshape(-1), value, primitive_of(P.restrided), layout)
        return flat.view(ordered.shape).permute([order.index(axis) for axis in range(len(order))])


def _shorten(base: Tensor, chain: list[Tensor]) -> None:
    """Link each view straight to the base, or a loop that writes to a view of its last view would be quadratic."""
    order, width = sorted(range(base.ndim), key=base.stride, reverse=True), base.itemsize
    layout = MetaArray(base._data.shape, base._data.dtype, base._data.strides)
    if not is_dense(layout.shape, layout.strides, width):
        return
    for view in chain:
        _, primitive, parameters = view._view  # type: ignore[misc]
        is_misplaced = primitive is _Strided and view is not chain[0]
        if view.dtype is not base.dtype or getattr(primitive, "copies", False) or is_misplaced:
            break
        try:
            layout = primitive.relayout(make(layout, base.dtype, K.META), *parameters)
        except ShapeError:  # Under a transform the base may have other strides by now.
            break
        strides = tuple(stride // width for stride in layout.strides)
        view._view = (base, _Strided, (order, layout.shape, strides, layout.offset // width))


def take(x: Tensor, primitive: View, parameters: tuple[Any, ...]) -> Tensor:
    """Take a view again, of a tensor whose strides may differ from the first time."""
    return primitive.retake(x, *parameters)


def written(base: Tensor, steps: list[Step], value: Tensor) -> Tensor:
    """What `base` would hold after `value` was written to its view. Nothing is changed."""
    parents = [base]
    for step in steps:
        parents.append(take(parents[-1], *step))
    value = value.expand(parents.pop().shape)
    for primitive, parameters in reversed(steps):
        value = primitive.put(parents.pop(), value, *parameters)
    return value
