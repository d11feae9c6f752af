import weakref

import pytest

import tensor_workbench as wb
from support import require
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


def test_the_scaler_refuses_what_would_leave_gradients_scaled():
    p = nn.Parameter(wb.ones(1))
    optimizer, scaler = wb.optim.SGD([p], 0.1), wb.amp.GradScaler("cpu")
    with pytest.raises(RuntimeError, match="nothing to update"):
        scaler.update()
    with pytest.raises(RuntimeError, match="closure"):
        scaler.step(optimizer, lambda: None)
    scaler.scale(p.sum()).backward()
    scaler.step(optimizer)
    with pytest.raises(RuntimeError, match="already been called"):
        scaler.step(optimizer)
    assert p.item() == pytest.approx(0.9) and scaler.scale(wb.ones((), dtype=wb.float16)).item() == 2**16


@pytest.mark.parametrize(
    "call",
    [
        "t.fft.rfft(h).abs()", "t.linalg.inv(h)", "t.linalg.solve(h, x)", "t.cdist(h, x)", "h.quantile(0.5)",
        "t.nn.functional.grid_sample(h[None, None], t.zeros(1, 2, 2, 2), align_corners=True)", "t.linalg.det(x)",
        "t.nn.functional.interpolate(x[None], 3, mode='linear')", "x.mv(x[0])", "h.softmax(0)",
        "t.addbmm(x, x[None], x[None])", "t.cat([h, x])", "t.nn.functional.soft_margin_loss(h, h)",
    ],
)  # fmt: skip
def test_autocast_chooses_pytorchs_dtypes(call):
    def dtype(t):
        x = t.eye(4) * 2
        with t.autocast("cpu"):
            return str(eval(call, {"t": t, "x": x, "h": x @ x}).dtype).partition(".")[2]

    assert dtype(wb) == dtype(require("torch"))


@pytest.mark.parametrize("cast, expected", [(None, wb.bfloat16), (wb.float32, wb.float32)])
def test_a_custom_function_runs_both_ways_in_one_precision(cast, expected):
    seen = []

    class Square(wb.autograd.Function):
        @staticmethod
        @wb.amp.custom_fwd(device_type="cpu", cast_inputs=cast)
        def forward(ctx, x):
            return x @ x

        @staticmethod
        @wb.amp.custom_bwd(device_type="cpu")
        def backward(ctx, grad):
            seen.append((wb.eye(2) @ wb.eye(2)).dtype)
            return grad

    with wb.autocast("cpu"):
        y = Square.apply(wb.eye(2, dtype=wb.bfloat16).requires_grad_())
    y.sum().backward()
    assert [y.dtype, *seen] == [expected] * 2
