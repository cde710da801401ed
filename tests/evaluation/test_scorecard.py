from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from sklearn import metrics

from fedicd.corpus.notes import Note
from fedicd.evaluation.counts import THRESHOLDS, About, ScoredNote
from fedicd.evaluation.frequency import f1_by_frequency
from fedicd.evaluation.ranking import Decision
from fedicd.evaluation.scorecard import Duplicates, Scorecard, sections
from fedicd.evaluation.scores import CodeRow
from fedicd.evaluation.validation import (
    code_thresholds,
    count_by_code,
    validation_counts,
    validation_scores,
)
from fedicd.icd.classes import Classes
from fedicd.icd.diagnoses import DIAGNOSES

CODES = np.array([f"{letter}0{n}.{m}" for letter in "ABC" for n in range(3) for m in range(3)])


def draw(seed, notes=120):
    random = np.random.default_rng(seed)
    gold = random.random((notes, len(CODES))) < np.linspace(0.12, 0, len(CODES))
    gold[np.arange(notes), random.integers(20, size=notes)] = True
    logits = random.normal(gold * 4.0 - 3, 1.3)
    scored = [
        ScoredNote.of(f"p{n}", frozenset(CODES[truth].tolist()), CODES.tolist(), row, DIAGNOSES)
        for n, (truth, row) in enumerate(zip(gold, logits, strict=True))
    ]
    return gold, 1 / (1 + np.exp(-logits)), scored


def assert_as_scikit_learn(found, gold, probabilities, chosen):
    expected = {
        "map": metrics.average_precision_score(gold, probabilities, average="samples"),
        "exact_match": metrics.accuracy_score(gold, chosen),
        "precision_at_5": np.take_along_axis(gold, np.argsort(-probabilities)[:, :5], 1).sum()
        / 5
        / len(gold),
    }
    for mean in ("micro", "macro", "weighted"):
        present = None if mean == "micro" else np.flatnonzero(gold.any(axis=0))
        three = metrics.precision_recall_fscore_support(
            gold, chosen, labels=present, average=mean, zero_division=0
        )
        expected |= {
            f"{mean}_{n}": v for n, v in zip(("precision", "recall", "f1"), three, strict=False)
        }
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=5.1e-5)
    auc = metrics.roc_auc_score(gold, probabilities, average="micro")
    assert abs(found["auc"] - auc) <= found["auc_error"] + 5e-5 < 0.004


@pytest.mark.parametrize("seed", range(3))
def test_every_score_equals_scikit_learns_at_every_level_and_in_every_group(seed):
    gold, probabilities, scored = draw(seed)
    decision = Decision(0.4, {"A00.0": 0.1, "B01.2": 0.9})
    chosen = probabilities >= [decision.by_code.get(code, 0.4) for code in CODES]
    services = np.array(["uro", "cardio", "uro"] * 40)
    notes = [
        replace(note, about=About(bytes([n]), service)).decided(decision)
        for n, (note, service) in enumerate(zip(scored, services.tolist(), strict=True))
    ]
    with mock.patch("fedicd.evaluation.scorecard._PATIENTS_AT_ONCE", 7):
        card = Scorecard.of(notes, CODES.tolist(), DIAGNOSES, "full")
    found = sections(card.parts(), card.duplicates)
    assert_as_scikit_learn(card.scores(0.4), gold, probabilities, chosen)
    for level, width in (("category", 3), ("letter", 9)):
        raised = (a.reshape(len(a), -1, width).max(axis=2) for a in (gold, probabilities, chosen))
        assert_as_scikit_learn(found["levels"][level], *raised)
    for service in ("uro", "cardio"):
        own = (array[services == service] for array in (gold, probabilities, chosen))
        assert_as_scikit_learn(found["services"][service], *own)


