"""The import hook that serves the workbench's own objects under PyTorch's module names."""

from __future__ import annotations

import functools
import importlib
import importlib.abc
import importlib.machinery
import importlib.util
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any, NoReturn

from . import absent, vision
from .stand_ins import STAND_INS
from .version import VERSION, Distribution

_OURS = __name__.partition(".")[0]
# PyTorch's modules that have another name here, or whose contents are in another module.
_HOMES = {
    "functorch": "func",
    "functorch.dim": "dim",
    "torch._C._nn": "nn.functional",
    "torch._VF": "",
    "torch._tensor": "",
    "torch.autograd.grad_mode": "autograd",
    "torch.cuda.amp.autocast_mode": "cuda.amp",
    "torch.cuda.memory": "cuda",
    "torch.cuda.random": "cuda",
    "torch.distributed.distributed_c10d": "distributed",
    "torch.distributions.exp_family": "distributions",
    "torch.distributions.relaxed_categorical": "distributions",
    "torch.functional": "",
    "torch.nn.parallel.data_parallel": "nn",
    "torch.nn.parallel.distributed": "nn.parallel",
    "torch.nn.utils.clip_grad": "nn.utils",
    "torch.nn.utils.convert_parameters": "nn.utils",
    "torch.storage": "",
    "torch.torch": "",
    "torch.utils._pytree": "utils._pytree",
    "torch.utils._python_dispatch": "utils._python_dispatch",
    "torch.utils.data._utils": "utils.data._utils",
}
# Programs replace functions in these, and the layers must see that, so they are our own modules and no copies.
_PATCHED = ("torch.nn.functional", "torch.nn.init")
# In these PyTorch gives a class a module of its own, such as `torch.optim.adamw` for `AdamW`.
_ONE_MODULE_EACH = {f"torch.{name}" for name in "amp autograd cuda.amp distributions optim".split()}  # noqa: SIM905


def _plain(name: str) -> str:
    return name.replace("_", "").lower()


def _classes(package: ModuleType) -> set[str]:
    return {_plain(name) for name in dir(package) if name[0].isupper()}


def _below(package: ModuleType, part: str) -> ModuleType | None:
    found = getattr(package, part, None)
    name = f"{package.__name__}.{part}"
    if found is None and "__path__" in vars(package) and importlib.util.find_spec(name):
        found = importlib.import_module(name)
    return found if isinstance(found, ModuleType) and found.__name__.startswith(_OURS) else None


@functools.cache
def _home(name: str) -> ModuleType | None:
    """Our module whose contents PyTorch's module of this name has."""
    if name == "torch" or name in _HOMES:
        found: Any = sys.modules[_OURS]
        for part in filter(None, _HOMES.get(name, "").split(".")):
            found = _below(found, part)
        return found
    parent, _, part = name.rpartition(".")
    package = _home(parent) if name.startswith("torch.") and not part.startswith("_") else None
    if package is None:
        return None
    has_its_class = parent in _ONE_MODULE_EACH and part.islower() and _plain(part) in _classes(package)
    return _below(package, part) or (package if has_its_class else None)


def _exists(name: str) -> bool:
    return name in STAND_INS or _home(name) is not None or name in absent.NAMES or absent.is_whole(name)


def _missing(name: str) -> NoReturn:
    raise AttributeError(absent.lacking(name))


def _attribute(module: ModuleType, attribute: str) -> Any:
    """What was not copied at import: submodules, and whatever is made on demand."""
    owner, name = module.__name__, f"{module.__name__}.{attribute}"
    if attribute.startswith("__") and attribute.endswith("__") and name not in STAND_INS:
        _missing(name)
    found = getattr(_home(owner), attribute, module)
    if isinstance(found, ModuleType):
        if name in STAND_INS or name in absent.NAMES or name in absent.PACKAGES or _home(name):
            return importlib.import_module(name)
        if not (absent.is_whole(owner) or attribute in absent.NAMES.get(owner, ())):
            _missing(name)
        found = absent.only_imported(name)
    vars(module)[attribute] = found
    return found


class Finder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        if name.partition(".")[0] not in ("torch", "functorch") and name not in STAND_INS:
            return None
        if not _exists(name):
            raise ModuleNotFoundError(absent.lacking(name))  # With no `name`, `from torch import x` keeps the message.
        return importlib.machinery.ModuleSpec(name, self, is_package=True)

    def exec_module(self, module: ModuleType) -> None:
        home = _home(name := module.__name__)
        if name == "torchvision.extension":
            vision.register()
        if home and name in _PATCHED:
            vars(home).update(STAND_INS.get(name, {}), __getattr__=lambda key: _missing(f"{name}.{key}"))
            sys.modules[name] = home
            return
        for key, value in vars(home).items() if home else ():
            if key in ("__all__", "__doc__") or not (key.startswith("__") or isinstance(value, ModuleType)):
                vars(module)[key] = value
        vars(module).update(STAND_INS.get(module.__name__, {}), __version__=VERSION)
        vars(module)["__getattr__"] = lambda attribute: _attribute(module, attribute)
        for function in ("spectral_norm", "weight_norm") if module.__name__ == "torch.nn.utils" else ():
            sys.modules[f"{module.__name__}.{function}"] = module  # Or importing its module would hide it.

    def find_distributions(self, context: Any = None) -> Iterator[Distribution]:
        """Libraries ask the installer's records whether there is a `torch`, and of which version."""
        if getattr(context, "name", None) in (None, "torch"):
            yield Distribution()
