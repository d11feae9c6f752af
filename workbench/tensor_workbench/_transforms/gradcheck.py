"""Checking derivatives against finite differences."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from .._autograd.engine import grad
from .._autograd.function import tensors_in
from .._autograd.modes import enable_grad
from .._base import dtypes
from .._base.errors import ArgumentError, AutogradError, ends_at_user_line, warn
from .._core.tensor import Tensor
from .._dispatch import local
from .._ops import stack
from .differentiate import jvp, vjp
from .vmap import vmap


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


def _on_basis(function: Callable[[Tensor], Tensor], like: Tensor, batched: bool) -> np.ndarray:
    """What a linear function makes of each unit vector, one after another."""
    seeds = [_like(like, seed) for seed in np.eye(len(_real_vector(like)))]
    if not seeds:
        return np.zeros(0)
    return _real_vector(vmap(function)(stack(seeds)) if batched else stack([function(seed) for seed in seeds]))


def _by_backward(y: Tensor, x: Tensor, batched: bool) -> np.ndarray:
    shape = len(_real_vector(y)), len(_real_vector(x))
    if not y.requires_grad:
        return np.zeros(shape)
    return _on_basis(lambda seed: grad(y, x, seed, True, materialize_grads=True)[0], y, batched).reshape(shape)


def _by_forward(function: Callable[[Tensor], Tensor], x: Tensor, batched: bool) -> np.ndarray:
    return _on_basis(lambda seed: jvp(function, (x.detach(),), (seed,))[1], x, batched)


def _failed(message: str, raise_exception: bool) -> bool:
    if raise_exception:
        raise GradcheckError(message)
    return False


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
    nondet_tol: float = 0.0,
    check_undefined_grad: bool = True,
    check_grad_dtypes: bool = False,
    check_batched_grad: bool = False,
    check_batched_forward_grad: bool = False,
    check_forward_ad: bool = False,
    check_backward_ad: bool = True,
    fast_mode: bool = False,
) -> bool:
    """Compare the gradients of `func` with finite differences, for each input that requires grad. Use float64.

    The `check_` options choose among backward and forward mode, each alone or under vmap. Two backward passes may
    differ by `nondet_tol`. The whole Jacobian is always compared, and the engine settles dtypes and absent gradients,
    so `fast_mode`, `check_grad_dtypes` and `check_undefined_grad` are hints.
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
            size = len(_real_vector(y)), len(slopes)
            expected = np.array([slope[j] for slope in slopes]).T.reshape(size)

            def output(value: Tensor, i: int = i, j: int = j) -> Tensor:
                return _outputs(func, (*inputs[:i], value, *inputs[i + 1 :]))[j]

            found = {}
            if check_backward_ad:
                found["backward"] = _by_backward(y, x, False)
                if (abs(_by_backward(y, x, False) - found["backward"]) > nondet_tol).any():
                    return _failed(f"backward gave two different gradients for input {i}", raise_exception)
            if check_batched_grad:
                found["backward under vmap"] = _by_backward(y, x, True)
            for batched in [False] * check_forward_ad + [True] * check_batched_forward_grad:
                found["forward mode" + " under vmap" * batched] = _by_forward(output, x, batched).reshape(size[::-1]).T
            for how, actual in found.items():
                if len(wrong := np.argwhere(~np.isclose(actual, expected, rtol, atol))):
                    row, column = wrong[0]
                    return _failed(
                        f"Jacobian mismatch for output {j} with respect to input {i}: element {row} by element "
                        f"{column} is {actual[row, column]:.6g} by {how} and {expected[row, column]:.6g} by finite "
                        f"differences ({len(wrong)} of {actual.size} entries differ)",
                        raise_exception,
                    )
    return True


@enable_grad()
def gradgradcheck(
    func: Callable[..., Any], inputs: Any, grad_outputs: Any = None, *, gen_non_contig_grad_outputs: bool = False,
    check_fwd_over_rev: bool = False, check_rev_over_rev: bool = True, **options: Any,
) -> bool:  # fmt: skip
    """`gradcheck` for second derivatives. It takes the same options."""
    inputs = tuple(inputs) if isinstance(inputs, (tuple, list)) else (inputs,)
    if grad_outputs is None:
        draw = np.random.default_rng(0).standard_normal
        drawn = [_like(y, draw(len(_real_vector(y)))) for y in _outputs(func, inputs)]
        drawn = [stack([y, y], -1)[..., 0] for y in drawn] if gen_non_contig_grad_outputs else drawn
        grad_outputs = [y.detach().requires_grad_() for y in drawn]
    places = [i for i, x in enumerate(inputs) if isinstance(x, Tensor) and x.requires_grad]

    def gradients(*args: Any) -> Any:
        given, seeds = args[: len(inputs)], args[len(inputs) :]
        if local.get().levels:  # Forward mode passes through a transform, and not through `grad`.
            pull = vjp(
                lambda chosen: _outputs(func, tuple(chosen.get(i, x) for i, x in enumerate(given))),
                {i: given[i] for i in places},
            )[1]
            return list(pull(list(seeds))[0].values())
        pairs = [(y, seed) for y, seed in zip(_outputs(func, given), seeds, strict=True) if y.requires_grad]
        wanted = [x for x in given if isinstance(x, Tensor) and x.requires_grad]
        return grad(
            [y for y, _ in pairs], wanted, [seed for _, seed in pairs], create_graph=True, materialize_grads=True
        )

    options |= {"check_forward_ad": check_fwd_over_rev, "check_backward_ad": check_rev_over_rev}
    return gradcheck(gradients, (*inputs, *tensors_in(grad_outputs)), **options)
