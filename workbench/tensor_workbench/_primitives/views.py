"""Views, and the primitives that rearrange elements by copying.

A view is declared by its layout rule, which maps one `MetaArray` to another.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tensor_workbench_kernels.layout import memory_order

from .._base import dtypes
from .._base.errors import ArgumentError, IndexingError, ShapeError
from .._core.layout import Ints, MetaArray, view_strides, with_size
from .._core.primitive import Partial, Primitive, Spec, stand_in
from .._core.tensor import Tensor, link_view, storage_of
from .._dispatch.keys import AUTOGRAD, FOLLOW
from . import batching
from .linear import Call, declare, linear, primitive_of, zeros


class View(Primitive):
    """A primitive whose result shares its argument's memory."""

    def __init__(self, relayout: Callable[..., MetaArray], on_array: Call | None) -> None:
        super().__init__(relayout.__name__, relayout)
        self.relayout = relayout
        self.on_array = on_array  # From a rank and the parameters to NumPy's own method and its argument.
        self.infer = lambda x, *parameters: ((new := relayout(x, *parameters)).shape, dtypes.BY_NUMPY[new.dtype])
        # Takes the view again, of a tensor whose strides may differ from the first time.
        self.retake: Call = lambda x, *parameters: self.call(x, *parameters)
        # `put(parent, value, *parameters)`: the parent as it would be after `value` was written to the view.
        self.put: Call = lambda parent, value, *parameters: view_scatter(parent, value, self, parameters)
        dispatch = self.call

        def call(x: Tensor, *parameters: Any) -> Tensor:
            out = dispatch(x, *parameters)
            if out._keys & FOLLOW:  # It is linked when it is computed.
                return out
            if (x._keys & AUTOGRAD or x._edge) and out._edge is None:
                # Taken under no_grad, it must never pick up the parent's history.
                out._storage, out._cut_from_graph = out._storage or storage_of(x), True
            else:
                link_view(out, x, self, parameters)
            return out

        call._operator = self  # type: ignore[attr-defined]
        self.call = call
        self.batch = batching.trailing(call)


def view_rule(on_array: Call | None = None) -> Callable[[Callable[..., MetaArray]], Call]:
    return lambda relayout: View(relayout, on_array).call


def _laid_out(x: Tensor, axes: Any, shift: int = 0) -> MetaArray:
    shape, strides = zip(*axes, strict=True) if axes else ((), ())
    return MetaArray(shape, x._data.dtype, strides, getattr(x._data, "offset", 0) + shift)


def _reshape(array: np.ndarray, shape: Ints) -> np.ndarray:
    return array.reshape(shape, copy=False)


_reshape.unchecked = np.ndarray.reshape  # type: ignore[attr-defined]  # For a plan, which knows that it is a view.


def _within(bound: int | None, size: int, otherwise: int) -> int:
    """A slice's bound, as Python takes it. `range` would do, but would fix a plan to one size."""
    return otherwise if bound is None else max(bound + size, 0) if bound < 0 else min(bound, size)


def _axes(x: Tensor) -> list[tuple[int, int]]:
    return list(zip(x._data.shape, x._data.strides, strict=True))


@view_rule(lambda rank, shape: (_reshape, shape))
def view(x: Tensor, shape: Ints) -> MetaArray:
    if math.prod(shape) != x._data.size:
        raise ShapeError(f"shape {list(shape)} does not hold the {x._data.size} elements of shape {list(x.shape)}")
    strides = view_strides(x._data, shape)
    if strides is None:
        raise ShapeError(
            f"shape {list(x.shape)} with strides {list(x.stride())} cannot be seen as {list(shape)} without a copy; "
            "use .reshape()"
        )
    return _laid_out(x, list(zip(shape, strides, strict=True)))


@view_rule(lambda rank, axes: (np.ndarray.transpose, (*range(rank - len(axes)), *axes)))
def permute(x: Tensor, axes: Ints) -> MetaArray:
    """Reorder the last `len(axes)` axes."""
    old = _axes(x)
    return _laid_out(x, old[: len(old) - len(axes)] + [old[axis] for axis in axes])


@view_rule()
def expand(x: Tensor, shape: Ints) -> MetaArray:
    old = [(1, 0)] * (len(shape) - x.ndim) + _axes(x)
    if len(old) > len(shape) or any(n < 0 or size not in (1, n) for (size, _), n in zip(old, shape, strict=True)):
        raise ShapeError(f"shape {list(x.shape)} cannot expand to {list(shape)}: only axes of size 1 can grow")
    return _laid_out(x, [(n, stride if size == n else 0) for (size, stride), n in zip(old, shape, strict=True)])


