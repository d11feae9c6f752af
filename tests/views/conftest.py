"""One JupyterLab server, one browser and one IPython shell for all the tests of the views."""

import sys

import pytest

from support import require
from views.driver import jupyterlab


@pytest.fixture(scope="session")
def browser():
    chromium = require(program="chromium")
    require("playwright")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture(scope="session")
def lab_session(browser, tmp_path_factory):
    home, root = tmp_path_factory.mktemp("jupyter"), tmp_path_factory.mktemp("notebooks")
    with browser.new_page(viewport={"width": 1440, "height": 1000}) as page, jupyterlab(page, home, root) as lab:
        yield lab


@pytest.fixture
def lab(lab_session):
    from playwright.sync_api import expect

    expect.set_options(timeout=30_000)
    yield lab_session
    lab_session.close_all()


@pytest.fixture
def ipython(tmp_path, monkeypatch):
    """Runs a cell, and gives its result and the outputs that it displayed."""
    from IPython.core.interactiveshell import InteractiveShell
    from IPython.utils.capture import capture_output
    from traitlets.config import Config

    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    config = Config({"HistoryManager": {"enabled": False}})
    shell = InteractiveShell.instance(config=config, ipython_dir=str(tmp_path), colors="nocolor")

    def run(cell):
        with capture_output() as captured:
            result = shell.run_cell(cell, store_history=True)
        return result, captured

    run.shell = shell
    run("%load_ext tensor_workbench\nimport tensor_workbench as wb")[0].raise_error()
    yield run
    shell.cleanup()
    InteractiveShell.clear_instance()
