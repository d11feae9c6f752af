"""Factorisations of real matrices, as scripts that call LAPACK on each of a batch, on our threads.

The reference takes the other cases, and any call in which a matrix fails, for which it has the words.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

from .. import reference
from ..backend import Launch, source_of
from ..layout import Layout
from ..reference.scientific import ONE_THREAD, on_one_thread
from .fortran import Matrix, Script, address
from .ir import F64, I32
from .launch import kernels

_BLOCK = 32  # Columns of room, with which LAPACK works in blocks.
_LARGEST = 8192  # The size of any workspace then fits an int.
_FINITE = sys.float_info.max
Planner = Callable[..., None]


def routine(rank: int = 2, passes: int = 1, wide: bool = True) -> Callable[[Planner], Planner]:
    """Add a planner, which takes a script and the primitive's arguments with a matrix for each array, and the result's.

    Each result has this `rank`. If `wide`, small matrices are worked on in double precision, which costs them nothing.
    """

    def add(planner: Planner) -> Planner:
        def plan(out: Layout, *args: Any) -> Launch | None:
            arrays, (m, n) = [x for x in args if type(x) is Layout], args[0].shape[-2:]
            is_plain = all(x.dtype.char in "fd" and min(x.shape) > 0 and max(x.shape[-2:]) < 1 << 31 for x in arrays)
            if not (is_plain and max(m, n) <= _LARGEST and out.dtype.kind != "c" and address("dgetrf")):
                return None
            is_small, is_huge = max(m, n) < ONE_THREAD.start, min(m, n) >= ONE_THREAD.stop
            script = Script(out.shape[: out.ndim - rank], [*arrays, out], F64 if wide and is_small else args[0].dtype)
            planner(script, script.given[-1], *script.given[:-1], *args[len(arrays) :])
            steps = script.finish((m * n * script.given[-1].shape[-1] // 4 + 1000) * passes, not is_huge)
            steps.source = functools.partial(source_of, planner)
            launch = steps.launch()
            run = launch.into if is_small or is_huge else functools.partial(on_one_thread, launch.into)

            def into(*arrays: Any) -> None:
                try:
                    run(*arrays)
                    return
                except IndexError:
                    pass
                reference.kernels[planner.__name__](out, *args).into(*arrays)  # type: ignore[union-attr]

            whole = steps.launch(1, into)
            return launch.wrapped(whole.run, into) if run is launch.into else whole

        kernels[planner.__name__] = plan
        return planner

    return add


def _taken(script: Script, a: Matrix, keep: str = "", limit: float | None = None) -> tuple[Matrix, int, int]:
    return script.copy(a, script.matrix(a.shape[0], a.shape[1]), keep, limit), a.shape[0], a.shape[1]


def _room(script: Script, size: int, dtype: Any = None) -> tuple[Matrix, int]:
    return script.matrix(size, 1, dtype), size


def _call(script: Script, name: str, *args: Any, checked: bool = False) -> Matrix:
    """Gives LAPACK's `info`."""
    script.call(name, *args, info := script.matrix(1, 1, I32))
    return script.copy(info, info, limit=0) if checked else info


def _stack(script: Script, out: Matrix, *parts: Matrix) -> None:
    """Zeros fill out a short row."""
    top = 0
    for x in parts:
        height, width = x.shape
        script.copy(x, out.part(top, height, width))
        if width < out.shape[1]:
            rest = out.part(top, height, out.shape[1] - width, width)
            script.copy(rest, rest, "nothing")
        top += height


@routine()
def solve(script: Script, out: Matrix, a: Matrix, b: Matrix, kind: str) -> None:
    (factors, _, _), (x, n, columns) = _taken(script, a), _taken(script, b)
    if kind in ("upper", "lower"):
        script.call("trsm", "L", kind[0].upper(), "N", "N", n, columns, 1.0, factors, n, x, n)
        return _stack(script, out, x)
    pivots, nan = script.matrix(1, n, I32), script.matrix(1, 1)
    info = _call(script, "gesv", n, columns, factors, n, pivots, x, n, checked=kind == "invertible")
    script.call("laset", "A", 1, 1, float("nan"), float("nan"), nan, 1)
    script.copy(nan._replace(shape=x.shape, strides=(0, 0)), x, when=info)
    return _stack(script, out, x)


