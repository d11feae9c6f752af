"""The compiler: a recorder below autograd, a planner that fuses, and guards that let a call skip its Python."""

from ..nn import Module
from .compiled import compile
from .history import RecompileWarning
from .record.segment import CompileError, GraphBreakError

__all__ = ["CompileError", "GraphBreakError", "RecompileWarning", "compile"]


Module._compile = staticmethod(compile)
