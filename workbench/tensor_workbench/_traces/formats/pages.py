"""Web pages. One that `save` wrote carries its events; one that JupyterLab exported carries only what it shows."""

from __future__ import annotations

import base64
import gzip
import io
import re
from collections.abc import Iterator
from typing import IO

from ..display import standalone_page
from ..recording import Recording
from . import native
from .common import TraceFileError

EVENTS = b'<script type="application/x-tensor-workbench-events">'
VIEWS = b'<script type="application/x-tensor-workbench">'


def write(trace: Recording) -> Iterator[bytes]:
    before, closing, after = standalone_page(trace).encode("utf-8", "replace").rpartition(b"</body>")
    events = base64.b64encode(gzip.compress(b"".join(native.write(trace)), 3, mtime=0))
    yield from (before, EVENTS, events, b"</script>", closing, after)


def embedded(page: bytes, tag: bytes) -> list[IO[bytes]]:
    """The gzipped content of each script that opens with `tag`."""
    try:
        found = re.findall(re.escape(tag) + rb"((?:[A-Za-z0-9+/=]{4})++)", page)
        return [io.BytesIO(base64.b64decode(packed)) for packed in found]
    except ValueError:
        raise TraceFileError("the trace in the page is damaged") from None
