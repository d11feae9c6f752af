"""Run op_conformance.py from the folder given first, with one wrong reference corrected.

PyTorch's forward mode gives zero for `scatter_reduce(..., "prod")`. Its reverse mode has the derivative, so for those
samples the reference is the same product taken by two backward passes.
"""

import importlib
import sys
from typing import Any

import torch

sys.path.insert(0, sys.argv.pop(1))
checks = importlib.import_module("op_conformance")


def reference_jvp(lib: Any, case: Any) -> Any:
    if case.name != "scatter_reduce" or case.args[-1] != "prod":
        return checks.run_jvp(lib, case)
    inputs = tuple(case.inputs(lib))
    return torch.autograd.functional.jvp(case.function(lib), inputs, tuple(checks.noise(lib, x) for x in inputs))[1]


checks.RUNS["jvp"] = (reference_jvp, checks.run_jvp)
sys.exit(checks.main())
