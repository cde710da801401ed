"""Agreeing on the services and periods that get scores of their own, by one blind sum.

A name travels in pieces, as keys of a sparse sum whose counts are its patients. Other sites can
read it, so a site names a group only if enough of its own patients are in it.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from fedicd.digest import digest
from fedicd.errors import SecureSumError
from fedicd.evaluation.counts import NAME_BYTES
from fedicd.evaluation.scorecard import GROUP_KINDS, View
from fedicd.secagg import sparse

_MOST_GROUPS = 80
_PIECE_BYTES = 4
# Room for 600 different names of the greatest length.
_CAPACITY = 600 * (NAME_BYTES // _PIECE_BYTES + 1)


def _mark(content: bytes) -> int:
    return int.from_bytes(digest(content)[:4], "big") >> 4


def _keys(group: View) -> Iterator[int]:
    """28 bits that tie the pieces together, 4 for the position and 32 for the piece."""
    content = bytes([1 + GROUP_KINDS.index(group[0])]) + group[1].encode()
    for position, start in enumerate(range(0, len(content), _PIECE_BYTES)):
        piece = content[start : start + _PIECE_BYTES].ljust(_PIECE_BYTES, b"\0")
        yield (_mark(content) << 4 | position) << 32 | int.from_bytes(piece, "big")


def pack_groups(patients: Counter[View]) -> NDArray[np.int64]:
    largest = sorted(patients, key=lambda group: (-patients[group], group))[:_MOST_GROUPS]
    counts = {key: patients[group] for group in largest for key in _keys(group)}
    keys, values = np.array(list(counts), np.uint64), np.array(list(counts.values()), np.int64)
    return sparse.pack(keys, values, _CAPACITY)


def common_groups(table: NDArray[np.int64], floor: int) -> Sequence[View]:
    pieces: dict[int, bytes] = defaultdict(bytes)
    try:
        keys, counts = sparse.unpack(table)
    except SecureSumError:
        # Every site finds the same, and a trained model is worth more than its scores by group.
        return []
    for key, patients in zip(keys.tolist(), counts.tolist(), strict=True):
        if patients >= floor:
            pieces[key >> 36] += (key & 0xFFFFFFFF).to_bytes(_PIECE_BYTES, "big")
    contents = ((mark, joined.rstrip(b"\0")) for mark, joined in pieces.items())
    # Two names with one mark are garbled, and their notes then count among the rest.
    return sorted(
        (GROUP_KINDS[content[0] - 1], content[1:].decode())
        for mark, content in contents
        if _mark(content) == mark
    )
