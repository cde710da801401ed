import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedicd.evaluation import private
from fedicd.evaluation.counts import UNIT, ScoredNote, count_grid
from fedicd.evaluation.scores import overall_scores
from fedicd.icd.diagnoses import DIAGNOSES

CODES = [f"A{number:02}" for number in range(12)]
NOTES = st.tuples(
    st.frozensets(st.sampled_from([*CODES, "Z99"])),
    st.lists(st.floats(width=32, allow_nan=False), min_size=12, max_size=12),
)


def scored(subject, gold, logits):
    return ScoredNote.of(subject, frozenset(gold), CODES, np.array(logits, np.float32), DIAGNOSES)


@given(
    st.lists(NOTES, min_size=1, max_size=50), st.sampled_from([private.COARSE_THRESHOLDS, [0.37]])
)
def test_a_patient_moves_the_sums_by_at_most_one(notes, thresholds):
    others = [scored("other", {"A01"}, range(12))]
    own = [scored("patient", *note) for note in notes]
    moved = private.coding_sums(others + own, thresholds) - private.coding_sums(others, thresholds)
    assert np.linalg.norm(moved / UNIT) <= 1


@given(st.floats())
def test_a_patient_moves_the_token_loss_by_at_most_one(loss):
    assert abs(private.token_loss_sums([loss])[0]) <= UNIT


def calibrated_notes(patients):
    random, notes = np.random.RandomState(0), []
    for patient in range(patients):
        logits = random.normal(-1.5, 2, 12)
        gold = {c for c, x in zip(CODES, logits, strict=True) if random.logistic() < x}
        notes.append(scored(str(patient), gold if patient % 20 else (), logits))
    return notes


def test_knowing_the_noise_halves_what_it_costs_the_threshold():
    notes, random = calibrated_notes(50), np.random.RandomState(0)
    sums, grid = private.coding_sums(notes, private.COARSE_THRESHOLDS), count_grid(notes, CODES)

    def mean_f1(known_noise):
        noisy = (sums + (3 * UNIT * random.randn(len(sums))).astype(int) for _ in range(500))
        chosen = (
            private.coding_scores(n, private.COARSE_THRESHOLDS, 50, known_noise) for n in noisy
        )
        return np.mean([overall_scores(grid, each["threshold"])["micro_f1"] for each in chosen])

    best = max(overall_scores(grid, t)["micro_f1"] for t in private.COARSE_THRESHOLDS)
    assert best - mean_f1(3) < (best - mean_f1(0)) / 2


def test_without_noise_the_estimates_are_near_the_exact_scores():
    notes = calibrated_notes(400)
    sums = private.coding_sums(notes, private.COARSE_THRESHOLDS)
    estimate = private.coding_scores(sums, private.COARSE_THRESHOLDS, 400, 0)
    exact = overall_scores(count_grid(notes, CODES), estimate["threshold"])
    assert estimate == pytest.approx({name: exact[name] for name in estimate}, abs=0.04)
    assert estimate["map"] == pytest.approx(exact["map"], abs=1e-4)
    assert private.token_loss(private.token_loss_sums([2, 3, 7]), 3) == pytest.approx(4)


@given(st.lists(st.integers(-(2**50), 2**50), min_size=22, max_size=22))
def test_any_noise_leaves_scores_in_their_range(sums):
    scores = private.coding_scores(np.array(sums), private.COARSE_THRESHOLDS, 5, 1)
    assert all(0 <= score <= 1 for score in scores.values())
