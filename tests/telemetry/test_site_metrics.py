import fcntl
import math
import threading
from unittest import mock

import pytest

from fedicd.privacy.audit import Entry
from fedicd.privacy.budget import statement
from fedicd.privacy.rules import RULES
from fedicd.telemetry import site
from tests.scenes import MARKER
from tests.telemetry.statuses import Metrics, log, new_home, site_job, spend


@pytest.fixture
def home(tmp_path):
    return new_home(tmp_path / "home", "dp")


def scraper(home):
    collector = site.SiteCollector("a", home, {})
    return lambda: Metrics.of(collector)


@pytest.fixture
def scrape(home, monkeypatch):
    # A busy machine must not turn a slow read of the ledger into the figure before.
    monkeypatch.setattr(site, "_LEDGER_WAIT_SECONDS", 60)
    return scraper(home)


def budget(metrics):
    return [metrics.one(f"site_budget_{part}_epsilon") for part in ("spent", "left", "limit")]


def test_of_two_jobs_the_one_that_ended_keeps_its_counts_and_holds_no_memory(home, scrape):
    boards = [site_job(home, "one"), site_job(home, "two", activity="scoring")]
    assert scrape().chosen("site_activity", "activity", run="one") == ["training"]
    boards[0].close()
    metrics = scrape()
    assert metrics.chosen("site_activity", "activity", run="one") == []
    assert metrics.chosen("site_activity", "activity", run="two") == ["scoring"]
    assert metrics.by("site_device_memory_bytes", "run") == {"one": 0, "two": 5e8}
    assert metrics.by("site_training_steps_total", "run") == {"one": 40, "two": 40}


def test_the_budget_is_the_statements_and_is_composed_only_after_a_change(home, scrape):
    assert budget(scrape()) == [0, 8, 8]
    spend(home, noise=2)
    spent = statement(home.ledger(), home.policy().dp).epsilon
    with mock.patch.object(site, "statement", wraps=statement) as composed:
        assert budget(scrape()) == budget(scrape()) == [spent, 8 - spent, 8]
        assert composed.call_count == 1
    home.policy_file.write_text(home.policy_file.read_text().replace("epsilon: 8", "epsilon: 1"))
    assert budget(scrape()) == [spent, 0, 1]


def test_work_without_dp_is_unbounded_and_so_is_a_policy_without_a_limit(tmp_path, scrape):
    home = new_home(tmp_path / "plain", "standard")
    spend(home, noise=None)
    assert budget(scraper(home)()) == 3 * [math.inf]


@pytest.mark.parametrize(
    ("name", "label"),
    [
        ("ledger.jsonl", "ledger"),
        ("ledger.seal.json", "ledger"),
        ("split.key", "ledger"),
        ("policy.yaml", "policy"),
    ],
)
def test_a_damaged_file_shows_until_it_is_restored(home, scrape, name, label):
    site_job(home)
    assert set(scrape().by("file_readable", "file").values()) == {1}
    content = (home.folder / name).read_bytes()
    (home.folder / name).write_bytes(b"[" + content)
    metrics = scrape()
    assert metrics.one("file_readable", file=label) == 0
    assert (metrics.by("site_budget_left_epsilon", "site"), metrics.one("site_round")) == ({}, 3)
    (home.folder / name).write_bytes(content)
    assert budget(scrape()) == [0, 8, 8]


def test_a_job_frozen_with_the_ledgers_lock_does_not_hold_up_the_scrape(home, scrape, monkeypatch):
    scrape()
    spend(home, noise=2)
    monkeypatch.setattr(site, "_LEDGER_WAIT_SECONDS", 0.05)
    with (home.folder / "ledger.lock").open("ab") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        thaw = threading.Timer(5, fcntl.flock, [lock, fcntl.LOCK_UN])
        thaw.start()
        assert budget(scrape()) == [0, 8, 8]
        thaw.cancel()


def test_each_line_of_the_audit_log_is_read_once_and_only_when_whole(home, scrape):
    assert scrape().by("site_refusals_total", "rule") == dict.fromkeys([*RULES, "other"], 0)
    log(home, "offer")
    log(home, "refusal", "budget")
    whole = home.audit.path.read_bytes()
    home.audit.path.write_bytes(whole[:-20])
    assert scrape().chosen("site_refusals_total", "rule") == []
    home.audit.path.write_bytes(whole + b"torn\n")
    with mock.patch.object(Entry, "model_validate_json", wraps=Entry.model_validate_json) as parsed:
        scrape()
        metrics = scrape()
    assert parsed.call_count == 2
    assert metrics.one("site_refusals_total", rule="budget") == 1
    assert metrics.chosen("site_releases_total", "kind") == ["offer"]
    assert metrics.one("site_released_bytes_total") == 10
    assert metrics.one("site_audit_damaged_lines") == 1


def test_a_lost_audit_log_shows_and_a_restored_one_is_counted_afresh(home, scrape):
    log(home, "offer")
    backup = home.audit.path.read_bytes()
    log(home, "offer")
    assert scrape().one("site_releases_total", kind="offer") == 2
    home.audit.path.unlink()
    metrics = scrape()
    assert metrics.one("file_readable", file="audit_log") == 0
    assert not metrics.by("site_refusals_total", "rule")
    home.audit.path.write_bytes(backup)
    assert scrape().one("site_releases_total", kind="offer") == 1


def test_no_text_from_a_status_the_log_or_the_ledger_becomes_a_label(home, scrape):
    site_job(home, stage=MARKER)
    log(home, MARKER, job=MARKER)
    log(home, "refusal", MARKER)
    spend(home, noise=2, patients=[MARKER])
    metrics = scrape()
    assert metrics.chosen("site_releases_total", "kind") == ["other"]
    assert metrics.chosen("site_refusals_total", "rule") == ["other"]
    assert MARKER not in repr(metrics.samples)
