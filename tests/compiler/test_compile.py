"""`wb.compile` as its users see it: the two tiers, mutation, errors, options and what it says of itself."""

import copy
import gc
import pickle
import threading
import warnings
import weakref

import numpy as np
import pytest

import tensor_workbench as wb
from tensor_workbench._compiler import history
from tensor_workbench_kernels import numpy_target

nn, F, close = wb.nn, wb.nn.functional, wb.testing.assert_close


def last_call(compiled):
    return compiled.explain().events[-1].data


def training(compile, optimizer=wb.optim.Adam):
    wb.manual_seed(0)
    model = nn.Sequential(nn.Linear(5, 8, bias=False), nn.BatchNorm1d(8), nn.GELU(), nn.Dropout(0.2), nn.Linear(8, 3))
    optimizer = optimizer(model.parameters(), lr=0.01)

    def step(x, y):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x), y)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()
        return loss.detach()

    return model, optimizer, compile(step)


def batch(size=6):
    return wb.randn(size, 5), wb.randint(3, (size,))


def test_a_train_step_replays_and_agrees_with_eager():
    seen = []
    for compile in (lambda f: f, wb.compile):
        model, _, step = training(compile)
        losses = [step(*batch()) for _ in range(6)]
        seen.append((losses, dict(model.state_dict()), [p.grad for p in model.parameters()]))
    close(*seen, rtol=1e-4, atol=1e-5)
    assert step.stats.replays == 4


def test_a_schedule_compiles_nothing_and_does_not_warn():
    _, optimizer, step = training(wb.compile, wb.optim.SGD)
    schedule = wb.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
    with warnings.catch_warnings(action="error"):
        for _ in range(12):
            step(*batch())
            schedule.step()
    assert step.stats.compiles == 1


def test_a_hundred_batch_sizes_compile_twice():
    model = wb.compile(nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.LayerNorm(32), nn.Linear(32, 4)))
    with wb.no_grad():
        for size in range(1, 101):
            model(wb.ones(size, 16))
    assert model.stats.compiles <= 2


def test_a_result_with_history_replays_and_has_the_right_gradient():
    f, x = wb.compile(lambda x: (x.sin() * x).sum()), wb.randn(5, requires_grad=True)
    for _ in range(3):
        close(wb.autograd.grad(f(x), x)[0], x.sin() + x * x.cos())
    assert f.stats.replays == 2


def test_transforms_and_dims_inside_and_outside():
    def f(x):
        return (x.tanh() * x).sum()

    def with_dims(x):
        i, j, k = wb.dim.dims(3)
        return (x[i, k] * x[j, k]).sum(k).order(i, j)

    x, grad = wb.randn(3, 4), wb.func.grad
    inside, outside, product = wb.compile(wb.vmap(grad(f))), wb.vmap(grad(wb.compile(f))), wb.compile(with_dims)
    for _ in range(3):
        close(inside(x), wb.vmap(grad(f))(x))
        close(outside(x), wb.vmap(grad(f))(x))
        close(product(x), x @ x.T)
        i = wb.dim.dims(1)
        close(wb.compile(f)(x[i]).order(i), wb.vmap(f)(x))
    assert inside.stats.replays == product.stats.replays == 2


def test_replayed_results_alias_as_eager_ones_do():
    def f(x):
        y = x + 1
        return {"input": x, "row": x[1], "new": y, "same": y, "column": y.T[0], "detached": y.detach()}

    f, earlier = wb.compile(f), []
    for _ in range(3):
        x = wb.zeros(2, 2)
        out = f(x)
        out["row"].add_(5)
        out["column"].add_(1)
        assert out["input"] is x and out["same"] is out["new"] and out["row"]._base is x
        assert x.tolist() == [[0, 0], [5, 5]] and x._version == out["detached"]._version == 1
        earlier.append(out["detached"])
    assert [y.tolist() for y in earlier] == [[[2, 1], [2, 1]]] * 3 and f.stats.replays == 2


def test_a_replayed_write_is_seen_by_autograd():
    bump, w = wb.compile(lambda x: x.add_(1)), wb.ones(2, requires_grad=True)
    for _ in range(3):
        x = wb.ones(2)
        y = (w * x).sum()
        bump(x)
        with pytest.raises(wb.AutogradError, match="modified"):
            y.backward()


def test_inputs_that_shared_an_array_only_once():
    f, x = wb.compile(lambda a, b: a - b), wb.ones(2)
    f(x, x.detach())
    assert f(x, wb.zeros(2)).tolist() == [1, 1]


def test_a_constant_made_inside_is_new_on_every_call():
    f = wb.compile(lambda x: wb.tensor([1.0, 2.0]).add_(x))
    assert [f(wb.ones(2)).tolist() for _ in range(3)] == [[2, 3]] * 3 and f.stats.replays == 2


