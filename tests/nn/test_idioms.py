"""Lines that PyTorch programs contain. Each runs in both libraries, and its last expression must agree."""

import collections
import copy

import numpy as np
import pytest

import tensor_workbench as wb
from support import require

torch = require("torch")

LINES = """
x.cumsum(axis=0), x.unsqueeze(axis=1), lib.softmax(x, axis=-1), x.split(split_size=3, dim=1), x.repeat(repeats=(1, 2))
x.add_(y, alpha=-0.1), x.addcmul_(y, y, value=0.5), x.sub_(y, alpha=y[0, 0]), lib.relu_(x)
lib.empty(1, 2, 3, 4, memory_format=lib.channels_last, pin_memory=False).stride(), x.view(dtype=lib.int32)
lib.ones(2, 2, 2, 2, 2).contiguous(memory_format=lib.channels_last_3d).stride()
lib.tensor([x[0, :1], y[0, :1]]), lib.tensor(collections.deque([1, 2])), np.exp(x), lib.scalar_tensor(1)
lib.frombuffer(bytearray(b"abcd"), dtype=lib.uint8, offset=1), x.clone().set_(y), x.apply_(abs)
x[1:].as_strided((2, 3), (1, 2)), x[:, 1].as_strided((2, 2), (4, 1)), x[2].as_strided((3,), (2,), 1)
x.as_strided((2, 2), (4, 2)).zero_(); x
F.grid_sample(image, F.affine_grid(draw(2, 2, 3), (2, 3, 4, 5), False), align_corners=False)
gradient(lambda at: F.grid_sample(image, at, padding_mode="reflection", align_corners=True), 2 * draw(2, 3, 3, 2))
F.grid_sample(image[None], draw(1, 2, 2, 2, 3), "nearest", "border", False), F.pdist(x), nn.SoftMarginLoss()(x, y)
gradient(lambda z: F.ctc_loss(z.log_softmax(2), lib.tensor([1, 1, 2, 2]), (6, 4), (3, 1)), draw(6, 2, 3))
F.ctc_loss(x.log_softmax(1), lib.tensor([1, 1, 1]), (3,), (3,), zero_infinity=True), nn.L1Loss(reduce=False).reduction
nn.init.dirac_(image, 2), [len(weights) for weights in nn.LSTM(2, 3, 2, bidirectional=True).all_weights]
nn.utils.rnn.unpack_sequence(nn.utils.rnn.pack_sequence([x[0], y[0, :2]]))
m = nn.Sequential(nn.LazyConv2d(2, 3), nn.LazyBatchNorm2d(), nn.LazyLinear(3)); m(image).shape, type(m[2]).__name__
m = nn.LazyLinear(2); m.load_state_dict(layer.state_dict()); m(x)
nn.utils.remove_weight_norm(nn.utils.weight_norm(layer))(x), sorted(layer.state_dict())
P.register_parametrization(layer, "weight", nn.Tanh()); layer(x), copy.deepcopy(layer)(x), sorted(layer.state_dict())
P.register_parametrization(layer, "bias", nn.Tanh()); P.remove_parametrizations(layer, "bias")(x), layer.bias.is_leaf
lib.autograd.functional.hvp(lambda z: (z**3).sum(), x, y)
with forward_ad.dual_level(): z = forward_ad.unpack_dual(layer(forward_ad.make_dual(x, y)).sin()); z[:]
z = x.requires_grad_().exp(); z.grad_fn.register_prehook(lambda g: (2 * g[0],)); z.sum().backward(); x.grad
z = x.requires_grad_().exp(); z.grad_fn.register_hook(lambda i, o: (i[0] + o[0],)); z.sum().backward(); x.grad
train(lib.optim.RAdam(layer.parameters(), 0.1, weight_decay=0.1, decoupled_weight_decay=True))
train(o := lib.optim.SGD(layer.parameters()), lib.optim.lr_scheduler.CyclicLR(o, 0.01, 0.1, 2, 3, "triangular2").step)
a = swa.AveragedModel(layer); train(lib.optim.SGD(layer.parameters()), lambda: a.update_parameters(layer)); a(x)
m = nn.BatchNorm1d(4); swa.update_bn([x, y], m); m.running_var, m.momentum
len(iter(lib.utils.data.DataLoader(x, 2)))
[(d.log_prob(y.sigmoid()), d.entropy()) for d in (D.Beta(x.exp(), 2), D.Laplace(x, 2), D.LogNormal(x, 2))]
D.Normal(x, 2).cdf(y), D.Normal(x, 2).icdf(y.sigmoid()), D.Exponential(x.exp()).log_prob(y.exp())
p, q = (D.MultivariateNormal(z[0, :3], z @ z.T) for z in (x, y)); p.log_prob(x.T), p.entropy(), D.kl_divergence(p, q)
D.OneHotCategorical(logits=x).log_prob(lib.eye(4)[:3]), D.Dirichlet(x.exp()).log_prob(y.softmax(1))
"""


