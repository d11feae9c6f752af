"""`check=True`: run a segment operator by operator as well, and name the first one at which the two differ."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensor_workbench_kernels.layout import Layout

from ..._backends import backend, device_of
from .. import tape as T
from ..errors import CompileError
from ..tape import Tape
from .interpreter import interpret, laid_out, seen
from .plans import Plan

# Fusion may change the order of a sum, and kernels have their own exp and log. By bytes per element.
_TOLERANCE = {2: 2e-2, 4: 2e-4, 8: 1e-9}


def _difference(found: np.ndarray, expected: np.ndarray) -> str:
    found, expected = (backend(device_of(x)).read(x) for x in (found, expected))
    same = np.asarray(found == expected)
    if found.dtype.kind not in "biu":
        a, b = found.astype(np.complex128), expected.astype(np.complex128)
        scale = np.max(np.abs(b), where=np.isfinite(b), initial=1.0)
        same = np.isclose(a, b, 0, _TOLERANCE[found.real.itemsize] * scale, equal_nan=True)
    if same.all():
        return ""
    index = tuple(map(int, np.argwhere(~same)[0]))
    return f"at index {list(index)} it gives {found[index]} where eager gives {expected[index]}"


def run_checked(plan: Plan, tape: Tape, arrays: list[np.ndarray], numbers: list[Any]) -> Any:
    before = [laid_out(array, Layout.of(array)) for array in arrays]
    values = interpret(tape, before, numbers)
    outputs = plan(*arrays, *numbers)
    after = {id(old): new for old, new in zip(before, arrays, strict=True)}
    pairs = [(array, seen(values, ref)) for array, ref in zip(outputs, tape.outputs, strict=True)]
    pairs += [
        (after[id(values[input])], seen(values, T.whole(value, Layout.of(values[input]))))
        for input, value in tape.stores
    ]
    difference = next(filter(None, (_difference(*pair) for pair in pairs)), "")
    if not difference:
        return outputs
    results = [(index, node, layout) for index, node in enumerate(tape.nodes) for layout in node.results]
    for value, (index, node, layout) in enumerate(results):
        alone = Plan(Tape(tape.nodes, (T.whole(value, layout),), ()))
        if found := _difference(alone(*before, *numbers)[0], values[value]):
            error = CompileError(f"check=True: the first operator that differs from eager is {node.name}: {found}")
            error.node = index  # type: ignore[attr-defined]
            raise error
    kernels = ", ".join(kernel.name for kernel in plan.kernels)
    raise CompileError(f"check=True: no operator differs alone, but fused into {kernels}, {difference}")
