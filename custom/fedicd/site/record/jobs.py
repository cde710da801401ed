"""Each job that reached a site, put together from the audit log's entries and the ledger."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from fedicd.corpus.splits import SPLITS
from fedicd.settings import FirstStage, Settings
from fedicd.site.audit import Entry
from fedicd.site.budget.ledger_file import WRITE_OFF, Cost, patients_of
from fedicd.site.budget.statement import JobSpending, job_spending
from fedicd.site.events import JobStarted, RequestChanged
from fedicd.site.record.fields import Fields, changed, flat

_MASKED = {"update": "masked_update", "words": "word_lists"}
_OF_THE_PROTOCOL = ("accepted", "done", "offer", "seed", "sealed_keys", "sealed_seeds", "signature")
_ALWAYS_SHOWN = ("encoder", "tune", "head", "rounds")
_SHOWN_ELSEWHERE = ("name", "stage", "dataset", "preflight")

Outcome = Literal["finished", "checked", "held", "refused", "stopped", "open"]


@dataclass
class RecordedJob:
    id: str
    first: datetime
    last: datetime
    stages: dict[str, JobStarted] = field(default_factory=dict)
    """Empty if the site never accepted it, or did so under the first release."""
    request: RequestChanged | None = None
    replies: Counter[str] = field(default_factory=Counter)
    sizes: Counter[str] = field(default_factory=Counter)
    refusals: Counter[str] = field(default_factory=Counter)
    costs: list[Cost] = field(default_factory=list)
    finished: bool = False
    last_rule: str | None = None
    """If its last reply was a refusal."""

    @property
    def start(self) -> JobStarted | None:
        return next(iter(self.stages.values()), None)

    @property
    def accepted(self) -> bool:
        return bool(self.stages or self.replies or self.costs)

    @property
    def outcome(self) -> Outcome:
        if self.finished:
            return "finished"
        if self.last_rule and self.accepted:
            return "stopped"
        if self.last_rule:
            return "held" if self.last_rule == "approval" else "refused"
        return "checked" if self.start and self.start.settings.get("preflight") else "open"

    @property
    def settings(self) -> Fields:
        """The main ones, and all others that are not at their default."""
        own = flat(self.start.settings) if self.start else {}
        defaults = flat(Settings().model_dump(mode="json"))
        defaults |= flat(FirstStage().model_dump(mode="json"), "pretrain.")
        main = _ALWAYS_SHOWN if own.get("stage") in ("head", "pipeline") else ()
        shown = dict.fromkeys([*main, *changed(defaults, own)])
        return {key: own[key] for key in shown if key in own and key not in _SHOWN_ELSEWHERE}

    @property
    def charged(self) -> dict[str, int]:
        """The ledger's patients, by split."""
        return {s: len(patients_of(c for c, x in self.costs if x.split == s)) for s in SPLITS}

    def spending(self, delta: float) -> JobSpending | None:
        return job_spending(self.costs, delta) if self.costs else None

    def add(self, entry: Entry) -> None:
        self.last = entry.when
        if isinstance(entry.event, JobStarted):
            self.stages[entry.event.stage] = entry.event
        elif isinstance(entry.event, RequestChanged):
            self.request = entry.event
        elif entry.rule:
            self.refusals[entry.rule] += 1
            self.last_rule = entry.rule
        else:
            self._add_reply(entry)

    def _add_reply(self, entry: Entry) -> None:
        self.replies[content := content_of(entry.kind, entry.step)] += 1
        self.sizes[content] += entry.size
        self.last_rule = None
        if entry.kind == "final_scores":
            self.finished = True
        elif entry.kind == "accepted":
            # At its final step this hands over an encoder, which is half of a pipeline.
            halfway = self.start is not None and self.start.settings.get("stage") == "pipeline"
            self.finished = entry.step.startswith("final") and not halfway


def content_of(kind: str, step: str) -> str:
    if kind == "masked_vector":
        return _MASKED.get(step.partition(" ")[0], "masked_counts")
    return "protocol" if kind in _OF_THE_PROTOCOL else kind


class Jobs:
    """The server chooses a job's id and may repeat one, so another run is another job."""

    def __init__(self) -> None:
        self._all: list[RecordedJob] = []
        self._latest: dict[str, RecordedJob] = {}

    def add(self, entry: Entry) -> None:
        job = self._latest.get(entry.job)
        if job is None or _is_another(job, entry):
            job = self._open(entry.job, entry.when)
        job.add(entry)

    def with_costs(self, costs: Iterable[Cost]) -> list[RecordedJob]:
        """The oldest first. A job that the ledger has is listed even if the log has lost it."""
        by_run: dict[tuple[str, str], list[Cost]] = defaultdict(list)
        for cost in costs:
            if cost[1].step != WRITE_OFF:
                by_run[cost[1].job, cost[1].run].append(cost)
        known = {(j.id, j.start.run if j.start else None): j for j in self._all if j.accepted}
        for (job_id, run), own in by_run.items():
            job = known.get((job_id, run)) or known.get((job_id, None))
            (job or self._open(job_id, own[0][1].when)).costs += own
        return sorted(self._all, key=lambda job: job.first)

    def _open(self, job_id: str, when: datetime) -> RecordedJob:
        self._all.append(job := RecordedJob(job_id, when, when))
        self._latest[job_id] = job
        return job


def _is_another(job: RecordedJob, entry: Entry) -> bool:
    if isinstance(entry.event, JobStarted):
        return job.start.run != entry.event.run if job.start else job.accepted
    asks = entry.event is not None or (entry.step == "start" and entry.rule is not None)
    return asks and job.start is not None and job.finished
