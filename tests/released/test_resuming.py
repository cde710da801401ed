"""Jobs that the first release left half finished go on from where they stopped."""

import json
import shutil

import pytest
import yaml

from fedicd import Coder
from fedicd.icd.code_tables import read_titles
from fedicd.models.encoders.files import EncoderFiles
from fedicd.models.verification import signers
from fedicd.protocol.tasks import Contribute, Regroup, Step
from fedicd.server.aggregator import SiteRefusal
from fedicd.site.checkpoint import Record
from fedicd.snapshot import Snapshot
from tests.protocol.test_private_jobs import recomputed, spent, with_policy
from tests.protocol.test_refusals import changing, nudged
from tests.protocol.test_resume import crash
from tests.released.frozen import assert_holds, assert_predicts, copy
from tests.scenes import Scene, read_rows, succeed, write_rows

pytestmark = pytest.mark.slow


def upgraded(released, policy):
    """The frozen server and sites, running today's code with keys made now."""
    frozen = released / "federations" / policy
    notes = {site: released / f"notes/{site}.jsonl" for site in "abc"}
    scene = Scene(released.parent / "scene", notes, EncoderFiles(released / "encoder"), policy)
    copy(frozen / "server", scene.scratch_sites.server_state)
    for site in notes:
        state, old = scene.site_state(site).folder, frozen / "sites" / site
        for name in ("peers.yaml", "encoders"):
            (state / name).replace(old / name)
        shutil.rmtree(state)
        old.rename(state)
    scene.restart()
    return scene, frozen / "job/app/config"


def settings_in(job):
    return yaml.safe_load((job / "settings.yaml").read_text())


def steps_since(scene, logged):
    return {entry.step for _, entry, _ in list(scene.site_state("a").audit.read())[logged:]}


def test_a_job_resumes_and_gives_the_uninterrupted_result(released, tmp_path):
    scene, job = upgraded(released, "standard")
    logged = len(list(scene.site_state("a").audit.read()))
    content = settings_in(job) | {"titles": read_titles(job / "descriptions.tsv")}
    # It brings titles, so the release's policy file now has it wait.
    for site in scene.sites:
        assert scene.ask(site, scene.job(**content).start(scene.sites)).rule == "approval"
    scene.approve_waiting()
    metrics = scene.run(**content)

    assert metrics["resumes"] == 1
    assert {s for s in steps_since(scene, logged) if "update" in s} == {"update 3", "update 4"}
    assert all(follows for _, _, follows in scene.site_state("a").audit.read())
    plain = released / "federations/standard/uninterrupted"
    expected = json.loads((plain / "metrics.json").read_text())
    assert_holds(metrics, {key: expected[key] for key in ("best_round", "notes", "labels")}, 0)
    # One code that another processor puts across the threshold moves micro-F1 by about 0.002.
    for name in ("micro_f1", "map"):
        assert metrics["test"][name] == pytest.approx(expected["test"][name], abs=0.01)
    losses = [[r["validation"]["loss"] for r in run["rounds"]] for run in (metrics, expected)]
    assert losses[0] == pytest.approx(losses[1], rel=0.01)
    assert [(s.site, s.unverified_rounds) for s in signers(scene.result)] == [(s, 2) for s in "abc"]
    unseen = released / "notes/unseen.jsonl"
    succeed("predict", scene.result / "model", unseen, "--out", tmp_path / "now.jsonl")
    assert_predicts(unseen, tmp_path / "now.jsonl", plain / "predictions.jsonl", 2e-3)


def assert_model_refused(scene, change, **job):
    scene.restart()
    scene.tamper = changing(Regroup, change)
    with pytest.raises(SiteRefusal) as stopped:
        scene.run(**job)
    assert stopped.value.rules == dict.fromkeys("abc", "unverified_model")


def at_validation(number):
    return lambda _: {"step": Step(purpose="validation", round=number), "moments": False}


