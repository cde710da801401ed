import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedicd.evaluation import private
from fedicd.evaluation.counts import (
    FALSE,
    THRESHOLDS,
    TRUE,
    UNIT,
    ScoredNote,
    count_codes,
    count_grid,
)
from fedicd.evaluation.scores import collapse_warning, overall_scores
from fedicd.icd.diagnoses import DIAGNOSES

CODES = ["E10", "E11", "E11.6", "E11.65", "E11.9", "S72", "S72.001A", "I10"]
NOTES = st.builds(
    lambda gold, logits: ScoredNote.of("p", gold, CODES, np.array(logits), DIAGNOSES),
    st.frozensets(st.sampled_from(CODES), min_size=1),
    st.lists(st.integers(-10, 10).map(lambda n: n / 2), min_size=8, max_size=8),
)


def most_specific(note, threshold):
    scores = zip(note.ranking.codes, note.ranking.probabilities, strict=True)
    above = {code for code, score in scores if score >= threshold}
    return {code for code in above if not any(other.startswith(code) for other in above - {code})}


@given(NOTES)
def test_every_count_takes_a_code_and_never_its_ancestor(note):
    grid = count_grid([note], CODES).true_and_false
    for column in (0, 20, 49, 70, 98):
        expected = most_specific(note, THRESHOLDS[column])
        counted = count_codes([note], THRESHOLDS[column])
        assert {code for code, kind in counted if kind in (TRUE, FALSE)} == expected
        assert grid[:, column].tolist() == [len(expected & note.gold), len(expected - note.gold)]


@given(st.lists(NOTES, min_size=1, max_size=4), st.sampled_from([private.COARSE_THRESHOLDS, [0.5]]))
def test_private_scores_follow_the_hierarchy_within_a_patients_bound(notes, thresholds):
    sums = private.coding_sums(notes, thresholds)
    assert np.linalg.norm(sums / UNIT) <= 1
    estimate = private.coding_scores(sums, thresholds, 1, 0)
    exact = overall_scores(count_grid(notes, CODES), estimate["threshold"])
    assert estimate["micro_f1"] == pytest.approx(exact["micro_f1"], abs=1e-4)


def test_a_model_that_suggests_all_that_the_hierarchy_allows_is_flagged():
    note = ScoredNote.of("p", frozenset({"I10"}), CODES, np.full(len(CODES), 9.0), DIAGNOSES)
    assert "nearly every" in collapse_warning(overall_scores(count_grid([note], CODES), 0.5))
