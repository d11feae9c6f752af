"""Each convolution kernel against the direct sum, in each layout and with an epilogue."""

import numpy as np
import pytest

import tensor_workbench as wb
from launching import structured
from support import require
from tensor_workbench import _primitives as P
from tensor_workbench import nn
from tensor_workbench_kernels import cpu, reference
from tensor_workbench_kernels.expr import Program, call, operand
from tensor_workbench_kernels.layout import Layout

F32 = np.dtype("f4")
PLAIN = ((1, 1), (1, 1), (1, 1), 1)
# The bound in the manual: the error is at most this share of the sum of |x| |w| over the largest window in the patch.
WINOGRAD_ERROR = 1e-5


def image(rng, shape, channels_last):
    x = rng.integers(-3, 4, shape).astype(F32)
    return np.moveaxis(np.moveaxis(x, 1, -1).copy(), -1, 1) if channels_last else x


def three_ways(backend, x, w, g, window):
    calls = [("conv", x, w), ("conv_input_grad", g, w, x.shape[2:]), ("conv_weight_grad", g, x, w.shape[2:])]
    return [structured(backend, *args, *window) for args in calls]


def case(rng, kind):
    rank = 2 if kind == "winograd" else int(rng.integers(1, 3))
    size, kernel, *window = (
        tuple(rng.integers(*pair, rank).tolist()) for pair in ((9, 23), (1, 5), (1, 4), (0, 4), (1, 3))
    )
    groups, inputs, outputs = int(rng.integers(1, 3)), *rng.choice([3, 16, 40, 70], 2).tolist()
    if kind == "depthwise":
        groups, inputs, outputs = int(rng.choice([8, 11, 16, 37])), 1, 1
    elif kind == "narrow":
        size, window[0] = (*size[:-1], int(rng.choice([9, 31, 300]))), tuple(rng.choice([1, 2], rank).tolist())
        inputs, outputs = rng.choice([1, 3, 6], 2).tolist()
    elif kind == "winograd":
        kernel, window, groups = (3, 3), [(1, 1), window[1], (1, 1)], 1
        inputs, outputs = rng.choice([12, 16, 20, 32, 48, 70, 80], 2).tolist()
        size = size if min(inputs, outputs) >= 32 else (size[0] + 20, size[1] + 20)
    x = image(rng, (3, inputs * groups, *size), rng.random() < 0.7)
    w, window = image(rng, (outputs * groups, inputs, *kernel), rng.random() < 0.2), (*window, groups)
    return x, w, image(rng, structured(reference, "conv", x, w, *window).shape, rng.random() < 0.7), window


@pytest.mark.parametrize("kind", ["direct", "narrow", "depthwise", "winograd"])
def test_a_convolution_and_its_gradients(kind):
    rng = np.random.default_rng(0)
    for _ in range(8):
        x, w, g, window = case(rng, kind)
        for got, expected in zip(*(three_ways(each, x, w, g, window) for each in (cpu, reference)), strict=True):
            np.testing.assert_allclose(got, expected, 0, 0.02 * (kind == "winograd"))


@pytest.mark.parametrize("kind", ["direct", "narrow", "depthwise", "winograd"])
def test_epilogues(kind):
    rng, linear = np.random.default_rng(1), operand(0, F32) * operand(1, F32)
    program = Program("tail", (F32,) * 3, (call("maximum", linear + operand(2, F32), 0), linear > 0.5))
    for _ in range(3):
        x, w, g, window = case(rng, kind)
        for name, args in {"conv": (x, w, *window), "conv_input_grad": (g, w, x.shape[2:], *window)}.items():
            y, signature = structured(reference, name, *args), [*map(Layout.of, args[:2]), *args[2:]]
            scale, rest = image(rng, y.shape[:2] + (1,) * (y.ndim - 2), False), image(rng, y.shape, rng.random() < 0.8)
            out = Layout.of(rest)
            epilogue = cpu.Epilogue(program, [Layout.of(scale), out, out, out.packed(np.dtype(bool))])
            assert cpu.takes_epilogue(name, out, *signature)
            value, mask = cpu.prepare_with_epilogue(name, out, signature, epilogue).run(*args[:2], scale, rest)
            np.testing.assert_allclose(value, np.maximum(y * scale + rest, 0), 0, 0.02 * (kind == "winograd"))
            np.testing.assert_array_equal(mask, y * scale > 0.5)


def winograd_operands(rng):
    x, w, g = (rng.standard_normal(shape, F32) for shape in ((2, 64, 16, 16), (64, 64, 3, 3), (2, 64, 16, 16)))
    signature = (Layout.of(x), Layout.of(w), *PLAIN)
    assert "Winograd" in cpu.kernels["conv"](*P.conv._operator.layouts(*signature), *signature).source
    return x, w, g


