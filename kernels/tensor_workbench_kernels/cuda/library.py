"""Sorting, solvers and transforms, which CuPy supplies. Each function here is given `xp` and that library's arrays."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from .. import reference
from ..backend import Launch
from ..layout import Layout
from . import checks, runtime, structured
from .array import Array, download, empty, upload
from .programs import apply, contiguous, kernels


def _from_library(function: Callable[..., Any]) -> Callable[..., Array]:
    @functools.wraps(function)
    def kernel(*args: Any) -> Array:
        driver = runtime.driver()
        dense = [contiguous(x) if type(x) is Array else x for x in args]
        with runtime.queued(function.__name__.strip("_")):
            result = function(driver.xp, *[driver.view(x) if type(x) is Array else x for x in dense])
            out = empty(result.shape, result.dtype)
            driver.view(out)[...] = result
        return out

    return kernel


def _waiting(why: str) -> Any:
    return runtime.during("sync stream", stream=runtime.current_stream().number, hidden=True, why=why)


def _require(holds: Any, problem: str) -> None:
    with _waiting("a matrix is checked"):
        if not holds.all():
            raise LinAlgError(problem)


def _adjoint(a: Any) -> Any:
    return a.swapaxes(-1, -2).conj()


def _finite(xp: Any, a: Any) -> Any:
    _require(xp.isfinite(a), "a matrix holds a NaN or an infinity; find its source with wb.find_nans()")
    return a


@_from_library
def _argsort(xp: Any, x: Any, axis: int) -> Any:
    with _waiting("a sort runs"):
        return xp.argsort(x, axis, kind="stable")


@kernels.function
def argsort(x: Array, axis: int, descending: bool) -> Array:
    if not descending:
        return _argsort(structured.widened(x), axis)
    backwards = _argsort(structured.widened(x.flip(axis)), axis).flip(axis)
    return apply(_from_end, [backwards, np.int64(x.shape[axis] - 1)], x.shape)


kernels.function(argsort, "unstable_argsort")
kernels.function(lambda x, axis, k, largest: contiguous(argsort(x, axis, largest).narrow(axis, 0, k)), "top")
kernels.function(lambda x, axis, rank: argsort(x, axis, False), "argpartition")


def _from_end(index: Any, last: Any) -> Any:
    return last - index


@_from_library
def _nonzero(xp: Any, mask: Any) -> Any:
    with _waiting("a shape depends on the data"):
        return xp.argwhere(mask)


def nonzero(array: Any) -> Any:
    found = _nonzero(contiguous(array, np.bool_))
    checks.settle()
    return found


@kernels.function
@_from_library
def solve(xp: Any, a: Any, b: Any, kind: str) -> Any:
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a, out = xp.broadcast_to(a, batch + a.shape[-2:]), xp.broadcast_to(b, batch + b.shape[-2:]).copy()
    size = a.shape[-1]
    if kind in ("upper", "lower"):  # Substitution, for the whole batch at once.
        for i in range(size) if kind == "lower" else reversed(range(size)):
            rest = slice(i + 1, size) if kind == "lower" else slice(0, i)
            out[..., i, :] /= a[..., i, i : i + 1]
            out[..., rest, :] -= a[..., rest, i : i + 1] * out[..., i : i + 1, :]
        return out
    regular = xp.asarray(xp.linalg.slogdet(a)[1] > -np.inf)[..., None, None]
    if kind == "invertible":
        _require(regular, "a matrix is singular, so it has no inverse; use wb.linalg.pinv or lstsq")
    return xp.where(regular, xp.linalg.solve(xp.where(regular, a, xp.eye(size, dtype=a.dtype)), out), np.nan)


@kernels.function
@_from_library
def det(xp: Any, a: Any) -> Any:
    return xp.linalg.det(a)


@kernels.function
@_from_library
def slogdet(xp: Any, a: Any) -> Any:
    sign, size = xp.linalg.slogdet(a)
    return xp.stack([size + 1j * xp.angle(sign) if a.dtype.kind == "c" else size, sign], -1).astype(a.dtype)


@kernels.function
@_from_library
def cholesky(xp: Any, a: Any, upper: bool) -> Any:
    problem = "a matrix is not positive-definite; add a little to its diagonal"
    try:
        with runtime.driver().raising():
            low = xp.linalg.cholesky(_hermitian(xp, a, upper))
    except LinAlgError:
        raise LinAlgError(problem) from None
    _require(~xp.isnan(low), problem)
    return low


def _hermitian(xp: Any, a: Any, upper: bool) -> Any:
    a = _adjoint(a) if upper else a
    return xp.tril(a) + _adjoint(xp.tril(a, -1))


@kernels.function
@_from_library
def eigh(xp: Any, a: Any, upper: bool) -> Any:
    values, vectors = xp.linalg.eigh(_finite(xp, _hermitian(xp, a, upper)))
    return xp.concatenate([values[..., None, :], vectors], -2)


@kernels.function
@_from_library
def eig(xp: Any, a: Any) -> Any:
    values, vectors = xp.linalg.eig(_finite(xp, a))
    return xp.concatenate([values[..., None, :], vectors], -2).astype(np.result_type(a.dtype, np.complex64))


@kernels.function
@_from_library
def svd(xp: Any, a: Any) -> Any:
    u, s, vh = xp.linalg.svd(_finite(xp, a), full_matrices=False)
    return xp.concatenate([u, s[..., None, :], _adjoint(vh)], -2)


@kernels.function
@_from_library
def qr(xp: Any, a: Any) -> Any:
    q, r = xp.linalg.qr(a)
    return xp.concatenate([q, r.swapaxes(-1, -2)], -2)


@kernels.function
@_from_library
def fft(xp: Any, x: Any, axes: tuple[int, ...], inverse: bool, scale: float) -> Any:
    out = xp.fft.ifftn(x, axes=axes, norm="forward") if inverse else xp.fft.fftn(x, axes=axes)
    return (out * scale).astype(np.result_type(x.dtype, np.complex64))


def _by_way_of_host(name: str, out: Layout, *signature: Any) -> Launch:
    dense = [Layout.dense(x.shape, x.dtype) if type(x) is Layout else x for x in signature]
    launch: Any = reference.kernels[name](out, *dense)

    def run(*args: Any) -> Array:
        arrays = [download(contiguous(x), f"{name} runs on the CPU") if type(x) is Array else x for x in args]
        return upload(launch.run(*arrays[: sum(type(x) is Layout for x in signature)]))

    return kernels.calling(run, out, *signature)


kernels.update({name: functools.partial(_by_way_of_host, name) for name in reference.host.NAMES})


@kernels.function
@_from_library
def rfft(xp: Any, x: Any, axes: tuple[int, ...], inverse: bool, scale: float) -> Any:
    out = xp.fft.rfftn(x, axes=axes) * scale
    return out.conj() if inverse else out


@kernels.function
@_from_library
def irfft(xp: Any, x: Any, axes: tuple[int, ...], size: int, inverse: bool, scale: float) -> Any:
    whole = (
        xp.fft.ifftn(x if inverse else x.conj(), axes=axes[:-1], norm="forward")
        if axes[1:]
        else x
        if inverse
        else x.conj()
    )
    # cuFFT, unlike NumPy, does not promise to ignore the imaginary parts that a real signal's transform cannot have.
    place = xp.arange(x.shape[axes[-1]]).reshape(-1, *[1] * (-1 - axes[-1]))
    whole = xp.where((place > 0) & (2 * place < size), whole, whole.real)
    return xp.fft.irfft(whole, size, axes[-1], norm="forward") * scale


@kernels.function
@_from_library
def spectrum(xp: Any, a: Any, kind: str) -> Any:
    if kind in ("upper", "lower"):
        return xp.linalg.eigvalsh(_finite(xp, _hermitian(xp, a, kind == "upper")))
    return xp.linalg.svd(_finite(xp, a), compute_uv=False) if kind == "singular" else xp.linalg.eigvals(_finite(xp, a))


@kernels.function
@_from_library
def gcd(xp: Any, x: Any, y: Any) -> Any:
    return xp.gcd(x, y)
