"""A pointwise program that a product's kernel calls on each block of its result, while that is still in the cache.

The result is seen as [images, lines, pixels, channels], and a block is a few lines, pixels and channels of one image.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from ..backend import conversion
from ..expr import Program
from ..layout import Layout
from . import generate, jit, schedule
from .ir import I64, Value
from .tiles import Tile


class Epilogue(NamedTuple):
    """The program takes the product, then the operands. `arrays` are those operands, then the outputs."""

    program: Program
    arrays: Sequence[Any]

    @classmethod
    def storing(cls, out: Layout) -> Epilogue:
        return cls(conversion(out.dtype, out.dtype), [out])

    @property
    def operands(self) -> Sequence[Any]:
        return self.arrays[: len(self.program.operands) - 1]

    @property
    def outputs(self) -> Sequence[Any]:
        return self.arrays[len(self.program.operands) - 1 :]

    def plan(self, strides: Sequence[Sequence[int]], line: int, pixel: int, lanes: int = 0) -> tuple[list[int], str]:
        """What `Finisher` reads, and the source. Each array has four strides; `line` and `pixel` are the block's."""
        program = self.program
        if program.reduces or any(node.op == "position" for node in program.nodes):
            raise ValueError("an epilogue can neither reduce nor use the position")
        sizes = [x.itemsize for x in (*program.operands, *(node.dtype for node in program.outputs))] + [1, 1]
        if program.operands[1:] != tuple(x.dtype for x in self.operands):
            raise TypeError("an epilogue takes the product, then the operands")
        columns = [(0, line, pixel, sizes[0]), *strides, (0,) * 4, (0,) * 4]
        loops = [schedule.Loop(1 << 30, [column[d] for column in columns], 1 << 30) for d in (1, 2, 3)]
        steps = [schedule.letters(loop, sizes, d == 2) for d, loop in enumerate(loops)]
        steps[0] = steps[1] = "".join("0" if a == b == "0" else "s" for a, b in zip(*steps[:2], strict=True))
        lanes = lanes or jit.target().vector_bytes // sizes[0] * schedule.interleaving(program)
        pattern = schedule.Pattern(tuple(steps), 3, 2, lanes, False, (False,) * len(program.outputs), False)
        kernel, source = generate.load(program, pattern)
        words = [word for column in strides for word in column]
        return [kernel, len(strides), *words, *schedule.Schedule(pattern, loops, 0).params], source


class Finisher:
    """Emits the calls. `params` is the address of what `Epilogue.plan` gave."""

    def __init__(self, params: Value) -> None:
        f, self.kernel, self.count, self.strides = params.f, params[0], params[1], params + 16
        self.loop_words = self.count + 6  # Three of its own, the product, the arrays and two counters.
        self.own, self.data = f.words(self.loop_words * 3), f.words(self.count + 1)
        with f.when(self.kernel.ne(0)), f.loop(0, self.loop_words * 3) as i:
            (self.own + i * 8).store(self.strides[self.count * 4 + i])

    def prefetch(self, arrays: Value, pixel: Value, channel: Value, tile: Tile) -> None:
        """Ask for what a tile's epilogue will read and write. `pixel` counts from the first of the first image."""
        f = arrays.f
        with f.loop(0, self.count) as i, f.when((step := self.strides[i * 4 + 2]).ne(0)):
            start = arrays[i] + pixel * step + channel * self.strides[i * 4 + 3]
            for to_write, which in ((False, i < self.count - 1), (True, i.eq(self.count - 1))):
                with f.when(which):
                    tile.prefetch(start, step, to_write)

    def claim(self, arrays: Value, corner: Sequence[Value], pixels: Value) -> None:
        """Ask for one cache line of each of a few pixels in the last output."""
        strides = self.strides + (self.count - 1) * 32
        start = sum([strides[d] * place for d, place in enumerate(corner)], arrays[self.count - 1])
        with arrays.f.loop(0, pixels) as i:
            (start + i * strides[2]).prefetch(to_write=True)

    def __call__(self, block: Value, arrays: Value, corner: Sequence[Any], sizes: Sequence[Any]) -> None:
        """`arrays` is the address of theirs. `corner` has four coordinates, and `sizes` the last three extents."""
        f = block.f
        for d, size in enumerate(sizes):
            (self.own + self.loop_words * (8 * d)).store(size)
        self.data.store(block)
        with f.loop(0, self.count) as i:
            terms = [self.strides[i * 4 + d] * place for d, place in enumerate(corner) if isinstance(place, Value)]
            (self.data + 8 + i * 8).store(sum(terms, arrays[i]))
        f.call(self.kernel, I64, self.own, self.data, f.constant(0), f.constant(1))
