"""The watched folder. Reading an export is heavy work, so it has a process of its own."""

import contextlib
import json
import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from sqlite3 import Row
from typing import Any

from fedicd.corpus.source import Source
from fedicd.digest import digest
from fedicd.documents import validate
from fedicd.errors import InputError
from fedicd.printable import printable
from fedicd.review.intake import import_notes
from fedicd.review.store.database import Database, StoreError

_POLL_SECONDS = 1
# Half of a table can look like a whole one.
_QUIET_SECONDS = 10
_UNFINISHED = (".part", ".tmp", ".filepart", ".crdownload")


@contextlib.contextmanager
def watching(database: Database, folder: Path, flags: Mapping[str, Any]) -> Iterator[None]:
    """`flags` say how each export is read."""
    if not folder.is_dir():
        raise InputError(f"--watch {folder} is not a folder. Create it, or check the path.")
    folder = folder.resolve()
    if folder.is_relative_to(database.folder) or database.folder.is_relative_to(folder):
        raise InputError("The watched folder and the state folder overlap. Keep them apart.")
    validate(Source, {**flags, "notes": folder}, "The flags")
    arguments = [str(database.folder), str(folder), json.dumps(flags)]
    with subprocess.Popen(
        [sys.executable, "-P", "-m", __name__, *arguments], stdin=subprocess.PIPE
    ) as process:
        try:
            yield
        finally:
            process.kill()


def latest_imports(database: Database, most: int) -> list[Row]:
    """Those that failed first."""
    with database.reading() as connection:
        query = "SELECT * FROM imports ORDER BY failed DESC, at DESC LIMIT ?"
        return connection.execute(query, [most]).fetchall()


class Watcher:
    def __init__(self, database: Database, folder: Path, flags: Mapping[str, Any]) -> None:
        self._database, self._folder, self._flags = database, folder, flags
        self._first_seen: dict[bytes, tuple[str, float]] = {}

    def look(self, now: float) -> None:
        """Each file or folder in it is one export. It is read again only when it has changed."""
        with self._database.reading() as connection:
            done = dict(map(tuple, connection.execute("SELECT digest, signature FROM imports")))
        exports = filter(_is_export, sorted(self._folder.iterdir()))
        entries = {self._database.keyed("file", path.name): path for path in exports}
        if gone := done.keys() - entries.keys():
            with self._database.writing() as connection:
                query = "DELETE FROM imports WHERE digest = ?"
                connection.executemany(query, [[key] for key in gone])
        earlier, self._first_seen = self._first_seen, {}
        for key, path in entries.items():
            if (signature := _signature(path)) is None or signature == done.get(key):
                continue
            last, since = earlier.get(key, ("", now))
            self._first_seen[key] = signature, since if last == signature else now
            if last == signature and now - since >= _QUIET_SECONDS:
                self._import(key, path, signature)

    def _import(self, key: bytes, path: Path, signature: str) -> None:
        try:
            source = Source.model_validate({**self._flags, "notes": path})
            failed, lines = False, import_notes(self._database, source, "watched:folder")
        except StoreError:
            raise
        except Exception as error:
            known = isinstance(error, InputError | OSError)
            failed, lines = True, [str(error) if known else f"Unexpected {type(error).__name__}."]
        outcome = printable("\n".join(lines))
        with self._database.writing() as connection:
            connection.execute(
                "REPLACE INTO imports VALUES (?, ?, ?, ?, ?, ?)",
                [key, printable(path.name), signature, time.time(), failed, outcome],
            )
        if failed or len(lines) > 1:
            # The cause may quote a cell, and a file's name may be a patient's.
            _warn("An export in the watched folder was not read whole. See the Imports page.")


def _is_export(path: Path) -> bool:
    return not (path.name.startswith((".", "~")) or path.name.lower().endswith(_UNFINISHED))


def _signature(path: Path) -> str | None:
    """None while its files come and go."""
    try:
        found = [(str(own), own.stat()) for own in [path, *sorted(path.rglob("*"))]]
    except OSError:
        return None
    return digest(*(f"{name} {own.st_size} {own.st_ctime_ns}" for name, own in found)).hex()


def _warn(line: str) -> None:
    print(printable(line), file=sys.stderr, flush=True)


def _watch(state: str, folder: str, flags: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.nice(5)
    watcher, trouble = Watcher(Database(Path(state)), Path(folder), json.loads(flags)), ""
    # Its input ends with the service, also when that is killed.
    while not select.select([sys.stdin], [], [], _POLL_SECONDS)[0]:
        try:
            watcher.look(time.monotonic())
            trouble = ""
        except (OSError, StoreError) as error:
            if trouble != (trouble := str(error)):
                _warn(f"The watched folder is not being read: {trouble}")


if __name__ == "__main__":
    _watch(*sys.argv[1:])
