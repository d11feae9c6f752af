"""Whole programs on the device: training, compiled or not, the transforms, dims and checkpoints."""

import copy
import pickle

import pytest

import tensor_workbench as wb
from compiler import test_fuzz
from layouts import everything, operands
from nn import test_sequences
from tensor_workbench import nn

F = nn.functional


def assert_close(actual, expected, tolerance=2e-4):
    wb.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance, check_device=False)


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.head = nn.Embedding(11, 8), nn.Linear(8, 11)
        self.layer = nn.TransformerEncoderLayer(8, 2, 16, dropout=0.25, activation="gelu", batch_first=True)

    def forward(self, x):
        return self.head(self.layer(self.tokens(x)))[:, -1]


class Recurrent(nn.LSTM):
    def forward(self, x):
        return super().forward(x)[0][:, -1]


def convolutional():
    layers = [nn.Conv2d(2, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(16, 11))


MODELS = {
    "transformer": (Transformer, lambda: wb.randint(0, 11, (3, 5)), lambda p: wb.optim.AdamW(p, eps=1e-3)),
    "convolutional": (convolutional, lambda: wb.randn(3, 2, 4, 4), lambda p: wb.optim.SGD(p, 0.1, momentum=0.9)),
    "recurrent": (lambda: Recurrent(4, 11, batch_first=True), lambda: wb.randn(3, 2, 4), wb.optim.Adagrad),
}


def trainer(name, device):
    make_model, make_input, make_optimizer = MODELS[name]
    wb.manual_seed(0)
    model, x, y = make_model().to(device), make_input().to(device), wb.randint(0, 11, (3,)).to(device)
    optimizer = make_optimizer(model.parameters())

    def step(x, y):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x), y)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        return loss.detach()

    return model, optimizer, step, x, y


@pytest.mark.parametrize("name", MODELS)
def test_training_matches_the_cpu_and_compiling_launches_fewer_kernels(name, actions):
    outcomes, launches = [], []
    for device, wrap in (("cpu", lambda f: f), ("cuda", lambda f: f), ("cuda", wb.compile)):
        model, _, step, x, y = trainer(name, device)
        step, losses = wrap(step), []
        for _ in range(4):
            actions.clear()
            losses.append(step(x, y))
        launches.append(sum(action == "kernel" for action, _ in actions))
        # Only the verdicts on indices come back to the host, and from a compiled step not even those.
        assert all(data["bytes"] <= 8 for action, data in actions if action == "transfer")
        assert wrap is not wb.compile or "cpu" not in [data.get("to") for _, data in actions]
        outcomes.append((losses, model.state_dict()))
    assert_close(outcomes[1], outcomes[0])
    assert_close(outcomes[2], outcomes[0])
    assert step.stats.replays == 2 and launches[2] < 0.7 * launches[1]


@pytest.mark.parametrize("shape", [(4, 40), (2, 40_001), (700, 36)], ids=str)
@pytest.mark.parametrize("axis", [0, 1])
def test_fused_rows_that_overwrite_their_inputs(shape, axis, large):
    def update(x, scale):
        x.mul_(scale)
        total = x.sum(axis, keepdim=True)
        scale.add_(total * 1e-3)
        x.sub_(total / x.shape[axis])
        return x.square().sum(axis), x.argmax(axis)

    shape = (shape[0] * (50 if large else 1), shape[1])
    wb.manual_seed(0)
    expected = [wb.randn(shape, dtype=wb.float64), wb.rand(shape, dtype=wb.float64).mean(axis, keepdim=True)]
    actual, fused = [x.cuda() for x in expected], wb.compile(update, fullgraph=True)
    assert_close([*fused(*actual), *actual], [*update(*expected), *expected], 1e-8)


def test_a_fused_chain_is_one_kernel_at_any_alignment(actions):
    def chain(x, bias):
        return F.gelu(x + bias).softmax(-1) * 2

    memory, bias, fused = wb.randn(515, device="cuda"), wb.randn(64, device="cuda"), wb.compile(chain)
    for start in (0, 1, 2):
        x = memory[start : start + 512].view(8, 64)
        actions.clear()
        result = fused(x, bias)
        assert [data["name"] for action, data in actions if action == "kernel"] == ["add_gelu_softmax_mul"]
        assert_close(result, chain(x.cpu(), bias.cpu()))
    assert fused.stats.replays == 2


def test_a_compiled_function_may_use_both_devices():
    def work(host, rate):
        y = host.cuda() * (rate * 2).exp()
        return y[1:].sum(), (y + 1).cpu() + host

    host, rate, fused = wb.randn(9), wb.tensor(0.5), wb.compile(work, fullgraph=True)
    for _ in range(2):
        wb.testing.assert_close(fused(host, rate.add_(0.25)), work(host, rate))
    assert fused.stats.replays == 1
    wb.testing.assert_close(wb.compile(work, check=True)(host, rate), work(host, rate))
    with pytest.raises(wb.DeviceError, match="cuda and cpu"):
        wb.compile(lambda a, b: a + b)(host.cuda(), host)


