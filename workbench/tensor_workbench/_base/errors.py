"""One family of errors. Each is also the built-in type that PyTorch raises for the same mistake."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from types import TracebackType
from typing import Any, TypeVar, cast

from .location import is_library, locate, real_file, user_site

F = TypeVar("F", bound=Callable[..., Any])


class WorkbenchError(Exception):
    """The base of every error that Tensor Workbench raises on purpose."""

    # Filled in as the error leaves each operator, so that the message names the one that the user called.
    operator = ""
    detail = ""

    def __str__(self) -> str:
        message = super().__str__()
        named = not self.operator or message.startswith(self.operator)
        return (message if named else f"{self.operator}: {message}") + self.detail


class ShapeError(WorkbenchError, RuntimeError, ValueError):
    """Shapes or strides that the operator cannot work with."""


class DTypeError(WorkbenchError, RuntimeError, TypeError):
    """A dtype that the operator cannot work with."""


class ArgumentError(WorkbenchError, ValueError, RuntimeError):
    """An argument of the right type with a value that is not allowed."""


class ArgumentTypeError(WorkbenchError, TypeError):
    """An argument of the wrong type."""


class IndexingError(WorkbenchError, IndexError, RuntimeError):
    """An index or an axis that is out of range, or an index of the wrong kind."""


class DeviceError(WorkbenchError, RuntimeError):
    """Tensors on different devices, or a device that is not there."""


class OutOfMemoryError(WorkbenchError, RuntimeError, MemoryError):
    """An allocation that cannot be met."""


class LinAlgError(WorkbenchError, RuntimeError):
    """A matrix that is singular, not positive-definite or not finite, where that leaves no answer."""


class UnsupportedError(WorkbenchError, NotImplementedError):
    """Something that Tensor Workbench does not do."""


class DispatchError(WorkbenchError, NotImplementedError):
    """An operator with no kernel for the call, or a bad registration."""


class AutogradError(WorkbenchError, RuntimeError):
    """A gradient that cannot be computed, or a write that would make one wrong."""


class TransformError(WorkbenchError, RuntimeError, ValueError):
    """A misuse of vmap, grad or another function transform."""


def user_frames(traceback: TracebackType | None) -> TracebackType | None:
    """The traceback without the library's own frames."""
    if traceback is None:
        return None
    kept = []
    while traceback is not None:
        if not is_library[traceback.tb_frame.f_code.co_filename]:
            kept.append(traceback)
        traceback = traceback.tb_next
    for entry in reversed(kept):
        traceback = TracebackType(traceback, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return traceback


def ends_at_user_line(function: F) -> F:
    """Keep the library's frames out of the tracebacks of the errors that `function` raises on purpose."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except WorkbenchError as error:
            error.__traceback__ = user_frames(error.__traceback__)
            raise

    return cast(F, call)


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the user's line."""
    location = locate(user_site())
    file, line = (real_file(location.file), location.line) if location else ("<unknown>", 0)
    warnings.warn_explicit(message, category, file, line)


def type_name(value: Any) -> str:
    """A value's type as errors name it. Another library's `Tensor` or `Parameter` is told from ours by its package."""
    kind = type(value)
    package = kind.__module__.partition(".")[0]
    alike = kind.__name__ in ("Tensor", "Parameter") and package != "tensor_workbench"
    return f"{package}.{kind.__name__}" if alike else kind.__name__
