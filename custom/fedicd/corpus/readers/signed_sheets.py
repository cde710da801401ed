"""The state folder of the coders' service, as a dataset: its signed sheets, and never a draft."""

import contextlib
import json
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from fedicd.corpus.findings import Findings
from fedicd.corpus.notes import Mention, Note, Placed
from fedicd.corpus.source import Source
from fedicd.errors import InputError

DATABASE = "review.sqlite"
SIGNED_BY = "FIRMADO_POR"
"""The column by which a table of signed sheets is known."""


def is_service_folder(path: Path) -> bool:
    return (path / DATABASE).is_file()


def signed_notes(source: Source, findings: Findings) -> Iterator[Placed]:
    if len(source.paths) > 1 or source.columns:
        raise InputError(
            f"{source.notes} is the folder of the coders' service, which has its own codes. "
            "Give it without other files or columns."
        )
    path, count = source.notes.resolve() / DATABASE, 0
    try:
        connection = sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True, check_same_thread=False)
        with contextlib.closing(connection):
            connection.row_factory = sqlite3.Row
            for row in connection.execute("SELECT * FROM signed_notes ORDER BY number"):
                place = f"note {row['number']}"
                # A note cannot be given its patient later, and one such would stop every job.
                if row["patient"] is None and not source.one_note_per_patient:
                    findings.leave_out("signed notes that name no patient", place)
                    continue
                count += 1
                yield place, filed_note(row)
    except sqlite3.Error as error:
        raise InputError(
            f"{path}: {error}. Run this as the service's account, or restore a backup."
        ) from None
    if not count:
        raise InputError(
            f"{source.notes} has no signed sheet of a named patient who has not objected. Sign "
            "some. If notes name no patient and no person has two, give --one-note-per-patient."
        )
    findings.detected["Notes"] = f"{source.notes}: the signed sheets of the coders' service"


def filed_note(row: sqlite3.Row) -> Note:
    filed = json.loads(row["filed"])
    return Note(
        row["id"],
        row["text"],
        tuple(sorted(filed["codes"])),
        row["patient"],
        row["split"],
        row["date"],
        row["service"],
        evidence=tuple(
            Mention(own["code"], tuple(map(tuple, own["spans"]))) for own in filed["evidence"]
        ),
        principal=filed["principal"],
        procedures=None if filed["procedures"] is None else tuple(sorted(filed["procedures"])),
    )
