"""Random networks give the eager result, and the eager strides, whatever layouts their hidden values are given."""

import random

import pytest

import tensor_workbench as wb
from compiler.tiers import followed

F = wb.nn.functional
STEPS = [
    lambda x, w: F.conv2d(x, w, padding=1),
    lambda x, w: F.conv2d(x, w[:, :1], padding=1, groups=8),
    lambda x, w: F.conv_transpose2d(x[..., ::2, ::2], w[..., :2, :2], stride=2),
    lambda x, w: F.max_pool2d(x, 3, 1, 1) + F.avg_pool2d(x, 3, 1, 1),
    lambda x, w: F.batch_norm(x, None, None, w[:, 0, 0, 0], training=True),
    lambda x, w: F.group_norm(x, 2),
    lambda x, w: F.pad(x[..., 1:-1], (1, 1, 0, 0), "reflect"),
    lambda x, w: F.interpolate(x[..., ::2, ::2], scale_factor=2),
    lambda x, w: wb.cat([x[:, 3:], x[:, :3].relu()], 1),
    lambda x, w: (x.permute(0, 2, 3, 1) @ w[..., 0, 0]).permute(0, 3, 1, 2),
    lambda x, w: x.flatten(1).roll(5, 1).view(x.shape),
    lambda x, w: x.flatten(2).softmax(-1).view(x.shape) + x.mT,
    lambda x, w: x * x.mean((2, 3), True).sigmoid(),
    lambda x, w: F.dropout(x, 0.25),
    lambda x, w: (y := x * 2, y[:, 1::3, 2].add_(1))[0],
]


def check(seed):
    rng = random.Random(seed)
    steps, shown = [STEPS[seed % 3], *rng.choices(STEPS + STEPS[:3], k=4)], rng.randrange(8)

    def network(x, w):
        values = [x]
        for step in steps:
            values.append(step(values[-1], w) + (rng.choice(values) if rng.random() < 0.3 else 0))
        gradients = wb.autograd.grad(values[-1].sin().sum(), [x, w])
        return [y.detach() for y in (values[-1], *values[1:][shown : shown + 1], *gradients)]

    results = []
    for function in (network, wb.compile(network)):
        rng.seed(seed)
        wb.manual_seed(seed)
        x, w = wb.randn(2, 8, 6, 6, dtype=wb.float64), wb.randn(8, 8, 3, 3, dtype=wb.float64) / 8
        results.append(function(x.requires_grad_(), w.requires_grad_()))
    wb.testing.assert_close(*results, check_stride=True)


@pytest.mark.parametrize("seed", range(4))
def test_a_random_network(seed):
    check(seed)


@pytest.mark.parametrize("tier", [wb.compile, followed])
def test_what_is_saved_for_the_backward_pass_stays_channels_last(tier):
    wb.manual_seed(0)
    layers = [wb.nn.Conv2d(3, 8, 3), wb.nn.BatchNorm2d(8), wb.nn.ReLU(), wb.nn.Conv2d(8, 8, 3), wb.nn.Tanh()]
    model, x = wb.nn.Sequential(*layers), wb.randn(2, 3, 9, 9, requires_grad=True)
    compiled = tier(lambda x: model(x))
    for call in range(5):
        results, is_twice = [], call == 4  # Which takes the real nodes.
        for y in (got := compiled(x), model(x)):
            if y is got and call > 1:
                assert {a.strides[1] for a in y._edge[0].saved[1] if a.shape == (2, 8, 7, 7)} == {4}
            (gradient,) = wb.autograd.grad(y.square().sum(), x, create_graph=is_twice)
            results.append([y, gradient, wb.autograd.grad(gradient.norm(), x) if is_twice else ()])
        assert got.is_contiguous()
        wb.testing.assert_close(*results, rtol=1e-4, atol=1e-4)
