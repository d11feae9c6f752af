"""Each layer against PyTorch's: the same state dict, outputs, gradients and updated statistics."""
# ruff: noqa: SIM905

import numpy as np
import pytest

import tensor_workbench as wb
from support import require

torch = require("torch")
X2, X3, X4, X5 = (5, 4), (3, 4, 6), (2, 4, 7, 6), (2, 4, 3, 4, 5)
LABELS = np.array([1, 0, 3, 3, 2])
CHANCES = np.linspace(0.05, 0.95, 20).reshape(X2)
SIGNS = np.array([1.0, -1, 1, -1, -1])
FUTURE = np.triu(np.ones((4, 4), bool), 1)
PADDING = np.array([[False] * 4, [False, False, True, True], [False, False, False, True]])
SMALL = "6, 2, dim_feedforward=8, dropout=0.0"

# A constructor call, then the arguments of a call. A tuple is the shape of a random tensor.
CASES = [
    *[(f"{name}()", X2) for name in "ReLU ReLU6 SELU SiLU Mish GELU ELU GLU Sigmoid Tanh LogSigmoid Softsign".split()],
    *[(f"{name}()", X2) for name in "Hardsigmoid Hardswish Hardtanh Hardshrink Softshrink Tanhshrink PReLU".split()],
    *[(text, X3) for text in ("LeakyReLU(0.2)", "CELU(0.5)", "Softplus(2.0, 1.0)", "Threshold(0.1, 3.0)", "PReLU(4)")],
    *[(text, X3) for text in ("Softmax(1)", "LogSoftmax(-1)", "Softmin(0)", "Identity(3)", "Flatten()")],
    *[(text, X3) for text in ("Linear(6, 2)", "Linear(6, 2, bias=False)", "Unflatten(2, (2, 3))")],
    ("Bilinear(4, 3, 2)", X2, (5, 3)),
    ("Embedding(4, 3, padding_idx=-1)", LABELS),
    ("Conv1d(4, 2, 4, padding='same')", X3),
    ("Conv1d(4, 2, 3, padding=2, padding_mode='circular')", (4, 6)),
    ("Conv2d(4, 6, (3, 2), 2, 1, groups=2)", X4),
    ("Conv2d(4, 2, 3, padding='same', dilation=2, padding_mode='reflect', bias=False)", X4),
    ("Conv3d(4, 2, 2)", X5),
    ("ConvTranspose1d(4, 2, 3, dilation=3, output_padding=2)", X3),
    ("ConvTranspose2d(4, 6, 3, 2, 1, 1, groups=2)", X4),
    ("ConvTranspose2d(4, 1, 3, 2)", X4, [16, 13]),
    ("ConvTranspose3d(4, 2, 2, 2)", X5),
    *[(f"{name}1d({size})", X3) for name, size in [("MaxPool", 2), ("AvgPool", "3, 2, 1"), ("AdaptiveAvgPool", 4)]],
    ("MaxPool2d(3, 2, 1, return_indices=True, ceil_mode=True)", X4),
    ("AvgPool2d(3, 2, 1, ceil_mode=True, count_include_pad=False)", X4),
    *[(text, X4) for text in ("AdaptiveAvgPool2d(1)", "AdaptiveAvgPool2d((3, None))", "AdaptiveMaxPool2d(4, True)")],
    *[(text, X5) for text in ("MaxPool3d(2)", "AvgPool3d(2)", "AdaptiveAvgPool3d(2)")],
    *[(text, X4) for text in ("ZeroPad2d(1)", "ConstantPad1d((2, -1), 3.0)", "ReflectionPad2d((1, 2, 3, 0))")],
    *[(text, X4) for text in ("ReplicationPad2d(2)", "PixelShuffle(2)", "Unfold(2, 2, 1, 2)", "Upsample((9, 4))")],
    *[(f"Upsample(scale_factor=1.7, mode='{mode}')", X4) for mode in ("bilinear", "bicubic", "nearest-exact", "area")],
    ("Upsample(9, mode='linear', align_corners=True)", X3),
    ("LocalResponseNorm(2, 0.5)", X4),
    ("PixelUnshuffle(2)", (1, 4, 6)),
    ("BatchNorm1d(4)", X2),
    ("BatchNorm1d(4, momentum=None, affine=False)", X3),
    ("BatchNorm2d(4)", X4),
    ("BatchNorm3d(4, track_running_stats=False)", X5),
    ("InstanceNorm1d(4)", (4, 6)),
    ("InstanceNorm2d(4, affine=True, track_running_stats=True)", X4),
    *[(text, X3) for text in ("GroupNorm(2, 4)", "LayerNorm((4, 6))", "LayerNorm(6, bias=False)", "RMSNorm(6)")],
    *[(text, X2, X2) for text in ("L1Loss()", "MSELoss(reduction='sum')", "SmoothL1Loss(beta=0.5)", "HuberLoss()")],
    *[(text, X2, X2) for text in ("CosineSimilarity()", "PairwiseDistance(1.0)")],
    ("MSELoss(size_average=False)", X2, X2),
    ("KLDivLoss(reduction='batchmean')", X2, CHANCES),
    ("BCELoss(lib.arange(4.0))", CHANCES[::-1], CHANCES),
    ("BCEWithLogitsLoss(pos_weight=lib.arange(4.0))", X2, CHANCES),
    ("NLLLoss(ignore_index=3)", X2, LABELS),
    ("CrossEntropyLoss(lib.arange(4.0), ignore_index=2, label_smoothing=0.1)", X2, LABELS),
    ("CrossEntropyLoss(label_smoothing=0.2)", X2, CHANCES),
    ("MarginRankingLoss(0.5)", (5,), (5,), SIGNS),
    ("CosineEmbeddingLoss(-0.5)", X2, X2, SIGNS),
    ("TripletMarginLoss(swap=True)", X2, X2, X2),
    *[(text, X2, CHANCES) for text in ("MultiLabelSoftMarginLoss()", "PoissonNLLLoss(full=True)")],
    ("HingeEmbeddingLoss()", (5,), SIGNS),
    ("MultiMarginLoss(2, weight=lib.arange(4.0))", X2, LABELS),
    ("GaussianNLLLoss(full=True, eps=0.2)", X2, X2, CHANCES),
    ("EmbeddingBag(4, 3, padding_idx=0)", LABELS, np.array([0, 2, 2])),
    ("EmbeddingBag(4, 3, mode='max')", np.array([[0, 1], [3, 2]])),
    *[(text, X4) for text in ("Softmax2d()", "CircularPad2d(2)", "ChannelShuffle(2)", "UpsamplingBilinear2d(9)")],
    *[(text, X5) for text in ("AdaptiveMaxPool3d(2)", "ReplicationPad3d(1)")],
    ("Fold((2, 1), 2, padding=1)", X3),
    ("MaxUnpool1d(2)", (1, 5), np.array([[1, 2, 4, 7, 9]])),
    ("RReLU(0.3, 0.3)", X2),
    ("utils.weight_norm(lib.nn.Conv1d(4, 2, 3))", X3),
    ("utils.parametrizations.weight_norm(lib.nn.Linear(6, 2), dim=None)", X3),
    ("utils.spectral_norm(lib.nn.ConvTranspose1d(4, 2, 3), n_power_iterations=50)", X3),
    ("utils.parametrizations.spectral_norm(lib.nn.Linear(6, 2), n_power_iterations=50)", X3),
    ("RNN(6, 3, 2, 'relu', bias=False)", X3, (2, 4, 3)),
    ("GRU(6, 3, 2, batch_first=True, bidirectional=True)", X3, (4, 3, 3)),
    ("GRU(4, 3)", X2, (1, 3)),
    ("LSTM(6, 3, 2, bidirectional=True, proj_size=2)", X3),
    *[(text, X2) for text in ("RNNCell(4, 3)", "LSTMCell(4, 3)")],
    ("GRUCell(4, 3)", (4,), (3,)),
    ("MultiheadAttention(6, 2, batch_first=True)", X3, X3, X3, PADDING, True, FUTURE, False),
    (
        "MultiheadAttention(6, 3, add_bias_kv=True, add_zero_attn=True, kdim=2, vdim=5)",
        (2, 3, 6),
        (4, 3, 2),
        (4, 3, 5),
        PADDING,
    ),
    ("MultiheadAttention(4, 2, bias=False)", X2, X2, X2, None, True, (2, 5, 5)),
    (f"TransformerEncoderLayer({SMALL}, activation='gelu', batch_first=True, norm_first=True)", X3, FUTURE, PADDING),
    (f"TransformerDecoderLayer({SMALL})", (4, 3, 6), (2, 3, 6), FUTURE),
    (f"Transformer({SMALL}, num_encoder_layers=2, num_decoder_layers=1)", (2, 3, 6), (4, 3, 6), None, FUTURE),
]


