"""What surrounds a candidate's mention: other codes that claim its words, cues, its section."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fedicd.languages.rules import CUE_KINDS, SECTION_KINDS
from fedicd.models.heads.mention.counts import CountMatch
from fedicd.models.heads.mention.phrases import RELATIONS
from fedicd.models.heads.mention.runs import highest
from fedicd.text.words import Words

CUE_FEATURES = 2 * len(CUE_KINDS)
WORD_FEATURES = 2 + len(RELATIONS)
RIVAL_FEATURES = 9
LAYOUT_FEATURES = len(SECTION_KINDS) + 4

# Fewer than a training note's candidates, so that training and prediction meet the same rivals.
_RIVALS = 150

Floats = NDArray[np.float32]
Pairs = tuple[NDArray[np.intp], NDArray[np.intp]]


@dataclass(frozen=True, repr=False)
class Mentions:
    """Each candidate's strongest. Its strength is 0 if no word matched."""

    strengths: Floats
    first_words: NDArray[np.intp]
    last_words: NDArray[np.intp]

    @classmethod
    def best(cls, strengths: Floats, word_ranges: NDArray[np.intp]) -> Self:
        """Both have a row for each candidate, and a column for each channel."""
        chosen = np.arange(len(strengths)), strengths.argmax(axis=1)
        return cls(strengths[chosen], *word_ranges[chosen].T)

    def ends(self, by_word: NDArray[np.number]) -> Floats:
        """The rows of its first word, and those of its last."""
        # A note may have no word, and then there is only this row.
        padded = np.zeros((len(by_word) + 1, by_word.shape[1]), np.float32)
        padded[:-1] = by_word
        return padded[[self.first_words, self.last_words]] * (self.strengths > 0)[:, None]

    def overlaps(self) -> Pairs:
        """Each pair of a candidate and a rival that share a word."""
        first, last = self.first_words.astype(np.int32), self.last_words.astype(np.int32)
        found = np.flatnonzero(self.strengths > 0)
        best = found[found < _RIVALS]
        shared = (first[found, None] <= last[best]) & (first[best] <= last[found, None])
        np.fill_diagonal(shared, val=False)
        rows, rivals = np.divmod(np.flatnonzero(shared), max(1, len(best)))
        return found[rows], best[rivals]


def cue_features(words: Words, mentions: Mentions) -> Floats:
    """At both ends, since a cue can be part of the title, as in "diabetes sin complicaciones"."""
    return np.column_stack(list(mentions.ends(words.cues)))


def layout_features(words: Words, mentions: Mentions, headings: NDArray[np.intp]) -> Floats:
    """The last is the number of the mention's heading, which `headings` has for each word."""
    kinds = words.sections[:, None] == np.arange(len(SECTION_KINDS))
    in_heading = np.zeros(len(words.stems), bool)
    for first, end in words.headings.tolist():
        in_heading[first:end] = True
    # Where a note states its diagnoses, what it names elsewhere counts for less.
    stated = kinds[:, SECTION_KINDS.index("diagnosis")]
    by_word = [kinds, stated.any() & ~stated, in_heading, words.conditions, headings]
    return mentions.ends(np.column_stack(by_word))[1]


def word_features(counted: CountMatch, of_titles: Mentions) -> Floats:
    """A title that matches words which many patients have, and with another code, says little."""
    common = of_titles.ends(np.log1p(counted.patients_by_word.clip(0))[:, None] / 2)
    claimed = 2 * of_titles.ends(counted.precisions_by_word).max(axis=0)
    return np.column_stack([common.min(axis=0), common.max(axis=0), claimed])


def rival_features(
    of_titles: Mentions,
    mentions: Mentions,
    precisions: Floats,
    patients: NDArray[np.int64],
    families: NDArray[np.intp],
) -> Floats:
    """Coders give a mention one code: the most specific, or else the usual one.

    Candidates come best first. Rivals within the family and outside it are told apart.
    """
    first, last, scores = of_titles.first_words, of_titles.last_words, of_titles.strengths
    by_title, by_any = of_titles.overlaps(), mentions.overlaps()
    own, rival = by_title
    before, after = first[own] - first[rival], last[rival] - last[own]
    longer = (np.minimum(before, after) >= 0) & (before + after > 0)
    close = mentions.strengths[by_any[1]] > 0.8 * mentions.strengths[by_any[0]]

    size, common = len(scores), np.log1p(patients).astype(np.float32) / np.float32(3)
    # Each candidate has a cell for the rivals within its family, and one for the others.
    of_title, of_any = (a + size * (families[a] != families[b]) for a, b in (by_title, by_any))
    by_kin: list[Floats] = [
        highest(scores[rival], of_title, 2 * size).reshape(2, size) - scores,
        highest(scores[rival] * longer, of_title, 2 * size).reshape(2, size),
        highest(precisions[by_any[1]], of_any, 2 * size).reshape(2, size),
    ]
    features: list[Floats] = [
        scores,
        mentions.strengths,
        highest(common[by_any[1]] * close, by_any[0], size),
        *(feature[row] for row in range(2) for feature in by_kin),
    ]
    return np.column_stack(features)
