"""Whole jobs with an honest server."""

import itertools
from collections import Counter
from unittest import mock

import numpy as np
import pytest
from sklearn.metrics import f1_score
from sklearn.preprocessing import MultiLabelBinarizer

from fedicd import Coder
from fedicd.icd.diagnoses import DIAGNOSES
from fedicd.models.bundle import Bundle, read_bundle_files
from fedicd.models.heads.mention.phrases import CODE_MASK, RELATIONS, find_phrases
from fedicd.models.training.weights import Weights
from fedicd.protocol.replies import FinalScores, LabelList
from fedicd.protocol.tasks import Contribute
from fedicd.server.aggregator import SiteRefusal
from fedicd.settings import SplitShares
from tests.scenes import (
    MARKER,
    READERS,
    averages,
    files_with_marker,
    read_rows,
    titles_of,
    write_rows,
)

pytestmark = pytest.mark.slow


def bundle_of(finished):
    return Bundle.from_files(read_bundle_files(finished.result / "model"), "")


def patients_by_code(notes, level="full"):
    return Counter(
        c
        for c, _ in {(c, n.subject) for n in notes for c in DIAGNOSES.all_at_level(n.codes, level)}
    )


def test_test_scores_equal_scikit_learns_on_the_concatenated_notes(trained):
    notes = trained.split("test")
    coder = Coder.load(trained.result)
    suggested = [[s.code for s in row] for row in coder.predict([n.text for n in notes], top=0)]
    binariser = MultiLabelBinarizer().fit([*suggested, *(note.codes for note in notes)])
    gold, chosen = binariser.transform([n.codes for n in notes]), binariser.transform(suggested)
    scores = trained.metrics["test"]
    for average in ("micro", "macro", "weighted"):
        present = None if average == "micro" else np.flatnonzero(gold.any(axis=0))
        expected = f1_score(gold, chosen, labels=present, average=average)
        assert scores[f"{average}_f1"] == pytest.approx(expected, abs=5e-5)
    assert scores["micro_f1"] > 0.7
    offline = coder.evaluate(notes)
    assert offline.pop("duplicates").items() <= trained.metrics["duplicates"].items()
    by_view = {view: trained.metrics[view] for view in ("per_text", "levels", "sheet")}
    assert offline == {"notes": len(notes), **scores, **by_view}


def test_the_best_round_and_its_threshold_are_kept(scene):
    federation = scene()
    movement = Weights.movement

    calls = itertools.count()

    def spoil_the_last_round(weights):
        update = movement(weights)
        return {name: t * 0 - 9 for name, t in update.items()} if next(calls) >= 6 else update

    with mock.patch.object(Weights, "movement", spoil_the_last_round):
        metrics = federation.run(rounds=3, local_epochs=3)
    assert metrics["best_round"] == 2
    kept = Coder.load(federation.result).evaluate(federation.split("validation"))
    assert metrics["rounds"][1]["validation"].items() <= kept.items()
    assert len(federation.replies(FinalScores)) == 3


@pytest.mark.usefixtures("quick_head")
def test_a_round_is_the_average_of_local_updates_weighted_by_notes(scene):
    federation, updates = scene(), []
    movement = Weights.movement

    def record(weights):
        update = movement(weights)
        updates.append(np.concatenate([update[name].ravel() for name in sorted(update)]))
        return update

    with mock.patch.object(Weights, "movement", record):
        federation.run()
    sizes = [len(federation.split("train", site)) for site in "abc"]
    assert len(set(sizes)) == 3
    expected = np.average(updates, axis=0, weights=sizes)
    assert np.abs(averages(federation)[0] - expected).max() < 1e-7 < np.abs(expected).max()


@pytest.mark.parametrize("level", ["letter", "category", "full"])
@pytest.mark.parametrize("head", ["linear", "mention"])
def test_each_head_learns_at_each_level(scene, notes, head, level):
    federation = scene()
    encoder = "tiny" if head == "linear" else "none"
    metrics = federation.run(
        head=head,
        encoder=encoder,
        labels={"level": level},
        titles=titles_of(notes),
        rounds=2,
        local_epochs=6,
    )
    first, last = (entry["validation"] for entry in metrics["rounds"])
    assert last["loss"] < first["loss"]
    assert metrics["test"]["micro_f1"] > (0.6 if head == "mention" else 0.15)
    expected = {
        c: n for c, n in patients_by_code(federation.split("train"), level).items() if n >= 5
    }
    assert bundle_of(federation).labels.patients == expected
    (suggestions,) = Coder.load(federation.result).predict(["Presenta fiebre."])
    assert all({s.code} == DIAGNOSES.all_at_level([s.code], level) for s in suggestions)


