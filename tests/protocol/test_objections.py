"""Jobs at a site where a patient objects: before they start, while they run, and between."""

import shutil

import pytest

from fedicd.dp.guarantee import UNBOUNDED
from fedicd.protocol.replies import Masked
from fedicd.protocol.tasks import Contribute, Open, Regroup, Step, Upload
from fedicd.server.aggregator import SiteRefusal
from fedicd.site.opt_out import change_list
from tests.protocol.test_changed_notes import AFRESH
from tests.protocol.test_private_jobs import dp
from tests.protocol.test_resume import LETTERS, PIPELINE, at, crash
from tests.scenes import read_rows, write_rows

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("quick_head")]

JOB = {"rounds": 2, **LETTERS}


def objects(federation, patient):
    change_list(federation.site_state("b"), [patient], [])


def trained_on(federation):
    return federation.split("train", "b")[0].patient


def charges_with(federation, patient):
    """For each charge of training patients at b, whether it has this one."""
    ledger = federation.site_state("b").ledger()
    (own,) = ledger.hashes([f"patient:{patient}"])
    return [own in c.hashes() for c, charge in ledger.spending() if charge.split == "train"]


@pytest.mark.parametrize("job", [LETTERS, dp(3)], ids=["exact", "private"])
def test_a_job_leaves_out_a_patient_who_objected_and_tells_only_the_staff(scene, few_notes, job):
    federation = scene(notes=few_notes)
    objects(federation, patient := trained_on(federation))
    metrics = federation.run(**job)
    assert metrics["patients"]["train"] == 16 + 13 + 10 - 1
    assert set(charges_with(federation, patient)) == {False}
    site_state, told = federation.site_state("b"), "left out because they objected: 1."
    assert told in site_state.log_file.read_text()
    assert told in next(site_state.results.glob("*/*/report.html")).read_text()
    shared = [*federation.result.rglob("*.*"), *site_state.results.glob("*/*/model/*.*")]
    assert not any(b"objected" in path.read_bytes() for path in shared)


def test_a_resumed_job_starts_afresh_without_her(scene):
    federation = scene()
    crash(federation, Contribute, "update", 2, **JOB)
    objects(federation, patient := trained_on(federation))
    assert federation.run(**JOB)["warnings"][0] == AFRESH
    assert charges_with(federation, patient) == [True, False]


def test_a_running_job_does_not_upload_what_it_has_just_learnt_from_her(scene):
    federation = scene()
    patient, uploads = trained_on(federation), []

    def at_the_upload():
        if not uploads:
            objects(federation, patient)
            uploads.append(len(federation.received))

    at(federation, Upload, "update", 2, at_the_upload)
    assert federation.run(**JOB)["warnings"][0] == AFRESH
    answer = next(reply for site, reply in federation.received[uploads[0] :] if site == "b")
    assert not isinstance(answer, Masked)
    assert charges_with(federation, patient) == [True, False]


def test_the_objection_of_a_patient_whom_the_job_lacks_does_not_disturb_it(scene, few_notes):
    federation = scene(notes=few_notes)
    at(federation, Upload, "update", 1, lambda: objects(federation, "someone else"))
    assert AFRESH not in federation.run(**LETTERS)["warnings"]


def test_a_running_private_job_stops(scene, few_notes):
    federation = scene(notes=few_notes, policy="dp")
    at(federation, Upload, "update", 1, lambda: objects(federation, trained_on(federation)))
    with pytest.raises(SiteRefusal) as stopped:
        federation.run(**dp(3))
    assert stopped.value.rules == {"b": "notes_changed"}
    assert federation.site_state("b").ledger().spending() == []


@pytest.mark.long
def test_a_pipeline_drops_an_encoder_that_learnt_from_her_uncoded_note(scene, few_notes, tmp_path):
    exports = {site: shutil.copy(path, tmp_path / path.name) for site, path in few_notes.items()}
    uncoded = {"id": "u", "patient": "u", "text": "Solo para preentrenar.", "split": "train"}
    write_rows(exports["b"], [*read_rows(exports["b"]), uncoded])
    federation = scene(notes=exports, policy="open-data")
    at(federation, Open, "labels", 0, lambda: objects(federation, "u"))
    assert AFRESH in federation.run(**PIPELINE | {"rounds": 1})["warnings"]
    assert charges_with(federation, "u") == [True, False, False, False]


def test_no_job_runs_once_the_list_is_lost(scene, few_notes):
    federation = scene(notes=few_notes)
    objects(federation, trained_on(federation))
    federation.site_state("b").opt_out_file.unlink()
    with pytest.raises(SiteRefusal) as stopped:
        federation.run(**LETTERS)
    assert stopped.value.rules == {"b": "opt_out_list"}


def test_a_server_cannot_resume_past_the_check_by_starting_anew_and_regrouping(scene, few_notes):
    federation, starts = scene(notes=few_notes), []
    federation.tamper = lambda site, task: starts.append(task) or task
    crash(federation, Contribute, "update", 1, **LETTERS)
    assert federation.ask("b", starts[0]).kind == "accepted"
    step = Step(purpose="update", round=1)
    back = Regroup(sites=federation.sites, step=step, moments=False, privacy=UNBOUNDED)
    assert federation.ask("b", back).rule == "out_of_order"
