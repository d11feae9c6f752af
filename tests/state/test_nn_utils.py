"""`nn.utils`, beside PyTorch's."""

import copy

import numpy as np
import pytest

import tensor_workbench as wb
from support import require
from tensor_workbench import nn
from tensor_workbench.nn.utils import parametrizations, parametrize, prune, rnn
from tensor_workbench.testing import assert_close

torch = require("torch")
require("torch.nn.utils.prune")
pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


def layer_of(lib, text, shape):
    layer = lib.nn.Linear(*shape, dtype=lib.float64)
    for seed, parameter in enumerate(layer.parameters()):
        parameter.data = lib.tensor(np.random.default_rng(seed).standard_normal(parameter.shape))
    exec(text, vars(lib.nn.utils.prune) | {"U": lib.nn.utils, "P": lib.nn.utils.parametrizations, "m": layer, "t": lib})
    return layer


def trained(lib, layer):
    optimizer = lib.optim.SGD(layer.parameters(), 0.05)
    for _ in range(2):
        optimizer.zero_grad()
        layer(lib.arange(layer.in_features, dtype=lib.float64)).sin().sum().backward()
        optimizer.step()
    return {name: value.numpy() for name, value in layer.state_dict().items()}


@pytest.mark.parametrize(
    "text",
    [
        "l1_unstructured(m, 'weight', 0.3); l1_unstructured(m, 'weight', 2)",
        "ln_structured(m, 'weight', 1, 2, 1); ln_structured(m, 'weight', 0.5, 1, -1); identity(m, 'bias')",
        "l1_unstructured(m, 'bias', 1, t.arange(3.0)); remove(m, 'bias'); assert not is_pruned(m)",
        "custom_from_mask(m, 'weight', t.ones(3, 5).tril(2)); global_unstructured([(m, 'weight'), (m, 'bias')],"
        " L1Unstructured, amount=0.4)",
        "U.weight_norm(m); U.remove_weight_norm(m); P.weight_norm(m, dim=1)",
    ],
)
def test_pruning_and_weight_norm_give_pytorchs_state(text):
    assert_close(*(trained(lib, layer_of(lib, text, (5, 3))) for lib in (wb, torch)))


@pytest.mark.parametrize("shape", [(3, 3), (5, 3), (3, 5)])
@pytest.mark.parametrize(
    "text",
    [
        "U.spectral_norm(m)", "P.spectral_norm(m); P.spectral_norm(m, 'bias')", "P.orthogonal(m)",
        "P.orthogonal(m, orthogonal_map='cayley')", "P.orthogonal(m, use_trivialization=False)",
    ],
)  # fmt: skip
def test_computed_weights_train_on_from_pytorchs_state(text, shape):
    ours, theirs = (layer_of(lib, text, shape) for lib in (wb, torch))
    if "orthogonal" in text:
        assert_close(ours.weight, theirs.weight.detach().numpy())
    ours.load_state_dict({name: wb.tensor(value.numpy()) for name, value in theirs.state_dict().items()})
    assert_close(trained(wb, ours), trained(torch, theirs))


def test_random_pruning_takes_its_share_of_what_is_left_and_a_failure_changes_nothing():
    layer = prune.random_unstructured(prune.random_structured(nn.Linear(4, 4), "weight", 2, 0), "weight", 0.25)
    assert layer.weight_mask.sum() == 6 and (layer.weight_mask.sum(1) == 0).sum() == 2
    with pytest.raises(ValueError, match="cannot prune 5 of 4"):
        prune.l1_unstructured(layer, "bias", 5)
    assert set(layer.state_dict()) == {"bias", "weight_orig", "weight_mask"}


def test_the_older_weight_norms_keys_load_into_the_parametrization():
    old, new = (nn.Sequential(norm(nn.Linear(2, 3))) for norm in (nn.utils.weight_norm, parametrizations.weight_norm))
    copy.deepcopy(new).load_state_dict(old.state_dict())
    new.load_state_dict(old.state_dict())
    assert_close(new(wb.ones(2)), old(wb.ones(2)))


def test_a_parametrization_is_cached_transferred_and_not_assigned_blindly():
    layer = parametrize.register_parametrization(nn.Linear(2, 2), "weight", nn.Tanh())
    with parametrize.cached():
        assert layer.weight is layer.weight
    assert layer.weight is not layer.weight and parametrize.type_before_parametrizations(layer) is nn.Linear
    assert_close(parametrize.transfer_parametrizations_and_params(layer, nn.Linear(2, 2)).weight, layer.weight)
    with pytest.raises(RuntimeError, match="right_inverse"):
        layer.weight = wb.ones(2, 2)


def test_a_packed_sequence_rebuilt_from_its_sort_order_unpacks_in_the_first_order():
    packed = rnn.pack_sequence([wb.ones(1), wb.ones(3), wb.ones(2)], enforce_sorted=False)
    rebuilt = rnn.PackedSequence(packed.data * 2, packed.batch_sizes, packed.sorted_indices).double()
    assert [x.tolist() for x in rnn.unpack_sequence(rebuilt)] == [[2], [2] * 3, [2] * 2]
    assert rebuilt.data.dtype is wb.float64


def test_float16_gradients_whose_norm_overflows_are_clipped_and_not_zeroed():
    p = nn.Parameter(wb.ones(16, dtype=wb.float16))
    p.grad = wb.full_like(p, 32_768)
    assert nn.utils.clip_grad_norm_(p, 4.0) == 131_072 and p.grad.tolist() == [1] * 16


def test_making_and_calling_modules_in_other_ways():
    state = wb.get_rng_state()
    layer = nn.utils.skip_init(nn.Conv2d, 2, 3, 2, bias=False)
    assert wb.get_rng_state().equal(state) and layer.weight.is_cpu
    nn.utils.convert_conv2d_weight_memory_format(nn.Sequential(layer), wb.channels_last)
    assert layer.weight.is_contiguous(memory_format=wb.channels_last)
    assert nn.utils.stateless.functional_call(layer, {"weight": wb.ones(3, 2, 2, 2)}, wb.ones(2, 2, 2)).sum() == 24
