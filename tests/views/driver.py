"""Starts JupyterLab and drives it, for the tests and the screenshots."""

import json
import os
import secrets
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import nbformat

NOTEBOOKS = Path(__file__).parents[2] / "notebooks"
SETTINGS = {
    "@jupyterlab/apputils-extension:notification": {"fetchNews": "false", "checkForUpdates": False},
    "@jupyterlab/notebook-extension:tracker": {"windowingMode": "none"},
}


class Lab:
    """Drives JupyterLab as a user would, and through its commands where a user would use a menu."""

    def __init__(self, page, root):
        self.page, self.root = page, root

    def command(self, name, **args):
        self.page.evaluate("([name, args]) => jupyterapp.commands.execute(name, args).then(() => {})", [name, args])

    @property
    def current(self):
        return self.page.locator("#jp-main-dock-panel > .jp-MainAreaWidget:not(.lm-mod-hidden)").last

    def run(self, name, cells=None):
        """Open one of the project's notebooks, or a new one of `cells`, and run it all."""
        if cells is None:
            shutil.copy(NOTEBOOKS / name, self.root)
        else:
            metadata = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
            cells = [nbformat.v4.new_code_cell(source) for source in cells]
            nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=metadata), self.root / name)
        self.command("docmanager:open", path=name)
        self.page.wait_for_function(
            """name => {
                const { context, sessionContext } = jupyterapp.shell.currentWidget ?? {};
                return context?.path === name && sessionContext.session?.kernel?.status === "idle";
            }""",
            arg=name,
        )
        self.command("notebook:run-all-cells")

    def viewer(self, text):
        """The last viewer in the current document whose open tab has `text` in its finding."""
        found = self.current.locator(".tensor-workbench", has=self.page.locator(".finding:visible", has_text=text)).last
        found.scroll_into_view_if_needed()
        return found

    def wait_for_selected_code(self, text):
        self.page.wait_for_function("text => getSelection().toString() === text", arg=text)

    def cell(self, index):
        return self.current.locator(".jp-Cell").nth(index)

    def edit(self, index, source):
        script = "([i, text]) => jupyterapp.shell.currentWidget.model.cells.get(i).sharedModel.setSource(text)"
        self.page.evaluate(script, [index, source])

    def activate(self, index):
        self.page.evaluate("i => { jupyterapp.shell.currentWidget.content.activeCellIndex = i }", index)

    def wait_for_cursor(self, cell, line):
        """Wait until that line of that cell, both counted from 0, is selected."""
        self.page.wait_for_function(
            """([cell, line]) => {
                const { activeCellIndex, activeCell } = jupyterapp.shell.currentWidget.content;
                const { start, end } = activeCell.editor.getSelection();
                return activeCellIndex === cell && start.line === line && end.column > start.column;
            }""",
            arg=[cell, line],
        )

    def reload(self, *names):
        """Reload the page, once JupyterLab has stored a layout with these documents."""
        stored = """async names => {
            const { workspaces } = jupyterapp.serviceManager;
            const layouts = (await workspaces.list()).values.map(each => each.data["layout-restorer:data"]);
            return names.every(name => JSON.stringify(layouts).includes(name));
        }"""
        deadline = time.monotonic() + 60
        while not self.page.evaluate(stored, names):
            assert time.monotonic() < deadline
            time.sleep(0.1)
        self.page.reload()
        self.page.wait_for_function("window.jupyterapp")
        self.page.evaluate("jupyterapp.restored.then(() => {})")

    def change_theme(self, theme):
        name = f"JupyterLab {theme}"
        self.command("apputils:change-theme", theme=name)
        self.page.locator(f"body[data-jp-theme-name='{name}']").wait_for(state="attached")
        self.page.locator("#jupyterlab-splash").wait_for(state="detached")

    def close_all(self):
        self.page.evaluate(
            """async () => {
                for (const widget of [...jupyterapp.shell.widgets("main")]) widget.dispose();
                await jupyterapp.serviceManager.sessions.shutdownAll();
            }"""
        )


@contextmanager
def jupyterlab(page, home, root):
    """A server of the files in `root`, with its settings in `home`, opened in `page`."""
    for plugin, values in SETTINGS.items():
        file = home / "lab/user-settings" / f"{plugin.replace(':', '/')}.jupyterlab-settings"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(values))
    token = secrets.token_hex()
    folders = dict.fromkeys(["JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR"], str(home))
    options = ["--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0", f"--ServerApp.root_dir={root}"]
    options += ["--LabApp.expose_app_in_browser=True", "--LabApp.news_url=None", "--LabApp.extension_manager=readonly"]
    with open(home / "server.log", "w") as log:
        environment = os.environ | folders | {"JUPYTER_TOKEN": token}
        server = subprocess.Popen([sys.executable, "-m", "jupyterlab", *options], env=environment, stderr=log)
    try:
        deadline = time.monotonic() + 120
        while not list(home.glob("jpserver-*-open.html")):
            assert server.poll() is None and time.monotonic() < deadline, (home / "server.log").read_text()
            time.sleep(0.1)
        url = json.loads(next(home.glob("jpserver-*.json")).read_text())["url"]
        page.set_default_timeout(60_000)
        page.goto(f"{url}lab?token={token}")
        page.wait_for_function("window.jupyterapp")
        page.evaluate("jupyterapp.restored.then(() => {})")
        yield Lab(page, root)
    finally:
        server.send_signal(signal.SIGTERM)
        server.wait(60)
