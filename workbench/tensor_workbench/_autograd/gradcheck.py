"""Checking derivatives against finite differences."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from .._base import dtypes
from .._base.errors import ArgumentError, AutogradError, ends_at_user_line, warn
from .._core.tensor import Tensor
from .engine import grad
from .function import tensors_in
from .modes import enable_grad


class GradcheckError(AutogradError):
    """A derivative disagrees with finite differences."""


def _real_vector(x: Tensor) -> np.ndarray:
    """The elements in float64. A complex one counts as two."""
    values = x.detach().cpu().numpy()
    return values.astype(np.complex128 if x.is_complex() else np.float64).reshape(-1).view(np.float64)


def _like(x: Tensor, vector: np.ndarray) -> Tensor:
    return x.new_tensor(vector.view(np.complex128) if x.is_complex() else vector).view(x.shape)


def _outputs(func: Callable[..., Any], inputs: tuple[Any, ...]) -> list[Tensor]:
    return [y for y in tensors_in(func(*inputs)) if y.dtype._category >= dtypes.FLOATING]


def _numerical(evaluate: Callable[[], list[np.ndarray]], x: Tensor, eps: float) -> list[list[np.ndarray]]:
    """For each element of `x`, each output's slope. `x` is nudged in place, as `func` may reach it by another name."""
    data, start, slopes = x.detach(), _real_vector(x), []
    try:
        for position in range(len(start)):
            ends = []
            for step in (eps, -eps):
                nudged = start.copy()
                nudged[position] += step
                data.copy_(_like(x, nudged))
                ends.append(evaluate())
            slopes.append([(high - low) / (2 * eps) for high, low in zip(*ends, strict=True)])
    finally:
        data.copy_(_like(x, start))
    return slopes


def _analytical(y: Tensor, x: Tensor) -> np.ndarray:
    jacobian = np.zeros((len(_real_vector(y)), len(_real_vector(x))))
    for row, seed in enumerate(np.eye(len(jacobian)) if y.requires_grad else ()):
        found = grad(y, x, _like(y, seed), retain_graph=True, allow_unused=True)[0]
        jacobian[row] = 0 if found is None else _real_vector(found)
    return jacobian


@ends_at_user_line
@enable_grad()
def gradcheck(
    func: Callable[..., Any],
    inputs: Any,
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
    fast_mode: bool = False,
) -> bool:
    """Compare the gradients of `func` with finite differences, for each input that requires grad. Use float64.

    `fast_mode` is a hint: the whole Jacobian is always compared.
    """
    inputs = tuple(inputs) if isinstance(inputs, (tuple, list)) else (inputs,)
    checked = {i: x for i, x in enumerate(inputs) if isinstance(x, Tensor) and x.requires_grad}
    if not checked:
        raise ArgumentError("gradcheck needs at least one input with requires_grad=True")
    if any(x.dtype.to_real() is not dtypes.float64 for x in checked.values()):
        warn("gradcheck: finite differences need float64 inputs to be accurate; convert them with .double()")
    for i, x in checked.items():
        slopes = _numerical(lambda: [_real_vector(y) for y in _outputs(func, inputs)], x, eps)
        for j, y in enumerate(_outputs(func, inputs)):
            analytical = _analytical(y, x)
            numerical = np.array([slope[j] for slope in slopes]).T.reshape(analytical.shape)
            wrong = np.argwhere(~np.isclose(analytical, numerical, rtol, atol))
            if len(wrong) and not raise_exception:
                return False
            if len(wrong):
                row, column = wrong[0]
                raise GradcheckError(
                    f"Jacobian mismatch for output {j} with respect to input {i}: element {row} by element {column} is "
                    f"{analytical[row, column]:.6g} by backward and {numerical[row, column]:.6g} by finite differences "
                    f"({len(wrong)} of {analytical.size} entries differ)"
                )
    return True


@enable_grad()
def gradgradcheck(func: Callable[..., Any], inputs: Any, grad_outputs: Any = None, **options: Any) -> bool:
    """`gradcheck` for second derivatives. It takes the same options."""
    inputs = tuple(inputs) if isinstance(inputs, (tuple, list)) else (inputs,)
    if grad_outputs is None:
        draw = np.random.default_rng(0).standard_normal
        grad_outputs = [_like(y, draw(len(_real_vector(y)))).detach().requires_grad_() for y in _outputs(func, inputs)]

    def gradients(*args: Any) -> Any:
        given, seeds = args[: len(inputs)], args[len(inputs) :]
        pairs = [(y, seed) for y, seed in zip(_outputs(func, given), seeds, strict=True) if y.requires_grad]
        wanted = [x for x in given if isinstance(x, Tensor) and x.requires_grad]
        return grad([y for y, _ in pairs], wanted, [seed for _, seed in pairs], create_graph=True, allow_unused=True)

    return gradcheck(gradients, (*inputs, *tensors_in(grad_outputs)), **options)
