"""`wb.compare` tells rounding from the smallest real changes, and names the layer that made them."""

from pathlib import Path

import pytest

import tensor_workbench as wb
from model import zoo
from model.zoo import finding, integers, normal, view
from support import require


def record(t, model, x=None, steps=1):
    x = integers(t, 50, 4, 12) if x is None else x
    return zoo.train(t, model, x, steps, t.optim.SGD(model.parameters(), 0.01))


def agree(before, after):
    compared = wb.compare(before, after)
    assert view(compared)["tone"] == "good", finding(compared)
    return finding(compared)


def test_a_run_agrees_with_itself_through_files(t, tmp_path):
    record(t, zoo.gpt(t)).save(tmp_path / "before.wbtrace")
    compared = wb.compare(tmp_path / "before.wbtrace", record(t, zoo.gpt(t)))
    assert str(compared).startswith("The runs agree exactly in 34 layer calls, forward and backward.")
    assert "`blocks.2.mlp.1` (GELU): inputs 0, outputs 0, gradient 0" in str(compared)
    compared.save(tmp_path / "compared.wbtrace")
    assert str(wb.load_trace(tmp_path / "compared.wbtrace")) == str(compared)


@pytest.mark.parametrize("name", zoo.HEALTHY)
def test_a_faithful_port_differs_only_by_rounding(name):
    runs = []
    for t in (require("torch"), wb):
        model, x = zoo.HEALTHY[name](t)
        runs.append(record(t, zoo.seeded(t, model), x, steps=2))
    assert "agree" in agree(*runs)


@pytest.mark.parametrize("dtype", ["float64", "float16", "bfloat16"])
def test_another_precision_is_rounding(t, dtype):
    assert "within rounding" in agree(record(t, zoo.gpt(t)), record(t, zoo.gpt(t).to(getattr(t, dtype))))


def other_gelu(t, model):
    model.blocks[1].mlp[1] = t.nn.GELU("tanh")


def other_epsilon(t, model):
    model.blocks[1].norm2.eps = 1e-6


def other_weight(t, model):
    with t.no_grad():
        model.blocks[2].attention.out.weight[3, 4] += 0.01


def other_residual(t, model):
    block = model.blocks[1]
    block.forward = lambda x: (h := x * 1.001 + block.attention(block.norm1(x))) + block.mlp(block.norm2(h))


def other_backward(t, model):
    class Leaky(t.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.clone())
        backward = staticmethod(lambda ctx, gradient: gradient * 1.01)

    model.blocks[1].mlp[1].forward = lambda x: t.nn.functional.gelu(Leaky.apply(x))


CHANGES = {
    other_gelu: ("first differ in `blocks.1.mlp.1` (GELU): its inputs", "`approximate` went from 'none' to 'tanh'"),
    other_epsilon: ("first differ in `blocks.1.norm2` (LayerNorm): its inputs", "`eps` went from 1e-05 to 1e-06"),
    other_weight: ("first differ in the `weight` of `blocks.2.attention.out`",),
    other_residual: ("own code of `blocks.1` (Block), between `blocks.1.attention` and `blocks.1.norm2`",),
    other_backward: ("The outputs agree, and the runs first differ in the backward of `blocks.1.mlp.1` (GELU)",),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_small_change_is_placed_within_a_library_and_across_them(t, change):
    model = zoo.gpt(t)
    change(t, model)
    after = record(t, model)
    for library in (wb, require("torch")):
        sentence = finding(wb.compare(record(library, zoo.gpt(library)), after))
        assert all(part in sentence for part in CHANGES[change]), sentence


def test_an_overflow_in_half_precision_is_no_rounding(t):
    def run(dtype):
        model = zoo.seeded(t, zoo.mlp(t))
        with t.no_grad():
            model[0].weight *= 300
            model[2].weight *= 300
        return record(t, model.to(dtype), normal(t, 16, 64).to(dtype))

    sentence = finding(wb.compare(run(t.float32), run(t.float16)))
    assert "in `2` (Linear)" in sentence and "only the run after has NaNs or infinities" in sentence


def test_other_inputs_dropout_and_another_optimizer_are_called_what_they_are(t):
    def model():
        return zoo.seeded(t, t.nn.Sequential(t.nn.Linear(8, 8), t.nn.Dropout(0), t.nn.Linear(8, 3)))

    x, noisy = normal(t, 16, 8), model()
    before = record(t, model(), x, 2)
    assert "in the inputs given to `Sequential`" in finding(wb.compare(before, record(t, model(), x + 0.01)))
    assert "after the optimizer's step" in finding(wb.compare(before, zoo.train(t, model(), x, 2)))
    noisy[1].p = 0.5
    assert "draws random numbers" in finding(wb.compare(record(t, noisy, x), record(t, zoo.seeded(t, noisy), x)))


def test_a_stored_trace_still_opens_and_compares(t):
    stored = wb.load_trace(Path(__file__).with_name("fixtures") / "values-1.wbtrace")
    assert [found["tone"] for found in zoo.payload(stored)["views"]] == ["info", "info", "good"]
    assert "agree" in agree(stored, record(t, zoo.seeded(t, zoo.mlp(t, 1, 8)), normal(t, 4, 8)))


def test_traces_without_values_are_refused():
    with wb.trace(view="layers") as trace:
        zoo.mlp(wb)(normal(wb, 2, 64))
    with pytest.raises(wb.ArgumentError, match="before holds no values; record it with %%values"):
        wb.compare(trace, trace)
    with pytest.raises(TypeError, match="must be a trace or a file's path, not int"):
        wb.compare(1, 2)


@pytest.mark.parametrize("optimizer", ["SGD", "Adam"])
def test_a_bias_that_only_rounding_updates_is_no_difference(optimizer):
    def run(t):
        model = zoo.seeded(t, t.nn.Sequential(t.nn.Linear(16, 16), t.nn.BatchNorm1d(16), t.nn.Linear(16, 3)))
        t.nn.init.zeros_(model[0].bias)
        return zoo.train(t, model, normal(t, 32, 16), 2, getattr(t.optim, optimizer)(model.parameters(), 1e-3))

    assert "within rounding" in agree(run(require("torch")), run(wb))
