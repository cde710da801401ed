"""Counting the patients who have a phrase, or a phrase with a code, under the support floor.

A phrase is one stem, or two neighbours in a sentence in either order. A key holds the phrase's
hash in its upper bits and, in its lower bits, 0 for the phrase alone or 1 + a supported code's
position. Hashing is not secrecy, since anyone can test a guess: the floor is the protection.
"""

import functools
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedicd.corpus.notes import Note
from fedicd.digest import digest
from fedicd.icd.codes import all_at_level
from fedicd.icd.labels import LabelSet
from fedicd.learning.mention.words import Words, split_words
from fedicd.secagg.sparse import Keys, mix

CODE_BITS = np.uint64(20)
CODE_MASK = np.uint64((1 << 20) - 1)

# A pair this weakly associated never decides a suggestion, and large sites have millions.
_WEAKEST_PAIR = 0.002
_MOST_PAIRS = 400_000

Integers = NDArray[np.int64]


@dataclass(frozen=True, repr=False)
class Phrases:
    """Every occurrence of a phrase in a note."""

    keys: Keys
    first_words: NDArray[np.intp]
    last_words: NDArray[np.intp]


@dataclass(frozen=True, repr=False)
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
            and (keys & CODE_MASK <= codes).all()
            and ((counts > 0) & (counts < 2**31)).all()
        ):
            raise ValueError("not a phrase table")

    def lookup(self, keys: Keys) -> Integers:
        if not len(self.keys):
            return np.zeros(len(keys), np.int64)
        places = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        return np.where(self.keys[places] == keys, self.counts[places], 0)


@functools.lru_cache(maxsize=1 << 17)
def _stem_hash(stem: str) -> int:
    return int.from_bytes(digest(stem)[:8], "big")


def find_phrases(words: Words) -> Phrases:
    stems = np.array([_stem_hash(stem) for stem in words.stems], np.uint64)
    singles = np.arange(len(stems))
    pairs = np.flatnonzero(words.sentences[:-1] == words.sentences[1:])
    hashes = np.concatenate([stems, mix(stems[pairs] + stems[pairs + 1], 0)])
    return Phrases(
        hashes & ~CODE_MASK, np.concatenate([singles, pairs]), np.concatenate([singles, pairs + 1])
    )


class SitePhrases:
    """What one site adds to the pooled table, and what each of its patients is worth in it."""

    def __init__(
        self,
        notes: Sequence[Note],
        labels: LabelSet,
        resembles_title: Callable[[Words, Sequence[str]], list[NDArray[np.bool_]]],
    ) -> None:
        self._suffixes = {code: np.uint64(n) for n, code in enumerate(labels.supported, 1)}
        self._patients: dict[str, list[tuple[Keys, frozenset[str]]]] = defaultdict(list)
        like_titles = [np.zeros(0, np.uint64)]
        for note in notes:
            words = split_words(note.text)
            phrases = find_phrases(words)
            codes = sorted(all_at_level(note.codes or (), labels.level) & self._suffixes.keys())
            self._patients[note.subject].append((np.unique(phrases.keys), frozenset(codes)))
            if labels.floor == 1:
                for code, alike in zip(codes, resembles_title(words, codes), strict=True):
                    kept = alike[phrases.first_words] | alike[phrases.last_words]
                    like_titles.append(phrases.keys[kept] | self._suffixes[code])

        alone = _count([_union([keys for keys, _ in own]) for own in self._patients.values()])
        parts = [(alone.keys, alone.counts, np.full(len(alone.keys), labels.floor))]
        parts.append(self._pairs(alone, labels.floor, np.unique(np.concatenate(like_titles))))
        keys, counts, least = (np.concatenate(column) for column in zip(*parts, strict=True))
        order = np.argsort(keys)
        order = order[counts[order] >= least[order]]
        self.table = PhraseTable(keys[order], counts[order])
        # Without one patient, a count that just reaches its floor would not be shared at all.
        self._worth = PhraseTable(keys[order], np.where(counts > least, 1, counts)[order])

    def _pairs(
        self, alone: PhraseTable, floor: int, like_titles: Keys
    ) -> tuple[Keys, Integers, Integers]:
        holders: dict[str, list[list[Keys]]] = defaultdict(list)
        for own in self._patients.values():
            for code in frozenset().union(*(codes for _, codes in own)):
                holders[code].append([keys for keys, codes in own if code in codes])
        alike = PhraseTable(like_titles, np.ones(len(like_titles), np.int64))
        none = np.zeros(0, np.int64)
        parts = [(like_titles[:0], none, none, np.zeros(0))]
        for code, patients in sorted(holders.items()):
            together = _count([_union(notes) for notes in patients])
            keys, counts = together.keys | self._suffixes[code], together.counts
            # Even with no floor, one patient's pair is noise unless it resembles the title.
            least = np.maximum(floor, 2 - alike.lookup(keys))
            strength = counts**2 / ((alone.lookup(together.keys) + 2) * (len(patients) + 1))
            kept = (counts >= least) & (strength >= _WEAKEST_PAIR)
            parts.append((keys[kept], counts[kept], least[kept], strength[kept]))
        keys, counts, least, strength = map(np.concatenate, zip(*parts, strict=True))
        strongest = np.argsort(-strength, kind="stable")[:_MOST_PAIRS]
        return keys[strongest], counts[strongest], least[strongest]

    def own_share(self, subject: str) -> "OwnShare":
        own = self._patients[subject]
        keys = _union(
            [keys for keys, _ in own]
            + [keys | self._suffixes[code] for keys, codes in own for code in codes]
        )
        codes = frozenset().union(*(codes for _, codes in own))
        return OwnShare(PhraseTable(keys, self._worth.lookup(keys)), dict.fromkeys(codes, 1))


@dataclass(frozen=True, repr=False)
class OwnShare:
    """How far the pooled counts would fall without one patient.

    A training note is scored without its own patient. Otherwise the ranker would learn to trust
    pairs that merely repeat that note's codes.
    """

    phrases: PhraseTable
    codes: Mapping[str, int]


def _union(sets: Sequence[Keys]) -> Keys:
    return sets[0] if len(sets) == 1 else np.unique(np.concatenate(sets))


def _count(sets: Sequence[Keys]) -> PhraseTable:
    return PhraseTable(*np.unique(np.concatenate(sets), return_counts=True))
