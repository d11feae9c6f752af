"""Evaluate a tape, or single nodes of one, without fusion."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from tensor_workbench_kernels.cpu import Layout

from ..._base import dtypes
from ..._base.errors import WorkbenchError
from ..._core.layout import Ints
from ..._core.tensor import make
from .. import tape as T
from ..tape import Node, Ref, Tape
from .targets import device_of, target


def _span(layout: Any) -> int:
    """How many elements lie from the first to the last."""
    return (
        sum((n - 1) * step for n, step in zip(layout.shape, layout.strides, strict=True)) // layout.dtype.itemsize + 1
    )


def look(array: np.ndarray, shape: Ints, strides: Ints, offset: int) -> np.ndarray:
    """A view of any array, by strides and an offset from its first element."""
    if not isinstance(array, np.ndarray):
        return array.look(shape, strides, offset)
    memory = array
    if not array.flags.c_contiguous:
        memory = np.lib.stride_tricks.as_strided(array.view(f"V{array.itemsize}"), (_span(array),), (array.itemsize,))
    return np.ndarray(shape, array.dtype, memory, offset, strides)


def seen(values: Any, ref: Ref) -> np.ndarray:
    return look(values[ref.value], *ref[1:])


def laid_out(array: np.ndarray, layout: Layout) -> np.ndarray:
    """A copy with the layout's strides."""
    device = target(device_of(array))
    made = look(device.allocator(Layout.dense((_span(layout),), layout.dtype))(), layout.shape, layout.strides, 0)
    device.assign(made, array)
    return made


def run_structured(node: Node, index: int, *arrays: np.ndarray) -> np.ndarray:
    """Run a primitive's eager kernel. An error that it raises has `index` as its `node`."""
    given = iter(arrays)
    args = [
        make(a := next(given), dtypes.BY_NUMPY[a.dtype], device_of(a)) if type(x) is Ref else x for x in node.operands
    ]
    try:
        result = node.detail.plain[node.device | device_of(arrays[0])](*args)._data
    except WorkbenchError as error:
        error.node, error.operator = index, node.name  # type: ignore[attr-defined]
        raise
    if result.strides != node.results[0].strides or any(result is array for array in arrays):
        return laid_out(result, node.results[0])
    return result


def evaluate(node: Node, index: int, values: Any, numbers: Iterable[Any]) -> list[np.ndarray]:
    """A node's results, from `values` by their numbers and from as many of `numbers` as it needs."""
    if node.kind == T.STRUCTURED:
        return [run_structured(node, index, *[seen(values, ref) for ref in T.refs(node)])]
    if node.kind == T.PATCH:
        made = laid_out(seen(values, node.operands[0]), node.results[0])
        target(node.device).assign(look(made, node.shape, *node.detail), seen(values, node.operands[1]))
        return [made]
    number = iter(numbers)
    operands = [seen(values, x) if x else next(number) for x in node.operands]
    results = target(node.device).evaluate(node.detail, operands, node.shape, node.axes)
    return [laid_out(x.reshape(layout.shape), layout) for x, layout in zip(results, node.results, strict=True)]


def interpret(tape: Tape, arrays: Iterable[np.ndarray], numbers: Iterable[Any]) -> list[np.ndarray]:
    """Every value of a tape. The inputs are left as they are."""
    inputs, number, values = iter(arrays), iter(numbers), list[np.ndarray]()
    for index, node in enumerate(tape.nodes):
        values += [next(inputs)] if node.kind == T.INPUT else evaluate(node, index, values, number)
    return values


def run_unfused(tape: Tape, arrays: list[np.ndarray], numbers: list[Any]) -> list[np.ndarray]:
    """What a plan's `run` does, with nothing to compile."""
    values = interpret(tape, arrays, numbers)
    for input, value in tape.stores:
        target(device_of(values[input])).assign(values[input], seen(values, T.whole(value, Layout.of(values[input]))))
        values[value] = values[input]
    return [seen(values, ref) for ref in tape.outputs]
