"""Make `import torch` give the workbench."""

from __future__ import annotations

import functools
import importlib
import importlib.abc
import importlib.machinery
import sys
from types import ModuleType
from typing import Any

from ._base.errors import UnsupportedError

_VERSION = "2.13.0+workbench"
# PyTorch's modules that have another name here, or whose contents are in another module.
_HOMES = {
    "functorch": "func",
    "functorch.dim": "dim",
    "torch.autograd.function": "autograd",
    "torch.autograd.variable": "autograd",
    **{f"torch.distributions.{name}": "distributions" for name in ("bernoulli", "categorical", "kl", "normal")},
    "torch.amp.autocast_mode": "amp",
    "torch.amp.grad_scaler": "amp",
    "torch.mps": "backends.mps",
    "torch.xpu": "backends.mps",  # It too only says that it is absent.
    "torch.random": "_ops.random",
    "torch.nn.modules": "nn",
    "torch.nn.modules.batchnorm": "nn._norms",
    "torch.nn.modules.conv": "nn._linear",
    "torch.nn.modules.loss": "nn._losses",
    "torch.nn.utils.clip_grad": "nn.utils",
    "torch.utils.data.dataloader": "utils.data",
    "torch.utils.data.dataset": "utils.data",
    "torch.utils.data.distributed": "utils.data",
    "torch.utils.data.sampler": "utils.data",
}
_HOMES |= {
    f"torch.nn.modules.{name}": "nn"
    for name in ("activation", "container", "dropout", "linear", "module", "normalization", "rnn", "transformer")
}


# Modules that programs import for paths that they seldom take. Importing these names works, and calling them raises.
_ONLY_IMPORTABLE = {
    "torch.jit": ("script", "trace"),
    "torch.multiprocessing": ("spawn",),
    "torch.onnx": ("export",),
    "torch.utils.tensorboard": ("SummaryWriter",),
}


def _lacking(name: str) -> str:
    return f"{name} is not part of Tensor Workbench, which as_torch() put in PyTorch's place. See docs/pytorch.md."


def _refuse(name: str, *args: Any, **kwargs: Any) -> None:
    raise UnsupportedError(_lacking(name))


def _contents(name: str) -> ModuleType | None:
    """The module that one of PyTorch's module names stands for here."""
    found: Any = sys.modules[__package__]
    for part in filter(None, _HOMES.get(name, name.partition(".")[2]).split(".")):
        found = getattr(found, part, None) if name in _HOMES or not part.startswith("_") else None
    if isinstance(found, ModuleType):
        return found
    if name not in _ONLY_IMPORTABLE:
        return None
    empty = ModuleType(name)
    vars(empty).update({member: functools.partial(_refuse, f"{name}.{member}") for member in _ONLY_IMPORTABLE[name]})
    return empty


class _Finder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Serves modules that hold the workbench's own objects under PyTorch's module names."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        if name.partition(".")[0] not in ("torch", "functorch"):
            return None
        if _contents(name) is None:
            raise ModuleNotFoundError(_lacking(name))  # With no `name`, `from torch import x` keeps the message.
        return importlib.machinery.ModuleSpec(name, self, is_package=True)

    def exec_module(self, module: ModuleType) -> None:
        def find(attribute: str) -> Any:
            name = f"{module.__name__}.{attribute}"
            if _contents(name) is None:
                raise AttributeError(_lacking(name))
            return importlib.import_module(name)

        for key, value in vars(_contents(module.__name__)).items():
            if key in ("__all__", "__doc__") or not (key.startswith("__") or isinstance(value, ModuleType)):
                setattr(module, key, value)
        vars(module).update(__getattr__=find, __version__=_VERSION)


def as_torch() -> None:
    """From now on in this process, `import torch`, its submodules and `functorch.dim` give the workbench."""
    if any(isinstance(finder, _Finder) for finder in sys.meta_path):
        return
    if sys.modules.get("torch") is not None:
        raise UnsupportedError(
            "PyTorch is already imported. Restart the kernel, and call as_torch() before `import torch`."
        )
    sys.meta_path.insert(0, _Finder())
