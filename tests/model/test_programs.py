"""Programs as people write them, each healthy or with one fault, and what the views say of them."""

import copy
import importlib
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import tensor_workbench as wb
from model import zoo
from model.zoo import finding, integers, layers, normal, view
from support import require


def recorded(step, times=1, view="values"):
    with wb.trace(view=view) as trace:
        for _ in range(times):
            step()
    return trace


def assert_healthy(trace, steps):
    assert view(trace)["tone"] == "good" and finding(trace).endswith(f"healthy over {steps} steps."), finding(trace)


def update(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def test_a_gan_takes_one_step_for_both_of_its_updates(t):
    generator, critic, real = zoo.mlp(t, 1), t.nn.Sequential(t.nn.Linear(10, 1)), normal(t, 32, 10)
    optimizers = [t.optim.Adam(model.parameters()) for model in (critic, generator)]

    def step():
        fake = generator(t.randn(32, 64))
        update(optimizers[0], (critic(fake.detach()) - critic(real)).square().mean())
        update(optimizers[1], critic(generator(t.randn(32, 64))).mean())

    assert_healthy(recorded(step, 4), 4)


def test_a_siamese_network_takes_one_step_for_its_three_calls(t):
    model, (a, b, c) = zoo.mlp(t, 1), normal(t, 3, 32, 64)
    optimizer = t.optim.SGD(model.parameters(), 0.05)

    def embed(x):
        return t.nn.functional.normalize(model(x))

    assert_healthy(
        recorded(lambda: update(optimizer, t.nn.functional.triplet_margin_loss(embed(a), embed(b), embed(c))), 4), 4
    )


def test_a_loss_of_derivatives_is_one_step(t):
    model = zoo.mlp(t, 2, 16, "Tanh")
    optimizer = t.optim.Adam(model.parameters())

    def step():
        x = t.rand(32, 16, requires_grad=True)
        (slope,) = t.autograd.grad(model(x).sum(), x, create_graph=True)
        update(optimizer, (slope - x).square().mean() + model(t.zeros(1, 16)).square().sum())

    assert_healthy(recorded(step, 4), 4)


def test_the_inner_weights_of_meta_learning_are_no_updates(t):
    model = zoo.mlp(t, 1, 16)
    optimizer = t.optim.Adam(model.parameters())

    def task(x):
        def loss(weights):
            return t.func.functional_call(model, weights, x).square().mean()

        gradients = t.func.grad(loss)(weights := dict(model.named_parameters()))
        return loss({name: weight - 0.01 * gradients[name] for name, weight in weights.items()})

    assert_healthy(recorded(lambda: update(optimizer, t.func.vmap(task)(t.randn(4, 10, 16)).mean()), 3), 3)


@pytest.mark.parametrize("is_dead", [False, True])
def test_channels_under_per_sample_gradients(t, is_dead):
    nn = t.nn
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Flatten(), nn.Linear(8 * 16, 3))
    weights = {name: weight.detach() - 30 * (is_dead and name == "0.bias") for name, weight in model.named_parameters()}
    gradients = t.func.vmap(t.func.grad(lambda w, x: t.func.functional_call(model, w, x[None]).sum()), (None, 1))
    trace = recorded(lambda: gradients(weights, normal(t, 3, 32, 6, 6)))
    expected = "`1` (ReLU) has dead units: 8 of 8" if is_dead else "The outputs and gradients of 5 layers look healthy."
    assert finding(trace).startswith(expected) and "more layer" not in finding(trace)
    output = next(event.data["output"][0] for event in trace.events if (event.kind, event.name) == ("values", "0"))
    assert output.size == 32 * 8 * 16


def test_lora_from_zero_under_a_warm_up_does_not_vanish(t):
    class Adapted(t.nn.Module):
        def __init__(self):
            super().__init__()
            self.a, self.b = t.nn.Linear(16, 2, False), t.nn.Linear(2, 16, False)
            t.nn.init.zeros_(self.b.weight)

        def forward(self, x):
            return x + self.b(self.a(x))

    model = t.nn.Sequential(Adapted(), Adapted(), Adapted())
    trace = recorded(lambda: model(normal(t, 8, 16)).square().mean().backward(), 4)
    assert_healthy(trace, 4)


LOOPS = {
    "backward step": "The gradient of `0` (Linear) is not cleared between steps: 4 updates",
    "backward zero step": "`0` (Linear) does not learn: its gradient is cleared before the optimizer's step.",
    "backward keep step": "`0` (Linear) does not learn: its gradient is cleared before the optimizer's step.",
    "backward backward clip step keep": "The outputs, gradients and updates of 4 layers look healthy",
    "backward step by_hand": "The outputs, gradients and updates of 4 layers look healthy",
}


@pytest.mark.parametrize("order", LOOPS)
def test_the_order_of_a_training_loop(t, order):
    model, x = zoo.mlp(t, 1), normal(t, 32, 64)
    optimizer = t.optim.SGD(model.parameters(), 0.01)
    actions = {
        "backward": lambda: model(x).square().mean().backward(),
        "step": optimizer.step,
        "zero": optimizer.zero_grad,
        "keep": lambda: optimizer.zero_grad(set_to_none=False),
        "clip": lambda: t.nn.utils.clip_grad_norm_(model.parameters(), 0.1),
        "by_hand": lambda: [weight.grad.data.zero_() for weight in model.parameters()],
    }
    assert finding(recorded(lambda: [actions[name]() for name in order.split()], 5)).startswith(LOOPS[order])


