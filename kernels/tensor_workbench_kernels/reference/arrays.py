"""NumPy's arrays as a backend: views, copies and programs."""

from __future__ import annotations

import functools
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy import ndarray
from numpy.lib.stride_tricks import as_strided

from .. import numpy_target
from ..backend import Kernels, Launch, Refused, laid_out
from ..expr import Program
from ..layout import Ints, Layout, is_contiguous, is_dense, reach
from ..memory import address, allocator
from ..recurrence import recur

this: Any = sys.modules[__name__]
kernels = Kernels("numpy", lambda: this)
kernels.shared(recur)


def look(array: Any, shape: Ints, strides: Ints, offset: int = 0, dtype: Any = None) -> Any:
    memory, size = array, array.itemsize
    if array.flags.forc:
        pass
    elif type(base := array.base) is ndarray and base.flags.forc and array.flags.writeable:
        memory, offset = base, offset + address(array) - address(base)
    elif is_dense(array.shape, array.strides, size):
        memory = array.ravel("K")
    else:
        start, end = reach(array.shape, array.strides, size)
        lowest = array[tuple([slice(None, None, -1 if step < 0 else 1) for step in array.strides])]
        memory, offset = as_strided(lowest.view(f"V{size}"), (-((start - end) // size),), (size,)), offset - start
    view = ndarray(shape, dtype or array.dtype, memory, offset, strides)
    if dtype and view.itemsize > size and not view.flags.aligned:
        raise Refused(f"the tensor does not start at a multiple of the size of {dtype}; .clone() it first")
    return view


def copy(target: Any, source: Any) -> None:
    target[...] = source.copy() if np.may_share_memory(target, source) else source


def read(array: Any, why: str = "") -> Any:
    return array


def nonzero(array: Any) -> Any:
    if array.ndim == 1:
        return array.nonzero()[0].reshape(-1, 1)
    if not array.ndim:
        return np.empty((int(array != 0), 0), np.int64)
    places = array.nonzero()
    out = np.empty((len(places[0]), array.ndim), np.int64)
    out.T[...] = places
    return out


def _assign(source: Any, target: Any) -> None:
    target[...] = source


def _by_ufunc(program: Program, inputs: Sequence[Any], shape: Ints, out: Layout, source: Any) -> Launch | None:
    """One of NumPy's own functions, if that is all the program is."""
    (node, *others), arrays = program.outputs, [x for x in inputs if x]
    if others or [(x.op, x.value) for x in node.args] != [("operand", i) for i in range(len(inputs))]:
        return None
    if not (ufunc := numpy_target.ufunc(node)):
        return None
    # NumPy wants the output of these two by its keyword.
    into = ufunc if node.op not in ("maximum", "minimum") else lambda x, y, out: ufunc(x, y, out=out)
    launch = Launch.filling(into, [allocator(out)], "numpy", source)
    return launch.but(ufunc, into) if lays_out(arrays, out) else launch


def lays_out(operands: Sequence[Layout], out: Layout) -> bool:
    """Whether a ufunc that is left to make its result gives it this layout."""
    whole = [x for x in operands if x.shape == out.shape]
    if not (out.shape and whole):
        return False
    if out == Layout.dense(out.shape, out.dtype):
        return all(map(is_contiguous, operands))
    return 1 not in out.shape and all(x == out or not x.shape for x in operands)


def prepare(
    program: Program, inputs: Sequence[Layout | None], shape: Ints, axes: Ints, outputs: Sequence[Layout]
) -> Launch:
    source, count = functools.partial(numpy_target.source, program), len(inputs)
    if bare := _by_ufunc(program, inputs, shape, outputs[0], source):
        return bare
    if program.outputs[0].op == "operand" and len(program.outputs) == count == 1:
        whole = inputs[0] and outputs[0] == Layout.dense(inputs[0].shape, outputs[0].dtype) and inputs[0].shape
        launch = Launch.filling(_assign, [allocator(outputs[0])], "numpy", source)
        return launch.but(ndarray.copy, _assign) if whole else launch
    function, (out, *others) = numpy_target.function(program), outputs

    def into(*arrays: Any) -> None:
        values: Any = function(shape, axes, *arrays[:count])
        if others:  # A result that is an operand must be read before any is written.
            values = [x.copy() if not node.args else x for x, node in zip(values, program.outputs, strict=True)]
        for target, value in zip(arrays[count:], values, strict=True):
            target[...] = value

    def run(*operands: Any) -> Any:
        (value,) = function(shape, axes, *operands)
        if type(value) is not ndarray:
            value = np.asarray(value)
        return value if value.strides == out.strides and value.shape == out.shape else laid_out(this, value, out)

    if others or program.outputs[0].op == "operand":
        return Launch.filling(into, [*map(allocator, outputs)], "numpy", source)
    return Launch(run, into, "numpy", source)
