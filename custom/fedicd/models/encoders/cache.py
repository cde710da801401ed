"""A bounded disk cache of arrays that are costly to compute."""

import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from filelock import FileLock
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load, save

from fedicd.digest import digest
from fedicd.files import CHECKSUM_BYTES, read_checksummed, write_checksummed

Arrays = dict[str, NDArray[Any]]

_FORMAT = "states 1"


class StateCache:
    """Entries are derived from notes, so the folder is as sensitive as the notes themselves.

    A full cache keeps what it has. Training reads every note in turn, so evicting the oldest
    entry would evict each one just before it is needed again.
    """

    def __init__(self, folder: Path, limit_bytes: int) -> None:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.folder = folder
        self._room = limit_bytes - sum(path.stat().st_size for path in folder.glob("*/*.states"))
        self.has_room = self._room > 0

    def fetch(self, key: bytes, compute: Callable[[], Arrays]) -> Arrays:
        name = digest(_FORMAT, key).hex()
        path = self.folder / name[:2] / f"{name}.states"
        if (content := read_checksummed(path)) is not None:
            with contextlib.suppress(SafetensorError):
                return load(content)
        arrays = compute()
        content = save(arrays)
        self.has_room = CHECKSUM_BYTES + len(content) <= self._room
        if self.has_room:
            # A full disk makes the job slower, and must not stop it.
            with contextlib.suppress(OSError):
                write_checksummed(path, content)
                self._room -= CHECKSUM_BYTES + len(content)
        return arrays

    def fetch_once(self, key: bytes, compute: Callable[[], Arrays]) -> Arrays:
        """For an entry that processes sharing the cache all want at the same moment."""
        with FileLock(self.folder / "lock"):
            return self.fetch(key, compute)
