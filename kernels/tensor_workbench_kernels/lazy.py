"""Attributes that are computed at their first use."""

from __future__ import annotations

import contextlib
import functools
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    cached_property = functools.cached_property
else:

    class cached_property(functools.cached_property):
        """Without Python 3.11's lock, which all instances share, and which a forked child may find held for ever."""

        def __init__(self, function: object) -> None:
            super().__init__(function)
            self.lock = contextlib.nullcontext()
