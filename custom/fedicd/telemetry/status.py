"""Each job process keeps its status in a small file, which the long-lived exporter reads.

So metrics outlive a job, and two jobs never contend for a port. Times are seconds since 1970.
"""

import contextlib
import fcntl
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Generic, Literal, TypeVar

from pydantic import BaseModel, Field, ValidationError

from fedicd.files import atomic_file

FOLDER = "status"
ENDED_RUNS_KEPT = 5
PHASES = ("setup", "training", "aggregation", "validation", "checkpoint", "recovery", "final")

Activity = Literal["waiting", "reading", "training", "scoring"]
Cause = Literal["no_reply", "damaged", "site_error"]


def run_label(name: str, run: str) -> str:
    return f"{name}-{run[:6]}"


class Status(BaseModel):
    format: Literal[1] = 1
    run: str
    """The job's name and the start of its run's id. It stays the same when the job is resumed."""
    job_id: str = ""
    """NVFlare's, which its console shows. Each submission has another."""
    stage: str = ""
    round: int = 0
    rounds: int = 0
    last_progress: float = Field(default_factory=time.time)

    @property
    def name(self) -> str:
        return self.run.rpartition("-")[0] or self.run


class Member(BaseModel):
    """A site as the server sees it."""

    taking_part: bool = True
    last_seen: float | None = None
    """Its job process gives a sign of life every ten seconds, also while it trains."""
    certificate_expiry: float | None = None
    sent_bytes: int = 0
    received_bytes: int = 0
    refusals: dict[str, int] = Field(default_factory=dict)
    awaited_request: str | None = None
    """If its last answer was that its staff have yet to approve the job."""


class ServerStatus(Status):
    """It holds only what the sites released, and what the server saw of the network."""

    state: Literal["running", "finished", "stopped", "failed"] = "running"
    """A job that has `stopped` can be resumed as it is."""
    started: float = Field(default_factory=time.time)
    sites: dict[str, Member] = Field(default_factory=dict)
    phase_seconds: dict[str, float] = Field(default_factory=dict)
    round_seconds: float | None = None
    """Of the last finished round."""
    retries: dict[Cause, int] = Field(default_factory=dict)
    resumes: int = 0
    scores: dict[str, float] = Field(default_factory=dict)
    """Of the last validated round."""
    collapsed: bool = False
    epsilon: float | None = None


class SiteStatus(Status):
    """For the site's own staff."""

    activity: Activity = "waiting"
    step: int = 0
    steps: int = 0
    """The place in the activity: notes read, training steps of the round, or notes scored."""
    training_steps: int = 0
    training_seconds: float = 0.0
    device_memory_bytes: int | None = None
    """What PyTorch holds on a GPU, or the job process's resident memory."""


S = TypeVar("S", bound=Status)


class Board(Generic[S]):
    """Monitoring never stops a job, so a status that cannot be written is skipped."""

    def __init__(self, state: Path, status: S) -> None:
        self.status = status
        self._path = state / FOLDER / f"{status.run}.json"
        self._alive: IO[bytes] | None = None
        with contextlib.suppress(OSError):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            # The system lets go of this lock however the process ends.
            self._alive = self._path.with_suffix(".lock").open("ab")
            fcntl.flock(self._alive, fcntl.LOCK_SH)
            _forget_old_runs(self._path.parent)

    def earlier(self) -> S | None:
        """What this run last published, so that its counters go on after a resume."""
        return _read(self._path, type(self.status))

    def publish(self) -> None:
        with contextlib.suppress(OSError), atomic_file(self._path, sync=False) as file:
            file.write(self.status.model_dump_json().encode())

    def close(self) -> None:
        if self._alive:
            self._alive.close()

    def __del__(self) -> None:
        self.close()


def read_statuses(state: Path, kind: type[S]) -> Iterator[tuple[S, bool]]:
    """Each run's status, and whether its job process is alive."""
    for path in sorted((state / FOLDER).glob("*.json")):
        alive = _is_alive(path)
        if status := _read(path, kind):
            yield status, alive


def _read(path: Path, kind: type[S]) -> S | None:
    try:
        return kind.model_validate_json(path.read_bytes())
    except (OSError, ValidationError):
        return None


def _is_alive(path: Path) -> bool:
    try:
        with path.with_suffix(".lock").open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def _forget_old_runs(folder: Path) -> None:
    """Each run is a label value, and Prometheus needs those to be few."""
    ended = [path for path in folder.glob("*.json") if not _is_alive(path)]
    for path in sorted(ended, key=lambda path: -path.stat().st_mtime)[ENDED_RUNS_KEPT:]:
        path.unlink()
        path.with_suffix(".lock").unlink(missing_ok=True)
