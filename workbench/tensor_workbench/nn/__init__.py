"""Layers, losses and the `Module` class that models are built from."""

from . import attention, functional, grad, init, modules, parallel, parameter, utils
from ._containers import DataParallel
from .modules import *  # noqa: F403
from .parameter import Buffer, Parameter, UninitializedBuffer, UninitializedParameter

__all__ = [
    "Buffer", "DataParallel", "Parameter", "UninitializedBuffer", "UninitializedParameter", "attention", "functional",
    "grad", "init", "modules", "parallel", "parameter", "utils",
]  # fmt: skip
__all__ += vars(modules)["__all__"]
__dir__ = __all__.copy
