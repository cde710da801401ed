"""The state folder and its database: opening, transactions and backups."""

import contextlib
import os
import queue
import shutil
import sqlite3
import threading
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path
from sqlite3 import Connection
from typing import Self

from filelock import FileLock

from fedicd.corpus.identifiers import plain_identifier
from fedicd.corpus.readers.signed_sheets import DATABASE, is_service_folder
from fedicd.errors import FedicdError, InputError
from fedicd.files import atomic_folder
from fedicd.site.budget.ledger_file import keyed_hash

VERSION = 1
_BUSY_SECONDS = 20
_CREATING = ".creating"


class StoreError(FedicdError):
    """The database cannot be read or written now. What was acknowledged before is safe."""


class Database:
    def __init__(self, folder: Path) -> None:
        if not is_service_folder(folder):
            raise InputError(
                f"{folder} is not a state folder of the coders' service: it has no {DATABASE}. "
                "Give the --state of `fedicd serve`."
            )
        self.folder = folder.resolve()
        self._idle: queue.SimpleQueue[Connection] = queue.SimpleQueue()
        # SQLite makes a second writer sleep and try again, where this hands over at once.
        self._writer = threading.Lock()
        with self.reading() as connection:
            (version,) = connection.execute("PRAGMA user_version").fetchone()
            if version != VERSION:
                raise InputError(
                    f"{folder / DATABASE} has version {version}, and this fedicd reads version "
                    f"{VERSION}. Install the release that wrote it, or restore a backup."
                )
            self._key = bytes.fromhex(setting(connection, "key") or "")

    @classmethod
    def open_or_create(cls, folder: Path) -> Self:
        if not is_service_folder(folder):
            _create(folder)
        return cls(folder)

    @property
    def models(self) -> Path:
        return self.folder / "models"

    def remember_address(self, url: str) -> None:
        with self.writing() as connection:
            set_setting(connection, "address", url)

    def address(self) -> str:
        """At which coders reach the service."""
        with self.reading() as connection:
            if (url := setting(connection, "address")) is None:
                raise InputError("This service has no address yet. Run `fedicd serve` first.")
        return url

    def keyed(self, purpose: str, text: str) -> bytes:
        return keyed_hash(self._key, f"{purpose}\0{text}".encode("utf-8", "surrogatepass"))[:16]

    def person(self, identifier: str) -> bytes:
        return self.keyed("person", plain_identifier(identifier))

    def reading(self) -> contextlib.AbstractContextManager[Connection]:
        """Sees one moment, and waits for no writer."""
        return self._transaction("BEGIN")

    @contextlib.contextmanager
    def writing(self) -> Iterator[Connection]:
        """On the disk when the block ends, or not done at all."""
        with self._writer, self._transaction("BEGIN IMMEDIATE") as connection:
            yield connection

    @contextlib.contextmanager
    def _transaction(self, begin: str) -> Iterator[Connection]:
        with self._connection() as connection, connection:
            connection.execute(begin)
            yield connection

    @contextlib.contextmanager
    def _connection(self) -> Iterator[Connection]:
        try:
            try:
                connection = self._idle.get_nowait()
            except queue.Empty:
                connection = _connect(self.folder / DATABASE)
            try:
                yield connection
            finally:
                self._idle.put(connection)
        except sqlite3.DatabaseError as error:
            if type(error) not in (sqlite3.OperationalError, sqlite3.DatabaseError):
                raise
            raise StoreError(
                f"{self.folder / DATABASE}: {error}. Check the free space and the permissions, "
                "and try again. If the file is damaged, restore a backup."
            ) from None

    def empty_journal(self) -> bool:
        """It has old copies of deleted rows. False if a long reader still needs them."""
        with self._connection() as connection:
            return not connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]

    def back_up(self, out: Path) -> None:
        """To a folder that is itself a state folder."""
        if out.resolve().is_relative_to(self.folder):
            raise InputError(f"{out} is inside the state folder. Put the backup on another disk.")
        with atomic_folder(out, private=True) as draft, self._connection() as connection:
            (draft / DATABASE).touch(0o600)
            with contextlib.closing(_connect(draft / DATABASE)) as copy:
                connection.backup(copy)
                # A restored copy must not bring back a session that has since ended.
                copy.execute("DELETE FROM credentials WHERE kind != 'token'")
                for (name,) in copy.execute("SELECT name FROM refits").fetchall():
                    shutil.copytree(self.models / name, draft / self.models.name / name)

    def close(self) -> None:
        while not self._idle.empty():
            self._idle.get().close()


def setting(connection: Connection, name: str) -> str | None:
    row = connection.execute("SELECT value FROM settings WHERE name = ?", [name]).fetchone()
    return row[0] if row else None


def set_setting(connection: Connection, name: str, value: str) -> None:
    connection.execute("REPLACE INTO settings VALUES (?, ?)", [name, value])


def _connect(path: Path) -> Connection:
    connection = sqlite3.connect(
        f"{path.resolve().as_uri()}?mode=rw",
        _BUSY_SECONDS,
        isolation_level=None,
        check_same_thread=False,
        uri=True,
    )
    connection.row_factory = sqlite3.Row
    # Without the last, a large sort would spill notes into the system's temporary folder.
    for pragma in ("synchronous=FULL", "secure_delete=ON", "foreign_keys=ON", "temp_store=MEMORY"):
        connection.execute(f"PRAGMA {pragma}")
    return connection


def _create(folder: Path) -> None:
    if folder.exists() and (
        not folder.is_dir()
        or any(not p.name.startswith((_CREATING, DATABASE)) for p in folder.iterdir())
    ):
        raise InputError(
            f"{folder} holds other files, and no {DATABASE}. Give --state a new or empty folder."
        )
    folder.mkdir(parents=True, exist_ok=True)
    folder.chmod(0o700)
    with FileLock(folder / f"{_CREATING}.lock"):
        if is_service_folder(folder):
            return
        draft = folder / _CREATING
        draft.unlink(missing_ok=True)
        draft.touch(0o600)
        with contextlib.closing(_connect(draft)) as connection:
            schema = (files(__package__) / "schema.sql").read_text("utf-8")
            connection.executescript(f"BEGIN; {schema}; PRAGMA user_version = {VERSION}; COMMIT")
            set_setting(connection, "key", os.urandom(32).hex())
            connection.execute("PRAGMA journal_mode=WAL")
        draft.rename(folder / DATABASE)
