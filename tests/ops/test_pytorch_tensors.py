"""Tensors of real PyTorch as arguments."""

import re

import pytest

import tensor_workbench as wb
from support import require

torch = require("torch")


@pytest.mark.parametrize("dtype", ["bool", "int64", "float16", "bfloat16", "float32", "complex64"])
@pytest.mark.parametrize("shape", [(), (0, 2), (2, 3)])
def test_a_tensor_is_copied_with_its_dtype(dtype, shape):
    theirs = (torch.arange(6)[: torch.Size(shape).numel()].reshape(shape) + 1).to(getattr(torch, dtype)).t()
    ours, expected = wb.tensor(theirs), theirs.tolist()
    theirs.zero_()
    assert (ours.tolist(), ours.shape, ours.dtype) == (expected, theirs.shape, getattr(wb, dtype))


def test_tensors_with_a_history_a_lazy_sign_or_another_layout():
    weight = torch.nn.Parameter(torch.tensor([1.0, 2.0]))
    assert wb.tensor(weight * 2).tolist() == [2, 4] and not wb.tensor(weight).requires_grad
    assert wb.tensor([weight.sum(), weight.max()], dtype=wb.float64).tolist() == [3, 2]
    assert wb.tensor(torch.tensor([1j]).conj()).tolist() == [-1j]
    assert wb.tensor(torch.eye(2).to_sparse()).tolist() == [[1, 0], [0, 1]]
    with pytest.raises(TypeError, match="meta tensor of PyTorch's"):
        wb.tensor(torch.ones(2, device="meta"))


@pytest.mark.parametrize("assign", [False, True])
def test_a_model_loads_pytorchs_state_and_compares_with_its_results(assign):
    theirs, ours = (lib.nn.Sequential(lib.nn.Linear(3, 4), lib.nn.BatchNorm1d(4)) for lib in (torch, wb))
    x = torch.randn(5, 3)
    theirs(x)
    ours.load_state_dict(theirs.state_dict(keep_vars=True), assign=assign)
    wb.testing.assert_close(ours.state_dict(), theirs.state_dict())
    wb.testing.assert_close(theirs.eval()(x), ours.eval()(wb.tensor(x)))
    with pytest.raises(AssertionError, match="not close"):
        wb.testing.assert_close(ours(wb.tensor(x)), theirs(x) + 1)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda ours, theirs: wb.sin(theirs),
        lambda ours, theirs: ours + theirs,
        lambda ours, theirs: theirs * ours,
        lambda ours, theirs: ours @ theirs,
        lambda ours, theirs: ours[theirs.long()],
        lambda ours, theirs: wb.nn.Linear(2, 2)(theirs),
        lambda ours, theirs: wb.nn.Parameter(theirs),
        lambda ours, theirs: wb.optim.SGD([torch.nn.Parameter(theirs)], lr=0.1),
        lambda ours, theirs: wb.autograd.grad(theirs, ours),
        lambda ours, theirs: setattr(ours, "data", theirs),
        lambda ours, theirs: torch.sin(ours),
        lambda ours, theirs: theirs.add(ours),
        lambda ours, theirs: torch.nn.Linear(2, 2)(ours),
    ],
)
def test_mixing_the_libraries_names_the_other_one(mistake):
    with pytest.raises((TypeError, IndexError)) as caught:
        mistake(wb.ones(2), torch.ones(2))
    assert re.search(r"not torch\.(Tensor|Parameter)|PyTorch's \w+ was given", str(caught.value))
