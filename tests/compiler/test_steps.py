"""A user's operator that describes its results is a step of the plan."""

import types

import numpy as np
import pytest

import tensor_workbench as wb
from tensor_workbench.testing import assert_close


@pytest.fixture
def define():
    made = []

    def define(kernel, fake, schema="(Tensor x) -> Tensor"):
        made.append(wb.library.custom_op(f"steps::op{len(made)}", kernel, schema=schema))
        made[-1].register_fake(fake)
        return made[-1]

    yield define
    for op in made:
        op.remove()


def test_it_replays_at_any_size_and_runs_once_a_call(define):
    given = []

    def kernel(x, *, by):
        given.append(x)
        return wb.from_numpy(np.sort(x.numpy(), 0) * by).T, x.argmax(0)

    def fake(x, *, by):
        return x.new_empty(x.shape[::-1]), x.new_empty(x.shape[1], dtype=wb.int64)

    op = define(kernel, fake, "(Tensor x, *, int by) -> (Tensor, Tensor)")

    def function(x):
        ordered, top = op(x.sin(), by=x.shape[0])
        return ordered.exp().sum(1) + top

    f, inputs = wb.compile(function, fullgraph=True), [wb.randn(rows, 3) / 9 for rows in [4] * 4 + list(range(5, 25))]
    results = [f(x) for x in inputs[:4]]
    assert f.stats.replays == 2
    results += [f(x) for x in inputs[4:]]
    assert f.stats.replays > 10
    assert_close(given, [x.sin() for x in inputs])
    assert_close(results, [function(x) for x in inputs], rtol=1e-4, atol=1e-5)


def test_its_derivative_is_part_of_a_whole_step(define):
    cube = define(lambda x: wb.from_numpy(x.detach().numpy() ** 3), wb.empty_like)
    cube.register_autograd(
        lambda ctx, grad: 3 * grad * ctx.saved_tensors[0] ** 2,
        setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
    )
    w = wb.nn.Parameter(wb.ones(3))
    f = wb.compile(lambda x: wb.autograd.grad(cube(w * x).sum(), w)[0])
    for x in wb.randn(5, 3):
        assert_close(f(x), 3 * x**3)
    assert f.stats.replays == 3


def test_its_error_comes_at_its_own_line_and_a_wrong_fake_does_no_harm(define):
    def positives(x):
        if x.isnan().any():
            raise KeyError("a NaN")
        return x[x > 0]

    op, total = define(positives, wb.empty_like), wb.zeros(())

    def function(x):
        found = op(x + 1)
        return total.add_(found.sum()).clone()

    f = wb.compile(function)
    assert [f(wb.ones(2)).item() for _ in range(4)] == [4, 8, 12, 16] and f.stats.replays == 2
    assert f(wb.tensor([1.0, -5.0])).item() == 18
    with pytest.raises(KeyError, match="a NaN") as error:
        f(wb.tensor([1.0, float("nan")]))
    assert [entry.name for entry in error.traceback].count("function") == 1 and total.item() == 18


@pytest.mark.parametrize("way", ["assignment", "write", "draw"])
def test_a_kernel_sees_what_the_call_did_before_it(define, way):
    box = types.SimpleNamespace(scale=0.0, shift=wb.zeros(2))
    op = define(lambda x: x * box.scale + box.shift + wb.rand(2), wb.empty_like)

    def function(x):
        if way == "assignment":
            box.scale += 1
        elif way == "write":
            box.shift.add_(1)
        return op(x) + (wb.rand(2) if way == "draw" else 0)

    def run(f):
        box.scale, box.shift = 0.0, wb.zeros(2)
        wb.manual_seed(0)
        return [f(wb.ones(2)) for _ in range(14)]

    assert_close(run(wb.compile(function)), run(function))


def rotated(x, angles):
    pairs = wb.view_as_complex((x * 2).reshape(*x.shape[:-1], -1, 2))
    return wb.view_as_real(pairs * wb.polar(wb.ones_like(angles), angles)).flatten(-2) + wb.fft.fft(x).real


@pytest.mark.parametrize("options", [{"fullgraph": True}, {"check": True}])
def test_views_between_complex_and_real_numbers_are_steps(options):
    f = wb.compile(rotated, **options)
    for rows in [3, 3, 3, *range(4, 20)]:
        x, angles = wb.randn(rows, 6, requires_grad=True), wb.randn(3)
        found, expected = f(x, angles), rotated(x, angles)
        assert_close(found, expected)
        assert_close(*(wb.autograd.grad(y.square().sum(), x) for y in (found, expected)), rtol=1e-4, atol=1e-4)
    assert f.stats.replays > 8 or "check" in options


def test_such_a_view_that_is_returned_shares_its_memory():
    f = wb.compile(lambda x: (z := x * 2j, z.imag, x.real, wb.tensor([1j]).imag + 0), fullgraph=True)
    constant = wb.compile(lambda: wb.tensor([1j]).imag)
    for _ in range(3):
        z, imag, real, _ = f(x := wb.ones(2, dtype=wb.complex64))
        imag.add_(1), real.add_(1)
        assert (z.tolist(), x.tolist(), constant().add_(1).item()) == ([3j] * 2, [2] * 2, 2)
    assert f.stats.replays == 2
