import contextlib
import gc
import os
import subprocess
import sys
import time

import pytest

import tensor_workbench as wb
from support import require
from tensor_workbench._observers import pytorch

torch = require("torch")
from torch import nn  # noqa: E402
from torch.func import grad, vmap  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:There is a performance drop", "ignore:Dynamo does not know")

OBSERVERS = {
    "dispatch": wb.trace,
    "guards": lambda: wb.trace(view="guards"),
    "profile": wb.magic_trace,
    "armed profile": lambda: wb.magic_trace(slower_than=600),
    "nans": wb.find_nans,
}
SCALE = 2


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def of_kind(trace, kind):
    return [event for event in trace.events if event.kind == kind]


def misses(event):
    return {(miss["source"], miss["old"], miss["new"]) for miss in event.data["misses"]}


def test_operators_have_modules_lines_routes_and_forward_links():
    model, x = nn.Sequential(nn.ReLU(), nn.Sequential(nn.Linear(4, 2))), torch.ones(3, 4)
    with wb.trace() as trace:
        y = model(x)
        y.sum().backward()
    events = trace.events
    (addmm,) = (event for event in events if event.name == "aten::addmm")
    assert addmm.location.text == "y = model(x)" and addmm.data["outputs"][0]["shape"] == [3, 2]
    assert (events[addmm.parent].name, events[addmm.parent].data["path"]) == ("Linear", "1.0")
    route = [(step["key"], step["action"]) for step in addmm.data["route"]]
    assert route == [("AutogradCPU", "alias"), ("ADInplaceOrView", "fallthrough"), ("CPU", "kernel")]
    assert addmm.data["inferred"] and "inferred" in str(trace)
    (node,) = (event for event in events if event.name == "AddmmBackward0")
    assert events[node.data["forward"]] is addmm and node.location == addmm.location
    assert any(event.name == "aten::mm" and events[event.parent] is node for event in events)


def test_the_dispatch_table_is_folded():
    entries = {entry["key"]: entry["action"] for entry in pytorch.describe_table("aten::add.Tensor")["entries"]}
    assert len(entries) < 15 and (entries["CPU"], entries["AutogradCPU"]) == ("kernel", "alias")
    assert "aten::mm(Tensor self" in str(wb.Trace(meta={"table": pytorch.describe_table("aten::mm")}, view="table"))
    for name in ("aten.mm", "torch.ops.aten.mm.default", "torch.mm"):
        assert pytorch.describe_table(name)["operator"] == "aten::mm"
    for name, message in [("aten::nothing", "no operator"), ("aten::add.nothing", "has the overloads")]:
        with pytest.raises(wb.DispatchError, match=message):
            pytorch.describe_table(name)


def loss_of_one(x):
    windows = x.unfold(0, 2, 1)
    return (windows * 2).sum() + torch.histc(x.detach(), 3).sum()


def test_batching_shows_shapes_and_fallbacks_with_backward_at_its_forward_line():
    with wb.trace(view="batching") as trace:
        vmap(grad(loss_of_one), in_dims=1)(torch.ones(4, 5))
    batches = of_kind(trace, "batch")
    (value,) = next(event for event in batches if event.name == "unfold").data["inputs"]
    assert (value["shape"], value["physical"], [bool(axis) for axis in value["axes"]]) == ([4], [4, 5], [False, True])
    loops = [(event.name, event.data["loops"], event.location.text[:7]) for event in batches if "loops" in event.data]
    looped = next(event.data for event in batches if event.name == "aten::unfold_backward")
    assert [value["physical"] for value in looped["inputs"] + looped["outputs"]] == [[5, 3, 2], [5, 4]]
    assert loops == [("aten::histc", 5, "return "), ("aten::unfold_backward", 5, "windows")]


