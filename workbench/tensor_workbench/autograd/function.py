"""Operations whose derivative the user writes."""

from .._autograd.function import Function, FunctionCtx, once_differentiable

__all__ = ["BackwardCFunction", "Function", "FunctionCtx", "InplaceFunction", "once_differentiable"]

BackwardCFunction = FunctionCtx


class InplaceFunction(Function):
    """A Function that remembers whether it was asked to work in place."""

    def __init__(self, inplace: bool = False) -> None:
        self.inplace = inplace
