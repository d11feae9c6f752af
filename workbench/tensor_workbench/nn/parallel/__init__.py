"""Training one model on several processes."""

from .._containers import DataParallel
from ._ddp import DistributedDataParallel

__all__ = ["DataParallel", "DistributedDataParallel"]
