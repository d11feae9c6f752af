"""Functions of each element, or of each pair of elements."""

# ruff: noqa: F403
from .arithmetic import *
from .comparison import *
from .exponentials import *
from .logic import *
from .protocol import *
from .rounding import *
from .special import *
from .trigonometry import *
