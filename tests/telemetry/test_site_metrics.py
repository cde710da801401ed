import fcntl
import math
import threading
from unittest import mock

import pytest

from fedicd.protocol.refusals import RULES
from fedicd.site import exporter as site
from fedicd.site.audit import Entry
from fedicd.site.budget.statement import statement
from tests.scenes import MARKER
from tests.telemetry.statuses import Metrics, log, new_site_state, site_job, spend


@pytest.fixture
def site_state(tmp_path):
    return new_site_state(tmp_path / "home", "dp")


def scraper(site_state):
    collector = site.SiteCollector("a", site_state, {})
    return lambda: Metrics.of(collector)


@pytest.fixture
def scrape(site_state, monkeypatch):
    # A busy machine must not turn a slow read of the ledger into the figure before.
    monkeypatch.setattr(site, "_LEDGER_WAIT_SECONDS", 60)
    return scraper(site_state)


def budget(metrics):
    return [metrics.one(f"site_budget_{part}_epsilon") for part in ("spent", "left", "limit")]


def test_of_two_jobs_the_one_that_ended_keeps_its_counts_and_holds_no_memory(site_state, scrape):
    boards = [site_job(site_state, "one"), site_job(site_state, "two", activity="scoring")]
    assert scrape().chosen("site_activity", "activity", run="one") == ["training"]
    boards[0].close()
    metrics = scrape()
    assert metrics.chosen("site_activity", "activity", run="one") == []
    assert metrics.chosen("site_activity", "activity", run="two") == ["scoring"]
    assert metrics.by("site_device_memory_bytes", "run") == {"one": 0, "two": 5e8}
    assert metrics.by("site_training_steps_total", "run") == {"one": 40, "two": 40}


def test_the_budget_is_the_statements_and_is_composed_only_after_a_change(site_state, scrape):
    assert budget(scrape()) == [0, 8, 8]
    spend(site_state, noise=2)
    spent = statement(site_state.ledger(), site_state.policy().dp).epsilon
    with mock.patch.object(site, "statement", wraps=statement) as composed:
        assert budget(scrape()) == budget(scrape()) == [spent, 8 - spent, 8]
        assert composed.call_count == 1
    site_state.policy_file.write_text(
        site_state.policy_file.read_text().replace("epsilon: 8", "epsilon: 1")
    )
    assert budget(scrape()) == [spent, 0, 1]


def test_work_without_dp_is_unbounded_and_so_is_a_policy_without_a_limit(tmp_path, scrape):
    site_state = new_site_state(tmp_path / "plain", "standard")
    spend(site_state, noise=None)
    assert budget(scraper(site_state)()) == 3 * [math.inf]


@pytest.mark.parametrize(
    ("name", "label"),
    [
        ("ledger.jsonl", "ledger"),
        ("ledger.seal.json", "ledger"),
        ("split.key", "ledger"),
        ("policy.yaml", "policy"),
    ],
)
def test_a_damaged_file_shows_until_it_is_restored(site_state, scrape, name, label):
    site_job(site_state)
    assert set(scrape().by("file_readable", "file").values()) == {1}
    content = (site_state.folder / name).read_bytes()
    (site_state.folder / name).write_bytes(b"[" + content)
    metrics = scrape()
    assert metrics.one("file_readable", file=label) == 0
    assert (metrics.by("site_budget_left_epsilon", "site"), metrics.one("site_round")) == ({}, 3)
    (site_state.folder / name).write_bytes(content)
    assert budget(scrape()) == [0, 8, 8]


def test_a_job_frozen_with_the_ledgers_lock_does_not_hold_up_the_scrape(
    site_state, scrape, monkeypatch
):
    scrape()
    spend(site_state, noise=2)
    monkeypatch.setattr(site, "_LEDGER_WAIT_SECONDS", 0.05)
    with (site_state.folder / "ledger.lock").open("ab") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        thaw = threading.Timer(5, fcntl.flock, [lock, fcntl.LOCK_UN])
        thaw.start()
        assert budget(scrape()) == [0, 8, 8]
        thaw.cancel()


def test_each_line_of_the_audit_log_is_read_once_and_only_when_whole(site_state, scrape):
    assert scrape().by("site_refusals_total", "rule") == dict.fromkeys([*RULES, "other"], 0)
    log(site_state, "offer")
    log(site_state, "refusal", "budget")
    whole = site_state.audit.path.read_bytes()
    site_state.audit.path.write_bytes(whole[:-20])
    assert scrape().chosen("site_refusals_total", "rule") == []
    site_state.audit.path.write_bytes(whole + b"torn\n")
    with mock.patch.object(Entry, "model_validate_json", wraps=Entry.model_validate_json) as parsed:
        scrape()
        metrics = scrape()
    assert parsed.call_count == 2
    assert metrics.one("site_refusals_total", rule="budget") == 1
    assert metrics.chosen("site_releases_total", "kind") == ["offer"]
    assert metrics.one("site_released_bytes_total") == 10
    assert metrics.one("site_audit_damaged_lines") == 1


def test_a_lost_audit_log_shows_and_a_restored_one_is_counted_afresh(site_state, scrape):
    log(site_state, "offer")
    backup = site_state.audit.path.read_bytes()
    log(site_state, "offer")
    assert scrape().one("site_releases_total", kind="offer") == 2
    site_state.audit.path.unlink()
    metrics = scrape()
    assert metrics.one("file_readable", file="audit_log") == 0
    assert not metrics.by("site_refusals_total", "rule")
    site_state.audit.path.write_bytes(backup)
    assert scrape().one("site_releases_total", kind="offer") == 1


def test_no_text_from_a_status_the_log_or_the_ledger_becomes_a_label(site_state, scrape):
    site_job(site_state, stage=MARKER)
    log(site_state, MARKER, job=MARKER)
    log(site_state, "refusal", MARKER)
    spend(site_state, noise=2, patients=[MARKER])
    metrics = scrape()
    assert metrics.chosen("site_releases_total", "kind") == ["other"]
    assert metrics.chosen("site_refusals_total", "rule") == ["other"]
    assert MARKER not in repr(metrics.samples)
