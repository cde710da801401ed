"""Counting a site's phrases: under the support floor, and of shared words alone."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter

import numpy as np
from numpy.typing import NDArray

from fedicd.corpus.notes import Note
from fedicd.icd.label_system import LabelSystem
from fedicd.icd.labels import LabelSet
from fedicd.models.heads.mention.phrases import (
    CODE_MASK,
    IN_MENTION,
    IN_NOTE,
    NO_KEYS,
    WHOLE_MENTION,
    Integers,
    PhraseTable,
    find_headings,
    find_phrases,
    suffix,
)
from fedicd.models.shared_words import SharedWords
from fedicd.secagg.sparse import Keys
from fedicd.text.words import Words

# Weak pairs add up in the learned weights. Those of a few patients are chance, and run to millions.
_WEAKEST_PAIR, _FEWEST_IN_A_WEAK_PAIR = 0.002, 5
_MOST_PAIRS = 400_000
# Even with no floor, a phrase that merely shares one patient's note with a code is noise.
_FEWEST_IN_NOTES = 2
# Any item of a list has the shape of a heading, so with no floor one must still recur.
_FEWEST_WITH_A_HEADING = 5

Marks = list[tuple[str, NDArray[np.bool_]]]
"""Each mention's code, and which of the note's words it has."""


@dataclass(frozen=True, repr=False)
class OwnShare:
    """How far the pooled counts would fall without one patient.

    A training note is scored without its own patient. Otherwise the ranker would learn to trust
    pairs that merely repeat that note's codes.
    """

    phrases: PhraseTable
    codes: frozenset[str]


@dataclass(repr=False)
class Counted:
    """A note's distinct keys."""

    codes: frozenset[str]
    short: Keys
    repeats: NDArray[np.uint8]
    """Of each short one."""
    mentions: Keys
    headings: Keys
    long: Keys


