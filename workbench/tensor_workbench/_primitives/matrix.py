"""Solvers, factorisations and the Fourier transform. Matrices are in the last two axes.

A primitive has one result, so a factorisation stacks its factors by rows; `unpack_*` takes them apart.
"""

from __future__ import annotations

from typing import Any

from .._base import dtypes
from .._core.layout import Ints, broadcast, with_size
from .._core.primitive import Spec
from .._core.tensor import Tensor
from . import batching
from .factory import iota
from .linear import Call, at_any_size, declare, primitive_of
from .pointwise import where
from .views import cat

_TRANSPOSED = {"upper": "lower", "lower": "upper"}


def identity_like(a: Tensor) -> Tensor:
    """The identity matrix that has as many columns as `a`."""
    size = a._data.shape[-1]
    return (iota((size, 1), a.device) == iota((size,), a.device)).to(a.dtype)


def _diagonal(a: Tensor) -> Tensor:
    """The diagonal, as a row."""
    return a.diagonal(0, -2, -1).unsqueeze(-2)


def _reciprocal(x: Tensor) -> Tensor:
    """Zero where `x` is, so that values which repeat have a gradient even though their vectors do not."""
    return where(x == 0, 0.0, 1 / where(x == 0, 1.0, x))


def _rules(call: Call, vjp: Call, jvp: Call) -> None:
    """Rules of `(g or tangent, a, out)`. They are not holomorphic, so the engine's conjugation is undone."""
    primitive_of(call).differentiate(a=lambda g, a, out: vjp(g.conj_physical(), a, out).conj_physical())
    primitive_of(call).jvp = lambda tangents, out, a, *_: jvp(tangents[0], a, out)


@declare(batching.broadcasting, can_fail=True, work=at_any_size)
def solve(a: Tensor, b: Tensor, kind: str) -> Spec:
    """`a` is "upper", "lower", "general" or "invertible". Only the last is an error when it is singular."""
    return (*broadcast(a._data.shape[:-2], b._data.shape[:-2]), *b._data.shape[-2:]), a.dtype


def _solve_transposed(g: Tensor, a: Tensor, kind: str) -> Tensor:
    return solve(a.mT, g, _TRANSPOSED.get(kind, "general"))


def _solve_jvp(tangents: tuple[Any, ...], out: Tensor, a: Tensor, b: Tensor, kind: str) -> Tensor:
    change = 0 if tangents[0] is None else tangents[0] @ out
    return solve(a, -change if tangents[1] is None else tangents[1] - change, kind)


primitive_of(solve).differentiate(
    a=lambda g, a, out, kind: -_solve_transposed(g, a, kind) @ out.mT, b=_solve_transposed
)
primitive_of(solve).jvp = _solve_jvp


@declare(batching.trailing)
def det(a: Tensor) -> Spec:
    return a._data.shape[:-2], a.dtype


@declare(batching.trailing)
def slogdet(a: Tensor) -> Spec:
    """The logarithm (of the size, for a real matrix), then the sign, along a last axis."""
    return (*a._data.shape[:-2], 2), a.dtype


def _inverse_transpose(a: Tensor) -> Tensor:
    return solve(a, identity_like(a), "general").mT


def _cofactors(a: Tensor, determinant: Tensor) -> Tensor:
    """They are smooth at a singular matrix, so there they are taken from one that is nudged off it."""
    if not a.numel():
        return a
    wide = a.to(dtypes.promote_types(a.dtype, dtypes.float64))
    size = wide.detach().abs().amax((-2, -1), True)
    nudge = (iota(a._data.shape[-2:], a.device).double() + 1).square().sin() * where(size == 0, 1.0, size) * 1e-9
    wide = where(determinant[..., None, None] == 0, wide + nudge, wide)
    return (det(wide)[..., None, None] * _inverse_transpose(wide)).to(a.dtype)


primitive_of(det).differentiate(a=lambda g, a, out: g[..., None, None] * _cofactors(a, out))
primitive_of(det).jvp = lambda tangents, out, a: (tangents[0] * _cofactors(a, out)).sum((-2, -1))
primitive_of(slogdet).differentiate(a=lambda g, a: g[..., :1, None] * _inverse_transpose(a))
primitive_of(slogdet).jvp = lambda tangents, out, a: (
    (tangents[0] * _inverse_transpose(a)).sum((-2, -1)).unsqueeze(-1) * (iota((2,), a.device) == 0)
)


@declare(batching.trailing, can_fail=True, work=at_any_size)
def cholesky(a: Tensor, upper: bool) -> Spec:
    """The lower factor, whichever triangle of `a` is read."""
    return a._data.shape, a.dtype


def _half_lower(x: Tensor) -> Tensor:
    return x.tril() * (1 - identity_like(x) / 2)