def agreed_labels(federation, **settings):
    def stop_once_agreed(site, task):
        if federation.replies(LabelList) and isinstance(task, Contribute):
            raise InterruptedError
        return task

    federation.tamper = stop_once_agreed
    with pytest.raises(InterruptedError):
        federation.run(**settings)
    return federation.replies(LabelList)[0].labels


@pytest.mark.usefixtures("quick_head")
def test_the_walk_finds_codes_of_every_length_and_their_parents(tmp_path, scene):
    codes = ["QA0", "S72", "S72.0", "S72.001", "S72.001A", "T36.0X1A"]
    rows = [{"id": n, "patient": n, "text": "x", "codes": [*codes, f"B20.{n}"]} for n in range(30)]
    notes = {site: write_rows(tmp_path / site, rows) for site in "abc"}
    assert agreed_labels(scene(notes=notes)).codes == codes


@pytest.mark.usefixtures("quick_head")
def test_min_share_and_at_every_site_narrow_the_label_set(scene):
    federation = scene()
    train = federation.split("train")
    common = {
        c
        for c, n in Counter(c for note in train for c in note.codes).items()
        if n >= 0.1 * len(train)
    }
    assert agreed_labels(federation, labels={"min_share": 0.1}).codes == sorted(common)

    hospitals = {note.id.split("-")[1] for note in train}
    everywhere = set.intersection(
        *({c for n in train if h in n.id for c in n.codes} for h in hospitals)
    )
    supported = {code for code, count in patients_by_code(train).items() if count >= 5}
    assert supported - everywhere
    assert agreed_labels(scene(), labels={"at_every_site": True}).codes == sorted(
        everywhere & supported
    )


@pytest.fixture
def with_rare_patients(tmp_path, notes):
    """Four patients, with many notes each, share a code and a surname."""
    rare = [
        {
            "id": f"r{p}-{n}",
            "patient": f"r{p}",
            "text": "Cólera de Zubizarreta.",
            "codes": ["A00.9", "I10"],
            "split": "train",
        }
        for p in range(4)
        for n in range(6)
    ]
    return notes | {"a": write_rows(tmp_path / "a.jsonl", read_rows(notes["a"]) + rare)}


@pytest.mark.parametrize("label_list", [None, ["A00.9", "I10", "R50.9"]])
def test_under_standard_nothing_shared_is_specific_to_fewer_than_five_patients(
    scene, with_rare_patients, label_list
):
    federation = scene(notes=with_rare_patients)
    labels = {"list": "labels.txt"} if label_list else {}
    metrics = federation.run(encoder="tiny", label_list=label_list, labels=labels)
    bundle, train = bundle_of(federation), federation.split("train")

    holders = {}
    for note in train:
        for key in find_phrases(READERS.read(note.text)).keys.tolist():
            for code in (None, *note.codes):
                holders.setdefault((key, code), set()).add(note.subject)
    keys, counts = bundle.tensors["phrases.keys"], bundle.tensors["phrases.counts"]
    codes = [None, *(code for code in bundle.labels.supported for _ in RELATIONS)]
    assert (keys & CODE_MASK > 0).any()
    for key, count in zip(keys, counts, strict=True):
        assert 5 <= count <= len(holders[int(key & ~CODE_MASK), codes[key & CODE_MASK]])
    assert "A00.9" not in bundle.labels.patients
    assert len(bundle.tensors["meaning.shifts"]) == len(bundle.labels.patients)
    assert all(patients_by_code(train)[code] >= 5 for code in bundle.labels.patients)
    assert min(row["patients"] for row in metrics["codes"]) >= 5
    assert bundle.labels.codes == (label_list or bundle.labels.supported)


def test_the_linear_head_has_no_weights_for_a_listed_code_under_the_floor(
    scene, with_rare_patients
):
    federation = scene(notes=with_rare_patients)
    federation.run(head="linear", encoder="tiny", label_list=["A00.9", "I10"], labels={"list": "x"})
    assert len(bundle_of(federation).tensors["weight"]) == 1


@pytest.mark.usefixtures("quick_head")
def test_all_sites_keep_to_the_highest_floor_among_them(scene):
    federation = scene(policy="open-data")
    policy = federation.site_state("b").policy_file
    policy.write_text(policy.read_text().replace("min_support: 1", "min_support: 12"))
    federation.restart()
    assert min(agreed_labels(federation).patients.values()) >= 12


