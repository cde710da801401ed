"""The title channel: how much of a code's title occurs close together in a note."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from fedicd.models.heads.mention.resemblance import Likeness, rows_to_matrix
from fedicd.models.heads.mention.spelt_terms import members
from fedicd.text.words import Words

FEATURES = 17
SCORE = 0

_WINDOW, _NARROW_WINDOW = 6, 3
_RAREST_WEIGHT = 7.0
# A whole title with one or two rare words then scores about 1.
_SCORE_SCALE = 4
# Under this score for the whole note, a title is not worth looking for in windows.
_FAINTEST = 0.03
# Just enough that the tighter of two mentions wins, and one that no cue qualifies.
_FADING, _QUALIFIED = 0.02, 0.02
_PAST_A_COMMA = 0.85
# Bounds the memory of matching a very long note, which is then read in overlapping stretches.
_STRETCH = 1024

Floats = NDArray[np.float32]


@dataclass(frozen=True, repr=False)
class Titles:
    """The first four have an item for each title."""

    codes: NDArray[np.intp]
    categories: NDArray[np.str_]
    inherited: NDArray[np.bool_]
    """The title of another code in the family, standing in for this code's own."""
    sizes: NDArray[np.intp]
    spellings: list[str]
    """Those that the titles have, in the order in which they first do."""
    words: NDArray[np.intp]
    """Positions in `spellings`, one title after another."""


@dataclass(frozen=True, repr=False)
class TitleMatch:
    features: Floats
    word_ranges: NDArray[np.intp]
    """For each code, the first and last word matched."""


