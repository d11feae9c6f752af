"""Run one program on PyTorch and under `as_torch`, each in a process of its own, and compare what they return.

A program is a module with `cases(names)`, which yields a name and a function for each case. The function returns a dict
of arrays. As a script, this file is the process: `python either.py LIBRARY PROGRAM FOLDER [NAME ...]`.
"""

import importlib
import os
import pickle
import subprocess
import sys
import traceback
import types
import warnings
import zlib
from pathlib import Path

import numpy as np

# torchvision from PyPI does not import beside every build of PyTorch, and transformers imports it wherever it is
# installed. So it and timm can be kept out of the way, with `pip install --no-deps --target`.
VISION = Path(sys.prefix, "vision")
_NOISE = np.random.default_rng(0).standard_normal(100_003).astype(np.float32)


def noise(name, *shape):
    """Normal values that depend only on the name, and so are the same under both libraries."""
    return np.resize(np.roll(_NOISE, zlib.crc32(name.encode())), shape)


def fill(model):
    """Give a model weights that keep its activations near 1. Scales and other vectors keep what they started near."""
    import torch

    with torch.no_grad():
        for name, weight in model.named_parameters():
            if weight.is_floating_point() and weight.numel():
                values, fan_in = noise(name, *weight.shape), weight.numel() // max(weight.shape[:1] or [1])
                values = values * fan_in**-0.5 if fan_in > 1 else values * 0.1 + (0 if "bias" in name else 0.7)
                weight.copy_(torch.from_numpy(np.asarray(values, np.float32)))
    return model


def forward_and_backward(model, output):
    """The output, and a sample of each parameter's gradient for a loss that weighs every output differently."""
    import torch

    (output * torch.from_numpy(noise("loss", *output.shape))).sum().backward()
    grads = [weight.grad.numpy().ravel() for weight in model.parameters() if weight.grad is not None]
    return {"output": output.detach().numpy(), "gradients": np.concatenate([g[:: 1 + g.size // 64] for g in grads])}


def difference(found, expected, tolerance=1e-3):
    """What is wrong with a case's result, or None. Errors are measured against the largest expected value."""
    if isinstance(found, str):
        return found
    for key, wanted in expected.items():
        wanted, got = np.asarray(wanted), np.asarray(found[key])
        if (got.shape, got.dtype) != (wanted.shape, wanted.dtype):
            return f"{key} is {got.dtype} {got.shape}, not {wanted.dtype} {wanted.shape}"
        if wanted.dtype.kind != "f":
            if not np.array_equal(got, wanted):
                return f"{key} is {got}, not {wanted}"
        elif not (error := np.abs(got - wanted).max() / max(np.abs(wanted).max(), 1e-30)) <= tolerance:
            return f"{key} is off by {error:.1e} of its largest value"
    return None


def run(library, program, folder, names=()):
    """Each case's dict, or the text of its error. Results that `folder` already has are kept."""
    folder = Path(folder, program, library)
    done = subprocess.run([sys.executable, __file__, library, program, folder, *names], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return {path.stem: pickle.loads(path.read_bytes()) for path in folder.glob("*.pickle")}


def _start(library, program):
    os.environ |= {"HF_HUB_DISABLE_PROGRESS_BARS": "1", "TRANSFORMERS_VERBOSITY": "error", "TORCHDYNAMO_DISABLE": "1"}
    warnings.simplefilter("ignore")
    if program == "vision_models":
        sys.path.append(str(VISION))
    if library == "torch":
        for name in ("torchvision._meta_registrations", "torchvision._autograd_registrations"):
            sys.modules[name] = types.ModuleType(name)
    else:
        importlib.import_module("tensor_workbench").as_torch()


def main(library, program, folder, *names):
    _start(library, program)
    Path(folder).mkdir(parents=True, exist_ok=True)
    for name, case in importlib.import_module(program).cases(names):
        if not (path := Path(folder, f"{name}.pickle")).exists():
            path.write_bytes(pickle.dumps("it ended the process"))
            try:
                result = case()
            except Exception:
                result = traceback.format_exc(-4)
            path.write_bytes(pickle.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
