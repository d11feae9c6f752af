"""Primitives that make values from nothing but their position: constants, ranges and random numbers."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tensor_workbench_kernels import expr as E
from tensor_workbench_kernels.expr import Expr

from .._base.dtypes import limits
from .formula import FACTORY, formula

# SplitMix64 (Steele, Lea and Flood, 2014): draw number n is a hash of n, so any thread or device can make any draw.
_GOLDEN = 0x9E3779B97F4A7C15
_ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))


def _bits(number: Expr) -> Expr:
    z = number.to(np.uint64) * _GOLDEN
    for shift, factor in _ROUNDS:
        z = (z ^ (z >> shift)) * factor
    return z ^ (z >> 31)


def _fraction(bits: Expr, count: int, dtype: Any) -> Expr:
    """The top `count` bits as a number in [0, 1)."""
    return (bits >> (64 - count)).to(np.int32 if count < 32 else np.int64).to(dtype) * 2.0**-count


def _wide(dtype: np.dtype) -> Any:
    return np.float64 if dtype == np.float64 else np.float32


def _uniform(counter: Expr, *, dtype: np.dtype) -> Expr:
    return _fraction(_bits(counter + E.position()), limits(dtype).nmant + 1, _wide(dtype)).to(dtype)


def _normal(counter: Expr, *, dtype: np.dtype) -> Expr:
    """Box and Muller's method, on two draws."""
    wide = _wide(dtype)
    u, v = (_fraction(_bits(counter + E.position() * 2 + i), np.finfo(wide).nmant + 1, wide) for i in (0, 1))
    return (E.call("sqrt", -2 * E.call("log", 1 - u)) * E.call("cos", v * (2 * math.pi))).to(dtype)


full = formula("full", lambda value, *, dtype: value.to(dtype), FACTORY)
iota = formula("iota", lambda: E.position(), FACTORY)
uniform = formula("uniform", _uniform, FACTORY)
normal = formula("normal", _normal, FACTORY)
random_below = formula(
    "random_below",
    lambda counter, span, low: (
        E.call("remainder", _bits(counter + E.position()), span.to(np.uint64)).to(np.int64) + low
    ),
    FACTORY,
)
random_bits = formula("random_bits", lambda counter: _bits(counter + E.position()).to(np.int64), FACTORY)