class SitePhrases:
    """What one site adds to the pooled table, and what each of its patients is worth in it.

    Long phrases are too many to count. A site counts just those that it shares as mentions.
    """

    def __init__(
        self,
        notes: Sequence[Note],
        labels: LabelSet,
        system: LabelSystem,
        read: Callable[[str], Words],
        mark: Callable[[Note, Words, Sequence[str]], Marks],
        shared: SharedWords | None = None,
    ) -> None:
        self._shared = shared
        self._rows: Mapping[str, int] = {code: row for row, code in enumerate(labels.supported)}
        self._patients: dict[str, list[Counted]] = defaultdict(list)
        in_order = []
        for note in notes:
            codes = sorted(system.all_at_level(note.codes or (), labels.level) & self._rows.keys())
            words = read(note.text)
            in_order.append(self._keys(note.text, words, codes, mark(note, words, codes)))
            self._patients[note.subject].append(in_order[-1])
        mentions = self._by_patient(lambda note: note.mentions)
        self._mentioned = _count([mentions.keys[mentions.counts >= labels.floor] & ~CODE_MASK])
        self._fragile = mentions.keys[mentions.counts == labels.floor]
        for note, counted in zip(notes, in_order, strict=True):
            # Without evidence, a site under a floor has none, and need not read its notes again.
            if labels.floor > 1 and not len(self._mentioned.keys):
                break
            words = read(note.text)
            phrases = find_phrases(words).only(self._allowed(note.text, words))
            keys = np.unique(phrases.keys[phrases.short :])
            counted.long = keys[self._mentioned.lookup(keys) > 0]

        short, long = (self._by_patient(attrgetter(kind)) for kind in ("short", "long"))
        self._long = long
        parts = [
            (t.keys, t.counts, np.full(len(t.keys), labels.floor)) for t in (short, long, mentions)
        ]
        headings, fewest = self._by_patient(attrgetter("headings")), _FEWEST_WITH_A_HEADING
        least = np.full(len(headings.keys), max(labels.floor, fewest))
        parts.append((headings.keys, headings.counts, least))
        parts.append(self._in_notes(short, max(labels.floor, _FEWEST_IN_NOTES)))
        keys, counts, least = (np.concatenate(column) for column in zip(*parts, strict=True))
        order = np.argsort(keys)
        order = order[counts[order] >= least[order]]
        self.table = PhraseTable(keys[order], counts[order])
        self.trainable, self._floor = self.table, labels.floor
        """The phrases and headings whose weights this site may move."""
        # Without one patient, a count that just reaches its floor would not be shared at all.
        self._worth = PhraseTable(keys[order], np.where(counts > least, 1, counts)[order])

    def train_on(self, subjects: Collection[str]) -> None:
        """If a head trains on only some of the patients, the floor must hold among those."""
        self.trainable = self.table
        if self._floor > 1 and len(subjects) < len(self._patients):
            own = [[np.append(n.short, n.headings) for n in self._patients[s]] for s in subjects]
            kept = _count([*map(_union, own)]).lookup(self.table.keys) >= self._floor
            self.trainable = PhraseTable(self.table.keys[kept], self.table.counts[kept])

    def _allowed(self, text: str, words: Words) -> NDArray[np.bool_]:
        return self._shared.among(text, words) if self._shared else np.ones(len(words.stems), bool)

    def _keys(self, text: str, words: Words, codes: Sequence[str], marks: Marks) -> Counted:
        allowed = self._allowed(text, words)
        phrases, mentions = find_phrases(words).only(allowed), [NO_KEYS]
        for code, marked in marks:
            inside = phrases.within(marked)
            whole = inside & (phrases.sizes == marked.sum())
            mentions.append(phrases.keys[inside] | suffix(self._rows[code], IN_MENTION))
            mentions.append(phrases.keys[whole] | suffix(self._rows[code], WHOLE_MENTION))
        of_mentions = np.unique(np.concatenate(mentions))
        others = np.append(0, np.cumsum(~allowed))[words.headings]
        headings = np.unique(find_headings(words)[others[:, 0] == others[:, 1]])
        return Counted(frozenset(codes), *phrases.distinct_short(), of_mentions, headings, NO_KEYS)

    def _by_patient(self, keys: Callable[[Counted], Keys]) -> PhraseTable:
        return _count([_union([*map(keys, own)]) for own in self._patients.values()])

    def _in_notes(self, alone: PhraseTable, least: int) -> tuple[Keys, Integers, Integers]:
        holders: dict[str, list[list[Keys]]] = defaultdict(list)
        for own in self._patients.values():
            for code in frozenset().union(*(note.codes for note in own)):
                holders[code].append([note.short for note in own if code in note.codes])
        parts = [(NO_KEYS, np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0))]
        for code, patients in sorted(holders.items()):
            together = _count([_union(notes) for notes in patients])
            keys, counts = together.keys | suffix(self._rows[code], IN_NOTE), together.counts
            strength = counts**2 / ((alone.lookup(together.keys) + 2) * (len(patients) + 1))
            needed = np.where(strength < _WEAKEST_PAIR, max(least, _FEWEST_IN_A_WEAK_PAIR), least)
            kept = counts >= needed
            parts.append((keys[kept], counts[kept], needed[kept], strength[kept]))
        keys, counts, needed, strength = map(np.concatenate, zip(*parts, strict=True))
        order = np.argsort(-strength, kind="stable")
        # Or an own model's rare pairs would crowd out those that the shared model has weights for.
        rare = counts[order] < _FEWEST_IN_A_WEAK_PAIR
        strongest = np.concatenate([order[rare][:_MOST_PAIRS], order[~rare][:_MOST_PAIRS]])
        return keys[strongest], counts[strongest], needed[strongest]

    def notes_of(self, subject: str) -> list[Counted]:
        return self._patients[subject]

    def own_share(self, subject: str) -> OwnShare:
        own = self._patients[subject]
        mentions = _union([note.mentions for note in own])
        keys = _union(
            [mentions, *(keys for note in own for keys in (note.short, note.long))]
            + [n.short | suffix(self._rows[code], IN_NOTE) for n in own for code in n.codes]
        )
        # A long phrase goes altogether if each of its shared mentions would fall under the floor.
        falling = _count([np.intersect1d(mentions, self._fragile, assume_unique=True) & ~CODE_MASK])
        gone = falling.lookup(keys) == self._mentioned.lookup(keys)
        worth = np.maximum(self._worth.lookup(keys), gone * self._long.lookup(keys))
        return OwnShare(PhraseTable(keys, worth), frozenset().union(*(note.codes for note in own)))


def _union(sets: Sequence[Keys]) -> Keys:
    return sets[0] if len(sets) == 1 else np.unique(np.concatenate(sets))


def _count(sets: Sequence[Keys]) -> PhraseTable:
    return PhraseTable(*np.unique(np.concatenate(sets), return_counts=True))
