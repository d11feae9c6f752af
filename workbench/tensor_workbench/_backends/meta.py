"""The Meta device: each primitive's shape rule is its kernel."""

from __future__ import annotations

from typing import Any

from .. import _primitives as P
from .._base import dtypes
from .._base.errors import DeviceError
from .._core.layout import MetaArray
from .._core.primitive import Primitive, Structured
from .._core.tensor import Tensor, make
from .._dispatch import keys as K
from .._dispatch.operator import Kernel, register_fallback
from .._primitives.formula import Formula
from .._primitives.linear import primitive_of
from .._primitives.views import View


def require_one_device(args: tuple[Any, ...], key: int) -> None:
    """A 0-d tensor on the CPU counts as a number, which any device accepts."""
    tensors = [x for x in args if isinstance(x, Tensor) and (x.ndim or not x._keys & K.CPU)]
    for x in tensors:
        if not x._keys & key:
            raise DeviceError(f"the tensors are on {K.NAMES[key].lower()} and {x.device}; move one with .to(device)")


def _results(op: Any, args: tuple[Any, ...]) -> Any:
    layouts = op.layouts(*op.signature(args))
    made = [make(MetaArray(shape, dtype, strides), dtypes.BY_NUMPY[dtype], K.META) for shape, strides, dtype in layouts]
    return made[0] if len(made) == 1 else tuple(made)


def shape_rule(op: Primitive, below: Kernel) -> Kernel:
    def kernel(*args: Any) -> Any:
        if isinstance(op, View):
            layout = op.relayout(*args)
            return make(layout, dtypes.BY_NUMPY[layout.dtype], K.META)
        require_one_device(args, K.META)
        return _results(op, args) if isinstance(op, (Formula, Structured)) else op.infer(*args)

    return kernel


def transfer(x: Tensor, source: Any, device: Any) -> Tensor:
    if device._keys != K.META:
        P.read(x)
    return _results(primitive_of(P.transfer), (x, source, device))


register_fallback(K.META, shape_rule, "the primitive's shape rule", lambda op: isinstance(op, Primitive))
primitive_of(P.transfer).register(K.META, transfer)
