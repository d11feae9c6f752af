"""Each scalar function and cast of the generated kernels against NumPy's, on special and ordinary values."""

import itertools

import ml_dtypes
import numpy as np
import pytest

import launching
from tensor_workbench_kernels import cpu, numpy_target, rewrite
from tensor_workbench_kernels.cpu import functions
from tensor_workbench_kernels.expr import REDUCTIONS, Program, call, operand

INTEGERS = ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"]
DTYPES = [np.dtype(x) for x in ("?", *INTEGERS, "f2", ml_dtypes.bfloat16, "f4", "f8")]
LOGIC = ["add", "mul", "maximum", "minimum", "eq", "ne", "lt", "le"]
ARITHMETIC = [*LOGIC, "sub", "floor_divide", "remainder", "fmod"]
BITS = ["bitwise_and", "bitwise_or", "bitwise_xor"]
EXACT = ["abs", "neg", "sign", "floor", "ceil", "trunc", "conj", "real", "imag"]
# The most units in the last place that each may differ from the rounded double-precision result.
ROUNDED = {"exp": 2, "exp2": 1, "expm1": 3, "log": 2, "log2": 3, "log10": 2, "log1p": 3, "tanh": 4, "erf": 4}
ROUNDED |= {"sin": 3, "cos": 3, "erfinv": 8, "erfc": 600, "lgamma": 600}  # SciPy's last two are the less accurate.
ROUNDED |= dict.fromkeys(["tan", "sinh", "cosh", "asin", "acos", "atan", "asinh", "acosh", "atanh"], 3)


def specials(dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        small = np.array([0, 1, -1, 2, -2, 3, 7, -7, 8, 16, 31, 32, 63, 64, 65, 100]).astype(dtype)
        return np.concatenate([small, np.array([low, low + 1, high, high - 1], dtype)])
    info = ml_dtypes.finfo(dtype)
    sizes = [0, 0.1, 0.5, 1, 1.5, 2, 2.5, 3, 7, 88.5, 100, 1e4, np.inf, np.nan, info.max, info.smallest_subnormal]
    sizes = np.array(sizes, "f8").astype(dtype)
    return np.concatenate([sizes, -sizes])


def both(names, *arrays):
    args = [operand(i, x.dtype) for i, x in enumerate(arrays)]
    program = Program("test", tuple(x.dtype for x in arrays), tuple(call(name, *args) for name in names))
    results = (target.run(program, arrays, arrays[0].shape) for target in (launching, numpy_target))
    return zip(names, *results, strict=True)


def pairs(dtype):
    return [grid.ravel() for grid in np.meshgrid(specials(dtype), specials(dtype))]


def assert_same(got, expected, name, zeros=True):
    assert got.dtype == expected.dtype, name
    if got.dtype.kind not in "biu":
        with np.errstate(invalid="ignore"):
            got, expected = got.astype("f8"), expected.astype("f8")
        if zeros:
            np.testing.assert_array_equal(np.signbit(got[got == 0]), np.signbit(expected[got == 0]), name)
    np.testing.assert_array_equal(got, expected, name)


def assert_within(got, expected, ulps, name):
    plain = np.isfinite(expected) & (expected != 0) & (abs(expected) < np.finfo(got.dtype).max)
    assert_same(got[~plain], expected[~plain], name, zeros=name != "erfinv")  # SciPy drops the sign of -0.
    error = abs(got[plain] - expected[plain]) / np.spacing(abs(expected[plain]))
    assert error.max() <= ulps, f"{name} gave {got[plain][error.argmax()]} for {expected[plain][error.argmax()]}"


def test_every_function_is_generated():
    assert set(functions.FUNCTIONS) | set(rewrite._INTEGER) >= set(numpy_target.FUNCTIONS) - REDUCTIONS - {"complex"}
    assert not cpu.supports(Program("complex", (np.dtype("c8"),), (call("abs", operand(0, "c8")),)))


@pytest.mark.parametrize("dtype", [np.dtype(x) for x in ("?", *INTEGERS, "f4", "f8")], ids=str)
def test_exact_functions(dtype):
    binary, unary = {
        "b": ([*LOGIC, *BITS], ["abs", "bitwise_not"]),
        "f": ([*ARITHMETIC, "div", "copysign", "nextafter"], [*EXACT, "round", "signbit", "sqrt"]),
    }.get(dtype.kind, ([*ARITHMETIC, *BITS, "pow", "shift_left", "shift_right"], [*EXACT, "bitwise_not"]))
    for name, got, expected in itertools.chain(both(binary, *pairs(dtype)), both(unary, specials(dtype))):
        assert_same(got, expected, name, zeros=name not in ("maximum", "minimum"))


@pytest.mark.parametrize("dtype", [np.dtype("f4"), np.dtype("f8")], ids=str)
def test_rounded_functions(dtype):
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    anywhere = 2 ** rng.uniform(info.minexp, info.maxexp - 1, 20_000) * rng.choice([-1, 1], 20_000)
    spans = [rng.uniform(-limit, limit, 20_000) for limit in (1, 5, 110, 750, 1e6)]
    x = np.concatenate([specials(dtype), anywhere, *spans, 1 - 10.0 ** -np.arange(17)]).astype(dtype)
    for name, got, _ in both(list(ROUNDED), x):
        with np.errstate(all="ignore"):
            expected = numpy_target.FUNCTIONS[name](x.astype("f8")).astype(dtype)
        keep = np.ones(x.shape, bool)
        if name in ("erfc", "lgamma"):  # SciPy flushes erfc early, and loses digits near the roots of lgamma.
            keep = ~np.isfinite(x) | (abs(expected) > 0.01) & (abs(x) > info.tiny) & (abs(x) < 1e30)
        assert_within(got[keep], expected[keep], ROUNDED[name], name)
    a, b = (np.concatenate([grid, rng.uniform(0, 20, 5000)]).astype(dtype) for grid in pairs(dtype))
    for name, got, expected in both(["pow", "atan2", "hypot"], a, b):
        assert_within(got, expected, 4, name)


@pytest.mark.parametrize("source", DTYPES, ids=str)
def test_casts(source):
    x = specials(source)
    if source.itemsize == 2:
        x = np.arange(65536, dtype="u2").view(source)
    elif source.kind == "f":
        ties = np.arange(0x7C00, dtype="u2").view("f2").astype(source)
        ties = (ties[1:] + ties[:-1]) / 2
        x = np.concatenate(
            [x, ties, np.nextafter(ties, 0), -np.nextafter(ties, np.inf), np.array([65520, 3e9], source)]
        )
    program = Program("casts", (source,), tuple(operand(0, source).to(dtype) for dtype in DTYPES))
    results = (target.run(program, [x], x.shape) for target in (launching, numpy_target))
    for dtype, got, expected in zip(DTYPES, *results, strict=True):
        keep = np.ones(x.shape, bool)
        if dtype.kind in "iu" and source.kind not in "biu":  # Out of range, each platform has its own answer.
            with np.errstate(invalid="ignore"):
                keep = (x.astype("f8") >= np.iinfo(dtype).min) & (x.astype("f8") < np.iinfo(dtype).max)
        assert_same(got[keep], expected[keep], f"to {dtype}")
