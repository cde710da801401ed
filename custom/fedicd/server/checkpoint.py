"""The server's checkpoint of a job. It lies in the state folder, and outlives the job's process."""

import contextlib
import secrets
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Literal

from filelock import FileLock, Timeout
from pydantic import BaseModel, Field

from fedicd.dp.guarantee import UNBOUNDED, Guarantee, RunId
from fedicd.errors import JobStopped
from fedicd.evaluation.scores import Scores
from fedicd.icd.labels import LabelSet
from fedicd.job import Job
from fedicd.protocol.signatures import BundleSignature, RoundProof
from fedicd.protocol.tasks import Step
from fedicd.reports.job_report import JobReport, Privacy
from fedicd.server.aggregator import Offset
from fedicd.settings import Settings
from fedicd.snapshot import Arrays, Snapshot, forget_abandoned

# The job process of a server that was killed takes a few seconds to notice.
_LOCK_SECONDS = 30


class Best(BaseModel):
    round: int
    scores: Scores
    """Empty if no validation could be afforded."""


class StageProgress(BaseModel):
    number: int = 0
    step: Step | None = None
    """The next one, or None until the sites have agreed on the labels."""
    concluded: bool = False
    """Whether all that is left is for the server to write the result."""
    members: list[str]
    """The sites that agreed on the labels. No other can join the stage."""
    roster: list[str] = Field(default_factory=list)
    """The sites of the last finished step."""
    carriers: list[str] = Field(default_factory=list)
    """The sites of the last averaged round, whose Adam moments go with its model."""
    encoder_digest: str | None = None
    guarantee: Guarantee = UNBOUNDED
    labels: LabelSet | None = None
    best: Best | None = None
    proofs: dict[int, RoundProof] = Field(default_factory=dict)
    """For each round whose model is kept. There is none for a round of the first release."""
    signatures: list[BundleSignature] = Field(default_factory=list)


class Progress(BaseModel):
    format: Literal[1] = 1
    run: RunId
    submission: str | None
    finished: bool = False
    resumes: int = 0
    seconds: float = 0.0
    stage: StageProgress
    metrics: JobReport


class JobCheckpoint:
    def __init__(self, folder: Path, job: Job, sites: list[str]) -> None:
        self._snapshot = Snapshot(folder, Progress)
        earlier = self._snapshot.read() if job.settings.resume else None
        # A server that dies just after a job ends loses the result, so its submitter may ask again.
        if earlier and (not earlier.finished or earlier.submission == (job.submission or "")):
            update = {"submission": job.submission, "resumes": earlier.resumes + 1}
            self.progress = earlier.model_copy(update=update)
            self.report.settings, self.report.resumes = job.settings, self.progress.resumes
        else:
            self.progress = Progress(
                run=secrets.token_hex(16),
                submission=job.submission,
                stage=StageProgress(members=sorted(sites)),
                metrics=_blank_report(job.settings, sorted(sites), 0),
            )
        self._opened = time.monotonic() - self.progress.seconds
        self._statistics = [statistic.name for statistic in job.settings.statistics]

    @property
    def report(self) -> JobReport:
        return self.progress.metrics

    def seconds(self) -> float:
        """Over all submissions, without the time between them."""
        return time.monotonic() - self._opened

    def start_afresh(self, sites: list[str]) -> None:
        """Under the same run, so that the sites' new records replace their old ones."""
        # A site that is away now may be back when the job is next submitted.
        members = sorted({*sites, *self.report.sites})
        self.progress.stage = StageProgress(members=members)
        self.progress.metrics = _blank_report(self.report.settings, members, self.progress.resumes)

    def finish(self) -> None:
        self.progress.finished = True
        # A job without rounds has no checkpoint.
        if self.progress.stage.step:
            self.save()

    def save(
        self, *, model: Offset | None = None, statistics: Mapping[str, Arrays] | None = None
    ) -> None:
        """`model` is the one that the next step starts from, if it is new."""
        stage, new = self.progress.stage, dict(statistics or {})
        self.progress.seconds = self.seconds()
        rounds = [stage.step.model_round] if stage.step else []
        if model is not None:
            new[f"model-{rounds[0]}"] = {"offset": model}
        rounds += [stage.best.round] if stage.best else []
        stage.proofs = {number: stage.proofs[number] for number in rounds if number in stage.proofs}
        keep = [*self._statistics, *(f"model-{number}" for number in rounds)]
        self._snapshot.write(self.progress, new, keep if stage.step else ())

    def model(self, number: int) -> Offset:
        return self._snapshot.arrays(f"model-{number}")["offset"]

    def statistic(self, name: str) -> Arrays:
        return self._snapshot.arrays(name)


def _blank_report(settings: Settings, sites: list[str], resumes: int) -> JobReport:
    privacy = Privacy.of(UNBOUNDED)
    return JobReport.begin(
        settings, sites, resumes=resumes, best_round=None, rounds=[], test=None, privacy=privacy
    )


@contextlib.contextmanager
def open_checkpoint(state: Path, job: Job, sites: list[str]) -> Iterator[JobCheckpoint]:
    """A job is known by its content, so submitting it again is all that resuming takes."""
    parent = state / "checkpoints"
    parent.mkdir(parents=True, exist_ok=True)
    forget_abandoned(parent)
    folder = parent / f"{job.settings.checkpoint_name}-{job.digest().hex()[:16]}"
    try:
        lock = FileLock(f"{folder}.lock").acquire(_LOCK_SECONDS)
    except Timeout:
        raise JobStopped(
            "The same job is already running. Wait for it, abort it, or give this one another "
            "`name`."
        ) from None
    with lock:
        yield JobCheckpoint(folder, job, sites)
