"""A note's sheet from the model's draft to the signature. Each change names the version before."""

import functools
import json
import time
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date
from http import HTTPStatus
from sqlite3 import Connection, Row
from typing import Literal

from fedicd.corpus.notes import Mention
from fedicd.icd.codes import undotted
from fedicd.reports.translation import translatable
from fedicd.review.refusal import Refusal
from fedicd.review.sheet import Prediction, Worksheet
from fedicd.review.store import access_log
from fedicd.review.store.database import Database
from fedicd.review.store.users import User

HELD_SECONDS = 15 * 60
"""For so long after a coder opened or changed a note, it is not handed to another."""
Action = Literal["saved", "signed", "reopened"]


@dataclass(frozen=True, repr=False)
class Stored:
    note: Row

    @property
    def text(self) -> str:
        return self.note["text"]

    @functools.cached_property
    def prediction(self) -> Prediction | None:
        return json.loads(self.note["prediction"] or "null")

    @functools.cached_property
    def drafted(self) -> Worksheet:
        return Worksheet.drafted(self.prediction)

    @functools.cached_property
    def sheet(self) -> Worksheet:
        own = self.note["sheet"]
        return Worksheet.model_validate_json(own) if own else self.drafted

    def may_be_reopened_by(self, user: User) -> bool:
        return user.role != "coder" or self.note["editor"] == user.name

    def require_allowed(self, version: int, user: User, action: Action) -> None:
        note, signed = self.note, self.note["state"] == "signed"
        if version != note["version"]:
            raise Refusal(
                HTTPStatus.CONFLICT,
                translatable(
                    "This sheet is at version %(stored)s, not %(given)s, so nothing was saved. "
                    "Read it again first."
                ),
                stored=note["version"],
                given=version,
            )
        if action == ("saved" if signed else "reopened"):
            message = (
                translatable("This sheet is signed. Reopen it first.")
                if signed
                else translatable("This sheet is not signed, so it is open already.")
            )
            raise Refusal(HTTPStatus.CONFLICT, message)
        if signed and not self.may_be_reopened_by(user):
            raise Refusal(
                HTTPStatus.FORBIDDEN,
                translatable(
                    "Only the coder who signed this sheet, or a supervisor, can reopen it."
                ),
            )


class Sheets:
    def __init__(self, database: Database) -> None:
        self._database = database

    def peek(self, number: int) -> Stored:
        """For the service's own use. What a user is shown comes from `open`."""
        with self._database.reading() as connection:
            return _stored(connection, number)

    def open(self, number: int, user: User, *, holds: bool) -> Stored:
        """The reading is on the disk before the note leaves."""
        with self._database.writing() as connection:
            stored = _stored(connection, number)
            access_log.record(connection, user.name, "read", number)
            if holds and not held_by_another(stored.note, user):
                hold(connection, number, user.name)
            return stored

    def history(self, number: int) -> list[dict[str, object]]:
        with self._database.reading() as connection:
            rows = connection.execute(
                "SELECT at, user, action, changes FROM history WHERE note = ? ORDER BY version",
                [number],
            )
            return [{**row, "changes": json.loads(row["changes"])} for row in rows]

    def drop_unseen_draft(self, number: int) -> None:
        """It came after the coder had opened the note, so they did not reject its codes."""
        with self._database.writing() as connection:
            if connection.execute(
                "UPDATE notes SET waiting = 0 WHERE number = ? AND state = 'new'", [number]
            ).rowcount:
                connection.execute("DELETE FROM predictions WHERE note = ?", [number])

    def change(
        self, number: int, version: int, user: User, action: Action, sheet: Worksheet
    ) -> int:
        """Returns the new version."""
        with self._database.writing() as connection:
            stored = _stored(connection, number)
            stored.require_allowed(version, user, action)
            changes = list(sheet.changes_since(stored.sheet))
            signed, now = action == "signed", time.time()
            if signed:
                sheet = sheet.accepted()
            put_sheet(connection, number, sheet, sheet.mentions if signed else None)
            connection.execute(
                "UPDATE notes SET state = ?1, version = ?2, editor = ?3, edited = ?4, holder = ?3,"
                " held = ?4, waiting = 0 WHERE number = ?5",
                ["signed" if signed else "draft", version + 1, user.name, now, number],
            )
            connection.execute(
                "INSERT INTO history VALUES (?, ?, ?, ?, ?, ?)",
                [number, version + 1, now, user.name, action, json.dumps(changes)],
            )
            connection.execute("DELETE FROM signings WHERE note = ?", [number])
            if signed:
                _count_corrections(connection, number, sheet, stored)
            if action != "saved":
                access_log.record(connection, user.name, action, number)
        return version + 1


def held_by_another(note: Row, user: User) -> bool:
    return note["holder"] not in (None, user.name) and time.time() - note["held"] < HELD_SECONDS


def hold(connection: Connection, number: int, user: str) -> None:
    connection.execute(
        "UPDATE notes SET holder = ?, held = ? WHERE number = ?", [user, time.time(), number]
    )


def put_sheet(
    connection: Connection, number: int, sheet: Worksheet, signed_with: Iterable[Mention] | None
) -> None:
    """Only with the evidence that it was `signed_with` does it become a training note."""
    filed = None
    if signed_with is not None:
        fields = {"codes": sheet.codes, "principal": sheet.principal}
        evidence = [vars(mention) for mention in signed_with]
        filed = json.dumps(fields | {"procedures": sheet.procedure_codes, "evidence": evidence})
    connection.execute(
        "REPLACE INTO sheets VALUES (?, ?, ?)", [number, sheet.model_dump_json(), filed]
    )
    index_codes(connection, number, sheet)


def index_codes(connection: Connection, number: int, sheet: Worksheet) -> None:
    connection.execute("DELETE FROM note_codes WHERE note = ?", [number])
    codes = [*sheet.codes, *(sheet.procedure_codes or ())]
    connection.executemany(
        "INSERT INTO note_codes VALUES (?, ?, ?, ?)",
        [(undotted(code), number, code, place) for place, code in enumerate(codes)],
    )


def no_such_note() -> Refusal:
    return Refusal(
        HTTPStatus.NOT_FOUND, translatable("The worklist has no such note. Check the id.")
    )


def _stored(connection: Connection, number: int) -> Stored:
    row = connection.execute(
        "SELECT notes.*, text, model, prediction, sheet FROM notes"
        " JOIN texts ON texts.note = number LEFT JOIN predictions ON predictions.note = number"
        " LEFT JOIN sheets ON sheets.note = number WHERE number = ?",
        [number],
    ).fetchone()
    if row is None:
        raise no_such_note()
    return Stored(row)


def _count_corrections(
    connection: Connection, number: int, sheet: Worksheet, stored: Stored
) -> None:
    """Without a draft nothing was corrected. Nor were procedures, if they were not coded."""
    prediction = stored.prediction
    drafted = stored.drafted if prediction else sheet
    offered = {
        own.code for own in (drafted.diagnoses if sheet.procedures is None else drafted.lines)
    }
    filed = {line.code for line in sheet.lines}
    added, rejected = filed - offered, offered - filed
    counts = [len(filed & offered) if prediction else 0, len(added), len(rejected)]
    kept = sheet.principal == drafted.principal if prediction and sheet.principal else None
    connection.execute(
        "INSERT INTO signings VALUES (?, ?, ?, ?, ?, ?)",
        [number, date.today().isoformat(), *counts, kept],
    )
    connection.executemany(
        "INSERT INTO corrections VALUES (?, ?, ?)",
        [(number, code, code in added) for code in added | rejected],
    )
