"""Matrix products and contractions."""

from __future__ import annotations

import functools
import math
import string
from collections.abc import Hashable, Sequence
from typing import Any

from .. import _primitives as P
from .._base import dtypes
from .._base.errors import ArgumentError, DTypeError, ShapeError
from .._core.layout import Ints, as_int, each_axis
from .._core.methods import expose
from .._core.tensor import Axis, DType, Number, Tensor, Tensors
from .joining import stack
from .promotion import as_number, cast, common_dtype, rounded_once
from .reductions import accumulated
from .registry import declare, function, operator, synonym, updating
from .views import tensor_list

Labels = list[Any]


def require_ranks(**expected: tuple[Tensor, int]) -> None:
    for name, (x, rank) in expected.items():
        if x.ndim != rank:
            raise ShapeError(f"{name} must have {rank} dim(s), not shape {list(x.shape)}; matmul takes any rank")


@declare(symbol="matmul")
def matmul(input: Tensor, other: Tensor) -> Tensor:
    """The matrix product. A vector counts as a row on the left and a column on the right; leading axes broadcast."""
    left, right = input._data.ndim, other._data.ndim
    if left > 1 and right > 1:
        return P.folded_matmul(input, other)
    if not (left and right):
        raise ShapeError("both operands need at least one dim; use * for a 0-d tensor")
    out = P.folded_matmul(input if left > 1 else input.unsqueeze(0), other if right > 1 else other.unsqueeze(1))
    return out.squeeze((-2,) * (left == 1) + (-1,) * (right == 1))


expose("__rmatmul__", lambda self, other: matmul(other, self))


@operator
def mm(input: Tensor, mat2: Tensor) -> Tensor:
    """The product of two matrices."""
    require_ranks(input=(input, 2), mat2=(mat2, 2))
    return P.matmul(input, mat2)


