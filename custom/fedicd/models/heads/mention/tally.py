"""Counting keys in little more memory than the distinct ones take."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from fedicd.models.heads.mention.phrases import NO_KEYS, PhraseTable
from fedicd.models.heads.mention.runs import distinct, find, opens_a_run
from fedicd.secagg.sparse import Keys

_KEYS_AT_ONCE = 1 << 23


def union(sets: Sequence[Keys]) -> Keys:
    """Each is sorted and distinct, and so is the result."""
    filled = [keys for keys in sets if len(keys)]
    return filled[0] if len(filled) == 1 else distinct(np.concatenate([NO_KEYS, *filled]))


def tally(sets: Iterable[Keys]) -> PhraseTable:
    """How often each key occurs."""
    batches = map(_counted, _batches(sets))
    total = next(batches)
    for batch in batches:
        places, known = find(batch.keys, total.keys)
        total.counts[places] += batch.counts[known]
        keys, counts = batch.keys[~known], batch.counts[~known]
        gaps = np.searchsorted(total.keys, keys)
        total = PhraseTable(
            np.insert(total.keys, gaps, keys), np.insert(total.counts, gaps, counts)
        )
    return total


def _batches(sets: Iterable[Keys]) -> Iterator[Keys]:
    waiting, size = [NO_KEYS], 0
    for keys in sets:
        if size > _KEYS_AT_ONCE:
            yield np.concatenate(waiting)
            waiting, size = [], 0
        waiting.append(keys)
        size += len(keys)
    yield np.concatenate(waiting)


def _counted(keys: Keys) -> PhraseTable:
    keys.sort()
    starts = np.flatnonzero(opens_a_run(keys))
    return PhraseTable(keys[starts], np.diff(starts, append=len(keys)))
