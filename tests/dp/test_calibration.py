import pytest

from fedicd.dp.calibration import Mechanism, calibrate
from fedicd.dp.renyi import epsilon, no_cost
from tests.accounting import independent_epsilon


@pytest.mark.parametrize("target", [0.05, 1, 8, 40, 1000])
@pytest.mark.parametrize(("rate", "steps", "rounds"), [(1e-4, 5000, 3), (0.1, 20, 40), (1, 1, 1)])
def test_the_noise_spends_the_target_by_an_independent_accountant(target, rate, steps, rounds):
    found = calibrate(Mechanism(rate, steps, rounds), target, 1e-6, no_cost())
    own = epsilon(found.whole_curve, 1e-6)
    assert 0.99 * target < own <= target
    assert own == pytest.approx(independent_epsilon([found] * rounds), rel=1e-4)


def test_two_stages_share_one_target():
    first = calibrate(Mechanism(0.01, 100, 2), 12, 1e-6, no_cost(), stages_left=2)
    assert 11.99 < independent_epsilon([first] * 4) <= 12
    second = calibrate(Mechanism(0.3, 7, 3), 12, 1e-6, first.whole_curve)
    assert 11.99 < independent_epsilon([first] * 2 + [second] * 3) <= 12
    assert calibrate(second, 11, 1e-6, first.whole_curve + second.whole_curve) is None
