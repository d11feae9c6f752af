"""Which operators `autocast` runs in half precision and which in float32, on each device."""

from __future__ import annotations

import functools
from typing import Any

from .. import fft, linalg, nn  # noqa: F401  They declare the operators that are named below.
from .._base import dtypes
from .._core.tensor import Tensor
from .._dispatch import local
from .._dispatch.keys import AUTOCAST, BACKENDS, CPU, CUDA
from .._dispatch.operator import Kernel, Operator, operators

_NARROW = """matmul mm bmm addmm addbmm baddbmm einsum linalg.vecdot nn.linear nn.prelu nn.scaled_dot_product_attention
nn.conv1d nn.conv2d nn.conv3d nn.conv_tbc nn.conv_transpose1d nn.conv_transpose2d nn.conv_transpose3d
chain_matmul linalg.multi_dot"""
_WIDE = """prod cdist nn.cross_entropy nn.nll_loss nn.mse_loss nn.l1_loss nn.smooth_l1_loss nn.huber_loss nn.kl_div
nn.binary_cross_entropy nn.binary_cross_entropy_with_logits nn.margin_ranking_loss nn.cosine_embedding_loss
nn.triplet_margin_loss nn.hinge_embedding_loss nn.poisson_nll_loss nn.soft_margin_loss nn.multi_margin_loss
nn.multilabel_margin_loss nn.ctc_loss nn.grid_sample polar view_as_complex stft quantile nanquantile
cholesky cholesky_inverse cholesky_solve inverse pinverse lu_solve triangular_solve geqrf orgqr ormqr qr svd
linalg.cholesky linalg.cholesky_ex linalg.cond linalg.eig linalg.eigh linalg.eigvals linalg.eigvalsh linalg.inv
linalg.inv_ex linalg.householder_product linalg.lstsq linalg.matrix_rank linalg.qr linalg.solve linalg.svd
linalg.svdvals linalg.tensorinv linalg.tensorsolve lu linalg.lu linalg.lu_factor linalg.lu_factor_ex
linalg.lu_solve linalg.ldl_factor linalg.ldl_factor_ex linalg.ldl_solve linalg.solve_ex linalg.solve_triangular det
logdet slogdet linalg.det linalg.slogdet linalg.pinv matrix_exp linalg.matrix_exp"""
_FOURIER = " ".join(name for name in operators if name.startswith("fft.") and not name.endswith(("shift", "freq")))
# For each device, the operators whose inputs are narrowed, and those whose inputs are widened.
_POLICIES = {
    CPU: (
        _NARROW,
        f"""{_WIDE} {_FOURIER} trace nn.avg_pool3d nn.max_pool3d nn.adaptive_avg_pool3d nn.adaptive_max_pool3d
        nn.max_unpool1d nn.max_unpool2d nn.max_unpool3d nn.fractional_max_pool2d nn.fractional_max_pool3d""",
    ),
    CUDA: (
        f"{_NARROW} mv addmv addr",
        f"""{_WIDE} {_FOURIER} softmax log_softmax logsumexp sum cumsum cumprod norm renorm dist linalg.vector_norm
        linalg.matrix_norm exp expm1 log log10 log2 log1p pow reciprocal rsqrt acos asin cosh sinh tan erfinv
        nn.softplus nn.layer_norm nn.group_norm nn.rms_norm nn.cosine_similarity nn.pdist nn.interpolate""",
    ),
}
# These are made of products, but keep the precision of their inputs.
_UNCHANGED = "mv addmv addr dot vdot cov corrcoef nn.interpolate nn.bilinear nn.affine_grid"


def cast_floats(value: Any, choose: Any) -> Any:
    """`choose(device key)` gives the dtype for the tensors there, or None. Doubles stay as they are."""
    if isinstance(value, Tensor):
        chosen = choose(value._keys & BACKENDS) if value.is_floating_point() else None
        return value if chosen is None or value.dtype is dtypes.float64 else value.to(chosen)
    if type(value) in (list, tuple):
        return type(value)(cast_floats(item, choose) for item in value)
    return {key: cast_floats(item, choose) for key, item in value.items()} if type(value) is dict else value


def _casting(is_narrow: dict[int, bool | None], op: Operator, below: Kernel) -> Kernel:
    """`is_narrow` has the devices on which autocast ends at this operator. None leaves the inputs as they are."""

    def kernel(*args: Any, **kwargs: Any) -> Any:
        state = local.get()
        chosen = {key: dtype for key, dtype in state.autocast if key in is_narrow}
        if not chosen:
            return below(*args, **kwargs)
        targets = {
            key: dtype if is_narrow[key] else dtypes.float32
            for key, dtype in chosen.items()
            if is_narrow[key] is not None
        }
        args, kwargs = cast_floats((args, kwargs), targets.get)
        return local.run(state.but(autocast=()), op.call, *args, **kwargs)

    return kernel


_rules: dict[str, dict[int, bool | None]] = {name: dict.fromkeys(_POLICIES) for name in _UNCHANGED.split()}
for _key, _lists in _POLICIES.items():
    for _narrow, _names in zip((True, False), _lists, strict=True):
        for _name in _names.split():
            _rules.setdefault(_name, {})[_key] = _narrow
for _name in _rules.keys() & operators.keys():
    _way = "the autocast dtype" if True in _rules[_name].values() else "float32"
    _reason = f"casts its inputs to {_way}" if set(_rules[_name].values()) != {None} else "keeps its inputs' dtypes"
    operators[_name].register(AUTOCAST, functools.partial(_casting, _rules[_name]), layer=True, reason=_reason)
