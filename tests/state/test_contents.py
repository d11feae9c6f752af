"""Whatever `save` accepts loads back the same."""

import argparse
import collections
import dataclasses
import datetime
import decimal
import enum
import fractions
import functools
import gzip
import io
import pathlib
import pickle
import random
import threading
import types
import uuid
import zipfile

import numpy as np
import pytest

import tensor_workbench as wb
from support import require
from tensor_workbench import nn
from tensor_workbench.serialization import CheckpointError, safe_globals
from tensor_workbench.testing import assert_close


def saved(thing, library=wb, **options):
    stream = io.BytesIO()
    library.save(thing, stream, **options)
    stream.seek(0)
    return stream


def reloaded(thing, **options):
    return wb.load(saved(thing), **options)


ORDINARY = [
    pathlib.Path("runs/a"), pathlib.PureWindowsPath("C:/runs"), collections.defaultdict(list, loss=[1.0]),
    collections.deque([1, 2], 5), collections.deque([collections.deque([3])]), collections.Counter("aab"),
    collections.OrderedDict(a=1),
    types.SimpleNamespace(lr=0.1), argparse.Namespace(a=[1]), bytearray(b"\xff"), bytearray(), b"", {(1, "a")},
    frozenset([2]), range(1, 9, 2), slice(None, 3), ..., 1j, 10**30, datetime.datetime(2020, 1, 2, tzinfo=datetime.UTC),
    datetime.date(2020, 1, 2), datetime.timedelta(3), decimal.Decimal("1.10"), fractions.Fraction(1, 3),
    uuid.UUID(int=7), np.array(["cat", "dog"]), np.array([b"a"]), np.array([[1, "a"], [None, []]], object).T,
    np.arange(6.0).reshape(2, 3).T, np.arange(24).reshape(2, 3, 4).transpose(1, 0, 2), np.arange(3, dtype=">i4"),
    np.zeros((0, 2)), np.array(["2020-01"], "M8[M]"), np.array([(1, [2, 3])], [("a", "u1"), ("b", "f4", 2)]),
    np.array(["x"], np.dtypes.StringDType()), np.float32(0.5), np.str_("a"), np.bool_(True), np.dtype("i2"), np.float32,
]  # fmt: skip


def same(a, b):
    return type(a) is type(b) and repr(a) == repr(b)


@pytest.mark.parametrize("thing", ORDINARY, ids=lambda thing: type(thing).__name__)
def test_ordinary_values_load_by_default_whoever_saved_them(thing):
    first, second = reloaded([thing, thing])
    assert same(first, thing) and same(second, thing)
    for protocol in (2, 4, 5):
        assert same(wb.load(saved(thing, require("torch"), pickle_protocol=protocol)), thing), protocol


@pytest.mark.parametrize(
    "make, draw",
    [
        (lambda: wb.Generator().manual_seed(1), lambda g: (wb.rand(2, generator=g).tolist(), g.initial_seed())),
        (lambda: random.Random(1), lambda g: g.gauss()),
        (lambda: np.random.default_rng(1), lambda g: (g.random(), g.spawn(1)[0].random())),
        (lambda: np.random.RandomState(1), lambda g: g.normal()),
    ],
)
def test_generators_go_on_where_they_were(make, draw):
    generator = make()
    draw(generator)
    assert draw(reloaded(generator)) == draw(generator)


def test_tensors_keep_their_classes_and_attributes():
    parameter, plain = nn.Parameter(wb.ones(2)), wb.ones(1, requires_grad=True)
    parameter.no_weight_decay, plain.note = True, {"a": wb.zeros(1)}
    things = [
        parameter,
        plain,
        nn.Buffer(wb.ones(1), persistent=False),
        wb.eye(2).max(0),
        wb.ones(2, 3, device="meta").T,
    ]
    parameter, plain, buffer, largest, meta, storage = reloaded([*things, plain.untyped_storage()])
    assert (
        type(parameter) is nn.Parameter and parameter.no_weight_decay and plain.note["a"] == 0 and plain.requires_grad
    )
    assert type(buffer) is nn.Buffer and not buffer.persistent and largest.indices.tolist() == [0, 1]
    assert meta.is_meta and meta.stride() == (1, 3) and storage.data_ptr() == plain.data_ptr()
    assert type(reloaded(wb.ones(1).as_subclass(Image), weights_only=False)) is Image


def test_pytorchs_results_generators_and_attributes_load():
    torch = require("torch")
    parameter = torch.nn.Parameter(torch.ones(2))
    parameter.no_weight_decay = True
    things = [parameter, torch.eye(2).max(0), torch.Generator().manual_seed(4), torch.ones(2, device="meta")]
    parameter, largest, generator, meta, conjugate = wb.load(saved([*things, torch.tensor([1j]).conj()], torch))
    assert parameter.no_weight_decay and largest.indices.tolist() == [0, 1] and generator.initial_seed() == 4
    assert meta.is_meta and conjugate.item() == -1j
    assert torch.load(saved(parameter)).no_weight_decay


@pytest.mark.parametrize("activation", ["relu", "gelu", "tanh"])
def test_a_whole_transformer_saved_by_pytorch_runs(activation):
    torch = require("torch")
    activation = torch.tanh if activation == "tanh" else activation
    model, x = torch.nn.Transformer(4, 2, 1, 1, 8, activation=activation, batch_first=True).eval(), torch.rand(2, 3, 4)
    loaded, ours = wb.load(saved(model, torch), weights_only=False), wb.from_numpy(x.numpy())
    assert_close(loaded(ours, ours), model(x, x).detach().numpy())


class Image(wb.Tensor):
    pass


class Mode(enum.Enum):
    FAST = "fast"


