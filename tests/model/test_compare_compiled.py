"""Eager against compiled: the values are those that the compiled code computed, layer by layer."""

import importlib

import pytest

import tensor_workbench as wb
from model import zoo
from model.test_compare import agree, record
from model.zoo import finding, integers, layers, normal
from support import require


def compiled(t, model, **options):
    if t is wb:
        return wb.compile(model, **options)
    t.compiler.reset()
    return t.compile(model, **{"backend": "aot_eager"} | options)


def test_they_agree_in_every_layer_and_the_programs_own_code_is_left_alone(t):
    graphs, x = [], integers(t, 50, 4, 12)
    options = {} if t is wb else {"backend": lambda graph, inputs: graphs.append(graph) or graph}
    model = compiled(t, zoo.gpt(t, 1), fullgraph=True, **options)
    model(x)
    after = record(t, model)
    assert "in 14 layer calls" in agree(record(t, zoo.gpt(t, 1)), after)
    assert layers(after)["blocks.0.mlp.1"]["probed"] and "no plan" not in agree(after, after)
    assert [found["id"] for found in zoo.payload(after)["views"]] == ["values"]
    record(t, model), model(x)
    assert t is wb or len(graphs) == 2


def test_writes_in_place_and_running_statistics_are_as_in_eager(t):
    x = normal(t, 4, 3, 8, 8)
    eager, model = (zoo.seeded(t, zoo.resnet(t, (4, 4))) for _ in range(2))
    agree(record(t, eager, x, 2), record(t, compiled(t, model), x, 2))
    wb.testing.assert_close(model.state_dict(), eager.state_dict())


def test_a_path_that_only_the_compiled_run_takes_is_found(t):
    class Activation(t.nn.Module):
        def forward(self, x):
            return t.nn.functional.gelu(x, approximate="tanh" if t.compiler.is_compiling() else "none")

    model = zoo.gpt(t, 2)
    model.blocks[1].mlp[1] = Activation()
    with wb.trace(view="values") as before:
        model(x := integers(t, 50, 4, 12))
    with wb.trace(view="values") as after:
        compiled(t, model)(x)
    sentence = finding(wb.compare(before, after))
    assert "first differ in `blocks.1.mlp.1` (Activation)" in sentence and "compiled only after" in sentence


@pytest.mark.parametrize("phase", ["forward", "backward"])
def test_a_wrong_plan_of_ours_is_found(monkeypatch, phase):
    fusing = importlib.import_module("tensor_workbench._compiler.record.fusing")
    take = fusing.Fusing.take

    def miscompiled(self, op, handler, args):
        is_backward = self.name == "the backward pass"
        if op.name == "prim.mul" and is_backward == (phase == "backward"):
            args = [1.501 if type(arg) is float and arg == 1.5 else arg for arg in args]
        return take(self, op, handler, args)

    class Scale(wb.nn.Module):
        def forward(self, x):
            return x * 1.5

    def model():
        return zoo.seeded(wb, wb.nn.Sequential(zoo.mlp(wb, 1, 8), Scale(), wb.nn.Tanh(), wb.nn.Linear(10, 3)))

    before = record(wb, model(), x := normal(wb, 16, 8))
    monkeypatch.setattr(fusing.Fusing, "take", miscompiled)
    sentence = finding(wb.compare(before, record(wb, wb.compile(model()), x)))
    assert ("first differ in `1` (Scale)" if phase == "forward" else "in the backward of `1` (Scale)") in sentence


def test_a_wrong_backward_of_pytorchs_is_placed_between_two_weights():
    torch = require("torch")
    from functorch.compile import nop
    from torch._dynamo.backends.common import aot_autograd

    def miscompiled(graph, inputs):
        for node in graph.graph.find_nodes(op="call_function", target=torch.ops.aten.gelu_backward.default):
            node.kwargs = {"approximate": "tanh"}
        graph.recompile()
        return nop(graph, inputs)

    backend = aot_autograd(fw_compiler=nop, bw_compiler=miscompiled)
    before, after = (
        record(torch, wrap(zoo.gpt(torch, 1))) for wrap in (lambda m: m, lambda m: compiled(torch, m, backend=backend))
    )
    sentence = finding(wb.compare(before, after))
    assert "of `blocks.0.mlp.0` (Linear)" in sentence and "from `blocks.0.mlp.2`" in sentence, sentence
    assert "only those of the weights were seen" in finding(after)


def test_a_whole_step_with_a_break_and_a_checkpoint(t):
    checkpoint = importlib.import_module(f"{t.__name__}.utils.checkpoint").checkpoint

    def run(wrap):
        model, x = zoo.gpt(t, 2), integers(t, 50, 4, 12)
        model.blocks[0].is_saved, model.blocks[1].is_saved = True, False
        model.run = lambda block, x: checkpoint(block, x, use_reentrant=False) if block.is_saved else block(x)
        model.blocks[1].attention.register_forward_hook(lambda *args: args[2].tolist() and None)
        optimizer = t.optim.SGD(model.parameters(), 0.01)

        def step():
            optimizer.zero_grad()
            model(x).square().mean().backward()
            optimizer.step()

        step = wrap(step)
        with wb.trace(view="values") as trace:
            step(), step()
        return trace

    before, after = run(lambda step: step), run(lambda step: compiled(t, step))
    assert "agree" in agree(before, after) and "look healthy over 2 steps" in finding(after)
    assert layers(after)["blocks.1.mlp.1"]["calls"] == 2


def test_dead_units_are_found_in_compiled_code(t):
    model = zoo.mlp(t)
    with t.no_grad():
        model[2].bias -= 50
    assert finding(record(t, compiled(t, model), normal(t, 64, 64))).startswith("`3` (ReLU) has dead units")


def test_blocks_compiled_one_by_one_inside_checkpoints(t):
    checkpoint = importlib.import_module(f"{t.__name__}.utils.checkpoint").checkpoint
    eager, model = zoo.gpt(t, 2), zoo.gpt(t, 2)
    for i, block in enumerate(model.blocks):
        model.blocks[i] = compiled(t, block)
    model.run = lambda block, x: checkpoint(block, x, use_reentrant=False)
    assert "in 48 layer calls" in agree(record(t, eager, steps=2), record(t, model, steps=2))
    wb.testing.assert_close(list(model.parameters()), list(eager.parameters()))


def test_a_small_compiled_function_in_a_layer_costs_no_tab():
    model = zoo.mlp(wb, 1)
    model[1].forward = wb.compile(lambda x: x * x.sigmoid())
    trace = record(wb, model, normal(wb, 8, 64))
    assert [found["id"] for found in zoo.payload(trace)["views"]] == ["layers", "memory", "values"]
    assert (0, 1) in [edge[:2] for edge in layers(trace)["Sequential"]["flow"]["edges"]]
