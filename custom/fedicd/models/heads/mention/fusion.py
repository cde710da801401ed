"""How far to trust the learned channel against the ranker: a logistic regression on both scores.

It corrects the ranker's logit, and starts as no correction. With few notes it stays near that.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

# The two scores do not add up in any simple way, so each point of this grid has a correction.
_RANKER_KNOTS, _LEARNED_KNOTS = (-7, -4, -2, 0, 3), (-1.4, -1, -0.6, 0, 1)
# For each feature, how much harder it is held at its start when one patient fits the fusion. The
# ranker's three would learn little but a few patients' quirks, and so would the grid. The seven
# plain features of the learned score can do most of the work.
_DISTRUST = np.repeat([1500, 0, 300], [3, 7, len(_RANKER_KNOTS) * len(_LEARNED_KNOTS)])
FEATURES = len(_DISTRUST)

_NEWTON_STEPS, _HALVINGS, _CLOSE_ENOUGH = 8, 10, 0.02

Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]


def fusion_features(logits: Floats, learned: Floats, has_learned: Floats, common: Floats) -> Floats:
    """A row for each of one note's candidates. `common` is the feature of a code's patients."""
    ranked, learned = logits.clip(-12, 6) / 4, learned.clip(-3, 3)
    raised, common = learned + 1, common - 2
    best = learned.max(initial=-1, where=has_learned > 0)
    by_ranker, by_learned = _nearness(logits, _RANKER_KNOTS), _nearness(learned, _LEARNED_KNOTS)
    of_learned = [
        np.ones_like(raised),
        ranked,
        raised,
        raised.clip(max=0),
        learned - best,
        common,
        common * raised,
        (by_ranker[:, :, None] * by_learned[:, None]).reshape(len(logits), -1),
    ]
    of_all = [np.ones_like(ranked), ranked, ranked - ranked.max()]
    return np.column_stack([*of_all, np.column_stack(of_learned) * has_learned[:, None]])


def _nearness(values: Floats, knots: Sequence[float]) -> Doubles:
    """Each value, shared between the two knots around it."""
    return np.column_stack([np.interp(values, knots, row) for row in np.eye(len(knots))])


def stiffness_for(patients: int) -> Doubles:
    return 1 + _DISTRUST / patients


def fit_fusion(
    features: Floats, logits: Floats, targets: NDArray[np.bool_], prior: Floats, stiffness: Doubles
) -> Doubles:
    """By Newton's method, with a penalty of `stiffness` on each squared distance from `prior`."""
    # Here, since coding a note need not wait for it to load.
    from scipy.special import expit

    inputs, signs = features.astype(np.float64), np.where(targets, -1.0, 1.0)

    def cost(weights: Doubles) -> float:
        loss = np.logaddexp(0, signs * (logits + inputs @ weights)).sum()
        return float(loss + stiffness @ np.square(weights - prior) / 2)

    weights = prior.astype(np.float64)
    for _ in range(_NEWTON_STEPS):
        chances = expit(logits + inputs @ weights)
        slope = inputs.T @ (chances - targets) + stiffness * (weights - prior)
        curvature = (inputs.T * (chances * (1 - chances))) @ inputs + np.diag(stiffness)
        step, before = np.linalg.solve(curvature, slope), cost(weights)
        trials = (weights - step / 2**halving for halving in range(_HALVINGS))
        weights = next((trial for trial in trials if cost(trial) < before), weights)
        if abs(step).max() < _CLOSE_ENOUGH:
            break
    return weights
