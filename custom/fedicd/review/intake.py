"""Bringing an export into the worklist, while coders go on working."""

import itertools
import time
from collections.abc import Callable, Iterable, Iterator

from fedicd.corpus.findings import Findings, Tally
from fedicd.corpus.notes import Note
from fedicd.corpus.reading import read_notes, read_texts_or_document
from fedicd.corpus.source import Source
from fedicd.review.store import access_log
from fedicd.review.store.database import Database
from fedicd.review.store.worklist import Intake, Worklist

# A signature waits for at most one batch, and gets its turn in the pause after it.
_BATCH, _PAUSE_SECONDS = 100, 0.02

Progress = Callable[[Iterable[Note], int], Iterable[Note]]


def import_notes(
    database: Database,
    source: Source,
    by: str,
    *,
    coded: bool = False,
    progress: Progress = lambda notes, total: notes,
) -> list[str]:
    """Returns what the user must be told, the count first. A file with a fault adds nothing."""
    findings, intake = Findings(), Intake()

    def read(findings: Findings) -> Iterator[Note]:
        return (read_notes if coded else read_texts_or_document)(source, findings)

    total = sum(1 for _ in read(findings))
    notes, worklist = iter(progress(read(Findings()), total)), Worklist(database)
    while batch := list(itertools.islice(notes, _BATCH)):
        changed = intake.added + intake.signed
        with database.writing() as connection:
            worklist.add(connection, batch, intake, coded=coded)
        time.sleep(_PAUSE_SECONDS if intake.added + intake.signed > changed else 0)
    with database.writing() as connection:
        access_log.record(connection, by, "imported", detail=str(intake.added))
    return [*_told(intake), *findings.lines()]


def _told(intake: Intake) -> Iterator[str]:
    known = f" Already there: {intake.unchanged:,}." if intake.unchanged else ""
    yield f"Notes added to the worklist: {intake.added:,}.{known}"
    if intake.signed:
        yield f"Notes of the worklist that are now signed with these codes: {intake.signed:,}"
    if intake.erased:
        yield f"Left out notes of patients who were deleted: {intake.erased:,}"
    if intake.differing:
        tally = Tally()
        for identifier in intake.differing:
            tally.add(identifier[:40])
        yield (
            tally.describe("Left out notes whose id the worklist has with another text or patient")
            + ". Give an amended note an id of its own."
        )
