"""One row per operator: its name and a call's arguments, in which NumPy arrays stand for tensors."""

import functools
import math
from dataclasses import dataclass

import numpy as np
import optree
import pytest

import tensor_workbench as wb

_rng = np.random.default_rng(0)


def real(*shape):
    return np.asarray(_rng.standard_normal(shape))


def within(low, high, *shape):
    return np.asarray(_rng.uniform(low, high, shape))


def whole(high, *shape):
    return np.asarray(_rng.integers(0, high, shape))


def _hermitian(x):
    return x + x.mH


@dataclass
class Row:
    name: str
    args: tuple
    kwargs: dict
    before: object = None  # Prepares the first argument.
    after: object = None  # Reduces a result that is not unique to the part that is.

    def resolve(self, lib):
        if "." in self.name or callable(getattr(lib, self.name, None)):
            return functools.reduce(getattr, self.name.split("."), lib)
        found = getattr(lib.Tensor, self.name)
        return found if callable(found) else found.__get__


ROWS = []


def rows(names, *args, before=None, after=None, **kwargs):
    ROWS.extend(Row(name, args, kwargs, before, after) for name in names.split())


def over(rows):
    return pytest.mark.parametrize("row", rows, ids=lambda row: row.name)


def strided(lib, array):
    """For us, a tensor with gaps between its elements, and its axes in reverse order in memory."""
    if lib is not wb:
        return lib.tensor(array)
    spaced = np.zeros((*array.shape[::-1], 2), array.dtype)[..., 0].T
    spaced[...] = array
    return lib.from_numpy(spaced)


def bind(row, lib, convert=strided, operator=None):
    """The row as a function of its floating-point arrays that returns a list of results, and those arrays."""
    leaves, tree = optree.tree_flatten((row.args, row.kwargs))
    places = [i for i, x in enumerate(leaves) if isinstance(x, np.ndarray) and x.dtype.kind in "fc"]

    def function(*tensors):
        values = [convert(lib, x) if isinstance(x, np.ndarray) else x for x in leaves]
        for place, tensor in zip(places, tensors, strict=True):
            values[place] = tensor
        (first, *rest), kwargs = tree.unflatten(values)
        out = (operator or row.resolve(lib))(row.before(first) if row.before else first, *rest, **kwargs)
        out = row.after(out) if row.after else out
        return list(out) if isinstance(out, (tuple, list)) else [out]

    return function, [leaves[i] for i in places]


X, Y, Z, CUBE, VECTOR = real(3, 4), real(3, 4), real(4), real(2, 3, 4), real(4)
POSITIVE, UNIT, MASK, BITS = within(0.5, 3, 3, 4), within(0.1, 0.9, 3, 4), real(3, 4) > 0, whole(7, 3, 4)
SQUARE, TALL, WIDE, PLACES = real(2, 3, 3) + 2 * np.eye(3), real(2, 4, 3), real(2, 2, 4), np.array([2, 0])
COMPLEX, REPEATS = X + 1j * Y, whole(3, 3, 4)

UNARY = """abs neg sign sgn exp exp2 expm1 reciprocal square sin cos tan sinh cosh tanh asinh atan sigmoid erf erfc sinc
    floor ceil round trunc frac deg2rad rad2deg positive nan_to_num isnan isinf isfinite isposinf isneginf isreal
    signbit logical_not angle conj real"""
OF_POSITIVE, OF_UNIT = "log log1p log2 log10 sqrt rsqrt lgamma digamma", "asin acos atanh erfinv logit"
BINARY = """add sub mul div true_divide floor_divide remainder fmod maximum minimum fmax fmin atan2 hypot copysign
    nextafter logaddexp logaddexp2 eq ne lt le gt ge isclose logical_and logical_or logical_xor clamp_min clamp_max"""
rows(UNARY, X * 3)
rows(OF_POSITIVE, POSITIVE)
rows(OF_UNIT, UNIT)
rows("acosh", POSITIVE + 1)
rows("lgamma digamma", -POSITIVE)
rows("polygamma", 2, POSITIVE - 2)
rows(BINARY, X, Z)
rows("float_power ldexp rsub special.xlog1py", POSITIVE, Y * Y)
rows("special.ndtr special.entr", POSITIVE)
rows("gcd lcm", whole(90, 3, 4) - 9, BITS * 6)
rows("heaviside", BITS - 3, REPEATS)
rows("pow xlogy", POSITIVE, Y * Y)
rows("pow __rpow__ __rsub__ __rtruediv__ __rmod__ __rfloordiv__", POSITIVE, 3)
rows("add sub", X, Z, alpha=2)
rows("div", X, Z, rounding_mode="trunc")
rows("round", X, decimals=1)
rows("logit", UNIT, 0.3)
rows("bitwise_not", BITS)
rows("bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift __rlshift__", BITS, 2)
rows("clamp", X, -0.5, 0.5)
rows("clamp lerp addcmul", X, Y, Z)
rows("addcdiv", X, Y, POSITIVE, value=2)
rows("where", MASK, X, Z)
rows("masked_fill", X, MASK, 2)
rows("allclose equal", X, Y)
rows("imag view_as_real adjoint resolve_conj resolve_neg conj conj_physical H mH", COMPLEX)
rows("complex polar", POSITIVE, Y)
rows("view_as_complex", real(3, 2), before=lambda x: x.contiguous())

