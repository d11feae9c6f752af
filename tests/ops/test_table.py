"""Every row of the operator table: its value, its derivatives, its batching, its shapes and its in-place form."""

import warnings

import numpy as np
import pytest

import operator_table as table
import tensor_workbench as wb
from operator_table import bind, over, strided
from support import require
from tensor_workbench._dispatch.operator import operators

STEP = 1e-6
TOLERANCE = {"float16": 2e-2, "float32": 2e-4, "complex64": 2e-4}
NOT_SMOOTH = {"float", "half"}  # Rounding to a narrower dtype spoils a finite difference.
# We refuse these, but for matrix_exp, where PyTorch gives NaN, and the trapezoids, whose sums it lets wrap.
DIFFERENT = {
    "float16": {"complex", "view_as_complex", "nextafter", "matrix_exp", "linalg.matrix_exp"},
    "complex128": {"logaddexp", "logcumsumexp"},
    "uint8": {"trapezoid", "cumulative_trapezoid"},
}


@pytest.fixture(autouse=True)
def numpy_kernels():
    mode = wb.get_jit_mode()
    wb.set_jit_mode("never")
    yield
    wb.set_jit_mode(mode)


def run(row, lib, cast=lambda array: array):
    function, arrays = bind(row, lib)
    return function(*[strided(lib, cast(array)) for array in arrays])


def as_array(x):
    return x.detach().numpy(force=True) if hasattr(x, "detach") else np.asarray(x)


def assert_same(actual, expected, tolerance=1e-9):
    for got, want in zip(map(as_array, actual), map(as_array, expected), strict=True):
        close = TOLERANCE.get(want.dtype.name, tolerance)
        np.testing.assert_allclose(got, want, close, close, strict=True)


def as_complex(array):
    return array + 0.3j * np.cos(7 * array.real)


def converter(name):
    if name == "complex128":
        return as_complex
    if name == "bool":
        return lambda array: array > 0.5
    return lambda array: np.asarray(array if "float" in name else np.abs(array) * 4 + 1).astype(name)


def accepted_by_pytorch(row, torch, cast):
    try:
        with warnings.catch_warnings(action="ignore"):
            return run(row, torch, cast)
    except (RuntimeError, TypeError, ValueError, IndexError):
        return None


@over(table.ROWS)
def test_values_are_pytorchs(row):
    torch = require("torch")
    with warnings.catch_warnings(action="ignore"):
        assert_same(run(row, wb), run(row, torch))
    for name in ("float32", "float16", "complex128", "int64", "uint8", "bool"):
        expected = accepted_by_pytorch(row, torch, converter(name))
        if expected is not None and row.name not in DIFFERENT.get(name, ()):
            # Integers tie, and which of equal values is chosen is not specified.
            count = 1 if row.name in ("topk", "kthvalue", "median", "nanmedian", "mode") else None
            try:
                assert_same(run(row, wb, converter(name))[:count], expected[:count])
            except Exception as error:
                error.add_note(f"with {name}")
                raise


SPECIAL = np.array([0.0, -0.0, 1, -1, 0.5, -2, 1e-30, 88, -1e4, np.inf, -np.inf, np.nan])
EXTREME = np.array([0, 1, -1, 2, -7, 63, 64, 2**63 - 1, -(2**63) + 1])
ONE_OPERAND = f"{table.UNARY} {table.OF_POSITIVE} {table.OF_UNIT} acosh".split()
TWO_OPERANDS = f"{table.BINARY} pow xlogy".split()


@pytest.mark.parametrize("name", ONE_OPERAND + TWO_OPERANDS)
def test_infinities_and_nans_are_pytorchs(name):
    torch = require("torch")
    row = table.Row(name, (SPECIAL,) if name in ONE_OPERAND else (SPECIAL[:, None], SPECIAL), {})
    assert_same(run(row, wb), run(row, torch))


@pytest.mark.parametrize(
    "name",
    [
        "add",
        "sub",
        "mul",
        "floor_divide",
        "remainder",
        "fmod",
        "maximum",
        "fmin",
        "lt",
        "bitwise_left_shift",
        "bitwise_right_shift",
    ],
)
def test_integer_extremes_are_pytorchs(name):
    row = table.Row(name, (EXTREME[:, None], EXTREME[1:]), {})
    for got, want in zip(run(row, wb), run(row, require("torch")), strict=True):
        assert got.tolist() == want.tolist()


@pytest.mark.parametrize("name", f"{table.REDUCTIONS} {table.SCANS}".split())
@pytest.mark.parametrize(
    "values",
    [
        np.array(2.0),
        np.zeros((0, 3)),
        np.zeros((3, 0)),
        np.array([[1, np.nan, 2], [-np.inf, -np.inf, 0], [np.inf, 1, 3]]),
    ],
    ids=["0-d", "no rows", "empty rows", "not finite"],
)
def test_reductions_at_the_edges_are_pytorchs(name, values):
    row = table.Row(name, (values,), {"dim": -1})
    expected = accepted_by_pytorch(row, require("torch"), lambda array: array)
    if expected is None:
        with pytest.raises(wb.WorkbenchError):
            run(row, wb)
    else:
        # Ties may give any index, and PyTorch's joint pass makes NaN of an infinite mean.
        count = 1 if name in ("median", "nanmedian", "mode", "var_mean", "std_mean") else None
        assert_same(run(row, wb)[:count], expected[:count])


def direction(x, seed):
    values = np.asarray(np.random.default_rng(seed).standard_normal(tuple(x.shape)))
    return wb.tensor(as_complex(values) if x.is_complex() else values)


