"""Phrases, and the table of how many patients have each, alone or with a code.

A phrase is up to four neighbouring stems of a sentence, or two within five words, in any order. A
key holds the phrase's hash in its upper bits and, in its lower bits, 0 for the phrase alone or else
a `suffix`. Hashing is not secrecy, since anyone can test a guess: the floor is the protection.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedicd.compiled import compiled
from fedicd.lanes import prefetch
from fedicd.models.heads.mention.runs import Places, Unsigned, opens_a_run
from fedicd.secagg.sparse import SALT, Keys, mix
from fedicd.text.words import Words

CODE_MASK = np.uint64((1 << 20) - 1)
# The lower bits of a heading's key.
_HEADING = CODE_MASK

# Where the phrase stands: anywhere in a note with the code, within the code's mention, or as all
# of that mention.
IN_NOTE, IN_MENTION, WHOLE_MENTION = RELATIONS = range(3)

_LONGEST, _FARTHEST = 4, 4
# By how many phrases the table is fetched ahead.
_AHEAD = 3

Integers = NDArray[np.int64]
NO_KEYS = np.zeros(0, np.uint64)


def suffix(row: int, relation: int) -> int:
    """`row` is the code's position among the supported codes."""
    return 1 + row * len(RELATIONS) + relation


def with_rows_of(
    keys: Keys, before: Sequence[str], after: Sequence[str]
) -> tuple[Keys, NDArray[np.bool_]]:
    """The keys for other supported codes, and which were kept. Sorted codes keep them sorted."""
    rows = {code: row for row, code in enumerate(after)}
    suffixes = [suffix(rows[c], r) if c in rows else -1 for c in before for r in RELATIONS]
    table = np.array([0, *suffixes, int(_HEADING)])
    found = table[(keys & CODE_MASK).astype(np.intp).clip(max=len(table) - 1)]
    return (keys & ~CODE_MASK | found.astype(np.uint64))[found >= 0], found >= 0


@dataclass(frozen=True, repr=False)
class Phrases:
    """Every occurrence of a phrase in a note. Single words come first, in order."""

    keys: Keys
    first_words: NDArray[np.intp]
    last_words: NDArray[np.intp]
    sizes: NDArray[np.intp]
    """Two words that stand apart are a phrase of two."""
    short: int
    """How many come first that are one word, or two neighbours."""

    def within(self, marked: NDArray[np.bool_]) -> tuple[Places, Places]:
        """Each row of `marked` with each phrase that has only words which that row marks."""
        somewhere = np.logical_or.reduce(marked)
        near = np.flatnonzero(somewhere[self.first_words] & somewhere[self.last_words])
        first, last, through = self.first_words[near], self.last_words[near], marked.cumsum(axis=1)
        enough = through[:, last] - through[:, first] + 1 >= self.sizes[near]
        rows, places = np.nonzero(enough & marked[:, first] & marked[:, last])
        return rows, near[places]

    def distinct_short(self) -> tuple[Keys, NDArray[np.uint8]]:
        """With how often each occurs."""
        keys, repeats = np.unique(self.keys[: self.short], return_counts=True)
        return keys, repeats.clip(max=255).astype(np.uint8)

    def only(self, marked: NDArray[np.bool_]) -> "Phrases":
        if marked.all():
            return self
        _, kept = self.within(marked[None])
        places = self.first_words[kept], self.last_words[kept]
        return Phrases(
            self.keys[kept], *places, self.sizes[kept], int(np.searchsorted(kept, self.short))
        )


@dataclass(frozen=True, repr=False, eq=False)
class PhraseTable:
    keys: Keys
    counts: Integers

    def check(self, codes: int) -> None:
        """For a table from a bundle. One that broke only on notes with a certain phrase would
        turn a site's failure into that site's answer to "do you have this phrase?"."""
        keys, counts = self.keys, self.counts
        if not (
            (keys.dtype.name, counts.dtype.name) == ("uint64", "int64")
            and keys.shape == counts.shape == (keys.size,)
            and (keys[1:] > keys[:-1]).all()
            and ((keys & CODE_MASK <= codes * len(RELATIONS)) | self.is_heading).all()
            and ((counts > 0) & (counts < 2**31)).all()
        ):
            raise ValueError("not a phrase table")

    @property
    def arrays(self) -> dict[str, NDArray[Any]]:
        return {"keys": self.keys, "counts": self.counts}

    @property
    def is_heading(self) -> NDArray[np.bool_]:
        return np.equal(self.keys & CODE_MASK, _HEADING)

    def without_headings(self) -> "PhraseTable":
        return PhraseTable(self.keys[~self.is_heading], self.counts[~self.is_heading])

    def joined(self, second: "PhraseTable", codes: int) -> "PhraseTable":
        """The second's codes follow this one's. Both count a phrase alone, and alike."""
        moved = second.keys + second._has_code * np.uint64(codes * len(RELATIONS))
        keys, first = np.unique(np.concatenate([self.keys, moved]), return_index=True)
        return PhraseTable(keys, np.concatenate([self.counts, second.counts])[first])

    def parted(self, codes: int) -> tuple["PhraseTable", "PhraseTable"]:
        last = np.uint64(codes * len(RELATIONS))
        of_second = self._has_code & (self.keys & CODE_MASK > last)
        kept = of_second | ~self._has_code
        return (
            PhraseTable(self.keys[~of_second], self.counts[~of_second]),
            PhraseTable((self.keys - of_second * last)[kept], self.counts[kept]),
        )

    @property
    def _has_code(self) -> NDArray[np.bool_]:
        return np.not_equal(self.keys & CODE_MASK, 0) & ~self.is_heading

    @functools.cached_property
    def _directory(self) -> "_Directory":
        starts = np.flatnonzero(opens_a_run(self.keys & ~CODE_MASK))
        phrases, bits = self.keys[starts] & ~CODE_MASK, max(len(starts).bit_length(), 1)
        sizes = np.bincount((phrases >> np.uint64(64 - bits)).astype(np.intp), minlength=1 << bits)
        pages, edges = np.append(0, sizes.cumsum()), np.append(starts, len(self.keys))
        return _Directory(phrases, edges.astype(np.uint32), pages.astype(np.uint32), bits)

    @functools.cached_property
    def entries(self) -> NDArray[np.int32]:
        """A row for each key: its lower bits and its count, which take half the time to read."""
        return np.column_stack(
            [(self.keys & CODE_MASK).astype(np.int32), self.counts.astype(np.int32)]
        )

    def runs_of(self, phrases: Keys) -> tuple[Unsigned, Unsigned]:
        """Where each one's keys, alone and with codes, start and end. For a table that lasts."""
        return _runs_of(self._directory, phrases)

    def places_of(self, phrases: Keys, suffixes: Sequence[int]) -> Places:
        """Of the keys that are one of the phrases with one of the suffixes."""
        wanted = np.zeros(max(suffixes) + 1, bool)
        wanted[np.array(suffixes, np.intp)] = True
        return _places_of(self.keys, *self.runs_of(phrases), wanted)

    def lookup(self, keys: Keys) -> Integers:
        if not len(self.keys):
            return np.zeros(len(keys), np.int64)
        places = np.searchsorted(self.keys, keys)
        return self.counts.take(places, mode="clip") * (self.keys.take(places, mode="clip") == keys)


