"""The Meta device: each primitive's shape rule is its kernel."""

from __future__ import annotations

from typing import Any

from .. import _primitives as P
from .._base import dtypes
from .._base.errors import DeviceError
from .._core.layout import MetaArray
from .._core.primitive import Primitive, Spec
from .._core.tensor import Tensor, make
from .._dispatch import keys as K
from .._dispatch.operator import Kernel, register_fallback
from .._primitives.linear import primitive_of
from .._primitives.views import View


def require_one_device(args: tuple[Any, ...], key: int) -> None:
    """A 0-d tensor on the CPU counts as a number, which any device accepts."""
    tensors = [x for x in args if isinstance(x, Tensor) and (x.ndim or not x._keys & K.CPU)]
    for x in tensors:
        if not x._keys & key:
            raise DeviceError(f"the tensors are on {K.NAMES[key].lower()} and {x.device}; move one with .to(device)")


def _empty(spec: Spec) -> Tensor:
    return make(MetaArray(spec[0], spec[1]._numpy), spec[1], K.META)


def shape_rule(op: Primitive, below: Kernel) -> Kernel:
    def kernel(*args: Any) -> Any:
        if isinstance(op, View):
            layout = op.relayout(*args)
            return make(layout, dtypes.BY_NUMPY[layout.dtype], K.META)
        require_one_device(args, K.META)
        spec = op.infer(*args)
        return spec and (tuple(map(_empty, spec)) if isinstance(spec, list) else _empty(spec))

    return kernel


def transfer(x: Tensor, source: Any, device: Any) -> Tensor:
    if device._keys != K.META:
        P.read(x)
    return _empty((x._data.shape, x.dtype))


register_fallback(K.META, shape_rule, "the primitive's shape rule", lambda op: isinstance(op, Primitive))
primitive_of(P.transfer).register(K.META, transfer)
