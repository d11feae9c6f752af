"""Ways to hold a call to one tier."""

import contextlib

import tensor_workbench as wb
from tensor_workbench._dispatch.operator import operators


@contextlib.contextmanager
def unplanned():
    """Every operator runs its decomposition."""
    for op in operators.values():
        op.table = op.plain
    try:
        yield
    finally:
        for op in operators.values():
            op.table = op.quick


def followed(function, **options):
    """Compiled, but never recorded or left to run eagerly."""
    compiled = wb.compile(function, **options)
    compiled._budget.allows = lambda *_: False
    return compiled
