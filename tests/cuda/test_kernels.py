"""Each way of sharing work between threads, at the sizes and alignments that choose it, against the CPU."""

import math
import os
import random

import numpy as np
import pytest

import tensor_workbench as wb
from tensor_workbench_kernels import expr as E
from tensor_workbench_kernels import numpy_target
from tensor_workbench_kernels.cuda import array, launch

F = wb.nn.functional
TOLERANCE = {wb.float64: 1e-10, wb.float32: 2e-5, wb.float16: 4e-3, wb.bfloat16: 3e-2, wb.complex64: 2e-5}


def numbers(*shape, dtype=wb.float32, seed=0):
    values = wb.tensor(np.random.default_rng(seed).standard_normal(shape))
    return (values if dtype.is_floating_point or dtype.is_complex else (values * 3).long()).to(dtype)


def assert_same(function, *inputs):
    """Errors are measured against the largest result, since sums cancel."""
    expected, actual = function(*inputs), function(*[x.cuda() for x in inputs])
    for got, want in zip(actual, expected, strict=True):
        assert got.is_cuda
        scale = TOLERANCE.get(want.dtype, 0) and TOLERANCE[want.dtype] * want.abs().nan_to_num(0, 0).max().item()
        wb.testing.assert_close(got.cpu(), want, rtol=0, atol=scale, equal_nan=True)


@pytest.mark.parametrize("dtype", [wb.float32, wb.float16, wb.bfloat16, wb.int8, wb.float64], ids=str)
def test_pointwise_tails_offsets_and_broadcasts(dtype, large):
    def work(x, row):
        flat = x.flatten()
        slices = [flat, flat[:-1], flat[1:-7], flat[8:], flat[::3], x.T, x[:, 8:], x[:, 1:9]]
        return [*(part * 2 + 1 for part in slices), x + row, x + x[:, :1], x.T[:24] + row[:24, None], x > row]

    assert_same(work, numbers(20_011 if large else 37, 64, dtype=dtype), numbers(64, dtype=dtype, seed=1))


def test_results_keep_their_operands_order_in_memory():
    x = numbers(2, 3, 4, 5)
    assert (x.cuda().permute(3, 0, 1, 2) * 2).stride() == (1, 60, 20, 5)
    y = x.to(memory_format=wb.channels_last)
    assert y.cuda().stride() == y.cuda().cpu().stride() == y.stride() and wb.equal(y.cuda().cpu(), x)


# A thread, part of a warp, a warp and a block for each row; rows in registers and in a loop; rows that are split.
LENGTHS = [1, 7, 24, 33, 128, 516, 1024, 1025, 4096, 9000, 17_001, 70_000]


@pytest.mark.parametrize("length", LENGTHS)
def test_rows(length, large):
    def work(x, weight):
        rows = [x.sum(-1), x.amax(-1), x.argmin(-1), x.var(-1, correction=0), x.softmax(-1), (x > 2).any(-1)]
        return [*rows, F.layer_norm(x, (length,), weight, weight), x.cumsum(-1)]

    assert_same(work, numbers(67 if large else 3, length), numbers(length, seed=1))


@pytest.mark.parametrize("shape", [(5, 40), (100, 32), (300, 33), (2, 150, 36), (2100, 3)], ids=str)
def test_columns_and_several_axes(shape, large):
    def work(x):
        return [x.sum(-2), x.argmax(-2), x.log_softmax(-2), x.std(-2), x.mT.amin((0, -1)), x.mean(), x.cumsum(-2)]

    assert_same(work, numbers(shape[0] * (129 if large else 1), *shape[1:]))


@pytest.mark.parametrize("special", [np.nan, np.inf, -np.inf, 9.0])
def test_the_first_extreme_of_a_split_row_wins(special, large):
    x = numbers((1 << 22) + 3 if large else 40_003)
    x[[30_000, 20_000, -1]] = special
    assert_same(lambda x: [x.argmax(), x.argmin(), x.max(), x.min(), wb.full_like(x, special).argmax()], x)


def test_a_long_sum_stays_accurate(large):
    count = 1 << (26 if large else 18)
    assert wb.full((count,), 0.1, device="cuda").sum().item() == pytest.approx(count * 0.1, rel=2e-6)