def test_memory_that_numpy_changes_during_the_call():
    array = np.ones(2, np.float32)
    shared = wb.from_numpy(array)

    def outer():
        before = shared * 2
        array[:] += 1
        return before

    def inner(x):
        view = x.numpy()
        before = x * 2
        x.add_(1)
        view[0] = view[1] * 10
        return before

    assert wb.compile(outer)().tolist() == [2, 2]
    assert wb.compile(inner)(x := wb.ones(2)).tolist() == [2, 2] and x.tolist() == [20, 2]


def test_a_branch_on_data_flushes_and_fullgraph_names_its_line():
    def f(x):
        return x + 1 if x.sum() > 0 else x - 1

    compiled = wb.compile(f)
    assert [compiled(wb.full((1,), v)).item() for v in (1.0, -1.0, 1.0)] == [2, -2, 2]
    assert "x.sum() > 0" in last_call(compiled)["flushes"][0]["location"]["text"]
    with pytest.raises(wb.GraphBreakError, match=r"x\.sum\(\) > 0"):
        wb.compile(f, fullgraph=True)(wb.ones(1))


def test_writes_before_an_exception_happen():
    def f(x, kept):
        kept.append(x.add_(1) * 2)
        raise KeyError

    x, kept = wb.zeros(1), []
    with pytest.raises(KeyError):
        wb.compile(f)(x, kept)
    assert (x.item(), kept[0].item(), (x + 1)._keys) == (1, 2, x._keys)


def test_a_bad_index_names_its_line_and_spoils_nothing():
    model, _, step = training(wb.compile)
    x, y = batch()
    for calls in (0, 3):
        for _ in range(calls):
            step(x, y)
        before = copy.deepcopy([*model.parameters()])
        with pytest.raises(IndexError, match="not one of the 3 classes"):
            step(x, y + 7)
        close([*model.parameters()], before, rtol=0, atol=0)
    assert step(x, y).isfinite()


def test_a_computed_index_fails_late_but_names_its_line():
    def f(x, kept):
        kept.append(x[(x * 9e5).long()])

    with pytest.raises(IndexError, match=r"x\[\(x \* 9e5\)"):
        wb.compile(f)(wb.ones(100_000), kept := [])
    with pytest.raises(wb.CompileError, match="has no values"):
        kept[0] + 1


def test_a_bad_index_can_be_caught_inside():
    def f(x, index):
        try:
            return x[(index * 1.0).long()] + x[index - 1]
        except IndexError:
            return x * 0

    f = wb.compile(f)
    assert [f(wb.ones(1), wb.tensor([i])).item() for i in (0, 0, 3, -1)] == [2, 2, 0, 0]


