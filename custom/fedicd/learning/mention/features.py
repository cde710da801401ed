"""The candidates of a note, and every feature of theirs that training does not change."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedicd.icd.catalogue import Catalogue
from fedicd.icd.labels import LabelSet
from fedicd.learning.head import Span
from fedicd.learning.mention import counts, family, titles
from fedicd.learning.mention.phrases import OwnShare, PhraseTable, find_phrases
from fedicd.learning.mention.words import Words, split_words

_CONTEXT_FEATURES = 5
FEATURES = (
    family.FREQUENCY_FEATURES
    + family.FEATURES
    + counts.FEATURES
    + 2 * titles.FEATURES
    + _CONTEXT_FEATURES
)
# The column that says whether a candidate reaches the support floor.
SUPPORTED = 0

_SHORTLIST = 1500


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
    def __init__(self, labels: LabelSet, catalogue: Catalogue) -> None:
        self.families = family.Families(labels, catalogue)
        self._floor = labels.floor
        codes = len(self.families.codes)
        self._indexes = [
            titles.TitleIndex(self.families.titles(terms), codes)
            for terms in (catalogue.terms, {c: [title] for c, title in catalogue.titles.items()})
        ]
        self._supported = np.array([self.families.positions[c] for c in labels.supported], np.intp)
        self._patients = np.zeros(codes, np.int64)
        self._patients[self._supported] = [labels.patients.get(c, 1) for c in labels.supported]
        self.rows = np.full(codes, -1)
        """Each code's position among the supported codes, or -1."""
        self.rows[self._supported] = np.arange(len(self._supported))

    def resembles_title(self, words: Words, codes: Sequence[str]) -> list[NDArray[np.bool_]]:
        found = [(index, index.similarity(words)) for index in self._indexes]
        return [
            np.any(
                [index.resembling_words(s, self.families.positions[code]) for index, s in found], 0
            )
            for code in codes
        ]

    def candidates(
        self, text: str, table: PhraseTable, limit: int, own: OwnShare | None = None
    ) -> Candidates:
        words = split_words(text)
        patients = self._patients.copy()
        if own is not None:
            patients[[self.families.positions[code] for code in own.codes]] -= 1
            patients[patients < self._floor] = 0
        counted = counts.match_counts(
            find_phrases(words), table, patients[self._supported], own.phrases if own else None
        )
        # One more row, of zeros, stands for every code under the floor.
        count_features = np.pad(counted.features, ((0, 1), (0, 0)))
        count_scores = count_features[self.rows, counts.SCORE]
        prior = 0.8 * count_scores + 0.12 * np.log1p(patients) + 0.1 * (patients > 0)

        similarities = [index.similarity(words) for index in self._indexes]
        bounds = np.max(
            [i.upper_bounds(s) for i, s in zip(self._indexes, similarities, strict=True)], 0
        )
        shortlist = _top(bounds / 4 + prior, _SHORTLIST)
        matches = [i.match(s, shortlist) for i, s in zip(self._indexes, similarities, strict=True)]
        title_scores = np.zeros(len(patients), np.float32)
        title_scores[shortlist] = np.max([m.features[:, titles.SCORE] for m in matches], axis=0)

        priority = title_scores + prior
        rows = _top(priority[shortlist], limit)
        codes = shortlist[rows]
        groups = self.families.groups
        gaps = []
        for scores in (title_scores, count_scores, priority):
            best = np.zeros(groups.max() + 1)
            np.maximum.at(best, groups[shortlist], scores[shortlist])
            gaps.append(best[groups[codes]] - scores[codes])
        length = np.full(len(codes), np.log1p(len(words.stems)) / 2 - 2.5)
        features = np.column_stack(
            [
                self.families.frequencies(patients, codes),
                self.families.features[codes],
                count_features[self.rows[codes]],
                *(match.features[rows] for match in matches),
                title_scores[self.families.parents[codes]],
                *gaps,
                length,
            ]
        )
        count_words = np.pad(
            np.column_stack([counted.first_words, counted.last_words]), ((0, 1), (0, 0))
        )
        return Candidates(
            codes.astype(np.int32),
            features.astype(np.float16),
            np.column_stack(
                [
                    np.append(counted.precisions, 0)[self.rows[codes]],
                    *(m.features[rows, titles.SCORE] for m in matches),
                ]
            ),
            np.stack(
                [count_words[self.rows[codes]]]
                + [np.column_stack([m.first_words, m.last_words])[rows] for m in matches],
                axis=1,
            ),
            words,
        )


def _top(scores: NDArray[np.floating], limit: int) -> NDArray[np.intp]:
    """The positions of the highest scores, best first, with ties settled by position."""
    least = np.partition(scores, -limit)[-limit] if len(scores) > limit else -np.inf
    above = np.flatnonzero(scores >= least)
    return above[np.argsort(-scores[above], kind="stable")[:limit]]
