# ruff: noqa: SIM905
import argparse
import dataclasses
import io
import os
import pickle
import zipfile

import numpy as np
import pytest

import tensor_workbench as wb
from support import require
from tensor_workbench.serialization import CheckpointError
from tensor_workbench.testing import assert_close

DTYPES = "bool uint8 int8 int16 int32 int64 uint16 float16 bfloat16 float32 float64 complex64".split()


def tensors(lib):
    grid = lib.arange(12).view(3, 4)
    views = {"view": grid.T[1:, ::2], "scalar": grid[1, 1], "empty": grid[:0], "expanded": grid[0].expand(2, 4)}
    return {name: grid.to(getattr(lib, name)) for name in DTYPES} | views


def described(values):
    return {key: (str(x.dtype).split(".")[1], tuple(x.shape), x.tolist()) for key, x in values.items()}


@pytest.mark.parametrize("options", [{}, {"_use_new_zipfile_serialization": False}, {"pickle_protocol": 4}], ids=str)
def test_pytorchs_files_load(tmp_path, options):
    torch = require("torch")
    tied = torch.nn.Parameter(torch.ones(2))
    extras = [argparse.Namespace(lr=0.1), np.float32(0.5), torch.Size([2]), {1}, b"\xff", torch.device("cpu")]
    saved = {name: x for name, x in tensors(torch).items() if name != "uint16" or not options}
    torch.save([saved, extras, tied, tied.detach(), np.arange(3), torch.half], tmp_path / "a.pt", **options)
    values, extras, parameter, alias, array, dtype = wb.load(tmp_path / "a.pt")
    assert described(values) == described(saved)
    assert extras == [argparse.Namespace(lr=0.1), 0.5, (2,), {1}, b"\xff", wb.device("cpu")]
    assert isinstance(parameter, wb.nn.Parameter) and array.tolist() == [0, 1, 2] and dtype is wb.half
    alias.zero_()
    assert parameter.tolist() == [0, 0]


def test_pytorch_loads_our_files(tmp_path):
    torch = require("torch")
    tied = wb.nn.Parameter(wb.ones(2))
    wb.save([tensors(wb), tied, tied.detach(), wb.half, tied.shape, tied.device], tmp_path / "a.pt")
    values, parameter, alias, *rest = torch.load(tmp_path / "a.pt", weights_only=True)
    assert described(values) == described(tensors(wb))
    assert isinstance(parameter, torch.nn.Parameter) and parameter.data_ptr() == alias.data_ptr()
    assert rest == [torch.half, (2,), torch.device("cpu")]


def test_safetensors_go_both_ways(tmp_path):
    torch, _ = require("torch"), require("safetensors")
    reference, path = require("safetensors.torch"), tmp_path / "a.safetensors"
    wb.save(tensors(wb), path)
    assert described(reference.load_file(path)) == described(tensors(wb))
    reference.save_file({key: x.contiguous().clone() for key, x in tensors(torch).items()}, path)
    assert described(wb.load(path)) == described(tensors(wb))


@dataclasses.dataclass
class Settings:
    width: int


def test_whole_models_load_as_data_on_request():
    model, stream = wb.nn.TransformerEncoderLayer(4, 2, 8).eval(), io.BytesIO()
    wb.save([model, Settings(4)], stream)
    with pytest.raises(pickle.UnpicklingError, match="weights_only=False"):
        wb.load(io.BytesIO(stream.getvalue()))
    loaded, settings = wb.load(io.BytesIO(stream.getvalue()), weights_only=False)
    assert settings == Settings(4)
    assert_close(loaded(wb.eye(4)), model(wb.eye(4)))


def test_pytorchs_whole_models_load_as_ours(tmp_path):
    torch = require("torch")
    nn = torch.nn
    model = nn.Sequential(nn.Conv1d(1, 2, 2), nn.BatchNorm1d(2), nn.GELU(), nn.Flatten(), nn.LSTM(4, 2)).eval()
    torch.save(model, tmp_path / "a.pt")
    loaded = wb.load(tmp_path / "a.pt", weights_only=False)
    assert_close(loaded(wb.ones(2, 1, 3))[0], model(torch.ones(2, 1, 3))[0].detach().numpy())


@pytest.mark.parametrize("weights_only", [None, False])
def test_a_file_cannot_call_a_function(tmp_path, weights_only):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    with zipfile.ZipFile(tmp_path / "a.pt", "w") as archive:
        archive.writestr("a/data.pkl", pickle.dumps(MakesFolder(), 2))
    with pytest.raises(CheckpointError, match=r"mkdir.*never runs code"):
        wb.load(tmp_path / "a.pt", weights_only=weights_only)
    assert not (tmp_path / "made").exists()


def test_an_interrupted_save_leaves_the_old_file(tmp_path):
    class Interrupts:
        def __reduce__(self):
            raise KeyboardInterrupt

    wb.save(wb.ones(2), tmp_path / "a.pt")
    with pytest.raises(KeyboardInterrupt):
        wb.save([wb.zeros(2), Interrupts()], tmp_path / "a.pt")
    assert wb.load(tmp_path / "a.pt").tolist() == [1, 1] and os.listdir(tmp_path) == ["a.pt"]


@pytest.mark.parametrize("name", ["a.pt", "a.safetensors"])
def test_a_file_cut_anywhere_is_an_error(tmp_path, name):
    wb.save({"x": wb.ones(50)}, tmp_path / name)
    whole = (tmp_path / name).read_bytes()
    for length in range(0, len(whole), 7):
        with pytest.raises(CheckpointError, match="truncated" if length > 8 else "empty|neither|truncated"):
            wb.load(io.BytesIO(whole[:length]))


def test_damage_inside_a_file_is_named():
    stream, shifted = io.BytesIO(), io.BytesIO()
    wb.save(wb.ones(7), stream)
    with pytest.raises(CheckpointError, match="CRC"):
        wb.load(io.BytesIO(stream.getvalue().replace(np.float32(1).tobytes(), b"oops", 1)))
    with zipfile.ZipFile(stream) as source, zipfile.ZipFile(shifted, "w") as target:
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(b"(K\x07t", b"(K\x09t"))  # The shape (7,) becomes (9,).
    with pytest.raises(CheckpointError, match=r"\[9\] lies outside"):
        wb.load(io.BytesIO(shifted.getvalue()))


def test_a_module_learns_which_version_saved_its_state(tmp_path):
    torch, seen = require("torch"), []

    def model(nn, version):
        def load(self, state, prefix, metadata, *rest):
            seen.append(metadata["version"])

        return nn.Sequential(type("Layer", (nn.Module,), {"_version": version, "_load_from_state_dict": load})())

    for version, (writer, reader) in enumerate([(wb, wb), (wb, torch), (torch, wb)], 2):
        writer.save(model(writer.nn, version).state_dict(), tmp_path / "state.pt")
        model(reader.nn, 9).load_state_dict(reader.load(tmp_path / "state.pt"))
    assert seen == [2, 3, 4]