def approved(scene, job):
    content = settings_in(job) | {"titles": read_titles(job / "descriptions.tsv")}
    for site in "abc":
        scene.ask(site, scene.job(**content).start(scene.sites))
    scene.approve_waiting()
    return content


@pytest.mark.parametrize(
    ("change", "absent"),
    [(nudged, False), (nudged, True), (at_validation(3), False)],
    ids=["another", "where sites may be absent", "of a round that they never sent"],
)
def test_a_job_resumes_from_no_model_but_the_one_that_the_sites_validated(released, change, absent):
    scene, job = upgraded(released, "standard")
    for site in "abc" if absent else ():
        with_policy(scene, site, "allow_absent_sites: false", "allow_absent_sites: true")
    assert_model_refused(scene, change, **approved(scene, job))


def test_a_job_that_stopped_between_a_round_and_its_validation_resumes(released):
    scene, job = upgraded(released, "standard")
    # As if the sites had stopped just before they validated round 2.
    for state in map(scene.site_state, "abc"):
        for folder in state.checkpoints.glob("*/"):
            record = (snapshot := Snapshot(folder, Record)).read()
            if record.validated.pop(2, None):
                snapshot.write(record, keep=["phrases"])
        log = state.audit.path.read_text()
        state.audit.path.write_text(log[: log.rindex("\n", 0, log.index("validation 2")) + 1])
    scene.restart()
    content = approved(scene, job)
    crash(scene, Contribute, "update", 3, **content)
    assert_model_refused(scene, nudged, **content)


def test_a_model_that_the_sites_never_saw_is_taken_on_the_servers_word_just_once(released):
    scene, job = upgraded(released, "dp")
    content = settings_in(job) | {"label_list": (job / "labels.txt").read_text().split()}
    crash(scene, Contribute, "update", 3, **content)
    assert_model_refused(scene, nudged, **content)
    assert_model_refused(scene, lambda task: nudged(task) | at_validation(3)(task), **content)


def test_a_job_notices_that_a_patient_was_erased_since(released):
    scene, job = upgraded(released, "dp")
    export = scene.site_state("b").config().datasets["default"].notes
    erased = scene.split("test", "b")[0].patient
    write_rows(export, [row for row in read_rows(export) if row["patient"] != erased])
    with pytest.raises(SiteRefusal) as stopped:
        scene.run(label_list=(job / "labels.txt").read_text().split(), **settings_in(job))
    assert stopped.value.rules == {"b": "notes_changed"}


def test_a_private_job_with_a_tuned_encoder_resumes_within_its_epsilon(released):
    scene, job = upgraded(released, "dp")
    before = spent(scene).charges
    metrics = scene.run(label_list=(job / "labels.txt").read_text().split(), **settings_in(job))

    assert (metrics["resumes"], metrics["privacy"]["epsilon"]) == (1, 4)
    after = spent(scene).charges
    assert after[: len(before)] == before
    added = [charge.step for charge in after[len(before) :]]
    assert added == ["update 3", "update 4", "validation 4", "final 4"]
    # The finished job's ε = 2 still counts, beside this one's 4.
    assert 4.1 < recomputed(scene, "a", "train") < 6
    assert Coder.load(scene.result / "model").predict(["HTA"])[0]


def test_the_model_that_the_sites_kept_is_evaluated_as_before(released):
    scene, _ = upgraded(released, "standard")
    checkpoint = next((scene.scratch_sites.server_state / "checkpoints").glob("earlier-*/*.json"))
    expected = json.loads(json.loads(checkpoint.read_text())["state"])["metrics"]["test"]
    job = {"stage": "evaluate", "name": "scores", "model": "earlier", "local_epochs": 2}
    # That model's job brought titles, so scoring it waits too.
    for site in scene.sites:
        assert scene.ask(site, scene.job(**job).start(scene.sites)).rule == "approval"
    scene.approve_waiting()
    metrics = scene.run(**job)
    assert metrics["test"]["micro_f1"] == pytest.approx(expected["micro_f1"], abs=0.01)
