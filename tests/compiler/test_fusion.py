"""The planner: random programs agree with eager, and the promised fusions happen."""

import functools
import math
import random

import numpy as np
import pytest

import tensor_workbench as wb
from tensor_workbench._compiler.plan import fusion

F = wb.nn.functional
SHAPES = [(4, 6), (6, 4), (2, 3, 4), (6,), (4, 1), (), (4, 4), (24,)]


def some_view(rng, x):
    axis = rng.randrange(x.ndim) if x.ndim else 0
    views = [lambda: x[None], lambda: x.reshape(-1), lambda: x.detach(), lambda: x.expand(2, *x.shape)]
    if x.ndim:
        size = x.shape[axis]
        start = rng.randrange(size)
        views += [
            lambda: x.transpose(axis, -1),
            lambda: x.movedim(axis, 0),
            lambda: x.select(axis, start),
            lambda: x.narrow(axis, start, rng.randint(1, size - start)),
            lambda: x[..., ::2],
            lambda: x.reshape(rng.choice([n for n in (1, 2, 3, 4, 6) if x.numel() % n == 0]), -1),
            lambda: x.diagonal() if x.ndim > 1 else x,
        ]
    return rng.choice(views)()


def random_step(rng, values):
    x, y = (values[-min(len(values), 1 + int(rng.expovariate(0.3)))] for _ in range(2))
    axis, keep = rng.randrange(x.ndim) if x.ndim else 0, rng.random() < 0.7
    y = y.reshape(x.shape) if y.numel() == x.numel() and rng.random() < 0.5 else y
    steps = [
        *[lambda: some_view(rng, x)] * 6,
        *[lambda: x + y, lambda: x * y, lambda: x - y * 0.5, lambda: wb.maximum(x, y)] * 2,
        lambda: x.tanh(),
        lambda: x * 2,
        lambda: x.clone(),
        lambda: x.contiguous(),
        lambda: x.sum(axis, keep),
        lambda: x.mean(),
        lambda: x - x.amax(axis, True),
        lambda: x.softmax(axis),
        lambda: x.var(axis, keepdim=keep, correction=0),
        lambda: (x + wb.rand(x.shape, dtype=x.dtype)).argmax(axis).to(x.dtype),
        lambda: x @ y,
        lambda: x @ y.mT,
        lambda: x.cumsum(axis),
        lambda: x.unfold(axis, 2, 1) * 1,
        lambda: wb.cat([x, y], axis),
        lambda: x[wb.tensor([0, -1])],
        lambda: wb.zeros_like(x),
        lambda: wb.arange(x.numel(), dtype=x.dtype).view(x.shape) + x,
        lambda: x.add_(y),
        lambda: x.mul_(0.5),
        lambda: some_view(rng, x).copy_(y),
        lambda: some_view(rng, x).add_(1),
        lambda: some_view(rng, x).zero_(),
        lambda: wb.func.grad(lambda v: v[0].sin().sum() + (v[-1] * v[0]).sum() + v[..., :1].sum())(x),
    ]
    return rng.choice(steps)()


def random_program(seed, shapes):
    def program(*inputs):
        rng, values = random.Random(seed), list(inputs)
        for _ in range(rng.randint(3, 30)):
            try:
                made = random_step(rng, values)
            except (wb.WorkbenchError, IndexError):
                continue
            values += [made] * (made.numel() <= 40 * math.prod(shapes[0]))
        return [x for x in values[len(inputs) : -1] if rng.random() < 0.2] + values[-1:]

    return program


def check_random_program(seed, choices=SHAPES):
    rng = random.Random(seed)
    shapes = [choices[0], *rng.choices(choices, k=2)]
    program, seen = random_program(seed, shapes), []
    for function in (program, wb.compile(program)):
        wb.manual_seed(seed)
        inputs = [wb.randn(shape, dtype=wb.float64) for shape in shapes]
        inputs[1] = inputs[1].mT if seed % 3 == 0 and inputs[1].ndim > 1 else inputs[1]
        seen.append([*function(*inputs), *inputs])
    for round in range(2):
        for expected, found in zip(*seen, strict=True):
            np.testing.assert_allclose(found.numpy(), expected.numpy(), rtol=1e-7, atol=1e-7, err_msg=f"{seed=}")
            assert all(n == 1 or a == b for n, a, b in zip(found.shape, found.stride(), expected.stride(), strict=True))
        for tensors in seen if not round else ():  # What aliases in eager must alias here, and nothing else.
            for number, x in enumerate(tensors):
                x[(0,) * x.ndim] = number


@pytest.mark.parametrize("seed", range(40))
def test_random_program(seed):
    check_random_program(seed)


def kernels_of(function, *args):
    compiled = wb.compile(function)
    found = compiled(*args)
    wb.testing.assert_close(found, function(*args), rtol=1e-4, atol=1e-4)
    return [kernel["operators"] for kernel in compiled.explain().events[-1].data["kernels"]]


def layer_norm(x):
    centred = x - x.mean(-1, keepdim=True)
    return centred / ((centred * centred).mean(-1, keepdim=True) + 1e-5).sqrt()


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x * 2 + 1).tanh() * x,
        lambda x: (e := (x - x.amax(-1, True)).exp()) / e.sum(-1, True),
        layer_norm,
        lambda x: (x.mean(1), x.amax(1), x.var(1).sqrt()),
        lambda x: ((x[:, None] - x[None]) ** 2).sum(-1).sqrt(),
        lambda x: (x.exp().T[1:] * 2).sum(0),
        lambda x: F.gelu(F.linear(x.view(2, 4, 16), x, x[0, :8])),
    ],
)
def test_one_kernel(function):
    assert len(kernels_of(function, wb.randn(8, 16))) == 1


def test_dead_and_repeated_work_is_dropped():
    def function(x):
        x.cumsum(0).cos()
        return x.exp() + x.exp()

    assert kernels_of(function, wb.randn(4)) == [["exp", "add"]]


def test_equal_results_do_not_share_memory():
    a, b = wb.compile(lambda x: (x + 1, x + 1))(wb.zeros(3))
    a.add_(1)
    assert b.tolist() == [1, 1, 1]


def test_planning_work_is_linear(monkeypatch):
    def chain(x, length):
        for _ in range(length):
            x = x.sin() + x * 0.5
        return x

    def steps(length):
        calls = []
        monkeypatch.setattr(fusion, "spread", lambda *args: calls.append(0) or spread(*args))
        wb.compile(chain)(wb.ones(7), length)
        return len(calls)

    spread = fusion.spread
    assert 8 < steps(1000) / steps(100) < 11


def test_a_sum_of_products_is_made_by_their_epilogues():
    def function(x):
        return functools.reduce(wb.add, (part @ part.T for part in x))

    assert kernels_of(function, wb.randn(5, 4, 3)) == [["matmul"], *[["matmul", "add"]] * 4]
