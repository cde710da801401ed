"""Whole jobs under differential privacy, and what they leave on the ledger."""

import errno
import json
import shutil
from unittest import mock

import numpy as np
import pytest

from fedicd import Coder
from fedicd.corpus.source import Source
from fedicd.documents import write_document
from fedicd.evaluation.counts import UNIT
from fedicd.models.bundle import read_bundle_files
from fedicd.models.encoders.files import EncoderFiles
from fedicd.models.training.coding import Coding
from fedicd.protocol import replies
from fedicd.protocol.refusals import Refused
from fedicd.protocol.tasks import Contribute, Start
from fedicd.settings import Settings
from fedicd.site.admission import admit
from fedicd.site.budget.spending import Spending
from fedicd.site.budget.statement import statement
from fedicd.site.policy import find_policy
from fedicd.site.stage import Stage
from tests.accounting import independent_epsilon
from tests.protocol.test_refusals import refused
from tests.scenes import files_with_marker, read_rows, titles_of, write_rows

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("quick_head")]


def dp(epsilon, **options):
    return {"dp": {"epsilon": epsilon, **options}, "batch_size": 16}


def spent(federation, site="a"):
    site_state = federation.site_state(site)
    return statement(site_state.ledger(), site_state.policy().dp)


def recomputed(federation, site, split):
    return independent_epsilon(c for c in spent(federation, site).charges if c.split == split)


def again(federation):
    shutil.rmtree(federation.result, ignore_errors=True)
    federation.restart()
    return federation


def listed(notes):
    codes = {code for row in read_rows(notes["a"]) for code in row["codes"]}
    return {"label_list": sorted(codes), "labels": {"list": "list"}}


def with_policy(federation, site, old, new):
    path = federation.site_state(site).policy_file
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))
    federation.restart()


def test_a_job_learns_within_its_epsilon_and_releases_no_exact_count(scene, notes):
    federation = scene(policy="dp")
    options = {"rounds": 4, "local_epochs": 8, "learning_rate": 0.05, "titles": titles_of(notes)}
    metrics = federation.run(head="mention", **dp(8, evaluations=2), **listed(notes), **options)

    assert metrics["privacy"] == {"epsilon": 8.0, "delta": 1e-6, "unit": "patient"}
    for site in notes:
        assert spent(federation, site).epsilon == 8.0
        for split in ("train", "validation", "test"):
            assert 7.99 < recomputed(federation, site, split) <= 8
    assert [r["round"] for r in metrics["rounds"] if r["validation"]] == [2, 4]
    assert (metrics["notes"], metrics["codes"], metrics["test"]["macro_f1"]) == ({}, [], None)
    assert not federation.replies(replies.CountTable)
    assert {len(r.labels.patients) for r in federation.replies(replies.LabelList)} == {0}
    card = (federation.result / "model" / "README.md").read_text()
    assert all(words in card for words in ("ε = 8.0", "δ = 1e-06", "**patient**", "at each"))
    assert not files_with_marker(federation.result)
    assert not [
        p for p in files_with_marker(federation.site_state("a").folder) if "ledger" in p.name
    ]

    coder, held_out = Coder.load(federation.result / "model"), federation.split("test")
    best = [found[0].code for found in coder.predict([note.text for note in held_out], top=1)]
    assert np.mean([code in note.codes for code, note in zip(best, held_out, strict=True)]) > 0.5


def test_each_release_is_on_the_disk_before_its_masked_vector_leaves(scene):
    federation, seen = scene(policy="dp"), []
    release = federation.members["a"].gate.release

    def watch(packet):
        if '"masked_vector"' in packet["header"]:
            asked = [t for _, t in federation.sent if isinstance(t, Contribute)][-1]
            charged = [charge.step for charge in spent(federation).charges]
            seen.append((f"{asked.purpose} {asked.round}", charged[-1:]))
        return release(packet)

    federation.members["a"].gate.release = watch
    federation.run(**dp(2), rounds=2)
    assert seen == [
        ("census 0", []),
        ("labels 0", []),
        ("update 1", ["update 1"]),
        ("validation 1", ["update 1"]),
        ("update 2", ["update 2"]),
        ("validation 2", ["validation 2"]),
        ("final 2", ["final 2"]),
    ]


@pytest.mark.parametrize("stage", [{}, {"stage": "pretrain", "tune": "lora", "encoder": "tiny"}])
def test_scores_get_the_noise_that_is_charged_for(scene, stage):
    federation, real, added = scene(policy="dp"), Stage.contribute, []
    zeros = mock.Mock(return_value=np.zeros(20_000, np.int64))

    def measured(self, row, task):
        if row.split in ("validation", "test"):
            with mock.patch.object(self._sums[row.sum], "contribute", zeros):
                noise = real(self, row, task)[1]
            added.append((self.state.name, row.split, f"{row.purpose} {row.round}", noise.std()))
        return real(self, row, task)

    with mock.patch.object(Stage, "contribute", measured):
        federation.run(**dp(3), **stage)
    assert len(added) == 6
    for site, split, step, deviation in added:
        (charge,) = (c for c in spent(federation, site).charges if c.step == step)
        assert (charge.split, charge.noise) == (split, pytest.approx(deviation / UNIT, rel=0.04))


