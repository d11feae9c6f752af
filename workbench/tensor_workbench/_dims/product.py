"""A product of tensors with dims waits to see whether a sum follows, for the two together are a matrix product.

Until then the result is marked as a stale view is, so that any other use computes it first.
"""

from __future__ import annotations

import math
import weakref
from typing import Any

from .._base import events
from .._base.dtypes import BOOLEAN
from .._core.layout import MetaArray, axes_of, broadcast
from .._core.tensor import Tensor, become, fresh, make, storage_of
from .._dispatch import local
from .._dispatch.keys import BACKENDS, DIMS, STALE_VIEW
from .._dispatch.operator import Kernel, Operator, operators
from .._ops.products import contract_all
from .._transforms.report import reported
from .batching import accept_dims, flat_axes
from .bound import dims_of, parts, permuted, union, with_dims
from .dim import Dim

_MOST_FACTORS = 8


class Product:
    """The factors of a delayed result. Calling it computes that result."""

    def __init__(self, factors: list[Any]) -> None:
        self.factors = factors
        self.record_from = local.get().record_from

    def __call__(self, result: Tensor) -> None:
        def multiply() -> Tensor:
            product = self.factors[0]
            for factor in self.factors[1:]:
                product = _multiply(product, factor)
            return product

        become(result, local.run(local.get().but(record_from=self.record_from), multiply))
        del result._delayed


_multiply = operators["mul"].latest("CompositeImplicitAutograd").function  # type: ignore[union-attr]


def _factors(x: Any) -> list[Any]:
    product = getattr(x, "_delayed", None)
    return product.factors if product and product.record_from == local.get().record_from else [x]


def _size(x: Tensor) -> int:
    return x.numel() * math.prod(dim.size for dim in dims_of(x))


def _delayed(x: Any, y: Any) -> Tensor | None:
    """The delayed product, if computing it would take more memory than its factors do."""
    factors = _factors(x) + _factors(y)
    tensors = [f for f in factors if isinstance(f, Tensor)]
    if len(tensors) < 2 or len(factors) > _MOST_FACTORS:
        return None
    dtype, dims = tensors[0].dtype, union(tensors)
    numbers = (int, float) if dtype.is_floating_point else (int,)
    if dtype._category == BOOLEAN or not all(
        f.dtype is dtype if isinstance(f, Tensor) else type(f) in numbers for f in factors
    ):
        return None
    shape = broadcast(*[f._data.shape for f in tensors])
    if math.prod(shape) * math.prod(dim.size for dim in dims) <= max(map(_size, tensors)):
        return None
    result = make(MetaArray(shape, dtype._numpy), dtype, tensors[0]._keys & BACKENDS | DIMS | STALE_VIEW)
    result._wrapped = (None, None, dims)
    result._delayed = Product(sorted(factors, key=lambda f: not isinstance(f, Tensor)))
    for layer in tensors:
        while layer is not None:
            storage = storage_of(fresh(layer))
            storage.readers = storage.readers or weakref.WeakValueDictionary()
            storage.readers[id(result)] = result
            layer = layer._wrapped and layer._wrapped[1]
    return result


def _may_delay(x: Any, y: Any) -> bool:
    if getattr(x, "_delayed", None) or getattr(y, "_delayed", None):
        return True
    return isinstance(x, Tensor) and isinstance(y, Tensor) and (x._keys | y._keys) & DIMS != 0


def delay_product(op: Operator, below: Kernel) -> Kernel:
    at_once = accept_dims(op, _multiply)

    def kernel(x: Any, y: Any) -> Tensor:
        result = _delayed(x, y) if _may_delay(x, y) else None
        return at_once(x, y) if result is None else result

    return kernel


def scale_product(op: Operator, below: Kernel) -> Kernel:
    def kernel(x: Any, y: Any, *, rounding_mode: Any) -> Tensor:
        if (
            getattr(x, "_delayed", None)
            and x.is_floating_point()
            and type(y) in (int, float)
            and y
            and not rounding_mode
        ):
            return x * (1 / y)
        _compute(x, y)
        return op.call(x, y, rounding_mode=rounding_mode)

    return kernel


def _compute(*values: Any) -> None:
    for x in values:
        if isinstance(x, Tensor):
            fresh(x)


def _contracted(x: Tensor, summed: set[Any], mean: bool) -> Tensor:
    factors = x._delayed.factors
    sizes: dict[Any, int] = {dim._number: dim.size for dim in dims_of(x)} | dict(enumerate(x.shape, -x.ndim))
    operands = []
    for factor in factors:
        if isinstance(factor, Tensor):
            positional, dims = parts(factor)
            operands.append((positional, [*[dim._number for dim in dims], *range(-factor.ndim, 0)]))
    out = contract_all(operands, [label for label in sizes if label not in summed], sizes)
    scale = math.prod(f for f in factors if not isinstance(f, Tensor))
    out = out if scale == 1 else out * scale
    out = out / math.prod(sizes[label] for label in summed) if mean else out
    kept = [dim for dim in dims_of(x) if dim._number not in summed]
    # Dims have no order, so take the one in memory: what follows then reads and writes straight through.
    order = sorted(range(len(kept)), key=lambda axis: -out._data.strides[axis])
    return with_dims(permuted(out, order), tuple(kept[axis] for axis in order))


def contract_product(op: Operator, below: Kernel) -> Kernel:
    def kernel(x: Tensor, dim: Any, keepdim: bool, *, dtype: Any) -> Tensor:
        axes = [] if dim is None else flat_axes(dim)
        named, positions = [a for a in axes if type(a) is Dim], [a for a in axes if type(a) is not Dim]
        exact = isinstance(x, Tensor) and (x.is_floating_point() or (op.name == "sum" and x.element_size() == 8))
        if not exact or _factors(x)[0] is x or keepdim or dtype or not set(named) <= set(dims_of(x)):
            _compute(x)
            return op.call(x, dim, keepdim, dtype=dtype)
        summed = {d._number for d in named} | set(axes_of(positions, x.ndim) if positions or not named else ())
        if not events.recorders:
            return _contracted(x, summed, op.name == "mean")
        inputs = [(f"factor {i}", f) for i, f in enumerate(x._delayed.factors)]
        contracted = [d._axis()["id"] for d in named]
        return reported(
            f"mul, {op.name}",
            "one matrix product",
            inputs,
            lambda: _contracted(x, summed, op.name == "mean"),
            contracted=contracted,
        )

    return kernel


for _key in (DIMS, STALE_VIEW):
    operators["mul"].register(_key, delay_product, layer=True, reason="waits to see whether a sum follows")
operators["div"].register(STALE_VIEW, scale_product, layer=True, reason="a delayed product stays delayed")
for _name in ("sum", "mean"):
    operators[_name].register(STALE_VIEW, contract_product, layer=True, reason="a delayed product becomes a matmul")
