"""The matrix product."""

from __future__ import annotations

import math

from .._base import dtypes
from .._base.errors import DTypeError, ShapeError
from .._core.layout import Ints, broadcast
from .._core.primitive import Spec
from .._core.tensor import Tensor
from . import batching
from .linear import bilinear, composed, declare, primitive_of
from .views import permute, view


@declare(flops=lambda out, a, b: 2 * out.size * a.shape[-1])
def matmul(a: Tensor, b: Tensor) -> Spec:
    """Matrices in the last two axes. The others broadcast."""
    left, right = a._data.shape, b._data.shape
    if left[-1] != right[-2]:
        raise ShapeError(
            f"shapes {list(left)} and {list(right)} cannot be multiplied: "
            f"the first has {left[-1]} columns and the second has {right[-2]} rows"
        )
    if a.dtype is not b.dtype:
        raise DTypeError(f"both operands must have one dtype, not {a.dtype} and {b.dtype}; convert one with .to()")
    return (*broadcast(left[:-2], right[:-2]), left[-2], right[-1]), a.dtype


def folded_matmul(a: Tensor, b: Tensor) -> Tensor:
    """A batch axis that only one operand has joins its rows or columns, so that many small products become one."""
    left, right = a._data.shape, b._data.shape
    if left[:-2] == right[:-2]:
        return matmul(a, b)
    shape = primitive_of(matmul).infer(a, b)[0]
    if math.prod(right[:-2]) == 1:
        b = b.reshape(right[-2:]) if right[:-2] else b
        return view(matmul(a.reshape(math.prod(left[:-1]), left[-1]), b), shape)
    n = len(shape) - 2
    left, right = (1,) * (n + 2 - len(left)) + left, (1,) * (n + 2 - len(right)) + right
    shared = [i for i in range(n) if left[i] == right[i]]
    rows = [i for i in range(n) if left[i] != right[i] and right[i] == 1]
    columns = [i for i in range(n) if left[i] != right[i] and left[i] == 1]
    batch, height, width = ([shape[i] for i in axes] for axes in (shared, [*rows, n], [*columns, n + 1]))
    a = a.view(left).permute(*shared, *columns, *rows, n, n + 1).reshape(*batch, math.prod(height), left[-1])
    b = b.view(right).permute(*shared, *rows, *columns, n + 1, n).reshape(*batch, math.prod(width), left[-1])
    order = [*shared, *rows, n, *columns, n + 1]
    return matmul(a, b.mT).view(*batch, *height, *width).permute([order.index(i) for i in range(n + 2)])


def fold_into_matmul(batch: Ints, batched: tuple[bool, ...], a: Tensor, b: Tensor) -> Tensor:
    return folded_matmul(*batching.align(len(batch), batched, (a, b)))


def _transposed(x: Tensor) -> Tensor:
    return permute(x, (-1, -2))


def _right_gradient(g: Tensor, a: Tensor, b_strides: Ints) -> Tensor:
    # Lay the gradient out as `b` is, so that a weight used as `w.T` gets a contiguous one.
    if b_strides[-2] < b_strides[-1]:
        return _transposed(matmul(_transposed(g), a))
    return matmul(_transposed(a), g)


@declare()
def wide_matmul(a: Tensor, b: Tensor) -> Spec:
    """`matmul` of half precision, not yet rounded. The backward pass keeps the operands as they are."""
    return primitive_of(matmul).infer(a, b)[0], dtypes.for_computing(a.dtype)


def _in_float32(a: Tensor, b: Tensor) -> Tensor:
    primitive_of(wide_matmul).infer(a, b)
    return folded_matmul(a.detach().float(), b.detach().float())


primitive_of(matmul).batch = fold_into_matmul
bilinear(matmul, a=lambda g, b: matmul(g, _transposed(b)), b=_right_gradient)


composed(wide_matmul, _in_float32)
primitive_of(wide_matmul).batch = batching.broadcasting(wide_matmul)
bilinear(
    wide_matmul,
    a=lambda g, b: matmul(g.to(b.dtype), _transposed(b)),
    b=lambda g, a, b_strides: _right_gradient(g.to(a.dtype), a, b_strides),
)
