"""Optimizers, and in `lr_scheduler` the schedules of their learning rates."""

from . import lr_scheduler
from ._elementwise import SGD, Adadelta, Adagrad, Adam, Adamax, AdamW, RMSprop
from ._lbfgs import LBFGS
from .optimizer import Optimizer

__all__ = ["LBFGS", "SGD", "Adadelta", "Adagrad", "Adam", "AdamW", "Adamax", "Optimizer", "RMSprop", "lr_scheduler"]
