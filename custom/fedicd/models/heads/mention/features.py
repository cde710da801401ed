"""The candidates of a note, and every feature of theirs that training does not change."""

import weakref
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedicd.corpus.notes import Note
from fedicd.icd.catalogue import Catalogue
from fedicd.icd.label_system import LabelSystem
from fedicd.icd.labels import LabelSet
from fedicd.models.heads.head import Span
from fedicd.models.heads.mention import context, counts, family, titles
from fedicd.models.heads.mention.context import Mentions
from fedicd.models.heads.mention.headings import numbers_by_word
from fedicd.models.heads.mention.phrases import NO_KEYS, RELATIONS, PhraseTable
from fedicd.models.heads.mention.resemblance import Resemblance
from fedicd.models.heads.mention.site_phrases import Marks, OwnShare
from fedicd.models.heads.mention.spelt_terms import SpeltTerms
from fedicd.secagg.sparse import Keys
from fedicd.text.words import Words, shared_readers

_TITLE_SOURCES = 3
# The columns of a candidate's features, in order.
WIDTHS = {
    "frequencies": family.FREQUENCY_FEATURES,
    "code": family.FEATURES,
    "counts": len(RELATIONS) * counts.FEATURES,
    "titles": _TITLE_SOURCES * titles.FEATURES,
    "family": 4,
    "rivals": context.RIVAL_FEATURES,
    "words": context.WORD_FEATURES,
    "cues": context.CUE_FEATURES,
    "length": 1,
}
FEATURES = sum(WIDTHS.values())
"""From the head's second version on, those of the layout follow."""
# The column that says whether a candidate reaches the support floor.
SUPPORTED = 0
# The column that grows with the logarithm of its patients.
COMMON = 1

_SHORTLIST = 1500
_WEAKEST_MENTION, _LONGEST_MENTION = 0.15, 4


@dataclass(frozen=True, repr=False)
class Candidates:
    codes: NDArray[np.int32]
    features: NDArray[np.float16]
    strengths: NDArray[np.float32]
    """For each candidate, how well each channel matched."""
    word_ranges: NDArray[np.intp]
    """For each candidate and channel, the first and last word matched."""
    words: Words

    def evidence(self, row: int) -> list[Span]:
        spans: list[Span] = []
        strengths = self.strengths[row]
        for channel in np.argsort(-strengths, kind="stable"):
            if strengths[channel] > max(0.05, strengths.max() / 2):
                first, last = self.word_ranges[row, channel]
                start, end = int(self.words.spans[first, 0]), int(self.words.spans[last, 1])
                if all(end <= before or after <= start for before, after in spans):
                    spans.append((start, end))
        return spans


