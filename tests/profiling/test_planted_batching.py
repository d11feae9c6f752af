"""The batching view's counts, shares and names, where an operator falls back to a loop."""

import functools
import re

import pytest

import tensor_workbench as wb
from support import require
from tensor_workbench._traces import display

pytestmark = pytest.mark.filterwarnings("ignore:There is a performance drop", "ignore:.*no batching rule")


@functools.cache
def unbatched(lib):
    if lib is not wb:
        return lambda x: lib.histc(x, 3)

    @wb.library.custom_op("planted::twice", mutates_args=())
    def twice(x: wb.Tensor) -> wb.Tensor:
        return x * 2

    return twice


def batching(program):
    with wb.trace(view="batching") as trace:
        program()
    view = display.payload(trace)["views"]
    return next(each for each in view if each["id"] == "batching"), str(trace)


def test_nested_loops_multiply_and_their_time_counts_once(lib):
    view, text = batching(lambda: lib.vmap(lib.vmap(unbatched(lib)))(lib.ones(4, 7, 3)))
    assert "in a loop 28 times" in view["finding"]
    assert sum(row["loops"] for row in view["data"]["rows"]) == 28
    assert sum(map(int, re.findall(r"(\d+)%\]", text))) <= 101


def test_a_short_last_chunk_counts(lib):
    view, _ = batching(lambda: lib.vmap(unbatched(lib), chunk_size=32)(lib.ones(100, 3)))
    assert "in a loop 100 times" in view["finding"]


def dims_of(lib):
    return require("tensor_workbench.dim" if lib is wb else "functorch.dim").dims


def test_a_fallback_under_dims_keeps_their_names(lib):
    dims = dims_of(lib)
    image, patch = dims(2)
    view, text = batching(lambda: unbatched(lib)(lib.ones(2, 5, 3)[image, patch]))
    assert "in a loop 10 times" in view["finding"] and "vmap=" not in text
    assert view["data"]["axes"][0]["label"] in (str(image), str(patch))


def test_code_on_dims_is_batched(lib):
    dims = dims_of(lib)
    i, j, k = dims(3)
    view, text = batching(lambda: (lib.ones(2, 3)[i, k] * lib.ones(3, 4)[k, j]).sum(k).exp().softmax(j).order(i, j))
    assert view["finding"].endswith(("with no loop.", "one matrix product.")) and "test_planted" in text
    assert f"[{i}=2, {k}=3]" in text and f"contracts {k}" in text
