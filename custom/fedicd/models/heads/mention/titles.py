"""The title channel: how much of a code's title occurs close together in a note."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from fedicd.models.heads.mention.resemblance import Likeness
from fedicd.models.heads.mention.runs import (
    Places,
    distinct,
    highest,
    members,
    opens_a_run,
    ranges,
)
from fedicd.models.heads.mention.windows import STRETCH, WINDOW, Windows
from fedicd.text.words import Words

FEATURES = 17
SCORE = 0

_NARROW_WINDOW = 3
_RAREST_WEIGHT = 7.0
# A whole title with one or two rare words then scores about 1.
_SCORE_SCALE = 4
# Under this score for the whole note, a title is not worth looking for in windows.
_FAINTEST = 0.03
# At the upper levels a code has the titles of all its descendants, and only the likeliest count.
_MOST_OF_A_CODE = 12

Floats = NDArray[np.float32]


@dataclass(frozen=True, repr=False)
class Titles:
    """The first four have an item for each title."""

    codes: NDArray[np.intp]
    categories: NDArray[np.int64]
    """Each as a number."""
    inherited: NDArray[np.bool_]
    """The title of another code in the family, standing in for this code's own."""
    sizes: NDArray[np.intp]
    spellings: list[str]
    """Those that the titles have, in the order in which they first do."""
    words: NDArray[np.intp]
    """Positions in `spellings`, one title after another."""


@dataclass(frozen=True, repr=False)
class TitleMatch:
    """For each code and source of titles."""

    features: Floats
    word_ranges: NDArray[np.intp]
    """The first and last word matched."""


class TitleIndex:
    """A code's titles from one source are a group, of which the best stands for it."""

    def __init__(
        self, sources: Sequence[Sequence[Titles]], codes: int, columns: Mapping[str, int]
    ) -> None:
        """`columns` numbers the spellings, as `Resemblance` does."""
        self._sources = len(sources)
        parts = [part for own in sources for part in own]
        groups = np.concatenate(
            [part.codes * len(sources) + n for n, own in enumerate(sources) for part in own]
        )
        words, idf = map(np.concatenate, zip(*(_weighed(s, columns) for s in sources), strict=True))
        order, sizes = np.argsort(groups, kind="stable"), np.concatenate([p.sizes for p in parts])
        places, sizes = members(sizes, order), sizes[order]
        words, idf, starts = words[places], idf[places], np.cumsum(sizes) - sizes
        self._owners, self._source = np.divmod(groups[order], len(sources))
        self._inherited = np.concatenate([part.inherited for part in parts])[order]
        self._titles_of_code = np.bincount(self._owners, minlength=codes)
        self._first_titles = np.cumsum(self._titles_of_code) - self._titles_of_code
        edges = np.append(starts, len(words)).astype(np.int32)
        self._weights = sparse.csr_array(
            (idf.astype(np.float32), words.astype(np.int32), edges), (len(sizes), len(columns))
        )
        self._weights.sort_indices()
        self._totals, self._sizes = self._weights.sum(axis=1), sizes.astype(np.int32)
        self._first = words[starts]
        rarest = np.flatnonzero(idf == np.maximum.reduceat(idf, starts).repeat(sizes))
        self._rarest = words[rarest[np.searchsorted(rarest, starts)]]

    def upper_bounds(self, likeness: Likeness) -> Floats:
        """Each code's score if the whole note were one window: cheap for the whole catalogue."""
        scores = _score(self._weights @ likeness.anywhere, self._totals)
        return highest(scores, self._owners, len(self._titles_of_code))

    def match(self, words: Words, likeness: Likeness, codes: Places) -> TitleMatch:
        """Features of each code's best title in its best window."""
        size = len(codes) * self._sources
        match = TitleMatch(np.zeros((size, FEATURES), np.float32), np.zeros((size, 2), np.intp))
        counts = self._titles_of_code[codes]
        titles = ranges(self._first_titles[codes], counts)
        groups = np.repeat(np.arange(0, size, self._sources), counts) + self._source[titles]
        in_note, totals = self._weights[titles] @ likeness.anywhere, self._totals[titles]
        likeliest = _likeliest(groups, _score(in_note, totals))
        for start in range(0, len(words.stems) if len(likeliest) else 0, STRETCH - WINDOW):
            self._match_stretch(words, likeness, start, titles[likeliest], groups[likeliest], match)
        whole = highest(in_note / totals, groups, size)
        match.features[:, -1] = whole * (match.features[:, SCORE] > 0)
        shape = len(codes), self._sources
        return TitleMatch(
            match.features.reshape(*shape, FEATURES), match.word_ranges.reshape(*shape, 2)
        )

    def _match_stretch(
        self,
        words: Words,
        likeness: Likeness,
        start: int,
        titles: Places,
        groups: Places,
        match: TitleMatch,
    ) -> None:
        """Keep in `match` whatever this stretch of the note matches better than earlier ones."""
        windows, weights = Windows(words, likeness, start), self._weights[titles]
        amounts = weights @ windows.likeness(WINDOW)
        peaks = _row_maxima(amounts)
        top = _score(peaks, self._totals[titles])

        # A code's own title wins a tie with an inherited one.
        merit = top * np.where(self._inherited[titles], 0.999, 1)
        rows = np.flatnonzero(merit == highest(merit, groups, len(match.features))[groups])
        rows = rows[opens_a_run(groups[rows])]
        rows = rows[top[rows] > match.features[groups[rows], SCORE]]
        chosen, amount, score, group = titles[rows], peaks[rows], top[rows], groups[rows]
        weights, amounts, total = weights[rows], amounts[rows], self._totals[chosen]

        # A title's best window opens with one of its words, and so does each that repeats it.
        touched = np.zeros((len(rows), windows.count + WINDOW), bool)
        by_word = weights @ windows.likeness(1)
        touched[_rows_of(by_word), by_word.indices] = True
        sizes = np.diff(amounts.indptr)
        near = np.flatnonzero(amounts.data >= np.repeat(0.95 * amount, sizes))
        of_near, at = np.searchsorted(amounts.indptr, near, "right") - 1, amounts.indices[near]
        repeats = np.bincount(of_near[touched[of_near, at]], minlength=len(rows))
        earliness = (windows.count - at) * (amounts.data[near] == amount[of_near])
        place = windows.count - highest(earliness, of_near, len(rows)).astype(np.intp)

        shifts = np.arange(WINDOW)[:, None]
        inside = touched[np.arange(len(rows)), place + shifts] & (windows.reach[:, place] > 0)
        first, last = place + inside.argmax(axis=0), place + (inside * shifts).max(axis=0)
        matched = inside.sum(axis=0)
        # The strongest title of any code that is found at about the same words, in its source.
        base, cells = self._source[chosen] * windows.count, self._sources * windows.count
        rivals = np.maximum(*(highest(score, base + end, cells) for end in (first, last)))
        scores = _score(amounts.data, np.repeat(total, sizes))
        in_window = highest(scores, np.repeat(base, sizes) + amounts.indices, cells)

        match.word_ranges[group] = start + np.column_stack([first, last])
        features = [
            score,
            amount / total,
            amount / 10,
            np.minimum(total - amount, 30) / 10,
            score / np.maximum(rivals[base + first], rivals[base + last]),
            score / in_window[base + place],
            _row_maxima(weights @ windows.likeness(_NARROW_WINDOW)) / total,
            likeness.anywhere[self._first[chosen]],
            likeness.anywhere[self._rarest[chosen]],
            np.log1p(repeats),
            (start + place) / len(words.stems),
            self._inherited[chosen],
            amount > 0.9 * total,
            np.log(self._sizes[chosen]),
            np.log(matched),
            (last - first + 1 - matched) / 2,
        ]
        match.features[group, :-1] = np.array(features, np.float32).T


