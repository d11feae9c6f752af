"""The version of PyTorch that the workbench answers to."""

from __future__ import annotations

import importlib.metadata
import operator
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any


def _release(version: Any) -> tuple[int, ...] | None:
    text = ".".join(map(str, version)) if isinstance(version, tuple) else str(version)
    found = re.match(r"\d+(\.\d+)*", text)
    return (*map(int, found[0].split(".")), 0, 0)[:3] if found else None


def _comparing(relation: Callable[[Any, Any], bool]) -> Any:
    def compare(self: str, other: Any) -> bool:
        release = _release(other)
        return relation(str(self), other) if release is None else relation(_release(self), release)

    return compare


class TorchVersion(str):
    """A string that compares as a version, with strings and tuples: as text, 2.13 would come before 2.4."""

    __lt__, __le__, __gt__, __ge__ = map(_comparing, (operator.lt, operator.le, operator.gt, operator.ge))
    __eq__, __ne__ = map(_comparing, (operator.eq, operator.ne))
    __hash__ = str.__hash__

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)  # Programs put it in checkpoints, which then load anywhere.


VERSION = TorchVersion("2.13.0+workbench")


class Distribution(importlib.metadata.Distribution):
    def read_text(self, filename: str) -> str | None:
        files = {"METADATA": f"Metadata-Version: 2.1\nName: torch\nVersion: {VERSION}\n", "top_level.txt": "torch\n"}
        return files.get(filename)

    def locate_file(self, path: Any) -> Any:
        return Path(__file__).parent / path
