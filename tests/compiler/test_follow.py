"""The tier that runs the user's Python and follows its operators, and the one node that a compiled call leaves."""

import gc
import threading
import weakref

import numpy as np
import pytest

import tensor_workbench as wb
from compiler.tiers import followed
from tensor_workbench._compiler.cache import plans
from tensor_workbench._compiler.follow import follower

nn, F, close = wb.nn, wb.nn.functional, wb.testing.assert_close


def replayed(function):
    return wb.compile(function)


both_tiers = pytest.mark.parametrize("tier", [followed, replayed])


def kernels_of(function, *args):
    with wb.trace() as trace:
        function(*args)
    return [event.data.get("operators") for event in trace.events if event.kind == "kernel"]


def test_a_followed_call_fuses_and_its_effects_happen():
    log = []
    f = followed(lambda x: log.append(x.shape) or (x.sin() * 2 + x).tanh())
    for _ in range(3):
        close(f(x := wb.randn(5)), (x.sin() * 2 + x).tanh())
    assert len(log) == 3 and kernels_of(f, x) == [["sin", "mul", "add", "tanh"]]
    assert (f.stats.compiles, f.stats.reruns) == (1, 3)


def test_new_sizes_and_floats_plan_nothing(monkeypatch):
    wb.manual_seed(0)
    layer = nn.TransformerEncoderLayer(8, 2, 16, dropout=0.0, batch_first=True)

    def loss(x, scale):
        return (layer(x) * scale).square().mean(1).sum()

    def both(function, batch, length):
        x = wb.randn(batch, length, 8, generator=wb.Generator().manual_seed(length))
        return wb.autograd.grad(function(x, 1 / length), [*layer.parameters()])

    f = followed(loss)
    for batch, length in [(3, 17), (5, 19), (6, 23), (7, 21), (3, 29), (5, 18)] * 3:
        both(f, batch, length)
    expected = {sizes: both(loss, *sizes) for sizes in [(7, 20), (5, 27), (6, 31)]}
    monkeypatch.setattr(plans.Plans, "_plan", lambda *args: pytest.fail("it planned again"))
    monkeypatch.setattr(follower, "run_unplanned", lambda *args: pytest.fail("it had no plan"))
    actual = {sizes: both(f, *sizes) for sizes in expected}
    monkeypatch.undo()
    close([*actual.values()], [*expected.values()], rtol=1e-3, atol=1e-5)


def test_a_cache_that_grows_on_the_module():
    class Cached(nn.Module):
        past = None

        def forward(self, x):
            self.past = x if self.past is None else wb.cat([self.past, x])
            return (x @ self.past.T).softmax(-1) @ self.past

    eager, fast = Cached(), followed(Cached().forward)
    for _ in range(40):
        close(fast(x := wb.randn(1, 4)), eager(x))
    assert fast._segments.attempts < 12


@both_tiers
def test_a_call_is_one_node_with_a_fused_backward(tier):
    x, f = wb.randn(6, requires_grad=True), tier(lambda x: (x.sin() * x.cos()).exp())
    for _ in range(2):
        y = f(x)
    assert [node.variable is x for node, _ in y.grad_fn.next_functions] == [True, True]
    assert len(kernels_of(wb.autograd.grad, y, x, wb.ones(6))) <= 3


@both_tiers
@pytest.mark.parametrize(
    "use",
    [
        lambda x, h, y, z: wb.autograd.grad(y.sum(), h),
        lambda x, h, y, z: wb.autograd.grad(wb.autograd.grad(y.sum(), x, create_graph=True)[0].square().sum(), x),
        lambda x, h, y, z: (h.retain_grad(), (y + h).sum().backward(), h.grad, x.grad),
        lambda x, h, y, z: (h.register_hook(lambda g: g * 3) and None, y.sum().backward(), x.grad),
        lambda x, h, y, z: (y.sum().backward(), z.sum().backward(), x.grad),
        lambda x, h, y, z: (y.sum().backward(retain_graph=True), h.sum().backward(), x.grad),
        lambda x, h, y, z: wb.autograd.grad(y, x, wb.eye(3), is_grads_batched=True),
        lambda x, h, y, z: (z.mul_(2), z.sum().backward(), x.grad),
    ],
    ids="inside twice retained hook apart again batched written".split(),  # noqa: SIM905
)
def test_the_node_serves_all_that_its_parts_would(tier, use):
    def f(x):
        h = x.sin()
        return h, h.exp() * h, x.cos()

    def seen(function):
        x = wb.tensor([0.3, -1.0, 2.0], requires_grad=True)
        return [value for value in use(x, *function(x)) if value is not None]

    fast = tier(f)
    for _ in range(3):
        close(seen(fast), seen(f))


