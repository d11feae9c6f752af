"""Limited-memory BFGS."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable
from typing import Any

from .. import _ops as ops
from .._autograd.modes import enable_grad, no_grad
from .._base.errors import ArgumentError
from .._core.tensor import Tensor
from .optimizer import Optimizer


class LBFGS(Optimizer):
    """A quasi-Newton method for small, deterministic problems. `step` needs a closure, and calls it many times."""

    def __init__(
        self, params: Iterable[Any], lr: float = 1, max_iter: int = 20, max_eval: int | None = None,
        tolerance_grad: float = 1e-7, tolerance_change: float = 1e-9, history_size: int = 100,
        line_search_fn: str | None = None,
    ) -> None:  # fmt: skip
        settings = {
            "lr": lr, "max_iter": max_iter, "max_eval": max_eval or max_iter * 5 // 4, "tolerance_grad": tolerance_grad,
            "tolerance_change": tolerance_change, "history_size": history_size, "line_search_fn": line_search_fn,
        }  # fmt: skip
        super().__init__(params, settings)
        if lr < 0 or len(self.param_groups) > 1 or line_search_fn not in (None, "strong_wolfe"):
            raise ArgumentError(
                "LBFGS takes one parameter group, lr >= 0 and a line_search_fn of None or 'strong_wolfe'"
            )

    def _move(self, origin: Tensor, direction: Tensor, distance: float) -> None:
        params = list(map(_real, self._parameters()))
        for parameter, part in zip(
            params, (origin + distance * direction).split([p.numel() for p in params]), strict=True
        ):
            parameter.copy_(part.view(parameter.shape))

    def step(self, closure: Callable[[], Any]) -> Any:  # type: ignore[override]
        """Run up to `max_iter` iterations. Returns the loss from before them."""
        group, params = self.param_groups[0], self._parameters()
        state = self.state[params[0]]
        state |= {"func_evals": 0, "n_iter": 0, "old_dirs": [], "old_stps": [], "ro": [], "H_diag": 1.0} | state
        budget, small = state["func_evals"] + group["max_eval"], group["tolerance_change"]

        def evaluate() -> tuple[Any, Tensor]:
            with enable_grad():
                loss = closure()
            state["func_evals"] += 1
            return loss, ops.cat([_real(ops.zeros_like(p) if p.grad is None else p.grad).reshape(-1) for p in params])

        def at(distance: float) -> tuple[float, Tensor]:
            self._move(origin, direction, distance)
            loss, grad = evaluate()
            return float(loss), grad

        with no_grad():
            first, grad = evaluate()
            loss = float(first)
            for left in reversed(range(group["max_iter"])):
                if grad.abs().max() <= group["tolerance_grad"]:
                    break
                direction = _direction(state, grad, group["history_size"])
                distance = float(group["lr"]) * (1.0 if state["n_iter"] else min(1.0, 1 / float(grad.abs().sum())))
                state.update(n_iter=state["n_iter"] + 1, d=direction, t=distance, prev_flat_grad=grad, prev_loss=loss)
                if grad.dot(direction) > -small:
                    break
                origin = ops.cat([_real(p).reshape(-1) for p in params])
                if group["line_search_fn"]:
                    distance, loss, grad = _strong_wolfe(at, direction, distance, loss, grad)
                    state["t"] = distance
                elif left:
                    loss, grad = at(distance)
                self._move(origin, direction, distance)
                change = min(abs(loss - state["prev_loss"]), float(direction.abs().max()) * distance)
                if state["func_evals"] >= budget or change < small:
                    break
        return first


def _real(x: Tensor) -> Tensor:
    return ops.view_as_real(x) if x.is_complex() else x


def _direction(state: dict[str, Any], grad: Tensor, history_size: int) -> Tensor:
    """Remember the last step, then apply the estimate of the inverse Hessian by the two-loop recursion."""
    columns = [state[name] for name in ("old_dirs", "old_stps", "ro")]
    if state["n_iter"]:
        change, move = grad - state["prev_flat_grad"], state["d"] * state["t"]
        if (curvature := float(change.dot(move))) > 1e-10:
            for column, value in zip(columns, (change, move, 1 / curvature), strict=True):
                column[:] = [*column, value][-history_size:]
            state["H_diag"] = curvature / float(change.dot(change))
    history, direction, weights = list(zip(*columns, strict=True)), -grad, []
    for change, move, scale in reversed(history):
        weights.append(move.dot(direction) * scale)
        direction = direction - weights[-1] * change
    direction = direction * state["H_diag"]
    for change, move, scale in history:
        direction = direction + (weights.pop() - change.dot(direction) * scale) * move
    return direction


def _strong_wolfe(
    at: Callable[[float], tuple[float, Tensor]], direction: Tensor, guess: float, loss: float, grad: Tensor
) -> tuple[float, float, Tensor]:
    """A distance along the direction, with the loss and gradient there. If the search fails, the best one seen."""
    import numpy as np
    from scipy.optimize import line_search

    seen = {0.0: (loss, grad)}

    def probe(multiple: Any) -> tuple[float, Tensor]:
        distance = float(multiple[0]) * guess
        if distance not in seen:
            seen[distance] = at(distance)
        return seen[distance]

    def slope(multiple: Any) -> Any:
        return np.array([float(probe(multiple)[1].dot(direction)) * guess])

    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        found = line_search(lambda multiple: probe(multiple)[0], slope, np.zeros(1), np.ones(1), maxiter=25)[0]
    best = min(seen, key=lambda distance: seen[distance][0]) if found is None else float(found) * guess
    return best, *(seen.get(best) or at(best))
