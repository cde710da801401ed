"""Sites whose staff decide, and a server that would rather they did not."""

import functools
import json
import shutil
from datetime import timedelta
from unittest import mock

import pytest

from fedicd.deploy.jobs import CONFIG, find_job
from fedicd.job import Job
from fedicd.models.bundle import read_bundle_files
from fedicd.protocol.replies import Masked, Refusal
from fedicd.protocol.tasks import Contribute, Open, Start, Upload
from fedicd.server.aggregator import SiteRefusal
from fedicd.server.exporter import ServerCollector
from fedicd.settings import Settings
from fedicd.site.approval import decisions, desk
from fedicd.site.approval.submitter import SignedJob
from fedicd.site.exporter import SiteCollector
from fedicd.site.session import Site
from tests.protocol.test_private_jobs import dp, with_policy
from tests.protocol.test_refusals import changing
from tests.protocol.test_resume import PowerCut, at, power_cut
from tests.scenes import write_encoder
from tests.telemetry.statuses import Metrics

pytestmark = pytest.mark.usefixtures("quick_head")

SHIPPED = {"head": "mention", "local_epochs": 2}
LETTERS = {"labels": {"level": "letter"}}
PIPELINE = {"stage": "pipeline", "encoder": "tiny", "pretrain": {"rounds": 1, "local_steps": 1}}
TITLED = {"labels": {"descriptions": "titles.tsv"}, "titles": {"G10": "corea"}}
PROBES = {
    "one note's step": {"head": "linear", "encoder": "tiny", "local_steps": 1, "batch_size": 1},
    "a surname as a synonym": {"synonyms": {"G10": ["Zubizarreta"]}},
    "a surname as a title": {"titles": {"G10": "Zubizarreta"}},
    "one code": {"label_list": ["G10"]},
    "no code": {"label_list": []},
}


@pytest.fixture
def strict(scene, few_notes):
    return functools.partial(scene, notes=few_notes, approves=False)


@pytest.fixture
def federation(strict):
    return strict()


def answer(federation, site="a", job=None, run=32 * "0", **settings):
    """To the first task, from a process that has just started."""
    federation.restart()
    return federation.ask(
        site, (job or federation.job(**settings)).start(federation.sites, run=run)
    )


def verdict(federation, site="a", **settings):
    reply = answer(federation, site, **settings)
    return reply.rule if isinstance(reply, Refusal) else reply.kind


def stopped(federation, **settings):
    federation.received.clear()
    with pytest.raises(SiteRefusal) as caught:
        federation.run(**settings)
    return caught.value


def approved(federation, days=30, **settings):
    for site in federation.sites:
        assert verdict(federation, site, **settings) == "approval"
    federation.approve_waiting(days=days)
    federation.restart()
    return federation


def withdraw(federation, site):
    (case,) = federation.desk(site).cases()
    federation.desk(site).decline(case.request, "the officer")


def travel(monkeypatch, days):
    then = decisions.now() + timedelta(days=days)
    monkeypatch.setattr(decisions, "now", lambda: then)


def events(federation, site="a"):
    entries = (entry for _, entry, _ in federation.site_state(site).audit.read())
    return [e.kind for e in entries if e.kind in ("requested", "approved", "declined", "withdrawn")]


@pytest.mark.parametrize("probe", PROBES)
def test_a_probing_job_is_refused_until_it_is_approved(federation, probe):
    job = SHIPPED | PROBES[probe]
    refusal = stopped(federation, **job)
    (case,) = federation.desk("a").cases()
    assert (refusal.exit_status, refusal.rules) == (2, dict.fromkeys("abc", "approval"))
    assert f"request {case.id} at a, b, c" in str(refusal)
    assert {reply.kind for _, reply in federation.received} == {"refusal"}
    federation.approve_waiting("a")
    assert [verdict(federation, site, **job) for site in "ab"] == ["accepted", "approval"]
    assert events(federation) == ["requested", "approved"]


def test_no_note_is_read_for_a_job_that_waits(federation, monkeypatch):
    monkeypatch.setattr("fedicd.site.admission.stated_splits", lambda _: 1 / 0)
    assert [verdict(federation), verdict(federation, **SHIPPED)] == ["approval", "site_error"]


