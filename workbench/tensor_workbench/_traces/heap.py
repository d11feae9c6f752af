"""Building many small objects quickly."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_YOUNG_OBJECTS = 20_000  # A full collection then takes some two million new objects.


@contextmanager
def collector_paused() -> Iterator[None]:
    """The garbage collector would walk a growing list of events over and over, and find nothing."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def collections_rarer() -> Iterator[None]:
    """A recording's own objects would bring on collections, and some operator would be blamed for each pause."""
    usual = gc.get_threshold()
    rarer = (usual[0] and max(usual[0], _YOUNG_OBJECTS), usual[1], usual[2])
    try:
        gc.set_threshold(*rarer)
        yield
    finally:
        if gc.get_threshold() == rarer:
            gc.set_threshold(*usual)


def spare_the_young() -> None:
    """Make all objects old, so that the next collection does not walk a million new events that are all alive."""
    if not gc.get_freeze_count():  # Thawing would undo the program's own freeze.
        gc.freeze()
        gc.unfreeze()
