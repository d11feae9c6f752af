"""Ways to hold a call to one tier."""

import contextlib

import tensor_workbench as wb
from tensor_workbench._base import events


@contextlib.contextmanager
def unplanned():
    """Every operator runs its decomposition."""
    with events.muted():  # As if someone were recording, though no one hears.
        events.recorders.append(None)
        try:
            yield
        finally:
            events.recorders.remove(None)


def followed(function, **options):
    """Compiled, but never recorded or left to run eagerly."""
    compiled = wb.compile(function, **options)
    compiled._entries.budget.allows = lambda *_, **__: False
    compiled._review = lambda call: None
    return compiled
