"""Which line of the user's code is running, and how to name it without telling of the machine."""

from __future__ import annotations

import linecache
import os
import re
import sys
import sysconfig
from collections.abc import Callable
from pathlib import PurePath
from types import CodeType, FrameType
from typing import Any, NamedTuple, TypeVar

import tensor_workbench_kernels

from .kinds import Where

T = TypeVar("T")
# A code object and an instruction offset: cheap to take, and turned into a line only when someone asks.
Site = tuple[CodeType, int]
# Whose code a file is: ours or PyTorch's, Python's own, another package's, or the user's.
LIBRARY, STANDARD, INSTALLED, USER = range(4)

_library_prefixes = [
    os.path.dirname(os.path.dirname(__file__)) + os.sep,
    os.path.dirname(tensor_workbench_kernels.__file__) + os.sep,
    "<tensor_workbench",
]
_user_files: set[str] = set()
_STANDARD = (os.path.dirname(os.__file__) + os.sep, sysconfig.get_path("stdlib") + os.sep, "<frozen ")
_PACKAGES = re.compile(r".*[/\\](?:site|dist)-packages[/\\]")
_TYPED_IN = ("<ipython", "<stdin", "<python-input")
_real_files: dict[str, str] = {}


class _ByFile(dict[str, T]):
    def __init__(self, answer: Callable[[str], T]) -> None:
        self._answer = answer

    def __missing__(self, file: str) -> T:
        if len(self) > 4096:  # Each run of a cell may bring a new name.
            self.clear()
        found = self[file] = self._answer(file)
        return found


def _owner(file: str) -> int:
    if file in _user_files:
        return USER
    if file.startswith(tuple(_library_prefixes)):
        return LIBRARY
    if _PACKAGES.match(file):
        return INSTALLED
    if file.startswith(_STANDARD):
        return STANDARD
    return INSTALLED if file.startswith("<") and not file.startswith(_TYPED_IN) else USER


owner = _ByFile(_owner)
is_library = _ByFile(lambda file: owner[file] == LIBRARY)


def treat_as_library(prefix: str) -> None:
    """Look past the frames of files whose path starts with `prefix`."""
    if prefix not in _library_prefixes:
        _library_prefixes.append(prefix)
        owner.clear()
        is_library.clear()


def treat_as_user(file: str) -> None:
    """Take for the user's program a file that seems to be someone else's, such as our demo."""
    _user_files.add(file)
    owner.clear()
    is_library.clear()


def cell_number(file: str) -> int | None:
    """The execution count of the notebook cell that has this real file name."""
    ipython: Any = sys.modules.get("IPython")
    shell = ipython and ipython.get_ipython()
    return getattr(getattr(shell, "compile", None), "_filename_map", {}).get(file)


def _relative(file: str) -> str:
    path = PurePath(file)
    if cell_number(file) is not None and path.is_absolute():
        return f"<cell {path.stem}>"
    if packages := _PACKAGES.match(file):
        return PurePath(file[packages.end() :]).as_posix()
    if not path.is_absolute():
        return path.as_posix()
    for root in map(PurePath, (os.path.realpath(os.curdir), *sorted(map(str, sys.path), key=len, reverse=True))):
        if root.name and path.is_relative_to(root):
            return path.relative_to(root).as_posix()
    return path.name


def _portable(file: str) -> str:
    name = relative = _relative(file)
    namesakes = 1
    while _real_files.setdefault(name, file) != file:
        namesakes += 1
        name = f"{namesakes}/{relative}"
    return name


_portable_names = _ByFile(_portable)


def portable(file: str) -> str:
    """The name that traces give a file: relative to the project or package, since traces are shared."""
    return _portable_names[file]


def real_file(name: str) -> str:
    """The file that this process gave a portable name."""
    return _real_files.get(name, name)


class Location(NamedTuple):
    """A line of source. `file` is portable, and `text` travels with it, so that a trace reads without its files."""

    file: str
    line: int
    function: str = ""
    text: str = ""

    def __str__(self) -> str:
        return f"{file_label(self.file)} line {self.line}"

    def as_data(self) -> Where:
        return {"file": self.file, "line": self.line, "function": self.function, "text": self.text}


def file_label(file: str) -> str:
    """`In[7]` for a notebook cell, otherwise the file's base name."""
    count = cell_number(real_file(file))
    return os.path.basename(file) if count is None else f"In[{count}]"


def user_site(skip: int = 1) -> Site | None:
    """The innermost frame outside the library and Python's own, no closer than `skip` frames above this one."""
    try:
        frame: FrameType | None = sys._getframe(skip)
    except ValueError:
        return None
    while frame is not None:
        code = frame.f_code
        if owner[code.co_filename] > STANDARD:
            return code, frame.f_lasti
        frame = frame.f_back
    return None


def line_in(file: str, line: int, function: str) -> Location:
    """A line of the file with this real name."""
    return Location(portable(file), line, function, linecache.getline(file, line).strip())


def locate(site: Site | Location | None) -> Location | None:
    if site is None or isinstance(site, Location):
        return site
    code, offset = site
    line = next((n for start, end, n in code.co_lines() if start <= offset < end and n), code.co_firstlineno)
    return line_in(code.co_filename, line, code.co_name)


class Locator:
    """`locate`, once for each site."""

    def __init__(self) -> None:
        self._known: dict[tuple[int, Any], tuple[Location | None, object]] = {}

    def __call__(self, site: Site | Location | None) -> Location | None:
        if site is None or isinstance(site, Location):
            return site
        key = id(site[0]), site[1]  # Code objects are slow to hash, and compare without their file's name.
        return (self._known.get(key) or self._known.setdefault(key, (locate(site), site)))[0]


def describe(site: Site | None) -> str:
    """A site as error messages quote it."""
    location = locate(site)
    if location is None:
        return "an unknown line"
    return f"{location} (`{location.text}`)" if location.text else str(location)