def _weighed(
    source: Sequence[Titles], columns: Mapping[str, int]
) -> tuple[Places, NDArray[np.float64]]:
    """The words of its titles, each weighed by how few of its categories have it."""
    words = np.concatenate(
        [np.array([columns[s] for s in part.spellings], np.intp)[part.words] for part in source]
    )
    names, rows = np.unique(np.concatenate([p.categories for p in source]), return_inverse=True)
    rows = np.repeat(rows, np.concatenate([part.sizes for part in source]))
    used = np.bincount(distinct(words << 32 | rows) >> 32)
    # Scaled so that a word of one category weighs the same however many titles there are.
    spread = max(len(names), 1) + 2
    return words, (_RAREST_WEIGHT * np.log(spread / (1 + used)) / np.log(spread / 2))[words]


def _score(amounts: Floats, totals: Floats) -> Floats:
    return np.square(amounts / totals) * np.sqrt(amounts) / _SCORE_SCALE


def _likeliest(groups: Places, bounds: Floats) -> Places:
    """Those that are worth looking for, best first within each group. `groups` is sorted."""
    worth = np.flatnonzero(bounds > _FAINTEST)
    # Positive floats sort as their bits do.
    order = worth[np.argsort((groups[worth] << 32) - bounds[worth].view(np.int32), kind="stable")]
    kept, groups = np.ones(len(order), bool), groups[order]
    kept[_MOST_OF_A_CODE:] = groups[_MOST_OF_A_CODE:] != groups[:-_MOST_OF_A_CODE]
    return order[kept]


def _rows_of(matrix: sparse.csr_array) -> Places:
    """Of each of its entries."""
    return np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))


def _row_maxima(matrix: sparse.csr_array) -> Floats:
    """scipy's own would first sort each row."""
    filled, maxima = np.flatnonzero(np.diff(matrix.indptr)), np.zeros(matrix.shape[0], np.float32)
    # As integers, which have no NaN to look out for.
    maxima.view(np.int32)[filled] = np.maximum.reduceat(
        matrix.data.view(np.int32), matrix.indptr[filled]
    )
    return maxima
