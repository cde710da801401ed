"""Agreeing on the shared words. No word leaves the site, and no hash that anyone could test.

The sums carry `secagg.overlap`: the lists' length, then each site's blinded list in a row of its
own, a pass for every other site, and last the count of sites for each tag.
"""

from collections.abc import Generator, Iterator

import numpy as np

from fedicd.models.shared_words import SharedWords, at_the_floor
from fedicd.protocol.replies import Done, WordCount
from fedicd.protocol.tasks import Contribute
from fedicd.secagg import sparse
from fedicd.secagg.overlap import POINT_WORDS, Overlap, Points
from fedicd.site.sums.sum import BlindSum, Protection, Totals

_FEWEST_SITES = 2
# A site with more words than this at the floor offers the first of them.
_MOST_BITS = 18
_FEWEST_BITS = 6
_PULSE_POINTS = 256


class Words(BlindSum):
    protection = Protection.EXACT
    _sums: Generator[Totals, Totals, int | None]
    _counts: Totals

    def contribute(self, task: Contribute) -> Totals:
        if task.round == 0:
            self._sums = self._agree()
            self._counts = next(self._sums)
        return self._counts

    def release(self, task: Contribute, totals: Totals) -> Done | WordCount:
        try:
            self._counts = self._sums.send(totals)
        except StopIteration as end:
            return WordCount(count=end.value)
        return Done()

    def _agree(self) -> Generator[Totals, Totals, int | None]:
        """Yields this site's part of each sum, is sent its total, and returns how many words."""
        state = self.state
        # With no floor the notes are public.
        if state.population.floor == 1:
            yield np.zeros(1, np.int64)
            return None
        words = self._own_words()[: 2**_MOST_BITS - 1]
        votes = yield (np.arange(_MOST_BITS + 1) == len(words).bit_length()).astype(np.int64)
        if votes[1:].sum() < _FEWEST_SITES:
            state.use_words(SharedWords.of())
            return 0
        length = 2 ** max(int(np.flatnonzero(votes).max()), _FEWEST_BITS)
        tags = yield from self._tags(words, length)
        table = sparse.pack(tags, np.ones(len(tags), np.int64), len(state.sites) * length)
        keys, sites = sparse.unpack((yield table))
        shared = keys[sites >= _FEWEST_SITES]
        agreed = (word for word, tag in zip(words, np.isin(tags, shared), strict=True) if tag)
        state.use_words(SharedWords.of(agreed))
        return len(shared)

    def _own_words(self) -> list[str]:
        state, objective = self.state, self.state.model.objective
        total = state.job.sizes.notes["train"]

        def by_patient() -> Iterator[tuple[str, set[str]]]:
            training = (note for split, note in state.job.placed() if split == "train")
            for done, note in enumerate(training):
                state.pulse("reading words", done, total)
                yield note.subject, objective.words(note.text)

        return at_the_floor(by_patient(), state.population.floor)

    def _tags(self, words: list[str], length: int) -> Generator[Totals, Totals, sparse.Keys]:
        sites = sorted(self.state.sites)
        own = sites.index(self.state.name)

        def pulse(done: int) -> None:
            if done % _PULSE_POINTS == 0:
                self.state.pulse("comparing words", done, length)

        def in_row(row: int, points: Points) -> Totals:
            rows = np.zeros((len(sites), length, POINT_WORDS), np.int64)
            rows[row] = points
            return rows

        overlap = Overlap([word.encode() for word in words], pulse)
        lists = yield in_row(own, overlap.blinded(length))
        for step in range(1, len(sites)):
            row = (own + step) % len(sites)
            lists = yield in_row(row, overlap.passed_on(lists[row]))
        return overlap.tags(lists[own])
