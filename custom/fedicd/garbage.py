"""Sparing Python's garbage collector the million lasting objects of the libraries and titles."""

import atexit
import contextlib
import functools
import gc
from collections.abc import Iterator

_PARTIAL_COLLECTIONS_PER_FULL = 200


def space_out_full_collections() -> None:
    """Python would search them all for cycles each time that they grew by a quarter."""
    young, middle, _ = gc.get_threshold()
    gc.set_threshold(young, middle, _PARTIAL_COLLECTIONS_PER_FULL)


@functools.cache
def skip_the_last_collections() -> None:
    """Python would take PyTorch's objects apart one by one before the process ends."""
    atexit.register(gc.freeze)


@contextlib.contextmanager
def making_lasting_objects() -> Iterator[None]:
    """Looking for garbage among those that loading a model makes takes a quarter of its time."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
