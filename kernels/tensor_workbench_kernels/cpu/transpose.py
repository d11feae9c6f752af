"""A copy between arrays that are packed along different axes, by squares that are turned in registers."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from ..layout import Ints, Layout
from . import jit, native
from .ir import Function, module
from .tiles import merged, place_in_batch, transposed

SOURCE = "for i, j in squares:\n    out[j, i] = transposed(x[i, j])  # in registers"
_BLOCK = 128


def _build(dtype: np.dtype, lanes: int, symbol: str) -> str:
    """The source is `height` lines of `width` elements. After 5 parameters come the other axes."""
    f, size = Function(symbol, 4), dtype.itemsize
    params, data, first, last = f.parameters
    height, width, source_line, target_line, rank = (params[i] for i in range(5))
    spare, down, across = f.buffer(lanes * lanes * size), (height - 1) // _BLOCK + 1, (width - 1) // _BLOCK + 1
    with f.loop(first, last) as unit:
        source, target = place_in_batch([data[0], data[1]], unit // across // down, params + 40, rank)
        top, left = unit // across % down * _BLOCK, unit % across * _BLOCK
        with (
            f.loop(left, (left + _BLOCK).at_most(width), lanes) as j,
            f.loop(top, (top + _BLOCK).at_most(height), lanes) as i,
        ):
            start, corner = source + i * source_line + j * size, target + j * target_line + i * size
            with f.when(whole := (i + lanes <= height) & (j + lanes <= width)):
                for r, line in enumerate(
                    transposed([(start + source_line * r).load(dtype, lanes) for r in range(lanes)])
                ):
                    (corner + target_line * r).store(line)
            with f.when(~whole):
                mask, lines = f.first(width - j, lanes), [(height - i - 1).at_most(r) for r in range(lanes)]
                for r, line in enumerate(
                    transposed([(start + source_line * r).load(dtype, lanes, mask) for r in lines])
                ):
                    (spare + r * lanes * size).store(line)
                with f.loop(0, (width - j).at_most(lanes)) as row:
                    line = (spare + row * (lanes * size)).load(dtype, lanes)
                    (corner + row * target_line).store(line, f.first(height - i, lanes))
    return module(f)


def prepare_transposition(source: Layout, target: Layout, shape: Ints) -> Callable[..., None] | None:
    size, axes = target.dtype.itemsize, zip(shape, source.spread(shape), target.spread(shape), strict=True)
    others = merged(sorted(axes, key=lambda axis: -abs(axis[2])))
    line, column = (next((axis for axis in others if axis[side] == size), (0,)) for side in (1, 2))
    if line is column or size < 4 or min(line[0], column[0]) < 4 or line[0] * column[0] < 128:
        return None
    others = [axis for axis in others if axis is not line and axis is not column]
    kernel = jit.kernel("transpose", _build, np.dtype(f"u{size}"), jit.target().vector_bytes // size)
    params = [column[0], line[0], column[1], line[2], len(others), *(word for axis in others for word in axis)]
    units = math.prod(axis[0] for axis in others) * -(-line[0] // _BLOCK) * -(-column[0] // _BLOCK)
    return native.bind(kernel, params, units, 3 * math.prod(shape), [source], [target])
