"""What a backend owes the engine. `reference`, `cpu` and `cuda.backend` are modules that meet `Backend`.

Work is *prepared* once for the layouts of its arrays, and the resulting `Launch` is called many times. Axes count from
the end. A kernel raises IndexError, LinAlgError, NotImplementedError, MemoryError or `Refused`.
"""

from __future__ import annotations

import functools
import inspect
import itertools
from collections.abc import Callable, Sequence
from types import MethodType
from typing import Any, Protocol, TypeVar

import numpy as np

from .expr import Program, operand
from .layout import Ints, Layout, spread, with_size

Call = Callable[..., Any]
F = TypeVar("F", bound=Call)
# Whether a kernel must give the same bits on every run, at some cost where atomic sums would race.
repeatable = False
# Asked at each call that could take Winograd's method, so that no plan depends on it. The engine replaces it.
allows_winograd: Callable[[], bool] = lambda: True  # noqa: E731
SCANS = {"cumsum": "sum", "cumprod": "prod", "running_max": "amax", "running_min": "amin"}  # With their reductions.


class Refused(ValueError):
    """An argument's values, or its place in memory, will not do."""


class Launch:
    """`run(*operands)` returns the fresh result, or a tuple of several. `into(*operands, *results)` fills given ones.

    A number among the operands is a NumPy scalar. The caller silences NumPy's warnings, with `quietly`. `engine` is
    empty if the kernels report themselves to a trace. `native` is machine code that does what `into` does, if any.
    """

    __slots__ = ("_source", "engine", "into", "native", "run")

    def __init__(self, run: Call, into: Callable[..., None], engine: str, source: str | Callable[[], str]) -> None:
        self.run, self.into, self.engine, self._source = run, into, engine, source
        self.native = into if type(into) is MethodType else None

    @property
    def source(self) -> str:
        return self._source if isinstance(self._source, str) else self._source()

    def but(self, run: Call, into: Callable[..., None]) -> Launch:
        return Launch(run, into, self.engine, self._source)

    def wrapped(self, run: Call, into: Callable[..., None]) -> Launch:
        """With functions that do the same to the same memory, in other shapes or with other words for an error."""
        launch = self.but(run, into)
        launch.native = self.native
        return launch

    def remade(self, into: Callable[..., None], *allocators: Call) -> Launch:
        return Launch.filling(into, allocators, self.engine, self._source)

    @classmethod
    def filling(cls, into: Callable[..., None], allocators: Sequence[Call], engine: str, source: Any) -> Launch:
        def run(*operands: Any) -> Any:
            into(*operands, out := allocate())
            return out

        def run_several(*operands: Any) -> Any:
            into(*operands, *(out := tuple([allocate() for allocate in allocators])))
            return out

        allocate = allocators[0]
        return cls(run if len(allocators) == 1 else run_several, into, engine, source)

    @classmethod
    def returning(cls, run: Call, copy: Call, engine: str, source: Any) -> Launch:
        return cls(run, lambda *arrays: copy(arrays[-1], run(*arrays[:-1])), engine, source)


class Backend(Protocol):
    kernels: Kernels

    def allocator(self, layout: Layout) -> Callable[[], Any]:
        """What makes an uninitialised array of a dense layout."""

    def look(self, array: Any, shape: Ints, strides: Ints, offset: int = 0, dtype: Any = None) -> Any:
        """A view within the array's memory, by strides and an offset from its first element."""

    def copy(self, target: Any, source: Any) -> None:
        """Store `source`, broadcast. The two may overlap."""

    def read(self, array: Any, why: str = "") -> np.ndarray:
        """The values on the host. `why` marks a wait that nobody asked for."""

    def nonzero(self, array: Any) -> Any:
        """The place of each element that is not zero, one in a row."""

    def prepare(
        self, program: Program, inputs: Sequence[Layout | None], shape: Ints, axes: Ints, outputs: Sequence[Layout]
    ) -> Launch:
        """An input that is None is a number. An output with size 1 along the row `axes` gets one value per row.

        An output may be the very memory of an operand, but must not overlap one otherwise.
        """


Planner = Callable[..., Launch | None]


class Kernels(dict[str, Planner]):
    """A backend's structured kernels, by the names of their primitives.

    A planner takes the result's layout, then the primitive's arguments with a layout for each array. It returns None
    to leave a case to the reference.
    """

    def __init__(self, engine: str, backend: Callable[[], Backend]) -> None:
        self.engine, self._backend = engine, backend
        for shared in (compact, cat, pad, view_scatter, pseudo_inverse):
            self.shared(shared)

    def shared(self, planner: Call) -> None:
        """Add a planner that is written for any backend, which it takes first."""
        self[planner.__name__] = lambda *args: planner(self._backend(), *args)

    def planner(self, planner: F) -> F:
        self[planner.__name__] = planner
        return planner

    def function(self, function: F, name: str = "") -> F:
        """Add a function of the arguments themselves, arrays first, that returns a fresh array in any layout."""
        self[name or function.__name__] = functools.partial(self.calling, function)
        return function

    def calling(self, function: Call, out: Layout, *args: Any) -> Launch:
        backend, rest = self._backend(), tuple([x for x in args if type(x) is not Layout])
        _, strides, dtype = out

        def run(*arrays: Any) -> Any:
            result = function(*arrays, *rest)
            return result if result.strides == strides and result.dtype == dtype else laid_out(backend, result, out)

        return Launch.returning(run, backend.copy, self.engine, functools.partial(source_of, function))


