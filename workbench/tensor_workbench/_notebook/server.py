"""The Jupyter server's part: it reads trace files for the browser, and finds the source files that traces name."""

from __future__ import annotations

import asyncio
import json
from pathlib import Path
from typing import Any

from jupyter_server.auth.decorator import authorized
from jupyter_server.base.handlers import APIHandler
from jupyter_server.utils import url_path_join
from tornado import web

from .._traces import display, formats


class _Handler(APIHandler):
    auth_resource = "contents"

    def served(self, file: Path) -> str:
        """The path by which the file browser knows `file`. Whatever it would not show is not found."""
        contents: Any = self.contents_manager
        root = Path(contents.root_dir)
        if file.is_relative_to(root) and ".." not in file.parts and file.is_file():
            path = file.relative_to(root).as_posix()
            if contents.allow_hidden or not any(part.startswith(".") for part in path.split("/")):
                return path
        raise web.HTTPError(404, "it is not among the files that this Jupyter server shows")


class _TraceHandler(_Handler):
    @web.authenticated
    @authorized
    async def get(self) -> None:
        root = Path(self.contents_manager.root_dir)
        file = root / self.served(root / self.get_argument("path"))
        try:
            body = await asyncio.to_thread(lambda: json.dumps(display.payload(formats.load(file))))
        except (OSError, ValueError) as error:
            self.set_status(400)
            body = json.dumps({"message": str(error).removeprefix(f"cannot read {file}: ")})
        await self.finish(body)


class _SourceHandler(_Handler):
    @web.authenticated
    @authorized
    async def get(self) -> None:
        await self.finish({"path": self.served(Path(self.get_argument("file")))})


def _load_jupyter_server_extension(server: Any) -> None:
    base = url_path_join(server.web_app.settings["base_url"], "tensor-workbench")
    server.web_app.add_handlers(".*$", [(f"{base}/trace", _TraceHandler), (f"{base}/source", _SourceHandler)])
