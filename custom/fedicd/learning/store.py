"""Where encoders are found: among those imported on this machine, or on Hugging Face."""

import os
from dataclasses import dataclass
from pathlib import Path

from fedicd.errors import InputError
from fedicd.learning.checkpoint import DESCRIPTION_FILES, WEIGHTS, Checkpoint


def account_folder() -> Path:
    """Imports go here, and count as allowed for every site and server that this account runs."""
    data = os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share"
    return Path(data) / "fedicd" / "encoders"


def folder_name(name: str) -> str:
    return name.replace("/", "--")


def default_name(source: str) -> str:
    folder = Path(source).expanduser()
    return folder.resolve().name.replace("--", "/", 1) if folder.is_dir() else source


@dataclass(frozen=True)
class EncoderStore:
    """Encoders by the names that jobs use: one site's or server's own, then the account's."""

    folder: Path

    def path(self, name: str) -> Path:
        return self.folder / folder_name(name)

    def find(self, name: str) -> Path | None:
        places = (self.path(name), account_folder() / folder_name(name))
        return next((place for place in places if place.is_dir()), None)

    def names(self) -> list[str]:
        folders = (*self.folder.glob("[!.]*"), *account_folder().glob("[!.]*"))
        return sorted({folder.name.replace("--", "/", 1) for folder in folders})

    def open(self, name: str) -> Checkpoint:
        return Checkpoint(self.find(name) or download(name))


def download(name: str, files: tuple[str, ...] = (*DESCRIPTION_FILES, WEIGHTS)) -> Path:
    """The folder of a Hugging Face model: from the hub, or from its local cache when offline."""
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    disable_progress_bars()
    try:
        return Path(snapshot_download(name, allow_patterns=list(files)))
    # The hub's client raises its own errors, its HTTP library's and the system's.
    except Exception as error:
        raise InputError(
            f"The encoder {name!r} is not a folder or an import here, and Hugging Face did not "
            f"supply it ({type(error).__name__}). Check the name and the connection, "
            "or run `fedicd encoder import` on a local copy."
        ) from error


def cached_download(name: str) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    weights = try_to_load_from_cache(name, WEIGHTS)
    return Path(weights).parent if isinstance(weights, str) else None


def is_path(source: str) -> bool:
    return source.startswith(("/", ".", "~")) or Path(source).is_dir()


def locate(source: str) -> Path | None:
    """For the local user's own arguments only. A name from a job is never tried as a path."""
    if not is_path(source):
        return EncoderStore(account_folder()).find(source)
    if not (folder := Path(source).expanduser()).is_dir():
        raise InputError(f"The encoder folder {folder} does not exist. Check the path.")
    return folder.resolve()


def find_checkpoint(source: str) -> Checkpoint:
    return Checkpoint(locate(source) or download(source))
