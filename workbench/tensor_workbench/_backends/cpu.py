"""The CPU, on which the commonest small operators skip planning and make their tensor in place.

A call would cost a tenth of their time. They keep only results that NumPy lays out as the formula's
plan would.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy import ndarray

from tensor_workbench_kernels import numpy_target
from tensor_workbench_kernels.numpy_target import quietly

from .._base import dtypes
from .._base.events import recorders
from .._core.tensor import Tensor
from .._dispatch.keys import CPU
from .._dispatch.operator import Kernel
from .._primitives.formula import POINTWISE, Formula
from . import jit
from .registrar import register
from .seam import passes

_new, _as_array = object.__new__, np.asarray
_add_along: Any = np.add.reduce


def _with_shortcut(op: Any, planned: Kernel) -> Kernel:
    if not isinstance(op, Formula):
        return planned
    ufunc = numpy_target.FUNCTIONS.get(name := op.name.removeprefix("prim."))
    if op.family == POINTWISE and op.arity == 1 and not op.static:
        return _unary(op, ufunc if isinstance(ufunc, np.ufunc) else None, planned)
    if op.family == POINTWISE and isinstance(ufunc, np.ufunc):
        return _binary(ufunc, planned)
    return _sum(planned) if name == "sum" else planned


def _unary(op: Formula, ufunc: Any, planned: Kernel) -> Kernel:
    known: dict[dtypes.dtype, tuple[Any, dtypes.dtype, int]] = {}

    def learn(x: Tensor) -> tuple[Any, dtypes.dtype, int]:
        program, _, _, ((_, dtype), *others) = op.plan((x,))
        usable = not others and program.outputs[0].args and all(node.op != "position" for node in program.nodes)
        direct = ufunc if len(program.nodes) == 2 else None
        known[x.dtype] = direct or (usable and numpy_target.function(program)), dtype, passes(program)
        return known[x.dtype]

    def kernel(x: Tensor) -> Tensor:
        a = x._data
        function, dtype, count = known.get(x.dtype) or learn(x)
        if a.size * count >= jit.threshold or recorders or not (function and a.flags.c_contiguous):
            return planned(x)
        data = quietly().run(ufunc, a) if function is ufunc else quietly().run(function, (), (), a)[0]
        out = _new(Tensor)
        out._data, out.dtype, out._keys = data if type(data) is ndarray else _as_array(data), dtype, CPU
        out._edge = out._grad = out._storage = out._view = out._wrapped = None
        return out

    return kernel


def _binary(ufunc: np.ufunc, planned: Kernel) -> Kernel:
    def kernel(x: Any, y: Any) -> Tensor:
        if not isinstance(x, Tensor):
            a, b, dtype = x, y._data, y.dtype
            like = b
        elif not isinstance(y, Tensor):
            a, b, dtype = x._data, y, x.dtype
            like = a
        else:
            a, b, dtype = x._data, y._data, x.dtype
            like = a
            if b.shape != a.shape and b.ndim:
                return planned(x, y)
        if like.size >= jit.threshold or recorders or dtype.itemsize == 2:
            return planned(x, y)
        data = quietly().run(ufunc, a, b)
        if not like.flags.c_contiguous and (data.strides != like.strides or 1 in like.shape):
            return planned(x, y)
        out = _new(Tensor)
        out._data, out._keys = data if type(data) is ndarray else _as_array(data), CPU
        out.dtype = dtype if data.dtype is dtype._numpy else dtypes.BY_NUMPY[data.dtype]
        out._edge = out._grad = out._storage = out._view = out._wrapped = None
        return out

    return kernel


def _sum(planned: Kernel) -> Kernel:
    def kernel(x: Tensor, axes: tuple[int, ...], keepdim: bool) -> Tensor:
        a, dtype = x._data, x.dtype
        size = a.size
        if size >= jit.threshold or size > numpy_target.SHORT_SUM or recorders or dtype.itemsize < 4 or not size:
            return planned(x, axes, keepdim)
        out = _new(Tensor)
        out._data = _as_array(quietly().run(_add_along, a, axes, dtype._numpy, None, bool(keepdim)), None, "C")
        out.dtype, out._keys = dtype, CPU
        out._edge = out._grad = out._storage = out._view = out._wrapped = None
        return out

    return kernel


register(CPU, _with_shortcut)
