"""The server extension, on a server of the test's own."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlencode

import pytest
from jupyter_server.auth import AllowAllAuthorizer, IdentityProvider
from jupyter_server.services.contents.largefilemanager import AsyncLargeFileManager, LargeFileManager
from jupyter_server.services.contents.manager import ContentsManager
from tornado import httpclient, httpserver, testing, web

from tensor_workbench._notebook import server
from views import samples


class InDatabase(ContentsManager):
    def get(self, path, **options):
        return {"path": path, "type": "file"}


class Guarded(LargeFileManager):
    def get(self, path, **options):
        if path.startswith("course"):
            raise web.HTTPError(403)
        return super().get(path, **options)


@pytest.fixture
def root(tmp_path):
    for name in ("outside.wbtrace", "root/course/step.wbtrace", "root/.hidden/step.wbtrace"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        samples.guards().save(tmp_path / name)
    (tmp_path / "root/layers.py").write_text("")
    return tmp_path / "root"


def ask(manager, name, **query):
    async def run():
        identity = IdentityProvider(token="test")
        settings = {"base_url": "/", "cookie_secret": "test", "allow_remote_access": True}
        app = web.Application(
            contents_manager=manager, identity_provider=identity, authorizer=AllowAllAuthorizer(), **settings
        )
        server._load_jupyter_server_extension(type("Server", (), {"web_app": app}))
        socket, port = testing.bind_unused_port()
        listener = httpserver.HTTPServer(app)
        listener.add_socket(socket)
        try:
            url = f"http://127.0.0.1:{port}/tensor-workbench/{name}?{urlencode(query)}"
            headers = {"Authorization": "token test"}
            return await httpclient.AsyncHTTPClient().fetch(url, headers=headers, raise_error=False)
        finally:
            listener.stop()

    with ThreadPoolExecutor(1) as thread:  # The browser's driver may hold this thread's event loop.
        response = thread.submit(asyncio.run, run()).result()
    return response.code, json.loads(response.body)


@pytest.mark.parametrize("kind", [LargeFileManager, AsyncLargeFileManager])
def test_only_what_the_file_browser_shows_is_served(root, kind):
    manager = kind(root_dir=str(root))
    assert ask(manager, "trace", path="course/step.wbtrace")[1]["preferred"] == "guards"
    for path in ("../outside.wbtrace", str(root.parent / "outside.wbtrace"), ".hidden/step.wbtrace", "course", "a\0"):
        assert ask(manager, "trace", path=path)[0] == ask(manager, "source", file=path)[0] == 404


@pytest.mark.parametrize("kind", [InDatabase, Guarded])
def test_no_file_is_served_that_the_contents_manager_would_not_serve(root, kind):
    manager = kind(root_dir=str(root))
    assert ask(manager, "trace", path="course/step.wbtrace")[0] == 404
    assert ask(manager, "source", file=str(root / "course/step.wbtrace"))[0] == 404


def test_a_source_file_is_found_from_the_notebook_upwards(root):
    manager = LargeFileManager(root_dir=str(root))
    assert ask(manager, "source", file="layers.py", near="course/one.ipynb") == (200, {"path": "layers.py"})
    (root / "course/layers.py").write_text("")
    assert ask(manager, "source", file="layers.py", near="course/one.ipynb") == (200, {"path": "course/layers.py"})
    assert ask(manager, "source", file=str(root / "layers.py")) == (200, {"path": "layers.py"})
