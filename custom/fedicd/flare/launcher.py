"""Starts a site's job process only for a job whose site configuration is fedicd's own."""

import json
from pathlib import Path
from typing import Any

from nvflare.apis.fl_constant import FLContextKey
from nvflare.apis.fl_context import FLContext
from nvflare.apis.job_def import JobMetaKey
from nvflare.app_common.job_launcher.client_process_launcher import ClientProcessJobLauncher

from fedicd.flare.kit import Kit
from fedicd.flare.patches import restrict_server_commands
from fedicd.flare.release import audited_refusal
from fedicd.protocol.refusals import explain

SITE_CONFIG = {
    "format_version": 2,
    "executors": [
        {"tasks": ["fedicd"], "executor": {"path": "fedicd.flare.executor.SiteExecutor"}}
    ],
}


def is_fedicd_job(app: Path) -> bool:
    # NVFlare also reads .conf and .yml files of the same name, in either folder.
    configs = list(app.rglob("config_fed_client*"))
    try:
        return (
            not (app / "custom").exists()
            and configs == [app / "config" / "config_fed_client.json"]
            and json.loads(configs[0].read_bytes()) == SITE_CONFIG
        )
    except (OSError, ValueError, RecursionError):
        return False


def _refuse_command(kit_folder: Path) -> str:
    audited_refusal("server_command", Kit(kit_folder), "")
    return explain("server_command")


class ScreeningLauncher(ClientProcessJobLauncher):
    """The class allow-list would stop most other jobs too, but only after expanding `{$NAME}` in
    them, with no entry in the audit log, and with no reason for the submitter."""

    def __init__(self) -> None:
        super().__init__()
        # Here because no job can start without a launcher, so none can start without this.
        restrict_server_commands(_refuse_command)

    def launch_job(self, job_meta: dict[str, Any], fl_ctx: FLContext) -> Any:
        workspace = fl_ctx.get_prop(FLContextKey.WORKSPACE_OBJECT)
        job_id = job_meta[JobMetaKey.JOB_ID.value]
        if not is_fedicd_job(Path(workspace.get_app_dir(job_id))):
            audited_refusal("job_config", Kit(Path(workspace.get_root_dir())), job_id)
            raise RuntimeError(explain("job_config"))
        return super().launch_job(job_meta, fl_ctx)
