"""Helpers that tests share."""

import importlib.util
import os
import shutil

import pytest


def require(module=None, program=None):
    """Return an optional module, or a program's path. Skip where it is absent, except in CI, which must have it."""
    found = shutil.which(program) if program else importlib.util.find_spec(module)
    if found:
        return found if program else importlib.import_module(module)
    reason = f"{program or module} is not installed"
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason, allow_module_level=True)
