"""Scores from counts. They always come from pooled counts, never from averaged site scores."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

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


def best_threshold(grid: GridCounts) -> float:
    """The threshold with the best micro-F1. Among equals, the middle one is the safest."""
    true, false = grid.true_and_false
    f1 = true / np.maximum(true + false + grid["gold"], 1)
    best = np.flatnonzero(f1 == f1.max())
    return float(THRESHOLDS[best[len(best) // 2]])


def overall_scores(grid: GridCounts, threshold: float) -> Scores:
    true, false = grid.true_and_false[:, np.abs(THRESHOLDS - threshold).argmin()]
    return {
        "loss": _ratio(grid["loss"] / UNIT, grid["pairs"]),
        "micro_f1": _ratio(2 * true, true + false + grid["gold"]),
        "micro_precision": _ratio(true, true + false),
        "micro_recall": _ratio(true, grid["gold"]),
        "map": _ratio(grid["average_precision"] / UNIT, grid["coded_notes"]),
        **{f"precision_at_{k}": _ratio(grid[f"hits_at_{k}"], k * grid["notes"]) for k in CUTOFFS},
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
    """The overall scores, and means of per-code scores over the codes in the gold labels."""
    present = [row for row in rows if row.patients]
    per_code = {
        "f1": [row.f1 for row in present],
        "precision": [_ratio(row.true, row.true + row.false) for row in present],
        "recall": [_ratio(row.true, row.true + row.missed) for row in present],
    }
    support = [row.true + row.missed for row in present]
    scores = overall_scores(grid, threshold)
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
