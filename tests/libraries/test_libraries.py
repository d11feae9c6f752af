"""A sample of each library, on PyTorch and under `as_torch`. `sweep.py` compares all that they list."""

import concurrent.futures
import functools
import importlib.util
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from support import require

either = runpy.run_path(str(Path(__file__).with_name("either.py")))
SAMPLES = {
    "workflows": """generate sample save_and_load pipelines trainer lora accelerator safetensors_files
        differential_equations causal-gpt2 causal-qwen3_moe causal-mamba masked-bert masked-deberta-v2
        masked-modernbert seq2seq-bart image-vit speech-wav2vec2 speech-whisper""",
    "vision_models": "timm-efficientnet timm-vision_transformer timm-convnext torchvision-resnet transforms operators",
}
NEEDS = {"workflows": "torch transformers peft accelerate torchdiffeq", "vision_models": "torch timm torchvision"}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    @functools.cache
    def both(program):
        for module in NEEDS[program].split():
            if not (importlib.util.find_spec(module) or (either["VISION"] / module).exists()):
                require(module)
        run = functools.partial(either["run"], program=program, folder=folder, names=SAMPLES[program].split())
        with concurrent.futures.ThreadPoolExecutor() as pool:
            return list(pool.map(run, ("workbench", "torch")))

    folder = tmp_path_factory.mktemp("results")
    return both


@pytest.mark.xdist_group("libraries")
@pytest.mark.parametrize(("program", "name"), [(key, name) for key, names in SAMPLES.items() for name in names.split()])
def test_a_library_gives_pytorchs_numbers(results, program, name):
    found, expected = (side[name] for side in results(program))
    assert isinstance(expected, dict), expected
    assert either["difference"](found, expected) is None


def test_transformers_runs_where_pytorch_is_not_installed(tmp_path):
    """Its Python sees a copy of the installed packages, made of links, from which PyTorch is missing."""
    packages = Path(require("transformers").__file__).parents[1]
    for entry in packages.iterdir():
        if not entry.name.startswith(("torch-", "functorch")) and entry.name != "torch":
            (tmp_path / entry.name).symlink_to(entry)
    path = [str(tmp_path) if Path(folder) == packages else folder for folder in sys.path]
    code = f"""
import sys; sys.path[:] = {path!r}
import importlib.util, importlib.metadata, tensor_workbench as wb
assert not importlib.util.find_spec("torch") and not list(importlib.metadata.distributions(name="torch"))
wb.as_torch()
import transformers
model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=1, n_embd=12, vocab_size=9))
print(model.generate(wb.tensor([[1]]), max_new_tokens=2).shape)
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stdout == "torch.Size([1, 3])\n", done.stderr


def test_the_stand_ins():
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", Path(__file__).with_name("stand_ins.py")]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
