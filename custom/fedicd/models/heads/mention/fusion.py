"""How far to trust the learned channel against the ranker: a logistic regression on both scores.

It corrects the ranker's logit, and starts as no correction. With few notes it stays near that.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedicd.compiled import compiled, compiled_unchecked

# The two scores do not add up in any simple way, so each point of this grid has a correction.
_RANKER_KNOTS, _LEARNED_KNOTS = (-7.0, -4.0, -2.0, 0.0, 3.0), (-1.4, -1.0, -0.6, 0.0, 1.0)
# For each feature, how much harder it is held at its start when one patient fits the fusion. The
# ranker's three would learn little but a few patients' quirks, and so would the grid. The seven
# plain features of the learned score can do most of the work.
_DISTRUST = np.repeat([1500, 0, 300], [3, 7, len(_RANKER_KNOTS) * len(_LEARNED_KNOTS)])
FEATURES, _PLAIN = len(_DISTRUST), 3 + 7

_NEWTON_STEPS, _HALVINGS, _CLOSE_ENOUGH = 8, 10, 0.02
# The sums are over such parts on any number of cores, so that they round alike.
_NOTES_IN_A_PART = 38

Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]
Judged = tuple[Floats, Floats, NDArray[np.bool_]]
"""The features, logits and targets of a note's candidates."""


@compiled
def fusion_features(logits: Floats, learned: Floats, has_learned: Floats, common: Floats) -> Floats:
    """A row for each of one note's candidates. `common` is the feature of a code's patients."""
    features, top, best = np.zeros((len(logits), FEATURES), np.float32), -3.0, -1.0
    for row in range(len(logits)):
        top = max(top, min(logits[row], 6.0) / 4)
        if has_learned[row] > 0:
            best = max(best, min(learned[row], 3.0))
    for row in range(len(logits)):
        ranked, score = min(max(logits[row], -12.0), 6.0) / 4, min(max(learned[row], -3.0), 3.0)
        features[row, 0], features[row, 1], features[row, 2] = 1, ranked, ranked - top
        if has_learned[row] > 0:
            raised, usual = score + 1, common[row] - 2.0
            plain = 1.0, ranked, raised, min(raised, 0.0), score - best, usual, usual * raised
            for column in range(len(plain)):
                features[row, 3 + column] = plain[column]
            down, below = _between(logits[row], _RANKER_KNOTS)
            across, beyond = _between(score, _LEARNED_KNOTS)
            above = 3 + len(plain) + down * len(_LEARNED_KNOTS) + across
            for point, share in ((above, 1 - below), (above + len(_LEARNED_KNOTS), below)):
                features[row, point] = share * (1 - beyond)
                features[row, point + 1] = share * beyond
    return features


@compiled
def _between(value: float, knots: Sequence[float]) -> tuple[int, float]:
    """The knot before it, and the share that goes to the next."""
    knot = 0
    while knot < len(knots) - 2 and value >= knots[knot + 1]:
        knot += 1
    return knot, min(max((value - knots[knot]) / (knots[knot + 1] - knots[knot]), 0.0), 1.0)


def stiffness_for(patients: int) -> Doubles:
    return 1 + _DISTRUST / patients


def fit_fusion(notes: Sequence[Judged], prior: Floats, stiffness: Doubles, cores: int) -> Doubles:
    """By Newton's method, with a penalty of `stiffness` on each squared distance from `prior`."""
    with ThreadPoolExecutor(cores) as pool:
        starts = range(0, len(notes), _NOTES_IN_A_PART)
        parts = list(pool.map(_Part, [notes[n : n + _NOTES_IN_A_PART] for n in starts]))

        def at(weights: Doubles) -> tuple[float, Doubles, Sequence[Doubles]]:
            """The cost, the weights, and each part's chances of a mistake."""
            losses, mistakes = zip(*pool.map(lambda part: part.at(weights), parts), strict=True)
            penalty = stiffness @ np.square(weights - prior) / 2
            return float(sum(losses) + penalty), weights, mistakes

        cost, weights, mistakes = at(prior.astype(np.float64))
        for _ in range(_NEWTON_STEPS):
            slopes, curvatures = zip(*pool.map(_Part.derivatives, parts, mistakes), strict=True)
            step = np.linalg.solve(
                sum(curvatures, np.diag(stiffness)), sum(slopes, stiffness * (weights - prior))
            )
            for halving in range(_HALVINGS):
                if (trial := at(weights - step / 2**halving))[0] < cost:
                    cost, weights, mistakes = trial
                    break
            if abs(step).max() < _CLOSE_ENOUGH:
                break
    return weights


