import traceback

import pytest

import tensor_workbench as wb


@pytest.mark.parametrize(
    ("call", "kind", "pattern"),
    [
        (lambda: wb.ones(2, 3) + wb.ones(4), RuntimeError, r"add: .*\[2, 3\] and \[4\]"),
        (lambda: wb.ones(5, 2, 3) @ wb.ones(4, 6), RuntimeError, r"matmul: .*\[5, 2, 3\].*\[4, 6\]"),
        (lambda: wb.ones(3) @ wb.ones(4), RuntimeError, r"matmul: .*\[3\].*\[4\]"),
        (lambda: wb.ones(2, 3).view(4), RuntimeError, r"view: .*\[4\].*\[2, 3\]"),
        (lambda: wb.ones(2, 3).T.view(6), RuntimeError, r"use \.reshape"),
        (lambda: wb.ones(3)[5], IndexError, "index 5 .* size 3"),
        (lambda: wb.ones(3)[10**30], IndexError, "out of range"),
        (lambda: wb.ones(3)[[0, -4]], IndexError, "index -4 .* size 3"),
        (lambda: wb.ones(3).gather(0, wb.tensor([3])), RuntimeError, "index 3 .* size 3"),
        (lambda: wb.ones(3).sum(2), IndexError, "dim 2 is out of range"),
        (lambda: wb.zeros(10**7, 10**6), RuntimeError, "memory"),
        (lambda: wb.zeros(2**62, 2**62), RuntimeError, "memory"),
        (lambda: wb.zeros(1).expand(10**13).contiguous(), RuntimeError, "memory"),
        (lambda: wb.zeros(-1), RuntimeError, "negative"),
        (lambda: wb.exp([1.0]), TypeError, r"exp: .*must be a Tensor, not list"),
        (lambda: wb.ones(1).exp(fast=True), TypeError, "unexpected keyword argument 'fast'"),
        (lambda: wb.ones(1).long().add_(0.5), RuntimeError, "cannot be stored"),
        (lambda: wb.ones(1).expand(3).add_(1), RuntimeError, "share memory"),
        (lambda: wb.ones(1, device="tpu"), RuntimeError, "no device 'tpu'"),
        (lambda: bool(wb.ones(2)), RuntimeError, "ambiguous"),
        (lambda: wb.tensor([1]) // wb.tensor([0]), RuntimeError, "ZeroDivisionError"),
    ],
)
def test_errors_are_typed_and_end_at_the_users_line(call, kind, pattern):
    with pytest.raises(kind, match=pattern) as caught:
        call()
    assert isinstance(caught.value, wb.WorkbenchError)
    assert traceback.extract_tb(caught.tb)[-1].filename == __file__
