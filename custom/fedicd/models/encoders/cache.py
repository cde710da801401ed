"""A bounded disk cache of arrays that are costly to compute."""

import contextlib
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from filelock import FileLock
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load, save

from fedicd.digest import digest
from fedicd.files import CHECKSUM_BYTES, read_checksummed, write_checksummed
from fedicd.models.shelf import Shelf

Arrays = dict[str, NDArray[Any]]

_FORMAT = "states 1"
# More than a shelf leaves free, or it would put the rest in memory.
_LEFT_FREE_BYTES = 2 << 30


class StateCache:
    """Entries are derived from notes, so the folder is as sensitive as the notes themselves.

    A full cache keeps what it has. Training reads every note in turn, so evicting the oldest
    entry would evict each one just before it is needed again.
    """

    def __init__(self, folder: Path, limit_bytes: int) -> None:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.folder = folder
        self.room = limit_bytes - sum(path.stat().st_size for path in folder.glob("*/*.states"))
        self.has_room = self.room > 0
        self._shelf, self._held = Shelf(folder), dict[bytes, Arrays]()

    def find(self, key: bytes) -> Arrays | None:
        if key in self._held:
            return self._held[key]
        if (content := read_checksummed(self._path(key))) is not None:
            with contextlib.suppress(SafetensorError):
                return load(content)
        return None

    def fetch(self, key: bytes, compute: Callable[[], Arrays], *, hold: bool = False) -> Arrays:
        """With `hold`, what finds no room goes on a shelf, and lasts as long as this object."""
        if (arrays := self.find(key)) is None:
            arrays = compute()
            if not self._store(key, arrays) and hold:
                self._hold(key, arrays)
        return arrays

    def fetch_once(self, key: bytes, compute: Callable[[], Arrays]) -> Arrays:
        """For an entry that processes sharing the cache all want at the same moment."""
        with FileLock(self.folder / "lock"):
            return self.fetch(key, compute, hold=True)

    def _hold(self, key: bytes, arrays: Arrays) -> None:
        if shutil.disk_usage(self.folder).free > _LEFT_FREE_BYTES:
            self._held[key] = {name: self._shelf.keep(array) for name, array in arrays.items()}

    def _path(self, key: bytes) -> Path:
        name = digest(_FORMAT, key).hex()
        return self.folder / name[:2] / f"{name}.states"

    def _store(self, key: bytes, arrays: Arrays) -> bool:
        content = save(arrays)
        self.has_room = CHECKSUM_BYTES + len(content) <= self.room
        if self.has_room:
            # A full disk makes the job slower, and must not stop it.
            with contextlib.suppress(OSError):
                write_checksummed(self._path(key), content)
                self.room -= CHECKSUM_BYTES + len(content)
                return True
        return False
