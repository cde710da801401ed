"""Counts under 64-bit keys, as a vector that adds across sites and reads back exactly.

This is an invertible Bloom lookup table (Goodrich and Mitzenmacher, 2011). Every word is linear
in the counts, so the sum of the sites' tables is the table of the pooled counts, and says no more
than they do: not even how many sites had a key.
"""

import numpy as np
from numpy.typing import NDArray

from fedicd.errors import SecureSumError

Keys = NDArray[np.uint64]

_ROWS = 5
_LOW = np.uint64(0xFFFFFFFF)


def mix(keys: Keys, salt: int) -> Keys:
    """The finaliser of SplitMix64. It only spreads keys out, and no secrecy rests on it."""
    mixed = keys + np.uint64((salt + 1) * 0x9E3779B97F4A7C15 % 2**64)
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return mixed ^ (mixed >> np.uint64(31))


def pack(keys: Keys, counts: NDArray[np.int64], capacity: int) -> NDArray[np.int64]:
    """A table for `capacity` distinct pooled keys, each with a pooled count under 2^31."""
    # Five rows read back from 1.43 cells a key. The server sees the width, so it is a power of
    # two, and it is never so small that two keys are likely to share all five cells.
    width = 1 << max(11, int(capacity * 1.6 / _ROWS).bit_length())
    table = np.zeros((_ROWS, width, 4), np.int64)
    _insert(table, keys, counts)
    return table


def unpack(table: NDArray[np.int64]) -> tuple[Keys, NDArray[np.int64]]:
    """The sorted keys of a table, or of a sum of tables, and their counts."""
    table = table.copy()
    found_keys, found_counts = [np.zeros(0, np.uint64)], [np.zeros(0, np.int64)]
    while table.any():
        cells = table[table[..., 0] > 0]
        counts = cells[:, 0]
        high, low = (cells[:, 1:3] // counts[:, None]).astype(np.uint64).T
        keys = (high << np.uint64(32)) | (low & _LOW)
        alone = (_cells(keys, counts) == cells).all(axis=1)
        keys, first = np.unique(keys[alone], return_index=True)
        if not len(keys) or sum(map(len, found_keys)) > table.size:
            raise SecureSumError("A table of pooled counts is damaged or holds too many keys.")
        found_keys.append(keys)
        found_counts.append(counts[alone][first])
        _insert(table, keys, -found_counts[-1])
    keys = np.concatenate(found_keys)
    order = np.argsort(keys)
    return keys[order], np.concatenate(found_counts)[order]


def _cells(keys: Keys, counts: NDArray[np.int64]) -> NDArray[np.int64]:
    # The last word wraps around. It tells a cell with one key from a cell with several.
    words = [np.ones_like(keys), keys >> np.uint64(32), keys & _LOW, mix(keys, _ROWS)]
    return np.stack(words, axis=1).view(np.int64) * counts[:, None]


def _insert(table: NDArray[np.int64], keys: Keys, counts: NDArray[np.int64]) -> None:
    cells = _cells(keys, counts)
    for row in range(_ROWS):
        np.add.at(table[row], (mix(keys, row) % np.uint64(table.shape[1])).astype(np.intp), cells)
