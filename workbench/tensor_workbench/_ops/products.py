"""Matrix products and contractions."""

from __future__ import annotations

import functools
import math
import string
from collections.abc import Hashable, Sequence
from typing import Any

from .. import _primitives as P
from .._base import dtypes
from .._base.errors import ArgumentError, ShapeError
from .._core.layout import Ints
from .._core.methods import expose
from .._core.tensor import Number, Tensor, Tensors
from .promotion import as_number, cast, common_dtype
from .registry import declare, function, operator, updating
from .shape import tensor_list

Labels = list[Any]


def require_ranks(**expected: tuple[Tensor, int]) -> None:
    for name, (x, rank) in expected.items():
        if x.ndim != rank:
            raise ShapeError(f"{name} must have {rank} dim(s), not shape {list(x.shape)}; matmul takes any rank")


@declare(aliases=("__matmul__",))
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


@operator
def bmm(input: Tensor, mat2: Tensor) -> Tensor:
    """The products of two equally long batches of matrices."""
    require_ranks(input=(input, 3), mat2=(mat2, 3))
    if len(input) != len(mat2):
        raise ShapeError(f"shapes {list(input.shape)} and {list(mat2.shape)} differ in batch size; matmul broadcasts")
    return P.matmul(input, mat2)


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


@declare(aliases=("ger",))
def outer(input: Tensor, vec2: Tensor) -> Tensor:
    """The outer product of two vectors."""
    require_ranks(input=(input, 1), vec2=(vec2, 1))
    return input.unsqueeze(1) * vec2


def add_product(input: Tensor, product: Tensor, beta: Number, alpha: Number) -> Tensor:
    """`beta * input + alpha * product`. With `beta=0`, a NaN in `input` does not spread."""
    input = input.expand(product.shape)
    product = product if alpha == 1 else product * as_number(alpha, product.dtype)
    return product if beta == 0 else product.add(input, alpha=as_number(beta, product.dtype))


@updating
def addmm(input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: Number = 1, alpha: Number = 1) -> Tensor:
    """`beta * input + alpha * (mat1 @ mat2)`."""
    return add_product(input, mm(mat1, mat2), beta, alpha)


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
    operands = [_distinct(cast(x, dtype), term, sizes) for x, term in zip(tensors, terms, strict=True)]
    for step in _contraction_order(tuple(tuple(term) for _, term in operands), tuple(result), tuple(sizes.items())):
        chosen = [operands.pop(number) for number in sorted(step, reverse=True)]
        while len(chosen) > 1:
            first, second = chosen.pop(), chosen.pop()
            keep = set(result).union(*[term for _, term in operands + chosen])
            chosen.append(contract(*first, *second, keep))
        operands += chosen
    x, labels = _summed(*operands[0], result)
    return x.permute([labels.index(label) for label in result])
