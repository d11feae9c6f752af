"""The values view names each planted fault, and raises no alarm for a healthy model."""

import gc
import weakref

import numpy as np
import pytest

import tensor_workbench as wb
from model import zoo
from model.zoo import finding, integers, normal, train, view
from support import require
from tensor_workbench._traces.model.facts import Stats


def values(trace, name):
    return next(event.data for event in trace.events if (event.kind, event.name) == ("values", name))


def alarm(trace):
    assert view(trace)["tone"] in ("warning", "error"), finding(trace)
    return finding(trace)


@pytest.mark.parametrize("name", zoo.HEALTHY)
def test_a_healthy_model_gets_no_alarm(t, name):
    trace = train(t, *zoo.HEALTHY[name](t))
    assert view(trace)["tone"] == "good", finding(trace)


TINY = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64, "vocab_size": 50}


@pytest.mark.parametrize("name", ["GPT2", "Bert", "Llama", "ViT"])
def test_nor_does_a_model_of_transformers(name):
    torch, transformers = require("torch"), require("transformers")
    torch.manual_seed(0)
    config = getattr(transformers, f"{name}Config")(**TINY, image_size=32)
    model = getattr(transformers, f"{name}Model")(config)
    given, optimizer = normal(torch, 4, 3, 32, 32) if name == "ViT" else integers(torch, 50, 4, 9), None
    optimizer = torch.optim.AdamW(model.parameters())
    with wb.trace(view="values") as trace:
        for _ in range(4):
            optimizer.zero_grad()
            torch.nn.functional.mse_loss(model(given).last_hidden_state[:, :5], normal(torch, 4, 5, 32)).backward()
            optimizer.step()
    assert "look healthy" in finding(trace) and finding(trace, "memory").startswith("Memory peaked")
    # Two of them have a pooler, which this loss does not use.
    assert ("`pooler.dense` (Linear) got no gradient" in finding(trace)) == (name in ("Bert", "ViT"))


def test_statistics_are_of_every_element(t):
    model, x = zoo.mlp(t, 1), normal(t, 700, 64)
    weight = model[0].weight.detach().numpy().copy()
    hidden = model[:2](x).detach().numpy()
    trace = train(t, model, x, 1, t.optim.SGD(model.parameters(), 0.1))
    stats, [parameter, _] = Stats(*values(trace, "1")["output"][0]), values(trace, "0")["parameters"]
    assert (stats.high, stats.zeros, len(stats.bins)) == (hidden.max(), (hidden == 0).sum(), 24)
    assert (stats.mean, stats.deviation) == pytest.approx((hidden.mean(), hidden.std()), rel=1e-5)
    gradient = np.linalg.norm(model[0].weight.grad.numpy())
    assert Stats(*parameter["gradient"][0]).norm == pytest.approx(gradient, rel=1e-5)
    assert parameter["update"][0] == pytest.approx(0.1 * gradient / np.linalg.norm(weight), rel=0.15)
    assert "`1` (ReLU): output 0.2" in str(trace)


@pytest.mark.parametrize("dead", [32, 64])
def test_dead_units(t, dead):
    model = zoo.mlp(t)
    with t.no_grad():
        model[2].bias[:dead] = -20
    assert alarm(train(t, model, normal(t, 64, 64))).startswith("`3` (ReLU) has dead units")


def test_sparse_units_are_not_dead(t):
    model = zoo.mlp(t, 1, width=256)
    with t.no_grad():
        model[0].bias -= 1.2
    trace = train(t, model, normal(t, 32, 256), steps=1)
    assert values(trace, "1")["units"][0]["dead"] > 110 and view(trace)["tone"] == "good"


