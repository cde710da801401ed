"""Whether one model codes a hospital's patients better than another, or chance could explain it."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fedicd.evaluation.counts import ScoredNote
from fedicd.evaluation.ranking import DECIDED

Verdict = Literal["gains", "loses", "too few notes to tell"]

_RESAMPLES = 2000
# With fewer, a bootstrap's interval is itself too narrow to trust.
_FEWEST_PATIENTS = 30


@dataclass(frozen=True)
class Gain:
    """In micro-F1."""

    notes: int
    patients: int
    own: float
    alone: float
    low: float
    high: float
    """With `low`, the 95% interval of `own` minus `alone`."""
    verdict: Verdict


def counts_by_patient(decided: Iterable[ScoredNote]) -> list[list[int]]:
    """Each one's right suggestions, and wrong or missed codes, in the order of the notes."""
    counts: dict[str, NDArray[np.int64]] = defaultdict(lambda: np.zeros(2, np.int64))
    for note in decided:
        suggested = note.ranking.suggested(DECIDED)
        right = int((suggested & note.hits).sum())
        counts[note.subject] += [right, int(suggested.sum()) + len(note.gold) - 2 * right]
    return [own.tolist() for own in counts.values()]


def paired_gain(own: ArrayLike, alone: ArrayLike, notes: int) -> Gain:
    """Both are `counts_by_patient` of the same notes. It draws patients, not notes."""
    counts = np.stack([own, alone], axis=1)
    random, patients = np.random.RandomState(0), len(counts)

    def f1(rows: NDArray[np.int64]) -> NDArray[np.float64]:
        right, errors = rows.sum(axis=0).T
        return np.asarray(2 * right / np.maximum(2 * right + errors, 1))

    drawn = np.array(
        [f1(counts[random.randint(patients, size=patients)]) for _ in range(_RESAMPLES)]
    )
    low, high = np.quantile(drawn[:, 0] - drawn[:, 1], [0.025, 0.975]).round(4).tolist()
    verdict: Verdict = "too few notes to tell"
    if patients >= _FEWEST_PATIENTS and not low <= 0 <= high:
        verdict = "gains" if low > 0 else "loses"
    first, second = f1(counts).round(4).tolist()
    return Gain(notes, patients, first, second, low, high, verdict)
