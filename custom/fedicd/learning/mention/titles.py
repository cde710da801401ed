"""The title channel: how much of a code's title occurs close together in a note."""

import functools
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, count
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from fedicd.learning.mention.words import Words, distinct_spellings

FEATURES = 14
SCORE = 0

_WINDOW, _NARROW_WINDOW = 6, 3
_RAREST_WEIGHT = 7.0
_BRACKETS = re.compile(r"\([^)]*\)|\[[^]]*\]")
# Bounds the memory of matching a very long note, which is then read in overlapping stretches.
_STRETCH = 1024

Floats = NDArray[np.float32]


class Title(NamedTuple):
    code: int
    text: str
    category: str
    inherited: bool
    """The title of another code in the family, standing in for this code's own."""


@dataclass(frozen=True, repr=False)
class TitleMatch:
    features: Floats
    first_words: NDArray[np.intp]
    last_words: NDArray[np.intp]


def _trigrams(spelling: str) -> set[str]:
    padded = f" {spelling} "
    return {padded[start : start + 3] for start in range(len(spelling))}


def _rows_to_matrix(rows: Sequence[Sequence[int]], width: int) -> sparse.csr_array:
    columns = np.fromiter(chain.from_iterable(rows), np.int32)
    starts = np.cumsum([0, *map(len, rows)])
    return sparse.csr_array(
        (np.ones(len(columns), np.float32), columns, starts), (len(rows), width)
    )


