"""Run programs with NumPy: the path for small inputs, and the reference that defines each scalar function."""

from __future__ import annotations

import contextvars
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .expr import REDUCTIONS, Expr, Program

# np.errstate costs more than a small operator does. A copy of this context silences NumPy in a twentieth of the time.
_silent = contextvars.Context()
_silent.run(np.seterr, all="ignore")
quietly = _silent.copy
SHORT_SUM = 4096
_SPECIAL = ("erf", "erfc", "erfinv")


def _special(name: str) -> Callable[..., Any]:
    def function(*args: Any) -> Any:
        import scipy.special  # Slow to import, and seldom needed.

        return getattr(scipy.special, name)(*args).astype(np.result_type(*args), copy=False)

    return function


def _power(base: Any, exponent: Any) -> Any:
    if np.result_type(base, exponent).kind != "i":
        return np.power(base, exponent)
    # Only 1 and -1 have a whole reciprocal.
    negative = np.less(exponent, 0)
    whole = np.power(base, np.where(negative, exponent & 1, exponent).astype(np.result_type(base, exponent)))
    return np.where(negative & (np.abs(base) != 1), whole.dtype.type(0), whole)


def _complex(real: Any, imag: Any) -> Any:
    out = np.empty(np.broadcast_shapes(np.shape(real), np.shape(imag)), np.result_type(real, imag, np.complex64))
    out.real, out.imag = real, imag
    return out


def _arg_reduce(find: Callable[..., Any]) -> Callable[[Any, tuple[int, ...]], Any]:
    def reduce(x: Any, axes: tuple[int, ...]) -> Any:
        rows = np.moveaxis(x, axes, range(-len(axes), 0))
        kept = rows.shape[: x.ndim - len(axes)]
        return np.expand_dims(find(rows.reshape((*kept, math.prod(rows.shape[len(kept) :]))), axis=-1), axes)

    return reduce


def _sum(x: Any, axes: tuple[int, ...]) -> Any:
    # NumPy adds pairwise only along contiguous memory, so long sums need a wider total.
    if x.size > SHORT_SUM and x.dtype.char in "fF":
        return np.add.reduce(x, axes, np.result_type(x.dtype, np.float64), keepdims=True).astype(x.dtype)
    return np.add.reduce(x, axes, x.dtype, keepdims=True)


def _cast(x: Any, dtype: np.dtype) -> Any:
    x = np.asarray(x)
    return (x.real if x.dtype.kind == "c" and dtype.kind not in "cb" else x).astype(dtype)


FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("abs", "sign", "floor", "ceil", "trunc", "signbit", "sqrt", "conj")},
    **{name: getattr(np, name) for name in ("exp", "exp2", "expm1", "log", "log2", "log10", "log1p")},
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{name: getattr(np, name) for name in ("asin", "acos", "atan", "asinh", "acosh", "atanh", "atan2")},
    **{name: getattr(np, name) for name in ("add", "floor_divide", "remainder", "fmod", "maximum", "minimum")},
    **{name: getattr(np, name) for name in ("hypot", "copysign", "nextafter", "where")},
    **{name: getattr(np, name) for name in ("bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_not")},
    **{name: _special(name) for name in _SPECIAL},
    "lgamma": lambda x: _special("gammaln")(np.maximum(x, np.finfo(x.dtype).min)),  # SciPy gives -inf for -inf.
    "neg": np.negative,
    "round": np.rint,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "pow": _power,
    "shift_left": np.left_shift,
    "shift_right": np.right_shift,
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "real": lambda x: np.array(np.real(x)),
    "imag": lambda x: np.array(np.imag(x)),
    "complex": _complex,
    "sum": _sum,
    "prod": lambda x, axes: np.multiply.reduce(x, axes, x.dtype, keepdims=True),
    "amax": lambda x, axes: np.maximum.reduce(x, axes, keepdims=True),
    "amin": lambda x, axes: np.minimum.reduce(x, axes, keepdims=True),
    "argmax": _arg_reduce(np.argmax),
    "argmin": _arg_reduce(np.argmin),
}


def ufunc(node: Expr) -> np.ufunc | None:
    """The function of NumPy or SciPy that gives this node as it is."""
    if node.op in _SPECIAL and node.dtype.char in "fd":
        import scipy.special

        return getattr(scipy.special, node.op)
    found = np.power if node.op == "pow" and node.dtype.kind != "i" else FUNCTIONS.get(node.op)
    return found if isinstance(found, np.ufunc) else None


def _spread(x: Any, shape: tuple[int, ...]) -> Any:
    return x if x.shape == shape else np.broadcast_to(x, shape)


def source(program: Program) -> str:
    """The program as a Python function of `(shape, axes, *operands)`."""
    names, constants = dict[Expr, str](), list[str]()
    lines = [f"def kernel({', '.join(['shape', 'axes', *(f'x{i}' for i in range(len(program.operands)))])}):"]
    for node in program.nodes:
        args = ", ".join(names[arg] for arg in node.args)
        if node.op == "operand":
            names[node] = f"x{node.value}"
            continue
        if node.op == "constant":  # Made once, and as an array, which NumPy takes faster than a scalar.
            names[node] = f"c{len(constants)}"
            constants.append(f"{names[node]} = array({node.dtype.name}({node.value!r}))")
            continue
        if node.op == "position":
            value = "positions(shape)"
        elif node.op == "cast":
            value = f"cast({args}, dtype({node.dtype.name}))"
        elif node.op in REDUCTIONS:
            value = f"{node.op}(spread({args}, shape), axes)"
        else:
            value = f"{node.op}({args})"
        names[node] = f"v{len(lines)}"
        lines.append(f"    {names[node]} = {value}")
    results = ", ".join(names[node] + ".copy()" * (node.op == "constant") for node in program.outputs)
    return "\n".join([*constants, *lines, f"    return ({results},)"])


@functools.lru_cache(maxsize=4096)
def function(program: Program) -> Callable[..., tuple[Any, ...]]:
    scope: dict[str, Any] = {node.dtype.name: node.dtype.type for node in program.nodes} | FUNCTIONS
    scope.update(array=np.array, cast=_cast, dtype=np.dtype, spread=_spread, inf=math.inf, nan=math.nan)
    scope["positions"] = lambda shape: np.arange(math.prod(shape), dtype=np.int64).reshape(shape)
    quietly().run(exec, compile(source(program), f"<tensor_workbench {program.name}>", "exec"), scope)
    return scope["kernel"]


def run(program: Program, operands: Sequence[Any], shape: tuple[int, ...], axes: tuple[int, ...] = ()) -> list[Any]:
    """Evaluate into fresh arrays. Operands are arrays or NumPy scalars; `axes` are the row axes, negative and sorted.

    An output has the iteration shape, with 1 along the row axes if it is `per_row`.
    """
    results: list[Any] = []
    for value, per_row in zip(quietly().run(function(program), shape, axes, *operands), program.per_row, strict=True):
        array = np.asarray(value)
        if not per_row and array.shape != shape:
            array = np.broadcast_to(array, shape).copy()
        elif axes and not array.flags.c_contiguous:
            array = array.copy()
        elif any(array is other for other in (*operands, *results)):
            array = array.copy("K" if all(array.strides) else "C")
        results.append(array)
    return results
