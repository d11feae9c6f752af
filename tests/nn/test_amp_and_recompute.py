import weakref

import pytest

import tensor_workbench as wb
from tensor_workbench import nn
from tensor_workbench.nn import functional as F
from tensor_workbench.testing import assert_close
from tensor_workbench.utils.checkpoint import checkpoint, checkpoint_sequential


def test_autocast_narrows_products_and_widens_losses():
    layer, x = nn.Linear(4, 4), wb.ones(2, 4)
    with wb.autocast("cpu"):
        hidden = layer(x)
        loss = F.mse_loss(hidden, hidden * 2)
        results = [hidden, x @ x.T, loss, x + x, x.double() @ x.double().T]
        with wb.autocast("cpu", enabled=False):
            results.append(layer(x))
    loss.backward()
    dtypes = [t.dtype for t in (*results, layer.weight.grad, layer(x))]
    assert dtypes == [wb.bfloat16, wb.bfloat16, wb.float32, wb.float32, wb.float64, *[wb.float32] * 3]


def test_the_scaler_skips_an_overflow_and_grows_again():
    p = nn.Parameter(wb.zeros(()))
    optimizer, scaler, seen = wb.optim.SGD([p], 1.0), wb.amp.GradScaler("cpu", 8.0, growth_interval=2), []
    for slope in (1.0, wb.inf, 1.0, 1.0):
        optimizer.zero_grad()
        scaler.scale(p * slope).backward()
        scaler.step(optimizer)
        scaler.update()
        seen.append((p.item(), scaler.get_scale()))
    assert seen == [(-1, 8), (-1, 4), (-2, 4), (-3, 8)]


@pytest.mark.parametrize("run", [checkpoint, lambda model, x: checkpoint_sequential(model, 2, x)])
def test_recomputing_keeps_two_orders_of_gradient_and_the_random_stream(run):
    model = nn.Sequential(nn.Linear(3, 8), nn.Dropout(), nn.Tanh(), nn.Linear(8, 2), nn.Sigmoid())

    def gradients(call):
        wb.manual_seed(0)
        first = wb.autograd.grad(call(model, wb.ones(4, 3)).sum(), model[0].weight, create_graph=True)[0]
        return first, wb.autograd.grad(first.square().sum(), list(model.parameters())), wb.rand(2)

    assert_close(gradients(run), gradients(nn.Module.__call__))


def test_a_checkpoint_frees_its_activations_and_notices_a_changed_input():
    hidden, x = [], wb.ones(3, requires_grad=True) * 2

    def function(x):
        hidden.append(weakref.ref(y := x + 1))
        return y.sin()

    out = checkpoint(function, x)
    assert hidden[0]() is None
    x.add_(1)
    with pytest.raises(RuntimeError, match="modified"):
        out.sum().backward()


def test_assert_close_says_what_differs():
    assert_close({"a": [wb.ones(2), 1.0]}, {"a": [wb.ones(2) + 1e-6, 1.0]})
    for other, message in [
        ([wb.tensor([1.0, 1.5])], r"1 of 2.*0\.5 at index \(1,\).*at \[0\]"),
        ([wb.tensor([1.0, wb.nan])], "nan"),
        ([wb.ones(2).double()], "dtypes"),
        ([wb.ones(1)], "shapes"),
        ([], "is not"),
    ]:
        with pytest.raises(AssertionError, match=message):
            assert_close([wb.ones(2)], other)
