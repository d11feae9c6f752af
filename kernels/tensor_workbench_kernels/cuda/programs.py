"""Device arrays as a backend: views, copies and programs."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .. import expr as E
from ..backend import Kernels, Launch, Refused
from ..layout import Ints, Layout
from ..recurrence import recur
from ..sizes import samples
from .array import Array, empty, upload
from .launch import Prepared, run


class _Kernels(Kernels):
    def calling(self, function: Callable[..., Any], out: Layout, *args: Any) -> Launch:
        def on_device(*values: Any) -> Any:
            return function(*[upload(x) if type(x) is np.ndarray else x for x in values])

        return super().calling(on_device, out, *args)


this: Any = sys.modules[__name__]
kernels: Kernels = _Kernels("", lambda: this)
kernels.shared(recur)


def allocator(layout: Layout) -> Callable[[], Any]:
    return functools.partial(empty, layout.shape, layout.dtype, layout.strides)


def look(array: Any, shape: Ints, strides: Ints, offset: int = 0, dtype: Any = None) -> Any:
    if dtype and (array.address + offset) % dtype.itemsize:
        raise Refused(f"the tensor does not start at a multiple of the size of {dtype}; .clone() it first")
    return array.look(shape, strides, offset, dtype)


def prepare(
    program: E.Program, inputs: Sequence[Layout | None], shape: Ints, axes: Ints, outputs: Sequence[Layout]
) -> Launch:
    given = tuple(inputs), shape, axes, tuple(outputs)
    shown, allocators = samples(given), [*map(allocator, outputs)]  # A plan for all sizes shows the code for its first.
    return Launch.filling(
        Prepared(program, *given).into, allocators, "", lambda: Prepared(program, *shown).planned.text
    )


@functools.cache
def _program(expression: Callable[..., Any], kinds: tuple[np.dtype, ...], static: tuple[Any, ...]) -> E.Program:
    result = expression(*[E.operand(i, kind) for i, kind in enumerate(kinds)], *static)
    return E.Program(expression.__name__.strip("_"), kinds, result if type(result) is tuple else (result,))


def apply(expression: Callable[..., Any], operands: Sequence[Any], shape: Ints, *static: Any, **how: Any) -> Any:
    """Run an expression of the operands, then of `static`."""
    results = run(_program(expression, tuple([x.dtype for x in operands]), static), operands, shape, **how)
    return results[0] if len(results) == 1 else results


def _copy(x: E.Expr, dtype: np.dtype) -> E.Expr:
    return x.to(dtype)


convert = _copy


def copy(target: Any, source: Any) -> None:
    apply(convert, [compact(source) if target.overlaps(source) else source], target.shape, target.dtype, out=[target])


def copied(target: Array, source: Any) -> Array:
    copy(target, source)
    return target


def compact(x: Array, dtype: Any = None) -> Array:
    return copied(empty(x.shape, dtype or x.dtype), x)


def contiguous(x: Array, dtype: Any = None) -> Array:
    return x if x.is_contiguous and x.dtype == (dtype or x.dtype) else compact(x, dtype)
