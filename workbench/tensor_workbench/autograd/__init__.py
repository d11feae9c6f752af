"""Reverse-mode differentiation, to any order."""

from .._autograd.engine import backward
from .._autograd.function import Function, FunctionCtx
from .._autograd.gradcheck import GradcheckError, gradcheck, gradgradcheck
from .._autograd.modes import enable_grad, inference_mode, no_grad, set_grad_enabled
from .._ops.legacy import Variable
from . import functional
from ._options import grad, set_detect_anomaly

__all__ = [
    "Function",
    "FunctionCtx",
    "GradcheckError",
    "Variable",
    "backward",
    "enable_grad",
    "functional",
    "grad",
    "gradcheck",
    "gradgradcheck",
    "inference_mode",
    "no_grad",
    "set_detect_anomaly",
    "set_grad_enabled",
]
