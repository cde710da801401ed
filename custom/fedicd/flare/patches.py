"""Every change that fedicd makes to NVFlare, and every private name of NVFlare's that it relies on.

Assigning to a name that NVFlare has renamed, or no longer calls, would succeed and do nothing. So
`TARGETS` says what each patch expects, and no patch is applied unless all of it is there. Nothing
of NVFlare's is imported at the top, so that whatever is missing is reported in the same way.
"""

import functools
import inspect
import io
import pkgutil
import sys
import time
import zipfile
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

TESTED_WITH = "nvflare==2.9.0"

_CLIENT = "nvflare.private.fed.client"
_SERVER = "nvflare.private.fed.server"
PROGRAMS = "nvflare.private.fed.app"
"""The package that the command line of each of NVFlare's processes names."""

_PROCESSORS = f"{_CLIENT}.client_req_processors:ClientRequestProcessors.request_processors"
_PROCESSOR = f"{_CLIENT}.admin:RequestProcessor"
_ERROR_REPLY = "nvflare.private.admin_defs:error_reply"
_DEPLOYER = f"{PROGRAMS}.deployer.base_client_deployer:BaseClientDeployer"
_JOB_RUNNER = f"{_SERVER}.job_runner:JobRunner"
_SERVER_RUNNER = f"{_SERVER}.server_runner:ServerRunner"
_COMMUNICATOR = "nvflare.apis.impl.wf_comm_server:WFCommServer"
_STREAM = "nvflare.fuel.f3.streaming.byte_receiver:RxTask"
_REPLY_CHANNEL = "nvflare.fuel.f3.cellnet.defs:CellChannel.RETURN_ONLY"
_ASKS_FOR_WORK = "getTask"
_SECURE_LOGGING = "NVFLARE_SECURE_LOGGING"
_OUTCOME_WAIT = "client_outcome_wait_timeout"

ENVIRONMENT = {
    # Keeps the text of exceptions out of NVFlare's logs.
    _SECURE_LOGGING: "true",
    # NVFlare would hold back a job's result for 15 minutes, waiting for word from an absent site.
    f"NVFLARE_{_OUTCOME_WAIT.upper()}": "15",
}

# What running a job and `nvflare poc stop` need. A command that a later NVFlare adds is refused.
_KEPT_COMMANDS = {
    "AbortAppProcessor",
    "AbortTaskProcessor",
    "CancelResourceProcessor",
    "CheckResourceProcessor",
    "ClientStatusProcessor",
    "DeleteRunNumberProcessor",
    "DeployProcessor",
    "NotifyJobStatusProcessor",
    "ReportVersionProcessor",
    "ScopeInfoProcessor",
    "ShutdownClientProcessor",
    "StartJobProcessor",
}
# NVFlare's configuration, and its signatures. Those are for each file, so the rest still verify.
# By the last two a site tells who submitted the job.
_READ_AT_SITES = ("config_fed_", ".", "settings.yaml", "digest.txt")


@dataclass(frozen=True)
class Target:
    """Something of NVFlare's that must exist, as `module:attribute`."""

    path: str
    takes: str = ""
    """A function's parameters, in order."""
    uses: str = ""
    """Names and strings in a function's code. They show that NVFlare still calls what we patch."""
    equals: str = ""

    def problem(self) -> str | None:
        try:
            found = pkgutil.resolve_name(self.path)
        except (ImportError, AttributeError):
            return "is missing"
        if self.equals and found != self.equals:
            return f"is no longer {self.equals!r}"
        if not (self.takes or self.uses):
            return None
        if not inspect.isfunction(found):
            return "is no longer a function"
        if self.takes and list(inspect.signature(found).parameters) != self.takes.split():
            return "takes other parameters"
        code = found.__code__
        unused = [name for name in self.uses.split() if name not in code.co_names + code.co_consts]
        return f"no longer uses {', '.join(unused)}" if unused else None


