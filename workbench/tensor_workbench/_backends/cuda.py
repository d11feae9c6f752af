"""The CUDA device's kernels. This module is imported when the device is first asked for."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensor_workbench_kernels.cuda import checks, runtime
from tensor_workbench_kernels.numpy_target import quietly

from .. import _primitives as P
from .._base import dtypes, errors
from .._core.layout import MetaArray
from .._core.tensor import Tensor, alias, make
from .._dispatch.keys import CUDA, FOLLOW, META, RECORD, STALE_VIEW, WRAPPERS
from .._dispatch.operator import Kernel, register_fallback
from .._primitives.formula import FACTORY
from .._primitives.linear import primitive_of
from . import cuda_trace, meta
from .registrar import register
from .seam import in_our_words, prepare


def _on_one_device(op: Any, kernel: Kernel) -> Kernel:
    def checked(*args: Any) -> Any:
        if getattr(op, "family", None) == FACTORY and not args[-1]._keys & CUDA:
            raise errors.DeviceError(f"the value is on cuda and the result on {args[-1]}; move it with .to(device)")
        for target in args[:1] if op.call is P.store else args[1] if op.call is P.store_results else ():
            if not target._keys & CUDA:
                raise errors.DeviceError(f"the tensors are on {target.device} and cuda; move one with .to(device)")
        for x in args:
            if isinstance(x, Tensor) and type(x._data) in (np.ndarray, MetaArray):
                meta.require_one_device(args, CUDA)
        return quietly().run(kernel, *args)

    return in_our_words(checked)


def decomposed(op: Any, below: Kernel) -> Kernel:
    """For a primitive with a fused kernel only on the CPU. Autograd has seen it whole, so must not see its parts."""
    return lambda *args: op.decomposition(*[alias(x) if isinstance(x, Tensor) else x for x in args])


def transfer(x: Tensor, source: Any, device: Any) -> Tensor:
    if (x._keys | device._keys) & META:
        return meta.transfer(x, source, device)
    op: Any = primitive_of(P.transfer)
    moved = prepare(op, CUDA, op.signature((x, source, device))).run(x._data)
    return make(moved, x.dtype, device._keys)


settle = in_our_words(checks.settle)


def is_emulated() -> bool:
    return runtime.driver().emulated


def array_of(x: Tensor) -> Any:
    """A tensor's memory, once anything that was put off has been computed."""
    if x._keys & (RECORD | FOLLOW | WRAPPERS | STALE_VIEW):
        P.read(x)
    return x._data


def _require_hardware() -> None:
    if is_emulated():
        raise errors.UnsupportedError("the emulator's memory cannot be shared with another library; use .cpu()")


def exported(x: Tensor) -> Any:
    """A CuPy array over the tensor's memory."""
    _require_hardware()
    array = array_of(x)
    settle()
    return runtime.driver().view(array)


@in_our_words
def imported(foreign: Any) -> Tensor:
    _require_hardware()
    array = runtime.driver().adopt(foreign)
    return make(array, dtypes.from_numpy(array.dtype), CUDA)


register_fallback(CUDA, decomposed, "composed of other primitives", lambda op: bool(getattr(op, "decomposition", None)))
register(CUDA, _on_one_device)
primitive_of(P.transfer).register(CUDA, transfer)
cuda_trace.install()
