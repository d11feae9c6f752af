"""The planners of the kernels in `loops_mixing` and `loops_numbers`."""

from __future__ import annotations

import math

from .. import reference
from ..backend import Launch
from ..layout import Layout, is_contiguous
from ..reference.host import POLYNOMIALS
from .launch import kernels
from .steps import Part, Steps
from .structured import add_loop, checking, contiguous, in_order_of, numeric

_SPAN = 512


def _by_matrix(steps: Steps, x: Part) -> tuple[Part, int]:
    """Contiguous matrices, and the elements from each to the next, which are none if all are the same one."""
    if any(x.spread(x.shape)[:-2]):
        return contiguous(steps, x), math.prod(x.shape[-2:])
    return contiguous(steps, x.view(x.shape[-2:], x.strides[-2:])), 0


def _mixing(name: str, out: Layout, x: Layout, weights: Layout, index: Layout, size: int) -> Launch:
    """The result's columns are packed, like those of `x`, or else both have packed rows."""
    source, weights, places, result = (steps := Steps(x, weights, index, out)).given
    (weights, by_weights), (places, by_places) = _by_matrix(steps, weights), _by_matrix(steps, places)
    outer, rows, count = math.prod(x.shape[:-2]), x.shape[-2], index.shape[-1]
    if by_columns := not is_contiguous(out):
        source = source.arranged(*range(x.ndim - 2), -1, -2)
    spans = -(-count // _SPAN) if name == "mix" else -(-rows // (_SPAN if by_columns else 1))
    params, kernel = (rows, size, *index.shape[-2:], _SPAN, by_weights, by_places), name + "_columns" * by_columns
    work = 4 * outer * rows * math.prod(index.shape[-2:])
    add_loop(steps, (kernel, x.dtype), params, outer * spans, work, contiguous(steps, source), weights, places, result)
    return steps.launch()


@numeric
def mix(out: Layout, x: Layout, weights: Layout, index: Layout) -> Launch:
    return _mixing("mix", out, x, weights, index, x.shape[-1])


@numeric
def unmix(out: Layout, g: Layout, weights: Layout, index: Layout, size: int) -> Launch:
    return _mixing("unmix", out, g, weights, index, size)


@numeric
def weigh(out: Layout, g: Layout, x: Layout, index: Layout) -> Launch:
    *operands, result = (steps := Steps(g, x, index, out)).given
    units, params = math.prod(x.shape[:-2]) * -(-index.shape[-1] // _SPAN), (*x.shape[-2:], *index.shape[-2:], _SPAN)
    add_loop(
        steps,
        ("weigh", x.dtype),
        params,
        units,
        4 * out.size * x.shape[-2],
        *[contiguous(steps, y) for y in operands],
        result,
    )
    return steps.launch()


@kernels.planner
def by_scipy(out: Layout, name: str, *operands: Layout) -> Launch | None:
    """SciPy's polynomials want more care than their recurrences do."""
    if name not in POLYNOMIALS:
        return None
    *arrays, result = (steps := Steps(*operands, out)).given
    _, (result, *arrays) = (
        in_order_of(result, -1, *[y.broadcast(out.shape) for y in arrays]) if out.ndim else (0, [result, *arrays])
    )
    x, n = (contiguous(steps, y) for y in arrays)
    add_loop(steps, ("polynomial", out.dtype, name), (), out.size, 30 * out.size, x, n, result)
    return steps.launch()


@numeric
def search(out: Layout, rows: Layout, values: Layout, right: bool) -> Launch:
    *arrays, result = (steps := Steps(rows, values, out)).given
    kernel, params = ("search", rows.dtype, "right" if right else "left"), (rows.shape[-1], values.shape[-1])
    add_loop(steps, kernel, params, out.size, 40 * out.size, *[contiguous(steps, x) for x in arrays], result)
    return steps.launch()


@numeric
def permutation(out: Layout, pivots: Layout, size: int) -> Launch | None:
    if pivots.shape[-1] > size:
        return None
    swaps, result = (steps := Steps(pivots, out)).given
    swaps, params = contiguous(steps, swaps), (pivots.shape[-1], size)
    add_loop(steps, ("permutation", pivots.dtype), params, out.size // size, 4 * out.size, swaps, result, checks=True)
    return checking(steps, lambda pivots, out: reference.host.permutation(pivots, size))


@numeric
def gcd(out: Layout, x: Layout, y: Layout) -> Launch:
    *arrays, result = (steps := Steps(x, y, out)).given
    arrays = [contiguous(steps, each.broadcast(out.shape)) for each in arrays]
    add_loop(steps, ("gcd", out.dtype), (), out.size, 30 * out.size, *arrays, result)
    return steps.launch()