TARGETS = {
    "keep the server from running shell commands at a site": (
        Target(_PROCESSORS),
        Target(f"{_PROCESSOR}.get_topics", takes="self"),
        Target(f"{_PROCESSOR}.process", takes="self req app_ctx"),
        Target(_ERROR_REPLY),
        Target(f"{_DEPLOYER}.__init__", uses="request_processors req_processors"),
        Target(f"{PROGRAMS}.client.client_train:main", uses="req_processors create_admin_agent"),
        *(Target(f"{_CLIENT}.client_req_processors:{name}") for name in sorted(_KEPT_COMMANDS)),
    ),
    "keep the text of errors out of NVFlare's logs": (
        Target("nvflare.security.logging:SECURE_LOGGING_VAR_NAME", equals=_SECURE_LOGGING),
    ),
    "deploy a job that is over 4 MiB": (
        Target(f"{_JOB_RUNNER}._make_deploy_message", takes="job app_data app_name fl_ctx"),
        Target(f"{_JOB_RUNNER}._deploy_job", uses="_make_deploy_message"),
    ),
    "limit a process's threads": (
        Target(f"{_STREAM}._schedule_remove_task", takes="self ttl"),
        Target(f"{_STREAM}._remove_task", takes="self"),
        Target(f"{_STREAM}.stop", uses="_schedule_remove_task"),
        Target(f"{_STREAM}.__init__", uses="channel seq failed completed_task_ttl"),
        Target(_REPLY_CHANNEL),
    ),
    "tell which sites are alive": (
        Target(f"{_COMMUNICATOR}.client_is_active", takes="self client_name reason fl_ctx"),
        Target(f"{_SERVER_RUNNER}._report_client_active", uses="communicator client_is_active"),
        Target(f"{_SERVER_RUNNER}._handle_job_heartbeat", uses="_report_client_active"),
        Target(f"{_SERVER_RUNNER}.process_task_request", uses=_ASKS_FOR_WORK),
    ),
    "hold a site's request for work": (
        Target(f"{_SERVER_RUNNER}.process_task_request", takes="self client fl_ctx"),
        Target(f"{_SERVER}.server_commands:GetTaskCommand.process", uses="process_task_request"),
    ),
    "keep PyTorch out of the server": (
        Target(f"{_COMMUNICATOR}._cleanup_inflight_tensor_downloads", takes="self fl_ctx"),
        Target(f"{_COMMUNICATOR}.finalize_run", uses="_cleanup_inflight_tensor_downloads"),
    ),
    "end a job without waiting for an absent site": (
        Target(
            "nvflare.apis.fl_constant:ConfigVarName.CLIENT_OUTCOME_WAIT_TIMEOUT",
            equals=_OUTCOME_WAIT,
        ),
        Target(f"{_JOB_RUNNER}.__init__", uses="CLIENT_OUTCOME_WAIT_TIMEOUT"),
    ),
    "notice that a kit is already running": (
        Target(f"{PROGRAMS}.client.client_train:main"),
        Target(f"{PROGRAMS}.server.server_train:main"),
    ),
}


def require_targets() -> None:
    """Checks the targets of every patch, so that a kit fails when it starts and not in a job."""
    _stop_for(
        [
            f"{target.path} {problem}. fedicd needs it to {purpose}."
            for purpose, targets in TARGETS.items()
            for target in targets
            if (problem := target.problem())
        ]
    )


def _stop_for(problems: list[str]) -> None:
    if problems:
        print(
            "Error: fedicd cannot run on this NVFlare.",
            *problems,
            f"Install the one that it was tested with: pip install {TESTED_WITH}",
            sep="\n",
            file=sys.stderr,
        )
        # NVFlare would catch an Exception, hide its text, and may then exit with status 0.
        raise SystemExit(1)


def restrict_server_commands(refuse: Callable[[Path], str]) -> None:
    """A security control. Call it while the site reads its configuration, before it connects.

    `authorization.json` binds honest admins only: the server's message says whether to check it,
    and NVFlare's shell commands then read any file of the site's account. So they are taken out.
    `refuse` is given the kit's folder, and returns the answer for the server.
    """
    require_targets()
    error_reply = pkgutil.resolve_name(_ERROR_REPLY)
    processor: Any = pkgutil.resolve_name(_PROCESSOR)

    class Refuser(processor):
        def __init__(self, topics: list[str]) -> None:
            self._topics = topics

        def get_topics(self) -> list[str]:
            return self._topics

        def process(self, req: Any, app_ctx: Any) -> Any:
            return error_reply(refuse(Path(app_ctx.args.workspace)))

    processors = pkgutil.resolve_name(_PROCESSORS)
    # A deployer with a list of its own would keep the commands.
    if not isinstance(processors, list) or (
        pkgutil.resolve_name(_DEPLOYER)().req_processors is not processors
    ):
        _stop_for([f"{_PROCESSORS} is no longer the list of the commands that a site takes."])
    processors[:] = [
        p if type(p).__name__ in _KEPT_COMMANDS else Refuser(p.get_topics()) for p in processors
    ]


