"""The learned weights of the mention head."""

import random

import numpy as np
import pytest
from scipy.special import expit

from fedicd import Coder
from fedicd.lanes import LANES
from fedicd.models.bundle import read_bundle_files
from fedicd.models.heads.mention import fusion
from fedicd.models.heads.mention.descent import Descent, Lesson, _hinge
from fedicd.models.heads.mention.pair_weights import Pairs
from fedicd.models.heads.mention.phrases import IN_NOTE, PhraseTable, find_phrases, suffix
from fedicd.site.shared_model import SharedModel
from tests.scenes import READERS, write_rows

pytestmark = pytest.mark.slow

SIGNS = ["tos", "fiebre", "disnea", "dolor", "astenia", "cefalea"]
AGAINST = "asma"


def rows(site, count=150):
    """No word tells the code. Most of the signs together do, unless one word speaks against it."""
    dice = random.Random(site)
    for number in range(count):
        words = [word for word in [*SIGNS, AGAINST] if dice.random() < 0.5]
        has_it = len(set(words) & set(SIGNS)) - 2 * (AGAINST in words) >= 3
        text, codes = ". ".join(["Acude", *words]), ["I10", *["G43.909"] * has_it]
        yield {"id": number, "patient": number, "text": text, "codes": codes}


def pair(model, word, code):
    key = find_phrases(READERS.read(f"de la {word}")).keys[0]
    key |= suffix(model.labels.supported.index(code), IN_NOTE)
    (place,) = np.flatnonzero(model.matcher.pairs.keys == key)
    return place


def test_weak_signs_add_up_and_a_word_can_speak_against_a_code(scene, tmp_path):
    federation = scene(notes={s: write_rows(tmp_path / f"{s}.jsonl", rows(s)) for s in "abc"})
    federation.run(rounds=4, local_epochs=4)
    coder, unseen = Coder.load(federation.result), list(rows("d"))
    found = coder.predict([row["text"] for row in unseen], top=0)
    right = [{s.code for s in own} == set(r["codes"]) for r, own in zip(unseen, found, strict=True)]
    assert np.mean(right) > 0.9
    weights = coder._model._weights["learned.pairs.weights"]
    signs = [weights[pair(coder._model, word, "G43.909")] for word in SIGNS]
    assert weights[pair(coder._model, AGAINST, "G43.909")] < 0 < min(signs)

    # A rare code before it in the order moves every row.
    files = read_bundle_files(federation.result / "model")
    more = [row | {"codes": [*row["codes"], "A00.0"]} for row in rows("a")]
    later = scene(notes={s: write_rows(tmp_path / f"{s}2.jsonl", more) for s in "abc"})
    later.run(init_from="coder", model_files=files, local_steps=1)
    continued = Coder.load(later.result)._model
    kept = continued._weights["learned.pairs.weights"][pair(continued, AGAINST, "G43.909")]
    assert kept == pytest.approx(weights[pair(coder._model, AGAINST, "G43.909")], abs=0.5)


def test_a_code_under_a_sites_floor_raises_no_weight_there(scene, tmp_path, monkeypatch):
    def with_code(site, patients):
        marked = [
            {"id": f"m{n}", "patient": f"m{n}", "text": "Acude. tos", "codes": ["A00.0"]}
            | {"split": "train"}
            for n in range(patients)
        ]
        return write_rows(tmp_path / f"{site}.jsonl", [*rows(site, 40), *marked])

    federation = scene(
        notes={"a": with_code("a", 9), "b": with_code("b", 4), "c": with_code("c", 0)}
    )
    updates, train = [], SharedModel.train
    monkeypatch.setattr(SharedModel, "train", lambda *a: updates.append(train(*a)) or updates[-1])
    federation.run()
    model = Coder.load(federation.result)._model
    of_code = model.matcher.pairs.codes == model.labels.supported.index("A00.0")
    assert [(u["learned.pairs.weights"][of_code] > 0).any() for u in updates] == [
        True,
        False,
        False,
    ]


def test_a_note_scores_the_same_whether_or_not_its_rare_phrases_were_counted():
    keys, repeats = find_phrases(READERS.read("tos y una rareza")).distinct_short()
    usual = keys[0]

    def score(counts):
        counts = dict(sorted((counts | {usual | suffix(0, IN_NOTE): 20}).items()))
        table = PhraseTable(np.array([*counts], np.uint64), np.array([*counts.values()]))
        pairs = Pairs(table)
        return pairs.scores(pairs.bag(keys, repeats), np.float32([3]), np.float32([-1]))

    assert score(dict.fromkeys(keys, 1) | {usual: 30}) == score({usual: 30}) > 0


