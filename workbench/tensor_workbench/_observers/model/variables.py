"""The user's variables and source lines, for findings that name them."""

from __future__ import annotations

import functools
import inspect
import itertools
import linecache
import re
import sys
from collections.abc import Iterable, Iterator
from types import CodeType, FrameType
from typing import Any

from ..._base.location import USER, Location, line_in, owner

_SWITCHES = re.compile(r"\b(no_grad|inference_mode|set_grad_enabled)\b")


def user_frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if owner[frame.f_code.co_filename] == USER:
            yield frame
        frame = frame.f_back


def call_stack() -> int:
    """Equal each time that a program comes to one line by the same calls."""
    return hash(tuple([(frame.f_code.co_name, _position(frame.f_code, frame.f_lasti)) for frame in user_frames()]))


@functools.lru_cache(maxsize=1024)
def _position(code: CodeType, offset: int) -> object:
    """A call's offset moves when Python specialises it, but its columns do not."""
    return next(itertools.islice(code.co_positions(), max(offset, 0) // 2, None), None)


def is_in_a_checkpoint() -> bool:
    """Whether PyTorch's reentrant checkpoint is running its forward."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_code.co_qualname != "CheckpointFunction.forward":
        frame = frame.f_back
    return frame is not None


def variables() -> list[tuple[str, Any]]:
    """Those of the running functions, then of their modules and of the notebook. Private names come last."""
    found: list[tuple[str, Any]] = []
    scopes: dict[int, Any] = {}
    for frame in user_frames():
        names = frame.f_locals
        found += names.items()
        if type(names) is dict and frame.f_code.co_flags & inspect.CO_OPTIMIZED:
            names.clear()  # Before Python 3.13 this is a copy, which would keep the frame's tensors alive.
        scopes[id(frame.f_globals)] = frame.f_globals
    for scope in (*scopes.values(), vars(sys.modules["__main__"])):
        found += list(scope.items())
    return sorted(found, key=lambda pair: str(pair[0]).startswith("_") or pair[0] == "Out")


def line_that_adds(variable: str, codes: Iterable[CodeType]) -> Location | None:
    """A line of these functions that appends to the variable, or assigns it something made from itself."""
    name = re.escape(re.findall(r"[\w]+", variable.partition("[")[0])[-1])
    adds = re.compile(rf"\b{name}(\[.*\])*(\.(append|extend|add|insert)\(|\s*\+=|(?<=\])\s*=[^=]|\s*=.*\b{name}\b)")
    for code in codes:
        for line in sorted({line for _, _, line in code.co_lines() if line}):
            text = linecache.getline(code.co_filename, line).partition("#")[0]
            if adds.search(text) and not text.startswith("get_ipython()"):  # That quotes a magic's whole cell.
                return line_in(code.co_filename, line, code.co_name)
    return None


def line_that_disables_gradients() -> Location | None:
    """The innermost `with no_grad():` around the running line, or its decorator."""
    for frame in user_frames():
        code, indent = frame.f_code, sys.maxsize
        for line in range(frame.f_lineno, code.co_firstlineno - 1, -1):
            text = linecache.getline(code.co_filename, line)
            depth = len(text) - len(text.lstrip())
            if text.strip() and (depth < indent or text.lstrip().startswith("@")):
                if text.lstrip().startswith(("with ", "@")) and _SWITCHES.search(text):
                    return line_in(code.co_filename, line, code.co_name)
                indent = depth
    return None
