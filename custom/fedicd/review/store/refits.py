"""The models that were refitted on signed sheets, and which model the coders get."""

import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from http import HTTPStatus
from pathlib import Path
from sqlite3 import Connection

from pydantic import BaseModel

from fedicd.digest import digest
from fedicd.errors import InputError
from fedicd.evaluation.gain import Gain
from fedicd.models.bundle import MANIFEST, find_bundle
from fedicd.reports.translation import translatable
from fedicd.review.refusal import Refusal
from fedicd.review.store import access_log
from fedicd.review.store.database import Database, set_setting, setting
from fedicd.text.wordings import Wording

BASE = "base"
"""The name of the model that the service was given."""


class CodeChange(BaseModel):
    code: str
    errors_in_use: int
    errors_refitted: int


class Comparison(BaseModel):
    """Of drafted sheets, on signed ones that neither model had learnt from."""

    against: str
    gain: Gain
    principal_in_use: float | None
    principal_refitted: float | None
    codes: list[CodeChange]


class Refit(BaseModel):
    name: str
    base: str
    """The digest of the given model's manifest."""
    made: datetime
    sheets: int
    wordings: tuple[Wording, ...]
    comparison: Comparison | None


@dataclass(frozen=True)
class Chosen:
    name: str
    folder: Path
    digest: str

    @classmethod
    def at(cls, name: str, path: Path) -> "Chosen":
        folder = find_bundle(path).resolve()
        return cls(name, folder, digest((folder / MANIFEST).read_bytes()).hex()[:16])


class Refits:
    def __init__(self, database: Database) -> None:
        self._database = database

    def serve(self, model: Path) -> None:
        """Unresolved, since it may be a link that the site's staff will switch."""
        with self._database.writing() as connection:
            set_setting(connection, "model", str(model.absolute()))

    def given(self) -> Path:
        with self._database.reading() as connection:
            if (path := setting(connection, "model")) is None:
                raise InputError("This service has had no model yet. Run `fedicd serve` first.")
        return Path(path)

    def base(self) -> Chosen:
        return Chosen.at(BASE, self.given())

    def in_use(self) -> Chosen:
        """A refit stands for the model that it was made from, and goes when staff replace that."""
        base = self.base()
        with self._database.reading() as connection:
            refit = _refit(connection, setting(connection, "refit") or BASE)
        if refit is None or refit.base != base.digest:
            return base
        return Chosen.at(refit.name, self._database.models / refit.name)

    def all(self) -> list[Refit]:
        with self._database.reading() as connection:
            rows = connection.execute("SELECT record FROM refits ORDER BY rowid DESC")
            return [Refit.model_validate_json(record) for (record,) in rows]

    def people_of(self, name: str) -> set[bytes]:
        with self._database.reading() as connection:
            rows = connection.execute("SELECT person FROM refit_people WHERE refit = ?", [name])
            return {person for (person,) in rows}

    def add(self, connection: Connection, refit: Refit, people: Iterable[bytes]) -> None:
        connection.execute(
            "INSERT INTO refits VALUES (?, ?)", [refit.name, refit.model_dump_json()]
        )
        connection.executemany(
            "INSERT INTO refit_people VALUES (?, ?)", [(person, refit.name) for person in people]
        )

    def use(self, name: str, by: str) -> None:
        base = self.base()
        with self._database.writing() as connection:
            if name != BASE and _known(connection, name).base != base.digest:
                raise Refusal(
                    HTTPStatus.CONFLICT,
                    translatable("%(name)s was made from an earlier model. Refit the present one."),
                    name=name,
                )
            set_setting(connection, "refit", name)
            access_log.record(connection, by, "chose model", detail=name)

    def remove(self, connection: Connection, name: str, by: str) -> None:
        """If it is in use, the coders get the given model again."""
        _known(connection, name)
        connection.execute("DELETE FROM refits WHERE name = ?", [name])
        access_log.record(connection, by, "removed model", detail=name)
        if (self._database.models / name).exists():
            shutil.rmtree(self._database.models / name)


def _refit(connection: Connection, name: str) -> Refit | None:
    row = connection.execute("SELECT record FROM refits WHERE name = ?", [name]).fetchone()
    return Refit.model_validate_json(row[0]) if row else None


def _known(connection: Connection, name: str) -> Refit:
    if name.isascii() and (refit := _refit(connection, name)):
        return refit
    raise Refusal(
        HTTPStatus.NOT_FOUND,
        translatable("There is no refitted model %(name)s. Check the list of models."),
        name=name,
    )
