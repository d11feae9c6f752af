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
from ..backend import Launch
from ..layout import Ints, Layout
from ..locks import process_lock
from .arrays import kernels

Array = np.ndarray
# LAPACK never uses threads on smaller matrices than these, and they pay only on larger ones.
ONE_THREAD = range(32, 1024)
_limiting = process_lock()


@functools.cache
def _libraries() -> Any:
    import threadpoolctl

    _scipy()  # It brings a BLAS of its own.
    return threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers


def _scipy() -> Any:
    import scipy.linalg

    return scipy.linalg


def on_one_thread(function: Callable[..., Any], *args: Any) -> Any:
    """BLAS threads wait by spinning, against each other and against our own pool."""
    with _limiting:
        counts = [(library, count) for library in _libraries() if (count := library.get_num_threads()) != 1]
        try:
            for library, _ in counts:
                library.set_num_threads(1)
            return function(*args)
        finally:
            for library, count in counts:
                library.set_num_threads(count)


def lapack(kernel: Callable[..., Array]) -> Callable[..., Array]:
    @functools.wraps(kernel)
    def run(a: Array, *args: Any) -> Array:
        if max(a.shape[-2:]) < ONE_THREAD.start or min(a.shape[-2:]) >= ONE_THREAD.stop:
            return kernel(a, *args)
        return on_one_thread(kernel, a, *args)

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
    try:
        return np.linalg.solve(a, b)
    except LinAlgError:
        singular = np.asarray(~(np.linalg.slogdet(a).logabsdet > -np.inf))
    if kind == "invertible" and (failed := singular & ~np.isnan(a).any((-2, -1))).any():
        raise LinAlgError(f"{_which(failed)} is singular, so it has no inverse; use wb.linalg.pinv or lstsq")
    return np.where(singular[..., None, None], np.nan, np.linalg.solve(_replaced(a, singular), b))


def _each(function: Callable[[Array], Array], a: Array, shape: Ints = ()) -> Array:
    """A result of this shape for each matrix, on all threads if there are many."""
    if a.ndim < 3 or a.size < 1 << 16:
        return np.asarray(function(a))
    out = np.empty((*a.shape[:-2], *shape), a.dtype)
    cores.in_pieces(lambda piece: out.__setitem__(piece, function(a[piece])), len(a), max((len(a) << 15) // a.size, 1))
    return out


@lapack
def det(a: Array) -> Array:
    return _each(np.linalg.det, a)


@lapack
def slogdet(a: Array) -> Array:
    def both(a: Array) -> Array:
        sign, size = np.linalg.slogdet(a)
        out = np.empty((*a.shape[:-2], 2), a.dtype)
        out[..., 0], out[..., 1] = size + 1j * np.angle(sign) if a.dtype.kind == "c" else size, sign
        return out

    return _each(both, a, (2,))


@lapack
def cholesky(a: Array, upper: bool) -> Array:
    a = a.mT.conj() if upper else a
    with contextlib.suppress(LinAlgError):
        if not np.isnan((low := np.linalg.cholesky(a)).diagonal(0, -2, -1)).any():
            return low
    potrf = _scipy().get_lapack_funcs("potrf", (a,))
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
    return _factors(np.tril(a.mT.conj() if upper else a), lambda low: _values_above(*np.linalg.eigh(low)))


@lapack
def eig(a: Array) -> Array:
    return _factors(a, lambda a: _values_above(*np.linalg.eig(a))).astype(np.result_type(a, np.complex64))


@lapack
def spectrum(a: Array, kind: str) -> Array:
    def factorise(a: Array) -> list[Array]:
        find: dict[str, Any] = {
            "singular": np.linalg.svdvals,
            "general": np.linalg.eigvals,
        }
        return [find.get(kind, np.linalg.eigvalsh)(a)[..., None, :]]

    return _factors(np.tril(a.mT if kind == "upper" else a) if kind in ("upper", "lower") else a, factorise)[..., 0, :]


@lapack
def svd(a: Array) -> Array:
    def factorise(a: Array) -> tuple[Array, ...]:
        u, s, vh = np.linalg.svd(a, full_matrices=False)
        return u, s[..., None, :], vh.mT.conj()

    return _factors(a, factorise)


@lapack
def qr(a: Array) -> Array:
    q, r = np.linalg.qr(a)
    return np.concatenate([q, r.mT], -2)


def _transform(name: str, out: Layout, x: Layout, axes: Ints, size: int, scale: float) -> Launch:
    """SciPy's function of this name. `size` is the signal's along the last of the axes."""
    import scipy.fft

    if not x.size:
        return kernels.calling(lambda x: np.zeros((), x.dtype), out)
    sizes = [*(x.shape[axis] for axis in axes[:-1]), size]
    divides = scale == 1 / math.prod(sizes)
    norm, factor = (
        "forward" if divides != name.startswith("i") else "backward",
        None if divides or scale == 1 else scale,
    )
    # SciPy is slow to read sizes, and only those of a real result are not the operand's.
    lengths = sizes if x.dtype.kind == "c" and out.dtype.kind != "c" and size != 2 * x.shape[axes[-1]] - 2 else None
    function = getattr(scipy.fft, name + "n" * (len(axes) > 1))
    how = (lengths, axes, norm) if len(axes) > 1 else (lengths and size, axes[0], norm)
    is_large = x.size >= 1 << 17

    def transform(x: Array) -> Array:
        result = function(x, *how, workers=cores.wanted) if is_large else function(x, *how)
        return result if factor is None else np.multiply(result, factor, result)

    return kernels.calling(transform, out)


@kernels.planner
def fft(out: Layout, x: Layout, axes: Ints, inverse: bool, scale: float) -> Launch:
    return _transform("ifft" if inverse else "fft", out, x, axes, x.shape[axes[-1]], scale)


@kernels.planner
def rfft(out: Layout, x: Layout, axes: Ints, inverse: bool, scale: float) -> Launch:
    return _transform("ihfft" if inverse else "rfft", out, x, axes, x.shape[axes[-1]], scale)


@kernels.planner
def irfft(out: Layout, x: Layout, axes: Ints, size: int, inverse: bool, scale: float) -> Launch:
    return _transform("irfft" if inverse else "hfft", out, x, axes, size, scale)


@kernels.function
def argpartition(x: Array, axis: int, rank: int) -> Array:
    return np.ascontiguousarray(np.argpartition(x, rank, axis))