def test_offsets_beyond_32_bits(driver):
    if driver.emulated or wb.cuda.mem_get_info()[0] < 6 << 30:
        pytest.skip("it needs 6 GB free on a GPU")
    x = wb.zeros((1 << 32) + 8, dtype=wb.uint8, device="cuda")
    x[-3] = 7
    assert x.add_(1).argmax().item() == len(x) - 3 and x[-4:].tolist() == [1, 8, 1, 1]


@pytest.mark.parametrize("dtype", [*TOLERANCE, wb.int32], ids=str)
def test_products_of_every_layout(dtype, large):
    def work(a, b):
        m, v, n = a[0, 0], b[0, 0, :, 0], b.shape[-1]
        plain = [a @ b, b.mT @ a.mT, a @ b[0, 0], m @ b, a[:, :1] @ b[:1], a.transpose(0, 1) @ b.transpose(0, 1)]
        sliced = [a[..., 1:] @ b[..., 1:, :], a[..., ::2, :] @ b[..., ::2], a[..., :1] @ b[..., :1, :], m @ v, v @ v]
        return [*plain, *sliced, a[..., :1, :] @ b, m @ v[:, None].expand(-1, n), a[..., :0] @ b[..., :0, :] + 1]

    m, k, n = (129, 200, 72) if large else (5, 4, 6)
    assert_same(work, numbers(2, 3, m, k, dtype=dtype), numbers(2, 3, k, n, dtype=dtype, seed=1))


def test_convolution_pooling_and_attention_with_their_gradients(large):
    def work(x, w):
        x, w = x.detach().requires_grad_(), w.detach().requires_grad_()
        y = F.conv2d(x, w, stride=(1, 2), padding=1, dilation=(2, 1), groups=2)
        outputs = [y, F.max_pool2d(x, 3, 2, 1, ceil_mode=True), F.avg_pool2d(x, 3, 2, 1), F.conv_transpose2d(y, w)]
        outputs.append(F.scaled_dot_product_attention(x, x.flip(-1), x * 0.5, is_causal=True))
        return [*outputs, *wb.autograd.grad(sum(out.square().mean() for out in outputs), (x, w))]

    shape = (8, 4, 65, 48) if large else (2, 4, 9, 8)
    assert_same(work, numbers(*shape, dtype=wb.float64), numbers(6, 2, 3, 3, dtype=wb.float64, seed=1))


@pytest.mark.parametrize("dtype", [wb.float32, wb.float64, wb.int64, wb.int8], ids=str)
def test_many_threads_scatter_to_few_places(dtype, large):
    def work(x, index):
        into = wb.ones(7, 3, dtype=dtype, device=x.device)
        combined = [into.scatter_reduce(0, index, x, mode) for mode in ("sum", "amax", "amin")]
        return [*combined, into.scatter_reduce(0, index, x.sign() + (x == 0), "prod"), into.scatter(0, index, x)]

    count = 5000 if large else 300
    assert_same(work, numbers(count, 3, dtype=dtype), numbers(count, 3, dtype=wb.int64, seed=1) % 7)


@pytest.mark.parametrize("bad", [4, -5, 1 << 40])
def test_an_index_out_of_range_raises_and_changes_nothing(bad):
    x, index = wb.arange(4.0, device="cuda"), wb.tensor([0, bad], device="cuda")
    for attempt in (lambda: x[index], lambda: x.gather(0, index), lambda: x.index_add_(0, index, x[:2].clone())):
        with pytest.raises(IndexError, match=str(bad)):
            attempt()
    assert x.tolist() == [0, 1, 2, 3]


def test_random_draws_are_those_of_the_cpu(large):
    def draws(device):
        wb.manual_seed(3)
        size = (1 << 20 if large else 1001,)
        exact = [
            wb.rand(size, device=device),
            wb.randint(-5, 1000, size, device=device),
            wb.randperm(99, device=device),
        ]
        return [*exact, F.dropout(wb.ones(size, device=device)), wb.randn(size, device=device)]

    (*exact, normal), (*expected, expected_normal) = draws("cuda"), draws("cpu")
    assert all(x.is_cuda and wb.equal(x.cpu(), y) for x, y in zip(exact, expected, strict=True))
    wb.testing.assert_close(normal.cpu(), expected_normal)


