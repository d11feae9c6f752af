"""What libraries use around the layers: float8, pytrees, PyTorch's C++ spellings, and the layers with no samples."""

import copy
import io
import pickle
from collections import OrderedDict, namedtuple

import numpy as np
import pytest

import tensor_workbench as wb
from support import require
from tensor_workbench import nn
from tensor_workbench.utils import _pytree as pytree


@pytest.fixture(scope="module")
def torch():
    return require("torch")


def arrays(result):
    parts = result if isinstance(result, (tuple, list)) else [result]
    return [part.detach().double().numpy() for part in parts]


def weighted(layer, lib):
    for seed, parameter in enumerate(layer.parameters()):
        parameter.data = lib.tensor(np.random.default_rng(seed).standard_normal(parameter.shape, np.float32))
    return layer


CALLS = """
lib.batch_norm(r(4, 3), r(3), r(3), r(3), r(3).exp(), False, 0.1, 1e-5, False)
lib.batch_norm_update_stats(r(4, 3, 2), r(3), r(3), 0.1)
lib.instance_norm(r(2, 3, 4), r(3), None, None, None, True, 0.1, 1e-5, False)
lib.native_layer_norm(r(2, 3, 4), (3, 4), r(3, 4), None, 1e-5)
lib.native_group_norm(r(2, 4, 3), r(4), r(4), 2, 4, 3, 2, 1e-5)
lib.embedding(r(5, 2), lib.tensor([4, 0]))
lib.embedding_bag(r(5, 2), lib.tensor([4, 0, 1]), lib.tensor([0, 2]), False, 1)[0]
lib.native_batch_norm(r(4, 3, 2), r(3), None, None, None, True, 0.1, 1e-5)
lib.embedding_renorm_(r(5, 2), lib.tensor([4, 0]), 0.1, 2)
lib.convolution(r(1, 2, 5), r(2, 3, 2), r(3), [2], [1], [1], True, [1], 1)
lib.conv_tbc(r(5, 2, 3), r(2, 3, 4), r(4), 1)
lib.grid_sampler(r(1, 2, 3, 3), r(1, 2, 2, 2), 0, 1, True)
lib.norm_except_dim(r(3, 2, 2), 2, 1), lib.norm_except_dim(r(3))
lib.kl_div(r(3), r(3), 2, log_target=True), lib.triplet_margin_loss(r(2, 3), r(2, 3), r(2, 3), 3.0, reduction=0)
lib.binary_cross_entropy_with_logits(r(3), r(3).sigmoid(), None, r(3).exp(), 0)
lib.lstm_cell(r(2, 3), (r(2, 4), r(2, 4)), r(16, 3), r(16, 4))
lib.gru_cell(r(2, 3), r(2, 4), r(12, 3), r(12, 4), r(12), r(12))
lib.lstm(r(5, 2, 3), (r(1, 2, 2), r(1, 2, 4)), [r(16, 3), r(16, 2), r(2, 4)], False, 1, 0.0, False, False, False)
lib.gru(r(3, 3), lib.tensor([2, 1]), r(1, 2, 2), [r(6, 3), r(6, 2), r(6), r(6)], True, 1, 0.0, False, False)
lib.rnn_relu(r(2, 5, 3), r(2, 2, 4), [r(4, 3), r(4, 4), r(4, 3), r(4, 4)], False, 1, 0.0, False, True, True)
lib.dropout(r(3), 0.5, False), lib.feature_dropout(r(2, 2, 2, 2), 1.0, True), lib.threshold_(r(4), 0.1, 7)
F.max_pool2d_with_indices(r(1, 4, 4), 2), F.adaptive_max_pool1d_with_indices(r(1, 5), 2)[1]
F.max_unpool3d(*F.max_pool3d(r(1, 1, 4, 4, 4), 2, return_indices=True), 2)
F.fractional_max_pool3d(r(2, 2, 7, 8, 9), 2, output_ratio=0.5, _random_samples=r(2, 2, 3).sigmoid())
F.lp_pool2d(r(1, 5, 5), float("inf"), 2), F.lp_pool1d(r(1, 5), 2, 2, ceil_mode=True)
F.triplet_margin_with_distance_loss(r(4, 3), r(4, 3), r(4, 3), distance_function=F.cosine_similarity, swap=True)
F.multi_head_attention_forward(*[r(3, 2, 4)] * 3, 4, 2, r(12, 4), None, None, None, True, 0, r(4, 4), None, static_k=r(4, 5, 2), static_v=r(4, 5, 2))
nn.modules.conv._ConvNd(2, 4, (3, 1), (1, 1), (0, 0), (1, 1), True, (0, 0), 2, True, 'zeros').weight * 0
nn.grad.conv2d_input((1, 2, 6, 6), r(3, 2, 3, 3), r(1, 3, 2, 2), 2), nn.grad.conv1d_weight(r(1, 2, 5), (3, 2, 2), r(1, 3, 4))
nn.CrossMapLRN2d(5, 0.5)(r(1, 3, 2, 2))
weighted(nn.AdaptiveLogSoftmaxWithLoss(8, 9, [3, 6], 2), lib)(r(4, 8), lib.tensor([0, 8, 4, 7]))
weighted(nn.AdaptiveLogSoftmaxWithLoss(8, 9, [3, 6], 2), lib).log_prob(r(4, 8))
weighted(nn.AdaptiveLogSoftmaxWithLoss(8, 9, [3, 6], 2), lib).predict(r(20, 8))
nn.LazyInstanceNorm1d()(r(2, 3, 4)), nn.LazyInstanceNorm2d(1e-2, 0.1, False)(r(1, 3, 2, 2))
nn.utils.fuse_conv_bn_weights(r(3, 2, 2), None, r(3), r(3).exp(), 1e-5, r(3), r(3))
"""  # noqa: E501


