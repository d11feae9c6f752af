"""The parts of `wb.linalg` that are also plain functions and methods, some with older conventions."""

from __future__ import annotations

from typing import NamedTuple

from .. import _primitives as P
from .._core.tensor import Tensor
from . import linalg
from .registry import operator


class USV(NamedTuple):
    U: Tensor
    S: Tensor
    V: Tensor


@operator
def inverse(input: Tensor) -> Tensor:
    """`linalg.inv`."""
    return linalg.inv(input)


@operator
def pinverse(input: Tensor, rcond: float = 1e-15) -> Tensor:
    """`linalg.pinv`."""
    return linalg.pinv(input, rcond)


@operator
def det(input: Tensor) -> Tensor:
    """`linalg.det`."""
    return linalg.det(input)


@operator
def slogdet(input: Tensor) -> linalg.SignLog:
    """`linalg.slogdet`."""
    return linalg.slogdet(input)


@operator
def logdet(input: Tensor) -> Tensor:
    """The logarithm of the determinant."""
    sign, size = linalg.slogdet(input)
    return size + (sign if sign.is_complex() else sign.detach()).log()


@operator
def matrix_power(input: Tensor, n: int) -> Tensor:
    """`linalg.matrix_power`."""
    return linalg.matrix_power(input, n)


@operator
def matrix_exp(input: Tensor) -> Tensor:
    """`linalg.matrix_exp`."""
    return linalg.matrix_exp(input)


@operator
def svd(input: Tensor, some: bool = True) -> USV:
    """`linalg.svd`, but thin by default, and with V in place of its adjoint."""
    u, s, vh = linalg.svd(input, not some)
    return USV(u, s, vh.mH)


@operator
def cholesky_inverse(input: Tensor, upper: bool = False) -> Tensor:
    """The inverse of a matrix, given its Cholesky factor."""
    return cholesky_solve(P.identity_like(input), input, upper)


@operator
def cholesky_solve(input: Tensor, input2: Tensor, upper: bool = False) -> Tensor:
    """Solve `A @ X = input`, given the Cholesky factor of A."""
    low = input2.mH if upper else input2
    return linalg.solve_triangular(low.mH, linalg.solve_triangular(low, input, upper=False), upper=True)
