"""Optimizers, and in `lr_scheduler` the schedules of their learning rates."""

from . import lr_scheduler, optimizer, swa_utils
from ._adam import Adam, Adamax, AdamW, NAdam, RAdam, SparseAdam
from ._descent import ASGD, SGD, Rprop
from ._lbfgs import LBFGS
from ._matrices import Adafactor, Muon
from ._scaled import Adadelta, Adagrad, RMSprop
from .optimizer import Optimizer

__all__ = [
    "ASGD", "LBFGS", "SGD", "Adadelta", "Adafactor", "Adagrad", "Adam", "AdamW", "Adamax", "Muon", "NAdam", "Optimizer",
    "RAdam", "RMSprop", "Rprop", "SparseAdam", "lr_scheduler", "optimizer", "swa_utils",
]  # fmt: skip
