"""The notes that the service holds: adding them, listing them and finding one."""

import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from sqlite3 import Connection
from typing import Any, Literal
from unicodedata import normalize

from fedicd.corpus.notes import Note
from fedicd.icd.codes import undotted
from fedicd.review.sheet import Worksheet
from fedicd.review.store.database import Database
from fedicd.review.store.sheets import HELD_SECONDS, hold, put_sheet

State = Literal["new", "draft", "signed"]
Shown = Literal["open", "new", "draft", "signed", "all"]
LAST_NUMBER = 2**62
Listed = Mapping[str, Any]
"""A row of `notes`, with `is_held` and its `codes`."""


@dataclass
class Intake:
    added: int = 0
    unchanged: int = 0
    signed: int = 0
    """Those that were waiting for a coder, and have now come coded."""
    erased: int = 0
    differing: list[str] = field(default_factory=list)
    """The ids that the worklist has with another text or patient. Its own are kept."""


@dataclass(frozen=True)
class Filter:
    state: Shown = "open"
    service: str = ""
    since: str = ""
    until: str = ""
    code: str = ""
    """It also finds the codes under it."""

    def as_sql(self) -> tuple[str, list[object]]:
        states = {"open": ("new", "draft"), "all": ()}.get(self.state, (self.state,))
        tests: list[tuple[object, str, Iterable[object]]] = [
            (states, f"state IN ({', '.join('?' * len(states))})", states),
            (self.service, "service = ?", [self.service]),
            # A note that has only its year or month is of every day in it.
            (self.since, "date >= substr(?, 1, length(date))", [self.since]),
            (self.until, "date <= ? || '~'", [self.until]),
            (
                self.code,
                "number IN (SELECT note FROM note_codes WHERE code >= ? AND code < ? || '~')",
                [undotted(self.code)] * 2,
            ),
        ]
        used = [(test, values) for given, test, values in tests if given]
        return " AND ".join(["1", *(t for t, _ in used)]), [v for _, own in used for v in own]


class Worklist:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(
        self, connection: Connection, notes: Iterable[Note], intake: Intake, *, coded: bool = False
    ) -> None:
        """With `coded`, a note that has codes comes in as signed."""
        for note in notes:
            known = connection.execute(
                "SELECT number, patient, state, text FROM notes JOIN texts ON note = number"
                " WHERE id = ?",
                [note.id],
            ).fetchone()
            signed = coded and note.codes is not None
            if known and known["patient"] == note.patient and _alike(known["text"], note.text):
                if signed and known["state"] == "new":
                    _sign_as_it_came(connection, known["number"], note)
                    intake.signed += 1
                else:
                    intake.unchanged += 1
            elif known:
                intake.differing.append(note.id)
            elif connection.execute(
                "SELECT 1 FROM erased_notes WHERE digest = ?",
                [self._database.keyed("note", note.id)],
            ).fetchone():
                intake.erased += 1
            else:
                number = self._insert(connection, note)
                if signed:
                    _sign_as_it_came(connection, number, note)
                intake.added += 1

    def _insert(self, connection: Connection, note: Note) -> int:
        person = self._database.person(note.id if note.patient is None else note.patient)
        (number,) = connection.execute(
            "INSERT INTO notes (id, patient, person, date, service) VALUES (?, ?, ?, ?, ?)"
            " RETURNING number",
            [note.id, note.patient, person, note.date, note.service],
        ).fetchone()
        connection.execute("INSERT INTO texts VALUES (?, ?)", [number, note.text])
        return number

    def page(self, chosen: Filter, after: int, size: int) -> list[Listed]:
        """In the order in which they came."""
        test, values = chosen.as_sql()
        return self._rows(f"{test} AND number > ?", [*values, after], size)

    def count(self, chosen: Filter) -> int:
        test, values = chosen.as_sql()
        with self._database.reading() as connection:
            return connection.execute(
                f"SELECT count(*) FROM notes WHERE {test}", values
            ).fetchone()[0]

    def named(self, identifier: str, size: int) -> list[Listed]:
        """The note of exactly this id, and the notes of exactly this patient."""
        values = [identifier, self._database.person(identifier), identifier]
        return self._rows("id = ? OR (person = ? AND patient = ?)", values, size)

    def number_of(self, identifier: str) -> int | None:
        with self._database.reading() as connection:
            row = connection.execute(
                "SELECT number FROM notes WHERE id = ?", [identifier]
            ).fetchone()
        return row[0] if row else None

    def _rows(self, test: str, values: Sequence[object], size: int) -> list[Listed]:
        with self._database.reading() as connection:
            rows = connection.execute(
                "SELECT *, held > ? AS is_held FROM notes WHERE number IN"
                f" (SELECT number FROM notes WHERE {test} ORDER BY number LIMIT ?) ORDER BY number",
                [time.time() - HELD_SECONDS, *values, size],
            ).fetchall()
            query = "SELECT shown FROM note_codes WHERE note = ? ORDER BY place"
            return [
                {**row, "codes": [code for (code,) in connection.execute(query, [row["number"]])]}
                for row in rows
            ]

    def services(self) -> list[str]:
        with self._database.reading() as connection:
            rows = connection.execute("SELECT DISTINCT service FROM notes WHERE service NOT NULL")
            return [service for (service,) in rows]

    def take_next(self, chosen: Filter, after: int, user: str) -> int | None:
        """One that nobody else is working on. Two who ask at once get different notes."""
        test, values = chosen.as_sql()
        with self._database.writing() as connection:
            for start in dict.fromkeys([after, 0]):
                row = connection.execute(
                    f"SELECT number FROM notes WHERE {test} AND number > ? AND number != ?"
                    " AND (state = 'new' OR (state = 'draft' AND editor = ?))"
                    " AND (holder IS NULL OR holder = ? OR held < ?) ORDER BY number LIMIT 1",
                    [*values, start, after, user, user, time.time() - HELD_SECONDS],
                ).fetchone()
                if row:
                    hold(connection, row[0], user)
                    return row[0]
        return None


def _alike(first: str, second: str) -> bool:
    """But for how a file was saved."""
    return first == second or normalize("NFC", first).split() == normalize("NFC", second).split()


def _sign_as_it_came(connection: Connection, number: int, note: Note) -> None:
    """With its own text, in which its evidence counts."""
    connection.execute(
        "UPDATE notes SET state = 'signed', waiting = 0, split = ? WHERE number = ?",
        [note.split, number],
    )
    connection.execute("UPDATE texts SET text = ? WHERE note = ?", [note.text, number])
    connection.execute("DELETE FROM predictions WHERE note = ?", [number])
    put_sheet(connection, number, Worksheet.of_coded(note), note.evidence)
