"""Whether each notebook would fit on Binder: its peak memory, and how soon its first view appears."""

import importlib.util
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

import nbformat
import psutil
from nbclient import NotebookClient

WORKLOADS = []
NOTEBOOKS = sorted((Path(__file__).parents[3] / "notebooks").glob("*.ipynb"))
VIEW = "application/vnd.tensor-workbench.trace+json"


def resident(others):
    """The bytes held by the processes that we started, apart from `others`."""
    total = 0
    for process in set(psutil.Process().children(recursive=True)) - others:
        with suppress(psutil.Error):
            total += process.memory_info().rss
    return total


def run(notebook):
    """Seconds from starting the kernel to the first view, and peak bytes."""
    start, views, sizes, done = time.perf_counter(), [], [0], threading.Event()
    others = set(psutil.Process().children(recursive=True))

    def executed(cell, **_):
        if any(VIEW in output.get("data", ()) for output in cell.outputs):
            views.append(time.perf_counter() - start)

    def watch():
        while not done.wait(0.1):
            sizes.append(resident(others))

    threading.Thread(target=watch).start()
    try:
        with tempfile.TemporaryDirectory() as folder:
            NotebookClient(notebook, resources={"metadata": {"path": folder}}, on_cell_executed=executed).execute()
    finally:
        done.set()
    return views[0], max(sizes)


def other_figures(wanted):
    for path in NOTEBOOKS:
        notebook = nbformat.read(path, 4)
        if wanted in path.stem and all(map(importlib.util.find_spec, notebook.metadata.get("requires", ()))):
            seconds, peak = run(notebook)
            figure = f"{seconds:.1f} s, {peak / 1e6:.0f} MB"
            yield f"{path.stem}: first view, peak memory", figure, "≤ 15 s and 2 GB", seconds <= 15 and peak <= 2e9
