"""The server workflow, and NVFlare as its transport."""

import math
import queue
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from nvflare.apis.client import Client
from nvflare.apis.controller_spec import ClientTask, Task
from nvflare.apis.fl_constant import FLContextKey, ReturnCode
from nvflare.apis.fl_context import FLContext
from nvflare.apis.impl.controller import Controller
from nvflare.apis.shareable import Shareable
from nvflare.apis.signal import Signal
from nvflare.fuel.utils.memory_utils import cleanup_memory
from nvflare.widgets.info_collector import GroupInfoCollector, InfoCollector

from fedicd.errors import FedicdError, JobStopped
from fedicd.flare import patches
from fedicd.flare.housekeeping import start_housekeeping
from fedicd.flare.release import kit_of
from fedicd.protocol.wire import Packet
from fedicd.secagg.masks import CHUNK_BYTES
from fedicd.server.run import RunFolder, run_job
from fedicd.telemetry.status import ServerStatus, read_statuses

TASK_NAME = "fedicd"
PROGRESS_GROUP = "fedicd"
_POLL_SECONDS = 0.05
_HOLD_SECONDS = 1
# A held request takes one of the threads on which NVFlare also receives replies.
_MOST_HELD = 16
# An idle site asks for a task again as soon as its last request is let go.
_IDLE_SECONDS = _HOLD_SECONDS + 3
# A site at work sends a heartbeat every ten seconds.
_SILENT_SECONDS = 22


@dataclass(frozen=True)
class Standing:
    """What the console's `show_stats` gives of a running job."""

    progress: list[str]
    stage: str = ""
    round: int = 0
    rounds: int = 0
    absent: list[str] = field(default_factory=list)
    """Left out of the rounds."""
    silent: list[str] = field(default_factory=list)
    """Waited for, though they give no sign of life."""
    awaiting_approval: dict[str, str] = field(default_factory=dict)
    """Each site whose staff have yet to approve the job, with its request."""


def _bytes_in(packet: Packet) -> int:
    return sum(getattr(array, "nbytes", 0) for array in packet.get("arrays", ()))


class WaitingRoom:
    """Holds a site's request for work until there is some, or for a second.

    NVFlare would turn it away at once, and the site would ask ten times a second.
    """

    def __init__(self) -> None:
        self._called: set[str] = set()
        self._changed = threading.Condition()
        self._seats = threading.Semaphore(_MOST_HELD)

    def call(self, sites: Iterable[str]) -> None:
        with self._changed:
            self._called.update(sites)
            self._changed.notify_all()

    def dismiss(self, sites: Iterable[str]) -> None:
        with self._changed:
            self._called.difference_update(sites)

    def wait(self, site: str) -> None:
        if self._seats.acquire(blocking=False):
            with self._changed:
                self._changed.wait_for(lambda: site in self._called, _HOLD_SECONDS)
            self._seats.release()


