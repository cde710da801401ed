"""Scores from counts. They always come from pooled counts, never from averaged site scores."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedicd.evaluation.counts import (
    CUTOFFS,
    FALSE,
    MISSED,
    PATIENTS,
    THRESHOLDS,
    TRUE,
    UNIT,
    CodeCounts,
    GridCounts,
)

Scores = dict[str, float]

MERGED = "other"
"""The row that stands for all codes under the floor."""


@dataclass(frozen=True)
class CodeRow:
    code: str
    patients: int
    true: int
    false: int
    missed: int

    @property
    def f1(self) -> float:
        return _ratio(2 * self.true, 2 * self.true + self.false + self.missed)


def _ratio(part: float, whole: float) -> float:
    return float(part / whole) if whole else 0.0


def best_position(merits: NDArray[Any]) -> int:
    """Among equals, the middle one is the safest."""
    best = np.flatnonzero(merits == merits.max())
    return int(best[len(best) // 2])


def best_threshold(grid: GridCounts) -> float:
    """The threshold with the best micro-F1."""
    true, false = grid.true_and_false
    return float(THRESHOLDS[best_position(true / np.maximum(true + false + grid["gold"], 1))])


def _auc(grid: GridCounts) -> Scores:
    """Pairs in one bin count as ties. `auc_error` is the most that this can be off by."""
    right, wrong = grid.histogram.astype(np.float64)
    pairs = right.sum() * wrong.sum()
    return {
        "auc": _ratio(right @ (wrong.cumsum() - wrong / 2), pairs),
        "auc_error": math.ceil(1e4 * _ratio(right[1:] @ wrong[1:] / 2, pairs)) / 1e4,
    }


def overall_scores(grid: GridCounts, threshold: float) -> Scores:
    position = np.abs(THRESHOLDS - threshold).argmin()
    true, false = grid.true_and_false[:, position]
    return {
        "loss": _ratio(grid["loss"] / UNIT, grid["pairs"]),
        "micro_f1": _ratio(2 * true, true + false + grid["gold"]),
        "micro_precision": _ratio(true, true + false),
        "micro_recall": _ratio(true, grid["gold"]),
        "map": _ratio(grid["average_precision"] / UNIT, grid["coded_notes"]),
        **{f"precision_at_{k}": _ratio(grid[f"hits_at_{k}"], k * grid["notes"]) for k in CUTOFFS},
        **_auc(grid),
        "exact_match": _ratio(grid.exact[position], grid["notes"]),
        "suggested_share": _ratio(true + false, grid["most_suggestions"]),
        "outside_label_set": _ratio(grid["gold_outside"], grid["gold"]),
        "threshold": threshold,
    }


def code_rows(counts: CodeCounts) -> list[CodeRow]:
    """One row a code, the most frequent first."""
    rows = [
        CodeRow(code, *(counts[code, kind] for kind in (PATIENTS, TRUE, FALSE, MISSED)))
        for code in {code for code, _ in counts}
    ]
    return sorted(rows, key=lambda row: (-row.patients, row.code))


def final_scores(grid: GridCounts, rows: Sequence[CodeRow], threshold: float) -> Scores:
    return overall_scores(grid, threshold) | mean_scores(rows)


def mean_scores(rows: Sequence[CodeRow]) -> Scores:
    """Over the codes in the gold labels."""
    present = [row for row in rows if row.patients]
    per_code = {
        "f1": [row.f1 for row in present],
        "precision": [_ratio(row.true, row.true + row.false) for row in present],
        "recall": [_ratio(row.true, row.true + row.missed) for row in present],
    }
    support = [row.true + row.missed for row in present]
    scores = {}
    for name, values in per_code.items():
        scores[f"macro_{name}"] = _ratio(sum(values), len(values))
        scores[f"weighted_{name}"] = _ratio(np.dot(values, support), sum(support))
    return scores


def rounded(scores: Scores) -> Scores:
    return {name: round(value, 4) for name, value in scores.items()}


def collapse_warning(scores: Scores) -> str | None:
    if scores["micro_recall"] == 0:
        return "The model suggests no correct code. Train for more rounds, or on more notes."
    if scores.get("suggested_share", 0) > 0.95:
        return "The model suggests nearly every code for every note. Train for more rounds."
    return None