def pairing(tensors, seed):
    """The inner product with a fixed random direction."""
    return sum((x * direction(x, seed + i).conj()).real.sum() for i, x in enumerate(tensors))


def slopes(function, inputs, seed):
    """Central differences along a fixed random direction."""
    ahead, behind = (
        function(*[(x.detach() + step * direction(x, seed + i)).requires_grad_() for i, x in enumerate(inputs)])
        for step in (STEP, -STEP)
    )
    return [(a.detach() - b.detach()) / (2 * STEP) for a, b in zip(ahead, behind, strict=True)]


def gradient_of(function, seed):
    def gradient(*inputs):
        total = pairing(function(*inputs), seed) + 0 * pairing(inputs, 0)
        return list(wb.autograd.grad(total, inputs, create_graph=True))

    return gradient


def is_inexact(x):
    return isinstance(x, wb.Tensor) and (x.is_floating_point() or x.is_complex())


def check_derivatives(row, cast):
    whole, arrays = bind(row, wb)

    def function(*inputs):
        return list(filter(is_inexact, whole(*inputs)))

    inputs = [strided(wb, cast(array)).requires_grad_() for array in arrays]
    for order in (1, 2):
        expected, gradient = slopes(function, inputs, order), gradient_of(function, 10 * order)
        actual = pairing(gradient(*inputs), order).item()
        assert actual == pytest.approx(float(pairing(expected, 10 * order)), rel=1e-5, abs=1e-5), f"order {order}"
        if order == 1:
            tangents = tuple(direction(x, order + i) for i, x in enumerate(inputs))
            assert_same(wb.func.jvp(function, tuple(x.detach() for x in inputs), tangents)[1], expected, 1e-5)
        function = gradient


WITH_INPUTS = [row for row in table.ROWS if bind(row, wb)[1]]


@over([row for row in WITH_INPUTS if row.name not in NOT_SMOOTH | table.NO_DERIVATIVE])
def test_derivatives_match_finite_differences(row):
    if not any(map(is_inexact, run(row, wb))):
        assert not any(getattr(y, "requires_grad", False) for y in run(row, wb))
        return
    check_derivatives(row, lambda array: array)
    try:
        run(row, wb, as_complex)
    except wb.DTypeError:
        return
    check_derivatives(row, as_complex)


@over([row for row in WITH_INPUTS if row.name not in table.DATA_DEPENDENT])
def test_vmap_matches_a_loop(row):
    function, arrays = bind(row, wb)
    for batched in {(True,) * len(arrays), (False,) * (len(arrays) - 1) + (True,)}:
        calls = [[wb.tensor(x * scale**flag) for x, flag in zip(arrays, batched, strict=True)] for scale in (1, 0.9)]
        inputs = [wb.stack(xs, -1) if flag else xs[0] for *xs, flag in zip(*calls, batched, strict=True)]
        actual = wb.vmap(function, tuple(-1 if flag else None for flag in batched))(*inputs)
        assert_same(actual, [wb.stack(ys) for ys in zip(*[function(*call) for call in calls], strict=True)])


@over([row for row in table.ROWS if row.name not in table.DATA_DEPENDENT])
def test_meta_tensors_get_the_shapes(row):
    function, arrays = bind(row, wb, lambda lib, array: strided(lib, array).to("meta"))
    actual = function(*[strided(wb, array).to("meta") for array in arrays])
    assert [(y.shape, y.dtype) for y in actual] == [(y.shape, y.dtype) for y in run(row, wb)]


@over([row for row in table.ROWS if hasattr(wb.Tensor, f"{row.name}_") and isinstance(row.args[0], np.ndarray)])
def test_in_place_forms_match(row):
    def in_place(target, *args, **kwargs):
        target = target.clone()
        assert getattr(target, f"{row.name}_")(*args, **kwargs) is target
        return target

    if row.name.startswith("igamma"):  # Their first operand has no derivative.
        row = table.Row(row.name, (row.args[0] * 1.0, row.args[0]), {}, before=wb.detach)
    (function, arrays), pure = bind(row, wb, operator=in_place), bind(row, wb)[0]
    inputs = [strided(wb, array).requires_grad_() for array in arrays]
    (actual,), (expected,) = function(*inputs), pure(*inputs)
    assert_same([actual], [expected.to(actual.dtype)])
    if expected.requires_grad:
        assert_same(gradient_of(function, 0)(*inputs), gradient_of(pure, 0)(*inputs))


@over(table.ROWS[::5])
def test_generated_kernels_agree_with_numpy(row):
    expected = run(row, wb, converter("float32"))
    wb.set_jit_mode("always")
    assert_same(run(row, wb, converter("float32")), expected)


@over([row for row in WITH_INPUTS[2::7] if row.name not in table.DATA_DEPENDENT])
def test_compiled_rows_agree_with_eager(row):
    function, arrays = bind(row, wb)
    compiled = wb.compile(function)
    for scale in (0.9, 1):
        inputs = [wb.tensor(x * scale) for x in arrays]
        assert_same(compiled(*inputs), function(*inputs))


def test_every_operator_has_a_row():
    elsewhere = ("nn", "random", "sampling", "convert", "memory", "creation")
    missing = {
        name
        for name, op in operators.items()
        if op.is_composite
        and op.public
        and "::" not in name
        and (module := op.call.__wrapped__.__module__).startswith("tensor_workbench._ops.")
        and module.split(".")[2] not in elsewhere
        and not name.endswith(("_", "_lowrank"))
    }
    assert missing - {row.name for row in table.ROWS} == set()
