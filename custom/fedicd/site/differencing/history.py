"""What the ledger knows of the earlier jobs without differential privacy."""

from collections.abc import Iterable, Sequence

import numpy as np

from fedicd.corpus.notes import SplitName
from fedicd.site.budget.ledger_file import WRITE_OFF, Charge, Cohort, Hashes, Line, Selection
from fedicd.site.differencing.choice import Earlier


class History:
    def __init__(self, lines: Sequence[Line]) -> None:
        self.cohorts = {line.name: line for line in lines if isinstance(line, Cohort)}
        self.selections = [line for line in lines if isinstance(line, Selection)]
        # The first release recorded neither a job's notes nor its stage, so it counts as either.
        self._of_first_release = [
            line
            for line in lines
            if isinstance(line, Charge)
            and (line.stage, line.curve) == (None, None)
            and line.step != WRITE_OFF
        ]

    def of_split(self, split: SplitName, offered: Hashes, *, pretrains: bool) -> Earlier:
        """`offered` are the notes that the new job could use."""
        old = [charge.cohort for charge in self._of_first_release if charge.split == split]
        every = [selection for selection in self.selections if selection.split == split]
        alike = [selection for selection in every if selection.pretrains == pretrains]
        return Earlier(
            patients=self._hashes([*old, *(selection.patients for selection in alike)]),
            notes=self._hashes(selection.notes for selection in alike),
            all_patients=self._hashes([*old, *(selection.patients for selection in every)]),
            rewritten=self._hashes(own.patients for own in alike if self._rewritten(own, offered)),
        )

    def had_other_notes(
        self, split: SplitName, patients: str, notes: Hashes, *, pretrains: bool
    ) -> bool:
        """Whether a job had just these patients, which a split too small to spare any must keep."""
        return any(
            own.patients == patients and self._rewritten(own, notes)
            for own in self._counted_by_code(split, pretrains=pretrains)
        )

    def had_other_sites(
        self, split: SplitName, roster: str, pooled: range, *, pretrains: bool
    ) -> bool:
        """Whether a job with another roster had about as many patients."""
        return any(
            own.roster not in ("", roster) and own.pooled in pooled
            for own in self._counted_by_code(split, pretrains=pretrains)
        )

    def _counted_by_code(self, split: SplitName, *, pretrains: bool) -> list[Selection]:
        alike = split, pretrains, False
        return [own for own in self.selections if (own.split, own.pretrains, own.close) == alike]

    def was_close(self, run: str, split: SplitName) -> bool:
        stage = run, split, False
        return any(s.close for s in self.selections if (s.run, s.split, s.pretrains) == stage)

    def _rewritten(self, earlier: Selection, notes: Hashes) -> bool:
        used = self.cohorts[earlier.notes].hashes()
        return not (np.isin(used, notes).all() or np.isin(notes, used).all())

    def chosen_from(self, offer: str) -> Hashes | None:
        """The notes that an earlier job took of just that offer."""
        found = (selection for selection in self.selections if selection.offer == offer)
        return next((self.cohorts[selection.notes].hashes() for selection in found), None)

    def _hashes(self, names: Iterable[str]) -> list[Hashes]:
        return [self.cohorts[name].hashes() for name in dict.fromkeys(names)]
