"""Counts under 64-bit keys, as a vector that adds across sites and reads back exactly.

This is an invertible Bloom lookup table (Goodrich and Mitzenmacher, 2011). Every word is linear
in the counts, so the sum of the sites' tables is the table of the pooled counts, and says no more
than they do: not even how many sites had a key. The same holds for the sketch that sizes it.
"""

import math
from collections.abc import Generator

import numpy as np
from numpy.typing import NDArray

from fedicd.errors import SecureSumError

Keys = NDArray[np.uint64]

_ROWS = 5
# Five rows read back from 1.43 cells a key. The rest is for the error of a sketch, about 3%.
_CELLS_PER_KEY = 1.75
# With fewer, two keys would too often share all five cells.
_LEAST_WIDTH = 512
_LEVELS, _BUCKETS = 16, 1024
_LOW = np.uint64(0xFFFFFFFF)
SALT = np.uint64(0x9E3779B97F4A7C15)
"""What each unit of `mix`'s salt adds to a key."""


def mix(keys: Keys, salt: int) -> Keys:
    """The finaliser of SplitMix64. It only spreads keys out, and no secrecy rests on it."""
    mixed = keys + np.uint64((salt + 1) * int(SALT) % 2**64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed ^= mixed >> np.uint64(shift)
        mixed *= np.uint64(factor)
    mixed ^= mixed >> np.uint64(31)
    return mixed


def sketch(keys: Keys, counts: NDArray[np.int64]) -> NDArray[np.int64]:
    """Of a fixed size. Each level takes half as many keys as the one before it."""
    hashed = mix(keys, _ROWS + 1)
    levels = np.zeros(len(keys), np.intp)
    for level in range(1, _LEVELS):
        levels += hashed < np.uint64(1 << (64 - level))
    buckets = np.zeros((_LEVELS, _BUCKETS), np.int64)
    np.add.at(buckets, (levels, (hashed % np.uint64(_BUCKETS)).astype(np.intp)), counts)
    return buckets


def distinct_keys(pooled: NDArray[np.int64]) -> int:
    """Estimated from the empty buckets of a sum of sketches."""
    empty = (pooled == 0).mean(axis=1).tolist()
    # A level that is nearly full says little, so those after it stand for it.
    first = max((level + 1 for level, share in enumerate(empty) if share < 0.15), default=0)
    return round(-_BUCKETS * sum(map(math.log, empty[first:])) * 2**first)


def width_for(capacity: int, steps: int = 1) -> int:
    """For so many distinct pooled keys. The server sees it, so it has `steps` to a doubling."""
    needed = max(_LEAST_WIDTH, math.ceil(capacity * _CELLS_PER_KEY / _ROWS))
    step = (1 << (needed.bit_length() - 1)) // steps
    return -(-needed // step) * step


def pack(keys: Keys, counts: NDArray[np.int64], width: int) -> NDArray[np.int64]:
    """The pooled counts that meet in a cell must stay under 2^31, so that no word wraps around."""
    table = np.zeros((_ROWS, width, 4), np.int64)
    _insert(table, keys, counts)
    return table


def sized_table(
    keys: Keys, counts: NDArray[np.int64]
) -> Generator[NDArray[np.int64], NDArray[np.int64], NDArray[np.int64]]:
    """Yields a site's sketch, is sent their total, and returns its table, with room for all."""
    pooled = yield sketch(keys, counts)
    return pack(keys, counts, width_for(distinct_keys(pooled)))


def unpack(table: NDArray[np.int64]) -> tuple[Keys, NDArray[np.int64]]:
    """The sorted keys of a table, or of a sum of tables, and their counts."""
    table = table.copy()
    found_keys, found_counts = [np.zeros(0, np.uint64)], [np.zeros(0, np.int64)]
    while table.any():
        before = len(found_keys)
        for row in range(_ROWS):
            keys, counts = _alone_in(table, row)
            if len(keys):
                found_keys.append(keys)
                found_counts.append(counts)
                _insert(table, keys, -counts)
        if len(found_keys) == before or sum(map(len, found_keys)) > table.size:
            raise SecureSumError("A table of pooled counts is damaged or holds too many keys.")
    keys = np.concatenate(found_keys)
    order = np.argsort(keys)
    return keys[order], np.concatenate(found_counts)[order]


def _alone_in(table: NDArray[np.int64], row: int) -> tuple[Keys, NDArray[np.int64]]:
    """The keys that have a cell of this row to themselves, and their counts."""
    places = np.flatnonzero(table[row, :, 0] > 0)
    cells = table[row].take(places, axis=0)
    counts = cells[:, 0]
    high, low = ((cells[:, word] // counts).view(np.uint64) for word in (1, 2))
    keys = (high << np.uint64(32)) | (low & _LOW)
    # The quicker test first, which few others pass.
    alone = np.flatnonzero(_places(table, keys, row) == places)
    keys, cells = keys[alone], cells.take(alone, axis=0)
    alone = np.flatnonzero(np.logical_and.reduce([*(_cells(keys, cells[:, 0]) == cells).T]))
    return keys[alone], cells[alone, 0]


def _cells(keys: Keys, counts: NDArray[np.int64]) -> NDArray[np.int64]:
    # The last word tells a cell with one key from a cell with several.
    words = [np.ones_like(keys), keys >> np.uint64(32), keys & _LOW, mix(keys, _ROWS) & _LOW]
    return np.stack(words, axis=1).view(np.int64) * counts[:, None]


def _places(table: NDArray[np.int64], keys: Keys, row: int) -> NDArray[np.intp]:
    mixed, width = mix(keys, row), np.uint64(table.shape[1])
    # numpy is several times as quick at a quotient as at a remainder.
    return (mixed - mixed // width * width).view(np.intp)


def _insert(table: NDArray[np.int64], keys: Keys, counts: NDArray[np.int64]) -> None:
    cells = _cells(keys, counts)
    offsets = np.tile(np.arange(cells.shape[1]), len(keys))
    for row in range(_ROWS):
        # numpy is quick at this only along one axis.
        words = (cells.shape[1] * _places(table, keys, row)).repeat(cells.shape[1])
        words += offsets
        np.add.at(table[row].reshape(-1), words, cells.ravel())