class _Part:
    def __init__(self, notes: Sequence[Judged]) -> None:
        features, self._logits, targets = map(np.concatenate, zip(*notes, strict=True))
        self._filled, self._signs = _filled(features), np.where(targets, -1.0, 1.0)

    def at(self, weights: Doubles) -> tuple[float, Doubles]:
        """The loss, and the chance of a mistake on each row."""
        against = self._signs * (self._logits + _products(self._filled, weights))
        odds = np.exp(-abs(against))
        loss = np.log1p(odds).sum() + np.maximum(against, 0).sum()
        return float(loss), np.maximum(against > 0, odds) / (1 + odds)

    def derivatives(self, mistakes: Doubles) -> tuple[Doubles, Doubles]:
        return _derivatives(self._filled, self._signs, mistakes)


class _Filled(NamedTuple):
    """Rows of features, with just the four corners of the grid that are not zero."""

    values: Floats
    corners: NDArray[np.uint8]
    """The columns of each row's last four values."""


@compiled_unchecked
def _filled(features: Floats) -> _Filled:
    rows, width = features.shape
    assert width == FEATURES
    values, corners = np.zeros((rows, _PLAIN + 4), np.float32), np.zeros((rows, 4), np.uint8)
    for row in range(rows):
        size = 0
        for column in range(_PLAIN):
            values[row, column] = features[row, column]
        for column in range(_PLAIN, FEATURES):
            if features[row, column] != 0 and size < 4:
                values[row, _PLAIN + size], corners[row, size] = features[row, column], column
                size += 1
    return _Filled(values, corners)


@compiled_unchecked
def _products(filled: _Filled, weights: Doubles) -> Doubles:
    values, corners = filled
    assert len(weights) == FEATURES
    products = np.empty(len(values))
    for row in range(len(values)):
        total = 0.0
        for column in range(_PLAIN):
            total += values[row, column] * weights[column]
        for corner in range(4):
            total += values[row, _PLAIN + corner] * weights[corners[row, corner]]
        products[row] = total
    return products


@compiled_unchecked
def _derivatives(filled: _Filled, signs: Doubles, mistakes: Doubles) -> tuple[Doubles, Doubles]:
    """The first and second, of the loss by the weights."""
    values, corners = filled
    assert len(signs) == len(mistakes) == len(values)
    slope, curvature, own = np.zeros(FEATURES), np.zeros((FEATURES, FEATURES)), np.zeros(_PLAIN + 4)
    for row in range(len(values)):
        error, bend = signs[row] * mistakes[row], mistakes[row] * (1 - mistakes[row])
        for place in range(_PLAIN + 4):
            own[place] = values[row, place]
        for place in range(_PLAIN + 4):
            column = np.uint8(place) if place < _PLAIN else corners[row, place - _PLAIN]
            slope[column] += error * own[place]
            weighted = bend * own[place]
            for other in range(_PLAIN):
                curvature[column, other] += weighted * own[other]
            for corner in range(4 * (place >= _PLAIN)):
                curvature[column, corners[row, corner]] += weighted * own[_PLAIN + corner]
    for column in range(_PLAIN, FEATURES):
        for other in range(_PLAIN):
            curvature[other, column] = curvature[column, other]
    return slope, curvature
