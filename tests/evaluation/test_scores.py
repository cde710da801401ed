from collections import Counter

import numpy as np
import pytest
from sklearn import metrics

from fedicd.evaluation.counts import THRESHOLDS, GridCounts, ScoredNote, count_codes, count_grid
from fedicd.evaluation.scores import best_threshold, code_rows, collapse_warning, final_scores
from fedicd.icd.diagnoses import DIAGNOSES

CODES = [f"A{number:02}" for number in range(30)]


def pooled_scores(sites, threshold=None):
    grid = GridCounts(sum(count_grid(notes, CODES).vector for notes in sites))
    threshold = threshold or best_threshold(grid)
    rows = code_rows(sum((count_codes(notes, threshold) for notes in sites), Counter()))
    return final_scores(grid, rows, threshold)


@pytest.mark.parametrize("seed", range(4))
def test_pooled_scores_equal_scikit_learns_on_the_concatenated_notes(seed):
    random = np.random.default_rng(seed)
    gold = random.random((90, len(CODES))) < np.linspace(0.3, 0, len(CODES))
    gold[:, 0] |= ~gold.any(axis=1)
    logits = random.normal(gold * 2.0 - 2, 1.5)
    probabilities = 1 / (1 + np.exp(-logits))
    notes = [
        ScoredNote.of(f"p{n}", frozenset(np.array(CODES)[truth].tolist()), CODES, row, DIAGNOSES)
        for n, (truth, row) in enumerate(zip(gold, logits, strict=True))
    ]
    scores = pooled_scores([notes[:7], notes[7:60], notes[60:]])

    best = max(metrics.f1_score(gold, probabilities >= t, average="micro") for t in THRESHOLDS[:70])
    assert scores["micro_f1"] == pytest.approx(best)
    for average in ("micro", "macro", "weighted"):
        present = None if average == "micro" else np.flatnonzero(gold.any(axis=0))
        expected = metrics.precision_recall_fscore_support(
            gold,
            probabilities >= scores["threshold"],
            labels=present,
            average=average,
            zero_division=0,
        )
        found = [scores[f"{average}_{name}"] for name in ("precision", "recall", "f1")]
        assert found == pytest.approx(expected[:3])
    assert scores["map"] == pytest.approx(
        metrics.average_precision_score(gold, logits, average="samples")
    )
    assert scores["loss"] == pytest.approx(metrics.log_loss(gold.ravel(), probabilities.ravel()))
    top = np.take_along_axis(gold, np.argsort(-logits)[:, :5], axis=1)
    assert scores["precision_at_5"] == pytest.approx(top.mean())


def test_gold_codes_outside_the_label_set_count_against_the_model():
    note = ScoredNote.of(
        "p", frozenset({"A00", "Z99"}), ["A00", "A01"], np.array([3.0, -3.0]), DIAGNOSES
    )
    scores = pooled_scores([[note]], 0.5)
    assert [scores[name] for name in ("micro_recall", "macro_f1", "map", "outside_label_set")] == [
        0.5
    ] * 4


@pytest.mark.parametrize(("logit", "warning"), [(-1e30, "no correct code"), (1e30, "nearly every")])
def test_a_model_that_suggests_nothing_or_everything_is_flagged(logit, warning):
    note = ScoredNote.of("p", frozenset({"A00"}), CODES, np.full(len(CODES), logit), DIAGNOSES)
    assert warning in collapse_warning(pooled_scores([[note]], 0.5))
