"""The commands that a site takes from the server at all.

`authorization.json` binds honest admins only: the server's message says whether to check it, and
NVFlare's shell commands then read any file of the site's account. So they are taken out.
"""

from pathlib import Path
from typing import Any

from nvflare.private.admin_defs import Message, error_reply
from nvflare.private.fed.client.admin import RequestProcessor
from nvflare.private.fed.client.client_req_processors import ClientRequestProcessors

from fedicd.flare.kit import Kit
from fedicd.flare.release import audited_refusal
from fedicd.protocol.refusals import explain

# What running a job and `nvflare poc stop` need. A command that a later NVFlare adds is refused.
_KEPT = {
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


class _Refuser(RequestProcessor):
    def __init__(self, topics: list[str]) -> None:
        self._topics = topics

    def get_topics(self) -> list[str]:
        return self._topics

    def process(self, req: Message, app_ctx: Any) -> Message:
        audited_refusal("server_command", Kit(Path(app_ctx.args.workspace)), "")
        return error_reply(explain("server_command"))


def restrict_server_commands() -> None:
    """Call while the site reads its configuration, which is before it connects."""
    processors = ClientRequestProcessors.request_processors
    processors[:] = [
        p if type(p).__name__ in _KEPT else _Refuser(p.get_topics()) for p in processors
    ]
