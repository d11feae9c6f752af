"""The named tuples that operators return, by the operators' names. Those with the same fields share a class."""

from . import _ops
from ._ops import linalg

__all__ = [
    "aminmax", "cummax", "cummin", "frexp", "geqrf", "histogram", "histogramdd", "kthvalue", "linalg_cholesky_ex",
    "linalg_eig", "linalg_eigh", "linalg_inv_ex", "linalg_ldl_factor", "linalg_ldl_factor_ex", "linalg_lstsq",
    "linalg_lu", "linalg_lu_factor", "linalg_lu_factor_ex", "linalg_qr", "linalg_slogdet", "linalg_solve_ex",
    "linalg_svd", "lu_unpack", "max", "median", "min", "mode", "nanmedian", "qr", "slogdet", "sort", "svd", "topk",
    "triangular_solve",
]  # fmt: skip
__dir__ = __all__.copy

cummax = cummin = kthvalue = max = median = min = mode = nanmedian = sort = topk = _ops.ValuesIndices
aminmax = _ops.MinMax
frexp = _ops.Binary
geqrf = _ops.Reflectors
histogram = histogramdd = _ops.Histogram
svd = _ops.USV
triangular_solve = _ops.Solution
linalg_cholesky_ex = linalg.CholeskyInfo
linalg_eig = linalg_eigh = linalg.Eigen
linalg_inv_ex = linalg.InverseInfo
linalg_ldl_factor = linalg.LDLFactors
linalg_ldl_factor_ex = linalg.LDLInfo
linalg_lstsq = linalg.LeastSquares
linalg_lu = lu_unpack = linalg.PLU
linalg_lu_factor = linalg.LUFactors
linalg_lu_factor_ex = linalg.LUInfo
linalg_qr = qr = linalg.QR
linalg_slogdet = slogdet = linalg.SignLog
linalg_solve_ex = linalg.SolutionInfo
linalg_svd = linalg.SVD
