"""The tensor card's figures and pictures, for both libraries."""

import base64
import gc
import json
import math
import tracemalloc

import numpy as np
import pytest

import tensor_workbench as wb
from support import require
from tensor_workbench._notebook import card
from tensor_workbench._notebook.card import elements, live


@pytest.fixture(params=["tensor_workbench", "torch"])
def lib(request):
    return require(request.param)


def payload(tensor):
    return json.loads(json.dumps(card.bundle(tensor)[card.MIME_TYPE], allow_nan=False))


def values(block):
    shape = [-(-(b - a) // step) for (a, b), step in zip(block["ranges"], block["steps"], strict=True)]
    return np.frombuffer(base64.b64decode(block["values"]), block["type"]).reshape(shape)


def test_figures_and_bad_values(lib):
    x = lib.arange(600.0).reshape(20, 30)
    x[0, :2], x[-1, -1] = math.nan, math.inf
    markup = card.html(x)
    for part in ("20 × 30", "float32", "cpu", "2 NaN", "1 inf", "min</span> 2 ", "max</span> 598 ", "n</span> 300 "):
        assert part in markup
    assert payload(x)["at"] == {"NaN": [0, 0], "inf": [19, 29], "min": [0, 2], "max": [19, 28]}
    np.testing.assert_array_equal(values(payload(x)["blocks"][0]), x.numpy())


def test_every_element_of_a_large_batch_counts_in_bounded_memory(lib):
    x = lib.zeros(64, 3, 224, 224)
    x[1::2, 1, 1:176:7, 1:29:2], x[41, 2, 223, 101] = math.nan, -5.0
    tracemalloc.start()
    shown = payload(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert shown["counts"]["NaN"] == 11_200 and shown["at"]["min"] == [41, 2, 223, 101]
    overview = values(shown["blocks"][-1])
    assert np.isnan(overview).any() and overview[0, 0, -1, 101 // 4] == -5
    assert peak < 20e6 and len(json.dumps(card.bundle(x))) < 250_000


@pytest.mark.parametrize("seed", range(20))
def test_a_block_holds_the_largest_magnitude_under_each_cell(monkeypatch, seed):
    random = np.random.default_rng(seed)
    monkeypatch.setattr(elements, "_PIECE", int(random.integers(8, 200)))
    array = random.normal(size=random.integers(2, 12, random.integers(1, 4)))
    x = wb.from_numpy(array := array.transpose(random.permutation(array.ndim)))
    ranges = [sorted(random.choice(n + 1, 2, replace=False).tolist()) for n in array.shape]
    shown = payload(x)
    block = live.answer({"key": shown["key"], "ranges": ranges, "most": random.integers(1, 5, array.ndim)})["block"]
    for cell, value in np.ndenumerate(values(block)):
        spans = zip(cell, block["steps"], ranges, strict=True)
        under = array[tuple(slice(a + i * n, min(a + i * n + n, b)) for i, n, (a, b) in spans)]
        assert value == under.flat[np.abs(under).argmax()]
    expected = {"min": array.min(), "max": array.max(), "mean": array.mean(), "std": array.std(ddof=1)}
    assert dict(shown["figures"]) == {name: f"{value:.4g}" for name, value in expected.items()}
    assert shown["histogram"]["counts"] == np.histogram(array, 48)[0].tolist()


def test_alternating_rows_are_not_blank(lib):
    x = lib.zeros(4096, 1100)
    x[1::2] = 1
    assert values(payload(x)["blocks"][0]).all() and dict(payload(x)["figures"])["mean"] == "0.5"


def test_integers_are_whole_and_magnitudes_are_labelled(lib):
    shown = payload(lib.tensor([2**62 + 1, -123_456]))
    assert dict(shown["figures"])["max"] == "4,611,686,018,427,387,905" and dict(shown["figures"])["min"] == "-123,456"
    assert payload(lib.tensor([-100, -100, -98], dtype=lib.int8))["histogram"]["counts"] == [2, 0, 1]
    assert "magnitudes" in (markup := card.html(lib.tensor([3 + 4j, 0]))) and "max</span> 5 " in markup


@pytest.mark.filterwarnings("error")
def test_values_at_the_edge_of_their_dtype(lib):
    assert dict(payload(lib.tensor([1e308, -1e308], dtype=lib.float64))["figures"])["std"] == "1.414e+308"
    assert payload(lib.full((3,), math.nan))["figures"] == []
    assert values(payload(lib.tensor([-128, 1], dtype=lib.int8).repeat(20_000))["blocks"][0]).max() == -128


@pytest.mark.parametrize("shape", [(10**9, 2), (10**5, 10**5, 2), (4000, 10**6, 2)])
def test_a_broadcast_tensor_costs_what_it_stores(lib, shape):
    assert payload(lib.tensor([1.0, math.nan]).expand(shape))["counts"]["NaN"] == math.prod(shape) // 2


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float16", "bfloat16", "float64"])
def test_any_tensor_can_be_shown(lib, dtype):
    for shape in [(), (0, 3), (1,), (5000, 1), (2, 2, 2, 2, 2), (20, 20, 3), (1, 3, 16, 16)]:
        for device in ("cpu", "meta"):
            markup = card.bundle(lib.zeros(shape, dtype=getattr(lib, dtype), device=device))["text/html"]
            assert dtype in markup and device in markup


def test_a_tensor_shows_its_named_dims():
    row = wb.dim.dims(1)
    x = wb.ones(4, 6)[row]
    assert "row=4" in x._repr_html_() and payload(x)["dims"] == ["row"]


def test_the_kernel_answers_only_for_the_tensor_that_was_shown(lib):
    x = lib.arange(6.0)
    request = {"key": payload(x)["key"], "ranges": [[2, 4]], "most": [9]}
    assert values(live.answer(request)["block"]).tolist() == [2, 3]
    assert "outside" in live.answer(request | {"ranges": [[2, 7]]})["missing"]
    x += 1
    assert "changed" in live.answer(request)["missing"]
    del x
    gc.collect()
    assert "no longer" in live.answer(request)["missing"]


@pytest.mark.filterwarnings("ignore")
def test_pytorchs_tensors_get_the_card_after_load_ext(ipython):
    torch = require("torch")

    class Drawn(torch.Tensor):
        def _repr_html_(self):
            return "its own"

    def shown(value):
        return ipython.shell.display_formatter.format(value)[0]

    with torch.inference_mode():
        inferred = torch.eye(2)
    for x in (torch.nn.Parameter(torch.eye(2)), torch.eye(2).to_sparse(), inferred, torch.eye(2).to(torch.float8_e5m2)):
        assert dict(shown(x)[card.MIME_TYPE]["figures"])["mean"] == "0.5" and shown(x)["text/plain"] == repr(x)
    row = require("functorch.dim").dims(1)
    assert shown(torch.ones(2, 3)[row])[card.MIME_TYPE]["dims"] == [str(row)]
    assert shown(torch.eye(2).as_subclass(Drawn))["text/html"] == "its own"
    assert "nested_tensor" in shown(torch.nested.nested_tensor([torch.ones(2), torch.ones(3)]))["text/plain"]
    torch.vmap(lambda row: (shown(row), row)[1])(torch.eye(2))
    wb.vmap(lambda row: (shown(row), row)[1])(wb.eye(2))
