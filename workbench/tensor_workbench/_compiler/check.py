"""`check=True`: run a segment operator by operator as well, and name the first one at which the two differ."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensor_workbench_kernels import numpy_target
from tensor_workbench_kernels.cpu import Layout

from . import tape as T
from .plan import Plan, look, run_structured
from .recorder import CompileError
from .tape import Node, Ref, Tape

# Fusion may change the order of a sum, and kernels have their own exp and log. By bytes per element.
_TOLERANCE = {2: 2e-2, 4: 2e-4, 8: 1e-9}


def _seen(values: Sequence[np.ndarray], ref: Ref) -> np.ndarray:
    return look(values[ref.value], *ref[1:])


def _laid_out(array: np.ndarray, layout: Layout) -> np.ndarray:
    span = sum((n - 1) * stride for n, stride in zip(*layout[:2], strict=True)) // layout.dtype.itemsize + 1
    made = look(np.zeros(span, layout.dtype), layout.shape, layout.strides, 0)
    made[...] = array
    return made


def _copies(arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
    return [_laid_out(array, Layout.of(array)) for array in arrays]


def interpret(nodes: Sequence[Node], arrays: Sequence[np.ndarray], numbers: Sequence[Any]) -> list[np.ndarray]:
    """Every value of a tape, each from NumPy or its primitive's own kernel."""
    inputs, number, values = iter(arrays), iter(numbers), list[np.ndarray]()
    for index, node in enumerate(nodes):
        if node.kind == T.INPUT:
            values.append(next(inputs))
        elif node.kind == T.STRUCTURED:
            values.append(run_structured(node, index, *[_seen(values, x) for x in node.operands if type(x) is Ref]))
        elif node.kind == T.PATCH:
            values.append(_laid_out(_seen(values, node.operands[0]), node.results[0]))
            look(values[-1], node.shape, *node.detail)[...] = _seen(values, node.operands[1])
        else:
            operands = [_seen(values, x) if x else next(number) for x in node.operands]
            results = numpy_target.run(node.detail, operands, node.shape, node.axes)
            values += [_laid_out(x.reshape(y.shape), y) for x, y in zip(results, node.results, strict=True)]
    return values


def _difference(found: np.ndarray, expected: np.ndarray) -> str:
    same = np.asarray(found == expected)
    if found.dtype.kind not in "biu":
        a, b = found.astype(np.float64), expected.astype(np.float64)
        scale = np.max(np.abs(b), where=np.isfinite(b), initial=1.0)
        same = np.isclose(a, b, 0, _TOLERANCE[found.itemsize] * scale, equal_nan=True)
    if same.all():
        return ""
    index = tuple(map(int, np.argwhere(~same)[0]))
    return f"at index {list(index)} it gives {found[index]} where eager gives {expected[index]}"


def run_checked(plan: Plan, tape: Tape, arrays: list[np.ndarray], numbers: list[Any]) -> Any:
    before = _copies(arrays)
    values = interpret(tape.nodes, before, numbers)
    outputs = plan.run(*arrays, *numbers)
    after = {id(old): new for old, new in zip(before, arrays, strict=True)}
    pairs = [(array, _seen(values, ref)) for array, ref in zip(outputs, tape.outputs, strict=True)]
    pairs += [
        (after[id(values[input])], _seen(values, T.whole(value, Layout.of(values[input]))))
        for input, value in tape.stores
    ]
    difference = next(filter(None, (_difference(*pair) for pair in pairs)), "")
    if not difference:
        return outputs
    results = [(index, node, layout) for index, node in enumerate(tape.nodes) for layout in node.results]
    for value, (index, node, layout) in enumerate(results):
        alone = Plan(Tape(tape.nodes, (T.whole(value, layout),), ()))
        if found := _difference(alone.run(*before, *numbers)[0], values[value]):
            error = CompileError(f"check=True: the first operator that differs from eager is {node.name}: {found}")
            error.node = index  # type: ignore[attr-defined]
            raise error
    kernels = ", ".join(kernel.name for kernel in plan.kernels)
    raise CompileError(f"check=True: no operator differs alone, but fused into {kernels}, {difference}")
