import copy
import gc
import pickle
import weakref

import pytest

import tensor_workbench as wb
from tensor_workbench import nn
from tensor_workbench.nn import functional as F
from tensor_workbench.testing import assert_close


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(2, 2) for _ in range(2))
        self.layers[1].weight = self.layers[0].weight
        self.register_buffer("count", wb.tensor(0))
        self.cache = nn.Buffer(wb.ones(2), persistent=False)

    def forward(self, x):
        return self.layers[1](self.layers[0](x))


def test_tied_weights_count_once_and_survive_casts_and_copies():
    model = Tied()
    assert [name for name, _ in model.named_parameters()] == ["layers.0.weight", "layers.0.bias", "layers.1.bias"]
    assert list(model.state_dict()) == ["count", "layers.0.weight", "layers.0.bias", "layers.1.weight", "layers.1.bias"]
    for other in (model.double(), copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert other.layers[0].weight is other.layers[1].weight
        assert isinstance(other.layers[0].weight, nn.Parameter)
        assert (other.cache.dtype, other.count.dtype) == (wb.float64, wb.int64)
        assert_close(other(wb.ones(2).double()), model(wb.ones(2).double()))


def test_a_module_is_freed_without_the_cycle_collector():
    gc.disable()
    try:
        model = Tied()
        model(wb.ones(2)).sum().backward()
        weight = weakref.ref(model.layers[0].weight)
        del model
        assert weight() is None
    finally:
        gc.enable()


def test_a_state_dict_that_does_not_fit_names_every_problem():
    layer = nn.Linear(2, 3)
    with pytest.raises(
        RuntimeError, match=r"(?s)weight: given \[2, 2\], needs \[3, 2\].*Missing.*bias.*Unexpected.*a\.b"
    ):
        layer.load_state_dict({"weight": wb.ones(2, 2), "a.b": wb.ones(1)})
    assert layer.load_state_dict({"bias": wb.ones(3), "c": 1}, strict=False) == (["weight"], ["c"])
    assert layer.bias.tolist() == [1, 1, 1]


def test_a_meta_module_adopts_a_state_dict():
    with wb.device("meta"):
        layer = nn.Linear(2, 3)
        assert layer.weight.is_meta and wb.tensor([1]).is_meta
    source = nn.Linear(2, 3)
    layer.load_state_dict(source.state_dict(), assign=True)
    assert_close(layer(wb.ones(2)), source(wb.ones(2)))


def test_forward_hooks_run_in_order_and_can_be_removed():
    layer = nn.Identity()
    with (
        layer.register_forward_pre_hook(lambda module, args: args[0] + 1),
        layer.register_forward_hook(lambda module, args, out: out * 10),
        layer.register_forward_hook(lambda module, args, kwargs, out: out + args[0], prepend=True, with_kwargs=True),
    ):
        assert layer(1) == 40
    assert layer(1) == 1


def test_backward_hooks_see_and_replace_gradients():
    layer, x, seen = nn.LeakyReLU(0.5), wb.tensor([1.0, -1.0], requires_grad=True), []
    layer.register_full_backward_pre_hook(lambda module, out: (out[0] * 2,))
    layer.register_full_backward_hook(lambda module, into, out: seen.append(out[0].tolist()) or (into[0] + 1,))
    layer(x).sum().backward()
    assert (seen, x.grad.tolist()) == ([[2, 2]], [3, 2])


def test_a_trace_names_each_module_by_its_path():
    model = Tied()
    with wb.trace() as trace:
        model(wb.ones(2))
    modules = [(event.name, event.data["path"]) for event in trace.events if event.kind == "module"]
    assert modules == [("Tied", ""), ("Linear", "layers.0"), ("Linear", "layers.1")]


def test_containers_behave_as_lists_and_dicts():
    stack = nn.Sequential(nn.ReLU(), nn.Tanh()).append(nn.Sigmoid()).insert(0, nn.Identity())
    del stack[1]
    assert [(name, type(m)) for name, m in stack[1:].named_children()] == [("1", nn.Tanh), ("2", nn.Sigmoid)]
    table = nn.ModuleDict({"b": stack, "a": nn.ParameterList([wb.ones(1)])})
    assert list(table) == ["b", "a"] and "a" in table and table.b is stack
    assert list(table.state_dict()) == ["a.0"]
    assert repr(Tied()).splitlines()[2] == "    (0-1): 2 x Linear(in_features=2, out_features=2, bias=True)"


def test_in_place_activations_keep_their_gradient():
    x = wb.tensor([-1.0, 2.0], requires_grad=True)
    for kind in (nn.ReLU, nn.LeakyReLU, nn.ELU, nn.SiLU, nn.Mish, nn.Hardswish, nn.ReLU6):
        hidden = x * 1
        assert kind(inplace=True)(hidden) is hidden
        assert_close(wb.autograd.grad(hidden.sum(), x), wb.autograd.grad(kind()(x).sum(), x))


def test_pieces_of_a_tensor_share_one_backward_step_and_stay_views():
    x = wb.ones(2, 3, requires_grad=True)
    hidden = x * 1
    first, _, last = hidden.unbind(1)
    assert first.grad_fn is last.grad_fn
    before = (first * 2 + last).sum()
    hidden.mul_(10)
    (before + last.sum()).backward()
    assert x.grad.tolist() == [[2, 0, 11]] * 2


def test_channel_dropout_drops_whole_channels_only_in_training():
    wb.manual_seed(0)
    layer, x = nn.Dropout2d(0.5), wb.ones(4, 8, 2, 2)
    assert set(layer(x).sum((2, 3)).flatten().tolist()) == {0, 8}
    assert_close(layer.eval()(x), x)


def test_attention_to_nothing_gives_zeros_and_finite_gradients():
    q = wb.ones(1, 2, 3, requires_grad=True)
    out = F.scaled_dot_product_attention(q, q, q, wb.tensor([[True, True], [False, False]]))
    out.sum().backward()
    assert out.tolist() == [[[1, 1, 1], [0, 0, 0]]] and q.grad.isfinite().all()


def test_orthogonal_and_truncated_initialisation():
    wb.manual_seed(0)
    rows = nn.init.orthogonal_(wb.empty(3, 2, 4), 2).flatten(1)
    assert_close(rows @ rows.T, 4 * wb.eye(3))
    values = nn.init.trunc_normal_(wb.empty(5000), 1.0, 2.0, 1.0, 100.0)
    assert values.min() >= 1 and values.mean().item() == pytest.approx(2.596, abs=0.06)


def test_clipping_scales_all_gradients_together():
    a, b = (nn.Parameter(wb.zeros(1)) for _ in range(2))
    a.grad, b.grad = wb.tensor([3.0]), wb.tensor([4.0])
    assert nn.utils.clip_grad_norm_(iter([a, b]), 1.0).item() == 5
    assert_close([a.grad.item(), b.grad.item()], [0.6, 0.8], rtol=1e-5, atol=0)


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda: setattr(nn.Linear(1, 1), "weight", wb.ones(1, 1)), TypeError, "must be a Parameter"),
        (lambda: setattr(object.__new__(Tied), "a", nn.ReLU()), AttributeError, r"super\(\).__init__"),
        (lambda: nn.Linear(1, 1).register_buffer("bias", wb.ones(1)), KeyError, "already exists"),
        (lambda: nn.Sequential([nn.ReLU()]), TypeError, "must be a Module"),
        (lambda: nn.ModuleList()(1), NotImplementedError, "forward"),
        (lambda: nn.Linear(1, 1).to(wb.int64), TypeError, "floating-point"),
        (lambda: nn.BatchNorm1d(2)(wb.ones(1, 2)), ValueError, "more than one value"),
        (lambda: nn.BatchNorm2d(2)(wb.ones(2, 3, 1, 1)), RuntimeError, "per channel"),
        (lambda: nn.Conv2d(3, 1, 3)(wb.ones(1, 2, 5, 5)), RuntimeError, r"\[1, 2, 5, 5\].*\[1, 3, 3, 3\]"),
        (lambda: nn.LSTM(2, 3)(wb.ones(4, 5, 2), (wb.ones(1, 1, 3),) * 2), RuntimeError, "hidden state"),
        (lambda: F.cross_entropy(wb.ones(2, 3), wb.tensor([0, 3])), IndexError, "3 classes"),
        (lambda: F.cross_entropy(wb.ones(2, 3), wb.tensor([0, -1])), IndexError, "3 classes"),
        (lambda: F.cross_entropy(wb.ones(2, 3), wb.tensor([0])), ValueError, r"targets of \[2\]"),
        (lambda: F.cross_entropy(wb.ones(2, 3), wb.ones(2)), RuntimeError, "long"),
        (lambda: F.one_hot(wb.tensor([-1]), 2), RuntimeError, "-1"),
        (lambda: F.mse_loss(wb.ones(1), wb.ones(1), reduction="max"), ValueError, "'max'"),
    ],
)
def test_mistakes_are_named(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake()


def test_global_hooks_run_before_a_modules_own_until_removed():
    hooks, layer, seen = nn.modules.module, nn.Linear(2, 2), []
    layer.register_forward_hook(lambda module, args, output: seen.append("own"))
    x = wb.ones(1, 2, requires_grad=True)
    with (
        hooks.register_module_forward_pre_hook(lambda module, args: args[0] * 0),
        hooks.register_module_forward_hook(lambda module, args, output: seen.append(module)),
        hooks.register_module_full_backward_pre_hook(lambda module, grads: (grads[0] * 2,)),
        hooks.register_module_full_backward_hook(lambda module, inputs, outputs: seen.append(outputs[0].tolist())),
    ):
        output = layer(x)
        output.sum().backward()
    assert wb.equal(output[0], layer.bias)
    layer(x)
    assert seen == [layer, "own", [[2, 2]], "own"]


@wb.no_grad()
def test_a_compiled_function_sees_a_global_hook_come_and_go():
    layer, x = nn.Linear(2, 2), wb.ones(1, 2)
    compiled, expected = wb.compile(lambda x: layer(x)), layer(x)
    for _ in range(4):
        compiled(x)
    calls = []
    with nn.modules.module.register_module_forward_hook(lambda module, args, output: calls.append(1) or -output):
        for _ in range(4):
            wb.testing.assert_close(compiled(x), -expected)
    assert len(calls) == 4
    wb.testing.assert_close(compiled(x), expected)


def test_registration_hooks_can_replace_a_member():
    with nn.modules.module.register_module_parameter_registration_hook(
        lambda module, name, parameter: nn.Parameter(parameter.double())
    ):
        assert nn.Linear(2, 2).weight.dtype == wb.float64
    assert nn.Linear(2, 2).weight.dtype == wb.float32
