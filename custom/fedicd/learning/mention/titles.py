"""The title channel: how much of a code's title occurs close together in a note."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from fedicd.learning.mention.resemblance import Resemblance, rows_to_matrix
from fedicd.learning.mention.words import Words

FEATURES = 17
SCORE = 0

_WINDOW, _NARROW_WINDOW = 6, 3
_RAREST_WEIGHT = 7.0
# A whole title with one or two rare words then scores about 1.
_SCORE_SCALE = 4
# Just enough that the tighter of two mentions wins, and one that no cue qualifies.
_FADING, _QUALIFIED = 0.02, 0.02
_PAST_A_COMMA = 0.85
# Bounds the memory of matching a very long note, which is then read in overlapping stretches.
_STRETCH = 1024

Floats = NDArray[np.float32]


class Title(NamedTuple):
    code: int
    spellings: tuple[str, ...]
    category: str
    inherited: bool
    """The title of another code in the family, standing in for this code's own."""


@dataclass(frozen=True, repr=False)
class TitleMatch:
    features: Floats
    word_ranges: NDArray[np.intp]
    """For each code, the first and last word matched."""


class TitleIndex:
    def __init__(self, titles: Iterable[Title], codes: int) -> None:
        vocabulary: dict[str, int] = defaultdict(count().__next__)
        kept = sorted((title for title in titles if title.spellings), key=lambda title: title.code)
        rows = [list(map(vocabulary.__getitem__, title.spellings)) for title in kept]
        self.similarity = Resemblance(dict(vocabulary)).of
        self._codes = codes
        self._owners = np.array([title.code for title in kept], np.intp)
        self._inherited = np.array([title.inherited for title in kept], bool)

        presence = rows_to_matrix(rows, len(vocabulary))
        names, categories = np.unique([title.category for title in kept], return_inverse=True)
        by_category = rows_to_matrix([[c] for c in categories], len(names)).T @ presence
        # Scaled so that a word of one category weighs the same however many titles there are.
        spread = max(len(names), 1) + 2
        rarity = np.log(spread / (1 + (by_category > 0).sum(axis=0))) / np.log(spread / 2)
        self._idf = (_RAREST_WEIGHT * rarity).astype(np.float32)
        self._weights = sparse.csr_array(presence * self._idf)
        self._totals = self._weights.sum(axis=1)
        idf = self._idf.tolist()
        self._first = np.array([row[0] for row in rows], np.intp)
        self._rarest = np.array([max(row, key=idf.__getitem__) for row in rows], np.intp)

    def _anywhere(self, similarity: sparse.csr_array) -> Floats:
        best = np.zeros(len(self._idf), np.float32)
        np.maximum.at(best, similarity.indices, similarity.data)
        return best

    def upper_bounds(self, similarity: sparse.csr_array) -> Floats:
        """Each code's score if the whole note were one window: cheap for the whole catalogue."""
        amounts = self._weights @ self._anywhere(similarity)
        bounds = np.zeros(self._codes, np.float32)
        np.maximum.at(bounds, self._owners, _score(amounts, self._totals))
        return bounds

    def match(self, words: Words, similarity: sparse.csr_array, codes: NDArray[np.intp]) -> TitleMatch:
        """Features of each code's best title in its best window."""
        features = np.zeros((len(codes), FEATURES), np.float32)
        match = TitleMatch(features, np.zeros((len(codes), 2), np.intp))
        slots = np.full(self._codes, -1)
        slots[codes] = np.arange(len(codes))
        anywhere = self._anywhere(similarity)
        in_note = self._weights @ anywhere
        titles = np.flatnonzero((slots[self._owners] >= 0) & (in_note > 0))
        if not len(titles):
            return match
        # At the upper levels a code has the titles of all its descendants: keep the likeliest.
        titles = _best_per_group(
            titles, self._owners[titles], _score(in_note[titles], self._totals[titles]), keep=12
        )
        for start in range(0, similarity.shape[0], _STRETCH - _WINDOW):
            self._match_stretch(words, similarity, start, titles, slots, match)
        best = features[:, SCORE] > 0
        whole = np.zeros(len(codes), np.float32)
        np.maximum.at(whole, slots[self._owners[titles]], in_note[titles] / self._totals[titles])
        features[best, -1] = whole[best]
        return match

    def _match_stretch(
        self,
        words: Words,
        similarity: sparse.csr_array,
        start: int,
        titles: NDArray[np.intp],
        slots: NDArray[np.intp],
        match: TitleMatch,
    ) -> None:
        """Keep in `match` whatever this stretch of the note matches better than earlier ones."""
        stretch = similarity[start : start + _STRETCH]
        weights = self._weights[titles]
        vocabulary = np.intersect1d(stretch.indices, weights.indices)
        weights, found = weights[:, vocabulary], stretch[:, vocabulary].T.toarray(order="C")
        found *= 1 - _QUALIFIED * words.cues[start : start + _STRETCH].max(axis=1)
        reach = _reach(words, start)
        amounts = weights @ _window_maxima(found, reach)
        scores = _score(amounts, self._totals[titles, None])
        places, top = scores.argmax(axis=1), scores.max(axis=1)

        # A code's own title wins a tie with an inherited one.
        merit = top * np.where(self._inherited[titles], 0.999, 1)
        rows = _best_per_group(np.arange(len(titles)), self._owners[titles], merit, keep=1)
        rows = rows[top[rows] > match.features[slots[self._owners[titles[rows]]], SCORE]]
        chosen, place, score = titles[rows], places[rows], top[rows]
        amount, total = amounts[rows, place], self._totals[chosen]

        touched = (weights[rows] @ found) > 0
        offsets = np.arange(_WINDOW)
        inside = np.pad(touched, ((0, 0), (0, _WINDOW)))[
            np.arange(len(rows))[:, None], place[:, None] + offsets
        ] & (reach[:, place].T > 0)
        first = place + inside.argmax(axis=1)
        last = place + _WINDOW - 1 - inside[:, ::-1].argmax(axis=1)
        # The strongest title of any code that is found at about the same words.
        rivals = np.zeros(found.shape[1] + 1, np.float32)
        np.maximum.at(rivals, first, score)
        np.maximum.at(rivals, last, score)
        anywhere = self._anywhere(stretch)
        narrow = (weights[rows] @ _window_maxima(found, reach[:_NARROW_WINDOW])).max(axis=1, initial=0)
        repeats = ((scores[rows] >= 0.9 * score[:, None]) & touched).sum(axis=1)
        sizes = np.diff(self._weights.indptr)[chosen]

        slot = slots[self._owners[chosen]]
        match.word_ranges[slot] = start + np.column_stack([first, last])
        match.features[slot, :-1] = np.stack(
            [
                score,
                amount / total,
                amount / 10,
                np.minimum(total - amount, 30) / 10,
                score / scores.max(axis=0)[place],
                score / np.maximum(rivals[first], rivals[last]),
                narrow / total,
                anywhere[self._first[chosen]],
                anywhere[self._rarest[chosen]],
                np.log1p(repeats),
                (start + place) / similarity.shape[0],
                self._inherited[chosen],
                amount > 0.9 * total,
                np.log(sizes),
                np.log(inside.sum(axis=1).clip(1)),
                (last - first + 1 - inside.sum(axis=1)) / 2,
            ],
            axis=1,
        )