@pytest.mark.parametrize("call", CALLS.strip().splitlines())
def test_a_call_agrees_with_pytorch(call, torch):
    def result(lib):
        draws = np.random.default_rng(0)
        scope = {"lib": lib, "nn": lib.nn, "F": lib.nn.functional, "weighted": weighted}
        scope["r"] = lambda *shape: lib.tensor(draws.standard_normal(shape, np.float32))
        return arrays(pytree.tree_leaves(eval(call.replace("nn.utils.fuse", "nn.utils.fusion.fuse"), scope)))

    for found, wanted in zip(result(wb), result(torch), strict=True):
        np.testing.assert_allclose(found, wanted, 1e-4, 1e-5, strict=True)


@pytest.mark.parametrize("name", ["e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu"])
@pytest.mark.parametrize("size", [1, 30_000])
def test_float8_rounds_as_pytorch_does(name, size, torch):
    values = np.tile(np.float32([0, 1.3, -2.7, 460, 470, 1e5, -1e9, np.inf, np.nan, 1e-4, 3, 1.5]), size)

    def result(lib):
        kind = getattr(lib, f"float8_{name}")
        narrow = lib.tensor(values).to(kind)
        limits = [getattr(lib.finfo(kind), key) for key in ("min", "max", "tiny", "bits")]
        return lib.cat([narrow[3:], narrow[:3]]).float().numpy(), narrow[1:2].view(lib.uint8).numpy(), limits

    np.testing.assert_equal(result(wb), result(torch))


def test_float8_compiles_prints_saves_and_never_promotes():
    x = wb.linspace(-500, 500, 64)

    def rounded(x):
        return (x * 2).to(wb.float8_e4m3fn).float() + 1

    assert wb.equal(wb.compile(rounded)(x), rounded(x))
    narrow, file = x[30:32].to(wb.float8_e5m2), io.BytesIO()
    wb.save(narrow, file), file.seek(0)
    assert (
        repr(wb.load(file)) == repr(pickle.loads(pickle.dumps(narrow))) == "tensor([-24.,  -8.], dtype=wb.float8_e5m2)"
    )
    with pytest.raises(RuntimeError, match="never promotes"):
        narrow + x[:2]


def test_pytrees_keep_order_and_paths_as_pytorch_does(torch):
    pair = namedtuple("Pair", "left right")
    tree = {"b": [1, None], "a": pair(2.0, OrderedDict(z=3, y=(4,)))}

    def result(trees):
        keyed, structure = trees.tree_flatten_with_path(tree)
        return (
            [(trees.keystr(path), trees.key_get(tree, path)) for path, _ in keyed],
            list(trees.tree_unflatten(range(5), structure).items()),
            trees.tree_map_only(int, str, tree),
            trees.tree_any_only(float, lambda x: x > 2, tree),
        )

    assert result(pytree) == result(torch.utils._pytree)


