"""The title channel: how much of a code's title occurs close together in a note."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedicd.models.heads.mention import title_match
from fedicd.models.heads.mention.resemblance import Likeness
from fedicd.models.heads.mention.runs import Places, distinct, members, opens_a_run
from fedicd.models.heads.mention.title_match import FEATURES, SCORE, Rows, TitleFacts, transposed
from fedicd.models.heads.mention.windows import STRETCH, WINDOW, windows_of
from fedicd.text.words import Words

_RAREST_WEIGHT = 7.0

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
    """Most codes match in few sources of titles, or in none, and have the last row for the rest."""

    rows: Places
    """For each code and source."""
    features: Floats
    word_ranges: NDArray[np.intp]
    """The first and last word matched."""

    @property
    def strengths(self) -> Floats:
        """For each code and source."""
        return self.features[:, SCORE].copy().take(self.rows)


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
        in_group = np.bincount(groups, minlength=codes * len(sources))
        self._group_edges = np.append(0, np.cumsum(in_group)).astype(np.uint32)
        edges = np.append(starts, len(words)).astype(np.uint32)
        as_written = Rows(edges, words.astype(np.uint32), idf.astype(np.float32))
        by_spelling = transposed(as_written, len(columns))
        # Sorted, so that a title's words add up in one order wherever they do.
        self._by_title = transposed(by_spelling, len(sizes))
        rarest = np.flatnonzero(idf == np.maximum.reduceat(idf, starts).repeat(sizes))
        self._facts = TitleFacts(
            np.add.reduceat(self._by_title.weights, starts),
            words[starts],
            words[rarest[np.searchsorted(rarest, starts)]],
            np.concatenate([part.inherited for part in parts])[order],
        )
        # For the bounds, a code's first title takes the code's own number.
        owners = (groups[order] // len(sources)).astype(np.uint32)
        later = ~opens_a_run(owners)
        numbers = np.where(later, codes + later.cumsum() - 1, owners).astype(np.uint32)
        self._by_spelling = by_spelling._replace(columns=numbers[by_spelling.columns])
        self._owners, self._totals = owners[later], np.ones(codes + later.sum(), np.float32)
        self._totals[numbers] = self._facts.totals

    def upper_bounds(self, likeness: Likeness) -> Floats:
        """Each code's score if the whole note were one window: cheap for the whole catalogue."""
        return title_match.upper_bounds(
            self._by_spelling, likeness.anywhere, self._totals, self._owners
        )

    def match(self, words: Words, likeness: Likeness, codes: Places) -> TitleMatch:
        """Features of each code's best title in its best window."""
        titles, facts, sources = self._by_title, self._facts, self._sources
        groups = (codes * sources + np.arange(sources)[:, None]).T.ravel()
        starts, ends = self._group_edges.take(groups), self._group_edges.take(groups + 1)
        anywhere = likeness.anywhere
        likely = title_match.likeliest(titles, anywhere, facts.totals, starts, ends)
        likeness = likeness.of_spellings(title_match.spellings_of(titles, likely, len(anywhere)))
        size = len(likely.groups)
        found = np.zeros((size + 1, FEATURES), np.float32), np.zeros((size + 1, 2), np.intp)
        for start in range(0, words.size, STRETCH - WINDOW):
            windows = windows_of(words, likeness, start)
            chosen = title_match.best_titles(titles, facts, likely, windows)
            note = windows, anywhere, start, words.size
            title_match.describe(titles, facts, likely, chosen, sources, *note, *found)
        rows = np.full(len(groups), size)
        rows.put(likely.groups, np.arange(size))
        return TitleMatch(rows.reshape(-1, sources), *found)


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
