"""Bad values raise at their own line, wherever the operator runs."""

import traceback

import pytest

import tensor_workbench as wb
from tensor_workbench._ops.checks import check


def root(x):
    check((x * 2).exp() >= 1, "x must not be negative")
    return x.sqrt()


def by_dims(x):
    i = wb.dim.dims(1)
    return root(x[i]).order(i)


RUNS = {
    "eager": lambda: root,
    "compiled": lambda: wb.compile(root),
    "vmap": lambda: wb.vmap(root),
    "grad": lambda: wb.func.grad(lambda x: root(x).sum()),
    "dims": lambda: by_dims,
}


@pytest.mark.parametrize("how", RUNS)
def test_a_check_raises_at_its_line(how):
    run = RUNS[how]()
    for _ in range(4):
        assert run(wb.ones(3)).isfinite().all()
    with pytest.raises(wb.ArgumentError, match="must not be negative") as caught:
        run(wb.tensor([1.0, -1.0, 4.0]))
    assert f'{__file__}", line {root.__code__.co_firstlineno + 1}' in "".join(traceback.format_exception(caught.value))


def test_a_check_passes_where_there_are_no_values():
    assert root(wb.empty(3, device="meta")).is_meta and root(wb.empty(0)).shape == (0,)