@functools.cache
def source_of(function: Call) -> str:
    try:
        return inspect.getsource(getattr(function, "func", function))
    except (OSError, TypeError):
        return ""


def laid_out(backend: Backend, fresh: Any, layout: Layout) -> Any:
    """The values in the layout. They are copied only if they lie otherwise."""
    shape, strides, dtype = layout
    if (fresh.shape, fresh.dtype) == (shape, dtype) and spread(shape, fresh.strides, shape) == layout.spread(shape):
        return backend.look(fresh, shape, strides)
    backend.copy(made := backend.allocator(layout)(), fresh)
    return made


@functools.cache
def conversion(source: np.dtype, target: np.dtype) -> Program:
    return Program("copy" if source == target else "cast", (source,), (operand(0, source).to(target),))


def prepare_copy(backend: Backend, source: Layout, target: Layout) -> Launch:
    return backend.prepare(conversion(source.dtype, target.dtype), (source,), target.shape, (), (target,))


def staged(backend: Backend, launch: Launch, given: Sequence[Layout], planned: Sequence[Layout]) -> Launch:
    """A launch on arrays of other layouts than it was planned for, by way of copies. The last is the result's."""
    copies = [(i, prepare_copy(backend, x, planned[i]).run) for i, x in enumerate(given[:-1]) if x != planned[i]]
    last = prepare_copy(backend, planned[-1], given[-1]) if given[-1] != planned[-1] else None

    def into(*arrays: Any) -> None:
        ready = list(arrays)
        for i, copy in copies:
            ready[i] = copy(ready[i])
        if last:
            return last.into(launch.run(*ready[:-1]), ready[-1])
        launch.into(*ready)

    return launch.remade(into, backend.allocator(given[-1])) if copies or last else launch


# The kernels that any backend gets from its copies.


def compact(backend: Backend, out: Layout, x: Layout) -> Launch:
    return prepare_copy(backend, x, out)


def pseudo_inverse(backend: Backend, out: Layout, a: Layout, value: Layout) -> Launch:
    copy = prepare_copy(backend, value, out)
    return copy.but(lambda a, value: copy.run(value), lambda a, value, out: copy.into(value, out))


def _patches(backend: Backend, out: Layout, parts: Sequence[tuple[Any, ...]]) -> Launch:
    """Copy each operand, in turn, to a region of the result. A part is its layout, and what `look` takes."""
    copies = [prepare_copy(backend, x, Layout(shape, strides, out.dtype)) for x, shape, strides, _ in parts]
    steps = [(copy.into, part[1:] if part[1:3] != out[:2] else None) for copy, part in zip(copies, parts, strict=True)]

    def into(*arrays: Any) -> None:
        for (copy, region), array in zip(steps, arrays, strict=False):
            copy(array, backend.look(arrays[-1], *region) if region else arrays[-1])

    return copies[0].remade(into, backend.allocator(out))


def cat(backend: Backend, out: Layout, axis: int, *parts: Layout) -> Launch:
    starts = itertools.accumulate([x.shape[axis] * out.strides[axis] for x in parts], initial=0)
    return _patches(
        backend, out, [(x, x.shape, out.strides, at * (x.size > 0)) for x, at in zip(parts, starts, strict=False)]
    )


def view_scatter(backend: Backend, out: Layout, x: Layout, value: Layout, *region: Any) -> Launch:
    return _patches(backend, out, [(x, out.shape, out.strides, 0), (value, *region)])


def pad(
    backend: Backend, out: Layout, x: Layout, amounts: tuple[tuple[int, int], ...], mode: str, value: Any
) -> Launch:
    """Put the operand in the middle, then fill each axis's margins from what is there already."""
    filled, starts = list(x.shape), [0] * (x.ndim - len(amounts)) + [before for before, _ in amounts]

    def region(axis: int, size: int, start: int, step: int = 1) -> tuple[Ints, Ints, int]:
        offset = sum(at * stride for at, stride in zip(with_size(tuple(starts), axis, start), out.strides, strict=True))
        return with_size(tuple(filled), axis, size), with_size(out.strides, axis, step * out.strides[axis]), offset

    def copy(source: Any, target: Any) -> Call:
        return prepare_copy(backend, *(Layout(y[0], y[1], out.dtype) for y in (source, target))).into

    middle, filler, margins = region(-1, filled[-1], starts[-1]), np.array(value).astype(out.dtype), []
    for axis in range(-1, -len(amounts) - 1, -1):
        (before, after), start, stop = amounts[axis], starts[axis], starts[axis] + filled[axis]
        sources = {
            "reflect": (2 * before, stop - 2, -1),
            "replicate": (start, stop - 1, 0),
            "circular": (stop - before, start, 1),
        }
        *origins, step = sources.get(mode, (0, 0, 0))
        for size, at, origin in zip((before, after), (0, stop), origins, strict=True):
            if size and all(filled[:axis] + filled[axis:][1:]):
                source, target = region(axis, size, origin, step) if mode in sources else None, region(axis, size, at)
                margins.append((copy(source or ((), ()), target), source, target))
        starts[axis], filled[axis] = 0, out.shape[axis]
    inside = prepare_copy(backend, x, Layout(*middle[:2], out.dtype))

    def into(x: Any, out: Any) -> None:
        if x.size:
            inside.into(x, backend.look(out, *middle))
        for fill, source, target in margins:
            fill(backend.look(out, *source) if source else filler, backend.look(out, *target))

    return inside.remade(into, backend.allocator(out))