def _cholesky_vjp(g: Tensor, a: Tensor, low: Tensor) -> Tensor:
    half = _half_lower(low.mH @ g)
    return solve(low.mH, solve(low.mH, (half + half.mH) / 2, "upper").mH, "upper")


_rules(cholesky, _cholesky_vjp, lambda t, a, low: low @ _half_lower(solve(low, solve(low, t, "lower").mH, "lower").mH))


@declare(batching.trailing, can_fail=True, work=at_any_size)
def eigh(a: Tensor, upper: bool) -> Spec:
    """A row of eigenvalues above the eigenvectors."""
    return (*a._data.shape[:-2], a._data.shape[-1] + 1, a._data.shape[-1]), a.dtype


@declare(batching.trailing, can_fail=True)
def eig(a: Tensor) -> Spec:
    """As `eigh`, for any square matrix."""
    return primitive_of(eigh).infer(a, False)[0], a.dtype.to_complex()


@declare(batching.trailing, can_fail=True, work=at_any_size)
def spectrum(a: Tensor, kind: str) -> Spec:
    """The "singular" values alone, or the eigenvalues of a "general" matrix or of its "upper" or "lower" triangle.

    It has no derivative, for which the vectors are needed.
    """
    return (
        *a._data.shape[:-2],
        min(a._data.shape[-2:]),
    ), a.dtype.to_complex() if kind == "general" else a.dtype.to_real()


def unpack_eig(packed: Tensor) -> tuple[Tensor, Tensor]:
    return packed[..., :1, :], packed[..., 1:, :]


def _eigh_vjp(g: Tensor, a: Tensor, out: Tensor) -> Tensor:
    (values, vectors), (g_values, g_vectors) = unpack_eig(out), unpack_eig(g)
    turn = vectors.mH @ g_vectors
    inner = (turn - turn.mH) / 2 * _reciprocal(values - values.mT) + identity_like(a) * g_values.real
    return vectors @ inner @ vectors.mH


def _eigh_jvp(t: Tensor, a: Tensor, out: Tensor) -> Tensor:
    values, vectors = unpack_eig(out)
    inner = vectors.mH @ t @ vectors
    return cat(-2, _diagonal(inner), vectors @ (inner * _reciprocal(values - values.mT)))


def _eig_vjp(g: Tensor, a: Tensor, out: Tensor) -> Tensor:
    (values, vectors), (g_values, g_vectors) = unpack_eig(out), unpack_eig(g)
    turn = vectors.mH @ g_vectors
    turn = turn - vectors.mH @ (vectors * _diagonal(turn).real)
    inner = turn * _reciprocal(values - values.mT).conj() + identity_like(a) * g_values
    return solve(vectors.mH, inner @ vectors.mH, "general")


def _eig_jvp(t: Tensor, a: Tensor, out: Tensor) -> Tensor:
    values, vectors = unpack_eig(out)
    inner = solve(vectors, t.to(out.dtype) @ vectors, "general")
    change = vectors @ (inner * _reciprocal(values - values.mT))
    return cat(-2, _diagonal(inner), change - vectors * _diagonal(vectors.mH @ change).real)


_rules(eigh, _eigh_vjp, _eigh_jvp)
_rules(eig, _eig_vjp, _eig_jvp)


@declare(batching.trailing, can_fail=True, work=at_any_size)
def svd(a: Tensor) -> Spec:
    """The thin U, a row of singular values, and V."""
    *batch, m, n = a._data.shape
    return (*batch, m + 1 + n, min(m, n)), a.dtype


