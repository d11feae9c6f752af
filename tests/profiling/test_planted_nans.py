"""Ordinary programs, each with one fault or none. The finding must name the fault, on both libraries."""

import itertools
import math
import warnings

import numpy as np
import pytest

import tensor_workbench as wb
from support import require


def hunt(program):
    with wb.find_nans() as trace:
        program()
    return str(trace).partition("\n")[0], str(trace)


def mlp(lib, *sizes):
    layers = [lib.nn.Linear(sizes[0], sizes[1])]
    for pair in itertools.pairwise(sizes[1:]):
        layers += [lib.nn.ReLU(), lib.nn.Linear(*pair)]
    return lib.nn.Sequential(*layers)


def train(optimizer, loss, steps):
    for step in range(steps):
        optimizer.zero_grad()
        loss(step).backward()
        optimizer.step()


def test_a_norm_whose_squares_overflow_in_half_precision_and_give_zeros(lib):
    class RMSNorm(lib.nn.Module):
        def forward(self, x):
            return x * lib.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-3)

    model = lib.nn.Sequential(RMSNorm(), lib.nn.Identity(), RMSNorm())
    finding, text = hunt(lambda: model(lib.full((2, 8), 300.0, dtype=lib.float16)).sum())
    assert finding.startswith("An infinity was born in `pow` in the layer `0`") and "float32" in text
    assert "`rsqrt`" in text and "may be wrong" in text


def test_one_corrupt_batch_in_a_long_run(lib):
    model, batches = mlp(lib, 4, 8, 1), lib.randn(12, 5, 4)
    batches[7, 3, 2] = math.nan
    optimizer = lib.optim.Adam(model.parameters())
    finding, text = hunt(lambda: train(optimizer, lambda step: model(batches[step]).square().mean(), 12))
    assert "came in with the data" in finding and "layer `0`" in finding and "in step 8" in finding
    assert "[3, 2]" in text and text.count("A NaN") == 1


def test_an_infinite_feature_is_blamed_rather_than_the_norm_that_it_spoils(lib):
    model, features = lib.nn.Sequential(lib.nn.Linear(4, 4), lib.nn.LayerNorm(4)), lib.rand(3, 4)
    features[1, 2] = 0
    features = features.log()
    assert "negative infinity came in with the data" in hunt(lambda: model(features).sum())[0]


def test_a_bad_weight_has_its_name_and_its_own_index(lib):
    model = mlp(lib, 8, 8, 8)
    model[2].weight.data[5, 7] = math.nan
    assert "was already in `2.weight` at [5, 7]" in hunt(lambda: model(lib.ones(1, 8)).sum())[0]


def test_a_bad_row_of_an_embedding_that_no_token_has_read_yet(lib):
    model = lib.nn.Sequential(lib.nn.Embedding(10, 4))
    model[0].weight.data[9, 1] = math.nan
    assert "is in `0.weight` at [9, 1]" in hunt(lambda: model(lib.tensor([1, 2])).sum())[0]


def test_running_statistics_that_overflow(lib):
    model = lib.nn.Sequential(lib.nn.BatchNorm1d(2)).half()
    x = lib.tensor([[2000.0, 1.0], [-2000.0, 2.0]]).half()
    finding, _ = hunt(lambda: model(x).float().sum())
    assert finding.startswith("An infinity was born in `batch_norm` in the layer `0`")


def test_a_distance_of_zero_in_a_contrastive_loss(lib):
    class Distances(lib.nn.Module):
        def forward(self, z):
            return (z[:, None] - z[None]).square().sum(-1).sqrt()

    model = lib.nn.Sequential(lib.nn.Linear(4, 3), Distances())
    finding, _ = hunt(lambda: model(lib.randn(5, 4)).mean().backward())
    assert "backward of `sqrt` in the layer `1`" in finding and "the incoming gradient = 0.04" in finding


def test_a_cell_that_overflows_late_in_a_sequence(lib):
    class Cell(lib.nn.Module):
        def forward(self, h):
            return h * 1e10

    def unroll(model=lib.nn.Sequential(Cell()), h=lib.ones(2)):  # noqa: B008
        for _ in range(6):
            h = model(h)

    assert "in the layer `0` (Cell, its call 4)" in hunt(unroll)[0]


