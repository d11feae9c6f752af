"""Magics, displays and widgets. Importing this package imports neither IPython nor ipywidgets."""

from __future__ import annotations

import sys
from typing import Any

from .._core.tensor import Tensor
from . import interrupts, tracebacks
from .explore import explore
from .tensor_card import tensor_card

__all__ = ["explore", "load_ipython_extension"]


def load_ipython_extension(shell: Any) -> None:
    """What `%load_ext tensor_workbench` calls."""
    from .magics import WorkbenchMagics

    shell.register_magics(WorkbenchMagics)
    _look_after(shell)


def _look_after(shell: Any) -> None:
    tracebacks.install(shell)
    interrupts.install(shell)


Tensor._displays["text/html"] = tensor_card
if "IPython" in sys.modules and (_shell := sys.modules["IPython"].get_ipython()):
    _look_after(_shell)