@pytest.mark.parametrize("name", ["icd-head", "icd-head-dp", "compare", "preflight"])
def test_a_shipped_job_needs_nobodys_word(federation, name):
    shipped = Job.read(find_job(name) / CONFIG).settings
    job = Job(shipped.model_copy(update={"encoder": "none", "rounds": 1}))
    assert verdict(federation, job=job) == "accepted"
    assert federation.desk("a").cases() == []


def test_a_kept_model_whose_job_brought_words_is_not_evaluated_unasked(strict):
    job = LETTERS | {"synonyms": {"G10": ["Zubizarreta"]}}
    federation = approved(strict(), **job)
    federation.run(**job)
    settings = Settings(stage="evaluate", name="evaluation", model="coder")
    assert verdict(federation, job=Job(settings)) == "approval"


def test_a_kept_model_is_evaluated_and_the_same_one_in_a_job_waits(strict):
    federation = approved(strict(), **LETTERS)
    federation.run(**LETTERS)
    settings = Settings(stage="evaluate", name="evaluation", model="coder")
    carried = Job(settings, model_files=read_bundle_files(federation.result / "model"))
    assert [verdict(federation, job=job) for job in (Job(settings), carried)] == [
        "accepted",
        "approval",
    ]


@pytest.mark.parametrize(
    ("policy", "change", "job", "expected"),
    [
        ("standard", "every_job", SHIPPED, "approval"),
        ("standard", "every_job", SHIPPED | {"preflight": True}, "approval"),
        ("standard", "none", {}, "accepted"),
        ("standard", "changed_jobs", dp(1), "approval"),
        ("dp", "changed_jobs", dp(1), "accepted"),
        ("dp", "every_job", dp(1), "approval"),
    ],
)
def test_the_policy_says_which_jobs_wait(strict, policy, change, job, expected):
    federation = strict(policy=policy)
    with_policy(federation, "a", "approval: changed_jobs", f"approval: {change}")
    assert verdict(federation, **job) == expected


def test_staff_may_decline_a_job_that_would_not_have_waited(federation):
    with_policy(federation, "a", "approval: changed_jobs", "approval: every_job")
    assert verdict(federation, **SHIPPED) == "approval"
    withdraw(federation, "a")
    with_policy(federation, "a", "approval: every_job", "approval: changed_jobs")
    assert verdict(federation, **SHIPPED) == "declined"


def test_another_name_does_not_get_a_shipped_job_past_those_who_declined_it(federation):
    assert verdict(federation, **SHIPPED, name="other") == "accepted"
    with_policy(federation, "a", "approval: changed_jobs", "approval: every_job")
    assert verdict(federation, **SHIPPED) == "approval"
    withdraw(federation, "a")
    with_policy(federation, "a", "approval: every_job", "approval: changed_jobs")
    assert verdict(federation, **SHIPPED, name="other") == "approval"


def test_an_approval_serves_no_other_job(federation):
    job = {"titles": {"I10": "tensión"}, "synonyms": {"I10": ["HTA"]}, "label_list": ["I10", "E11"]}
    approved(federation, **job)
    others = [
        {"titles": {"I10": "Zubizarreta"}},
        {"synonyms": {"I10": ["HTA", "Zubizarreta"]}},
        {"label_list": ["I10"]},
        {"batch_size": 1},
        {"name": "another"},
    ]
    assert {verdict(federation, **job | other) for other in others} == {"approval"}
    assert verdict(federation, **job, retries=9, resume=False, run=32 * "1") == "accepted"


def test_an_approval_serves_no_other_encoder_of_that_name(federation, few_notes, tmp_path):
    approved(federation, encoder="tiny")
    link = federation.site_state("a").encoders.path("tiny")
    link.unlink()
    link.symlink_to(write_encoder(tmp_path / "other", "bert", few_notes, seed=1).folder)
    assert verdict(federation, encoder="tiny") == "approval"


def test_an_approval_serves_no_other_time(federation, monkeypatch):
    approved(federation, days=2)
    for days, expected in ((1, "accepted"), (2, "approval"), (-4, "approval")):
        travel(monkeypatch, days)
        assert verdict(federation) == expected
    assert [case.status for case in federation.desk("a").cases()] == ["waiting"]
    assert events(federation) == ["requested", "approved", "requested"]


