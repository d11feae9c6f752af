"""The families of batching rules, each for any number of leading batch axes."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

from .._core.layout import Ints
from .._core.primitive import BatchRule
from .._core.tensor import Tensor
from .._dispatch.operator import operators

Call = Callable[..., Any]


def align(n: int, batched: tuple[bool, ...], args: tuple[Any, ...]) -> list[Any]:
    """Pad each batched argument after its batch axes, so that broadcasting from the right leaves them apart."""
    rank = max([x._data.ndim - n * flag for x, flag in zip(args, batched, strict=True) if isinstance(x, Tensor)]) + n
    return [
        x[(slice(None),) * n + (None,) * (rank - x.ndim)] if flag and x._data.ndim < rank else x
        for x, flag in zip(args, batched, strict=True)
    ]


def expand_batch(batch: Ints, x: Any, is_batched: bool) -> Any:
    if not isinstance(x, Tensor):
        return x
    shape = batch + x._data.shape[len(batch) * is_batched :]
    return x if x._data.shape == shape else x.expand(shape)


def trailing(call: Call) -> BatchRule:
    """For a primitive of one tensor that works on its last axes: it runs as it is."""

    def trailing_axes(batch: Ints, batched: tuple[bool, ...], *args: Any) -> Any:
        return call(*args)

    return trailing_axes


def broadcasting(call: Call) -> BatchRule:
    """For a primitive whose operands broadcast."""

    def broadcast(batch: Ints, batched: tuple[bool, ...], *args: Any) -> Any:
        return call(*align(len(batch), batched, args))

    return broadcast


def expanding(call: Call) -> BatchRule:
    """For a primitive whose operands must agree on their leading axes."""

    def expand_all(batch: Ints, batched: tuple[bool, ...], *args: Any) -> Any:
        return call(
            *[expand_batch(batch, x, flag) for x, flag in zip(align(len(batch), batched, args), batched, strict=True)]
        )

    return expand_all


def one_by_one(call: Call) -> BatchRule:
    """For a primitive that has no use for more axes."""

    def each_example(batch: Ints, batched: tuple[bool, ...], *args: Any) -> Any:
        whole = [expand_batch(batch, x, flag) for x, flag in zip(args, batched, strict=True)]
        results = [
            call(*[x[at] if isinstance(x, Tensor) else x for x in whole])
            for at in itertools.product(*map(range, batch))
        ]
        return operators["stack"].call(results).unflatten(0, batch)

    return each_example
