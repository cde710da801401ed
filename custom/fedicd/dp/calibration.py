"""What a noised release costs, and the least noise that keeps a job within its ε."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fedicd.dp.renyi import ORDERS, Curve, epsilon, epsilons_by_order

_NOISE_RANGE = (1e-2, 1e6)
_HALVINGS = 26
# Charges are added up one by one, and their rounding must not carry the sum past the target.
_HEADROOM = 1 - 1e-6


# A job plans again after each fault, and most of that search repeats the one before.
@functools.lru_cache(maxsize=1 << 16)
def _one_step(sample_rate: float, noise: float, order: int) -> float:
    # Importing Opacus takes over a second, which a job without noise should not pay.
    from opacus.accountants.analysis.rdp import compute_rdp

    # Opacus takes seconds to import, and a job without differential privacy never needs it.

    return max(
        float(compute_rdp(q=sample_rate, noise_multiplier=noise, steps=1, orders=[order])[0]), 0.0
    )


@dataclass(frozen=True)
class Mechanism:
    """Sums over a Poisson sample of patients, each bounded by 1, with Gaussian noise added."""

    sample_rate: float
    steps: int
    """The sums behind one release."""
    releases: int
    noise: float = 1.0

    @functools.cached_property
    def curve(self) -> Curve:
        """Of one release."""
        return self.steps * np.array([_one_step(self.sample_rate, self.noise, o) for o in ORDERS])

    @property
    def whole_curve(self) -> Curve:
        return self.releases * self.curve


def calibrate(
    mechanism: Mechanism, target: float, delta: float, already: Curve, stages_left: float = 1
) -> Mechanism | None:
    """With `already` spent, and as much again kept for each later stage. None if it cannot be."""
    limit = target * _HEADROOM

    def proving(noise: float, places: Sequence[int]) -> list[int]:
        """The places, among these, of the orders that prove the target."""
        cost = np.full(len(ORDERS), np.inf)
        for place in places:
            release = mechanism.steps * _one_step(mechanism.sample_rate, noise, ORDERS[place])
            cost[place] = stages_left * (mechanism.releases * release)
        return np.flatnonzero(epsilons_by_order(already + cost, delta) <= limit).tolist()

    low, high = _NOISE_RANGE
    least = stages_left * replace(mechanism, noise=high).whole_curve
    if not epsilon(already + least, delta) <= limit:
        return None
    places = list(range(len(ORDERS)))
    for _ in range(_HALVINGS):
        middle = (low * high) ** 0.5
        # An order that fails at some noise fails at any less, so few stay in the search.
        if still := proving(middle, places):
            high, places = middle, still
        else:
            low = middle
    return replace(mechanism, noise=high)
