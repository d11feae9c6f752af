"""The base class through which operators become Tensor methods. `methods.pyi` lists them for type checkers."""

from __future__ import annotations

from typing import Any

from .._dispatch.keys import Keyed


class Methods(Keyed):
    """A method is the operator's own function: one signature, one docstring and no extra call."""

    __slots__ = ()


def expose(name: str, member: Any) -> None:
    """Fill the method or property `name`. Each is filled once, by the layer that implements it."""
    assert name not in vars(Methods), f"Tensor.{name} is defined twice"
    setattr(Methods, name, member)
