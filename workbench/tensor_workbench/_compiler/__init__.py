"""The compiler: plans for eager operators, and for compiled calls that follow or replay. See docs/compiler.md."""

from ..nn import Module
from .compiled import compile
from .errors import CompileError, GraphBreakError
from .history import RecompileWarning

__all__ = ["CompileError", "GraphBreakError", "RecompileWarning", "compile"]


Module._compile = staticmethod(compile)