def _score(amounts: Floats, totals: Floats) -> Floats:
    return np.square(amounts / totals) * np.sqrt(amounts) / _SCORE_SCALE


def _reach(words: Words, start: int) -> Floats:
    """What a word counts for, by its place in the window and by the window's first word."""
    sentences, clauses = (n[start : start + _STRETCH] for n in (words.sentences, words.clauses))
    reach = np.zeros((_WINDOW, len(sentences)), np.float32)
    reach[0] = 1
    for shift in range(1, _WINDOW):
        same_clause = np.where(clauses[shift:] == clauses[:-shift], 1, _PAST_A_COMMA)
        same_sentence = sentences[shift:] == sentences[:-shift]
        reach[shift, :-shift] = same_sentence * same_clause * (1 - _FADING * shift)
    return reach


def _window_maxima(found: Floats, reach: Floats) -> Floats:
    maxima = found.copy()
    for shift in range(1, len(reach)):
        later = found[:, shift:] * reach[shift, :-shift]
        np.maximum(maxima[:, :-shift], later, out=maxima[:, :-shift])
    return maxima


def _best_per_group(
    items: NDArray[np.intp], groups: NDArray[np.intp], merit: Floats, keep: int
) -> NDArray[np.intp]:
    order = np.lexsort((-merit, groups))
    ranks = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    return items[order[ranks < keep]]
