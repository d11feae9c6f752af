"""PyTorch programs, run as they are. Each needs a process of its own, since `as_torch` lasts for the process."""

import subprocess
import sys
import types
from pathlib import Path

import pytest

import tensor_workbench as wb
from support import require


def run(script, folder, *options):
    command = [Path(sys.executable).with_name("tensor-workbench"), "run", "--as-torch", script, *options]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


@pytest.mark.parametrize("script", sorted(Path(__file__).with_name("programs").glob("*.py")), ids=lambda p: p.stem)
def test_a_program_learns(script, tmp_path):
    done = run(script, tmp_path)
    assert (done.returncode, done.stderr) == (0, "") and "learned" in done.stdout


def test_names_resolve_or_say_that_they_are_missing(tmp_path):
    require("einops")
    (tmp_path / "names.py").write_text("""
import torch, torch.onnx, functorch.dim, tensor_workbench as wb
from torch.nn.modules.batchnorm import _BatchNorm
from torch.utils.data.dataloader import DataLoader
assert torch.Tensor is wb.Tensor and functorch.dim.dims is wb.dim.dims and torch.__version__.startswith("2.13")
from torch.nn.utils.weight_norm import weight_norm
from torch.utils.tensorboard import SummaryWriter
from einops.layers.torch import Rearrange
assert torch.nn.utils.weight_norm is weight_norm and Rearrange("a b -> b a")(torch.ones(2, 3)).shape == (3, 2)
torch._dynamo.config.suppress_errors = torch._inductor.config.triton.unique_kernel_names = True
with SummaryWriter("log") as writer:
    writer.add_scalar("loss", torch.jit.script(torch.abs)(torch.tensor(-2.0)), 7)
assert "loss,7,2.0" in open("log/scalars.csv").read()
for line in ("torch.nn.Missing", "import torch.missing", "from torch.optim import Missing", "torch.onnx.export()"):
    try:
        exec(line)
    except (AttributeError, ImportError, NotImplementedError) as error:
        print(error)
""")
    done = run("names.py", tmp_path)
    named = [line.partition(" is not part of Tensor Workbench")[0] for line in done.stdout.splitlines()]
    assert named == ["torch.nn.Missing", "torch.missing", "torch.optim.Missing", "torch.onnx.export"], done.stderr


def test_a_child_that_starts_afresh_gets_the_workbench_too(tmp_path):
    (tmp_path / "children.py").write_text("""
import multiprocessing, torch
def report():
    print(torch.__version__)
if __name__ == "__main__":
    for method in multiprocessing.get_all_start_methods():
        (child := multiprocessing.get_context(method).Process(target=report)).start()
        child.join()
""")
    done = run("children.py", tmp_path)
    assert (set(done.stdout.split()), done.stderr) == ({"2.13.0+workbench"}, "")


def test_it_refuses_once_pytorch_is_imported(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", types.ModuleType("torch"))
    with pytest.raises(RuntimeError, match="already imported"):
        wb.as_torch()


def test_older_spellings():
    x = wb.FloatTensor([[1, 2, 3]])
    assert isinstance(x, wb.FloatTensor) and not isinstance(x, wb.LongTensor)
    assert x.type(wb.LongTensor).type() == "torch.LongTensor" and x.long().type(x.type()).dtype is wb.float32
    assert wb.ByteTensor(2, 3).new(4).shape == (4,) and x.clone().resize_(2, 2)[0].tolist() == [1, 2]


def test_a_tensor_reshaped_in_place_keeps_its_aliases_and_its_history():
    x = wb.ones(2, 3, requires_grad=True)
    hidden = x * 1
    row = hidden[0]
    assert hidden.t_().unsqueeze_(0) is hidden and hidden.shape == (1, 3, 2)
    row.mul_(5)
    hidden.sum().backward()
    assert hidden.tolist() == [[[5, 1]] * 3] and x.grad.tolist() == [[5] * 3, [1] * 3]


def test_the_views_work_under_as_torch(tmp_path):
    (tmp_path / "views.py").write_text("""
import torch, tensor_workbench as wb
for record in (wb.trace, wb.magic_trace, wb.find_nans):
    with record() as recorded:
        torch.tensor(-1.0).sqrt()
    assert "sqrt" in str(recorded)
""")
    for options in ((), ("--trace", "step.html")):
        done = run("views.py", tmp_path, *options)
        assert done.returncode == 0, done.stderr
