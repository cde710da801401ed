"""Rényi curves, which add up over releases, and the ε that a curve proves."""

import math

import numpy as np
from numpy.typing import NDArray

# Ledgers and bundles store one value for each order, so these are part of their formats.
# At whole orders the sampled Gaussian's curve is a finite sum, on which all accountants agree.
ORDERS = (*range(2, 33), 36, 40, 48, 56, 64, 80, 96, 128, 160, 192, 256, 384, 512)

Curve = NDArray[np.float64]


def no_cost() -> Curve:
    return np.zeros(len(ORDERS))


def epsilons_by_order(curves: Curve, delta: float) -> NDArray[np.float64]:
    """What each order proves on its own, by Balle et al. (2020), theorem 21."""
    orders = np.array(ORDERS)
    return curves + np.log1p(-1 / orders) - np.log(delta * orders) / (orders - 1)


def epsilons(curves: Curve, delta: float) -> NDArray[np.float64]:
    """One for each row."""
    bounds = epsilons_by_order(curves, delta)
    return np.where(curves.any(axis=-1), bounds.min(axis=-1).clip(0), 0.0)


def epsilon(curve: Curve, delta: float) -> float:
    return float(epsilons(curve, delta))


def rounded_up(value: float) -> float:
    """A stated ε is a promise, so it is never below the true one."""
    return math.ceil(value * 10_000) / 10_000