@pytest.mark.parametrize("shape", [lambda x: x, np.abs, lambda x: x**5, lambda x: x * (x > 2.5)])
def test_winograds_error_is_within_the_stated_bound(shape):
    x, w, g = map(shape, winograd_operands(np.random.default_rng(2)))
    exact = three_ways(reference, *(y.astype("f8") for y in (x, w, g)), PLAIN)
    sizes = three_ways(reference, *map(np.abs, (x, w, g)), PLAIN)
    for got, expected, size in zip(three_ways(cpu, x, w, g, PLAIN), exact, sizes, strict=True):
        assert np.abs(got - expected).max() <= WINOGRAD_ERROR * size.max()


@pytest.mark.parametrize("value", [np.nan, np.inf, 3e38])
@pytest.mark.parametrize("which", range(3))
def test_what_is_not_finite_lands_where_the_direct_sum_puts_it(which, value):
    operands = [y / 8 for y in winograd_operands(np.random.default_rng(3))]
    operands[which][1, 5, 2, 1] = value
    direct = three_ways(cpu, *(y.astype("f8") for y in operands), PLAIN)
    for got, expected in zip(three_ways(cpu, *operands, PLAIN), direct, strict=True):
        for test in (np.isnan, np.isposinf, np.isneginf):
            np.testing.assert_array_equal(test(got), test(expected))


@pytest.mark.parametrize("kind", ["direct", "narrow", "depthwise"])
def test_padding_adds_no_nan_to_those_of_the_reference(kind):
    rng = np.random.default_rng(0)
    for _ in range(8):
        *operands, window = case(rng, kind)
        operands[rng.integers(3)].flat[0] = np.inf
        for got, expected in zip(*(three_ways(each, *operands, window) for each in (cpu, reference)), strict=True):
            np.testing.assert_array_equal(got, expected)


def test_switching_mkldnn_off_asks_for_the_direct_sum():
    x, w, _ = (wb.tensor(y) for y in winograd_operands(np.random.default_rng(5)))
    x[:, :, :, 6:], compiled = 0, wb.compile(nn.functional.conv2d)
    for convolve in [nn.functional.conv2d, compiled] * 3:
        assert convolve(x, w)[..., 6:].any()
        with wb.backends.mkldnn.flags(enabled=False):
            assert not convolve(x, w)[..., 6:].any()


def test_double_precision_takes_the_direct_sum():
    operands = [y.astype("f8") for y in winograd_operands(np.random.default_rng(4))]
    for got, expected in zip(*(three_ways(each, *operands, PLAIN) for each in (cpu, reference)), strict=True):
        np.testing.assert_allclose(got, expected, 0, 1e-12)


def kernels_of(function, *args):
    with wb.trace() as t:
        result = function(*args)
    return result, [event.data.get("operators") for event in t.events if event.kind == "kernel"]


def test_a_compiled_network_fuses_its_layers_and_sees_every_write_to_its_weights():
    wb.manual_seed(0)
    layers = [nn.Conv2d(3, 32, 3, 2), nn.BatchNorm2d(32), nn.ReLU(), nn.Conv2d(32, 32, 3, padding=1), nn.Hardswish()]
    layers += [nn.MaxPool2d(2), nn.Conv2d(32, 32, 5, padding=2, groups=32), nn.ConvTranspose2d(32, 16, 2, 2)]
    model, x = nn.Sequential(*layers).eval().requires_grad_(False), wb.randn(4, 3, 41, 41)
    compiled, shared = wb.compile(model), [p.numpy() for p in model.parameters()]
    for _ in range(3):
        got, expected = compiled(x), model(x)
        assert got.stride() == expected.stride()
        wb.testing.assert_close(got, expected, rtol=1e-4, atol=1e-4)
        for weight in shared:
            weight *= -1.1
    assert ["conv", "add", "rescale", "relu"] in kernels_of(compiled, x)[1]


def test_channels_last_is_kept_as_pytorch_keeps_it():
    def strides(library):
        F, w = library.nn.functional, library.ones(4, 4, 3, 3)
        x = library.ones(2, 6, 6, 4).permute(0, 3, 1, 2)
        results = [F.conv2d(x, w), F.conv2d(x.contiguous(), w), F.conv_transpose2d(x, w), F.max_pool2d(x, 2)]
        results += [F.avg_pool2d(x, 2), F.batch_norm(x, None, None, training=True), F.conv1d(x[..., 0], w[..., 0])]
        return [y.stride() for y in results]

    assert strides(wb) == strides(require("torch"))


@pytest.mark.parametrize(("channels", "stride"), [(4, 1), (32, 1), (16, 2)])
def test_a_weights_nan_lands_where_pytorch_puts_it_in_a_fused_transposed_convolution(channels, stride):
    def work(library, wrap):
        x, w = library.ones(8, channels, 16, 16), library.ones(channels, channels, 3, 3)
        w[0, 0, 0, 0] = float("nan")
        layer = wrap(lambda x, w: library.nn.functional.conv_transpose2d(x, w, w[1, :, 0, 0], stride, 1).relu())
        return layer(x, w).numpy()

    np.testing.assert_array_equal(work(wb, wb.compile), work(require("torch"), lambda f: f))
