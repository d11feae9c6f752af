"""Compiled structured kernels against their NumPy references, and those against plain definitions."""

import itertools

import ml_dtypes
import numpy as np
import pytest

import tensor_workbench as wb
from launching import structured
from tensor_workbench_kernels import cpu, reference
from tensor_workbench_kernels.expr import Program, call, operand
from tensor_workbench_kernels.layout import Layout, with_size
from tensor_workbench_kernels.windows import count_windows

F32 = np.dtype("f4")


def sample(rng, shape, dtype="f4"):
    """Small whole numbers, so that every order of summation agrees, in a random layout."""
    order = rng.permutation(len(shape))
    steps = rng.choice([1, 1, 1, 2, -1], len(shape))
    x = rng.integers(-3, 4, [shape[d] * abs(steps[d]) for d in order]).astype(dtype)
    return x.transpose(np.argsort(order))[(..., *(slice(None, None, step) for step in steps))]


def agree(name, *args):
    got, expected = structured(cpu, name, *args), structured(reference, name, *args)
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    assert not any(np.shares_memory(got, x) for x in args if isinstance(x, np.ndarray))
    np.testing.assert_array_equal(got.astype("c16"), expected.astype("c16"))
    return got


@pytest.mark.parametrize("dtype", ["f4", "f8", "i8", "f2", ml_dtypes.bfloat16, "i1", "?", "c8"])
def test_matmul(dtype):
    rng = np.random.default_rng(0)
    batches = [((), ()), ((3,), ()), ((2, 1), (3,)), ((2, 3), (2, 3)), ((2, 3), ()), ((0,), ())]
    for _ in range(150 if dtype == "f4" else 10):
        m, k, n = rng.choice([0, 1, 1, 2, 7, 16, 33, 70, 300, 400] if dtype == "f4" else [1, 5, 70], 3)
        left, right = batches[rng.integers(len(batches))]
        a, b = sample(rng, (*left, m, k), dtype), sample(rng, (*right, k, n), dtype)
        agree("matmul", a.copy() if rng.random() < 0.3 else a, b)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("m", [1, 2, 3, 13])
def test_few_rows_read_the_weight_where_it_lies(m, dtype):
    rng = np.random.default_rng(m)
    for batch, k, n in (((), 131, 9), ((3,), 128, 203)):
        a, w, bias = (rng.integers(-3, 4, shape).astype(dtype) for shape in ((*batch, m, k), (*batch, n, k), (n,)))
        tail = Program("tail", (a.dtype,) * 2, (operand(0, dtype) + operand(1, dtype),))
        fused = cpu.prepare_matmul(a, w.mT, cpu.Epilogue(tail, [Layout.of(bias), Layout.of(expected := a @ w.mT)]))
        assert "pack" not in fused.source
        np.testing.assert_array_equal(fused.run(a, w.mT, bias), expected + bias)
        np.testing.assert_array_equal(cpu.prepare_matmul(a, w.mT).run(a, w.mT), expected)


@pytest.mark.parametrize(("left", "n"), [((3, 400), 70), ((5, 1), 9), ((9,), 1)])
def test_matmul_epilogue(left, n):
    rng = np.random.default_rng(0)
    a, b, bias, rest = (sample(rng, shape) for shape in ((*left, 300), (300, n), (n,), (*left, n)))
    linear = operand(0, F32) + operand(1, F32)
    program = Program("tail", (F32,) * 3, (call("maximum", linear, 0) + operand(2, F32), linear > 0))
    arrays = [Layout.of(bias), Layout.of(rest), *(Layout.dense(rest.shape, np.dtype(kind)) for kind in "f?")]
    value, mask = cpu.prepare_matmul(a, b, cpu.Epilogue(program, arrays)).run(a, b, bias, rest)
    np.testing.assert_array_equal(value, np.maximum(a @ b + bias, 0) + rest)
    np.testing.assert_array_equal(mask, a @ b + bias > 0)


def indexed(rng, dtype):
    shape = tuple(rng.choice([1, 2, 5, 40], rng.integers(1, 4)))
    axis = -int(rng.integers(1, len(shape) + 1))
    sizes = with_size(tuple(n if rng.random() < 0.6 else 1 for n in shape), axis, rng.choice([0, 1, 9, 50]))
    return sample(rng, shape, dtype), rng.integers(0, shape[axis], sizes), axis


