"""Agreeing on the shared words: the lists' length, and then which words two sites have."""

from collections.abc import Generator, Iterator

import numpy as np

from fedicd.models.shared_words import SharedWords, at_the_floor
from fedicd.protocol.replies import Done, WordCount
from fedicd.protocol.schedule import is_relayed
from fedicd.protocol.tasks import Contribute
from fedicd.secagg.contribution import Counts, Relay
from fedicd.site.sums.common_items import FEWEST_SITES, common_items
from fedicd.site.sums.sum import BlindSum, Protection, Totals

# A site with more words than this at the floor offers the first of them. A relay hands on one
# parcel, which a longer list would not fit in.
_MOST_BITS = 18
_FEWEST_BITS = 6


class Words(BlindSum):
    protection = Protection.EXACT
    _sums: Generator[Totals, Totals, int | None]
    _counts: Totals

    def contribute(self, task: Contribute) -> Totals:
        if task.round == 0:
            self._sums = self._agree()
            self._counts = next(self._sums)
        relayed = is_relayed(task.purpose, task.round, len(self.state.sites))
        self.carrier = Relay if relayed else Counts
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
        if votes[1:].sum() < FEWEST_SITES:
            state.use_words(SharedWords.of())
            return 0
        length = 2 ** max(int(np.flatnonzero(votes).max()), _FEWEST_BITS)
        agreed, count = yield from common_items(state, words, length, relayed=True)
        state.use_words(SharedWords.of(agreed))
        return count

    def _own_words(self) -> list[str]:
        state, objective = self.state, self.state.model.objective
        total = state.job.sizes.notes["train"]
        if not state.settings.pretrains:
            state.coding.expect(state.job.coded["train"], state.pulse)

        def by_patient() -> Iterator[tuple[str, set[str]]]:
            training = (note for split, note in state.job.placed() if split == "train")
            for done, note in enumerate(training):
                state.pulse("reading words", done, total)
                yield note.subject, objective.words(note.text)

        return at_the_floor(by_patient(), state.population.floor)
