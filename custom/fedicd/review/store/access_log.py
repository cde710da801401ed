"""Who read or did what, and when. It names a note by its number, and holds none of its text."""

import getpass
import os
import time
from collections.abc import Iterator
from sqlite3 import Connection, Row


def record(
    connection: Connection,
    user: str,
    action: str,
    note: int | None = None,
    detail: str | None = None,
) -> None:
    connection.execute(
        "INSERT INTO access_log VALUES (?, ?, ?, ?, ?)", [time.time(), user, action, note, detail]
    )


def local_account() -> str:
    """Whoever runs a command. No user's name has a colon."""
    return f"account:{os.environ.get('SUDO_USER') or getpass.getuser()}"


def entries(connection: Connection, person: bytes | None = None) -> Iterator[Row]:
    """Oldest first. The id is None once the note has been deleted."""
    return connection.execute(
        "SELECT at, user, action, note, id, detail FROM access_log LEFT JOIN notes ON number = note"
        " WHERE ?1 IS NULL OR person = ?1 ORDER BY access_log.rowid",
        [person],
    )
