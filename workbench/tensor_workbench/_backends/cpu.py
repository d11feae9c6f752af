"""The CPU. Where no plan can serve, as under a transform, a small operator that is one ufunc goes straight to it.

It keeps only results that NumPy lays out as the formula's plan would.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from numpy import ndarray

from tensor_workbench_kernels import numpy_target
from tensor_workbench_kernels.layout import Layout
from tensor_workbench_kernels.numpy_target import quietly

from .._base import dtypes
from .._base.events import recorders
from .._core.tensor import Tensor, make
from .._dispatch.keys import CPU
from .._dispatch.operator import Kernel
from .._primitives.formula import POINTWISE, Formula
from . import jit
from .registrar import register

_new, _as_array = object.__new__, np.asarray


def _with_shortcut(op: Any, planned: Kernel) -> Kernel:
    if not isinstance(op, Formula):
        return planned
    ufunc = numpy_target.FUNCTIONS.get(op.name.removeprefix("prim."))
    if op.family == POINTWISE and isinstance(ufunc, np.ufunc) and not op.static:
        return _unary(op, ufunc, planned) if op.arity == 1 else _binary(ufunc, planned)
    return planned


def _unary(op: Formula, ufunc: np.ufunc, planned: Kernel) -> Kernel:
    @functools.cache
    def result(dtype: dtypes.dtype) -> dtypes.dtype | None:
        """None unless the ufunc is all that there is to do."""
        program, _, _, ((_, made), *_) = op.plan_for([Layout((), (), dtype._numpy)])
        return made if len(program.nodes) == 2 else None

    def kernel(x: Tensor) -> Tensor:
        a, dtype = x._data, result(x.dtype)
        if a.size >= jit.threshold or recorders or not (dtype and a.flags.c_contiguous):
            return planned(x)
        return make(_as_array(quietly().run(ufunc, a)), dtype, CPU)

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


register(CPU, _with_shortcut)