@pytest.mark.parametrize(
    "options", [{"head": "linear"}, {"head": "attention", "tune": "lora"}, {"head": "mention"}]
)
def test_a_pipeline_spends_one_epsilon_on_both_stages(scene, notes, options):
    federation = scene(policy="dp")
    metrics = federation.run(
        stage="pipeline",
        encoder="tiny",
        pretrain={"rounds": 2, "local_steps": 2},
        local_steps=2,
        **dp(5),
        **listed(notes),
        **options,
    )
    assert metrics["privacy"]["epsilon"] == spent(federation).epsilon == 5.0
    assert 4.99 < recomputed(federation, "b", "train") <= 5
    assert 4.99 < recomputed(federation, "b", "validation") <= 5
    assert 2 < EncoderFiles(federation.result / "encoder").guarantee.epsilon < 4
    assert [r["round"] for r in metrics["rounds"] if r["validation"]] == [0, 2, 1]


def test_epsilon_composes_over_separate_jobs_also_above_ten(scene):
    federation = scene(policy="open-data")
    pretraining = {"stage": "pretrain", "tune": "full", "encoder": "tiny", "name": "clinical"}
    federation.run(**pretraining, **dp(12), local_steps=2)
    first = again(federation).run(encoder="clinical", **dp(20))["privacy"]["epsilon"]
    files = read_bundle_files(federation.result / "model")
    continued = {"encoder": "clinical", "init_from": "coder", "model_files": files}
    second = again(federation).run(**continued, **dp(15))["privacy"]["epsilon"]

    largest = []
    for site in "abc":
        largest.append(
            max(recomputed(federation, site, s) for s in ("train", "validation", "test"))
        )
        assert spent(federation, site).epsilon == pytest.approx(largest[-1], abs=2e-4)
    assert 20 < first < max(largest) <= second < 1.25 * max(largest)


def test_an_ancestor_without_dp_leaves_the_model_with_no_epsilon(scene):
    federation = scene()
    federation.run(stage="pretrain", tune="lora", encoder="tiny", name="clinical", local_steps=1)
    assert (spent(federation).epsilon, len(spent(federation).groups)) == (None, 1)
    metrics = again(federation).run(encoder="clinical", **dp(1))
    assert metrics["privacy"] == {"epsilon": None, "delta": None}
    assert any("has no ε" in warning for warning in metrics["warnings"])
    assert "unbounded" in (federation.result / "model" / "README.md").read_text()

    shutil.copyfile(find_policy("dp"), federation.site_state("a").policy_file)
    assert refused(again(federation), **dp(1)) == {"budget"}


@pytest.mark.parametrize("policy", ["dp", "two-site-dp"])
@pytest.mark.parametrize(
    ("settings", "rule"),
    [
        ({}, "dp_required"),
        ({"stage": "evaluate", "model": "coder"}, "dp_required"),
        (dp(8.01), "budget"),
        (dp(8.01, only_with_budget=True), "budget"),
        ({"stage": "pipeline", "encoder": "tiny", **dp(9)}, "budget"),
    ],
)
def test_a_job_without_dp_or_past_the_budget_is_refused_at_once(scene, policy, settings, rule):
    federation = scene(policy=policy)
    assert refused(federation, **settings) == {rule}
    assert {task.kind for _, task in federation.sent} == {"start"}
    assert not spent(federation).charges


def test_renaming_copying_or_extending_a_dataset_buys_no_budget(scene, notes, tmp_path):
    federation = scene(policy="dp")
    federation.run(**dp(7))
    for site, path in notes.items():
        rows = [row | {"id": f"copy {row['id']}"} for row in read_rows(path)]
        new = [row | {"id": f"new {row['id']}", "patient": f"new {row['patient']}"} for row in rows]
        datasets = {
            "renamed": path,
            "copied": write_rows(tmp_path / f"{site}-copy.jsonl", rows[::-1]),
            "extended": write_rows(tmp_path / f"{site}-more.jsonl", rows + new),
        }
        site_state = federation.site_state(site)
        write_document(
            site_state.config_file, site_state.config().model_copy(update={"datasets": datasets})
        )
    for dataset in datasets:
        assert refused(again(federation), dataset=dataset, **dp(6)) == {"budget"}

    with (
        mock.patch.object(Coding, "read", autospec=True, side_effect=Coding.read) as read,
        mock.patch.object(Coding, "score", autospec=True, side_effect=Coding.score) as score,
    ):
        metrics = again(federation).run(dataset="extended", **dp(6, only_with_budget=True))
    used = {n.patient for call in read.mock_calls + score.mock_calls for n in call.args[1]}
    assert {patient[:4] for patient in used} == {"new "}
    assert sum(metrics["patients"].values()) == 170
    assert [(g.epsilon, g.patients) for g in spent(federation).groups] == [(7, 70), (6, 70)]


