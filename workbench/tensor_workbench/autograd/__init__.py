"""Reverse-mode differentiation, to any order."""

from .._autograd.engine import backward
from .._autograd.function import Function, FunctionCtx, once_differentiable
from .._autograd.gradcheck import GradcheckError, gradcheck, gradgradcheck
from .._autograd.modes import enable_grad, inference_mode, no_grad, set_grad_enabled
from .._ops.tensor_types import Variable
from . import forward_ad, functional
from ._options import detect_anomaly, grad, set_detect_anomaly

__all__ = [
    "Function", "FunctionCtx", "GradcheckError", "Variable", "backward", "detect_anomaly", "enable_grad", "forward_ad",
    "functional", "grad", "gradcheck", "gradgradcheck", "inference_mode", "no_grad", "once_differentiable",
    "set_detect_anomaly", "set_grad_enabled",
]  # fmt: skip
