import math
import time

import pytest

from fedicd.evaluation.counts import count_grid
from fedicd.evaluation.scores import overall_scores
from fedicd.server import exporter as server
from fedicd.server import watch
from fedicd.telemetry.status import ENDED_RUNS_KEPT, FOLDER, run_label
from tests.telemetry.statuses import Metrics, member, server_job


@pytest.fixture
def scrape(tmp_path):
    collector = server.ServerCollector(tmp_path, {})
    return lambda: Metrics.of(collector)


def test_two_jobs_at_once_are_told_apart_and_outlive_their_processes(tmp_path, scrape):
    first = server_job(tmp_path, "one", round=2, epsilon=1.5, retries={"damaged": 2})
    second = server_job(tmp_path, "two", round=7, stage="pretrain")
    metrics = scrape()
    assert metrics.by("job_state", "run", state="running") == {"one": 1, "two": 1}
    assert metrics.by("job_epsilon", "run") == {"one": 1.5, "two": math.inf}
    assert metrics.by("job_retries_total", "run", cause="damaged") == {"one": 2, "two": 0}
    assert metrics.chosen("job_stage", "stage", run="two") == ["pretrain"]
    first.status.state = "finished"
    first.publish()
    first.close()
    second.close()
    metrics = scrape()
    assert metrics.chosen("job_state", "state", run="one") == ["finished"]
    assert metrics.chosen("job_state", "state", run="two") == ["stopped"]
    assert metrics.by("job_round", "run") == {"one": 2, "two": 7}


def test_a_site_is_missing_when_silent_or_left_out_while_the_job_runs(tmp_path, scrape):
    sites = {
        "present": member(silent_for=35),
        "silent": member(silent_for=46),
        "unheard": member(last_seen=None),
        "left-out": member(taking_part=False),
    }
    board = server_job(tmp_path, sites=sites)
    metrics = scrape()
    assert metrics.chosen("member_missing", "site") == ["silent", "unheard", "left-out"]
    assert (metrics.one("job_sites_taking_part"), metrics.one("job_sites_missing")) == (1, 3)
    board.status.started = time.time()
    board.publish()
    assert scrape().chosen("member_missing", "site") == ["left-out"]
    board.close()
    assert scrape().one("job_sites_missing") == 0


def test_labels_stay_bounded_whatever_a_status_holds(tmp_path, scrape):
    for number in range(3 * ENDED_RUNS_KEPT):
        odd = f"odd{number}"
        refusals = {odd: 1, f"{odd}b": 2, "tune": 4}
        fields = {"stage": odd, "scores": {odd: 1}, "phase_seconds": {odd: 1}}
        server_job(tmp_path, f"run-{number}", sites={"a": member(refusals=refusals)}, **fields)
    metrics = scrape()
    assert len(metrics.by("job_round", "run")) == ENDED_RUNS_KEPT + 1
    assert metrics.by("member_refusals_total", "rule") == {"other": 3, "tune": 4}
    assert "odd" not in repr(metrics.samples)


def test_every_phase_and_score_of_a_job_has_its_label():
    assert server.PHASES == watch.PHASES
    assert {"loss", *server.SCORES} == overall_scores(count_grid([], []), 0.5).keys()


def test_a_renewed_certificate_replaces_that_of_an_older_run(tmp_path, scrape):
    for run, when, expiry in [("a", 10, 100), ("b", 20, 200), ("c", 5, 50), ("d", 30, None)]:
        sites = {"a": member(certificate_expiry=expiry)}
        server_job(tmp_path, run, last_progress=when, sites=sites)
    assert scrape().one("member_certificate_expiry_timestamp_seconds") == 200


def test_a_damaged_status_hides_no_other_and_the_unknown_is_left_out(tmp_path, scrape):
    server_job(tmp_path, "whole", round_seconds=None, scores={})
    (tmp_path / FOLDER / "cut.json").write_text('{"run": "cu')
    metrics = scrape()
    assert metrics.by("job_round", "run") == {"whole": 3}
    assert not metrics.by("job_validation_loss", "run")
    assert not metrics.by("job_last_round_duration_seconds", "run")


def test_only_a_validated_coder_is_called_fine_or_collapsed(tmp_path, scrape):
    server_job(tmp_path, "preflight", scores={})
    server_job(tmp_path, "pretraining", scores={"loss": 2.0})
    server_job(tmp_path, "fine")
    server_job(tmp_path, "collapsed", collapsed=True)
    assert scrape().by("job_collapsed", "run") == {"fine": 0, "collapsed": 1}


def test_a_run_is_tied_to_its_name_and_the_consoles_id(tmp_path, scrape):
    server_job(tmp_path, run_label("new-coder", 32 * "a"), job_id="7c9e-66")
    assert scrape().by("job_info", "name", job_id="7c9e-66") == {"new-coder": 1}
