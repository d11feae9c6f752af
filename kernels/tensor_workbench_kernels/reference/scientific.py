"""The kernels that LAPACK, NumPy's selection and SciPy's FFT provide."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from .. import cores
from ..locks import process_lock
from .arrays import kernels

Array = np.ndarray
# LAPACK never uses threads on smaller matrices than these, and they pay only on larger ones.
_ONE_THREAD = range(32, 1024)
_limiting = process_lock()


@functools.cache
def _libraries() -> Any:
    import threadpoolctl

    _scipy()  # It brings a BLAS of its own.
    return threadpoolctl.ThreadpoolController()


def _scipy() -> Any:
    import scipy.linalg

    return scipy.linalg


def _routine(name: str, a: Array, **options: Any) -> Any:
    """`options` make SciPy's function do as NumPy's does."""
    if not _is_large(a):
        return getattr(np.linalg, name)
    return functools.partial(getattr(_scipy(), name), check_finite=False, **options)


def _is_large(a: Array) -> bool:
    """NumPy computes in double precision and checks more, so one large matrix is better given to SciPy."""
    return a.ndim == 2 and min(a.shape) >= 64


def lapack(kernel: Callable[..., Array]) -> Callable[..., Array]:
    """Add a kernel. BLAS threads wait by spinning, against each other and against our own pool."""

    @functools.wraps(kernel)
    def run(a: Array, *args: Any) -> Array:
        if max(a.shape[-2:]) < _ONE_THREAD.start or min(a.shape[-2:]) >= _ONE_THREAD.stop:
            return kernel(a, *args)
        with _limiting, _libraries().limit(limits=1, user_api="blas"):
            return kernel(a, *args)

    return kernels.function(run)


def _which(failed: Array) -> str:
    place = np.argwhere(failed)[0].tolist()
    return f"the matrix at {place} of the batch" if place else "the matrix"


def _replaced(a: Array, chosen: Array) -> Array:
    return np.where(chosen[..., None, None], np.eye(*a.shape[-2:], dtype=a.dtype), a)


def _substitute(a: Array, b: Array, lower: bool) -> Array:
    """Triangular systems. A zero on the diagonal gives infinities, as division does."""
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    out = np.broadcast_to(b, batch + b.shape[-2:]).copy()
    size = a.shape[-1]
    if size < out[..., :1, :1].size:  # Many small systems: step through all of them together.
        for i in range(size) if lower else reversed(range(size)):
            known = slice(0, i) if lower else slice(i + 1, size)
            out[..., i, :] -= (a[..., i : i + 1, known] @ out[..., known, :])[..., 0, :]
            out[..., i, :] /= a[..., i, i : i + 1]
    elif out.size:
        trsm, matrices = _scipy().get_blas_funcs("trsm", (a,)), np.broadcast_to(a, batch + a.shape[-2:])
        for index in np.ndindex(batch):
            out[index] = trsm(1, matrices[index], out[index], lower=lower)
    return out


@lapack
def solve(a: Array, b: Array, kind: str) -> Array:
    if kind in ("upper", "lower"):
        return _substitute(a, b, kind == "lower")
    if _is_large(a) and b.ndim == 2:
        *_, solution, failed = _scipy().get_lapack_funcs("gesv", (a,))(a, b)
        if not failed:
            return solution
    try:
        return np.linalg.solve(a, b)
    except LinAlgError:
        singular = np.asarray(~(np.linalg.slogdet(a).logabsdet > -np.inf))
    if kind == "invertible":
        raise LinAlgError(f"{_which(singular)} is singular, so it has no inverse; use wb.linalg.pinv or lstsq")
    return np.where(singular[..., None, None], np.nan, np.linalg.solve(_replaced(a, singular), b))


@lapack
def det(a: Array) -> Array:
    return np.asarray(np.linalg.det(a))


@lapack
def slogdet(a: Array) -> Array:
    sign, size = np.linalg.slogdet(a)
    return np.stack([size + 1j * np.angle(sign) if a.dtype.kind == "c" else size, sign], -1).astype(a.dtype)


@lapack
def cholesky(a: Array, upper: bool) -> Array:
    a = a.mT.conj() if upper else a
    potrf = _scipy().get_lapack_funcs("potrf", (a,))
    with contextlib.suppress(LinAlgError):
        turned, failed = potrf(a.T) if _is_large(a) else (np.linalg.cholesky(a).mT, 0)
        if not failed and not np.isnan(turned.diagonal(0, -2, -1)).any():
            return turned.mT
    orders = np.array([potrf(a[index], lower=True)[1] for index in np.ndindex(a.shape[:-2])]).reshape(a.shape[:-2])
    where = f": its leading minor of order {orders[orders > 0][0]} is not" if orders.any() else ""
    which = _which(orders > 0) if where else "the matrix"
    raise LinAlgError(f"{which} is not positive-definite{where}; add a little to its diagonal")


def _factors(a: Array, factorise: Callable[[Array], Any]) -> Array:
    """The factors, stacked. LAPACK may never return from values that are not finite."""
    if not (finite := np.isfinite(a).all((-2, -1))).all():
        raise LinAlgError(f"{_which(~finite)} holds a NaN or an infinity; find its source with wb.find_nans()")
    try:
        return np.concatenate(factorise(a), -2)
    except LinAlgError as error:
        raise LinAlgError(f"the factorisation failed ({error}); try float64, or rescale the matrix") from None


def _values_above(values: Array, vectors: Array) -> tuple[Array, Array]:
    return values[..., None, :], vectors


@lapack
def eigh(a: Array, upper: bool) -> Array:
    return _factors(
        np.tril(a.mT.conj() if upper else a), lambda low: _values_above(*_routine("eigh", a, driver="evd")(low))
    )


@lapack
def eig(a: Array) -> Array:
    return _factors(a, lambda a: _values_above(*np.linalg.eig(a))).astype(np.result_type(a, np.complex64))


@lapack
def spectrum(a: Array, kind: str) -> Array:
    def factorise(a: Array) -> list[Array]:
        find: dict[str, Any] = {
            "singular": functools.partial(_routine("svd", a), compute_uv=False),
            "general": np.linalg.eigvals,
        }
        return [find.get(kind, _routine("eigvalsh", a))(a)[..., None, :]]

    return _factors(np.tril(a.mT if kind == "upper" else a) if kind in ("upper", "lower") else a, factorise)[..., 0, :]


@lapack
def svd(a: Array) -> Array:
    def factorise(a: Array) -> tuple[Array, ...]:
        u, s, vh = _routine("svd", a)(a, full_matrices=False)
        return u, s[..., None, :], vh.mT.conj()

    return _factors(a, factorise)


@lapack
def qr(a: Array) -> Array:
    q, r = _routine("qr", a, mode="economic")(a)
    return np.concatenate([q, r.mT], -2)


def _transform(name: str, x: Array, axes: tuple[int, ...], size: int, scale: float) -> Array:
    """SciPy's function of this name. `size` is the signal's along the last of the axes."""
    import scipy.fft

    sizes = [*(x.shape[axis] for axis in axes[:-1]), size]
    if not x.size:
        return np.zeros((), x.dtype)
    divides, workers = scale == 1 / math.prod(sizes), cores.wanted if x.size >= 1 << 20 else 1
    norm = "forward" if divides != name.startswith("i") else "backward"
    out = getattr(scipy.fft, name)(x, sizes, axes, norm, workers=workers)
    if not divides and scale != 1:
        out *= scale
    return out


@kernels.function
def fft(x: Array, axes: tuple[int, ...], inverse: bool, scale: float) -> Array:
    return _transform("ifftn" if inverse else "fftn", x, axes, x.shape[axes[-1]], scale)


@kernels.function
def rfft(x: Array, axes: tuple[int, ...], inverse: bool, scale: float) -> Array:
    return _transform("ihfftn" if inverse else "rfftn", x, axes, x.shape[axes[-1]], scale)


@kernels.function
def irfft(x: Array, axes: tuple[int, ...], size: int, inverse: bool, scale: float) -> Array:
    return _transform("irfftn" if inverse else "hfftn", x, axes, size, scale)


@kernels.function
def argpartition(x: Array, axis: int, rank: int) -> Array:
    return np.ascontiguousarray(np.argpartition(x, rank, axis))
