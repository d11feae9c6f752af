"""What the guards view says of torch.compile, on programs with one cause each."""

import functools
import json
import os
import shutil

import pytest

import tensor_workbench as wb
from support import require

torch = require("torch")
from torch import nn  # noqa: E402


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def compiled(function, **options):
    return torch.compile(function, backend="eager", **options)


def watch(*calls):
    with wb.trace(view="guards") as trace:
        for call in calls:
            call()
    return trace, str(trace).partition("\n")[0], [event.data for event in trace.events if event.kind == "call"]


def changes(call):
    return {(miss["source"], miss["old"], miss["new"]) for miss in call["misses"]}


def test_every_difference_from_a_compile_before_the_recording():
    f = compiled(lambda x: x.cos())
    f(torch.ones(3, requires_grad=True))
    *_, (call,) = watch(lambda: f(torch.ones(4, 2, dtype=torch.int32)))
    assert changes(call) == {
        ("x.ndim", "1", "2"),
        ("x.dtype", "float32", "int32"),
        ("x.requires_grad", "True", "False"),
    }


def test_a_dynamic_size_is_blamed_only_for_its_conditions():
    f = compiled(lambda x, tag: x + 1 if tag.startswith("a") and len(x) % 2 else x * 2, dynamic=True)
    f(torch.ones(5, 2), "a")
    arguments = [((7, 3), "ab"), ((8, 3), "ab"), ((5, 1), "a")]
    *_, calls = watch(*(lambda s=size, t=tag: f(torch.ones(s), t) for size, tag in arguments))
    assert changes(calls[0]) == {("tag", "'a'", "'ab'")} and changes(calls[2]) == {("x.shape[1]", "2 or more", "1")}
    assert [(miss["source"], miss["new"]) for miss in calls[1]["misses"]] == [("x.shape[0]", "8")]
    assert "dynamic=True" not in json.dumps(calls)


def test_dynamic_shapes_are_advised_where_they_are_off():
    f = compiled(lambda x: x * 2, dynamic=False)
    trace, finding, _ = watch(*(lambda n=n: f(torch.ones(n)) for n in (2, 3, 4)))
    assert "`x.shape[0]` changed 2 times" in finding and "`dynamic=True`" in str(trace)


def test_eval_is_one_difference_however_many_layers_it_changes():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.blocks = nn.Sequential(*(nn.Dropout() for _ in range(4)))

        def forward(self, x):
            return self.blocks(x) + 1

    model = compiled(Net())
    model(torch.ones(2))
    *_, (call,) = watch(lambda: model.eval()(torch.ones(2)))
    assert changes(call) == {("self.blocks[0].training", "True", "False")}


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ([torch.ones(2)], [torch.ones(2)] * 2, ("len(extra)", "1", "2")),
        (None, [torch.ones(2)], ("extra", "None", "a list")),
        ([1], (1,), ("type(extra)", "list", "tuple")),
        ([torch.ones(2, 2)], [torch.ones(2, 2).T], ("extra[0].stride()", "[2, 1]", "[1, 2]")),
    ],
)
def test_guards_are_told_in_plain_words(before, after, expected):
    f = compiled(lambda x, extra: x * 2 + sum(extra or ()))
    f(torch.ones(2), before)
    _, finding, (call,) = watch(lambda: f(torch.ones(2), after))
    assert changes(call) == {expected} and "L[" not in finding


def test_a_rate_that_a_schedule_changes():
    weight = nn.Parameter(torch.ones(2))
    weight.grad, optimizer = torch.ones(2), torch.optim.Adam([weight], lr=0.5)
    step, group = compiled(lambda: optimizer.step()), optimizer.param_groups[0]
    step()
    *_, (call,) = watch(lambda: (group.update(lr=0.25), step()))
    assert ("self.param_groups[0]['lr']", "0.5", "0.25") in changes(call)


