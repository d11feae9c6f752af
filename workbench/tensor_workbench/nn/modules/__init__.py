"""The layers, by subject, under the module names that PyTorch gives them."""

# ruff: noqa: F403
from typing import TYPE_CHECKING

from .activation import *
from .adaptive import *
from .batchnorm import *
from .channelshuffle import *
from .container import *
from .conv import *
from .distance import *
from .dropout import *
from .flatten import *
from .fold import *
from .instancenorm import *
from .linear import *
from .loss import *
from .module import Module  # noqa: F401
from .normalization import *
from .padding import *
from .pixelshuffle import *
from .pooling import *
from .rnn import *
from .sparse import *
from .transformer import *
from .upsampling import *

if not TYPE_CHECKING:  # A type checker would take a computed list for an empty one.
    __all__ = [name for name, value in globals().items() if isinstance(value, type) and not name.startswith("_")]
    __dir__ = __all__.copy