def test_a_checked_value_replays_and_still_raises():
    f, x = wb.compile(lambda x, y: x // y, fullgraph=True), wb.tensor([7])
    assert [f(x, wb.tensor([n])).item() for n in (1, 2)] == [7, 3] and f.stats.replays == 1
    with pytest.raises(wb.WorkbenchError, match=r"(?i)zero"):
        f(x, wb.tensor([0]))


def test_a_replayed_write_first_computes_a_delayed_product():
    bump = wb.compile(lambda x: x.add_(1))
    for _ in range(3):
        i, x = wb.dim.dims(1), wb.ones(2)
        product = x[i] * x[i]
        bump(x)
        assert product.order(i).tolist() == [1, 1]


def test_interrupting_the_first_compile_loses_nothing(monkeypatch):
    def interrupt(*args):
        raise KeyboardInterrupt

    expected, _, step = training(lambda f: f)
    for _ in range(2):
        step(*batch())
    model, _, step = training(wb.compile)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("tensor_workbench._compiler.record.call.plan_for", interrupt)
        step(*batch())
    step(*batch())
    close([*model.parameters()], [*expected.parameters()], rtol=1e-4, atol=1e-5)


def test_running_out_of_memory_is_a_typed_error():
    with pytest.raises(wb.OutOfMemoryError):
        wb.compile(lambda: wb.zeros(1 << 45, dtype=wb.float64))()


def test_check_names_the_first_operator_that_differs(monkeypatch):
    def f(x):
        x[0] = 3
        return (x * 2).cosh().sum()

    assert wb.compile(f, check=True)(wb.ones(4)) > 0
    monkeypatch.setitem(numpy_target.FUNCTIONS, "cosh", np.sinh)
    monkeypatch.setattr(numpy_target, "function", numpy_target.function.__wrapped__)
    with pytest.raises(wb.CompileError, match=r"differs from eager is cosh.*\(x \* 2\)"):
        wb.compile(f, check=True)(wb.ones(4))


def test_a_compiled_module_is_still_the_module():
    module = nn.Sequential(nn.Linear(2, 2), nn.Dropout(1.0))
    compiled, x = wb.compile(module), wb.ones(2)
    with wb.no_grad():
        assert compiled(x).tolist() == [0, 0]
        compiled.eval()
        for model in (compiled, nn.Sequential(compiled), wb.compile(nn.Sequential(compiled)), copy.deepcopy(compiled)):
            close([model(x), model(x)], [module(x)] * 2)
        close(pickle.loads(pickle.dumps(compiled))(x), module(x))
        close(compiled[:1](x), module[0](x))
    assert list(compiled.state_dict()) == list(module.state_dict()) and compiled.stats.replays


def test_as_a_decorator_of_a_method():
    class Scaler:
        factor = 2

        @wb.compile(fullgraph=True)
        def apply(self, x):
            return x * self.factor

    assert Scaler().apply(wb.ones(1)).item() == 2


@pytest.mark.parametrize("options", [{"backend": "tvm"}, {"mode": "fast"}, {"dynamic": 3}, {"options": {"a": 1}}])
def test_unsupported_options_raise(options):
    with pytest.raises(wb.WorkbenchError, match="compile"):
        wb.compile(abs, **options)


def test_a_storm_warns_once_with_its_cause():
    f = wb.compile(lambda x: x + 1, dynamic=False)
    with pytest.warns(wb.RecompileWarning, match=r"x\.shape\[0\]") as caught:
        for size in range(2, 40):
            f(wb.ones(size))
    assert len(caught) == 1 and len(f._entries.all) <= 32


def test_events_and_explain():
    f = wb.compile(lambda x: x.exp() + 1)
    with wb.trace() as trace:
        for x in (wb.ones(2), wb.ones(2), wb.ones(2, dtype=wb.float64)):
            f(x)
    calls = [event.data["outcome"] for event in trace.events if event.kind == "call"]
    assert calls == [event.data["outcome"] for event in f.explain().events] == ["compile", "replay", "compile"]
    assert sum(event.data.get("operators") == ["exp", "add"] for event in trace.events) == 3
    assert "float64" in str(f.explain())


def test_a_slow_compile_shows_progress(monkeypatch, capsys):
    monkeypatch.setattr(history, "_PATIENCE", 0)
    wb.compile(lambda x: x.cos().cumsum(0))(wb.ones(11))
    assert "kernel 1 of 2" in capsys.readouterr().err


def test_no_argument_or_result_is_kept_alive():
    f = wb.compile(lambda x: x.mul_(2) + 1)
    gc.disable()
    try:
        for _ in range(2):
            x = wb.ones(3)
            arrays = [weakref.ref(x._data), weakref.ref(f(x)._data)]
            del x
            assert [array() for array in arrays] == [None, None]
    finally:
        gc.enable()


def test_threads_share_one_function():
    f, right = wb.compile(lambda x: (x * 2).sum(0) + x.amax()), []

    def work(k):
        right.extend(f(wb.full((n % 5 + 2,), k)).item() == k * (2 * (n % 5) + 5) for n in range(100))

    threads = [threading.Thread(target=work, args=(float(k),)) for k in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert right == [True] * 400


def test_the_finding_passes_over_an_optimizers_warm_up():
    model = wb.nn.Linear(3, 2)
    optimizer = wb.optim.Adam(model.parameters())

    @wb.compile
    def step(x):
        optimizer.zero_grad()
        model(x).sum().backward()
        optimizer.step()

    for rows in (4, 4, 4, 6):
        step(wb.ones(rows, 3))
    text = str(step.explain())
    assert "once: `x.shape[0]` went from 4 to 6" in text.splitlines()[0]
    assert ".grad.grad" not in text


@pytest.mark.parametrize("write", ["subscript", wb.Tensor.index_copy_, wb.Tensor.index_add_])
def test_writes_by_index_do_not_copy_a_cache(write):
    def step(caches, places, rows):
        for cache in caches:
            if write == "subscript":
                cache[:, :, places] = rows
            else:
                write(cache, 2, places, rows)
            rows = rows + cache[:, :, :2].sum(2, keepdim=True)
        return rows

    ours, expected = ([wb.zeros(2, 4, 4096, 16) for _ in range(3)] for _ in range(2))
    f, rows = wb.compile(step), wb.randn(2, 4, 2, 16)
    for start in (0, 1, 5):
        places = wb.tensor([start, start + 7])
        wb.testing.assert_close((f(ours, places, rows), ours), (step(expected, places, rows), expected))
    with wb.trace() as trace:
        f(ours, places, rows)
    assert f.stats.replays == 3
    assert sum(event.data["bytes"] for event in trace.events if event.kind == "kernel") < ours[0].nbytes / 10
    step(expected, places, rows)
    with pytest.raises(IndexError):
        f(ours, wb.tensor([0, 4096]), rows)
    wb.testing.assert_close(ours, expected)


def test_a_result_whose_whole_history_is_one_write():
    def copied(x):
        return wb.zeros(20, 20).copy_(x)

    f = wb.compile(copied)
    for _ in range(3):
        f(x := wb.ones(20, 20, requires_grad=True)).sum().backward()
        assert x.grad.eq(1).all()
