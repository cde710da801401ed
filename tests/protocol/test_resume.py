"""Whole jobs that lose a site, a message or the server, and what they make of it."""

import contextlib
import itertools
import os
import shutil
from unittest import mock

import numpy as np
import pytest
from safetensors.numpy import load_file

from fedicd import Coder, FedicdError, InputError
from fedicd.dp.guarantee import UNBOUNDED
from fedicd.errors import JobStopped
from fedicd.models.training.loop import train_round
from fedicd.models.training.weights import Weights
from fedicd.protocol.replies import Accepted, Census, Done, Masked, Seed
from fedicd.protocol.tasks import Contribute, Open, Regroup, Reveal, Start, Step, Upload
from fedicd.server.aggregator import SiteRefusal
from fedicd.server.checkpoint import open_checkpoint
from fedicd.snapshot import KEPT_DAYS
from fedicd.telemetry.status import ServerStatus, SiteStatus, read_statuses
from tests.protocol.test_private_jobs import dp, recomputed, spent, with_policy
from tests.protocol.test_refusals import changing, refused
from tests.scenes import averages, files_with_marker, read_rows, write_rows

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("quick_head")]

LETTERS = {"labels": {"level": "letter"}}
PIPELINE = {
    "stage": "pipeline",
    "encoder": "tiny",
    "pretrain": {"rounds": 2, "local_steps": 2},
    "head": "linear",
    "tune": "lora",
    "rounds": 2,
    "local_steps": 2,
    **LETTERS,
}


class PowerCut(BaseException):
    pass


def at(federation, kind, purpose, number, act, site="b"):
    """Calls `act` once: in the sum for `purpose`, just before a task of `kind` reaches `site`."""
    earlier, current, waiting = federation.tamper, None, True

    def tamper(to, task):
        nonlocal current, waiting
        if isinstance(task, Contribute):
            current = task.purpose, task.round
        if waiting and isinstance(task, kind) and (current, to) == ((purpose, number), site):
            waiting = False
            if act() == "drop":
                return None
        return earlier(to, task)

    federation.tamper = tamper


def power_cut():
    raise PowerCut


def crash(federation, kind, purpose, number, **job):
    at(federation, kind, purpose, number, power_cut)
    with pytest.raises(PowerCut):
        federation.run(**job)
    shutil.rmtree(federation.result, ignore_errors=True)
    federation.restart()


def tensors(federation):
    files = sorted(federation.result.rglob("*.safetensors"))
    return {(n, name): t for n, path in enumerate(files) for name, t in load_file(path).items()}


def assert_same_result(one, other):
    for key in ("rounds", "best_round", "test", "codes", "labels", "notes", "warnings"):
        assert one.metrics[key] == other.metrics[key]
    first, second = tensors(one), tensors(other)
    assert first.keys() == second.keys()
    assert all(np.array_equal(first[key], second[key]) for key in first)


def counting_training():
    return mock.patch("fedicd.models.training.loop.train_round", side_effect=train_round)


@pytest.fixture
def four(notes, tmp_path):
    rows = read_rows(notes["a"])
    parts = {"a": rows[:45], "d": rows[45:]}
    return notes | {site: write_rows(tmp_path / site, own) for site, own in parts.items()}


def test_a_pipeline_that_loses_every_process_at_each_step_gives_the_uninterrupted_result(scene):
    plain, resumed = scene(), scene()
    job = PIPELINE | {"head": "attention"}
    plain.run(**job)
    cuts = [
        (Open, "validation", 0),
        (Reveal, "update", 2),
        (Open, "final", 2),
        (Upload, "labels", 0),
        (Open, "validation", 1),
        (Reveal, "update", 2),
        (Open, "codes", 0),
    ]
    with counting_training() as training:
        for cut in cuts:
            crash(resumed, *cut, **job)
        assert resumed.run(**job)["resumes"] == len(cuts)
    assert_same_result(plain, resumed)
    # Four rounds, and once more each of the two that were in progress.
    assert training.call_count == 3 * (4 + 2)
    assert not list(resumed.folder.rglob("moments-*"))
    assert not files_with_marker(resumed.scratch_sites.server_state)


def test_the_mention_head_resumes_to_the_uninterrupted_result(scene):
    plain, resumed = scene(), scene()
    job = {"head": "mention", "rounds": 2, **LETTERS}
    plain.run(**job)
    crash(resumed, Contribute, "update", 2, **job)
    resumed.run(**job)
    assert_same_result(plain, resumed)


