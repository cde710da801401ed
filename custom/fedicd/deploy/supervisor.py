"""Submitting a job again, so that it resumes, after the faults that end an NVFlare job."""

import secrets
import shutil
import time
from collections.abc import Callable
from pathlib import Path

from fedicd.deploy.console import Aborted, Console, ServerLost
from fedicd.deploy.jobs import CONFIG
from fedicd.documents import write_document
from fedicd.errors import JobStopped
from fedicd.files import write_file
from fedicd.flare.kit import Kit
from fedicd.flare.workflow import Standing
from fedicd.job import SETTINGS_FILE, SUBMISSION_FILE, Job
from fedicd.server.run import RunFolder

_SECONDS_BETWEEN_TRIES = 2
# Time for a machine to start again, even where the job waits less for its sites.
_LEAST_WAIT_SECONDS = 300


class Supervisor:
    def __init__(self, kit: Kit, job: Path, restarts: int, announce: Callable[[str], None]) -> None:
        """`job` is a scratch copy, which this changes. With no `restarts`, any fault ends it."""
        self._kit = kit
        self._job = job
        self._settings = Job.read(job / CONFIG).settings
        self._supervised = restarts > 0
        self._restarts_left = restarts
        self._announce = announce
        self._sites: set[str] = set()
        self._job_id: str | None = None
        self._shown = 0
        self._round: tuple[str, int] | None = None
        self._readmitted: set[str] = set()
        self._replacing = False
        write_file(job / CONFIG / SUBMISSION_FILE, secrets.token_hex(16) + "\n")

    def run(self, into: Path, sites: int) -> RunFolder:
        """Waits for `sites` to connect. Downloads the job that succeeded into `into`."""
        while True:
            try:
                with self._connect() as console:
                    return self._attempt(console, into, sites)
            except ServerLost as error:
                if not (self._supervised and self._sites):
                    raise
                # The fault may be this machine's connection, so the same job is looked for first.
                self._announce(f"{error.cause} Connecting again")
                if self._job_id is None:
                    self._use_restart(error)
                time.sleep(_SECONDS_BETWEEN_TRIES)
            except JobStopped as error:
                if not self._replacing:
                    self._use_restart(error)
                self._job_id = None
            shutil.rmtree(into, ignore_errors=True)

    def _use_restart(self, error: JobStopped) -> None:
        if isinstance(error, Aborted) or not self._restarts_left:
            raise JobStopped(
                f"{error}\nSubmit the same job again to resume it from its last finished round."
            ) from error
        self._restarts_left -= 1
        self._announce(f"{error}\nResuming. Restarts left after this one: {self._restarts_left}")

    def _connect(self) -> Console:
        deadline = time.monotonic() + max(
            60 * self._settings.site_wait_minutes, _LEAST_WAIT_SECONDS
        )
        while True:
            try:
                return Console(self._kit).connect()
            except ServerLost as error:
                if not self._sites:
                    raise
                if time.monotonic() > deadline:
                    self._use_restart(error)
                    deadline = time.monotonic() + _LEAST_WAIT_SECONDS
                time.sleep(_SECONDS_BETWEEN_TRIES)

    def _attempt(self, console: Console, into: Path, sites: int) -> RunFolder:
        if self._job_id is None:
            if self._sites:
                self._wait_for_sites(console)
            else:
                console.wait_for_sites(sites)
            self._job_id, self._shown, self._replacing = console.submit(self._job), 0, False
            self._sites |= set(console.sites())
            self._announce(f"Submitted {self._settings.name} as job {self._job_id}")

        def announce(line: str) -> None:
            self._shown += 1
            self._announce(line)

        return console.follow(
            self._job_id, into, announce, self._shown, lambda now: self._observe(console, now)
        )

    def _wait_for_sites(self, console: Console) -> None:
        """Past the job's own wait, their policies decide whether it can go on without some."""
        deadline, told = time.monotonic() + 60 * self._settings.site_wait_minutes, False
        while missing := sorted(self._sites - console.site_jobs().keys()):
            if time.monotonic() > deadline:
                return
            if not told:
                self._announce(f"Waiting for {', '.join(missing)}")
            told = True
            time.sleep(_SECONDS_BETWEEN_TRIES)

    def _observe(self, console: Console, now: Standing) -> None:
        if now.round and not self._settings.resume:
            # The old checkpoint is gone, and the new one is this run's own.
            self._settings = self._settings.model_copy(update={"resume": True})
            write_document(self._job / CONFIG / SETTINGS_FILE, self._settings)
        began, self._round = self._round != (now.stage, now.round), (now.stage, now.round)
        self._readmitted &= set(now.absent)
        # A new job loses least when a round has only just begun.
        absent = set(now.absent) - self._readmitted if began and now.round < now.rounds else set()
        if not self._supervised or self._replacing or not (wanted := absent | set(now.silent)):
            return
        # NVFlare never gives a running job to a site that has started again.
        assert self._job_id is not None
        jobs = console.site_jobs(sorted(wanted))
        back = {site for site in jobs if self._job_id not in jobs[site]}
        if back & absent or (back and self._restarts_left):
            self._announce(f"{', '.join(sorted(back))} has started again, and needs a new job")
            self._readmitted |= back & absent
            self._restarts_left -= not back & absent
            self._replacing = True
            console.abort(self._job_id)
