"""Which line of the user's code is running."""

from __future__ import annotations

import linecache
import os
import sys
from types import CodeType, FrameType
from typing import Any, NamedTuple

import tensor_workbench_kernels

# A code object and an instruction offset: cheap to take, and turned into a line only when someone asks.
Site = tuple[CodeType, int]

_library_prefixes = [
    os.path.dirname(os.path.dirname(__file__)) + os.sep,
    os.path.dirname(tensor_workbench_kernels.__file__) + os.sep,
    "<tensor_workbench",
]
_user_files: set[str] = set()


class _LibraryFiles(dict[str, bool]):
    def __missing__(self, file: str) -> bool:
        if len(self) > 4096:  # Each run of a cell may bring a new name.
            self.clear()
        found = self[file] = file.startswith(tuple(_library_prefixes)) and file not in _user_files
        return found


is_library = _LibraryFiles()


def treat_as_library(prefix: str) -> None:
    """Look past the frames of files whose path starts with `prefix`."""
    if prefix not in _library_prefixes:
        _library_prefixes.append(prefix)
        is_library.clear()


def treat_as_user(file: str) -> None:
    """Stop at the frames of a file that is shipped with the library but stands for a user's program."""
    _user_files.add(file)
    is_library.clear()


class Location(NamedTuple):
    """A line of source. `text` travels with it, so that a saved trace reads without its files."""

    file: str
    line: int
    function: str = ""
    text: str = ""

    def __str__(self) -> str:
        return f"{file_label(self.file)} line {self.line}"


def file_label(file: str) -> str:
    """`In[7]` for a notebook cell, otherwise the file's base name."""
    ipython: Any = sys.modules.get("IPython")
    shell = ipython and ipython.get_ipython()
    count = getattr(getattr(shell, "compile", None), "_filename_map", {}).get(file)
    return os.path.basename(file) if count is None else f"In[{count}]"


def user_site(skip: int = 1) -> Site | None:
    """The innermost frame outside the library, looking no closer than `skip` frames above this one."""
    try:
        frame: FrameType | None = sys._getframe(skip)
    except ValueError:
        return None
    while frame is not None:
        code = frame.f_code
        if not is_library[code.co_filename]:
            return code, frame.f_lasti
        frame = frame.f_back
    return None


def locate(site: Site | None) -> Location | None:
    if site is None:
        return None
    code, offset = site
    line = next((n for start, end, n in code.co_lines() if start <= offset < end and n), code.co_firstlineno)
    return Location(code.co_filename, line, code.co_name, linecache.getline(code.co_filename, line).strip())


def describe(site: Site | None) -> str:
    """A site as error messages quote it."""
    location = locate(site)
    if location is None:
        return "an unknown line"
    return f"{location} (`{location.text}`)" if location.text else str(location)
