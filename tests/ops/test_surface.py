"""The share of PyTorch's names that exist, and those of them that are not rows of the operator table."""

import math

import pytest
import scipy.stats

import surface
import tensor_workbench as wb
from support import require


def test_nearly_all_of_pytorchs_dense_names_exist():
    present = [flag for names in surface.names(require("torch")).values() for flag in names.values()]
    assert sum(present) >= 0.95 * len(present) > 1400


PROGRAMS = """
lib.signal.windows.gaussian(7, std=2.0), lib.signal.windows.kaiser(6, sym=False), lib.signal.windows.bartlett(4)
lib.signal.windows.exponential(5, center=1.0, sym=False), lib.hamming_window(5, False, 0.6, 0.3)
lib.signal.windows.hann(1), lib.signal.windows.blackman(0), lib.signal.windows.general_cosine(5, a=[0.5, 0.3, 0.1])
lib.range(1, 4), lib.range(0, 1, 0.5, dtype=lib.float64), lib.fill(x, 2)
lib.empty_strided((2, 3), (1, 4)).stride(), lib.empty_permuted((2, 3, 4), (2, 0, 1)).dim_order(), x.T.dim_order()
lib.t_copy(x), lib.slice_copy(x, 1, 1), lib.unbind_copy(x), lib.view_copy(x, (3, 2)), x.narrow_copy(1, 1, 2)
lib._foreach_add([x, x], [x, 2 * x], alpha=2), lib._foreach_norm([x], 1), lib._foreach_mul([x, x], [2, 3])
lib._foreach_addcmul_([x], [x + 1], [x + 2], [3.0]), lib._foreach_maximum([x], 2), lib._foreach_pow(2, [x / 99])
x.swapaxes_(0, 1), x.as_strided_((2,), (2,), 1), x.polygamma_(1), x.map_(x + 1, lambda a, b: a * b)
x.resize_(2).resize_(5).clone(), x[:1].resize_(3).zero_(), x.clone(), x.view(5, 1).T.resize_(2, 2)
(v := x[0]).clone(), x.resize_(9)[:6].add_(1), v
x[1].detach().as_strided((2,), (2,), 1), x[:, ::2].detach().as_strided((3,), (1,))
x.T.resize_(6), x.resize_(1, 3, 2, 1, memory_format=lib.channels_last).stride()
lib.linalg.matrix_exp(lib.tensor([[0, 1e9], [0, 0]])), lib.polygamma(25, x + 1)
lib.linalg.cholesky_ex(-x[:, :2]).info, lib.linalg.inv_ex(x[:, :2] * 0).info, lib.linalg.lu_factor_ex(x * x[0]).info
lib.nn.functional.grid_sample(x[None, None], (x.view(1, 1, 3, 2) - 2) / 2.1, "bicubic", "reflection", False)
lib.nn.functional.grid_sample(1 / x[None, None], x.new_full((1, 1, 1, 2), -3), align_corners=True)
lib._softmax_backward_data(x, x.softmax(1), 1, x.dtype), lib._shape_as_tensor(x)
x.is_signed(), x.is_same_size(x.T), x[0, 1].is_nonzero(), x.requires_grad_().unbind()[1].output_nr
isinstance(x.max(0), lib.return_types.max), lib.frexp(x * 1e-41), lib.frexp(lib.tensor(2.0**24 - 1))
"""


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("program", PROGRAMS.strip().splitlines())
def test_other_names_are_pytorchs(program):
    def flat(value):
        if isinstance(value, (tuple, list)):
            return [leaf for item in value for leaf in flat(item)]
        return (
            [value.itemsize, value.is_floating_point() + 0, *value.shape, *value.flatten().tolist()]
            if hasattr(value, "dtype")
            else [value]
        )

    ours, theirs = (
        flat(eval(program, {"lib": lib, "x": lib.arange(6.0).view(2, 3)})) for lib in (wb, require("torch"))
    )
    assert ours == pytest.approx(theirs, rel=1e-4, abs=1e-6)


