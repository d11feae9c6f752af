"""The layers view counts what ran, and names the layer that was planted to be slow."""

import gc
import threading
import time

import pytest

import tensor_workbench as wb
from model import zoo
from model.zoo import finding, integers, layers, normal, view
from support import require


def flow(trace, name):
    """A layer's edges, by the names of their ends."""
    found = layers(trace)[name]["flow"]
    names = {i: v["layer"] or "+".join(v["operators"]) for i, v in enumerate(found["vertices"])} | {-1: "in", -2: "out"}
    return {(names[source], names[target]): shape for source, target, shape in found["edges"]}


def slow_layer(t, when):
    class Wait(t.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            time.sleep(0.3 * (when == "forward"))
            return x.clone()

        @staticmethod
        def backward(ctx, gradient):
            time.sleep(0.3 * (when == "backward"))
            return gradient

    class Slow(t.nn.Module):
        def forward(self, x):
            return Wait.apply(x)

    return Slow()


@pytest.mark.parametrize("when", ["forward", "backward"])
def test_a_slow_layer_is_named_by_its_path(t, when):
    model = zoo.gpt(t)
    model.blocks[1].mlp[1] = slow_layer(t, when)
    trace = zoo.train(t, model, integers(t, 50, 2, 6), steps=1, view="layers")
    assert str(trace).startswith("`blocks.1.mlp.1` (Slow) is the costliest layer")
    assert layers(trace)["blocks.1.mlp.1"][f"{when}_ns"] >= 3e8
    assert "`blocks.2.attention.qkv` (Linear): [2, 6, 96], 3,168 parameters" in str(trace)
    assert [found["id"] for found in zoo.payload(trace)["views"]] == ["layers", "memory"]


def test_time_outside_the_layers_is_not_blamed_on_one(t):
    model, x = zoo.mlp(t), normal(t, 4, 64)
    with wb.trace(view="layers") as trace:
        model(x).sum().backward()
        time.sleep(0.5)
        model(x)
    assert "went outside the layers" in finding(trace) and layers(trace)[""]["forward_ns"] >= 5e8


def test_counts_are_exact_and_tied_weights_count_once(t):
    model = zoo.gpt(t)
    found = layers(zoo.train(t, model, integers(t, 50, 2, 6), steps=2, view="layers"))
    assert sum(layer["parameters"] for layer in found.values()) == sum(p.numel() for p in model.parameters())
    assert (found["head"]["parameters"], found["head"]["tied"], found["head"]["calls"]) == (0, ["embed"], 2)
    assert found["blocks.0.mlp.0"]["flops"] == 2 * (2 * 12 * 32 * 128)
    assert found["blocks.0.attention"]["flops"] == 2 * (2 * 2 * 12 * 6 * 32)
    assert found["blocks.0.mlp.2"]["saved_bytes"] == 2 * 12 * 128 * 4
    assert found["blocks.0.mlp.0"]["outputs"] == [[2, 6, 128]]


@pytest.mark.parametrize("mode", ["enable_grad", "inference_mode"])
@pytest.mark.parametrize("name", ["resnet", "lstm", "encoder"])
def test_both_libraries_count_the_same_arithmetic(name, mode):
    counts = []
    for t in (wb, require("torch")):
        model, x = zoo.HEALTHY[name](t)
        with getattr(t, mode)(), wb.trace(view="layers") as trace:
            model.eval()(x)
        counts.append(sum(layer["flops"] for layer in layers(trace).values()))
    assert counts[0] == counts[1] > 0


def test_skip_connections_and_shapes_are_followed(t):
    trace = zoo.train(t, zoo.gpt(t), integers(t, 50, 2, 6), steps=2, view="layers")
    vertices = layers(trace)["blocks.1"]["flow"]["vertices"]
    assert [v["layer"] or v["operators"] for v in vertices] == [
        *("blocks.1.norm1", "blocks.1.attention", ["add"], "blocks.1.norm2", "blocks.1.mlp", ["add"])
    ]
    edges = {(source, target) for source, target, _ in layers(trace)["blocks.1"]["flow"]["edges"]}
    assert edges == {(-1, 0), (0, 1), (1, 2), (-1, 2), (2, 3), (3, 4), (4, 5), (2, 5), (5, -2)}
    assert flow(trace, "blocks.1.mlp")["blocks.1.mlp.0", "blocks.1.mlp.1"] == [2, 6, 128]
    trace = zoo.train(t, *zoo.HEALTHY["unet"](t), steps=1, view="layers")
    vertices, edges = layers(trace)["UNet"]["flow"].values()
    into_up1 = next(source for source, target, _ in edges if vertices[target]["layer"] == "up1")
    assert {vertices[source]["layer"] for source, target, _ in edges if target == into_up1} == {"down1", "up2"}


def test_a_shared_layer_belongs_to_none_of_its_callers(t):
    model, shared = zoo.gpt(t), t.nn.GELU()
    for block in model.blocks:
        block.mlp[1] = shared
    found = layers(zoo.train(t, model, integers(t, 50, 2, 6), steps=1, view="layers"))["blocks.0.mlp.1"]
    assert (found["parent"], found["calls"]) == ("GPT", 3)


def test_a_module_made_on_the_fly_is_its_callers_own_code(t):
    model = zoo.mlp(t, 1)
    model[1].forward = lambda x: t.nn.Tanh()(x)
    found = layers(zoo.train(t, model, normal(t, 4, 64), view="layers"))
    assert list(found) == ["", "Sequential", "0", "1", "2"] and found["1"]["backward_ns"] and found["1"]["saved_bytes"]


def test_a_loop_over_one_cell_is_drawn_once(t):
    class Unrolled(t.nn.Module):
        def __init__(self):
            super().__init__()
            self.cell = t.nn.GRUCell(4, 4)

        def forward(self, xs):
            state = None
            for x in xs:
                state = self.cell(x, state)
            return state

    with wb.trace(view="layers") as trace:
        Unrolled()(normal(t, 50, 2, 4))
    assert [vertex["calls"] for vertex in layers(trace)["Unrolled"]["flow"]["vertices"]] == [1, 49]


def test_a_model_that_does_not_fit_runs_on_the_meta_device(t):
    with t.device("meta"):
        model, ids = zoo.gpt(t, depth=4, width=65536, wide=2), t.zeros(8, 2048, dtype=t.int64)
    with wb.trace(view="layers") as trace:
        model(ids).sum().backward()
    assert finding(trace).startswith("`blocks.2.mlp.0` (Linear) is the costliest layer: 9.01 PFLOP")
    assert "722B parameters would need 2.89 TB" in finding(trace) and "TB" in finding(trace, "memory")
    with wb.trace(view="values") as trace:
        model(ids)
    assert "meta device" in finding(trace)


def test_a_thousand_modules_fit_in_a_notebook(t):
    model = zoo.gpt(t, depth=102, width=8)
    trace = zoo.train(t, model, integers(t, 50, 1, 2), steps=1, optimizer=t.optim.SGD(model.parameters(), 0.001))
    for trace.view in ("layers", "memory", "values"):
        shown = trace._repr_mimebundle_()["application/vnd.tensor-workbench.trace+json"]
        assert len(next(v for v in shown["views"] if v["id"] == trace.view)["data"]["layers"]) > 1000


def everything_hooked(t, model):
    hooks = [dict(table) for part in model.modules() for name, table in vars(part).items() if name.endswith("hooks")]
    optimizers = t.optim.Optimizer.__init__.__globals__
    hooks += [dict(optimizers[f"_global_optimizer_{when}_hooks"]) for when in ("pre", "post")]
    return hooks, t.amp.GradScaler.scale, list(gc.callbacks), t.nn.Module.__call__.__code__


@pytest.mark.parametrize("name", ["layers", "values"])
def test_recording_changes_no_result_and_leaves_no_hook(t, name):
    def run(recording):
        t.manual_seed(1)
        model, x = t.nn.Sequential(t.nn.Dropout(), zoo.resnet(t)), normal(t, 4, 3, 8, 8).requires_grad_()
        optimizer, before = t.optim.AdamW(model.parameters()), everything_hooked(t, model)
        with recording:
            for _ in range(2):
                model(x).square().mean().backward()
                optimizer.step()
        assert everything_hooked(t, model) == before and not getattr(x, "_hooks" if t is wb else "_backward_hooks")
        return [tensor.tolist() for tensor in (x.grad, t.rand(2), *model.state_dict().values())]

    assert run(wb.trace(view=name)) == run(t.enable_grad())


def test_an_exception_keeps_what_ran_and_a_caught_one_loses_nothing(t):
    model = t.nn.Sequential(t.nn.Linear(4, 5), t.nn.Sequential(t.nn.ReLU(), t.nn.Linear(6, 2)))
    before = everything_hooked(t, model)
    with pytest.raises(RuntimeError), wb.trace(view="values") as trace:
        with pytest.raises(RuntimeError):
            model(normal(t, 2, 4))
        model[0](normal(t, 2, 4))
        model(normal(t, 2, 4))
    found = layers(trace)
    assert (found["0"]["calls"], found["1.1"]["calls"], found["1.1"]["outputs"]) == (3, 2, [])
    assert everything_hooked(t, model) == before and all(view(trace, name)["data"] for name in ("layers", "values"))


def test_other_threads_are_left_out_and_said_to_be(t):
    model, other = zoo.mlp(t), zoo.gpt(t)
    worker = threading.Thread(target=lambda: other(integers(t, 50, 2, 6)).sum().backward())
    with wb.trace(view="values") as trace:
        worker.start()
        model(normal(t, 32, 64)).sum().backward()
        worker.join()
    assert sum(layer["calls"] for layer in layers(trace).values()) == 8 and "on other threads" in str(trace)
    assert "look healthy" in finding(trace)


def test_layers_run_under_transforms(t):
    model, x = zoo.mlp(t, 1), normal(t, 4, 64)
    weights = dict(model.named_parameters())
    per_example = t.func.vmap(t.func.grad(lambda w, x: t.func.functional_call(model, w, x).sum()), (None, 0))
    with wb.trace(view="values") as trace:
        found = per_example(weights, x)
    assert t.equal(found["0.weight"], per_example(weights, x)["0.weight"])
    assert layers(trace)["0"]["calls"] == 1 and view(trace)["tone"] != "error"


def test_a_compiled_model_of_ours_shows_its_layers():
    model, x = zoo.mlp(wb), normal(wb, 4, 64)
    compiled = wb.compile(model)
    expected = [compiled(x) for _ in range(3)][-1]
    with wb.trace(view="layers") as trace:
        wb.testing.assert_close(compiled(x), expected)
    assert "`4` (Linear): [4, 64]" in str(trace)


def test_a_model_that_pytorch_compiled_stays_compiled():
    torch, graphs = require("torch"), []
    model, x = zoo.mlp(torch), normal(torch, 32, 64)
    compiled = torch.compile(model, backend=lambda graph, inputs: graphs.append(graph) or graph)
    trace = zoo.train(torch, compiled, x, view="layers")
    compiled(x)
    assert len(graphs) == 1 and layers(trace)["Sequential"]["compiled"] and "force_eager" in str(trace)
    assert layers(trace)["4"]["parameters"] == 64 * 65


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_scripted_part_is_one_layer():
    torch = require("torch")
    model = torch.nn.Sequential(torch.jit.script(zoo.mlp(torch, 1)), torch.nn.Tanh())
    found = layers(zoo.train(torch, model, normal(torch, 4, 64), 1))
    assert found["0"]["flops"] == 2 * 4 * 64 * 74 and found["0.2"]["parameters"] == 650


def test_nothing_to_show_is_said(t):
    with wb.trace(view="layers") as trace:
        t.ones(3).sum()
    assert str(trace).startswith("No layer was called")


@pytest.mark.parametrize("suffix", [".wbtrace", ".json", ".fxt"])
def test_a_saved_trace_reads_the_same(suffix, tmp_path):
    trace = zoo.train(wb, zoo.gpt(wb), integers(wb, 50, 2, 6))
    trace.save(tmp_path / f"model{suffix}")
    assert zoo.payload(wb.load_trace(tmp_path / f"model{suffix}"))["views"] == zoo.payload(trace)["views"]


@pytest.mark.parametrize("name", ["gpt", "resnet", "lstm"])
def test_operators_that_run_their_plans_give_the_same_picture(name):
    wb.compiler.reset()
    model, x = zoo.HEALTHY[name](wb)
    cold, *_, warm = (layers(zoo.train(wb, model, x, 1, view="layers")) for _ in range(8))
    for path, facts in cold.items():
        assert [warm[path][key] for key in ("flops", "outputs", "flow")] == [
            facts[key] for key in ("flops", "outputs", "flow")
        ]
        assert warm[path]["saved_bytes"] == pytest.approx(facts["saved_bytes"], rel=0.1), path
