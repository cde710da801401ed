"""Sparing Python's garbage collector the million lasting objects of the libraries and titles."""

import atexit
import contextlib
import functools
import gc
from collections.abc import Iterator

_OBJECTS_PER_PARTIAL, _PARTIAL_COLLECTIONS_PER_FULL = 7000, 20


def space_out_full_collections() -> None:
    """Python would search them all for cycles each time that they grew by a quarter."""
    gc.set_threshold(_OBJECTS_PER_PARTIAL, gc.get_threshold()[1], _PARTIAL_COLLECTIONS_PER_FULL)


@functools.cache
def skip_the_last_collections() -> None:
    """Python would take PyTorch's objects apart one by one before the process ends."""
    atexit.register(gc.freeze)


@contextlib.contextmanager
def no_collections() -> Iterator[None]:
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_collecting:
            gc.enable()


@contextlib.contextmanager
def making_lasting_objects() -> Iterator[None]:
    """Looking for garbage among those that loading a model makes takes a quarter of its time."""
    with no_collections():
        try:
            yield
        finally:
            gc.freeze()
