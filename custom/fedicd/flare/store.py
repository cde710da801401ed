"""NVFlare's job store, moved from the temp folder into the server's kit."""

from pathlib import Path

from nvflare.app_common.storages.filesystem_storage import FilesystemStorage

from fedicd.flare.timers import forget_replies_without_threads


class KitStorage(FilesystemStorage):
    """NVFlare wants an absolute path, which is unknown until the kit reaches its server.

    Its processes start by changing to the kit's folder.
    """

    def __init__(self) -> None:
        super().__init__(root_dir=str(Path.cwd()))
        # This is fedicd's only class in the server's long-lived process.
        forget_replies_without_threads()