def _batches(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    require_ranks(batch1=(a, 3), batch2=(b, 3))
    if a.shape[0] != b.shape[0]:
        raise ShapeError(f"shapes {list(a.shape)} and {list(b.shape)} differ in batch size; matmul broadcasts")
    return a, b


@operator
def bmm(input: Tensor, mat2: Tensor) -> Tensor:
    """The products of two equally long batches of matrices."""
    return P.matmul(*_batches(input, mat2))


@operator
def mv(input: Tensor, vec: Tensor) -> Tensor:
    """The product of a matrix and a vector."""
    require_ranks(input=(input, 2), vec=(vec, 1))
    return matmul(input, vec)


@operator
def dot(input: Tensor, tensor: Tensor) -> Tensor:
    """The inner product of two vectors."""
    require_ranks(input=(input, 1), tensor=(tensor, 1))
    return matmul(input, tensor)


@operator
def outer(input: Tensor, vec2: Tensor) -> Tensor:
    """The outer product of two vectors."""
    require_ranks(input=(input, 1), vec2=(vec2, 1))
    return input.unsqueeze(1) * vec2


ger = synonym("ger", outer)


def unrounded_matmul(a: Tensor, b: Tensor) -> Tensor:
    """A product of matrices, left in float32 if they are in half precision, since more is to be added to it."""
    return P.matmul(a, b) if dtypes.for_computing(a.dtype) is a.dtype else P.wide_matmul(a, b)


def add_product(input: Tensor, product: Tensor, beta: Number, alpha: Number, dtype: DType) -> Tensor:
    """`beta * input + alpha * product`, rounded to `dtype`. With `beta=0`, a NaN in `input` does not spread."""
    if dtypes.promote_types(dtype, input.dtype) is not dtype:
        raise DTypeError(f"a tensor of {input.dtype} cannot be added to a product of {dtype}; convert it with .to()")
    if input.shape != product.shape[product.ndim - input.ndim :]:  # Otherwise the sum broadcasts it.
        input = input.expand(product.shape)
    product = product if alpha == 1 else product * as_number(alpha, product.dtype)
    total = product if beta == 0 else product.add(input, alpha=1 if beta == 1 else as_number(beta, product.dtype))
    return cast(total, dtype)


@updating
def addmm(input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: Number = 1, alpha: Number = 1) -> Tensor:
    """`beta * input + alpha * (mat1 @ mat2)`."""
    require_ranks(mat1=(mat1, 2), mat2=(mat2, 2))
    return add_product(input, unrounded_matmul(mat1, mat2), beta, alpha, mat1.dtype)


def _arranged(x: Tensor, labels: Labels, *groups: Labels) -> Tensor:
    order = [labels.index(label) for group in groups for label in group]
    return x if order == sorted(order) else x.permute(order)


def _summed(x: Tensor, labels: Labels, keep: Any) -> tuple[Tensor, Labels]:
    axes = [axis for axis, label in enumerate(labels) if label not in keep]
    return x.sum(axes, dtype=x.dtype) if axes else x, [label for label in labels if label in keep]


def contract(a: Tensor, left: Labels, b: Tensor, right: Labels, keep: set[Hashable]) -> tuple[Tensor, Labels]:
    """Multiply two tensors with labelled axes and sum over the labels not in `keep`, as one matrix product."""
    a, left = _summed(a, left, keep | set(right))
    b, right = _summed(b, right, keep | set(left))
    size = dict(zip(left, a.shape, strict=True)) | dict(zip(right, b.shape, strict=True))
    batch = [label for label in left if label in right and label in keep]
    inner = [label for label in left if label not in keep]
    rows, columns = [label for label in left if label not in right], [label for label in right if label not in left]
    leading = [size[label] for label in batch]
    m, k, n = (math.prod(size[label] for label in group) for group in (rows, inner, columns))
    a = _arranged(a, left, batch, rows, inner).reshape(*leading, m, k)
    b = _arranged(b, right, batch, columns, inner).reshape(*leading, n, k).mT
    labels = batch + rows + columns
    return (P.mul(a, b) if k == 1 else P.matmul(a, b)).reshape([size[label] for label in labels]), labels


@functools.lru_cache(maxsize=256)
def _parse(equation: str, shapes: tuple[Ints, ...]) -> tuple[list[Labels], Labels, dict[Any, int]]:
    """Each operand's labels, the result's, and every label's size. The axes of `...` are labelled -1, -2 and so on."""
    inputs, arrow, output = equation.replace(" ", "").partition("->")

    def labels_of(term: str, broadcast: int) -> Labels:
        before, dots, after = term.partition("...")
        if set(before + after) - set(string.ascii_letters):
            raise ArgumentError(f"{term!r} in {equation!r} may hold only letters and one '...'")
        return [*before, *(range(-broadcast, 0) if dots else ()), *after]

    if inputs.count(",") + 1 != len(shapes):
        raise ArgumentError(f"{equation!r} names {inputs.count(',') + 1} operands, but {len(shapes)} were given")
    terms = [labels_of(term, len(shape) + 3 - len(term)) for term, shape in zip(inputs.split(","), shapes, strict=True)]
    sizes: dict[Any, int] = {}
    for term, shape in zip(terms, shapes, strict=True):
        if len(term) != len(shape):
            raise ShapeError(f"{equation!r} gives {len(term)} subscripts to an operand of shape {list(shape)}")
        for label, size in zip(term, shape, strict=True):
            if sizes.get(label, 1) == 1:
                sizes[label] = size
            elif size not in (1, sizes[label]) or shape[term.index(label)] != size:
                name = repr(label) if isinstance(label, str) else "'...'"
                listed = " and ".join(str(list(shape)) for shape in shapes)
                raise ShapeError(f"in {equation!r} on shapes {listed}, {name} is both {sizes[label]} and {size}")
    if not arrow:
        output = "..." + "".join(sorted(label for label in string.ascii_letters if inputs.count(label) == 1))
    result = labels_of(output, sum(isinstance(label, int) for label in sizes))
    if len(set(result)) != len(result) or not set(result) <= set(sizes):
        raise ArgumentError(f"each subscript after '->' in {equation!r} must appear once there, and in an operand")
    return terms, result, sizes


@functools.lru_cache(maxsize=256)
def _contraction_order(terms: tuple[tuple[Any, ...], ...], result: tuple[Any, ...], sizes: Any) -> Sequence[Any]:
    if len(terms) < 3:
        return [tuple(range(len(terms)))]
    import opt_einsum

    size = {label: max(n, 1) for label, n in sizes}
    return opt_einsum.paths.auto([frozenset(term) for term in terms], frozenset(result), size)


def _distinct(x: Tensor, labels: Labels, sizes: dict[Any, int]) -> tuple[Tensor, Labels]:
    """Drop the axes that broadcast, and take the diagonal of those that repeat."""
    kept = [axis for axis, label in enumerate(labels) if x.shape[axis] == sizes[label]]
    if len(kept) < len(labels):
        x, labels = x.view([x.shape[axis] for axis in kept]), [labels[axis] for axis in kept]
    for label in set(labels):
        while labels.count(label) > 1:
            pair = [axis for axis, other in enumerate(labels) if other == label][:2]
            x, labels = x.diagonal(0, *pair), [other for axis, other in enumerate(labels) if axis not in pair] + [label]
    return x, labels


def contract_all(operands: list[tuple[Tensor, Labels]], result: Labels, sizes: dict[Any, int]) -> Tensor:
    """Multiply labelled tensors and sum over the labels not in `result`, two at a time in a cheap order."""
    operands = [_distinct(x, term, sizes) for x, term in operands]
    for step in _contraction_order(tuple(tuple(term) for _, term in operands), tuple(result), tuple(sizes.items())):
        chosen = [operands.pop(number) for number in sorted(step, reverse=True)]
        while len(chosen) > 1:
            first, second = chosen.pop(), chosen.pop()
            keep = set(result).union(*[term for _, term in operands + chosen])
            chosen.append(contract(*first, *second, keep))
        operands += chosen
    x, labels = operands[0]
    x, labels = _summed(accumulated(x, None) if len(labels) > len(result) else x, labels, result)
    return x.permute([labels.index(label) for label in result])


def _from_sublists(args: tuple[Any, ...]) -> tuple[str, Any]:
    terms = [
        "".join("..." if i is ... else sorted(string.ascii_letters)[i] for i in term)
        for term in args[1::2] + args[len(args) // 2 * 2 :]
    ]
    count = len(args) // 2
    return "->".join([",".join(terms[:count]), *terms[count:]]), args[: 2 * count : 2]


@function
def einsum(*args: Tensors | Any) -> Tensor:
    """Sum products of tensors as an equation such as `"ij,jk->ik"` says, in the cheapest order found."""
    if len(args) < 2:
        raise ArgumentError("give an equation and at least one operand")
    equation, given = (args[0], args[1:]) if isinstance(args[0], str) else _from_sublists(args)
    tensors = tensor_list(given[0] if len(given) == 1 and isinstance(given[0], (tuple, list)) else given)
    terms, result, sizes = _parse(equation, tuple(x._data.shape for x in tensors))
    dtype: dtypes.dtype = common_dtype(tensors)
    in_steps = len(tensors) > 2 or (len(tensors) == 2 and not set(terms[0]) ^ set(terms[1]) <= set(result))
    wide = dtypes.for_computing(dtype) if in_steps else dtype
    out = contract_all([(cast(x, wide), term) for x, term in zip(tensors, terms, strict=True)], result, sizes)
    return out if wide is dtype else cast(out, dtype)


@updating
def baddbmm(input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: Number = 1, alpha: Number = 1) -> Tensor:
    """`beta * input + alpha * bmm(batch1, batch2)`."""
    return add_product(input, unrounded_matmul(*_batches(batch1, batch2)), beta, alpha, batch1.dtype)


@updating
def addbmm(input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: Number = 1, alpha: Number = 1) -> Tensor:
    """`beta * input + alpha * bmm(batch1, batch2).sum(0)`."""
    products = unrounded_matmul(*_batches(batch1, batch2))
    return add_product(input, products.sum(0, dtype=products.dtype), beta, alpha, batch1.dtype)


@updating
def addmv(input: Tensor, mat: Tensor, vec: Tensor, *, beta: Number = 1, alpha: Number = 1) -> Tensor:
    """`beta * input + alpha * (mat @ vec)`."""
    require_ranks(mat=(mat, 2), vec=(vec, 1))
    return add_product(input, unrounded_matmul(mat, vec.unsqueeze(1)).squeeze(1), beta, alpha, mat.dtype)


@updating
@rounded_once
def addr(input: Tensor, vec1: Tensor, vec2: Tensor, *, beta: Number = 1, alpha: Number = 1) -> Tensor:
    """`beta * input + alpha * outer(vec1, vec2)`."""
    return add_product(input, outer(vec1, vec2), beta, alpha, common_dtype([input, vec1, vec2]))


@operator
def vdot(input: Tensor, other: Tensor) -> Tensor:
    """`dot`, with the first vector conjugated."""
    return dot(input.conj(), other)


@operator
def trace(input: Tensor) -> Tensor:
    """The sum of a matrix's diagonal."""
    require_ranks(input=(input, 2))
    return input.diagonal().sum()


@function
def tensordot(a: Tensor, b: Tensor, dims: Any = 2) -> Tensor:
    """Sum products over the last `dims` axes of `a` and the first of `b`, or over two lists of axes."""
    dims = dims.tolist() if isinstance(dims, Tensor) else dims
    if not isinstance(dims, (tuple, list)):
        if not 0 <= as_int(dims, "dims") <= min(a.ndim, b.ndim):
            raise ArgumentError(f"dims={dims} is out of range for shapes {list(a.shape)} and {list(b.shape)}")
        dims = list(range(-dims, 0)), list(range(dims))
    first, second = each_axis(dims[0], a.ndim), each_axis(dims[1], b.ndim)
    if len(first) != len(second):
        raise ArgumentError(f"the two lists of dims must be equally long, not {dims[0]} and {dims[1]}")
    left, right = list(range(a.ndim)), list(range(a.ndim, a.ndim + b.ndim))
    for i, j in zip(first, second, strict=True):
        if a.shape[i] == b.shape[j]:
            right[j] = left[i]
        elif 1 not in (a.shape[i], b.shape[j]):
            raise ShapeError(f"a dim of size {a.shape[i]} cannot be summed against one of size {b.shape[j]}")
    keep = set[Hashable]((*left, *right)) - {*[left[i] for i in first], *[right[j] for j in second]}
    dtype = common_dtype([a, b])
    return contract(cast(a, dtype), left, cast(b, dtype), right, keep)[0]


@operator
def inner(input: Tensor, other: Tensor) -> Tensor:
    """Sum products over the last axis of each."""
    if not (input.ndim and other.ndim):
        return input * other
    if input.shape[-1] != other.shape[-1]:
        raise ShapeError(f"shapes {list(input.shape)} and {list(other.shape)} must end in the same size")
    return tensordot(input, other, ([-1], [-1]))


@operator
def kron(input: Tensor, other: Tensor) -> Tensor:
    """The Kronecker product: a block of `other` for each element of `input`."""
    rank = max(input.ndim, other.ndim)
    left, right = ((1,) * (rank - x.ndim) + x._data.shape for x in (input, other))
    blocks = input.reshape([n for size in left for n in (size, 1)]) * other.reshape([n for m in right for n in (1, m)])
    return blocks.reshape([m * n for m, n in zip(left, right, strict=True)])


@operator
@rounded_once
def cross(input: Tensor, other: Tensor, dim: Axis = None) -> Tensor:
    """The cross product along `dim`, or along the first dim of size 3."""
    if dim is None:
        dim = input.shape.index(3) if 3 in input.shape else -1
    if input.ndim != other.ndim or not input.ndim or (input.size(dim), other.size(dim)) != (3, 3):
        raise ShapeError(f"shapes {list(input.shape)} and {list(other.shape)} need one rank and size 3 on dim {dim}")
    a, b = input.unbind(dim), other.unbind(dim)
    return stack([a[i - 2] * b[i - 1] - a[i - 1] * b[i - 2] for i in range(3)], dim)
