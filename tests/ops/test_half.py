"""Half precision is computed in float32, and rounded once."""

import numpy as np
import pytest

import operator_table as table
import tensor_workbench as wb
from operator_table import bind, over

F = wb.nn.functional
# They name a dtype, or take a step of the size of one.
OWN_DTYPE = {"float", "double", "half", "float_power", "isclose", "allclose"}


@over([row for row in table.ROWS if row.name not in OWN_DTYPE and not (row.before or row.after)])
def test_each_row_is_its_float32_result_rounded(row):
    function, arrays = bind(row, wb)
    inputs = [wb.tensor(x).to(wb.bfloat16 if x.dtype.kind == "f" else None) for x in arrays]
    try:
        actual = function(*inputs)
    except wb.DTypeError:  # Matrices are not factorised in half precision.
        return
    for got, want in zip(actual, function(*[x.float() if x.is_floating_point() else x for x in inputs]), strict=True):
        if getattr(got, "dtype", None) is wb.bfloat16:
            np.testing.assert_allclose(got.float(), want, rtol=2**-8, atol=1e-6)


X, SIGNS = wb.full((1, 32, 32), 300.0).half(), wb.tensor([1.0, -1.0]).repeat(16).half()
LARGE = {
    "std": lambda x: (x * SIGNS).std(),
    "avg_pool2d": lambda x: F.avg_pool2d(x, 32),
    "adaptive_avg_pool1d": lambda x: F.adaptive_avg_pool1d(x * 100, 3),
    "addmm": lambda x: wb.addmm(x[0], x[0], x[0], alpha=1e-3),
    "addmv": lambda x: wb.addmv(x[0, 0], x[0], x[0, 0], alpha=1e-3),
    "addbmm": lambda x: wb.addbmm(x[0], x, x, alpha=1e-3),
    "linear": lambda x: F.linear(x, x[0] * 0 + 8, x[0, 0] * -200),
    "conv1d": lambda x: F.conv1d(x, x[..., :1] * 0 + 8, x[0, 0, :1] * -200),
    "attention": lambda x: F.scaled_dot_product_attention(x, x, x),
    "einsum": lambda x: wb.einsum("bij,bkl->b", x, x * 2**-22),
    "addcmul": lambda x: wb.addcmul(x * -200, x, x),
    "add": lambda x: wb.add(x * -200, x, alpha=300),
    "scale": lambda x: (x / 1024) * wb.tensor(65536.0),
    "mse_loss": lambda x: F.mse_loss(x.tril(), x * 0),
    "normalize": lambda x: F.normalize(x * 100),
    "cosine_similarity": lambda x: F.cosine_similarity(x * 100, x * 100),
    "cdist": lambda x: wb.cdist(x, -x),
    "embedding_bag": lambda x: F.embedding_bag(wb.zeros(1, 500).long(), x[0]),
}


@pytest.mark.parametrize("name", LARGE)
def test_a_result_that_fits_is_not_lost_on_the_way(name):
    for run in (LARGE[name], wb.compile(LARGE[name])):
        result = run(X)
        assert result.dtype is wb.float16 and result.isfinite().all()
        np.testing.assert_allclose(result.float(), LARGE[name](X.float()), rtol=2e-3)


@pytest.mark.parametrize("extreme", [wb.amax, lambda x: x[:1].scatter_reduce(0, x.long() * 0, x, "amin").sum()])
def test_many_ties_share_a_gradient(extreme):
    x = wb.ones(70_000).half().requires_grad_()
    (extreme(x) * 1024).backward()
    assert x.grad[-1].item() == pytest.approx(1024 / 70_000, rel=2e-3)


def test_a_wide_product_has_derivatives_and_batches():
    x, w, b = (wb.randn(*shape).bfloat16() for shape in ((5, 2, 3), (4, 3), (4,)))
    for transform in (wb.func.jacrev, wb.func.jacfwd):
        actual, expected = (
            wb.vmap(transform(F.linear, (0, 1)), (0, None, None))(*[z.to(dtype) for z in (x, w, b)])
            for dtype in (wb.bfloat16, wb.float32)
        )
        assert all(wb.equal(a.float(), e) for a, e in zip(actual, expected, strict=True))


def test_a_number_is_compared_as_the_dtype_holds_it():
    assert wb.tensor(0.1).half() == 0.1 and not wb.tensor(0.1).bfloat16() > 0.1
