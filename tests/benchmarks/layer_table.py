"""Rows for the sweep that the operator table lacks: the layers, and operators at the shapes that models give them."""

from dataclasses import dataclass

import numpy as np

from operator_table import Row


@dataclass
class Layer(Row):
    make: object = None

    def resolve(self, lib):
        return self.make(lib)


def layers(scale, seed):
    """What makes each row. A `scale` of 0 is small, and otherwise it multiplies the batch."""
    rng, rows = np.random.default_rng(seed), []

    def size(small, large):
        return int(large * rng.choice([0.75, 1, 1.25])) if scale else small

    batch, channels, side, width, length = 4 * scale or 2, size(8, 64), size(8, 32), size(16, 256), size(6, 64)
    image, tokens, classes = (batch, channels, side, side), (4 * batch, length, width), (16 * batch, 4 * width)

    def array(spec):
        """A tuple is the shape of normal values, and a list is a bound and the shape of integers below it."""
        if type(spec) is list:
            return np.random.default_rng(seed).integers(0, spec[0], spec[1:])
        return np.random.default_rng(seed).standard_normal(spec, np.float32)

    def add(name, make, *specs):
        rows.append(lambda: Layer(name, tuple(map(array, specs)), {}, make=make))

    def function(text, *specs):
        """`text` is an expression of x, y and z."""
        add(text, lambda t: eval(f"lambda x, y=0, z=0: {text}", {"t": t, "F": t.nn.functional}), *specs)

    def module(text, *specs):
        add(text, lambda t: eval(text, {**vars(t.nn), "C": channels, "D": width}), *specs)

    for name in [
        "relu",
        "gelu",
        "silu",
        "elu",
        "selu",
        "leaky_relu",
        "softplus",
        "mish",
        "hardswish",
        "hardsigmoid",
        "hardtanh",
        "logsigmoid",
        "glu",
    ]:
        function(f"F.{name}(x)", tokens)
    for text in ("dropout(x, 0.1)", "normalize(x, dim=-1)", "log_softmax(x, -1)", "rms_norm(x, x.shape[-1:])"):
        function(f"F.{text}", tokens)
    for text in (
        "to(t.bfloat16)",
        "half()",
        "sort()",
        "topk(5)",
        "argsort()",
        "transpose(1, 2).contiguous()",
        "sum(0)",
    ):
        function(f"x.{text}", tokens)
    for text in ("t.fft.rfft(x)", "t.fft.irfft(t.fft.rfft(x).square())", "(x > 1).nonzero()", "x[x > 0]", "x.unique()"):
        function(text, tokens)
    for name in ("mse_loss", "l1_loss", "smooth_l1_loss", "binary_cross_entropy_with_logits", "cosine_similarity"):
        function(f"F.{name}(x, y)", classes, classes)
    function("F.cross_entropy(x, y)", classes, [classes[1], classes[0]])
    function("F.cross_entropy(x, y)", image, [channels, batch, side, side])
    function("F.embedding(y, x)", (16 * width, width), [16 * width, *tokens[:2]])
    function("F.one_hot(x, 100)", [100, *tokens[:2]])
    for mode in ("constant", "reflect", "replicate", "circular"):
        function(f"F.pad(x, (2, 2, 2, 2), '{mode}')", image)
    for mode in ("nearest", "bilinear", "bicubic"):
        function(f"F.interpolate(x, scale_factor=2, mode='{mode}')", image)
    for text in ("max_pool2d(x, 2)", "max_pool2d(x, 3, 2, 1)", "avg_pool2d(x, 2)", "avg_pool2d(x, 3, 1, 1)"):
        function(f"F.{text}", image)
    for text in ("adaptive_avg_pool2d(x, 1)", "adaptive_avg_pool2d(x, 7)", "pixel_shuffle(x, 2)", "unfold(x, 3)"):
        function(f"F.{text}", image)
    function("F.grid_sample(x, y * 0.5, align_corners=False)", image, (batch, side, side, 2))
    heads = (batch, 4, 4 * length, size(4, 64))
    function("F.scaled_dot_product_attention(x, y, z)", heads, heads, heads)
    function("F.scaled_dot_product_attention(x, y, z, is_causal=True)", heads, heads, heads)
    function("F.scaled_dot_product_attention(x, y, z)", (*heads[:2], 1, heads[3]), heads, heads)
    for text in (
        "Conv2d(C, C, 3, padding=1)",
        "Conv2d(C, 2 * C, 1)",
        "Conv2d(C, C, 3, 2, 1)",
        "ConvTranspose2d(C, C, 4, 2, 1)",
    ):
        module(text, image)
    for text in ("Conv2d(C, C, 3, padding=1, groups=C)", "Conv2d(C, C, 3, padding=1, groups=4)", "PReLU(C)"):
        module(text, image)
    for text in ("BatchNorm2d(C)", "BatchNorm2d(C).eval()", "GroupNorm(4, C)", "InstanceNorm2d(C)"):
        module(text, image)
    module("Conv2d(3, C, 7, 2, 3)", (batch, 3, 4 * side, 4 * side))
    module("Conv1d(C, C, 5)", (batch, channels, side * side))
    module("Conv3d(8, 8, 3)", (batch, 8, 8, side, side))
    for text in ("Linear(D, D)", "LayerNorm(D)", "TransformerEncoderLayer(D, 4, 2 * D, 0.0, batch_first=True)"):
        module(text, tokens)
    for name in ("LSTM", "GRU", "RNN"):
        module(f"{name}(D, D, batch_first=True)", tokens)
    return rows
