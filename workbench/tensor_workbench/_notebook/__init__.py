"""Magics, displays and widgets. Importing this package imports neither IPython nor ipywidgets."""

from __future__ import annotations

import sys
from typing import Any

from .._base import cells
from .._core.tensor import Tensor
from . import card, interrupts, tracebacks
from .explore import explore

__all__ = ["explore", "load_ipython_extension"]


def load_ipython_extension(shell: Any) -> None:
    """What `%load_ext tensor_workbench` calls."""
    from .magics import WorkbenchMagics

    shell.register_magics(WorkbenchMagics)
    _look_after(shell)
    card.install_for_pytorch(shell)


def _look_after(shell: Any) -> None:
    tracebacks.install(shell)
    interrupts.install(shell)
    card.install(shell)
    shell.events.register("post_run_cell", cells.remember)


Tensor._displays["text/html"] = card.html
if "IPython" in sys.modules and (_shell := sys.modules["IPython"].get_ipython()):
    _look_after(_shell)
