"""Promotion, printing, copying, pickling and sharing memory."""

import copy
import itertools
import pickle
from pathlib import Path

import numpy as np
import pytest

import tensor_workbench as wb
from support import require

DTYPES = [
    "bool",
    "uint8",
    "int8",
    "int16",
    "int32",
    "int64",
    "float16",
    "bfloat16",
    "float32",
    "float64",
    "complex64",
    "complex128",
]


def test_promotion_is_pytorchs():
    def promoted(lib):
        operands = [lib.ones(shape, dtype=getattr(lib, name)) for name in DTYPES for shape in ((), (1,))]
        pairs = itertools.product(operands, [*operands, True, 2, 2.5, 1j])
        return [str(lib.result_type(a, b)).partition(".")[2] for a, b in pairs]

    assert promoted(wb) == [name.replace("complex32", "complex64") for name in promoted(require("torch"))]


@pytest.mark.parametrize(
    "make",
    [
        lambda t: t.tensor([1.0, -2.5, float("nan")]),
        lambda t: t.tensor([[1, 20], [-3, 4]], dtype=t.int16),
        lambda t: t.tensor([1e-6, 1e3], dtype=t.float64),
        lambda t: t.tensor([True, False]),
        lambda t: t.arange(2000.0).view(2, 1000),
        lambda t: t.arange(40),
        lambda t: t.zeros(0, 3),
        lambda t: t.ones((), requires_grad=True),
        lambda t: t.ones(2, 3, device="meta"),
    ],
)
def test_tensors_print_as_in_pytorch(make):
    assert repr(make(wb)).split() == repr(make(require("torch"))).replace("torch.", "wb.").split()


@pytest.mark.parametrize("name", DTYPES)
@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x, 5))])
def test_duplicates_are_equal_and_independent(name, duplicate):
    x = wb.arange(6).view(2, 3).to(getattr(wb, name)).T
    x.note = ["kept"]
    y = duplicate(x)
    assert y.dtype is x.dtype and y.equal(x) and y.note == x.note
    y.zero_()
    assert x.any()


def test_the_first_pickle_format_still_loads():
    x, half = pickle.loads((Path(__file__).parent / "fixtures" / "version-1.pickle").read_bytes())
    assert (x.tolist(), x.dtype, x.requires_grad, x.note) == ([[1, 2], [3, 4]], wb.float32, True, "kept")
    assert (half.tolist(), half.dtype) == ([0.5], wb.bfloat16)


def test_numpy_and_dlpack_share_memory():
    array = np.zeros((2, 3), np.float32)
    x = wb.from_dlpack(array.T)
    x[2] = 1
    np.from_dlpack(x)[0] = 2
    wb.from_numpy(array)[:, 1] = 3
    assert array.tolist() == x.T.numpy().tolist() == [[2, 3, 1]] * 2
    with pytest.raises(RuntimeError, match="detach"):
        x.requires_grad_().numpy()


def test_pytorch_shares_memory_through_dlpack():
    x = wb.zeros(3)
    wb.from_dlpack(require("torch").from_dlpack(x).add_(1)).mul_(2)
    assert x.tolist() == [2, 2, 2]


def test_trace_and_diff_take_tensors_or_traces():
    with wb.trace() as recorded:
        assert wb.trace(wb.eye(3)) == 3 and wb.diff(input=wb.tensor([1, 4])).tolist() == [3]
    assert isinstance(wb.diff(recorded, recorded), wb.Trace)
