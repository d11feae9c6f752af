"""Trace files. A file is written in the format that its suffix names, and read in the one that its content shows."""

from __future__ import annotations

import codecs
import gzip
import io
import os
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

from ..._base.errors import ArgumentError, warn
from ..._base.files import replacing
from .. import exported
from ..heap import collector_paused, spare_the_young
from ..recording import Recording
from . import chrome, fxt, native, pages
from .common import MAX_BYTES, Reading, TraceFileError, Truncated
from .json_stream import JsonStream, decode

__all__ = ["MAX_BYTES", "TraceFileError", "check_destination", "load", "save"]

_GZIP = b"\x1f\x8b"
_NOT_A_TRACE = "it is not a trace: expected the Fuchsia trace format, Chrome trace JSON or a Tensor Workbench file"


_WRITERS: dict[str, Callable[[Recording], Iterator[bytes]]] = {
    ".wbtrace": native.write,
    ".trace": native.write,
    ".fxt": fxt.write,
    ".json": chrome.write,
    ".html": pages.write,
    ".htm": pages.write,
}


def check_destination(path: str | os.PathLike[str]) -> Callable[[Recording], Iterator[bytes]]:
    """The writer for `path`. Call it before a long recording, to hear of a bad name while nothing can be lost."""
    path = Path(path).expanduser()
    writer = _WRITERS.get(os.path.splitext(path.name.lower().removesuffix(".gz"))[1])
    if writer is None:
        raise ArgumentError(
            f"cannot tell which format to write from the name {path.name!r}: "
            "end it in .wbtrace, .fxt, .json or .html, and add .gz to compress it"
        )
    if not path.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: there is no folder {path.parent}")
    if path.is_dir():
        raise IsADirectoryError(f"cannot write {path}: it is a folder")
    if not os.access(path.parent, os.W_OK):
        raise PermissionError(f"cannot write {path}: its folder is read-only")
    return writer


def save(trace: Recording, path: str | os.PathLike[str]) -> None:
    """Write all of `trace` to `path`, or leave what was there untouched."""
    writer = check_destination(path)
    with replacing(Path(path).expanduser()) as file:
        if os.fspath(path).lower().endswith(".gz"):
            with io.BufferedWriter(gzip.GzipFile("", "wb", 3, file, mtime=0), 2**20) as packed:
                packed.writelines(writer(trace))
        else:
            file.writelines(writer(trace))


def load(path: str | os.PathLike[str], max_bytes: int = MAX_BYTES) -> Recording:
    path, reading = Path(path).expanduser(), Reading()
    try:
        with collector_paused(), open(path, "rb") as file:
            source = _read(file if file.seekable() else io.BytesIO(file.read(max_bytes + 1)), reading, max_bytes)
            trace = reading.finish(source)
            if len(trace.events) > 100_000:
                spare_the_young()
        if not trace.events and reading.warnings and reading.header is None:
            raise TraceFileError(f"it holds no whole event. {reading.warnings[0]}")
    except TraceFileError as error:
        raise TraceFileError(f"cannot read {path}: {error}") from None
    if reading.header is None:
        trace.meta["title"] = path.name
    for warning in reading.warnings:
        warn(f"{path.name}: {warning}")
    return trace


class _Unpacked(io.RawIOBase):
    """The content of a gzip file, up to where it is cut or damaged."""

    def __init__(self, file: IO[bytes]) -> None:
        file.seek(0)
        self._file = gzip.GzipFile(fileobj=file)
        self.whole = True

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            return self._file.readinto1(buffer) if self.whole else 0
        except (EOFError, zlib.error, gzip.BadGzipFile):
            self.whole = False
            return 0


def _unpack(file: IO[bytes], limit: int) -> tuple[io.BufferedReader[Any], bool]:
    """The file's content, measured before any of it is kept, and whether it is all there."""
    size, whole = file.seek(0, os.SEEK_END), True
    file.seek(0)
    content: Any = file
    if file.read(2) == _GZIP:
        probe, size = _Unpacked(file), 0
        while size <= limit and (chunk := probe.read(2**20)):
            size += len(chunk)
        content, whole = _Unpacked(file), probe.whole
    if size > limit:
        raise TraceFileError(f"it unpacks to more than {limit:,} bytes; pass a larger max_bytes to read it")
    file.seek(0)
    return io.BufferedReader(content, 2**16), whole


def _read(file: IO[bytes], reading: Reading, limit: int, embedded: bool = False) -> str:
    """Read a file of any format, and name the format."""
    content, whole = _unpack(file, limit)
    with content:
        start = content.peek(4096)
        source = "a Fuchsia trace file" if start.startswith(fxt.MAGIC) else "a Chrome trace file"
        try:
            if start.startswith(fxt.MAGIC):
                fxt.read(content.read(), reading)
            elif not embedded and start.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"<"):
                _read_page(content.read(), reading, limit)
            else:
                wide = start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
                with io.TextIOWrapper(content, "utf-16" if wide else "utf-8-sig", "replace", newline="") as text:
                    _read_json(JsonStream(text), reading)
        except Truncated:
            whole = False
    if not whole:
        reading.warnings.append(
            "The file is truncated or its end is damaged; only the events that are whole were read."
        )
    return source


def _read_page(page: bytes, reading: Reading, limit: int) -> None:
    if events := pages.embedded(page, pages.EVENTS):
        _read(events[0], reading, limit, embedded=True)
        return
    views = pages.embedded(page, pages.VIEWS)
    if not views:
        raise TraceFileError("it is a web page, but holds no trace")
    try:
        payload = decode(_unpack(views[0], limit)[0].read().decode())[0]
    except TraceFileError:
        raise
    except ValueError:
        payload = None
    shown = exported.read(payload)
    if shown is None:
        raise TraceFileError("the trace in the page is damaged, or of a later version")
    notes = [*shown.notes, "This was read from an exported page, which holds the views but not the events."]
    reading.header = {"view": shown.preferred, "meta": {"title": shown.title, "exported": payload, "warnings": notes}}
    if len(views) > 1:
        reading.warnings.append(f"The page holds {len(views)} traces; this is the first.")


def _read_json(stream: JsonStream, reading: Reading) -> None:
    def read_events(reader: Callable[[list[Any], Reading], None]) -> None:
        count = 0
        for batch in stream.batches():
            reader(batch, reading)
            count += len(batch)
            reading.check_count(count)
            if reading.skipped == count > 1000:
                break
        if reading.skipped == count > 0 and (stream.damage or count > 1000):
            raise stream.damage or TraceFileError(_NOT_A_TRACE)

    first, found = stream.peek(), False
    if first == "[":
        read_events(chrome.read)
        found = bool(reading.lanes) or not reading.skipped
    elif first == "{":
        early = False
        for position, key in enumerate(stream.keys()):
            if key == "tensorWorkbench":
                reading.claim(stream.value())
                found |= early
            elif key == "events" and not position and stream.peek() == "[":  # A tool has sorted our keys.
                read_events(native.read)
                early = True
            elif key == "traceEvents" or (key == "events" and reading.header):
                read_events(chrome.read if key == "traceEvents" else native.read)
                found = True
            elif key == "deviceProperties":
                reading.name_devices(stream.value())
            else:
                stream.value()
    if not found:
        raise TraceFileError(_NOT_A_TRACE if first else "it is empty")
    if stream.mended:
        reading.warnings.append(
            f"{stream.mended:,} events were not valid JSON, and were read as far as they made sense."
        )
    stream.expect_end()
