"""A site's metrics, for its own staff. They are numbers and fixed words, and stay at the site."""

import math
import threading
from functools import partial
from pathlib import Path
from typing import Protocol, get_args

from fedicd.errors import FedicdError
from fedicd.site.approval.desk import Desk
from fedicd.site.audit import AuditLog
from fedicd.site.budget.ledger import Ledger
from fedicd.site.budget.statement import statement
from fedicd.site.policy import DpPolicy, Policy
from fedicd.site.tally import Tally
from fedicd.telemetry.scrape import STAGES, Certificates, Collector, Scrape
from fedicd.telemetry.status import Activity, SiteStatus, read_statuses

ACTIVITIES = get_args(Activity)
_LEDGER_WAIT_SECONDS = 1.0

METRICS = {
    "fedicd_site_job_info": "Always 1. The job's name, and the id that the audit log has.",
    "fedicd_site_job_running": "1 while the job's process runs at this site.",
    "fedicd_site_stage": "1 for the job's stage.",
    "fedicd_site_round": "The round that the stage has reached.",
    "fedicd_site_rounds": "The rounds that the stage will run.",
    "fedicd_site_activity": "1 for what the job is doing. All are 0 once it has ended.",
    "fedicd_site_step": "The place in the activity: notes read, training steps, or notes scored.",
    "fedicd_site_steps": "The length of the activity.",
    "fedicd_site_last_progress_timestamp_seconds": "When the job last got further.",
    "fedicd_site_training_steps_total": "Training steps taken.",
    "fedicd_site_training_seconds_total": "The time that the training steps took.",
    "fedicd_site_device_memory_bytes": "What the job holds on its GPU, or its resident memory.",
    "fedicd_site_budget_spent_epsilon": "The most that a patient has spent. +Inf if unbounded.",
    "fedicd_site_budget_limit_epsilon": "The policy's limit for a patient. +Inf if it has none.",
    "fedicd_site_budget_left_epsilon": "The limit less what was spent, and at least 0.",
    "fedicd_site_releases_total": "Replies that left the site, by kind.",
    "fedicd_site_released_bytes_total": "The size of the replies that left the site.",
    "fedicd_site_refusals_total": "Refusals, by rule.",
    "fedicd_site_requests_waiting": "Jobs that wait for the word of the site's staff.",
    "fedicd_site_audit_damaged_lines": "Lines of the audit log that are not entries.",
}


class SiteState(Protocol):
    @property
    def folder(self) -> Path: ...
    @property
    def split_key_file(self) -> Path: ...
    @property
    def audit(self) -> AuditLog: ...
    def policy(self) -> Policy: ...
    def ledger(self) -> Ledger: ...


class _Spending:
    """Composing a long ledger takes seconds, and a frozen job may hold its lock for ever.

    So it is read only when it has changed, beside the scrape, which may give the figure before.
    """

    def __init__(self, site_state: SiteState) -> None:
        self._site_state = site_state
        self._version: object = None
        self._reader: threading.Thread | None = None
        self.epsilon: float | None = None
        self.readable: bool | None = None

    def refresh(self, policy: DpPolicy) -> None:
        if self._reader and self._reader.is_alive():
            return
        files = [
            self._site_state.split_key_file,
            *sorted(self._site_state.folder.glob("ledger*.json*")),
        ]
        version = policy, [_version_of(path) for path in files]
        if version != self._version or not self.readable:
            self._version = version
            self._reader = threading.Thread(target=self._read, args=[policy], daemon=True)
            self._reader.start()
            self._reader.join(_LEDGER_WAIT_SECONDS)

    def _read(self, policy: DpPolicy) -> None:
        try:
            spent = statement(self._site_state.ledger(), policy).epsilon
        except (FedicdError, OSError):
            self.epsilon, self.readable = None, False
        else:
            self.epsilon, self.readable = math.inf if spent is None else spent, True


def _version_of(path: Path) -> tuple[int, int] | None:
    try:
        found = path.stat()
    except OSError:
        return None
    return found.st_size, found.st_mtime_ns


class SiteCollector(Collector):
    def __init__(self, name: str, site_state: SiteState, certificates: Certificates) -> None:
        super().__init__(METRICS, certificates, site=name)
        self._site_state = site_state
        self._spending = _Spending(site_state)
        self._tally = Tally(site_state.audit.path)
        self._desk = Desk(site_state.folder, site_state.audit)

    def fill(self, scrape: Scrape) -> None:
        for status, alive in read_statuses(self._site_state.folder, SiteStatus):
            _add_job(scrape, status, alive=alive)
        self._add_budget(scrape)
        self._add_audit(scrape)

    def _add_budget(self, scrape: Scrape) -> None:
        try:
            policy = self._site_state.policy().dp
        except FedicdError:
            scrape.add("fedicd_file_readable", 0, file="policy")
            return
        scrape.add("fedicd_file_readable", 1, file="policy")
        self._spending.refresh(policy)
        spent, limit = self._spending.epsilon, policy.epsilon
        scrape.add("fedicd_file_readable", self._spending.readable, file="ledger")
        scrape.add("fedicd_site_budget_limit_epsilon", math.inf if limit is None else limit)
        if spent is not None:
            scrape.add("fedicd_site_budget_spent_epsilon", spent)
            left = math.inf if limit is None else max(limit - spent, 0)
            scrape.add("fedicd_site_budget_left_epsilon", left)

    def _add_audit(self, scrape: Scrape) -> None:
        tally = self._tally
        readable = tally.catch_up()
        scrape.add("fedicd_file_readable", readable, file="audit_log")
        # Zeros in the meantime would make every old refusal look new once the log is restored.
        if not readable:
            return
        for kind, count in tally.releases.items():
            scrape.add("fedicd_site_releases_total", count, kind=kind)
        for rule, count in tally.refusals.items():
            scrape.add("fedicd_site_refusals_total", count, rule=rule)
        scrape.add("fedicd_site_released_bytes_total", tally.released_bytes)
        scrape.add("fedicd_site_audit_damaged_lines", tally.damaged_lines)
        waiting = [case for case in self._desk.cases() if case.status == "waiting"]
        scrape.add("fedicd_site_requests_waiting", len(waiting))


def _add_job(scrape: Scrape, status: SiteStatus, *, alive: bool) -> None:
    add = partial(scrape.add, run=status.run)
    activity = status.activity if alive else None
    add("fedicd_site_job_info", 1, name=status.name, job_id=status.job_id)
    add("fedicd_site_job_running", alive)
    scrape.add_choice("fedicd_site_stage", "stage", STAGES, status.stage, run=status.run)
    scrape.add_choice("fedicd_site_activity", "activity", ACTIVITIES, activity, run=status.run)
    add("fedicd_site_round", status.round)
    add("fedicd_site_rounds", status.rounds)
    add("fedicd_site_step", status.step)
    add("fedicd_site_steps", status.steps)
    add("fedicd_site_last_progress_timestamp_seconds", status.last_progress)
    add("fedicd_site_training_steps_total", status.training_steps)
    add("fedicd_site_training_seconds_total", status.training_seconds)
    add("fedicd_site_device_memory_bytes", status.device_memory_bytes if alive else 0)