LAWS = {
    "few events": (lambda x: wb.poisson(x * 0.3), scipy.stats.poisson(0.3)),
    "many events": (lambda x: wb.poisson(x * 1e7), scipy.stats.poisson(1e7)),
    "binomial": (lambda x: wb.binomial(x * 12, x * 0.9), scipy.stats.binom(12, 0.9)),
    "gamma": (lambda x: wb._standard_gamma(x * 0.4), scipy.stats.gamma(0.4)),
    "dirichlet": (lambda x: wb._sample_dirichlet(wb.stack([2 * x, 3 * x], 1))[:, 0], scipy.stats.beta(2, 3)),
}


@pytest.mark.parametrize("name", LAWS)
def test_draws_follow_their_law(name):
    wb.manual_seed(0)
    draw, law = LAWS[name]
    values = draw(wb.ones(5000, dtype=wb.float64))
    for point in law.ppf([0.1, 0.5, 0.9]):
        assert (values <= point).double().mean().item() == pytest.approx(law.cdf(point), abs=0.025)


def test_draws_at_the_edges_and_their_gradient():
    wb.manual_seed(0)
    assert wb.poisson(wb.zeros(3)).tolist() == [0] * 3
    assert wb.binomial(wb.tensor([0.0, 4, 4]), wb.tensor([0.5, 0, 1])).tolist() == [0, 0, 4]
    shape = wb.tensor(3.0, requires_grad=True)
    wb._standard_gamma(shape.expand(5000)).mean().backward()
    assert shape.grad.item() == pytest.approx(1, abs=0.02)  # The mean is the shape.
    with pytest.raises(ValueError, match="rate"):
        wb.poisson(wb.tensor([math.nan]))


def test_low_rank_factors_rebuild_a_low_rank_matrix():
    a = wb.randn(2, 30, 3, dtype=wb.float64) @ wb.randn(3, 9, dtype=wb.float64)
    for (u, s, v), whole in ((wb.svd_lowrank(a, 3), a), (wb.pca_lowrank(a, 3), a - a.mean(1, True))):
        wb.testing.assert_close(u * s[:, None] @ v.mT, whole)


def test_grouped_products():
    grouped, offs = wb.nn.functional.grouped_mm, wb.tensor([1, 1, 4], dtype=wb.int32)
    rows, experts = wb.randn(5, 2, requires_grad=True), wb.randn(3, 2, 6)
    expected = wb.cat([rows[:1] @ experts[0], rows[1:4] @ experts[2], wb.zeros(1, 6)])
    wb.testing.assert_close(grouped(rows, experts, offs=offs), expected)
    wb.testing.assert_close(grouped(experts.mT, rows.T, offs=offs), expected.T)
    wb.testing.assert_close(grouped(rows.T, rows, offs=offs)[2], rows[1:4].T @ rows[1:4])
    wb.testing.assert_close(wb._grouped_mm(experts, experts.mT), experts @ experts.mT)


def test_branches_and_loops_as_functions():
    def halve_or_triple(x):
        return wb.cond(x % 2 == 0, lambda x: x // 2, lambda x: 3 * x + 1, (x,))

    assert wb.vmap(halve_or_triple)(wb.tensor([3, 4])).tolist() == [10, 2]
    assert wb.while_loop(lambda x, n: x > 1, lambda x, n: (halve_or_triple(x), n + 1), (wb.tensor(3), 0))[1] == 7
    with pytest.raises(RuntimeError, match="too small"):
        wb.vmap(lambda x: wb._assert_async(x > 3, "too small") or x)(wb.tensor([3, 4]))


def test_pivots_that_no_factorisation_gave_are_refused():
    for pivots in ([0, 1], [3, 1], [-1, 2]):
        for solve in (wb.linalg.lu_solve, wb.linalg.ldl_solve):
            with pytest.raises(wb.ArgumentError, match="pivot"):
                solve(wb.eye(2), wb.tensor(pivots), wb.eye(2))
