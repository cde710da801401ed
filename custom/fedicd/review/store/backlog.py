"""The notes that wait for the model. Once a coder has seen a drafted sheet, it never changes."""

import json

from fedicd.review.sheet import Worksheet
from fedicd.review.store.database import Database, set_setting, setting
from fedicd.review.store.sheets import index_codes


class Backlog:
    def __init__(self, database: Database) -> None:
        self._database = database

    def oldest(self) -> tuple[int, str] | None:
        with self._database.reading() as connection:
            row = connection.execute(
                "SELECT number, text FROM notes JOIN texts ON note = number WHERE waiting"
                " ORDER BY number LIMIT 1"
            ).fetchone()
        return (row[0], row[1]) if row else None

    def text_if_waiting(self, number: int) -> str | None:
        with self._database.reading() as connection:
            row = connection.execute(
                "SELECT text FROM notes JOIN texts ON note = number WHERE number = ? AND waiting",
                [number],
            ).fetchone()
        return row[0] if row else None

    def keep(self, number: int, model: str, prediction: str | None) -> None:
        """None says that the model failed on it, so that it does not hold up the others."""
        sheet = Worksheet.drafted(json.loads(prediction)) if prediction else None
        with self._database.writing() as connection:
            waited = connection.execute(
                "UPDATE notes SET waiting = 0 WHERE number = ? AND waiting", [number]
            ).rowcount
            seen = connection.execute(
                "SELECT 1 FROM predictions JOIN access_log USING (note) WHERE note = ?", [number]
            ).fetchone()
            if waited and sheet and not seen:
                connection.execute(
                    "REPLACE INTO predictions VALUES (?, ?, ?)", [number, model, prediction]
                )
                index_codes(connection, number, sheet)

    def start_with(self, model: str) -> None:
        """Another model drafts again what nobody has read, and what the last one failed on."""
        with self._database.writing() as connection:
            if setting(connection, "drafting") != model:
                set_setting(connection, "drafting", model)
                connection.execute(
                    "UPDATE notes SET waiting = 1 WHERE state = 'new' AND NOT waiting AND"
                    " (holder IS NULL OR number NOT IN (SELECT note FROM predictions))"
                )
