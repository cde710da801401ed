"""One job at the server, and the files that it leaves in its run folder."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from fedicd.documents import Document, read_document, write_document
from fedicd.errors import FedicdError, InputError, JobStopped
from fedicd.files import atomic_folder
from fedicd.job import Job
from fedicd.models.encoders.cache import StateCache
from fedicd.models.encoders.store import EncoderStore
from fedicd.server.stages import Server
from fedicd.server.transport import Transport

# The server caches only the embeddings of public titles.
_CACHE_BYTES = 10**9


class Outcome(Document):
    """NVFlare's job status says neither why a job failed nor, reliably, whether it did."""

    format: Literal[1] = 1
    exit_status: int
    message: str
    resumable: bool = False


@dataclass(frozen=True)
class RunFolder:
    folder: Path

    @property
    def result(self) -> Path:
        return self.folder / "result"

    @property
    def outcome_file(self) -> Path:
        return self.folder / "outcome.json"

    @property
    def progress_file(self) -> Path:
        return self.folder / "progress.txt"

    def progress(self) -> list[str]:
        return (
            self.progress_file.read_text("utf-8").splitlines()
            if self.progress_file.exists()
            else []
        )

    def require_success(self, otherwise: str) -> None:
        if not self.outcome_file.exists():
            raise JobStopped(otherwise)
        outcome = read_document(Outcome, self.outcome_file)
        if outcome.resumable:
            raise JobStopped(outcome.message)
        if outcome.exit_status:
            raise (InputError if outcome.exit_status == 2 else FedicdError)(outcome.message)


def run_job(
    config: Path,
    transport: Transport,
    state: Path,
    run: RunFolder,
    announce: Callable[[str], None],
    job_id: str = "",
) -> None:
    def note(line: str) -> None:
        with run.progress_file.open("a", encoding="utf-8") as file:
            file.write(f"{line}\n")
        announce(line)

    def conclude(exit_status: int, message: str, resumable: bool = False) -> None:
        outcome = Outcome(exit_status=exit_status, message=message, resumable=resumable)
        write_document(run.outcome_file, outcome)

    try:
        server = Server(
            Job.read(config),
            transport,
            EncoderStore(state),
            run.folder / "received.jsonl",
            note,
            StateCache(state / "cache", _CACHE_BYTES),
            job_id,
        )
        with atomic_folder(run.result) as draft:
            server.run(draft)
    except FedicdError as error:
        conclude(error.exit_status, str(error), error.resumable)
        raise
    except Exception as error:
        conclude(1, f"The server failed: {type(error).__name__}: {error}. Read its log.")
        raise
    conclude(0, "The job finished.")