def test_a_label_that_was_not_scored_ranks_last_in_the_auc():
    note = ScoredNote.of(
        "p", frozenset({"A00", "A01", "Z99"}), ["A00", "A02"], np.array([1.0, -50]), DIAGNOSES
    )
    card = Scorecard.of(
        [note.decided(Decision(0.5))], ["A00", "A01", "A02", "A03"], DIAGNOSES, "category"
    )
    assert card.scores(0.5)["auc"] == metrics.roc_auc_score([1, 1, 0, 0], [0.7, 0, 1e-9, 0])


def test_ten_thousand_rows_of_670_texts_with_18_conflicts_are_652_groups():
    random = np.random.default_rng(0)
    texts = np.concatenate([np.arange(670), np.arange(18), random.zipf(1.3, 10_634 - 688) % 670])
    truth, logits = random.integers(7, size=670), random.normal(size=(670, 7))
    logits[np.arange(670), truth] += 2
    labels = truth[texts]
    labels[670:688] = (labels[670:688] + 1) % 7
    system = Classes("abcdefg")
    classes = system.roots
    spellings = ("Caso número {}", "CASO  NÚMERO {}\n", "caso nu\u0301mero\u00a0{}")
    notes = [
        replace(
            ScoredNote.of(f"p{row}", frozenset({classes[label]}), classes, logits[text], system),
            about=About.of(Note("", spellings[row % 3].format(text))),
        )
        for row, (text, label) in enumerate(zip(texts, labels, strict=True))
    ]
    training = {About.of(Note("", f"caso número {text}")).text for text in (1, 2, 9999)}
    card = Scorecard.of(notes, classes, system, "full", training)
    assert card.duplicates == Duplicates(10_634, 670, 18, np.isin(texts, (1, 2)).sum(), 2)
    per_text, guesses = sections(card.parts(), None)["per_text"], logits.argmax(axis=1)
    assert per_text["notes"] == 652
    for found, expected in (
        (per_text, (truth[18:], guesses[18:])),
        (card.scores(0.5), (labels, guesses[texts])),
    ):
        assert found["macro_f1"] == pytest.approx(
            metrics.f1_score(*expected, average="macro"), abs=5e-5
        )
        assert found["exact_match"] == pytest.approx(metrics.accuracy_score(*expected), abs=5e-5)


@pytest.mark.parametrize("mean", ["macro", "weighted"])
def test_the_selection_metric_chooses_the_threshold_from_pooled_counts(mean):
    gold, probabilities, scored = draw(0)
    terms = CODES.tolist(), f"{mean}_f1"
    totals = validation_counts(scored[:30], *terms) + validation_counts(scored[30:], *terms)
    present = np.flatnonzero(gold.any(axis=0))
    f1 = {
        t: metrics.f1_score(gold, probabilities >= t, labels=present, average=mean)
        for t in THRESHOLDS
    }
    found = validation_scores(totals, *terms)
    assert (
        found[f"{mean}_f1"]
        == pytest.approx(max(f1.values()))
        == pytest.approx(f1[found["threshold"]])
    )


def test_only_a_code_with_enough_patients_gets_a_threshold_and_then_its_best():
    gold, probabilities, scored = draw(1)
    own = code_thresholds(count_by_code(scored, CODES.tolist()), CODES.tolist(), 0.99, floor=12)
    assert [entry.code for entry in own] == CODES[gold.sum(axis=0) >= 12].tolist() != CODES.tolist()
    column = CODES.tolist().index(own[0].code)
    f1 = {
        t: metrics.f1_score(gold[:, column], probabilities[:, column] >= t) for t in THRESHOLDS[4:]
    }
    assert f1[own[0].threshold] == max(f1.values())


def test_codes_are_banded_by_their_counts():
    rows = [
        CodeRow("A", 1, 0, 0, 1),
        CodeRow("B", 4, 3, 0, 1),
        CodeRow("C", 0, 0, 1, 0),
        CodeRow("D", 0, 0, 9, 0),
    ]
    assert f1_by_frequency(rows, {"B": 5, "C": 19, "D": 20}) == {"0": 0, "5 to 19": 0.75}
