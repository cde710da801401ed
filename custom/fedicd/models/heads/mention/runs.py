"""Arrays in which runs of items lie end to end, such as the words of each title."""

import functools
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Places = NDArray[np.intp]
# For compiled loops, which must test a signed position for counting from the end.
Unsigned = NDArray[np.uint32]
Number = TypeVar("Number", bound=np.number[Any])

_SAMPLING = 8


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


def floor_under_top(scores: NDArray[np.float32], limit: int) -> float:
    """A score that at least `limit` reach, if there are so many, and seldom many more."""
    sample, rank = scores[::_SAMPLING], 5 * limit // (4 * _SAMPLING) + 1
    least = np.partition(sample, -rank)[-rank] if len(sample) > rank else -np.inf
    return least if np.count_nonzero(scores >= least) >= limit else -np.inf


def find(wanted: NDArray[Number], ordered: NDArray[Number]) -> tuple[Places, NDArray[np.bool_]]:
    """The places in `ordered` of those that it has, and which those are."""
    if not len(ordered):
        return np.zeros(0, np.intp), np.zeros(len(wanted), bool)
    places = np.searchsorted(ordered, wanted)
    found = ordered.take(places, mode="clip") == wanted
    return places[found], found