class TitleIndex:
    def __init__(self, parts: Sequence[Titles], codes: int, columns: Mapping[str, int]) -> None:
        """`columns` numbers the spellings, as `Resemblance` does."""
        owners, categories, inherited, sizes = (
            np.concatenate(column)
            for column in zip(
                *((p.codes, p.categories, p.inherited, p.sizes) for p in parts), strict=True
            )
        )
        words = np.concatenate(
            [np.array([columns[s] for s in p.spellings], np.intp)[p.words] for p in parts]
        )
        order = np.argsort(owners, kind="stable")
        words, sizes = words[members(sizes, order)], sizes[order]
        self._codes = codes
        self._owners, self._inherited = owners[order], inherited[order]

        presence = rows_to_matrix(sizes, words, len(columns))
        names, rows = np.unique(categories[order], return_inverse=True)
        by_category = sparse.csr_array(
            (np.ones(len(order), np.float32), (rows, np.arange(len(order)))),
            (len(names), len(order)),
        )
        # Scaled so that a word of one category weighs the same however many titles there are.
        spread = max(len(names), 1) + 2
        used = (by_category @ presence > 0).sum(axis=0)
        idf = _RAREST_WEIGHT * np.log(spread / (1 + used)) / np.log(spread / 2)
        self._weights = sparse.csr_array(presence * idf.astype(np.float32))
        self._totals = self._weights.sum(axis=1)
        self._sizes = np.diff(self._weights.indptr)
        starts = np.cumsum(sizes) - sizes
        self._first = words[starts]
        rarest = np.flatnonzero(idf[words] == np.maximum.reduceat(idf[words], starts).repeat(sizes))
        self._rarest = words[rarest[np.searchsorted(rarest, starts)]]

    def upper_bounds(self, likeness: Likeness) -> Floats:
        """Each code's score if the whole note were one window: cheap for the whole catalogue."""
        bounds = np.zeros(self._codes, np.float32)
        np.maximum.at(bounds, self._owners, _score(self._weights @ likeness.anywhere, self._totals))
        return bounds

    def match(self, words: Words, likeness: Likeness, codes: NDArray[np.intp]) -> TitleMatch:
        """Features of each code's best title in its best window."""
        features = np.zeros((len(codes), FEATURES), np.float32)
        match = TitleMatch(features, np.zeros((len(codes), 2), np.intp))
        slots = np.full(self._codes, -1)
        slots[codes] = np.arange(len(codes))
        titles = np.flatnonzero(slots[self._owners] >= 0)
        if not len(titles):
            return match
        in_note, totals = self._weights[titles] @ likeness.anywhere, self._totals[titles]
        bounds, owners = _score(in_note, totals), self._owners[titles]
        whole = np.zeros(len(codes), np.float32)
        np.maximum.at(whole, slots[owners], in_note / totals)
        # At the upper levels a code has the titles of all its descendants: keep the likeliest.
        likeliest = _best_per_group(owners, bounds, keep=12)
        titles = titles[likeliest[bounds[likeliest] > _FAINTEST]]
        for start in range(0, len(words.stems) if len(titles) else 0, _STRETCH - _WINDOW):
            self._match_stretch(words, likeness, start, titles, slots, match)
        features[:, -1] = whole * (features[:, SCORE] > 0)
        return match

    def _shared_words(
        self, titles: NDArray[np.intp], by_word: sparse.csr_array, start: int
    ) -> tuple[sparse.csr_array, Floats]:
        """For just the spellings that both have: their weights in each title, and their likeness
        to each word of the stretch. scipy's own slicing would take most of a short note's time."""
        entries, edges = members(self._sizes, titles), by_word.indptr[start : start + _STRETCH + 1]
        of_titles, of_note = self._weights.indices[entries], by_word.indices[edges[0] : edges[-1]]
        in_titles, in_note = np.zeros((2, by_word.shape[1]), bool)
        in_titles[of_titles], in_note[of_note] = True, True
        shared = np.flatnonzero(in_titles & in_note)

        kept = np.flatnonzero(in_note[of_titles])
        starts = np.searchsorted(kept, np.append(0, np.cumsum(self._sizes[titles])))
        weights = (
            self._weights.data[entries[kept]],
            np.searchsorted(shared, of_titles[kept]),
            starts,
        )

        kept = np.flatnonzero(in_titles[of_note])
        places = np.repeat(np.arange(len(edges) - 1), np.diff(edges))[kept]
        found = np.zeros((len(shared), len(edges) - 1), np.float32)
        found[np.searchsorted(shared, of_note[kept]), places] = by_word.data[edges[0] + kept]
        return sparse.csr_array(weights, (len(titles), len(shared))), found

    def _match_stretch(
        self,
        words: Words,
        likeness: Likeness,
        start: int,
        titles: NDArray[np.intp],
        slots: NDArray[np.intp],
        match: TitleMatch,
    ) -> None:
        """Keep in `match` whatever this stretch of the note matches better than earlier ones."""
        weights, found = self._shared_words(titles, likeness.by_word, start)
        found *= 1 - _QUALIFIED * words.setbacks[start : start + _STRETCH]
        reach = _reach(words, start)
        amounts = weights @ _window_maxima(found, reach)
        places = amounts.argmax(axis=1)
        top = _score(amounts[np.arange(len(titles)), places], self._totals[titles])

        # A code's own title wins a tie with an inherited one.
        merit = top * np.where(self._inherited[titles], 0.999, 1)
        rows = _best_per_group(self._owners[titles], merit, keep=1)
        rows = rows[top[rows] > match.features[slots[self._owners[titles[rows]]], SCORE]]
        chosen, place, score, weights = titles[rows], places[rows], top[rows], weights[rows]
        amount, total, amounts = amounts[rows, place], self._totals[chosen], amounts[rows]

        touched = (weights @ found) > 0
        window = np.minimum(place[:, None] + np.arange(_WINDOW), found.shape[1] - 1)
        inside = np.take_along_axis(touched, window, axis=1) & (reach[:, place].T > 0)
        first = place + inside.argmax(axis=1)
        last = place + _WINDOW - 1 - inside[:, ::-1].argmax(axis=1)
        # The strongest title of any code that is found at about the same words.
        rivals = np.zeros(found.shape[1], np.float32)
        np.maximum.at(rivals, first, score)
        np.maximum.at(rivals, last, score)
        in_window = _score(amounts, total[:, None]).max(axis=0, initial=0)
        narrow = (weights @ _window_maxima(found, reach[:_NARROW_WINDOW])).max(axis=1, initial=0)
        repeats = ((amounts >= 0.95 * amount[:, None]) & touched).sum(axis=1)

        slot = slots[self._owners[chosen]]
        match.word_ranges[slot] = start + np.column_stack([first, last])
        match.features[slot, :-1] = np.column_stack(
            [
                score,
                amount / total,
                amount / 10,
                np.minimum(total - amount, 30) / 10,
                score / np.maximum(rivals[first], rivals[last]),
                score / in_window[place],
                narrow / total,
                likeness.anywhere[self._first[chosen]],
                likeness.anywhere[self._rarest[chosen]],
                np.log1p(repeats),
                (start + place) / len(words.stems),
                self._inherited[chosen],
                amount > 0.9 * total,
                np.log(self._sizes[chosen]),
                np.log(inside.sum(axis=1)),
                (last - first + 1 - inside.sum(axis=1)) / 2,
            ]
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


def _best_per_group(groups: NDArray[np.intp], merit: Floats, keep: int) -> NDArray[np.intp]:
    order = np.lexsort((-merit, groups))
    ranks = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    return order[ranks < keep]
