import pytest
from leakage.differencing import MINIMUM, measure

from tests.scenes import small_catalogue

pytestmark = pytest.mark.slow


def figures(*, protected):
    with small_catalogue():
        return measure(protected=protected, patients=(45, 20, 20), third_run=False)


def test_without_holding_back_two_runs_give_a_patients_codes_and_stems():
    found = figures(protected=False)
    assert (found.fewest_apart, found.isolating_pairs) == (1, 1)
    assert found.codes.shown == found.codes.hers_shown > 0
    assert found.stems.shown == found.stems.hers_shown > found.stems.hers / 2


def test_with_it_no_pair_of_runs_isolates_a_patient():
    found = figures(protected=True)
    assert (found.fewest_apart, found.isolating_pairs) == (MINIMUM, 0)
    assert found.stems.hers_shown < found.stems.shown / 2
