"""A recurrence over time, for any backend: at each step one matrix product, then one pointwise kernel."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .backend import Backend, Launch, prepare_copy
from .expr import Expr, operand
from .layout import Layout
from .rewrite import Stage, stage

# From the slots of the step before, of the product and of each input, to this step's slots.
Cell = Callable[..., Sequence[Expr]]
# If a backend has a `link` function, up to this many steps become one native call, after so many plain runs.
_MOST_LINKED, _PATIENCE = 512, 4


@functools.cache
def _program(cell: Cell, counts: tuple[int, ...], dtype: np.dtype) -> Stage:
    numbers = itertools.count()
    slots = cell(*[[operand(next(numbers), dtype) for _ in range(count)] for count in counts])
    return stage(getattr(cell, "func", cell).__name__.strip("_"), dict(zip(numbers, slots, strict=False)), {}, False)


def recur(
    backend: Backend, out: Layout, cell: Cell, width: int, backwards: bool, first: Layout, w: Layout, *inputs: Layout
) -> Launch | None:
    (rows, batch, line), dtype = out.shape, out.dtype
    steps, product = rows - 1, Layout.dense((batch, w.shape[1]), dtype)

    def over_time(x: Layout, start: int, slot: int, size: int = width) -> tuple[Any, ...]:
        """A region [steps, batch, size], in the order in which the steps are taken."""
        by_step, by_row, along = x.strides if x.ndim == 3 else (0, *x.strides)
        origin = (x.shape[0] - 1 - start if backwards else start) * by_step + slot * width * along
        return (steps, batch, size), (-by_step if backwards else by_step, by_row, along), origin

    # Each value is a slot of an array, by its place among the product, the inputs and the result.
    arrays = [(-1, out, 0), (0, product, 0), *((i, x, 0) for i, x in enumerate(inputs, 1)), (-1, out, 1)]
    values = [(i, over_time(x, start, slot)) for i, x, start in arrays for slot in range(x.shape[-1] // width)]
    program, taken, _ = _program(cell, tuple(x.shape[-1] // width for _, x, _ in arrays[:-1]), dtype)
    regions = [(-1, over_time(out, 0, 0, w.shape[0])), *(values[k] for k in taken)]
    fed, *layouts = [Layout(shape[1:], strides[1:], dtype) for _, (shape, strides, _) in regions]
    count, multiply = len(program.operands), backend.kernels["matmul"](product, fed, w)
    update, allocate = (
        backend.prepare(program, layouts[:count], (batch, width), (), layouts[count:]),
        backend.allocator(product),
    )
    if multiply is None:
        return None

    start = (batch, line), out.strides[1:], steps * out.strides[0] * backwards
    copy, link = prepare_copy(backend, first, Layout(*start[:2], dtype)), getattr(backend, "link", None)
    can_link = link and copy.native and multiply.native and update.native
    # One entry for each call so far. The layouts are here so that a copy for other sizes gets a list of its own.
    calls: list[Any] = [(first, w, inputs, out), None]

    def linked() -> Any:
        last = 2 + len(inputs)  # The arrays are `first`, `w`, the inputs and the result, and then the product.
        numbers = [last if i < 0 else 1 + i if i else last + 1 for i, _ in regions]
        links = [(copy.native, [(0, 0), (last, start[2])])]
        for step in range(steps):
            vector, *places = [(n, at + step * by[0]) for n, (_, (_, by, at)) in zip(numbers, regions, strict=True)]
            links += [(multiply.native, [vector, (1, 0), (last + 1, 0)]), (update.native, places)]
        return link(links, [first, w, *inputs, out], [product])  # type: ignore[misc]

    def into(first: Any, w: Any, *rest: Any) -> None:
        if can_link and steps <= _MOST_LINKED and not calls[-1]:
            calls.append(linked() if len(calls) > _PATIENCE + 1 else None)
        if run := calls[-1]:
            return run(first, w, *rest)
        arrays = (total := allocate(), *rest)
        copy.into(first, backend.look(rest[-1], *start))
        for vector, *operands in zip(*[backend.look(arrays[i], *region) for i, region in regions], strict=True):
            multiply.into(vector, w, total)
            update.into(*operands)
        return None

    return update.remade(into, backend.allocator(out))