REDUCTIONS = """sum mean prod amax amin max min argmax argmin any all var std var_mean std_mean nansum nanmean median
    nanmedian count_nonzero norm"""
SCANS = "logsumexp cumsum cumprod cummax cummin logcumsumexp softmax log_softmax sort argsort mode"
rows(REDUCTIONS + " aminmax", CUBE)
rows(REDUCTIONS + " aminmax " + SCANS, CUBE, dim=1)
rows("sum mean amax var logsumexp nansum", CUBE, dim=(0, -1), keepdim=True)
rows("sum mean", X, axis=0, keepdims=True)
rows("topk kthvalue", CUBE, 2, 1)
rows("topk kthvalue", real(400, 3), 5, 0)
rows("topk", real(2, 600), 3, largest=False)
rows("quantile nanquantile", CUBE, 0.3, 1)
rows("quantile", CUBE, np.array([0.2, 0.7]), keepdim=True, interpolation="midpoint")
rows("diff", X, 2, 0, Y)
rows("trapezoid cumulative_trapezoid", X, Z)
rows("cov corrcoef trace", X)
rows("cov", X, fweights=np.array([1, 2, 3, 1]), aweights=within(1, 2, 4))
for order in (0, 1, 3, -1.5, math.inf):
    rows("norm linalg.vector_norm", CUBE, order, -1)
rows("dist cdist", X, Y, 3)
rows("cdist", X, Y, compute_mode="use_mm_for_euclid_dist")
for order in (0.5, 1, 2, math.inf):
    rows("cdist", CUBE, Y[:2], order)
rows("renorm", X, 2, 0, 1.5)

rows("matmul", CUBE, real(4, 2))
rows("matmul mv inner", X, Z)
rows("mm", X, real(4, 2))
rows("bmm", CUBE, TALL)
rows("dot vdot outer", Z, VECTOR)
rows("addmm", real(3, 2), X, real(4, 2), beta=2, alpha=3)
rows("addmv", real(3), X, Z, beta=2)
rows("addr", X, real(3), Z)
rows("baddbmm", SQUARE, CUBE, TALL)
rows("addbmm", real(3, 3), CUBE, TALL)
rows("einsum", "bij,ij,j->bi", CUBE, X, Z)
rows("einsum", "bii->b", SQUARE)
rows("tensordot kron", CUBE, X)
rows("tensordot", CUBE, TALL, ([2, 0], [1, 0]))
rows("cross linalg.cross", TALL, real(2, 4, 3))

rows("T t mT flatten ravel clone contiguous tril triu diag diagflat diagonal diag_embed fliplr flipud rot90 unbind", X)
rows("float double half long int short byte bool zeros_like ones_like", POSITIVE)
rows("view", CUBE, (6, -1), before=lambda x: x.contiguous())
rows("reshape", CUBE, (4, -1))
rows("reshape_as view_as", Z, real(2, 2))
rows("unflatten", X, 1, (2, 2))
rows("permute", CUBE, (2, 0, 1))
rows("transpose movedim select", CUBE, 0, -1)
rows("squeeze unsqueeze", real(3, 1), 1)
rows("expand broadcast_to repeat tile", Z, (2, 4))
rows("expand_as broadcast_tensors atleast_1d atleast_2d atleast_3d block_diag", Z, X)
rows("as_strided", X, (2, 2, 3), (1, 0, 2), before=lambda x: x.contiguous())
rows("sum_to_size", CUBE, (3, 1))
rows("narrow unfold", CUBE, 2, 2, 1)
rows("split chunk tensor_split roll repeat_interleave", CUBE, 3, 2)
rows("repeat_interleave", X, np.array([2, 0, 1]), 0, output_size=3)
rows("roll", X, 5)
rows("vsplit hsplit dsplit", real(2, 4, 2), 2)
rows("combinations", Z, 3, True)
rows("unravel_index", BITS, (2, 4))
rows("flip", CUBE, (0, 2))
rows("cat stack hstack vstack dstack column_stack", [X, Y])
rows("meshgrid", Z, real(2), indexing="xy")
rows("cartesian_prod", Z, real(2))
rows("diag diag_embed", Z, -1)
rows("select_scatter", X, Z, 0, 1)
rows("slice_scatter", X, real(3, 2), 1, 1, None, 2)
rows("diagonal_scatter", CUBE, real(3, 2), 1, 0, 2)

