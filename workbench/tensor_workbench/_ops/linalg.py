"""Linear algebra on matrices in the last two axes, for `wb.linalg`."""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

from .. import _primitives as P
from .._base import dtypes
from .._base.errors import ArgumentError, DTypeError, ShapeError
from .._core.layout import as_int
from .._core.tensor import Axes, Axis, DType, Operand, Tensor, Tensors
from . import products
from .joining import cat
from .norms import in_linalg, matrix_norm, vector_norm
from .promotion import rounded_once, widened
from .views import tensor_list


class SignLog(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


class Eigen(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


class QR(NamedTuple):
    Q: Tensor
    R: Tensor


class SVD(NamedTuple):
    U: Tensor
    S: Tensor
    Vh: Tensor


class LeastSquares(NamedTuple):
    solution: Tensor
    residuals: Tensor
    rank: Tensor
    singular_values: Tensor


def _matrices(a: Tensor) -> Tensor:
    if a.ndim < 2:
        raise ShapeError(f"expected a matrix or a batch of them, not shape {list(a.shape)}")
    if a.dtype._category < dtypes.FLOATING or a.itemsize < 4:
        raise DTypeError(f"expected float32, float64 or complex matrices, not {a.dtype}; convert with .float()")
    return a


def _square(a: Tensor) -> Tensor:
    if _matrices(a).shape[-1] != a.shape[-2]:
        raise ShapeError(f"expected square matrices, not shape {list(a.shape)}")
    return a


def _solved(a: Tensor, b: Tensor, kind: str, left: bool) -> Tensor:
    if b.ndim < 2 or b.shape[-2 if left else -1] != a.shape[-1]:
        raise ShapeError(f"shapes {list(a.shape)} and {list(b.shape)} do not fit {'AX = B' if left else 'XA = B'}")
    if b.dtype is not a.dtype:
        raise DTypeError(f"both operands must have one dtype, not {a.dtype} and {b.dtype}; convert one with .to()")
    return P.solve(a, b, kind) if left else P.solve(a.mT, b.mT, kind).mT


def _holds_vectors(a: Tensor, b: Tensor) -> bool:
    return b.ndim == 1 or b.shape == a.shape[:-1]


@in_linalg
def solve(A: Tensor, B: Tensor, *, left: bool = True) -> Tensor:
    """The X for which `A @ X = B`, or `X @ A = B`. A singular matrix raises LinAlgError."""
    if _holds_vectors(_square(A), B):
        axis = -1 if left else -2
        return _solved(A, B.unsqueeze(axis), "invertible", left).squeeze(axis)
    return _solved(A, B, "invertible", left)


@in_linalg
def solve_triangular(A: Tensor, B: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False) -> Tensor:
    """`solve`, reading only one triangle of A, and taking its diagonal to be ones if `unitriangular`."""
    triangle = _square(A).triu(int(unitriangular)) if upper else _square(A).tril(-int(unitriangular))
    triangle = triangle + P.identity_like(A) if unitriangular else triangle
    return _solved(triangle, B, "upper" if upper == left else "lower", left)


@in_linalg
def inv(A: Tensor) -> Tensor:
    """The inverse. A singular matrix raises LinAlgError."""
    return P.solve(_square(A), P.identity_like(A), "invertible")


@in_linalg
def det(A: Tensor) -> Tensor:
    """The determinant."""
    return P.det(_square(A))


@in_linalg
def slogdet(A: Tensor) -> SignLog:
    """The determinant's sign, and the logarithm of its size."""
    log, sign = P.slogdet(_square(A)).unbind(-1)
    if A.is_complex():
        return SignLog((log.imag * 1j).exp() * (sign != 0), log.real)
    return SignLog(sign.contiguous(), log.contiguous())


@in_linalg
def cholesky(A: Tensor, *, upper: bool = False) -> Tensor:
    """The lower triangular L for which `L @ L.mH = A`, or its adjoint. A must be positive-definite."""
    low = P.cholesky(_square(A), bool(upper))
    return low.mH if upper else low


def _completed(q: Tensor) -> Tensor:
    """Orthonormal columns, and after them as many more as make a square. Those carry no gradient."""
    rows, known = q.shape[-2:]
    if rows == known:
        return q
    padded = cat([q.detach(), q.new_zeros(*q.shape[:-1], rows - known)], -1)
    return cat([q, P.unpack_qr(P.qr(padded), padded)[0][..., known:]], -1)


@in_linalg
def qr(A: Tensor, mode: str = "reduced") -> QR:
    """Orthonormal columns Q and an upper triangular R. Q is thin, square if "complete", and left out if "r"."""
    if mode not in ("reduced", "complete", "r"):
        raise ArgumentError(f"mode must be 'reduced', 'complete' or 'r', not {mode!r}")
    q, r = P.unpack_qr(P.qr(_matrices(A)), A)
    if mode == "complete":
        q, r = _completed(q), cat([r, r.new_zeros(*r.shape[:-2], A.shape[-2] - r.shape[-2], r.shape[-1])], -2)
    return QR(A.new_empty(0) if mode == "r" else q.contiguous(), r.triu())


@in_linalg
def svd(A: Tensor, full_matrices: bool = True) -> SVD:
    """`A = U @ diag(S) @ Vh`, with S descending. U and Vh are square if `full_matrices`."""
    u, s, v = P.unpack_svd(P.svd(_matrices(A)), A)
    u, v = (_completed(u), _completed(v)) if full_matrices else (u, v)
    return SVD(P.compact(u), P.compact(s.squeeze(-2)), P.compact(v.mH))


@in_linalg
def svdvals(A: Tensor) -> Tensor:
    """The singular values, largest first."""
    return svd(A, False).S


@in_linalg
def eigh(A: Tensor, UPLO: str = "L") -> Eigen:
    """The ascending eigenvalues and the eigenvectors of a Hermitian matrix, read from one triangle."""
    if UPLO not in ("L", "U", "l", "u"):
        raise ArgumentError(f"UPLO must be 'L' or 'U', not {UPLO!r}")
    values, vectors = P.unpack_eig(P.eigh(_square(A), UPLO in "Uu"))
    return Eigen(P.compact(values.squeeze(-2).real), P.compact(vectors))


@in_linalg
def eigvalsh(A: Tensor, UPLO: str = "L") -> Tensor:
    """The ascending eigenvalues of a Hermitian matrix."""
    return eigh(A, UPLO).eigenvalues


@in_linalg
def eig(A: Tensor) -> Eigen:
    """The eigenvalues and eigenvectors of a square matrix, as complex numbers."""
    values, vectors = P.unpack_eig(P.eig(_square(A)))
    return Eigen(P.compact(values.squeeze(-2)), P.compact(vectors))


@in_linalg
def eigvals(A: Tensor) -> Tensor:
    """The eigenvalues of a square matrix, as complex numbers."""
    return eig(A).eigenvalues


def _significant(a: Tensor, sizes: Tensor, atol: Any, rtol: Any) -> Tensor:
    """Which singular values are above both tolerances."""
    if not sizes.shape[-1]:
        return sizes > 0
    floor = sizes.new_zeros(()) + (0 if atol is None else atol)
    if rtol is None:
        rtol = (floor <= 0) * (dtypes.finfo(a.dtype).eps * max(a.shape[-2:]))
    return sizes > (sizes.amax(-1) * rtol).maximum(floor).unsqueeze(-1)


@in_linalg
def pinv(
    A: Tensor,
    rcond: Operand | None = None,
    hermitian: bool = False,
    *,
    atol: Operand | None = None,
    rtol: Operand | None = None,
) -> Tensor:
    """The pseudo-inverse. Singular values up to `atol`, or `rtol` (or `rcond`) times the largest, count as zero."""
    if not _matrices(A).numel():
        return A.mH.clone()
    if hermitian:
        values, left = eigh(A.detach())
        right = left.mH
    else:
        left, values, right = svd(A.detach(), False)
    kept = _significant(A, values.abs(), atol, rcond if rtol is None else rtol)
    return P.pseudo_inverse(A, right.mH @ (P.where(kept, 1 / values, 0.0).unsqueeze(-1) * left.mH))


@in_linalg
def matrix_rank(
    A: Tensor,
    tol: Operand | None = None,
    hermitian: bool = False,
    *,
    atol: Operand | None = None,
    rtol: Operand | None = None,
) -> Tensor:
    """How many singular values are above `atol` (or `tol`) and above `rtol` times the largest."""
    sizes = eigvalsh(A.detach()).abs() if hermitian else svdvals(A.detach())
    return _significant(A, sizes, tol if atol is None else atol, rtol if tol is None else 0.0).sum(-1)


@in_linalg
def lstsq(A: Tensor, B: Tensor, rcond: float | None = None, *, driver: str | None = None) -> LeastSquares:
    """The smallest X that minimises `norm(A @ X - B)`. Every driver uses the SVD and fills every field."""
    if driver not in (None, "gels", "gelsy", "gelsd", "gelss"):
        raise ArgumentError(f"driver must be None, 'gels', 'gelsy', 'gelsd' or 'gelss', not {driver!r}")
    columns = B.unsqueeze(-1) if _holds_vectors(A, B) else B
    x, sizes = pinv(A, rcond) @ columns, svdvals(A)
    residuals = (A @ x - columns).abs().square().sum(-2)
    return LeastSquares(
        x if columns is B else x.squeeze(-1), residuals, _significant(A, sizes, None, rcond).sum(-1), sizes
    )


@in_linalg
@rounded_once
def matrix_power(A: Tensor, n: int) -> Tensor:
    """A multiplied by itself `n` times. A negative `n` takes powers of the inverse."""
    if A.ndim < 2 or A.shape[-1] != A.shape[-2]:
        raise ShapeError(f"expected square matrices, not shape {list(A.shape)}")
    if not as_int(n, "n"):
        return P.where(A.new_ones((), dtype=dtypes.bool), P.identity_like(A), A)  # Its gradient is zero, not absent.
    base = out = inv(A) if n < 0 else A.clone()
    for bit in bin(abs(n))[3:]:
        out = out @ out @ base if bit == "1" else out @ out
    return out


@in_linalg
def matrix_exp(A: Tensor) -> Tensor:
    """The matrix exponential, by a series for a scaled-down matrix and squaring. Past a norm of 2**24 it is NaN."""
    x = _square(A.to(dtypes.for_computing(A.dtype))).to(dtypes.promote_types(A.dtype, dtypes.float64))
    halvings = matrix_norm(x.detach(), 1, keepdim=True).log2().ceil().clamp(0)
    x, identity = x / halvings.exp2(), P.identity_like(x)
    out = identity
    for term in range(18, 0, -1):
        out = identity + x @ out / term
    for step in range(24):
        factor = P.where(halvings > step, out, identity)
        out = out @ factor
    return out.masked_fill(halvings > 24, math.nan).to(A.dtype)


@in_linalg
def multi_dot(tensors: Tensors) -> Tensor:
    """The product of several matrices, in the cheapest order. The first and the last may be vectors."""
    chain = tensor_list(tensors)
    if len(chain) < 2 or any(x.ndim != 2 for x in chain[1:-1]) or {chain[0].ndim, chain[-1].ndim} - {1, 2}:
        raise ShapeError(f"expected two or more matrices, not shapes {[list(x.shape) for x in chain]}")
    sizes = [math.prod(chain[0].shape[:-1]), *[len(x) for x in chain[1:]], math.prod(chain[-1].shape[1:])]

    @functools.cache
    def cheapest(i: int, j: int) -> tuple[int, int]:
        """The cost of `chain[i:j]`, and where its last product splits it."""
        costs = ((cheapest(i, k)[0] + cheapest(k, j)[0] + sizes[i] * sizes[k] * sizes[j], k) for k in range(i + 1, j))
        return min(costs, default=(0, i))

    def product(i: int, j: int) -> Tensor:
        split = cheapest(i, j)[1]
        return widened(chain[i]) if split == i else product(i, split) @ product(split, j)

    return product(0, len(chain)).to(chain[0].dtype)


@in_linalg
def norm(A: Tensor, ord: Any = None, dim: Axes = None, keepdim: bool = False, *, dtype: DType | None = None) -> Tensor:
    """`vector_norm` over one dim and `matrix_norm` over two. With neither `ord` nor `dim`, the 2-norm of everything."""
    rank = A.ndim if dim is None else len(dim) if isinstance(dim, (tuple, list)) else 1
    if ord is None or (rank == 1 and not isinstance(ord, str)):
        return vector_norm(A, 2 if ord is None else ord, dim, keepdim, dtype=dtype)
    return matrix_norm(A, ord, tuple(range(A.ndim)) if dim is None else dim, keepdim, dtype=dtype)


@in_linalg
@rounded_once
def cond(A: Tensor, p: Any = None) -> Tensor:
    """The condition number in a matrix norm, by default the 2-norm."""
    if p in (None, 2, -2):
        return matrix_norm(A, p or 2) / matrix_norm(A, -(p or 2))
    inverse = P.solve(_square(A), P.identity_like(A), "general")
    return (matrix_norm(A, p) * matrix_norm(inverse.nan_to_num(0), p)).masked_fill(
        inverse.isnan().any((-2, -1)), math.inf
    )


@in_linalg
@rounded_once
def vecdot(x: Tensor, y: Tensor, *, dim: Axis = -1) -> Tensor:
    """The sum along `dim` of the conjugate of `x` times `y`."""
    product = x.conj() * y
    return product.sum(dim, dtype=product.dtype)


@in_linalg
def cross(input: Tensor, other: Tensor, *, dim: Axis = -1) -> Tensor:
    """The cross product along `dim`."""
    return products.cross(input, other, dim)


@in_linalg
def diagonal(A: Tensor, *, offset: int = 0, dim1: Axis = -2, dim2: Axis = -1) -> Tensor:
    """A view of each matrix's diagonal."""
    return A.diagonal(offset, dim1, dim2)
