"""Other names for operators, and methods that are also functions."""

from .._core.tensor import Tensor
from . import indexing, nn  # noqa: F401  They declare methods that are named below.
from .arrange import vstack
from .complex_numbers import conj, resolve_conj
from .elementary import acos, acosh, asin, asinh, atan, atan2, atanh
from .pointwise import abs, clamp, div, ge, gt, le, lt, mul, ne, neg, sub, trunc
from .products import outer
from .registry import exported
from .shape import cat, movedim, transpose
from .statistics import trapezoid

_before = set(globals())
absolute, negative, subtract, multiply, divide, clip, fix = abs, neg, sub, mul, div, clamp, trunc
less, less_equal, greater, greater_equal, not_equal = lt, le, gt, ge, ne
arcsin, arccos, arctan, arctan2, arcsinh, arccosh, arctanh = asin, acos, atan, atan2, asinh, acosh, atanh
concat = concatenate = cat
swapaxes = swapdims = transpose
moveaxis, row_stack, ger, trapz, conj_physical, resolve_neg = movedim, vstack, outer, trapezoid, conj, resolve_conj
numel, is_floating_point, is_complex = Tensor.numel, Tensor.is_floating_point, Tensor.is_complex
detach = Tensor.detach
_IN_PLACE = "abs clamp clamp_max clamp_min clip exp fill log neg relu sigmoid sqrt tanh zero"
globals().update({f"{name}_": getattr(Tensor, f"{name}_") for name in _IN_PLACE.split()})
exported.extend(sorted(set(globals()) - _before - {"_before", "_IN_PLACE"}))