@dataclasses.dataclass(frozen=True, slots=True)
class Key:
    mode: Mode


class Settings(dict):
    pass


class Plain:
    def __eq__(self, other):
        return vars(self) == vars(other)


Pair = collections.namedtuple("Pair", "a b")


class Packed(nn.Module):
    def __getstate__(self):
        return vars(self) | {"scale": self.scale / 2}

    def __setstate__(self, state):
        vars(self).update(state, scale=2 * state["scale"])


def double(module, args, output):
    return 2 * output


def test_plain_objects_load_on_request():
    plain = Plain()
    plain.settings = Settings(pair=Pair(1, 2), table={Key(Mode.FAST): 3})
    with pytest.raises(CheckpointError, match="weights_only=False"):
        reloaded(plain)
    loaded = reloaded(plain, weights_only=False)
    assert loaded == plain and type(loaded.settings) is Settings and loaded.settings["pair"].b == 2


def test_a_whole_training_run_loads_on_request():
    model = nn.Sequential(nn.utils.weight_norm(nn.Linear(2, 2)), nn.utils.spectral_norm(nn.Linear(2, 2))).eval()
    model.activation = functools.partial(nn.functional.gelu, approximate="tanh")
    optimizer = wb.optim.Adam(model.parameters())
    model(wb.ones(2)).sum().backward()
    optimizer.step()
    things = [model, optimizer, wb.optim.lr_scheduler.StepLR(optimizer, 1), wb.distributions.Normal(0.0, 2.0)]
    twin, resumed, schedule, law = reloaded(things, weights_only=False)
    assert_close(twin.activation(twin(wb.ones(2))), model.activation(model(wb.ones(2))))
    assert schedule.optimizer is resumed and resumed.state[twin[0].bias]["step"] == 1 and law.stddev == 2


def test_a_class_with_setstate_is_refused_until_it_is_trusted():
    module = Packed()
    module.scale = 4.0
    with pytest.raises(CheckpointError, match=r"__setstate__.*add_safe_globals"):
        reloaded(module, weights_only=False)
    with safe_globals([Packed]):
        assert reloaded(module).scale == 4


def test_a_function_is_saved_only_if_it_is_trusted():
    layer = nn.Identity()
    layer.register_forward_hook(double)
    with pytest.raises(TypeError, match=r"cannot save .*double.*add_safe_globals"):
        saved(layer)
    with safe_globals([double]):
        stream = saved(layer)
        assert wb.load(stream, weights_only=False)(wb.ones(1)) == 2
    with pytest.raises(CheckpointError, match="double"):
        wb.load(io.BytesIO(stream.getvalue()), weights_only=False)


@pytest.mark.parametrize(
    "thing", [lambda: 0, threading.Lock(), np.ma.ones(2), KeyError(1), [].append, iter([1]), print]
)
def test_what_cannot_come_back_is_refused_and_nothing_is_written(thing):
    stream = io.BytesIO()
    with pytest.raises((TypeError, pickle.PicklingError)):
        wb.save(thing, stream)
    assert not stream.getvalue()


@pytest.mark.parametrize("reader", ["ours", "mapped", "torch"])
def test_views_share_again_and_are_stored_once(tmp_path, reader):
    x = wb.arange(100_000.0)
    wb.save([x[5:].unfold(0, 1000, 1), x[10:20], x[10:].view(-1, 10).T, x[12:13].view(wb.uint8)[1:]], tmp_path / "a.pt")
    assert (tmp_path / "a.pt").stat().st_size < 410_000
    load = require("torch").load if reader == "torch" else wb.load
    windows, part, grid, bits = load(tmp_path / "a.pt", mmap=reader != "ours")
    assert (
        windows[3, 2] == 10 and grid[1, 1] == 21 and bits.any() and (reader == "ours" or windows.data_ptr() % 64 == 0)
    )
    part.zero_()
    assert windows[3, 2] == grid[1, 0] == 0 and not bits.any() and wb.load(tmp_path / "a.pt")[1].all()


def test_what_the_views_leave_out_is_not_stored():
    table = wb.arange(40_000.0).view(100, 400)
    stream = saved([table[:, 0], table[:, 1], table[50, 7].expand(10**6), table[99, 398:]])
    assert len(stream.getvalue()) < 3000
    first, second, repeated, end = wb.load(stream)
    assert first.equal(table[:, 0]) and second.equal(table[:, 1]) and repeated[-1] == 20_007 and end[1] == 39_999


def test_files_without_checksums_and_compressed_files_load():
    torch, packed = require("torch"), io.BytesIO()
    torch.serialization.set_crc32_options(False)
    try:
        assert wb.load(saved(torch.arange(3), torch)).tolist() == [0, 1, 2]
    finally:
        torch.serialization.set_crc32_options(True)
    with zipfile.ZipFile(saved(wb.arange(3))) as source, zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as target:
        for name in source.namelist():
            target.writestr(name, source.read(name))
    assert wb.load(io.BytesIO(packed.getvalue())).tolist() == [0, 1, 2]


def test_a_stream_need_not_seek_to_be_written_and_holds_one_object(tmp_path):
    with gzip.open(tmp_path / "a.gz", "wb") as file:
        wb.save(nn.LazyLinear(3), file)
    with gzip.open(tmp_path / "a.gz") as file:
        assert wb.load(file, weights_only=False)(wb.ones(2)).shape == (3,)
    with pytest.raises(CheckpointError, match="several objects"):
        wb.load(io.BytesIO(saved(1).read() + saved(2).read()))


def test_cycles_come_back():
    root = collections.defaultdict(list)
    root["child"] = collections.defaultdict(list, parent=root)
    loaded = reloaded(root)
    assert loaded["child"]["parent"] is loaded
