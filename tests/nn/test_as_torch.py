"""PyTorch programs, run as they are. Each needs a process of its own, since `as_torch` lasts for the process."""

import subprocess
import sys
import types
from pathlib import Path

import pytest

import tensor_workbench as wb


def run(script, folder):
    command = [Path(sys.executable).with_name("tensor-workbench"), "run", "--as-torch", script]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


@pytest.mark.parametrize("script", sorted(Path(__file__).with_name("programs").glob("*.py")), ids=lambda p: p.stem)
def test_a_program_learns(script, tmp_path):
    done = run(script, tmp_path)
    assert (done.returncode, done.stderr) == (0, "") and "learned" in done.stdout


def test_names_resolve_or_say_that_they_are_missing(tmp_path):
    (tmp_path / "names.py").write_text("""
import torch, functorch.dim, tensor_workbench as wb
from torch.nn.modules.batchnorm import _BatchNorm
from torch.utils.data.dataloader import DataLoader
assert torch.Tensor is wb.Tensor and functorch.dim.dims is wb.dim.dims and torch.__version__.startswith("2.13")
for line in ("torch.nn.Missing", "import torch.missing", "from torch.optim import Missing"):
    try:
        exec(line)
    except (AttributeError, ImportError) as error:
        print(error)
""")
    done = run("names.py", tmp_path)
    named = [line.partition(" is not part of Tensor Workbench")[0] for line in done.stdout.splitlines()]
    assert named == ["torch.nn.Missing", "torch.missing", "torch.optim.Missing"], done.stderr


def test_it_refuses_once_pytorch_is_imported(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", types.ModuleType("torch"))
    with pytest.raises(RuntimeError, match="already imported"):
        wb.as_torch()
