"""The magics of `%load_ext tensor_workbench`. Each runs a cell or a statement, then shows its trace."""

from __future__ import annotations

import ast
import re
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from types import CodeType
from typing import Any

from IPython import get_ipython
from IPython.core.error import UsageError
from IPython.core.magic import (
    Magics,
    line_cell_magic,
    line_magic,
    magics_class,
    needs_local_scope,
    no_var_expand,
    output_can_be_silenced,
)
from IPython.display import display

from .._base import cells
from .._base.errors import DispatchError
from .._observers.nans.engine import find_nans
from .._observers.profiler.magic_trace import magic_trace
from .._traces import formats
from .._traces.trace import Trace, trace
from . import tracebacks
from .tables import table_of

Recording = Callable[..., AbstractContextManager[Trace]]

_WORD = r"""(?:"([^"]*)"|'([^']*)'|(\S+))"""
_OPTION = re.compile(rf"\s*(-o|--[a-z][a-z-]+)(?:[ =]\s*{_WORD})?")
# Each option's name, and what reads its value. A `bool` takes none.
_COMMON: dict[str, Callable[[str], Any]] = {"as": str, "save": str, "first_line": int}
_COMMON_HELP = """
    As a line magic it runs the statement that follows the options. `--as NAME` (or `-o NAME`) keeps the trace in a
    variable, and `--save FILE` writes it. `--first-line N` numbers the cell's first line after this one.
"""


def _options(line: str, known: dict[str, Callable[[str], Any]]) -> tuple[dict[str, Any], str]:
    """The leading options, and the rest of the line, which is Python and so cannot go through a shell-like parser."""
    options = {}
    while match := _OPTION.match(line):
        name = "as" if match[1] == "-o" else match[1][2:].replace("-", "_")
        if name not in known:
            choices = ", ".join("--" + option.replace("_", "-") for option in known)
            raise UsageError(f"there is no option {match[1]}; the options are {choices}")
        if known[name] is bool:
            options[name], line = True, line[match.end(1) :]
            continue
        value = match[2] or match[3] or match[4]
        try:
            options[name], line = known[name](value or ""), line[match.end() :]
        except ValueError:
            raise UsageError(f"{match[1]} needs a number, not {value!r}") from None
        if not value or (name == "as" and not value.isidentifier()):
            raise UsageError(f"{match[1]} needs a {'variable name' if name == 'as' else 'value'}")
    return options, line.strip()


def _compile(shell: Any, source: str, first_line: int) -> list[CodeType]:
    """The source's statements, then its last expression if it ends in one, numbered as the cell shows them."""
    padding = "\n" * (first_line - 1 + source[: len(source) - len(source.lstrip())].count("\n"))
    python = padding + shell.transform_cell(source)
    file = shell.compile.cache(python, shell.displayhook.prompt_count, raw_code=python)
    tree = shell.transform_ast(shell.compile.ast_parse(python, file))
    if tree.body and isinstance(tree.body[-1], ast.Expr):
        last = ast.Expression(tree.body.pop().value)
        return [shell.compile(tree, file, "exec"), shell.compile(last, file, "eval")]
    return [shell.compile(tree, file, "exec")]


def _home(header: str, body: str | None, first_line: int | None) -> tuple[cells.Cell | None, int]:
    """The cell that holds a magic's code, and the line of that cell on which the code starts."""
    if body is not None:
        first_line, running = first_line or 2, cells.running()
        above = f"{header}{chr(10) * (first_line - 1)}" if first_line > 1 else ""
        return running and running._replace(source=above + body), first_line
    frame = sys._getframe(2)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(("IPython.", "decorator")):
        frame = frame.f_back
    home = cells.cell_of(frame.f_code.co_filename)
    return home, first_line or (frame.f_lineno if home else 1)


