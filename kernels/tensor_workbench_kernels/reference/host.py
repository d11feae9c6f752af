"""The kernels that only SciPy has. Other devices copy their operands here."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from .. import cores
from ..backend import Launch, Refused
from ..layout import Layout, memory_order
from ..memory import allocator
from .arrays import kernels, lays_out
from .scientific import lapack

Array = np.ndarray
POLYNOMIALS = ("chebyv", "chebyw", "chebyt", "chebyu", "hermite", "hermitenorm", "laguerre", "legendre")
_DRAWS, _PIECE = ("poisson", "binomial"), 1 << 14


def _routine(name: str, a: Array, hermitian: bool = False) -> Any:
    import scipy.linalg.lapack

    return scipy.linalg.lapack.get_lapack_funcs("he" + name[2:] if hermitian and a.dtype.kind == "c" else name, (a,))


def _above_row(a: Array, factorise: Callable[[Array], tuple[Array, Array]]) -> Array:
    """Each matrix's factors, above a row that begins with a vector."""
    out = np.zeros((*a.shape[:-2], a.shape[-2] + 1, a.shape[-1]), a.dtype)
    for index in np.ndindex(a.shape[:-2]) if a.size else ():
        out[index][:-1], vector = factorise(a[index])
        out[index][-1, : len(vector)] = vector
    return out


@lapack
def lu(a: Array) -> Array:
    getrf = _routine("getrf", a)
    return _above_row(a, lambda matrix: ((found := getrf(matrix))[0], found[1] + 1))


@lapack
def ldl(a: Array, hermitian: bool) -> Array:
    sytrf = _routine("sytrf", a, hermitian)
    return _above_row(a, lambda matrix: (np.tril((found := sytrf(matrix, lower=1))[0]), found[1]))


@lapack
def geqrf(a: Array) -> Array:
    routine = _routine("geqrf", a)
    return _above_row(a, lambda matrix: routine(matrix)[:2])


@kernels.function
def permutation(pivots: Array, size: int) -> Array:
    if pivots.size and not 1 <= pivots.min() <= pivots.max() <= size:
        raise Refused(f"each pivot must be from 1 to {size}; pass those that lu_factor gave")
    swaps = pivots.reshape(int(np.prod(pivots.shape[:-1])), pivots.shape[-1]) - 1
    each, order = np.arange(len(swaps)), np.tile(np.arange(size), (len(swaps), 1))
    for row, other in enumerate(swaps.T):
        order[each, other], order[:, row] = order[:, row].copy(), order[each, other]
    return order.reshape(*pivots.shape[:-1], size)


@lapack
def ldl_solve(factors: Array, pivots: Array, b: Array, hermitian: bool) -> Array:
    out, sytrs = np.empty_like(b), _routine("sytrs", factors, hermitian)
    for index in np.ndindex(b.shape[:-2]):
        row = pivots[index][0]
        first, second = np.flatnonzero(row < 0)[::2], np.flatnonzero(row < 0)[1::2]
        # LAPACK trusts the pivots, among which negative ones come in pairs.
        if not (((row != 0) & (-len(row) <= row) & (row <= len(row))).all() and np.array_equal(first + 1, second)):
            raise Refused("these are not the pivots that ldl_factor gave")
        out[index] = sytrs(factors[index], row.astype(np.int32), b[index], lower=1)[0]
    return out


@lapack
def cholesky_failure(a: Array, upper: bool) -> Array:
    orders, potrf = np.zeros(a.shape[:-2], np.int32), _routine("potrf", a)
    for index in np.ndindex(orders.shape) if a.size else ():
        factor, order = potrf(a[index], lower=not upper)
        spoiled = np.flatnonzero(np.isnan(factor.diagonal()))
        orders[index] = order or (spoiled[0] + 1 if spoiled.size else 0)
    return orders


