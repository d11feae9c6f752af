"""Writes reach the right memory, at a cost that follows what is written."""

import copy
import tracemalloc

import numpy as np
import pytest

import tensor_workbench as wb
from tensor_workbench._autograd.chains import steps_to
from tensor_workbench_kernels import memory


@pytest.mark.parametrize("route", [lambda x: x, wb.detach, lambda x: x.data])
def test_a_conjugate_is_a_view_both_ways(route):
    x = wb.tensor([[1 + 2j, 3j]])
    adjoint = route(x.mH)
    row = adjoint[1]
    adjoint[0, 0] = 5j
    row.imag.mul_(2)
    assert x.tolist() == [[-5j, 6j]]
    x.add_(1)
    assert adjoint.tolist() == [[1 + 5j], [1 - 6j]] and row.tolist() == [1 - 6j] and row.is_conj()
    adjoint.resolve_conj().zero_()
    assert not adjoint.numpy().flags.writeable and copy.deepcopy([x, adjoint])[1].tolist() == adjoint.tolist()
    assert x.tolist() == [[1 - 5j, 1 + 6j]]


def test_a_write_through_a_conjugate_has_derivatives():
    def f(x):
        h = x * x
        view = h.conj()
        view[0] = x[1] * 2j
        return h * view

    x = wb.randn(2, dtype=wb.complex128, requires_grad=True)
    assert wb.autograd.gradcheck(f, x, check_forward_ad=True)
    assert wb.allclose(wb.vmap(f)(x[None])[0], f(x)) and wb.allclose(wb.compile(f)(x.detach()), f(x))


def peel(x):
    whole = view = (x * 1).T
    for _ in range(12):
        view = view[1:].T.unsqueeze(0)[0]
        view[0] += view[-1].clone().sin()
    assert len(steps_to(view)) <= 4 or x._wrapped
    return whole


def test_a_long_chain_of_views_is_shortened():
    x = wb.randn(8, 8, dtype=wb.float64, requires_grad=True)
    expected = x.detach().numpy().T.copy()
    view = expected
    for _ in range(12):
        view = view[1:].T
        view[0] += wb.tensor(view[-1]).sin().numpy()
    for run in (peel, lambda x: wb.vmap(peel)(x[None])[0], lambda x: wb.func.vjp(peel, x)[0], wb.compile(peel)):
        assert wb.allclose(run(x), wb.tensor(expected))
    v = wb.randn_like(x)
    slope = (peel(x + 1e-6 * v) - peel(x - 1e-6 * v)).sum() / 2e-6
    for gradient in (wb.autograd.grad(peel(x).sum(), x)[0], wb.func.grad(lambda x: peel(x).sum())(x)):
        assert wb.allclose((gradient * v).sum(), slope)


def test_rows_of_a_loop_share_one_backward_step():
    x = wb.ones(3, 2, requires_grad=True)
    assert len({row.grad_fn for row in x}) == 1
    assert wb.func.grad(lambda x: sum(i * row.sum() for i, row in enumerate(x)))(x)[:, 0].tolist() == [0, 1, 2]


@pytest.mark.parametrize("remove", ["mutations", "mutations_and_views"])
def test_functionalize_writes_only_to_arguments_and_only_at_the_end(remove):
    def f(x):
        h = x + 1
        h.view(-1)[0].mul_(5)
        x[1] = 7
        assert outside.tolist() == [1, 2]
        return h + x

    outside = wb.tensor([1.0, 2.0])
    assert wb.func.functionalize(f, remove=remove)(outside).tolist() == [11, 10] and outside.tolist() == [1, 7]


def peak_bytes(work):
    memory.release()  # An idle buffer could hide a copy.
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def steady_bytes(work):
    """Some of the first calls compile kernels or make plans. Which ones depends on the tests that ran before."""
    return min(peak_bytes(work) for _ in range(16))


ROWS = wb.tensor([3, 9, 3])
FEW_ROWS = {
    "setitem": lambda x, v: x.__setitem__(ROWS[:2], v[:2]),
    "apart": lambda x, v: x.__setitem__((ROWS[:2], slice(None), ROWS[:2] - 1), v[:2, :, 0]),
    "index_put_": lambda x, v: x.index_put_((ROWS,), v, accumulate=True),
    "index_add_": lambda x, v: x.index_add_(0, ROWS, v, alpha=2),
    "index_copy_": lambda x, v: x.index_copy_(0, ROWS[:2], v[:2]),
    "index_fill_": lambda x, v: x.index_fill_(0, ROWS, v[0, 0, 0]),
    "scatter_": lambda x, v: x.scatter_(0, ROWS[:2].view(1, 2, 1).expand(1, 2, 5), v),
    "scatter_add_": lambda x, v: x.scatter_add_(0, (v.detach() > 0).long(), v),
    "put_": lambda x, v: x.put_(ROWS, v[:, 0, 0], True),
    "corner": lambda x, v: x.scatter_(0, ROWS[:2].view(2, 1, 1), v),
    "scatter_reduce_": lambda x, v: x.scatter_reduce_(0, (v.detach() > 0).long(), v, "mean", include_self=False),
    "index_reduce_": lambda x, v: x.index_reduce_(0, ROWS, v, "amax"),
}


