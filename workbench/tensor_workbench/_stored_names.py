"""The names that pickles know classes and functions by.

A pickle names each by its `__module__`. `publish` makes that a public module, so private ones may move freely. Release
0.1 wrote private modules, and `find` gives what each of their names stands for today, to `pickle` as well as to `load`.
"""

from __future__ import annotations

import functools
import importlib
import importlib.machinery
import sys
from collections.abc import Iterable
from types import FunctionType, ModuleType
from typing import Any

_PACKAGE = __name__.partition(".")[0]
_NEVER_PICKLED = ("_observers", "_notebook", "_traces", "_as_torch", "_namesakes")
_READ_BY_USERS = ("nn", "optim", "distributions")
# For each public module, the private modules of release 0.1 that held its names. Its own classes, such as `Tensor`,
# have not moved, and a test says if they do.
_RELEASED = {
    "": """_ops.aliases _ops.arrange _ops.complex_numbers _ops.convert _ops.creation _ops.elementary _ops.indexing
        _ops.legacy _ops.matrices _ops.norms _ops.pointwise _ops.printing _ops.products _ops.random _ops.reduce
        _ops.sampling _ops.search _ops.selection _ops.shape _ops.signals _ops.statistics _ops.strided
        _compiler.compiled""",
    ".fft": "_ops.fourier",
    ".linalg": "_ops.linalg",
    ".nn.functional": """_ops.nn _ops.nn_activations _ops.nn_attention _ops.nn_grids _ops.nn_losses _ops.nn_norms
        _ops.nn_padding _ops.nn_resample _ops.nn_windows""",
    ".nn": """nn._containers nn._hooks nn._lazy nn._linear nn._losses nn._module nn._norms nn._recurrent nn._state
        nn._stateless nn._transformer""",
    ".nn.utils": "nn.utils._gradients nn.utils._weight_norms",
    ".optim": "optim._elementwise optim._lbfgs",
    ".distributions": "distributions._basic distributions._more",
    ".distributed": "distributed._sampler",
}
_HOMES = {f"{_PACKAGE}.{old}": _PACKAGE + home for home, modules in _RELEASED.items() for old in modules.split()}


def _is_ours(module: str) -> bool:
    return module.partition(".")[0] == _PACKAGE


def publish(modules: Iterable[str]) -> None:
    """Give each class and function that these public modules export the name of the first that does."""
    for module in modules:
        members = vars(sys.modules[module])
        for name in members.get("__all__", members):
            value = members.get(name)
            if isinstance(value, type | FunctionType) and "._" in (origin := value.__module__) and _is_ours(origin):
                is_named_so = value.__qualname__ == name and (name[0] != "_" or "__all__" in members)
                if is_named_so and origin.split(".")[1] not in _NEVER_PICKLED:
                    _rename(value, module)


def _rename(value: Any, module: str) -> None:
    """`inspect` seeks a class's source in its module's file, so one that users read gets an alias of its own file."""
    is_read = isinstance(value, type) and module.partition(".")[2].startswith(_READ_BY_USERS)
    if is_read and (alias := f"{module}.{value.__name__.lower()}") not in sys.modules:
        sys.modules[module := alias] = sys.modules[value.__module__]
    line = vars(value).get("__firstlineno__")  # Python drops it when the module changes.
    value.__module__ = module
    if line and is_read:
        value.__firstlineno__ = line


def find(module: str, name: str) -> Any:
    """What a pickle means by a name in one of the library's modules, or None."""
    if module.startswith(f"{_PACKAGE}.distributions"):
        importlib.import_module(f"{_PACKAGE}.distributions")
    places = [module]
    if module in _HOMES:
        section = ".".join(module.split(".")[:2])
        places += [f"{_PACKAGE}.stored", _HOMES[module], *(m for m in list(sys.modules) if m.startswith(section))]
    for place in places:
        found = vars(sys.modules[place]).get(name) if place in sys.modules else None
        if found is not None and not isinstance(found, ModuleType):
            return found
    return None


def _released_attribute(module: str, name: str) -> Any:
    found = None if name.startswith("__") else find(module, name)
    if found is None:
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    return found


class _ReleasedModules:
    """Imports a released module that is no longer there. It is asked last."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        return importlib.machinery.ModuleSpec(name, self) if name in _HOMES else None  # type: ignore[arg-type]

    def create_module(self, spec: Any) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module).setdefault("__getattr__", functools.partial(_released_attribute, module.__name__))


def install() -> None:
    """Call this once the package has been imported."""
    public = [name for name in sys.modules if _is_ours(name) and "._" not in name]
    publish(sorted(public, key=lambda name: (name.endswith((".stored", ".array_api")), name.count("."))))
    finder = _ReleasedModules()
    sys.meta_path.append(finder)
    for name in _HOMES.keys() & sys.modules.keys():  # One that is still there may have lost names.
        finder.exec_module(sys.modules[name])
