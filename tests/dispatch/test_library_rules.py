"""The rest of what can be registered for an operator, and the check of it."""

from collections.abc import Sequence

import pytest

import tensor_workbench as wb
from support import require
from tensor_workbench import library


@pytest.fixture
def double():
    op = library.custom_op("rules::double", lambda x: x * 2, mutates_args=())
    yield op
    op.remove()


def test_an_autocast_rule_applies_only_under_autocast(double):
    double.register_autocast("cpu", wb.float16)
    with wb.autocast("cpu"):
        assert [double(wb.ones(1, dtype=kind)).dtype for kind in (wb.float32, wb.int64)] == [wb.float16, wb.int64]
    assert double(wb.ones(1)).dtype is wb.float32


def test_a_dispatch_rule_serves_one_operator_for_one_mode(double):
    class Mode(library.DispatchMode): ...

    double.register_torch_dispatch(Mode, lambda mode, op, types, args, kwargs: op(*args) + 1)
    with Mode():
        assert double(wb.ones(1)).item() == 3
    with library.DispatchMode():
        assert double(wb.ones(1)).item() == 2


def test_a_new_kernel_can_call_the_one_before_it(double):
    before = library.get_kernel(double, "CPU")
    double.register_kernel("CPU", lambda x: before(x) + 1)
    assert double(wb.ones(1)).item() == 3


def test_an_inferred_schema_is_pytorchs():
    def schema(lib):
        def scale(x, others, by=2.0, *, name="a", size=None): ...

        scale.__annotations__ = {"x": lib.Tensor, "others": Sequence[lib.Tensor], "by": float, "name": str}
        scale.__annotations__ |= {"size": int | None, "return": tuple[lib.Tensor, lib.Tensor]}
        return lib.library.infer_schema(scale, mutates_args=["x"], op_name="scale")

    assert schema(wb) == schema(require("torch"))


def test_opcheck_finds_each_untruth(double):
    def failures():
        outcomes = library.opcheck(double, (wb.ones(2, requires_grad=True),), raise_exception=False)
        return [name for name, outcome in outcomes.items() if outcome != "SUCCESS"]

    double.register_fake(wb.empty_like), double.register_autograd(lambda ctx, grad: grad * 2)
    assert failures() == []
    double.register_fake(lambda x: x.new_empty(3)), double.register_autograd(lambda ctx, grad: grad * 3)
    assert failures() == ["test_faketensor", "test_autograd_registration"]
    double.register_kernel("CPU", lambda x: x.mul_(2) + 0)
    with pytest.raises(NotImplementedError, match="it changes x"):
        library.opcheck(double, (wb.ones(2),))