def test_the_marker_reaches_nothing_at_the_server(trained):
    assert files_with_marker(trained.result) == []
    assert MARKER not in (trained.folder / "received.jsonl").read_text()
    assert not any(MARKER.encode() in a.tobytes() for _, r in trained.received for a in r.arrays)


@pytest.mark.usefixtures("quick_head")
def test_an_exceptions_text_stays_in_the_sites_own_log(scene):
    federation = scene()
    with (
        mock.patch.object(Weights, "movement", side_effect=KeyError(MARKER)),
        pytest.raises(SiteRefusal) as caught,
    ):
        federation.run()
    assert (caught.value.rules, caught.value.exit_status) == (dict.fromkeys("abc", "site_error"), 1)
    assert MARKER not in str(caught.value)
    assert sorted(files_with_marker(federation.folder)) == [
        federation.site_state(s).log_file for s in "abc"
    ]


@pytest.mark.usefixtures("quick_head")
def test_a_nan_update_is_refused_before_masking_and_named_at_the_site(scene):
    federation = scene()
    update = {"ranker": np.array([np.nan], np.float32)}
    with (
        mock.patch.object(Weights, "movement", return_value=update),
        pytest.raises(SiteRefusal, match="Lower `learning_rate`"),
    ):
        federation.run()
    assert "ranker holds NaN" in federation.site_state("a").log_file.read_text()


@pytest.mark.usefixtures("quick_head")
def test_without_a_test_split_the_final_scores_say_so(scene):
    metrics = scene(split=SplitShares(validation=0.2, test=0)).run()
    assert (metrics["test"], metrics["final_split"]) == (None, "validation")
    assert "run high" in metrics["warnings"][0]


def test_each_site_keeps_the_model_and_its_own_report(trained):
    site_state = trained.site_state("b")
    kept = site_state.newest_model("coder")
    assert read_bundle_files(kept) == read_bundle_files(trained.result / "model")
    assert "own staff" in (kept.parent / "report.html").read_text()


def test_a_bundle_is_evaluated_across_sites_by_name_or_from_the_job(scene, trained):
    files = read_bundle_files(trained.result / "model")
    federation = scene()
    assert (
        federation.run(stage="evaluate", model="x", model_files=files)["test"]
        == trained.metrics["test"]
    )
    assert not (federation.result / "model").exists()

    federation = scene()
    scores = federation.run(name="mine")["test"]
    federation.restart()
    assert federation.run(stage="evaluate", model="mine")["test"] == scores


def test_sites_whose_hardware_rounds_differently_still_evaluate_the_model_they_kept(scene):
    federation = scene()
    config = federation.site_state("b").config_file
    config.write_text(config.read_text().replace("precision: auto", "precision: bf16"))
    scores = federation.run(head="attention", encoder="tiny", labels={"level": "letter"})["test"]
    kept = [read_bundle_files(federation.site_state(site).newest_model("coder")) for site in "ab"]
    assert kept[0] != kept[1]
    federation.restart()
    assert federation.run(stage="evaluate", model="coder")["test"] == scores


def test_preflight_of_a_pipeline_reaches_its_second_stage(scene):
    job = {"stage": "pipeline", "encoder": "tiny", "preflight": True, "dp": {"epsilon": 8}}
    metrics = scene().run(label_list=[], labels={"list": "labels.txt"}, **job)
    assert metrics["preflight"]["sites"] == dict.fromkeys("abc", "empty_label_set")


def test_preflight_names_each_sites_answer_and_trains_nothing(scene):
    federation = scene()
    federation.site_state("c").config_file.write_text(
        federation.site_state("c").config_file.read_text().replace("default:", "other:")
    )
    verdict = federation.run(preflight=True)["preflight"]
    assert verdict == {"ready": False, "sites": {"a": "accepted", "b": "accepted", "c": "dataset"}}

    federation = scene()
    metrics = federation.run(preflight=True)
    assert metrics["patients"]["train"] == len({n.patient for n in federation.split("train")})
    assert federation.ask("a", Contribute(purpose="phrase_sizes")).rule == "out_of_order"


@pytest.mark.usefixtures("quick_head")
def test_a_title_stays_text_in_the_report(scene, notes):
    federation = scene()
    federation.run(titles=dict.fromkeys(titles_of(notes), "<script>alert(1)</script>"))
    page = (federation.result / "report.html").read_text()
    assert "&lt;script&gt;" in page
    assert page.count("<script") == 1, "Only the one that chooses the language."
