"""Which words of the titles a note's words resemble, in spelling or in meaning."""

import weakref
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedicd.compiled import compiled
from fedicd.models.heads.mention.runs import Places, highest, opens_a_run, ranges
from fedicd.text.memo import Memo
from fedicd.text.words import Words

_SYNONYM = 0.95
# Or a job's titles could exhaust a site's memory only if its notes have some chosen word.
_MOST_LIKE = 256
# A note's words are joined as bytes, which is far quicker than as arrays.
_LIKE = np.dtype([("column", np.int32), ("value", np.float32)])

Floats = NDArray[np.float32]


@dataclass(frozen=True, repr=False)
class Likeness:
    """From 0 to 1. The first three list each word, in order, with each spelling that it is like."""

    words: Places
    columns: Places
    values: Floats
    anywhere: Floats
    """For each spelling of the titles, the highest in the note."""


class Resemblance:
    def __init__(self, spellings: Iterable[str]) -> None:
        self.columns = {spelling: n for n, spelling in enumerate(dict.fromkeys(spellings))}
        self._by_trigram, self._trigrams = _index_trigrams(list(self.columns))
        self._resembling = Memo(self._find_resembling, 1 << 16)

    def _spelt_like(self, spelling: str) -> dict[int, float]:
        padded = f" {spelling} "
        trigrams = {padded[start : start + 3] for start in range(len(spelling))}
        sharing = b"".join([self._by_trigram.get(trigram, b"") for trigram in trigrams])
        columns, cosines = _close(np.frombuffer(sharing, np.int32), len(trigrams), self._trigrams)
        if len(columns) > _MOST_LIKE:
            closest = np.lexsort((columns, -cosines))[:_MOST_LIKE]
            columns, cosines = columns[closest], cosines[closest]
        pairs = zip(columns.tolist(), cosines.tolist(), strict=True)
        return {column: min((own - 0.5) / 0.4, 1) for column, own in pairs}

    def _find_resembling(self, spellings: tuple[str, ...]) -> bytes:
        found = self._spelt_like(spellings[0])
        for column in (self.columns[s] for s in spellings[1:] if s in self.columns):
            found[column] = max(found.get(column, 0), _SYNONYM)
        return np.array(list(found.items()), _LIKE).tobytes()

    def of(self, words: Words) -> Likeness:
        found = self._resembling.of_all(words.spellings)
        sizes = np.fromiter(map(len, found), np.intp, len(found)) // _LIKE.itemsize
        like = np.frombuffer(b"".join(found), _LIKE)
        columns, values = like["column"].astype(np.intp), like["value"].copy()
        anywhere = highest(values, columns, len(self.columns))
        return Likeness(np.repeat(np.arange(len(found)), sizes), columns, values, anywhere)


@compiled
def _close(
    sharing: NDArray[np.int32], own: int, trigrams: Floats
) -> tuple[NDArray[np.int32], NDArray[np.float64]]:
    """The spellings whose cosine with a word passes a half, and their cosines.

    `sharing` lists a spelling once for each of the word's `own` trigrams that it has.
    """
    shared, columns = np.zeros(len(trigrams), np.int16), np.zeros(len(sharing) + 1, np.int32)
    listed = size = 0
    for column in sharing:
        shared[column] += 1
        columns[listed] = column
        # With no more than a quarter of the word's trigrams, the cosine cannot pass a half.
        listed += shared[column] == own // 4 + 1
    cosines = np.zeros(listed, np.float64)
    for number in range(listed):
        column = columns[number]
        cosine = np.float64(shared[column]) / np.sqrt(np.float32(own) * trigrams[column])
        if cosine > 0.5:
            columns[size], cosines[size] = column, cosine
            size += 1
    return columns[:size], cosines[:size]


_in_use = weakref.WeakValueDictionary[tuple[str, ...], Resemblance]()


def shared_resemblance(spellings: Iterable[str]) -> Resemblance:
    """A hospital's own model need not look up again the words that the shared one has met."""
    key = tuple(dict.fromkeys(spellings))
    return _in_use.get(key) or _in_use.setdefault(key, Resemblance(key))


def _index_trigrams(spellings: list[str]) -> tuple[dict[str, bytes], Floats]:
    """The positions of those that have each trigram, and how many different ones each has."""
    text, lengths = f" {' '.join(spellings)} ", np.fromiter(map(len, spellings), np.intp)
    letters = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<u4").astype(np.int64)
    starts = ranges(np.cumsum(lengths + 1) - lengths - 1, lengths)
    trigrams = letters[starts] << 42 | letters[starts + 1] << 21 | letters[starts + 2]
    order = np.argsort(trigrams, kind="stable")
    owners = np.repeat(np.arange(len(spellings), dtype=np.int32), lengths)[order]
    opens = opens_a_run(trigrams[order])
    kept = opens | opens_a_run(owners)
    edges = np.append(np.flatnonzero(opens[kept]), kept.sum()) * owners.itemsize
    packed = owners[kept].tobytes()
    rows = zip(starts[order[opens]].tolist(), edges[:-1].tolist(), edges[1:].tolist(), strict=True)
    by_trigram = {text[start : start + 3]: packed[first:end] for start, first, end in rows}
    return by_trigram, np.bincount(owners[kept], minlength=len(spellings)).astype(np.float32)