@lapack
def matrix_exp(a: Array) -> Array:
    import scipy.linalg

    finite = np.isfinite(a).all((-2, -1), keepdims=True)
    return np.where(finite, scipy.linalg.expm(np.where(finite, a, 0).astype(np.result_type(a, np.float64))), np.nan)


def _of_degree(evaluate: Callable[..., Array]) -> Callable[..., Array]:
    """Polynomials take a whole degree, and are zero below degree 0."""
    return lambda x, n: np.where(n <= -1, 0, evaluate(np.nan_to_num(n).clip(0, 1 << 31).astype(np.long), x))


def _least_count(below: Callable[[Array], Array], u: Array, guess: Array, most: Any) -> Array:
    """The smallest count at which a distribution function reaches `u`, by stepping from a guess."""
    count = np.clip(np.nan_to_num(guess), 0, most).round()
    for _ in range(1000):
        step = ((count < most) & (below(count) < u)) * 1 - ((count > 0) & (below(count - 1) >= u))
        if not step.any():
            break
        count = count + step
    return count


def _others(s: Any) -> dict[str, Callable[..., Array]]:
    """What SciPy has under no one name."""

    def near(u: Array, mean: Array, variance: Array, skew: Any) -> Array:  # Cornish and Fisher's expansion.
        return mean + np.sqrt(variance) * (z := s.ndtri(u)) + skew * (z * z - 1) / 6

    def chebyshev(sign: int) -> Callable[..., Array]:
        return _of_degree(lambda n, x: s.eval_chebyu(n, x) + sign * s.eval_chebyu(n - 1, x))

    def gamma_slope(a: Array, u: Array) -> Array:
        return (s.gammaincinv(a * (1 + 1e-6), u) - s.gammaincinv(a * (1 - 1e-6), u)) / (2e-6 * a)

    return {name: _of_degree(getattr(s, f"eval_{name}")) for name in POLYNOMIALS[2:]} | {
        "chebyv": chebyshev(-1),
        "chebyw": chebyshev(1),
        "airy_ai": lambda x: s.airy(x)[0],
        "airy_ai_slope": lambda x: s.airy(x)[1],
        "gamma_slope": gamma_slope,
        "poisson": lambda rate, u: _least_count(lambda k: s.pdtr(k, rate), u, near(u, rate, rate, 1), np.inf),
        "binomial": lambda n, p, u: _least_count(
            lambda k: s.betainc(n - k, k + 1, 1 - p), u, near(u, n * p, n * p * (1 - p), 1 - 2 * p), np.floor(n)
        ),
    }


@kernels.planner
def by_scipy(out: Layout, name: str, *operands: Layout) -> Launch:
    import scipy.special

    function, allocate = _others(scipy.special).get(name) or getattr(scipy.special, name), allocator(out)
    # These are worked out in double precision whatever they are given.
    is_direct = type(function) is np.ufunc and function.nin == 1

    def fill(*arrays: Array) -> None:
        if is_direct:
            function(*arrays)
        else:
            arrays[-1][...] = function(*[x.astype(np.float64) for x in arrays[:-1]])

    def into(*arrays: Array) -> None:
        flat = [x.transpose(order).reshape(-1) for x in (*np.broadcast_arrays(*arrays[:-1]), arrays[-1])]
        cores.in_pieces(lambda piece: fill(*[x[piece] for x in flat]), out.size, _PIECE)

    order = memory_order((out,), out.shape) or tuple(range(out.ndim))
    is_one_piece = out.size < 2 * _PIECE and name not in _DRAWS
    small: Any = function if is_direct else fill
    launch = Launch.filling(small if is_one_piece else into, [allocate], "numpy", f"scipy.special: {name}")
    return launch.but(function, small) if is_direct and is_one_piece and lays_out(operands, out) else launch


NAMES = ("lu", "ldl", "geqrf", "permutation", "ldl_solve", "cholesky_failure", "matrix_exp", "by_scipy")
