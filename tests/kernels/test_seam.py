"""A result's layout is decided once, and a structured primitive is known by its declaration alone."""

import numpy as np
import pytest

import tensor_workbench as wb
from layouts import POINTWISE, everything, operands
from support import require
from tensor_workbench._backends import prepare
from tensor_workbench._core.primitive import Structured
from tensor_workbench._dispatch.keys import CPU, EXPLICIT
from tensor_workbench._dispatch.operator import operators
from tensor_workbench._primitives import batching
from tensor_workbench._primitives.linear import declare
from tensor_workbench_kernels import cpu, reference
from tensor_workbench_kernels.layout import Layout


def test_every_executor_gives_the_same_strides():
    before = wb.get_jit_mode()
    try:
        for seed in range(40):
            expected = [z.stride() for z in everything(*operands(wb, seed, "meta"))]
            for mode in ("never", "auto", "always")[: 3 if seed < 8 else 2 if seed % 4 else 1]:
                wb.set_jit_mode(mode)
                assert [z.stride() for z in everything(*operands(wb, seed))] == expected, (seed, mode)
            if seed < 4:
                assert [z.stride() for z in wb.compile(everything)(*operands(wb, seed))] == expected, seed
    finally:
        wb.set_jit_mode(before)


def test_pointwise_results_lie_as_pytorchs_do():
    torch = require("torch")
    for seed in range(1, 200, 2):
        for function in POINTWISE:
            ours, theirs = function(*operands(wb, seed)), function(*operands(torch, seed))
            assert all(n == 1 or a == b for n, a, b in zip(ours.shape, ours.stride(), theirs.stride(), strict=True))


def test_a_new_primitive_needs_only_its_declaration_and_a_kernel(monkeypatch):
    @declare(batching.trailing)
    def rolled(x: "Tensor", shift: int):  # noqa: F821
        return x.shape, x.dtype

    monkeypatch.setitem(reference.kernels, "rolled", None)  # So that it is removed afterwards.
    reference.kernels.function(lambda x, shift: np.roll(x, shift, -1), "rolled")
    try:
        x = wb.arange(6.0).view(2, 3)
        function = wb.compile(lambda x: rolled(x + 1, 1) * 2, fullgraph=True)
        assert function(x).tolist() == [[6, 2, 4], [12, 8, 10]]
        assert wb.vmap(lambda row: rolled(row, 1))(x).tolist() == [[2, 0, 1], [5, 3, 4]]
        assert rolled(x.to("meta"), 1).shape == (2, 3)
    finally:
        rolled._operator.retire("the test is over")


def test_each_structured_primitive_has_a_kernel_in_each_backend():
    from tensor_workbench_kernels.cuda import backend as cuda

    names = {
        op.name.removeprefix("prim.")
        for op in operators.values()
        if isinstance(op, Structured) and not op.latest(EXPLICIT)
    }
    assert set(cuda.kernels) == names == {*reference.kernels, "transfer"} >= set(cpu.kernels)


def test_new_sizes_compile_nothing(monkeypatch):
    def work(n):
        x, w = Layout.dense((n, 96), np.dtype("f4")), Layout.dense((96, 96), np.dtype("f4"))
        for name, signature in {"matmul": (x, w), "softmax": (x, (-1,)), "add": (x, None), "cumsum": (x, -1)}.items():
            prepare(operators[f"prim.{name}"], CPU, signature, compiled=True)

    work(100)
    monkeypatch.setattr(cpu.jit, "on_compile", lambda *_: pytest.fail("a kernel was loaded"))
    for n in range(101, 3000, 97):
        work(n)
