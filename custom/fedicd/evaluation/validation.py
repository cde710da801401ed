"""What validation chooses: the threshold, the round, and a threshold for each common code."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedicd.evaluation.counts import GRID_SIZE, THRESHOLDS, GridCounts, ScoredNote, count_grid
from fedicd.evaluation.scores import (
    CodeRow,
    Scores,
    best_position,
    best_threshold,
    mean_scores,
    overall_scores,
)

# With fewer patients, or below this, a code's best threshold is mostly chance.
_FEWEST_FOR_A_THRESHOLD = 5
LOWEST_OWN_THRESHOLD = 0.05
_GOLD_FOR_HALF_TRUST, _LOWEST_EXPECTED = 1000, 0.15

Counts = NDArray[np.int64]


@dataclass(frozen=True)
class CodeThreshold:
    code: str
    patients: int
    threshold: float


def count_by_code(notes: Iterable[ScoredNote], codes: Sequence[str]) -> Counts:
    """For each code: its patients and notes, then true and false suggestions at each threshold."""
    rows = {code: row for row, code in enumerate(codes)}
    steps = np.zeros((len(codes), 2, len(THRESHOLDS) + 1), np.int64)
    totals = np.zeros((len(codes), 2), np.int64)
    holders = set()
    for note in notes:
        first, end = note.ranking.reach(THRESHOLDS)
        places = np.flatnonzero(first < end).tolist()
        for place, code in zip(places, note.ranking.codes_where(first < end), strict=True):
            if (row := rows.get(code)) is not None:
                steps[row, int(not note.hits[place]), [first[place], end[place]]] += [1, -1]
        for code in note.gold & rows.keys():
            totals[rows[code]] += [(code, note.subject) not in holders, 1]
            holders.add((code, note.subject))
    return np.hstack([totals, steps.cumsum(axis=2)[..., :-1].reshape(len(codes), -1)]).reshape(-1)


def _unpack(by_code: Counts) -> tuple[Counts, Counts, Counts, Counts]:
    table = by_code.reshape(-1, 2 + 2 * len(THRESHOLDS))
    return table[:, 0], table[:, 1], *np.hsplit(table[:, 2:], 2)  # type: ignore[return-value]


def _f1_by_code(by_code: Counts) -> NDArray[np.float64]:
    _, gold, true, false = _unpack(by_code)
    return 2 * true / np.maximum(true + false + gold[:, None], 1)


def needs_codes(select_by: str) -> bool:
    return select_by.startswith(("macro", "weighted"))


def validation_counts(notes: Iterable[ScoredNote], codes: Sequence[str], select_by: str) -> Counts:
    if not (needs_codes(select_by) and codes):
        # One at a time, since a large site's would fill the memory.
        return count_grid(notes, codes).vector
    notes = list(notes)
    return np.concatenate([count_grid(notes, codes).vector, count_by_code(notes, codes)])


def validation_scores(totals: Counts, codes: Sequence[str], select_by: str) -> Scores:
    """Means over codes are over those of the label set, since only they have a row."""
    grid = GridCounts(totals[:GRID_SIZE])
    if not needs_codes(select_by):
        exact = select_by == "exact_match"
        threshold = THRESHOLDS[best_position(grid.exact)] if exact else best_threshold(grid)
        return overall_scores(grid, float(threshold))
    patients, gold, true, false = _unpack(totals[GRID_SIZE:])
    best = best_position(
        (gold if select_by == "weighted_f1" else gold > 0) @ _f1_by_code(totals[GRID_SIZE:])
    )
    columns = np.column_stack([patients, true[:, best], false[:, best], gold - true[:, best]])
    rows = [CodeRow(code, *row) for code, row in zip(codes, columns.tolist(), strict=True)]
    return overall_scores(grid, float(THRESHOLDS[best])) | mean_scores(rows)


def steadied_threshold(scores: Scores, gold: int) -> float:
    """On few notes the best threshold is mostly chance. For calibrated scores it is half of the
    best F1, which those notes do tell."""
    trust = gold / (gold + _GOLD_FOR_HALF_TRUST)
    expected = max(scores["micro_f1"] / 2, _LOWEST_EXPECTED)
    return round(trust * scores["threshold"] + (1 - trust) * expected, 2)


def procedure_scores(totals: Counts) -> Scores:
    grid = GridCounts(totals)
    if not grid["gold"]:
        return {}
    scores = overall_scores(grid, best_threshold(grid))
    threshold = steadied_threshold(scores, grid["gold"])
    return {"procedure_threshold": threshold, "procedure_f1": scores["micro_f1"]}


def _merit(scores: Scores, select_by: str) -> tuple[float, float]:
    """Pretraining has only its loss."""
    return 0.0 if select_by == "loss" else scores.get(select_by, 0.0), -scores["loss"]


def is_best(scores: Scores, best_so_far: Scores | None, select_by: str) -> bool:
    """Of two rounds that tie, the later is kept."""
    return not best_so_far or _merit(scores, select_by) >= _merit(best_so_far, select_by)


def code_thresholds(
    by_code: Counts, codes: Sequence[str], threshold: float, floor: int
) -> list[CodeThreshold]:
    """For each common code that gains by one: of its best, the nearest to the model's."""
    shared = np.abs(THRESHOLDS - threshold)
    found = []
    for code, patients, f1 in zip(
        codes, _unpack(by_code)[0].tolist(), _f1_by_code(by_code), strict=True
    ):
        allowed = np.where(THRESHOLDS >= LOWEST_OWN_THRESHOLD, f1, 0)
        if patients >= max(floor, _FEWEST_FOR_A_THRESHOLD) and allowed.max() > f1[shared.argmin()]:
            nearest = np.where(allowed == allowed.max(), shared, 1).argmin()
            found.append(CodeThreshold(code, patients, float(THRESHOLDS[nearest])))
    return found
