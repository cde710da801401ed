"""A patient's rights: to object to training, and to be deleted."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from sqlite3 import Connection

from fedicd.corpus.notes import Note
from fedicd.errors import InputError
from fedicd.review.store import access_log
from fedicd.review.store.database import Database
from fedicd.review.store.refits import Refits
from fedicd.site.opt_out import OptOutList
from fedicd.site.state_folder import SiteState


@dataclass(frozen=True)
class Erasure:
    notes: list[str]
    refits: list[str]
    other_spellings: list[str]
    """Identifiers that differ only in case, zeros or punctuation. They may be other people's."""


class Patients:
    def __init__(self, database: Database) -> None:
        self._database = database

    def knows(self, identifier: str) -> bool:
        with self._database.reading() as connection:
            person = self._database.person(identifier)
            return bool(
                connection.execute("SELECT 1 FROM notes WHERE person = ?", [person]).fetchone()
            )

    def set_objection(self, identifiers: Iterable[str], by: str, *, objects: bool) -> None:
        people = [[self._database.person(identifier)] for identifier in identifiers]
        with self._database.writing() as connection:
            changed = connection.executemany(
                "INSERT OR IGNORE INTO objections VALUES (?)"
                if objects
                else "DELETE FROM objections WHERE person = ?",
                people,
            ).rowcount
            action = "added objections" if objects else "removed objections"
            access_log.record(connection, by, action, detail=str(max(changed, 0)))

    def objections(self) -> int:
        with self._database.reading() as connection:
            return connection.execute("SELECT count(*) FROM objections").fetchone()[0]

    def refits_of_objectors(self) -> list[str]:
        """Those that learnt from a patient who has objected since."""
        objects = self.objects_at_a_site()
        with self._database.reading() as connection:
            rows = connection.execute(
                "SELECT refit, id, patient, person IN objections FROM refit_people"
                " JOIN notes USING (person)"
            )
            return sorted({r[0] for r in rows if r[3] or objects(Note(r[1], "", patient=r[2]))})

    def link_site(self, folder: Path, *, linked: bool = True) -> None:
        """Its opt-out list then holds here too."""
        if linked and not SiteState(folder).config_file.is_file():
            raise InputError(f"{folder} is not a site's state folder. Give that of `site init`.")
        with self._database.writing() as connection:
            changed = connection.execute(
                "INSERT OR IGNORE INTO sites VALUES (?)"
                if linked
                else "DELETE FROM sites WHERE folder = ?",
                [str(folder.resolve())],
            ).rowcount
            if changed:
                action = "linked site" if linked else "unlinked site"
                access_log.record(connection, access_log.local_account(), action, None, str(folder))

    def sites(self) -> list[SiteState]:
        with self._database.reading() as connection:
            return [SiteState(Path(own)) for (own,) in connection.execute("SELECT * FROM sites")]

    def objects_at_a_site(self) -> Callable[[Note], bool]:
        lists = []
        for site in self.sites():
            try:
                lists.append(OptOutList.of(site))
            except (InputError, OSError) as error:
                raise InputError(
                    f"The opt-out list of the site in {site.folder} cannot be read, so no sheet "
                    f"is given for training. {error} If that folder has moved, give `fedicd review "
                    "opt-outs` the new one as --site, and the old one as --forget-site."
                ) from None
        return lambda note: any(own.holds(note.subject) for own in lists)

    def to_erase(self, identifier: str) -> Erasure:
        with self._database.reading() as connection:
            return self._erasure(connection, identifier)

    def erase(self, identifier: str, by: str) -> Erasure:
        with self._database.writing() as connection:
            erasure = self._erasure(connection, identifier)
            for note in erasure.notes:
                (number,) = connection.execute(
                    "DELETE FROM notes WHERE id = ? RETURNING number", [note]
                ).fetchone()
                # Or the next import of an old export would bring it back.
                connection.execute(
                    "INSERT OR IGNORE INTO erased_notes VALUES (?)",
                    [self._database.keyed("note", note)],
                )
                access_log.record(connection, by, "deleted", number)
            _blank_imports(connection, [identifier, *erasure.notes])
            for name in erasure.refits:
                Refits(self._database).remove(connection, name, by)
        return erasure

    def _erasure(self, connection: Connection, identifier: str) -> Erasure:
        person = self._database.person(identifier)
        rows = connection.execute(
            "SELECT id, coalesce(patient, id) FROM notes WHERE person = ? ORDER BY number", [person]
        ).fetchall()
        notes = [note for note, patient in rows if patient == identifier]
        others = sorted({patient for _, patient in rows} - {identifier})
        if not notes:
            hint = f"Did you mean {' or '.join(others)}?" if others else "Check the identifier."
            raise InputError(f"The service has no patient {identifier}. {hint}")
        refits = connection.execute("SELECT refit FROM refit_people WHERE person = ?", [person])
        return Erasure(notes, [name for (name,) in refits], others)


def _blank_imports(connection: Connection, identifiers: Iterable[str]) -> None:
    """A file may be named for its note, and a fault in one may quote an id."""
    named = re.compile(rf"(?<![^\W_])(?:{'|'.join(map(re.escape, identifiers))})(?![^\W_])")
    for key, file, outcome in connection.execute(
        "SELECT digest, file, outcome FROM imports"
    ).fetchall():
        if named.search(file) or named.search(outcome):
            connection.execute(
                "UPDATE imports SET file = ?, outcome = ? WHERE digest = ?",
                [named.sub("…", file), named.sub("…", outcome), key],
            )
