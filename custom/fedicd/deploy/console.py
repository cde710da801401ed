"""Submitting a job through an admin kit, following it, and fetching what it left."""

import contextlib
import io
import logging
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self

from nvflare.fuel.flare_api import api_spec
from nvflare.fuel.flare_api.flare_api import new_secure_session

from fedicd.errors import FedicdError, InputError, JobStopped
from fedicd.flare.housekeeping import start_housekeeping
from fedicd.flare.kit import Kit
from fedicd.flare.workflow import PROGRESS_GROUP, Standing
from fedicd.server.run import RunFolder

_POLL_SECONDS = 1.0
_START_SECONDS = 180
_POLLS_UNLISTED = 5
_UNREACHABLE = (
    api_spec.NoConnection,
    api_spec.InternalError,
    api_spec.SessionClosed,
    api_spec.AuthenticationError,
)


class ServerLost(JobStopped):
    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(f"{cause} {remedy}")
        self.cause = cause


class Aborted(JobStopped):
    """From a console: someone wanted the job to stop."""


@contextlib.contextmanager
def _needing_the_server() -> Iterator[None]:
    try:
        yield
    except _UNREACHABLE as error:
        raise ServerLost(
            f"Lost the server: {error}.",
            "A job may still be running: look with `list_jobs` in the console. If it is not, "
            "submit it again to resume it.",
        ) from error


class Console:
    def __init__(self, kit: Kit, watch: Callable[[], None] = lambda: None) -> None:
        """`watch` is called while waiting, and raises to stop."""
        self._kit = kit
        self._watch = watch
        self._connected = False
        self._unlisted = 0

    def __enter__(self) -> Self:
        return self if self._connected else self.connect()

    def connect(self) -> Self:
        start_housekeeping()
        # With no handler anywhere, Python would print NVFlare's warnings on the user's terminal.
        logging.getLogger("nvflare").addHandler(logging.NullHandler())
        try:
            with contextlib.redirect_stdout(io.StringIO()):
                self.session = new_secure_session(self._kit.name, str(self._kit.folder), timeout=30)
        except _UNREACHABLE as error:
            raise ServerLost(
                f"Cannot log in to the server with {self._kit.folder}: {error}.",
                "Check that the server is running, and that the kit is of this federation.",
            ) from error
        self._connected = True
        return self

    def __exit__(self, *_: object) -> None:
        # Without this, NVFlare's threads keep the process alive.
        with contextlib.suppress(Exception):
            self.session.close()

    def sites(self) -> list[str]:
        with _needing_the_server():
            return sorted(client.name for client in self.session.get_system_info().client_info)

    def site_jobs(self, sites: Sequence[str] = ()) -> dict[str, set[str]]:
        """The jobs at each site that answers now. `sites()` lists a dead one for ten minutes."""
        rows = None
        known = [site for site in self.sites() if site in sites or not sites]
        # NVFlare has an error of its own for each way in which no site answers.
        with contextlib.suppress(Exception):
            rows = self.session.get_client_job_status(known) if known else None
        jobs: dict[str, set[str]] = {}
        for row in rows or ():
            if row["status"] not in ("no_reply", "error"):
                jobs.setdefault(row["client_name"], set()).update({row.get("job_id")} - {None})
        return jobs

    def abort(self, job_id: str) -> None:
        with _needing_the_server(), contextlib.suppress(api_spec.JobNotRunning):
            self.session.abort_job(job_id)

    def wait_for_sites(self, count: int) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while len(connected := self.sites()) < count:
            if time.monotonic() > deadline:
                raise FedicdError(
                    f"Only {len(connected)} of {count} sites connected ({', '.join(connected)}). "
                    "The others' staff can run `fedicd site check`."
                )
            self._watch()
            time.sleep(_POLL_SECONDS / 2)

    def submit(self, job: Path) -> str:
        try:
            return str(self.session.submit_job(str(job.resolve())))
        except (api_spec.NoConnection, api_spec.SessionClosed):
            with _needing_the_server():
                raise
        except (
            api_spec.AuthorizationError,
            api_spec.InvalidJobDefinition,
            api_spec.InternalError,
        ) as error:
            raise InputError(
                f"The server refused the job: {error}. Write it with `fedicd job new`."
            ) from error

    def follow(
        self,
        job_id: str,
        into: Path,
        announce: Callable[[str], None],
        shown: int = 0,
        observe: Callable[[Standing], None] = lambda standing: None,
    ) -> RunFolder:
        """Wait for the job's end, and download it into `into`. Raises unless it succeeded."""
        with _needing_the_server():
            while not (meta := self.session.get_job_meta(job_id))["status"].startswith("FINISHED"):
                self._watch()
                if meta["status"] == "RUNNING" and (standing := self._standing(job_id)):
                    for line in standing.progress[shown:]:
                        announce(line)
                        shown += 1
                    observe(standing)
                elif meta["status"] != "SUBMITTED":
                    self._require_alive(job_id, meta)
                time.sleep(_POLL_SECONDS)
            # A job that never started has no workspace, and its download fails.
            if meta["status"] not in ("FINISHED:FAILED_TO_RUN", "FINISHED:CAN_NOT_SCHEDULE"):
                with contextlib.suppress(api_spec.InternalError):
                    shutil.move(self.session.download_job_result(job_id), into)
        run = RunFolder(into / "workspace")
        for line in run.progress()[shown:]:
            announce(line)
        if meta["status"] == "FINISHED:ABORTED" and not run.result.exists():
            raise Aborted(f"Job {job_id} was aborted from a console.")
        details = [d for d in meta.get("job_deploy_detail") or () if not d.endswith(": OK")]
        run.require_success(
            f"The job ended as {meta['status']} without a word from fedicd. {' '.join(details)} "
            "A site that refused it says why in `fedicd site audit KIT`."
        )
        return run

    def _require_alive(self, job_id: str, meta: dict[str, Any]) -> None:
        """After a restart, NVFlare shows the jobs that it was running as running for ever."""
        info = self.session.get_system_info()
        listed = job_id in {job.job_id for job in info.job_info}
        # A job that was still queued at the restart starts later, and is soon listed.
        restarted = info.server_info.start_time > meta["submit_time"]
        self._unlisted = self._unlisted + 1 if restarted and not listed else 0
        if self._unlisted > (_POLLS_UNLISTED if meta["status"] == "RUNNING" else _START_SECONDS):
            raise JobStopped(f"The server was restarted, which ended job {job_id}.")

    def _standing(self, job_id: str) -> Standing | None:
        # The job's process may not have started yet, or may just have ended.
        with contextlib.suppress(Exception):
            stats = self.session.show_stats(job_id, "server")
            return Standing(**stats["server"][PROGRESS_GROUP])
        return None


def gather_result(run: RunFolder, downloaded: Path, out: Path) -> None:
    """The layout of a run's folder: the result at the top, and all else under `server/`."""
    for path in list(run.result.iterdir()):
        shutil.move(path, out / path.name)
    run.result.rmdir()
    (out / "server").mkdir(exist_ok=True)
    shutil.move(downloaded, out / "server" / "job")
