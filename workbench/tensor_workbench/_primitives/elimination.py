"""Gaussian elimination and the other factorisations that only LAPACK on the CPU provides."""

from __future__ import annotations

from typing import Any

from .._base import dtypes
from .._base.errors import UnsupportedError
from .._core.layout import Ints
from .._core.primitive import Spec
from .._core.tensor import Tensor
from . import batching
from .index import gather
from .linear import at_any_size, declare, primitive_of
from .matrix import identity_like, solve
from .views import cat


def _with_row(a: Tensor) -> Spec:
    return (*a._data.shape[:-2], a._data.shape[-2] + 1, a._data.shape[-1]), a.dtype


def unpack_row(packed: Tensor) -> tuple[Tensor, Tensor]:
    """The factors, and the vector in the row beneath them."""
    return packed[..., :-1, :], packed[..., -1, : min(packed.shape[-2] - 1, packed.shape[-1])]


@declare(batching.trailing, work=at_any_size)
def lu(a: Tensor) -> Spec:
    """L and U in one matrix, above a row of pivots that count from 1."""
    return _with_row(a)


@declare(batching.trailing, work=at_any_size)
def ldl(a: Tensor, hermitian: bool) -> Spec:
    """L and D in one matrix, above a row of pivots. It has no derivative."""
    return _with_row(a)


@declare(batching.trailing, work=at_any_size)
def geqrf(a: Tensor) -> Spec:
    """R and the reflectors in one matrix, above a row of their scales. It has no derivative."""
    return _with_row(a)


@declare(batching.trailing, can_fail=True, exact=True)
def permutation(pivots: Tensor, size: int) -> Spec:
    """The order in which swapping each row with its pivot leaves `size` rows."""
    return (*pivots._data.shape[:-1], size), dtypes.int64


@declare(batching.expanding, can_fail=True)
def ldl_solve(factors: Tensor, pivots: Tensor, b: Tensor, hermitian: bool) -> Spec:
    """The leading axes agree, and `pivots` is a row."""
    return b._data.shape, b.dtype


@declare(batching.trailing, can_fail=True, work=at_any_size)
def cholesky_failure(a: Tensor, upper: bool) -> Spec:
    """The order of the first leading minor that is not positive-definite, or 0."""
    return a._data.shape[:-2], dtypes.int32


def triangles(factors: Tensor) -> tuple[Tensor, Tensor]:
    """L, with its diagonal of ones, and U."""
    low = factors[..., : min(factors.shape[-2:])]
    return low.tril(-1) + _padded(identity_like(low), low.shape), factors[..., : low.shape[-1], :].triu()


def _padded(x: Tensor, shape: Ints) -> Tensor:
    x = cat(-2, x, x.new_zeros(*x.shape[:-2], shape[-2] - x.shape[-2], x.shape[-1]))
    return cat(-1, x, x.new_zeros(*x.shape[:-1], shape[-1] - x.shape[-1]))


def _lu_parts(out: Tensor) -> tuple[Tensor, Tensor, Tensor, int]:
    factors, pivots = unpack_row(out)
    return *triangles(factors), permutation(pivots.real.long(), factors.shape[-2]).unsqueeze(-1), pivots.shape[-1]


def _lu_jvp(tangents: tuple[Any, ...], out: Tensor, a: Tensor) -> Tensor:
    low, up, order, k = _lu_parts(out)
    change = gather(tangents[0], order, -2)
    rows, columns = (
        solve(low[..., :k, :], change[..., :k, :], "lower"),
        solve(up[..., :k].mT, change[..., :k].mT, "lower"),
    )
    both = solve(low[..., :k, :], columns.mT[..., :k, :], "lower")
    return _padded(rows - both.tril(-1) @ up, out.shape) + _padded(columns.mT - low @ both.triu(), out.shape)


def _lu_vjp(g: Tensor, out: Tensor) -> Tensor:
    low, up, order, k = _lu_parts(out)
    g = g[..., :-1, :]
    g_low, g_up = g[..., :k].tril(-1), g[..., :k, :].triu()
    both = solve(low[..., :k, :].mT, (g_up @ up.mT).tril(-1) + (low.mT @ g_low).triu(), "upper")
    columns = solve(up[..., :k], (g_low - _padded(both, g_low.shape)).mT, "upper").mT
    change = _padded(solve(low[..., :k, :].mT, g_up, "upper"), g.shape) + _padded(columns, g.shape)
    return gather(change, order.argsort(-2), -2)


primitive_of(lu).differentiate(a=_lu_vjp)
primitive_of(lu).jvp = _lu_jvp


@declare(batching.trailing)
def matrix_exp(a: Tensor) -> Spec:
    return a._data.shape, a.dtype


def _exponential_along(a: Tensor, direction: Tensor) -> Tensor:
    """The derivative is a corner of the exponential of a block triangle. A large direction would cost it digits."""
    if not a.numel():
        return direction
    size = direction.detach().abs().amax((-2, -1), True).clamp(1)
    block = cat(-2, cat(-1, a, direction / size), cat(-1, a.new_zeros(a.shape), a))
    return matrix_exp(block)[..., : a.shape[-1], a.shape[-1] :] * size


primitive_of(matrix_exp).differentiate(a=lambda g, a: _exponential_along(a.mT, g))
primitive_of(matrix_exp).jvp = lambda tangents, out, a: _exponential_along(a, tangents[0])


def _refuse(*args: Any) -> Any:
    raise UnsupportedError("LDL and geqrf have no derivative; use linalg.solve or linalg.qr, or detach the matrix")


for _call, _operands in ((ldl, ["a"]), (geqrf, ["a"]), (ldl_solve, ["factors", "b"])):
    primitive_of(_call).differentiate(**dict.fromkeys(_operands, lambda g: _refuse()))
    primitive_of(_call).jvp = _refuse