def test_a_recompile_has_every_difference_and_the_new_value_of_a_global_or_attribute(monkeypatch):
    class Model(nn.Module):
        shift = 0

        def forward(self, x):
            return x * SCALE + self.shift

    model = Model()
    model.shift = 1
    compiled = torch.compile(model, backend="eager")
    with wb.trace(view="guards") as trace:
        compiled(torch.ones(3))
        compiled(torch.ones(3))
        monkeypatch.setitem(globals(), "SCALE", 5)
        compiled(torch.ones(3))
        model.shift = 7
        compiled(torch.ones(3))
        with torch.no_grad():
            compiled(torch.ones(4, dtype=torch.float64))
    calls = of_kind(trace, "call")
    assert [call.data["outcome"] for call in calls] == ["compile", "replay", "compile", "compile", "compile"]
    assert misses(calls[2]) == {("SCALE", "2", "5")} and misses(calls[3]) == {("self.shift", "1", "7")}
    assert misses(calls[4]) == {("x.dtype", "float32", "float64"), ("x.shape[0]", "3", "4"), ("grad mode", "on", "off")}
    assert calls[2].duration_ns > calls[1].duration_ns


def test_graph_breaks_have_lines_and_the_limit_a_notice():
    @torch.compile(backend="eager")
    def f(x, label):
        x = x + len(label)
        print(end="")
        return x * 2

    with torch._dynamo.config.patch(recompile_limit=2), wb.trace(view="guards") as trace:
        for label in ("a", "bb", "ccc"):
            f(torch.ones(2), label)
    first, _, last = of_kind(trace, "call")
    assert [found["location"]["text"] for found in first.data["flushes"]] == ['print(end="")']
    assert last.data["outcome"] == "rerun" and "limit of 2 and has stopped compiling `f`" in str(trace)


def test_a_profile_has_time_and_memory_by_line():
    w = torch.ones(256, 256, requires_grad=True)
    with wb.magic_trace() as trace:
        y = w @ w
        time.sleep(0.01)
        y.sum().backward()
    products = [event for event in of_kind(trace, "kernel") if event.name == "aten::mm"]
    assert [event.location.text for event in products] == ["y = w @ w"] * 3
    allocation = next(event for event in of_kind(trace, "alloc") if event.name == "alloc")
    assert (allocation.data["bytes"], allocation.location.text) == (256 * 256 * 4, "y = w @ w")
    assert "torch.profiler" in str(trace)


def test_a_trigger_still_sees_python_after_a_backward_pass():
    def step():
        torch.ones(2, requires_grad=True).exp().sum().backward()

    with wb.magic_trace(function=step, skip=2) as trace:
        for _ in range(5):
            step()
    assert "in the 2 calls before it" in str(trace)


def test_a_recompile_is_compared_with_the_nearest_entry():
    compiled = torch.compile(lambda x, name: x * len(name), backend="eager")
    with wb.trace(view="guards") as trace:
        for dtype, name in [(torch.float32, "a"), (torch.float64, "bb"), (torch.float32, "ccc")]:
            compiled(torch.ones(2, dtype=dtype), name)
    assert misses(of_kind(trace, "call")[-1]) == {("name", "'a'", "'ccc'")}


def test_explore_runs_a_pytorch_module():
    assert "aten::addmm(float32[2], float32[5, 4]" in str(wb.explore(nn.Linear(4, 2), ("n", 4), n=5).trace)


def test_a_profile_makes_way_for_the_users_own_profiler():
    with wb.magic_trace() as trace:
        torch.ones(2).exp()
        with torch.profiler.profile() as theirs:
            torch.ones(2).sin()
    assert "aten::sin" in {event.name for event in theirs.events()} and "profiler of its own" in str(trace)


@pytest.mark.parametrize(
    ("loss", "expected"),
    [
        (lambda x: (x - 1).log().sum(), ("log", "forward")),
        (lambda x: (x - 1).bfloat16().sqrt().sum(), ("sqrt", "forward")),
        (lambda x: torch.where(x > 0, x.log(), 0.0).sum(), ("log", "backward")),
        (lambda x: vmap(torch.sqrt)(x - 1).sum(), ("sqrt", "forward")),
        (lambda x: (x * 0).std() + (x * 0).norm(), None),
        (lambda x: x.masked_fill(x == 0, -torch.inf).softmax(0).square().sum(), None),
    ],
)
def test_nans(loss, expected):
    x = torch.tensor([4.0, 0.0], requires_grad=True)
    with wb.find_nans() as trace:
        loss(x).backward()
    births = [(event.name, event.data["phase"], event.data["index"]) for event in of_kind(trace, "nan")]
    assert births == ([(*expected, [1])] if expected else [])


