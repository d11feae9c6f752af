"""Random indices, read and written, against NumPy and PyTorch."""

import numpy as np
import pytest

import tensor_workbench as wb
from support import require


def random_index(rng, shape, integers):
    """NumPy and PyTorch differ on where an integer beside an index array puts the result's axes."""
    entries, axis, length = [], 0, rng.integers(1, 4)
    while axis < len(shape) and rng.random() < 0.9:
        size, kind = shape[axis], rng.choice(["slice", "none", "ellipsis", "mask", "array", "list", "int"])
        if kind == "none":
            entries.append(None)
            continue
        if kind == "ellipsis" and not any(entry is ... for entry in entries):
            entries.append(...)
            entries += [slice(None)] * rng.integers(0, len(shape) - axis)
            break
        if kind == "mask":
            width = rng.integers(1, min(2, len(shape) - axis) + 1)
            mask = np.zeros(shape[axis : axis + width], bool)
            mask.flat[rng.permutation(mask.size)[:length]] = True
            entries.append(mask)
            axis += width - 1
        elif kind in ("array", "list"):
            places = rng.permutation(size)[:length] - size * rng.integers(0, 2)
            entries.append(places.tolist() if kind == "list" else places.reshape(1, -1))
        elif kind == "int" and integers:
            entries.append(int(rng.integers(-size, size)))
        else:
            entries.append(slice(*[rng.choice([None, *range(-5, 6)]) for _ in "ab"], rng.choice([None, 1, 2, 3])))
        axis += 1
    return tuple(entries)


def cases(integers):
    rng = np.random.default_rng(integers)
    for _ in range(400):
        values = rng.standard_normal(rng.integers(3, 5, rng.integers(1, 5))).T
        yield values, random_index(rng, values.shape, integers), rng


def in_library(lib, index):
    return tuple(lib.tensor(entry) if isinstance(entry, np.ndarray) else entry for entry in index)


def test_reading_and_writing_match_numpy():
    for values, index, rng in cases(integers=False):
        x = wb.from_numpy(values.copy(order="K"))
        picked = x[in_library(wb, index)]
        np.testing.assert_array_equal(picked, values[index], strict=True, err_msg=str(index))
        assert np.shares_memory(picked.numpy(), x.numpy()) == np.shares_memory(values[index], values)
        new = rng.standard_normal(values[index].shape[rng.integers(0, 3) :])
        values[index] = x[index] = new
        np.testing.assert_array_equal(x, values, err_msg=str(index))


def test_gradients_through_reads_and_writes_match_pytorch():
    def results(lib, values, index):
        x, scale = lib.tensor(values, requires_grad=True), lib.tensor(2.0, dtype=lib.float64, requires_grad=True)
        y, index = x * 1, in_library(lib, index)
        y[index] = x[index].sin() * scale
        y.square().sum().backward()
        return [x[index].detach(), y.detach(), x.grad, scale.grad]

    torch = require("torch")
    for values, index, _ in cases(integers=True):
        for got, want in zip(results(wb, values, index), results(torch, values, index), strict=True):
            np.testing.assert_allclose(got.numpy(), want.numpy(), strict=True, err_msg=str(index))


@pytest.mark.parametrize("index", [3, -4, (0, 0, 0), [3], np.array([-4]), np.array([True]), 1.0, "a", (0, [2**62])])
def test_a_bad_index_raises_and_changes_nothing(index):
    x = wb.zeros(3, 2)
    with pytest.raises(IndexError):
        x[index]
    with pytest.raises(IndexError):
        x[index] = 1
    assert not x.any()


def test_overlapping_writes_read_the_old_values():
    x = wb.arange(5)
    x[1:] = x[:-1]
    x[1:] += x[:-1]
    assert x.tolist() == [0, 0, 1, 3, 5]


def test_unfold_is_a_view():
    x = wb.zeros(5)
    x.unfold(0, 2, 3)[1] = 1
    assert x.tolist() == [0, 0, 0, 1, 1]
