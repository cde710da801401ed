"""Where encoders are found: imported or pretrained on this machine, or on Hugging Face."""

import os
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from fedicd.errors import InputError
from fedicd.models.encoders.files import DESCRIPTION_FILES, WEIGHTS, EncoderFiles

_RESULT_TIME = "%Y%m%dT%H%M%S.%fZ"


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
    """Encoders by the names that jobs use, for the site or server whose state folder this is."""

    state: Path

    def path(self, name: str) -> Path:
        return self.state / "encoders" / folder_name(name)

    def imported(self, name: str) -> Path | None:
        places = (self.path(name), account_folder() / folder_name(name))
        return next((place for place in places if place.is_dir()), None)

    def find(self, name: str) -> list[Path]:
        """An import or, failing that, what pretraining jobs of this name left, newest first."""
        imported = self.imported(name)
        return [imported] if imported else kept_results(self.state, name, "encoder")

    def names(self) -> list[str]:
        folders = (*self.state.glob("encoders/[!.]*"), *account_folder().glob("[!.]*"))
        pretrained = {path.parents[1].name for path in self.state.glob("results/*/[0-9]*/encoder")}
        return sorted({folder.name.replace("--", "/", 1) for folder in folders} | pretrained)

    def open(self, name: str, digest: str | None = None) -> EncoderFiles:
        for folder in self.find(name) or [download(name)]:
            if digest in (None, (encoder_files := EncoderFiles(folder)).digest):
                return encoder_files
        raise InputError(
            f"This machine's copy of the encoder {name} is not the one with the digest {digest}. "
            "Import that one with `fedicd encoder import`."
        )


def new_result(state: Path, name: str) -> Path:
    """A job picks the name but never the folder, so it cannot replace an earlier result."""
    return state / "results" / name / datetime.now(UTC).strftime(_RESULT_TIME)


def result_date(result: Path) -> datetime:
    try:
        return datetime.strptime(result.name, _RESULT_TIME).replace(microsecond=0, tzinfo=UTC)
    except ValueError:
        raise InputError(f"{result} is not a job's result. Move it out of the folder.") from None


def kept_results(state: Path, name: str, kind: Literal["model", "encoder"]) -> list[Path]:
    return sorted((state / "results" / name).glob(f"[0-9]*/{kind}"), reverse=True)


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
        return place if (place := account_folder() / folder_name(source)).is_dir() else None
    if not (folder := Path(source).expanduser()).is_dir():
        raise InputError(f"The encoder folder {folder} does not exist. Check the path.")
    return folder.resolve()


def find_encoder_files(source: str) -> EncoderFiles:
    return EncoderFiles(locate(source) or download(source))
