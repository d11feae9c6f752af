"""Work and memory follow the job. These count bytes, and never time."""

import functools
import operator
import tracemalloc

import numpy as np
import pytest

import tensor_workbench as wb
from tensor_workbench_kernels import memory

F = wb.nn.functional


@pytest.fixture(autouse=True)
def one_thread():
    """Each thread has temporaries of its own."""
    before = wb.get_num_threads()
    wb.set_num_threads(1)
    yield
    wb.set_num_threads(before)


@pytest.fixture(autouse=True)
def no_earlier_plans():
    """An operator that has made many plans waits longer before it makes another."""
    wb.set_jit_mode(wb.get_jit_mode())


def peak_bytes(work, calls=1):
    """The least of some calls, after one that compiles the kernels."""
    work()
    peaks = []
    for _ in range(calls):
        memory.release()  # An idle buffer could hide a copy.
        tracemalloc.start()
        work()
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    return min(peaks)


def with_backward(function):
    def both(x):
        y = function(x := x.detach().requires_grad_())
        wb.autograd.grad(y, x, y.detach())

    return both


# With the most that each may hold, in sizes of its operand.
BOUNDS = {
    "allclose": (lambda x: wb.allclose(x, x), 0.1),
    "equal": (lambda x: wb.equal(x, x), 0.1),
    "norm": (lambda x: (x.norm(), x.norm(1)), 0.1),
    "nanmean": (lambda x: x.nanmean(), 0.1),
    "count_nonzero": (lambda x: x.count_nonzero(), 0.1),
    "randint": (lambda x: wb.randint(7, x.shape), 2.2),
    "nanquantile": (lambda x: x.nanquantile(0.3, -1), 3.5),
    "mode": (lambda x: x.expand(2, -1, -1, -1, -1).movedim(0, 2).mode(), 4),
    "hash_tensor": (lambda x: x.expand(2, -1, -1, -1, -1).hash_tensor((1, 2, 3, 4)), 1.5),
    "bilinear": (with_backward(lambda x: F.interpolate(x, scale_factor=2, mode="bilinear")), 8.5),
    "grid_sample": (with_backward(lambda x: F.grid_sample(x, x[:, :2].detach().movedim(1, -1), align_corners=True)), 4),
    "multilabel": (lambda x: F.multilabel_margin_loss(x.view(-1, 4096)[:8], wb.zeros(8, 4096, dtype=wb.int64)), 2),
}


@pytest.mark.parametrize("name", BOUNDS)
def test_an_operator_holds_few_temporaries(name):
    (function, bound), x = BOUNDS[name], wb.rand(4, 64, 64, 64)
    assert peak_bytes(lambda: function(x)) < bound * x.nbytes


def test_work_in_pieces_gives_the_result_of_the_whole():
    x = wb.randint(50, (35, 31_000))
    wb.set_num_threads(3)
    for dim in (-1, -2):
        cube = x.view(5, 7, 100, 310)
        np.testing.assert_array_equal(cube.argsort(dim, stable=True), cube.numpy().argsort(dim, stable=True))
    assert wb.equal(wb.special.i1(x[:2].T), wb.special.i1(wb.arange(50))[x[:2].T])
    assert x.hash_tensor().item() == functools.reduce(operator.xor, [row.hash_tensor().item() for row in x])
    assert x.mode().indices.tolist() == [row.mode().indices.item() for row in x]


def test_a_long_formula_stores_only_its_result_once_it_has_a_plan():
    x = wb.rand(512, 512)
    first = x.sinc()
    assert peak_bytes(x.sinc, 8) < 1.2 * x.nbytes and wb.equal(x.sinc(), first)


def test_a_planned_result_takes_the_memory_of_a_spent_one():
    x, w, bias = wb.rand(4, 256, 8), wb.rand(512, 8), wb.rand(512)
    first = F.linear(x, w, bias)
    assert peak_bytes(lambda: F.linear(x, w, bias), 8) < 1.2 * first.nbytes and wb.equal(F.linear(x, w, bias), first)


def test_a_recurrent_layer_keeps_no_gates_without_a_gradient():
    layer, x = wb.nn.GRU(64, 64), wb.rand(64, 32, 64)
    with wb.no_grad():
        assert peak_bytes(lambda: layer(x), 8) < 6 * x.nbytes
        output = layer(x)[0]
    assert wb.equal(output, layer(x)[0])


@pytest.mark.parametrize("dim", [0, 1, -1])
def test_stacking_many_tensors_is_one_backward_step(dim):
    x, weights = wb.randn(200, 2, 3, requires_grad=True), wb.randn(200, 2, 3)
    parts = [row * row if i % 9 else row.detach().double() for i, row in enumerate(x)]
    out = wb.stack(parts, dim)
    assert len(out.grad_fn.next_functions) == 200
    (gradient,) = wb.autograd.grad(out.mul_(weights.movedim(0, dim)).sum(), x, create_graph=True)
    weights[::9] = 0
    assert wb.allclose(gradient, 2 * x * weights) and wb.allclose(wb.autograd.grad(gradient.sum(), x)[0], 2 * weights)


def read_rows(x):
    return wb.stack([x[i].sum() * i for i in range(len(x))]).sum() + x[::2, 1].sum() + x.diagonal().sum()


def write_rows(x):
    out = x * 2
    for i in range(1, len(x)):
        out[i] = out[i - 1] * 0.5 + x[i]
    return out.sum()


def write_through_views(x):
    base = view = x * 1
    for _ in range(len(x) - 1):
        view = view[1:]
        view[0] *= 1.01
    return base.sum()


@pytest.mark.parametrize("loop", [read_rows, write_rows, write_through_views])
def test_backward_through_a_loop_makes_few_whole_gradients(loop, monkeypatch):
    x = wb.randn(20, 8192, dtype=wb.float64, requires_grad=True)
    loss, whole, take = loop(x), [], memory._take
    monkeypatch.setattr(memory, "_take", lambda capacity: whole.append(capacity) or take(capacity))
    (gradient,) = wb.autograd.grad(loss, x, retain_graph=True)
    assert 0 < len(whole) < 8 or loop is write_through_views  # Each view there is nearly the whole.
    assert wb.equal(gradient, wb.autograd.grad(loss, x, create_graph=True)[0])  # That takes each node's own rule.


def test_a_gradient_that_others_hold_is_not_changed_in_place():
    x, given, seen = wb.zeros(20, 20, requires_grad=True), wb.ones(20, 20), []
    y = x * 1
    y[3] = x[4]
    y.register_hook(seen.append)
    wb.autograd.backward([y, y[5], x], [given, wb.ones(20), given])
    assert given.eq(1).all() and seen[0].sum(1).tolist() == [20] * 5 + [40] + [20] * 14
    assert x.grad[:, 0].tolist() == [2, 2, 2, 1, 3, 3] + [2] * 14