def test_a_rate_that_is_too_high(lib):
    model, x, y = lib.nn.Linear(16, 1), lib.randn(64, 16), lib.randn(64, 1)
    optimizer = lib.optim.SGD(model.parameters(), lr=20)
    _, text = hunt(lambda: train(optimizer, lambda step: lib.nn.functional.mse_loss(model(x), y), 30))
    assert "training diverged: lower the learning rate" in text and "no elements" not in text


@pytest.mark.parametrize("foreach", [False, True])
def test_adams_epsilon_in_half_precision(foreach):
    lib = require("torch")  # Ours computes the update in float32.
    model = lib.nn.Sequential(lib.nn.Embedding(4, 2)).half()
    optimizer = lib.optim.AdamW(model.parameters(), foreach=foreach)
    finding, text = hunt(lambda: train(optimizer, lambda step: model(lib.tensor([0])).sum(), 2))
    assert "written to `0.weight` at [1, 0], in step 1" in finding and "`eps` of 1e-08" in text


def test_labels_that_are_all_ignored(lib):
    model, labels = mlp(lib, 4, 3), [lib.tensor([0, -100]), lib.tensor([-100, -100])]
    optimizer = lib.optim.SGD(model.parameters(), lr=0.1)
    loss = lib.nn.CrossEntropyLoss()
    finding, text = hunt(lambda: train(optimizer, lambda step: loss(model(lib.ones(2, 4)), labels[step]), 2))
    assert "`CrossEntropyLoss`" in finding and "in step 2" in finding and "ignore_index" in text


def test_the_mean_of_a_class_that_is_not_in_the_batch(lib):
    errors, labels = lib.rand(4), lib.tensor([0, 0, 1, 1])
    finding, text = hunt(lambda: sum(errors[labels == kind].mean() for kind in range(3)))
    assert "`mean`" in finding and "selected nothing" in text


def test_advantages_normalised_over_one_sample(lib):
    advantages = lib.ones(1)
    with warnings.catch_warnings(action="ignore"):
        finding, text = hunt(lambda: (advantages - advantages.mean()) / (advantages.std() + 1e-8))
    assert "`std`" in finding and "one element" in text


def test_an_entropy_with_a_probability_of_zero(lib):
    p = lib.tensor([[200.0, 0.0]]).softmax(-1)
    finding, text = hunt(lambda: -(p * p.log()).sum())
    assert "born in `log`" in finding and "became a NaN in `mul`" in text and "log_softmax" in text


def test_a_sigmoid_written_by_hand_is_right_until_its_backward(lib):
    x = lib.tensor([-100.0, 1.0], requires_grad=True)
    assert hunt(lambda: (1 / (1 + (-x).exp())).sum())[0].startswith("No NaN")
    assert "born in `exp`" in hunt(lambda: (1 / (1 + (-x).exp())).sum().backward())[0]


def test_a_mask_too_negative_for_half_precision_on_a_padded_row(lib):
    scores, keep = lib.zeros(2, 3).half(), lib.tensor([[1.0, 1, 0], [0, 0, 0]]).half()
    finding, text = hunt(lambda: (scores + (1 - keep) * -60000 * 2).softmax(-1).sum())
    assert "born in `mul`" in finding and "Every score of this row" in text


def test_a_gradient_norm_that_overflows_and_clips_everything_to_zero():
    lib = require("torch")  # Ours takes the norm in float32.
    weight = lib.nn.Parameter(lib.ones(64).half())
    weight.grad = lib.full((64,), 20000.0).half()
    finding, text = hunt(lambda: lib.nn.utils.clip_grad_norm_([weight], 1.0))
    assert "born in `norm`" in finding and "too large for float16" in text


def scaled_training(lib, model, x):
    optimizer, scaler = lib.optim.SGD(model.parameters(), lr=0.01), lib.amp.GradScaler("cpu", init_scale=2.0**19)
    for _ in range(8):
        optimizer.zero_grad()
        with lib.autocast("cpu", dtype=lib.float16):
            loss = model(x).float().square().mean()
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        lib.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()