class TitleIndex:
    def __init__(self, titles: Iterable[Title], codes: int) -> None:
        vocabulary: dict[str, int] = defaultdict(count().__next__)
        rows_by_text: dict[str, list[int]] = {}
        kept, rows = [], []
        for title in sorted(titles, key=lambda title: title.code):
            if title.text not in rows_by_text:
                words = distinct_spellings(_BRACKETS.sub(" ", title.text))
                rows_by_text[title.text] = list(map(vocabulary.__getitem__, words))
            if rows_by_text[title.text]:
                kept.append(title)
                rows.append(rows_by_text[title.text])
        self._codes = codes
        self._owners = np.array([title.code for title in kept], np.intp)
        self._inherited = np.array([title.inherited for title in kept], bool)
        self._starts = np.searchsorted(self._owners, np.arange(codes + 1))

        presence = _rows_to_matrix(rows, len(vocabulary))
        names, categories = np.unique([title.category for title in kept], return_inverse=True)
        by_category = _rows_to_matrix([[c] for c in categories], len(names)).T @ presence
        # Scaled so that a word of one category weighs the same however many titles there are.
        spread = max(len(names), 1) + 2
        rarity = np.log(spread / (1 + (by_category > 0).sum(axis=0))) / np.log(spread / 2)
        self._idf = (_RAREST_WEIGHT * rarity).astype(np.float32)
        self._weights = sparse.csr_array(presence * self._idf)
        self._totals = self._weights.sum(axis=1)
        idf = self._idf.tolist()
        self._first = np.array([row[0] for row in rows], np.intp)
        self._rarest = np.array([max(row, key=idf.__getitem__) for row in rows], np.intp)

        self._trigram_ids: dict[str, int] = {}
        trigrams = [
            [
                self._trigram_ids.setdefault(t, len(self._trigram_ids))
                for t in sorted(_trigrams(word))
            ]
            for word in vocabulary
        ]
        self._trigram_counts = np.array([len(row) for row in trigrams], np.float32)
        self._by_trigram = _rows_to_matrix(trigrams, len(self._trigram_ids)).T.tocsr()
        self._resembling = functools.lru_cache(maxsize=1 << 16)(self._find_resembling)

    def _find_resembling(self, spelling: str) -> tuple[NDArray[np.intp], Floats]:
        trigrams = _trigrams(spelling)
        starts, words = self._by_trigram.indptr, self._by_trigram.indices
        known = [self._trigram_ids[t] for t in trigrams if t in self._trigram_ids]
        sharing = np.concatenate([words[:0], *(words[starts[t] : starts[t + 1]] for t in known)])
        others, shared = np.unique(sharing, return_counts=True)
        cosine = shared / np.sqrt(len(trigrams) * self._trigram_counts[others])
        close = cosine > 0.5
        return others[close], np.minimum((cosine[close] - 0.5) / 0.4, 1).astype(np.float32)

    def similarity(self, words: Words) -> sparse.csr_array:
        """From 0 to 1, for each word of the note and each word of the titles."""
        found = [self._resembling(spelling) for spelling in words.spellings]
        return sparse.csr_array(
            (
                np.concatenate([np.zeros(0, np.float32), *(values for _, values in found)]),
                np.concatenate([np.zeros(0, np.intp), *(columns for columns, _ in found)]),
                np.cumsum([0, *(len(columns) for columns, _ in found)]),
            ),
            (len(found), len(self._idf)),
        )

    def resembling_words(self, similarity: sparse.csr_array, code: int) -> NDArray[np.bool_]:
        """Which words of the note resemble a word in one of the code's titles."""
        first, last = self._weights.indptr[self._starts[code : code + 2]]
        wanted = np.zeros(len(self._idf), np.float32)
        wanted[self._weights.indices[first:last]] = 1
        return similarity @ wanted > 0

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

    def match(self, similarity: sparse.csr_array, codes: NDArray[np.intp]) -> TitleMatch:
        """Features of each code's best title in its best window."""
        features = np.zeros((len(codes), FEATURES), np.float32)
        match = TitleMatch(features, np.zeros(len(codes), np.intp), np.zeros(len(codes), np.intp))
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
            self._match_stretch(similarity, start, titles, slots, match)
        best = features[:, SCORE] > 0
        whole = np.zeros(len(codes), np.float32)
        np.maximum.at(whole, slots[self._owners[titles]], in_note[titles] / self._totals[titles])
        features[best, -1] = whole[best]
        return match

    def _match_stretch(
        self,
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
        amounts = weights @ _window_maxima(found, _WINDOW)
        scores = _score(amounts, self._totals[titles, None])
        places, top = scores.argmax(axis=1), scores.max(axis=1)

        # A code's own title wins a tie with an inherited one.
        merit = top * np.where(self._inherited[titles], 0.999, 1)
        rows = _best_per_group(np.arange(len(titles)), self._owners[titles], merit, keep=1)
        rows = rows[top[rows] > match.features[slots[self._owners[titles[rows]]], SCORE] * 4]
        chosen, place, score = titles[rows], places[rows], top[rows]
        amount, total = amounts[rows, place], self._totals[chosen]

        touched = (weights[rows] @ found) > 0
        offsets = np.arange(_WINDOW)
        inside = np.pad(touched, ((0, 0), (0, _WINDOW)))[
            np.arange(len(rows))[:, None], place[:, None] + offsets
        ]
        first = place + inside.argmax(axis=1)
        last = place + _WINDOW - 1 - inside[:, ::-1].argmax(axis=1)
        # The strongest title of any code that is found at about the same words.
        rivals = np.zeros(found.shape[1] + 1, np.float32)
        np.maximum.at(rivals, first, score)
        np.maximum.at(rivals, last, score)
        anywhere = self._anywhere(stretch)
        narrow = (weights[rows] @ _window_maxima(found, _NARROW_WINDOW)).max(axis=1, initial=0)
        repeats = (scores[rows] >= 0.9 * score[:, None]).sum(axis=1) / _WINDOW

        slot = slots[self._owners[chosen]]
        match.first_words[slot], match.last_words[slot] = start + first, start + last
        match.features[slot, :-1] = np.stack(
            [
                score / 4,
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
            ],
            axis=1,
        )


def _score(amounts: Floats, totals: Floats) -> Floats:
    return np.square(amounts / totals) * np.sqrt(amounts)


def _window_maxima(found: Floats, width: int) -> Floats:
    maxima = found.copy()
    for shift in range(1, width):
        np.maximum(maxima[:, :-shift], found[:, shift:], out=maxima[:, :-shift])
    return maxima


def _best_per_group(
    items: NDArray[np.intp], groups: NDArray[np.intp], merit: Floats, keep: int
) -> NDArray[np.intp]:
    order = np.lexsort((-merit, groups))
    ranks = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    return items[order[ranks < keep]]
