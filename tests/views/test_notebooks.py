"""Every notebook of the course runs, and the demo does."""

import re
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

import tensor_workbench as wb
from support import require

NOTEBOOKS = sorted((Path(__file__).parents[2] / "notebooks").glob("*.ipynb"))
# What a notebook's outputs must say for it to have made its point.
CLAIMS = {
    "01-tour": [r"Held-out accuracy: (9[5-9]|100)\.", r"\(numba\)", "repeated 100 times", "`matmul` failed"],
    "02-per-sample-gradients": [
        "standardize` has no batching rule",
        "with no loop",
        "Same gradients as the loop: True",
    ],
    "03-attention-in-dims": ["one matrix product", "Same as the positional form: True"],
    "04-recompile-storm": [
        "keeps missing its guards: `copies`",
        "`step`: 10 → 11",
        "replayed 99 of 100 calls",
        "`evaluate` reruns its Python on every call",
        "`score` went from",
    ],
    "05-slow-step": ["Source: the built-in recorder", "Caught: `train_step` took", "× faster"],
    "09-pytorch": ["recompiled in", "`aten::histc` has no batching rule", "backward of `sqrt`", "torch.profiler"],
    "07-cuda": ["Hidden synchronisation: `total \\+= loss.item", "Hidden synchronisations: 0", "'transfer': 1"],
    "06-nan-hunt": ["infinity was born in `exp`", "unselected-branch trap", "No NaN", "Every score of this row"],
    "10-distributed": ["The others wait most for rank 1", "overlapped backward", "after the rebuild"],
    "08-gpt2": ["machine is to [a-z]", "replay"],
    "12-inside-a-model": [
        r"is the costliest layer(.|\n)*`h.5.mlp.c_fc` \(Conv1D\)",
        "69B parameters would need 138 GB",
        r"Checkpointing the 6 blocks `h.\*`",
        r"`scores` keeps growing \(`scores.append",
        "look healthy",
        "agree to within rounding",
    ],
    "13-why-it-does-not-learn": [
        "vanishes before it reaches `body.0`",
        "has dead units",
        r"detach\(\)`, In\[4\] line 5, cut the graph",
        "look healthy",
        r"first differ in `3.2` \(GELU\)",
        "agree to within rounding",
    ],
    "11-lora": ["Its capital is Tokyo", "lora_A", "lm_head", "Same answer after merging: True"],
}


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebook_runs(path, tmp_path):
    notebook = nbformat.read(path, 4)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert not any(cell.outputs for cell in cells), "notebooks are committed without outputs"
    for module in notebook.metadata.get("requires", ()):
        require(module)
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    for cell in cells:
        raised = any(output.output_type == "error" for output in cell.outputs)
        assert raised == ("raises-exception" in cell.metadata.get("tags", ())), cell.source
    outputs = [output for cell in cells for output in cell.outputs]
    text = "\n".join(output.get("text") or output.get("data", {}).get("text/plain", "") for output in outputs)
    assert "cannot make sense" not in text
    for claim in CLAIMS.get(path.stem, ()):
        assert re.search(claim, text), claim


def test_demo_learns_and_writes_a_page(tmp_path):
    command = [sys.executable, "-c", "from tensor_workbench._cli import main; main()", "demo", "--steps", "150"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    loss, guessing = map(float, re.search(r"loss: ([\d.]+), where guessing scores (\d\.\d+)", done.stdout).groups())
    assert loss < 0.65 * guessing and "150/150" in done.stderr
    lines = {event.location.text for event in wb.load_trace(tmp_path / "demo-trace.html").events if event.location}
    assert {"loss.backward()", "return self.head(x)"} <= lines
