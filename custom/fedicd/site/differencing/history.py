"""What the ledger knows of the earlier jobs without differential privacy."""

from collections.abc import Iterable, Sequence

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

    def of_split(self, split: SplitName, *, pretrains: bool) -> Earlier:
        old = [charge.cohort for charge in self._of_first_release if charge.split == split]
        every = [selection for selection in self.selections if selection.split == split]
        alike = [selection for selection in every if selection.pretrains == pretrains]
        return Earlier(
            patients=self._hashes([*old, *(selection.patients for selection in alike)]),
            notes=self._hashes(selection.notes for selection in alike),
            all_patients=self._hashes([*old, *(selection.patients for selection in every)]),
        )

    def chosen_from(self, offer: str) -> Hashes | None:
        """The notes that an earlier job took of just that offer."""
        found = (selection for selection in self.selections if selection.offer == offer)
        return next((self.cohorts[selection.notes].hashes() for selection in found), None)

    def _hashes(self, names: Iterable[str]) -> list[Hashes]:
        return [self.cohorts[name].hashes() for name in dict.fromkeys(names)]