@pytest.mark.parametrize("tier", [followed, replayed, lambda f: f])
@pytest.mark.parametrize(
    "spoil, message",
    [
        (lambda w, h, y: w.detach().add_(1), "modified"),
        (lambda w, h, y: h.detach().zero_(), "modified"),
        (lambda w, h, y: h.sum().backward(), "second time"),
    ],
)
def test_the_node_refuses_what_its_parts_would(tier, spoil, message):
    w = wb.ones(2, 2, requires_grad=True)
    f = tier(lambda x: (h := F.linear(x, w, w[0]).exp(), h * 2))
    for _ in range(9):
        h, y = f(wb.ones(1, 2, requires_grad=True) / 9)
        spoil(w, h, y)
        with pytest.raises(wb.AutogradError, match=message):
            y.sum().backward()


def test_backward_frees_what_was_saved():
    f, w = followed(lambda x: (x * w).sum()), wb.ones(3, requires_grad=True)
    gc.disable()
    try:
        for _ in range(3):
            x = wb.ones(3)
            array, y = weakref.ref(x._data), f(x)
            del x
            assert array() is not None
            y.backward()
            assert array() is None
    finally:
        gc.enable()


@pytest.mark.parametrize(
    "edit",
    [
        lambda x, array: array.fill(9),
        lambda x, array: x.numpy().fill(9),
        lambda x, array: setattr(x, "data", wb.zeros(3)),
        lambda x, array: x.data.add_(1),
        lambda x, array: x.requires_grad_(),
        lambda x, array: x[1:].zero_(),
        lambda x, array: x.unsqueeze_(0),
        lambda x, array: x.resize_(2),
        lambda x, array: x.set_(wb.zeros(3)),
    ],
)
@pytest.mark.parametrize("shared", ["from_numpy", "numpy", None])
def test_an_operator_sees_its_input_as_it_was_at_its_own_line(edit, shared):
    def f(x, array):
        before = x * 2
        edit(x, array)
        return before, x + 1, wb.tensor(before.requires_grad)

    def seen(function):
        x = wb.from_numpy(array := np.ones(3, np.float32)) if shared == "from_numpy" else wb.ones(3)
        return function(x, x.numpy()[::2] if shared == "numpy" else array if shared else np.ones(1)), x

    fast = followed(f)
    for _ in range(3):
        close(seen(fast), seen(f))


def test_memory_that_numpy_no_longer_sees_is_fused_again():
    x, f = wb.ones(3), followed(lambda x: x.exp() + 1)
    view = x.numpy()[1:]
    assert ["exp", "add"] not in kernels_of(f, x)
    del view
    assert kernels_of(f, x) == [["exp", "add"]]


def test_writes_to_inputs_that_overlap():
    def f(a, b):
        a.add_(1)
        return b * 2

    fast = followed(f)
    for overlapping in (False, False, True):
        x, y = wb.zeros(4), wb.zeros(4)
        assert fast(x[:3], (x if overlapping else y)[1:]).tolist() == ([2, 2, 0] if overlapping else [0, 0, 0])


def test_an_error_is_raised_at_its_own_line_after_what_came_before():
    def f(x, index, log):
        log.append(x.add_(1) * 2)
        picked = x[(index * 2.0).long()]
        log.append(picked)

    fast, x = followed(f), wb.zeros(3)
    for _ in range(3):
        fast(x, wb.tensor([1]), [])
    with pytest.raises(IndexError):
        fast(x, wb.tensor([2]), log := [])
    assert [each.tolist() for each in log] == [[8, 8, 8]] and x._version == 4


def test_another_thread_may_use_what_is_not_computed_yet():
    def f(x):
        y, seen = x + 1, []
        thread = threading.Thread(target=lambda: seen.append((y * 2).tolist()))
        thread.start(), thread.join()
        return seen, (y + 1).tolist()

    assert followed(f)(wb.ones(2)) == ([[4, 4]], [3, 3])


@both_tiers
def test_threads_get_their_own_draws(tier):
    draw, seen = tier(lambda: wb.rand(50_000)), []
    draw(), draw()
    threads = [threading.Thread(target=lambda: seen.extend(draw()[0].item() for _ in range(40))) for _ in range(3)]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    assert len(set(seen)) == 120


