"""Evaluate a tape, or single nodes of one, without fusion."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from tensor_workbench_kernels.backend import Launch
from tensor_workbench_kernels.layout import Layout, reach, with_row_axes
from tensor_workbench_kernels.numpy_target import quietly

from ..._backends import backend, device_of, prepare
from ..._base.errors import WorkbenchError
from ..._dispatch.keys import CPU
from .. import tape as T
from ..tape import Node, Ref, Tape


def seen(values: Any, ref: Ref) -> np.ndarray:
    return backend(device_of(array := values[ref.value])).look(array, *ref[1:])


def laid_out(array: np.ndarray, layout: Layout) -> np.ndarray:
    """A copy with the layout's strides."""
    plain, (shape, strides, dtype) = backend(device_of(array), 0), layout
    start, end = reach(shape, strides, dtype.itemsize)
    memory = plain.allocator(Layout.dense((-((start - end) // dtype.itemsize),), dtype))()
    plain.copy(made := plain.look(memory, shape, strides, -start), array)
    return made


def _naming(node: Node, index: int, run: Callable[..., Any], *arrays: Any) -> Any:
    try:
        return run(*arrays)
    except WorkbenchError as error:
        error.node, error.operator = index, node.name  # type: ignore[attr-defined]
        raise


def _call(function: Callable[..., Any], rest: tuple[Any, ...], *arrays: Any) -> Any:
    return function(*arrays, *rest)


def structured_launch(node: Node, index: int, signature: tuple[Any, ...]) -> Launch:
    """An error that it raises has `index` as its `node`."""
    if node.kind == T.CALL:
        run = functools.partial(_call, node.detail, signature[len(T.refs(node)) :])
        launch = Launch(run, run, "numpy" if node.device == CPU else "", "")
    else:
        launch = prepare(node.detail, node.device, signature, node.results, checks=node.can_fail)
    return launch.but(functools.partial(_naming, node, index, launch.run), launch.into) if node.can_fail else launch


def evaluate(node: Node, index: int, values: Any, numbers: Iterable[Any]) -> list[np.ndarray]:
    """A node's results, from `values` by their numbers and from as many of `numbers` as it needs."""
    plain, arrays = backend(node.device, 0), [seen(values, ref) for ref in T.refs(node)]
    if node.kind in (T.STRUCTURED, T.CALL):
        return [quietly().run(structured_launch(node, index, T.signature(node, values)).run, *arrays)]
    if node.kind == T.PATCH:
        made = laid_out(arrays[0], node.results[0])
        plain.copy(plain.look(made, node.shape, *node.detail), arrays[1])
        return [made]
    number, given = iter(numbers), iter(arrays)
    operands = [next(given) if x else next(number) for x in node.operands]
    kept = with_row_axes(node.results, node.shape, node.axes)
    launch = plain.prepare(node.detail, [*map(Layout.of, operands)], node.shape, node.axes, kept)
    results = quietly().run(launch.run, *operands)
    results = results if len(kept) > 1 else (results,)
    return [plain.look(x, *layout[:2]) for x, layout in zip(results, node.results, strict=True)]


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
        backend(device_of(kept := values[input]), 0).copy(kept, seen(values, T.whole(value, Layout.of(values[input]))))
        values[value] = values[input]
    return [seen(values, ref) for ref in tape.outputs]
