"""Reverse-mode differentiation, to any order."""

from .._autograd.function import Function, FunctionCtx, once_differentiable
from .._autograd.modes import enable_grad, inference_mode, no_grad, set_grad_enabled
from .._ops.tensor_types import Variable
from .._transforms.gradcheck import GradcheckError, gradcheck, gradgradcheck
from . import forward_ad, function, functional, graph
from ._options import backward, detect_anomaly, grad, is_tensor_like, set_detect_anomaly

__all__ = [
    "Function", "FunctionCtx", "GradcheckError", "Variable", "backward", "detect_anomaly", "enable_grad", "forward_ad",
    "function", "functional", "grad", "gradcheck", "gradgradcheck", "graph", "inference_mode", "is_tensor_like",
    "no_grad", "once_differentiable", "set_detect_anomaly", "set_grad_enabled",
]  # fmt: skip
