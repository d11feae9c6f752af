"""Changes to a tensor object itself."""

from __future__ import annotations

from .._base.errors import AutogradError
from .._core.tensor import Tensor, become, fresh


def swap_tensors(t1: Tensor, t2: Tensor) -> None:
    """Exchange the contents, classes and attributes of two tensors, so that whoever holds one now has the other."""
    if fresh(t1).grad_fn is not None or fresh(t2).grad_fn is not None:
        raise AutogradError("swap_tensors takes tensors without a history; use .detach()")
    for tensor in (t1, t2):
        for view in [ref() for ref in getattr(tensor._storage, "views", ())]:
            if view is not None and view._view is not None and view._view[0] is tensor:
                view._view = None  # It keeps its memory, and must not be taken again from the new contents.
    held = become(object.__new__(Tensor), t1)
    become(t1, t2)
    become(t2, held)
    t1.__class__, t2.__class__ = type(t2), type(t1)
    t1.__dict__, t2.__dict__ = vars(t2), vars(t1)
