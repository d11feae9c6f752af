"""Work and memory follow the job. These count bytes, and never time."""

import tracemalloc

import pytest

import tensor_workbench as wb
from tensor_workbench_kernels import memory

F = wb.nn.functional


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
    "bilinear": (with_backward(lambda x: F.interpolate(x, scale_factor=2, mode="bilinear")), 8.5),
    "grid_sample": (with_backward(lambda x: F.grid_sample(x, x[:, :2].detach().movedim(1, -1), align_corners=True)), 4),
    "multilabel": (lambda x: F.multilabel_margin_loss(x.view(-1, 4096)[:8], wb.zeros(8, 4096, dtype=wb.int64)), 2),
}


@pytest.mark.parametrize("name", BOUNDS)
def test_an_operator_holds_few_temporaries(name):
    (function, bound), x = BOUNDS[name], wb.rand(4, 64, 64, 64)
    assert peak_bytes(lambda: function(x)) < bound * x.nbytes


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