class Featuriser:
    def __init__(self, labels: LabelSet, catalogue: Catalogue, system: LabelSystem) -> None:
        self.families = family.Families(labels, catalogue, system)
        self.reads_layout = labels.head_version > 1
        languages = {
            name: {key: rule for key, rule in rules.items() if self.reads_layout or key != "layout"}
            for name, rules in catalogue.languages.items()
        }
        self.readers = shared_readers(languages, catalogue.note_languages)
        self._labels, self._system = labels, system
        self.built_from = labels, catalogue, system
        own_titles = {code: [title] for code, title in catalogue.titles.items()}
        sources = [
            [self.families.titles(SpeltTerms.of(terms, catalogue)) for terms in parts]
            for parts in ([catalogue.terms], [own_titles], [catalogue.wordings, catalogue.synonyms])
        ]
        codes = len(self.families.codes)
        self._resemblance = Resemblance(s for own in sources for t in own for s in t.spellings)
        self._indexes = [
            titles.TitleIndex(own, codes, self._resemblance.columns) for own in sources
        ]
        self._supported = np.array([self.families.positions[c] for c in labels.supported], np.intp)
        self._patients = np.zeros(codes, np.int64)
        self._patients[self._supported] = [labels.patients.get(c, 1) for c in labels.supported]
        self.rows = np.full(codes, -1)
        """Each code's position among the supported codes, or -1."""
        self.rows[self._supported] = np.arange(len(self._supported))

    def mark(self, note: Note, words: Words, codes: Sequence[str]) -> Marks:
        """The words that a coder marked for each code, or with no floor its title's best match."""
        starts, ends = words.spans.T
        marks = [
            (
                code,
                np.any([(starts < end) & (start < ends) for start, end in mention.spans], axis=0),
            )
            for mention in note.evidence
            if mention.spans
            and (code := self._system.at_level(mention.code, self._labels.level)) in codes
        ]
        unmarked = sorted(set(codes) - {code for code, _ in marks})
        # A job chooses the titles. With one that names a surname it could move one patient's
        # mention, and see a count above the floor fall by one.
        if self._labels.floor > 1 or not unmarked:
            return marks
        positions = np.array([self.families.positions[code] for code in unmarked])
        likeness = self._resemblance.of(words)
        matches = [index.match(words, likeness, positions) for index in self._indexes]
        found = Mentions.best(*_side_by_side(matches))
        for row in np.flatnonzero(found.strengths > _WEAKEST_MENTION):
            first, last = found.first_words[row], found.last_words[row]
            marked = np.zeros(len(starts), bool)
            marked[slice(first, last + 1) if last - first < _LONGEST_MENTION else [first, last]] = 1
            marks.append((unmarked[row], marked))
        return marks

    def candidates(
        self,
        text: str,
        table: PhraseTable,
        limit: int,
        own: OwnShare | None = None,
        headings: Keys = NO_KEYS,
    ) -> Candidates:
        words = self.readers.read(text)
        patients = self._patients.copy()
        if own is not None:
            patients[[self.families.positions[code] for code in own.codes]] -= 1
            patients[patients < self._labels.floor] = 0
        counted = counts.match_counts(
            words, table, patients[self._supported], own.phrases if own else None
        )
        count_scores = counted.features[..., counts.SCORE].max(axis=1)[self.rows]
        prior = 0.8 * count_scores + 0.12 * np.log1p(patients) + 0.1 * (patients > 0)

        likeness = self._resemblance.of(words)
        bounds = np.max([index.upper_bounds(likeness) for index in self._indexes], axis=0)
        shortlist = _top(bounds + prior, _SHORTLIST)
        matches = [index.match(words, likeness, shortlist) for index in self._indexes]
        strengths, word_ranges = _side_by_side(matches)
        title_scores = np.zeros(len(patients), np.float32)
        title_scores[shortlist] = strengths.max(axis=1)

        priority = title_scores + prior
        kept = _top(priority[shortlist], limit)
        codes = shortlist[kept]
        rows, groups = self.rows[codes], self.families.groups
        gaps = []
        for scores in (title_scores, count_scores, priority):
            best = np.zeros(groups.max() + 1)
            np.maximum.at(best, groups[shortlist], scores[shortlist])
            gaps.append(best[groups[codes]] - scores[codes])

        of_titles = Mentions.best(strengths[kept], word_ranges[kept])
        strengths = np.concatenate([counted.precisions[rows], strengths[kept]], axis=1)
        word_ranges = np.concatenate([counted.word_ranges[rows], word_ranges[kept]], axis=1)
        mentions = Mentions.best(strengths, word_ranges)
        precisions = counted.precisions[rows].max(axis=1)
        parts = {
            "frequencies": self.families.frequencies(patients, codes),
            "code": self.families.features[codes],
            "counts": counted.features[rows].reshape(len(codes), -1),
            "titles": np.column_stack([match.features[kept] for match in matches]),
            "family": np.column_stack([title_scores[self.families.parents[codes]], *gaps]),
            "rivals": context.rival_features(
                of_titles, mentions, precisions, patients[codes], groups[codes]
            ),
            "words": context.word_features(counted, of_titles),
            "cues": context.cue_features(words, mentions),
            "length": np.full(len(codes), np.log1p(len(words.stems)) / 2 - 2.5),
        }
        columns = [parts[name] for name in WIDTHS]
        if self.reads_layout:
            numbers = numbers_by_word(words, headings)
            columns.append(context.layout_features(words, mentions, numbers))
        features = np.column_stack(columns).astype(np.float16)
        return Candidates(codes.astype(np.int32), features, strengths, word_ranges, words)


_in_use: weakref.WeakSet[Featuriser] = weakref.WeakSet()


def shared_featuriser(labels: LabelSet, catalogue: Catalogue, system: LabelSystem) -> Featuriser:
    """The sites of a simulation in one process need only one, since nothing changes it."""
    for featuriser in _in_use:
        if featuriser.built_from == (labels, catalogue, system):
            return featuriser
    _in_use.add(featuriser := Featuriser(labels, catalogue, system))
    return featuriser


def _side_by_side(
    matches: Sequence[titles.TitleMatch],
) -> tuple[NDArray[np.float32], NDArray[np.intp]]:
    strengths = np.column_stack([match.features[:, titles.SCORE] for match in matches])
    return strengths, np.stack([match.word_ranges for match in matches], axis=1)


def _top(scores: NDArray[np.floating], limit: int) -> NDArray[np.intp]:
    """The positions of the highest scores, best first, with ties settled by position."""
    least = np.partition(scores, -limit)[-limit] if len(scores) > limit else -np.inf
    above = np.flatnonzero(scores >= least)
    return above[np.argsort(-scores[above], kind="stable")[:limit]]
