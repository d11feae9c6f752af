"""Every row of the operator table gives on the device what it gives on the CPU."""

import dataclasses
import os

import numpy as np
import optree
import pytest

import operator_table as table
import tensor_workbench as wb
from tensor_workbench_kernels.reference import host

TOLERANCE = {"float16": 2e-2, "bfloat16": 5e-2, "float32": 2e-4, "complex64": 2e-4}
TIES_IN_ANY_ORDER = ("topk", "kthvalue", "median", "nanmedian")  # As in PyTorch, devices may choose other indices.
COSTLY = ("kron", "cdist", "diagflat", "cov", "corrcoef", "unbind")  # Their work grows fastest with size.
CASTS = {
    "float64": lambda array: array,
    "float32": lambda array: array.astype(np.float32),
    "float16": lambda array: array.astype(np.float16),
    "int64": lambda array: np.asarray(np.abs(array) * 4 + 1).astype(np.int64),
    "uint8": lambda array: np.asarray(np.abs(array) * 4 + 1).astype(np.uint8),
    "bool": lambda array: array > 0.5,
    "complex128": lambda array: array + 0.3j * np.cos(7 * array.real),
}


def strided(array, device):
    """A tensor with gaps between its elements, and its axes in reverse order in memory."""
    spaced = np.stack([array.T, np.zeros_like(array.T)], -1)
    return wb.tensor(spaced, device=device)[..., 0].permute(tuple(reversed(range(array.ndim))))


def run(row, device, cast, gradients=False):
    inputs = []

    def place(x):
        if not isinstance(x, np.ndarray):
            return x
        if x.dtype.kind not in "fc":
            return strided(x, device)
        inputs.append(
            strided(x if x.dtype.kind == "c" else np.asarray(cast(x)), device).detach().requires_grad_(gradients)
        )
        return inputs[-1]

    (first, *rest), kwargs = optree.tree_map(place, (row.args, row.kwargs))
    out = row.resolve(wb)(row.before(first) if row.before else first, *rest, **kwargs)
    out = row.after(out) if row.after else out
    out = out[0] if row.name in TIES_IN_ANY_ORDER and isinstance(out, tuple) and not gradients else out
    results = list(out) if isinstance(out, (tuple, list)) else [out]
    if tracked := [y for y in results if getattr(y, "requires_grad", False)]:
        weights = [wb.tensor(np.cos(np.arange(y.numel())), device=y.device) for y in tracked]
        total = sum((y.abs().square().flatten() * weight).sum() for y, weight in zip(tracked, weights, strict=True))
        results += [g for g in wb.autograd.grad(total, inputs, allow_unused=True) if g is not None]
    return results


def assert_same(actual, expected, on_device=True):
    for got, want in zip(actual, expected, strict=True):
        if isinstance(want, wb.Tensor):
            assert got.is_cuda or not on_device
            got, want = got.detach().cpu().numpy(), want.numpy(force=True)
        close = TOLERANCE.get(np.asarray(want).dtype.name, 1e-8)
        np.testing.assert_allclose(got, want, close, close, strict=True)


@pytest.mark.parametrize("number", range(len(table.ROWS)), ids=[row.name for row in table.ROWS])
def test_values_and_gradients(number, actions):
    row = table.ROWS[number]
    on_device = any(isinstance(x, np.ndarray) for x in optree.tree_leaves((row.args, row.kwargs)))
    for name in ("float64", *list(CASTS)[1 + number % 2 :: 2]):
        gradients = name == "float64" and row.name not in table.NO_DERIVATIVE
        try:
            expected = run(row, "cpu", CASTS[name], gradients)
        except wb.WorkbenchError:
            assert name != "float64"
            continue
        try:
            assert_same(run(row, "cuda", CASTS[name], gradients), expected, on_device)
        except Exception as error:
            if not (name == "complex128" and isinstance(error, wb.UnsupportedError)):
                error.add_note(f"with {name}")
                raise
    # An operator may read a size or a verdict, but must leave its operands on the device unless only SciPy has it.
    hidden = [data for action, data in actions if action == "transfer" and data.get("hidden")]
    assert all(data["bytes"] <= 16 or data["why"].split()[0] in host.NAMES for data in hidden)


def enlarged(x, times):
    """Longer in its first axis. The copies differ a little, so that none ties with another."""
    if not isinstance(x, np.ndarray) or not x.ndim:
        return x
    return np.concatenate([x * (1 - 0.05 * k / times) if x.dtype.kind in "fc" else x for k in range(times)])


@pytest.mark.parametrize(
    "row", table.ROWS[:: 1 if os.environ.get("TEST_ON_HARDWARE") else 60], ids=lambda row: row.name
)
def test_at_large_sizes(row):
    times = 41 if row.name in COSTLY else 341
    args, kwargs = optree.tree_map(lambda x: enlarged(x, times) if np.shape(x) != (4,) else x, (row.args, row.kwargs))
    row = dataclasses.replace(row, args=args, kwargs=kwargs)
    try:
        expected = run(row, "cpu", CASTS["float64"], True)
    except wb.WorkbenchError:
        pytest.skip("its arguments cannot grow")
    assert_same(run(row, "cuda", CASTS["float64"], True), expected, False)


SPECIAL = np.array([0.0, -0.0, 1, -1, 0.5, -2, 1e-30, 88, -1e4, np.inf, -np.inf, np.nan])
EXTREME = np.array([0, 1, -1, 2, -7, 63, 64, 2**63 - 1, -(2**63) + 1])
INTEGER = "add sub mul pow floor_divide remainder fmod maximum lt bitwise_left_shift bitwise_right_shift"
EDGES = [
    *[(name, (SPECIAL,), {}) for name in f"{table.UNARY} {table.OF_POSITIVE} {table.OF_UNIT}".split()],
    *[(name, (SPECIAL[:, None], SPECIAL), {}) for name in f"{table.BINARY} pow".split()],
    *[(name, (EXTREME[:, None], EXTREME[1:]), {}) for name in INTEGER.split()],
    *[
        (name, (values,), {"dim": -1})
        for name in f"{table.REDUCTIONS} {table.SCANS}".split()
        for values in (np.array(2.0), np.zeros((0, 3)), np.zeros((3, 0)), SPECIAL.reshape(4, 3))
    ],
]


@pytest.mark.parametrize("row", [table.Row(*edge) for edge in EDGES], ids=lambda row: row.name)
def test_empty_extreme_and_not_finite(row):
    try:
        expected = run(row, "cpu", CASTS["float64"])
    except wb.WorkbenchError as error:
        with pytest.raises(type(error)):
            run(row, "cuda", CASTS["float64"])
    else:
        assert_same(run(row, "cuda", CASTS["float64"]), expected)
