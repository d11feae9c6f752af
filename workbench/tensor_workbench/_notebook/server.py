"""The Jupyter server's part: it reads trace files for the browser, and finds the source files that traces name."""

from __future__ import annotations

import asyncio
import json
from pathlib import Path
from typing import Any

from jupyter_core.utils import ensure_async
from jupyter_server.auth.decorator import authorized
from jupyter_server.base.handlers import APIHandler
from jupyter_server.services.contents.filemanager import FileContentsManager
from jupyter_server.utils import url_path_join
from tornado import web

from .._traces import display, formats

_NOT_SERVED = "it is not among the files that this Jupyter server shows"


class _Handler(APIHandler):
    auth_resource = "contents"

    @property
    def root(self) -> Path:
        """The folder that is served. Any other manager has a `root_dir` too, `/` by default, but serves no disk."""
        if not isinstance(self.contents_manager, FileContentsManager):
            raise web.HTTPError(404, "this Jupyter server does not keep its files on its disk")
        return Path(self.contents_manager.root_dir)

    async def served(self, file: Path) -> str | None:
        """The path by which the file browser knows `file`, unless the contents manager would refuse to open it."""
        if not file.is_relative_to(self.root) or ".." in file.parts:
            return None
        path = file.relative_to(self.root).as_posix()
        try:
            await ensure_async(self.contents_manager.get(path, content=False))
            return path if file.is_file() else None
        except (web.HTTPError, OSError, ValueError):
            return None


class _TraceHandler(_Handler):
    @web.authenticated
    @authorized
    async def get(self) -> None:
        file = self.root / self.get_argument("path")
        if not await self.served(file):
            raise web.HTTPError(404, _NOT_SERVED)
        try:
            body = await asyncio.to_thread(lambda: json.dumps(display.payload(formats.load(file))))
        except (OSError, ValueError) as error:
            self.set_status(400)
            reason = error.strerror if isinstance(error, OSError) else str(error).removeprefix(f"cannot read {file}: ")
            body = json.dumps({"message": reason})
        await self.finish(body)


class _SourceHandler(_Handler):
    @web.authenticated
    @authorized
    async def get(self) -> None:
        """A relative name is looked for beside the document `near`, and then in each folder above it."""
        file = self.get_argument("file")
        for folder in Path(self.get_argument("near", "") or "document").parents:
            if path := await self.served(self.root / folder / file):
                return await self.finish({"path": path})
        raise web.HTTPError(404, _NOT_SERVED)


def _load_jupyter_server_extension(server: Any) -> None:
    base = url_path_join(server.web_app.settings["base_url"], "tensor-workbench")
    server.web_app.add_handlers(".*$", [(f"{base}/trace", _TraceHandler), (f"{base}/source", _SourceHandler)])
