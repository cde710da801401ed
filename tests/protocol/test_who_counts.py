"""Whom a job counts as a patient, which sites count toward `min_sites`, and what asking costs."""

import pytest

from fedicd.corpus.source import Source
from fedicd.models.bundle import read_bundle_files
from fedicd.protocol.replies import Census, CountTable, LabelList
from fedicd.protocol.tasks import Contribute
from tests.protocol.test_private_jobs import dp, with_policy
from tests.protocol.test_refusals import refused
from tests.protocol.test_resume import LETTERS
from tests.scenes import fedicd, read_rows, site_flags, write_rows

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("quick_head")]

PRETRAINING = {"stage": "pretrain", "encoder": "tiny", "tune": "lora"}


def changed(notes, folder, change, site="c"):
    return notes | {site: write_rows(folder / f"{site}.jsonl", change(read_rows(notes[site])))}


def unnamed(rows, count=None):
    return [row | {"patient": None} for row in rows[:count]] + rows[count or len(rows) :]


@pytest.mark.parametrize("count", [None, 1])
@pytest.mark.parametrize("job", [{}, PRETRAINING, {"preflight": True}])
def test_notes_without_a_patient_are_refused_under_a_floor(scene, notes, tmp_path, job, count):
    federation = scene(notes=changed(notes, tmp_path, lambda rows: unnamed(rows, count)))
    if "preflight" in job:
        assert federation.run(**job)["preflight"]["sites"]["c"] == "no_patient"
    else:
        assert refused(federation, **job) == {"no_patient"}
    assert not federation.replies(Census)


def test_another_sites_floor_also_needs_patients(scene, notes, tmp_path):
    federation = scene(notes=changed(notes, tmp_path, unnamed), policy="open-data")
    assert federation.run(preflight=True)["preflight"]["ready"]
    with_policy(federation, "a", "min_support: 1", "min_support: 5")
    assert refused(federation) == {"no_patient"}


def test_an_export_with_one_note_a_person_can_say_so_and_keeps_its_split(scene, notes, tmp_path):
    files = changed(notes, tmp_path, unnamed)
    declared = scene(notes=files | {"c": Source(notes=files["c"], one_note_per_patient=True)})
    assert declared.run(**LETTERS)["labels"]["floor"] == 5
    assert declared.split("test") == scene(notes=files).split("test")


def test_simulate_names_a_note_without_a_patient_and_both_remedies(notes, tmp_path):
    flags = site_flags(changed(notes, tmp_path, lambda rows: unnamed(rows, 1)))
    command = ["simulate", "preflight", *flags, "--engine=inprocess", "--set=encoder=none"]
    ended = fedicd(*command, "--out", tmp_path / "refused")
    assert ended.status == 2
    message = " ".join(ended.err.split())
    assert read_rows(notes["c"])[0]["id"][:20] in message
    assert "`patient` column" in message
    assert "--one-note-per-patient" in message
    assert fedicd(*command, "--one-note-per-patient", "--out", tmp_path / "taken").status == 0


def three_notes(rows):
    splits = ["train", "validation", "test"]
    return [r | {"patient": s, "split": s} for r, s in zip(rows, splits, strict=False)]


def few_texts(rows):
    return three_notes(rows[:3]) + [row | {"text": " \n-"} for row in rows[3:]]


def none_tested(rows):
    return [row | {"split": ["train", "validation"][row["patient"].count("1") % 2]} for row in rows]


@pytest.mark.parametrize(
    ("change", "job"), [(three_notes, {}), (three_notes, dp(8)), (few_texts, {}), (none_tested, {})]
)
def test_a_site_that_adds_next_to_nothing_does_not_count(scene, notes, tmp_path, change, job):
    federation = scene(notes=changed(notes, tmp_path, change))
    assert refused(federation, **job) == {"min_sites"}
    assert not any(federation.replies(kind) for kind in (Census, LabelList, CountTable))


def test_a_site_of_empty_texts_has_no_notes(scene, notes, tmp_path):
    files = changed(notes, tmp_path, lambda rows: [row | {"text": ""} for row in rows])
    assert refused(scene(notes=files)) == {"no_notes"}


def test_a_small_site_may_take_part_beside_enough_others(scene, notes, tmp_path):
    small = write_rows(tmp_path / "d.jsonl", three_notes(read_rows(notes["c"])))
    assert scene(notes=notes | {"d": small}).run(**LETTERS)["rounds"][0]["sites"] == 4


def test_a_sites_own_low_floor_does_not_make_it_count_for_the_others(scene, notes, tmp_path):
    federation = scene(notes=changed(notes, tmp_path, three_notes))
    with_policy(federation, "c", "min_support: 5", "min_support: 1")
    assert refused(federation) == {"lower_floor"}


def test_a_private_evaluation_counts_a_site_by_all_its_patients(scene, notes, tmp_path, trained):
    def three_tested(rows):
        tested = sorted({row["patient"] for row in rows})[:3]
        return [row | {"split": "test" if row["patient"] in tested else "train"} for row in rows]

    federation = scene(notes=changed(notes, tmp_path, three_tested), policy="dp")
    files = read_bundle_files(trained.result / "model")
    assert federation.run(stage="evaluate", model="coder", model_files=files, **dp(8))["test"]


@pytest.mark.parametrize("job", [{}, {"stage": "pipeline", "encoder": "tiny"}])
def test_a_preflight_costs_nothing_and_releases_only_how_many_patients_there_are(scene, job):
    federation = scene()
    metrics = federation.run(preflight=True, **job)
    assert metrics["preflight"]["ready"]
    assert all(federation.site_state(site).ledger().spending() == [] for site in "abc")
    assert {task.purpose for _, task in federation.sent if isinstance(task, Contribute)} == {
        "census"
    }
    assert [census.notes for census in federation.replies(Census)] in ([{}] * 3, [{}] * 6)
    assert metrics["patients"]["test"] == len({note.patient for note in federation.split("test")})
    assert federation.ask("a", Contribute(purpose="labels")).rule == "out_of_order"
    assert "spent no privacy budget" in (federation.result / "report.html").read_text()
