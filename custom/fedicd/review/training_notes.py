"""The signed sheets that may be learnt from: none of a patient who has objected."""

from collections.abc import Iterator
from dataclasses import dataclass

from fedicd.corpus.notes import Note
from fedicd.corpus.readers.signed_sheets import filed_note
from fedicd.review.store.database import Database
from fedicd.review.store.patients import Patients


@dataclass(frozen=True, repr=False)
class Signed:
    note: Note
    person: bytes
    at: float | None
    """None for a note that came to the service coded."""


def signed_sheets(database: Database, since: float | None = None) -> Iterator[Signed]:
    objects = Patients(database).objects_at_a_site()
    with database.reading() as connection:
        query = "SELECT * FROM signed_notes WHERE ?1 IS NULL OR edited >= ?1 ORDER BY number"
        for row in connection.execute(query, [since]):
            if not objects(note := filed_note(row)):
                yield Signed(note, row["person"], row["edited"])
