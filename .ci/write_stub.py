"""Write `_core/methods.pyi`, which tells editors and type checkers the methods that operators give to Tensor.

With --check, fail instead if the file is out of date.
"""

import inspect
import re
import subprocess
import sys
from pathlib import Path

from tensor_workbench._core import methods

HEADER = """\
# Written by `make stub` from the operators' own signatures.
# mypy: ignore-errors
import builtins
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from .._dispatch.keys import Keyed
from .tensor import DType, Number, Operand, Tensor

def expose(name: str, member: Any) -> None: ...

class Methods(Keyed):
"""
SHADOWED = {"bool", "int", "float"}  # Tensor has methods of these names.
KNOWN = {"Any", "Callable", "DType", "Iterator", "None", "Number", "Operand", "Sequence", "Tensor", "str", "tuple"}


def annotation(given: object) -> str:
    names = set(re.findall(r"[A-Za-z_][\w.]*", given)) if isinstance(given, str) else {"?"}
    if not names <= KNOWN | SHADOWED:
        return "Any"
    return re.sub(r"\b(bool|int|float)\b", r"builtins.\1", str(given))


def declaration(name: str, member: object) -> str:
    if isinstance(member, property):
        return f"    @property\n{declaration(name, member.fget)}"
    if isinstance(member, staticmethod) or not callable(member):
        return f"    {name}: Any\n"
    signature = inspect.signature(member)
    parameters = [
        p.replace(annotation=annotation(p.annotation), default=p.empty if p.default is p.empty else "...")
        for p in signature.parameters.values()
    ]
    parameters[0] = inspect.Parameter("self", parameters[0].kind)
    typed = signature.replace(parameters=parameters, return_annotation=annotation(signature.return_annotation))
    return f"    def {name}{str(typed).replace(chr(39), '')}: ...\n"


def main() -> int:
    path = Path(methods.__file__).with_suffix(".pyi")
    own = {"__module__", "__doc__", "__slots__", "__firstlineno__", "__static_attributes__"}
    text = HEADER + "".join(declaration(n, m) for n, m in sorted(vars(methods.Methods).items()) if n not in own)
    ruff = [sys.executable, "-m", "ruff", "format", "--stdin-filename", str(path)]
    text = subprocess.run(ruff, input=text, capture_output=True, text=True, check=True).stdout
    if "--check" not in sys.argv:
        path.write_text(text)
    elif path.read_text() != text:
        print(f"{path.name} is out of date: run `make stub`")
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