@view_rule(lambda rank, index: (operator.getitem, (..., *[slice(*i) if type(i) is tuple else i for i in index])))
def subview(x: Tensor, index: tuple[Any, ...]) -> MetaArray:
    """Index the last axes. Each entry is a position, a `(start, stop, step)`, or None for a new axis."""
    old, new, shift = _axes(x), [], 0
    for entry in reversed(index):
        if entry is None:
            new.append((1, 0))
            continue
        size, stride = old.pop()
        if type(entry) is tuple:
            start, stop, step = _within(entry[0], size, 0), _within(entry[1], size, size), entry[2]
            new.append((-((start - stop) // step) if start < stop else 0, stride * step))
            shift += stride * start if start < stop else 0
        elif -size <= entry < size:
            shift += stride * (entry if entry >= 0 else entry + size)
        else:
            raise IndexingError(f"index {entry} is out of range for dim {len(old)} of size {size}")
    return _laid_out(x, old + new[::-1], shift)


@view_rule()
def diagonal(x: Tensor) -> MetaArray:
    """The diagonal of the last two axes."""
    *leading, (rows, down), (columns, across) = _axes(x)
    return _laid_out(x, [*leading, (min(rows, columns), down + across)])


@view_rule()
def windows(x: Tensor, size: int, step: int) -> MetaArray:
    """Split the last axis into windows, which may overlap, and their contents."""
    *leading, (length, stride) = _axes(x)
    count = (length - size) // step + 1
    return _laid_out(x, [*leading, (count, stride * step if count > 1 else stride), (size, stride)])


@view_rule()
def restrided(x: Tensor, shape: Ints, strides: Ints, offset: int) -> MetaArray:
    """The last axis in any shape, with strides and an offset that count its elements."""
    *leading, (length, unit) = _axes(x)
    last = offset + sum((n - 1) * step for n, step in zip(shape, strides, strict=True))
    if 0 in shape:
        return _laid_out(x, [*leading, *[(n, unit) for n in shape]])
    if min((offset, *strides)) < 0 or last >= length:
        raise ShapeError(f"sizes {list(shape)} with strides {list(strides)} reach element {last} of only {length}")
    return _laid_out(x, [*leading, *[(n, step * unit) for n, step in zip(shape, strides, strict=True)]], offset * unit)


@view_rule()
def reinterpret(x: Tensor, dtype: dtypes.dtype) -> MetaArray:
    """The same bytes as another dtype. Only between complex numbers and their parts is it differentiable."""
    axes, old, new = _axes(x), x.dtype.itemsize, dtype.itemsize
    if old != new:
        size, stride = axes.pop() if axes else (1, 0)
        if (
            not x.ndim
            or (size != 1 and stride != old and x._data.size)
            or size * old % new
            or any(s % new for n, s in axes if n > 1)
        ):
            raise ShapeError(
                f"shape {list(x.shape)} with strides {list(x.stride())} cannot be seen as {dtype}: the last dim must "
                "be contiguous and hold whole elements; try .contiguous()"
            )
        axes.append((size * old // new, new))
    layout = _laid_out(x, axes)
    layout.dtype = dtype._numpy
    return layout


def _reinterpreted(x: Tensor, dtype: dtypes.dtype) -> Tensor:
    """A view if the strides allow, else a copy."""
    try:
        return reinterpret(x, dtype)
    except ShapeError:
        return reinterpret(compact(x), dtype)


def _with_region(out: Any, x: Any, value: Any, of: View, parameters: tuple[Any, ...]) -> tuple[Any, ...]:
    region = of.relayout(stand_in(out), *parameters)
    return x, value, region.shape, region.strides, region.offset


@declare(kernel_args=_with_region, exact=True)
def view_scatter(x: Tensor, value: Tensor, of: View, parameters: tuple[Any, ...]) -> Spec:
    """A copy of `x` in which the view `of` holds `value`."""
    shape = of.infer(x, *parameters)[0]
    if value._data.shape != shape:
        raise ShapeError(f"a value of shape {list(value.shape)} does not fit a view of shape {list(shape)}")
    return x._data.shape, x.dtype


def _scatter_batch(batch: Ints, batched: tuple[bool, ...], x: Tensor, value: Tensor, *view: Any) -> Tensor:
    return view_scatter(
        batching.expand_batch(batch, x, batched[0]), batching.expand_batch(batch, value, batched[1]), *view
    )


def _put_expanded(parent: Tensor, value: Tensor, shape: Ints) -> Tensor:
    if value.numel() != parent.numel():
        raise ArgumentError("cannot record a write through an expanded view; .clone() it first")
    return value.reshape(parent.shape)


def _inverse(axes: Ints) -> Ints:
    return tuple(axes.index(axis) - len(axes) for axis in range(-len(axes), 0))


def prefix_shape(batch: Ints, batched: tuple[bool, ...], x: Tensor, shape: Ints) -> Tensor:
    return x.reshape(batch + shape)


def prefix_expansion(batch: Ints, batched: tuple[bool, ...], x: Tensor, shape: Ints) -> Tensor:
    new = len(batch) + len(shape) - x.ndim
    return expand(subview(x, (None,) * new + ((None, None, 1),) * (len(shape) - new)) if new else x, batch + shape)


_view, _permute, _expand, _subview, _diagonal = (
    f._operator  # type: ignore[attr-defined]
    for f in (view, permute, expand, subview, diagonal)
)
_view.batch, _view.put = prefix_shape, lambda parent, value, shape: value.reshape(parent.shape)
_permute.put = lambda parent, value, axes: permute(value, _inverse(axes))
_expand.batch, _expand.put = prefix_expansion, _put_expanded
primitive_of(view_scatter).batch = _scatter_batch
linear(view, x=lambda g, x_shape: g.reshape(x_shape))
_view.jvp = lambda tangents, out, x, shape: tangents[0].reshape(shape)  # A tangent has strides of its own.
_view.retake = lambda x, shape: x.reshape(shape)
_reinterpret: Any = primitive_of(reinterpret)
_reinterpret.retake, _reinterpret.put = _reinterpreted, lambda parent, value, _: _reinterpreted(value, parent.dtype)
_reinterpret.batch = batching.trailing(_reinterpreted)
_reinterpret.jvp = lambda tangents, out, x, dtype: _reinterpreted(tangents[0], dtype)
_reinterpret.differentiate(x=lambda g: _reinterpreted(g, g.dtype.to_real() if g.is_complex() else g.dtype.to_complex()))
linear(permute, x=lambda g, axes: permute(g, _inverse(axes)))
linear(expand, x=lambda g: g)  # The engine sums what was broadcast.
linear(diagonal, x=lambda g, x_shape: view_scatter(zeros(x_shape, g), g, _diagonal, ()))
linear(
    subview,
    x=lambda g, x_shape, index: (
        g.reshape(x_shape)
        if g.numel() == math.prod(x_shape)
        else view_scatter(zeros(x_shape, g), g, _subview, (index,))
    ),
)
linear(
    view_scatter,
    x=lambda g, value_shape, of, parameters: view_scatter(g, zeros(value_shape, g), of, parameters),
    value=lambda g, of, parameters: of.call(g, *parameters),
)


@declare(batching.trailing, exact=True)
def compact(x: Tensor) -> Spec:
    """A contiguous copy."""
    return x._data.shape, x.dtype


@declare(batching.trailing, order=lambda x, axes: memory_order((x,), x.shape), exact=True)
def flip(x: Tensor, axes: Ints) -> Spec:
    return x._data.shape, x.dtype


@declare(
    batching.expanding,
    work=lambda out, axis, *parts: out.size // len(parts),
    free_order=lambda out, axis, *parts: memory_order(parts, out.shape),
    exact=True,
)
def cat(axis: int, *parts: Tensor) -> Spec:
    first = parts[0]._data.shape
    for part in parts:
        if part.ndim != len(first) or with_size(part._data.shape, axis, first[axis]) != first:
            raise ShapeError(
                f"shapes {list(first)} and {list(part.shape)} must match except on dim {axis + len(first)}"
            )
    return with_size(first, axis, sum(part._data.shape[axis] for part in parts)), parts[0].dtype


def _cat_partials(args: tuple[Any, ...]) -> dict[int, Partial]:
    axis, partials, start = args[0], {}, 0
    for position, part in enumerate(args[1:], 1):
        size = part._data.shape[axis]
        partials[position] = Partial(_narrowing(axis, start, size), [])
        start += size
    return partials


def _narrowing(axis: int, start: int, size: int) -> Call:
    return lambda g: g.narrow(axis, start, size)


linear(compact, x=lambda g: g)
linear(flip, x=lambda g, axes: flip(g, axes))
linear(cat)
primitive_of(cat).partials_for = _cat_partials
