"""Optimizers, and in `lr_scheduler` the schedules of their learning rates."""

from . import lr_scheduler, optimizer, swa_utils
from ._elementwise import SGD, Adadelta, Adagrad, Adam, Adamax, AdamW, RAdam, RMSprop
from ._lbfgs import LBFGS
from .optimizer import Optimizer

__all__ = [
    "LBFGS",
    "SGD",
    "Adadelta",
    "Adagrad",
    "Adam",
    "AdamW",
    "Adamax",
    "Optimizer",
    "RAdam",
    "RMSprop",
    "lr_scheduler",
    "optimizer",
    "swa_utils",
]  # fmt: skip
