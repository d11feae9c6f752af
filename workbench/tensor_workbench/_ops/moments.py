"""Variances and covariances."""

from __future__ import annotations

from typing import Any

from tensor_workbench_kernels.sizes import as_float

from .. import _primitives as P
from .._base.errors import ArgumentError, DTypeError, ShapeError
from .._core.layout import axes_of
from .._core.tensor import Axes, Tensor
from .checks import check
from .promotion import floating_only, rounded_once, to_floating
from .reductions import count
from .registry import function, operator


@operator
@rounded_once
def var(
    input: Tensor,
    dim: Axes = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    """The variance, dividing by the count less `correction`, which is 1 by default."""
    if isinstance(dim, bool):
        dim, unbiased = None, dim
    if correction is not None and unbiased is not None:
        raise ArgumentError("give correction or unbiased, not both")
    if correction is None:
        correction = 1 if unbiased is None else int(unbiased)
    if input.dtype.is_complex:
        return var(input.real, dim, None, keepdim, correction=correction) + var(
            input.imag, dim, None, keepdim, correction=correction
        )
    axes = axes_of(dim, floating_only(input).ndim)
    size = as_float(count(input, axes))
    return P.variance(input, size, max(size - correction, 0.0), axes, keepdim)


@operator
@rounded_once
def std(
    input: Tensor,
    dim: Axes = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    """The standard deviation. The arguments are those of `var`."""
    return P.root_of_spread(var(input, dim, unbiased, keepdim, correction=correction))


def _with_mean(name: str) -> Any:
    def both(
        input: Tensor,
        dim: Axes = None,
        unbiased: bool | None = None,
        keepdim: bool = False,
        *,
        correction: float | None = None,
    ) -> tuple[Tensor, Tensor]:
        spread = getattr(input, name)(dim, unbiased, keepdim, correction=correction)
        return spread, input.mean(None if isinstance(dim, bool) else dim, keepdim)

    both.__name__, both.__qualname__, both.__doc__ = f"{name}_mean", f"{name}_mean", f"`{name}` and `mean`."
    return function(both)


var_mean, std_mean = _with_mean("var"), _with_mean("std")


@operator
@rounded_once
def cov(
    input: Tensor, *, correction: int = 1, fweights: Tensor | None = None, aweights: Tensor | None = None
) -> Tensor:
    """The covariances of the rows. `fweights` counts each observation, and `aweights` says how much it matters."""
    if input.ndim > 2:
        raise ShapeError(f"expected a row for each variable, not shape {list(input.shape)}")
    x = to_floating(input if input.ndim == 2 else input.reshape(1, input.numel()))
    weights = x.new_ones(x.shape[1], dtype=x.dtype.to_real())
    for name, given, whole in (("fweights", fweights, True), ("aweights", aweights, False)):
        if given is not None:
            if given.ndim > 1 or given.numel() != len(weights):
                raise ShapeError(f"{name} must be a vector with one weight for each of {len(weights)} observations")
            if given.is_floating_point() == whole:
                raise DTypeError(f"{name} must be {'integers' if whole else 'floating-point'}, not {given.dtype}")
            check(given >= 0, f"{name} must not be negative")
            weights = weights * given.to(weights.dtype)
    total = weights.sum()
    if fweights is not None or aweights is not None:
        check(total > 0, "the weights add up to zero")
    lost = 1 if aweights is None else (weights * aweights.to(weights.dtype)).sum() / total
    centred = x - (x * weights).sum(1, True) / total
    return (centred @ (centred * weights).mH / (total - correction * lost).clamp(0)).squeeze()


@operator
@rounded_once
def corrcoef(input: Tensor) -> Tensor:
    """The correlations of the rows."""
    c = cov(input)
    if not c.ndim:
        return c / c
    spread = c.diagonal().real.sqrt()
    c = c / spread.unsqueeze(1) / spread
    return P.complex(c.real.clamp(-1, 1), c.imag.clamp(-1, 1)) if c.is_complex() else c.clamp(-1, 1)
