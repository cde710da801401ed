import numba
import numpy as np
import pytest

from fedicd.lanes import LANES, load, nonzero_bits, repeated, store, total


@numba.njit
def move(source, origin, target, place):
    store(target, place, load(source, origin) * repeated(2))
    return total(load(target, place))


@numba.njit
def bits(array, start, end):
    return nonzero_bits(array, start, end)


def test_lanes_are_whole_lots_of_an_array_and_never_reach_outside_it():
    source, target = np.arange(3 * LANES - 1, dtype=np.float32), np.zeros(LANES, np.float32)
    assert move(source, 1, target, 0) == 2 * source[LANES : 2 * LANES].sum()
    for origin, place in [(2, 0), (-1, 0), (0, 1), (0, -1)]:
        with pytest.raises(IndexError):
            move(source, origin, target, place)
    with pytest.raises(IndexError):
        move(source[:5], 0, target, 0)


def test_the_bits_stop_at_the_end_that_is_given():
    array = np.zeros(100, np.uint16)
    array[[3, 70, 89, 90]] = 1
    assert (bits(array, 0, 90), bits(array, 64, 90)) == (1 << 3, 1 << 6 | 1 << 25)
    for start, end in [(0, 63), (64, 101)]:
        with pytest.raises(IndexError):
            bits(array, start, end)