def evaluate(lib, line):
    rng = np.random.default_rng(0)

    def draw(*shape):
        return lib.tensor(rng.standard_normal(shape, np.float32))

    def gradient(function, at):
        return (out := function(at.requires_grad_())), lib.autograd.grad(out.square().sum(), at)

    def train(optimizer, after_step=lambda: None):
        for _ in range(12):
            optimizer.zero_grad()
            layer(draw(3, 4)).square().sum().backward()
            optimizer.step()
            after_step()
        return layer.weight

    layer = lib.nn.Linear(4, 2)
    layer.load_state_dict({"weight": draw(2, 4), "bias": draw(2)})
    names = locals() | {"x": draw(3, 4), "y": draw(3, 4), "image": draw(2, 3, 5, 6)}
    names.update(nn=lib.nn, F=lib.nn.functional, D=lib.distributions, P=lib.nn.utils.parametrize)
    names.update(forward_ad=lib.autograd.forward_ad, swa=lib.optim.swa_utils, np=np, copy=copy, collections=collections)
    statements, _, expression = line.rpartition("; ")
    exec(statements, names)
    return plain(eval(expression, names))


def plain(value):
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, str):
        return list(value.encode())
    return value.detach().numpy() if hasattr(value, "detach") else value


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("line", LINES.strip().splitlines(), ids=lambda line: line[:50])
def test_a_line_gives_what_pytorch_does(line):
    wb.testing.assert_close(evaluate(wb, line), evaluate(torch, line), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: x.as_strided((3, 3), (4, 2)), wb.ShapeError, "reach element 12 of only 12"),
        (lambda x: x[2].as_strided((2,), (4,)), wb.ShapeError, "reach element 12"),
        (lambda x: x.as_strided((2,), (-1,), 5), wb.ArgumentError, "negative"),
        (lambda x: x.gather(index=x.long()), TypeError, "'dim' is missing"),
        (lambda x: wb.nn.functional.ctc_loss(x, wb.tensor([1]), (4,), (1,)), wb.ArgumentError, "longer than"),
    ],
)
def test_a_bad_call_says_why(call, error, message):
    with pytest.raises(error, match=message):
        call(wb.ones(3, 4))


def test_anomaly_mode_raises_at_the_first_nan_gradient():
    x = wb.zeros(2, requires_grad=True)
    with wb.autograd.detect_anomaly(), pytest.raises(RuntimeError, match=r"SqrtBackward returned nan.*test_idioms"):
        (x.sqrt() * 0).sum().backward()
    (x.sqrt() * 0).sum().backward()
    assert x.grad.isnan().all()


def test_a_backward_marked_once_differentiable_refuses_a_second_derivative():
    class Square(wb.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * x

        @staticmethod
        @wb.autograd.once_differentiable
        def backward(ctx, grad):
            return 2 * grad * ctx.saved_tensors[0]

    x = wb.tensor(3.0, requires_grad=True)
    (slope,) = wb.autograd.grad(Square.apply(x), x, create_graph=True)
    assert slope == 6
    with pytest.raises(RuntimeError, match="once_differentiable"):
        slope.backward()


def test_a_module_compiled_in_place_follows_its_parametrizations():
    layer, x = wb.nn.Linear(3, 2), wb.ones(3)
    layer.compile()
    with wb.no_grad():
        for name in ("weight", "bias", "weight"):
            wb.nn.utils.parametrize.register_parametrization(layer, name, wb.nn.Sigmoid())
            assert all(layer(x).allclose(layer.weight @ x + layer.bias) for _ in range(2))
    assert layer.forward.stats.replays == 3


def test_draws_have_their_moments():
    wb.manual_seed(0)
    factor = wb.tensor([[1.0, 0], [2, 1]])
    normal = wb.distributions.MultivariateNormal(wb.zeros(2), scale_tril=factor).sample((4000,))
    assert normal.T.cov().allclose(factor @ factor.T, 0.1)
    assert wb.distributions.Beta(0.2, 0.6).sample((4000,)).mean().item() == pytest.approx(0.25, abs=0.02)
    assert wb.distributions.Laplace(1.0, 2.0).sample((4000,)).var().item() == pytest.approx(8, rel=0.15)
    assert wb.randn(4000, dtype=wb.complex64).abs().square().mean().item() == pytest.approx(1, rel=0.1)
    assert wb.nn.AlphaDropout(0.3)(wb.randn(4000)).var().item() == pytest.approx(1, rel=0.1)
