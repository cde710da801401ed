"""Reads what the record shows, and makes the page."""

from collections import defaultdict
from dataclasses import dataclass, field
from datetime import UTC, datetime

from fedicd.errors import InputError
from fedicd.protocol.refusals import FAULT_RULES
from fedicd.reports.translation import render_in
from fedicd.site.budget.ledger_file import WRITE_OFF, Cost, patients_of
from fedicd.site.budget.statement import Statement, statement
from fedicd.site.events import JobStarted, RequestChanged
from fedicd.site.history.choice import model_in_use
from fedicd.site.history.kept import kept_models
from fedicd.site.record.fields import flat
from fedicd.site.record.jobs import Jobs
from fedicd.site.record.timeline import Timeline
from fedicd.site.state_folder import SiteState
from fedicd.version import VERSION


@dataclass
class _Log:
    jobs: Jobs = field(default_factory=Jobs)
    timeline: Timeline = field(default_factory=Timeline)
    lines: int = 0
    link: str | None = None
    """The `previous` of its last line, which stands for every line before that."""
    since: datetime | None = None
    broken: list[int] = field(default_factory=list)


@dataclass(frozen=True)
class Page:
    html: str
    problems: list[str]
    """Why it may be incomplete. The page says so too."""


def record_page(site_state: SiteState, site: str, language: str) -> Page:
    """A damaged log or ledger is when an officer most needs the page, so neither stops it."""
    policy, problems = site_state.policy(), []
    log: _Log | None = None
    try:
        log = _read_log(site_state)
    except OSError as error:
        problems.append(f"{site_state.audit.path}: {error.strerror}. Restore the audit log.")
    if log and log.broken:
        problems.append(
            f"The log was damaged or edited at line {log.broken[0]}. Keep a copy, and investigate."
        )
    costs: list[Cost] = []
    spent: Statement | None = None
    try:
        ledger = site_state.ledger()
        costs, spent = ledger.spending(), statement(ledger, policy.dp)
    except InputError as error:
        problems.append(str(error))

    read, today = log or _Log(), flat(policy.model_dump(mode="json"))
    read.timeline.add_policy(today)
    models, by_run = kept_models(site_state), defaultdict(list)
    for model in models:
        by_run[model.origin.job, model.origin.run].append(model.id)
    html = render_in(
        language,
        __package__,
        "record.html",
        site=site,
        now=datetime.now(UTC),
        version=VERSION,
        log=log,
        jobs=read.jobs.with_costs(costs),
        timeline=read.timeline,
        policy=today,
        spent=spent,
        patients=len(patients_of(cohort for cohort, charge in costs if charge.step != WRITE_OFF)),
        models=by_run,
        in_use=model_in_use(site_state, models),
        flat=flat,
        faults=FAULT_RULES,
    )
    return Page(html, problems)


def _read_log(site_state: SiteState) -> _Log:
    log = _Log()
    for log.lines, entry, follows in site_state.audit.read():
        if not follows:
            log.broken.append(log.lines)
        log.link = entry.previous if entry else None
        if entry is None:
            continue
        log.since = log.since or entry.when
        # A command that the site refused, or a write-off, is logged like a reply but has no job.
        is_reply = entry.event is None and entry.rule != "server_command"
        is_reply &= entry.kind != "write_off"
        of_a_request = isinstance(entry.event, RequestChanged) and entry.job
        if is_reply or of_a_request or isinstance(entry.event, JobStarted):
            log.jobs.add(entry)
        if not is_reply:
            log.timeline.add(entry)
    return log
