"""The public operators, all composed of primitives. Importing them also fills in Tensor's methods."""

# ruff: noqa: F401, F403
from typing import TYPE_CHECKING

from .. import _autograd, _backends
from .._core.tensor import Tensor
from .._dispatch import observe
from . import copies, foreach, registry, subscripts  # The default generator is filled as it is made.
from .complex_numbers import *
from .control import *
from .convert import *
from .creation import *
from .diagonals import *
from .gathering import *
from .histograms import *
from .joining import *
from .matrices import *
from .memory import *
from .moments import *
from .nn import relu
from .norms import *
from .pointwise import *
from .printing import *
from .products import *
from .promotion import result_type
from .queries import *
from .random import *
from .reductions import *
from .repeating import *
from .sampling import *
from .scans import *
from .scattering import *
from .search import *
from .signals import *
from .sorting import *
from .subscripts import *
from .tensor_types import *
from .views import *

numel, is_floating_point, is_complex, detach = Tensor.numel, Tensor.is_floating_point, Tensor.is_complex, Tensor.detach

# The methods that are also functions, besides the operators.
_METHODS = """detach get_device is_complex is_floating_point numel abs_ acos_ acosh_ addmv_ arccos_ arccosh_ arcsin_
    arcsinh_ arctan_ arctanh_ as_strided_ asin_ asinh_ atan_ atanh_ ceil_ clamp_ clamp_max_ clamp_min_
    clip_ conj_physical_ cos_ cosh_ deg2rad_ detach_ erf_ erfc_ exp_ exp2_ expm1_ fill_ fix_ floor_
    frac_ gcd_ i0_ index_put_ lcm_ ldexp_ log_ log10_ log1p_ log2_ logit_ nan_to_num_ neg_ negative_
    rad2deg_ reciprocal_ relu_ round_ rsqrt_ sigmoid_ sin_ sinc_ sinh_ sqrt_ square_ tan_ tanh_ trunc_
    xlogy_ zero_"""
registry.exported.update({name: getattr(Tensor, name) for name in _METHODS.split()})

if not TYPE_CHECKING:
    __all__ = list(registry.exported)

    def __getattr__(name: str) -> object:
        if name not in registry.exported:
            raise AttributeError(f"there is no operator {name!r}")
        return registry.exported[name]
