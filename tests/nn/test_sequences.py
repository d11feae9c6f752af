"""Attention in blocks, and a recurrence as one primitive, against their plain forms."""

import tracemalloc

import pytest

import tensor_workbench as wb
from tensor_workbench import _primitives as P
from tensor_workbench import nn
from tensor_workbench._ops.nn import attention, recurrence
from tensor_workbench_kernels import memory

F = nn.functional


def derivatives(function, inputs):
    """The results, their gradients without and with a graph, and second and batched derivatives."""
    outputs = function()
    total = sum(y.sin().sum() for y in outputs)
    plain = wb.autograd.grad(total, inputs, retain_graph=True)
    batched = wb.autograd.grad(total, inputs, total.new_tensor([1, 2]), retain_graph=True, is_grads_batched=True)
    first = wb.autograd.grad(total, inputs, create_graph=True)
    return [*outputs, *plain, *batched, *first, *wb.autograd.grad(sum(g.square().sum() for g in first), inputs)]


@pytest.mark.parametrize("is_causal", [False, True])
def test_attention_that_keeps_no_weights(is_causal, monkeypatch, device="cpu"):
    wb.manual_seed(0)
    inputs = [
        wb.randn(*batch, n, 3, dtype=wb.float64, device=device, requires_grad=True)
        for batch, n in (((2, 2), 11), ((2, 1), 9), ((2,), 9))
    ]
    mask = wb.rand(11, 9, device=device) < 0.7
    mask[3] = False

    def function():
        return [F.scaled_dot_product_attention(*inputs, mask, is_causal=is_causal)]

    expected = derivatives(function, inputs)
    for name, value in {"_FEWEST_QUERIES": 4, "_BLOCK": 1, "_MOST_KEPT": 1}.items():
        monkeypatch.setattr(attention, name, value)
    assert "Attention" in function()[0].grad_fn.name()
    wb.testing.assert_close(derivatives(function, inputs), expected)


def test_attentions_memory_follows_its_inputs():
    x = wb.randn(2, 4096, 16, requires_grad=True)
    F.scaled_dot_product_attention(x, x, x).sum().backward()  # Its kernels are compiled.
    memory.release()
    tracemalloc.start()
    F.scaled_dot_product_attention(x, x, x).sum().backward()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * 4096 * 4096 * 4 / 4


@pytest.mark.parametrize("width", [2, 20])
@pytest.mark.parametrize(
    "kind", [nn.LSTM, nn.GRU, nn.RNN, lambda *args, **options: nn.RNN(*args, 1, "relu", False, **options)]
)
def test_a_whole_sequence_at_once(kind, width, monkeypatch, device="cpu"):
    wb.manual_seed(0)
    layer = kind(3, width, bidirectional=True).to(device, wb.float64)
    x, *state = (
        wb.randn(*shape, dtype=wb.float64, device=device, requires_grad=True)
        for shape in [(5, 6, 3), *[(2, 6, width)] * layer._states]
    )

    def function():
        output, last = layer(x, tuple(state) if state[1:] else state[0])
        return [output, *(last if state[1:] else [last])]

    inputs = [x, *state, *layer.parameters()]
    found, compiled = derivatives(function, inputs), wb.compile(function, fullgraph=True)()
    monkeypatch.setattr(recurrence.Recurrence, "apply", recurrence._step_by_step)
    wb.testing.assert_close(found, derivatives(function, inputs))
    wb.testing.assert_close(compiled, function())


def test_a_recurrence_can_be_batched():
    def run(w, x):
        return P.recur(lambda before, product, x: [product[0] + x[0]], 1, False, wb.ones(1, 1), w, x)

    assert wb.vmap(run, (0, None))(wb.tensor([[[2.0]], [[3.0]]]), wb.ones(2, 1, 1)).flatten().tolist() == [
        1,
        3,
        7,
        1,
        4,
        13,
    ]
