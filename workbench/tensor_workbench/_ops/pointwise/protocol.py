"""Python's reflected and comparison operators."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..._core.methods import expose
from ..._core.tensor import Tensor
from .arithmetic import add, div, floor_divide, mul, pow, remainder, sub
from .comparison import eq, ge, gt, le, lt, ne
from .logic import bitwise_and, bitwise_or, bitwise_xor


def _reflected(call: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda self, other: call(other, self)


def _comparison(call: Callable[..., Tensor]) -> Callable[..., Any]:
    # `x == None` and `x in [None]` are False, as Python's protocol has it.
    return lambda self, other: NotImplemented if other is None or isinstance(other, _FOREIGN) else call(self, other)


_FOREIGN = (str, bytes, list, tuple, dict, set, type, slice, type(...))
_REFLECTED = {"add": add, "sub": sub, "mul": mul, "truediv": div, "div": div, "floordiv": floor_divide, "pow": pow}
for _name, _call in {**_REFLECTED, "mod": remainder, "and": bitwise_and, "or": bitwise_or, "xor": bitwise_xor}.items():
    expose(f"__r{_name}__", _reflected(_call))
for _call in (eq, ne, lt, le, gt, ge):
    expose(f"__{_call.__name__}__", _comparison(_call))
expose("__pos__", lambda self: self)
