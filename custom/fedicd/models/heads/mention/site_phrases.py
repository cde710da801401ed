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
from fedicd.models.heads.mention.note_pairs import pairs_in_notes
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
from fedicd.models.heads.mention.runs import distinct, find
from fedicd.models.heads.mention.tally import tally, union
from fedicd.models.shared_words import SharedWords
from fedicd.models.shelf import Shelf
from fedicd.models.workers import on_cores
from fedicd.secagg.sparse import Keys
from fedicd.text.words import Words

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


@dataclass(repr=False, slots=True)
class Counted:
    """A note's distinct keys."""

    codes: tuple[str, ...]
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
        shelf: Shelf | None = None,
        cores: int = 1,
    ) -> None:
        self._shared, keep = shared, (shelf or Shelf()).keep
        self._rows: Mapping[str, int] = {code: row for row, code in enumerate(labels.supported)}
        self._patients: dict[str, list[Counted]] = defaultdict(list)

        def keys_of(note: Note) -> Counted:
            codes = sorted(system.all_at_level(note.codes or (), labels.level) & self._rows.keys())
            words = read(text := note.text)
            return self._keys(text, words, codes, mark(note, words, codes))

        def long_keys_of(note: Note) -> Keys:
            words = read(text := note.text)
            phrases = find_phrases(words).only(self._allowed(text, words))
            keys = phrases.keys[phrases.short :]
            return distinct(keys[np.less(*self._mentioned.runs_of(keys))])

        in_order = list(map(keep, on_cores(keys_of, notes, cores)))
        for note, counted in zip(notes, in_order, strict=True):
            self._patients[note.subject].append(counted)
        mentions = self._by_patient(lambda note: note.mentions)
        self._mentioned = tally([mentions.keys[mentions.counts >= labels.floor] & ~CODE_MASK])
        self._fragile = mentions.keys[mentions.counts == labels.floor]
        # Without evidence, a site under a floor has none, and need not read its notes again.
        if labels.floor <= 1 or len(self._mentioned.keys):
            for counted, keys in zip(in_order, on_cores(long_keys_of, notes, cores), strict=True):
                counted.long = keep(keys)

        short, long = (self._by_patient(attrgetter(kind)) for kind in ("short", "long"))
        self._long = long
        by_patient = ([(n.codes, n.short) for n in own] for own in self._patients.values())
        least = max(labels.floor, _FEWEST_IN_NOTES)
        pairs = pairs_in_notes(by_patient, short, self._rows, least, keep, cores)
        headings = self._by_patient(attrgetter("headings"))
        parts = [
            *(_reaching(table, labels.floor) for table in (short, long, mentions)),
            _reaching(headings, max(labels.floor, _FEWEST_WITH_A_HEADING)),
            _reaching(PhraseTable(pairs.keys, pairs.patients), pairs.needed),
        ]
        del short
        keys, counts, fragile = map(np.concatenate, zip(*parts, strict=True))
        del parts
        order = np.argsort(keys)
        self.table, self._just_reached = PhraseTable(keys[order], counts[order]), fragile[order]
        self.trainable, self._floor = self.table, labels.floor
        """The phrases and headings whose weights this site may move."""

    def train_on(self, subjects: Collection[str]) -> None:
        """If a head trains on only some of the patients, the floor must hold among those."""
        self.trainable = self.table
        if self._floor > 1 and len(subjects) < len(self._patients):
            own = (self._patients[subject] for subject in subjects)
            counted = tally(
                union([k for n in notes for k in (n.short, n.headings)]) for notes in own
            )
            kept = counted.lookup(self.table.keys) >= self._floor
            self.trainable = PhraseTable(self.table.keys[kept], self.table.counts[kept])

    def _allowed(self, text: str, words: Words) -> NDArray[np.bool_]:
        return self._shared.among(text, words) if self._shared else np.ones(words.size, bool)

    def _keys(self, text: str, words: Words, codes: Sequence[str], marks: Marks) -> Counted:
        allowed = self._allowed(text, words)
        phrases, mentions = find_phrases(words).only(allowed), NO_KEYS
        if marks:
            marked = np.array([own for _, own in marks])
            rows, places = phrases.within(marked)
            suffixes = np.array(
                [[suffix(self._rows[c], r) for c, _ in marks] for r in (IN_MENTION, WHOLE_MENTION)],
                np.uint64,
            )
            inside, whole = phrases.keys[places] | suffixes[:, rows]
            is_whole = phrases.sizes[places] == marked.sum(axis=1)[rows]
            mentions = distinct(np.concatenate([inside, whole[is_whole]]))
        others = np.append(0, np.cumsum(~allowed))[words.headings]
        headings = distinct(find_headings(words)[others[:, 0] == others[:, 1]])
        return Counted(tuple(codes), *phrases.distinct_short(), mentions, headings, NO_KEYS)

    def _by_patient(self, keys: Callable[[Counted], Keys]) -> PhraseTable:
        return tally(union([*map(keys, own)]) for own in self._patients.values())

    def notes_of(self, subject: str) -> list[Counted]:
        return self._patients[subject]

    def own_share(self, subject: str) -> OwnShare:
        own = self._patients[subject]
        mentions = union([note.mentions for note in own])
        held = [find(union([mentions, *(note.long for note in own)]), self.table.keys)[0]]
        for note in own:
            suffixes = [0, *(suffix(self._rows[code], IN_NOTE) for code in note.codes)]
            held.append(self.table.places_of(note.short, suffixes))
        places = distinct(np.concatenate(held, dtype=np.int32))
        keys, counts = self.table.keys.take(places), self.table.counts.take(places)
        # Without one patient, a count that just reaches its floor would not be shared at all.
        worth = np.where(self._just_reached.take(places), counts, 1)
        if len(fragile := mentions[find(mentions, self._fragile)[1]]):
            # A long phrase goes altogether if all its shared mentions would fall under the floor.
            falling = tally([fragile & ~CODE_MASK])
            gone = falling.keys[falling.counts == self._mentioned.lookup(falling.keys)]
            rows, _ = find(gone, keys)
            worth[rows] = np.maximum(worth[rows], self._long.lookup(keys[rows]))
        return OwnShare(PhraseTable(keys, worth), frozenset().union(*(note.codes for note in own)))


def _reaching(
    table: PhraseTable, least: int | Integers
) -> tuple[Keys, Integers, NDArray[np.bool_]]:
    """The keys and counts that do, and which of them only just."""
    kept = table.counts >= least
    return table.keys[kept], table.counts[kept], (table.counts == least)[kept]
