"""Outputs and files hold the lines that ran, under relative paths, and nothing else of the user's."""

import importlib.util
import json
import os
import sys

import pytest

import tensor_workbench as wb
from tensor_workbench._base.location import portable, real_file

PROJECT = """
import os, time

KEY = "MARKER in the source"


def build(lib, name):
    @lib.library.custom_op(f"leaks::{name}", mutates_args=())
    def fetch(x: lib.Tensor, token: str) -> lib.Tensor:
        if not token:
            print("MARKER in a branch that never runs")
        return x * 2

    class Net(lib.nn.Module):
        # MARKER in a comment beside a line that runs
        def forward(self, x, fail):
            time.sleep(0.001)
            if fail:
                raise KeyError(KEY)
            return fetch(x, os.environ["LEAKS_TOKEN"]).log()

    return Net()


def run(lib, model):
    model(-lib.ones(2), False).sum()
    try:
        model(lib.ones(2), True)
    except KeyError:
        pass
"""
RECORDERS = {
    "trace": wb.trace,
    "profile": wb.magic_trace,
    "full": lambda: wb.magic_trace(limit=5),
    "nans": wb.find_nans,
}


@pytest.mark.parametrize("recorder", RECORDERS)
def test_nothing_private_is_kept(lib, recorder, tmp_path, monkeypatch):
    file = tmp_path / "private" / f"{lib.__name__}_{recorder}.py"
    file.parent.mkdir()
    file.write_text(PROJECT)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LEAKS_TOKEN", "MARKER in the environment")
    spec = importlib.util.spec_from_file_location(recorder, file)
    spec.loader.exec_module(project := importlib.util.module_from_spec(spec))
    model = project.build(lib, recorder)
    with RECORDERS[recorder]() as trace:
        project.run(lib, model)
    for suffix in ("wbtrace", "json", "fxt"):
        trace.save(f"trace.{suffix}")
    kept = json.dumps(trace._repr_mimebundle_()) + "".join(f.read_text("latin-1") for f in tmp_path.glob("trace.*"))
    assert f'"private/{file.name}"' in kept
    for secret in ("MARKER", str(tmp_path), sys.prefix, os.path.dirname(__file__), os.path.dirname(wb.__file__)):
        assert secret not in kept


def test_files_are_named_from_their_project_or_package(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    elsewhere = [str(tmp_path.parent / folder / "leaks_train.py") for folder in ("one", "other")]
    assert portable(str(tmp_path / "venv/site-packages/leaks/layers.py")) == "leaks/layers.py"
    assert [*map(portable, elsewhere)] == ["leaks_train.py", "2/leaks_train.py"]
    assert real_file("2/leaks_train.py") == elsewhere[1]
