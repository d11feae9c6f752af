"""The memory view adds up to what is really alive, and names the variable that was planted to grow."""

import json
import re
from collections import deque
from itertools import accumulate

import pytest

import tensor_workbench as wb
from model import zoo
from model.zoo import finding, integers, normal, view
from support import require


def memory(trace):
    return next(event.data for event in trace.events if event.kind == "memory")


def peak(trace):
    return max(sum(step["peak"]) for step in memory(trace)["steps"])


def test_uses_are_told_apart_in_a_model_that_has_trained_before(t):
    model, x = zoo.mlp(t, 2, 128), normal(t, 2, 128)
    optimizer = t.optim.Adam(model.parameters())
    zoo.train(t, model, x, 1, optimizer)
    step = memory(zoo.train(t, model, x, 2, optimizer, "memory"))["steps"][0]
    weights = sum(parameter.nbytes for parameter in model.parameters())
    assert step["peak"][0] == weights and step["peak"][2] == pytest.approx(2 * weights, abs=64)
    assert step["peak"][1] >= weights and step["left"] == pytest.approx(3 * weights + x.nbytes, abs=400)


def test_the_peak_is_what_pytorch_allocated():
    torch = require("torch")
    with torch.profiler.profile(profile_memory=True) as profile:
        model, ids = zoo.gpt(torch, width=64), integers(torch, 50, 8, 32)
        model(ids).sum().backward()
    changes = [event for event in profile.profiler.kineto_results.events() if event.name() == "[memory]"]
    allocated = max(accumulate(event.nbytes() for event in sorted(changes, key=lambda event: event.start_ns())))
    model.zero_grad()
    with wb.trace(view="memory") as trace:
        model(ids).sum().backward()
    assert peak(trace) == pytest.approx(allocated, rel=0.05)


def test_the_layer_that_holds_most_is_named(t):
    class Repeats(t.nn.Module):
        def forward(self, x):
            for _ in range(20):
                x = x.tanh()
            return x

    model = zoo.gpt(t)
    model.blocks[1].mlp[1] = Repeats()
    with wb.trace(view="memory") as trace:
        model(integers(t, 50, 8, 32))
    assert "`blocks.1.mlp.1` (Repeats) is the layer that holds most: 2.62 MB, chiefly saved activations" in finding(
        trace
    )
    assert "`blocks.2.attention.qkv` (Linear): " in str(trace) and "By line" in str(trace)


def test_what_checkpointing_would_save_is_what_it_saves(t):
    def step():
        model.zero_grad()
        with wb.trace(view="memory") as trace:
            model(ids).sum().backward()
        return trace

    model, ids = zoo.gpt(t, depth=6), integers(t, 50, 8, 32)
    plain = step()
    promised = re.search(r"Checkpointing the 6 blocks `blocks.\*` would save about ([\d.]+) MB", finding(plain))
    checkpoint = (t if t is wb else require("torch.utils.checkpoint") and t).utils.checkpoint.checkpoint
    model.run = lambda block, x: checkpoint(block, x, use_reentrant=False)
    checkpointed = step()
    assert float(promised[1]) * 1e6 == pytest.approx(peak(plain) - peak(checkpointed), rel=0.1)
    assert zoo.layers(checkpointed)["blocks.0.mlp.0"]["calls"] == 1 and "blocks `blocks.*` " not in finding(
        checkpointed
    )


class Meter:
    def __init__(self):
        self.history = {"loss": [], "rate": []}


def test_a_list_of_losses_keeps_its_graphs(t):
    model, x, losses = zoo.mlp(t), normal(t, 256, 64), []
    with wb.trace(view="memory") as trace:
        for _ in range(6):
            losses.append(model(x).square().mean())
    assert finding(trace).startswith("`losses` keeps growing (`losses.append(model(x).square().mean())`, ")
    assert "the graphs of 6 steps" in finding(trace) and "1.24 MB of saved" in finding(trace)
    assert view(trace)["tone"] == "warning"


@pytest.mark.parametrize("variable", ["total", "meter.history['loss']"])
def test_graphs_are_found_after_backward_has_emptied_them(t, variable):
    model, x, total, meter = zoo.mlp(t), normal(t, 8, 64), 0, Meter()
    with wb.trace(view="memory") as trace:
        for _ in range(6):
            loss = model(x).sum()
            loss.backward()
            total += loss if variable == "total" else loss.item()
            meter.history["loss"].append(loss.detach() if variable == "total" else loss)
    assert finding(trace).startswith(f"`{variable}` keeps growing")


def test_a_variable_is_found_although_it_is_gone_at_the_end(t):
    def evaluate():
        outputs = []
        for _ in range(10):
            outputs.append(model(x).detach())
        return len(outputs)

    model, x = zoo.mlp(t), normal(t, 256, 64)
    with wb.trace(view="memory") as trace:
        evaluate()
    assert finding(trace).startswith("`outputs` keeps growing") and "10.2 kB more with each" in finding(trace)


def test_one_tensor_may_grow_and_so_may_a_program_without_layers(t):
    model, x, joined, kept = zoo.mlp(t), normal(t, 256, 64), t.zeros(0, 10), []
    with t.no_grad(), wb.trace(view="memory") as trace:
        for _ in range(10):
            joined = t.cat([joined, model(x)])
    assert finding(trace).startswith("`joined` keeps growing")
    with wb.trace(view="memory") as trace:
        for _ in range(10):
            kept.append(x * 2)
    assert finding(trace).startswith("`kept` keeps growing")


def test_what_is_kept_for_a_purpose_is_no_leak(t):
    model, x = zoo.mlp(t), normal(t, 256, 64)
    optimizer, numbers, latest, window = t.optim.Adam(model.parameters()), [], deque(maxlen=4), []
    with wb.trace(view="memory") as trace:
        for _ in range(14):
            optimizer.zero_grad()
            scores = model(x)
            loss = scores.square().mean()
            loss.backward()
            optimizer.step()
            numbers.append(loss.detach())
            latest.append(loss)
            window = [*window[-3:], scores.detach().clone()]
    assert finding(trace).startswith("Memory peaked") and len(memory(trace)["steps"]) == 14
    with wb.trace(view="memory") as trace:
        summed = sum(model(x).sum() for _ in range(6))
        summed.backward()
    assert finding(trace).startswith("Memory peaked")
    with wb.trace(view="memory") as trace:
        made = zoo.gpt(t, depth=12)
    assert finding(trace).startswith("Memory peaked") and made


def test_a_long_run_stays_within_bounds_and_keeps_its_peak(t):
    def run(steps):
        with wb.trace(view="values") as trace:
            for step in range(steps):
                model(large if step == steps - 90 else small).sum().backward()
        return trace, len(json.dumps([event.data for event in trace.events]))

    model, small, large = zoo.mlp(t, 1, 8), normal(t, 2, 8), normal(t, 4096, 8)
    (_, shorter), (trace, longer) = run(200), run(400)
    assert longer < 1.1 * shorter and 310 in [stretch["step"] for stretch in memory(trace)["stretches"]]
    assert peak(trace) > 2 * large.nbytes and not memory(trace)["growth"]