def test_an_approval_cannot_be_copied_from_another_site_or_from_before(federation):
    # Scratch sites share the key whose marks make each real site's log its own from the first line.
    assert verdict(federation, "b", dataset="other") == "dataset"
    assert {verdict(federation, site) for site in "ab"} == {"approval"}
    federation.approve_waiting("a")
    own, other = (federation.site_state(site) for site in "ab")
    approval = own.audit.path.read_bytes().splitlines(keepends=True)[-1]
    shutil.copytree(own.folder / "requests", other.folder / "requests", dirs_exist_ok=True)
    withdraw(federation, "a")
    for site_state in (own, other):
        with site_state.audit.path.open("ab") as log:
            log.write(approval)
    assert {verdict(federation, site) for site in "ab"} == {"approval"}


@pytest.mark.parametrize("damage", [b"", b"{\n"], ids=["removed", "garbled"])
def test_a_lost_withdrawal_does_not_revive_the_approval(federation, damage):
    withdraw(approved(federation), "a")
    assert verdict(federation) == "declined"
    log = federation.site_state("a").audit.path
    lines = log.read_bytes().splitlines(keepends=True)
    log.write_bytes(b"".join(damage if b'"withdrawn"' in line else line for line in lines))
    assert verdict(federation) == "approval"


def test_a_withdrawal_stops_the_next_sum_and_a_resumed_job_too(federation):
    job = LETTERS | {"rounds": 2}
    approved(federation, **job)
    seen = []

    def act():
        withdraw(federation, "b")
        seen.append(len(federation.received))

    at(federation, Upload, "update", 2, act)
    assert stopped(federation, **job).rules == {"b": "declined"}
    assert [reply.kind for site, reply in federation.received[seen[0] :] if site == "b"] == [
        "refusal"
    ]
    federation.restart()
    assert stopped(federation, **job).rules == {"b": "declined"}
    (case,) = federation.desk("b").cases()
    federation.desk("b").approve(case.request, "the officer", 1)
    federation.restart()
    assert federation.run(**job)["resumes"] == 1
    assert events(federation, "b") == ["requested", "approved", "withdrawn", "approved"]


def test_a_job_that_waits_shows_who_holds_it_and_outlasts_an_expiry(federation, monkeypatch):
    server = ServerCollector(federation.scratch_sites.server_state, {})
    staff = iter(["a", "bc", "a", "b", "c"])
    waiting = []

    def pause(seconds):
        own = SiteCollector("c", federation.site_state("c"), {})
        waiting.append(Metrics.of(own).one("site_requests_waiting"))
        federation.approve_waiting(next(staff, "abc"), days=1 if len(waiting) < 3 else 30)

    refusal = stopped(federation, **LETTERS, rounds=2)
    assert set(Metrics.of(server).chosen("member_awaiting_approval", "site")) == set("abc")
    federation.pause = pause
    at(federation, Contribute, "update", 2, lambda: travel(monkeypatch, 2), site="a")
    assert len(federation.run(**LETTERS, rounds=2, waits=True)["rounds"]) == 2
    request = federation.desk("a").cases()[0].id
    assert [line for line in federation.lines if "approval" in line][:2] == [
        f"Waiting for approval: request {request} at {sites}" for sites in ("a, b, c", "b, c")
    ]
    assert (request in str(refusal), waiting[:3]) == (True, [1, 1, 0])
    assert events(federation, "c") == 2 * ["requested", "approved"]
    assert Metrics.of(server).chosen("member_awaiting_approval", "site") == []


def test_a_decline_ends_the_wait(federation):
    federation.pause = lambda seconds: withdraw(federation, "b")
    assert stopped(federation, waits=True).rules["b"] == "declined"


def test_with_no_lifetime_limit_a_shipped_dp_job_waits_once_its_runs_add_up(federation):
    job = Job(Settings(**SHIPPED | {"encoder": "none"} | dp(2)))
    with_policy(federation, "a", "job_epsilon: 16", "job_epsilon: 2.5")
    verdicts = []
    with mock.patch("fedicd.site.approval.consent.is_changed", return_value=False):
        for _ in range(2):
            federation.restart()
            federation.run(**LETTERS | dp(2), resume=False)
            shutil.rmtree(federation.result)
            verdicts.append([verdict(federation, site, job=job) for site in "ab"])
    assert verdicts == [["accepted", "accepted"], ["approval", "accepted"]]
    (case,) = federation.desk("a").cases()
    assert "earlier runs add up to ε = 2." in case.request.protection