def test_a_patient_added_while_a_job_runs_is_not_read(scene, notes, tmp_path):
    own = {site: shutil.copy(path, tmp_path) for site, path in notes.items()}
    federation = scene(notes={site: tmp_path / path for site, path in own.items()}, policy="dp")

    def add_patients(site, task):
        if isinstance(task, Contribute) and task.purpose == "census":
            rows = read_rows(notes[site])
            late = [row | {"id": f"late {n}", "patient": n} for n, row in enumerate(rows)]
            write_rows(tmp_path / own[site], rows + late)
        return task

    federation.tamper = add_patients
    metrics = federation.run(stage="pretrain", tune="lora", encoder="tiny", local_steps=1, **dp(1))
    read = sum(
        len(site._stage.state.model.objective.patients()) for site in federation.members.values()
    )
    assert read == metrics["patients"]["train"]


def test_asking_for_a_round_again_draws_no_new_noise(scene):
    federation = scene(policy="dp")

    def retry(site, task):
        if isinstance(task, Contribute) and task.purpose == "update":
            federation.ask(site, task)
            return task.model_copy(update={"attempt": 2})
        return task

    federation.tamper = retry
    with mock.patch("fedicd.models.training.loop.train_round") as training:
        federation.run(**dp(4))
    assert training.call_count == 3
    assert [c.step for c in spent(federation).charges].count("update 1") == 1


def test_of_two_jobs_at_once_the_second_is_refused_before_it_trains(scene):
    federation = scene(policy="dp")
    start = federation.job(**dp(7)).start(federation.sites)
    assert isinstance(federation.ask("a", start), replies.Accepted)
    running = federation.members["a"]
    assert refused(again(federation), **dp(7)) == {"budget"}
    again(federation).run(**dp(1))
    del running
    again(federation).run(**dp(7))
    assert 7 < spent(federation).epsilon < 8


def test_a_full_disk_releases_nothing(scene):
    federation = scene(policy="dp")
    full = mock.patch(
        "fedicd.site.budget.ledger_file.LedgerFile.append",
        side_effect=OSError(errno.ENOSPC, "full"),
    )

    def fill(site, task):
        if isinstance(task, Contribute) and (task.purpose, site) == ("update", "a"):
            full.start()
        return task

    federation.tamper = fill
    try:
        assert refused(federation, **dp(4)) == {"disk_full"}
    finally:
        full.stop()
    since = [type(t) is Contribute and t.purpose for _, t in federation.sent].index("update")
    kinds = {reply.kind for _, reply in federation.received[since:]}
    assert kinds == {"offer", "refusal"}


@pytest.mark.parametrize(("policy", "settings"), [("dp", dp(1)), ("standard", {})])
def test_a_missing_ledger_stops_any_job(scene, policy, settings):
    federation = scene(policy=policy)
    federation.site_state("b").ledger().path.unlink()
    assert refused(federation, **settings) == {"ledger"}


@pytest.mark.parametrize(("policy", "settings"), [("dp", dp(7)), ("standard", {})])
def test_putting_back_the_ledger_stops_any_job(scene, policy, settings):
    federation = scene(policy=policy)
    older = {
        path: path.read_bytes() for path in federation.site_state("b").folder.glob("ledger*.json*")
    }
    federation.run(**settings)
    for path, content in older.items():
        path.write_bytes(content)
    for _ in range(2):
        assert refused(again(federation), **dp(0.5)) == {"ledger"}


def test_a_job_that_asks_for_the_whole_limit_gets_the_noise_that_fits_its_order(scene):
    federation = scene(policy="dp")
    site_state, settings = federation.site_state("a"), {"batch_size": 1, "local_steps": 1}
    plans = {}
    for epsilon in (4, 8):
        start = federation.job(**dp(epsilon) | settings).start(federation.sites)
        spending = Spending(
            admit(start, site_state, site_state.policy()), site_state, site_state.policy().dp, "job"
        )
        plans[epsilon] = [spending.plan[0]["train"].mechanism]
    assert 3.99 < independent_epsilon(plans[4]) <= 4
    assert 7.99 < independent_epsilon(plans[8], orders=[4]) <= 8
    assert independent_epsilon(plans[8]) < 7.5


