"""Lists and dicts whose entries are registered members."""

from .._containers import ModuleDict, ModuleList, ParameterDict, ParameterList, Sequential

__all__ = ["ModuleDict", "ModuleList", "ParameterDict", "ParameterList", "Sequential"]
__dir__ = __all__.copy
