"""The first blind sum of a job: how many notes and patients there are, and the floor in force."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Self, get_args

import numpy as np
from numpy.typing import NDArray

from fedicd.corpus.notes import Note, SplitName
from fedicd.privacy.policy import LARGEST_FLOOR
from fedicd.privacy.replies import Census

_SPLITS: tuple[SplitName, ...] = get_args(SplitName)


def census_counts(splits: Mapping[SplitName, Sequence[Note]], floor: int) -> NDArray[np.int64]:
    notes = [len(splits[name]) for name in _SPLITS]
    patients = [len({note.subject for note in splits[name]}) for name in _SPLITS]
    # Sites may have different floors. Each votes for its own, and all then keep to the highest.
    return np.array([*notes, *patients, *(np.arange(LARGEST_FLOOR + 1) == floor)], np.int64)


@dataclass(frozen=True)
class Population:
    notes: Mapping[SplitName, int]
    patients: Mapping[SplitName, int]
    floor: int

    @classmethod
    def from_totals(cls, totals: NDArray[np.int64]) -> Self:
        notes, patients, votes = np.split(totals, [len(_SPLITS), 2 * len(_SPLITS)])
        return cls(
            dict(zip(_SPLITS, notes.tolist(), strict=True)),
            dict(zip(_SPLITS, patients.tolist(), strict=True)),
            int(np.flatnonzero(votes).max()),
        )

    def reaches_floor(self, split: SplitName) -> bool:
        return self.patients[split] >= self.floor

    @property
    def final_split(self) -> Literal["validation", "test"]:
        return "test" if self.reaches_floor("test") else "validation"

    def release(self) -> Census:
        shown = [name for name in _SPLITS if self.reaches_floor(name)]
        return Census(
            notes={name: self.notes[name] for name in shown},
            patients={name: self.patients[name] for name in shown},
        )
