"""The blind sums behind a job's final scores.

The first agrees on what is counted, and on any thresholds by code. If there are groups, some sums
then agree on those. The last two size and pool the counts of every view. Every site opens them, so
they hold no view that may not be released.
"""

import functools
from collections import Counter
from collections.abc import Collection, Generator, Sequence
from dataclasses import astuple, dataclass, field, replace

import numpy as np

from fedicd.evaluation.counts import GRID_SIZE, GridCounts, ScoredNote
from fedicd.evaluation.filing import FilingCounts, filing_parts, patients_by_kind
from fedicd.evaluation.ranking import Decision
from fedicd.evaluation.scorecard import (
    ALONE,
    GROUP_KINDS,
    PER_TEXT,
    Duplicates,
    Part,
    Scorecard,
    Tally,
    View,
    groups_in,
    patients_by_text,
)
from fedicd.evaluation.validation import (
    CodeThreshold,
    code_thresholds,
    count_by_code,
)
from fedicd.icd.label_system import NUMBER_BITS, LabelSystem
from fedicd.models.model import Model
from fedicd.models.prediction import filing_counts
from fedicd.secagg import sparse
from fedicd.site.stage_state import StageState
from fedicd.site.sums.common_items import FEWEST_SITES
from fedicd.site.sums.group_names import large_groups, name_groups
from fedicd.site.sums.group_walk import GroupLimits, walk_groups
from fedicd.site.sums.sum import Totals

# A key is a view, a code's number, and two bits for the kind of count.
_VIEW_SHIFT = NUMBER_BITS + 2
_VOTES = 1000


@dataclass(repr=False)
class FinalSums:
    model: Model
    scored: Sequence[ScoredNote]
    decision: Decision
    training: Collection[bytes]
    """The keys of this site's training texts."""
    validation: Sequence[ScoredNote] | None = None
    """Given if each code may get its own threshold."""
    alone: Sequence[ScoredNote] | None = None
    """The same notes, as this site's own model decided them."""
    thresholds: list[CodeThreshold] = field(default_factory=list)
    filing: list[Part] = field(default_factory=list)
    """The pooled scores of the sheet, the principal and the procedures, once the sums are done."""
    filed: FilingCounts | None = None
    """Of this site's sheets, once they are drafted at the final thresholds."""

    def own_filing(self, state: StageState) -> Totals:
        if self.filed is None:
            notes = state.job.coded[state.population.final_split]
            self.filed = filing_counts(self.model, self.decision, notes, state.pulse)
        return self.filed.table

    def sums(self, state: StageState, *, by_code: bool) -> Generator[Totals, Totals, Scorecard]:
        """Yields this site's part of each sum, is sent its total, and returns the pooled card.

        Unless every site allows it `by_code`, nothing is counted so.
        """
        floor, policy, codes = state.population.floor, state.policy, self.model.labels.codes
        large = large_groups([note for own in state.job.coded.values() for note in own], floor)
        validated = [] if self.validation is None else [count_by_code(self.validation, codes)]
        # Policies may differ. Each site votes for its own, and all then keep to the highest.
        votes = np.arange(_VOTES) == min(policy.min_sites, _VOTES - 1)
        by_text = patients_by_text(self.scored)
        too_few = any(0 < count < floor for count in by_text)
        sizes = [*by_text, too_few, not by_code, bool(large)]
        filers = patients_by_kind(state.job.coded[state.population.final_split])
        totals = yield np.concatenate([sizes, votes, filers, *validated])

        pooled, voted, filers, counted = np.split(
            totals, np.cumsum([len(sizes), _VOTES, len(filers)])
        )
        with_distinct, with_repeated, too_few_at_a_site, vetoes, naming = pooled.tolist()
        if self.validation is not None:
            threshold = self.decision.threshold
            self.thresholds = code_thresholds(counted, codes, threshold, floor)
            own = {entry.code: entry.threshold for entry in self.thresholds}
            self.decision = replace(self.decision, by_code=own)
        # With no floor the notes are public, and a site's own scores are no secret.
        fewest_sites = int(np.flatnonzero(voted).max()) if floor > 1 else 1
        named: Sequence[View] = []
        if naming >= (FEWEST_SITES if floor > 1 else 1):
            named = yield from name_groups(state, large, groups_in(self.scored))
        limits = GroupLimits(floor, fewest_sites, policy.max_share, state.size >= floor)
        card = self.own_card((yield from walk_groups(self.scored, named, limits)))
        if with_distinct < floor or 0 < with_repeated < floor:
            del card.tallies[PER_TEXT]
        # Counts by code would tie one patient's diagnosis to a service. By text, their difference
        # from those by row would list the diagnoses of one site's few patients with a repeat.
        uncounted = {*GROUP_KINDS, *(["per_text"] if too_few_at_a_site else [])}
        if vetoes:
            uncounted = {kind for kind, _ in card.tallies}
        filing = self.own_filing(state) * (filers >= floor)[:, None]
        card, filing = yield from _pool(card, filing, self.model.system, uncounted)
        self.filing = list(filing_parts(filing))
        return card

    @functools.cached_property
    def _without_groups(self) -> Scorecard:
        """Once the thresholds are final."""
        return self.model.scorecard(self.scored, self.decision, self.training, ())

    def own_card(self, groups: Collection[View] | None = None) -> Scorecard:
        decided = [note.decided(self.decision) for note in self.scored]
        card = self._without_groups.with_groups(decided, self.model.labels.codes, groups)
        if self.alone is not None:
            card.tallies[ALONE] = Tally.of(self.alone, self.model.labels.codes)
        return card


def _pool(
    card: Scorecard, filing: Totals, system: LabelSystem, uncounted: Collection[str]
) -> Generator[Totals, Totals, tuple[Scorecard, Totals]]:
    """Views of the kinds in `uncounted` are summed without their counts by code."""
    has_codes = [kind not in uncounted for kind, _ in card.tallies]
    by_code = {
        number << _VIEW_SHIFT | 4 * system.to_number(code) + kind: count
        for number, tally in enumerate(card.tallies.values())
        if has_codes[number]
        for (code, kind), count in tally.codes.items()
    }
    keys, counts = np.array(list(by_code), np.uint64), np.array(list(by_code.values()), np.int64)
    own = yield from sparse.sized_table(keys, counts)
    own_grids = (tally.grid.vector for tally in card.tallies.values())
    totals = yield np.concatenate(
        [own.reshape(-1), *own_grids, filing.ravel(), astuple(card.duplicates)]
    )

    sizes = [own.size, len(has_codes) * GRID_SIZE, filing.size]
    table, grids, filing, duplicates = np.split(totals, np.cumsum(sizes))
    tallies = [
        Tally(GridCounts(grid), Counter(), counted)
        for grid, counted in zip(grids.reshape(-1, GRID_SIZE), has_codes, strict=True)
    ]
    keys, counts = sparse.unpack(table.reshape(own.shape))
    for key, count in zip(keys.tolist(), counts.tolist(), strict=True):
        code, kind = divmod(key % (1 << _VIEW_SHIFT), 4)
        tallies[key >> _VIEW_SHIFT].codes[system.from_number(code), kind] = count
    by_view = dict(zip(card.tallies, tallies, strict=True))
    return Scorecard(by_view, Duplicates(*duplicates.tolist())), filing
