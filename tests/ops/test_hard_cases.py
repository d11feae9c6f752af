"""Singular matrices, zeros and bad arguments."""

import math

import pytest

import tensor_workbench as wb
from tensor_workbench import linalg

SINGULAR = wb.tensor([[1.0, 2.0], [2.0, 4.0]], dtype=wb.float64)


def gradient(function, x):
    return wb.func.grad(lambda x: function(x).sum())(x)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: linalg.inv(SINGULAR), "linalg.inv: the matrix is singular"),
        (lambda: linalg.solve(wb.stack([SINGULAR + 1, SINGULAR]), SINGULAR[0]), r"at \[1\] of the batch is singular"),
        (lambda: linalg.cholesky(SINGULAR), "minor of order 2"),
        (lambda: linalg.cholesky(SINGULAR * math.nan), "not positive-definite"),
        (lambda: linalg.svd(SINGULAR * math.inf), "NaN or an infinity"),
    ],
)
def test_a_matrix_with_no_answer_raises(call, message):
    with pytest.raises(linalg.LinAlgError, match=message):
        call()


def test_gradients_exist_at_singular_and_degenerate_matrices():
    identity = wb.eye(3, dtype=wb.float64)
    assert gradient(linalg.det, SINGULAR).allclose(wb.tensor([[4, -2], [-2, 1]]).double())
    assert gradient(linalg.det, identity * 0).allclose(identity * 0)
    assert gradient(linalg.svdvals, identity).allclose(identity)
    assert gradient(linalg.eigvalsh, identity).allclose(identity)
    assert gradient(linalg.pinv, identity).allclose(-wb.ones_like(identity))


@pytest.mark.parametrize(
    "function", [wb.norm, lambda x: x.norm(3), lambda x: x.norm(0.5), lambda x: wb.cdist(x, x), wb.sinc, wb.std]
)
def test_the_gradient_at_zero_is_zero(function):
    assert gradient(function, wb.zeros(2, 2)).tolist() == [[0, 0], [0, 0]]


def test_scattered_products_have_a_gradient_at_zero():
    slope = gradient(lambda x: wb.ones(1).scatter_reduce(0, wb.tensor([0, 0, 0]), x, "prod"), wb.tensor([2.0, 0, 3]))
    assert slope.tolist() == [0, 6, 0]


@pytest.mark.parametrize("divide", [wb.floor_divide, wb.remainder, wb.fmod])
@pytest.mark.parametrize("zero", [0, wb.tensor([1, 0])])
def test_integer_division_by_zero_raises(divide, zero):
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        divide(wb.tensor([1, 2]), zero)


def test_the_parts_of_a_complex_tensor_can_be_assigned():
    z = wb.zeros(2, dtype=wb.complex64)
    z.real = 1
    z.imag += wb.tensor([2, 3])
    wb.view_as_complex(wb.view_as_real(z))[0].real.neg_()
    assert z.tolist() == [-1 + 2j, 1 + 3j]


def test_a_write_to_a_part_has_a_gradient():
    def function(z, x):
        z = z.T.clone()
        part = z.real
        z.imag[0] = x * z.real[1].clone()
        z.mul_(2j)
        return wb.view_as_real(z).square() + part.unsqueeze(-1)

    z = wb.tensor([[1 + 2j, 3 - 1j], [0.5j, 2]], dtype=wb.complex128, requires_grad=True)
    assert wb.autograd.gradcheck(function, (z, SINGULAR[0].clone().requires_grad_()))


def test_a_view_as_another_dtype_shares_the_bytes():
    x = wb.ones(2, 2)
    x.view(wb.int32)[0] += 1 << 23
    assert x.tolist() == [[2, 2], [1, 1]] and x.view(wb.uint8).shape == x.to("meta").view(wb.uint8).shape == (2, 8)
    assert wb.compile(lambda x: (x * 2).view(wb.int32).sub_(1 << 23).view(wb.float32) + 0)(x).equal(x)
    for bad in (x.T, x[0, 0], wb.ones(3), wb.ones(3)[1:]):
        with pytest.raises(wb.WorkbenchError):
            bad.view(wb.float64)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: wb.cat([x, x.T]),
        lambda x: x.unfold(0, 3, 1),
        lambda x: x.unfold(0, 1, -1),
        lambda x: x.take(wb.tensor([6])),
        lambda x: x.index_fill(0, wb.tensor([2]), 1),
        lambda x: x.masked_scatter(x > 0, x[0]),
        lambda x: x.repeat_interleave(wb.tensor([1, -1]), 0),
        lambda x: x.quantile(1.5),
        lambda x: x.kthvalue(4),
        lambda x: x.tile(1 << 40, 1 << 40),
        lambda x: (x * 2).bernoulli(),
        lambda x: wb.fft.fft(x, 0),
        lambda x: linalg.inv(x),
        lambda x: linalg.solve(x @ x.T, x.T),
        lambda x: linalg.det(x[:, :2].long()),
    ],
)
def test_bad_arguments_raise_the_workbenchs_errors(call):
    with pytest.raises(wb.WorkbenchError) as caught:
        call(wb.ones(2, 3))
    assert isinstance(caught.value, RuntimeError)