def test_random_programs_compile_to_what_eager_gives(driver, monkeypatch):
    if not driver.emulated:
        pytest.skip("it compares which tensors share memory, through NumPy")
    on_host = test_fuzz.memory_of
    monkeypatch.setattr(test_fuzz, "memory_of", lambda x: driver.view(on_host(x)) if x.is_cuda else on_host(x))
    with wb.device("cuda"):
        assert sum(test_fuzz.fuzz(seed, calls=12).replays for seed in range(8)) > 8


def test_transforms_and_dims():
    def work(w, x):
        def loss(w, row):
            return (row @ w).tanh().logsumexp(0)

        i, j, k = wb.dim.dims(3)
        each = wb.func.vmap(wb.func.grad(loss), (None, 0))
        derivatives = [each(w, x), wb.compile(each)(w, x), wb.func.hessian(loss, 1)(w, x[0])]
        product, masked = (x[i, k] * w[k, j]).sum(k).softmax(j), x[i, k] * (i <= k)
        indexed = [masked.order(i, k), masked.sum(k).order(i), (x[i, k] * k.float()).sum(k).order(i), x[4 - i].order(i)]
        return [*derivatives, product.order(j, i), *indexed]

    w, x = wb.randn(4, 3), wb.randn(5, 4)
    results = work(w.cuda(), x.cuda())
    assert all(result.is_cuda for result in results)
    assert_close(results, work(w, x))


def test_gradients_cross_devices_and_cpu_indices_are_accepted():
    x = wb.arange(4.0, requires_grad=True)
    y = x.cuda()
    (y[wb.tensor([1, 1, 3])].square().sum() + y[wb.tensor([True, False, True, False])].sum()).cpu().backward()
    assert x.grad.is_cpu and x.grad.tolist() == [1, 4, 1, 6]


def test_autocast_trains_in_half_precision():
    model, x = nn.Linear(8, 4).cuda(), wb.randn(6, 8, device="cuda")
    optimizer, scaler, losses = wb.optim.SGD(model.parameters(), 0.1), wb.amp.GradScaler(init_scale=64.0), []
    for _ in range(3):
        optimizer.zero_grad()
        with wb.autocast("cuda"):
            y = model(x)
        losses.append(y.float().square().mean())
        scaler.scale(losses[-1]).backward()
        scaler.step(optimizer)
        scaler.update()
    assert y.dtype is wb.float16 and model.weight.grad.dtype is wb.float32 and losses[2] < losses[0]


def test_training_resumes_from_a_checkpoint(tmp_path):
    model, optimizer, step, x, y = trainer("recurrent", "cuda")
    step(x, y)
    wb.save((model.state_dict(), optimizer.state_dict()), tmp_path / "state.pt")
    assert all(value.is_cuda for value in wb.load(tmp_path / "state.pt")[0].values())
    weights, state = wb.load(tmp_path / "state.pt", map_location="cpu")
    assert all(value.is_cpu for value in weights.values())
    other, other_optimizer, other_step, *_ = trainer("recurrent", "cuda")
    other.load_state_dict(weights)
    other_optimizer.load_state_dict(state)
    assert_close([other_step(x, y), other.state_dict()], [step(x, y), model.state_dict()], 1e-6)
    for twin in (pickle.loads(pickle.dumps(x)), copy.deepcopy(x)):
        assert twin.is_cuda and wb.equal(twin, x) and twin.data_ptr() != x.data_ptr()


def test_results_have_the_strides_that_they_have_on_the_cpu():
    for seed in range(8):
        expected = [z.stride() for z in everything(*operands(wb, seed))]
        for function in (everything, wb.compile(everything))[: 1 + (seed < 2)]:
            assert [z.stride() for z in function(*operands(wb, seed, "cuda"))] == expected


def test_attention_in_blocks_and_recurrences(monkeypatch):
    test_sequences.test_attention_that_keeps_no_weights(True, monkeypatch, "cuda")
    test_sequences.test_a_whole_sequence_at_once(nn.GRU, 2, monkeypatch, "cuda")


@pytest.mark.parametrize("wrap", [lambda f: f, wb.compile], ids=["operators' plans", "followed"])
def test_plans_serve_new_sizes_on_the_device(wrap):
    wb.manual_seed(0)
    host = wb.nn.Sequential(wb.nn.Linear(5, 7), wb.nn.LayerNorm(7), wb.nn.GELU())
    card, losses = copy.deepcopy(host).cuda(), []

    def loss(model, x):
        losses.append((found := model(x).softmax(0).square().sum()).item())
        return found * losses[-1]

    on_card = wrap(loss)
    for rows in [3, 4, 6, 5, 9, 7, 8, 11, 10, 3, 12]:
        x = wb.randn(rows, 5)
        expected = wb.autograd.grad(loss(host, x), [*host.parameters()])
        actual = wb.autograd.grad(on_card(card, x.cuda()), [*card.parameters()])
        assert all(grad.is_cuda for grad in actual)
        wb.testing.assert_close([grad.cpu() for grad in actual], [*expected], rtol=1e-3, atol=1e-5)