@pytest.mark.parametrize("name", FEW_ROWS)
def test_writing_a_few_rows_copies_nothing(name):
    def written(x, v):
        FEW_ROWS[name](x := x.clone(), v)
        return x

    x, v = wb.randn(2000, 4, 16, requires_grad=True), wb.randn(3, 4, 16, requires_grad=True)
    expected, pull = wb.func.vjp(written, x, v)  # A transform's writes are pure.
    wb.testing.assert_close(actual := written(x, v), expected)
    wb.testing.assert_close(wb.autograd.grad(actual, (x, v), x), pull(x))
    table = x.detach().clone()
    FEW_ROWS[name](table, v.detach())
    wb.testing.assert_close(table, expected.detach())
    assert steady_bytes(lambda: FEW_ROWS[name](table, v.detach())) < x.nbytes / 10


def test_adding_to_a_few_rows_in_half_precision_copies_nothing():
    x, rows, v = wb.full((2000, 64), 2048.0).half(), wb.tensor([3, 9, 3, 3, 3]), wb.ones(5, 64).half()
    for _ in range(4):
        x.index_add_(0, rows, v, alpha=0.5)
    assert x[[3, 9], 0].tolist() == [2056, 2048]  # Each total is rounded once.
    assert steady_bytes(lambda: x.index_add_(0, rows, v, alpha=0.5)) < x.nbytes / 4


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (2, 0, 3, 1)])
def test_reading_by_indices_that_lie_apart_copies_nothing(order):
    x, i, j = wb.randn(20, 21, 22, 23).permute(order), np.array([[3], [-1]]), np.array([0, 5, 5])
    for index in [np.s_[i, :, j], np.s_[:, i, :, j], np.s_[:, i, j], np.s_[..., i, j]]:
        assert x[index].tolist() == x.numpy()[index].tolist()
        assert steady_bytes(lambda index=index: x[index]) < x.nbytes / 4
    assert x.take(wb.tensor(i)).tolist() == x.numpy().take(i).tolist()


def test_a_bad_index_writes_nothing():
    x = wb.zeros(5000, 2)
    for _ in range(8):  # With and without a plan.
        for bad in (5000, -1):
            with pytest.raises(IndexError, match=f"index {bad} "):
                x.index_add_(0, wb.tensor([1, bad]), wb.ones(2, 2))
    assert not x.any()


def test_a_planned_write_by_index_reads_a_source_that_it_overlaps_first():
    for _ in range(8):
        x = wb.arange(12.0).view(6, 2)
        x[wb.tensor([1, 0])] = x[:2]
        assert x[:2].tolist() == [[2, 3], [0, 1]] and x._version == 1


EVERY_ELEMENT = {
    "mul_": lambda x: x.mul_(2),
    "addcmul_": lambda x: x.addcmul_(x, wb.arange(2500.0), value=2),
    "masked": lambda x: x.__setitem__(wb.tensor([True, False]), 3),
    "copy_": lambda x: x.copy_(wb.arange(2500)),
    "elu": lambda x: wb.nn.functional.elu(x, inplace=True),
    "normal_": lambda x: x.normal_(1, 2),
    "uniform_": lambda x: x.uniform_(),
    "random_": lambda x: x.random_(3, 99),
    "bernoulli_": lambda x: x.bernoulli_(),
}


@pytest.mark.parametrize("name", EVERY_ELEMENT)
def test_a_large_tensor_changes_in_pieces(name):
    x = wb.linspace(-1, 1, 4_000_000).view(2, 800, 2500)
    wb.manual_seed(0), wb.func.functionalize(EVERY_ELEMENT[name])(expected := x.clone())
    EVERY_ELEMENT[name](x.clone())  # Its kernels are compiled.
    wb.manual_seed(0)
    assert peak_bytes(lambda: EVERY_ELEMENT[name](x)) < x.nbytes / 2
    assert wb.allclose(x, expected, atol=1e-5)


def test_an_operand_that_overlaps_a_large_target_is_read_first():
    x = wb.ones(3_000_000)
    x[1:].add_(x[:-1])
    assert (x[1:] == 2).all()


def test_distances_hold_a_block_of_differences_at_a_time():
    x = wb.randn(400, 128, requires_grad=True)
    wb.cdist(x, x, 1).sum().backward()
    assert peak_bytes(lambda: wb.cdist(x, x, 1).sum().backward()) < 400 * x.nbytes / 3


@pytest.mark.parametrize(("cuts", "uses"), [([1, 1, 3], [1, 1, 1, 1]), ([3, 1], [1, 2, 2, 1]), ([-1, 9], [1, 1, 1, 1])])
def test_pieces_share_a_backward_step_unless_they_overlap(cuts, uses):
    x = wb.ones(4, requires_grad=True)
    parts = x.tensor_split(cuts)
    wb.cat(parts).sum().backward()
    assert x.grad.tolist() == uses
    assert (parts[0].grad_fn is parts[1].grad_fn) == (max(uses) == 1)
