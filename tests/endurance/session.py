"""What a long session does, in small pieces. Tests run it here, in other processes and in a kernel."""

import gc
import itertools
import sys

import numpy as np
import psutil
from numpy.testing import assert_allclose

import tensor_workbench as wb
import tensor_workbench.nn.functional as F
from tensor_workbench import nn

rng = np.random.default_rng(0)
X = wb.tensor(rng.standard_normal((8, 4), np.float32))
Y = wb.tensor(rng.integers(0, 3, 8))


def trainer(compiled):
    """A function that takes one step with a model of its own, which always starts from the same weights."""
    model = nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 3))
    nn.utils.vector_to_parameters(wb.arange(51.0).sin(), model.parameters())
    optimizer = wb.optim.AdamW(model.parameters(), 0.01)

    def step():
        optimizer.zero_grad()
        loss = F.cross_entropy(model(X), Y)
        loss.backward()
        optimizer.step()
        return loss

    return wb.compile(step) if compiled else step


class Window(nn.Module):
    """Its cache has a new length on each call, and its counter never comes back."""

    def __init__(self):
        super().__init__()
        self.past, self.calls = X, 0

    def forward(self, row):
        self.calls += 1
        self.past = wb.cat([self.past, row])
        return self.past.tanh().mean(0)


def generator():
    """A function that takes one step of compiled generation, and checks it."""
    window = wb.compile(Window())

    def step():
        if len(window.past) > 3000:
            window.past = X
        assert window(X[:1]).allclose(window.past.tanh().mean(0), atol=1e-5)

    return step


def losses(step, count=4):
    return [step().item() for _ in range(count)]


def chain(x, number):
    """Each number gives another expression, and so another kernel."""
    for digit in f"{number:b}":
        x = x.sin() if digit == "1" else x * 0.5
    return x


def check_kernel(number):
    """A kernel that is large enough to use threads gives NumPy's result."""
    expected = values = np.linspace(-1, 1, 200_000, dtype=np.float32)
    for digit in f"{number:b}":
        expected = np.sin(expected) if digit == "1" else expected * 0.5
    assert_allclose(wb.compile(chain)(wb.tensor(values), number).numpy(), expected, atol=1e-6)


def memory():
    """Python's allocations, which count exactly, and the resident MB."""
    gc.collect()
    return np.array([sys.getallocatedblocks(), psutil.Process().memory_info().rss / 1e6])


def assert_flat(work, warm_up, count):
    for _ in range(warm_up):
        work()
    memory()  # Its own first call fills caches.
    before = memory()
    for _ in range(count):
        work()
    blocks, megabytes = memory() - before
    print(f"after {count:,} more: {blocks:+.0f} allocations, {megabytes:+.1f} MB")
    assert blocks < count / 2 and megabytes < 16  # A leak keeps at least one allocation each time.


EXPECTED = losses(trainer(False))
eager_step, compiled_step = trainer(False), trainer(True)
generate, numbers = generator(), itertools.count()


def busy():
    """A little of everything that holds state while it runs."""
    eager_step(), compiled_step(), losses(trainer(True), 2)
    for step in [generate] * 20 + [generator()] * 12:
        step()
    with wb.no_grad(), wb.autocast("cpu"):
        X @ X.T
    wb.vmap(wb.func.grad(lambda row: row.sin().sum()))(X)
    with wb.trace():
        eager_step(), compiled_step()
    with wb.magic_trace():
        eager_step()
    check_kernel(next(numbers) // 4)


def check():
    """Nothing of an earlier call lingers, and both old and new work come out right."""
    assert wb.is_grad_enabled() and (X @ X.T).dtype is wb.float32 and not wb._base.events.recorders
    for compiled in (False, True):
        assert_allclose(losses(trainer(compiled)), EXPECTED, 1e-5)
    assert np.isfinite(losses(eager_step) + losses(compiled_step)).all()
    assert wb.vmap(wb.func.grad(lambda row: row.sin().sum()))(X).allclose(X.cos(), atol=1e-6)
    generate()
    with wb.trace() as recorded:
        X + X
    assert recorded.events[0].name == "add"
    check_kernel(1)
