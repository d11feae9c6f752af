"""Writing a file so that no reader ever sees half of it."""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import IO


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """A stream whose contents take the place of `path` when the block ends well. Otherwise nothing changes."""
    target = Path(path).resolve()
    if target.exists() and not target.is_file():  # A pipe or a device must not be replaced.
        with open(target, "wb") as stream:
            yield stream
        return
    if not target.parent.is_dir():
        raise FileNotFoundError(errno.ENOENT, "The folder to write in does not exist", str(target.parent))
    scratch = target.with_name(f".{os.urandom(8).hex()}.partial")
    try:
        with open(scratch, "xb") as stream:
            if target.exists():
                shutil.copymode(target, scratch)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        os.replace(scratch, target)
    finally:
        scratch.unlink(missing_ok=True)
