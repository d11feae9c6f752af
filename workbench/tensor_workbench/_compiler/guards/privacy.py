"""Guards must hold every string that a call can reach, but a report shows only those that its code mentions.

The walk marks each string as it writes it down, since it may not have read the code yet.
"""

from __future__ import annotations

import re
from collections.abc import Container

_MARKED = re.compile("\0([^\0]*)\0([^\0]*)\0")
_LAST_NAME = re.compile("(?:(\\w+)|\\[\0[^\0]*\0'(\\w+)'\0\\])$")


def marked(text: str | bytes, instead: str) -> str:
    return f"\0{instead}\0{text!r}\0"


def last_name(path: str) -> str:
    """The variable, attribute or key that a path ends in, if any."""
    found = _LAST_NAME.search(path)
    return (found[1] or found[2]) if found else ""


def redacted(text: str, shown: Container[str]) -> str:
    """`shown` has the `repr` of each string that may appear."""
    return _MARKED.sub(lambda found: found[2] if found[2] in shown else found[1], text) if "\0" in text else text
