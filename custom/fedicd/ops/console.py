"""Submitting a job through an admin kit, following it, and fetching what it left."""

import contextlib
import io
import logging
import shutil
import time
from collections.abc import Callable
from pathlib import Path
from typing import Self

from nvflare.fuel.flare_api import api_spec
from nvflare.fuel.flare_api.flare_api import new_secure_session

from fedicd.errors import FedicdError, InputError
from fedicd.federation.run import RunFolder
from fedicd.flare.kit import Kit
from fedicd.flare.workflow import PROGRESS_GROUP

_POLL_SECONDS = 1.0
_START_SECONDS = 180
_UNREACHABLE = (api_spec.NoConnection, api_spec.InternalError, api_spec.SessionClosed)


class Console:
    def __init__(self, kit: Kit, watch: Callable[[], None] = lambda: None) -> None:
        """`watch` is called while waiting, and raises to stop."""
        self._kit = kit
        self._watch = watch

    def __enter__(self) -> Self:
        # With no handler anywhere, Python would print NVFlare's warnings on the user's terminal.
        logging.getLogger("nvflare").addHandler(logging.NullHandler())
        try:
            with contextlib.redirect_stdout(io.StringIO()):
                self.session = new_secure_session(self._kit.name, str(self._kit.folder), timeout=30)
        except (*_UNREACHABLE, api_spec.AuthenticationError) as error:
            raise FedicdError(
                f"Cannot log in to the server with {self._kit.folder}: {error}. "
                "Check that the server is running, and that the kit is of this federation."
            ) from error
        return self

    def __exit__(self, *_: object) -> None:
        # Without this, NVFlare's threads keep the process alive.
        with contextlib.suppress(Exception):
            self.session.close()

    def sites(self) -> list[str]:
        return sorted(client.name for client in self.session.get_system_info().client_info)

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
        except (
            api_spec.AuthorizationError,
            api_spec.InvalidJobDefinition,
            api_spec.InternalError,
        ) as error:
            raise InputError(
                f"The server refused the job: {error}. Write it with `fedicd job new`."
            ) from error

    def follow(self, job_id: str, into: Path, announce: Callable[[str], None]) -> RunFolder:
        """Wait for the job's end, and download it into `into`. Raises unless it succeeded."""
        shown = 0
        try:
            while not (meta := self.session.get_job_meta(job_id))["status"].startswith("FINISHED"):
                self._watch()
                for line in self._progress(job_id)[shown:] if meta["status"] == "RUNNING" else ():
                    announce(line)
                    shown += 1
                time.sleep(_POLL_SECONDS)
            # A job that never started has no workspace, and its download fails.
            if meta["status"] != "FINISHED:FAILED_TO_RUN":
                shutil.move(self.session.download_job_result(job_id), into)
        except _UNREACHABLE as error:
            raise FedicdError(
                f"Lost the server while following job {job_id}: {error}. The job may still be "
                "running: look with `list_jobs` in the console."
            ) from error
        run = RunFolder(into / "workspace")
        for line in run.progress()[shown:]:
            announce(line)
        details = [d for d in meta.get("job_deploy_detail") or () if not d.endswith(": OK")]
        run.require_success(
            f"The job ended as {meta['status']} before fedicd ran. {' '.join(details)} "
            "A site that refused it says why in `fedicd site audit`."
        )
        return run

    def _progress(self, job_id: str) -> list[str]:
        # The job's process may not have started yet, or may just have ended.
        with contextlib.suppress(Exception):
            return list(
                self.session.show_stats(job_id, "server")["server"][PROGRESS_GROUP]["progress"]
            )
        return []


def gather_result(run: RunFolder, downloaded: Path, out: Path) -> None:
    """The layout of a run's folder: the result at the top, and all else under `server/`."""
    for path in list(run.result.iterdir()):
        shutil.move(path, out / path.name)
    run.result.rmdir()
    (out / "server").mkdir(exist_ok=True)
    shutil.move(downloaded, out / "server" / "job")