def build(lib, text):
    return eval(f"lib.nn.{text}", {"lib": lib})


def arrays(value):
    if isinstance(value, dict):
        return {key: arrays(item) for key, item in value.items()}
    return [arrays(item) for item in value] if isinstance(value, list | tuple) else value.detach().numpy().copy()


def flat(value):
    return [leaf for item in value for leaf in flat(item)] if isinstance(value, tuple) else [value]


def exercise(lib, layer, arguments):
    rng = np.random.default_rng(0)
    values = [rng.standard_normal(x) if isinstance(x, tuple) else x for x in arguments]
    values = [lib.tensor(x.copy(), requires_grad=x.dtype == float) if isinstance(x, np.ndarray) else x for x in values]
    outputs = flat(layer(*values))
    sum((y * lib.tensor(rng.standard_normal(tuple(y.shape)))).sum() for y in outputs).backward()
    inputs = [x for x, given in zip(values, arguments, strict=True) if isinstance(given, tuple) or x is values[0]]
    grads = [x.grad for x in (*inputs, *layer.parameters()) if x.requires_grad]
    return arrays([outputs, grads, flat(layer.eval()(*values)), layer.state_dict()])


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0])
def test_layer_agrees_with_pytorch(case):
    text, *arguments = case
    torch.manual_seed(0)
    ours, theirs = build(wb, text).double(), build(torch, text).double()
    for parameter in theirs.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    ours.load_state_dict({key: wb.tensor(value) for key, value in arrays(theirs.state_dict()).items()})
    wb.testing.assert_close(exercise(wb, ours, arguments), exercise(torch, theirs, arguments))