def test_a_head_replaced_after_the_optimizer_was_made(t):
    model = zoo.mlp(t, 1)
    optimizer = t.optim.Adam(model.parameters())
    model[2] = t.nn.Linear(64, 3)
    trace = zoo.train(t, model, normal(t, 32, 64), optimizer=optimizer)
    assert finding(trace).startswith("`2` (Linear) gets a gradient, but") and "replaced" in finding(trace)


def test_weights_that_all_start_from_zero(t):
    model = zoo.mlp(t, 1, activation="Tanh")
    for weight in model.parameters():
        t.nn.init.zeros_(weight)
    t.nn.init.ones_(model[2].bias[:1])
    assert finding(zoo.train(t, model, normal(t, 32, 64), 4)).startswith("`0` (Linear) is stuck at zero")


def test_updates_that_half_precision_rounds_away(t):
    model = zoo.seeded(t, zoo.mlp(t, 1)).bfloat16()
    trace = zoo.train(t, model, normal(t, 32, 64).bfloat16(), optimizer=t.optim.SGD(model.parameters(), 1e-7))
    assert "does not learn" in finding(trace) and "bfloat16 rounds small updates away" in str(trace)


@pytest.mark.filterwarnings("ignore:None of the inputs")
def test_a_reentrant_checkpoint_behind_a_frozen_embedding():
    torch, transformers = require("torch"), require("transformers")
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=32, use_cache=False, **sizes))
    model.gradient_checkpointing_enable({"use_reentrant": True})
    model.disable_input_require_grads()
    model.model.embed_tokens.requires_grad_(False)
    ids = integers(torch, 32, 2, 8)
    sentence = finding(recorded(lambda: model(ids, labels=ids).loss.backward()))
    assert sentence.startswith("`model.layers.0.input_layernorm`") and "reentrant checkpoint" in sentence


def test_a_scaler_and_an_averaged_copy(t):
    model, x, scaler = zoo.mlp(t, 1), normal(t, 32, 64), t.amp.GradScaler("cpu", init_scale=2.0**22)
    averaged, optimizer = copy.deepcopy(model).requires_grad_(False), t.optim.SGD(model.parameters(), 0.01, 0.9)

    def step():
        with t.autocast("cpu", t.float16):
            loss = (model(x) - averaged(x) - 1).float().square().mean()
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()

    assert_healthy(recorded(step, 6), 6)


def test_an_evaluation_that_forgot_no_grad(t):
    model, batches = zoo.mlp(t, 2), normal(t, 6, 256, 64)
    trace = recorded(lambda: t.cat([model(x) for x in batches]), view="memory")
    assert "`no_grad()` would spare" in str(trace).splitlines()[0]


def test_a_hook_that_keeps_the_outputs_of_a_shared_checkpointed_block(t):
    checkpoint = importlib.import_module(f"{t.__name__}.utils.checkpoint").checkpoint

    def make():
        features, model = [], zoo.gpt(t, 1)
        model.blocks[0].mlp.register_forward_hook(lambda module, inputs, output: features.append(output.detach()))
        model.run = lambda block, x: checkpoint(block, block(x), use_reentrant=False)
        return model

    trace = zoo.train(t, make(), integers(t, 50, 4, 12), 5, view="memory")
    assert finding(trace).startswith("`features` keeps growing")


def test_a_state_that_is_never_detached_holds_graphs(t):
    cell = t.nn.GRU(8, 32, batch_first=True)
    with wb.trace(view="memory") as trace:
        state = None
        for _ in range(8):
            out, state = cell(t.randn(8, 4, 8), state)
            out.square().mean().backward(retain_graph=True)
    assert "keeps growing" in finding(trace) and "the graphs of" in finding(trace)


def test_a_model_that_another_thread_trains(t):
    model, x = zoo.mlp(t, 1), normal(t, 32, 64)
    optimizer = t.optim.Adam(model.parameters())
    with ThreadPoolExecutor(1) as pool:
        trace = recorded(lambda: pool.submit(lambda: update(optimizer, model(x).square().mean())).result(), 3)
        assert t is wb or pool.submit(t._C._len_torch_dispatch_stack).result() == 0
    assert_healthy(trace, 3)
    assert layers(trace)["0"]["flops"] == 3 * 2 * 32 * 64 * 64 and layers(trace)["0"]["backward_ns"] > 0


def test_a_nan_on_another_thread(t):
    class Unit(t.nn.Module):
        def forward(self, x):
            return x / x.norm()

    with wb.find_nans() as hunt, ThreadPoolExecutor(1) as pool:
        pool.submit(Unit(), t.zeros(3)).result()
    assert finding(hunt).startswith("A NaN was born in `div` in the layer `Unit`")


def test_a_nan_that_the_backward_of_relu_leaves_out_is_harmless(t):
    x = normal(t, 8).requires_grad_()
    with wb.find_nans() as hunt:
        (x.relu().sqrt() * (x > 0)).sum().backward()
    assert x.grad.isfinite().all() and view(hunt)["tone"] == "good"


def test_a_short_thread_pays_for_the_line_that_starts_it(t):
    def work():
        return sum(range(3_000_000))

    with wb.magic_trace() as trace:
        worker = threading.Thread(target=work)
        worker.start()
        worker.join()
    assert "went to `return sum(range(3_000_000))`" in finding(trace)


def test_a_program_that_waits_is_not_said_to_compute():
    with wb.magic_trace() as trace:
        threading.Event().wait(0.1)
    assert "of it waiting." in finding(trace)