@pytest.mark.parametrize("dtype", [wb.float16, wb.bfloat16], ids=str)
def test_half_precision_rounds_as_the_cpu_does_and_sums_in_float32(dtype):
    x = wb.cat([numbers(4000) * 10.0 ** (numbers(4000, seed=1) * 4), wb.tensor([np.nan, np.inf, -0.0, 3.4e38])])
    wb.testing.assert_close(x.cuda().to(dtype).float().cpu(), x.to(dtype).float(), rtol=0, atol=0, equal_nan=True)
    assert wb.ones(4096, dtype=dtype, device="cuda").sum().item() == 4096


def random_launch(rng):
    """A program with any mix of reductions, and operands with any broadcasts, order of axes, gaps and alignment."""
    sizes = [1, 2, 3, 4, 8, 8, 16, 33, 40, 128, 520, 4100, 17_000]
    while math.prod(shape := tuple(rng.choice(sizes) for _ in range(rng.randint(1, 4)))) > 70_000:
        pass
    axes = tuple(axis for axis in range(-len(shape), 0) if rng.random() < 0.5)
    dtype, hosts, devices = np.dtype(rng.choice(["f4", "f8", "i1", "i8"])), [], []
    for seed in range(3):
        own = [n if rng.random() < 0.7 or not seed else 1 for n in shape]
        order = rng.sample(range(len(own)), len(own)) if rng.random() < 0.25 else list(range(len(own)))
        start, gap = rng.choice([0, 0, 0, 0, 1, 4]), rng.choice([0, 0, 0, 0, 1, 4])
        stored = [own[axis] for axis in order]
        memory = np.random.default_rng(seed).integers(-2, 3, (*stored[:-1], start + stored[-1] + gap)).astype(dtype)
        hosts.append(memory[..., start : start + stored[-1]].transpose(np.argsort(order)))
        devices.append(array.upload(memory).narrow(-1, start, stored[-1]).transpose(np.argsort(order)))
    a, b, c = (E.operand(i, dtype) for i in range(3))
    outputs = [a * b + c, (a + b).to(np.int64) + E.position()]
    if axes:
        total = E.call("sum", a * b)
        outputs += [
            total,
            a - total,
            E.call("argmax", a + c),
            E.call("amin", a * c + E.call("amax", b)),
            E.call("sum", c),
        ]
    outputs = rng.sample(outputs, rng.randint(1, len(outputs)))
    return E.Program("random", (dtype,) * 3, tuple(outputs)), hosts, devices, shape, axes


def test_random_launches_agree_with_numpy():
    for seed in range(int(os.environ.get("TEST_LAUNCHES", 120))):
        program, hosts, devices, shape, axes = random_launch(random.Random(seed))
        expected = numpy_target.run(program, [np.broadcast_to(x, shape) for x in hosts], shape, axes)
        for got, want in zip(launch.run(program, devices, shape, axes), expected, strict=True):
            np.testing.assert_array_equal(array.download(got), want, f"seed {seed}", strict=True)


def test_deterministic_sums_take_turns_and_give_the_same_values(actions):
    import tensor_workbench as wb

    def sums(device):
        image = wb.arange(50.0, device=device).view(1, 2, 5, 5).requires_grad_()
        wb.nn.functional.avg_pool2d(image, 3, 1, 1).square().sum().backward()
        rows = wb.tensor([1, 0, 1, 1], device=device)
        return image.grad.cpu(), wb.zeros(2, 3, device=device).index_add(0, rows, image.detach()[0, 0, :4, :3]).cpu()

    sums("cuda")
    racing = len(actions)
    wb.use_deterministic_algorithms(True)
    try:
        wb.testing.assert_close(sums("cuda"), sums("cpu"))
    finally:
        wb.use_deterministic_algorithms(False)
    assert len(actions) - racing >= racing + (9 - 1) + (4 - 1)
