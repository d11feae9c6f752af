"""The heart of products and convolutions: a tile of the result in registers, and the packed panels that feed it."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from . import jit
from .ir import Value, Variable

DEPTH = 256  # Rows of B in a packed block. A tile's part of A then stays in the first cache.
LINE = 512  # Bytes in a row of that block, which stays in the second.
MOST_ROWS = 384


class Tile(NamedTuple):
    dtype: np.dtype
    rows: int
    vectors: int
    lanes: int
    packed: str  # The axis of B that is packed in memory: "n", "k" or neither.

    @classmethod
    def choose(cls, dtype: np.dtype, n: int, packed: str) -> Tile:
        """As many accumulators as the registers hold."""
        vector_bytes = jit.target().vector_bytes
        lanes = vector_bytes // dtype.itemsize
        widths = (1, 2, 4) if vector_bytes == 64 or not jit.target().is_x86 else (1, 2)
        vectors = next((v for v in widths if v * lanes >= n), widths[-1])
        return cls(dtype, 6 if vectors == widths[-1] else 8, vectors, lanes, packed)

    @property
    def width(self) -> int:
        return self.vectors * self.lanes

    @property
    def line(self) -> int:
        """The bytes in a row of a panel."""
        return self.width * self.dtype.itemsize

    @property
    def panel(self) -> int:
        """The bytes from one panel to the next. Packing may write a few rows past a panel's depth."""
        return (DEPTH + self.lanes) * self.line

    @property
    def block(self) -> int:
        return LINE // self.line * self.panel


def even(total: int, most: int, multiple: int = 1) -> int:
    """The size of the fewest nearly equal pieces, of at most `most`, that cover `total`."""
    return -(-total // (-(-total // most) * multiple)) * multiple


def transposed(rows: list[Value]) -> list[Value]:
    lanes = len(rows)
    zips = [[i // 2 + half + lanes * (i % 2) for i in range(lanes)] for half in (0, lanes // 2)]
    for _ in range(lanes.bit_length() - 1):
        rows = [rows[i].shuffle(rows[i + lanes // 2], picks) for i in range(lanes // 2) for picks in zips]
    return rows


def pack(tile: Tile, block: Value, b: Value, b_k: Value, b_n: Value, depth: Value, width: Value) -> None:
    """Copy `depth` rows of B into panels that are each a tile wide."""
    f, lanes, size = block.f, tile.lanes, tile.dtype.itemsize

    def place(k: Value, j: Value) -> Value:
        return block + j // tile.width * tile.panel + k * tile.line + (j & (tile.width - 1)) * size

    padded = (width + (tile.width - 1)) & -tile.width
    if tile.packed == "k":
        with f.loop(0, padded, lanes) as j:
            starts, target = [b + (j + i).at_most(width - 1) * b_n for i in range(lanes)], place(f.constant(0), j)
            with f.loop(0, depth, lanes) as k:
                mask = f.first(depth - k, lanes)
                for i, row in enumerate(transposed([(x + k * size).load(tile.dtype, lanes, mask) for x in starts])):
                    (target + (k + i) * tile.line).store(row)
        return
    with f.loop(0, depth, 16) as first, f.loop(0, padded, lanes) as j:  # A few of B's lines at a time, end to end.
        mask, target = f.first(width - j, lanes), place(f.constant(0), j)
        source = b + (j * size if tile.packed == "n" else (f.iota(lanes) + j) * b_n)
        with f.loop(first, (first + 16).at_most(depth)) as k:
            (target + k * tile.line).store((source + k * b_k).load(tile.dtype, lanes, mask))


def multiply(
    tile: Tile, panel: Value, rows: list[Value], offset: Callable[[Value], Value], depth: Value
) -> list[Variable]:
    """A tile's totals, row by row. Element k of a row of A lies `offset(k)` bytes from the row's address."""
    f, step = panel.f, tile.lanes * tile.dtype.itemsize
    totals = [[Variable(f.constant(0, tile.dtype, tile.lanes)) for _ in range(tile.vectors)] for _ in rows]
    with f.loop(0, depth) as k:
        b_row = [(panel + k * tile.line + j * step).load(tile.dtype, tile.lanes) for j in range(tile.vectors)]
        along = offset(k)
        for address, row in zip(rows, totals, strict=True):
            a = (address + along).load(tile.dtype).splat(tile.lanes)
            for b, total in zip(b_row, row, strict=True):
                total.set(a.fma(b, total.get()) if tile.dtype.kind == "f" else a * b + total.get())
    return [total for row in totals for total in row]


def deposit(tile: Tile, totals: list[Variable], target: Value, pitch: Value | int, adding: Value) -> None:
    """Store a whole tile, or add it to what is there."""
    step = tile.lanes * tile.dtype.itemsize
    cells = [target + pitch * row + j * step for row in range(tile.rows) for j in range(tile.vectors)]
    with target.f.when(adding):
        for address, total in zip(cells, totals, strict=True):
            total.set(total.get() + address.load(tile.dtype, tile.lanes))
    for address, total in zip(cells, totals, strict=True):
        address.store(total.get())
