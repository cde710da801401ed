"""Each hospital's own model: what it adds, and that none of it leaves."""

import json
import shutil
from unittest import mock

import pytest

from fedicd import Coder
from fedicd.job import Job
from fedicd.models.bundle import read_bundle_files
from fedicd.protocol.replies import Refusal
from fedicd.protocol.tasks import Finish
from fedicd.site.history.choice import use_model
from fedicd.site.history.kept import kept_models
from tests.protocol.test_private_jobs import dp
from tests.scenes import fedicd, read_rows, small_catalogue, succeed, write_rows

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("own_models")]

LOCAL_WORD, RARE_CODE = "zurbarán", "A00.1"
LOCAL_NOTE = f"Acude por síndrome de {LOCAL_WORD}."
JOB = {"rounds": 3, "local_epochs": 3, "batch_size": 8}
LETTERS = {"labels": {"level": "letter"}}


@pytest.fixture
def files(notes, tmp_path):
    """Four of a's patients have a code that nobody else has, under a name of a's own."""
    rare = [
        {
            "id": f"r{n}",
            "patient": f"r{n}",
            "text": LOCAL_NOTE,
            "codes": [RARE_CODE],
            "split": "train",
        }
        for n in range(4)
    ]
    return notes | {"a": write_rows(tmp_path / "a.jsonl", read_rows(notes["a"]) + rare)}


def kept(federation, site="a"):
    return kept_models(federation.site_state(site))[-1]


def suggests_it(folder):
    return RARE_CODE in [s.code for s in Coder.load(folder).predict([LOCAL_NOTE], top=0)[0]]


def report(federation, site="a"):
    return json.loads((kept(federation, site).result / "metrics.json").read_text())


def test_it_knows_what_the_floor_keeps_out_and_no_job_can_carry_it(scene, files, tmp_path):
    federation = scene(notes=files)
    federation.run(**JOB)
    state, own = federation.site_state("a"), kept(federation).for_coders
    use_model(state, kept(federation).id, None)
    assert suggests_it(state.coders_model)
    assert not suggests_it(federation.result)
    assert not suggests_it(kept(federation, "b").for_coders)
    assert own.stat().st_mode & 0o077 == 0
    page = (kept(federation).result / "report.html").read_text()
    assert "a's own report" in page
    assert report(federation)["date"] in page

    # By name, a job gets the shared one.
    shared = read_bundle_files(federation.result / "model")
    assert read_bundle_files(state.newest_model("coder")) == shared
    for job, key in (("evaluate", "model"), ("icd-head", "init_from")):
        ended = fedicd("job", "new", job, "--out", tmp_path / job, f"--set={key}={own}")
        assert (ended.status, (tmp_path / job).exists()) == (2, False)
        assert "hospital's own model" in ended.err
    succeed("job", "new", "evaluate", "--out", tmp_path / "job", f"--set=model={federation.result}")
    shutil.copytree(own, tmp_path / "job/app/config/model", dirs_exist_ok=True)
    with pytest.raises(Exception, match="hospital's own model"):
        Job.read(tmp_path / "job/app/config")
    federation.restart()
    carrying = federation.job(stage="evaluate", model="coder", model_files=read_bundle_files(own))
    refusal = federation.ask("b", carrying.start(federation.sites))
    assert (type(refusal), refusal.rule) == (Refusal, "model")


def test_the_server_gets_the_same_whether_it_is_trained_or_fails(scene, few_notes):
    def received(federation):
        federation.run(**LETTERS)
        random = ("offer", "sealed_keys", "masked_vector")
        opened = (r for _, r in federation.received if r.kind not in random)
        # Each federation has keys of its own.
        replies = [
            (r.model_dump(exclude={"signature", "signatures"}), [a.tolist() for a in r.arrays])
            for r in opened
            if "seed" not in r.kind
        ]
        return repr(replies), read_bundle_files(federation.result / "model")

    trained, failed = scene(notes=few_notes), scene(notes=few_notes)
    with mock.patch("fedicd.site.own_result.train_own_model", side_effect=MemoryError):
        without = received(failed)
    assert received(trained) == without
    assert kept(trained).for_coders != kept(trained).folder
    assert kept(failed).for_coders == kept(failed).folder
    assert "could not be" in report(failed)["warnings"][0]
    assert "MemoryError" in failed.site_state("a").log_file.read_text()


def test_a_site_that_it_kills_keeps_the_shared_model_and_the_job_finishes(scene, few_notes):
    federation = scene(notes=few_notes, policy="dp")
    federation.tamper = lambda site, task: None if (site, task.kind) == ("a", "finish") else task
    assert federation.run(**LETTERS | dp(4))["final_split"]
    assert ["own" in report(federation, site) for site in "ab"] == [False, True]
    assert [len(report(federation, site)["warnings"]) for site in "ab"] == [1, 0]
    assert "a did not say that it has finished its own model." in federation.lines
    federation.restart()
    federation.ask("a", federation.job(**LETTERS | dp(1)).start(federation.sites))
    assert federation.ask("a", Finish()).rule == "out_of_order"


def test_under_dp_it_has_exact_counts_and_costs_no_budget(scene, files):
    federation = scene(notes=files, policy="dp")
    federation.run(**JOB | dp(8))
    assert suggests_it(kept(federation).for_coders)
    assert all(charge.curve for _, charge in federation.site_state("a").ledger().spending())


@pytest.mark.parametrize(
    "job", [{"head": "linear"}, {"head": "attention", "tune": "lora"}, {"hierarchy": "fuzzy"}]
)
def test_every_kind_of_head_leaves_one_with_the_sites_rare_codes(scene, few_notes, job):
    federation = scene(notes=few_notes)
    federation.run(encoder="tiny", local_steps=1, **job)
    own, shared = (Coder.load(f)._model for f in (kept(federation).for_coders, federation.result))
    assert set(shared.labels.supported) < set(own.labels.supported)


def test_a_comparison_gives_no_verdict_on_few_notes(scene, few_notes):
    federation = scene(notes=few_notes)
    assert "gain" not in federation.run(compare_alone=True, **LETTERS)
    assert report(federation)["gain"]["verdict"] == "too few notes to tell"
    assert "too few notes to tell" in (kept(federation).result / "report.html").read_text()


def test_one_hospital_trains_one_with_no_federation(files, tmp_path):
    out = tmp_path / "alone"
    with small_catalogue():
        said = succeed("train", files["a"], "--out", out, "--set=rounds=4", "--set=batch_size=4")
        refused = fedicd("train", files["a"], "--out", tmp_path / "no", "--set=dp.epsilon=4")
    assert suggests_it(out)
    assert "as sensitive as the notes" in said
    assert "No federation" in (out / "report.html").read_text()
    assert (
        fedicd("job", "new", "evaluate", "--out", tmp_path / "j", f"--set=model={out}").status == 2
    )
    assert (refused.status, "Drop" in refused.err) == (2, True)
