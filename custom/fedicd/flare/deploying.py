"""Deploying a job to the sites without its model and tables, which reach them in the first task.

NVFlare sends a job as one message. A site drops its connection if that is over 4 MiB, and the
server waits only ten seconds for it to arrive. Tasks are streamed, and have neither limit.
"""

import functools
import io
import zipfile
from pathlib import PurePosixPath
from typing import Any

from nvflare.private.fed.server.job_runner import JobRunner

# NVFlare's configuration, and its signatures. Those are for each file, so the rest still verify.
_READ_AT_SITES = ("config_fed_", ".")


def for_sites(app: bytes) -> bytes:
    slim = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(app)) as whole, zipfile.ZipFile(slim, "w") as kept:
        for entry in whole.infolist():
            path = PurePosixPath(entry.filename)
            is_input = path.parts[:1] == ("config",) and not path.name.startswith(_READ_AT_SITES)
            if entry.is_dir() or not is_input:
                kept.writestr(entry, whole.read(entry))
    return slim.getvalue()


@functools.cache
def deploy_only_configuration() -> None:
    message_for = JobRunner._make_deploy_message

    def slim_message(job: Any, app: bytes, *rest: Any) -> Any:
        return message_for(job, for_sites(app), *rest)

    JobRunner._make_deploy_message = staticmethod(slim_message)
