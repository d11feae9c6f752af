"""Every row of the operator table, at sizes that change: planned it gives the same bits, and followed the same values.

CI takes a sample of the rows. `ALL_ROWS=1 pytest tests/compiler/test_operator_plans.py` takes them all.
"""

import contextlib
import dataclasses
import os
import warnings

import numpy as np
import optree
import pytest

import operator_table as table
import tensor_workbench as wb
from compiler.tiers import followed, unplanned

SIZES = [
    {},
    {},
    {3: 5},
    {3: 6, 4: 7},
    {3: 9, 4: 5},
    {3: 7, 4: 8},
    {3: 11, 4: 6},
    {3: 8, 4: 12},
    {3: 1},
    {3: 10, 4: 9},
    {},
]


def sample(step):
    return table.over(table.ROWS[:: 1 if os.environ.get("ALL_ROWS") else step])


def resized(row, sizes):
    def resize(x):
        if not isinstance(x, np.ndarray):
            return x
        for axis, size in enumerate(x.shape):
            x = x.take(np.arange(sizes.get(size, size)) % max(size, 1), axis)
        return x

    args, kwargs = optree.tree_map(resize, (row.args, row.kwargs))
    return dataclasses.replace(row, args=args, kwargs=kwargs)


def outcome(row, call=lambda function, *args: function(*args)):
    """The results and the gradients, or the type of the error."""
    function, arrays = table.bind(row, wb, lambda lib, array: lib.tensor(array))
    inputs = [wb.tensor(array).requires_grad_(row.name not in table.NO_DERIVATIVE) for array in arrays]
    wb.manual_seed(0)
    try:
        with warnings.catch_warnings(action="ignore"):
            results = [x if isinstance(x, wb.Tensor) else wb.tensor(x) for x in call(function, *inputs)]
        tracked = [x for x in results if x.requires_grad]
        weights = [wb.linspace(-1, 2, x.numel()).to(x.dtype).view(x.shape) for x in tracked]
        grads = wb.autograd.grad(tracked, inputs, weights, materialize_grads=True) if tracked and inputs else ()
    except Exception as error:
        return type(error)
    return [*results, *grads]


def assert_alike(found, expected, tolerance):
    if isinstance(expected, type) or isinstance(found, type):
        assert found is expected
        return
    for got, want in zip(found, expected, strict=True):
        assert (got.dtype, got.shape, got.requires_grad) == (want.dtype, want.shape, want.requires_grad)
        assert got.is_contiguous() == want.is_contiguous()
        a, b = (x.detach().numpy(force=True) for x in (got, want))
        if tolerance and a.dtype.kind in "fc":
            slack = max(tolerance, 100 * np.finfo(a.dtype).eps)
            np.testing.assert_allclose(a, b, slack, slack * np.abs(b[np.isfinite(b)]).max(initial=1))
        else:
            np.testing.assert_array_equal(a, b)


@contextlib.contextmanager
def jit_mode(mode):
    before = wb.get_jit_mode()
    wb.set_jit_mode(mode)
    yield
    wb.set_jit_mode(before)


@sample(5)
def test_a_plan_gives_the_very_bits_of_its_operator(row):
    with jit_mode("never" if len(row.name) % 7 else "auto"):
        for variant in [resized(row, sizes) for sizes in SIZES * 2]:
            with unplanned():
                expected = outcome(variant)
            assert_alike(outcome(variant), expected, 0)


@sample(29)
def test_a_followed_operator_gives_the_eager_result(row):
    call = followed(lambda function, *args: function(*args))
    for variant in [resized(row, sizes) for sizes in SIZES[1:7]]:
        assert_alike(outcome(variant, call), outcome(variant), 1e-7)


@pytest.mark.parametrize("dtype", [wb.float32, wb.float64, wb.int64])
def test_arithmetic_has_the_same_bits_on_numpy_and_in_a_kernel(dtype):
    x, y = ((wb.randn(5, 33) * scale).to(dtype) for scale in (1e3, 7))
    if dtype.is_floating_point:
        x[0, :6] = y[0, 3:9] = wb.tensor([0.0, -0.0, np.inf, -np.inf, 1e-42, 3e38])

    def results():
        made = [x + y, x - 3, x * y[0], -x, x / 3, x / y, x.abs().sqrt(), wb.addcmul(x, y, y), x.where(x < y, y)]
        return [each.nan_to_num(7).numpy().tobytes() for each in made]

    with unplanned():
        expected = results()
    assert all(results() == expected for _ in range(8))
