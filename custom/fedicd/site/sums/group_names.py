"""Agreeing on the services and periods that may get scores of their own.

Other sites can read a name, and one such as "Unidad del Dr. Ruiz" belongs to one hospital. So it
travels only if enough patients are in it at each of two sites, as a shared word does. It then goes
in pieces, as keys of a sparse sum whose counts are its patients.
"""

from collections import Counter, defaultdict
from collections.abc import Generator, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from fedicd.corpus.notes import Note
from fedicd.digest import digest
from fedicd.errors import SecureSumError
from fedicd.evaluation.counts import NAME_BYTES, About
from fedicd.evaluation.scorecard import GROUP_KINDS, View
from fedicd.secagg import sparse
from fedicd.site.stage_state import StageState
from fedicd.site.sums.common_items import common_items
from fedicd.site.sums.sum import Totals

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


def large_groups(notes: Sequence[Note], floor: int) -> list[View]:
    """Those with enough of a site's own patients, in any split."""
    holders = {(group, own.subject) for own in notes for group in About.without_text(own).groups()}
    patients = Counter(group for group, _ in holders)
    largest = sorted(patients, key=lambda group: (-patients[group], group))[:_MOST_GROUPS]
    return [group for group in largest if patients[group] >= floor]  # type: ignore[misc]


def name_groups(
    state: StageState, large: Sequence[View], scored: Counter[View]
) -> Generator[Totals, Totals, Sequence[View]]:
    """`scored` has the patients of each group whom this site scored."""
    floor = state.population.floor
    # With no floor the notes are public.
    if floor > 1:
        items = {" ".join(group): group for group in large}
        common, _ = yield from common_items(state, list(items), _MOST_GROUPS)
        large = [items[item] for item in common]
    table = yield _packed({group: scored[group] for group in large if scored[group]})
    return _unpacked(table, floor)


def _packed(patients: dict[View, int]) -> NDArray[np.int64]:
    counts = {key: count for group, count in patients.items() for key in _keys(group)}
    keys, values = np.array(list(counts), np.uint64), np.array(list(counts.values()), np.int64)
    return sparse.pack(keys, values, sparse.width_for(_CAPACITY))


def _unpacked(table: NDArray[np.int64], floor: int) -> Sequence[View]:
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
