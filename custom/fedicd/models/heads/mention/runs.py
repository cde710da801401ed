"""Arrays in which runs of items lie end to end, such as the words of each title."""

import functools
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Places = NDArray[np.intp]
# For compiled loops, which must test a signed position for counting from the end.
Unsigned = NDArray[np.uint32]
Number = TypeVar("Number", bound=np.number[Any])


def ranges(starts: NDArray[np.integer], sizes: NDArray[np.integer]) -> Places:
    """Those of each start and size, one after another."""
    places = np.repeat(starts - (np.cumsum(sizes) - sizes), sizes)
    places += np.arange(len(places))
    return places


def members(sizes: Places, runs: Places) -> Places:
    """The positions in each of `runs`."""
    return ranges(np.cumsum(sizes)[runs] - sizes[runs], sizes[runs])


def opens_a_run(values: NDArray[Any]) -> NDArray[np.bool_]:
    """Of equal values."""
    opens = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=opens[1:])
    return opens


def distinct(values: NDArray[Number]) -> NDArray[Number]:
    """Sorted. `np.unique` hashes them first, which takes several times as long."""
    ordered = np.sort(values)
    return ordered[opens_a_run(ordered)]


def highest(values: NDArray[Number], groups: NDArray[np.integer], size: int) -> NDArray[Number]:
    """In each of `size` groups, and at least 0."""
    # Floats from 0 up are in the order of their bits, and integers have no NaN to look out for.
    bits = np.zeros(size, f"i{values.itemsize}")
    np.maximum.at(bits, groups, values.view(bits.dtype))
    return bits.view(values.dtype)


def row_maxima(values: NDArray[Number]) -> NDArray[Number]:
    """Of a few columns. numpy is slow along short rows."""
    return functools.reduce(np.maximum, values.T)


def top(scores: NDArray[np.floating], limit: int) -> Places:
    """The positions of the highest scores, in order. Of equal ones, the first."""
    if len(scores) <= limit:
        return np.arange(len(scores))
    least = np.partition(scores, -limit)[-limit]
    places = np.flatnonzero(scores >= least)
    if spare := len(places) - limit:
        return np.delete(places, np.flatnonzero(scores[places] == least)[-spare:])
    return places


def find(wanted: NDArray[Number], ordered: NDArray[Number]) -> tuple[Places, NDArray[np.bool_]]:
    """The places in `ordered` of those that it has, and which those are."""
    if not len(ordered):
        return np.zeros(0, np.intp), np.zeros(len(wanted), bool)
    places = np.searchsorted(ordered, wanted)
    found = ordered.take(places, mode="clip") == wanted
    return places[found], found
