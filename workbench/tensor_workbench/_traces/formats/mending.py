"""Events that are not valid JSON: torch.profiler does not escape names, and writes some arguments as bare words."""

from __future__ import annotations

import json
import re
from typing import Any

_KEY = r'"(?:ph|name|cat|pid|tid|ts|dur|args|id|kind)"\s*:'
# Where one event of an array ends and the next begins, and where the last one ends.
BETWEEN_EVENTS = re.compile(r"\}(?=\s*,\s*\{\s*" + _KEY + ")")
AFTER_EVENTS = re.compile(r'\}(?=\s*,?\s*\]\s*(?:\}\s*\Z|,\s*"|\Z))')

_NAME = re.compile(r'("name"\s*:\s*)"(.*?)"(?=\s*,\s*' + _KEY + r"|\s*\}\s*\Z)", re.DOTALL)
_BARE_WORD = re.compile(r'("\s*:\s*)(?!true\b|false\b|null\b)(-?[A-Za-z][\w/.+-]*)(?=\s*[,}])')
_ARGUMENTS = re.compile(r'("args"\s*:\s*)\{.*\}(?=.*\}\s*\Z)', re.DOTALL)
_LONGEST = 2**14  # The patterns would take quadratic time on a huge event.


def mended(text: str, decode: Any) -> Any:
    """The event that `text` was meant to be, if need be without its arguments, or None."""
    if len(text) > _LONGEST:
        return None
    worded = _BARE_WORD.sub(r'\1"\2"', text)
    named = _NAME.sub(lambda found: found[1] + json.dumps(found[2]), worded, count=1)
    for attempt in (worded, named, _ARGUMENTS.sub(r"\1{}", named, count=1)):
        try:
            value, end = decode(attempt)
        except ValueError:
            continue
        if end == len(attempt):
            return value
    return None
