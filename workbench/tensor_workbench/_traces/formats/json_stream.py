"""Reads a JSON document a piece at a time, so that a huge one fits in memory and a cut one gives what is whole."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import IO, Any

import msgspec
import numpy as np

from . import mending
from .common import MAX_JSON_DEPTH, MAX_JSON_VALUE, TraceFileError, Truncated

_CHUNK = 2**20
_SPACE = re.compile(r"[ \t\r\n]*")
# What may follow the place where the decoder gives up, if all that is wrong is that the text stops.
_CUT_TOKEN = re.compile(r"[\w.+\-\\]{0,12}\s*\Z")
# A wall clock's microseconds leave a double no room for their fraction, so such times are read as text.
_WALL_CLOCK = re.compile(r'("ts": ?)(\d{14,19}\.\d+)(?=[,}\s])')
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_STEP = np.zeros(256, np.int8)
_STEP[list(b"[{")], _STEP[list(b"]}")] = 1, -1
# NaN and Infinity are not JSON, and an event's data must be.
_decode = json.JSONDecoder(parse_constant=str, strict=False).raw_decode


class _Invalid(TraceFileError):
    """Text that is not JSON."""


def _too_deep() -> TraceFileError:
    return TraceFileError(f"its JSON nests more than {MAX_JSON_DEPTH} deep, which is the limit")


def decode(text: str, start: int = 0) -> tuple[Any, int]:
    """The value at `start`, and where it ends."""
    try:
        value, end = _decode(text, start)
    except RecursionError:
        raise _too_deep() from None
    if _WALL_CLOCK.search(text, start, end):
        value, _ = _decode(_WALL_CLOCK.sub(r'\1"\2"', text[start:end]))
    if text.count("[", start, end) + text.count("{", start, end) > MAX_JSON_DEPTH:
        _check_depth(text[start:end].encode("utf-8", "replace"))
    return value, end


def _check_depth(raw: bytes) -> None:
    if b"\\" in raw:
        raw = raw.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = np.frombuffer(raw.translate(None, _NOT_STRUCTURE).replace(b'""', b""), np.uint8)
    quoted = np.logical_xor.accumulate(marks == ord('"'))
    if _STEP[marks[~quoted]].cumsum().max(initial=0) > MAX_JSON_DEPTH:
        raise _too_deep()


def _decode_all(text: str) -> Any:
    """msgspec is three times as fast, but refuses some things that tracers write, such as NaN."""
    if _WALL_CLOCK.search(text, 0, 2**14):
        text = _WALL_CLOCK.sub(r'\1"\2"', text)
    raw = text.encode("utf-8", "replace")
    _check_depth(raw)
    try:
        return msgspec.json.decode(raw)
    except msgspec.DecodeError:
        value, end = _decode(text)
        return value if end == len(text) else None


class JsonStream:
    def __init__(self, file: IO[str]) -> None:
        self._file = file
        self._text = ""
        self._at = 0
        self._lines = 1
        self.mended = 0
        self.damage: TraceFileError | None = None  # What was wrong with the first item that could not be read.

    def _read_more(self) -> bool:
        more = self._file.read(max(_CHUNK, len(self._text) - self._at))
        if more:
            self._lines += self._text.count("\n", 0, self._at)
            self._text, self._at = self._text[self._at :] + more, 0
        return bool(more)

    def _invalid(self, problem: str, at: int) -> TraceFileError:
        line = self._lines + self._text.count("\n", 0, at)
        return _Invalid(f"its JSON is not valid at line {line}, near {self._text[at : at + 20]!r}: {problem}")

    def peek(self) -> str:
        """The next character that is not a space, or nothing at the end."""
        while True:
            self._at = _SPACE.match(self._text, self._at).end()  # type: ignore[union-attr]
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def _take(self, expected: str) -> str:
        found = self.peek()
        if not found:
            raise Truncated
        if found not in expected:
            raise self._invalid(f"expected {' or '.join(map(repr, expected))}", self._at)
        self._at += 1
        return found

    def expect_end(self) -> None:
        if self.peek():
            raise self._invalid("more follows the end of the trace", self._at)

    def value(self) -> Any:
        self.peek()
        while True:
            try:
                value, end = decode(self._text, self._at)
            except json.JSONDecodeError as error:
                if not (error.msg.startswith("Unterminated") or _CUT_TOKEN.match(self._text, error.pos)):
                    raise self._invalid(error.msg.lower(), error.pos) from None
                if len(self._text) - self._at > MAX_JSON_VALUE:
                    raise TraceFileError(f"one JSON value in it is over {MAX_JSON_VALUE >> 20} MiB") from None
                if not self._read_more():
                    raise Truncated from None
            except TraceFileError:
                raise
            except ValueError:
                raise self._invalid("a number is too long", self._at) from None
            else:
                # A number may go on in the next chunk.
                if end < len(self._text) - 2 or not self._read_more():
                    self._at = end
                    return value

    def keys(self) -> Iterator[str]:
        """The keys of an object. The caller reads each one's value."""
        self._take("{")
        while self.peek() != "}":
            at, key = self._at, self.value()
            if not isinstance(key, str):
                raise self._invalid("expected a key", at)
            self._take(":")
            yield key
            if self.peek() != "}":
                self._take(",")
        self._at += 1

    def batches(self) -> Iterator[list[Any]]:
        """The items of an array, many at a time. The array may lack its closing bracket, as Chrome's format allows."""
        self._take("[")
        tried = None
        while self.peek() not in ("]", ""):
            if tried is not self._text:
                tried = self._text
                if batch := self._batch():
                    yield batch
                    continue
            yield [self._item()]
            if self.peek() not in ("]", ""):
                self._take(",")
        self._at += len(self.peek())

    def _item(self) -> Any:
        """The next item. One that is not valid JSON is mended, or else passed over as None."""
        found = mending.BETWEEN_EVENTS.search(self._text, self._at, self._at + 2**14)
        if found:  # Decoded apart, since an error costs as much as the text that comes before it.
            text = self._text[self._at : found.end()]
            try:
                value, end = decode(text)
                if end == len(text):
                    self._at = found.end()
                    return value
            except json.JSONDecodeError as error:
                if error.pos < len(text):
                    return self._mended(found.end(), error.msg.lower(), self._at + error.pos)
            except ValueError:
                pass
        try:
            return self.value()
        except _Invalid as error:
            self.damage = self.damage or error
        while not (found := mending.BETWEEN_EVENTS.search(self._text, self._at)):
            if len(self._text) - self._at > MAX_JSON_VALUE or not self._read_more():
                found = mending.AFTER_EVENTS.search(self._text, self._at)
                break
        if not found:
            raise self.damage
        return self._mended(found.end(), "", self._at)

    def _mended(self, end: int, problem: str, at: int) -> Any:
        self.damage = self.damage or self._invalid(problem, at)
        value = mending.mended(self._text[self._at : end], decode)
        self.mended += value is not None
        self._at = end
        return value

    def _batch(self) -> list[Any]:
        """Most of the buffer in one call of the decoder. It guesses that items start alike, and fails if wrong."""
        text, at = self._text, self._at
        cut = text.rfind(text[at : at + 7], at)
        body = text[at:cut].rstrip()
        if not body.endswith(","):
            return []
        try:
            items = _decode_all(f"[{body[:-1]}]")
        except ValueError:
            return []
        if items:
            self._at = cut
        return items