@pytest.mark.parametrize("dtype", ["f4", "?", "c16"])
def test_gather(dtype):
    rng = np.random.default_rng(1)
    for _ in range(60):
        x, index, axis = indexed(rng, dtype)
        np.testing.assert_array_equal(agree("gather", x, index, axis), np.take_along_axis(x, index, axis))
    agree("gather", sample(rng, (1, 5), dtype), rng.integers(0, 5, (4, 3)), -1)


@pytest.mark.parametrize(
    ("mode", "dtype"), [("set", "i8"), ("sum", "f4"), ("sum", "f2"), ("prod", "i8"), ("amax", "f4"), ("amin", "f4")]
)
def test_scatter(mode, dtype):
    rng = np.random.default_rng(2)
    for _ in range(40):
        x, index, axis = indexed(rng, dtype)
        source = sample(rng, with_size(x.shape, axis, index.shape[axis]), dtype)
        if mode.startswith("am"):
            source[source == 3] = np.nan
        agree("scatter", x, index, source[..., :1] if rng.random() < 0.3 else source, axis, mode)
    agree("scatter", sample(rng, (9, 700), dtype), rng.integers(0, 9, (99, 1)), sample(rng, (99, 700), dtype), -2, mode)


@pytest.mark.parametrize("kernels", [cpu, reference])
def test_the_last_write_wins_and_bad_indices_raise(kernels):
    x = np.zeros(3, "i8")
    assert structured(kernels, "scatter", x, np.array([1, 1, 0]), np.array([5, 6, 7]), -1, "set").tolist() == [7, 6, 0]
    for bad in (7, 3, -1):
        with pytest.raises(IndexError, match=f"index {bad} is out of range for an axis of size 3"):
            structured(kernels, "gather", x, np.array([0, bad]), -1)
        with pytest.raises(IndexError, match=f"index {bad} "):
            structured(kernels, "scatter", x, np.array([bad]), x[:1], -1, "sum")


def test_weighted_picks():
    rng = np.random.default_rng(3)
    for rows in (1, 6):
        x, y, weights = sample(rng, (2, rows, 9)), sample(rng, (2, rows, 600)), sample(rng, (2, 4, 600))
        index = rng.integers(-2, 11, (2, 4, 600))
        total = (agree("weigh", y, x, index) * weights).sum()
        for turn in (np.ascontiguousarray, lambda a: a.mT.copy().mT):
            assert (agree("mix", turn(x), weights, index) * y).sum() == total
            assert (agree("unmix", turn(y), weights, index, 9) * x).sum() == total
        agree("mix", x, *(np.broadcast_to(table[0], table.shape) for table in (weights, index)))


@pytest.mark.parametrize("right", [False, True])
def test_search(right):
    rng = np.random.default_rng(3)
    for size in (1, 2, 7, 64):
        rows, values = np.sort(sample(rng, (3, size))), sample(rng, (3, 40)) * 1.5
        values[0, 0] = np.nan
        expected = [
            np.searchsorted(row, own, "right" if right else "left") for row, own in zip(rows, values, strict=True)
        ]
        np.testing.assert_array_equal(agree("search", rows, values, right), expected)
        agree("search", sample(rng, (3, size)), values, right)  # Out of order, it still reads only its rows.


