"""Where PyTorch programs look for the base class of dispatch modes."""

from .._library.modes import DispatchMode as TorchDispatchMode

__all__ = ["TorchDispatchMode"]
