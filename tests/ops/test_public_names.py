"""Every public name is a promise, so none may be public by accident."""

import importlib
import pkgutil
from types import ModuleType

import pytest

import tensor_workbench as wb

MODULES = [module.name for module in pkgutil.walk_packages(wb.__path__, "tensor_workbench.") if "._" not in module.name]


def public(names):
    return {name for name in names if not name.startswith("_")}


@pytest.mark.parametrize("name", MODULES)
def test_a_module_shows_only_what_it_lists(name):
    module = importlib.import_module(name)
    assert public(dir(module)) == public(module.__all__) <= public(vars(module))


def test_the_package_shows_nothing_that_it_only_imported():
    def home(value):
        return value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)

    homes = {name: home(getattr(wb, name)) for name in public(dir(wb))}
    assert {name for name, found in homes.items() if found and not found.startswith("tensor_workbench")} == set()