def unpack_svd(packed: Tensor, a: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    m = a._data.shape[-2]
    return packed[..., :m, :], packed[..., m : m + 1, :].real, packed[..., m + 1 :, :]


def _svd_vjp(g: Tensor, a: Tensor, out: Tensor) -> Tensor:
    (u, s, v), (gu, gs, gv) = unpack_svd(out, a), unpack_svd(g, a)
    left, right, eye, inverse = u.mH @ gu, v.mH @ gv, identity_like(u), _reciprocal(s)
    inner = ((left - left.mH) * s + s.mT * (right - right.mH)) * _reciprocal(s * s - (s * s).mT)
    inner = inner + eye * (gs + (left - left.mH) * inverse / 2)
    return (u @ inner + (gu - u @ left) * inverse) @ v.mH + u @ ((gv - v @ right) * inverse).mH


def _svd_jvp(t: Tensor, a: Tensor, out: Tensor) -> Tensor:
    u, s, v = unpack_svd(out, a)
    inner, gaps, inverse = u.mH @ t @ v, _reciprocal(s * s - (s * s).mT), _reciprocal(s)
    left, right, phase = inner * s, s.mT * inner, identity_like(u) * (inner - inner.mH) * inverse / 4
    du = u @ ((left + left.mH) * gaps + phase) + (t @ v - u @ inner) * inverse
    dv = v @ ((right + right.mH) * gaps - phase) + (t.mH @ u - v @ inner.mH) * inverse
    return cat(-2, du, _diagonal(inner), dv)


_rules(svd, _svd_vjp, _svd_jvp)


@declare(batching.trailing, work=at_any_size)
def qr(a: Tensor) -> Spec:
    """The thin Q above the transpose of R."""
    *batch, m, n = a._data.shape
    return (*batch, m + n, min(m, n)), a.dtype


def unpack_qr(packed: Tensor, a: Tensor) -> tuple[Tensor, Tensor]:
    return packed[..., : a._data.shape[-2], :], packed[..., a._data.shape[-2] :, :].mT


def _qr_vjp(g: Tensor, a: Tensor, out: Tensor) -> Tensor:
    (q, r), (gq, gr), k = unpack_qr(out, a), unpack_qr(g, a), out._data.shape[-1]
    gq = gq + a[..., k:] @ gr[..., k:].mH  # The columns of a wide R beyond its square are Q's view of those of A.
    half = _half_lower(r[..., :k] @ gr[..., :k].mH - gq.mH @ q)
    return cat(-1, solve(r[..., :k], (gq + q @ (half + half.mH)).mH, "upper").mH, q @ gr[..., k:])


def _qr_jvp(t: Tensor, a: Tensor, out: Tensor) -> Tensor:
    (q, r), k = unpack_qr(out, a), out._data.shape[-1]
    scaled = solve(r[..., :k].mT, t[..., :k].mT, "lower").mT
    inner = q.mH @ scaled
    upper = _half_lower(inner + inner.mH).mH
    dq = scaled - q @ upper
    return cat(-2, dq, (upper @ r[..., :k]).mT, (dq.mH @ a[..., k:] + q.mH @ t[..., k:]).mT)


_rules(qr, _qr_vjp, _qr_jvp)


@declare(batching.expanding)
def pseudo_inverse(a: Tensor, value: Tensor) -> Spec:
    """`value`, with the derivative of the pseudo-inverse of `a`, which exists even where that of its SVD does not."""
    return value._data.shape, value.dtype


def _pseudo_inverse_jvp(t: Tensor, a: Tensor, x: Tensor) -> Tensor:
    return x @ x.mH @ (t.mH - t.mH @ a @ x) + (t.mH - x @ (a @ t.mH)) @ x.mH @ x - x @ t @ x


def _pseudo_inverse_vjp(g: Tensor, a: Tensor, x: Tensor) -> Tensor:
    return (g.mH - a @ (x @ g.mH)) @ x @ x.mH + x.mH @ x @ (g.mH - g.mH @ x @ a) - x.mH @ g @ x.mH


_rules(pseudo_inverse, _pseudo_inverse_vjp, _pseudo_inverse_jvp)


@declare(batching.trailing)
def fft(x: Tensor, axes: Ints, inverse: bool, scale: float) -> Spec:
    """The discrete Fourier transform of real or complex values. Its matrix is its own transpose."""
    return x._data.shape, x.dtype.to_complex()


primitive_of(fft).differentiate(x=lambda g, axes, inverse, scale: fft(g, axes, inverse, scale))
primitive_of(fft).jvp = lambda tangents, out, x, *how: fft(tangents[0], *how)


@declare(batching.trailing)
def rfft(x: Tensor, axes: Ints, inverse: bool, scale: float) -> Spec:
    """`fft` of real values, without the half of the last of the axes that mirrors the other."""
    return with_size(x._data.shape, axes[-1], x._data.shape[axes[-1]] // 2 + 1), x.dtype.to_complex()


@declare(batching.trailing)
def irfft(x: Tensor, axes: Ints, size: int, inverse: bool, scale: float) -> Spec:
    """`fft` of a signal of `size` whose missing half mirrors the given one, which is real."""
    return with_size(x._data.shape, axes[-1], size), x.dtype.to_real()


def _mirrored(half: Tensor, axis: int, size: int, factor: float) -> Tensor:
    """With a factor on each term that has a mirror image."""
    place = iota((size // 2 + 1, *[1] * (-1 - axis)), half.device)
    return half * where((place > 0) & (2 * place < size), factor, half.new_ones(()))


primitive_of(rfft).differentiate(
    x=lambda g, x_shape, axes, inverse, scale: irfft(
        _mirrored(g, axes[-1], x_shape[axes[-1]], 0.5), axes, x_shape[axes[-1]], inverse, scale
    )
)
primitive_of(irfft).differentiate(
    x=lambda g, axes, size, inverse, scale: _mirrored(rfft(g, axes, not inverse, scale), axes[-1], size, 2)
)
primitive_of(rfft).jvp = lambda tangents, out, x, *how: rfft(tangents[0], *how)
primitive_of(irfft).jvp = lambda tangents, out, x, *how: irfft(tangents[0], *how)
