"""How much was signed, and how often coders corrected the model."""

from sqlite3 import Row
from typing import Literal

from fedicd.review.store.database import Database

Period = Literal["day", "week", "month"]
_STARTS: dict[Period, str] = {
    "day": "day",
    "week": "date(day, 'weekday 0', '-6 days')",
    "month": "date(day, 'start of month')",
}
_TOTALS = (
    "count(*) AS notes, total(accepted) AS accepted, total(added) AS added,"
    " total(rejected) AS rejected, avg(principal_kept) AS principal_kept"
)


class Statistics:
    def __init__(self, database: Database) -> None:
        self._database = database

    def _rows(self, query: str, *values: object) -> list[Row]:
        with self._database.reading() as connection:
            return connection.execute(query, values).fetchall()

    def notes_by_state(self) -> dict[str, int]:
        counted = self._rows("SELECT state, count(*) FROM notes GROUP BY state")
        return {"new": 0, "draft": 0, "signed": 0} | {row[0]: row[1] for row in counted}

    def waiting(self) -> int:
        return self._rows("SELECT count(*) FROM notes WHERE waiting")[0][0]

    def totals(self) -> Row:
        return self._rows(f"SELECT {_TOTALS} FROM signings")[0]

    def by_period(self, period: Period, most: int) -> list[Row]:
        """The latest that have a signed sheet, newest first."""
        return self._rows(
            f"SELECT {_STARTS[period]} AS start, {_TOTALS} FROM signings GROUP BY start"
            " ORDER BY start DESC LIMIT ?",
            most,
        )

    def most_corrected(self, most: int, since: str = "", fewest_patients: int = 1) -> list[Row]:
        return self._rows(
            "SELECT code, sum(corrections.added) AS added, sum(NOT corrections.added) AS rejected"
            " FROM corrections JOIN signings USING (note) JOIN notes ON number = note"
            " WHERE day >= ? GROUP BY code HAVING count(DISTINCT person) >= ?"
            " ORDER BY count(*) DESC, code LIMIT ?",
            since,
            fewest_patients,
            most,
        )

    def corrections_since(self, since: str) -> dict[str, int]:
        query = "SELECT code, count(*) FROM corrections JOIN signings USING (note) WHERE day >= ?"
        return {row[0]: row[1] for row in self._rows(f"{query} GROUP BY code", since)}

    def failed_imports(self) -> int:
        return self._rows("SELECT count(*) FROM imports WHERE failed")[0][0]