def test_an_approval_of_an_epsilon_serves_one_run(federation):
    job = LETTERS | dp(2)
    approved(federation, **job)
    # A run that released nothing has not used it.
    assert verdict(federation, **job, run=32 * "1") == "accepted"
    federation.restart()
    federation.run(**job)
    assert [case.status for case in federation.desk("a").cases()] == ["used"]
    shutil.rmtree(federation.result)
    federation.restart()
    assert set(stopped(federation, **job).rules.values()) == {"approval"}
    assert federation.replies(Masked) == []


@pytest.mark.slow
def test_a_pipelines_approval_covers_its_own_second_stage_and_no_other(federation, monkeypatch):
    job = PIPELINE | LETTERS
    approved(federation, **job)
    at(federation, Open, "labels", 0, power_cut)
    with pytest.raises(PowerCut):
        federation.run(**job)
    second = [task for _, task in federation.sent if isinstance(task, Start)][-1]
    assert (second.settings["stage"], len(federation.desk("a").cases())) == ("head", 1)

    def to(start):
        federation.restart()
        return federation.ask("a", start)

    assert to(second).kind == "accepted"
    pipeline = federation.desk("a").cases()[0].id
    for change in ({"run": 32 * "1"}, {"settings": second.settings | {"batch_size": 1}}):
        refusal = to(second.model_copy(update=change))
        assert (refusal.rule, refusal.request != pipeline) == ("approval", True)
    travel(monkeypatch, 31)
    assert (to(second).rule, to(second).request) == ("approval", pipeline)


def test_a_preflight_counts_patients_and_says_who_would_have_to_approve(federation):
    assert verdict(federation, "b") == "approval"
    federation.approve_waiting("b")
    federation.restart()
    metrics = federation.run(preflight=True)
    sites = {"a": "approval", "b": "accepted", "c": "approval"}
    assert (metrics["preflight"], metrics["notes"]) == ({"ready": False, "sites": sites}, {})
    assert metrics["patients"]["train"] == 39
    assert "The job would wait until the staff of a, c have approved it." in metrics["warnings"]
    assert federation.desk("a").cases() == []


def test_a_preflight_cannot_be_led_on_to_training(federation):
    federation.tamper = changing(Start, lambda t: {"settings": t.settings | {"preflight": True}})
    assert set(stopped(federation).rules.values()) == {"out_of_order"}


def test_a_server_cannot_fill_the_disk_or_write_on_the_screen(federation, monkeypatch):
    monkeypatch.setattr(desk, "MOST_UNDECIDED", 3)
    monkeypatch.setattr(desk, "LARGEST_FILES", 1000)
    hostile = "\x1b[2J\u202e\nSubmitted by: the minister\r\x9b"
    for number in range(6):
        job = {"titles": {"I10": hostile}, "synonyms": {"I10": [2000 * "x"]}, "seed": number}
        assert verdict(federation, **job) == "approval"
    cases = federation.desk("a").cases()
    assert (len(cases), events(federation)) == (3, 3 * ["requested"])
    assert {path.name for path in cases[0].folder.iterdir()} == {"request.json", "titles.txt"}
    shown = [line for file in cases[0].request.files for line in file.first_lines]
    (kept,) = (cases[0].folder / "titles.txt").read_text().splitlines()
    assert all(line.isprintable() and len(line) < 80 for line in [*shown, kept])
    assert len(json.dumps(cases[0].request.model_dump(mode="json"))) < 5000


@pytest.mark.parametrize(
    ("own", "has_digest", "sent", "name"),
    [
        (TITLED, True, TITLED, "ana"),
        ({}, False, {}, "ana"),
        ({}, False, {"seed": 1}, None),
        ({}, False, {"titles": {"G10": "Zubizarreta"}}, None),
        (TITLED, False, TITLED, None),
        (TITLED, False, TITLED | {"titles": {}}, None),
        (TITLED, True, TITLED | {"titles": {"G10": "Zubizarreta"}}, None),
    ],
)
def test_a_signature_counts_only_for_the_job_that_was_signed(
    federation, own, has_digest, sent, name
):
    job = federation.job(**own)
    signed = SignedJob("ana", "admin", job.settings, job.digest().hex() if has_digest else None)
    keys = federation.identities["a"], federation.authority.root
    federation.members["a"] = Site(federation.site_state("a"), *keys, "j", signature=lambda: signed)
    federation.ask("a", federation.job(**sent).start(federation.sites))
    submitter = federation.desk("a").cases()[0].request.submitter
    assert (submitter.name, "NOT VERIFIED" in submitter.text) == (name, name is None)
