"""The per-user cache of object code. Whatever goes wrong here costs only a recompile."""

from __future__ import annotations

import contextlib
import hashlib
import os
import tempfile
from pathlib import Path

LIMIT = 256 << 20
_MAGIC = b"tensor-workbench kernel 1\n"
_SUFFIX = ".kernel"


def folder() -> Path:
    chosen = os.environ.get("TENSOR_WORKBENCH_CACHE")
    base = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(chosen) if chosen else Path(base, "tensor-workbench")


def _header(key: str, code: bytes) -> bytes:
    return _MAGIC + hashlib.sha256(key.encode() + code).digest()


def read(key: str) -> bytes | None:
    path = folder() / (key + _SUFFIX)
    try:
        content = path.read_bytes()
    except OSError:
        return None
    with contextlib.suppress(OSError):
        os.utime(path)
    header, code = content[: len(_MAGIC) + 32], content[len(_MAGIC) + 32 :]
    return code if header == _header(key, code) else None


def write(key: str, code: bytes) -> None:
    with contextlib.suppress(OSError):
        folder().mkdir(0o700, parents=True, exist_ok=True)
        handle, temporary = tempfile.mkstemp(_SUFFIX, "partial-", folder())
        with open(handle, "wb") as file:
            file.write(_header(key, code) + code)
        os.replace(temporary, folder() / (key + _SUFFIX))
        if key.startswith("00"):  # Keys are hashes, so the folder is listed once in 256 writes.
            trim()


def trim(limit: int = LIMIT) -> None:
    """Delete the least recently used kernels until the rest fit in `limit` bytes."""
    files = [(path.stat(), path) for path in folder().glob("*" + _SUFFIX)]
    for status, path in sorted(files, key=lambda file: -file[0].st_mtime):
        limit -= status.st_size
        if limit < 0:
            path.unlink(missing_ok=True)
