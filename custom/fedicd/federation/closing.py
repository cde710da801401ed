"""The two blind sums behind a job's final scores.

The first agrees on the groups, the size of the second and any thresholds by code. The second pools
the counts of every view.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import astuple, dataclass, field

import numpy as np

from fedicd.corpus.notes import Note
from fedicd.evaluation.counts import GRID_SIZE, About, GridCounts, ScoredNote
from fedicd.evaluation.ranking import Decision
from fedicd.evaluation.scorecard import ALONE, Duplicates, Scorecard, Tally, View, groups_in
from fedicd.evaluation.validation import (
    LOWEST_OWN_THRESHOLD,
    CodeThreshold,
    code_thresholds,
    count_by_code,
)
from fedicd.federation.groups import common_groups, pack_groups
from fedicd.federation.steps import Totals
from fedicd.icd.codes import from_number, to_number
from fedicd.learning.model import Model
from fedicd.secagg import sparse

# A code's number takes 37 bits, and the kind of count 2.
_VIEW_SHIFT = 39
# By row, by text, at two levels, and in a service and a period.
_VIEWS_OF_A_NOTE = 6
_VOTES = 1000


@dataclass(repr=False)
class Closing:
    model: Model
    scored: Sequence[ScoredNote]
    decision: Decision
    training: Collection[bytes]
    """The keys of this site's training texts."""
    floor: int
    validation: Sequence[ScoredNote] | None = None
    """Given if each code may get its own threshold."""
    alone: Sequence[ScoredNote] | None = None
    """The same notes, as this site's own model decided them."""
    thresholds: list[CodeThreshold] = field(default_factory=list)

    def terms(self, own_notes: Sequence[Note], min_sites: int) -> Totals:
        holders = {(g, note.subject) for note in own_notes for g in About.of(note).groups()}
        own = Counter(group for group, _ in holders)
        named = {g: n for g, n in groups_in(self.scored).items() if own[g] >= self.floor}
        table = pack_groups(Counter(named))
        self._table_shape = table.shape
        codes = self.model.labels.codes
        by_code = [] if self.validation is None else [count_by_code(self.validation, codes)]
        # Policies may differ. Each site votes for its own, and all then keep to the highest.
        votes = np.arange(_VOTES) == min(min_sites, _VOTES - 1)
        return np.concatenate([[self._most_keys()], votes, table.reshape(-1), *by_code])

    def _most_keys(self) -> int:
        """Whichever groups and thresholds are agreed on."""
        lowest = min([self.decision.threshold, *self.decision.by_code.values()])
        lowest = lowest if self.validation is None else min(lowest, LOWEST_OWN_THRESHOLD)
        keys: set[tuple[object, ...]] = set()
        for own_model, notes in enumerate([self.scored, self.alone or ()]):
            for note in notes:
                reached = np.flatnonzero(note.ranking.merits >= lowest).tolist()
                codes = {*note.gold, *(note.ranking.codes[row] for row in reached)}
                for view in [own_model, *note.about.groups()]:
                    keys.update((view, code) for code in codes)
        overall = sum(not isinstance(view, tuple) for view, _ in keys)
        return 4 * (len(keys) + (_VIEWS_OF_A_NOTE - 1) * overall)

    def agree(self, totals: Totals) -> None:
        size = int(np.prod(self._table_shape))
        capacity, votes, table, by_code = np.split(totals, np.cumsum([1, _VOTES, size]))
        self._capacity = int(capacity[0])
        # With no floor the notes are public, and a site's own scores are no secret.
        self.fewest_sites = int(np.flatnonzero(votes).max()) if self.floor > 1 else 1
        self._groups = common_groups(table.reshape(self._table_shape), self.floor)
        if self.validation is not None:
            codes, threshold = self.model.labels.codes, self.decision.threshold
            self.thresholds = code_thresholds(by_code, codes, threshold, self.floor)
            self.decision = Decision(threshold, {t.code: t.threshold for t in self.thresholds})

    def own_card(self, groups: Collection[View] | None = None) -> Scorecard:
        card = self.model.scorecard(self.scored, self.decision, self.training, groups)
        if self.alone is not None:
            card.tallies[ALONE] = Tally.of(self.alone, self.model.labels.codes)
        return card

    def counts(self) -> Totals:
        card = self.own_card(self._groups)
        self._views = list(card.tallies)
        by_code = {
            number << _VIEW_SHIFT | 4 * to_number(code) + kind: count
            for number, tally in enumerate(card.tallies.values())
            for (code, kind), count in tally.codes.items()
        }
        keys, counts = (
            np.array(list(by_code), np.uint64),
            np.array(list(by_code.values()), np.int64),
        )
        table = sparse.pack(keys, counts, self._capacity)
        self._table_shape = table.shape
        grids = (tally.grid.vector for tally in card.tallies.values())
        return np.concatenate(
            [table.reshape(-1), *grids, astuple(card.duplicates), [card.patients_repeated]]
        )

    def pooled_card(self, totals: Totals) -> Scorecard:
        size = int(np.prod(self._table_shape))
        table, grids, duplicates = np.split(totals, [size, size + len(self._views) * GRID_SIZE])
        tallies = [Tally(GridCounts(grid), Counter()) for grid in grids.reshape(-1, GRID_SIZE)]
        keys, counts = sparse.unpack(table.reshape(self._table_shape))
        for key, count in zip(keys.tolist(), counts.tolist(), strict=True):
            code, kind = divmod(key % (1 << _VIEW_SHIFT), 4)
            tallies[key >> _VIEW_SHIFT].codes[from_number(code), kind] = count
        *counts_of_texts, repeated = duplicates.tolist()
        by_view = dict(zip(self._views, tallies, strict=True))
        return Scorecard(by_view, Duplicates(*counts_of_texts), repeated)
