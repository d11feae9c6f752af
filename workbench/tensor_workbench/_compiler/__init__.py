"""The compiler: plans for eager operators, and for compiled calls that follow or replay. See docs/compiler.md."""

from .._backends import seam
from ..nn import Module
from .compiled import compile
from .errors import CompileError, GraphBreakError
from .history import RecompileWarning
from .record.hazards import checks_can_wait

__all__ = ["CompileError", "GraphBreakError", "RecompileWarning", "compile"]


seam.checks_can_wait = checks_can_wait
Module._compile = staticmethod(compile)
