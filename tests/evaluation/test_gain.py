import numpy as np
import pytest

from fedicd.evaluation.gain import paired_gain
from fedicd.study.summary import headline


def counts(patients, right_share, seed):
    right = np.random.RandomState(seed).binomial(4, right_share, patients)
    return np.column_stack([right, 2 * (4 - right)])


@pytest.mark.parametrize(
    ("patients", "own", "verdict"),
    [(300, 0.7, "gains"), (300, 0.5, "loses"), (15, 0.95, "too few notes to tell")],
)
def test_the_verdict_needs_enough_patients_and_a_clear_difference(patients, own, verdict):
    gain = paired_gain(counts(patients, own, 1), counts(patients, 0.6, 2), patients)
    assert gain.verdict == verdict
    assert gain.low < gain.own - gain.alone < gain.high


def test_two_equally_good_models_seldom_get_a_verdict():
    gains = [paired_gain(counts(60, 0.6, n), counts(60, 0.6, 100 + n), 60) for n in range(20)]
    assert sum(gain.verdict != "too few notes to tell" for gain in gains) <= 3


def test_the_interval_is_of_the_same_patients_under_both_models():
    alone = counts(200, 0.5, 0)
    own = alone + np.array([1, -2]) * ((np.arange(200) < 12) & (alone[:, 1] > 0))[:, None]
    assert paired_gain(own, alone, 200).verdict == "gains"


@pytest.mark.parametrize(
    ("verdicts", "expected"),
    [
        (["gains"] * 3, "Every hospital gains."),
        (["gains", "gains", "loses"], "Hospital c loses by joining. Hospitals a and b gain."),
        (["too few notes to tell"] * 3, "There are too few notes to tell for any hospital."),
    ],
)
def test_the_headline_names_whoever_loses_first(verdicts, expected):
    assert headline({s: {"verdict": v} for s, v in zip("abc", verdicts, strict=True)}) == expected