class FlareTransport:
    def __init__(self, controller: Controller, fl_ctx: FLContext, abort_signal: Signal) -> None:
        self._controller = controller
        self._fl_ctx = fl_ctx
        self._abort_signal = abort_signal
        self.sites = [client.name for client in fl_ctx.get_engine().get_clients()]
        self._seen: dict[str, float] = {}
        self._asked: dict[str, float] = {}
        self._began = time.time()
        self._bytes_moved = 0
        """To and from all sites, since memory was last given back."""
        self._room = WaitingRoom()
        patches.report_signs_of_life(controller.communicator, self._heard)
        patches.hold_requests_for_work(fl_ctx.get_prop(FLContextKey.RUNNER), self._room.wait)

    def _heard(self, site: str, asked_for_work: bool) -> None:
        self._seen[site] = time.time()
        if asked_for_work:
            self._asked[site] = time.monotonic()

    def idle(self) -> list[str]:
        since = time.monotonic() - _IDLE_SECONDS
        return [site for site in self.sites if self._asked.get(site, -math.inf) > since]

    def last_seen(self, site: str) -> float | None:
        return self._seen.get(site, self._began if site in self.sites else None)

    def pause(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            self._require_running()
            time.sleep(_POLL_SECONDS)

    def _require_running(self) -> None:
        if self._abort_signal.triggered:
            raise JobStopped(
                "The job was aborted, from the console or because a site's job process ended. "
                "A site that refused it says why in `fedicd site audit KIT`."
            )

    def send(
        self, task: Packet, sites: Sequence[str], deadline_seconds: float, wait_seconds: float
    ) -> Iterator[tuple[str, Shareable]]:
        arrived: queue.Queue[tuple[str, Shareable]] = queue.Queue()

        def receive(client_task: ClientTask, fl_ctx: FLContext) -> None:
            self._room.dismiss([client_task.client.name])
            arrived.put((client_task.client.name, client_task.result))
            client_task.result = None

        timeout = math.ceil(deadline_seconds)
        standing = Task(TASK_NAME, Shareable(task), timeout=timeout, result_received_cb=receive)
        self._controller.broadcast(standing, self._fl_ctx, list(sites), min_responses=len(sites))
        self._room.call(sites)
        waiting, sent = set(sites), time.time()
        self._bytes_moved += len(sites) * _bytes_in(task)
        try:
            while waiting and (standing.completion_status is None or not arrived.empty()):
                self._require_running()
                try:
                    site, reply = arrived.get(timeout=_POLL_SECONDS)
                except queue.Empty:
                    heard = max(sent, *(self._seen.get(site, 0) for site in waiting))
                    if time.time() - heard > wait_seconds:
                        return
                    continue
                # NVFlare calls a task OK even when every site raised.
                if reply.get_return_code() != ReturnCode.OK:
                    raise FedicdError(
                        f"Site {site} failed outside fedicd, with NVFlare's code "
                        f"{str(reply.get_return_code())[:40]!r}. Its staff can read the job's log."
                    )
                waiting.discard(site)
                self._bytes_moved += _bytes_in(reply)
                yield site, reply
            self._require_running()
        finally:
            self._room.dismiss(sites)
            if self._bytes_moved > CHUNK_BYTES:
                # Each site's pieces would otherwise stay in memory, and add to a later peak.
                cleanup_memory()
                self._bytes_moved = 0
            if waiting and standing.completion_status is None:
                self._controller.cancel_task(standing)


class ServerWorkflow(Controller):
    def __init__(self) -> None:
        super().__init__(task_check_period=_POLL_SECONDS)
        start_housekeeping()
        self._progress: list[str] = []

    def start_controller(self, fl_ctx: FLContext) -> None:
        patches.skip_tensor_cleanup(self.communicator)

    def stop_controller(self, fl_ctx: FLContext) -> None:
        pass

    def control_flow(self, abort_signal: Signal, fl_ctx: FLContext) -> None:
        def announce(line: str) -> None:
            self._progress += line.splitlines()
            self.log_info(fl_ctx, line)

        workspace, job_id = fl_ctx.get_engine().get_workspace(), fl_ctx.get_job_id()
        try:
            run_job(
                Path(workspace.get_app_dir(job_id), "config"),
                FlareTransport(self, fl_ctx, abort_signal),
                kit_of(fl_ctx).server_state(),
                RunFolder(Path(workspace.get_run_dir(job_id))),
                announce,
                job_id,
            )
        except FedicdError as error:
            self.system_panic(str(error), fl_ctx)

    def handle_event(self, event_type: str, fl_ctx: FLContext) -> None:
        """Answers the console's `show_stats`."""
        super().handle_event(event_type, fl_ctx)
        collector = fl_ctx.get_prop(InfoCollector.CTX_KEY_STATS_COLLECTOR)
        if event_type == InfoCollector.EVENT_TYPE_GET_STATS and isinstance(
            collector, GroupInfoCollector
        ):
            collector.set_info(PROGRESS_GROUP, asdict(self._standing(fl_ctx)))

    def _standing(self, fl_ctx: FLContext) -> Standing:
        for now, _ in read_statuses(kit_of(fl_ctx).server_state(), ServerStatus):
            if now.job_id == fl_ctx.get_job_id():
                absent = [site for site, member in now.sites.items() if not member.taking_part]
                late = time.time() - _SILENT_SECONDS
                silent = [
                    site
                    for site, member in now.sites.items()
                    if member.taking_part and (member.last_seen or late) < late
                ]
                held = {s: m.awaited_request for s, m in now.sites.items() if m.awaited_request}
                lines = list(self._progress)
                return Standing(lines, now.stage, now.round, now.rounds, absent, silent, held)
        return Standing(list(self._progress))

    def process_result_of_unknown_task(
        self,
        client: Client,
        task_name: str,
        client_task_id: str,
        result: Shareable,
        fl_ctx: FLContext,
    ) -> None:
        self.log_warning(fl_ctx, f"Dropped a late reply from {client.name}.")