def test_a_site_may_demand_more_noise_and_the_largest_epsilon_is_stated(scene):
    federation = scene(policy="dp")
    with_policy(federation, "a", "job_epsilon: null", "job_epsilon: 1")
    assert federation.run(**dp(3))["privacy"]["epsilon"] == 3
    assert [spent(federation, site).epsilon for site in "abc"] == [1, 3, 3]


def test_notes_without_a_patient_need_the_policys_consent(scene, notes, tmp_path):
    rows = [row | {"patient": None} for row in read_rows(notes["c"])]
    unnamed = Source(notes=write_rows(tmp_path / "c.jsonl", rows), one_note_per_patient=True)
    federation = scene(notes=notes | {"c": unnamed}, policy="dp")
    assert refused(federation, **dp(3)) == {"dp_unit"}
    with_policy(federation, "c", "unit: patient", "unit: note")
    assert federation.run(**dp(3))["privacy"]["unit"] == "note"
    assert ["named no patient" in spent(federation, s).headline() for s in "ac"] == [False, True]


def test_a_failing_local_report_does_not_tell_the_server_what_codes_a_site_has(scene):
    federation = scene(policy="dp")
    with mock.patch("fedicd.site.own_result.own_report", side_effect=IndexError):
        federation.run(**dp(1))
    assert federation.site_state("a").newest_model("coder")
    assert "own report could not be written" in federation.site_state("a").log_file.read_text()


def test_a_pipeline_keeps_its_reservation_and_follows_a_patient_who_changes_split(
    scene, notes, tmp_path
):
    copies = {site: write_rows(tmp_path / site, read_rows(path)) for site, path in notes.items()}
    federation, real, rivals = scene(notes=copies, policy="dp"), Spending.reserve, []
    moved = federation.split("train", "a")[0].patient

    def move_patient(site, task):
        if isinstance(task, Start) and task.settings["stage"] == "head":
            rows = read_rows(notes["a"])
            write_rows(
                copies["a"], [r | {"split": "test"} if r["patient"] == moved else r for r in rows]
            )
        return task

    def reserve_after_a_rival(self):
        if self.job.settings.stage == "head":
            site_state = federation.site_state("b")
            rival = admit(
                federation.job(**dp(4)).start(federation.sites), site_state, site_state.policy()
            )
            with pytest.raises(Refused, match="budget") as caught:
                Spending(rival, site_state, site_state.policy().dp, "rival")
            rivals.append(caught)
        real(self)

    federation.tamper = move_patient
    with mock.patch.object(Spending, "reserve", reserve_after_a_rival):
        metrics = federation.run(
            stage="pipeline", encoder="tiny", pretrain={"rounds": 1, "local_steps": 1}, **dp(7.5)
        )
    assert (metrics["privacy"]["epsilon"], spent(federation).epsilon, len(rivals)) == (7.5, 7.5, 3)


def test_a_site_without_test_patients_can_join_an_evaluation(scene, notes, tmp_path, trained):
    rows = [row | {"split": "train"} for row in read_rows(notes["c"])]
    federation = scene(notes=notes | {"c": write_rows(tmp_path / "c.jsonl", rows)}, policy="dp")
    files = read_bundle_files(trained.result / "model")
    assert federation.run(stage="evaluate", model="m", model_files=files, **dp(1))["test"]
    assert [len(spent(federation, site).charges) for site in "abc"] == [1, 1, 0]


def test_an_evaluation_charges_only_test_patients_and_a_preflight_nobody(scene, trained):
    federation = scene(policy="dp")
    assert federation.run(preflight=True, **dp(8))["preflight"]["ready"]
    files = read_bundle_files(trained.result / "model")
    metrics = again(federation).run(stage="evaluate", model="m", model_files=files, **dp(8))
    assert [charge.split for charge in spent(federation).charges] == ["test"]
    assert metrics["privacy"]["epsilon"] == 8
    assert metrics["test"]["threshold"] == json.loads(files["bundle.json"])["threshold"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"dp": {"clip": 2}}, "no effect without"),
        ({"head": "linear", **dp(1)}, "public list"),
        ({"labels": {"min_share": 0.01}, **dp(1)}, "count codes"),
        (dp(0), "greater than"),
        (dp(1, delta=0.5), "not permitted"),
    ],
)
def test_settings_that_dp_cannot_honour_are_errors(settings, message):
    with pytest.raises(ValueError, match=message):
        Settings(**settings)


def test_two_copies_of_one_run_cannot_each_spend_its_epsilon(scene):
    federation = scene()
    site_state, start = federation.site_state("a"), federation.job(**dp(4)).start(federation.sites)
    policy = site_state.policy()
    job = admit(start, site_state, policy)
    one, other = (Spending(job, site_state, policy.dp, "") for _ in range(2))
    one.charge("train", "update 1")
    with pytest.raises(Refused, match="same run"):
        other.charge("train", "update 1")
    one.charge("validation", "validation 1")
