"""The first blind sum of a job: how many notes and patients there are, and the floor in force."""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray

from fedicd.corpus.notes import SplitName
from fedicd.corpus.splits import SPLITS, SplitSizes
from fedicd.privacy.policy import LARGEST_FLOOR
from fedicd.privacy.replies import Census


def census_counts(own: SplitSizes, floor: int) -> NDArray[np.int64]:
    notes, patients = ([counts[name] for name in SPLITS] for counts in (own.notes, own.patients))
    # Sites may have different floors. Each votes for its own, and all then keep to the highest.
    return np.array([*notes, *patients, *(np.arange(LARGEST_FLOOR + 1) == floor)], np.int64)


@dataclass(frozen=True)
class Population(SplitSizes):
    floor: int
    final_split: Literal["validation", "test"]

    @classmethod
    def from_totals(cls, totals: NDArray[np.int64]) -> Self:
        notes, patients, votes = np.split(totals, [len(SPLITS), 2 * len(SPLITS)])
        floor = int(np.flatnonzero(votes).max())
        return cls(
            dict(zip(SPLITS, notes.tolist(), strict=True)),
            dict(zip(SPLITS, patients.tolist(), strict=True)),
            floor,
            "test" if patients[SPLITS.index("test")] >= floor else "validation",
        )

    def reaches_floor(self, split: SplitName) -> bool:
        return self.patients[split] >= self.floor

    def release(self) -> Census:
        shown = [name for name in SPLITS if self.reaches_floor(name)]
        return Census(
            notes={name: self.notes[name] for name in shown},
            patients={name: self.patients[name] for name in shown},
        )