def _magic(name: str, summary: str, recording: Recording, **own_options: Callable[[str], Any]) -> Any:
    def run(self: Any, line: str, cell: str | None = None, local_ns: dict[str, Any] | None = None) -> Any:
        __tracebackhide__ = True
        options, rest = _options(line, _COMMON | own_options)
        if cell is None and not rest:
            raise UsageError(f"%{name} needs a statement to run; for a whole cell, write %%{name}")
        if cell is not None and re.fullmatch(r"\S+\.\w+", rest) and "save" not in options:
            options["save"] = rest
        elif cell is not None and rest and not rest.startswith("#"):
            raise UsageError(f"%%{name} takes options and a file to write, but not {rest!r}; put code on the next line")
        variable, path = options.pop("as", None), options.pop("save", None)
        if path:
            try:
                formats.check_destination(path)
            except (OSError, ValueError) as error:
                raise UsageError(str(error)) from None
        shell = self.shell
        try:
            home, first_line = _home(f"%%{name} {line}".rstrip(), cell, options.pop("first_line", None))
            codes = _compile(shell, cell or rest, first_line)
        except SyntaxError as error:
            raise UsageError(f"{error.msg} on line {error.lineno}: {(error.text or '').strip()}".rstrip(": ")) from None
        if home:
            cells.assign(codes[0].co_filename, home)
        recorded = result = None
        try:
            with recording(**options) as recorded:
                for code in codes:
                    result = eval(code, shell.user_global_ns, local_ns if cell is None else shell.user_ns)
        except BaseException as error:
            if cell is not None:
                tracebacks.without_the_magic(shell, error)
            raise
        finally:
            if recorded is not None:
                recorded.meta.setdefault("title", f"In[{shell.displayhook.prompt_count}]")
                if variable:
                    shell.user_ns[variable] = recorded
                display(recorded)
                if path:
                    recorded.save(path)
        return result

    run.__name__, run.__doc__ = name, f"{summary}\n{_COMMON_HELP}"
    return line_cell_magic(name)(no_var_expand(needs_local_scope(output_can_be_silenced(run))))


def _exception(name: str) -> Any:
    try:
        return get_ipython().ev(name)
    except (NameError, AttributeError, SyntaxError):
        raise UsageError(f"--exception needs the name of an exception class, not {name!r}") from None


def _profile(no_python: bool = False, **options: Any) -> AbstractContextManager[Trace]:
    return magic_trace(python=not no_python, **options)


@magics_class
class WorkbenchMagics(Magics):
    batching = _magic(
        "batching",
        "Show what vmap and first-class dims did to each operator. `--limit N` bounds the events kept.",
        partial(trace, view="batching"),
        limit=int,
    )
    guards = _magic(
        "guards",
        "Show each call of a compiled function, and what changed when it missed. `--limit N` bounds the events kept.",
        partial(trace, view="guards"),
        limit=int,
    )
    magic_trace = _magic(
        "magic_trace",
        "Profile. The options are `wb.magic_trace`'s: `--slower-than SECONDS`, `--function NAME`, `--exception NAME`, "
        "`--skip N`, `--limit N`, `--no-python`, `--native` and `--timeout SECONDS`.",
        _profile,
        slower_than=float,
        function=str,
        exception=_exception,
        skip=int,
        limit=int,
        no_python=bool,
        native=bool,
        timeout=float,
    )
    layers = _magic(
        "layers",
        "Draw the model as it ran, with each layer's parameters, shapes, arithmetic, time and memory.",
        partial(trace, view="layers"),
    )
    memory = _magic(
        "memory",
        "Show what holds the memory at the peak or at any moment, and what grows from step to step.",
        partial(trace, view="memory"),
    )
    values = _magic(
        "values",
        "Show each layer's outputs, gradients and updates, and the first that is not healthy. `wb.compare` takes two.",
        partial(trace, view="values"),
    )
    nans = _magic(
        "nans",
        "Find the operator where a NaN or an infinity was born. `--limit N` bounds the events kept.",
        find_nans,
        limit=int,
    )
    trace = _magic(
        "trace",
        "Show the operators that ran, their routes and their kernels. `--limit N` bounds the events kept.",
        trace,
        limit=int,
    )

    @line_magic
    def dispatch_table(self, line: str) -> Trace:
        """Show an operator's computed table with the reason for each entry: `%dispatch_table add`."""
        if not line.strip():
            raise UsageError("name an operator, as in %dispatch_table add")
        try:
            return Trace(meta={"table": table_of(line.strip(), self.shell.user_ns)}, view="table")
        except DispatchError as error:
            raise UsageError(str(error)) from None
