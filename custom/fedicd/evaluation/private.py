"""Scores from a few sums, to which each patient adds a vector of length at most 1.

The sums get noise before they leave a site. Scaling gives every patient the same weight however
many notes they have, so these scores are estimates, and not those of the concatenated notes.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from fedicd.evaluation.counts import UNIT, ScoredNote
from fedicd.evaluation.scores import Scores

# Few, because each adds two noisy numbers to the scores at all thresholds below it.
COARSE_THRESHOLDS = (0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.7, 0.9)

# The lengths of a patient's three parts. Their squares add up to just under 1.
_COUNTS, _PRECISION, _LOSS = 0.894, 0.316, 0.316
# How far the precision of codes with one score is taken to lie from that score.
_MISCALIBRATION = 0.1
_LOG_LOSS_RANGE = (math.log(1e-3), 0.0)
_TOKEN_LOSS_RANGE = (0.0, 12.0)

Vector = NDArray[np.float64]
Sums = NDArray[np.int64]


def _centred(value: float, bounds: tuple[float, float]) -> float:
    """Between -1 and 1. NaN counts as the worst."""
    low, high = bounds
    return 2 * (max(low, value) - low) / (high - low) - 1 if value < high else 1.0


def _uncentred(mean: float, bounds: tuple[float, float]) -> float:
    low, high = bounds
    return low + (high - low) * (min(max(mean, -1), 1) + 1) / 2


def _sum(vectors: Iterable[Vector], size: int) -> Sums:
    """Whole numbers, each rounded towards zero so that no vector grows."""
    return sum(((UNIT * vector).astype(np.int64) for vector in vectors), np.zeros(size, np.int64))


def _weights(thresholds: Sequence[float]) -> Vector:
    """Wrong codes with low scores are many, and would take up most of a patient's length."""
    wrong = np.sqrt(np.array(thresholds) / 0.3).clip(max=1)
    return np.concatenate([np.ones(len(thresholds)), wrong, [1]])


def _patient_vector(notes: Sequence[ScoredNote], thresholds: Sequence[float]) -> Vector:
    true, false = np.sum([note.steps(thresholds) for note in notes], axis=0)
    missed = sum(len(note.gold) for note in notes) - true.sum()
    counts = np.concatenate([true, false, [missed]]) * _weights(thresholds)
    precisions = [note.average_precision for note in notes if note.gold]
    ranking = [_centred(float(np.mean(precisions)), (0, 1)), 0] if precisions else [0, 1]
    loss = sum(note.loss for note in notes) / max(sum(len(note.hits) for note in notes), 1)
    return np.concatenate(
        [
            _COUNTS * counts / max(float(np.linalg.norm(counts)), 1e-9),
            _PRECISION * np.array(ranking),
            [_LOSS * _centred(math.log(loss + 1e-9), _LOG_LOSS_RANGE)],
        ]
    )


def coding_sums(notes: Iterable[ScoredNote], thresholds: Sequence[float]) -> Sums:
    by_patient: dict[str, list[ScoredNote]] = defaultdict(list)
    for note in notes:
        by_patient[note.subject].append(note)
    vectors = (_patient_vector(own, thresholds) for own in by_patient.values())
    return _sum(vectors, 2 * len(thresholds) + 4)


def _totals_above(bins: Vector) -> Vector:
    return np.cumsum(bins[:, ::-1], axis=1)[:, ::-1].clip(0)


def _denoised(bins: Vector, thresholds: Sequence[float], noise: float) -> Vector:
    """True and false counts, each bin's precision drawn towards its own scores by the noise.

    With few patients, the best of several noisy F1s is at a nearly random threshold. This trusts
    the model's calibration instead, and comes to trust the counts as the patients grow in number.
    """
    sizes = bins.sum(axis=0).clip(1e-3)
    expected = sizes * np.add(thresholds, [*thresholds[1:], 1]) / 2
    doubt = (_MISCALIBRATION * sizes) ** 2
    true = expected + (bins[0] - expected) * doubt / (doubt + noise**2)
    return np.stack([true, sizes - true])


def coding_scores(sums: Sums, thresholds: Sequence[float], patients: int, noise: float) -> Scores:
    """At the likeliest best of `thresholds`. `noise` is the deviation of what was added."""
    *_, precision, uncoded, loss = (sums / UNIT).tolist()
    counts = sums[:-3] / UNIT / _weights(thresholds)
    bins = counts[:-1].reshape(2, -1)
    true, false = _totals_above(bins)
    gold = max(bins[0].sum() + counts[-1], true.max(), 1e-3)
    f1 = 2 * true / (true + false + gold)
    likely = _totals_above(_denoised(bins, thresholds, noise))
    best = int((likely[0] / (likely.sum(axis=0) + gold)).argmax())
    coded = max(patients - max(uncoded / _PRECISION, 0), 1)
    return {
        "loss": math.exp(_uncentred(loss / _LOSS / patients, _LOG_LOSS_RANGE)),
        "micro_f1": float(f1[best]),
        "micro_precision": float(true[best] / max(true[best] + false[best], 1e-3)),
        "micro_recall": float(true[best] / gold),
        "map": _uncentred(precision / _PRECISION / coded, (0, 1)),
        "threshold": thresholds[best],
    }


def token_loss_sums(losses: Iterable[float]) -> Sums:
    """`losses` has one mean for each patient."""
    return _sum((np.array([_centred(loss, _TOKEN_LOSS_RANGE)]) for loss in losses), 1)


def token_loss(sums: Sums, patients: int) -> float:
    return _uncentred(int(sums[0]) / UNIT / patients, _TOKEN_LOSS_RANGE)
