"""The heart of products and convolutions: a tile of the result in registers, and the packed panels that feed it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ..sizes import counting, rough
from . import jit, threads
from .ir import BOOL, Value, Variable

DEPTH = 256  # Rows of B in a packed block. A tile's part of A then stays in the first cache.
LINE = 512  # Bytes in a row of that block, which stays in the second.
MOST_ROWS = 384
TURN = 32  # Steps of a tile between two requests for what comes next.


class Tile(NamedTuple):
    dtype: np.dtype
    rows: int
    vectors: int
    lanes: int
    packed: str  # The axis of B that is packed in memory: "n", "k" or neither.

    @classmethod
    def choose(cls, dtype: np.dtype, n: int, packed: str, snug: bool = False) -> Tile:
        """As many accumulators as the registers hold, unless a narrower tile wastes much less on `n` columns.

        Unless `snug`, all large `n` share one kernel.
        """
        lanes, n = jit.target().vector_bytes // dtype.itemsize, rough(n)
        # By the number of vectors in a row: the rows, and the cost of a column. LLVM loads every row's element
        # before the first product, so those need registers too.
        shapes = {5: (5, 1.02), 4: (6, 1.0), 3: (7, 1.02), 2: (8, 1.1), 1: (8, 1.4)}
        shapes = shapes if jit.target().registers == 32 else {2: (6, 1.0), 1: (7, 1.4)}
        allowed = [v for v in shapes if snug or (v in (1, 2, 4) and (n <= 6 * lanes or shapes[v][1] == 1))]
        vectors = min(allowed, key=lambda v: -(-n // (v * lanes)) * v * shapes[v][1])
        return cls(dtype, shapes[vectors][0], vectors, lanes, packed)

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

    def prefetch(self, corner: Value, pitch: Value, to_write: bool = False) -> None:
        for row in range(self.rows):
            for offset in range(0, self.line, 64):
                (corner + pitch * row + offset).prefetch(to_write=to_write)

    @property
    def block(self) -> int:
        return LINE // self.line * self.panel


def _even(total: int, most: int, multiple: int = 1) -> int:
    """The size of the fewest nearly equal pieces, of at most `most`, that cover `total`."""
    return -(-total // (-(-total // most) * multiple)) * multiple


even = counting(_even)


@counting
def blocks(tile: Tile, m: int, n: int, matrices: int, by_rows: bool = False) -> tuple[int, int]:
    """The rows and columns of a unit: many, to pay for packing, unless threads would then go idle."""
    down, across, team = -(-m // MOST_ROWS), -(-n // (LINE // tile.line * tile.width)), threads.get_num_threads()
    if by_rows and m >= 48 * team:
        down = -(-down // team) * team
    while team > 1 and not by_rows and matrices * down * across < 4 * team and n // across >= 4 * tile.width:
        across *= 2  # This packs nothing twice, and lets a quicker thread take over from a slower one.
    while (units := matrices * down * across) < 4 * team and units % team:
        if m // down >= max(n // across, 48):
            down += 1
        elif n // across >= 2 * tile.width:
            across += 1
        else:
            break
    return _even(m, -(-m // down), tile.rows), _even(n, -(-n // across), tile.width)


def merged(axes: Iterable[tuple[int, ...]]) -> list[tuple[int, ...]]:
    """Sizes with their strides, turned to come innermost first, and joined where one axis runs on into the next."""
    joined: list[tuple[int, ...]] = []
    for size, *strides in reversed([axis for axis in axes if axis[0] > 1]):
        if joined and strides == [joined[-1][0] * stride for stride in joined[-1][1:]]:
            joined[-1] = (joined[-1][0] * size, *joined[-1][1:])
        else:
            joined.append((size, *strides))
    return joined


def place_in_batch(origins: Sequence[Value], index: Value, axes: Value, rank: Value) -> list[Value]:
    """Advance each origin to a flat index. `axes` is the address of what `merged` gave, with a stride for each."""
    places, rest = [Variable(origin) for origin in origins], Variable(index)
    with index.f.loop(0, rank) as axis:
        words, left = axes + axis * (8 + 8 * len(origins)), rest.get()
        digit = left % words[0]
        rest.set(left // words[0])
        for word, place in enumerate(places, 1):
            place.set(place.get() + digit * words[word])
    return [place.get() for place in places]


class Ahead:
    """Fetches `runs` stretches of `length` bytes, `step` apart, spread evenly over `turns` calls of `fetch`."""

    def __init__(self, start: Value, step: Value, runs: Value, length: Value, turns: Value) -> None:
        self.step, self.length = step, length
        self.start, self.offset = Variable(start), Variable(start.f.constant(0))
        self.each = ((self.length + 63) // 64 * runs + turns - 1) // turns

    def fetch(self) -> None:
        with self.step.f.loop(0, self.each):
            start, offset = self.start.get(), self.offset.get()
            (start + offset).prefetch(near=False)
            ended = offset + 64 >= self.length
            self.start.set(ended.select(start + self.step, start))
            self.offset.set(ended.select(0, offset + 64))


def next_block(tile: Tile, b: Value, b_k: Value, b_n: Value, sizes: Sequence[Value], is_last: Value) -> Ahead:
    """While a block is multiplied, fetch the one below it, or after the last the top one of the next columns.

    `sizes` are the rows of A, and the block's depth, width and distance from the top.
    """
    (height, depth, width, done), size = sizes, tile.dtype.itemsize
    turns = ((height - 1) // tile.rows + 1) * ((width - 1) // tile.width + 1) * ((depth - 1) // TURN + 1)
    start = b + is_last.select(width * b_n, (done + depth) * b_k)
    return Ahead(start, *((b_n, width, depth * size) if tile.packed == "k" else (b_k, depth, width * size)), turns)


def transposed(rows: list[Value]) -> list[Value]:
    """Within each 128 bits first, where shuffles are cheapest, and then those pieces as wholes."""
    lanes = len(rows)
    side = min(16 // rows[0].dtype.itemsize, lanes)
    pieces = lanes // side
    zips = [
        [i // side * side + i % side // 2 + half + lanes * (i % 2) for i in range(lanes)] for half in (0, side // 2)
    ]
    unzips = [[(i // side * 2 + odd) * side + i % side for i in range(lanes)] for odd in (0, 1)]
    squares = [rows[start : start + side] for start in range(0, lanes, side)]
    for _ in range(side.bit_length() - 1):
        squares = [[x[i].shuffle(x[i + side // 2], picks) for i in range(side // 2) for picks in zips] for x in squares]
    columns = [[square[i] for square in squares] for i in range(side)]
    for _ in range(pieces.bit_length() - 1):
        columns = [[x[i].shuffle(x[i + 1], picks) for picks in unzips for i in range(0, pieces, 2)] for x in columns]
    return [column[piece] for piece in range(pieces) for column in columns]


def pack(tile: Tile, block: Value, b: Value, b_k: Value, b_n: Value, depth: Value, width: Value) -> None:
    """Copy `depth` rows of B into panels that are each a tile wide."""
    f, lanes, size = block.f, tile.lanes, tile.dtype.itemsize

    def place(k: Value, j: Value) -> Value:
        return block + j // tile.width * tile.panel + k * tile.line + j % tile.width * size

    padded = (width + (tile.width - 1)) // tile.width * tile.width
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
    tile: Tile,
    panel: Value,
    rows: list[Value],
    offset: Callable[[Value], Value],
    depth: Value,
    ahead: Ahead | None = None,
    height: Value | None = None,
) -> list[Variable]:
    """A tile's totals, row by row. Element k of a row of A lies `offset(k)` bytes from the row's address.

    Where `height` says that at most two rows are wanted, the others stay zero.
    """
    f, step = panel.f, tile.lanes * tile.dtype.itemsize
    totals = [[Variable(f.constant(0, tile.dtype, tile.lanes)) for _ in range(tile.vectors)] for _ in rows]

    def steps(start: Value, stop: Value, count: int) -> None:
        with f.loop(start, stop) as k:
            b_row = [(panel + k * tile.line + j * step).load(tile.dtype, tile.lanes) for j in range(tile.vectors)]
            along = offset(k)
            for address, row in zip(rows[:count], totals, strict=False):
                a = (address + along).load(tile.dtype).splat(tile.lanes)
                for b, total in zip(b_row, row, strict=True):
                    total.set(a.fma(b, total.get()) if tile.dtype.kind == "f" else a * b + total.get())

    def turns(count: int) -> None:
        with f.loop(0, depth, TURN) as start:
            if ahead:
                ahead.fetch()
            steps(start, (start + TURN).at_most(depth), count)

    few = f.constant(False, BOOL) if height is None else height <= 2
    if height is not None:
        with f.when(few):
            turns(2)
    with f.when(~few):
        turns(len(rows))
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
