"""How far a site is in its work: for its log and its own exporter, and never for the server."""

import contextlib
import time
from collections.abc import Callable, Iterator

from fedicd.models.pulse import STEP
from fedicd.protocol.refusals import Refused
from fedicd.site.admission import Admitted
from fedicd.site.audit import printable_job
from fedicd.site.state_folder import SiteState
from fedicd.telemetry.status import Activity, Board, SiteStatus, run_label

_SECONDS_BETWEEN_LOG_LINES = 10
_SECONDS_BETWEEN_STATUSES = 1

_ACTIVITIES: dict[str, Activity] = {"training": "training", "scoring": "scoring"}


class Progress:
    def __init__(self, site_state: SiteState, job_id: str) -> None:
        self._site_state = site_state
        self._job_id = printable_job(job_id)
        self._status = SiteStatus(run="")
        self._board: Board[SiteStatus] | None = None
        self._memory: Callable[[], int | None] = lambda: None
        self._aborted: Callable[[], bool] = lambda: False
        self._in_a_step = False
        self._logged_at = self._published_at = self._pulsed_at = time.monotonic()

    def attach(self, job: Admitted, memory: Callable[[], int]) -> None:
        label = run_label(str(job.start.settings.get("name", job.settings.name)), job.start.run)
        self._status = status = SiteStatus(run=label, stage=job.settings.stage)
        status.rounds = job.settings.rounds if job.settings.has_rounds else 0
        status.job_id = self._job_id
        self._board, self._memory = Board(self._site_state.folder, status), memory
        if earlier := self._board.earlier():
            status.training_steps = earlier.training_steps
            status.training_seconds = earlier.training_seconds
        self._publish()

    def detach(self) -> None:
        self._board = None

    def reach(self, number: int | None) -> None:
        self._status.round = self._status.round if number is None else number

    @contextlib.contextmanager
    def working(self, aborted: Callable[[], bool]) -> Iterator[None]:
        self._aborted, self._logged_at = aborted, time.monotonic()
        try:
            yield
        finally:
            if self._status.activity != "waiting":
                self._turn_to("waiting")
                self._publish()

    def pulse(self, activity: str, done: int, total: int) -> None:
        """Called every few notes or steps, so that an abort takes no longer than those."""
        if self._aborted():
            raise Refused("site_error", "the job was aborted")
        self._turn_to(_ACTIVITIES.get(activity.split()[0], "reading"))
        self._status.step, self._status.steps, self._in_a_step = done, total, activity == STEP
        if time.monotonic() - self._published_at > _SECONDS_BETWEEN_STATUSES:
            self._publish()
        if time.monotonic() - self._logged_at > _SECONDS_BETWEEN_LOG_LINES:
            self._logged_at = time.monotonic()
            self._site_state.log(f"progress: {activity}, {done} of {total}")

    def _turn_to(self, activity: Activity) -> None:
        status, now = self._status, time.monotonic()
        if self._in_a_step:
            self._in_a_step = False
            status.training_steps += 1
            status.training_seconds += now - self._pulsed_at
        status.activity, status.last_progress, self._pulsed_at = activity, time.time(), now

    def _publish(self) -> None:
        self._published_at = time.monotonic()
        if self._board:
            self._status.device_memory_bytes = self._memory()
            self._board.publish()
