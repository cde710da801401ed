"""What a noised release costs, and the least noise that keeps a job within its ε."""

import functools
from dataclasses import dataclass, replace

import numpy as np
from opacus.accountants.analysis.rdp import compute_rdp

from fedicd.privacy.renyi import ORDERS, Curve, epsilon

_NOISE_RANGE = (1e-2, 1e6)
_HALVINGS = 26
# Charges are added up one by one, and their rounding must not carry the sum past the target.
_HEADROOM = 1 - 1e-6


# A job plans again after each fault, and most of that search repeats the one before.
@functools.lru_cache(maxsize=4096)
def _one_step(sample_rate: float, noise: float) -> Curve:
    curve = compute_rdp(q=sample_rate, noise_multiplier=noise, steps=1, orders=list(ORDERS))
    return np.maximum(curve, 0.0)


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
        return self.steps * _one_step(self.sample_rate, self.noise)

    @property
    def whole_curve(self) -> Curve:
        return self.releases * self.curve


def calibrate(
    mechanism: Mechanism, target: float, delta: float, already: Curve, stages_left: float = 1
) -> Mechanism | None:
    """With `already` spent, and as much again kept for each later stage. None if it cannot be."""

    def fits(noise: float) -> bool:
        cost = stages_left * replace(mechanism, noise=noise).whole_curve
        return epsilon(already + cost, delta) <= target * _HEADROOM

    low, high = _NOISE_RANGE
    if not fits(high):
        return None
    for _ in range(_HALVINGS):
        middle = (low * high) ** 0.5
        low, high = (low, middle) if fits(middle) else (middle, high)
    return replace(mechanism, noise=high)
