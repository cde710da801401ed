"""Which words of the titles a note's words resemble, in spelling or in meaning."""

import weakref
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedicd.compiled import compiled
from fedicd.models.heads.mention.runs import Places, Unsigned, opens_a_run, ranges
from fedicd.text.lexicon import Form, Lexicon
from fedicd.text.memo import Memo
from fedicd.text.tokens import letters_of
from fedicd.text.words import Words

_SYNONYM = 0.95
# Or a job's titles could exhaust a site's memory only if its notes have some chosen word.
_MOST_LIKE = 256
_LETTER_BITS = _SIZE_BITS = 21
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

    def of_spellings(self, wanted: NDArray[np.bool_]) -> "Likeness":
        kept = np.flatnonzero(wanted.take(self.columns))
        return Likeness(self.words[kept], self.columns[kept], self.values[kept], self.anywhere)


class _Lists:
    """What each word of one lexicon is like, end to end."""

    def __init__(self, resembling: Memo[tuple[str, ...], bytes]) -> None:
        self._resembling, self._end = resembling, 0
        self.like = np.zeros(0, _LIKE)

    def add(self, form: Form) -> int:
        """Where its list starts, and then its size."""
        own = np.frombuffer(self._resembling[form[1]], _LIKE)
        start, self._end = self._end, self._end + len(own)
        if self._end > len(self.like):
            self.like = np.append(self.like, np.zeros(self._end, _LIKE))
        self.like[start : self._end] = own
        return start << _SIZE_BITS | len(own)


class Resemblance:
    def __init__(self, spellings: Iterable[str]) -> None:
        self.columns = {spelling: n for n, spelling in enumerate(dict.fromkeys(spellings))}
        self._index = _index_trigrams(list(self.columns))
        self._resembling = Memo(self._find_resembling, 1 << 16)
        self._lists = weakref.WeakKeyDictionary[Lexicon, _Lists]()

    def _find_resembling(self, spellings: tuple[str, ...]) -> bytes:
        like, cosines = _spelt_like(letters_of(f" {spellings[0]} "), *self._index)
        if len(like) > _MOST_LIKE:
            like = like[np.lexsort((like["column"], -cosines))[:_MOST_LIKE]]
        if len(spellings) > 1:
            found = dict(like.tolist())
            for column in (self.columns[s] for s in spellings[1:] if s in self.columns):
                found[column] = max(found.get(column, 0), _SYNONYM)
            like = np.array(list(found.items()), _LIKE)
        return like.tobytes()

    def of(self, words: Words) -> Likeness:
        lists = self._lists.setdefault(words.lexicon, _Lists(self._resembling))
        found = words.lexicon.answers(lists, words.forms, lists.add)
        return Likeness(*_listed(found, lists.like, len(self.columns)))


@compiled
def _listed(
    lists: NDArray[np.int64], like: NDArray[Any], spellings: int
) -> tuple[Places, Places, Floats, Floats]:
    """The parts of a `Likeness`, from where each word's list is in `like`."""
    room, size, mask = 0, 0, (1 << _SIZE_BITS) - 1
    for own in lists:
        room += own & mask
    words, columns = np.empty(room, np.intp), np.empty(room, np.intp)
    values, anywhere = np.empty(room, np.float32), np.zeros(spellings, np.float32)
    for word, own in enumerate(lists):
        for place in range(own >> _SIZE_BITS, (own >> _SIZE_BITS) + (own & mask)):
            column, value = like[place]["column"], like[place]["value"]
            words[size], columns[size], values[size] = word, column, value
            anywhere[column], size = max(anywhere[column], value), size + 1
    return words, columns, values, anywhere


class _Trigrams(NamedTuple):
    """Those of the titles' spellings, in order. Each is its three letters as one number."""

    keys: NDArray[np.int64]
    edges: Unsigned
    """Where each one's `owners` start."""
    owners: Unsigned
    sizes: Floats
    """How many different ones each spelling has."""


@compiled
def _spelt_like(
    letters: Unsigned, keys: NDArray[np.int64], edges: Unsigned, owners: Unsigned, sizes: Floats
) -> tuple[NDArray[Any], NDArray[np.float64]]:
    """The spellings whose cosine with a word passes a half, and their cosines."""
    trigrams, own = np.zeros(len(letters), np.int64), 0
    for start in range(len(letters) - 2):
        trigrams[own] = 0
        for letter in letters[start : start + 3]:
            trigrams[own] = trigrams[own] << _LETTER_BITS | np.int64(letter)
        earliest = 0
        while trigrams[earliest] != trigrams[own]:
            earliest += 1
        own += earliest == own
    shared, columns = np.zeros(len(sizes), np.int16), np.empty(len(sizes) + 1, np.uint32)
    listed = size = 0
    for trigram in trigrams[:own]:
        row = np.searchsorted(keys, trigram)
        if row < len(keys) and keys[row] == trigram:
            for column in owners[edges[row] : edges[row + 1]]:
                shared[column] += 1
                columns[listed] = column
                # With no more than a quarter of the word's trigrams, no cosine passes a half.
                listed += shared[column] == own // 4 + 1
    like, cosines = np.empty(listed, _LIKE), np.empty(listed)
    for column in columns[:listed]:
        cosine = np.float64(shared[column]) / np.sqrt(np.float32(own) * sizes[column])
        if cosine > 0.5:
            like[size]["column"], cosines[size] = column, cosine
            like[size]["value"] = min((cosine - 0.5) / 0.4, 1.0)
            size += 1
    return like[:size], cosines[:size]


_in_use = weakref.WeakValueDictionary[tuple[str, ...], Resemblance]()


def shared_resemblance(spellings: Iterable[str]) -> Resemblance:
    """A hospital's own model need not look up again the words that the shared one has met."""
    key = tuple(dict.fromkeys(spellings))
    return _in_use.get(key) or _in_use.setdefault(key, Resemblance(key))


def _index_trigrams(spellings: list[str]) -> _Trigrams:
    letters = letters_of(f" {' '.join(spellings)} ").astype(np.int64)
    lengths = np.fromiter(map(len, spellings), np.intp)
    starts = ranges(np.cumsum(lengths + 1) - lengths - 1, lengths)
    first, second, third = (letters[starts + place] for place in range(3))
    trigrams = (first << _LETTER_BITS | second) << _LETTER_BITS | third
    order = np.argsort(trigrams, kind="stable")
    owners = np.repeat(np.arange(len(spellings), dtype=np.uint32), lengths)[order]
    opens = opens_a_run(trigrams[order])
    kept = opens | opens_a_run(owners)
    edges = np.append(np.flatnonzero(opens[kept]), kept.sum()).astype(np.uint32)
    sizes = np.bincount(owners[kept], minlength=len(spellings)).astype(np.float32)
    return _Trigrams(trigrams[order[opens]], edges, owners[kept], sizes)
