"""Linear algebra on matrices in the last two axes, for `wb.linalg`."""

# ruff: noqa: F403
from .elimination import *
from .functions import *
from .lowrank import *
from .orthogonal import *
from .solving import *
from .spectral import *
