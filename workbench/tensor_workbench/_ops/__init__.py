"""The public operators, all composed of primitives. Importing them also fills in Tensor's methods."""

# ruff: noqa: F403
from typing import TYPE_CHECKING

from .. import _autograd, _backends  # noqa: F401
from .._dispatch import observe  # noqa: F401
from . import registry
from .aliases import *
from .arrange import *
from .complex_numbers import *
from .convert import *
from .creation import *
from .elementary import *
from .indexing import *
from .legacy import *
from .matrices import *
from .nn import *
from .norms import *
from .pointwise import *
from .printing import *
from .products import *
from .promotion import result_type  # noqa: F401
from .random import *
from .reduce import *
from .sampling import *
from .search import *
from .selection import *
from .shape import *
from .signals import *
from .statistics import *
from .strided import *

if not TYPE_CHECKING:
    __all__ = registry.exported