@pytest.mark.parametrize(
    ("shape", "dtype"), [((5, 3, 3), "f4"), ((1, 1), "f8"), ((9, 40, 40), "f4"), ((2, 33, 33), "f8")]
)
def test_lapack_from_native_code(shape, dtype):
    def close(name, *args, unique=lambda x: x):
        got, expected = (unique(structured(backend, name, *args)) for backend in (cpu, reference))
        np.testing.assert_allclose(got, expected, 0, 2e4 * np.finfo(dtype).eps * np.abs(np.nan_to_num(expected)).max())

    rng, n = np.random.default_rng(0), shape[-1]
    a, b = (rng.standard_normal(shape) + 9 * np.diag(np.arange(1, n + 1))).astype(dtype), sample(rng, (n, 2), dtype)
    for kind in ("general", "invertible", "upper", "lower"):
        close("solve", {"upper": np.triu, "lower": np.tril}.get(kind, np.asarray)(a), b, kind)
    for upper in (False, True):
        close("cholesky", a, upper), close("eigh", a, upper, unique=np.abs), close("cholesky_failure", a - 5, upper)
    for x in (a, a[..., n // 3 :], a[..., n // 3 :, :]):
        (
            close("lu", x),
            close("geqrf", x),
            close("qr", x),
            close("svd", x, unique=np.abs),
            close("spectrum", x, "singular"),
        )
    (
        close("ldl", a, False),
        close("spectrum", a, "lower"),
        agree("permutation", rng.integers(1, n + 2, shape[:-1]), n + 1),
    )
    close("solve", a[..., None, :, :], np.stack([b, -b]), "general")
    a[..., 0, :] = 0
    close("solve", a, b, "general")
    for name, *args in [
        ("solve", a, b, "invertible"),
        ("cholesky", a, False),
        ("svd", a + np.nan),
        ("eigh", a + np.inf, True),
    ]:
        with pytest.raises(np.linalg.LinAlgError):
            structured(cpu, name, *args)
    assert np.isnan(structured(cpu, "solve", a + np.nan, b, "invertible")).all()
    for pivot in (0, n + 1, 2**32 + 1):
        with pytest.raises(ValueError, match="each pivot"):
            structured(cpu, "permutation", np.full(n, pivot), n)


def test_scan_and_argsort():
    rng = np.random.default_rng(3)
    for axis in (-1, -2, -3):
        agree("cumsum", sample(rng, (30, 20, 40)), axis)
        agree("cumprod", sample(rng, (3, 20, 4), "i8"), axis)
        x = sample(rng, (30, 20, 300))
        x[rng.random(x.shape) < 0.02] = np.nan
        for name, args in {"running_max": (), "running_min": (), "top": (5, axis != -2), "flip": ()}.items():
            agree(name, x, (axis,) if name == "flip" else axis, *args)
        np.testing.assert_array_equal(cpu.nonzero(x[..., 1:, :]), np.argwhere(x[..., 1:, :]))
    x = np.array([1, np.nan, 1, 2, np.nan], "f2")
    assert structured(cpu, "argsort", x, -1, False).tolist() == [0, 2, 3, 1, 4]
    assert structured(cpu, "argsort", x, -1, True).tolist() == [1, 4, 3, 0, 2]


@pytest.mark.parametrize("dtype", ["f4", "f2", "i8", "i1", "u8"])
@pytest.mark.parametrize("scale", [1, 1 << 60])
def test_long_sorts_are_stable(dtype, scale):
    x = sample(np.random.default_rng(6), (70, 90), dtype)
    if x.dtype.kind == "f":
        x[x == 3], x[x == 2], x[x == -2], x[x == -3] = np.nan, -0.0, -np.nan, -np.inf
    elif x.itemsize == 8:
        x *= x.dtype.type(scale)
    ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
    for axis in (-1, -2):
        np.testing.assert_array_equal(structured(cpu, "argsort", x, axis, False), np.argsort(ranks, axis, stable=True))
        np.testing.assert_array_equal(structured(cpu, "argsort", x, axis, True), np.argsort(-ranks, axis, stable=True))


def windows(rng):
    rank = rng.integers(1, 4)
    bounds = ((7, 12), (1, 4), (1, 4), (0, 3), (1, 3))
    return (tuple(rng.integers(*pair, rank).tolist()) for pair in bounds)


def test_convolution_and_its_transposes():
    rng = np.random.default_rng(4)
    for _ in range(40):
        size, kernel, *window = windows(rng)
        groups, inputs, outputs = int(rng.integers(1, 3)), *rng.choice([1, 3, 10], 2)
        x, w = sample(rng, (2, inputs * groups, *size)), sample(rng, (outputs * groups, inputs, *kernel))
        y = agree("conv", x, w, *window, groups)
        g = sample(rng, y.shape)
        assert (agree("conv_input_grad", g, w, size, *window, groups) * x).sum() == (y * g).sum()
        assert (agree("conv_weight_grad", g, x, kernel, *window, groups) * w).sum() == (y * g).sum()
    x, w, plain = sample(rng, (40, 8, 32, 32)), sample(rng, (4, 8, 3, 3)), ((1, 1), (0, 0), (1, 1), 1)
    y = agree("conv", x, w, *plain)
    assert y[39, 1, 2, 3] == (x[39, :, 2:5, 3:6] * w[1]).sum()
    agree("conv_input_grad", np.sign(y), w, (32, 32), *plain)
    agree("conv_weight_grad", np.sign(y), x, (3, 3), *plain)


def test_pooling():
    rng = np.random.default_rng(5)
    for _ in range(40):
        size, kernel, stride, padding, dilation = windows(rng)
        out = tuple(n + int(rng.integers(2)) for n in count_windows(size, kernel, stride, padding, dilation))
        x = sample(rng, (*[(3,), (9,), (2, 21)][rng.integers(3)], *size))
        y = agree("window_sum", x, kernel, stride, padding, out)
        g = sample(rng, y.shape)
        assert (agree("window_spread", g, kernel, stride, padding, size) * x).sum() == (y * g).sum()
        x[x == 3], x[x == -3] = np.nan, -np.inf
        agree("pool_argmax", x, kernel, stride, padding, dilation, out)
        agree("window_max", x, kernel, stride, padding, dilation, out)
    x = np.array([1, 1, 0, np.nan, -np.inf], "f4")
    assert structured(cpu, "pool_argmax", x, (2,), (2,), (0,), (1,), (3,)).tolist() == [0, 3, 4]


@pytest.mark.parametrize("kernels", [cpu, reference])
def test_copy_is_safe_under_overlap(kernels):
    x = np.arange(90_000, dtype="f4").reshape(300, 300)
    for target, source in ((x, x.T), (x[1:], x[:-1]), (x, x[5]), (x[::-1], x)):
        expected = np.broadcast_to(source, target.shape).copy()
        kernels.copy(target, source)
        np.testing.assert_array_equal(target, expected)


@pytest.mark.parametrize(
    ("mode", "numpy"), {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}.items()
)
def test_padding(mode, numpy):
    strided = sample(np.random.default_rng(7), (3, 9, 80))[..., ::2]
    for x, amounts in itertools.product(
        (strided, strided.copy()), (((2, 0),), ((0, 3), (5, 1)), ((1, 2), (8, 8), (0, 0)))
    ):
        np.testing.assert_array_equal(
            agree("pad", x, amounts, mode, 0), np.pad(x, ((0, 0),) * (3 - len(amounts)) + amounts, numpy)
        )


def test_copies_between_any_two_layouts():
    rng = np.random.default_rng(8)
    for dtype in ("f4", "i8", "c16"):
        for _ in range(25):
            shape = rng.choice([1, 2, 3, 4, 21, 130], 3)
            source, target = sample(rng, shape, dtype), sample(rng, shape, dtype)
            cpu.copy(target, source)
            np.testing.assert_array_equal(target, source)


@pytest.mark.parametrize("shape", [(70, 70), (5, 40, 40)])
def test_large_and_batched_factorisations(shape):
    rng = np.random.default_rng(9)
    a = wb.tensor(rng.standard_normal(shape, "f4") + 20 * np.eye(shape[-1], dtype="f4"))
    square, (q, r), (u, s, vh) = a @ a.mT, wb.linalg.qr(a), wb.linalg.svd(a)
    low, (values, vectors) = wb.linalg.cholesky(square), wb.linalg.eigh(square)
    pairs = [
        (q @ r, a),
        (u * s.unsqueeze(-2) @ vh, a),
        (low @ low.mT, square),
        (a @ wb.linalg.solve(a, square), square),
    ]
    pairs += [
        (vectors * values.unsqueeze(-2) @ vectors.mT, square),
        (wb.linalg.svdvals(a), s),
        (wb.linalg.eigvalsh(square), values),
    ]
    for got, expected in pairs:
        wb.testing.assert_close(got, expected, rtol=1e-4, atol=1e-2)
    a[(-1,) * (a.ndim - 1)] = 0
    with pytest.raises(wb.linalg.LinAlgError, match=r"at \[4\]" if shape[2:] else "singular"):
        wb.linalg.solve(a, a)