def test_overflows_that_a_scaler_handles_are_no_fault(lib):
    finding, text = hunt(lambda: scaled_training(lib, mlp(lib, 4, 8, 1), 3 * lib.randn(6, 4)))
    assert finding.startswith("No NaN") and "which the GradScaler skipped" in text


def test_a_scaler_does_not_excuse_a_derivative_that_is_never_finite(lib):
    class Root(lib.nn.Module):
        def forward(self, x):
            return (x * 0).sqrt()

    finding, _ = hunt(lambda: scaled_training(lib, lib.nn.Sequential(lib.nn.Linear(4, 2), Root()), lib.randn(6, 4)))
    assert "backward of `sqrt` in the layer `1`" in finding


def test_sound_programs_raise_no_alarm(lib):
    layer = lib.nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    mask, optimizer = lib.nn.Transformer.generate_square_subsequent_mask(4), lib.optim.AdamW(layer.parameters())
    readings, count = lib.tensor([1.0, math.nan]), lib.zeros(())

    def program():
        train(optimizer, lambda step: layer(lib.randn(2, 4, 8), mask).square().mean(), 2)
        (readings * 2).nan_to_num().sum(), (readings * 2)[~readings.isnan()].sum()
        lib.where(count > 0, count / count, 0.0)
        scores = lib.randn(2, 5)
        lib.multinomial(scores.masked_fill(scores < scores.topk(2).values[:, -1:], -math.inf).softmax(-1), 1)
        cache = lib.full((4, 2), math.nan)
        cache[lib.tensor([0, 1])] = lib.ones(2, 2)
        cache[:2].sum()

    assert hunt(program)[0].startswith("No NaN")


@pytest.mark.parametrize("kind", ["subclass", "jagged", "nested", "sparse", "foreach", "out"])
@pytest.mark.filterwarnings("ignore:The PyTorch API of nested")
def test_every_kind_of_pytorch_tensor_is_checked(kind):
    torch = require("torch")
    x = -torch.ones(2, 2)
    programs = {
        "subclass": lambda: x.as_subclass(type("Image", (torch.Tensor,), {})).sqrt(),
        "jagged": lambda: torch.nested.as_nested_tensor([x, x], layout=torch.jagged).sqrt(),
        "nested": lambda: torch.nested.as_nested_tensor([x, x[:1]]).sqrt(),
        "sparse": lambda: x.to_sparse().sqrt(),
        "foreach": lambda: torch._foreach_sqrt_([torch.ones(2), x]),
        "out": lambda: torch.sqrt(x, out=torch.empty(2, 2)),
    }
    assert hunt(programs[kind])[0].startswith("A NaN was born in `sqrt`")


def test_a_recording_inside_hides_nothing(lib):
    model = lib.nn.Sequential(lib.nn.Linear(2, 2))

    def program():
        with wb.magic_trace():
            model(lib.full((2,), 3e38) * lib.tensor([1.0, 0.5])).mul(1e30).sum()

    assert "infinity was born in `mul`" in hunt(program)[0]


def test_bad_data_in_the_memory_of_a_dead_mask_is_not_taken_for_it(lib):
    def program():
        for _ in range(20):
            lib.zeros(4).masked_fill(lib.arange(4) > 1, -math.inf).softmax(0)
        batches = [lib.from_numpy(np.full(4, np.nan, np.float32)) for _ in range(20)]
        return [batch.sum() for batch in batches]

    finding, text = hunt(program)
    assert "came in with the data" in finding and "masked_fill" not in text


def test_tensors_that_have_no_memory_are_not_read():
    torch = require("torch")
    layer, x = torch.nn.Linear(4, 4), torch.ones(2, 4)

    def program():
        torch.func.jvp(layer, (x,), (x,))  # The weight's tangent is a zero tensor.
        torch.ones(2, 4, device="meta").exp()
        torch.nn.Embedding(5, 4, sparse=True)(torch.tensor([1])).sum().backward()

    assert hunt(program)[0].startswith("No NaN")
