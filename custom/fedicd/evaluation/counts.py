"""Counts that add across sites, so that pooled scores are those of the concatenated notes."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fedicd.evaluation.ranking import LARGEST_LOGIT, Ranking

THRESHOLDS = np.arange(1, 100) / 100
CUTOFFS = (5, 8, 15)
# Sums of fractions travel as whole multiples of 1 / UNIT.
UNIT = 2**24

_TOTALS = (
    "notes",
    "patients",
    "coded_notes",
    "gold",
    "gold_outside",
    "pairs",
    "most_suggestions",
    "loss",
    "average_precision",
    *(f"hits_at_{cutoff}" for cutoff in CUTOFFS),
)
GRID_SIZE = len(_TOTALS) + 2 * len(THRESHOLDS)

TRUE, FALSE, MISSED, PATIENTS = range(4)
CodeCounts = Counter[tuple[str, int]]


@dataclass(frozen=True, repr=False)
class ScoredNote:
    subject: str
    gold: frozenset[str]
    ranking: Ranking
    hits: NDArray[np.bool_]
    loss: float

    @classmethod
    def of(
        cls, subject: str, gold: frozenset[str], codes: Sequence[str], logits: NDArray[np.floating]
    ) -> Self:
        ranking, order = Ranking.of(codes, logits)
        hits = np.array([code in gold for code in ranking.codes], bool)
        bounded = logits[order].astype(np.float64).clip(-LARGEST_LOGIT, LARGEST_LOGIT)
        loss = float(np.logaddexp(0, np.where(hits, -bounded, bounded)).sum())
        return cls(subject, gold, ranking, hits, loss)

    def steps(self, thresholds: Sequence[float] | NDArray[np.float64]) -> NDArray[np.int64]:
        """The true and the false suggestions gained on coming down to each threshold.

        A step is negative where a code is displaced by its descendant.
        """
        size = len(thresholds) + 1
        first, end = self.ranking.reach(thresholds) + size * ~self.hits
        steps = np.bincount(end, minlength=2 * size) - np.bincount(first, minlength=2 * size)
        return steps.reshape(2, size)[:, 1:]

    @property
    def average_precision(self) -> float:
        ranks = np.flatnonzero(self.hits) + 1
        return float((np.arange(1, len(ranks) + 1) / ranks).sum() / max(len(self.gold), 1))


@dataclass(frozen=True)
class GridCounts:
    """Totals over all codes, and true and false suggestions at each threshold."""

    vector: NDArray[np.int64]

    def __getitem__(self, name: str) -> int:
        return int(self.vector[_TOTALS.index(name)])

    @property
    def true_and_false(self) -> NDArray[np.int64]:
        return self.vector[len(_TOTALS) : GRID_SIZE].reshape(2, -1)


def count_grid(notes: Iterable[ScoredNote], label_set: Collection[str]) -> GridCounts:
    labels = frozenset(label_set)
    totals: Counter[str] = Counter()
    subjects = set()
    grid = np.zeros((2, len(THRESHOLDS)), np.int64)
    for note in notes:
        subjects.add(note.subject)
        ranks = np.flatnonzero(note.hits) + 1
        totals.update(
            notes=1,
            coded_notes=int(bool(note.gold)),
            gold=len(note.gold),
            gold_outside=len(note.gold - labels),
            pairs=len(note.hits),
            most_suggestions=note.ranking.most_suggestions,
            loss=round(note.loss * UNIT),
            average_precision=round(note.average_precision * UNIT),
            **{f"hits_at_{cutoff}": int((ranks <= cutoff).sum()) for cutoff in CUTOFFS},
        )
        grid += note.steps(THRESHOLDS)[:, ::-1].cumsum(axis=1)[:, ::-1]
    totals["patients"] = len(subjects)
    return GridCounts(np.concatenate([[totals[name] for name in _TOTALS], grid.reshape(-1)]))


def count_codes(notes: Iterable[ScoredNote], threshold: float) -> CodeCounts:
    """Every gold code counts, also one that the model could never suggest."""
    counts: CodeCounts = Counter()
    holders: set[tuple[str, str]] = set()
    for note in notes:
        suggested = {
            note.ranking.codes[row]
            for row in np.flatnonzero(note.ranking.suggested(threshold)).tolist()
        }
        counts.update((code, TRUE if code in note.gold else FALSE) for code in suggested)
        counts.update((code, MISSED) for code in note.gold - suggested)
        holders.update((code, note.subject) for code in note.gold)
    counts.update((code, PATIENTS) for code, _ in holders)
    return counts