def deploy_only_configuration() -> None:
    """A job's model and tables reach the sites in the first task instead.

    NVFlare sends a job as one message. A site drops its connection if that is over 4 MiB, and the
    server waits only ten seconds for it to arrive. Tasks are streamed, and have neither limit.
    """
    require_targets()
    runner = pkgutil.resolve_name(_JOB_RUNNER)
    message_for = inspect.unwrap(runner._make_deploy_message)

    @functools.wraps(message_for)
    def slim_message(job: Any, app_data: bytes, app_name: str, fl_ctx: Any) -> Any:
        return message_for(job, _only_configuration(app_data), app_name, fl_ctx)

    runner._make_deploy_message = staticmethod(slim_message)


def _only_configuration(app: bytes) -> bytes:
    slim = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(app)) as whole, zipfile.ZipFile(slim, "w") as kept:
        for entry in whole.infolist():
            path = PurePosixPath(entry.filename)
            is_input = path.parts[:1] == ("config",) and not path.name.startswith(_READ_AT_SITES)
            if entry.is_dir() or not is_input:
                kept.writestr(entry, whole.read(entry))
    return slim.getvalue()


def forget_streams_without_threads(heard: Callable[[], None]) -> Callable[[], None]:
    """Calls `heard` at the end of each message. Returns what forgets those that have expired.

    NVFlare starts a thread for each reply that it receives, to forget that reply minutes later. A
    site asks for work up to ten times a second, so it could hold some 4,000 threads, which is
    about systemd's default limit.
    """
    require_targets()
    replies = pkgutil.resolve_name(_REPLY_CHANNEL)
    expiring: deque[tuple[float, Any]] = deque()

    def remove_later(self: Any, ttl: float | None = None) -> None:
        heard()
        # It is remembered in case a chunk is sent again. If that chunk is the whole reply, it then
        # arrives as a reply that nobody waits for, and NVFlare discards it.
        if self.channel == replies and self.seq == 0 and not self.failed:
            self._remove_task()
        else:
            expiring.append((time.monotonic() + (ttl or self.completed_task_ttl), self))

    def forget_expired() -> None:
        while expiring and expiring[0][0] <= time.monotonic():
            expiring.popleft()[1]._remove_task()

    pkgutil.resolve_name(_STREAM)._schedule_remove_task = remove_later
    return forget_expired


def report_signs_of_life(communicator: Any, heard: Callable[[str, bool], None]) -> None:
    """`heard` is given a site, and whether it asked for work.

    NVFlare tells this method of each request and heartbeat of a site's job process, and offers no
    event for them.
    """
    require_targets()
    tell_nvflare = communicator.client_is_active

    def client_is_active(client_name: str, reason: str, fl_ctx: Any) -> None:
        heard(client_name, reason == _ASKS_FOR_WORK)
        tell_nvflare(client_name, reason, fl_ctx)

    communicator.client_is_active = client_is_active


def hold_requests_for_work(runner: Any, wait: Callable[[str], None]) -> None:
    """Every event for a request is fired under a lock that the other sites need."""
    require_targets()
    serve = runner.process_task_request

    def process_task_request(client: Any, fl_ctx: Any) -> object:
        wait(client.name)
        return serve(client, fl_ctx)

    runner.process_task_request = process_task_request


def skip_tensor_cleanup(communicator: Any) -> None:
    """NVFlare would end every job by importing torch, though only numpy's arrays travel here."""
    require_targets()
    communicator._cleanup_inflight_tensor_downloads = lambda fl_ctx: None