def test_the_best_round_outlives_a_crash(scene):
    real = Weights.movement
    federations = scene(), scene()
    for federation in federations:

        def spoil_all_but_round_one(weights, federation=federation):
            asked = [t.round for _, t in federation.sent if isinstance(t, Contribute)]
            late = any(isinstance(t, Regroup) for _, t in federation.sent) or max(asked) > 0
            return real(weights) if not late else {n: t * 0 - 5 for n, t in real(weights).items()}

        with mock.patch.object(Weights, "movement", spoil_all_but_round_one):
            if federation is federations[1]:
                crash(federation, Contribute, "update", 3, rounds=3)
            federation.run(rounds=3)
    assert_same_result(*federations)
    assert federations[1].metrics["best_round"] == 1
    assert federations[1].lines[0] == "Resuming from the model of head round 2"


@pytest.mark.parametrize(("lost", "trainings"), [(Contribute, 2), (Upload, 2), (Reveal, 3)])
def test_only_a_message_lost_in_the_reveal_costs_the_round(scene, lost, trainings):
    job = {"encoder": "tiny", "head": "linear", "tune": "lora", "rounds": 2, "local_steps": 2}
    plain, faulty = scene(), scene()
    plain.run(**job, **LETTERS)
    at(faulty, lost, "update", 2, lambda: "drop")
    with counting_training() as training:
        faulty.run(**job, **LETTERS)
    assert_same_result(plain, faulty)
    # The site that the reveal never reached still holds its vector.
    assert training.call_count == 2 * trainings + 2


