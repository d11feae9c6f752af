"""The notebook cell that a piece of code came from, kept with a trace so that its links outlast edits and reruns."""

from __future__ import annotations

import os
import re
import sys
from typing import Any, NamedTuple

_LEADING_BLANKS = re.compile(r"\A(?:[ \t]*\r?\n)+")


class Cell(NamedTuple):
    """`source` is numbered as Python numbered the code. The other two are empty where the front end does not say."""

    notebook: str
    id: str
    source: str


def _shell() -> Any:
    ipython: Any = sys.modules.get("IPython")
    return ipython and ipython.get_ipython()


def _known() -> dict[int | str, Cell]:
    """By execution count, or for the code that a magic compiles by file name."""
    return vars(_shell()).setdefault("_tensor_workbench_cells", {})


def _cell(id: str | None, raw: str) -> Cell:
    notebook = os.path.basename(str(_shell().user_ns.get("__session__", "")))
    return Cell(notebook if notebook.endswith(".ipynb") else "", id or "", _LEADING_BLANKS.sub("", raw))


def remember(result: Any) -> None:
    """IPython calls this after each cell."""
    if result and result.execution_count is not None:
        _known()[result.execution_count] = _cell(result.info.cell_id, result.info.raw_cell)


def running() -> Cell | None:
    result = _shell().displayhook.exec_result
    return _cell(result.info.cell_id, result.info.raw_cell) if result else None


def assign(file: str, cell: Cell) -> None:
    _known()[file] = cell


def cell_of(file: str) -> Cell | None:
    shell = _shell()
    count = getattr(getattr(shell, "compile", None), "_filename_map", {}).get(file)
    if count is None:
        return None
    if found := _known().get(file) or _known().get(count):
        return found
    if getattr(shell.displayhook.exec_result, "execution_count", None) == count:
        return running()
    history = getattr(shell.history_manager, "input_hist_raw", ())  # It ran before the workbench was imported.
    return _cell(None, history[count]) if count < len(history) else None
