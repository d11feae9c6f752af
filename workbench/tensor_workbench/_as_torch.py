"""Make `import torch` give the workbench."""

from __future__ import annotations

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
    "torch.nn.modules": "nn",
    "torch.nn.modules.batchnorm": "nn._norms",
    "torch.nn.modules.conv": "nn._linear",
    "torch.nn.modules.loss": "nn._losses",
    "torch.nn.utils.clip_grad": "nn.utils",
    "torch.utils.data.dataloader": "utils.data",
    "torch.utils.data.dataset": "utils.data",
    "torch.utils.data.sampler": "utils.data",
}
_HOMES |= {
    f"torch.nn.modules.{name}": "nn"
    for name in ("activation", "container", "dropout", "linear", "module", "normalization", "rnn", "transformer")
}


def _lacking(name: str) -> str:
    return f"{name} is not part of Tensor Workbench, which as_torch() put in PyTorch's place. See docs/pytorch.md."


def _real(name: str) -> Any:
    """What a module's PyTorch name stands for here, or None."""
    path = _HOMES.get(name, name.partition(".")[2])
    found: Any = sys.modules[__package__]
    if name not in _HOMES and (not name.startswith("torch") or "._" in name):
        return None
    for part in filter(None, path.split(".")):
        found = getattr(found, part, None)
    return found if isinstance(found, ModuleType) else None


class _Finder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Serves modules that hold the workbench's own objects under PyTorch's module names."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        if name.partition(".")[0] not in ("torch", "functorch"):
            return None
        if _real(name) is None:
            raise ModuleNotFoundError(
                _lacking(name)
            )  # With no `name`, so that `from torch import x` keeps the message.
        return importlib.machinery.ModuleSpec(name, self, is_package=True)

    def exec_module(self, module: ModuleType) -> None:
        real = _real(module.__name__)

        def find(attribute: str) -> Any:
            name = f"{module.__name__}.{attribute}"
            if _real(name) is not None:
                return importlib.import_module(name)
            if attribute.startswith("_") or not hasattr(real, attribute):
                raise AttributeError(_lacking(name))
            return getattr(real, attribute)

        vars(module).update(
            {k: v for k, v in vars(real).items() if not k.startswith("__") and not isinstance(v, ModuleType)}
        )
        vars(module).update(__getattr__=find, __doc__=real.__doc__, __version__=_VERSION)
        vars(module).update({"__all__": real.__all__} if hasattr(real, "__all__") else {})


def as_torch() -> None:
    """From now on in this process, `import torch`, its submodules and `functorch.dim` give the workbench."""
    if any(isinstance(finder, _Finder) for finder in sys.meta_path):
        return
    if sys.modules.get("torch") is not None:
        raise UnsupportedError(
            "PyTorch is already imported. Restart the kernel, and call as_torch() before `import torch`."
        )
    sys.meta_path.insert(0, _Finder())