def test_dead_channels_of_a_plain_call_are_the_layer_before(t):
    class Net(t.nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = t.nn.Conv2d(3, 16, 3), t.nn.Conv2d(16, 16, 3)

        def forward(self, x):
            return t.nn.functional.relu(self.second(self.first(x).relu())).mean((2, 3))

    model = Net()
    with t.no_grad():
        model.second.bias[:14] = -9
        model.first.bias[:9] = -9  # Four images cannot show that these are dead.
    assert alarm(train(t, model, normal(t, 4, 3, 8, 8), 1)).startswith("`second` (Conv2d) has dead units: 14 of 16")


def test_saturated_units_but_not_a_confident_output(t):
    model = zoo.mlp(t, activation="Tanh")
    with t.no_grad():
        model[2].weight *= 100
    assert alarm(train(t, model, normal(t, 64, 64))).startswith("`3` (Tanh) is saturated")
    with wb.trace(view="values") as trace:
        t.nn.Sequential(t.nn.Linear(64, 1), t.nn.Sigmoid())(normal(t, 64, 64) * 100)
    assert view(trace)["tone"] == "good"


def test_vanishing_gradients_but_not_a_faint_branch(t):
    trace = train(t, zoo.mlp(t, 8, activation="Sigmoid"), normal(t, 64, 64))
    assert alarm(trace).startswith("The gradient vanishes before it reaches `0` (Linear)")
    model = zoo.gpt(t)
    with t.no_grad():
        for block in model.blocks:
            block.mlp[2].weight.zero_()
            block.attention.out.weight *= 1e-7
    assert view(train(t, model, integers(t, 50, 4, 12), steps=1))["tone"] == "good"


def test_exploding_gradients_over_depth_and_over_steps(t):
    model = zoo.mlp(t, 4)
    for layer in model[::2]:
        t.nn.init.normal_(layer.weight)
    assert alarm(train(t, model, normal(t, 64, 64))).startswith("The gradient explodes on its way back to `0` (Linear)")
    model, x = zoo.mlp(t, 1, activation="Identity"), normal(t, 64, 64)
    optimizer = t.optim.SGD(model.parameters(), 8)
    with wb.trace(view="values") as trace:
        for _ in range(5):
            optimizer.zero_grad()
            model(x).square().mean().backward()
            optimizer.step()
    assert "explodes as training goes on" in alarm(trace)


@pytest.mark.parametrize(("scale", "verb"), [(1, "explode"), (0.005, "vanish")])
def test_outputs_that_drift_with_no_backward_pass(t, scale, verb):
    model = t.nn.Sequential(*(t.nn.Linear(64, 64, bias=False) for _ in range(10)))
    for layer in model:
        t.nn.init.normal_(layer.weight, 0, scale)
    with t.no_grad(), wb.trace(view="values") as trace:
        model(normal(t, 8, 64))
    assert alarm(trace).startswith(f"The outputs {verb} from `{3 if scale == 1 else 2}` (Linear) on")


def test_layers_in_a_plain_list_are_in_no_optimizer(t):
    model, hidden = zoo.mlp(t, 1), [t.nn.Linear(64, 64)]
    model[1].forward = lambda x: hidden[0](x)
    assert alarm(train(t, model, normal(t, 32, 64))).startswith("`1.<Linear>` (Linear) gets a gradient, but")


def test_values_near_the_edge_of_half_precision(t):
    model = zoo.mlp(t).half()
    with t.no_grad(), wb.trace(view="values") as trace:
        model[2].weight *= 50_000
        model(normal(t, 32, 64).half())
    assert alarm(trace).startswith("`2` (Linear) is near overflow") and "65,504" in finding(trace)


def test_gradients_that_underflow_unless_they_are_scaled(t):
    def run(scaler):
        with wb.trace(view="values") as trace:
            for _ in range(4):
                optimizer.zero_grad()
                with t.autocast("cpu", t.float16):
                    loss = model(x).float().mean() * 1e-4
                scaler.scale(loss).backward()
                scaler.step(optimizer)
                scaler.update()
        return trace

    model, x = zoo.mlp(t, 1), normal(t, 32, 64)
    optimizer = t.optim.Adam(model.parameters())
    assert "underflows" in alarm(run(t.amp.GradScaler("cpu", enabled=False)))
    scaled = run(t.amp.GradScaler("cpu", 2.0**38))  # Its first steps overflow, as a scaler's do.
    assert view(scaled)["tone"] == "good", finding(scaled)
    assert Stats(*values(scaled, "2")["gradient"][-1]).mean == pytest.approx(1e-4 / 320, rel=0.01)


def test_the_first_nan_is_placed_but_a_mask_is_none(t):
    class Calls(t.nn.Module):
        def __init__(self, function):
            super().__init__()
            self.function = function

        def forward(self, x):
            return self.function(x)

    def run(function, x):
        return train(t, t.nn.Sequential(t.nn.Linear(8, 8), Calls(function), t.nn.Softmax(-1)), x)

    x = normal(t, 32, 8)
    assert alarm(run(t.log, x)).startswith("`1` (Calls) made NaN from finite inputs in step 0")
    assert alarm(run(lambda x: (x * 0).sqrt(), x)).startswith("The backward of `1` (Calls) made NaN")
    assert "it came in with the data" in alarm(run(t.tanh, x / 0))
    for lowest in (-t.inf, t.finfo(t.float32).min):
        assert view(run(lambda x: x.masked_fill(t.arange(8) > 5, lowest), x))["tone"] == "good"  # noqa: B023


def by_detach(t, encoder, x):
    return encoder(x).detach()


def by_data(t, encoder, x):
    return encoder(x).data * 2


def by_numpy(t, encoder, x):
    return t.tensor(encoder(x).detach().numpy())


def by_comparing(t, encoder, x):
    return (encoder(x) > 0).float()


def by_no_grad(t, encoder, x):
    with t.no_grad():
        return encoder(x)


@pytest.mark.parametrize("cut", [by_detach, by_data, by_numpy, by_comparing, by_no_grad])
def test_the_line_that_cut_the_graph(t, cut):
    class Net(t.nn.Module):
        def __init__(self):
            super().__init__()
            self.encoder, self.head = t.nn.Sequential(t.nn.Linear(8, 8), t.nn.Tanh()), t.nn.Linear(8, 3)

        def forward(self, x):
            scores = self.head(cut(t, self.encoder, x))
            self.logged = scores.detach().argmax(-1)
            return scores

    sentence = alarm(train(t, Net(), normal(t, 32, 8)))
    assert sentence.startswith("`encoder.0` (Linear) got no gradient for its `weight`")
    assert f"test_values_view.py line {cut.__code__.co_firstlineno + 1}," in sentence


def test_frozen_layers_teachers_and_a_detached_fake_are_meant(t):
    generator, critic, teacher, x = zoo.mlp(t, 1), t.nn.Linear(10, 1), zoo.mlp(t, 1), normal(t, 32, 64)
    generator[0].requires_grad_(False)
    optimizers = [t.optim.Adam(model.parameters()) for model in (generator, critic)]
    with wb.trace(view="values") as trace:
        for _ in range(3):
            fake = generator(x)
            with t.no_grad():
                real = teacher(x)
            optimizers[1].zero_grad()
            (critic(fake.detach()) - critic(real)).mean().backward()
            optimizers[1].step()
            optimizers[0].zero_grad()
            critic(fake).mean().backward()
            optimizers[0].step()
    assert view(trace)["tone"] == "good", finding(trace)


def test_updates_that_are_too_large_or_nothing(t):
    model, x = zoo.mlp(t, 1, activation="LeakyReLU"), normal(t, 64, 64)
    assert "does not learn" in alarm(train(t, model, x, 3, t.optim.SGD(model.parameters(), 1e-12)))
    assert "too large" in alarm(train(t, model, x, 3, t.optim.Adam(model.parameters(), 0.5)))


def test_no_tensor_is_kept(t):
    model, x = zoo.mlp(t), normal(t, 8, 64)
    with wb.trace(view="values") as trace:
        out = model(x)
        out.sum().backward()
        references = [weakref.ref(each) for each in (out, x, model, model[0].weight)]
        del out
        assert references[0]() is None
    del model, x
    gc.collect()
    assert not any(reference() is not None for reference in references) and "healthy" in str(trace)
