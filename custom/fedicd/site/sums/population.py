"""What a census finds: how many notes and patients there are, and the floor in force."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray

from fedicd.corpus.notes import SplitName
from fedicd.corpus.splits import SPLITS, SplitSizes
from fedicd.protocol.replies import Census
from fedicd.site.policy import LARGEST_FLOOR


def census_counts(own: SplitSizes, floor: int, contributes: Sequence[bool]) -> NDArray[np.int64]:
    notes, patients = ([counts[name] for name in SPLITS] for counts in (own.notes, own.patients))
    # Sites may have different floors. Each votes for its own, and all then keep to the highest.
    votes = np.arange(LARGEST_FLOOR + 1) == floor
    return np.array([*notes, *patients, *contributes, *votes], np.int64)


@dataclass(frozen=True)
class Population(SplitSizes):
    sites: Mapping[SplitName, int]
    """Those that contribute to each split."""
    floor: int
    final_split: Literal["validation", "test"]

    @classmethod
    def from_totals(cls, totals: NDArray[np.int64]) -> Self:
        notes, patients, sites, votes = np.split(totals, len(SPLITS) * np.arange(1, 4))
        floor = int(np.flatnonzero(votes).max())
        return cls(
            dict(zip(SPLITS, notes.tolist(), strict=True)),
            dict(zip(SPLITS, patients.tolist(), strict=True)),
            dict(zip(SPLITS, sites.tolist(), strict=True)),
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