def test_a_batch_scores_and_moves_weights_as_its_notes_would_one_by_one():
    dice, codes = np.random.RandomState(0), range(5)
    notes = [find_phrases(READERS.read(row["text"])).distinct_short() for row in rows("a", 7)]
    phrases = {key for keys, _ in notes for key in keys}
    keys = sorted([*phrases, *(key | suffix(n, IN_NOTE) for key in phrases for n in codes[::2])])
    pairs = Pairs(PhraseTable(np.array(keys, np.uint64), dice.randint(5, 50, len(keys))))
    weights, bias = (dice.randn(len(own)).astype(np.float32) for own in (pairs.keys, codes))
    bags = [pairs.bag(*note) for note in notes]
    scores = np.array([pairs.scores(bag, weights, bias) for bag in bags])
    signs = np.where(dice.rand(*scores.shape) < 0.5, 1, -1)
    may_move, may_rise = np.arange(len(phrases)) % 3 > 0, np.arange(len(codes)) != 2
    errors = 0.1 * signs * (1 - signs * scores).clip(0, 2)
    dense = np.zeros((len(bags), len(phrases)))
    for row, bag in zip(dense, bags, strict=True):
        row[bag.phrases] = bag.values * may_move[bag.phrases]
    expected = weights + (dense.T @ (errors * (may_rise | (signs < 0))))[:, ::2].ravel()
    expected_bias = bias + 0.02 * errors.sum(axis=0)

    lessons = [Lesson(bag, np.flatnonzero(own > 0)) for bag, own in zip(bags, signs, strict=True)]
    descent = Descent(pairs, lessons, may_move, may_rise)
    assert list(descent.steps(np.arange(7), 0.1, weights, bias)) == [0]
    np.testing.assert_allclose(weights, expected, atol=1e-5)
    np.testing.assert_allclose(bias, expected_bias, atol=1e-5)

    order, together = dice.randint(7, size=9 * LANES + 3), (weights.copy(), bias.copy())
    assert len(list(descent.steps(order, 0.1, *together))) > 1
    for start in range(0, len(order), LANES):
        list(descent.steps(order[start : start + LANES], 0.1, weights, bias))
    assert all(map(np.array_equal, together, (weights, bias)))


def test_the_fusion_is_the_best_fit_to_all_notes_and_the_same_on_any_cores():
    dice, notes = np.random.RandomState(0), []
    for _ in range(100):
        logits, learned, common = dice.randn(3, 20).astype(np.float32)
        features = fusion.fusion_features(logits, learned, np.ones(20, np.float32), common)
        notes.append((features, logits, dice.rand(20) < expit(2 * learned)))
    prior, stiffness = np.zeros(fusion.FEATURES, np.float32), fusion.stiffness_for(100)
    fitted, on_three = (fusion.fit_fusion(notes, prior, stiffness, cores) for cores in (1, 3))
    assert np.array_equal(fitted, on_three)
    features, logits, targets = map(np.concatenate, zip(*notes, strict=True))
    slope = features.T @ (expit(logits + features @ fitted) - targets) + stiffness * fitted
    assert abs(slope).max() < 0.05


def test_a_sum_that_is_no_number_moves_no_weight():
    scores, bias = np.full((1, LANES), np.nan, np.float32), np.zeros(1, np.float32)
    _hinge(scores, np.zeros(scores.shape, bool), 3, 0.5, np.ones(1, bool), bias)
    assert not scores.any()
    assert not bias.any()


def test_only_a_small_site_trains_its_ranker_on_the_patients_who_fit_the_fusion(
    scene, tmp_path, monkeypatch
):
    monkeypatch.setattr("fedicd.models.heads.mention.lessons._FEWEST_SPARED", 6)
    sizes = {"a": 100, "b": 50, "c": 50}
    federation = scene(
        notes={s: write_rows(tmp_path / f"{s}.jsonl", rows(s, n)) for s, n in sizes.items()}
    )
    federation.run(rounds=1, local_epochs=1)
    for site, spared in [("a", True), ("b", False)]:
        lessons = federation.members[site]._stage.state.coding._codes.lessons
        trained, held = ({n.subject for n in own} for own in (lessons.notes, lessons.held_notes))
        assert held
        assert trained & held == (set() if spared else held)