@pytest.mark.parametrize(
    "text",
    [
        "Linear(400, 900)",
        "Conv2d(16, 900, 3, groups=2)",
        "ConvTranspose1d(8, 900, 5)",
        "Embedding(100, 100)",
        "LSTM(20, 200)",
        "MultiheadAttention(900, 2, add_bias_kv=True)",
        "BatchNorm2d(3)",
    ],
)
def test_initial_weights_have_pytorchs_distribution(text):
    wb.manual_seed(0)
    torch.manual_seed(0)
    ours, theirs = (arrays(build(lib, text).state_dict()) for lib in (wb, torch))
    for key, expected in theirs.items():
        assert ours[key].std() == pytest.approx(expected.std(), rel=0.1), key
        assert ours[key].mean() == pytest.approx(expected.mean(), abs=0.2 * expected.std().item()), key


@pytest.mark.parametrize("enforce_sorted", [True, False])
def test_packed_sequences_stop_at_their_ends(enforce_sorted):
    theirs, ours = (lib.nn.LSTM(2, 3, 2, bidirectional=True) for lib in (torch, wb))
    ours.load_state_dict({key: wb.tensor(value) for key, value in arrays(theirs.state_dict()).items()})
    rng = np.random.default_rng(0)
    rows = [rng.standard_normal((n, 2), np.float32) for n in ([4, 2, 2, 1] if enforce_sorted else [2, 4, 1, 3])]
    initial = rng.standard_normal((2, 4, 4, 3), np.float32)

    def run(lib, layer):
        packed = lib.nn.utils.rnn.pack_sequence([lib.tensor(row) for row in rows], enforce_sorted)
        output, state = layer(packed, tuple(lib.tensor(initial)))
        return arrays([lib.nn.utils.rnn.pad_packed_sequence(output, True, -1.0, 5), state])

    wb.testing.assert_close(run(wb, ours), run(torch, theirs))


@pytest.mark.parametrize(("length", "keys", "causal"), [(300, 300, True), (290, 140, True), (2050, 9, False)])
def test_long_attention_goes_in_blocks_with_the_same_result(length, keys, causal):
    rng = np.random.default_rng(0)
    arrays = [rng.standard_normal((2, count, 4)) for count in (length, keys, keys)]
    arrays += [] if causal else [rng.standard_normal((length, keys))]

    def attend(lib):
        inputs = [lib.tensor(array, requires_grad=True) for array in arrays]
        out = lib.nn.functional.scaled_dot_product_attention(*inputs, is_causal=causal)
        return [x.detach().numpy() for x in (out, *lib.autograd.grad(out.sin().sum(), inputs))]

    for ours, theirs in zip(attend(wb), attend(torch), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-11)