rows("__getitem__", CUBE, (slice(None), PLACES, slice(1, None, 2)))
rows("gather", X, 1, REPEATS)
rows("index_select", X, 1, PLACES)
rows("take", X, BITS - 3)
rows("take_along_dim", X, REPEATS[:1], 1)
rows("scatter", X, 0, np.array([[2, 0, 1]]), Y)
rows("scatter_add", X, 0, REPEATS, Y)
for how in ("sum", "prod", "mean", "amax", "amin"):
    rows("scatter_reduce", X, 0, REPEATS, Y, how)
    rows("scatter_reduce", X, 0, REPEATS, Y, how, include_self=False)
rows("index_add index_copy", X, 0, PLACES, real(2, 4))
rows("index_reduce", X, 0, PLACES, real(2, 4), "amax")
rows("index_fill", X, 1, PLACES - 1, 2)
rows("index_put", X, (np.array([1, 1]), PLACES // 3), real(2), True)
rows("put", X, PLACES - 1, real(2), True)
rows("masked_select", X, MASK)
rows("masked_scatter", X, MASK, CUBE)
rows("nonzero argwhere", BITS)
rows("unique unique_consecutive", REPEATS, return_inverse=True, return_counts=True)
rows("unique", whole(2, 2, 9), return_inverse=True, dim=1)
rows("bincount", whole(5, 9), minlength=6)
rows("histc", X, 5)
rows("searchsorted", X, Y, before=lambda x: x.sort().values)
rows("bucketize", BITS, np.array([1, 3, 3, 5]), right=True)
rows("isin", BITS, whole(20, 9))

rows("zeros ones", 2, 3)
rows("eye tril_indices triu_indices", 3, 4)
rows("full", (2, 3), 1.5)
rows("full_like", X, 2)
rows("new_zeros new_ones", X, (2,))
rows("new_full", X, (2,), 3)
rows("arange linspace logspace", -1, 2.5, 3)
rows("fft.fftfreq fft.rfftfreq", 5, 0.5)

rows("linalg.inv linalg.det linalg.slogdet linalg.matrix_exp linalg.cond linalg.diagonal linalg.matrix_rank", SQUARE)
rows("inverse det slogdet logdet matrix_exp pinverse", SQUARE)
rows("linalg.matrix_power matrix_power", SQUARE, -3)
rows("linalg.solve cholesky_solve", SQUARE, real(3, 3) + 3 * np.eye(3))
rows("cholesky_inverse", SQUARE, before=_hermitian)
rows("linalg.solve", SQUARE, real(3))
rows("linalg.solve_triangular", SQUARE, CUBE, upper=True)
rows("linalg.solve_triangular", SQUARE, real(5, 4, 2, 1, 3), upper=True, left=False, unitriangular=True)
rows("linalg.cholesky", SQUARE, before=lambda x: x @ x.mH)
rows("linalg.cholesky", SQUARE, before=lambda x: x @ x.mH, upper=True)
rows("linalg.eigh", SQUARE, before=_hermitian, after=lambda out: (out[0], out[1].abs()))
rows("linalg.eigvalsh", SQUARE, "U", before=_hermitian)
rows("linalg.eig", SQUARE, after=lambda out: (out[0].abs().sort().values, out[1].abs().sum(-1)))
rows("linalg.eigvals", SQUARE, after=lambda out: out.exp().sum(-1))
for matrices in (TALL, WIDE):
    rows("linalg.svd", matrices, False, after=lambda out: (out[0].abs(), out[1], out[2].abs(), out[0] @ out[2]))
    rows("linalg.qr linalg.svdvals linalg.pinv", matrices)
rows("linalg.qr", WIDE, "complete")
rows("svd", TALL, after=lambda out: out[0] @ out[2].mH)
rows("linalg.pinv", TALL, before=lambda x: x @ x.mH, rtol=1e-5)
rows("linalg.lstsq", TALL, real(2, 4, 2), after=lambda out: out[0])
rows("linalg.multi_dot", [real(3), X, real(4, 2), real(2, 5)])
rows("linalg.inv", real(32, 32) + 9 * np.eye(32))
rows("linalg.vecdot", X, Z)
for order in ("fro", "nuc", 1, -2, -math.inf):
    rows("linalg.norm linalg.matrix_norm", CUBE, order, (2, 0), True)
for kind in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft"):
    rows(f"fft.{kind}", CUBE, 5, 1, "ortho")
    rows(f"fft.{kind}2", CUBE)
    rows(f"fft.{kind}n", CUBE, (3, 2), (2, 0), "forward")
rows("fft.fftshift fft.ifftshift", CUBE)
rows("hann_window hamming_window blackman_window bartlett_window", 6)
rows("hann_window bartlett_window", 5, periodic=False)
rows("stft", real(2, 20), 8, 3, 5, within(1, 2, 5), normalized=True, return_complex=True)
rows("istft", COMPLEX, 4, 2, window=within(1, 2, 4), length=9)

rows("linalg.lu_factor linalg.lu_factor_ex linalg.inv_ex lu", SQUARE)
for matrices in (TALL, WIDE):
    rows("linalg.lu qr geqrf", matrices)
rows("linalg.solve_ex", SQUARE, real(3))
PIVOTS = np.array([[2, 3, 3], [3, 2, 3]], np.int32)
rows("linalg.lu_solve", SQUARE, PIVOTS, real(3, 2))
rows("linalg.lu_solve", SQUARE, PIVOTS, real(2, 3), left=False)
rows("lu_solve", CUBE, SQUARE, PIVOTS)
rows("lu_unpack", TALL, PIVOTS)
rows("linalg.ldl_factor linalg.ldl_factor_ex", SQUARE, before=_hermitian, hermitian=True)
rows("linalg.ldl_solve", SQUARE, np.array([[-2, -2, 3], [1, 2, 3]], np.int32), CUBE)
rows("linalg.cholesky_ex cholesky", SQUARE, before=lambda x: x @ x.mH)
rows("linalg.householder_product orgqr", TALL, real(2, 2))
rows("ormqr", TALL, real(2, 3), WIDE, False, True)
rows("triangular_solve", CUBE, SQUARE, transpose=True)
rows("linalg.tensorinv", real(4, 2, 2), 1)
rows("linalg.tensorsolve", real(2, 4, 2), Z, (0, 2))
rows("linalg.vander vander", Z, N=3)
rows("chain_matmul", X, real(4, 2), real(2, 3))
rows("frobenius_norm nuclear_norm", CUBE, (0, 2))

OF_REALS = "airy_ai bessel_j0 bessel_j1 erfcx i0e i1 i1e log_ndtr spherical_bessel_j0"
OF_POSITIVES = "bessel_y0 bessel_y1 modified_bessel_k0 modified_bessel_k1 scaled_modified_bessel_k0"
rows(" ".join(f"special.{name}" for name in OF_REALS.split()) + " i0 frexp msort hash_tensor", X)
rows(" ".join(f"special.{name}" for name in OF_POSITIVES.split()) + " special.scaled_modified_bessel_k1", POSITIVE)
rows("special.ndtri", UNIT)
rows("special.zeta igamma igammac", BITS + 2, POSITIVE)
rows("mvlgamma", POSITIVE + 1, 3)
POLYNOMIALS = [f"special.{shifted}chebyshev_polynomial_{kind}" for shifted in ("", "shifted_") for kind in "tuvw"]
POLYNOMIALS += [f"special.{name}" for name in ("hermite_polynomial_h", "hermite_polynomial_he")]
POLYNOMIALS += ["special.laguerre_polynomial_l", "special.legendre_polynomial_p"]
rows(" ".join(POLYNOMIALS), X, BITS - 1)
rows("gradient", CUBE, dim=(1, 2), spacing=2.0)
rows("gradient", X, spacing=[np.array([0.0, 1, 3]), np.array([1.0, 2, 4, 7])], edge_order=2)
rows("histogram", X, 3, density=True)
rows("histogramdd", X, [2, 1, 3, 2], after=lambda out: (out[0], *out[1]))
rows("nonzero_static", REPEATS, size=11)
rows("segment_reduce", X, "mean", lengths=np.array([2, 1]))
rows("as_strided_scatter", X, real(2, 2), (2, 2), (1, 5), 1, before=lambda x: x.contiguous())
rows("kaiser_window signal.windows.nuttall signal.windows.cosine signal.windows.exponential", 6)

# They have no derivative.
NO_DERIVATIVE = {
    "geqrf",
    "histogram",
    "histogramdd",
    "linalg.ldl_factor",
    "linalg.ldl_factor_ex",
    "linalg.ldl_solve",
    *POLYNOMIALS,
}
# The shape of their result, or the result itself, is read from the data.
DATA_DEPENDENT = {
    "allclose",
    "equal",
    "masked_select",
    "nonzero",
    "argwhere",
    "unique",
    "unique_consecutive",
    "bincount",
}