def workload(observer, error):
    """Results, gradients, random draws and compiles, during a block that may end badly and after it."""
    torch.compiler.reset()
    torch.manual_seed(0)
    graphs, frames = [], torch._dynamo.utils.counters["frames"]
    frames.clear()

    def backend(graph, inputs):
        graphs.append(graph.code)
        return graph

    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)

    @torch.compile(backend=backend)
    def scaled(x):
        gc.collect(1)  # A graph break, in which the observer's callbacks run.
        return (x * SCALE).sin()

    mapped = torch.compile(vmap(torch.cos), backend=backend)

    def work(length):
        x = torch.randn(2, length, 8)
        out = scaled(layer.train()(x)) + mapped(x) + vmap(lambda row: row.tanh())(x)
        out.square().sum().backward()
        with torch.no_grad():
            fast = layer.eval()(x)
        return [out.detach(), fast.resize_(1000)[: x.numel()], *(p.grad.clone() for p in layer.parameters())]

    def fail(x):
        raise error

    results = work(3)
    with contextlib.suppress(error or ()), observer():
        results += work(3) + work(4)
        if error:
            vmap(fail)(torch.ones(2))
    return [*results, *work(4), *work(5), torch.get_rng_state()], (graphs, frames["total"])


def hooks():
    patchable = [torch._dynamo.eval_frame._maybe_set_eval_frame, torch._functorch.vmap._vmap_increment_nesting]
    stacks = [torch._C._len_torch_dispatch_stack(), torch._C._len_torch_function_stack()]
    return patchable, stacks, torch.autograd._profiler_enabled(), list(sys.meta_path), list(gc.callbacks)


@pytest.fixture(scope="module")
def unobserved():
    return workload(contextlib.nullcontext, None)


@pytest.mark.parametrize(
    ("observer", "error"),
    [
        *((name, KeyboardInterrupt) for name in OBSERVERS),
        ("dispatch", None),
        ("dispatch", ValueError),
        ("profile", None),
    ],
)
def test_observing_changes_nothing(unobserved, observer, error):
    before = hooks()
    results, compiles = workload(OBSERVERS[observer], error)
    assert hooks() == before
    assert compiles == unobserved[1] and len(compiles[0]) == 4
    assert all(torch.equal(ours, theirs) for ours, theirs in zip(results, unobserved[0], strict=True))


@pytest.mark.parametrize(
    ("owner", "name", "missing"),
    [
        ("torch._C", "_current_autograd_node", "backward nodes"),
        ("torch._dynamo.utils", "get_compilation_metrics", "compiled calls"),
    ],
)
def test_without_a_private_hook_the_rest_works_and_the_view_says_so(monkeypatch, owner, name, missing):
    monkeypatch.delattr(f"{owner}.{name}")
    with wb.trace() as trace:
        torch.ones(2, requires_grad=True).exp().sum().backward()
    assert "aten::exp" in str(trace) and f"Missing here: PyTorch's {missing}" in str(trace) and name in str(trace)


def test_pytorch_is_recorded_from_its_import_and_never_imported_by_us():
    script = """
import sys, tensor_workbench as wb
with wb.trace() as trace:
    assert "torch" not in sys.modules
    import torch
    torch.ones(2).exp()
assert trace.events[-1].name == "aten::exp" and "torch._dynamo" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_distilgpt2_through_transformers():
    transformers = require("transformers")
    try:
        model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    except OSError:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("distilgpt2 could not be downloaded")
    tokens = torch.arange(8)[None]
    plain = model(tokens).logits
    with wb.trace() as trace:
        traced = model(tokens).logits
    with wb.magic_trace() as profile:
        profiled = model(tokens).logits
    assert torch.equal(traced, plain) and torch.equal(profiled, plain)
    assert "transformer.h.5.mlp.c_fc" in {event.data["path"] for event in of_kind(trace, "module")}
    assert sum(event.name == "aten::addmm" for event in of_kind(profile, "kernel")) == 24
    assert "went to `profiled = model(tokens).logits`" in str(profile)


@pytest.mark.parametrize("observer", OBSERVERS)
def test_a_lazy_layer_can_take_its_shape_while_observed(observer):
    layer = nn.LazyLinear(3)
    with OBSERVERS[observer]():
        layer(torch.ones(2, 5))
    assert layer.weight.shape == (3, 5)
