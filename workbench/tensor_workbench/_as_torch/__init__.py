"""Make `import torch` give the workbench."""

from __future__ import annotations

import importlib
import importlib.abc
import importlib.machinery
import sys
from types import ModuleType
from typing import Any

from .._base.errors import UnsupportedError
from .stand_ins import STAND_INS, lacking

_VERSION = "2.13.0+workbench"
# PyTorch's modules that have another name here, or whose contents are in another module.
_HOMES = {
    "functorch": "func",
    "functorch.dim": "dim",
    "torch.nn.utils.stateless": "func",
}
# PyTorch spreads each of these over several modules, which programs import by name.
_PARTS = {
    "amp": "autocast_mode grad_scaler",
    "autograd": "function grad_mode variable",
    "distributions": """bernoulli beta categorical dirichlet distribution exponential independent kl laplace
        log_normal multivariate_normal normal one_hot_categorical uniform""",
    "nn.utils": "clip_grad convert_parameters spectral_norm weight_norm",
    "optim": "adam adamw rmsprop sgd",
    "utils.data": "dataloader dataset distributed sampler",
}
for _whole, _parts in _PARTS.items():
    _HOMES |= {f"torch.{_whole}.{part}": _HOMES.get(f"torch.{_whole}", _whole) for part in _parts.split()}


def _contents(name: str) -> dict[str, Any] | None:
    """What the module of this name holds here, or None if there is no such module."""
    found: Any = sys.modules[__name__.partition(".")[0]]
    for part in filter(None, _HOMES.get(name, name.partition(".")[2]).split(".")):
        found = getattr(found, part, None) if name in _HOMES or not part.startswith("_") else None
    if not isinstance(found, ModuleType) or name.startswith("torchvision"):
        return STAND_INS.get(name)
    own = {
        key: value
        for key, value in vars(found).items()
        if key in ("__all__", "__doc__") or not (key.startswith("__") or isinstance(value, ModuleType))
    }
    return own | STAND_INS.get(name, {})


class _Finder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Serves modules that hold the workbench's own objects under PyTorch's module names."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        if name.partition(".")[0] not in ("torch", "functorch") and name not in STAND_INS:
            return None
        if _contents(name) is None:
            raise ModuleNotFoundError(lacking(name))  # With no `name`, `from torch import x` keeps the message.
        return importlib.machinery.ModuleSpec(name, self, is_package=True)

    def exec_module(self, module: ModuleType) -> None:
        def find(attribute: str) -> Any:
            name = f"{module.__name__}.{attribute}"
            if _contents(name) is None:
                raise AttributeError(lacking(name))
            return importlib.import_module(name)

        contents = _contents(module.__name__) or {}
        vars(module).update(contents, __getattr__=find, __version__=_VERSION)
        for key in contents:  # Importing a submodule would hide the function that has its name.
            if f"{module.__name__}.{key}" in _HOMES:
                sys.modules[f"{module.__name__}.{key}"] = module


def as_torch() -> None:
    """From now on in this process, `import torch`, its submodules and `functorch.dim` give the workbench."""
    if any(isinstance(finder, _Finder) for finder in sys.meta_path):
        return
    if sys.modules.get("torch") is not None:
        raise UnsupportedError(
            "PyTorch is already imported. Restart the kernel, and call as_torch() before `import torch`."
        )
    sys.meta_path.insert(0, _Finder())