def test_a_registered_container_goes_through_transforms():
    class Box(dict): ...

    pytree.register_pytree_node(Box, pytree._dict_flatten, lambda values, keys: Box(zip(keys, values, strict=True)))
    out = wb.vmap(lambda box: Box(total=box["x"].sum()))(Box(x=wb.ones(2, 3)))
    assert type(out) is Box and out["total"].tolist() == [3, 3]


def test_a_lazy_layer_refuses_use_before_its_first_call_and_keeps_its_tensors():
    layer = nn.LazyLinear(2).double()
    weight, twin = layer.weight, copy.deepcopy(layer)
    with pytest.raises(ValueError, match="no shape yet"):
        nn.init.normal_(weight)
    layer(wb.ones(5, dtype=wb.float64))
    assert layer.weight is weight and type(weight) is nn.Parameter and (weight * 2).shape == (2, 5)
    assert type(layer) is nn.Linear and not layer._forward_pre_hooks and twin.has_uninitialized_params()
    twin.load_state_dict(layer.state_dict())
    assert wb.equal(twin.weight, weight)


def test_a_users_lazy_layer():
    class Scale(nn.modules.lazy.LazyModuleMixin, nn.Module):
        def __init__(self):
            super().__init__()
            self.scale = nn.UninitializedParameter()

        def initialize_parameters(self, x):
            if self.has_uninitialized_params():
                self.scale.materialize(x.shape[-1:])
                self.scale.fill_(2)

        def forward(self, x):
            return x * self.scale

    first, second = Scale(), Scale()
    assert first(wb.ones(3)).tolist() == [2, 2, 2]
    second.load_state_dict({"scale": wb.ones(3)})
    assert second(wb.ones(3)).tolist() == [1, 1, 1]


@pytest.mark.filterwarnings("ignore:.*nested")
@pytest.mark.parametrize("padding", [[0, 0, 1, 1], [0, 1, 0, 1]])
@pytest.mark.parametrize("nested", [True, False])
def test_an_encoder_in_inference_gives_pytorchs_values_at_padded_positions(padding, nested, torch):
    def result(lib):
        layer = lib.nn.TransformerEncoderLayer(4, 2, 4, batch_first=True)
        encoder = lib.nn.TransformerEncoder(layer, 1, lib.nn.LayerNorm(4), enable_nested_tensor=nested).eval()
        state = sorted(encoder.state_dict().items())
        encoder.load_state_dict({k: (lib.arange(v.numel()) + i).cos().view(v.shape) for i, (k, v) in enumerate(state)})
        with lib.no_grad():
            return encoder(lib.arange(16.0).sin().view(1, 4, 4), None, lib.tensor([padding]).bool()).numpy()

    np.testing.assert_allclose(result(wb), result(torch), atol=1e-5)


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
@pytest.mark.parametrize("size", [(13, 17), (40, 64), (64, 30)])
def test_bytes_are_resized_to_the_same_bytes_as_in_pytorch(mode, size, torch):
    pixels = np.random.default_rng(0).integers(0, 256, (1, 3, 40, 50), np.uint8)
    found, wanted = (
        lib.nn.functional.interpolate(lib.tensor(pixels), size, mode=mode, antialias=True) for lib in (wb, torch)
    )
    np.testing.assert_array_equal(found.numpy(), wanted.numpy(), strict=True)


def test_a_module_takes_a_memory_format():
    model = nn.Sequential(nn.Conv2d(3, 4, 2), nn.Linear(2, 2)).to(memory_format=wb.channels_last)
    assert model[0].weight.stride() == (12, 1, 6, 3) and model[1].weight.is_contiguous()


def test_sparse_init_and_swapped_tensors():
    assert (nn.init.sparse_(wb.empty(10, 7), 0.25) == 0).sum(0).tolist() == [3] * 7
    first, second = nn.Parameter(wb.ones(2)), wb.zeros(3)
    part = second[:1]
    wb.utils.swap_tensors(first, second)
    assert (type(first), first.tolist(), type(second), second.requires_grad) == (wb.Tensor, [0] * 3, nn.Parameter, True)
    assert part.add_(1).tolist() == [1] and first.tolist() == [1, 0, 0]


def test_a_python_function_can_be_overridden():
    class Tagged(wb.Tensor): ...

    @wb.overrides.wrap_torch_function(lambda x: (x,))
    def fresh(x):
        return wb.ones(1)

    assert type(fresh(wb.ones(1).as_subclass(Tagged))) is Tagged and type(fresh(nn.Parameter())) is wb.Tensor