class _Directory(NamedTuple):
    """A table's distinct phrases, which are few enough to stay in the processor's cache."""

    phrases: Keys
    edges: Unsigned
    """Where each one's keys start."""
    pages: Unsigned
    """Where the phrases start that have each value of the upper `bits`."""
    bits: int


@compiled
def _runs_of(directory: _Directory, wanted: Keys) -> tuple[Unsigned, Unsigned]:
    phrases, edges, pages, bits = directory
    starts, ends = np.zeros(len(wanted), np.uint32), np.zeros(len(wanted), np.uint32)
    # These two loops are apart so that the first's fetches from memory overlap.
    for number in range(len(wanted)):
        page = np.uint32(wanted[number] >> np.uint64(64 - bits))
        starts[number], ends[number] = pages[page], pages[page + 1]
    for number in range(len(wanted)):
        low, high = np.intp(starts[number]), np.intp(ends[number])
        starts[number] = ends[number] = 0
        while low < high:
            middle = (low + high) // 2
            if phrases[middle] == wanted[number]:
                starts[number], ends[number] = edges[middle], edges[middle + 1]
                break
            low, high = (middle + 1, high) if phrases[middle] < wanted[number] else (low, middle)
    return starts, ends


@compiled
def _places_of(keys: Keys, starts: Unsigned, ends: Unsigned, wanted: NDArray[np.bool_]) -> Places:
    room = size = 0
    for run in range(len(starts)):
        room += np.intp(ends[run]) - starts[run]
    places = np.empty(room, np.intp)
    for run in range(len(starts)):
        coming = min(run + _AHEAD, len(starts) - 1)
        for place in range(starts[coming], min(ends[coming], starts[coming] + 64), 8):
            prefetch(keys, place)
        for place in range(starts[run], ends[run]):
            own = np.uint32(keys[place] & CODE_MASK)
            if own >= len(wanted):
                break
            places[size] = place
            size += wanted[own]
    return places[:size]


@compiled
def _occurrences(stems: Keys, sentences: NDArray[np.int32]) -> tuple[Keys, Places, Places]:
    """The sum of each one's stems; its first word, last word and size; and each kind's end."""
    room = len(stems) * (_LONGEST + _FARTHEST)
    sums, places = np.empty(room, np.uint64), np.empty((3, room), np.intp)
    ends, size = np.zeros(_LONGEST + _FARTHEST, np.intp), np.uint32(0)
    runs = np.zeros(len(stems), np.uint64)
    for kind in range(len(ends)):
        is_run = kind < _LONGEST
        distance = kind if is_run else kind - _LONGEST + 1
        for first in range(len(stems) - distance):
            last = np.uint32(first + distance)
            runs[first] = stems[last] + (runs[first] if is_run else stems[first])
            sums[size], places[0, size], places[1, size] = runs[first], first, last
            places[2, size] = distance + 1 if is_run else 2
            size = np.uint32(size + (sentences[first] == sentences[last]))
        ends[kind] = size
    return sums, places, ends


def find_phrases(words: Words) -> Phrases:
    sums, places, ends = _occurrences(words.hashes, words.sentences)
    _, short, _, runs, *_, size = ends.tolist()
    # As a salt of 1, for those whose words stand apart.
    sums[runs:size] += SALT
    first, last, sizes = places[:, :size]
    return Phrases(mix(sums[:size], 0) & ~CODE_MASK, first, last, sizes, short)


def find_headings(words: Words) -> Keys:
    """A key for each of `words.headings`."""
    if not len(words.headings):
        return NO_KEYS
    firsts, ends = np.append(np.uint64(0), np.cumsum(words.hashes))[words.headings].T
    return mix(ends - firsts, 2) | _HEADING