@pytest.mark.parametrize("error", [MemoryError, KeyError])
def test_an_error_in_a_sites_task_is_retried(scene, error):
    plain, faulty, calls = scene(), scene(), itertools.count()
    plain.run(rounds=2, **LETTERS)

    def fail_after_training(*arguments):
        train_round(*arguments)
        if next(calls) in (4, 6):
            raise error

    with mock.patch("fedicd.models.training.loop.train_round", fail_after_training):
        faulty.run(rounds=2, **LETTERS)
    assert_same_result(plain, faulty)
    ((status, alive),) = read_statuses(faulty.scratch_sites.server_state, ServerStatus)
    assert (status.state, alive, status.retries) == ("finished", False, {"site_error": 2})
    assert sum(status.sites["b"].refusals.values()) == 2
    ((own, _),) = read_statuses(faulty.site_state("a").folder, SiteStatus)
    assert (own.run, own.round, own.activity) == (status.run, 2, "waiting")
    assert own.training_steps == 2 * -(-len(faulty.split("train", "a")) // 16)


def test_by_default_a_missing_site_stops_the_job_ready_to_resume(scene, four):
    federation = scene(notes=four)
    at(federation, Upload, "update", 2, lambda: federation.away.add("d"))
    with pytest.raises(JobStopped, match="No reply from d"):
        federation.run(rounds=2, **LETTERS)
    assert not any(isinstance(task, Regroup) for _, task in federation.sent)
    ((status, _),) = read_statuses(federation.scratch_sites.server_state, ServerStatus)
    assert status.state == "stopped"

    federation.restart()
    federation.sites.remove("d")
    with pytest.raises(JobStopped, match="Without d"):
        federation.run(rounds=2, **LETTERS)
    federation.restart()
    metrics = federation.run(rounds=2, site_wait_minutes=60, **LETTERS)
    assert [entry["sites"] for entry in metrics["rounds"]] == [4, 4]


def test_an_absent_site_is_left_out_of_the_weights_without_retraining_and_rejoins(scene, four):
    federation, real = scene(notes=four, policy="open-data"), Weights.movement
    updates = []

    def record(weights):
        update = real(weights)
        updates.append(np.concatenate([update[name].ravel() for name in sorted(update)]))
        return update

    at(federation, Upload, "update", 1, lambda: federation.away.add("d"))
    at(federation, Open, "validation", 2, federation.away.clear)
    job = {"encoder": "tiny", "head": "linear", "tune": "lora", "local_steps": 2, **LETTERS}
    with mock.patch.object(Weights, "movement", record):
        metrics = federation.run(rounds=3, **job)
    assert [(e["sites"], e.get("absent")) for e in metrics["rounds"]] == [
        (3, ["d"]),
        (3, ["d"]),
        (4, None),
    ]
    assert metrics["warnings"] == ["d missed 2 of the job's rounds."]
    assert len(updates) == 4 + 3 + 4
    sizes = [len(federation.split("train", site)) for site in "abc"]
    expected = np.average(updates[:3], axis=0, weights=sizes)
    assert np.abs(averages(federation)[0] - expected).max() < 1e-7 < np.abs(expected).max()
    assert [bool(census.notes) for census in federation.replies(Census)].count(True) == 4
    scores = Coder.load(federation.result).evaluate(federation.split("test"))
    assert metrics["test"].items() <= scores.items()


def test_the_job_stops_when_the_minimum_no_longer_holds(scene, four):
    federation = scene(notes=four, policy="dp")
    at(federation, Contribute, "update", 1, lambda: federation.away.add("d"))
    at(federation, Contribute, "update", 2, lambda: federation.away.add("c"))
    with pytest.raises(JobStopped, match="No reply from c"):
        federation.run(rounds=2, **dp(4), **LETTERS)


def test_one_strict_site_is_enough_to_keep_everyone_in(scene, four):
    federation = scene(notes=four, policy="open-data")
    with_policy(federation, "a", "allow_absent_sites: true", "allow_absent_sites: false")
    at(federation, Contribute, "update", 1, lambda: federation.away.add("d"))
    with pytest.raises(JobStopped, match="No reply from d"):
        federation.run(**LETTERS)
    step = Step(purpose="update", round=1)
    without = Regroup(sites=["a", "b", "c"], step=step, moments=False, privacy=UNBOUNDED)
    assert federation.ask("a", without).rule == "allow_absent_sites"
    assert isinstance(federation.ask("b", without), Done)


def test_a_site_that_always_fails_or_lost_its_record_does_not_stop_the_others(scene, four):
    federation = scene(notes=four, policy="open-data")
    at(federation, Contribute, "update", 1, lambda: federation.away.add("d"))
    crash(federation, Contribute, "update", 2, rounds=5, **LETTERS)
    shutil.rmtree(federation.site_state("d").checkpoints)
    metrics = federation.run(rounds=5, **LETTERS)
    assert {entry["sites"] for entry in metrics["rounds"]} == {3}
    assert any("no_checkpoint" in line for line in federation.lines)
    assert "The final scores leave out d, which was absent." in metrics["warnings"]


def test_sites_cannot_be_given_different_models_or_moments_when_they_regroup(scene):
    job = {"encoder": "tiny", "head": "linear", "tune": "lora", "rounds": 2, "local_steps": 1}
    federation = scene()
    crash(federation, Contribute, "update", 2, **job, **LETTERS)
    for change, rule in (
        (lambda t: {"arrays": [a * 2 for a in t.arrays]}, "unverified_model"),
        (lambda t: {"step": Step(purpose="update", round=1), "moments": False}, "context_mismatch"),
        (lambda t: {"moments": False}, "context_mismatch"),
    ):
        federation.restart()
        federation.tamper = changing(Regroup, change, "a")
        assert refused(federation, **job, **LETTERS) == {rule}
        assert not federation.replies(Masked)


def test_sites_whose_moments_come_from_different_models_do_not_share_a_roster(scene):
    """Or a server could mute all sites but one, by way of a run that only they took from."""
    job = {"encoder": "tiny", "head": "linear", "tune": "lora", "rounds": 3, "local_steps": 1}
    federation = scene()
    crash(federation, Contribute, "update", 1, **job, **LETTERS)
    server, site = federation.scratch_sites.server_state, federation.site_state("a").checkpoints
    fork = shutil.copytree(server / "checkpoints", federation.folder / "fork")
    crash(federation, Contribute, "update", 3, **job, **LETTERS)
    honest = shutil.copytree(site, federation.folder / "honest")

    shutil.rmtree(server / "checkpoints")
    shutil.copytree(fork, server / "checkpoints")
    # A round that is done again can give another true model, as it does with another roster.
    real = Weights.movement
    with mock.patch.object(Weights, "movement", lambda w: {n: t * 9 for n, t in real(w).items()}):
        crash(federation, Contribute, "update", 3, **job, **LETTERS)
    shutil.rmtree(site)
    shutil.copytree(honest, site)
    assert refused(federation, **job, **LETTERS) == {"context_mismatch"}


def test_a_sites_locally_trained_weights_are_never_scored(scene):
    federation = scene()
    asked = []

    def ask_to_score():
        asked.append(federation.ask("b", Contribute(purpose="validation", round=1)).rule)

    at(federation, Open, "update", 1, ask_to_score)
    with contextlib.suppress(SiteRefusal):
        federation.run(**LETTERS)
    assert asked == ["out_of_order"]


def flip(path, place=0.5):
    content = bytearray(path.read_bytes())
    content[int(place * (len(content) - 1))] ^= 1
    path.write_bytes(content)


def test_damage_to_any_file_of_a_checkpoint_is_detected(scene, few_notes):
    federation = scene(notes=few_notes)
    job = {"head": "mention", "encoder": "tiny", "tune": "lora", "rounds": 2, "local_steps": 1}
    crash(federation, Contribute, "update", 2, **job, **LETTERS)
    owners = {
        federation.scratch_sites.server_state / "checkpoints": (InputError, "is damaged"),
        federation.site_state("c").checkpoints: (
            SiteRefusal,
            "Site c refused by the rule `no_checkp",
        ),
    }
    backup = shutil.copytree(federation.folder / "state", federation.folder / "backup", True)
    for (parent, (kind, message)), count in zip(owners.items(), (3, 5), strict=True):
        files = sorted(parent.glob("*/*"))
        assert len(files) == count
        for path in files:
            flip(path)
            with pytest.raises(kind, match=message) as caught:
                federation.run(**job, **LETTERS)
            assert "resume=false" in str(caught.value)
            shutil.rmtree(federation.folder / "state")
            shutil.copytree(backup, federation.folder / "state", True)
            federation.restart()
    flip(next(next(iter(owners)).glob("*/checkpoint.json")))
    assert federation.run(**job, **LETTERS, resume=False)["resumes"] == 0


def test_a_site_whose_floor_was_raised_does_not_resume_with_the_old_labels(scene):
    federation = scene()
    crash(federation, Contribute, "update", 1, **LETTERS)
    with_policy(federation, "a", "min_support: 5", "min_support: 6")
    assert refused(federation, **LETTERS) == {"no_checkpoint"}


def test_a_checkpoint_outlives_an_upgrade(scene, monkeypatch):
    federation = scene()
    # A setting that a later release adds must not rename the checkpoints that exist.
    assert federation.job(head="mention", **LETTERS).digest().hex()[:16] == "6695a87197f5aaef"
    crash(federation, Contribute, "update", 1, **LETTERS)
    for module in ("protocol.wire", "site.session", "site.stage"):
        monkeypatch.setattr(f"fedicd.{module}.WIRE_VERSION", "a later release")
    assert federation.run(**LETTERS)["resumes"] == 1


def test_only_the_same_unfinished_job_resumes(scene):
    federation = scene()
    crash(federation, Contribute, "update", 1, **LETTERS)
    for settings, resumes in (({"seed": 1}, 0), ({"retries": 9}, 1), ({}, 0)):
        shutil.rmtree(federation.result, ignore_errors=True)
        federation.restart()
        assert federation.run(**settings, **LETTERS)["resumes"] == resumes


def test_a_supervisor_gets_the_result_of_a_job_that_finished_unseen(scene):
    federation = scene()
    first = federation.run(submission="one", **LETTERS), tensors(federation)
    for submission, asks_the_sites in (("one", False), ("two", True)):
        shutil.rmtree(federation.result)
        federation.restart()
        assert federation.run(submission=submission, **LETTERS)["test"] == first[0]["test"]
        assert tensors(federation).keys() == first[1].keys()
        assert bool(federation.sent) == asks_the_sites


def test_one_job_cannot_run_twice_at_once_and_abandoned_checkpoints_expire(scene):
    federation = scene()
    crash(federation, Contribute, "update", 1, **LETTERS)
    state = federation.scratch_sites.server_state
    with (
        mock.patch("fedicd.server.checkpoint._LOCK_SECONDS", 0),
        open_checkpoint(state, federation.job(**LETTERS), []),
        pytest.raises(FedicdError, match="already running"),
    ):
        federation.run(**LETTERS)
    old = list(federation.folder.rglob("checkpoints/*/"))
    for folder in old:
        os.utime(folder, (0, folder.stat().st_mtime - KEPT_DAYS * 86_400 - 1))
    federation.run(seed=1, **LETTERS)
    assert (len(old), [folder for folder in old if folder.exists()]) == (4, [])


def train_steps(federation, site="a"):
    return [c.step for c in spent(federation, site).charges if c.split == "train"]


@pytest.mark.parametrize(
    ("cut", "charged"),
    [
        ((Contribute, "update", 2), [1, 2, 3]),
        ((Reveal, "update", 2), [1, 2, 2, 3]),
        ((Reveal, "update", 3), [1, 2, 3]),
        ((Contribute, "validation", 3), [1, 2, 3]),
    ],
    ids=["in training", "in the reveal", "in the last reveal", "in scoring"],
)
def test_a_lost_round_stays_charged_and_a_resumed_job_keeps_to_its_epsilon(scene, cut, charged):
    federation, job = scene(policy="dp"), {"rounds": 3, **dp(7), **LETTERS}
    crash(federation, *cut, **job)
    metrics = federation.run(**job)
    assert metrics["privacy"]["epsilon"] == 7
    assert any("changed nothing" in w for w in metrics["warnings"]) == (
        cut == (Reveal, "update", 3)
    )
    assert train_steps(federation) == [f"update {number}" for number in charged]
    for split in ("train", "validation", "test"):
        assert 6.99 < recomputed(federation, "a", split) <= 7


def test_under_dp_a_second_attempt_costs_nothing_and_every_reveal_was_charged(scene, four):
    federation = scene(notes=four, policy="dp")
    with_policy(federation, "a", "job_epsilon: null", "job_epsilon: 1")
    for site in "bc":
        with_policy(federation, site, "job_epsilon: null", "job_epsilon: 2")
    at(federation, Upload, "update", 1, lambda: "drop")
    at(federation, Upload, "update", 2, lambda: federation.away.add("d"))
    at(federation, Upload, "validation", 2, lambda: "drop")
    at(federation, Upload, "final", 2, lambda: "drop")
    metrics = federation.run(rounds=2, **dp(4), **LETTERS)
    for site in "ab":
        steps = [charge.step for charge in spent(federation, site).charges]
        assert steps == ["update 1", "update 2", "validation 2", "final 2"]
    assert len(federation.replies(Seed)) == 4 + 3
    # The site that left had the largest ε, and its patients are still in the model.
    assert (metrics["privacy"]["epsilon"], spent(federation, "b").epsilon) == (4, 2)


def test_a_lost_evaluation_is_repeated_with_spare_epsilon(scene):
    federation = scene(policy="dp")
    crash(federation, Open, "validation", 1, **dp(3), **LETTERS)
    assert federation.run(**dp(3, spare_epsilon=2), **LETTERS)["privacy"]["epsilon"] == 5
    assert 4.99 < recomputed(federation, "a", "validation") <= 5
    assert 2.99 < recomputed(federation, "a", "test") <= 3


@pytest.mark.parametrize(("lost", "spare"), [("validation", 0), ("final", 2)])
def test_with_no_epsilon_to_repeat_an_evaluation_the_model_is_still_delivered(scene, lost, spare):
    federation = scene(policy="dp")
    at(federation, Open, lost, 1, lambda: "drop")
    metrics = federation.run(**dp(8, spare_epsilon=spare), **LETTERS)
    assert (metrics["test"], metrics["privacy"]["epsilon"]) == (None, 8)
    assert (metrics["rounds"][0]["validation"] is None) == (lost == "validation")
    assert "no ε was left" in (federation.result / "model/README.md").read_text()
    assert Coder.load(federation.result / "model").predict(["HTA"])[0]


def test_an_encoder_whose_only_validation_is_lost_is_still_kept(scene):
    federation = scene()
    at(federation, Open, "validation", 1, lambda: "drop")
    metrics = federation.run(stage="pretrain", encoder="tiny", tune="lora", local_steps=1, **dp(3))
    assert (metrics["encoder"]["round"], metrics["rounds"][1]["validation"]) == (1, None)
    assert list(federation.site_state("a").results.glob("*/*/encoder"))


def test_no_site_uploads_a_round_that_others_cannot_afford(scene):
    """The sum would be that site's update alone."""
    federation, job = scene(), {"rounds": 2, **dp(7), **LETTERS}
    at(federation, Upload, "update", 2, power_cut, site="c")
    with pytest.raises(PowerCut):
        federation.run(**job)
    federation.restart()
    assert "Round 2 changed nothing" in federation.run(**job)["warnings"][0]
    assert (federation.replies(Seed), train_steps(federation, "c")) == ([], ["update 1"])


def test_patients_without_budget_stay_refused_however_often_the_server_asks(scene, notes, tmp_path):
    rows = read_rows(notes["a"])
    export = write_rows(tmp_path / "a", rows)
    federation = scene(notes=notes | {"a": export}, policy="dp")
    for site in "bc":
        with_policy(federation, site, "epsilon: 8", "epsilon: 100")
    job = dp(7, only_with_budget=True) | LETTERS
    at(federation, Contribute, "update", 1, power_cut)
    with pytest.raises(PowerCut):
        federation.run(**job)
    start = next(task for _, task in federation.sent if isinstance(task, Start))
    federation.restart()
    write_rows(export, rows[:45])
    federation.run(**dp(7), **LETTERS)
    write_rows(export, rows)
    federation.restart()

    # With no round left to pay for, every patient is admitted.
    late = {"step": Step(purpose="final", round=1)}
    assert federation.ask("a", start.model_copy(update=late)).kind == "accepted"
    step = Step(purpose="update", round=1)
    back = Regroup(sites=federation.sites, step=step, moments=False, privacy=UNBOUNDED)
    assert [federation.ask("a", back).rule for _ in range(2)] == ["budget", "budget"]
    beyond = {"step": Step(purpose="update", round=50)}
    assert federation.ask("b", start.model_copy(update=beyond)).rule == "out_of_order"


def test_a_pipeline_states_the_epsilon_of_a_site_that_left_in_its_first_stage(scene, four):
    federation = scene(notes=four, policy="dp")
    for site in "abc":
        with_policy(federation, site, "job_epsilon: null", "job_epsilon: 1")
    at(federation, Contribute, "update", 2, lambda: federation.away.add("d"))
    metrics = federation.run(**PIPELINE | {"head": "quick", "tune": "none"} | dp(8))
    assert metrics["privacy"]["epsilon"] >= recomputed(federation, "d", "train") > 1


def test_a_resumed_pipeline_keeps_to_its_own_encoder(scene):
    federation = scene()
    job = PIPELINE | {"pretrain": {"rounds": 1, "local_steps": 1}, "rounds": 1, "tune": "none"}
    crash(federation, Contribute, "labels", 0, **job)
    newer = federation.run(**job, seed=1)["encoder"]["digest"]
    shutil.rmtree(federation.result)
    federation.restart()
    own = federation.run(**job)["encoder"]["digest"]
    assert {reply.encoder_digest for reply in federation.replies(Accepted)} == {own} != {newer}


def test_sites_that_restart_can_keep_an_encoder_from_before_the_restart(scene):
    federation, job = scene(), {"stage": "pretrain", "encoder": "tiny", "local_steps": 1}
    crash(federation, Contribute, "update", 2, **job, tune="lora", rounds=2)
    with mock.patch("fedicd.server.rounds.is_best", return_value=False):
        assert federation.run(**job, tune="lora", rounds=2)["encoder"]["round"] == 1


def test_a_server_that_keeps_repeating_a_round_gets_no_more_than_the_jobs_epsilon(scene):
    federation = scene(policy="dp")

    def lose_every_reveal(site, task):
        asked = [t for _, t in federation.sent if isinstance(t, Contribute)]
        lost = isinstance(task, Reveal) and site == "c" and asked[-1].purpose == "update"
        return None if lost else task

    federation.tamper = lose_every_reveal
    with pytest.raises(FedicdError):
        federation.run(rounds=3, retries=6, **dp(2), **LETTERS)
    assert len(train_steps(federation)) == 7
    assert recomputed(federation, "a", "train") <= 2


def test_a_first_stage_that_resumes_leaves_the_second_its_half(scene):
    job = PIPELINE | {"head": "quick", "tune": "none"} | dp(5)
    federation = scene(policy="dp")
    crash(federation, Contribute, "update", 2, **job)
    assert federation.run(**job)["privacy"]["epsilon"] == 5
    noise = [c.noise for c in spent(federation).charges if c.split == "train"]
    assert noise[1] == pytest.approx(noise[0], rel=1e-3)


def test_under_dp_whether_an_update_is_in_range_shows_only_once_it_is_charged(scene):
    federation, before = scene(policy="dp"), []
    at(federation, Upload, "update", 1, lambda: before.extend(train_steps(federation)), site="a")
    assert refused(federation, value_range=1e-6, **dp(1), **LETTERS) == {"bad_update"}
    assert isinstance(federation.sent[-1][1], Upload)
    assert (before, train_steps(federation)) == ([], ["update 1"])
