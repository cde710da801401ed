"""NVFlare's job store, moved from the temp folder into the server's kit."""

from pathlib import Path

from nvflare.app_common.storages.filesystem_storage import FilesystemStorage

from fedicd.flare.housekeeping import start_housekeeping
from fedicd.flare.patches import deploy_only_configuration


class KitStorage(FilesystemStorage):
    """NVFlare wants an absolute path, which is unknown until the kit reaches its server.

    Its processes start by changing to the kit's folder.
    """

    def __init__(self) -> None:
        super().__init__(root_dir=str(Path.cwd()))
        # This is fedicd's only class in the server's long-lived process.
        start_housekeeping()
        deploy_only_configuration()