@routine(wide=False)
def lu(script: Script, out: Matrix, a: Matrix) -> None:
    x, m, n = _taken(script, a)
    _call(script, "getrf", m, n, x, m, pivots := script.matrix(1, min(m, n), I32))
    _stack(script, out, x, pivots)


@routine(wide=False)
def ldl(script: Script, out: Matrix, a: Matrix, hermitian: bool) -> None:
    x, n, _ = _taken(script, a, "lower")
    _call(script, "sytrf", "L", n, x, n, pivots := script.matrix(1, n, I32), *_room(script, n * _BLOCK))
    _stack(script, out, x, pivots)


def _cholesky(script: Script, a: Matrix, upper: bool, checked: bool) -> tuple[Matrix, Matrix]:
    x, n, _ = _taken(script, a.turned if upper else a, "lower")
    info = _call(script, "potrf", "L", n, x, n, checked=checked)
    script.copy(x.diagonal, x.diagonal, limit=float("inf"))  # Not every LAPACK notices a NaN.
    return x, info


@routine()
def cholesky(script: Script, out: Matrix, a: Matrix, upper: bool) -> None:
    _stack(script, out, _cholesky(script, a, upper, True)[0])


@routine(rank=0)
def cholesky_failure(script: Script, out: Matrix, a: Matrix, upper: bool) -> None:
    _stack(script, out, _cholesky(script, a, upper, False)[1])


def _reflected(script: Script, a: Matrix) -> tuple[Matrix, Matrix]:
    x, m, n = _taken(script, a)
    _call(script, "geqrf", m, n, x, m, scales := script.matrix(1, min(m, n)), *_room(script, n * _BLOCK))
    return x, scales


@routine(passes=4, wide=False)
def geqrf(script: Script, out: Matrix, a: Matrix) -> None:
    _stack(script, out, *_reflected(script, a))


@routine(passes=8)
def qr(script: Script, out: Matrix, a: Matrix) -> None:
    (x, scales), (m, n), k = _reflected(script, a), a.shape, min(a.shape)
    script.copy(x.part(0, k, n), out.part(m, n, k).turned, "upper")
    _call(script, "orgqr", m, k, k, x, m, scales, *_room(script, k * _BLOCK))
    _stack(script, out, x.part(0, m, k))


def _symmetric(script: Script, a: Matrix, upper: bool, job: str) -> tuple[Matrix, Matrix]:
    x, n, _ = _taken(script, a.turned if upper else a, "lower", _FINITE)  # Or LAPACK might never return.
    rooms = *_room(script, 1 + (6 + _BLOCK) * n + 2 * n * n * (job == "V")), *_room(script, 3 + 5 * n, I32)
    _call(script, "syevd", job, "L", n, x, n, values := script.matrix(1, n), *rooms, checked=True)
    return values, x


@routine(passes=30)
def eigh(script: Script, out: Matrix, a: Matrix, upper: bool) -> None:
    _stack(script, out, *_symmetric(script, a, upper, "V"))


def _singular(script: Script, a: Matrix, job: str) -> tuple[Matrix, Matrix, Matrix]:
    (x, m, n), k = _taken(script, a, limit=_FINITE), min(a.shape)
    values = script.matrix(1, k)
    u, vh = (script.matrix(m, k), script.matrix(k, n)) if job == "S" else (values, values)
    rooms = *_room(script, 4 * k * k * (job == "S") + 10 * k + (m + n) * _BLOCK), script.matrix(8, k, I32)
    _call(script, "gesdd", job, m, n, x, m, values, u, m, vh, k, *rooms, checked=True)
    return u, values, vh.turned


@routine(passes=30)
def svd(script: Script, out: Matrix, a: Matrix) -> None:
    _stack(script, out, *_singular(script, a, "S"))


@routine(rank=1, passes=15)
def spectrum(script: Script, out: Matrix, a: Matrix, kind: str) -> None:
    values = _singular(script, a, "N")[1] if kind == "singular" else _symmetric(script, a, kind == "upper", "N")[0]
    _stack(script, out, values)
