"""Writes reach the right memory, at a cost that follows what is written."""

import pytest

import tensor_workbench as wb
from tensor_workbench._autograd.chains import steps_to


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
    assert len(steps_to(view)) <= 8 or x._wrapped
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
