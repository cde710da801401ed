"""Counting a site's phrases, under the support floor."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedicd.corpus.notes import Note
from fedicd.icd.codes import all_at_level
from fedicd.icd.labels import LabelSet
from fedicd.learning.mention.phrases import (
    IN_MENTION,
    IN_NOTE,
    WHOLE_MENTION,
    Integers,
    PhraseTable,
    find_phrases,
    suffix,
)
from fedicd.learning.mention.words import Words
from fedicd.secagg.sparse import Keys

# A pair this weakly associated never decides a suggestion, and large sites have millions.
_WEAKEST_PAIR = 0.002
_MOST_PAIRS = 400_000
# Even with no floor, a phrase that merely shares one patient's note with a code is noise.
_FEWEST_IN_NOTES = 2

Marks = list[tuple[str, NDArray[np.bool_]]]
"""Each mention's code, and which of the note's words it has."""
_NO_KEYS = np.zeros(0, np.uint64)


@dataclass(frozen=True, repr=False)
class OwnShare:
    """How far the pooled counts would fall without one patient.

    A training note is scored without its own patient. Otherwise the ranker would learn to trust
    pairs that merely repeat that note's codes.
    """

    phrases: PhraseTable
    codes: frozenset[str]


@dataclass(frozen=True, repr=False)
class _Counted:
    phrases: Keys
    codes: frozenset[str]
    mentions: Keys


class SitePhrases:
    """What one site adds to the pooled table, and what each of its patients is worth in it."""

    def __init__(
        self,
        notes: Sequence[Note],
        labels: LabelSet,
        mark: Callable[[Note, Sequence[str]], tuple[Words, Marks]],
    ) -> None:
        self._rows: Mapping[str, int] = {code: row for row, code in enumerate(labels.supported)}
        self._patients: dict[str, list[_Counted]] = defaultdict(list)
        for note in notes:
            codes = sorted(all_at_level(note.codes or (), labels.level) & self._rows.keys())
            self._patients[note.subject].append(self._read(codes, *mark(note, codes)))

        patients = self._patients.values()
        alone = _count([_union([note.phrases for note in own]) for own in patients])
        mentions = _count([_union([note.mentions for note in own]) for own in patients])
        parts = [(t.keys, t.counts, np.full(len(t.keys), labels.floor)) for t in (alone, mentions)]
        parts.append(self._in_notes(alone, max(labels.floor, _FEWEST_IN_NOTES)))
        keys, counts, least = (np.concatenate(column) for column in zip(*parts, strict=True))
        order = np.argsort(keys)
        order = order[counts[order] >= least[order]]
        self.table = PhraseTable(keys[order], counts[order])
        # Without one patient, a count that just reaches its floor would not be shared at all.
        self._worth = PhraseTable(keys[order], np.where(counts > least, 1, counts)[order])

    def _read(self, codes: Sequence[str], words: Words, marks: Marks) -> _Counted:
        phrases, mentions = find_phrases(words), [_NO_KEYS]
        sizes = phrases.last_words - phrases.first_words + 1
        for code, marked in marks:
            inside = marked[phrases.first_words] & marked[phrases.last_words]
            whole = inside & (sizes == marked.sum())
            mentions.append(phrases.keys[inside] | suffix(self._rows[code], IN_MENTION))
            mentions.append(phrases.keys[whole] | suffix(self._rows[code], WHOLE_MENTION))
        return _Counted(np.unique(phrases.keys), frozenset(codes), np.unique(np.concatenate(mentions)))

    def _in_notes(self, alone: PhraseTable, least: int) -> tuple[Keys, Integers, Integers]:
        holders: dict[str, list[list[Keys]]] = defaultdict(list)
        for own in self._patients.values():
            for code in frozenset().union(*(note.codes for note in own)):
                holders[code].append([note.phrases for note in own if code in note.codes])
        parts = [(_NO_KEYS, np.zeros(0, np.int64), np.zeros(0))]
        for code, patients in sorted(holders.items()):
            together = _count([_union(notes) for notes in patients])
            keys, counts = together.keys | suffix(self._rows[code], IN_NOTE), together.counts
            strength = counts**2 / ((alone.lookup(together.keys) + 2) * (len(patients) + 1))
            kept = (counts >= least) & (strength >= _WEAKEST_PAIR)
            parts.append((keys[kept], counts[kept], strength[kept]))
        keys, counts, strength = map(np.concatenate, zip(*parts, strict=True))
        strongest = np.argsort(-strength, kind="stable")[:_MOST_PAIRS]
        return keys[strongest], counts[strongest], np.full(len(strongest), least)

    def own_share(self, subject: str) -> OwnShare:
        own = self._patients[subject]
        keys = _union(
            [keys for note in own for keys in (note.phrases, note.mentions)]
            + [n.phrases | suffix(self._rows[code], IN_NOTE) for n in own for code in n.codes]
        )
        codes = frozenset().union(*(note.codes for note in own))
        return OwnShare(PhraseTable(keys, self._worth.lookup(keys)), codes)


def _union(sets: Sequence[Keys]) -> Keys:
    return sets[0] if len(sets) == 1 else np.unique(np.concatenate(sets))


def _count(sets: Sequence[Keys]) -> PhraseTable:
    return PhraseTable(*np.unique(np.concatenate(sets), return_counts=True))
