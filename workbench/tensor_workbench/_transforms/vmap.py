"""vmap: run a function of one example on a whole batch."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from .._base.errors import TransformError, ends_at_user_line, type_name
from .._base.location import describe, user_site
from .._core.tensor import Tensor, fresh
from .._ops.joining import cat
from .._ops.random import default_generator
from . import trees
from .batch import BatchLevel
from .level import beneath_dims


def named_like(function: Callable[..., Any], wrapped: Callable[..., Any]) -> Callable[..., Any]:
    """`wrapped` as the transformed `function`. A module's attributes stay with the module."""
    return functools.update_wrapper(wrapped, function, updated=())


def _misuse(problem: str) -> TransformError:
    return TransformError(f"vmap at {describe(user_site())}: {problem}")


def _batch_size(leaves: list[Any], axes: list[Any]) -> int:
    """Check the mapped axes, and count each from the start."""
    size = None
    for number, axis in enumerate(axes):
        if axis is None:
            continue
        x = leaves[number]
        if not isinstance(x, Tensor):
            raise _misuse(f"input {number} is a {type(x).__name__}, which cannot be mapped; give it None in in_dims")
        shape = x._data.shape
        if type(axis) is not int or not -len(shape) <= axis < len(shape):
            raise _misuse(f"input {number} of shape {list(shape)} has no dim {axis!r}; correct in_dims, or use None")
        axes[number] = axis % len(shape)
        if size is not None and shape[axis] != size:
            found = ", ".join(
                f"input {i} has {y.shape[a]} (dim {a} of {list(y.shape)})"
                for i, (y, a) in enumerate(zip(leaves[: number + 1], axes, strict=False))
                if a is not None
            )
            raise _misuse(f"the batch sizes differ: {found}; make them equal, or give an input None in in_dims")
        size = shape[axis]
    if size is None:
        raise _misuse("nothing is mapped; pass at least one tensor whose entry in in_dims is not None")
    return size


def _unwrapped(level: BatchLevel, y: Any, axis: int | None) -> Any:
    if not isinstance(y, Tensor):
        if axis is None:
            return y
        raise _misuse(f"the function returned a {type_name(y)}; return tensors, or give it None in out_dims")

    def unwrap(x: Tensor, dims: int) -> Tensor:
        if axis is None:
            if level.owns(x):
                raise _misuse("an output with None in out_dims depends on the batch; give it a dim")
            return x
        rank = y._data.ndim + 1
        if type(axis) is not int or not -rank <= axis < rank:
            raise _misuse(f"out_dims {axis!r} is out of range for an output that will have {rank} dims")
        place = dims + axis % rank
        return level.physical(x).movedim(0, place) if place else level.physical(x)

    return beneath_dims(fresh(y), unwrap)


def vmap(
    func: Callable[..., Any],
    in_dims: Any = 0,
    out_dims: Any = 0,
    randomness: str = "error",
    *,
    chunk_size: int | None = None,
) -> Callable[..., Any]:
    """Map `func` over an axis of its arguments, without a loop.

    `in_dims` and `out_dims` name the axis, for all arguments or in a nest that matches them; None means not mapped.
    `randomness` is `"error"`, `"different"` or `"same"`. With `chunk_size`, that many examples run at a time.
    """
    if randomness not in ("error", "different", "same"):
        raise _misuse(f"randomness must be 'error', 'different' or 'same', not {randomness!r}")
    if chunk_size is not None and chunk_size < 1:
        raise _misuse(f"chunk_size must be positive or None, not {chunk_size}")

    def run(size: int, leaves: list[Any], axes: list[Any], rebuild: trees.Rebuild, kwargs: dict[str, Any]) -> Any:
        level = BatchLevel(size, randomness)

        def wrapped(x: Any, axis: int | None) -> Any:
            return x if axis is None else beneath_dims(x, lambda inner, dims: level.wrap(inner, dims + axis))

        def body() -> Any:
            result = func(*rebuild(list(map(wrapped, leaves, axes))), **kwargs)
            outputs, restructure = trees.flatten(result)
            wanted = (
                out_dims[0]
                if isinstance(result, Tensor) and isinstance(out_dims, tuple) and len(out_dims) == 1
                else out_dims
            )
            places = trees.spread(wanted, result, len(outputs), "vmap's out_dims")
            return [_unwrapped(level, y, axis) for y, axis in zip(outputs, places, strict=True)], places, restructure

        return level.run(func, body, size=size)

    @ends_at_user_line
    def mapped(*args: Any, **kwargs: Any) -> Any:
        leaves, rebuild = trees.flatten(args)
        axes = trees.spread(
            tuple(in_dims) if isinstance(in_dims, list) else in_dims, args, len(leaves), "vmap's in_dims"
        )
        size = _batch_size(leaves, axes)
        if chunk_size is None or size <= chunk_size:
            outputs, _, restructure = run(size, leaves, axes, rebuild, kwargs)
            return restructure(outputs)
        counter = default_generator._counter
        chunks, first_draw = [], counter.clone()
        for start in range(0, size, chunk_size):
            if randomness == "same":
                counter.copy_(first_draw)
            length = min(chunk_size, size - start)
            part = [x if axis is None else x.narrow(axis, start, length) for x, axis in zip(leaves, axes, strict=True)]
            outputs, places, restructure = run(length, part, axes, rebuild, kwargs)
            chunks.append(outputs)
        columns = zip(zip(*chunks, strict=True), places, strict=True)
        return restructure([column[0] if axis is None else cat(column, axis) for column, axis in columns])

    return named_like(func, mapped)
