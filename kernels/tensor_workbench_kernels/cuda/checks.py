"""Checks of values on the device, and reads of it. A verdict is fetched at once, or stays there until the next read.

The kernels that use an index are masked by its range, so they need no verdict to stay within their arrays.
"""

from __future__ import annotations

import atexit
import sys
from typing import Any

import numpy as np

from .. import expr as E
from ..backend import Launch, Refused
from ..layout import Layout
from ..locks import process_lock
from . import runtime
from .array import Array, download, empty, upload
from .programs import apply, contiguous, copied, copy, kernels

_lock = process_lock()
# For each stream with checks that nobody has read: the number of the first that failed, or 0, its value and its limit.
_records: dict[runtime.Stream, Array] = {}
_numbers: dict[tuple[str, str], int] = {}  # By message and line.


def _error(message: str, value: int, size: int, where: str = "") -> Exception:
    if message:
        return Refused(message + where)
    return IndexError(f"index {value} is out of range for an axis of size {size}{where}")


def _out_of_range(values: E.Expr, low: E.Expr, high: E.Expr) -> E.Expr:
    """One of those that are, or else `low`."""
    most, least = (E.call(extreme, values.to(np.int64)) for extreme in ("amax", "amin"))
    return E.where(most >= high, most, E.where(least < low, least, low))


def _suspect(values: Array, low: int, high: int) -> Array:
    axes, out = tuple(range(-values.ndim, 0)), [empty((), np.int64)]
    return apply(_out_of_range, [values, np.int64(low), np.int64(high)], values.shape, axes=axes, out=out)


def check(values: Array, low: int, high: int, message: str) -> None:
    """Raise unless all lie in the range. Without a message they are indices."""
    if values.size:
        found = download(_suspect(values, low, high), f"{'values' if message else 'indices'} are checked").item()
        if found != low or high <= low:
            raise _error(message, found, high)


def _note_failure(found: E.Expr, low: E.Expr, number: E.Expr, high: E.Expr, *record: E.Expr) -> tuple[E.Expr, ...]:
    first = E.call("ne", found, low) & E.call("eq", record[0], 0)
    noted = [E.where(first, new, old) for new, old in zip((number, found, high), record, strict=True)]
    return E.call("eq", found, low), *noted


def check_later(values: Array, low: int, high: int, message: str, line: str) -> Array:
    """Whether all lie in the range, on the device. If not, `settle` will raise and name the line."""
    passed = empty((), np.bool_)
    if not values.size or high <= low:  # No index fits an empty axis, and no kernel could take its first slice.
        check(values, low, high, message)
        return copied(passed, np.True_)
    with _lock:
        if (record := _records.get(stream := runtime.current_stream())) is None:
            record = _records[stream] = copied(empty((3,), np.int64), np.int64(0))
        number = _numbers.setdefault((message, line), len(_numbers) + 1)
        operands = [_suspect(values, low, high), *map(np.int64, (low, number, high)), *record]
        apply(_note_failure, operands, (), out=[passed, *record])
    return passed


def _first_failure(stream: runtime.Stream) -> Any:
    current = runtime.current_stream()
    try:
        runtime.set_stream(stream)
        return download(_records[stream]).tolist()
    finally:
        runtime.set_stream(current)


def settle() -> None:
    """Raise the error of a check that was left for later, once."""
    if not _records:
        return
    with _lock:
        for stream in list(_records):
            number, value, size = _first_failure(stream)
            if number:
                message, line = list(_numbers)[number - 1]
                error = _error(message, value, size, f", at {line}; compiled code checked it on the device")
                del _records[stream]
                raise error
            del _records[stream]
        _numbers.clear()


def read(array: Any, why: str = "") -> np.ndarray:
    values = download(contiguous(array), why)
    settle()
    return values


@kernels.planner
def transfer(out: Layout, x: Layout, *devices: Any) -> Launch:
    """To the device or from it. Memory travels in the order in which the result has it."""
    order = sorted(range(x.ndim), key=lambda axis: -out.strides[axis])

    def move(array: Any) -> Any:
        if type(array) is Array:
            return np.ndarray(out.shape, out.dtype, read(array.transpose(order)), 0, out.strides)
        return upload(array.transpose(order)).look(out.shape, out.strides)

    return Launch.returning(move, lambda to, moved: (copy if type(to) is Array else np.copyto)(to, moved), "", "")


@atexit.register
def _report_at_exit() -> None:
    while _records and runtime.connected:
        try:
            settle()
        except (IndexError, Refused) as error:
            print(f"tensor_workbench: an error was never read from the device: {error}", file=sys.stderr)
