"""The server workflow, and NVFlare as its transport."""

import math
import queue
from collections.abc import Iterator, Sequence
from pathlib import Path

from nvflare.apis.client import Client
from nvflare.apis.controller_spec import ClientTask, Task
from nvflare.apis.fl_constant import ReturnCode
from nvflare.apis.fl_context import FLContext
from nvflare.apis.impl.controller import Controller
from nvflare.apis.shareable import Shareable
from nvflare.apis.signal import Signal
from nvflare.fuel.utils.memory_utils import cleanup_memory
from nvflare.widgets.info_collector import GroupInfoCollector, InfoCollector

from fedicd.errors import FedicdError
from fedicd.federation.run import RunFolder, run_job
from fedicd.flare.release import kit_of
from fedicd.privacy.wire import Packet

TASK_NAME = "fedicd"
PROGRESS_GROUP = "fedicd"
_POLL_SECONDS = 0.05


def _is_large(packet: Packet) -> bool:
    return len(packet.get("arrays", ())) > 1


class FlareTransport:
    def __init__(self, controller: Controller, fl_ctx: FLContext, abort_signal: Signal) -> None:
        self._controller = controller
        self._fl_ctx = fl_ctx
        self._abort_signal = abort_signal
        self.sites = [client.name for client in fl_ctx.get_engine().get_clients()]

    def send(
        self, task: Packet, sites: Sequence[str], deadline_seconds: float
    ) -> Iterator[tuple[str, Shareable]]:
        arrived: queue.Queue[tuple[str, Shareable]] = queue.Queue()

        def receive(client_task: ClientTask, fl_ctx: FLContext) -> None:
            arrived.put((client_task.client.name, client_task.result))
            client_task.result = None

        timeout = math.ceil(deadline_seconds)
        standing = Task(TASK_NAME, Shareable(task), timeout=timeout, result_received_cb=receive)
        self._controller.broadcast(standing, self._fl_ctx, list(sites), min_responses=len(sites))
        waiting, large = len(sites), _is_large(task)
        try:
            while waiting and (standing.completion_status is None or not arrived.empty()):
                if self._abort_signal.triggered:
                    raise FedicdError(
                        "The job was aborted, from the console or because a site's job process "
                        "ended. A site that refused it says why in `fedicd site audit`."
                    )
                try:
                    site, reply = arrived.get(timeout=_POLL_SECONDS)
                except queue.Empty:
                    continue
                # NVFlare calls a task OK even when every site raised.
                if reply.get_return_code() != ReturnCode.OK:
                    raise FedicdError(
                        f"Site {site} failed outside fedicd, with NVFlare's code "
                        f"{str(reply.get_return_code())[:40]!r}. Its staff can read the job's log."
                    )
                waiting -= 1
                large = large or _is_large(reply)
                yield site, reply
        finally:
            if large:
                # Freed pieces would otherwise stay in the allocator, and the peak would climb.
                cleanup_memory()
            if waiting and standing.completion_status is None:
                self._controller.cancel_task(standing)


class ServerWorkflow(Controller):
    def __init__(self) -> None:
        super().__init__(task_check_period=_POLL_SECONDS)
        self._progress: list[str] = []

    def start_controller(self, fl_ctx: FLContext) -> None:
        pass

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
            collector.set_info(PROGRESS_GROUP, {"progress": list(self._progress)})

    def process_result_of_unknown_task(
        self,
        client: Client,
        task_name: str,
        client_task_id: str,
        result: Shareable,
        fl_ctx: FLContext,
    ) -> None:
        self.log_warning(fl_ctx, f"Dropped a late reply from {client.name}.")
