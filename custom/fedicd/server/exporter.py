"""The server's metrics. They come from the jobs' statuses and its own certificates alone."""

import math
import time
from collections import Counter
from functools import partial
from pathlib import Path
from typing import get_args

from fedicd.evaluation.counts import CUTOFFS
from fedicd.telemetry.scrape import STAGES, Certificates, Collector, Scrape, known_rule
from fedicd.telemetry.status import PHASES, Cause, Member, ServerStatus, read_statuses

# Four heartbeats in a row, so that one lost on a busy link raises no alarm.
MISSING_AFTER_SECONDS = 45

STATES = ("running", "finished", "stopped", "failed")
SCORES = (
    "micro_f1",
    "micro_precision",
    "micro_recall",
    "map",
    *(f"precision_at_{k}" for k in CUTOFFS),
    "auc",
    "auc_error",
    "exact_match",
    "suggested_share",
    "outside_label_set",
    "threshold",
)

METRICS = {
    "fedicd_job_info": "Always 1. The job's name, and the console's id for its last submission.",
    "fedicd_job_state": "1 for the job's state. A job that was killed is stopped.",
    "fedicd_job_stage": "1 for the job's stage.",
    "fedicd_job_round": "The round that the stage has reached.",
    "fedicd_job_rounds": "The rounds that the stage will run.",
    "fedicd_job_start_timestamp_seconds": "When the job was started, or last resumed.",
    "fedicd_job_last_progress_timestamp_seconds": "When the job last got further.",
    "fedicd_job_last_round_duration_seconds": "How long the last finished round took.",
    "fedicd_job_phase_seconds_total": "Time spent in each phase.",
    "fedicd_job_retries_total": "Steps that were tried again, by cause.",
    "fedicd_job_resumes_total": "Times that the job went on from a checkpoint.",
    "fedicd_job_sites_taking_part": "Sites in the roster that are not missing.",
    "fedicd_job_sites_missing": "Sites that are left out of a running job, or silent.",
    "fedicd_job_validation_loss": "The pooled loss of the last validated round.",
    "fedicd_job_validation_score": "The pooled scores of the last validated round.",
    "fedicd_job_collapsed": "1 if the model suggests no correct code, or nearly every code.",
    "fedicd_job_epsilon": "The job's privacy cost. +Inf without differential privacy.",
    "fedicd_member_taking_part": "1 if the site is in the roster and is not missing.",
    "fedicd_member_missing": "1 if the site is left out of a running job, or silent.",
    "fedicd_member_last_seen_timestamp_seconds": "The last sign of life of the site's job process.",
    "fedicd_member_sent_bytes_total": "What the server sent to the site.",
    "fedicd_member_received_bytes_total": "What the server received from the site.",
    "fedicd_member_refusals_total": "The site's refusals, for each rule that it has used.",
    "fedicd_member_awaiting_approval": "1 for a site whose staff have yet to approve the job.",
    "fedicd_member_certificate_expiry_timestamp_seconds": (
        "When the certificate that the site last showed expires."
    ),
}


class ServerCollector(Collector):
    def __init__(self, state: Path, certificates: Certificates) -> None:
        super().__init__(METRICS, certificates)
        self._state = state

    def fill(self, scrape: Scrape) -> None:
        expiries: dict[str, float] = {}
        runs = list(read_statuses(self._state, ServerStatus))
        # A job that was refused is another run when it is submitted again.
        newest = {s.name: s.run for s, _ in sorted(runs, key=lambda run: run[0].started)}
        # The latest last, so that a renewed certificate replaces the one of an older run.
        for status, alive in sorted(runs, key=lambda run: run[0].last_progress):
            state = "stopped" if status.state == "running" and not alive else status.state
            _add_job(scrape, status, state)
            _add_members(scrape, status, running=state == "running")
            if alive or newest[status.name] == status.run:
                _add_awaited(scrape, status)
            for site, member in status.sites.items():
                if member.certificate_expiry is not None:
                    expiries[site] = member.certificate_expiry
        for site, expiry in expiries.items():
            scrape.add("fedicd_member_certificate_expiry_timestamp_seconds", expiry, site=site)


def _add_job(scrape: Scrape, status: ServerStatus, state: str) -> None:
    add = partial(scrape.add, run=status.run)
    add("fedicd_job_info", 1, name=status.name, job_id=status.job_id)
    scrape.add_choice("fedicd_job_state", "state", STATES, state, run=status.run)
    scrape.add_choice("fedicd_job_stage", "stage", STAGES, status.stage, run=status.run)
    add("fedicd_job_round", status.round)
    add("fedicd_job_rounds", status.rounds)
    add("fedicd_job_start_timestamp_seconds", status.started)
    add("fedicd_job_last_progress_timestamp_seconds", status.last_progress)
    add("fedicd_job_last_round_duration_seconds", status.round_seconds)
    for phase in PHASES:
        add("fedicd_job_phase_seconds_total", status.phase_seconds.get(phase, 0), phase=phase)
    for cause in get_args(Cause):
        add("fedicd_job_retries_total", status.retries.get(cause, 0), cause=cause)
    add("fedicd_job_resumes_total", status.resumes)
    add("fedicd_job_validation_loss", status.scores.get("loss"))
    for score in SCORES:
        add("fedicd_job_validation_score", status.scores.get(score), score=score)
    # Only a coder that was validated can be called fine.
    add("fedicd_job_collapsed", status.collapsed if "micro_f1" in status.scores else None)
    add("fedicd_job_epsilon", math.inf if status.epsilon is None else status.epsilon)


def _add_members(scrape: Scrape, status: ServerStatus, *, running: bool) -> None:
    missing = {site for site, m in status.sites.items() if running and _is_missing(m, status)}
    present = {site for site, m in status.sites.items() if m.taking_part} - missing
    scrape.add("fedicd_job_sites_taking_part", len(present), run=status.run)
    scrape.add("fedicd_job_sites_missing", len(missing), run=status.run)
    for site, member in status.sites.items():
        add = partial(scrape.add, run=status.run, site=site)
        add("fedicd_member_taking_part", site in present)
        add("fedicd_member_missing", site in missing)
        add("fedicd_member_last_seen_timestamp_seconds", member.last_seen)
        add("fedicd_member_sent_bytes_total", member.sent_bytes)
        add("fedicd_member_received_bytes_total", member.received_bytes)
        refusals: Counter[str] = Counter()
        for rule, count in member.refusals.items():
            refusals[known_rule(rule)] += count
        for rule, count in refusals.items():
            add("fedicd_member_refusals_total", count, rule=rule)


def _add_awaited(scrape: Scrape, status: ServerStatus) -> None:
    for site, member in status.sites.items():
        if request := member.awaited_request:
            labels = {"run": status.run, "site": site, "request": request}
            scrape.add("fedicd_member_awaiting_approval", 1, **labels)


def _is_missing(member: Member, status: ServerStatus) -> bool:
    # After a start or a resume, a site gets the same time to start its job process.
    since = max(member.last_seen or 0, status.started)
    return not member.taking_part or time.time() - since > MISSING_AFTER_SECONDS
