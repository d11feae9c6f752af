"""Run a backend's kernels on arrays, as the engine does on tensors."""

import numpy as np

from tensor_workbench import _primitives
from tensor_workbench_kernels import cpu, reference
from tensor_workbench_kernels.layout import Layout, row_shape
from tensor_workbench_kernels.numpy_target import quietly


def structured(backend, name, *args):
    signature = [Layout.of(x) if isinstance(x, np.ndarray) else x for x in args]
    (out,) = getattr(_primitives, name)._operator.layouts(*signature)
    planner = backend.kernels.get(name)
    launch = (planner and planner(out, *signature)) or reference.kernels[name](out, *signature)
    result = quietly().run(launch.run, *[x for x in args if isinstance(x, np.ndarray)])
    assert Layout.of(result) == out or not out.size
    return result


def prepare(program, operands, shape, axes=(), out=None):
    results = zip(program.outputs, program.per_row, out or [None] * len(program.outputs), strict=True)
    layouts = [
        Layout.dense(row_shape(shape, axes) if per_row else shape, node.dtype) if x is None else Layout.of(x)
        for node, per_row, x in results
    ]
    return cpu.prepare(program, [*map(Layout.of, operands)], shape, axes, layouts), layouts


def run(program, operands, shape, axes=(), out=None):
    launch, layouts = prepare(program, operands, shape, axes, out)
    given = out or [None] * len(layouts)
    results = [cpu.allocator(layout)() if x is None else x for x, layout in zip(given, layouts, strict=True)]
    quietly().run(launch.into, *operands, *results)
    return results