@pytest.mark.parametrize("warm", [False, True])
def test_a_function_that_pytorch_gave_up_on(warm):
    @compiled
    def f(x):
        for _ in range(2):
            if x.max() > 100:
                x = x / 2
        return x

    if warm:
        f(torch.ones(2))
    _, finding, calls = watch(*[lambda: f(torch.ones(2))] * 2)
    assert [call["outcome"] for call in calls] == ["rerun"] * 2
    assert "uncompiled in 2 of 2 calls" in finding and "if x.max() > 100" in finding


def test_a_function_that_pytorch_skips():
    f = compiled(lambda x: x + 1)
    with torch.compiler.set_stance("force_eager"):
        assert "compiled none of it" in watch(lambda: f(torch.ones(2)))[1]


def test_breaks_of_a_warm_function_are_those_of_the_path_that_ran():
    def log(x):
        return x.sum().item() > 0 and print(end="")

    @compiled
    def f(x, verbose):
        if verbose:
            log(x)
        return x.cos()

    f(torch.ones(2), True), f(torch.ones(2), False)
    _, finding, (quiet, verbose) = watch(lambda: f(torch.ones(2), False), lambda: f(torch.ones(2), True))
    assert "flushes" not in quiet and verbose["outcome"] == "replay" and "x.sum().item()" in finding


def test_after_the_limit_only_new_inputs_run_uncompiled():
    f = compiled(lambda x, name: x * len(name))
    with torch._dynamo.config.patch(recompile_limit=1):
        f(torch.ones(2), "a"), f(torch.ones(2), "b")
        _, finding, calls = watch(lambda: f(torch.ones(2), "c"), lambda: f(torch.ones(2), "a"))
    assert [call["outcome"] for call in calls] == ["rerun", "replay"] and "recompile limit" in finding


def test_no_unread_string_and_no_environment_value_is_recorded(monkeypatch):
    f = compiled(lambda x, settings: x * settings["scale"] * len(os.environ["WORKBENCH_TEST"]))
    monkeypatch.setenv("WORKBENCH_TEST", "MARKER")
    f(torch.ones(2), {"scale": 2, "token": "MARKER"})
    monkeypatch.setenv("WORKBENCH_TEST", "MARKER 2")
    *_, calls = watch(lambda: f(torch.ones(2), {"scale": 3, "token": "MARKER 2"}))
    assert {source for source, *_ in changes(calls[0])} == {"settings['scale']", "os.environ['WORKBENCH_TEST']"}
    assert "MARKER" not in json.dumps(calls)


def test_inductor_on_a_transformer():
    transformers = require("transformers")
    if not (shutil.which("g++") or os.environ.get("CI")):
        pytest.skip("inductor needs a C++ compiler")
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    llama = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=16, use_cache=False, **sizes)).eval()
    model, ids = torch.compile(llama, dynamic=False), torch.arange(4)[None]
    with torch.no_grad(), torch._inductor.config.patch({"cpp.vec_isa_ok": True}):  # Probing takes seconds.
        expected = model(ids).logits
        _, finding, calls = watch(lambda: model(ids), lambda: model(ids.int()), lambda: model(ids))
        assert torch.equal(model(ids).logits, expected)
    assert [call["outcome"] for call in calls] == ["replay", "compile", "replay"]
    assert not any(call.get("flushes") for call in calls)
    assert finding.startswith("`LlamaForCausalLM` recompiled once: `input_ids.dtype` went from int64 to int32")


def test_the_arguments_of_a_decorated_forward_have_their_names():
    def checked(forward):
        return functools.wraps(forward)(lambda *args, **kwargs: forward(*args, **kwargs))

    class Net(nn.Module):
        @checked
        def forward(self, tokens, scale=1.0):
            return tokens * scale

    model = compiled(Net())
    model(torch.ones(2), scale=2)
    *_, (call,) = watch(lambda: model(torch.ones(2).double(), scale=3))
    assert changes(call) == {("tokens.dtype", "float32", "float64"), ("scale", "2", "3")}


def test_one_tensor_passed_twice():
    f, x = compiled(lambda query, key: query + key), torch.ones(2)
    f(x, x + 1)
    *_, (call,) = watch(lambda: f(x, x))
    assert [(sorted(source.split(" and ")), new) for source, _, new in changes(call)] == [
        (["key", "query"], "the same tensor")
    ]
