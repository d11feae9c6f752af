"""Eager operators choose between NumPy and compiled kernels, and give the same results with either."""

import numpy as np
import pytest

import tensor_workbench as wb
from tensor_workbench.nn import functional as F


@pytest.fixture(autouse=True)
def restore_mode():
    before = wb.get_jit_mode()
    yield
    wb.set_jit_mode(before)


def engines(function):
    with wb.trace() as t:
        function()
    return {event.name: event.data["engine"] for event in t.events if event.kind == "kernel"}


def test_size_and_mode_choose_the_engine():
    small, large = wb.ones(4, 4), wb.ones(200, 200)
    wb.set_jit_mode("auto")
    assert engines(lambda: (small @ small).exp()) == {"matmul": "blas", "exp": "numpy"}
    assert engines(lambda: (large @ large).exp()) == {"matmul": "numba", "exp": "numba"}
    wb.set_jit_mode("always")
    assert engines(small.exp) == {"exp": "numba"}
    wb.set_jit_mode("never")
    assert engines(large.exp) == {"exp": "numpy"}


@pytest.mark.parametrize("dtype", [wb.float32, wb.float64, wb.bfloat16], ids=str)
def test_train_steps_agree_between_engines(dtype):
    def train(mode):
        wb.set_jit_mode(mode)
        wb.manual_seed(0)
        table, kernel = wb.randn(9, 12, dtype=dtype, requires_grad=True), wb.randn(4, 2, 3, 3, dtype=dtype)
        optimizer = wb.optim.SGD([table, kernel.requires_grad_()], lr=0.01, momentum=0.5)
        for _ in range(2):
            optimizer.zero_grad()
            x = F.dropout(F.layer_norm(F.embedding(wb.arange(30) % 9, table), (12,)), 0.25).view(3, 2, 5, 12)
            x = F.avg_pool2d(F.gelu(F.conv2d(x, kernel, padding=1)), 2).flatten(1)
            x = wb.cat([x.flip(0), x.cumsum(1) / 9], 1)
            F.cross_entropy(x[:, 1::2] @ x[:, ::2].T / 99, wb.arange(3)).backward()
            optimizer.step()
        return np.concatenate([p.grad.double().numpy().ravel() for p in (table, kernel)])

    compiled, plain = train("always"), train("never")
    np.testing.assert_allclose(compiled, plain, rtol=0, atol=50 * wb.finfo(dtype).eps * abs(plain).max())


def test_a_trace_shows_the_loop_that_ran():
    wb.set_jit_mode("always")
    x = wb.ones(4, 4)
    with wb.trace() as t:
        (x @ x).cumsum(0).softmax(1)
    sources = {event.name: event.data["source"] for event in t.events if event.kind == "kernel"}
    assert "@ block" in sources["matmul"]
    assert "def kernel(p, data, lo, hi)" in sources["cumsum"]
    assert "amax(x0[" in sources["softmax"]


def test_the_number_of_threads_is_checked():
    with pytest.raises(wb.ArgumentError, match="positive integer"):
        wb.set_num_threads(0)