def test_an_interrupt_while_planning_loses_nothing(monkeypatch):
    def interrupt(*args):
        raise KeyboardInterrupt

    x, kept = wb.zeros(2), []
    f = followed(lambda: kept.append(x.add_(1) * 2))
    monkeypatch.setattr(f._segments, "_make", interrupt)
    with pytest.raises(KeyboardInterrupt):
        f()
    assert x.tolist() == [1, 1] and kept[0].tolist() == [2, 2] and not wb.compiler.is_compiling()


def test_a_long_loop_is_cut_into_segments_that_repeat():
    def f(x, count):
        for _ in range(count):
            x = x + 1
        return x

    fast = followed(f)
    assert fast(wb.zeros(1), 5000).item() == 5000 and fast._segments.attempts <= 3


def test_a_call_that_reads_too_often_to_gain_runs_eagerly_and_says_so():
    def halve(x):
        while x.sum() > 1:
            x = x / 2
        return x

    f = wb.compile(halve)
    assert {f(wb.full((1,), 1024.0)).item() for _ in range(12)} == {1}
    assert "ran at once" in f.explain().events[-1].data["rerun_reasons"][-1]["reason"]


def test_a_followed_call_says_which_size_changed():
    f = wb.compile(lambda x: x.exp() + 1)
    for rows in (50_000, 50_001, 50_002, 50_003):
        f(wb.ones(rows))
    [miss] = f.explain().events[-1].data["misses"]
    assert (miss["source"], miss["new"]) == ("x.shape[0]", "50003")
    for _ in range(4):
        f(wb.ones(50_003))
    assert f.explain().events[-1].data["outcome"] == "replay"


def test_transforms_factorisations_and_empty_tensors_are_steps_of_one_plan():
    def f(x):
        power = wb.fft.rfft(wb.cat([x[:, :0], x], 1)).abs().log1p()
        return wb.linalg.cholesky(power @ power.T + x[0, 0] * wb.eye(3)).sum()

    fast = wb.compile(f, fullgraph=True)
    for _ in range(3):
        close(fast(x := wb.rand(3, 8)), f(x))
    assert fast.stats.replays == 2
    with pytest.raises(wb.linalg.LinAlgError):
        fast(x - 99)


def test_a_module_compiled_in_place_sees_its_forward_replaced():
    class Scale(nn.Module):
        def forward(self, x):
            return x * 2

    module, own = Scale(), Scale()
    own.forward = lambda x: x * 5
    module.compile(), own.compile()
    assert [module(wb.ones(1)).item() for _ in range(3)] == [2] * 3
    Scale.forward = lambda self, x: x * 3
    assert (module(wb.ones(1)).item(), own(wb.ones(1)).item()) == (3, 5)


@pytest.mark.parametrize("use", [lambda: wb.manual_seed(1).initial_seed(), lambda: wb.default_generator._counter % 7])
def test_a_generator_that_is_used_between_draws(use):
    def draws(x):
        return wb.rand_like(x), use() + x, wb.rand_like(x)

    def run(function):
        wb.manual_seed(0)
        return [function(wb.ones(n)) for n in (3, 3, 3, 5, 7, 6, 9)], wb.rand(2)

    close(run(followed(draws)), run(draws))


def test_each_call_of_a_storm_is_explained():
    f = wb.compile(lambda parts: sum(parts).sin())
    for count in range(1, 8):
        f([wb.ones(3)] * count)
    misses = f.explain().events[-1].data["misses"]
    assert [(miss["old"], miss["new"]) for miss in misses] == [("list of 6", "list of 7")]


@pytest.mark.parametrize("tier", [followed, replayed, lambda f: f])
@pytest.mark.parametrize("size", [17, 1100])
def test_a_write_to_overlapping_windows_reads_the_old_values(tier, size):
    def double(x):
        x.unfold(-1, 2, 1).mul_(2)

    f = tier(double)
    for _ in range(3):
        f(x := wb.ones(size, size))
        close(x, wb.full((size, size), 2.0))


@both_tiers
@pytest.mark.parametrize("shape", [(1, 8), (4, 0), (1, 0)])
def test_reductions_with_empty_rows_or_no_rows(tier, shape):
    def reduce(x):
        return (x[1:] > 0).any(-1).zero_() * True, x[1:].sum(-1), x[1:].sum(0) + 1

    f = tier(reduce)
    for _ in range(3):
        close(f(x := wb.randn(shape)), reduce(x))


@both_tiers
def test_a_convolution_with_one_result_takes_an_epilogue(tier):
    def convolve(x, weight):
        return (F.conv1d(x, weight) + 1).relu()

    x, weight = wb.rand(1, 1, 1), wb.rand(1, 1, 1)
    close(tier(convolve)(x, weight), convolve(x, weight))
