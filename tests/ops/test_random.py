"""Each sampler follows its distribution, and generators repeat."""

import math

import numpy as np
import pytest
from scipy import stats

import tensor_workbench as wb

N, UNLIKELY = 5000, 1e-3
WEIGHTS = [0.1, 0.0, 0.6, 0.3]
CONTINUOUS = {
    "rand": (lambda: wb.rand(N), stats.uniform()),
    "randn": (lambda: wb.randn(N, dtype=wb.float64), stats.norm()),
    "uniform_": (lambda: wb.empty(N).uniform_(-1, 3), stats.uniform(-1, 4)),
    "normal_": (lambda: wb.empty(N).normal_(1, 2), stats.norm(1, 2)),
    "normal": (lambda: wb.normal(wb.ones(N), 3), stats.norm(1, 3)),
    "normal of a size": (lambda: wb.normal(2, 0.5, (N,)), stats.norm(2, 0.5)),
    "exponential_": (lambda: wb.empty(N).exponential_(4), stats.expon(scale=0.25)),
    "log_normal_": (lambda: wb.empty(N).log_normal_(0, 0.5), stats.lognorm(0.5)),
    "cauchy_": (lambda: wb.empty(N).cauchy_(1, 2), stats.cauchy(1, 2)),
}
DISCRETE = {
    "randint": (lambda: wb.randint(1, 4, (N,)), [0, 1, 1, 1]),
    "randint_like": (lambda: wb.randint_like(wb.empty(N), 3), [1, 1, 1]),
    "random_": (lambda: wb.empty(N, dtype=wb.uint8).random_(), [1] * 256),
    "randperm": (lambda: wb.randperm(N)[: N // 10] % 5, [1] * 5),
    "bernoulli": (lambda: wb.full((N,), 0.2).bernoulli(), [4, 1]),
    "geometric_": (lambda: wb.empty(N).geometric_(0.5).clamp(max=3), [0, 2, 1, 1]),
    "one of each row": (lambda: wb.tensor([WEIGHTS] * N).multinomial(1), WEIGHTS),
    "with replacement": (lambda: wb.tensor(WEIGHTS).multinomial(N, True), WEIGHTS),
    "the first without": (lambda: wb.tensor([WEIGHTS] * N).multinomial(3)[:, 0], WEIGHTS),
    "all without": (lambda: wb.tensor([WEIGHTS] * N).multinomial(3), [1, 0, 1, 1]),
}


@pytest.mark.parametrize("name", CONTINUOUS)
def test_continuous_draws(name):
    wb.manual_seed(0)
    draw, law = CONTINUOUS[name]
    assert stats.kstest(draw().numpy(), law.cdf).pvalue > UNLIKELY


@pytest.mark.parametrize("name", DISCRETE)
def test_discrete_draws(name):
    wb.manual_seed(0)
    draw, weights = DISCRETE[name][0], np.array(DISCRETE[name][1])
    counts = draw().flatten().long().bincount(minlength=len(weights)).numpy()
    assert not counts[weights == 0].any()
    assert stats.chisquare(counts[weights > 0], weights[weights > 0] / weights.sum() * counts.sum()).pvalue > UNLIKELY


def test_a_generator_repeats_from_a_seed_or_a_state_and_leaves_the_default_alone():
    generator, default = wb.Generator().manual_seed(1), wb.get_rng_state()
    first, state, second = wb.rand(9, generator=generator), generator.get_state(), wb.rand(9, generator=generator)
    assert not wb.isin(first, second).any()
    assert wb.rand(9, generator=generator.set_state(state)).equal(second)
    assert wb.rand(9, generator=generator.manual_seed(1)).equal(first)
    assert wb.get_rng_state().equal(default)


@pytest.mark.parametrize("weights", [[0.0, 0.0], [1.0, -0.5], [1.0, math.nan], [math.inf, 1.0]])
def test_multinomial_refuses_bad_weights(weights):
    with pytest.raises(RuntimeError, match="weights must be finite"):
        wb.tensor(weights).multinomial(1)
